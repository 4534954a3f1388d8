"""A distribution of one number, kept between bounds and normalised."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from bayesrun.algebra.build import floor, log, minimum, number, where
from bayesrun.algebra.evaluate import Values
from bayesrun.algebra.graph import Apply, Array, Axis, Constant, Expr, walk
from bayesrun.algebra.operations import Floats
from bayesrun.distributions.base import (
    EDGE,
    INFINITY,
    LAST_VALUE,
    NEVER,
    NO_VALUES,
    Distribution,
    Support,
    Tail,
    below,
    ceil,
    clip,
    larger,
    numbers,
    smaller,
)

# A range that holds less than this share of its tail is too thin to measure as a difference of two tails.
_THIN = math.log(1e-5)
# Below this log of the mass kept, a density is mostly the rounding of two vast terms, and counts as zero. Only special
# functions are tested, since algebra can cancel the others.
_SWAMPED, _SPECIAL = -1e12, ("log_Phi", "log_gamma_lower", "log_gamma_upper", "log_beta_lower")


def truncate(inner: Distribution, lower: Expr = NEVER, upper: Expr = INFINITY) -> Distribution:
    """`inner` between inclusive bounds. Those that cut nothing off are dropped."""
    if isinstance(inner, Truncated):
        return truncate(inner.inner, larger(inner.lower, lower), smaller(inner.upper, upper))
    if number(below(inner.support.lower, lower)) == 0:
        lower = NEVER
    if number(below(upper, inner.support.upper)) == 0:
        upper = INFINITY
    return inner if lower is NEVER and upper is INFINITY else Truncated(inner, lower, upper)


class Truncated(Distribution):
    name = "Truncated"

    def __init__(self, inner: Distribution, lower: Expr, upper: Expr) -> None:
        self.inner, self.lower, self.upper = inner, lower, upper
        self.unimodal = inner.unimodal

    @cached_property
    def support(self) -> Support:
        kind, least, most = self.inner.support
        lower, upper = (ceil(self.lower), floor(self.upper)) if self.inner.discrete else (self.lower, self.upper)
        return Support(kind, larger(least, lower), smaller(most, upper))

    @cached_property
    def log_normaliser(self) -> Expr:
        """The log of the probability that `inner` gives to the range."""
        return self._inner_mass(self.lower, self.upper)

    @cached_property
    def _thin(self) -> Expr:
        if self.discrete or self.lower is NEVER or self.upper is INFINITY:
            return Constant(0.0)
        nearer = minimum(self.inner.log_cdf(self.upper), self.inner.log_survival(self.lower))
        return self.inner.log_mass(self.lower, self.upper) < nearer + _THIN

    def _inner_mass(self, lower: Expr, upper: Expr) -> Expr:
        if number(self._thin) == 0:
            return self.inner.log_mass(lower, upper)
        midpoint = log(upper - lower) + self.inner.log_density(Array((lower + upper) / 2))
        return where(self._thin, where(lower < upper, midpoint, NEVER), self.inner.log_mass(lower, upper))

    def parts(self) -> tuple[Distribution, ...]:
        return (self.inner,)

    def expressions(self) -> tuple[Expr, ...]:
        return (*self.inner.expressions(), self.lower, self.upper)

    def map(self, rewrite: Callable[[Expr], Expr]) -> Distribution:
        return truncate(self.inner.map(rewrite), rewrite(self.lower), rewrite(self.upper))

    def log_density(self, value: Array) -> Expr:
        density, mass = self.inner.log_density(value), self.log_normaliser
        if any(isinstance(node, Apply) and node.sources and node.operation in _SPECIAL for node in walk(mass)):
            mass = where(mass > _SWAMPED, mass, INFINITY)
        return density - mass

    def violations(self, value: Array) -> Iterator[Expr]:
        yield from self.inner.violations(value)
        yield below(value.expr, self.lower)
        yield below(self.upper, value.expr)

    def log_mass(self, lower: Expr, upper: Expr) -> Expr:
        mass = self._inner_mass(larger(lower, self.lower), smaller(upper, self.upper))
        return minimum(mass - self.log_normaliser, 0)

    def log_cdf(self, x: Expr) -> Expr:
        return self.log_mass(NEVER, x)

    def log_survival(self, x: Expr) -> Expr:
        return self.log_mass(floor(x) + 1 if self.discrete else x, INFINITY)

    def mode(self) -> Expr | None:
        peak = self.inner.mode() if self.unimodal else None
        return None if peak is None else clip(peak, *self.support[1:])

    def tails(self) -> tuple[Tail, Tail]:
        (_, least, most), cut = self.inner.support, LAST_VALUE if self.discrete else EDGE
        left, right = (
            Tail(where(cuts, cut.power, own.power), where(cuts, cut.rate, own.rate))
            for cuts, own in zip((below(least, self.lower), below(self.upper, most)), self.inner.tails(), strict=True)
        )
        return left, right

    def quantile(
        self, log_p: Any, values: Values = NO_VALUES, plate: Axis | None = None, upper: bool = False
    ) -> Floats:
        if self.discrete or (not self._thin.sources and number(self._thin) != 0):
            return super().quantile(log_p, values, plate, upper)
        cut_off = self.inner.log_cdf(self.lower), self.inner.log_survival(self.upper)
        needed = (*self.support[1:], self.log_normaliser, *cut_off)
        low, high, kept, before, after = (numbers(Array(expr), values, plate or Axis(1)) for expr in needed)
        with np.errstate(all="ignore"):
            log_p, log_q = np.atleast_2d(log_p), np.log(-np.expm1(log_p))
            log_p, log_q = (log_q, log_p) if upper else (log_p, log_q)
            left, right = np.logaddexp(before, log_p + kept), np.logaddexp(after, log_q + kept)
        result = np.full(np.broadcast_shapes(left.shape, right.shape), np.nan)
        for target, part, side in (left, left <= right, False), (right, left > right, True):
            if part.any():
                result = np.where(part, self.inner.quantile(np.where(part, target, -1.0), values, plate, side), result)
        return np.where(log_p == -np.inf, low, np.where(log_q == -np.inf, high, np.clip(result, low, high)))

    def draw(self, rng: np.random.Generator, values: Values, batch: int, plate: Axis) -> Floats:
        return self.quantile(-rng.standard_exponential((batch, plate.size)), values, plate)
