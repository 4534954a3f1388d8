"""Quantities that are linear in the Normal variables, as weighted sums of what a solution holds."""

from __future__ import annotations

import math
from collections.abc import Set
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.affine import Affine, affine
from bayesrun.algebra.evaluate import Evaluator, Values
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Positions, Source, align, shape_of
from bayesrun.algebra.operations import Floats
from bayesrun.backends.gaussian.system import System

_KEPT_FORMS, _KEPT_SUMS = 64, 4


class Sums(NamedTuple):
    """Each of n quantities is `offsets` (cases, n) plus `weights` (cases, n, k) times the `places` (n, k).

    Where the quantities are just a run of places, that is `run`.
    """

    offsets: Floats
    weights: Floats
    places: Positions
    run: slice | None

    def means(self, held: Floats) -> Floats:
        """From the means that the solution of each case holds."""
        if self.run:
            return held[:, self.run]
        return np.asarray(self.offsets + np.einsum("cnk,cnk->cn", self.weights, held[:, self.places]))

    @property
    def are_single(self) -> bool:
        """Whether none of them needs a covariance."""
        return self.places.shape[1] == 1 or bool(np.count_nonzero(self.weights, axis=2).max() <= 1)

    def variances(self, held: Floats) -> Floats:
        """Only if they `are_single`."""
        if self.run:
            return held[:, self.run]
        return np.asarray(np.einsum("cnk,cnk,cnk->cn", self.weights, self.weights, held[:, self.places]))


class Linear:
    """It remembers what it was last asked, since the same questions come again with new data."""

    def __init__(self, system: System, normals: Set[Source]) -> None:
        self._system, self._normals = system, normals
        self.form = lru_cache(_KEPT_FORMS)(self._form)
        self._known_sums = lru_cache(_KEPT_SUMS)(lambda x: self._sums(x, {}, 1))

    def _form(self, x: Expr) -> Affine | None:
        form = affine(x, self._normals & x.sources)
        return form if form and all(isinstance(entry.position, Constant) for entry in form.entries) else None

    def sums(self, x: Array, values: Values, cases: int) -> Sums:
        """Of the elements of a linear array, given the values of the discrete variables in each case."""
        return self._sums(x, values, cases) if values else self._known_sums(x)

    def _sums(self, x: Array, values: Values, cases: int) -> Sums:
        form, evaluator, size = self.form(x.expr), Evaluator(values), math.prod(x.shape)
        assert form is not None

        def each(expr: Expr, *summed: Axis) -> Floats:
            array = Array(expr, (*x.dims, *summed))
            self._system.budget.require(cases * math.prod(array.shape), "this quantity")
            return np.broadcast_to(evaluator.array(array), (cases, *array.shape)).reshape(cases, size, -1)

        weights, places = [], []
        for variable, position, slope, summed in form.entries:
            assert isinstance(position, Constant)
            dims = (*x.dims, *summed)
            positions = np.broadcast_to(align(position.positions, position.axes, dims), shape_of(dims))
            weights.append(each(slope, *summed))
            places.append(self._system.places(variable, positions.reshape(size, -1)))
        if not weights:
            weights, places = [each(Constant(0.0))], [np.zeros((size, 1), np.intp)]
        joined: Any = (parts[0] if len(parts) == 1 else np.concatenate(parts, -1) for parts in (weights, places))
        sums = Sums(each(form.offset)[..., 0], *joined, None)  # type: ignore[call-arg]
        if sums.places.shape[1] > 1 or sums.offsets.any() or (sums.weights != 1).any():
            return sums
        first = int(sums.places[0, 0])
        return sums._replace(run=slice(first, first + size)) if (np.diff(sums.places[:, 0]) == 1).all() else sums
