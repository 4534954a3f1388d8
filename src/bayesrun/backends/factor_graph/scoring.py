"""One query for many rows of cases, each with its own findings.

Rows go side by side under one plan, in which a column is an indicator of its cell. Where leaving the columns' variables
in makes that plan costly, each distinct row gets a plan of its own, from which its findings are sliced out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesrun.backends.factor_graph.elimination.cost import OUT_OF_TIME, SECONDS_PER_OPERATION, Cost, TooCostly
from bayesrun.backends.factor_graph.elimination.packing import Packed
from bayesrun.backends.factor_graph.elimination.program import FREE, LEAVES
from bayesrun.backends.factor_graph.elimination.workspace import NO_CASES, Workspace
from bayesrun.backends.factor_graph.graph import Evidence
from bayesrun.limits import Budget
from bayesrun.native.kernels import Floats, Ints32
from bayesrun.native.threads import room_for, run_tasks

_LANES = 32
_TRIAL_ROWS = 5
_SECONDS_PER_CALL = 2e-5  # the least that a row takes by itself
_SECONDS_PER_PIECE = 0.002


class Scoring(NamedTuple):
    packed: Packed
    task: int
    targets: Sequence[int]
    columns: Sequence[int]
    evidence: Evidence
    logs: bool

    def fill(self, rows: Ints32, answer: Floats, budget: Budget) -> None:
        """Write the log of the total and then the tables to each row of `answer`, as `execute` does."""
        lanes = min(_LANES, len(rows)) if self.columns else 1
        shared, runs = Workspace(self.packed.with_columns(self.columns, lanes)), math.ceil(len(rows) / lanes)
        plan = partial(shared.plan, self.task, self.targets, self.evidence, runs)
        cost = plan(rival=_SECONDS_PER_CALL * len(rows))
        if cost is None:
            answer[:, 0] = -math.inf
            return

        def beats(seconds_per_row: float, cost: Cost) -> bool:
            return cost.operations * SECONDS_PER_OPERATION < seconds_per_row * lanes and not cost.objection(budget)

        if self.columns and not beats(_SECONDS_PER_CALL, cost):
            alone = Workspace(self.packed)
            seconds_alone, cost_alone = self._trial(alone, rows)
            cost = plan(rival=seconds_alone * len(rows)) or cost
            if not beats(seconds_alone, cost):
                self._one_by_one(alone, rows, answer, seconds_alone, cost_alone, budget)
                return
        cost.require(budget)
        operations = cost.operations

        def side_by_side(space: Workspace, piece: slice) -> None:
            space.run(operations * runs, rows[piece].ravel(), answer[piece].ravel(), self.logs)

        size = lanes * math.ceil(_SECONDS_PER_PIECE / (operations * SECONDS_PER_OPERATION + 1e-6))
        _share_out(side_by_side, len(rows), size, shared, shared.fork, cost, budget)

    def _one_by_one(
        self, first: Workspace, rows: Ints32, answer: Floats, seconds_per_row: float, cost: Cost, budget: Budget
    ) -> None:
        patterns = rows.view(np.dtype((np.void, rows[0].nbytes))).ravel()
        _, distinct, pattern_of = np.unique(patterns, return_index=True, return_inverse=True)

        def do(space: Workspace, piece: slice) -> None:
            for at in distinct[piece].tolist():
                if own := self._plan_row(space, rows[at]):
                    own.require(budget)
                    space.run(own.operations, NO_CASES, answer[at], self.logs)
                else:
                    answer[at, 0] = -math.inf

        size = math.ceil(_SECONDS_PER_PIECE / seconds_per_row)
        _share_out(do, len(distinct), size, first, partial(Workspace, self.packed), cost, budget)
        answer[:] = answer[distinct[pattern_of]]

    def _trial(self, space: Workspace, rows: Ints32) -> tuple[float, Cost]:
        """The seconds that a row would take by itself, and the greatest cost, judged from a few."""
        seconds, costs = [], []
        for cells in rows[:: math.ceil(len(rows) / _TRIAL_ROWS)]:
            costs.append(self._plan_row(space, cells) or Cost(0, 0, 0))
            planning = _SECONDS_PER_CALL + 2e-7 * len(cells) + 5e-7 * (space.facts[LEAVES] + space.facts[FREE])
            seconds.append(planning + 2 * costs[-1].operations * SECONDS_PER_OPERATION)
        return sum(seconds) / len(seconds), max(costs)

    def _plan_row(self, space: Workspace, cells: Ints32) -> Cost | None:
        findings = dict(self.evidence)
        for column, cell in zip(self.columns, cells.tolist(), strict=True):
            if cell >= 0 and findings.setdefault(column, cell) != cell:
                return None
        return space.plan(self.task, self.targets, findings)


def _share_out(
    do: Callable[[Workspace, slice], None],
    count: int,
    size: int,
    first: Workspace,
    another: Callable[[], Workspace],
    cost: Cost,
    budget: Budget,
) -> None:
    """Do `count` rows in pieces of `size`, on as many threads as have room for a workspace of that `cost`."""
    starts = iter(range(0, count, size))

    def work(space: Workspace) -> None:
        for start in starts:
            if first.stop[0] or budget.expired:
                raise TooCostly(OUT_OF_TIME, cost)
            do(space, slice(start, start + size))

    threads = min(budget.threads, count // size, int(budget.memory // max(cost.peak_bytes, 1)))
    with room_for(max(threads, 1) * cost.peak_bytes, budget):
        if threads > 1:
            spaces = [first, *(another() for _ in range(threads - 1))]
            run_tasks([partial(work, space) for space in spaces], budget, first.stop)
        else:
            work(first)
    if first.stop[0]:
        raise TooCostly(OUT_OF_TIME, cost)
