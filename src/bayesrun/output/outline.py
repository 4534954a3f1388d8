"""The shape of one number's distribution, for a plot."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.posteriors.base import Marginal


class Outline(NamedTuple):
    """`heights` at `points` from `low` to `high`. They are the probabilities of single values if `atoms`."""

    low: float
    high: float
    points: Floats
    heights: Floats
    atoms: bool = False


def bulk(marginal: Marginal) -> tuple[float, float]:
    """Where the distribution lies. Heavy tails are cut shorter, so that its shape still shows."""
    far_low, low, quarter, three_quarters, high, far_high = marginal.quantile(
        np.array([0.001, 0.025, 0.25, 0.75, 0.975, 0.999])
    ).value.tolist()
    reach = 3 * (three_quarters - quarter) or high - low
    return max(far_low, min(low, quarter - reach)), min(far_high, max(high, three_quarters + reach))


def outline(marginal: Marginal, low: float, high: float, count: int) -> Outline | None:
    """At no more than `count` points. None where there is no spread to show."""
    if not 0 < high - low < np.inf:
        return None
    edges = np.linspace(low, high, count + 1)
    points, whole = (edges[1:] + edges[:-1]) / 2, marginal.discrete and low % 1 == high % 1 == 0
    if whole and high - low < count:
        masses, below = (
            marginal.pdf(values := np.arange(low, high + 1)).value,
            marginal.cdf(np.array([low, high])).value,
        )
        if masses[1:].sum() > below[1] - below[0] - 1e-4:  # or else there is more between the whole numbers
            return Outline(low, high, values, masses, atoms=True)
        whole = False
    if marginal.discrete:
        edges = np.round(edges) if whole else np.array([low - (high - low) * 1e-9, *edges[1:]])
        heights = np.diff(marginal.cdf(edges).value) / np.diff(edges)
    else:
        heights = marginal.pdf(points).value
    return Outline(low, high, points, heights) if np.isfinite(heights).all() else None
