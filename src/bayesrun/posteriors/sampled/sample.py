"""Estimates, with their Monte Carlo errors, from the draws of some quantities."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.posteriors.sampled import diagnostics
from bayesrun.posteriors.sampled.diagnostics import LEAST_EFFECTIVE, MOST_RHAT
from bayesrun.posteriors.sampled.pareto import tail_of

MOST_ERROR = 0.005  # of a probability
# Importance weights with a heavier tail than this give no usable average: Vehtari and others (2024).
_HEAVIEST_WEIGHTS = 0.7


class Doubt(NamedTuple):
    """Why draws fall short. If it is `grave`, their standard errors cannot be believed either."""

    reason: str
    grave: bool


class Sample:
    """`draws` has shape (chains, length, quantities). They are independent unless `markov`, and then unweighted.

    Each estimate is a pair of arrays: a value for each quantity, and its standard error.
    """

    def __init__(self, draws: Floats, weights: Floats | None = None, markov: bool = False) -> None:
        self.draws, self.weights = draws, weights
        self.markov = markov and draws.shape[1] >= 4
        self.flat = draws.reshape(-1, draws.shape[2])
        self.size = len(self.flat)
        self.worth = self.size if weights is None else float(1 / np.sum(weights**2))  # were the draws independent

    def column(self, position: int) -> Sample:
        return self.of(self.flat[:, position])

    def of(self, terms: Any) -> Sample:
        """Other quantities at the same draws."""
        return Sample(np.asarray(terms, np.float64).reshape(*self.draws.shape[:2], -1), self.weights, self.markov)

    @cached_property
    def constant(self) -> Any:
        """Which quantities vary by rounding alone, as the sum of a simplex does."""
        low, high = self.flat.min(0), self.flat.max(0)
        with np.errstate(invalid="ignore"):
            return (low == high) | (high - low < 1e-14 * np.minimum(np.abs(low), np.abs(high)))

    @cached_property
    def checks(self) -> diagnostics.Checks:
        return diagnostics.checks(self.draws)

    @cached_property
    def effective(self) -> Floats:
        """How many independent draws each quantity's are worth."""
        if self.markov:
            return np.where(self.constant, self.size, np.fmin(self.checks.bulk, self.checks.tail))
        return np.full(self.flat.shape[1], float(self.worth))

    def vouched_for_by(self, other: Sample) -> None:
        """If the other's chains pass their checks, take these to mix as well as the worst of them."""
        if other.doubt() is None:
            effective = np.full(self.flat.shape[1], other.effective.min())
            self.checks = diagnostics.Checks(np.ones_like(effective), effective, effective)

    def doubt(self) -> Doubt | None:
        return self._doubt

    @cached_property
    def _doubt(self) -> Doubt | None:
        if self.weights is not None and tail_of(self.weights, 1, 1, _HEAVIEST_WEIGHTS).low > _HEAVIEST_WEIGHTS:
            return Doubt("a few draws carry most of the weight", True)
        if self.markov and not self.constant.all():
            rhat = np.fmax.reduce(self.checks.rhat[~self.constant], initial=0)
            if rhat >= MOST_RHAT:
                return Doubt(f"the chains disagree: R-hat is {rhat:.3f}, and must be below {MOST_RHAT}", rhat > 1.05)
        if (least := self.effective.min()) < LEAST_EFFECTIVE:
            reason = f"the draws are worth {least:.0f} independent ones, and {LEAST_EFFECTIVE} are needed"
            return Doubt(reason, least < min(30, self.size))
        return None

    def tails(self, order: int, limit: float, spreads: Any = 0.0) -> Floats:
        """The fields of the `Tail` behind a moment of each quantity: shape (3, quantities).

        Where the draws are conditional means, `spreads` are the standard deviations that go with them.
        """
        x, middle = np.ascontiguousarray(self.flat.T), self.size // 2
        distances = np.abs(x - np.partition(x, middle)[:, middle, None])
        distances[self.constant] = 0
        shares = 1 / self.size if self.weights is None else self.weights
        sizes = (distances + np.transpose(spreads)) * shares ** (1 / order)
        efficiencies = np.fmin(self.effective / self.size, 1) if self.markov else np.ones(len(x))
        return np.transpose([tail_of(*each, order, limit) for each in zip(sizes, efficiencies, strict=True)])

    def _average(self, terms: Any) -> Any:
        return terms.mean(0) if self.weights is None else self.weights @ terms

    def mean(self) -> tuple[Floats, Floats]:
        return self._mean

    @cached_property
    def _mean(self) -> tuple[Floats, Floats]:
        with np.errstate(all="ignore"):
            mean = np.where(self.constant, self.flat[0], self._average(self.flat))
            if self.markov:
                error = diagnostics.mcse_mean(self.draws)
            elif self.weights is None:
                error = np.sqrt(np.sum((self.flat - mean) ** 2, 0) / self.size / (self.size - 1))
            else:
                error = np.sqrt(self.weights**2 @ (self.flat - mean) ** 2)
        return mean, np.where(self.constant, 0, error)

    def centred(self) -> Floats:
        """Scaled so that the mean of a product of two is an unbiased covariance."""
        with np.errstate(all="ignore"):
            return np.where(self.constant, 0, (self.flat - self._average(self.flat)) / np.sqrt(1 - 1 / self.worth))

    @cached_property
    def ranked(self) -> tuple[Floats, Floats]:
        """Each quantity's draws in order, and the running totals of their weights."""
        if self.weights is None:
            levels = np.arange(1, self.size + 1)[:, None] / self.size
            return np.sort(self.flat, 0), np.broadcast_to(levels, self.flat.shape)
        order = np.argsort(self.flat, 0)
        return np.take_along_axis(self.flat, order, 0), np.cumsum(self.weights[order], 0)

    def _at_level(self, p: Any) -> Floats:
        ordered, levels = self.ranked
        places = np.ceil(p * self.size - 1e-9) - 1 if self.weights is None else (levels < p - 1e-12).sum(0)
        return np.asarray(ordered[np.clip(places, 0, self.size - 1).astype(np.intp), np.arange(ordered.shape[1])])

    def quantile(self, p: float) -> tuple[Floats, Floats]:
        value = self._at_level(np.asarray(p))
        # The error of the share of draws below the value, or where ties make it nearer to p, up to the value.
        below, up_to = self.flat < value, self.flat <= value
        nearer = np.where(self._average(below) + self._average(up_to) > 2 * p, below, up_to)
        spread = np.fmax(self.of(nearer).mean()[1], 1 / self.size)
        with np.errstate(invalid="ignore"):
            error = (self._at_level(p + 2 * spread) - self._at_level(p - 2 * spread)) / 4
        return value, np.where(self.constant, 0, error)

    def frequencies(self, cells: Any, count: int) -> tuple[Floats, Floats]:
        """The probability of each of `count` cells, given the cell of each draw."""
        weights = np.full(self.size, 1 / self.size) if self.weights is None else self.weights
        p = np.bincount(cells, self.weights, count) / (self.size if self.weights is None else 1)
        squares = np.bincount(cells, weights**2, count)
        errors = np.sqrt(np.maximum(squares * (1 - 2 * p) + p**2 * squares.sum(), 0))
        if self.markov:
            errors *= math.sqrt(max(self.size / self.effective.min(), 1))
            likeliest = np.argsort(-p)[:64]
            errors[likeliest] = self.of(cells[:, None] == likeliest).mean()[1]
        # Never having seen a thing does not show that it cannot happen.
        return p, np.where((p == 0) | (errors == 0), 1 / self.effective.min(), errors)
