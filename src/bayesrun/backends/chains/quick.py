"""The quick passes over a hidden chain: sums as plain products, rescaled now and then, and Viterbi's maximum.

They take a run of like stages at a time. Their first arguments are those of `up_to`, so that a whole plan can be bound
once, and their `work` has room for three times the most moves.
"""

from __future__ import annotations

import math

from bayesrun.backends.chains import runs
from bayesrun.backends.chains.runs import Step
from bayesrun.backends.chains.stages import (
    DROPPED,
    FORM,
    GATHER,
    MOST_TINY,
    NEW,
    PASSED,
    PLAIN,
    ROWS,
    TIMED_MOVES,
    Plan,
    added,
    alike,
    emissions_of,
    last_cells,
    moves_of,
    normalise,
    up_to,
)
from bayesrun.native.kernels import Floats, Ints, helper, kernel, part, row

_RUN = 128  # stages, so that their messages stay in the nearest cache


@helper
def _run_from(plan: Plan, stage: int, direction: int) -> tuple[Ints, int]:
    """A stage's form, and how many stages in a row have the same moves."""
    form = row(plan.forms, plan.patterns[stage], FORM)
    return form, 1 if form[TIMED_MOVES] else alike(plan.patterns, stage, direction, _RUN)


@helper
def _step(plan: Plan, form: Ints, at: int, work: Floats) -> tuple[Step, float]:
    logs, weights, shift = moves_of(plan, form, at, work)
    return (form, part(plan.codes, form[GATHER], len(plan.codes)), logs, weights), shift


@helper
def _square(moves: Floats, size: int, turn: bool, found: Floats) -> None:
    """The moves of a plain stage, if they are to `turn` with the new state first. Tiny ones are padded with zeros."""
    width = size if size > MOST_TINY else 8 if size > 4 else 4 if size > 2 else size
    for first in range(width):
        for second in range(width):
            inside = first < size and second < size
            found[first * width + second] = (
                moves[second * size + first if turn else first * size + second] if inside else 0
            )


@kernel
def emit(whole: Plan, data: Floats, stages: int, rows: int, messages: Floats) -> float:
    """Fill each message with the logs of its emissions, as `emissions_of` does."""
    plan = up_to(whole, data, stages, rows)
    stage, at, start, total, lost, messages[0] = 0, 0, 1, 0.0, 0.0, 0.0
    while stage < len(plan.patterns):
        form, count = _run_from(plan, stage, 1)
        logs = part(messages, start, start + count * form[PASSED] * form[NEW])
        total, lost = added(total, lost, emissions_of(plan, form, at, count, logs))
        stage, at, start = stage + count, at + count * form[ROWS], start + len(logs)
    return total


@kernel
def forward(
    whole: Plan, data: Floats, stages: int, rows: int, messages: Floats, work: Floats, slack: float, floor: float
) -> float:
    """From the exponentials of what `emit` leaves. Returns the log of the sum, or NaN if it gives up.

    The sum of each message is kept within a factor `slack` of 1. `work[0]` is left as whether the floor may matter.
    """
    plan = up_to(whole, data, stages, rows)
    stage, at, start, total, lost, any_small = 0, 0, 0, 0.0, 0.0, 0
    while stage < len(plan.patterns):
        form, count = _run_from(plan, stage, 1)
        step, shift = _step(plan, form, at, work)
        run = part(messages, start, start + (form[DROPPED] + count * form[NEW]) * form[PASSED])
        if 2 <= form[PLAIN] <= MOST_TINY:
            _square(step[3], form[PLAIN], False, work)
            scale, small = runs.advance_tiny(form[PLAIN], work, run, slack, floor)
        else:
            scale, small = runs.advance(step, run, row(work, 2, len(work) // 3), slack, floor)
        if scale != scale:
            return math.nan
        (total, lost), any_small = added(total, lost, scale + count * shift), any_small | small
        stage, at, start = stage + count, at + count * form[ROWS], start + len(run) - form[PASSED] * form[NEW]
    work[0] = any_small
    return total + math.log(normalise(part(messages, start, len(messages))))


@kernel
def backward(whole: Plan, data: Floats, stages: int, rows: int, messages: Floats, work: Floats) -> float:
    """Replace each cell that `forward` leaves by its posterior probability. Returns what the floor may have added."""
    plan = up_to(whole, data, stages, rows)
    stage, at, end, room, doubt = len(plan.patterns), len(plan.order), len(messages), len(work) // 3, 0.0
    turned, onward, ratios = row(work, 0, room), row(work, 1, room), row(work, 2, room)
    while stage:
        form, count = _run_from(plan, stage - 1, -1)
        stage, at = stage - count, at - count * form[ROWS]
        step = _step(plan, form, at, work)[0]
        run = part(messages, end - (form[DROPPED] + count * form[NEW]) * form[PASSED], end)
        _square(step[3], form[PLAIN], True, turned)  # A plain stage's moves are fixed, and so leave `work` free.
        if 2 <= form[PLAIN] <= MOST_TINY:
            _square(step[3], form[PLAIN], False, onward)
            doubt += runs.retreat_tiny(form[PLAIN], onward, turned, run)
        else:
            doubt += runs.retreat(step, turned, run, ratios, onward)
        end -= count * form[PASSED] * form[NEW]
    return doubt * runs.FLOOR


@kernel
def viterbi(whole: Plan, data: Floats, stages: int, rows: int, messages: Floats, work: Floats, path: Ints) -> float:
    """Fill in the likeliest cell of each stage. Returns the log of its weight, or NaN if a value has no table.

    Tiny stages keep no messages, so those of the rest lie closer together, and most of `messages` is never used.
    """
    plan = up_to(whole, data, stages, rows)
    stage, at, end, total, lost, messages[0] = 0, 0, 1, 0.0, 0.0, 0.0
    while stage < len(plan.patterns):
        form, count = _run_from(plan, stage, 1)
        (step, shift), cells = _step(plan, form, at, work), form[PASSED] * form[NEW]
        run = part(messages, end - form[DROPPED] * form[PASSED], end + count * cells)
        logs = part(messages, end, end + count * cells)
        scale = emissions_of(plan, form, at, count, logs)
        if scale != scale:
            return math.nan
        if 2 <= form[PLAIN] <= MOST_TINY:
            _square(step[2], form[PLAIN], False, work)
            scale += runs.climb_tiny(form[PLAIN], work, run, logs, part(path, stage, stage + count))
        else:
            scale, end = scale + runs.climb(step, run, row(work, 2, len(work) // 3)), end + len(logs)
        total, lost = added(total, lost, scale + count * shift)
        stage, at = stage + count, at + count * form[ROWS]
    last, cell = part(messages, end - last_cells(plan), end), 0
    for other in range(len(last)):
        cell = other if last[other] > last[cell] else cell
    _trace(plan, part(messages, 0, end), work, path, cell)
    return total + last[cell]  # type: ignore[no-any-return]


@helper
def _trace(plan: Plan, messages: Floats, work: Floats, path: Ints, cell: int) -> None:
    stage, at, end = len(plan.patterns), len(plan.order), len(messages)
    while stage:
        form, count = _run_from(plan, stage - 1, -1)
        stage, at = stage - count, at - count * form[ROWS]
        if 2 <= form[PLAIN] <= MOST_TINY:
            cell = runs.descend_tiny(part(path, stage, stage + count), cell)
        else:
            end -= count * form[PASSED] * form[NEW]
            run = part(messages, end - form[DROPPED] * form[PASSED], len(messages))
            cell = runs.descend(_step(plan, form, at, work)[0], run, part(path, stage, stage + count), cell)
