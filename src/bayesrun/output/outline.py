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
    ).value
    reach = 3 * (three_quarters - quarter) or high - low
    return max(far_low, min(low, quarter - reach)), min(far_high, max(high, three_quarters + reach))


def outline(marginal: Marginal, low: float, high: float, count: int) -> Outline | None:
    """At no more than `count` points. None where there is no spread to show."""
    if not 0 < high - low < np.inf:
        return None
    whole, edges = marginal.discrete and low % 1 == high % 1 == 0, np.linspace(low, high, count + 1)
    points, atoms = (edges[1:] + edges[:-1]) / 2, whole and high - low < count
    if atoms:
        points = np.arange(low, high + 1)
    if atoms or not marginal.discrete:
        heights = marginal.pdf(points).value
    else:
        edges = np.round(edges) if whole else edges
        heights = np.diff(marginal.cdf(edges).value) / np.diff(edges)
    return Outline(low, high, points, heights, atoms) if np.isfinite(heights).all() else None
