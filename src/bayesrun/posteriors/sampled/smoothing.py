"""The density, mode and shortest interval of one continuous quantity, from its draws."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.posteriors.exact import highest
from bayesrun.posteriors.sampled.sample import Sample

_PARTS = 8


class Smoothed:
    """A Gaussian kernel estimate, folded back at the extreme draws so that it holds up at a bound."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.effective = sample, float(sample.effective[0])
        self.x, self.levels = (each[:, 0] for each in sample.ranked)
        self.weights = np.diff(self.levels, prepend=0)
        # The narrowest quarter measures the sharpest peak, whatever lies between the peaks.
        spans = (float(np.diff(self.shortest(mass))[0]) / mass for mass in (0.25, 0.5, 0.9, 1))
        self.scale = next((span for span in spans if span > 0), 1.0) / 2.5

    def _kernel_sums(self, at: Floats, width: float) -> Floats:
        """The estimate at each point, and the mean square of its terms."""
        x, sums = self.x, np.zeros((at.size, 2))
        starts, ends = np.searchsorted(x, at.ravel() - 6 * width), np.searchsorted(x, at.ravel() + 6 * width)
        for row, point in enumerate(at.flat):
            near = slice(starts[row], ends[row])
            if x[0] - width / 8 <= point <= x[-1] + width / 8:
                images = np.array([point, 2 * x[0] - point, 2 * x[-1] - point])
                gaps = (x[near] - images[np.abs(images - point) < 12 * width, None]) / width
                terms = np.exp(-0.5 * gaps**2).sum(0) / (width * math.sqrt(2 * math.pi))
                sums[row] = self.weights[near] @ terms, self.weights[near] @ terms**2
        return sums.T.reshape(2, *at.shape)

    @np.errstate(over="ignore", invalid="ignore")
    def density(self, at: Floats) -> tuple[Floats, Floats]:
        """With an error that includes the bias of smoothing, judged from a kernel twice as wide."""
        width = 0.8 * self.scale * self.effective**-0.2
        value, square = self._kernel_sums(at, width)
        bias = (self._kernel_sums(at, 2 * width)[0] - value) / 2
        unseen = np.where(value == 0, 1 / (self.effective * width), 0)
        return value, np.sqrt(np.maximum(square - value**2, 0) / self.effective + bias**2 + unseen**2)

    def _peak(self, width: float) -> float:
        points = self.x[np.searchsorted(self.levels, np.linspace(0, self.levels[-1], 65))]
        return highest(lambda at: self._kernel_sums(at, width)[0], points, rounds=3)

    def mode(self) -> tuple[float, float]:
        width = self.scale * self.effective ** (-1 / 7)
        peak = self._peak(width)
        return peak, math.hypot(self._error(lambda part: part._peak(width)), self._peak(1.4 * width) - peak)

    def shortest(self, mass: float) -> Floats:
        ends = np.searchsorted(self.levels, self.levels - self.weights + mass * self.levels[-1] - 1e-9)
        starts = np.flatnonzero(ends < len(ends))
        with np.errstate(invalid="ignore"):
            best = starts[np.argmin(self.x[ends[starts]] - self.x[starts])]
        return np.array([self.x[best], self.x[ends[best]]])

    def hdi(self, mass: float) -> tuple[Floats, Floats]:
        return self.shortest(mass), self._error(lambda part: part.shortest(mass))

    def _error(self, statistic: Callable[[Smoothed], Any]) -> Any:
        """From how stretches of the draws differ. These statistics settle only as the cube root of their number."""
        found, sample = [], self.sample
        for rows in np.array_split(np.arange(sample.size), min(_PARTS, sample.size)):
            weights = None if sample.weights is None else sample.weights[rows] / sample.weights[rows].sum()
            found.append(statistic(Smoothed(Sample(sample.flat[None, rows], weights))))
        return np.std(found, 0, ddof=1) / len(found) ** (1 / 3)
