"""A density held as polynomials over the bulk of its range, so that many quantiles cost one set of integrals."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from bayesrun.algebra.graph import Positions
from bayesrun.algebra.operations import Floats
from bayesrun.distributions.roots import first_crossing
from bayesrun.errors import Declined
from bayesrun.posteriors.panels import COEFFICIENTS, NODES, WEIGHTS, roughness

_MOST_PANELS, _MOST_ROUNDS = 120, 18
# The error allowed in a panel's probability, relative to the probability beyond it.
_TOLERANCE = 1e-8


class Table:
    """`below` and `above` are the probabilities outside the edges. With them, the panels must add up to 1.

    Given `limits`, nothing is known to lie outside, and the edges move towards those until that is so.
    """

    def __init__(
        self,
        density: Callable[[Floats], Floats],
        edges: Floats,
        below: float,
        above: float,
        limits: Floats | None = None,
    ) -> None:
        self._below, self._above = below, above
        self._edges, heights = edges, np.empty((len(edges) - 1, len(NODES)))
        new = np.ones(len(heights), bool)
        for _ in range(_MOST_ROUNDS):
            middles, halves = (self._edges[1:] + self._edges[:-1]) / 2, np.diff(self._edges) / 2
            heights[new] = density((middles[new, None] + halves[new, None] * NODES).ravel()).reshape(-1, len(NODES))
            masses = halves * (heights @ WEIGHTS)
            self._before, self._after = below + np.cumsum(masses) - masses, above + np.cumsum(masses[::-1])[::-1]
            beyond = np.minimum(self._before + masses, self._after)
            rough = halves * roughness(heights) > _TOLERANCE * np.maximum(beyond, 1e-3)
            self._edges = np.sort(np.concatenate([self._edges, middles[rough]]))
            heights, new = heights.repeat(1 + rough, 0), rough.repeat(1 + rough)
            missing = abs(below + self._after[0] - 1)
            if not new.any() and missing > _TOLERANCE and limits is not None:
                sides = self._widen(limits, heights[[0, -1], [0, -1]])
                heights, new = np.pad(heights, (sides, (0, 0))), np.pad(new, sides, constant_values=True)
            if not new.any() or len(new) > _MOST_PANELS:
                break
        # With no tail left to take in, what is missing is the error of the densities.
        if new.any() or not missing < _TOLERANCE * (1 if limits is None else 5):
            raise Declined("its density is too rough to tabulate")
        self._coefficients = heights @ COEFFICIENTS

    def _widen(self, limits: Floats, heights: Floats) -> tuple[int, int]:
        """Add a panel at each end whose height leaves room for mass beyond it, and say how many went on each."""
        ends = self._edges[[0, -1]]
        steps = np.minimum(0.999 * np.abs(limits - ends), np.ptp(ends) / 2)
        low, high = map(int, heights * steps > _TOLERANCE / 100)
        self._edges = np.concatenate([[ends[0] - steps[0]] * low, self._edges, [ends[1] + steps[1]] * high])
        return low, high

    def _series(self, panels: Positions, x: Floats) -> Floats:
        low, high = self._edges[panels], self._edges[panels + 1]
        angles = np.arccos(np.clip((2 * x - low - high) / (high - low), -1, 1))
        return np.asarray((np.cos(angles[..., None] * np.arange(len(NODES))) * self._coefficients[panels]).sum(-1))

    def density(self, x: Floats) -> Floats:
        """NaN outside the edges."""
        panels = np.clip(np.searchsorted(self._edges, x) - 1, 0, len(self._coefficients) - 1)
        inside = (x >= self._edges[0]) & (x <= self._edges[-1])
        return np.where(inside, np.maximum(self._series(panels, x), 1e-300), np.nan)

    def invert(self, p: Floats, upper: bool) -> Floats:
        """The points with probability `p` below them, or above. NaN outside the edges, and far into a tail."""
        rising = -self._after if upper else self._before
        panels = np.maximum(np.searchsorted(rising, -p if upper else p) - 1, 0)
        low, wanted = self._edges[panels], (-p if upper else p) - rising[panels]

        def excess(x: Floats) -> Floats:
            halves = (x - low) / 2
            heights = self._series(panels[:, None], (low + halves)[:, None] + halves[:, None] * NODES)
            return np.asarray((halves * (heights @ WEIGHTS) - wanted) / p)

        found = first_crossing(excess, low, self._edges[panels + 1], close=1e-13)
        least, most = (self._above, 1 - self._below) if upper else (self._below, 1 - self._above)
        return np.where((p > max(least, 1e-5)) & (p < min(most, 1 - 1e-5)), found, np.nan)
