"""A stage as one linear map, which all stages of its pattern share unless their coefficients vary.

The map gives the stage's outs: what is observed less its observed value, and then what is kept. It takes three sets of
sources: what is carried in; the number 1 and the inputs, which are the offsets and data that change from stage to
stage; and standard noise, one for each of the stage's own values.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from bayesrun.backends.chains.ordering import DEFINES, READS, TERM
from bayesrun.backends.chains.timeline import CARRIED, HEADER, KEPT, OBSERVED, ROWS, SLOTS
from bayesrun.backends.gaussian.passes.layout import (
    FLAT,
    OFFSET,
    ROOT,
    SLOPES,
    VALUE,
    Plan,
    State,
    stride,
    table,
    whole,
)
from bayesrun.backends.gaussian.passes.matrices import (
    NEGLIGIBLE,
    Matrix,
    add,
    entry,
    fill,
    get,
    gram,
    inside,
    padded,
    put,
)
from bayesrun.native.kernels import Floats, Ints32, helper, part
from bayesrun.native.vectors import dot

# A stage's facts: its pattern; where in the order it was made; how many inputs and flat values it has; whether its
# coefficients are the same every time, whether it reads anything that is carried in, and whether a mean depends on a
# free number; and how many more records are to be made by reflections, since the quick way failed.
KIND, MADE_AT, INPUTS, FLATS, STEADY, ATTACHED, MOVING, WARY = range(8)
ROUNDING = 1e-13
FLAT_SD = 1e100  # stands for infinity: what a finite sd would change is far below rounding
_FACTS = 8
# An input is an offset less a value: its row in the stage, and then each one's place for node 0, and its stride.
_INPUT = 5


class Stage(NamedTuple):
    """`rows` has each set of sources padded, so that they start at 0, `one` and `noise`.

    `columns` has the first two sets end to end. `noises` has the third, a column of each out's own sd, and then the
    covariance that the third gives the outs.
    """

    pattern: Ints32
    carried: int
    observed: int
    kept: int
    outs: int
    own: int
    one: int
    noise: int
    facts: Floats
    places: Floats  # the out of each slot
    inputs: Floats
    rows: Matrix
    columns: Matrix
    noises: Matrix
    adjoints: Matrix  # of the rows


@helper
def shelf_layout(carried: Any, own: Any, outs: Any) -> tuple[Any, Any, Any, Any, Any, Any]:
    """Where the arrays of a stage end, from its `places` on."""
    width, height = padded(carried) + padded(1 + own) + padded(own), padded(outs)
    places = _FACTS + padded(carried + own)
    inputs = places + padded(_INPUT * own)
    rows = inputs + outs * width
    columns = rows + (carried + 1 + own) * height
    noises = columns + (own + 1 + outs) * height
    return places, inputs, rows, columns, noises, noises + outs * width


@helper
def stage_of(plan: Plan, state: State, kind: int) -> Stage:
    """Patterns take turns on a few shelves, so the numbers may still be another's. See `is_ready`."""
    start, count = plan.starts[kind], len(plan.shelves) - 1
    pattern = part(plan.pool, start, start + plan.pool[start])
    carried, observed, kept = whole(pattern, CARRIED), whole(pattern, OBSERVED), whole(pattern, KEPT)
    own, outs = whole(pattern, SLOTS) - carried, observed + kept
    shelf = part(state.stages, plan.shelves[kind & (count - 1)], len(state.stages))
    places, inputs, rows, columns, noises, end = shelf_layout(carried, own, outs)
    one, noise = padded(carried), padded(carried) + padded(1 + own)
    return Stage(
        pattern,
        carried,
        observed,
        kept,
        outs,
        own,
        one,
        noise,
        part(shelf, 0, _FACTS),
        part(shelf, _FACTS, places),
        part(shelf, places, inputs),
        Matrix(part(shelf, inputs, rows), noise + padded(own)),
        Matrix(part(shelf, rows, columns), padded(outs)),
        Matrix(part(shelf, columns, noises), padded(outs)),
        Matrix(part(shelf, noises, end), noise + padded(own)),
    )


@helper
def clear_shelves(plan: Plan, state: State) -> None:
    for start in part(plan.shelves, 0, len(plan.shelves) - 1):
        state.stages[start + KIND], state.stages[start + WARY] = -1.0, 0.0


