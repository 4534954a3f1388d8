"""All marginals of a wide network, a group at a time, so that barren variables keep out of one another's way."""

from __future__ import annotations

from collections.abc import Sequence

from bayesrun.backends.factor_graph.ancestry import Ancestry
from bayesrun.backends.factor_graph.elimination.cost import MOST_OPERATIONS, SECONDS_PER_OPERATION, Cost
from bayesrun.backends.factor_graph.elimination.program import MARGINALS
from bayesrun.backends.factor_graph.elimination.workspace import Workspace
from bayesrun.backends.factor_graph.graph import Evidence, Factor
from bayesrun.limits import Budget

_SMALL_ENOUGH = 0.005 / SECONDS_PER_OPERATION


def split_marginals(
    space: Workspace, factors: Sequence[Factor], targets: Sequence[int], evidence: Evidence, whole: Cost, budget: Budget
) -> list[list[int]] | None:
    """Groups of targets that cost less one at a time than the `whole` does, if there are such.

    Each barren target joins its parents in a clique. One tree pays for all of those at once, and a group for its own.
    """
    sizes = space.packed.sizes[:-2].tolist()
    barren = Ancestry(sizes, factors, evidence).further(targets)
    wanted, ancestry = set(targets), Ancestry(sizes, factors, evidence)
    lines = [[v for v in ancestry.further([last]) if v in wanted] for last in reversed(barren) if last in wanted]
    lines = [line for line in [*lines, [v for v in ancestry.core if v in wanted]] if line]
    core = space.plan(MARGINALS, (), evidence) if len(lines) > 1 else None
    if core is None or core.objection(budget):
        return None
    groups, waiting = [], [lines[: len(lines) // 2], lines[len(lines) // 2 :]]
    allowance = MOST_OPERATIONS if whole.objection(budget) else whole.operations / 2
    while waiting:
        part = waiting.pop()
        group = [variable for line in part for variable in line]
        cost = space.plan(MARGINALS, group, evidence, rival=0 if len(part) > 1 else float("inf")) or Cost(0, 0, 0)
        if len(part) > 1 and (cost.objection(budget) or cost.operations > max(_SMALL_ENOUGH, 6 * core.operations)):
            waiting += [part[: len(part) // 2], part[len(part) // 2 :]]
            continue
        allowance -= cost.operations
        if allowance < 0 or cost.objection(budget):
            return None
        groups.append(group)
    return groups
