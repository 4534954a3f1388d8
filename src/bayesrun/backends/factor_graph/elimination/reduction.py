"""First stage: keep only the factors that a query depends on, and only the states that are possible."""

from __future__ import annotations

from typing import NamedTuple

from bayesrun.backends.factor_graph.elimination.domains import Domains, domain_of, first_row, next_row
from bayesrun.backends.factor_graph.elimination.packing import WITH_ZEROS, Packed, scope_of
from bayesrun.backends.factor_graph.elimination.program import (
    DERIVATIVES,
    FREE,
    JOINT,
    KEPT,
    LEAVES,
    LOAD,
    MAXIMISED,
    MAXIMUM,
    STEPS,
    SUMMED,
    TARGETS,
    TASK,
    UNIT,
    UNUSED,
    Program,
    emit,
)
from bayesrun.native.kernels import Floats, Ints, helper, kernel

POSSIBLE, IMPOSSIBLE, INVALID = range(3)
_SWEEPS = 4  # dropping states only saves work, so it need not reach a fixed point


class Marks(NamedTuple):
    supported: Ints  # for each state
    changed: Ints  # when each variable last lost a state
    checked: Ints  # when each factor was last looked at
    chosen: Ints  # the relevant factors


@kernel
def reduce_graph(
    graph: Packed, program: Program, domains: Domains, marks: Marks, role: Ints, free: Ints, task: int, findings: int
) -> int:
    """Start the program with a LOAD of each relevant factor, and list in `free` the variables left to eliminate."""
    sizes, facts, counts, request = graph.sizes, program.facts, program.counts, program.request
    targets = facts[TARGETS]
    for at in range(targets + findings):
        if not 0 <= request[at] < len(sizes) - 2:
            return INVALID
        if at >= targets and not 0 <= request[at + findings] < sizes[request[at]]:
            return INVALID
    for variable in range(len(role)):
        role[variable] = UNUSED
    if _reach(request[:targets], role, free, 0) < targets:
        return INVALID
    reached = _reach(request[targets : targets + findings], role, free, targets)
    reached, leaves = _prune(graph, role, free, reached, marks.chosen)

    lane = len(sizes) - 1
    counts[lane], role[lane] = sizes[lane], KEPT
    for variable in free[:reached]:
        counts[variable], marks.changed[variable] = sizes[variable], 0
        for state in range(sizes[variable]):
            domains.states[graph.state_start[variable] + state] = state
    for at in range(targets, targets + findings):
        counts[request[at]], domains.states[graph.state_start[request[at]]] = 1, request[at + findings]
    # Raising an entry from zero makes impossible states count, so derivatives need them.
    if task != DERIVATIVES and not _drop_impossible(graph, domains, marks, leaves):
        return IMPOSSIBLE

    if task == JOINT or task == MAXIMUM:  # noqa: SIM109
        for variable in request[:targets]:
            role[variable] = KEPT if task == JOINT else MAXIMISED
    remaining = 0
    for variable in free[:reached]:
        if counts[variable] > 1:
            free[remaining] = variable
            remaining += 1

    facts[TASK], facts[LEAVES], facts[FREE] = task, leaves, remaining
    facts[STEPS] = program.axis_start[0] = 0
    emit(program, UNIT, 0, 0, free[:0])
    for factor in marks.chosen[:leaves]:
        emit(program, LOAD, factor, 0, scope_of(graph, factor).axes)
    return POSSIBLE


@helper
def _prune(graph: Packed, role: Ints, queue: Ints, reached: int, chosen: Ints) -> tuple[int, int]:
    """Add the potentials' variables and all ancestors to `queue`, list their factors in `chosen`, and count both.

    Every other variable is barren: its conditional factor sums to 1 (Shachter, 1986).
    """
    leaves = visited = 0
    for factor in graph.potentials:
        chosen[leaves] = factor
        leaves += 1
        reached = _reach(scope_of(graph, factor).axes, role, queue, reached)
    while visited < reached:
        factor = graph.conditional[queue[visited]]
        visited += 1
        if factor >= 0:
            chosen[leaves] = factor
            leaves += 1
            reached = _reach(scope_of(graph, factor).axes, role, queue, reached)
    return reached, leaves


@helper
def _reach(variables: Ints, role: Ints, queue: Ints, reached: int) -> int:
    for variable in variables:
        if role[variable] == UNUSED:
            role[variable], queue[reached] = SUMMED, variable
            reached += 1
    return reached


@helper
def _drop_impossible(graph: Packed, domains: Domains, marks: Marks, leaves: int) -> bool:
    """Arc consistency: a factor is looked at again only if one of its variables has lost a state since."""
    clock = 0
    for sweep in range(_SWEEPS):
        for turn in range(leaves):
            factor = marks.chosen[turn if sweep % 2 else leaves - 1 - turn]
            if graph.kinds[factor] == WITH_ZEROS:
                scope, stale = scope_of(graph, factor).axes, sweep == 0
                for variable in scope:
                    stale = stale or marks.changed[variable] > marks.checked[factor]
                if stale:
                    clock += 1
                    marks.checked[factor], table = clock, graph.tables[graph.table_start[factor] :]
                    if not _drop_states(domains, scope, table, marks.supported, marks.changed, clock):
                        return False
    return True


@helper
def _drop_states(domains: Domains, scope: Ints, table: Floats, supported: Ints, changed: Ints, clock: int) -> bool:
    """Drop the states for which `table` is zero throughout. False if that leaves none."""
    last, unsupported = len(scope) - 1, 0
    for variable in scope:
        unsupported += domains.counts[variable]
        for digit in range(domains.counts[variable]):
            supported[domains.state_start[variable] + digit] = 0
    start, columns = domain_of(domains, scope[last])
    column_supported = supported[start:]
    row = first_row(domains, scope)
    while row >= 0 and unsupported:
        any_positive = 0
        for digit in range(len(columns)):
            positive = int(table[row + columns[digit]] > 0)
            unsupported -= positive & ~column_supported[digit]
            column_supported[digit] |= positive
            any_positive |= positive
        if any_positive:
            for axis in range(last):
                at = domains.state_start[scope[axis]] + domains.digits[axis]
                unsupported -= 1 - supported[at]
                supported[at] = 1
        row = next_row(domains, scope, row)
    for variable in scope:
        start, kept = domains.state_start[variable], 0
        for at in range(start, start + domains.counts[variable]):
            domains.states[start + kept] = domains.states[at]
            kept += supported[at]
        if kept == 0:
            return False
        if kept < domains.counts[variable]:
            domains.counts[variable], changed[variable] = kept, clock
    return True
