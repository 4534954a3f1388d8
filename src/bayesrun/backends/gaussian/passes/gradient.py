"""The gradient of the log likelihood, from the state that the pass forwards leaves.

This is the score of Koopman and Shephard (1992), in the filter's standard variables. Going backwards, a stage has the
posterior mean of its surprises and its z, which is `means`; the slope of the log likelihood in its standardised
observations and in what it keeps, which is `pulls`; and the covariance of the two over all possible data. The gradient
in its map follows from the sum over a run of pulls times means, less that covariance. No noise is inverted, so
parameters may act where there is none.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from bayesrun.backends.chains.timeline import ROWS
from bayesrun.backends.gaussian.passes.layout import (
    FREE,
    HELD,
    PARTS,
    ROOM,
    SEEN,
    Plan,
    State,
    plan_of,
    state_of,
    whole,
)
from bayesrun.backends.gaussian.passes.matrices import (
    Matrix,
    add,
    combine,
    copy,
    entry,
    fill,
    get,
    inside,
    multiply,
    padded,
    put,
    scale,
)
from bayesrun.backends.gaussian.passes.records import SOURCE, columns_of, root_of
from bayesrun.backends.gaussian.passes.smoothing import run_before
from bayesrun.backends.gaussian.passes.stages import (
    INPUTS,
    KIND,
    MOVING,
    Stage,
    clear_shelves,
    gather,
    input_places,
    is_ready,
    make,
    stage_of,
    unmake,
)
from bayesrun.native.kernels import Floats, Ints32, helper, part, row, small_kernel

_BATCH = 32  # stages whose products are summed together
_SETTLED = 1e-9


class Work(NamedTuple):
    spare: Floats
    # A vector for each stage of a batch, the latest first.
    means: Matrix
    pulls: Matrix
    sources: Matrix
    # A vector for each out.
    whitened: Matrix  # the map's rows, once each has had the earlier surprises taken out
    covariance: Matrix  # of the pulls and the means of what is kept
    sums: Matrix
    adjoints: Matrix  # of `whitened`
    first: Matrix
    second: Matrix


@helper
def work_size(room: Any) -> Any:
    return room * (2 + 3 * (_BATCH + 2) + 6 * room)


@helper
def _work(scratch: Floats, room: int) -> Work:
    batch, square = (_BATCH + 2) * room, room * room
    batches, squares = part(scratch, 2 * room, len(scratch)), part(scratch, 2 * room + 3 * batch, len(scratch))
    return Work(
        part(scratch, 0, 2 * room),
        Matrix(row(batches, 0, batch), room),
        Matrix(row(batches, 1, batch), room),
        Matrix(row(batches, 2, batch), room),
        Matrix(row(squares, 0, square), room),
        Matrix(row(squares, 1, square), room),
        Matrix(row(squares, 2, square), room),
        Matrix(row(squares, 3, square), room),
        Matrix(row(squares, 4, square), room),
        Matrix(row(squares, 5, square), room),
    )


@helper
def _whiten(stage: Stage, columns: Matrix, whitened: Matrix, size: int) -> None:
    for out in range(stage.outs):
        scale(whitened, out, 1.0, stage.rows, out, size)
    for out in range(stage.observed):
        sd = entry(columns, out, out)
        scale(whitened, out, 0.0 if sd <= 0 else 1 / sd, whitened, out, size)
        for later in range(out + 1, stage.outs):
            add(whitened, later, -entry(columns, out, later), whitened, out, size)


@helper
def _unwhiten(stage: Stage, columns: Matrix, own: Matrix, start: int, size: int) -> None:
    """The reverse of `_whiten`, for the sources from `start` on, into the stage's adjoints."""
    for out in range(stage.observed - 1, -1, -1):
        for later in range(out + 1, stage.outs):
            add(own, out, -entry(columns, out, later), own, later, size)
        sd = entry(columns, out, out)
        scale(own, out, 0.0 if sd <= 0 else 1 / sd, own, out, size)
    for out in range(stage.outs):
        add(inside(stage.adjoints, 0, start), out, 1.0, own, out, size)


@helper
def _step_covariance(stage: Stage, old: Matrix, work: Work, weight: float) -> bool:
    """Take the covariance back by a stage, and say whether that left it as it was."""
    carried, observed, kept = stage.carried, stage.observed, stage.kept
    for out in range(observed):
        scale(work.first, out, weight, old, out, carried)
    later, same = inside(work.first, observed, 0), kept == carried
    multiply(later, work.covariance, inside(old, observed, 0), (kept, kept, carried), False, False)
    multiply(work.second, work.whitened, work.first, (carried, stage.outs, carried), True, False)
    for i in range(carried):
        if same:
            size = change = 0.0
            for j in range(carried):
                size += abs(entry(work.second, i, j))
                change += abs(entry(work.second, i, j) - entry(work.covariance, i, j))
            same = change <= _SETTLED * size
        scale(work.covariance, i, 1.0, work.second, i, carried)
    return same


@helper
def _sum_covariances(plan: Plan, stage: Stage, old: Matrix, work: Work, weights: Floats, run: tuple[int, int]) -> None:
    """Start the sums of a run at minus those of its covariances."""
    (start, end), observed, total = run, stage.observed, 0.0
    fill(part(work.sums.values, 0, stage.outs * work.sums.stride), 0.0)
    for index in range(start, end):
        total += weights[plan.parts[index]]
    for out in range(observed):
        put(work.sums, out, out, -total)
    sums, settled = inside(work.sums, observed, observed), False
    while end > start:
        count = end - start if settled else 1
        for i in range(stage.kept):
            add(sums, i, -float(count), work.covariance, i, stage.kept)
        settled, end = settled or _step_covariance(stage, old, work, weights[plan.parts[end - 1]]), end - count


