"""How the stages of a hidden chain are written down for the passes, and the weights that each stage has.

A stage has three sets of states: those that it drops, those that it passes on, and those of its new element. Its
`moves` weigh all three, and its `emissions` the last two, which are the cells of its message. Messages lie end to end,
after one of a single cell, and each starts as its stage's emissions.

A loop that takes `tiny`, a tuple with room for the states, is unrolled: the compiler knows that length.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from bayesrun.native.kernels import Floats, Ints, Ints32, helper, part, row

# What is recorded of each pattern: the three numbers of states, and then places in `codes` and `numbers`. A PLAIN one
# has fixed moves, and only replaces one element by another with as many states.
DROPPED, PASSED, NEW, PLAIN, ROWS, GATHER, MOVES, EMISSIONS, VARYING, TIMED_MOVES, TIMED_EMISSIONS, FORM = range(12)
# And of each row whose table changes with time: its place in the stage, its term's first row, and where to look.
PLACE, FIRST, KIND, DATA, TABLE, SIZE, LOWEST, LOOKUP = range(8)
# In `data` a row has a whole table, a whole number that chooses one, or the value of a Normal.
FIXED, BY_ROW, CODED, NORMAL = range(4)
MOST_TINY = 8
Tiny: TypeAlias = tuple[int, ...]
T = TypeVar("T")


class Plan(NamedTuple):
    """`order` and `patterns` are a `Timeline`'s, or the first of them. Values past the end of `data` are gaps."""

    forms: Ints
    codes: Ints
    numbers: Floats
    order: Ints32
    patterns: Ints32
    data: Floats


def unrolled(loop: Callable[..., T]) -> Callable[..., T]:
    """The loop takes `tiny` and then a number of states, from 2 to `MOST_TINY`. Its callers give just the number."""

    def for_states(states: int, *rest: Any) -> T:
        if states == 2:
            return loop((0, 0), 2, *rest)
        return loop((0, 0, 0, 0), states, *rest) if states <= 4 else loop((0, 0, 0, 0, 0, 0, 0, 0), states, *rest)

    return helper(for_states)


@helper
def up_to(whole: Plan, data: Floats, stages: int, rows: int) -> Plan:
    """The first stages of a plan, with other data."""
    order, patterns = part(whole.order, 0, rows), part(whole.patterns, 0, stages)
    return Plan(whole.forms, whole.codes, whole.numbers, order, patterns, data)


@helper
def bounded(states: int, tiny: Tiny) -> int:
    """The same number, in a form that tells the compiler what it can be."""
    return states if not len(tiny) else 2 if len(tiny) == 2 else max(min(states, len(tiny)), len(tiny) // 2 + 1)


@helper
def last_cells(plan: Plan) -> int:
    """How many the last message has."""
    form = row(plan.forms, plan.patterns[len(plan.patterns) - 1], FORM)
    return form[PASSED] * form[NEW]  # type: ignore[no-any-return]


@helper
def normalise(weights: Floats) -> float:
    """Divide them by their sum, and return it."""
    total = 0.0
    for weight in weights:
        total += weight
    for cell in range(len(weights)):
        weights[cell] /= total
    return total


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
    """Add one row of each of `count` stages, unless it is a gap. Returns whether all their values have tables."""
    _, codes, numbers, order, _, data = plan
    lookup, cells = row(part(codes, form[VARYING], len(codes)), index, LOOKUP), bounded(cells, tiny)
    rows, step, first = part(order, at + lookup[PLACE], len(order)), form[ROWS], lookup[FIRST]
    values, table, size = part(data, lookup[DATA], len(data)), lookup[TABLE], lookup[SIZE]
    tables, kind, lowest = part(numbers, table, len(numbers)), lookup[KIND], lookup[LOWEST]
    for stage in range(count):
        own, place = row(logs, stage, cells), row(rows, stage, step)[0] - first
        if kind == BY_ROW:
            chosen, places = row(values, place, size), part(codes, table, table + cells)
            for cell in range(cells):
                own[cell] += chosen[places[cell]]
            continue
        value = row(values, place, 1)[0] if place < len(values) else math.nan
        if value != value:
            continue
        if kind == NORMAL:
            means = row(tables, place % (size // 3), 3 * cells) if size > 3 else tables
            scales, heights = row(means, 1, cells), row(means, 2, cells)
            for cell in range(cells):
                score = (value - means[cell]) * scales[cell]
                own[cell] += heights[cell] - score * score
        elif lowest <= value < lowest + size and value == int(value):
            chosen = row(tables, int(value) - lowest, cells)
            for cell in range(cells):
                own[cell] += chosen[cell]
        else:
            return False
    return True


@helper
def less_peak(logs: Floats, cells: int) -> float:
    """Take their peak from some logs, and return it."""
    peak = -1e300
    for cell in range(cells):
        peak = logs[cell] if logs[cell] > peak else peak
    for cell in range(cells):
        logs[cell] -= peak
    return peak


@helper
def moves_of(plan: Plan, form: Ints, at: int, work: Floats) -> tuple[Floats, Floats, float]:
    """The logs of the moves less their peak, the exponentials of those, and the peak, or NaN for a bad value."""
    cells = form[DROPPED] * form[PASSED] * form[NEW]
    fixed = part(plan.numbers, form[MOVES], form[MOVES] + 2 * cells + 1)
    if not form[TIMED_MOVES]:
        return row(fixed, 0, cells), row(fixed, 1, cells), fixed[2 * cells]
    logs, weights, shift = row(work, 0, cells), row(work, 1, cells), fixed[2 * cells]
    for cell in range(cells):
        logs[cell] = fixed[cell]
    for index in range(form[TIMED_MOVES]):
        shift += 0.0 if add_varying(plan, form, index, at, 1, cells, logs, ()) else math.nan
    shift += less_peak(logs, cells)
    for cell in range(cells):
        weights[cell] = math.exp(logs[cell])
    return logs, weights, shift


@helper
def _emissions(tiny: Tiny, cells: int, plan: Plan, form: Ints, at: int, count: int, logs: Floats) -> float:
    cells, total = bounded(cells, tiny), 0.0
    fixed = part(plan.numbers, form[EMISSIONS], form[EMISSIONS] + cells)
    for cell in range(cells):
        logs[cell] = fixed[cell]
    filled = cells
    while filled < count * cells:
        copy = part(logs, filled, min(2 * filled, count * cells))
        for cell in range(len(copy)):
            copy[cell] = logs[cell]
        filled *= 2
    for index in range(form[TIMED_MOVES], form[TIMED_MOVES] + form[TIMED_EMISSIONS]):
        if not add_varying(plan, form, index, at, count, cells, logs, tiny):
            return math.nan
    for stage in range(count):
        total += less_peak(row(logs, stage, cells), cells)
    return total


_tiny_emissions = unrolled(_emissions)


@helper
def emissions_of(plan: Plan, form: Ints, at: int, count: int, logs: Floats) -> float:
    """Fill in the logs for like stages, less the peak of each. Returns the sum of those, or NaN for a bad value."""
    if 2 <= form[PASSED] * form[NEW] <= MOST_TINY:
        return _tiny_emissions(form[PASSED] * form[NEW], plan, form, at, count, logs)
    return _emissions((), form[PASSED] * form[NEW], plan, form, at, count, logs)
