"""The marginals of distributions whose arguments are known."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from bayesrun.algebra.arrays import constant, known
from bayesrun.algebra.build import select
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Positions
from bayesrun.algebra.operations import SCALAR, Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.distributions.base import NO_VALUES, Distribution, numbers
from bayesrun.distributions.family import Family
from bayesrun.distributions.mixtures import Choice, Mixture, mixed_moments
from bayesrun.distributions.wrappers import Censored
from bayesrun.errors import Declined, InferenceError
from bayesrun.posteriors.base import Estimate, Form, moment
from bayesrun.posteriors.exact import Exact, quantiles
from bayesrun.posteriors.forms import has_form
from bayesrun.posteriors.panels import CERTIFIED, ERROR, SIZE, VALUE, adapt

_ROWS_AT_ONCE, _VAST = 2048, 1e8
# More values than this are summed by quadrature, to which they are as good as continuous.
_MOST_TERMS = 2_000_000
# The steps between them then look like an error of up to this share, but cancel.
_STEPS = 1e-4
# Added to the log of a probability, to set it above any density.
_ATOM = 2000.0


def marginal_of(distribution: Distribution) -> Closed:
    """For a distribution of one number whose arguments are constants."""
    return Closed(_Rows(distribution, Axis(1)), 0)


def marginals_of(distribution: Distribution, plate: Axis) -> list[Closed]:
    """One for each row of the plate. What is asked of one is computed for all, once."""
    if not any(plate in expr.axes for expr in distribution.expressions()):
        return [marginal_of(distribution)] * plate.size
    rows = _Rows(distribution, plate)
    return [Closed(rows, row) for row in range(plate.size)]


class _Rows:
    """A distribution for each row of a plate, and its summaries."""

    def __init__(self, distribution: Distribution, plate: Axis) -> None:
        distribution = distribution.inner if isinstance(distribution, Censored) else distribution
        if not distribution.proper:
            raise InferenceError(
                f"`{distribution.name}` is improper, so it has no mean or probabilities",
                hint="give the variable a proper prior, or data that inform it",
            )
        self.distribution, self.plate = distribution.normalised(), plate
        self.discrete = distribution.discrete
        self._formulas = self.distribution.moments()
        self.method = "quadrature" if self._formulas is None else "conjugate"
        self._quantiles: dict[bytes, Floats] = {}

    def each(self, array: Array) -> Floats:
        return np.broadcast_to(numbers(array, NO_VALUES, self.plate)[0], (self.plate.size, *array.shape))

    def some(self, rows: Any, plate: Axis | None = None) -> Distribution:
        index = Constant(rows, (plate,) if plate else ())
        return self.distribution.map(lambda expr: substitute(expr, {self.plate: index}))

    def invert(self, log_p: Floats, upper: bool) -> Floats:
        """Shape (len(log_p), rows)."""
        found = self.distribution.quantile(log_p[:, None], NO_VALUES, self.plate, upper)
        return np.broadcast_to(found, (len(log_p), self.plate.size))

    def quantiles(self, p: Floats) -> Floats:
        if (key := p.tobytes()) not in self._quantiles:
            self._quantiles[key] = quantiles(self.invert, p).reshape(len(p), self.plate.size)
        return self._quantiles[key]

    @cached_property
    def parameters(self) -> dict[str, Any] | None:
        if not (isinstance(self.distribution, Family) and has_form(self.distribution)):
            return None
        arrays = self.distribution.parameters.items()
        return {name: self.each(array) if array.dims else self.each(array).tolist() for name, array in arrays}

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        mean, variance = self._formulas or self._from_parts() or self._by_quadrature()
        return self.each(Array(mean)), self.each(Array(variance))

    def _from_parts(self) -> tuple[Expr, Expr] | None:
        whole = self.distribution
        if not isinstance(whole, Mixture | Choice):
            return None
        parts = [self._constants(*_Rows(part, self.plate).moments) for part in whole.parts()]
        if isinstance(whole, Mixture):
            return mixed_moments(whole.shares, parts)
        means, variances = zip(*parts, strict=True)
        return select(whole.index, means), select(whole.index, variances)

    def _constants(self, mean: Floats, variance: Floats) -> tuple[Expr, Expr]:
        return Constant(mean, (self.plate,)), Constant(variance, (self.plate,))

    def _by_quadrature(self) -> tuple[Expr, Expr]:
        at_once = max(1, _MOST_TERMS // self._span[1]) if self.discrete else _ROWS_AT_ONCE
        if self.plate.size > at_once:
            blocks = np.array_split(np.arange(self.plate.size), math.ceil(self.plate.size / at_once))
            plates = [Axis(len(block)) for block in blocks]
            parts = [_Rows(self.some(block, plate), plate).moments for block, plate in zip(blocks, plates, strict=True)]
            return self._constants(*np.concatenate(parts, 1))
        left, right = map(self._order, (0, 1))
        exists = np.minimum(left, right)[:, None] > [1, 2]
        (median,) = self.quantiles(np.array([0.5]))
        few = self.discrete and self._span[1] <= _MOST_TERMS
        shift, square = (self._by_summing(median) if few else self._by_panels(median, exists)).T
        unbounded = np.where(left > 1, np.inf, np.where(right > 1, -np.inf, np.nan))
        mean = np.where(exists[:, 0], median + shift, unbounded)
        return self._constants(
            mean, np.where(exists[:, 1], square - shift**2, np.where(np.isnan(mean), np.nan, np.inf))
        )

    def _order(self, side: int) -> Floats:
        """Moments below this order are finite on one side."""
        exprs = self.distribution.support[1:][side], *self.distribution.tails()[side]
        bound, power, rate = (self.each(Array(expr)) for expr in exprs)
        return np.where(np.isinf(bound) & (power == 0), rate, np.inf)

    @cached_property
    def _span(self) -> tuple[Floats, float]:
        """For a count: the first value of each row that matters, and the most that any row has."""
        first, last = (self.invert(np.array([-50.0]), upper)[0] for upper in (False, True))
        return first, (last - first).max() + 1

    def _by_summing(self, centres: Floats) -> Floats:
        steps = Axis(int(self._span[1]))
        values = self._span[0][:, None] + np.arange(steps.size)
        log_masses = self.distribution.guarded_log_density(Array(Constant(values, (self.plate, steps))))
        masses, gaps = np.exp(self.each(Array(log_masses, (steps,)))), values - centres[:, None]
        return np.stack([np.average(gaps**order, 1, masses) for order in (1, 2)], 1)

    def _by_panels(self, centres: Floats, exists: np.ndarray) -> Floats:
        """Each row's first and second moments about a centre, where they exist."""
        moments, (rows, orders) = np.zeros(exists.shape), np.nonzero(exists)

        def heights(owners: Positions, scores: Floats) -> Floats:
            gaps, log_p = np.empty(len(scores)), SCALAR["log_Phi"](-np.abs(scores))
            for upper in np.unique(scores > 0).tolist():
                own, plate = rows[owners[side := (scores > 0) == upper]], Axis(int(side.sum()))
                gaps[side] = self.some(own, plate).quantile(log_p[side], NO_VALUES, plate, upper)[0] - centres[own]
            terms = gaps ** (orders[owners] + 1) * np.exp(-(scores**2) / 2) / math.sqrt(2 * math.pi)
            return np.stack([terms, np.abs(terms), 0 * terms, 0 * terms], 1)

        with np.errstate(all="ignore"):
            sums = adapt(heights, len(rows), lambda sizes: sizes * (10 if self.discrete else 1))
        if not np.all(sums[:, ERROR] <= (_STEPS if self.discrete else CERTIFIED) * sums[:, SIZE]):
            raise Declined("quadrature does not settle")
        moments[rows, orders] = sums[:, VALUE]
        return moments


