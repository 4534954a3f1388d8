"""Continuous families on the positive half-line."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesrun.algebra.build import (
    ZERO,
    apply,
    exp,
    expm1,
    lgamma,
    lift,
    log,
    log1p,
    log_phi,
    maximum,
    number,
    weigh,
    where,
)
from bayesrun.algebra.graph import Expr
from bayesrun.algebra.operations import Floats
from bayesrun.distributions.base import EDGE, INFINITY, Support, Tail, tail
from bayesrun.distributions.continuous import LOG_2, LOG_PI, normal_density, probit
from bayesrun.distributions.family import HALF_LINE, Twin, Univariate, log_rising, special
from bayesrun.distributions.signature import POSITIVE, REAL, SCALE, Signature

_ZETA_3 = 1.2020569031595942


class GammaLike(Univariate):
    """X^power is Gamma with this `shape` and `rate`."""

    support = HALF_LINE
    power = 1.0

    @staticmethod
    def gamma(*parameters: Any) -> tuple[Any, Any]:
        """The shape and rate, from the standard parameters as expressions or as numbers."""
        return parameters[0], parameters[1]

    def _to_unit(self, x: Expr, rate: Expr) -> Expr:
        return rate * x**self.power if self.power > 0 else rate / x**-self.power

    def _from_unit(self, unit: Any, rate: Any) -> Any:
        return (unit / rate if self.power > 0 else rate / unit) ** (1 / abs(self.power))

    def _tail(self, x: Expr, upper: bool) -> Expr:
        shape, rate = self.gamma(*self.standard)
        operation = "log_gamma_upper" if upper == (self.power > 0) else "log_gamma_lower"
        return apply(operation, shape, self._to_unit(x, rate))

    def lower_tail(self, x: Expr) -> Expr:
        return self._tail(x, False)

    def upper_tail(self, x: Expr) -> Expr:
        return self._tail(x, True)

    def density(self, x: Expr) -> Expr:
        shape, rate = map(lift, self.gamma(*self.standard))
        kernel = weigh(shape * self.power - 1, log(x)) - self._to_unit(x, rate)
        return kernel + (shape * log(rate) - lgamma(shape) + math.log(abs(self.power)))

    def invert(self, p: Floats, upper: bool, *parameters: Any) -> Any:
        shape, rate = self.gamma(*parameters)
        unit = (special().gammainccinv if upper == (self.power > 0) else special().gammaincinv)(shape, p)
        unit = np.where((shape > 1e4) & (p > 0) & (p < 1e-5), np.nan, unit)  # where SciPy's tail falls short
        return self._from_unit(unit, rate)

    def moments(self) -> tuple[Expr, Expr]:
        shape, rate = map(lift, self.gamma(*self.standard))
        if self.power == 1:
            return shape / rate, shape / rate**2
        mean = rate / (shape - 1)
        return where(shape > 1, mean, math.inf), where(shape > 2, mean**2 / (shape - 2), math.inf)

    def mode(self) -> Expr:
        shape, rate = map(lift, self.gamma(*self.standard))
        return lift(self._from_unit(maximum(shape - 1 / self.power, 0), rate))

    def tails(self) -> tuple[Tail, Tail]:
        shape, rate = self.gamma(*self.standard)
        slow, fast = tail(0, shape * abs(self.power)), tail(abs(self.power), rate)
        return (slow, fast) if self.power > 0 else (fast, slow)

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], *parameters: Any) -> Any:
        shape, rate = self.gamma(*parameters)
        return self._from_unit(rng.standard_gamma(shape, size), rate)

    def twin(self, *parameters: Any) -> Twin:
        shape, rate = self.gamma(*parameters)
        return "gamma" if self.power == 1 else "invgamma", {"a": shape, "scale": self._from_unit(1, rate)}


class Gamma(GammaLike):
    signature = Signature("shape; rate", "shape; scale", shape=POSITIVE, rate=SCALE, scale=SCALE)

    def derive(self, name: str) -> Expr:
        return 1 / self[{"rate": "scale", "scale": "rate"}[name]]


class InverseGamma(GammaLike):
    signature = Signature("shape; scale", shape=POSITIVE, scale=SCALE)
    power = -1.0


class ChiSquared(GammaLike):
    signature = Signature("df", df=POSITIVE)

    @staticmethod
    def gamma(df: Any) -> tuple[Any, Any]:
        return df / 2, 0.5

    def twin(self, df: Any) -> Twin:
        return "chi2", {"df": df}


class ScaledInverseChiSquared(GammaLike):
    signature = Signature("df; scale2", df=POSITIVE, scale2=SCALE)
    power = -1.0

    @staticmethod
    def gamma(df: Any, scale2: Any) -> tuple[Any, Any]:
        return df / 2, df * scale2 / 2


class Exponential(GammaLike):
    signature = Signature("; rate", "; scale", rate=SCALE, scale=SCALE)
    derive = Gamma.derive

    @staticmethod
    def gamma(rate: Any) -> tuple[Any, Any]:
        return 1.0, rate

    def density(self, x: Expr) -> Expr:
        return log(self["rate"]) - self["rate"] * x

    def upper_tail(self, x: Expr) -> Expr:
        return -(self["rate"] * x)

    lower_tail = Univariate.lower_tail

    def invert(self, p: Floats, upper: bool, rate: Any) -> Any:
        return _hazard(p, upper) / rate

    def twin(self, rate: Any) -> Twin:
        return "expon", {"scale": 1 / rate}


def _hazard(p: Floats, upper: bool) -> Any:
    """The quantile of a unit exponential."""
    return -np.log(p) if upper else -np.log1p(-p)


class GeneralisedGamma(GammaLike, listed=False):
    """With any one known power. It is the posterior of a standard deviation whose variance is inverse gamma."""

    signature = Signature("shape; rate, power", shape=POSITIVE, rate=SCALE, power=REAL)

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.power = number(self["power"]) or math.nan

    def moments(self) -> tuple[Expr, Expr]:
        shape, rate, power = self.standard
        first, second = (log_rising(shape, order / power) for order in (1, 2))
        mean = where(shape + 1 / power > 0, exp(first) * self._from_unit(shape, rate), math.inf)
        spread = where(shape > 1e8, 1 / (shape * power**2), second - 2 * first)  # which would cancel
        return mean, where(shape + 2 / power > 0, mean**2 * expm1(spread), math.inf)

    def twin(self, shape: Any, rate: Any, power: Any) -> Twin:
        return "gengamma", {"a": shape, "c": power, "scale": self._from_unit(1, rate)}


class Weibull(Univariate):
    signature = Signature("shape; scale", shape=POSITIVE, scale=SCALE)
    support = HALF_LINE

    def density(self, x: Expr) -> Expr:
        shape, scale = self.standard
        return log(shape) - shape * log(scale) + weigh(shape - 1, log(x)) + self.upper_tail(x)

    def upper_tail(self, x: Expr) -> Expr:
        return -exp(self["shape"] * (log(x) - log(self["scale"])))

    def invert(self, p: Floats, upper: bool, shape: Any, scale: Any) -> Any:
        return scale * _hazard(p, upper) ** (1 / shape)

    def moments(self) -> tuple[Expr, Expr]:
        first, second = (lgamma(1 + order / self["shape"]) for order in (1, 2))
        mean, small = self["scale"] * exp(first), 1 / self["shape"]
        series = small**2 * (math.pi**2 / 6 - 2 * _ZETA_3 * small)  # where the log-gammas would cancel
        return mean, mean**2 * expm1(where(small < 1e-4, series, second - 2 * first))

    def mode(self) -> Expr:
        shape, scale = self.standard
        return scale * maximum(1 - 1 / shape, 0) ** (1 / shape)

    def tails(self) -> tuple[Tail, Tail]:
        shape, scale = self.standard
        return tail(0, shape), tail(shape, scale**-shape)

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], shape: Any, scale: Any) -> Any:
        return scale * rng.weibull(shape, size)

    def twin(self, shape: Any, scale: Any) -> Twin:
        return "weibull_min", {"c": shape, "scale": scale}


class Pareto(Univariate):
    signature = Signature("shape; scale", shape=POSITIVE, scale=SCALE)

    @property
    def support(self) -> Support:
        return Support("real", self["scale"], INFINITY)

    def density(self, x: Expr) -> Expr:
        shape, scale = self.standard
        return log(shape) + shape * log(scale) - (shape + 1) * log(x)

    def upper_tail(self, x: Expr) -> Expr:
        return -(self["shape"] * log(x / self["scale"]))

    def invert(self, p: Floats, upper: bool, shape: Any, scale: Any) -> Any:
        return scale * np.exp(_hazard(p, upper) / shape)

    def moments(self) -> tuple[Expr, Expr]:
        shape, scale = self.standard
        unit = scale / (shape - 1)
        return where(shape > 1, shape * unit, math.inf), where(shape > 2, unit**2 * shape / (shape - 2), math.inf)

    def mode(self) -> Expr:
        return self["scale"]

    def tails(self) -> tuple[Tail, Tail]:
        return EDGE, tail(0, self["shape"])

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], shape: Any, scale: Any) -> Any:
        return scale * np.exp(rng.standard_exponential(size) / shape)

    def twin(self, shape: Any, scale: Any) -> Twin:
        return "pareto", {"b": shape, "scale": scale}


class HalfNormal(Univariate):
    signature = Signature("; sd", sd=SCALE)
    support = HALF_LINE

    def density(self, x: Expr) -> Expr:
        return normal_density(x, "sd", self["sd"]) + LOG_2

    def lower_tail(self, x: Expr) -> Expr:
        return apply("log_gamma_lower", 0.5, (x / self["sd"]) ** 2 / 2)

    def upper_tail(self, x: Expr) -> Expr:
        return log_phi(-x / self["sd"]) + LOG_2

    def invert(self, p: Floats, upper: bool, sd: Any) -> Any:
        return sd * (-probit(p / 2) if upper else math.sqrt(2) * special().erfinv(p))

    def moments(self) -> tuple[Expr, Expr]:
        return self["sd"] * math.sqrt(2 / math.pi), self["sd"] ** 2 * (1 - 2 / math.pi)

    def mode(self) -> Expr:
        return ZERO

    def tails(self) -> tuple[Tail, Tail]:
        return EDGE, tail(2, 0.5 / self["sd"] ** 2)

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], sd: Any) -> Any:
        return sd * np.abs(rng.standard_normal(size))

    def twin(self, sd: Any) -> Twin:
        return "halfnorm", {"scale": sd}


class HalfCauchy(Univariate):
    signature = Signature("; scale", scale=SCALE)
    support = HALF_LINE

    def density(self, x: Expr) -> Expr:
        return -log1p((x / self["scale"]) ** 2) - log(self["scale"]) + (LOG_2 - LOG_PI)

    def lower_tail(self, x: Expr) -> Expr:
        return log(apply("atan", x / self["scale"]) / (math.pi / 2))

    def upper_tail(self, x: Expr) -> Expr:
        return log(apply("atan", self["scale"] / x) / (math.pi / 2))

    def invert(self, p: Floats, upper: bool, scale: Any) -> Any:
        return scale * np.tan(np.pi / 2 * p) ** (-1 if upper else 1)

    def moments(self) -> tuple[Expr, Expr]:
        return INFINITY, INFINITY

    def mode(self) -> Expr:
        return ZERO

    def tails(self) -> tuple[Tail, Tail]:
        return EDGE, tail(0, 1)

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], scale: Any) -> Any:
        return scale * np.abs(rng.standard_cauchy(size))

    def twin(self, scale: Any) -> Twin:
        return "halfcauchy", {"scale": scale}
