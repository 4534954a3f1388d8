"""Limited-memory BFGS in machine code (Nocedal, 1980), with the diagonal scaling of Gilbert and Lemaréchal (1989)."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from bayesrun.backends.sampling.nuts.legs import Target
from bayesrun.limits import Budget
from bayesrun.native.kernels import Floats, Ints, call_pointer, helper, kernel, row, stopped
from bayesrun.native.threads import run_tasks, stop_flag
from bayesrun.native.vectors import add_multiple, dot

_MEMORY = 10
_VECTORS = 6 + 2 * _MEMORY


def climb(
    target: Target, starts: Floats, iterations: int, budget: Budget, variances: Floats | float = 1.0
) -> tuple[Floats, Floats]:
    """Where each start ends up, and the log density there. `variances` is a guess at the inverse curvature."""
    points, stop = np.array(starts), stop_flag()

    def go(point: Floats) -> float:
        context, work = target.context(), np.zeros(_VECTORS * len(point))
        work[-len(point) :] = variances
        return _ascend(target.address, context.ctypes.data, point, work, np.zeros(2 * _MEMORY), stop, iterations)

    _ascend.load()
    return points, np.array(run_tasks([partial(go, point) for point in points], budget, stop))


@kernel
def _ascend(
    function: int, context: int, point: Floats, work: Floats, sums: Floats, stop: Ints, iterations: int
) -> float:
    size = len(point)
    slope, trial, trial_slope = row(work, 0, size), row(work, 1, size), row(work, 2, size)
    direction, scales = row(work, 3, size), row(work, 4, size)
    height = call_pointer(function, point, slope, context)
    stored = stalls = 0
    for _ in range(iterations):
        if stored == 0:
            _restart(scales, row(work, _VECTORS - 1, size), slope)
        _direct(work, size, sums, stored)
        rate = dot(direction, slope, len(direction))
        # Bisect for a step that meets Wolfe's conditions.
        step, short, long, reached, found = 1.0, 0.0, math.inf, height, False
        for attempt in range(40):
            if stopped(stop) or not rate > 0:
                break
            for at in range(size):
                trial[at] = point[at] + step * direction[at]
            reached = call_pointer(function, trial, trial_slope, context)
            left = dot(direction, trial_slope, len(direction))
            found = height + 1e-4 * step * rate <= reached < math.inf and abs(left) < math.inf
            if not found:
                long = step
            elif left > 0.9 * rate and attempt < 20:
                short = step
            else:
                break
            step = 4 * step if long == math.inf else (short + long) / 2 if short > 0 else step / 4
        if not found:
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
        height = reached
        if stalls == 3:
            break
    return height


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