class Closed(Exact):
    """One row's distribution."""

    def __init__(self, rows: _Rows, row: int) -> None:
        self._rows, self._row = rows, row
        self.discrete, self.method = rows.discrete, rows.method

    @cached_property
    def distribution(self) -> Distribution:
        return self._rows.some(self._row)

    @cached_property
    def bounds(self) -> tuple[float, float]:  # type: ignore[override]
        _, lower, upper = self.distribution.support
        return _numbers(lower).item(), _numbers(upper).item()

    @cached_property
    def form(self) -> Form | None:  # type: ignore[override]
        if (parameters := self._rows.parameters) is None:
            return None
        return Form(self._rows.distribution.name, {name: rows[self._row] for name, rows in parameters.items()})

    def _at(self, function: Callable[[Expr], Expr], x: Floats) -> Floats:
        points = constant(x)
        return _numbers(function(points.expr), points.dims)

    def log_pdf(self, x: Floats) -> Floats:
        if self._components and self.distribution.support.kind == "real":
            terms = [math.log(share) + part.log_pdf(x) for share, part in self._components]
            return np.asarray(np.logaddexp.reduce(terms))
        if self._vast:
            return self._from_tails(x)
        # The formula itself gives the limit of a density at an end that is not a possible value.
        plain = self.distribution.support.kind == "real"
        density = self.distribution.log_density if plain else self.distribution.guarded_log_density
        found, (low, high) = self._at(lambda point: density(Array(point)), x), self.bounds
        return np.where((x < low) | (x > high) | np.isinf(x) | (np.isnan(found) & ~np.isnan(x)), -np.inf, found)

    @cached_property
    def _vast(self) -> bool:
        """Whether a count or shape is so large that the log-gammas in the density would cancel most of its digits."""
        if not isinstance(family := self.distribution, Family):
            return False
        kinds = ((family.signature.parameters[name], array) for name, array in family.parameters.items())
        sizes = (_numbers(*array).max() for kind, array in kinds if kind.lower == 0 and kind.role != "scale")
        return max(sizes, default=0) > _VAST and (self.discrete or self.mode().value > self.bounds[0])

    def _from_tails(self, x: Floats) -> Floats:
        if self.discrete:
            return np.where(np.floor(x) == x, self.log_between(x - 1, x), -np.inf)
        sd = self.sd().value
        with np.errstate(all="ignore"):
            step = 1e-3 * sd / (1 + np.abs(x - self.mean().value) / sd)
            low, high = np.maximum(x - step, self.bounds[0]), np.minimum(x + step, self.bounds[1])
            return np.where(low < high, self.log_between(low, high) - np.log(high - low), -np.inf)

    def log_between(self, low: Any, high: Any) -> Floats:
        """log P(low < X <= high), from whichever tail keeps more digits."""
        low, high = np.broadcast_arrays(np.asarray(low, np.float64), np.asarray(high, np.float64))
        left, right = self.log_cdf(high), self.log_survival(low)
        whole = np.minimum(left, right)
        part = np.where(left < right, self.log_cdf(low), self.log_survival(high))
        with np.errstate(all="ignore"):
            return np.where(whole <= part, -np.inf, whole + SCALAR["log1mexp"](part - whole))

    def log_cdf(self, x: Floats) -> Floats:
        return self._at(self.distribution.log_cdf, x)

    def log_survival(self, x: Floats) -> Floats:
        return self._at(self.distribution.log_survival, x)

    def invert(self, log_p: Floats, upper: bool = False) -> Floats:
        return self.distribution.quantile(np.reshape(log_p, (-1, 1)), upper=upper).reshape(np.shape(log_p))

    def mean(self) -> Estimate:
        return moment(float(self._rows.moments[0][self._row]), self.method, "mean")

    def sd(self) -> Estimate:
        return moment(math.sqrt(self._rows.moments[1][self._row]), self.method, "variance")

    def quantile(self, p: Any) -> Estimate:
        levels = np.asarray(p, np.float64)
        if levels.size > 8:  # a plot's worth, which is not wanted for every row
            return super().quantile(p)
        return self.estimate(self._rows.quantiles(levels.ravel())[:, self._row].reshape(levels.shape))

    def mode(self) -> Estimate:
        peak = self.distribution.mode()
        return super().mode() if peak is None else self.estimate(_numbers(peak))

    @cached_property
    def _components(self) -> list[tuple[float, Closed]]:
        if not isinstance(mixture := self.distribution, Mixture):
            return []
        shares = [_numbers(share).item() for share in mixture.shares]
        return [(share, marginal_of(part)) for share, part in zip(shares, mixture.components, strict=True) if share]

    def landmarks(self) -> Floats:
        return np.array([part.mode().value for _, part in self._components])

    def log_height(self, x: Floats) -> Floats:
        height = self.log_pdf(x)
        for _, part in self._components:
            if part.discrete:
                height = np.where(part.log_pdf(x) > -np.inf, self.log_pdf(x) + _ATOM, height)
        return height


def _numbers(expr: Expr, dims: tuple[Axis, ...] = ()) -> Floats:
    values = known(Array(expr, dims))
    assert values is not None
    return values
