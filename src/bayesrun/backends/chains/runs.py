"""The inner loops of the quick passes, each over a run of stages that have the same moves.

`run` holds the message before the stages, and then theirs. Every loop comes twice: for any stages, and for plain ones
with a `tiny` number of states, whose message stays in registers and whose moves are padded with zeros.

Every sum over the dropped states starts from a `floor`, which is more than underflow can have taken from it. So the
passes find upper bounds, and a state that has become wildly unlikely shows itself if it recovers.
"""

from __future__ import annotations

import math
from typing import TypeAlias

from bayesrun.backends.chains.stages import DROPPED, NEW, PASSED, PLAIN, Tiny, bounded, less_peak, unrolled
from bayesrun.native import lanes
from bayesrun.native.kernels import Floats, Ints, helper, local, part, row, vector_helper
from bayesrun.native.vectors import dot

FLOOR, _SAFE, _DEEP = 1e-250, 1e-50, -500.0
NEGLIGIBLE = 1e-200  # a smaller probability may be the floor's doing
_LEAST = 1e-300  # keeps products from being subnormal, which many processors are slow at
_WIDE, _NARROW, _SINGLE = (0,) * 16, (0,) * 4, (0,)
# A stage's form, the order in which it reads the message before it, and the logs of its moves and their exponentials.
Step: TypeAlias = tuple[Ints, Ints, Floats, Floats]


@vector_helper
def _columns(step: Step, before: Floats, found: Floats, maximise: bool, width: Tiny) -> None:
    """Take the new states so many at a time. The last group may overlap the one before."""
    (form, gather, logs, weights), own = step, local(width)
    dropped, new = form[DROPPED], form[NEW]
    for kept in range(form[PASSED]):
        olds = row(gather, kept, dropped)
        for group in range(0, new, len(width)):
            first = min(group, new - len(width))
            moves = part(logs if maximise else weights, kept * dropped * new + first, len(logs))
            for lane in range(len(width)):
                own[lane] = -math.inf if maximise else 0.0
            for old in range(dropped if maximise else 0):
                log, onward = row(before, olds[old], 1)[0], row(moves, old, new)
                for lane in range(len(width)):
                    reached = log + onward[lane]
                    own[lane] = reached if reached > own[lane] else own[lane]
            for old in range(0 if maximise else dropped):
                chance, onward = row(before, olds[old], 1)[0], row(moves, old, new)
                for lane in range(len(width)):
                    own[lane] += chance * onward[lane]
            target = part(found, kept * new + first, len(found))
            for lane in range(len(width)):
                target[lane] = own[lane]


@helper
def _predict(step: Step, before: Floats, found: Floats, maximise: bool) -> None:
    """For each cell of a stage's message, the sum over the dropped states, or in logs the maximum."""
    if step[0][NEW] >= len(_WIDE):
        _columns(step, before, found, maximise, _WIDE)
    elif step[0][NEW] >= len(_NARROW):
        _columns(step, before, found, maximise, _NARROW)
    else:
        _columns(step, before, found, maximise, _SINGLE)


@helper
def _load(tiny: Tiny, own: Floats, cells: Floats, size: int, padding: float) -> None:
    for cell in range(len(tiny)):
        own[cell] = cells[cell] if cell < size else padding


@helper
def _store(tiny: Tiny, own: Floats, cells: Floats, size: int) -> None:
    for cell in range(len(tiny)):
        if cell < size:
            cells[cell] = own[cell]


@vector_helper
def _sum(tiny: Tiny, own: Floats) -> float:
    total = 0.0
    for cell in range(len(tiny)):
        total += own[cell]
    return total


@vector_helper
def _multiply(tiny: Tiny, own: Floats, factors: Floats) -> None:
    for cell in range(len(tiny)):
        own[cell] = own[cell] * factors[cell] + _LEAST


