"""What every distribution offers, whatever its family."""

from __future__ import annotations

import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np

from bayesrun.algebra.build import ZERO, elements, floor, lift, log1mexp, maximum, minimum, number, reduce, where
from bayesrun.algebra.evaluate import Values, evaluate
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Operand, Source, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.distributions.roots import first_crossing
from bayesrun.errors import Declined

INFINITY, NEVER = Constant(math.inf), Constant(-math.inf)
NO_VALUES: Values = MappingProxyType({})
# A count reaches a probability that it misses only by rounding.
ROUNDING = 1e-12


class Support(NamedTuple):
    """The values that a distribution can take. Every element lies between the bounds, which may be infinite.

    A "mixed" distribution has both a density and values of positive probability.
    """

    kind: Literal["real", "integer", "mixed", "simplex", "counts", "ordered", "covariance", "correlation"]
    lower: Expr
    upper: Expr


class Tail(NamedTuple):
    """P(T > t) falls as `exp(-rate * t^power)`, or as `t^-rate` where `power` is 0.

    T is |X| at an infinite end of the support, and one over the distance to a finite end.
    """

    power: Expr
    rate: Expr


def tail(power: Operand, rate: Operand) -> Tail:
    return Tail(lift(power), lift(rate))


# A finite end with a density that is neither zero nor infinite, and the last value of a count.
EDGE, LAST_VALUE = tail(0, 1), tail(math.inf, math.inf)


class Requirement(NamedTuple):
    """The range that an argument, as spelt, must lie in."""

    name: str
    expr: Expr
    lower: float
    upper: float


class Distribution(ABC):
    """A distribution whose arguments are expressions. Their free axes, if any, make it one for each row of a plate."""

    name: str
    # Of one draw: () for a number, (k,) for a vector, (k, k) for a matrix.
    shape: tuple[int, ...] = ()
    proper: bool = True
    unimodal: bool = False

    @property
    @abstractmethod
    def support(self) -> Support: ...

    @property
    def discrete(self) -> bool:
        return self.support.kind in ("integer", "counts")

    @property
    def normal(self) -> bool:
        """Whether it is Normal, of any dimension, once its arguments are known."""
        if self.name == "Choice":
            return all(option.normal for option in self.parts())
        return self.name in ("Normal", "MultivariateNormal", "Exactly")

    @abstractmethod
    def expressions(self) -> tuple[Expr, ...]:
        """Every argument."""

    @functools.cached_property
    def sources(self) -> frozenset[Source]:
        """The unknowns that the arguments read."""
        return frozenset[Source]().union(*(expr.sources for expr in self.expressions()))

    @abstractmethod
    def map(self, rewrite: Callable[[Expr], Expr]) -> Distribution:
        """The same distribution with every argument rewritten."""

    @abstractmethod
    def log_density(self, value: Array) -> Expr:
        """Normalised, for a value inside the support. It does not test for that, so that algebra can read it."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, values: Values, batch: int, plate: Axis) -> Floats:
        """One draw for each member of the batch and row of the plate: shape (batch, plate.size, *shape).

        It is NaN where an argument is out of its range.
        """

    def parts(self) -> tuple[Distribution, ...]:
        """The distributions directly inside this one."""
        return ()

    def requirements(self) -> Iterator[Requirement]:
        for part in self.parts():
            yield from part.requirements()

    def normalised(self) -> Distribution:
        """The same distribution, with a density that integrates to 1 where that is possible."""
        return self

    def log_total(self) -> Expr | None:
        """The log of what a proper density integrates to. None where that has no formula."""
        return ZERO

    @property
    def arbitrary_scale(self) -> bool:
        """Whether it is a density only up to a factor, as `Flat` is even between bounds."""
        return any(part.arbitrary_scale for part in self.parts())

    @property
    def weighs_arguments(self) -> bool:
        """Whether its total depends on unknowns, so that it is evidence about them."""
        return (log_total := self.log_total()) is None or bool(log_total.sources)

    def outside(self, value: Array, provably: bool = False) -> Expr:
        """1 where `value` is impossible. `provably` leaves out the tests that depend on variables."""
        tests = (test for test in self.violations(value) if not (provably and test.sources))
        return either(reduce("max", test, *value.dims) for test in tests)

    def violations(self, value: Array) -> Iterator[Expr]:
        """Tests that are true where `value` is impossible."""
        _, lower, upper = self.support
        yield below(value.expr, lower, lower is NEVER)
        yield below(upper, value.expr, upper is INFINITY)
        if self.discrete:
            yield _fractional(value.expr)

    def guarded_log_density(self, value: Array) -> Expr:
        """The log density of any value: minus infinity outside the support."""
        impossible = self.outside(value)
        if self.discrete and number(impossible) != 0:  # a count may be used as an index
            value = Array(clip(floor(value.expr), *self.support[1:]), value.dims)
        return where(impossible, NEVER, self.log_density(value))

    # The rest is for distributions of one number.

    def log_cdf(self, x: Expr) -> Expr:
        """log P(X <= x), for any x."""
        raise Declined(f"`{self.name}` has no distribution function")

    def log_survival(self, x: Expr) -> Expr:
        """log P(X > x), for any x."""
        raise Declined(f"`{self.name}` has no distribution function")

    def log_mass(self, lower: Expr, upper: Expr) -> Expr:
        """log P(lower <= X <= upper), from whichever tail keeps more digits."""
        if number(lower) == -math.inf:
            return self.log_cdf(upper)
        before = ceil(lower) - 1 if self.discrete else lower
        if number(upper) == math.inf:
            return self.log_survival(before)
        left, right = self.log_cdf(upper), self.log_survival(before)
        return where(
            left < right, log_difference(left, self.log_cdf(before)), log_difference(right, self.log_survival(upper))
        )

    def moments(self) -> tuple[Expr, Expr] | None:
        """The mean and variance, infinite or NaN where they do not exist. None if there is no formula."""
        return None

    def mode(self) -> Expr | None:
        return None

    def tails(self) -> tuple[Tail, Tail]:
        """How fast the probability falls towards the lower and the upper end."""
        return (LAST_VALUE, LAST_VALUE) if self.discrete else (EDGE, EDGE)

    def quantile(
        self, log_p: Any, values: Values = NO_VALUES, plate: Axis | None = None, upper: bool = False
    ) -> Floats:
        """The least x with `log_cdf(x) >= log_p`, or if `upper` with `log_survival(x) <= log_p`.

        `log_p` broadcasts to (batch, rows), and so does the result.
        """
        plate = plate or Axis(1)
        low, high, log_p = np.broadcast_arrays(
            *(numbers(Array(bound), values, plate) for bound in self.support[1:]), np.atleast_2d(log_p)
        )
        first, last = (high, low) if upper else (low, high)
        ends = np.where(log_p < 0, first, last)
        if (moments := self.moments()) is not None:  # Cantelli's inequality brackets every quantile
            mean, variance = (numbers(Array(moment), values, plate) for moment in moments)
            with np.errstate(all="ignore"):
                odds = np.expm1(-log_p) ** (1 if upper else -1)
                slack = 1 if self.discrete else 1e-9 * np.abs(mean)
                low = np.fmax(low, mean - 1.01 * np.sqrt(variance / odds) - slack)
                high = np.fmin(high, mean + 1.01 * np.sqrt(variance * odds) + slack)
        unknown = Variable("x", plate.size)
        x = elements(unknown, [plate])
        log_tail = Array(self.log_survival(x) if upper else self.log_cdf(x))

        def excess(points: Floats) -> Any:
            gap = numbers(log_tail, {**values, unknown: points}, plate) - log_p
            return (-gap if upper else gap) - (ROUNDING * log_p if self.discrete else 0)

        batch = max((len(rows) for source, rows in values.items() if source in self.sources), default=1)
        size = np.broadcast_shapes(low.shape, (batch, plate.size))
        found = first_crossing(excess, np.broadcast_to(low, size), high, self.discrete)
        return np.where((log_p == -np.inf) | (log_p == 0), ends, found)


def numbers(array: Array, values: Values, plate: Axis) -> Floats:
    """An argument's values, with shape (batch or 1, rows or 1, *array.shape)."""
    used = {variable: rows for variable, rows in values.items() if variable in array.expr.sources}
    return evaluate(Array(array.expr, (plate if plate in array.expr.axes else Axis(1), *array.dims)), used)


