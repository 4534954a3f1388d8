"""Limited-memory BFGS in machine code (Nocedal, 1980), with the diagonal scaling of Gilbert and Lemaréchal (1989)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesrun.backends.sampling.nuts.legs import Target
from bayesrun.limits import Budget
from bayesrun.native.kernels import Floats, Ints, call_pointer, helper, kernel, row, stopped
from bayesrun.native.tasks import Watch, spread
from bayesrun.native.vectors import add_multiple, dot

NEAR = 0.4
_NOWHERE = np.empty(0)
_MEMORY = 10
_VECTORS = 6 + 2 * _MEMORY


def climb(
    target: Target,
    starts: Floats,
    iterations: int,
    budget: Budget,
    variances: Floats | float = 1.0,
    *,
    tolerance: float = 0.0,
    known: Floats = _NOWHERE,
    brief: bool = False,
) -> tuple[Floats, Floats]:
    """Where each start ends up, and the log density there.

    `variances` is a guess at the inverse curvature. A climb ends early once it expects to gain less than `tolerance`,
    or once every coordinate is within `NEAR` of a `known` maximum. `brief` climbs stay on this thread.
    """
    _ascend.load()
    groups = [starts] if brief else np.asarray(starts)[:, None]
    shared = target, variances, (known, iterations, tolerance)
    points, heights = zip(*spread(_climb, shared, groups, budget, brief=brief), strict=True)
    return np.concatenate(points), np.concatenate(heights)


def _climb(shared: tuple[Target, Floats | float, Any], starts: Floats, watch: Watch) -> tuple[Floats, Floats]:
    target, variances, ending = shared
    points, context, heights = np.array(starts), target.context(), []
    for point in points:
        work, sums = np.zeros(_VECTORS * len(point)), np.zeros(2 * _MEMORY)
        work[-len(point) :] = variances
        heights.append(_ascend(target.address, context.ctypes.data, point, work, sums, watch.stop, *ending))
    return points, np.array(heights)


@kernel
def _ascend(
    function: int,
    context: int,
    point: Floats,
    work: Floats,
    sums: Floats,
    stop: Ints,
    known: Floats,
    iterations: int,
    tolerance: float,
) -> float:
    size = len(point)
    slope, trial, trial_slope = row(work, 0, size), row(work, 1, size), row(work, 2, size)
    direction, scales = row(work, 3, size), row(work, 4, size)
    height = call_pointer(function, point, slope, context)
    stored, stalls, gain = 0, 0, math.inf
    for _ in range(iterations):
        if stored == 0:
            _restart(scales, row(work, _VECTORS - 1, size), slope)
        _direct(work, size, sums, stored)
        rate = dot(direction, slope, len(direction))
        # The expectation is trusted only once the gains themselves have become small.
        if stored and rate < 2 * tolerance and gain < 1000 * tolerance:
            break
        reached = _line_search(function, context, point, work, height, rate, stop)
        if math.isnan(reached):
            if stored == 0:
                break
            stored = 0
            continue
        moved, turned = row(work, 5 + 2 * (stored % _MEMORY), size), row(work, 6 + 2 * (stored % _MEMORY), size)
        for at in range(size):
            moved[at], turned[at] = trial[at] - point[at], slope[at] - trial_slope[at]
            point[at], slope[at] = trial[at], trial_slope[at]
        stored = stored + 1 if _rescale(scales, moved, turned) else 0
        stalls = stalls + 1 if reached - height <= 1e-13 * (1 + abs(height)) else 0
        height, gain = reached, reached - height
        if stalls == 3 or (len(known) and _is_near(point, known)):
            break
    return height


@helper
def _line_search(
    function: int, context: int, point: Floats, work: Floats, height: float, rate: float, stop: Ints
) -> float:
    """Bisect for a step that meets Wolfe's conditions, and leave it as the trial. Returns its height, or NaN."""
    trial, trial_slope, direction = row(work, 1, len(point)), row(work, 2, len(point)), row(work, 3, len(point))
    step, short, long, reached = 1.0, 0.0, math.inf, math.nan
    for attempt in range(40):
        if stopped(stop) or not rate > 0:
            break
        for at in range(len(point)):
            trial[at] = point[at] + step * direction[at]
        reached = call_pointer(function, trial, trial_slope, context)
        left = dot(direction, trial_slope, len(direction))
        if not (height + 1e-4 * step * rate <= reached < math.inf and abs(left) < math.inf):
            long, reached = step, math.nan
        elif left > 0.9 * rate and attempt < 20:
            short = step
        else:
            break
        step = 4 * step if long == math.inf else (short + long) / 2 if short > 0 else step / 4
    return reached


@helper
def _is_near(point: Floats, other: Floats) -> bool:
    gap = 0.0
    for at in range(len(point)):
        gap = max(gap, abs(point[at] - other[at]))
    return gap < NEAR


@helper
def _restart(scales: Floats, variances: Floats, slope: Floats) -> None:
    """Scales for a first step of at most one standard deviation."""
    squares = 0.0
    for at in range(len(slope)):
        squares += variances[at] * slope[at] * slope[at]
    for at in range(len(slope)):
        scales[at] = variances[at] / (1 + math.sqrt(squares))


@helper
def _direct(work: Floats, size: int, sums: Floats, stored: int) -> None:
    """The two-loop recursion."""
    slope, direction, scales = row(work, 0, size), row(work, 3, size), row(work, 4, size)
    direction[:] = 0.0
    add_multiple(direction, 1.0, slope, len(direction))
    count = min(stored, _MEMORY)
    for age in range(count):
        pair = (stored - 1 - age) % _MEMORY
        moved, turned = row(work, 5 + 2 * pair, size), row(work, 6 + 2 * pair, size)
        sums[_MEMORY + pair] = dot(moved, turned, len(moved))
        sums[pair] = dot(moved, direction, len(moved)) / sums[_MEMORY + pair]
        add_multiple(direction, -sums[pair], turned, len(direction))
    for at in range(size):
        direction[at] *= scales[at]
    for age in range(count):
        pair = (stored - count + age) % _MEMORY
        moved, turned = row(work, 5 + 2 * pair, size), row(work, 6 + 2 * pair, size)
        correction = sums[pair] - dot(turned, direction, len(turned)) / sums[_MEMORY + pair]
        add_multiple(direction, correction, moved, len(direction))


@helper
def _rescale(scales: Floats, moved: Floats, turned: Floats) -> bool:
    """False if the step shows no curvature."""
    along, steep, far = dot(moved, turned, len(moved)), 0.0, 0.0
    for at in range(len(scales)):
        steep += turned[at] * turned[at] * scales[at]
        far += moved[at] * moved[at] / scales[at]
    if not along > 1e-14 * math.sqrt(steep * far):
        return False
    for at in range(len(scales)):
        share = moved[at] * moved[at] / scales[at] / far
        scales[at] = along / (steep / scales[at] * max(1 - share, 1e-8) + turned[at] * turned[at])
    return True