@helper
def is_ready(stage: Stage, kind: int) -> bool:
    return bool(stage.facts[KIND] == kind and stage.facts[STEADY] != 0)


@helper
def _tidy(stage: Stage, out: int, parents: Ints32, slopes: Floats) -> None:
    """Set a loading to zero where rounding is all that is left of a sum, so that an exact relation is seen as one."""
    for source in range(stage.rows.stride):
        if entry(stage.rows, out, source) != 0 and not stage.one <= source < stage.noise:
            summed = 0.0
            for j in range(len(parents)):
                if parents[j] >= stage.carried:
                    summed += abs(slopes[j] * entry(stage.rows, int(stage.places[parents[j]]), source))
                elif parents[j] == source:
                    summed += abs(slopes[j])
            if abs(entry(stage.rows, out, source)) < ROUNDING * summed:
                put(stage.rows, out, source, 0.0)


@helper
def make(plan: Plan, state: State, stage: Stage, kind: int, at: int, free: int) -> None:
    """Substitute each row into those after it, for the stage that starts `at` some place in the order."""
    pattern, carried, rows, places = stage.pattern, stage.carried, stage.rows, stage.places
    numbers, spare = state.numbers, state.scratch
    fill(rows.values, 0.0)
    fill(stage.noises.values, 0.0)
    for out in range(stage.outs):
        slot = whole(pattern, len(pattern) - stage.outs + out)
        places[slot] = float(out)
        if slot < carried:
            put(rows, out, slot, 1.0)
    slot, cursor, inputs, flats, varies, moving = carried, HEADER + carried, 0, 0, 0, False
    for row in range(pattern[ROWS]):
        term, node = whole(pattern, cursor), whole(plan.order, at + row)
        reads, size = whole(plan.terms, term * TERM + READS), whole(plan.terms, term * TERM + DEFINES)
        parents = part(pattern, cursor + 1, cursor + 1 + reads)
        offset, value = table(plan, term, OFFSET, node), table(plan, term, VALUE, node)
        root, by_offset, by_value = table(plan, term, ROOT, node), stride(plan, term, OFFSET), stride(plan, term, VALUE)
        varies, moving = varies | stride(plan, term, ROOT), moving or offset < free
        for j in range(reads):
            start = table(plan, term, SLOPES + j, node)
            spare[reads + j] = float(start)
            varies, moving = varies | stride(plan, term, SLOPES + j), moving or start < free
        for i in range(size):
            out = int(places[slot + i])
            for j in range(reads):
                spare[j] = slope = get(numbers, int(spare[reads + j]) + i)
                parent = whole(parents, j)
                if parent >= carried:
                    add(rows, out, slope, rows, int(get(places, parent)), rows.stride)
                elif parent >= 0:
                    put(rows, out, parent, entry(rows, out, parent) + slope)
            for j in range(i + 1):
                loading = get(numbers, root + j * size + i)
                put(rows, out, stage.noise + slot - carried + j, 0.0 if abs(loading) < NEGLIGIBLE else loading)
            sd = entry(rows, out, stage.noise + slot - carried + i)
            put(stage.noises, stage.own, out, sd)
            flats += sd == FLAT_SD
            if reads > 1 and (sd == 0 or plan.sizes[FLAT] > 0):
                _tidy(stage, out, parents, spare)
            if by_offset or by_value or numbers[value + i] != 0:
                listed, inputs = part(stage.inputs, _INPUT * inputs, _INPUT * (inputs + 1)), inputs + 1
                listed[0], listed[1], listed[2] = float(row), float(table(plan, term, OFFSET, 0) + i), float(by_offset)
                listed[3], listed[4] = float(table(plan, term, VALUE, 0) + i), float(by_value)
                put(rows, out, stage.one + inputs, 1.0)
            else:
                put(rows, out, stage.one, entry(rows, out, stage.one) + numbers[offset + i])
        slot, cursor = slot + size, cursor + 1 + reads
    facts = stage.facts
    facts[KIND], facts[MADE_AT], facts[INPUTS], facts[FLATS] = float(kind), float(at), float(inputs), float(flats)
    facts[STEADY], facts[MOVING] = 0.0 if varies else 1.0, 1.0 if moving else 0.0


