"""Where chains begin: near the best of several optimisations, and in every mode that holds any real mass."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.backends.sampling.search.guesses import MOST_DIMENSIONS, usable
from bayesrun.backends.sampling.search.peaks import Peak, peak_at
from bayesrun.backends.sampling.search.survey import climbs, survey
from bayesrun.backends.sampling.space.blocks import Block
from bayesrun.backends.sampling.space.space import Space
from bayesrun.limits import Budget

CHAINS = 4
NEGLIGIBLE = math.log(1e-3)
DROPPED = "a mode of the posterior with negligible mass was dropped"
# A climb that finds no peak may be sliding into a funnel, and then only its first steps are of use.
_FIRST_STEPS = 25


class Start(NamedTuple):
    """A position for each chain, a guess at the standard deviations, and the peaks of any real mass, heaviest first."""

    space: Space
    positions: Floats
    scales: Floats
    peaks: tuple[Peak, ...] = ()
    notes: tuple[str, ...] = ()
    dropped: tuple[Peak, ...] = ()

    @property
    def peak(self) -> Peak | None:
        return self.peaks[0] if self.peaks else None

    def deserted(self, positions: Floats) -> list[int]:
        """The chains that began at a peak that none of these positions belongs to."""
        if len(self.peaks) < 2:
            return []
        homes, now = (
            [int(np.argmax([peak.height - peak.distance(at) ** 2 / 2 for peak in self.peaks])) for at in each]
            for each in (self.positions, positions)
        )
        return [chain for chain, home in enumerate(homes) if home not in now]


def find_start(space: Space, guesses: Floats, rng: np.random.Generator, budget: Budget) -> Start:
    if not space.dimension:
        return Start(space, guesses, np.empty(0))
    space, early, heights = _first_steps(space, guesses, rng, budget)
    if space.dimension > MOST_DIMENSIONS:
        # Draws lie half the dimension below their peak. A climb that is far lower still has lost its way.
        return _without_peak(space, early[heights >= heights[0] - space.dimension / 2], rng)
    peaks, unexplained = _peaks_among(space, *survey(space, early, rng, budget)[:2])
    if unexplained:
        early, _ = climbs(space, np.array(unexplained[:CHAINS]), budget, _FIRST_STEPS)
    if not peaks:
        return _without_peak(space, early, rng)
    heavy = [peak for peak in peaks if peak.log_mass >= peaks[0].log_mass + NEGLIGIBLE]
    positions = np.array([_near(space, heavy[chain % len(heavy)], rng) for chain in range(CHAINS)])
    if unexplained:  # something higher than every peak, such as a kink, gets a chain of its own
        positions[-1] = early[0]
    # Chains pass freely between the peaks that spikes make.
    dropped = () if len(space.spikes) else tuple(peaks[len(heavy) :])
    return Start(space, positions, peaks[0].scales, tuple(heavy), (DROPPED,) if dropped else (), dropped)


def _first_steps(
    space: Space, guesses: Floats, rng: np.random.Generator, budget: Budget
) -> tuple[Space, Floats, Floats]:
    """A space that is fitted to where short climbs lead; where they lead in that, highest first; and their heights."""
    # With many groups, a climb shrinks their scale to 0 before it can fit them, and then the data show no hold on them.
    many = any(block.free.size > MOST_DIMENSIONS for block in _loose(space))
    if many and usable(space, origin := np.zeros(space.dimension)):
        space, _ = _centred_by_data(space, origin[None], origin, rng)
    early, heights = climbs(space, guesses, budget, _FIRST_STEPS)
    if len(space.spikes):
        space = space.restretched(early[np.nanargmax(heights)])
        early, heights = climbs(space, guesses, budget, _FIRST_STEPS)
    for _ in range(3 if many else 2 if space.recentred else 0):
        space, early = _centred_by_data(space, early, early[np.nanargmax(heights)], rng)
        early, heights = climbs(space, early, budget, _FIRST_STEPS)
    order = [number for number in np.argsort(-heights) if usable(space, early[number])]
    return space, early[order], heights[order]


def _peaks_among(space: Space, starts: Floats, ends: Floats) -> tuple[list[Peak], list[Floats]]:
    """The peaks that climbs reached, heaviest first, and the starts of any that went higher without reaching one."""
    peaks, unexplained, examined = list[Peak](), list[Floats](), 0
    for start, end in zip(starts, ends, strict=True):
        if examined < 5 + 200 // space.dimension and not any(peak.distance(end) < 1 for peak in peaks):
            peak, examined = peak_at(space.density, end), examined + 1
            if peak is not None and peak.distance(peak.position + peak.step) < 0.3:
                peaks.append(peak)
            elif not peaks:
                unexplained.append(start)
    return sorted(peaks, key=lambda peak: -peak.log_mass), unexplained


def _near(space: Space, peak: Peak, rng: np.random.Generator) -> Floats:
    offset = peak.root @ rng.standard_normal(space.dimension)
    for _ in range(20):
        position = peak.position + offset
        if usable(space, position) and space.density(position)[0] > peak.height - space.dimension - 10:
            return position
        offset /= 2
    return peak.position


def _without_peak(space: Space, positions: Floats, rng: np.random.Generator) -> Start:
    scales = np.ones(space.dimension)
    for block in (block for block in space.blocks if block.free.size):
        place = space.places[block.free]
        points, slopes = (each[:, place] for each in _nudged(space, block, positions[0], rng))
        nudges = points - positions[0, place]
        with np.errstate(all="ignore"):
            found = (-(nudges * slopes).sum(axis=0) / (nudges**2).sum(axis=0)) ** -0.5
        scales[place] = np.where(found > 0, np.minimum(found, 1.0), 1.0)
    return Start(space, np.resize(positions, (CHAINS, space.dimension)), scales)


def _loose(space: Space) -> list[Block]:
    """A chain's links cannot be nudged one by one."""
    return [block for block in space.recentred if block.law.parents.isdisjoint(block.law.variables)]


def _centred_by_data(space: Space, positions: Floats, best: Floats, rng: np.random.Generator) -> tuple[Space, Floats]:
    """Measure how firmly the data hold each element."""
    new, moved = space.refitted([(block, *_nudged(space, block, best, rng)) for block in _loose(space)], positions)
    return (new, moved) if any(usable(new, position) for position in moved) else (space, positions)


def _nudged(space: Space, block: Block, position: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Positions that differ slightly in one block, in opposite pairs, and their gradients."""
    nudges = 1e-4 * rng.choice([-1.0, 1.0], (min(block.free.size, 4), block.free.size))
    points = np.tile(position, (2 * len(nudges), 1))
    points[:, space.places[block.free]] += np.vstack([nudges, -nudges])
    return points, np.array([space.density(point)[1] for point in points])