@helper
def _sum_products(
    plan: Plan,
    state: State,
    stage: Stage,
    old: Matrix,
    work: Work,
    gradient: Floats,
    run: tuple[int, int],
    cursors: tuple[int, int, int],
) -> None:
    """Take the means and pulls back along a run. They come and go in the first vectors of their batches."""
    (start, end), (at, carry, seen), moving = run, cursors, stage.facts[MOVING] != 0
    carried, observed, kept, outs = stage.carried, stage.observed, stage.kept, stage.outs
    given = int(stage.facts[INPUTS])
    # Each vector has its surprises just before a whole vector, so that the recursion writes whole vectors.
    skip = padded(observed) - observed
    means, pulls = inside(work.means, 1, skip), inside(work.pulls, 1, skip)
    while end > start:
        count = min(end - start, _BATCH)
        scale(inside(means, 0, observed), 0, 1.0, work.means, 0, kept)
        scale(inside(pulls, 0, observed), 0, 1.0, work.pulls, 0, kept)
        for step in range(count):
            at, carry, seen = at - stage.pattern[ROWS], carry - kept, seen - observed
            weight = state.totals[plan.parts[end - 1 - step]]
            for out in range(observed):
                put(means, step, out, get(state.surprises, seen + out))
                put(pulls, step, out, weight * get(state.surprises, seen + out))
            mean, pull = part(inside(means, step, 0).values, 0, outs), part(inside(pulls, step, 0).values, 0, outs)
            combine(inside(means, step + 1, observed).values, mean, old, carried)
            combine(inside(pulls, step + 1, observed).values, pull, work.whitened, carried)
            if moving:
                scale(work.sources, step, 1.0, Matrix(state.filtered, 1), carry - carried, carried)
                gather(plan, state.numbers, stage, at, inside(work.sources, step, stage.one).values)
                combine(work.spare, pull, inside(work.whitened, 0, stage.one), 1 + given)
                for number in range(given):
                    offset = input_places(plan, stage, at, number)[0]
                    if offset < len(gradient):
                        gradient[offset] += work.spare[1 + number]
        multiply(work.sums, pulls, means, (outs, count, outs), True, True)
        if moving:
            multiply(work.adjoints, pulls, work.sources, (outs, count, stage.one + 1 + given), True, True)
        scale(work.means, 0, 1.0, inside(means, 0, observed), count, carried)
        scale(work.pulls, 0, 1.0, inside(pulls, 0, observed), count, carried)
        end -= count


@helper
def _empty_shelf(plan: Plan, state: State, shelf: int, gradient: Floats) -> None:
    kind = state.stages[plan.shelves[shelf & (len(plan.shelves) - 2)] + KIND]
    if kind >= 0:
        unmake(plan, state, stage_of(plan, state, int(kind)), gradient)


@small_kernel
def backward(adjoints: Floats, flat_plan: Ints32, _: Floats, flat_state: Floats) -> int:
    """Replace the adjoints of the parts' log evidences by those of the free numbers."""
    plan = plan_of(flat_plan)
    state, gradient = state_of(plan, flat_state), part(adjoints, 0, plan.sizes[FREE])
    records, work = state.records, _work(state.for_gradient, whole(plan.sizes, ROOM))
    if state.used[0] < 0:
        fill(adjoints, math.nan)
        return 0
    copy(state.totals, adjoints, whole(plan.sizes, PARTS))
    fill(adjoints, 0.0)
    clear_shelves(plan, state)
    end, at, carry, seen = len(plan.patterns), len(plan.order), whole(plan.sizes, HELD), whole(plan.sizes, SEEN)
    while end:
        start, stage, record = run_before(plan, state, end)
        kind, count, carried, outs = whole(plan.patterns, start), end - start, stage.carried, stage.outs
        if not is_ready(stage, kind):
            _empty_shelf(plan, state, kind, gradient)
            make(plan, state, stage, kind, at - stage.pattern[ROWS], len(gradient))
            fill(stage.adjoints.values, 0.0)
        columns, moving = columns_of(records, record), stage.facts[MOVING] != 0
        old, size = inside(columns, 0, outs), stage.one + 1 + int(stage.facts[INPUTS]) if moving else carried
        _whiten(stage, columns, work.whitened, size)
        fill(part(work.adjoints.values, 0, outs * work.adjoints.stride * moving), 0.0)
        _sum_covariances(plan, stage, old, work, state.totals, (start, end))
        _sum_products(plan, state, stage, old, work, gradient, (start, end), (at, carry, seen))
        multiply(work.first, work.sums, inside(old, 0, carried), (outs, outs, stage.own), False, False)
        _unwhiten(stage, columns, work.first, stage.noise, stage.own)
        if moving:
            root = root_of(records, int(records[record + SOURCE]))
            multiply(work.first, work.sums, old, (outs, outs, carried), False, False)
            multiply(work.adjoints, work.first, root, (outs, carried, carried), False, True)
            _unwhiten(stage, columns, work.adjoints, 0, size)
        at, carry, seen = at - count * stage.pattern[ROWS], carry - count * stage.kept, seen - count * stage.observed
        end = start
    for shelf in range(len(plan.shelves) - 1):
        _empty_shelf(plan, state, shelf, gradient)
    return 0
