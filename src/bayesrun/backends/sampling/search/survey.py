"""Climbs from many places: the more maxima they find, the more there may be left to find."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.backends.sampling.search.ascent import climb
from bayesrun.backends.sampling.search.guesses import scatter
from bayesrun.backends.sampling.space.space import Space
from bayesrun.limits import Budget

_CLIMBS_FOR_EACH_MAXIMUM = 16
_MOST_CLIMBS, _MANY_MAXIMA, _MOST_POINTS = 512, 16, 20_000
_MOST_OPERATIONS = 3e6  # in one evaluation for each climb
_BRIEF = 2e5  # likewise
SAME_HEIGHT = 0.01


def survey(
    space: Space, starts: Floats, rng: np.random.Generator, budget: Budget, tolerance: float = 0.0
) -> tuple[Floats, Floats, Floats]:
    """Where the climbs began, where they ended and how high, highest first."""
    ends, heights = climbs(space, starts, budget, tolerance=tolerance)
    most = min(_MOST_CLIMBS, int(_MOST_OPERATIONS / (space.cost + 100 * space.dimension)))
    while not budget.expired:
        maxima = _count_maxima(heights)
        wanted = min(most, _CLIMBS_FOR_EACH_MAXIMUM * maxima) - len(starts)
        if maxima == 1 or wanted < 3 or not len(more := scatter(space, wanted, rng)):
            break
        reached, higher = climbs(space, more, budget, tolerance=tolerance)
        starts, ends, heights = np.vstack([starts, more]), np.vstack([ends, reached]), np.append(heights, higher)
    order = np.argsort(-heights)
    return starts[order], ends[order], heights[order]


def highest(
    space: Space, starts: Floats, rng: np.random.Generator, budget: Budget, tolerance: float
) -> tuple[Floats, bool]:
    """The best end of a survey, and whether it is in doubt: one of many maxima, which only one climb reached.

    Maxima that are too many to visit, as those of a frequency are, are sought from the best of far more points.
    """
    _, ends, heights = survey(space, starts, rng, budget, tolerance)
    if _count_maxima(heights) < _MANY_MAXIMA or heights[2] > heights[0] - SAME_HEIGHT:
        return ends[0], False
    points = scatter(space, min(_MOST_POINTS, int(_MOST_POINTS * 1e4 / space.cost) + 1), rng)
    best = np.argsort([-space.density(point)[0] for point in points])[: 1 + len(points) // 200]
    reached, higher = climbs(space, np.vstack([ends[:1], points[best]]), budget, tolerance=tolerance)
    heights = np.append(higher, heights[1:])
    return reached[np.nanargmax(higher)], np.count_nonzero(heights > np.nanmax(heights) - SAME_HEIGHT) == 1


def _count_maxima(heights: Floats) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(heights)) > SAME_HEIGHT))


def climbs(space: Space, starts: Floats, budget: Budget, most: int = 0, **ending: Any) -> tuple[Floats, Floats]:
    """As `climb`, with as many iterations as the cost allows unless `most` is given."""
    iterations, brief = most or (500 if space.cost < 1e6 else 100), space.cost * len(starts) < _BRIEF
    return climb(space.density, starts, iterations, budget, brief=brief, **ending)
