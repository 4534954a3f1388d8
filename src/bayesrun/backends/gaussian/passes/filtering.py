"""The pass forwards. Along a run of stages with one record, only the means move."""

from __future__ import annotations

import math

from bayesrun.backends.chains.timeline import ROWS
from bayesrun.backends.gaussian.passes.layout import PARTS, Plan, State, plan_of, state_of, whole
from bayesrun.backends.gaussian.passes.matrices import Matrix, add, combine, copy, entry, fill, padded
from bayesrun.backends.gaussian.passes.records import (
    CONSTANT,
    REDUNDANT,
    columns_of,
    factor,
    follow,
    recall,
    record_sizes,
)
from bayesrun.backends.gaussian.passes.stages import (
    INPUTS,
    Stage,
    clear_shelves,
    gather,
    is_ready,
    make,
    stage_of,
    transpose,
)
from bayesrun.native.kernels import Floats, Ints32, helper, part, small_kernel
from bayesrun.native.vectors import dot

FULL = 1


@helper
def _advance(
    plan: Plan,
    numbers: Floats,
    state: State,
    stage: Stage,
    record: Floats,
    columns: Matrix,
    run: tuple[int, int],
    cursors: tuple[int, int, int],
    lost: float,
) -> float:
    """Move the means along a run of stages. The sums are compensated, since an optimiser compares them."""
    (at, carry, seen), carried, observed, outs = cursors, stage.carried, stage.observed, stage.outs
    count, room = carried + 1 + int(stage.facts[INPUTS]), padded(outs + carried + 1 + stage.own)
    # What one stage keeps is already in place as the first sources of the next.
    old, new = part(state.scratch, 0, room), part(state.scratch, room, 2 * room)
    copy(part(old, observed, room), part(state.filtered, carry - carried, carry), carried)
    for index in range(*run):
        sources, term = part(old, observed, observed + count), record[CONSTANT]
        largest = gather(plan, numbers, stage, at, part(sources, carried, count))
        combine(new, sources, stage.columns, outs)
        for out in range(observed):
            sd, surprise = entry(columns, out, out), 0.0
            if not sd <= 0:
                surprise = new[out] * (-1 / sd)
                add(Matrix(new, 0), 0, surprise, columns, out, outs)
            elif abs(new[out]) > 1e-9 * (
                largest + math.sqrt(dot(sources, sources, carried) + dot(new, new, outs)) - sd
            ):
                term = -math.inf
            state.surprises[seen + out], term = surprise, term - 0.5 * surprise * surprise
        copy(part(state.filtered, carry, carry + stage.kept), part(new, observed, outs), stage.kept)
        own = plan.parts[index]
        total, term = state.totals[own], term - lost if index and own == plan.parts[index - 1] else term
        state.totals[own] = larger = total + term
        lost = (larger - total) - term if larger > -math.inf else 0.0
        at, carry, seen, old, new = at + stage.pattern[ROWS], carry + stage.kept, seen + observed, new, old
    return lost


@helper
def run_filter(plan: Plan, numbers: Floats, state: State, records: Floats, for_gradient: bool) -> int:
    fill(state.totals, 0.0)
    fill(state.recent, -1.0)
    clear_shelves(plan, state)
    index = at = carry = seen = top = before = 0
    lost = 0.0
    while index < len(plan.patterns):
        kind, end = whole(plan.patterns, index), index + 1
        stage, recent = stage_of(plan, state, kind), part(state.recent, 2 * kind, 2 * kind + 2)
        if not is_ready(stage, kind):
            make(plan, numbers, stage, kind, at, 0, state.scratch)
            transpose(stage)
        record = recall(records, stage, kind, before, recent)
        if record < 0:
            _, size, room = record_sizes(stage.carried, stage.own, stage.outs, for_gradient)
            if top + room > len(records):
                return FULL
            record, top, recent[0] = top, top + size, float(top)
            factor(records, stage, kind, before, record, for_gradient, state.scratch)
            if index:
                follow(records, before, record)
        elif record == before:
            while end < len(plan.patterns) and plan.patterns[end] == kind:
                end += 1
        own, count = part(records, record, len(records)), end - index
        lost = _advance(
            plan, numbers, state, stage, own, columns_of(records, record), (index, end), (at, carry, seen), lost
        )
        fill(part(state.used, index, end), float(record))
        state.totals[plan.sizes[PARTS]] += count * own[REDUNDANT]
        at, carry, seen = at + count * stage.pattern[ROWS], carry + count * stage.kept, seen + count * stage.observed
        index, before = end, record
    return 0


@small_kernel
def forward(flat_plan: Ints32, flat_state: Floats, records: Floats, numbers: Floats) -> int:
    """Returns `FULL` if there is not room for the records."""
    plan = plan_of(flat_plan)
    return run_filter(plan, numbers, state_of(plan, flat_state), records, False)
