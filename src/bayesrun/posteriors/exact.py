"""The distribution of one number whose density and tails can be computed. Everything else follows from those."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.distributions.base import ROUNDING
from bayesrun.distributions.roots import first_crossing
from bayesrun.limits import current_budget
from bayesrun.posteriors.base import Estimate, Marginal


class Exact(Marginal):
    """The numeric methods take and give arrays of any one shape."""

    method: str
    bounds: tuple[float, float]

    @abstractmethod
    def log_pdf(self, x: Floats) -> Floats: ...

    @abstractmethod
    def log_cdf(self, x: Floats) -> Floats: ...

    @abstractmethod
    def log_survival(self, x: Floats) -> Floats:
        """log P(X > x)."""

    def invert(self, log_p: Floats, upper: bool = False) -> Floats:
        """The least x with `log_cdf(x) >= log_p`, or if `upper` with `log_survival(x) <= log_p`."""
        slack = -ROUNDING * log_p if self.discrete else 0

        def excess(x: Floats) -> Any:
            return slack + (log_p - self.log_survival(x) if upper else self.log_cdf(x) - log_p)

        low, high = self.bounds
        found = first_crossing(excess, np.full(np.shape(log_p), low), high, self.discrete)
        return np.where(log_p == -np.inf, self.bounds[upper], np.where(log_p == 0, self.bounds[not upper], found))

    def atoms(self, log_tail: float = -700.0) -> tuple[Floats, Floats]:
        """The values of a discrete quantity, leaving out tails below `log_tail`, and their probabilities."""
        first, last = (self.invert(np.array(log_tail), upper).item() for upper in (False, True))
        current_budget().require(
            8 * (last - first + 1), "the list of this quantity's values", hint="ask for `interval`"
        )
        values = np.arange(first, last + 1)
        return values, np.exp(self.log_pdf(values))

    def landmarks(self) -> Floats:
        """Places where the density may peak too sharply for a grid to find."""
        return np.empty(0)

    def log_height(self, x: Floats) -> Floats:
        """What a mode is highest in and a shortest interval is level in."""
        return self.log_pdf(x)

    def estimate(self, value: Any) -> Estimate:
        return Estimate(value if np.ndim(value) else float(value), self.method)

    def pdf(self, at: Any) -> Estimate:
        return self.estimate(np.exp(self.log_pdf(np.asarray(at, np.float64))))

    def cdf(self, at: Any) -> Estimate:
        return self.estimate(np.exp(self.log_cdf(np.asarray(at, np.float64))))

    def quantile(self, p: Any) -> Estimate:
        return self.estimate(quantiles(self.invert, np.ravel(p)).reshape(np.shape(p)))

    def mode(self) -> Estimate:
        if self.discrete:
            values, masses = self.atoms(-30.0)
            return self.estimate(values[np.argmax(masses >= masses.max() * (1 - ROUNDING))])
        levels = np.concatenate([[0], np.geomspace(1e-25, 1e-3, 23), np.arange(1, 129) / 256])
        points = np.concatenate([quantiles(self.invert, np.append(levels, 1 - levels)), self.landmarks()])
        return self.estimate(highest(self.log_height, points))

    def hdi(self, mass: float) -> Estimate:
        if mass >= 1 and not self.discrete:
            return self.estimate(np.array(self.bounds))
        if self.discrete:
            return self.estimate(smallest_set(*self.atoms(math.log(max(1 - mass, 1e-290)) - 20), mass))
        return self.estimate(self._shortest(1 - mass))

    def _shortest(self, rest: float) -> Floats:
        """Slide the interval by the probability below it. Its width is least where the ends are level, or at a stop."""

        def ends(below: Floats) -> tuple[Floats, Floats]:
            with np.errstate(divide="ignore"):
                return self.invert(np.log(below)), self.invert(np.log(rest - below), True)

        def tilt(below: Floats) -> Any:
            low, high = ends(below)
            with np.errstate(invalid="ignore"):
                return self.log_height(low) - self.log_height(high)

        grid = np.linspace(0, rest, 65)
        rising = tilt(grid) >= 0
        turns = np.flatnonzero(~rising[:-1] & rising[1:])
        level = first_crossing(tilt, grid[turns], grid[turns + 1]) if len(turns) else np.empty(0)
        # Among equals, as for a flat density, the central interval comes first.
        low, high = ends(np.concatenate([[] if len(turns) == 1 else [rest / 2], level, [0, rest], grid]))
        best = np.argmax(high - low <= np.nanmin(high - low) * (1 + 1e-12))
        return np.array([low[best], high[best]])


def quantiles(invert: Callable[[Floats, bool], Any], p: Floats) -> Floats:
    """Each from its nearer tail. `invert` may add trailing dimensions."""
    upper = p > 0.5
    with np.errstate(divide="ignore"):
        logs = {False: np.log(p[~upper]), True: np.log1p(-p[upper])}
    parts = [invert(log_p, side) for side, log_p in logs.items() if len(log_p)]
    return np.concatenate(parts or [p])[np.argsort(np.argsort(upper, kind="stable"))]


def highest(height: Callable[[Floats], Floats], points: Floats, rounds: int = 10) -> float:
    """Where `height` is greatest, by zooming in on the best of the peaks that `points` show."""
    points = np.sort(points[np.isfinite(points)])
    points = points[np.append(True, np.diff(points) > 0)]
    heights = np.nan_to_num(height(points), nan=-np.inf, posinf=np.inf, neginf=-np.inf)
    padded = np.concatenate([[-np.inf], heights, [-np.inf]])
    peaks = np.flatnonzero((heights >= padded[:-2]) & (heights >= padded[2:]))
    peaks = peaks[np.argsort(-heights[peaks], kind="stable")[:4]]
    best, rows = points[peaks], np.arange(len(peaks))
    low, high = points[np.maximum(peaks - 1, 0)], points[np.minimum(peaks + 1, len(points) - 1)]
    for _ in range(rounds):
        grid = np.concatenate([np.linspace(low, best, 8, endpoint=False), np.linspace(best, high, 9)]).T
        heights = np.nan_to_num(height(grid), nan=-np.inf, posinf=np.inf, neginf=-np.inf)
        top = np.where(heights[:, 8] >= heights.max(1), 8, heights.argmax(1))
        low, best, high = (grid[rows, np.clip(top + step, 0, 16)] for step in (-1, 0, 1))
    return float(best[np.argmax(heights.max(1))])


def smallest_set(values: Floats, masses: Floats, mass: float) -> Floats:
    """The fewest values that hold `mass`, sorted."""
    order = np.argsort(-np.round(masses / masses.max(), 12), kind="stable")
    order = order[masses[order] > 0]
    return np.sort(values[order[: np.searchsorted(np.cumsum(masses[order]), mass - ROUNDING) + 1]])
