"""The distribution of one number, by quadrature."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from bayesrun.algebra.build import ZERO, equal
from bayesrun.algebra.evaluate import Values
from bayesrun.algebra.graph import Expr
from bayesrun.algebra.operations import Floats
from bayesrun.backends.integration.moments import Moments
from bayesrun.backends.integration.numeric.nested import AT, Integral, Placed
from bayesrun.backends.integration.numeric.table import Table
from bayesrun.backends.integration.scalars.ground import compute, quantile, value_of
from bayesrun.backends.integration.scalars.solving import derivative, regular
from bayesrun.distributions.roots import first_crossing
from bayesrun.errors import Declined
from bayesrun.model.ranges import range_of, varies_continuously
from bayesrun.posteriors.base import Estimate
from bayesrun.posteriors.exact import Exact, highest, smallest_set
from bayesrun.posteriors.finite import Finite
from bayesrun.posteriors.panels import FIRST_POINTS

_SURVEY = np.linspace(-7.5, 7.5, 28)
_MOST_ATOMS = 200
# The probabilities at which a table's first panels meet.
_TABLE_EDGES, _WHOLE_EDGES = (
    np.array([*p, 0.5, *(1 - np.array(p[::-1]))]) for p in ((1e-6, 1e-4, 0.02), (1e-12, 1e-5, 0.02))
)
# Quantiles take a hundred or more integrals, so each must be cheap.
_MOST_WORK = 2_000_000


def integrated(placed: Placed, x: Expr, moments: Moments) -> Exact:
    """`x` is the model's target, as the question put it."""
    marginal = Integrated(placed, x, moments)
    if not marginal.discrete:
        return marginal
    (values, weights), (low, high, whole) = marginal.survey, marginal.range
    if all(level.few for level in marginal.surveyor.levels):
        return Finite(values, weights, "quadrature")
    if whole and high - low >= _MOST_ATOMS:
        return marginal
    atoms = np.arange(low, high + 1) if whole else np.unique(values)
    return Finite(atoms, placed.chances(atoms), "quadrature")


