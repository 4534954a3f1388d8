"""Adaptive Clenshaw-Curtis quadrature over a standard Normal score, for many integrands at once.

The ends of a panel are among its nodes, so no jump can hide beside one. The error of a panel is judged by the last
coefficients of the polynomial through its nodes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from bayesrun.algebra.graph import Positions
from bayesrun.algebra.operations import Floats

# What is summed: the integrand, its absolute value, its error, and the weight at which it was not a finite number.
VALUE, SIZE, ERROR, LOST = range(4)
# The relative error that a panel aims at, and that a whole integral must have to count as exact.
TOLERANCE, CERTIFIED = 1e-8, 5e-7

_DEGREE = 20
_ANGLES = np.linspace(np.pi, 0, _DEGREE + 1)
NODES = np.cos(_ANGLES)
# From values at the nodes to Chebyshev coefficients, and to the integral over [-1, 1].
COEFFICIENTS = np.linalg.inv(np.cos(_ANGLES[:, None] * np.arange(_DEGREE + 1))).T
WEIGHTS = COEFFICIENTS[:, ::2] @ (2 / (1 - np.arange(0, _DEGREE + 1, 2) ** 2))

_EDGES = np.array([-8.0, -4, 0, 4, 8])
# Tails are taken in, a panel at a time, for as long as they matter. A float holds no smaller probability than the last.
_REACH = np.array([8.0, 11, 16, 24, 37])
FIRST_POINTS = (len(_EDGES) - 1) * len(NODES)
_NARROWEST = 1e-10
# The trapezoid rule's first scores, and how often their step may be halved.
_EVEN, _HALVINGS = np.linspace(-9, 9, 37), 3
_UNSEEN = 1e-6  # of the error allowed

Integrands: TypeAlias = Callable[[Positions, Floats], Floats]


def roughness(heights: Floats) -> Floats:
    return np.asarray(np.abs(heights @ COEFFICIENTS[:, -3:]).sum(-1))


def adapt(f: Integrands, count: int, scale: Callable[[Floats], Floats]) -> Floats:
    """The four sums of each of `count` integrands.

    `f` takes which integrands and at which scores, and gives the four for each. `scale` turns the sizes so far into
    those that the tolerance is relative to.
    """
    owners = np.arange(count).repeat(len(_EDGES) - 1)
    lows, highs = np.tile(_EDGES[:-1], count), np.tile(_EDGES[1:], count)
    outermost = np.where(lows == _EDGES[0], -1, np.where(highs == _EDGES[-1], 1, 0))
    totals = np.zeros((count, 4))
    while len(owners):
        middles, halves = (lows + highs) / 2, (highs - lows) / 2
        scores = middles[:, None] + halves[:, None] * NODES
        heights = f(owners.repeat(len(NODES)), scores.ravel()).reshape(*scores.shape, 4)
        sums, sizes = halves[:, None] * (WEIGHTS @ heights), heights[..., SIZE]
        allowed = TOLERANCE * scale(totals[:, SIZE] + np.bincount(owners, sums[:, SIZE], count))[owners]
        errors = halves * roughness(heights[..., VALUE])
        split = (errors > allowed) & (errors > 3 * sums[:, ERROR]) & (halves > _NARROWEST)

        # Where the integrand stops being a number, or the panels stop, it must already be negligible.
        dead = (sizes == 0) & (heights[..., LOST] > 0)
        brink = (sizes[:, 1:] * dead[:, :-1] + sizes[:, :-1] * dead[:, 1:]).sum(1)
        reach, edge = np.where(outermost < 0, -lows, highs), np.where(outermost < 0, sizes[:, 0], sizes[:, -1])
        rising = edge > np.where(outermost < 0, sizes[:, 1], sizes[:, -2])
        further = (outermost != 0) & ((edge >= allowed / 10) | rising) & (reach < _REACH[-1])
        sums[:, ERROR] += errors + brink
        np.add.at(totals, owners[~split], sums[~split])
        totals[:, ERROR] += np.bincount(owners, np.where((outermost != 0) & ~further, 5 * edge, 0), count)

        side = outermost[further]
        near, far = side * reach[further], side * _REACH[np.searchsorted(_REACH, reach[further]) + 1]
        owners = np.concatenate([owners[split], owners[split], owners[further]])
        lows = np.concatenate([lows[split], middles[split], np.minimum(near, far)])
        highs = np.concatenate([middles[split], highs[split], np.maximum(near, far)])
        outermost = np.concatenate([np.zeros(2 * split.sum(), int), side])
    return totals


def adapt_smooth(f: Integrands, count: int, scale: Callable[[Floats], Floats]) -> Floats:
    """As `adapt`, but by the trapezoid rule where that settles, as it does in far fewer points for a smooth bump."""
    step = _EVEN[1] - _EVEN[0]
    heights = f(np.arange(count).repeat(len(_EVEN)), np.tile(_EVEN, count)).reshape(count, len(_EVEN), 4)
    totals: Floats = step * heights.sum(1)
    rougher = 2 * step * heights[:, ::2, VALUE].sum(1)
    edges, within = heights[:, [0, -1], SIZE], heights[:, [1, -2], SIZE]
    allowed = TOLERANCE * scale(totals[:, SIZE])
    contained = ((edges <= allowed[:, None] / 10) & (edges <= within)).all(1)
    # Only the steps that have any height at an end are halved.
    tall = np.maximum(heights[:, 1:, SIZE], heights[:, :-1, SIZE]) > _UNSEEN * allowed[:, None]
    for halvings in range(_HALVINGS + 1):
        errors = np.abs(totals[:, VALUE] - rougher)
        hopeful = contained & (totals[:, LOST] == 0) & (totals[:, SIZE] > 0)
        settled = hopeful & (errors <= np.maximum(allowed, 3 * totals[:, ERROR]))
        if halvings == _HALVINGS or not (open_ := hopeful & ~settled).any():
            break
        owners, places = np.nonzero(tall.repeat(1 << halvings, 1) & open_[:, None])
        rougher[open_], totals[open_] = totals[open_, VALUE], totals[open_] / 2
        np.add.at(totals, owners, step / 2 * f(owners, _EVEN[0] + step * (places + 0.5)))
        step /= 2
    totals[:, ERROR] += errors + 5 * edges.sum(1)
    left = np.flatnonzero(~settled)

    def scale_left(sizes: Floats) -> Floats:
        totals[left, SIZE] = sizes
        return scale(totals[:, SIZE])[left]

    totals[left] = adapt(lambda owners, scores: f(left[owners], scores), len(left), scale_left)
    return totals
