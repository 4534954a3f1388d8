"""The pass forwards. Along a run of stages with one record, only the means move."""

from __future__ import annotations

import math

from bayesrun.backends.chains.timeline import ROWS
from bayesrun.backends.gaussian.passes.layout import FREE, PARTS, Plan, State, plan_of, state_of, whole
from bayesrun.backends.gaussian.passes.matrices import Matrix, combine, copy, entry, fill, get, padded, put
from bayesrun.backends.gaussian.passes.records import (
    CONSTANT,
    REDUNDANT,
    VAST,
    columns_of,
    factor,
    follow,
    recall,
    record_sizes,
)
from bayesrun.backends.gaussian.passes.stages import (
    FLAT_SD,
    FLATS,
    INPUTS,
    Stage,
    clear_shelves,
    gather,
    is_ready,
    make,
    stage_of,
    transpose,
)
from bayesrun.native.kernels import Floats, Ints32, helper, part, row, small_kernel
from bayesrun.native.lanes import WIDTH, load, store
from bayesrun.native.vectors import dot

FULL = 1
_FAINT = 1e-8
_AGREED = 1e-9  # how nearly an exact observation must match those that imply it


@helper
def _advance(
    plan: Plan,
    state: State,
    stage: Stage,
    record: int,
    run: tuple[int, int],
    cursors: tuple[int, int, int],
    lost: float,
) -> float:
    """Move the means along a run of stages. The sums are compensated, since an optimiser compares them."""
    (at, carry, seen), carried, observed, outs = cursors, stage.carried, stage.observed, stage.outs
    count, room = carried + 1 + int(stage.facts[INPUTS]), padded(outs + carried + 1 + stage.own)
    columns, constant, rows = columns_of(state.records, record), state.records[record + CONSTANT], stage.pattern[ROWS]
    # What one stage keeps is already in place as the first sources of the next.
    old, new = row(state.scratch, 0, room), row(state.scratch, 1, room)
    copy(part(old, observed, room), part(state.filtered, carry - carried, carry), carried)
    owner = whole(plan.parts, max(run[0] - 1, 0))
    total = get(state.totals, owner)
    for index in range(*run):
        sources, term = part(old, observed, observed + count), constant
        largest = gather(plan, state.numbers, stage, at, part(sources, carried, count))
        combine(new, sources, stage.columns, outs)
        for out in range(observed):
            sd, surprise = entry(columns, out, out), 0.0
            if not sd <= 0:
                surprise = get(new, out) * (-1 / sd)
                for near in range(out & -WIDTH, outs, WIDTH):
                    store(new, near, load(new, near) + surprise * load(columns.values, out * columns.stride + near))
            elif abs(new[out]) > _AGREED * (
                largest + math.sqrt(dot(sources, sources, carried) + dot(new, new, outs)) - sd
            ):
                term = -math.inf
            put(Matrix(state.surprises, 1), seen, out, surprise)
            term -= 0.5 * surprise * surprise
        for place in range(stage.kept):
            put(Matrix(state.filtered, 1), carry, place, get(new, observed + place))
        if whole(plan.parts, index) != owner:
            state.totals[owner], owner, total, lost = total, whole(plan.parts, index), 0.0, 0.0
        before, total = total, total + (term - lost)
        lost = (total - before) - (term - lost) if total > -math.inf else 0.0
        at, carry, seen, old, new = at + rows, carry + stage.kept, seen + observed, new, old
    state.totals[owner] = total
    return lost


@helper
def _flats_fixed(columns: Matrix, observed: int) -> float:
    """By a record's observations. It is NaN if one does so by a loading so faint that the means would lose digits."""
    count = 0.0
    for out in range(observed):
        if entry(columns, out, out) > VAST:
            count += 1.0 if entry(columns, out, out) > _FAINT * FLAT_SD else math.nan
    return count


@helper
def _filter(plan: Plan, state: State) -> int:
    records, parts = state.records, whole(plan.sizes, PARTS)
    fill(state.totals, 0.0)
    fill(state.recent, -1.0)
    clear_shelves(plan, state)
    index = at = carry = seen = top = before = 0
    lost = flat = 0.0
    while index < len(plan.patterns):
        kind, end = whole(plan.patterns, index), index + 1
        stage, recent = stage_of(plan, state, kind), row(state.recent, kind, 2)
        if not is_ready(stage, kind):
            make(plan, state, stage, kind, at, 0)
            transpose(stage)
        diffuse = flat + stage.facts[FLATS] > 0
        record = recall(records, stage, kind, before, recent, diffuse)
        if record < 0:
            _, size, room = record_sizes(stage.carried, stage.own, stage.outs, len(state.for_gradient) > 0)
            if top + room > len(records):
                return FULL
            record, top, recent[0] = top, top + size, float(top)
            factor(state, stage, kind, before, record, diffuse)
            if index:
                follow(records, before, record)
        elif record == before and not diffuse:
            while end < len(plan.patterns) and whole(plan.patterns, end) == kind:
                end += 1
        lost, count = _advance(plan, state, stage, record, (index, end), (at, carry, seen), lost), end - index
        fill(part(state.used, index, end), float(record))
        if diffuse:
            flat += stage.facts[FLATS] - _flats_fixed(columns_of(records, record), stage.observed)
        state.totals[parts] += count * records[record + REDUNDANT]
        at, carry, seen = at + count * stage.pattern[ROWS], carry + count * stage.kept, seen + count * stage.observed
        index, before = end, record
    state.totals[parts + 1] = flat
    return 0


@small_kernel
def forward(values: Floats, flat_plan: Ints32, numbers: Floats, flat_state: Floats) -> int:
    """Replace each row of free numbers by the log evidence of each part. The state is left as the last row had it.

    Where there is not room for the records, the logs are NaN and it returns `FULL`.
    """
    plan = plan_of(flat_plan)
    state, free, parts = state_of(plan, flat_state), whole(plan.sizes, FREE), whole(plan.sizes, PARTS)
    copy(state.numbers, numbers, len(numbers))
    for number in range(len(values) // max(free, parts)):
        own = row(values, number, max(free, parts))
        copy(state.numbers, own, free)
        if _filter(plan, state) == FULL:
            fill(own, math.nan)
            state.used[0] = -1.0
            return FULL
        fill(own, 0.0)
        copy(own, state.totals, parts)
    return 0
