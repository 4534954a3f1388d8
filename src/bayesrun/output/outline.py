"""The shape of one number's distribution, for a plot. However narrow a peak is, its mass is not lost."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.errors import InferenceError
from bayesrun.posteriors.base import Marginal

_LEVELS = np.array([0.001, 0.025, 0.25, 0.75, 0.975, 0.999])
_LEAST_SPIKE, _MOST_SPIKES, _ZOOMS, _ZOOM = 0.005, 24, 6, 16
_LOG_RATIO = 150  # between the ends of the 95% interval


class Outline(NamedTuple):
    """`heights` at `points` from `low` to `high`. They are the probabilities of single values if `atoms`.

    Otherwise they are densities, of the logarithm if `log`, and `spikes` has the values that hold mass themselves.
    """

    low: float
    high: float
    points: Floats
    heights: Floats
    atoms: bool = False
    spikes: tuple[tuple[float, float], ...] = ()
    log: bool = False

    def lumped(self) -> Floats:
        """The heights with the spikes added in, for a plot too small to tell them apart."""
        heights = self.heights.copy()
        for value, mass in self.spikes:
            heights[np.argmin(abs(self.points - value))] += mass * len(heights) / (self.high - self.low)
        return heights


class View(NamedTuple):
    low: float
    high: float
    log: bool = False


def bulk(marginal: Marginal, may_log: bool = False) -> View:
    """Where the distribution lies. Heavy tails are cut shorter, or put on a log scale, so that its shape shows."""
    far_low, low, quarter, three_quarters, high, far_high = marginal.quantile(_LEVELS).value.tolist()
    if may_log and not marginal.discrete and 0 < far_low < low and high > max(_LOG_RATIO * low, 8 * three_quarters):
        return View(far_low, far_high, log=True)
    reach = 3 * (three_quarters - quarter) or math.inf
    return View(max(far_low, min(low, quarter - reach)), min(far_high, max(high, three_quarters + reach)))


def outline(marginal: Marginal, view: View, count: int) -> Outline | None:
    """At no more than `count` points. None where there is no spread to show."""
    low, high, log = view
    if not 0 < high - low < np.inf:
        return None
    marks = (np.geomspace if log else np.linspace)(low, high, 2 * count + 1)
    edges, points = marks[::2].copy(), marks[1::2]
    widths = np.diff(np.log(edges) if log else edges)
    edges[0] = min(low - 1e-6 * (edges[1] - low), math.nextafter(low, -math.inf))  # to take in any mass at `low`
    ends = marginal.cdf(edges[[0, -1]])
    total, sampled = ends.value[1] - ends.value[0], ends.mcse is not None
    if marginal.discrete and low % 1 == high % 1 == 0 and high - low < count:
        masses = marginal.pdf(values := np.arange(low, high + 1)).value
        if masses.sum() > total - 1e-4:  # or else there is more between the whole numbers
            return Outline(low, high, values, masses, atoms=True)
    elif marginal.discrete and low % 1 == high % 1 == 0:
        edges = np.array([low - 1, *np.round(edges[1:])])
        widths = np.diff(edges)
    elif not (sampled or marginal.discrete):
        with suppress(InferenceError):  # Densities cost less than masses, and will do if they add up.
            found = marginal.pdf(points)
            heights = found.value * (points if log else 1)
            if found.mcse is None and abs(heights @ widths - total) < 0.01:
                return Outline(low, high, points, heights, log=log)
    masses = np.diff(marginal.below(edges))
    spikes = {} if log else _spikes(marginal, edges, masses)
    for at, (_, mass) in spikes.items():
        masses[at] = max(0, masses[at] - mass)
    heights = masses / widths
    heights = _smoothed(heights, masses.max() / (masses.sum() or 1)) if sampled else heights
    return Outline(low, high, points, heights, False, tuple(spikes.values()), log) if np.isfinite(total) else None


def _spikes(marginal: Marginal, edges: Floats, masses: Floats) -> dict[int, tuple[float, float]]:
    """By bin, the values that hold mass by themselves: zooming in on a bin that stands out, it does not thin."""
    beside = np.pad(masses, 1)
    lower, higher = np.sort([beside[2:], beside[:-2]], axis=0)
    stands_out = (lower == 0) if marginal.discrete else (masses > _LEAST_SPIKE + 1.5 * higher)
    bins = np.flatnonzero(stands_out & (masses > _LEAST_SPIKE))
    bins = np.sort(bins[np.argsort(-masses[bins])[:_MOST_SPIKES]])
    starts, widths, held = edges[bins], np.diff(edges)[bins], masses[bins]
    for zoom in range(_ZOOMS):
        if not len(bins):
            return {}
        parts = np.diff(marginal.below(starts[:, None] + widths[:, None] * np.linspace(0, 1, _ZOOM + 1)))
        kept = parts.max(1) > (0.9 * held if zoom == _ZOOMS - 1 else _LEAST_SPIKE)
        starts, widths = (starts + widths * parts.argmax(1) / _ZOOM)[kept], widths[kept] / _ZOOM
        bins, held = bins[kept], parts.max(1)[kept]
    values = (
        round(start, -math.ceil(math.log10(4 * width))) + 0.0
        for start, width in zip(starts.tolist(), widths, strict=True)
    )
    return dict(zip(bins.tolist(), zip(values, held.tolist(), strict=True), strict=True))


def _smoothed(heights: Floats, peak: float) -> Floats:
    """With a kernel that narrows as the `peak` share of one bin grows, folded back where the draws end."""
    held = np.flatnonzero(heights)
    if len(held) < 3:
        return heights
    inside, spread = slice(held[0], held[-1] + 1), min(0.09 / peak, len(heights) / 25)
    kernel = np.exp(-0.5 * (np.arange(-(reach := math.ceil(3 * spread)), reach + 1) / spread) ** 2)
    heights[inside] = np.convolve(np.pad(heights[inside], reach, "symmetric"), kernel / kernel.sum(), "valid")
    return heights
