"""A costly log density in two dimensions, held as polynomials, so that all integrals share one set of its values.

The plane is tiled around the peak, which is at the origin, with a height of 0 and a width of about 1. Tiles are fitted
where a coarse lattice finds mass, or mass crosses into them. Elsewhere the lattice gives a ceiling. Each value
comes with its error, so that an integral can tell when it needs the density itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.errors import Declined
from bayesrun.posteriors.panels import COEFFICIENTS, NODES

_LATTICE = np.array([-250.0, -140, -80, -45, -28, -20, -14, -10, -6, -3, 0, 3, 6, 10, 14, 20, 28, 45, 80, 140, 250])
_TILES = np.array([-250.0, -80, -28, -10, 10, 28, 80, 250])
# The log of a height that holds no mass, and the errors that are allowed: relative, or else absolute.
_NEGLIGIBLE, _RELATIVE, _ABSOLUTE = -32.0, 5e-8, 1e-12


class _Patch(NamedTuple):
    """The heights on a grid, and a Chebyshev series through them with its error. With no series, there are ceilings."""

    xs: Floats
    ys: Floats
    heights: Floats
    series: Floats | None = None
    error: float = 1.0

    def at(self, x: Floats, y: Floats) -> Floats:
        if self.series is None:
            i, j = np.maximum(np.searchsorted(self.xs, x), 1), np.maximum(np.searchsorted(self.ys, y), 1)
            return np.asarray(np.max([self.heights[i - a, j - b] for a in (0, 1) for b in (0, 1)], 0))
        across, up = (
            np.polynomial.chebyshev.chebvander((2 * z - nodes[0] - nodes[-1]) / np.ptp(nodes), len(nodes) - 1)
            for z, nodes in ((x, self.xs), (y, self.ys))
        )
        return np.asarray(np.einsum("ij,ij->i", across @ self.series, up))


class Surface:
    """Raises Declined if the density is too rough to fit, or too widely spread."""

    def __init__(self, log_density: Callable[[Floats, Floats], Floats], most_points: float) -> None:
        self._log_density, self._points_left = log_density, most_points
        self._patches = [lattice := self._sampled(_LATTICE, _LATTICE)]
        with_mass = np.searchsorted(_TILES, _LATTICE[np.argwhere(lattice.heights > _NEGLIGIBLE)]) - 1
        tiles = sorted(set(map(tuple, with_mass.tolist())))
        for i, j in tiles:  # the list grows
            if min(i, j) < 0 or max(i, j) + 1 == len(_TILES):
                raise Declined("the posterior reaches too far")
            box = np.array([_TILES[i : i + 2], _TILES[j : j + 2]])
            crossed = np.any(list(self._cover(box, box)), 0).ravel()
            beside = zip([(i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)], crossed, strict=True)
            tiles += [tile for tile, reached in beside if reached and tile not in tiles]

    def _sampled(self, xs: Floats, ys: Floats) -> _Patch:
        self._points_left -= len(xs) * len(ys)
        if self._points_left < 0:
            raise Declined("the posterior is too rough to fit")
        heights = self._log_density(xs.repeat(len(ys)), np.tile(ys, len(xs))).reshape(len(xs), len(ys))
        return _Patch(xs, ys, np.where(np.isnan(heights), -np.inf, heights))

    def _cover(self, box: Floats, tile: Floats) -> Iterator[np.ndarray]:
        """Add patches, halving the box as needed. For each, say on which sides of the tile it has mass."""
        patch = self._sampled(*(box.mean(1)[:, None] + np.diff(box) / 2 * NODES))
        heights, series = patch.heights, COEFFICIENTS.T @ patch.heights @ COEFFICIENTS
        errors = np.abs([series[-2:], series.T[-2:]]).sum((1, 2))
        fits = errors.sum() <= np.clip(_ABSOLUTE * np.exp(-heights.max()), _RELATIVE, 0.01)
        if fits or heights.max() < _NEGLIGIBLE:
            self._patches.append(patch._replace(series=series, error=errors.sum()) if fits else patch)
            yield (box == tile) & (np.array([heights[[0, -1]], heights.T[[0, -1]]]).max(2) > _NEGLIGIBLE)
            return
        across = np.argmax(errors if np.isfinite(errors).all() else np.diff(box))
        for end in range(2):
            half = box.copy()
            half[across, end] = box[across].mean()
            yield from self._cover(half, tile)

    def __call__(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The log density at some points, and the relative error of the density."""
        beyond = np.maximum(np.abs(x), np.abs(y)) > _LATTICE[-1]
        x, y = (np.clip(z, _LATTICE[0], _LATTICE[-1]) for z in (x, y))
        heights, errors, left = np.full(len(x), np.nan), np.zeros(len(x)), np.arange(len(x))
        for patch in reversed(self._patches):
            inside = (x >= patch.xs[0]) & (x <= patch.xs[-1]) & (y >= patch.ys[0]) & (y <= patch.ys[-1])
            heights[left[inside]], errors[left[inside]] = patch.at(x[inside], y[inside]), patch.error
            x, y, left = x[~inside], y[~inside], left[~inside]
        return heights, np.where(beyond, 1, errors)