class Integrated(Exact):
    method = "quadrature"

    def __init__(self, placed: Placed, x: Expr, moments: Moments) -> None:
        self._placed, self._model, self._x, self._moments = placed, placed.model, x, moments
        target, at = placed.model.target, value_of(AT)
        self.range = range_of(target)
        self.discrete = self.range.whole or not varies_continuously(target)
        self._below, self._above, self._equal = target <= at, target > at, equal(target, at)
        self._many = False
        self._integrals: dict[Expr, Integral] = {}

    def mean(self) -> Estimate:
        return self._moments.mean(self._x)

    def sd(self) -> Estimate:
        return self._moments.sd(self._x)

    @cached_property
    def surveyor(self) -> Integral:
        target, laws = self._model.target, self._model.laws
        turns = [derivative(target, variable) for variable in laws] if len(laws) == 1 and not self.discrete else []
        return Integral(self._placed, target, turns)

    @cached_property
    def _points(self) -> tuple[Values, Floats]:
        return self.surveyor.survey(_SURVEY)

    def _surveyed(self, values: Values, weights: Floats) -> tuple[Floats, Floats]:
        x = compute(self._model.target, values, len(weights))
        if not len(x) or weights[np.isnan(x)].sum() > 1e-11:
            raise Declined("the quantity is not a number everywhere")
        order = np.argsort(x)[: np.count_nonzero(~np.isnan(x))]
        return x[order], weights[order]

    @cached_property
    def survey(self) -> tuple[Floats, Floats]:
        """Values in order, with rough weights."""
        return self._surveyed(*self._points)

    def _roughly(self, p: Any) -> Floats:
        values, weights = self.survey
        return np.asarray(values[np.minimum(np.searchsorted(np.cumsum(weights), p), len(values) - 1)])

    def _log_of(self, integral: Integral, x: Floats, below: float, above: float) -> Floats:
        """`below` and `above` are the values outside the range."""
        x = np.asarray(x)
        result = np.where(x <= self.range.low, below, np.where(x >= self.range.high, above, np.nan))
        if (inside := np.isfinite(x) & (x >= self.range.low) & (x <= self.range.high)).any():
            result[inside] = integral(x[inside])
        with np.errstate(divide="ignore"):
            return np.log(result)

    def _chance(self, event: Expr, x: Floats, below: float, above: float) -> Floats:
        if event not in self._integrals:
            self._integrals[event] = Integral(self._placed, event)
        return np.minimum(self._log_of(self._integrals[event], x, below, above), 0)

    def log_cdf(self, x: Floats) -> Floats:
        return self._chance(self._below, x, 0, 1)

    def log_survival(self, x: Floats) -> Floats:
        return self._chance(self._above, x, 1, 0)

    def log_pdf(self, x: Floats) -> Floats:
        return self._chance(self._equal, x, 0, 0) if self.discrete else self._log_of(self._density, x, 0, 0)

    @cached_property
    def _density(self) -> Integral:
        density = Integral(self._placed, density=True)
        values, weights = self._points
        if weights[~(np.abs(compute(density.slope, values, len(weights))) > 0)].sum() > 1e-7:
            raise Declined("its density has no formula")
        return density

    @cached_property
    def _direction(self) -> int:
        """1 or -1 if the target only rises or falls with the one variable that there is, and otherwise 0."""
        if len(self._model.laws) != 1 or self._model.weighted or not regular(self._model.target):
            return 0
        values, weights = self._points
        (variable,) = self._model.laws
        with np.errstate(invalid="ignore"):
            steps = np.diff(compute(self._model.target, values, len(weights))[np.argsort(values[variable][:, 0])])
        return int(not np.any(steps < 0)) - int(not np.any(steps > 0)) if not self.discrete else 0

    @cached_property
    def _table(self) -> Table | None:
        """For quick quantiles where each probability is itself an integral."""
        # With evidence the tails are light, and dear to integrate by themselves.
        whole = self._model.log_weight is not ZERO
        edges = np.unique(self._roughly(_WHOLE_EDGES if whole else _TABLE_EDGES))
        if self.discrete or len(edges) < 3:
            return None

        def density(x: Floats) -> Floats:
            return self._density(x, floor=1e-3 / np.ptp(edges))

        with suppress(Declined):
            if whole:  # The survey can miss the ends of a thin ridge, as where the data allow a spread to be zero.
                return Table(density, edges, 0, 0, np.array(self.range[:2], np.float64))
            return Table(
                density, edges, math.exp(self.log_cdf(edges[:1])[0]), math.exp(self.log_survival(edges[-1:])[0])
            )
        return None

    def _require_cheap(self) -> None:
        if self.surveyor.least_work > _MOST_WORK * FIRST_POINTS:
            raise Declined("quadrature would take too long")

    def invert(self, log_p: Floats, upper: bool = False) -> Floats:
        flat = np.ravel(log_p)
        self._require_cheap()
        found = np.full(len(flat), np.nan)
        if self._direction:
            ((variable, law),) = self._model.laws.items()
            with np.errstate(divide="ignore"):
                sides = (flat, np.log(-np.expm1(flat)))[:: -self._direction if upper else self._direction]
            found[:] = compute(self._model.target, {variable: quantile(law, {}, *sides)[:, None]}, len(flat))
        elif (self._many or self.surveyor.least_work > _MOST_WORK) and self._table:
            found = self._table.invert(np.exp(flat), upper)
        for level, side in (-np.inf, upper), (0, not upper):
            if (end := np.isnan(found) & (flat == level)).any():
                found[end] = self.bounds[side]
        if (left := np.isnan(found)).any():
            found[left] = self._search(flat[left], upper)
        return found.reshape(np.shape(log_p))

    def _search(self, log_p: Floats, upper: bool) -> Floats:
        """Start from the survey's guess, widen the bracket until it holds, and close in."""
        sign, tail = (-1, self.log_survival) if upper else (1, self.log_cdf)

        def excess(x: Floats, levels: Floats) -> Any:
            distinct, places = np.unique(x, return_inverse=True)
            return sign * (tail(distinct)[places] - levels) - 1e-9 * self.discrete * levels

        p = np.exp(log_p)
        guesses = np.clip(np.stack([p / 3, p + np.minimum(2 * p, 0.2)]), 0, 1)
        ends = np.sort(self._roughly(1 - guesses if upper else guesses), 0)
        width = np.ptp(self._roughly([0.1, 0.9])) or 1.0
        for side, outwards in enumerate((-1, 1)):
            limit, short = self.range[side], np.arange(len(p))
            for stride in (*(width * 16.0 ** (2.0 ** np.arange(8) - 1)), math.inf):
                gaps = excess(ends[side, short], log_p[short])
                if not len(short := short[(gaps < 0 if side else gaps >= 0) & (ends[side, short] != limit)]):
                    break
                ends[1 - side, short] = ends[side, short]
                ends[side, short] = np.clip(ends[side, short] + outwards * stride, *self.range[:2])
        ends = np.stack([np.floor(ends[0]), np.ceil(ends[1])]) if self.discrete else ends
        return first_crossing(
            lambda x: excess(x, log_p), ends[0], ends[1], self.discrete, 0 if self.discrete else 1e-11
        )

    @cached_property
    def bounds(self) -> tuple[float, float]:  # type: ignore[override]
        """The range's, unless the values are seen to stop short of it."""
        near, (far, _) = self.survey[0], self._surveyed(*self.surveyor.survey(np.append(_SURVEY, [-11, 11])))
        width, found = np.ptp(self._roughly([0.1, 0.9])), [self.range.low, self.range.high]
        for side, tail in enumerate((self.log_cdf, self.log_survival)):
            if abs(near[-side] - far[-side]) <= 1e-7 * width < abs(far[-side] - found[side]):
                within = np.array([found[side] + (1 - 2 * side) * 1e-6 * width])
                if not tail(within)[0] > -np.inf:
                    end = self._search(np.array([-35.0]), bool(side)).item()
                    found[side] = 0.0 if abs(end) < 1e-12 * width else end
        return found[0], found[1]

    def log_height(self, x: Floats) -> Floats:
        """At a bound the density may be infinite or undefined, so its height is taken just inside."""
        if self.discrete:
            return self.log_pdf(x)
        first, last = self._roughly([1e-6, 1 - 1e-6])
        x = np.where(x <= self.bounds[0], first, np.where(x >= self.bounds[1], last, x))
        found = np.log(self._table.density(x)) if not self._direction and self._table else np.full(np.shape(x), np.nan)
        found[np.isnan(found)] = self.log_pdf(x[np.isnan(found)])
        return found

    def hdi(self, mass: float) -> Estimate:
        if not self.discrete:
            self._many = True
            return super().hdi(mass)
        # No value in a tail is likelier than the whole tail.
        for tail in (1e-2, 1e-4, 1e-6, 1e-9):
            if 2 * tail < 1 - mass:
                values, masses = self.atoms(math.log(tail))
                chosen = smallest_set(values, masses, mass)
                if masses[np.isin(values, chosen)].min() > tail:
                    return self.estimate(chosen)
        raise Declined("it takes too many values")

    def mode(self) -> Estimate:
        if self.discrete:
            return self.estimate(self.hdi(1e-9).value[0])
        self._require_cheap()
        tail = np.geomspace(1e-7, 0.01, 8)
        points = np.unique(self._roughly(np.concatenate([tail, np.linspace(0.02, 0.98, 49), 1 - tail])))
        points = points[(points > self.bounds[0]) & (points < self.bounds[1])]
        if len(points) < 2:
            raise Declined("nearly all of it lies at a bound")
        best = highest(self.log_pdf, points)
        for side in (0, 1):
            if abs(best - points[-side]) < 1e-6 * abs(points[-side] - points[1 - 3 * side]):
                best = self.bounds[side]
        if not math.isfinite(best):
            raise Declined("its density peaks far out in a tail")
        return self.estimate(best)
