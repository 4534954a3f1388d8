"""The oracle: a posterior as a weighted list of worlds, in each of which every quantity has a known distribution.

A world is a joint state of discrete variables, or a node of a dense grid over parameters. Nothing here uses bayesrun.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from random_models.cases import AtLeast, Near, Query, Unsure, chance, literal, pick, rounded, some
from scipy import special

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


class Quantity(NamedTuple):
    """Given each world, its mean, variance and cdf; with no `cdf`, the world fixes it.

    `cuts` are the thresholds that the worlds resolve exactly, if not all. Products of `loadings` are covariances.
    `beyond` has the logs of what lies outside a grid of its first two moments, roughly, or NaN if that is unknown.
    """

    text: str
    mean: Any
    variance: Any = 0.0
    cdf: Callable | None = None
    cuts: Any = None
    loadings: Any = None
    continuous: bool = True
    beyond: tuple = (-np.inf, -np.inf)

    def at_most(self, cut):
        return self.mean <= cut if self.cdf is None else self.cdf(cut)


class Worlds(NamedTuple):
    """`rim` marks the outermost worlds of a grid. Probabilities are good to a millionth of `floor`."""

    log_weights: np.ndarray
    rim: Any = False
    floor: float = 1e-280

    @property
    def log_evidence(self):
        return float(special.logsumexp(self.log_weights))

    @property
    def weights(self):
        weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.sum()

    def given(self, holds):
        return self._replace(log_weights=np.where(holds, self.log_weights, -np.inf))

    def average(self, values):
        weights = self.weights
        return float(np.where(weights > 0, weights * values, 0).sum())

    def settles(self, sizes):
        """Whether the average of something positive owes nothing to the rim."""
        return self.average(np.where(self.rim, sizes, 0)) <= 1e-11 * self.average(sizes) < np.inf

    def chance(self, values):
        return chance(self.average(values), self.floor)

    def cut(self, rng, x):
        """A threshold that leaves some probability on each side, or None."""
        if x.cuts is None:
            world = rng.choice(len(self.log_weights), p=self.weights)
            mean, variance = (np.broadcast_to(part, self.log_weights.shape)[world] for part in (x.mean, x.variance))
            cuts = [mean + rounded(np.sqrt(variance) * rng.normal() * 1.5)]
        else:
            cuts = some(rng, x.cuts, 12)
        return next((cut for cut in cuts if 1e-4 < self.average(x.at_most(cut)) < 1 - 1e-4), None)


def questions(rng, worlds, quantities, count=3):
    """Some queries about the quantities, with their answers."""
    asked = (_question(rng, worlds, pick(rng, quantities), pick(rng, quantities)) for _ in range(4 * count))
    found = {}
    for query in filter(None, asked):
        found[query.text] = query
        if len(found) == count:
            break
    return list(found.values())


def _question(rng, worlds, x, other):
    what = pick(rng, ["E", "E", "SD", "Var", "posterior", "Cov", "P", "P", "cdf", "quantile"])
    if what in ("P", "cdf", "quantile"):
        if (cut := worlds.cut(rng, x)) is None:
            return None
        below = worlds.chance(x.at_most(cut))
        if what == "quantile" and x.continuous and 0.01 < below.value < 0.99:
            if not 1e-5 * abs(cut) < (reach := _reach(worlds, x, cut)) < np.inf:
                return None
            return Query(f"quantile({x.text}, {below.value!r})", Near(cut, reach))
        if what == "cdf":
            return Query(f"cdf({x.text}, {literal(cut)})", below)
        above = f"P(«{x.text} > {literal(cut)}¦{literal(cut)} < {x.text}¦not ({x.text} <= {literal(cut)})»)"
        return Query(above, below._replace(value=1 - below.value))
    mean = worlds.average(x.mean)
    squares = (x.mean - mean) ** 2 + x.variance
    if not x.beyond[1] < np.log(worlds.average(squares)) - 25 and x.beyond[1] != -np.inf:
        return Query(f"E({x.text})", AtLeast(100 * mean)) if x.beyond[0] > np.log(mean) + 15 else None
    if not worlds.settles(squares):
        grows = np.all(x.mean >= 0) and worlds.average(np.where(worlds.rim, x.mean, 0)) > 0.5 * mean > 0
        return Query(f"E({x.text})", AtLeast(mean / 10)) if grows else None
    sd = np.sqrt(worlds.average(squares))
    spread = Near(sd, 1e-8 * abs(mean))
    if (
        what == "Cov"
        and other is not x
        and other.beyond[1] == -np.inf
        and (within := _covariance(x, other)) is not None
    ):
        centred = other.mean - worlds.average(other.mean)
        if worlds.settles(others := centred**2 + other.variance) and sd > 1e-7 * abs(mean):
            covariance = worlds.average((x.mean - mean) * centred + within)
            size = np.sqrt(worlds.average(others)) + 1e-8 * abs(worlds.average(other.mean))
            return Query(f"Cov({x.text}, {other.text})", Near(covariance, sd * size))
    if what == "posterior" and x.continuous and sd > 0:
        return Query(f"posterior({x.text})", {"mean": Near(mean, sd), "sd": spread})
    if what in ("SD", "Var"):
        return Query(f"{what}({x.text})", spread if what == "SD" else Near(sd**2, 1e-16 * mean**2))
    return Query(f"E({x.text})", Near(mean, sd))


def _reach(worlds, x, cut):
    """About the reciprocal of the density at a threshold, which says how well a quantile there is determined."""
    step = worlds.average(np.abs(x.mean - cut) + np.sqrt(x.variance))
    step = min(step, np.ptp(x.cuts)) if x.cuts is not None else step / 100
    return step / (worlds.average(x.at_most(cut + step)) - worlds.average(x.at_most(cut - step)) + 1e-300)


def _covariance(x, y):
    if x.cdf is None or y.cdf is None:
        return 0.0
    return None if x.loadings is None or y.loadings is None else (x.loadings * y.loadings).sum(-1)


class Line(NamedTuple):
    """A parameter's range, reached as a function of `centre + width * sinh(v)`. `kinks` become edges of panels."""

    low: float
    high: float
    centre: float = 0.0
    width: float = 1.0
    kinks: tuple = ()

    def at(self, v):
        """The parameter, and the log of its slope."""
        u, slope = self.centre + self.width * np.sinh(v), np.log(self.width * np.cosh(v))
        if np.isinf(self.low) and np.isinf(self.high):
            return u, slope
        if np.isinf(self.low) or np.isinf(self.high):
            x, slope = self.low + np.exp(u) if np.isinf(self.high) else self.high - np.exp(u), slope + u
        else:
            x = self.low + (self.high - self.low) * special.expit(u)
            slope = slope + np.log(self.high - self.low) + special.log_expit(u) + special.log_expit(-u)
        return np.clip(x, np.nextafter(self.low, np.inf), np.nextafter(self.high, -np.inf)), slope

    def free(self, x):
        if np.isinf(self.low) and np.isinf(self.high):
            return x
        return sum(
            sign * np.log(abs(x - end))
            for end, sign in ((self.low, 1), (self.high, 1 if np.isinf(self.low) else -1))
            if np.isfinite(end)
        )

    def scan(self, points):
        reach = 30 if np.isinf(self.low) and np.isinf(self.high) else np.arcsinh(150 / self.width)
        return np.linspace(-reach, reach, points)


