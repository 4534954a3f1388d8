"""Optimal policies by variable elimination (Jensen, Jensen and Dittmer, 1994).

Variables go in the reverse of the order in which they become known: chance is averaged over, and a decision maximised.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

import numpy as np

from bayesrun.backends.factor_graph.ancestry import Ancestry
from bayesrun.backends.factor_graph.graph import Evidence, Factor
from bayesrun.backends.factor_graph.potentials import (
    Table,
    combined,
    contracted,
    extent,
    logs_of,
    sliced,
    summed_out,
    union,
)
from bayesrun.errors import Impossible, LimitError
from bayesrun.limits import Budget

_UNNORMALISED = -1
_COPIES = 4  # of its largest table that one step may hold
_WORTH_ORDERING = 1 << 14  # joint states


class Stage(NamedTuple):
    """A decision, and what becomes known just before it."""

    known: Sequence[int]
    decision: int


class Solution(NamedTuple):
    """`options` has each decision's expected utilities, over its own states and those of what matters to it.

    They leave out any utility that the decision cannot change and that those states do not settle.
    """

    value: float
    options: dict[int, Table]


class _Chance(NamedTuple):
    """A distribution of `heads` given the rest of its scope, or its logs. Once they are all summed out, it is 1."""

    table: Table
    heads: frozenset[int]


def solve(
    sizes: Sequence[int],
    factors: Sequence[Factor],
    utilities: Sequence[tuple[Sequence[int], np.ndarray]],
    stages: Sequence[Stage],
    evidence: Evidence,
    budget: Budget,
) -> Solution:
    """The factors of the decisions are ignored. No evidence may depend on a decision that is not itself fixed."""
    decisions = {stage.decision for stage in stages}
    factors = [factor for factor in factors if not (factor.conditional and factor.scope[-1] in decisions)]
    ancestry, told = Ancestry(sizes, factors, evidence), [variable for stage in stages for variable in stage.known]
    wanted = [*ancestry.core, *ancestry.further([*(variable for scope, _ in utilities for variable in scope), *told])]
    factors = [*ancestry.potentials, *ancestry.factors(wanted)]

    def solved(in_logs: bool) -> Solution:
        chances = [_chance(own, evidence, in_logs) for own in factors]
        state = _Elimination(sizes, chances, [sliced(*utility, evidence) for utility in utilities], budget, in_logs)
        options = {}
        for variable in state.order(stages, wanted[::-1], evidence):
            if variable not in decisions:
                state.average(variable)
            else:
                options[variable] = state.maximise(variable)
        return Solution(float(sum(table.values for table in state.utilities)), options)

    if not any(own.logarithmic for own in factors):
        # Logs are slower, and are needed only once a product leaves the range of floats.
        with suppress(FloatingPointError), np.errstate(under="raise", over="raise"):
            return solved(in_logs=False)
    return solved(in_logs=True)


def _chance(factor: Factor, evidence: Evidence, in_logs: bool) -> _Chance:
    table = logs_of(factor) if in_logs else Table(factor.scope, factor.table)
    return _Chance(sliced(*table, evidence), frozenset(factor.scope[-1:] if factor.conditional else [_UNNORMALISED]))


def _highest(table: Table, variable: int) -> Table:
    """Slice against slice, since NumPy is slow to reduce along a short axis."""
    rest = tuple([other for other in table.scope if other != variable])
    return Table(rest, reduce(np.maximum, table.over((variable, *rest))))


def _divided_out(tables: Sequence[Table], variable: int) -> tuple[Table, Table]:
    """As `summed_out`, for tables that are not logs."""
    scope = (variable, *[other for other in union(tables) if other != variable])
    joint = reduce(np.multiply, [table.over(scope) for table in tables])
    totals = reduce(np.add, joint)
    return Table(scope, joint / (totals + (totals == 0))), Table(scope[1:], totals)


class _Elimination:
    """The product of the `chances` weighs the sum of the `utilities`."""

    def __init__(
        self, sizes: Sequence[int], chances: list[_Chance], utilities: list[Table], budget: Budget, in_logs: bool
    ) -> None:
        self.sizes, self.chances, self.utilities, self.budget = sizes, chances, utilities, budget
        self._in_logs, self._times = in_logs, np.add if in_logs else np.multiply

    def order(self, stages: Sequence[Stage], variables: Sequence[int], evidence: Evidence) -> list[int]:
        """First what is never known, then the last decision, then what became known just before it, and so on."""
        turns = dict.fromkeys(variables, 0)
        for at, stage in enumerate(reversed(stages)):
            turns.update(dict.fromkeys(stage.known, 2 * at + 2))
        turns.update((stage.decision, 2 * at + 1) for at, stage in enumerate(reversed(stages)))
        turns = {variable: turn for variable, turn in turns.items() if variable not in evidence}
        if extent(self.sizes, turns) < _WORTH_ORDERING:
            return sorted(turns, key=turns.__getitem__)
        from bayesrun.backends.factor_graph.elimination.workspace import elimination_order

        scopes = [table.scope for table in (*(chance.table for chance in self.chances), *self.utilities)]
        return list(elimination_order(self.sizes, scopes, turns))

    def _take(self, variable: int) -> tuple[list[_Chance], list[Table]]:
        if self.budget.expired:
            raise LimitError("the time limit ran out before the best policy was found", hint="raise --max-time")
        chances = [chance for chance in self.chances if variable in chance.table.scope]
        utilities = [table for table in self.utilities if variable in table.scope]
        self.chances = [chance for chance in self.chances if variable not in chance.table.scope]
        self.utilities = [table for table in self.utilities if variable not in table.scope]
        hint = "each decision remembers all that earlier ones knew, so let them know less, or use fewer states"
        scope = union([*(chance.table for chance in chances), *utilities])
        self.budget.require(_COPIES * extent(self.sizes, scope), "finding the best policy", hint=hint)
        return chances, utilities

    def _keep(self, message: Table, heads: frozenset[int]) -> None:
        if message.values.max() == (-np.inf if self._in_logs else 0):
            raise Impossible([])
        self.chances.append(_Chance(message, heads))

    def average(self, variable: int) -> None:
        chances, utilities = self._take(variable)
        heads = frozenset[int]().union(*(chance.heads for chance in chances)) - {variable}
        if not (heads or utilities):
            return
        weights = [chance.table for chance in chances]
        if heads:
            given, message = (summed_out if self._in_logs else _divided_out)(weights, variable)
            self._keep(message, heads)
        else:
            scope, values = combined(self._times, weights)
            given = Table(scope, np.exp(values) if self._in_logs else values)
        alike: dict[frozenset[int], list[Table]] = {}
        for table in utilities:
            alike.setdefault(frozenset((*table.scope, *given.scope)), []).append(table)
        for wider, tables in alike.items():
            self.utilities.append(contracted(given, combined(np.add, tables), wider - {variable}))

    def maximise(self, decision: int) -> Table:
        chances, utilities = self._take(decision)
        if chances:  # What was known before a decision cannot depend on it, so any of its states will do.
            rest = _highest(combined(self._times, [chance.table for chance in chances]), decision)
            self._keep(rest, frozenset[int]().union(*(chance.heads for chance in chances)))
        options = combined(np.add, utilities or [Table((decision,), np.zeros(self.sizes[decision]))])
        best = _highest(options, decision)
        settled = [table for table in self.utilities if set(table.scope).issubset(best.scope)]
        self.utilities.append(best)
        whole = union([options])
        return Table(whole, combined(np.add, [options, *settled]).over(whole))
