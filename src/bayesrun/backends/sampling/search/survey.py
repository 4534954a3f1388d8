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
_MOST_CLIMBS = 512
_MOST_OPERATIONS = 3e6  # in one evaluation for each climb
_BRIEF = 2e5  # likewise
SAME_HEIGHT = 0.01


def survey(
    space: Space, starts: Floats, rng: np.random.Generator, budget: Budget, tolerance: float = 0.0
) -> tuple[Floats, Floats]:
    """Where the climbs began and where they ended, highest first."""
    ends, heights = climbs(space, starts, budget, tolerance=tolerance)
    most = min(_MOST_CLIMBS, int(_MOST_OPERATIONS / (space.cost + 100 * space.dimension)))
    while not budget.expired:
        maxima = 1 + int(np.count_nonzero(np.diff(np.sort(heights)) > SAME_HEIGHT))
        wanted = min(most, _CLIMBS_FOR_EACH_MAXIMUM * maxima) - len(starts)
        if maxima == 1 or wanted < 3 or not len(more := scatter(space, wanted, rng)):
            break
        reached, higher = climbs(space, more, budget, tolerance=tolerance)
        starts, ends, heights = np.vstack([starts, more]), np.vstack([ends, reached]), np.append(heights, higher)
    order = np.argsort(-heights)
    return starts[order], ends[order]


def climbs(space: Space, starts: Floats, budget: Budget, most: int = 0, **ending: Any) -> tuple[Floats, Floats]:
    """As `climb`, with as many iterations as the cost allows unless `most` is given."""
    iterations, brief = most or (500 if space.cost < 1e6 else 100), space.cost * len(starts) < _BRIEF
    return climb(space.density, starts, iterations, budget, brief=brief, **ending)
