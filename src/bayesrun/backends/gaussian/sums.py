"""Quantities that are linear in the Normal variables, as weighted sums of what a solution holds."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.affine import Affine, affine
from bayesrun.algebra.alignment import spread
from bayesrun.algebra.evaluate import Evaluator, Values
from bayesrun.algebra.graph import Apply, Array, Axis, Constant, Expr, Positions, Source
from bayesrun.algebra.operations import Floats
from bayesrun.backends.gaussian.cases import Cases
from bayesrun.backends.gaussian.system import System

_KEPT_FORMS, _KEPT_SUMS, _FEW_SUMS = 64, 4, 8


class Sums(NamedTuple):
    """Each of n quantities is `offsets` (cases, n) plus `weights` (cases, n, k) times the `places` (n, k).

    If the cases agree, one line stands for all. Where the quantities are just a run of places, that is `run`.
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
    """Gives the moments of linear arrays in each of some cases, or if `filtered` those of elements at their times.

    It remembers what it was last asked, since the same questions come again with new data.
    """

    def __init__(self, system: System, filtered: bool = False) -> None:
        self._system, self._prefix = system, "filtered_" if filtered else ""
        self.normals: frozenset[Source] = frozenset(system.variables)
        self.form = lru_cache(_KEPT_FORMS)(self._form)
        self._known_sums = lru_cache(_KEPT_SUMS)(lambda x: self._sums(x, {}, 1))

    def is_normal(self, x: Expr) -> bool:
        return not self.normals.isdisjoint(x.sources) and self.form(x) is not None

    def gap(self, events: Array) -> Array | None:
        """The left sides less the right, if the events are comparisons and that is Normal."""
        match events.expr:
            case Apply(operation="lt" | "le", children=(left, right)) if self.is_normal(left - right):
                return Array(left - right, events.dims)
        return None

    def means(self, x: Array, cases: Cases) -> Floats:
        return self._in_cases(x, cases).means(self._held("means", cases))

    def variances(self, x: Array, cases: Cases) -> Floats | None:
        """None for many sums of several terms, which would take a pass each."""
        sums = self._in_cases(x, cases)
        if sums.are_single:
            return sums.variances(self._held("variances", cases))
        return np.diagonal(self.covariances(x, cases), axis1=1, axis2=2) if len(sums.places) <= _FEW_SUMS else None

    def covariances(self, x: Array, cases: Cases) -> Floats:
        sums, size, found = self._in_cases(x, cases), self._system.held, []
        each = np.broadcast_to(sums.weights, (len(cases.weights), *sums.places.shape))
        for weights, solution in zip(each, cases.solutions, strict=True):
            spread_out = (np.bincount(places, own, size) for places, own in zip(sums.places, weights, strict=True))
            loadings = np.array([solution.loadings(np.asarray(own, float)) for own in spread_out])
            found.append(loadings @ loadings.T)
        return np.array(found)

    def _held(self, moment: str, cases: Cases) -> Floats:
        found = [getattr(solution, self._prefix + moment) for solution in cases.solutions]
        return np.asarray(found[0][None] if len(found) == 1 else found)

    def _form(self, x: Expr) -> Affine | None:
        form = affine(x, self.normals & x.sources)
        return form if form and all(isinstance(entry.position, Constant) for entry in form.entries) else None

    def _in_cases(self, x: Array, cases: Cases) -> Sums:
        same = x.expr.sources <= self.normals
        return self._known_sums(x) if same else self._sums(x, cases.values, len(cases.weights))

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
            positions = spread(position.positions, position.axes, (*x.dims, *summed))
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
