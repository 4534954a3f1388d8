"""Exact inference on a factor graph.

Every method takes `evidence`, and `extra` factors that multiply the graph for that call alone. `log_z` is the log of
the sum of the product of all factors, with the evidence fixed. It is -inf where the evidence is impossible, and then
tables are NaN. Targets are distinct. Work that does not fit in the `budget` raises `TooCostly` before it starts.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from bayesrun.backends.factor_graph.ancestry import Ancestry
from bayesrun.backends.factor_graph.elimination.cost import OUT_OF_TIME, SECONDS_PER_OPERATION, Cost, TooCostly
from bayesrun.backends.factor_graph.elimination.packing import Packed, pack
from bayesrun.backends.factor_graph.elimination.program import (
    DERIVATIVES,
    FREE,
    JOINT,
    MARGINALS,
    MAXIMUM,
    ROW_LENGTH,
    SAMPLE,
)
from bayesrun.backends.factor_graph.elimination.workspace import NO_CASES, Workspace
from bayesrun.backends.factor_graph.graph import Evidence, Factor, FactorGraph
from bayesrun.backends.factor_graph.splitting import split_marginals
from bayesrun.errors import InferenceError
from bayesrun.limits import Budget
from bayesrun.native.kernels import Floats, Ints, Ints32

_TASKS = {"joint": JOINT, "marginals": MARGINALS, "most_probable": MAXIMUM, "sample": SAMPLE}
_DEFAULT = Budget()
_NO_UNIFORMS = np.empty(0)
_NUMBERS_PER_BATCH = 1 << 18
_WORTH_WATCHING = 0.1 / SECONDS_PER_OPERATION
_WORTH_SPLITTING = 0.05 / SECONDS_PER_OPERATION
_CONFLICT_EFFORT = 1_000_000  # checks times factors


class Plan(NamedTuple):
    """`cliques[i]` has the variables of the product from which `order[i]` is eliminated.

    Variables that are barren, observed or left with one possible state are in neither.
    """

    cost: Cost
    order: tuple[int, ...] = ()
    cliques: tuple[tuple[int, ...], ...] = ()


class Exact:
    """Safe to share between threads: each call takes a workspace of its own."""

    def __init__(self, graph: FactorGraph) -> None:
        self.graph = graph
        self._idle: list[Workspace] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Exact, (self.graph,)

    def marginals(
        self,
        targets: Sequence[int] | None,
        evidence: Evidence,
        *,
        extra: Sequence[Factor] = (),
        budget: Budget = _DEFAULT,
    ) -> tuple[float, Floats]:
        """`log_z` and the posterior of each target or every variable, end to end, from a junction tree."""
        targets, sizes = self._or_all(targets), self.graph.sizes
        offsets = [0, *accumulate([sizes[target] for target in targets])]
        space = self._take(extra)
        whole = space.plan(MARGINALS, targets, evidence)
        if whole is None or not _worth_splitting(whole, budget):
            log_z, flat, _ = _run(space, whole, offsets[-1], budget)
        else:
            groups = split_marginals(space, [*self.graph.factors, *extra], targets, evidence, whole, budget)
            if groups is None:
                whole.require(budget)
            flat, start = np.empty(offsets[-1]), dict(zip(targets, offsets, strict=False))
            for group in groups or [list(targets)]:
                places = [start[target] + state for target in group for state in range(sizes[target])]
                log_z, flat[places], _ = _run(space, space.plan(MARGINALS, group, evidence), len(places), budget)
        self._release(space)
        return log_z, flat

    def joint(
        self,
        targets: Sequence[int],
        evidence: Evidence,
        method: str = "elimination",
        *,
        logs: bool = False,
        extra: Sequence[Factor] = (),
        budget: Budget = _DEFAULT,
    ) -> tuple[float, Floats]:
        """`log_z` and the posterior table, with an axis for each target, or else the `logs` of its weights.

        A junction tree that is rooted at a clique of the targets needs only its inward pass, which is `elimination`.
        """
        if method == "enumeration":
            from bayesrun.backends.factor_graph.enumeration import enumerate_joint

            return enumerate_joint(self.graph.sizes, [*self.graph.factors, *extra], targets, evidence, budget)
        shape, space = [self.graph.sizes[target] for target in targets], self._take(extra)
        log_z, flat, _ = _run(space, space.plan(JOINT, targets, evidence), math.prod(shape), budget, logs)
        self._release(space)
        return log_z, flat.reshape(shape)

    def log_derivatives(self, evidence: Evidence, *, extra: Sequence[Factor], budget: Budget) -> dict[int, Floats]:
        """Of the total by each entry of the factors that it depends on, flat and by their places."""
        space = self._take(extra)
        cost = space.plan(DERIVATIVES, (), evidence)
        _, flat, _ = _run(space, cost, space.facts[ROW_LENGTH] - 1, budget, logs=True)
        places, starts = space.stored()
        return dict(zip(places, np.split(flat, starts[1:] - 1), strict=False))

    def most_probable(
        self,
        targets: Sequence[int] | None,
        evidence: Evidence,
        *,
        extra: Sequence[Factor] = (),
        budget: Budget = _DEFAULT,
    ) -> tuple[list[int], float]:
        """The best states of the targets with the rest summed out, or of every variable, and the log of their weight.

        There are no states if the evidence is impossible.
        """
        space = self._take(extra)
        log_weight, _, in_logs = _run(space, space.plan(MAXIMUM, self._or_all(targets), evidence), 0, budget)
        states = space.trace_back(1, _NO_UNIFORMS, in_logs).tolist() if log_weight > -math.inf else []
        self._release(space)
        return states, log_weight

    def sample(
        self,
        n: int,
        rng: np.random.Generator,
        targets: Sequence[int] | None,
        evidence: Evidence,
        *,
        extra: Sequence[Factor] = (),
        budget: Budget = _DEFAULT,
    ) -> Ints:
        """Independent draws from the posterior, a row for each. Barren variables follow from their parents."""
        targets, space = self._or_all(targets), self._take(extra)
        budget.require(n * len(targets), "the draws")
        ancestry = self._ancestry(evidence, extra)
        core, barren = ancestry.core, np.array(ancestry.further(targets), dtype=np.int64)
        log_z, _, in_logs = _run(space, space.plan(SAMPLE, core, evidence), 0, budget)
        if log_z == -math.inf:
            raise InferenceError("nothing can be drawn, since the evidence is impossible")
        width, column_of = len(core) + len(barren), np.zeros(len(self.graph.sizes), dtype=np.int64)
        column_of[[*core, *barren]] = range(width)
        draws, columns = np.empty((n, len(targets)), dtype=np.int64), column_of[list(targets)]
        batch = max(_NUMBERS_PER_BATCH // max(width, 1), 16)
        for start in range(0, n, batch):
            part = np.empty((min(batch, n - start), width), dtype=np.int64)
            uniforms = rng.random(len(part) * space.facts[FREE])
            part[:, : len(core)] = space.trace_back(len(part), uniforms, in_logs).reshape(len(part), -1)
            space.draw_descendants(barren, column_of, rng, part)
            draws[start : start + batch] = part[:, columns]
        self._release(space)
        return draws

    def score(
        self,
        targets: Sequence[int],
        columns: Sequence[int],
        rows: Ints32,
        evidence: Evidence,
        *,
        separately: bool = False,
        logs: bool = False,
        extra: Sequence[Factor] = (),
        budget: Budget = _DEFAULT,
    ) -> tuple[Floats, Floats]:
        """`log_z` and the posterior for each of `rows`, whose cells are the states of `columns`, or -1 if unobserved.

        A row's posterior is the joint table of the targets, or `separately` their marginals laid end to end.
        With `logs`, it is the logs of their weights.
        """
        from bayesrun.backends.factor_graph.scoring import Scoring

        shape = [self.graph.sizes[target] for target in targets]
        shape = [sum(shape)] if separately else shape
        budget.require(len(rows) * (1 + math.prod(shape)), "the answers for these rows")
        answer = np.full((len(rows), 1 + math.prod(shape)), -math.inf if logs else 0.0)
        if len(rows):
            highest = rows.max(axis=0)
            if (highest >= [self.graph.sizes[column] for column in columns]).any():
                raise ValueError("a cell holds a state that its variable does not have")
            filled = np.flatnonzero(highest >= 0).tolist()
            task, packed = MARGINALS if separately else JOINT, self._packed.with_factors(extra)
            scoring = Scoring(packed, task, targets, [columns[at] for at in filled], evidence, logs)
            scoring.fill(np.ascontiguousarray(rows[:, filled], dtype=np.int32), answer, budget)
        answer[answer[:, 0] == -math.inf, 1:] = math.nan
        return answer[:, 0], answer[:, 1:].reshape(len(rows), *shape)

    def conflict(
        self, evidence: Evidence, extra: Sequence[Factor] = (), *, budget: Budget = _DEFAULT
    ) -> tuple[list[int], list[int]]:
        """Of impossible conditions, as few as are impossible together: observed variables, and places in `extra`.

        Where proving that no fewer would do is too much work, still none of them can be left out.
        """
        from bayesrun.backends.factor_graph.conflict import smallest_conflict

        observed = list(evidence)

        def split(conditions: list[int]) -> tuple[list[int], list[int]]:
            count = len(observed)
            return [observed[at] for at in conditions if at < count], [at - count for at in conditions if at >= count]

        def impossible(conditions: list[int]) -> bool:
            variables, places = split(conditions)
            findings, factors = {variable: evidence[variable] for variable in variables}, [extra[at] for at in places]
            try:
                return self.joint((), findings, extra=factors, budget=budget)[0] == -math.inf
            except TooCostly:  # fewer findings can make a wider problem
                return False

        count = len(observed) + len(extra)
        if not impossible(list(range(count))):
            raise ValueError("the conditions are not known to be impossible")
        return split(smallest_conflict(count, impossible, _CONFLICT_EFFORT // (len(self.graph.factors) + 100)))

    def plan(
        self,
        targets: Sequence[int] | None,
        evidence: Evidence,
        task: str = "joint",
        *,
        extra: Sequence[Factor] = (),
        budget: Budget = _DEFAULT,
    ) -> Plan:
        """What the method named `task` would do, or `enumeration`. `Cost.objection` says whether a budget allows it."""
        targets = self._or_all(targets)
        if task == "enumeration":
            from bayesrun.backends.factor_graph.enumeration import enumeration_cost

            return Plan(enumeration_cost(self.graph.sizes, [*self.graph.factors, *extra], targets, evidence))
        space = self._take(extra)
        targets = self._ancestry(evidence, extra).core if task == "sample" else targets
        cost = space.plan(_TASKS[task], targets, evidence)
        if task == "marginals" and cost and _worth_splitting(cost, budget):
            groups = split_marginals(space, [*self.graph.factors, *extra], targets, evidence, cost, budget)
            plans = [_describe(space, space.plan(MARGINALS, group, evidence)) for group in groups or [list(targets)]]
            costs, orders, cliques = zip(*plans, strict=True)
            plan = Plan(Cost.of_all(costs), tuple(chain(*orders)), tuple(chain(*cliques)))
        else:
            plan = _describe(space, cost)
        self._release(space)
        return plan

    @cached_property
    def _packed(self) -> Packed:
        return pack(self.graph)

    def _ancestry(self, evidence: Evidence, extra: Sequence[Factor]) -> Ancestry:
        return Ancestry(self.graph.sizes, [*self.graph.factors, *extra], evidence)

    def _or_all(self, targets: Sequence[int] | None) -> Sequence[int]:
        return range(len(self.graph.sizes)) if targets is None else targets

    def _take(self, extra: Sequence[Factor]) -> Workspace:
        if extra:
            return Workspace(self._packed.with_factors(extra))
        try:
            return self._idle.pop()
        except IndexError:
            return Workspace(self._packed)

    def _release(self, space: Workspace) -> None:
        """Only after a call that went well, since an interrupted one may leave marks behind."""
        if space.packed is self._packed and len(self._idle) < _DEFAULT.threads:
            space.tidy()
            self._idle.append(space)


def _worth_splitting(cost: Cost, budget: Budget) -> bool:
    return cost.operations > _WORTH_SPLITTING or cost.peak_bytes > budget.memory


def _describe(space: Workspace, cost: Cost | None) -> Plan:
    return Plan(cost, *space.cliques()) if cost and not cost.at_least else Plan(cost or Cost(0, 0, 0))


def _run(
    space: Workspace, cost: Cost | None, entries: int, budget: Budget, logs: bool = False
) -> tuple[float, Floats, bool]:
    """Run what was just planned: the log of the total, the `entries` of the tables, and whether it took logs."""
    budget.require(entries, "the answer")
    if cost:
        cost.require(budget)
    answer, in_logs = np.full(1 + entries, -math.inf) if logs else np.zeros(1 + entries), False
    if cost is None:
        answer[0] = -math.inf
    elif cost.operations < _WORTH_WATCHING:
        in_logs = space.run(cost.operations, NO_CASES, answer, logs)
    else:
        from bayesrun.native.threads import run_tasks

        [in_logs] = run_tasks([lambda: space.run(cost.operations, NO_CASES, answer, logs)], budget, space.stop)
        if space.stop[0]:
            raise TooCostly(OUT_OF_TIME, cost)
    log_z = answer.item(0)
    if log_z == -math.inf and not logs:
        answer[1:] = math.nan
    return log_z, answer[1:], in_logs
