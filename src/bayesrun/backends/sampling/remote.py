"""Regions too improbable for chains to visit, which may still make up most of a moment.

Each is stood for by some positions, and the probability around each. That need only be right within a small factor.
"""

from __future__ import annotations

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.backends.sampling.search.starts import Start
from bayesrun.backends.sampling.space.space import Space
from bayesrun.distributions.mixtures import Mixture

_OFFSETS = np.sinh(np.linspace(-16, 16, 65))  # in standard deviations
_MOST_TURNS, _MOST_HALVINGS, _MOST_NANOSECONDS = 4, 40, 2e8


def dropped_modes(start: Start) -> tuple[Floats, Floats]:
    """Points either side of each peak along its axes, which have the mean and covariance of its normal."""
    size, masses = start.space.dimension, [peak.log_mass - start.peaks[0].log_mass for peak in start.dropped]
    points = [peak.position + sign * size**0.5 * peak.root.T for peak in start.dropped for sign in (1, -1)]
    return np.reshape(points, (-1, size)), np.exp(np.maximum(masses, -700)).repeat(2 * size) / (2 * size)


def beyond_draws(space: Space, draws: Floats, everywhere: bool, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """From a few draws, scan each coordinate that follows a mixture, or else all, and keep what no draw reaches."""
    laws = ((block.law, np.arange(space.dimension)[space.places[block.free]]) for block in space.blocks)
    mixed = [
        at for law, at in laws if everywhere or isinstance(law.distribution, Mixture) or law.parents & space.discrete
    ]
    affordable = int(_MOST_NANOSECONDS / len(_OFFSETS) / (space.cost + 50 * space.dimension + 3000))
    coordinates = np.concatenate([np.empty(0, int), *mixed])[:affordable]
    regions = [(draws[:0], np.empty(0))]
    for at in coordinates:
        turns, seen = min(_MOST_TURNS, affordable // len(coordinates)), draws[:, at]
        for start in rng.choice(draws, turns):
            points, masses = _scan(space, start, at, seen.std())
            beyond = ((points[:, at] < seen.min()) | (points[:, at] > seen.max())) & (masses > 1e-200)
            regions.append((points[beyond], masses[beyond] / turns))
    return np.vstack([points for points, _ in regions]), np.hstack([masses for _, masses in regions])


@np.errstate(all="ignore")
def _scan(space: Space, start: Floats, at: int, scale: float) -> tuple[Floats, Floats]:
    """The conditional distribution of one coordinate, on a grid that is halved wherever it steps over a peak."""
    direction, rows, new = np.arange(len(start)) == at, [], scale * _OFFSETS
    for _ in range(_MOST_HALVINGS):
        found = (space.density(start + offset * direction) for offset in new)
        rows += [(offset, height, slope[at]) for offset, (height, slope) in zip(new, found, strict=True)]
        offsets, heights, slopes = np.array(sorted(rows)).T
        skipped = (slopes[:-1] > 0) & (slopes[1:] < 0) & (np.diff(offsets) * np.diff(slopes) < -1)
        if not len(new := (offsets[:-1] + offsets[1:])[skipped] / 2):
            break
    masses = np.nan_to_num(np.exp(heights - np.nanmax(heights))) * np.gradient(offsets)
    return start + offsets[:, None] * direction, masses / masses.sum()
