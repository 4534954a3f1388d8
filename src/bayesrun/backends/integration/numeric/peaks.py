"""Find the peaks of densities in one or two dimensions, and their widths, by Newton's method from many starts."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesrun.algebra.graph import Positions
from bayesrun.algebra.operations import Floats
from bayesrun.errors import Declined

# From the case that each point belongs to, and the points.
LogDensity: TypeAlias = Callable[[Positions, Floats], Floats]

MOST_STARTS = 16
_MOST_PEAKS = 6
_MOST_STEPS = 120
_STRIDES = 4.0 ** np.arange(-5, 6)
# A peak whose mass is below the greatest by this much, in logs, is left to be found by the quadrature or not at all.
_SLIGHT = 30.0


class Peaks(NamedTuple):
    """For each case: the centre, the Cholesky factor of the spread, any several peaks, and the rough log mass."""

    centres: Floats
    roots: Floats
    places: Floats
    heights: Floats

    @property
    def log_mass(self) -> float:
        return float(self.heights.max())


def find_peaks(f: LogDensity, grid: Floats, fewest_starts: int) -> Peaks:
    """`grid` has a dimension for the cases, one for each coordinate to run along, and one for the coordinates."""
    cases, size = len(grid), grid.shape[-1]
    points = grid.reshape(cases, int(np.prod(grid.shape[1:-1])), size)
    count = points.shape[1]
    heights = f(np.arange(cases).repeat(count), points.reshape(cases * count, size)).reshape(grid.shape[:-1])
    if not np.isfinite(heights.max()):
        raise Declined("no point was found at which the evidence is possible")
    centres, roots = np.zeros((cases, size)), np.tile(np.eye(size), (cases, 1, 1))
    if not size:
        return Peaks(centres, roots, np.empty((cases, 0, 0)), heights)
    owners, starts = _starts(heights, fewest_starts)
    places, frames, tops = _climb(f, owners, points[owners, starts])
    masses = tops + np.linalg.slogdet(frames)[1]
    chosen = [_distinct(np.flatnonzero(owners == case), places, frames, masses) for case in range(cases)]
    several = np.full((cases, max(map(len, chosen)), size), np.nan)
    for case, own in enumerate(chosen):
        if own:
            centres[case] = places[own].mean(0)
            spread = np.concatenate([*frames[own].mT, places[own] - centres[case]]) / np.sqrt(len(own))
            root = np.asarray(np.linalg.qr(spread, "r")).T
            roots[case], several[case, : len(own)] = root * np.sign(np.diag(root)), places[own]
    return Peaks(
        centres,
        roots,
        several if several.shape[1] > 1 else several[:, :0],
        np.array([masses[own[0]] if own else -np.inf for own in chosen]),
    )


def _starts(heights: Floats, fewest: int) -> tuple[Positions, Positions]:
    """The highest points of the grid that have no higher neighbour, made up to `fewest` by the highest of the rest."""
    summit = np.isfinite(heights)
    for axis, shift in itertools.product(range(1, heights.ndim), (-1, 1)):
        neighbours = np.clip(np.arange(heights.shape[axis]) + shift, 0, heights.shape[axis] - 1)
        summit &= heights >= heights.take(neighbours, axis)
    summit, heights = summit.reshape(len(heights), -1), heights.reshape(len(heights), -1)
    best = np.lexsort((-heights, ~summit))[:, :MOST_STARTS]
    wanted = np.take_along_axis(summit, best, 1) | (np.arange(best.shape[1]) < fewest)
    owners, ranks = np.nonzero(wanted & np.isfinite(np.take_along_axis(heights, best, 1)))
    return owners, best[owners, ranks]


def _climb(f: LogDensity, owners: Positions, points: Floats) -> tuple[Floats, Floats, Floats]:
    """Each point's peak, a frame in which the log density curves there as a standard Normal's does, and its height."""
    count, size = points.shape
    stencil = np.array(list(itertools.product((-1.0, 0, 1), repeat=size)))
    pairs = (stencil[:, :, None] * stencil[:, None] / 2).reshape(len(stencil), -1)
    fit = np.linalg.pinv(np.column_stack([np.ones(len(stencil)), stencil, pairs]))
    points, tops, active = points.copy(), f(owners, points), np.arange(count)
    frames = np.eye(size) * (0.1 + 1e-3 * np.abs(points))[:, None]

    def around(offsets: Floats) -> tuple[Floats, Floats]:
        trials = points[active, None] + offsets @ frames[active].mT
        return trials, f(owners[active].repeat(trials.shape[1]), trials.reshape(-1, size)).reshape(trials.shape[:2])

    for _ in range(_MOST_STEPS):
        near, heights = around(stencil)
        # Beyond a wall, the density counts as falling as fast as it changes on the other side.
        drops = np.where(np.isfinite(heights), np.maximum(heights - tops[active, None], -1e30), np.nan)
        drops = np.nan_to_num(np.where(np.isnan(drops), -np.abs(drops[:, ::-1]), drops), nan=-2.0)
        terms = drops @ fit.T
        curvatures, axes = np.linalg.eigh(-terms[:, 1 + size :].reshape(-1, size, size))
        curvatures = np.maximum(np.abs(curvatures), 1e-2)
        step = (axes @ ((terms[:, None, 1 : 1 + size] @ axes).mT / curvatures[..., None])).mT
        far, further = around(_STRIDES[:, None] * step)
        trials, heights = np.concatenate([near, far], 1), np.concatenate([heights, further], 1)
        best = np.arange(len(active)), np.where(np.isfinite(heights), heights, -np.inf).argmax(1)
        gains, points[active], tops[active] = heights[best] - tops[active], trials[best], heights[best]
        frames[active] = frames[active] @ axes * np.maximum(curvatures**-0.35, 1e-2)[:, None]
        active = active[(gains > 1e-3) | (np.abs(np.log(curvatures)).max(1) > 0.3)]
        active = active[np.abs(frames[active]).max((1, 2)) < 1e100]
        if not len(active):
            break
    return points, frames, tops


def _distinct(found: Positions, places: Floats, frames: Floats, masses: Floats) -> list[int]:
    chosen: list[int] = []
    for peak in found[np.argsort(-masses[found])].tolist():
        if not chosen or masses[peak] > masses[chosen[0]] - _SLIGHT:
            gaps = (np.linalg.pinv(frames[[other, peak]]) @ (places[peak] - places[other]) for other in chosen)
            if all(np.linalg.norm(gap, axis=1).max() > 3 for gap in gaps):
                chosen.append(peak)
    if len(chosen) > _MOST_PEAKS:
        raise Declined("the posterior has too many peaks")
    return chosen
