"""What the named families share. Defining a subclass with a `signature` adds a family to the language."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np

from bayesrun.algebra.arrays import constant
from bayesrun.algebra.build import ZERO, apply, floor, lgamma, log, log1mexp, log1p, minimum, number, weigh, where
from bayesrun.algebra.evaluate import Values
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Operand
from bayesrun.algebra.operations import Floats
from bayesrun.distributions.base import (
    EDGE,
    INFINITY,
    NEVER,
    NO_VALUES,
    Distribution,
    Requirement,
    Support,
    below,
    numbers,
)
from bayesrun.distributions.signature import Signature
from bayesrun.distributions.truncation import truncate
from bayesrun.errors import Declined, ModelError

FAMILIES: dict[str, type[Family]] = {}
REAL_LINE, HALF_LINE = Support("real", NEVER, INFINITY), Support("real", ZERO, INFINITY)
COUNTS = Support("integer", ZERO, INFINITY)
Twin: TypeAlias = tuple[str, dict[str, Any]]
# Library quantile functions are trusted down to this probability. Beyond it, roots are found in logs.
_FAR_TAIL = math.log(1e-30)
_LARGE = 1000


class Family(Distribution):
    """`arguments` are as spelt. The methods that work on numbers take the standard spelling's, in its order."""

    signature: ClassVar[Signature]

    def __init_subclass__(cls, listed: bool = True) -> None:
        cls.name = cls.__name__
        if listed and "signature" in vars(cls):
            FAMILIES[cls.name] = cls

    def __init__(self, **arguments: Any) -> None:
        self.arguments = {name: _as_array(argument) for name, argument in arguments.items()}
        self._derived: dict[str, Array] = {}

    def derive(self, name: str) -> Expr | Array:
        """A parameter that was not given, from those that were."""
        raise KeyError(name)

    def check(self) -> None:
        """Refuse arguments that do not go together."""

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], *parameters: Any) -> Any:
        raise Declined(f"`{self.name}` cannot be drawn from")

    def twin(self, *parameters: Any) -> Twin | None:
        """The name and arguments of the same distribution in `scipy.stats`."""
        return None

    def array(self, name: str) -> Array:
        if name not in self.arguments and name not in self._derived:
            self._derived[name] = _as_array(self.derive(name))
        return self.arguments.get(name) or self._derived[name]

    def __getitem__(self, name: str) -> Expr:
        return self.array(name).expr

    @property
    def parameters(self) -> dict[str, Array]:
        return {name: self.array(name) for name in self.signature.standard}

    @cached_property
    def standard(self) -> tuple[Expr, ...]:
        return tuple(array.expr for array in self.parameters.values())

    def expressions(self) -> tuple[Expr, ...]:
        return tuple(argument.expr for argument in self.arguments.values())

    def map(self, rewrite: Callable[[Expr], Expr]) -> Self:
        return type(self)(**{name: Array(rewrite(expr), dims) for name, (expr, dims) in self.arguments.items()})

    def requirements(self) -> Iterator[Requirement]:
        for name, argument in self.arguments.items():
            parameter = self.signature.parameters[name]
            if (parameter.lower, parameter.upper) != (-math.inf, math.inf):
                yield Requirement(name, argument.expr, parameter.lower, parameter.upper)

    def draw(self, rng: np.random.Generator, values: Values, batch: int, plate: Axis) -> Floats:
        size, given = (batch, plate.size), []
        valid: Any = np.True_
        for name, array in self.parameters.items():
            parameter, x = self.signature.parameters[name], numbers(array, values, plate)
            valid = valid & ((x >= parameter.lower) & (x <= parameter.upper)).all(tuple(range(2, x.ndim)))
            given.append(x)
        with np.errstate(all="ignore"):
            if valid.all():
                return np.asarray(self.sample(rng, size, *given), np.float64)
            result, valid = np.full((*size, *self.shape), np.nan), np.broadcast_to(valid, size)
            kept = (np.broadcast_to(x, (*size, *x.shape[2:]))[valid] for x in given)
            result[valid] = self.sample(rng, (int(valid.sum()),), *kept)
        return result

    def same_sizes(self, *names: str) -> None:
        if len({self.array(name).shape[0] for name in names}) > 1:
            shapes = " and ".join(f"`{name}` has shape {list(self.array(name).shape)}" for name in names)
            raise ModelError(f"the arguments of `{self.name}` differ in size: {shapes}")

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{name} = {array.expr}' for name, array in self.arguments.items())})"


