"""The posterior of hidden Markov models and dynamic networks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrun.algebra.arrays import flatten
from bayesrun.algebra.build import flat_position, number
from bayesrun.algebra.graph import Apply, Array, Expr, Reduce, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.backends.chains.chain import Chain
from bayesrun.backends.chains.links import Clock, really_read
from bayesrun.backends.chains.tables import States
from bayesrun.errors import Declined, Impossible
from bayesrun.model.laws import Problem
from bayesrun.model.variables import Element, runs_of
from bayesrun.native.kernels import Ints32
from bayesrun.posteriors.base import Estimate, Marginal, Posterior, Settings

if TYPE_CHECKING:
    from bayesrun.algebra.evaluate import Values

# A joint table takes a pass for each of its cells.
_MOST_PASSES, _MOST_OPERATIONS = 4096, 3e10


class ChainPosterior(Posterior):
    """With a clock it answers only about single elements of that variable, each given the evidence up to its time."""

    def __init__(self, problem: Problem, settings: Settings, clock: Clock | None = None) -> None:
        self._problem, self._settings = problem, settings
        self._chain = Chain(problem, settings.budget, clock)
        self._method = settings.method or "elimination"
        if self._chain.log_evidence == -math.inf:
            raise Impossible([])

    def _tabulated(self, x: Array) -> tuple[Ints32, Floats]:
        """The elements that each place of a flat array reads, and its values over their states."""
        states = States(x.dims[0], self._settings.budget)
        values = states.numbers(states(x.expr))
        return self._chain.numbering.table(really_read(states.columns, [x.expr], x.dims[0]), x.shape[0]), values

    def _joint(self, elements: Ints32, sizes: tuple[int, ...]) -> Floats:
        """For each row of elements, the table of their states. An element that is -1 is in its first state."""
        if len(sizes) == 1 and elements.min() >= 0:
            return self._chain.marginals(np.ascontiguousarray(elements[:, 0]), sizes[0])
        tables, present = np.zeros((len(elements), *sizes)), elements >= 0
        tables[(~present.any(axis=1), *[0] * len(sizes))] = 1
        for column, size in enumerate(sizes):
            alone = present[:, column] & (present.sum(axis=1) == 1)
            along: Any = tuple(slice(None) if other == column else 0 for other in range(len(sizes)))
            tables[:, *along][alone] = self._chain.marginals(elements[alone, column], size)
        linked = np.flatnonzero(present.sum(axis=1) > 1)
        count = len(linked) * math.prod(sizes)
        if count > _MOST_PASSES or count * self._chain.operations > _MOST_OPERATIONS:
            raise Declined("it involves too many steps of a chain at once")
        for at in linked.tolist():
            own = elements[at].tolist()
            for states in itertools.product(*(range(k if e >= 0 else 1) for e, k in zip(own, sizes, strict=True))):
                fixed = {(e, k, state) for e, k, state in zip(own, sizes, states, strict=True) if e >= 0}
                if len(held := {e: (k, state) for e, k, state in fixed}) == len(fixed):
                    tables[(at, *states)] = math.exp(self._chain.log_chance(held))
            tables[at] /= tables[at].sum()
        return tables

    def _outcomes(self, x: Array) -> tuple[Floats, Floats]:
        """For each place, the values that it can take and their probabilities. The values may have one row for all."""
        elements, values = self._tabulated(flatten(x))
        chances = self._joint(elements, values.shape[1:]).reshape(len(elements), -1)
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

        return Finites(*self._outcomes(x), self._method)

    def expectation(self, x: Array) -> Estimate:
        """That of a sum is the sum of its terms', which may each involve few steps."""
        match x.expr:
            case Reduce(operation="sum", axis=axis, body=body) if axis not in x.dims:
                return Estimate(self.expectation(Array(body, (*x.dims, axis))).value.sum(axis=-1), self._method)
            case Apply(operation="div", children=(top, bottom)) if divisor := number(bottom):
                return Estimate(self.expectation(Array(top, x.dims)).value / divisor, self._method)
        return Estimate(np.einsum("ij,ij->i", *np.broadcast_arrays(*self._outcomes(x))).reshape(x.shape), self._method)

    def variance(self, x: Array) -> Estimate:
        values, chances = self._outcomes(x)
        centred = values - (values * chances).sum(axis=1, keepdims=True)
        return Estimate((centred**2 * chances).sum(axis=1).reshape(x.shape), self._method)

    def covariance(self, x: Expr, y: Expr) -> Estimate:
        first, second = (part - float(self.expectation(Array(part)).value) for part in (x, y))
        return self.expectation(Array(first * second))

    def chances(self, events: Array) -> Estimate:
        return self.expectation(events)

    def table(self, indices: Sequence[Expr], sizes: Sequence[int]) -> Estimate:
        (cells,), (chances,) = self._outcomes(Array(flat_position(indices, sizes)))
        if ((chances > 0) & ((cells < 0) | (cells >= math.prod(sizes)))).any():
            raise Declined("it is undefined for some states")
        table = np.bincount(cells[chances > 0].astype(np.intp), chances[chances > 0], math.prod(sizes))
        return Estimate(table.reshape(sizes), self._method)

    def _runs(self, elements: Sequence[Element]) -> Iterator[tuple[Ints32, int]]:
        """For each run of one variable's elements, their numbers, and how many states they have."""
        for variable, positions in runs_of(elements):
            yield self._chain.numbering.of(variable, positions), len(variable.outcomes)

    def state_tables(self, elements: Sequence[Element]) -> Estimate:
        tables = [self._chain.marginals(*run).ravel() for run in self._runs(elements)]
        return Estimate(np.concatenate([[], *tables]), self._settings.method or "junction_tree")

    def likeliest(self, elements: Sequence[Element]) -> tuple[list[int], Estimate]:
        if not elements:
            return [], Estimate(0.0, self._method)
        if len(elements) < self._chain.unknowns:
            if len(elements) > math.log2(_MOST_PASSES):
                raise Declined("some unknowns of the chain are to be summed out and others maximised over")
            return super().likeliest(elements)
        path, log_chance = self._chain.best_path()
        states = np.concatenate([self._chain.states(path, *run)[0] for run in self._runs(elements)])
        return states, Estimate(log_chance, self._method)

    def log_evidence(self) -> Estimate:
        return Estimate(self._chain.log_evidence, self._method)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Values, str]:
        chain, values = self._chain, dict[Variable, Floats]()
        self._settings.budget.require(3 * count * chain.stages, "these draws")
        paths = chain.draw_paths(count, rng)
        for variable in self._problem.variables:
            elements = chain.numbering.of(variable, np.arange(variable.size))
            values[variable] = chain.states(paths, elements, len(variable.outcomes)).astype(float) + variable.lowest
        return values, "forward"

    def cost(self) -> str:
        return f"{self._chain.stages:,} steps of at most {self._chain.widest:,} states"

    def steps(self) -> list[str]:
        return [f"Pass messages forwards and then backwards along the chain: {self.cost()}"]