@vector_helper
def _predict_tiny(tiny: Tiny, before: Floats, weights: Floats, sums: Floats, floor: float) -> None:
    if len(tiny) == lanes.WIDTH:  # Written as scalars, it would be too long for the compiler to inline.
        total = before[0] * lanes.load(weights, 0)
        for old in range(1, len(tiny)):
            total = total + before[old] * lanes.load(weights, old * len(tiny))
        lanes.store(sums, 0, total)
        for state in range(len(tiny)):
            sums[state] += floor
        return
    for state in range(len(tiny)):
        sums[state] = floor
        for old in range(len(tiny)):
            sums[state] += before[old] * weights[old * len(tiny) + state]


@vector_helper
def advance(step: Step, run: Floats, sums: Floats, slack: float, floor: float) -> tuple[float, int]:
    """Multiply emissions into messages.

    Returns the log of what they were divided by, or NaN if that is not safe, and whether any sum was small.
    """
    form, scale, least, small = step[0], 0.0, 1 / slack, 0
    size, cells = form[DROPPED] * form[PASSED], form[PASSED] * form[NEW]
    for start in range(0, len(run) - size, cells):
        after, total = part(run, start + size, len(run)), 0.0
        _predict(step, part(run, start, len(run)), sums, False)
        for cell in range(cells):
            small |= sums[cell] < _SAFE
            after[cell] = after[cell] * (sums[cell] + floor) + _LEAST
            total += after[cell]
        if not least < total < slack:
            if not total > _SAFE:
                return math.nan, small
            scale += math.log(total)
            for cell in range(cells):
                after[cell] /= total
    return scale, small


