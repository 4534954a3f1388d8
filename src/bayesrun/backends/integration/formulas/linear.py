"""Write an affine quantity as its mean plus loadings on uncorrelated noise.

A law's noise is its value less its mean given its parents. Where that mean is affine in the parents, substituting it
back leaves only noise. That gives exact moments in any dimension, and Normal laws if the noise is Normal.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.affine import affine
from bayesrun.algebra.alignment import align
from bayesrun.algebra.arrays import known
from bayesrun.algebra.graph import Array, Constant, Expr, Positions, shape_of
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.terms import factor
from bayesrun.backends.integration.elements import Elements, runs, width
from bayesrun.backends.integration.formulas.vectors import covariance_of, mean_of
from bayesrun.distributions.base import numbers
from bayesrun.model.laws import Law

_MOST_ENTRIES = 30_000_000
# Each step along a chain costs as much as this many entries.
_STEP = 500


class Sparse(NamedTuple):
    """Output `outputs[k]` has `weights[k]` times element `ids[k]`."""

    outputs: Positions
    ids: Positions
    weights: Floats

    def only(self, kept: np.ndarray) -> Sparse:
        return Sparse(self.outputs[kept], self.ids[kept], self.weights[kept])


def _joined(parts: list[Sparse]) -> Sparse:
    """Their sum, sorted by output, with no entry twice and none that is zero."""
    outputs, ids, weights = map(np.concatenate, zip(_NOTHING, *parts, strict=True))
    stride = ids.max(initial=0) + 1
    keys, repeats = np.unique(outputs * stride + ids, return_inverse=True)
    sums = np.bincount(repeats, weights, len(keys))
    return Sparse(keys // stride, keys % stride, sums).only(sums != 0)  # type: ignore[arg-type]


_NOTHING = Sparse(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))


class Block(NamedTuple):
    """Output `outputs[k]` loads on the noise of row `rows[k]` of a law by the vector `weights[k]`."""

    law: Law
    outputs: Positions
    rows: Positions
    weights: Floats

    def variances(self, noise: Floats, count: int) -> Floats:
        """For each output, where `noise` holds a covariance matrix for each row, or one for them all."""
        return np.asarray(np.bincount(self.outputs, (self._through(noise) * self.weights).sum(1), count), np.float64)

    def covariances(self, noise: Floats, count: int) -> Floats:
        rows, places = np.unique(self.rows, return_inverse=True)
        left, right = np.zeros((2, count, len(rows), self.weights.shape[1]))
        left[self.outputs, places], right[self.outputs, places] = self._through(noise), self.weights
        return left.reshape(count, -1) @ right.reshape(count, -1).T

    def _through(self, noise: Floats) -> Floats:
        return self.weights @ noise[0] if len(noise) == 1 else (self.weights[:, None] @ noise[self.rows])[:, 0]


class Loadings(NamedTuple):
    mean: Floats
    blocks: list[Block]


class Spread(NamedTuple):
    """The covariance of a law's noise is `scale`, which depends on its parents, times a constant array."""

    scale: Expr
    constant: Array

    def matrices(self, law: Law, scale: Expr | float = 1.0) -> Floats:
        """For each row or for all, with known numbers in place of the scale."""
        product = Array(self.constant.expr * scale, self.constant.dims)
        return numbers(product, {}, law.plate).reshape(-1, width(law), width(law))


class Linear:
    def __init__(self, elements: Elements) -> None:
        self.elements = elements
        self._means: dict[Law, tuple[Floats, Sparse] | None] = {}
        self._spreads: dict[Law, Spread | None] = {}

    def form(self, x: Array) -> tuple[Floats, Sparse] | None:
        """The flat offsets and the entries of an array that is affine, with known coefficients."""
        found = affine(x.expr, x.expr.sources)
        if found is None or (offsets := known(Array(found.offset, x.dims))) is None:
            return None
        outputs, parts = np.arange(offsets.size).reshape(x.shape), []
        for variable, position, coefficient, summed in found.entries:
            axes = (*x.dims, *summed)
            if not (isinstance(position, Constant) and isinstance(coefficient, Constant)):
                return None
            if math.prod(shape_of(axes)) > _MOST_ENTRIES:
                return None
            weights = np.broadcast_to(align(coefficient.values, coefficient.axes, axes), shape_of(axes))
            used = weights != 0
            rows = np.broadcast_to(align(outputs, x.dims, axes), used.shape)[used]
            positions = np.broadcast_to(align(position.positions, position.axes, axes), used.shape)[used]
            ids = self.elements.ids[variable][positions]
            if ids.min(initial=0) < 0:  # an element with no law, as are those of data that are not gaps
                return None
            parts.append(Sparse(rows, ids, weights[used]))
        return offsets.flatten(), _joined(parts)

    def loadings(self, x: Array) -> Loadings | None:
        if (found := self.form(x)) is None:
            return None
        (mean, entries), elements, work = found, self.elements, 0
        pending: dict[int, list[Sparse]] = defaultdict(list)
        noise: dict[int, list[Sparse]] = defaultdict(list)
        while True:
            owners = elements.owners(entries.ids)
            for owner in np.unique(owners).tolist():
                pending[owner].append(entries.only(owners == owner))
            if not pending:
                return Loadings(mean, [self._block(owner, parts) for owner, parts in noise.items()])
            owner = max(pending)
            if owner < 0 or (given := self._mean(elements.laws[owner])) is None or work > _MOST_ENTRIES:
                return None
            own = _joined(pending.pop(owner))
            noise[owner].append(own)
            (offsets, links), places = given, own.ids - elements.starts[owner]
            mean += np.bincount(own.outputs, own.weights * offsets[places], len(mean))
            first, last = np.searchsorted(links.outputs, [places, places + 1])
            work += _STEP + (last - first).sum()
            parents, counts = links.only(runs(first, last - first)), last - first
            entries = Sparse(own.outputs.repeat(counts), parents.ids, own.weights.repeat(counts) * parents.weights)

    def _mean(self, law: Law) -> tuple[Floats, Sparse] | None:
        if law not in self._means:
            mean = mean_of(law.distribution.normalised())
            self._means[law] = None if mean is None else self.form(Array(mean.expr, (law.plate, *mean.dims)))
        return self._means[law]

    def _block(self, owner: int, parts: list[Sparse]) -> Block:
        law, (outputs, ids, weights) = self.elements.laws[owner], parts[0] if len(parts) == 1 else _joined(parts)
        rows, places = np.divmod(ids - self.elements.starts[owner], width(law))
        new = (np.diff(outputs, prepend=-1) != 0) | (np.diff(rows, prepend=-1) != 0)
        dense = np.zeros((np.count_nonzero(new), width(law)))
        dense[np.cumsum(new) - 1, places] = weights
        return Block(law, outputs[new], rows[new], dense)

    def spread(self, law: Law) -> Spread | None:
        if law not in self._spreads:
            self._spreads[law] = None
            if width(law) ** 2 <= _MOST_ENTRIES and (full := covariance_of(law.distribution.normalised())):
                term = factor(full.expr, full.expr.sources, self.elements.positive)
                self._spreads[law] = Spread(term.monomial, Array(term.coefficient, full.dims))
        return self._spreads[law]
