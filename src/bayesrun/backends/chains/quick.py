"""The quick passes over a hidden chain: sums as plain products, rescaled now and then, and Viterbi's maximum.

They take a run of like stages at a time. The forward pass gives up where underflow could matter.
"""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

from bayesrun.backends.chains import runs
from bayesrun.backends.chains.runs import Step
from bayesrun.backends.chains.stages import (
    DROPPED,
    FAINT,
    FORM,
    GATHER,
    NEW,
    PASSED,
    PLAIN,
    ROWS,
    TIMED_MOVES,
    Plan,
    Tiny,
    added,
    alike,
    emissions_of,
    moves_of,
)
from bayesrun.native.kernels import Floats, Ints, Ints32, Kernel, helper, kernel, part, row

_RUN = 128  # stages, so that their messages stay in the nearest cache


@helper
def _run_from(plan: Plan, stage: int, direction: int) -> tuple[Ints, int]:
    """A stage's form, and how many stages in a row have the same moves."""
    form = row(plan[0], plan[4][stage], FORM)
    return form, 1 if form[TIMED_MOVES] else alike(plan[4], stage, direction, _RUN)


@helper
def _step(plan: Plan, form: Ints, at: int, work: Floats) -> tuple[Step, float]:
    logs, weights, shift = moves_of(plan, form, at, work)
    return (form, part(plan[1], form[GATHER], len(plan[1])), logs, weights), shift


@helper
def _emit(plan: Plan, messages: Floats, tiny: Tiny) -> float:
    stage, at, start, total, lost, faint = 0, 0, 1, 0.0, 0.0, 0
    while stage < len(plan[4]):
        form, count = _run_from(plan, stage, 1)
        logs = part(messages, start, start + count * form[PASSED] * form[NEW])
        total, lost = added(total, lost, emissions_of(plan, form, at, count, logs, tiny))
        for cell in range(len(logs)):
            faint |= (logs[cell] < FAINT) & (logs[cell] > -math.inf)
        stage, at, start = stage + count, at + count * form[ROWS], start + len(logs)
    messages[0] = faint
    return total


