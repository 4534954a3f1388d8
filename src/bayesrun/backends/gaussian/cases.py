"""A conditional linear Gaussian problem: a solution for each joint state of the discrete variables that switch it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from itertools import filterfalse
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from bayesrun.algebra.build import flat_position, lookup
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Axis, Expr, Positions, Source, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.reads import reads
from bayesrun.backends.chains.links import Clock
from bayesrun.backends.gaussian.equations import equation_of
from bayesrun.backends.gaussian.pooling import pooled_system
from bayesrun.backends.gaussian.solution import Solution
from bayesrun.backends.gaussian.system import System
from bayesrun.errors import Declined, Impossible
from bayesrun.limits import Budget
from bayesrun.model.laws import Law, Potential, Problem
from bayesrun.model.variables import Element, RandomVariable, finite_index
from bayesrun.posteriors.base import EXACT, Estimate, Posterior

T = TypeVar("T")
# Puts a question to a problem whose unknowns are all discrete.
Discrete = Callable[[Problem, Callable[[Posterior], T]], T]
_MOST_CASES, _MOST_OPERATIONS = 1 << 16, 3e10


class Cases(NamedTuple):
    """The possible joint states of some discrete elements: their probabilities, solutions, values and table cells."""

    weights: Floats
    solutions: Sequence[Solution]
    values: dict[Variable, Floats]
    elements: Sequence[Element] = ()
    cells: Positions = np.zeros(1, np.intp)


class Switched:
    def __init__(self, problem: Problem, budget: Budget, discrete: Discrete[Any], clock: Clock | None) -> None:
        self.normals: frozenset[Source] = frozenset(v for v in problem.variables if not v.finite)
        self._budget, self._discrete = budget, discrete
        for expr in (*problem.conditions, *(potential.term for potential in problem.potentials)):
            if not self.normals.isdisjoint(expr.sources):
                raise Declined("a condition or potential involves a continuous variable")
        laws = [law for law in problem.laws if self._is_linear(law) or not problem.variables]
        rest = tuple(filterfalse(set(laws).__contains__, problem.laws))
        laws = [law for law in laws if law.plate.size]
        self._switches = self._elements(expr for law in laws for expr in law.distribution.expressions())
        if clock is not None and len(problem.variables) > len(self.normals):
            raise Declined("it has both discrete and continuous unknowns")
        equations = [equation_of(law, self.normals) for law in laws]
        plain = clock is not None or self._switches
        self.system, left = (System(equations, budget, clock), []) if plain else pooled_system(equations, budget)
        self._left_out = sum(float(evaluate(Array(potential.term), {})[0]) for potential in left)
        self.rest = self._unweighted = problem._replace(laws=rest)
        self._solve_cases()

    def _solve_cases(self) -> None:
        self._cells, _, values = self._joint(self._switches)
        if (count := len(self._cells)) > 1 and (
            count * self.system.operations > _MOST_OPERATIONS
            or 8 * count * (self.system.records + 3 * self.system.state) > self._budget.memory
        ):
            raise Declined("the discrete variables that it depends on have too many joint states")
        self._numbers, self._free = self.system.tables.numbers(), self.system.tables.free_numbers(values, count)
        if not (np.isfinite(self._numbers).all() and np.isfinite(self._free).all()):
            raise Declined("an argument of a Normal distribution is out of its range")
        self._solve(self._numbers)

    def _is_linear(self, law: Law) -> bool:
        return law.exact or not self.normals.isdisjoint((*law.variables, *law.parents))

    def with_observed(self, values: Mapping[Law, Floats]) -> Switched:
        if not self.system.holds(values):
            raise Declined("the evidence has changed in its discrete part, or in rows that were pooled")
        other = copy(self)
        other._solve(self.system.tables.with_observed(self._numbers, values))
        return other

    def _elements(self, exprs: Iterable[Expr], first: Sequence[Element] = ()) -> list[Element]:
        """The discrete elements that some expressions read."""
        found, pending = dict.fromkeys(first), [expr for expr in exprs if not expr.sources <= self.normals]
        for expr in pending:
            for source, _, positions in reads(expr):
                if not isinstance(source, RandomVariable):
                    pending += [] if any(source.inputs[0] is old for old in pending) else source.inputs
                elif source.finite:
                    read = np.ones(source.size, bool) if positions is None else np.bincount(positions) > 0
                    found.update({(source, at): None for at in np.flatnonzero(read)[:64].tolist()})
        if math.prod(len(variable.outcomes) for variable, _ in found) > _MOST_CASES or len(found) > 32:
            raise Declined("the discrete variables that it depends on have too many joint states")
        return list(found)

    def _joint(self, elements: Sequence[Element]) -> tuple[Positions, Floats, dict[Variable, Floats]]:
        """The possible joint states of some elements, as cells of their table; their probabilities; their values."""
        if not elements:
            return np.zeros(1, np.intp), np.ones(1), {}
        indices, sizes = zip(*map(finite_index, elements), strict=True)
        table = self._exactly(lambda posterior: posterior.table(indices, sizes)).ravel()
        cells = np.flatnonzero(table)
        if len(cells) < len(table) and self.rest.has_evidence:
            # A state too improbable for a float may yet be the one that a measurement favours.
            with suppress(Declined):
                logs = self.scorer(indices, sizes, [])(np.empty((1, 0), np.int32))
                cells = np.flatnonzero(logs.ravel() > -math.inf)
        variables = {variable for variable, _ in elements}
        self._budget.require(len(cells) * sum(variable.size for variable in variables), "the discrete states")
        values: dict[Variable, Floats] = {v: np.full((len(cells), v.size), float(v.lowest)) for v in variables}
        for (variable, position), states in zip(elements, np.unravel_index(cells, sizes), strict=True):
            values[variable][:, position] += states
        return cells, table[cells], values

    def scorer(
        self, indices: Sequence[Expr], sizes: Sequence[int], columns: Sequence[Element]
    ) -> Callable[[np.ndarray], Floats]:
        """From rows of states of some columns to their log probabilities together with each value of `indices`."""
        from bayesrun.backends.factor_graph.posterior import NetworkPosterior

        def make(network: Posterior) -> Callable[[np.ndarray], Floats]:
            if not isinstance(network, NetworkPosterior):
                raise Declined("its discrete part is not a plain network")
            return network.scorer(indices, sizes, columns, False, logs=True)

        return self.ask_discrete(make)

    def ask_discrete(self, question: Callable[[Posterior], T]) -> T:
        return cast(T, self._discrete(self.rest, question))

    def _exactly(self, question: Callable[[Posterior], Estimate]) -> Floats:
        found = self.ask_discrete(question)
        if found.method not in EXACT:
            raise Declined("its discrete part is too large to solve exactly")
        return np.asarray(found.value)

    def _solve(self, numbers: Floats) -> None:
        """Solve each case, and leave its likelihood in the rest of the problem as a potential."""
        self.solutions = [Solution(self.system, numbers, own[None], len(self._free)) for own in self._free]
        self.rest = self._unweighted
        logs = [float(each.log_evidences.sum()) for each in self.solutions]
        if any(map(math.isnan, logs)):
            raise Declined("its numbers overflow")
        for each in self.solutions:
            each.require_proper()
        # A case in which an exact observation was certain outweighs any in which it only had a density.
        pairs = list(zip(logs, (each.redundancies for each in self.solutions), strict=True))
        most = max((redundancies for log, redundancies in pairs if log > -math.inf), default=0)
        logs = [log if redundancies == most else -math.inf for log, redundancies in pairs]
        self._peak = max(logs)
        if self._peak == -math.inf:
            raise Impossible([])
        if min(logs) < self._peak:
            indices, sizes = zip(*map(finite_index, self._switches), strict=True)
            table = np.full(math.prod(sizes), -math.inf)
            table[self._cells] = np.subtract(logs, self._peak)
            likelihood = Potential(Axis(1), lookup(table, flat_position(indices, sizes)))
            self.rest = self.rest._replace(potentials=(*self.rest.potentials, likelihood))

    def log_evidence(self) -> float:
        rest = float(self._exactly(lambda rest: rest.log_evidence())) if self.rest.has_evidence else 0.0
        return self._peak + self._left_out + rest

    def cases(self, exprs: Iterable[Expr]) -> Cases:
        """Those of the switches together with any discrete elements that some expressions read."""
        elements = self._elements(exprs, self._switches) if self.rest.laws else []
        if not elements:
            return Cases(np.ones(1), self.solutions, {})
        cells, weights, values = self._joint(elements)
        extra = math.prod(len(variable.outcomes) for variable, _ in elements[len(self._switches) :])
        solutions = [self.solutions[at] for at in np.searchsorted(self._cells, cells // extra).tolist()]
        return Cases(weights, solutions, values, elements, cells)

    def solutions_of(self, values: dict[Variable, Floats], count: int) -> Positions:
        """The solution for each of some draws of the discrete variables."""
        cells = np.zeros(count)
        for variable, position in self._switches:
            cells = cells * len(variable.outcomes) + values[variable][:, position] - variable.lowest
        return np.searchsorted(self._cells, cells)