@unrolled
@vector_helper
def advance_tiny(tiny: Tiny, size: int, weights: Floats, run: Floats, slack: float, floor: float) -> tuple[float, int]:
    size, message, sums, scale, least, small = bounded(size, tiny), local(tiny), local(tiny), 0.0, 1 / slack, 0
    _load(tiny, message, run, size, 0.0)
    for stage in range(1, len(run) // size):
        after, total = row(run, stage, size), 0.0
        _predict_tiny(tiny, message, weights, sums, floor)
        _load(tiny, message, after, size, 0.0)
        for cell in range(len(tiny)):
            small |= (sums[cell] < _SAFE) & (cell < size)
            message[cell] = message[cell] * sums[cell] + _LEAST
            total += message[cell]
        if not least < total < slack:
            if not total > _SAFE:
                return math.nan, small
            scale += math.log(total)
            for cell in range(len(tiny)):
                message[cell] /= total
        _store(tiny, message, after, size)
    return scale, small


@vector_helper
def retreat(step: Step, turned: Floats, run: Floats, ratios: Floats, onward: Floats) -> float:
    """From the posterior probabilities of the last message, replace the others by theirs.

    For a plain stage, `turned` has the weights with the new state first. Returns the share of all paths that start
    from the floor, divided by that.
    """
    form, gather, logs, weights = step
    dropped, new, doubt = form[DROPPED], form[NEW], 0.0
    size, cells = dropped * form[PASSED], form[PASSED] * new
    for start in range(len(run) - size - cells, -1, -cells):
        before, later, total = part(run, start, len(run)), part(run, start + size, len(run)), 0.0
        _predict(step, before, ratios, False)
        for cell in range(cells):
            ratios[cell] = later[cell] / (ratios[cell] + FLOOR)
            total, doubt = total + later[cell], doubt + ratios[cell]
        if form[PLAIN]:
            _predict((form, gather, logs, turned), ratios, onward, False)
            for old in range(size):
                before[old] = before[old] * onward[old] + _LEAST
        else:
            for kept in range(form[PASSED]):
                for old in range(kept * dropped, (kept + 1) * dropped):
                    before[gather[old]] *= dot(row(weights, old, new), row(ratios, kept, new), new)
        for cell in range(cells):
            later[cell] = later[cell] / total if later[cell] > NEGLIGIBLE else 0.0
    return doubt


@unrolled
@helper
def retreat_tiny(tiny: Tiny, size: int, weights: Floats, turned: Floats, run: Floats) -> float:
    size, before, later, ratios, doubts = bounded(size, tiny), local(tiny), local(tiny), local(tiny), local(tiny)
    _load(tiny, later, part(run, len(run) - size, len(run)), size, 0.0)
    _load(tiny, doubts, run, 0, 0.0)
    for stage in range(len(run) // size - 1, 0, -1):
        _load(tiny, before, row(run, stage - 1, size), size, 0.0)
        _predict_tiny(tiny, before, weights, ratios, FLOOR)
        share = 1 / _sum(tiny, later)
        for cell in range(len(tiny)):
            ratios[cell] = later[cell] * (1 / ratios[cell])  # the division waits for no other stage
            doubts[cell] += ratios[cell]
            later[cell] = later[cell] * share if later[cell] > NEGLIGIBLE else 0.0
        _store(tiny, later, row(run, stage, size), size)
        _predict_tiny(tiny, ratios, turned, later, _LEAST)
        _multiply(tiny, later, before)
    _store(tiny, later, run, size)
    return _sum(tiny, doubts)


@helper
def climb(step: Step, run: Floats, best: Floats) -> float:
    """As `advance`, for the maximum and in logs."""
    form, scale = step[0], 0.0
    size, cells = form[DROPPED] * form[PASSED], form[PASSED] * form[NEW]
    for start in range(0, len(run) - size, cells):
        after, shallow = part(run, start + size, start + size + cells), 0
        _predict(step, part(run, start, len(run)), best, True)
        for cell in range(cells):
            after[cell] += best[cell]
            shallow |= after[cell] > _DEEP
        if not shallow:
            scale += less_peak(after, cells)
    return scale


@helper
def descend(step: Step, run: Floats, path: Ints, cell: int) -> int:
    """Fill in the best cell of each stage, from that of the last. Returns that of the message before them."""
    form, gather, logs, _ = step
    dropped, new = form[DROPPED], form[NEW]
    for stage in range(len(path) - 1, -1, -1):
        path[stage], kept, best, chosen = cell, cell // new if cell >= new else 0, -math.inf, 0
        before, olds = part(run, stage * form[PASSED] * new, len(run)), row(gather, kept, dropped)
        moves = part(logs, kept * (dropped - 1) * new + cell, len(logs))
        for old in range(dropped):
            log = row(before, olds[old], 1)[0] + row(moves, old, new)[0]
            chosen, best = old if log > best else chosen, log if log > best else best
        cell = olds[chosen]
    return cell


@unrolled
@helper
def climb_tiny(tiny: Tiny, size: int, logs: Floats, last: Floats, emissions: Floats, path: Ints) -> float:
    """Only the `last` message is kept. For each stage `path` gets, four bits to a state, the best state before it."""
    size, message, best, scale, stage = bounded(size, tiny), local(tiny), local(tiny), 0.0, 0
    _load(tiny, message, last, size, -math.inf)
    while stage < len(path):
        peak = 0.0
        while peak > _DEEP and stage < len(path):  # a loop of its own, so that no stage waits for its peak
            choices, peak = 0, -1e300
            _load(tiny, best, row(emissions, stage, size), size, -math.inf)
            for state in range(len(tiny)):
                top, chosen = message[0] + logs[state], 0
                for old in range(1, len(tiny)):
                    reached = message[old] + logs[old * len(tiny) + state]
                    top, chosen = reached if reached > top else top, old if reached > top else chosen
                best[state], choices = top + best[state], choices | chosen << 4 * state
            for cell in range(len(tiny)):
                message[cell], peak = best[cell], best[cell] if best[cell] > peak else peak
            row(path, stage, 1)[0], stage = choices, stage + 1
        for cell in range(len(tiny)):
            message[cell] -= peak
        scale += peak
    _store(tiny, message, last, size)
    return scale


@helper
def descend_tiny(path: Ints, cell: int) -> int:
    for stage in range(len(path) - 1, -1, -1):
        own = row(path, stage, 1)
        own[0], cell = cell, own[0] >> 4 * cell & 15
    return cell
