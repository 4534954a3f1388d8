"""Distributions made from other distributions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from bayesrun.algebra import build
from bayesrun.algebra.arrays import at, constant
from bayesrun.algebra.build import ZERO, counter, lift, lookup, minimum, number, total, where
from bayesrun.algebra.evaluate import Values
from bayesrun.algebra.graph import Array, Axis, Constant, Expr
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.distributions.base import INFINITY, NEVER, Distribution, Support, below, either, numbers
from bayesrun.distributions.categorical import table_moments
from bayesrun.distributions.mixtures import Rewrite, one_number
from bayesrun.distributions.signature import PROBABILITY
from bayesrun.errors import Declined, ModelError

# The logs of tail probabilities that are about evenly spaced in Normal scores.
_CELLS = -(np.linspace(1.15, 30, 1500) ** 2) / 2


class Wrapper(Distribution):
    """A distribution around one other, of one number."""

    def __init__(self, inner: Distribution) -> None:
        one_number(self.name, inner)
        self.inner, self.proper = inner, inner.proper

    def parts(self) -> tuple[Distribution, ...]:
        return (self.inner,)

    def expressions(self) -> tuple[Expr, ...]:
        return self.inner.expressions()


class Censored(Wrapper):
    """Where `right` is 1 the true value is at least the one recorded, and where `left` is, at most. Draws are true."""

    name = "Censored"

    def __init__(self, inner: Distribution, right: Expr = ZERO, left: Expr = ZERO) -> None:
        super().__init__(inner)
        flag = PROBABILITY._replace(words="true or false", structure="whole")
        self.right = flag._replace(name="right").checked(self.name, Array(right)).expr
        self.left = flag._replace(name="left").checked(self.name, Array(left)).expr
        if isinstance(both := right & left, Constant) and both.values.any():
            row = f" in row {np.argmax(both.values) + 1}" if len(both.axes) == 1 else ""
            raise ModelError(f"`right` and `left` of `Censored` are both true{row}")

    @property
    def support(self) -> Support:
        return self.inner.support

    def expressions(self) -> tuple[Expr, ...]:
        return (*self.inner.expressions(), self.right, self.left)

    def map(self, rewrite: Rewrite) -> Distribution:
        return Censored(self.inner.map(rewrite), rewrite(self.right), rewrite(self.left))

    def log_density(self, value: Array) -> Expr:
        result = self.inner.log_density(value)
        if number(self.left) != 0:
            result = where(self.left, self.inner.log_cdf(value.expr), result)
        if number(self.right) != 0:
            result = where(self.right, self.inner.log_mass(value.expr, INFINITY), result)
        return result

    def outside(self, value: Array, provably: bool = False) -> Expr:
        (_, lower, upper), x, open_ended = self.support, value.expr, not self.discrete
        tests = (
            self.right & below(upper, x, open_ended),
            self.left & below(x, lower, open_ended),
            ~(self.right | self.left) & self.inner.outside(value, provably),
        )
        return either(test for test in tests if not (provably and test.sources))

    def guarded_log_density(self, value: Array) -> Expr:
        return where(self.right | self.left, self.log_density(value), self.inner.guarded_log_density(value))

    def draw(self, rng: np.random.Generator, values: Values, batch: int, plate: Axis) -> Floats:
        return self.inner.draw(rng, values, batch, plate)


class Ordered(Wrapper):
    """The product of `inner` along `axis`, kept to increasing values. It is normalised where its total is known."""

    name = "Ordered"
    _ATTEMPTS = 2000

    def __init__(self, inner: Distribution, axis: Axis) -> None:
        super().__init__(inner)
        if inner.support.kind != "real":
            raise ModelError(f"`Ordered` needs a continuous distribution, which `{inner.name}` is not")
        self.axis, self.shape = axis, (axis.size,)
        self.exchangeable = not any(axis in expr.axes for expr in inner.expressions())

    @property
    def support(self) -> Support:
        """Its bounds may depend on `axis`."""
        return self.inner.support._replace(kind="ordered")

    def map(self, rewrite: Rewrite) -> Distribution:
        return Ordered(self.inner.map(rewrite), self.axis)

    def log_density(self, value: Array) -> Expr:
        product = total(self.inner.log_density(Array(at(value, self.axis))), self.axis)
        return product - (self._log_chance or 0)

    def log_total(self) -> Expr | None:
        return None if self._log_chance is None else ZERO

    @cached_property
    def _log_chance(self) -> float | None:
        """That independent draws come out in order, if that is one known number."""
        if not self.proper or self.exchangeable:
            return -math.lgamma(self.axis.size + 1) * self.proper
        if self.sources or any(set(expr.axes) - {self.axis} for expr in self.expressions()):
            return None
        # Each element's cells are bounded by its quantiles. Two elements in one cell are in order half of the time.
        inner, log_p = self.inner.normalised(), _CELLS[:, None]
        edges = np.unique([inner.quantile(log_p, plate=self.axis, upper=upper) for upper in (False, True)])
        cell = Axis(len(edges) - 1)
        masses = inner.log_mass(Constant(edges[:-1], (cell,)), Constant(edges[1:], (cell,)))
        before = np.zeros(cell.size)
        for own in numbers(Array(masses, (cell,)), {}, self.axis)[0]:
            running = np.logaddexp.accumulate(own + before)
            before = np.logaddexp(running, np.append(-np.inf, running[:-1])) - math.log(2)
        return float(running[-1])

    def violations(self, value: Array) -> Iterator[Expr]:
        for test in self.inner.violations(Array(at(value, self.axis))):
            yield build.reduce("max", test, self.axis)
        if self.axis.size > 1:
            step = Axis(self.axis.size - 1)
            yield build.reduce("max", below(at(value, counter(step) + 1), at(value, counter(step))), step)

    def draw(self, rng: np.random.Generator, values: Values, batch: int, plate: Axis) -> Floats:
        def moved(position: int) -> Distribution:
            return self.inner.map(lambda expr: substitute(expr, {self.axis: lift(position)}))

        each = [moved(position) for position in range(self.axis.size)]

        def attempt(given: Values, count: int) -> Floats:
            return np.stack([part.draw(rng, given, count, plate) for part in each], -1)

        result = attempt(values, batch)
        if self.exchangeable:
            return np.sort(result)
        for _ in range(self._ATTEMPTS):
            wrong: Any = (np.diff(result) < 0).any(-1)
            again = np.flatnonzero(wrong.any(-1))
            if not len(again):
                return result
            given = {variable: rows[again] if len(rows) > 1 else rows for variable, rows in values.items()}
            result[again] = np.where(wrong[again, :, None], attempt(given, len(again)), result[again])
        raise Declined("draws from the elements of `Ordered` are too seldom in order")


class Relabelled(Wrapper):
    """The position of a state. Position k stands for the value `values[k]` of `inner`."""

    name = "Relabelled"

    def __init__(self, inner: Distribution, values: Floats) -> None:
        super().__init__(inner)
        self.values = np.asarray(values, np.float64)

    @property
    def support(self) -> Support:
        return Support("integer", ZERO, lift(len(self.values) - 1))

    def map(self, rewrite: Rewrite) -> Distribution:
        return Relabelled(self.inner.map(rewrite), self.values)

    def log_density(self, value: Array) -> Expr:
        consecutive = (np.diff(self.values) == 1).all()
        meant = Array(value.expr + float(self.values[0]) if consecutive else lookup(self.values, value.expr))
        possible = number(self.inner.outside(Array(constant(self.values).expr))) == 0
        return self.inner.log_density(meant) if possible else self.inner.guarded_log_density(meant)

    def _table(self) -> tuple[Expr, Expr, Axis]:
        axis = Axis(len(self.values))
        return counter(axis), self.log_density(Array(counter(axis))), axis

    def log_cdf(self, x: Expr) -> Expr:
        position, log_masses, axis = self._table()
        return minimum(build.reduce("logsumexp", where(position <= x, log_masses, NEVER), axis), 0)

    def log_survival(self, x: Expr) -> Expr:
        position, log_masses, axis = self._table()
        return minimum(build.reduce("logsumexp", where(position > x, log_masses, NEVER), axis), 0)

    def moments(self) -> tuple[Expr, Expr]:
        return table_moments(*self._table())

    def draw(self, rng: np.random.Generator, values: Values, batch: int, plate: Axis) -> Floats:
        drawn, order = self.inner.draw(rng, values, batch, plate), np.argsort(self.values)
        if self.inner.support == self.support and np.array_equal(self.values, np.arange(len(order))):
            return drawn
        positions = order[np.minimum(np.searchsorted(self.values[order], drawn), len(order) - 1)]
        return np.where(self.values[positions] == drawn, positions, np.nan)