class Univariate(Family):
    """A family of single numbers. Its formulas need hold only inside the support."""

    unimodal = True

    def density(self, x: Expr) -> Expr:
        """The log density."""
        raise NotImplementedError

    def lower_tail(self, x: Expr) -> Expr:
        """log P(X <= x). A family defines at least one of the two tails."""
        return log1mexp(self.upper_tail(x))

    def upper_tail(self, x: Expr) -> Expr:
        """log P(X > x)."""
        return log1mexp(self.lower_tail(x))

    def invert(self, p: Floats, upper: bool, *parameters: Any) -> Any:
        """The value with probability `p`, at most a half, below it or above it. NaN leaves it to root finding."""
        return np.nan

    def truncated(self, lower: Expr, upper: Expr) -> Distribution:
        return truncate(self, lower, upper)

    def log_density(self, value: Array) -> Expr:
        return self.density(value.expr)

    def violations(self, value: Array) -> Iterator[Expr]:
        if self.discrete:
            yield from super().violations(value)
            return
        # An end is a possible value only where the density is neither zero nor infinite.
        (_, lower, upper), (left, right) = self.support, self.tails()
        yield below(value.expr, lower, left != EDGE or lower is NEVER)
        yield below(upper, value.expr, right != EDGE or upper is INFINITY)

    def log_cdf(self, x: Expr) -> Expr:
        return self._within(x, self.lower_tail, NEVER, ZERO)

    def log_survival(self, x: Expr) -> Expr:
        return self._within(x, self.upper_tail, ZERO, NEVER)

    def _within(self, x: Expr, formula: Callable[[Expr], Expr], before: Expr, after: Expr) -> Expr:
        _, lower, upper = self.support
        early, x = (x < lower, floor(x)) if self.discrete else (x <= lower, x)
        return where(early, before, where(x >= upper, after, formula(x)))

    def quantile(
        self, log_p: Any, values: Values = NO_VALUES, plate: Axis | None = None, upper: bool = False
    ) -> Floats:
        if self.discrete:
            return super().quantile(log_p, values, plate, upper)
        given = (numbers(array, values, plate or Axis(1)) for array in self.parameters.values())
        log_p, *parameters = np.broadcast_arrays(np.atleast_2d(log_p), *given)
        result, small = np.empty(log_p.shape), log_p < -math.log(2)
        with np.errstate(all="ignore"):
            for part, p, side in (small, np.exp(log_p), upper), (~small, -np.expm1(log_p), not upper):
                if part.any():
                    result[part] = self.invert(p[part], side, *(parameter[part] for parameter in parameters))
        far = ((log_p < _FAR_TAIL) & (log_p > -np.inf)) | np.isnan(result)
        return np.where(far, super().quantile(log_p, values, plate, upper), result) if far.any() else result


class Between(Univariate):
    """Its support runs from its argument `lower` to its argument `upper`."""

    kind: ClassVar[Literal["real", "integer"]] = "real"

    @property
    def support(self) -> Support:
        return Support(self.kind, self["lower"], self["upper"])

    def check(self) -> None:
        check_bounds(self.name, self["lower"], self["upper"], apart=not self.discrete)


def check_bounds(family: str, lower: Expr, upper: Expr, apart: bool) -> None:
    crossed = below(upper, lower, inclusive=apart)
    if not crossed.sources and number(crossed) != 0:
        raise ModelError(f"`lower` of `{family}` must be {'less than' if apart else 'at most'} `upper`")


class Multivariate(Family):
    """A draw has the shape of the first parameter that is an array."""

    @cached_property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return next(self.array(name).shape for name in self.signature.standard if self.signature.parameters[name].ndim)


def _as_array(argument: Any) -> Array:
    if isinstance(argument, Array):
        return argument
    return Array(argument) if isinstance(argument, Expr) else constant(argument)


def special() -> Any:
    import scipy.special

    return scipy.special


def log_beta(a: Expr, b: Expr) -> Expr:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def log_rising(a: Expr, step: Expr) -> Expr:
    """log(Gamma(a + step) / Gamma(a) / a^step). For large `a` the log-gammas cancel, and Stirling's series does not."""
    direct = lgamma(a + step) - lgamma(a) - step * log(a)
    if number(a > _LARGE) == 0:
        return direct
    series = (a + step - 0.5) * log1p(step / a) - step - step / (12 * a * (a + step))
    return where(minimum(a, a + step) > _LARGE, series, direct)


def log_gamma_ratio(a: Expr, step: Expr) -> Expr:
    """log(Gamma(a + step) / Gamma(a)), accurate however large `a` is."""
    return log_rising(a, step) + weigh(step, log(a))


def is_vast(count: Expr) -> bool:
    """Whether it is known, and so large that the rounding of its log-gamma shows."""
    return isinstance(count, Constant) and bool((count.values > 1e7).any())


def log_beta_ratio(a: Expr, b: Expr, more_a: Expr, more_b: Expr) -> Expr:
    """log(B(a + more_a, b + more_b) / B(a, b))."""
    ratio = log_gamma_ratio(a, more_a) + log_gamma_ratio(b, more_b) - log_gamma_ratio(a + b, more_a + more_b)
    for own, other, many, few in (a, b, more_a, more_b), (b, a, more_b, more_a):
        if is_vast(many):  # the same log-gammas, paired so that the two largest meet
            paired = (
                log_gamma_ratio(other, few) + log_gamma_ratio(own, other) - log_gamma_ratio(own + many, other + few)
            )
            ratio = where(many > other + few, paired, ratio)
    return ratio


def log_beta_upper(a: Operand, b: Operand, x: Expr, rest: Expr) -> Expr:
    """log(1 - I(a, b, x)). `rest` is 1 - x, which is used only where it has kept the digits of x."""
    mirrored = apply("log_beta_lower", b, a, rest)
    if isinstance(x, Constant) and (x.values > 1e-3).all():
        return mirrored
    lower = apply("log_beta_lower", a, b, x)
    return where((x <= 1e-3) & (lower < -1e-200), log1mexp(lower), mirrored)
