"""Continuous families on the whole line or on an interval, and the log-normal."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesrun.algebra.build import (
    ONE,
    ZERO,
    absolute,
    apply,
    equal,
    exp,
    expm1,
    lift,
    log,
    log1mexp,
    log1p,
    log_phi,
    number,
    softplus,
    sqrt,
    weigh,
    where,
)
from bayesrun.algebra.graph import Expr
from bayesrun.algebra.operations import Floats
from bayesrun.distributions.base import Support, Tail, below, tail
from bayesrun.distributions.family import (
    HALF_LINE,
    REAL_LINE,
    Between,
    Twin,
    Univariate,
    log_beta,
    log_beta_upper,
    log_rising,
    special,
)
from bayesrun.distributions.signature import LOCATION, POSITIVE, REAL, SCALE, SUCCESS, Signature

LOG_2, LOG_PI, LOG_2PI = math.log(2), math.log(math.pi), math.log(2 * math.pi)


def probit(p: Floats) -> Any:
    if p.size > 2000:
        return special().ndtri(p)
    from statistics import NormalDist  # spares small runs the import of SciPy

    invert = NormalDist().inv_cdf
    return np.array([invert(each) if each > 0 else -math.inf for each in p.tolist()])


def normal_density(gap: Expr, spelling: str, spread: Expr) -> Expr:
    """The log density of a gap from the mean, written with the spread as it was given."""
    if spelling.startswith("sd"):
        return -0.5 * (gap / spread) ** 2 - log(spread) - LOG_2PI / 2
    if spelling.startswith("var"):
        return -0.5 * (gap**2 / spread + log(spread) + LOG_2PI)
    return -0.5 * (spread * gap**2 - log(spread) + LOG_2PI)


class Symmetric(Univariate):
    """A location and a scale, which are the last two parameters, around a standard form Z."""

    support = REAL_LINE

    def beyond(self, z: Expr) -> Expr:
        """log P(Z > z), for z >= 0."""
        raise NotImplementedError

    def distance(self, p: Floats, *shapes: Any) -> Any:
        """The z with P(Z > z) = p, for p <= 1/2."""
        raise NotImplementedError

    def above(self, z: Expr) -> Expr:
        """log P(Z > z)."""
        return where(z < 0, log1mexp(self.beyond(-z)), self.beyond(z))

    def score(self, x: Expr) -> Expr:
        *_, location, scale = self.standard
        return ZERO if x is location or number(x - location) == 0 else (x - location) / scale

    def upper_tail(self, x: Expr) -> Expr:
        return lift(-LOG_2) if (z := self.score(x)) is ZERO else self.above(z)

    def lower_tail(self, x: Expr) -> Expr:
        return lift(-LOG_2) if (z := self.score(x)) is ZERO else self.above(-z)

    def invert(self, p: Floats, upper: bool, *parameters: Any) -> Any:
        *shapes, location, scale = parameters
        return location + (scale if upper else -scale) * np.where(p == 0.5, 0.0, self.distance(p, *shapes))

    def mode(self) -> Expr:
        return self.standard[-2]


class Normal(Symmetric):
    signature = Signature(
        "mean; sd", "mean; var", "mean; precision", mean=LOCATION, sd=SCALE, var=SCALE, precision=SCALE
    )

    def derive(self, name: str) -> Expr:
        if name == "var":
            return self["sd"] ** 2 if "sd" in self.arguments else 1 / self["precision"]
        return {"sd": sqrt, "precision": ONE.__truediv__}[name](self["var"])

    def density(self, x: Expr) -> Expr:
        (spelling,) = self.arguments.keys() - {"mean"}
        return normal_density(x - self["mean"], spelling, self[spelling])

    def above(self, z: Expr) -> Expr:
        return log_phi(-z)

    def distance(self, p: Floats, *shapes: Any) -> Any:
        return -probit(p)

    def moments(self) -> tuple[Expr, Expr]:
        return self["mean"], self["var"]

    def tails(self) -> tuple[Tail, Tail]:
        return (tail(2, 0.5 / self["var"]),) * 2

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], mean: Any, sd: Any) -> Any:
        return mean + sd * rng.standard_normal(size)

    def twin(self, mean: Any, sd: Any) -> Twin:
        return "norm", {"loc": mean, "scale": sd}


class StudentT(Symmetric):
    signature = Signature("df, loc; scale", df=POSITIVE, loc=LOCATION, scale=SCALE)

    def density(self, x: Expr) -> Expr:
        df, _, scale = self.standard
        constant = log_rising(df / 2, lift(0.5)) - LOG_2PI / 2
        return constant - log(scale) - (df + 1) / 2 * log1p(self.score(x) ** 2 / df)

    def beyond(self, z: Expr) -> Expr:
        odds = z**2 / self["df"]
        return log_beta_upper(0.5, self["df"] / 2, 1 / (1 + 1 / odds), 1 / (1 + odds)) - LOG_2

    def distance(self, p: Floats, *shapes: Any) -> Any:
        return np.abs(special().stdtrit(*shapes, p))

    def moments(self) -> tuple[Expr, Expr]:
        df, loc, scale = self.standard
        variance = where(df > 2, scale**2 * df / (df - 2), math.inf)
        return where(df > 1, loc, math.nan), where(df > 1, variance, math.nan)

    def tails(self) -> tuple[Tail, Tail]:
        return (tail(0, self["df"]),) * 2

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], df: Any, loc: Any, scale: Any) -> Any:
        return loc + scale * rng.standard_normal(size) * np.sqrt(df / 2 / rng.standard_gamma(df / 2, size))

    def twin(self, df: Any, loc: Any, scale: Any) -> Twin:
        return "t", {"df": df, "loc": loc, "scale": scale}


class Cauchy(Symmetric):
    signature = Signature("loc; scale", loc=LOCATION, scale=SCALE)

    def density(self, x: Expr) -> Expr:
        return -log1p(self.score(x) ** 2) - log(self["scale"]) - LOG_PI

    def beyond(self, z: Expr) -> Expr:
        return log(where(z > 1, apply("atan", 1 / z), math.pi / 2 - apply("atan", z))) - LOG_PI

    def distance(self, p: Floats, *shapes: Any) -> Any:
        return 1 / np.tan(np.pi * p)

    def moments(self) -> tuple[Expr, Expr]:
        return lift(math.nan), lift(math.nan)

    def tails(self) -> tuple[Tail, Tail]:
        return (tail(0, 1),) * 2

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], loc: Any, scale: Any) -> Any:
        return loc + scale * rng.standard_cauchy(size)

    def twin(self, loc: Any, scale: Any) -> Twin:
        return "cauchy", {"loc": loc, "scale": scale}


class Laplace(Symmetric):
    signature = Signature("loc; scale", loc=LOCATION, scale=SCALE)

    def density(self, x: Expr) -> Expr:
        return -absolute(x - self["loc"]) / self["scale"] - log(self["scale"]) - LOG_2

    def beyond(self, z: Expr) -> Expr:
        return -z - LOG_2

    def distance(self, p: Floats, *shapes: Any) -> Any:
        return -np.log(2 * p)

    def moments(self) -> tuple[Expr, Expr]:
        return self["loc"], 2 * self["scale"] ** 2

    def tails(self) -> tuple[Tail, Tail]:
        return (tail(1, 1 / self["scale"]),) * 2

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], loc: Any, scale: Any) -> Any:
        return rng.laplace(loc, scale, size)

    def twin(self, loc: Any, scale: Any) -> Twin:
        return "laplace", {"loc": loc, "scale": scale}


class Logistic(Symmetric):
    signature = Signature("loc; scale", loc=LOCATION, scale=SCALE)

    def density(self, x: Expr) -> Expr:
        z = self.score(x)
        return z - 2 * softplus(z) - log(self["scale"])

    def above(self, z: Expr) -> Expr:
        return -softplus(z)

    def distance(self, p: Floats, *shapes: Any) -> Any:
        return np.log1p(-p) - np.log(p)

    def moments(self) -> tuple[Expr, Expr]:
        return self["loc"], (math.pi * self["scale"]) ** 2 / 3

    def tails(self) -> tuple[Tail, Tail]:
        return (tail(1, 1 / self["scale"]),) * 2

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], loc: Any, scale: Any) -> Any:
        return rng.logistic(loc, scale, size)

    def twin(self, loc: Any, scale: Any) -> Twin:
        return "logistic", {"loc": loc, "scale": scale}


class LogNormal(Univariate):
    signature = Signature("meanlog; sdlog", "meanlog; varlog", meanlog=LOCATION, sdlog=SCALE, varlog=SCALE)
    support = HALF_LINE

    def derive(self, name: str) -> Expr:
        return sqrt(self["varlog"]) if name == "sdlog" else self["sdlog"] ** 2

    def density(self, x: Expr) -> Expr:
        (spelling,), logged = self.arguments.keys() - {"meanlog"}, log(x)
        return normal_density(logged - self["meanlog"], spelling, self[spelling]) - logged

    def lower_tail(self, x: Expr) -> Expr:
        return log_phi((log(x) - self["meanlog"]) / self["sdlog"])

    def upper_tail(self, x: Expr) -> Expr:
        return log_phi((self["meanlog"] - log(x)) / self["sdlog"])

    def invert(self, p: Floats, upper: bool, meanlog: Any, sdlog: Any) -> Any:
        return np.exp(meanlog + (-sdlog if upper else sdlog) * probit(p))

    def moments(self) -> tuple[Expr, Expr]:
        mean = exp(self["meanlog"] + self["varlog"] / 2)
        return mean, mean**2 * expm1(self["varlog"])

    def mode(self) -> Expr:
        return exp(self["meanlog"] - self["varlog"])

    def tails(self) -> tuple[Tail, Tail]:
        return (tail(0, math.inf),) * 2

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], meanlog: Any, sdlog: Any) -> Any:
        return rng.lognormal(meanlog, sdlog, size)

    def twin(self, meanlog: Any, sdlog: Any) -> Twin:
        return "lognorm", {"s": sdlog, "scale": np.exp(meanlog)}


class Uniform(Between):
    signature = Signature("lower, upper", lower=REAL, upper=REAL)

    def density(self, x: Expr) -> Expr:
        return -log(self["upper"] - self["lower"])

    def lower_tail(self, x: Expr) -> Expr:
        return log((x - self["lower"]) / (self["upper"] - self["lower"]))

    def upper_tail(self, x: Expr) -> Expr:
        return log((self["upper"] - x) / (self["upper"] - self["lower"]))

    def invert(self, p: Floats, upper: bool, low: Any, high: Any) -> Any:
        return high - p * (high - low) if upper else low + p * (high - low)

    def moments(self) -> tuple[Expr, Expr]:
        return self.mode(), (self["upper"] - self["lower"]) ** 2 / 12

    def mode(self) -> Expr:
        return (self["lower"] + self["upper"]) / 2

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], lower: Any, upper: Any) -> Any:
        return np.where(lower <= upper, lower + (upper - lower) * rng.random(size), np.nan)

    def twin(self, lower: Any, upper: Any) -> Twin:
        return "uniform", {"loc": lower, "scale": upper - lower}


class Beta(Univariate):
    signature = Signature(
        "a, b",
        "; mean, count",
        a=POSITIVE,
        b=POSITIVE,
        mean=SUCCESS._replace(words="above 0 and below 1", ends="()"),
        count=POSITIVE,
    )
    support = Support("real", ZERO, ONE)

    @property
    def unimodal(self) -> bool:  # type: ignore[override]
        return number(below(self["a"], ONE) & below(self["b"], ONE)) == 0

    def derive(self, name: str) -> Expr:
        return {"a": self["mean"], "b": 1 - self["mean"]}[name] * self["count"]

    def density(self, x: Expr) -> Expr:
        a, b = self.standard
        return weigh(a - 1, log(x)) + weigh(b - 1, log1p(-x)) - log_beta(a, b)

    def lower_tail(self, x: Expr) -> Expr:
        return apply("log_beta_lower", *self.standard, x)

    def upper_tail(self, x: Expr) -> Expr:
        return log_beta_upper(self["a"], self["b"], x, 1 - x)

    def invert(self, p: Floats, upper: bool, a: Any, b: Any) -> Any:
        return (special().betainccinv if upper else special().betaincinv)(a, b, p)

    def moments(self) -> tuple[Expr, Expr]:
        a, b = self.standard
        return a / (a + b), a / (a + b) * b / (a + b) / (a + b + 1)

    def mode(self) -> Expr:
        a, b = self.standard
        return where((a > 1) & (b > 1), (a - 1) / (a + b - 2), where(equal(a, 1) & equal(b, 1), 0.5, a > b))

    def tails(self) -> tuple[Tail, Tail]:
        return tail(0, self["a"]), tail(0, self["b"])

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], a: Any, b: Any) -> Any:
        return rng.beta(np.maximum(a, 1e-300), np.maximum(b, 1e-300), size)

    def twin(self, a: Any, b: Any) -> Twin:
        return "beta", {"a": a, "b": b}