def _on_grid(log_density, lines, places):
    xs, slopes = zip(*(line.at(v) for line, v in zip(lines, places, strict=True)), strict=True)
    values = [x.ravel() for x in np.meshgrid(*xs, indexing="ij")]
    heights = np.nan_to_num(log_density(*values), nan=-np.inf, neginf=-np.inf, posinf=-np.inf)
    return values, heights.reshape([len(x) for x in xs]) + reduce(np.add.outer, slopes)


def _margins(heights):
    weights = np.exp(heights - heights.max())
    return [weights.sum(tuple(set(range(heights.ndim)) - {axis})) for axis in range(heights.ndim)]


def grid(log_density, lines):
    """Worlds at Gauss-Legendre nodes, each parameter's values there, and the edges of its panels."""
    if not lines:
        return Worlds(np.reshape(log_density(), 1)), [], []
    for _ in range(4):
        places = [line.scan(160 // len(lines)) for line in lines]
        heights = _on_grid(log_density, lines, places)[1]
        if not np.isfinite(heights.max()):
            raise Unsure
        scanned, lines = lines, []
        for line, v, weights in zip(scanned, places, _margins(heights), strict=True):
            levels = (np.cumsum(weights) - weights / 2) / weights.sum()
            low, middle, high = line.centre + line.width * np.sinh(np.interp([0.2, 0.5, 0.8], levels, v))
            lines.append(line._replace(centre=middle, width=high - low))
    ranges = []
    for v, weights in zip(places, _margins(heights), strict=True):
        first, last = np.flatnonzero(weights > 1e-60)[[0, -1]]
        ranges.append((v[max(first - 1, 0)], v[min(last + 1, len(v) - 1)]))
    rough, fine = (_panels(log_density, scanned, ranges, count // len(lines)) for count in (45, 64))
    if not (abs(rough[0].log_evidence - fine[0].log_evidence) < 1e-9 and fine[0].settles(1.0)):
        raise Unsure
    return fine


def _panels(log_density, lines, ranges, count):
    edges = []
    for line, (low, high) in zip(lines, ranges, strict=True):
        kinks = [np.arcsinh((line.free(x) - line.centre) / line.width) for x in line.kinks if line.low < x < line.high]
        even = np.sinh(np.linspace(np.arcsinh(low / 3), np.arcsinh(high / 3), count)) * 3
        edges.append(np.union1d(even, np.clip(kinks, low, high)))
    halves = [np.diff(own)[:, None] / 2 for own in edges]
    places = [(own[:-1, None] + half * (1 + _NODES)).ravel() for own, half in zip(edges, halves, strict=True)]
    values, heights = _on_grid(log_density, lines, places)
    log_weights = heights + reduce(np.add.outer, [np.log(half * _WEIGHTS).ravel() for half in halves])
    rim = reduce(np.logical_or.outer, [(v < own[1]) | (v > own[-2]) for v, own in zip(places, edges, strict=True)])
    cuts = [line.at(own)[0] for line, own in zip(lines, edges, strict=True)]
    return Worlds(log_weights.ravel(), rim.ravel(), 1e-3), values, cuts


class Gaussian(NamedTuple):
    """In each world, variables that are `means + loadings @ z` for independent standard Normal z."""

    means: np.ndarray
    loadings: np.ndarray

    def observed(self, rows, values):
        """Given that some of them have these values, and the log density of that."""
        if not len(rows):
            return self, np.zeros(len(self.means))
        q, r = np.linalg.qr(self.loadings[:, rows].swapaxes(1, 2), mode="complete")
        lower, scores = r[:, : len(rows)].swapaxes(1, 2), np.asarray(values) - self.means[:, rows]
        for at in range(len(rows)):
            scores[:, at] = (scores[:, at] - (lower[:, at, :at] * scores[:, :at]).sum(1)) / lower[:, at, at]
        turned = self.loadings @ q
        means = self.means + (turned[..., : len(rows)] * scores[:, None]).sum(2)
        log_density = -(scores**2 / 2 + np.log(np.abs(np.diagonal(lower, 0, 1, 2)) * np.sqrt(2 * np.pi))).sum(1)
        return Gaussian(means, turned[..., len(rows) :]), log_density

    def quantity(self, text, coefficients):
        """A weighted sum, given as {row: weight}."""
        mean, loadings = (sum(weight * part[:, row] for row, weight in coefficients.items()) for part in self)
        variance = (loadings**2).sum(1)
        return Quantity(text, mean, variance, lambda cut: special.ndtr((cut - mean) / variance**0.5), None, loadings)


def linear_gaussian(equations, count):
    """From (intercept, {earlier row: slope}, sd) for each variable, whose numbers may differ among `count` worlds."""
    means, loadings = np.zeros((count, len(equations))), np.zeros((count, len(equations), len(equations)))
    for row, (intercept, slopes, sd) in enumerate(equations):
        means[:, row], loadings[:, row, row] = intercept, sd
        for parent, slope in slopes.items():
            means[:, row] += slope * means[:, parent]
            loadings[:, row] += np.reshape(slope, (-1, 1)) * loadings[:, parent]
    return Gaussian(means, loadings)
