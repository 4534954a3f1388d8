"""Families' sufficient statistics, and their tables from them.

A discrete family has counts and probabilities, with an axis for each key and then the child's. For each combination
of its keys, a Gaussian family has the moments of (1, regressors, child) and a line of (intercept, slopes, sd).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from bayesrun.learning.cases import Cases, Family
from bayesrun.native.kernels import Floats, Ints

LEAST_VARIANCE = 1e-12  # of a standardised column


class Prior(NamedTuple):
    """Imagined cases: so many in each cell of a table, or if `spread` in the whole of it. Zero is no prior."""

    cases: float
    spread: bool = False


class Parts(NamedTuple):
    """Tables or statistics: those of the discrete families end to end, and then each Gaussian family's."""

    discrete: Floats
    gaussian: list[Floats]


NO_CASES = Parts(np.zeros(()), [])  # the statistics of any discrete families


class Estimator:
    """For some families, the discrete ones first. Their tables are worked on together, as one vector."""

    def __init__(self, cases: Cases, families: Sequence[Family], prior: Prior) -> None:
        self._shapes = [cases.shape(family.members[0]) for family in families if not cases.is_gaussian(family)]
        sizes = np.array(list(map(math.prod, self._shapes)), np.int64)
        widths = np.array([shape[-1] for shape in self._shapes], np.int64)
        self._bounds, self._widths = [0, *accumulate(sizes.tolist())], widths.repeat(sizes // widths)
        self._starts = self._widths.cumsum() - self._widths
        self.imagined = (prior.cases / sizes**prior.spread).repeat(sizes)  # in each cell

    def joined(self, each: Sequence[Floats]) -> Parts:
        count = len(self._shapes)
        return Parts(np.concatenate([[], *(own.ravel() for own in each[:count])]), list(each[count:]))

    def split(self, parts: Parts) -> list[Floats]:
        places = zip(pairwise(self._bounds), self._shapes, strict=True)
        return [parts.discrete[start:end].reshape(shape) for (start, end), shape in places] + parts.gaussian

    def by_row(self, operation: np.ufunc, cells: Floats) -> Floats:
        """For each cell, the sum or the greatest of its row."""
        return operation.reduceat(cells, self._starts).repeat(self._widths)

    def normalised(self, weights: Floats) -> Floats:
        """A row with nothing in it is uniform."""
        weights = weights + (self.by_row(np.add, weights) == 0)
        return np.asarray(weights / self.by_row(np.add, weights))

    def tables(self, sums: Parts) -> Parts:
        """Probabilities are posterior means, and variances those of maximum likelihood."""
        return Parts(self.normalised(sums.discrete + self.imagined), list(map(regression, sums.gaussian)))

    def draw(self, sums: Parts, rng: np.random.Generator) -> Parts:
        """From the posterior. Gamma draws of a small shape underflow, so the Dirichlet ones are made in logs."""
        shapes = sums.discrete + self.imagined
        logs = np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(len(shapes)) / shapes
        weights = np.exp(np.maximum(logs - self.by_row(np.maximum, logs), -100))
        return Parts(self.normalised(weights), [_draw_regression(own, rng) for own in sums.gaussian])


def statistics(cases: Cases, family: Family) -> Floats:
    """From the cases in which the whole family is observed."""
    gaussian = cases.is_gaussian(family)
    scopes = family.keys if gaussian else family.members
    shape = cases.shape(scopes[0])
    lines = cases.numbers[family.members[:, scopes.shape[1] :].T - cases.discrete]
    seen = (cases.states[scopes] >= 0).all(axis=1) & ~np.isnan(lines).any(axis=0)
    cells, weights = (cases.combination(scopes) * seen).ravel(), (cases.weights * seen).ravel()
    if not gaussian:
        return np.bincount(cells, weights, math.prod(shape)).reshape(shape).astype(np.float64)
    found = moments(cells, math.prod(shape), np.where(seen, lines, 0).reshape(len(lines), -1), weights)
    return found.reshape(*shape, *found.shape[1:])


def moments(cells: Ints, count: int, lines: Floats, weights: Floats) -> Floats:
    """For each of `count` cells, the weighted sums of products of 1 and `lines` over its cases."""
    order = np.argsort(cells, kind="stable") if count > 1 else slice(None)
    rooted = np.vstack([np.ones(len(cells)), lines])[:, order]
    rooted *= np.sqrt(weights[order])
    bounds, found = np.searchsorted(cells[order], np.arange(count + 1)), np.zeros((count, len(rooted), len(rooted)))
    for cell in np.flatnonzero(np.diff(bounds)):
        own = rooted[:, bounds[cell] : bounds[cell + 1]]
        found[cell] = own @ own.T
    return found


def is_thin(sums: Floats) -> np.ndarray:
    """Which combinations of keys have too few cases for a line and a spread about it."""
    return np.asarray(sums[..., 0, 0] < sums.shape[-1] - 1e-9)


def _least_squares(sums: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The number of cases, coefficients, residual sum of squares, and a root of the inverse of X'X."""
    pooled = sums.reshape(-1, *sums.shape[-2:]).sum(axis=0)
    sums = np.where(is_thin(sums)[..., None, None], pooled, sums)
    spectrum, vectors = np.linalg.eigh(sums[..., :-1, :-1])
    # Directions in which the regressors do not vary are left out.
    root = vectors / np.sqrt(np.where(spectrum > 1e-13 * spectrum[..., -1:], spectrum, np.inf))[..., None, :]
    explained = np.einsum("...ij,...i->...j", root, sums[..., :-1, -1])
    count, squares = sums[..., 0, 0], sums[..., -1, -1] - (explained**2).sum(axis=-1)
    return count, np.einsum("...ij,...j->...i", root, explained), np.maximum(squares, 0), root


def is_collinear(sums: Floats) -> bool:
    """Whether, for some combination of keys, the cases cannot tell the coefficients apart."""
    return not _least_squares(sums)[3].any(axis=-2).all()


def _line(coefficients: Floats, variance: Floats) -> Floats:
    return np.concatenate([coefficients, np.sqrt(np.maximum(variance, LEAST_VARIANCE))[..., None]], axis=-1)


def regression(sums: Floats, measured: Floats | None = None) -> Floats:
    """A thin combination of keys takes the line of all cases together.

    Given how many cases `measured` the child, its variance allows for the coefficients that were fitted to them.
    """
    count, coefficients, squares, _ = _least_squares(sums)
    if measured is not None:
        measured = np.maximum(np.where(is_thin(sums), measured.sum(), measured.reshape(count.shape)), 1)
        count = count * np.maximum(measured - coefficients.shape[-1], 1) / measured
    return _line(coefficients, squares / np.where(count > 0, count, 1))


def _draw_regression(sums: Floats, rng: np.random.Generator) -> Floats:
    """From the posterior under a flat prior on the coefficients and the log of the sd."""
    count, coefficients, squares, root = _least_squares(sums)
    variance = np.asarray(squares / rng.chisquare(np.maximum(count - coefficients.shape[-1], 1)))
    noise = np.einsum("...ij,...j->...i", root, rng.standard_normal(coefficients.shape))
    return _line(coefficients + np.sqrt(variance)[..., None] * noise, variance)
