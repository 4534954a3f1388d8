"""Climbs from many places: the more maxima they find, the more there may be left to find."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.backends.sampling.nuts.trajectory import OUTSIDE
from bayesrun.backends.sampling.search.ascent import NEAR, climb
from bayesrun.backends.sampling.search.guesses import scatter
from bayesrun.backends.sampling.space.space import Space
from bayesrun.limits import Budget

_CLIMBS_FOR_EACH_MAXIMUM = 16
_MOST_CLIMBS = 512
_MOST_OPERATIONS = 3e6  # in one evaluation for each climb
_BRIEF = 2e5  # likewise
_SAME_HEIGHT = 0.01
_APART = 3.0  # how far a start's other scales are below its largest, in their logs


def survey(
    space: Space, starts: Floats, rng: np.random.Generator, budget: Budget, tolerance: float = 0.0
) -> tuple[Floats, Floats]:
    """Where the climbs began and where they ended, highest first."""
    ends, heights = climbs(space, starts, budget, tolerance=tolerance)
    most = min(_MOST_CLIMBS, int(_MOST_OPERATIONS / (space.cost + 100 * space.dimension)))
    while not budget.expired:
        maxima = 1 + int(np.count_nonzero(np.diff(np.sort(heights)) > _SAME_HEIGHT))
        wanted = min(most, _CLIMBS_FOR_EACH_MAXIMUM * maxima) - len(starts)
        if maxima == 1 or wanted < 3 or not len(more := scatter(space, wanted, rng)):
            break
        reached, higher = climbs(space, more, budget, tolerance=tolerance)
        starts, ends, heights = np.vstack([starts, more]), np.vstack([ends, reached]), np.append(heights, higher)
    order = np.argsort(-heights)
    return starts[order], ends[order]


def survey_scales(space: Space, budget: Budget, tolerance: float) -> tuple[Floats, bool]:
    """Where some climbs end, highest first, and whether they agree. Each coordinate must be the scale of some noise.

    Rival maxima then differ in which noise explains the data, so each in turn gets a start in which it dominates.
    """
    (first,), (height,) = climbs(space, np.zeros((1, space.dimension)), budget, tolerance=tolerance)
    starts = first.max() + _APART * (np.eye(space.dimension) - 1)
    ends, heights = climbs(space, starts, budget, tolerance=tolerance, known=first)
    # A climb that has come near the first one's end is cut short, and so is lower.
    same = (np.abs(heights - height) <= _SAME_HEIGHT) | ((np.abs(ends - first).max(axis=1) < NEAR) & (heights < height))
    ends, heights = np.vstack([first, ends]), np.append(height, heights)
    return ends[np.argsort(-heights)], bool(height > OUTSIDE and same.all())


def climbs(space: Space, starts: Floats, budget: Budget, most: int = 0, **ending: Any) -> tuple[Floats, Floats]:
    """As `climb`, with as many iterations as the cost allows unless `most` is given."""
    iterations, brief = most or (500 if space.cost < 1e6 else 100), space.cost * len(starts) < _BRIEF
    return climb(space.density, starts, iterations, budget, brief=brief, **ending)
