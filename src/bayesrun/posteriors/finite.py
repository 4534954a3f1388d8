"""The distribution of a number that takes finitely many values."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.distributions.base import ROUNDING
from bayesrun.posteriors.base import Estimate, centred
from bayesrun.posteriors.exact import Exact
from bayesrun.posteriors.marginals import Marginals


class Finite(Exact):
    """Values may repeat and come in any order. `mcse` is that of each probability, where they were sampled."""

    discrete = True

    def __init__(
        self, values: Any, probabilities: Any, method: str, mcse: Any = None, notes: tuple[str, ...] = ()
    ) -> None:
        self.notes = notes
        values, masses = (np.asarray(each, np.float64).ravel() for each in (values, probabilities))
        self.method, self._draws = method, None
        self._unseen, self._doubt = values[:0], 0.0  # values that were never drawn, and their probabilities' error
        if mcse is not None:
            # As many independent draws would give the least certain probability its error.
            errors = np.ravel(mcse)
            telling = (errors > 0) & (masses > 0) & (masses < 1)
            self._draws = float(np.min((masses * (1 - masses))[telling] / errors[telling] ** 2, initial=math.inf))
            self._unseen = values[(masses == 0) & (errors > 0) & np.isfinite(values)]
            self._doubt = float(errors[masses == 0].max(initial=0))
        order = np.flatnonzero(masses > 0)
        order = order[np.argsort(values[order], kind="stable")]
        starts = np.flatnonzero(np.append(True, values[order][1:] != values[order][:-1]))
        self.values, self.probabilities = values[order][starts], np.add.reduceat(masses[order], starts) / masses.sum()
        self.bounds = float(self.values[0]), float(self.values[-1])
        with np.errstate(divide="ignore"):
            # Entry k is for the first k values, and for the rest.
            self._log_below = np.minimum(np.log(np.append(0, np.cumsum(self.probabilities))), 0)
            self._log_above = np.minimum(np.log(np.append(np.cumsum(self.probabilities[::-1])[::-1], 0)), 0)
        self._log_below[-1] = self._log_above[0] = 0

    def log_pdf(self, x: Floats) -> Floats:
        place = np.minimum(np.searchsorted(self.values, x), len(self.values) - 1)
        return np.where(self.values[place] == x, np.log(self.probabilities[place]), -np.inf)

    def log_cdf(self, x: Floats) -> Floats:
        return np.asarray(self._log_below[np.searchsorted(self.values, x, "right")])

    def log_survival(self, x: Floats) -> Floats:
        return np.asarray(self._log_above[np.searchsorted(self.values, x, "right")])

    def invert(self, log_p: Floats, upper: bool = False) -> Floats:
        if upper:
            return np.asarray(self.values[np.searchsorted(-self._log_above[1:], -log_p * (1 - ROUNDING))])
        return np.asarray(self.values[np.searchsorted(self._log_below[1:], log_p * (1 + ROUNDING))])

    def atoms(self, log_tail: float = -math.inf) -> tuple[Floats, Floats]:
        return self.values, self.probabilities

    def estimate(self, value: Any) -> Estimate:
        return self._sampled(value, np.zeros(np.shape(value)))

    def _sampled(self, value: Any, variance: Any, shift: float = 0.0) -> Estimate:
        """`variance` is that of the estimate from one draw, and `shift` what the values never drawn might add."""
        error = None if self._draws is None else np.sqrt(variance / self._draws + shift**2)[()]
        return super().estimate(value)._replace(mcse=error, notes=self.notes)

    @cached_property
    @np.errstate(invalid="ignore")
    def _mean(self) -> float:
        return float(self.probabilities @ self.values)

    @np.errstate(invalid="ignore")
    def _central(self, power: int) -> float:
        return float(self.probabilities @ centred(self.values, self.probabilities) ** power)

    def _farthest_unseen(self) -> float:
        return float(np.abs(self._unseen - self._mean).max(initial=0))

    def mean(self) -> Estimate:
        return self._sampled(self._mean, self._central(2), self._doubt * self._farthest_unseen())

    def sd(self) -> Estimate:
        variance = self._central(2)
        # A nearly fair coin's squares hardly vary, but its variance moves with its mean.
        hidden = self._doubt * self._farthest_unseen() ** 2 + 4 * variance / (self._draws or math.inf)
        sd, wider = math.sqrt(variance), math.sqrt(variance + hidden)
        return self._sampled(sd, variance and max(self._central(4) - variance**2, 0) / variance / 4, wider - sd)

    def pdf(self, at: Any) -> Estimate:
        p = super().pdf(at).value
        return self._sampled(p, p * (1 - p), self._doubt)

    def cdf(self, at: Any) -> Estimate:
        p = super().cdf(at).value
        return self._sampled(p, p * (1 - p), self._doubt)

    def quantile(self, p: Any) -> Estimate:
        exact = super().quantile
        if self._draws is None:
            return exact(p)
        p = np.asarray(p, np.float64)
        error = np.sqrt(p * (1 - p) / self._draws)
        low, high = (exact(np.clip(p + shift, 0, 1)).value for shift in (-error, error))
        return exact(p)._replace(mcse=(high - low) / 2)


class Finites(Marginals):
    """A row of probabilities for each number. The values may have one row for all."""

    def __init__(self, values: Floats, probabilities: Floats, method: str) -> None:
        self._values, self._probabilities, self.method = values, probabilities, method

    def __len__(self) -> int:
        return len(self._probabilities)

    def one(self, at: int) -> Finite:
        return Finite(self._values[at if len(self._values) > 1 else 0], self._probabilities[at], self.method)

    def summaries(self, chances: Floats) -> Floats:
        # With the values down the columns, every sum is of whole rows.
        order = np.argsort(self._values, axis=1, kind="stable")
        values, masses = (np.take_along_axis(own, order, 1).T.copy() for own in (self._values, self._probabilities))
        mean, below = (values * masses).sum(axis=0), np.cumsum(masses, axis=0)
        sd = np.sqrt((centred(values, masses) ** 2 * masses).sum(axis=0))
        places = [(below < chance * (1 - ROUNDING)).sum(axis=0) for chance in chances]
        return np.column_stack([mean, sd, *np.take_along_axis(values, np.array(places), 0)])
