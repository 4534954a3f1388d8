"""The maximum of a likelihood whose coordinates are each the log of the scale of some noise.

Rival maxima then differ in which noise explains the data, so they can be looked for in a few chosen places.
"""

from __future__ import annotations

import math

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.backends.sampling.nuts.trajectory import OUTSIDE
from bayesrun.backends.sampling.search.ascent import NEAR
from bayesrun.backends.sampling.search.peaks import Function
from bayesrun.backends.sampling.search.survey import SAME_HEIGHT, climbs
from bayesrun.backends.sampling.space.space import Space
from bayesrun.limits import Budget

_APART = 3.0  # how far a start's other scales are below its largest
# In the log of the ratio of two variances: the steps away from a maximum, and the ratio beyond which one is as zero.
_STEPS, _FAR = np.array([2, 4.5, 8, 11, 14, 17, 20]), 14.0
_NUDGE = 0.02


def survey_scales(space: Space, count: int, budget: Budget, tolerance: float) -> tuple[Floats, bool]:
    """The best places found for `count` observations, and whether there is no sign of a rival to the first."""
    (top,), (height,) = climbs(space, np.zeros((1, space.dimension)), budget, tolerance=tolerance)
    if not height > OUTSIDE:
        return top[None], False
    # Scaling every variance at once has a curvature of count / 2, which shows what power of them the parameters are.
    pulls = np.maximum(space.density(top + _NUDGE)[1] / -_NUDGE, 0)
    power = math.sqrt(2 * pulls.sum() / count)
    if space.dimension == 2 and power > 0.7:
        rivals = [_rival(space.density, top, height, pulls, power, count, own) for own in np.eye(2)]
        places = [top, *(rival for rival in rivals if rival is not None)]
        return np.array(places), len(places) == 1
    starts = top.max() + _APART * (np.eye(space.dimension) - 1)
    ends, heights = climbs(space, starts, budget, tolerance=tolerance, known=top)
    # A climb that has come near the first one's end is cut short, and so is lower.
    same = (np.abs(heights - height) <= SAME_HEIGHT) | ((np.abs(ends - top).max(axis=1) < NEAR) & (heights < height))
    return np.vstack([top, ends[~same]]), bool(same.all())


@np.errstate(all="ignore")
def _rival(
    density: Function, top: Floats, height: float, pulls: Floats, power: float, count: int, way: Floats
) -> Floats | None:
    """Raise one of two scales, and give the first place where the likelihood, at its best common factor, stops falling.

    That factor and what it gains follow from the slope, since the log likelihood of a variance has a known form.
    """
    lag = power * float((1 - 2 * way) @ top)
    start, last, shift = top + way * max(lag - _FAR, 0) / power, height, 0.0
    for step in _STEPS[max(8, min(lag, _FAR) + _FAR / 2) >= _STEPS]:
        place = start + way * step / power
        place -= np.log(pulls @ np.exp(power * (place - top)) / pulls.sum()) / power
        for _ in range(5):
            there, slope = density(place + shift)
            factor = 1 + 2 * slope.sum() / (count * power)
            gain, shift = count / 2 * (factor - 1 - np.log(factor)), shift + np.log(factor) / power
            if near := gain < (height - there) / 2 + SAME_HEIGHT / 3:
                break
        if not (near and there + 0.9 * gain <= last + SAME_HEIGHT):
            return np.asarray(place + np.nan_to_num(shift))
        last = there + gain
    return None