def below(left: Expr, right: Expr, inclusive: bool = False) -> Expr:
    """`left < right`, but false for a missing value, and in one pass over data for which it is false throughout."""
    if not (isinstance(left, Constant) and isinstance(right, Constant)):
        return ZERO if left is INFINITY or right is NEVER else left <= right if inclusive else left < right
    least, most = left.extent.low, right.extent.high
    if least > most or (least == most and not inclusive):
        return ZERO
    test = left <= right if inclusive else left < right
    assert isinstance(test, Constant)
    return _truth(test.values == 1, test.axes)


def _fractional(x: Expr) -> Expr:
    if not isinstance(x, Constant):
        return floor(x) < x
    return ZERO if x.extent.whole else _truth(np.floor(x.values) < x.values, x.axes)


def _truth(flags: Any, axes: tuple[Axis, ...]) -> Expr:
    return Constant(flags, axes) if flags.any() else ZERO


def either(tests: Iterable[Expr]) -> Expr:
    return functools.reduce(operator.or_, tests, lift(0))


def ceil(x: Expr) -> Expr:
    return 0.0 - floor(-x)


def clip(x: Expr, lower: Expr, upper: Expr) -> Expr:
    return smaller(larger(x, lower), upper)


def larger(a: Expr, b: Expr) -> Expr:
    return a if a is b or b is NEVER else b if a is NEVER else maximum(a, b)


def smaller(a: Expr, b: Expr) -> Expr:
    return a if a is b or b is INFINITY else b if a is INFINITY else minimum(a, b)


def log_difference(a: Expr, b: Expr) -> Expr:
    """log(exp(a) - exp(b)), and minus infinity unless a > b."""
    return where(a > b, a + log1mexp(b - a), NEVER)
