"""The posterior of hidden Markov models and dynamic networks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from bayesrun.algebra.arrays import flatten
from bayesrun.algebra.build import flat_position, number
from bayesrun.algebra.graph import Apply, Array, Expr, Reduce, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.backends.chains.chain import Chain, states_along
from bayesrun.backends.chains.layout import Extent, Layout, Places
from bayesrun.backends.chains.links import Clock, really_read
from bayesrun.backends.chains.tables import States
from bayesrun.errors import Declined
from bayesrun.model.laws import Law, Problem
from bayesrun.model.variables import Chained, Element, RandomVariable, Run, runs_of
from bayesrun.native.kernels import Ints32
from bayesrun.posteriors.base import Estimate, Marginal, Settings, centred, covariance_from
from bayesrun.posteriors.rebindable import Rebindable

if TYPE_CHECKING:
    from bayesrun.algebra.evaluate import Values

# A joint table takes a pass for each of its cells.
_MOST_PASSES, _MOST_OPERATIONS = 4096, 3e10
_MOST_REMEMBERED = 8
T = TypeVar("T")


class _Tabulated(NamedTuple):
    """The elements that each place of an array reads, and its values over their states. Those may have one row for all.

    `places` is set where each reads just one.
    """

    elements: Ints32
    values: Floats
    places: Places | None


class _LogChance(NamedTuple):
    """That of a path takes a forward pass, which waits until the number is wanted."""

    chain: Chain
    log_weight: float

    def __float__(self) -> float:
        return min(self.log_weight - self.chain.log_evidence(), 0.0)


class ChainPosterior(Rebindable):
    """With a clock it answers only about single elements of that variable, each given the evidence up to its time."""

    def __init__(self, problem: Problem, settings: Settings, clock: Clock | None = None) -> None:
        self._problem, self._settings, self._method = problem, settings, settings.method or "elimination"
        self._layout = layout = Layout(problem, settings.budget, clock)
        self._remembered: dict[object, Any] = {}
        self._chain = Chain(layout, layout.data({}), layout.whole)

    def with_observed(self, values: Mapping[Law, Floats]) -> ChainPosterior:
        return self._with(values, self._layout.whole)

    def with_fewer(self, values: Mapping[Law, Floats], sizes: Mapping[RandomVariable, int]) -> ChainPosterior:
        return self._with(values, self._layout.extent(values, sizes))

    def _with(self, values: Mapping[Law, Floats], extent: Extent) -> ChainPosterior:
        other = object.__new__(ChainPosterior)
        other.__dict__.update(self.__dict__, _chain=Chain(self._layout, self._layout.data(values), extent))
        return other

    def _recall(self, key: object, make: Callable[[Any], T]) -> T:
        """For what does not depend on the observed values."""
        if (found := self._remembered.get(key)) is None:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            found = self._remembered[key] = make(key)
        return found

    def _tabulated(self, x: Array) -> _Tabulated:
        expr, (axis,) = flatten(x)
        states = States(axis, self._settings.budget)
        values = states.numbers(states(expr))
        elements = self._layout.numbering.table(really_read(states.columns, [expr], axis), axis.size)
        single = values.ndim == 2 and elements.min(initial=0) >= 0
        return _Tabulated(elements, values, self._layout.places(elements[:, 0], values.shape[1]) if single else None)

    def _joint(self, elements: Ints32, sizes: tuple[int, ...]) -> Floats:
        """For each row of elements, the table of their states. An element that is -1 is in its first state."""
        layout = self._layout
        tables, present = np.zeros((len(elements), *sizes)), elements >= 0
        tables[(~present.any(axis=1), *[0] * len(sizes))] = 1
        for column, size in enumerate(sizes):
            alone = present[:, column] & (present.sum(axis=1) == 1)
            along: Any = tuple(slice(None) if other == column else 0 for other in range(len(sizes)))
            tables[:, *along][alone] = self._chain.marginals(layout.places(elements[alone, column], size))
        linked = np.flatnonzero(present.sum(axis=1) > 1)
        count = len(linked) * math.prod(sizes)
        if count > _MOST_PASSES or count * layout.operations > _MOST_OPERATIONS:
            raise Declined("it involves too many steps of a chain at once")
        for at in linked.tolist():
            own = elements[at].tolist()
            for states in itertools.product(*(range(k if e >= 0 else 1) for e, k in zip(own, sizes, strict=True))):
                fixed = {(e, k, state) for e, k, state in zip(own, sizes, states, strict=True) if e >= 0}
                if len({e for e, _, _ in fixed}) == len(fixed):
                    held = [(layout.places(np.array([e]), k), state) for e, k, state in fixed]
                    tables[(at, *states)] = math.exp(self._chain.log_chance(held))
            tables[at] /= tables[at].sum()
        return tables

    def _outcomes(self, x: Array) -> tuple[Floats, Floats]:
        """For each place, the values that it can take and their probabilities. The values may have one row for all."""
        elements, values, places = self._recall(x, self._tabulated)
        if places is None:
            chances = self._joint(elements, values.shape[1:]).reshape(len(elements), -1)
        else:
            chances = self._chain.marginals(places)
        values = values.reshape(len(values), -1)
        if not np.isfinite(values).all():
            values = np.where(chances > 0, values, 0)
            if np.isnan(values).any():
                raise Declined("it is undefined for some states")
        return values, chances

    def marginal(self, x: Expr) -> Marginal:
        return self.marginals(Array(x))[0]

    def marginals(self, x: Array) -> Sequence[Marginal]:
        from bayesrun.posteriors.finite import Finites

        values, chances = self._outcomes(x)
        if self._chain.extent != self._layout.whole:  # The elements beyond it still need distributions.
            chances = np.where(chances.any(axis=1, keepdims=True), chances, 1 / chances.shape[1])
        return Finites(values, chances, self._method)

    def expectation(self, x: Array) -> Estimate:
        """That of a sum is the sum of its terms', which may each involve few steps."""
        match x.expr:
            case Reduce(operation="sum", axis=axis, body=body) if axis not in x.dims:
                return Estimate(self.expectation(Array(body, (*x.dims, axis))).value.sum(axis=-1), self._method)
            case Apply(operation="div", children=(top, bottom)) if divisor := number(bottom):
                return Estimate(self.expectation(Array(top, x.dims)).value / divisor, self._method)
        values, chances = self._outcomes(x)
        means = chances @ values[0] if len(values) == 1 else np.einsum("ij,ij->i", values, chances)
        return Estimate(means.reshape(x.shape), self._method)

    def variance(self, x: Array) -> Estimate:
        values, chances = self._outcomes(x)
        return Estimate((centred(values, chances, axis=1) ** 2 * chances).sum(axis=1).reshape(x.shape), self._method)

    def covariance(self, x: Expr, y: Expr) -> Estimate:
        return covariance_from(lambda part: self.expectation(Array(part)), x, y)

    def chances(self, events: Array) -> Estimate:
        return self.expectation(events)

    def table(self, indices: Sequence[Expr], sizes: Sequence[int]) -> Estimate:
        (cells,), (chances,) = self._outcomes(Array(flat_position(indices, sizes)))
        if ((chances > 0) & ((cells < 0) | (cells >= math.prod(sizes)))).any():
            raise Declined("it is undefined for some states")
        table = np.bincount(cells[chances > 0].astype(np.intp), chances[chances > 0], math.prod(sizes))
        return Estimate(table.reshape(sizes), self._method)

    def _places(self, elements: Sequence[Element]) -> list[Places]:
        """For each run of one variable's elements."""

        def find(wanted: Sequence[Element]) -> list[Places]:
            layout = self._layout
            return [layout.places(layout.numbering.of(v, at), len(v.outcomes)) for v, at in runs_of(wanted)]

        return self._recall(elements, find) if isinstance(elements, Run | Chained) else find(elements)

    def state_tables(self, elements: Sequence[Element]) -> Estimate:
        tables = [self._chain.marginals(places).ravel() for places in self._places(elements)]
        return Estimate(_joined(tables), self._settings.method or "junction_tree")

    def likeliest(self, elements: Sequence[Element]) -> tuple[Any, Estimate]:
        if not elements:
            return [], Estimate(0.0, self._method)
        if len(elements) < self._layout.unknowns or self._chain.extent.unwanted:
            if len(elements) > math.log2(_MOST_PASSES):
                raise Declined("some unknowns of the chain are to be summed out and others maximised over")
            return super().likeliest(elements)
        path, log_weight = self._chain.best_path()
        states = _joined([states_along(path, places) for places in self._places(elements)])
        return states, Estimate(_LogChance(self._chain, log_weight), self._method)

    def log_evidence(self) -> Estimate:
        return Estimate(self._chain.log_evidence(), self._method)

    def left_out(self, law: Law) -> Estimate | None:
        """The log density of each row of a likelihood given all the other evidence, if it is part of this chain."""
        rows = self._layout.rows_of(law)
        return None if rows is None else Estimate(self._chain.left_out[rows], self._method)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Values, str]:
        self._settings.budget.require(3 * count * self._layout.whole.stages, "these draws")
        paths, values = self._chain.draw_paths(count, rng), dict[Variable, Floats]()
        for variable in self._problem.variables:
            places = self._layout.places(
                self._layout.numbering.of(variable, np.arange(variable.size)), len(variable.outcomes)
            )
            values[variable] = np.add(states_along(paths, places), variable.lowest, dtype=np.float64)
        return values, "forward"

    def cost(self) -> str:
        return f"{self._layout.whole.stages:,} steps of at most {self._layout.widest:,} states"

    def steps(self) -> list[str]:
        return [f"Pass messages forwards and then backwards along the chain: {self.cost()}"]


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty(0)])
