"""How the stages of a hidden chain are written down for the passes, and the weights that each stage has.

A stage has three sets of states: those that it drops, those that it passes on, and those of its new element. Its
`moves` weigh all three, and its `emissions` the last two, which are the cells of its message. Messages lie end to end,
after one of a single cell, and each starts as its stage's emissions.

Helpers take `tiny`, a tuple as long as the commonest number of states. The compiler knows that length, and so unrolls
the loops over so many.
"""

from __future__ import annotations

import math
from typing import TypeAlias

from bayesrun.native.kernels import Floats, Ints, Ints32, helper, part, row

# What is recorded of each pattern: the three numbers of states, and then places in `codes` and `numbers`. A PLAIN one
# has fixed moves, and only replaces one element by another with as many states.
DROPPED, PASSED, NEW, PLAIN, ROWS, GATHER, MOVES, EMISSIONS, VARYING, TIMED_MOVES, TIMED_EMISSIONS, FORM = range(12)
# And of each row whose table changes with time: its place in the stage, its term's first row, and where to look.
PLACE, FIRST, KIND, DATA, TABLE, SIZE, LOWEST, LOOKUP = range(8)
# In `data` a row has a whole table, a whole number that chooses one, or the value of a Normal.
FIXED, BY_ROW, CODED, NORMAL = range(4)
FAINT = -400.0  # a product of the exponential of this and a safe sum does not underflow
Plan: TypeAlias = tuple[Ints, Ints, Floats, Ints32, Ints32, Floats]  # forms, codes, numbers, order, patterns, data
Tiny: TypeAlias = tuple[int, ...]


@helper
def alike(patterns: Ints32, stage: int, step: int, most: int) -> int:
    """How many stages from this one have its pattern, in the direction of `step`."""
    count, most = 1, min(most, len(patterns) - stage if step > 0 else stage + 1)
    while count < most and part(patterns, stage + step * count, len(patterns))[0] == patterns[stage]:
        count += 1
    return count


@helper
def added(total: float, lost: float, term: float) -> tuple[float, float]:
    """A compensated sum, since probabilities are found as differences of these totals."""
    larger = total + (term - lost)
    return larger, (larger - total) - (term - lost)


@helper
def add_varying(plan: Plan, form: Ints, index: int, at: int, count: int, cells: int, logs: Floats, tiny: Tiny) -> bool:
    """Add one row of each of `count` stages. Returns whether all their values have tables."""
    _, codes, numbers, order, _, data = plan
    lookup, cells = row(part(codes, form[VARYING], len(codes)), index, LOOKUP), len(tiny) if len(tiny) else cells
    rows, step, first = part(order, at + lookup[PLACE], len(order)), form[ROWS], lookup[FIRST]
    values, table, size = part(data, lookup[DATA], len(data)), lookup[TABLE], lookup[SIZE]
    tables, kind, lowest = part(numbers, table, len(numbers)), lookup[KIND], lookup[LOWEST]
    for stage in range(count):
        own, place = row(logs, stage, cells), row(rows, stage, step)[0] - first
        if kind == NORMAL:
            means = row(tables, place % (size // 3), 3 * cells) if size > 3 else tables
            value, scales, heights = row(values, place, 1)[0], row(means, 1, cells), row(means, 2, cells)
            for cell in range(cells):
                score = (value - means[cell]) * scales[cell]
                own[cell] += heights[cell] - score * score
        elif kind == CODED:
            value = row(values, place, 1)[0]
            if not (lowest <= value < lowest + size) or value != int(value):
                return False
            chosen = row(tables, int(value) - lowest, cells)
            for cell in range(cells):
                own[cell] += chosen[cell]
        else:
            chosen, places = row(values, place, size), part(codes, table, table + cells)
            for cell in range(cells):
                own[cell] += chosen[places[cell]]
    return True


@helper
def moves_of(plan: Plan, form: Ints, at: int, work: Floats) -> tuple[Floats, Floats, float]:
    """The logs of the moves less their peak, the exponentials of those, and the peak."""
    numbers, cells = plan[2], form[DROPPED] * form[PASSED] * form[NEW]
    fixed = part(numbers, form[MOVES], form[MOVES] + 2 * cells + 1)
    if not form[TIMED_MOVES]:
        return row(fixed, 0, cells), row(fixed, 1, cells), fixed[2 * cells]
    logs, weights, peak = row(work, 0, cells), row(work, 1, cells), -1e300
    for cell in range(cells):
        logs[cell] = fixed[cell]
    for index in range(form[TIMED_MOVES]):
        add_varying(plan, form, index, at, 1, cells, logs, ())
    for cell in range(cells):
        peak = max(peak, logs[cell])
    for cell in range(cells):
        logs[cell] -= peak
        weights[cell] = math.exp(logs[cell])
    return logs, weights, peak + fixed[2 * cells]


@helper
def _emissions(plan: Plan, form: Ints, at: int, count: int, logs: Floats, tiny: Tiny) -> float:
    cells, total = len(tiny) if len(tiny) else form[PASSED] * form[NEW], 0.0
    fixed = part(plan[2], form[EMISSIONS], form[EMISSIONS] + cells)
    for stage in range(count):
        own = row(logs, stage, cells)
        for cell in range(cells):
            own[cell] = fixed[cell]
    for index in range(form[TIMED_MOVES], form[TIMED_MOVES] + form[TIMED_EMISSIONS]):
        if not add_varying(plan, form, index, at, count, cells, logs, tiny):
            return math.nan
    for stage in range(count):
        own, peak = row(logs, stage, cells), -1e300
        for cell in range(cells):
            peak = own[cell] if own[cell] > peak else peak
        for cell in range(cells):
            own[cell] -= peak
        total += peak
    return total


@helper
def emissions_of(plan: Plan, form: Ints, at: int, count: int, logs: Floats, tiny: Tiny) -> float:
    """Fill in the logs for like stages, less the peak of each. Returns the sum of those, or NaN for a bad value."""
    if form[PASSED] * form[NEW] == len(tiny):
        return _emissions(plan, form, at, count, logs, tiny)
    return _emissions(plan, form, at, count, logs, ())