@helper
def _forward(plan: Plan, messages: Floats, work: Floats, slack: float, tiny: Tiny) -> float:
    stage, at, start, total, lost, faint = 0, 0, 0, 0.0, 0.0, messages[0] > 1
    sums, messages[0] = row(work, 2, len(work) // 3), 1.0
    while stage < len(plan[4]):
        form, count = _run_from(plan, stage, 1)
        step, shift = _step(plan, form, at, work)
        run = part(messages, start, start + (form[DROPPED] + count * form[NEW]) * form[PASSED])
        if form[PLAIN] == len(tiny):
            scale = runs.advance_tiny(step, run, slack, faint, tiny)
        else:
            scale = runs.advance(step, run, sums, slack, faint)
        if scale != scale:
            return scale
        total, lost = added(total, lost, scale + count * shift)
        stage, at, start = stage + count, at + count * form[ROWS], start + len(run) - form[PASSED] * form[NEW]
    return total + math.log(messages[start])


@helper
def _backward(plan: Plan, messages: Floats, work: Floats, tiny: Tiny) -> None:
    stage, at, end = len(plan[4]), len(plan[3]), len(messages)
    room, messages[end - 1] = len(work) // 3, 1.0
    turned, onward, ratios = row(work, 0, room), row(work, 1, room), row(work, 2, room)
    while stage:
        form, count = _run_from(plan, stage - 1, -1)
        stage, at = stage - count, at - count * form[ROWS]
        step = _step(plan, form, at, work)[0]
        run = part(messages, end - (form[DROPPED] + count * form[NEW]) * form[PASSED], end)
        for old in range(form[PLAIN]):  # its moves are fixed, and so leave `work` free
            for state in range(form[PLAIN]):
                turned[state * form[PLAIN] + old] = step[3][old * form[PLAIN] + state]
        if form[PLAIN] == len(tiny):
            runs.retreat_tiny(step[3], turned, run, tiny)
        else:
            runs.retreat(step, turned, run, ratios, onward)
        end -= count * form[PASSED] * form[NEW]


@helper
def _viterbi(plan: Plan, messages: Floats, work: Floats, path: Ints, tiny: Tiny) -> float:
    """Tiny stages keep no messages, so those of the rest lie closer together, and most of `messages` is never used."""
    stage, at, end, total, lost, cell = 0, 0, 1, 0.0, 0.0, 0
    best, messages[0] = row(work, 2, len(work) // 3), 0.0
    while stage < len(path):
        form, count = _run_from(plan, stage, 1)
        (step, shift), cells = _step(plan, form, at, work), form[PASSED] * form[NEW]
        run = part(messages, end - form[DROPPED] * form[PASSED], end + count * cells)
        logs = part(messages, end, end + count * cells)
        scale = emissions_of(plan, form, at, count, logs, tiny)
        if scale != scale:
            return scale
        if form[PLAIN] == len(tiny):
            scale += runs.climb_tiny(step[2], run, logs, part(path, stage, stage + count), tiny)
        else:
            scale, end = scale + runs.climb(step, run, best), end + len(logs)
        total, lost = added(total, lost, scale + count * shift)
        stage, at = stage + count, at + count * form[ROWS]
    total += messages[end - 1]
    while stage:
        form, count = _run_from(plan, stage - 1, -1)
        stage, at = stage - count, at - count * form[ROWS]
        if form[PLAIN] == len(tiny):
            cell = runs.descend_tiny(part(path, stage, stage + count), cell)
        else:
            end -= count * form[PASSED] * form[NEW]
            run = part(messages, end - form[DROPPED] * form[PASSED], len(messages))
            cell = runs.descend(_step(plan, form, at, work)[0], run, part(path, stage, stage + count), cell)
    return total  # type: ignore[no-any-return]


class Kernels(NamedTuple):
    """Each takes the arrays of a `Plan`, then the messages, and then `work` for three times the most moves."""

    emit: Kernel[..., float]
    forward: Kernel[..., float]
    backward: Kernel[..., int]
    viterbi: Kernel[..., float]


@cache
def kernels(states: int) -> Kernels:
    """For any chain, but unrolled for its plain stages that have so many states."""
    tiny = (0,) * states

    @kernel
    def emit(
        forms: Ints, codes: Ints, numbers: Floats, order: Ints32, patterns: Ints32, data: Floats, messages: Floats
    ) -> float:
        """Fill each message with the logs of its emissions, as `emissions_of` does.

        The first cell is set to whether any emission is faint, yet possible.
        """
        return _emit((forms, codes, numbers, order, patterns, data), messages, tiny)

    @kernel
    def forward(
        forms: Ints,
        codes: Ints,
        numbers: Floats,
        order: Ints32,
        patterns: Ints32,
        data: Floats,
        messages: Floats,
        work: Floats,
        slack: float,
    ) -> float:
        """From the exponentials of what `emit` leaves. Returns the log of the sum, or NaN if it gives up.

        The sum of each message is kept within a factor `slack` of 1.
        """
        return _forward((forms, codes, numbers, order, patterns, data), messages, work, slack, tiny)

    @kernel
    def backward(
        forms: Ints,
        codes: Ints,
        numbers: Floats,
        order: Ints32,
        patterns: Ints32,
        data: Floats,
        messages: Floats,
        work: Floats,
    ) -> int:
        """Replace each cell that `forward` leaves by its posterior probability."""
        _backward((forms, codes, numbers, order, patterns, data), messages, work, tiny)
        return 0

    @kernel
    def viterbi(
        forms: Ints,
        codes: Ints,
        numbers: Floats,
        order: Ints32,
        patterns: Ints32,
        data: Floats,
        messages: Floats,
        work: Floats,
        path: Ints,
    ) -> float:
        """Fill in the likeliest cell of each stage. Returns the log of its weight, or NaN if a value has no table."""
        return _viterbi((forms, codes, numbers, order, patterns, data), messages, work, path, tiny)

    return Kernels(emit, forward, backward, viterbi)