@helper
def transpose(stage: Stage) -> None:
    """Fill in the columns from the rows."""
    rows, carried, given, attached = stage.rows, stage.carried, 1 + int(stage.facts[INPUTS]), False
    fill(part(stage.columns.values, 0, (carried + given) * stage.columns.stride), 0.0)
    for out in range(stage.outs):
        for source in range(carried):
            put(stage.columns, source, out, entry(rows, out, source))
            attached |= entry(rows, out, source) != 0
        for source in range(given):
            put(stage.columns, carried + source, out, entry(rows, out, stage.one + source))
        for source in range(stage.own):
            put(stage.noises, source, out, entry(rows, out, stage.noise + source))
    gram(inside(stage.noises, stage.own + 1, 0), stage.noises, stage.own, stage.outs, False)
    stage.facts[ATTACHED] = 1.0 if attached else 0.0


@helper
def input_places(plan: Plan, stage: Stage, at: int, number: int) -> tuple[int, int]:
    """Where the offset and the value of an input are among the numbers."""
    listed, row = part(stage.inputs, _INPUT * number, _INPUT * (number + 1)), int(get(stage.inputs, _INPUT * number))
    node = whole(plan.order, at + row)
    return int(listed[1]) + node * int(listed[2]), int(listed[3]) + node * int(listed[4])


@helper
def gather(plan: Plan, numbers: Floats, stage: Stage, at: int, found: Floats) -> float:
    """The number 1 and the inputs. Returns the size of the largest value."""
    found[0], largest = 1.0, 0.0
    for number in range(int(stage.facts[INPUTS])):
        offset, value = input_places(plan, stage, at, number)
        found[1 + number], largest = get(numbers, offset) - get(numbers, value), max(largest, abs(get(numbers, value)))
    return largest


@helper
def _product(stage: Stage, out: int, parent: int) -> float:
    """Of the adjoint of one row with another row. The padding of adjoints is left out."""
    own, other, total = inside(stage.adjoints, out, 0).values, inside(stage.rows, parent, 0).values, 0.0
    for start, size in (0, stage.carried), (stage.one, 1 + int(stage.facts[INPUTS])), (stage.noise, stage.own):
        total += dot(part(own, start, start + size), part(other, start, start + size), size)
    return total


@helper
def unmake(plan: Plan, state: State, stage: Stage, gradient: Floats) -> None:
    """The reverse of `make`: pass the adjoints of the rows back to the free numbers, which come first."""
    pattern, carried, adjoints, free = stage.pattern, stage.carried, stage.adjoints, len(gradient)
    numbers, cursors, slot, cursor = state.numbers, state.scratch, carried + stage.own, HEADER + carried
    for row in range(pattern[ROWS]):
        cursors[row] = float(cursor)
        cursor += 1 + plan.terms[pattern[cursor] * TERM + READS]
    for row in range(pattern[ROWS] - 1, -1, -1):
        cursor = int(cursors[row])
        term, node = whole(pattern, cursor), whole(plan.order, int(stage.facts[MADE_AT]) + row)
        reads, size = whole(plan.terms, term * TERM + READS), whole(plan.terms, term * TERM + DEFINES)
        offset, value = table(plan, term, OFFSET, node), table(plan, term, VALUE, node)
        root, varies = table(plan, term, ROOT, node), stride(plan, term, OFFSET) or stride(plan, term, VALUE)
        slot -= size
        for i in range(size):
            out = int(stage.places[slot + i])
            if offset < free and not varies and numbers[value + i] == 0:
                gradient[offset + i] += entry(adjoints, out, stage.one)
            for j in range(i + 1 if root < free else 0):
                gradient[root + j * size + i] += entry(adjoints, out, stage.noise + slot - carried + j)
        for j in range(reads):
            parent, slopes = whole(pattern, cursor + 1 + j), table(plan, term, SLOPES + j, node)
            for i in range(size if parent >= carried or (parent >= 0 and slopes < free) else 0):
                out = int(stage.places[slot + i])
                if parent < carried:
                    gradient[slopes + i] += entry(adjoints, out, parent)
                    continue
                if slopes < free:
                    gradient[slopes + i] += _product(stage, out, int(stage.places[parent]))
                add(adjoints, int(stage.places[parent]), numbers[slopes + i], adjoints, out, adjoints.stride)
