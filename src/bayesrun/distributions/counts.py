"""Families of whole numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesrun.algebra.arrays import at, matrix_function
from bayesrun.algebra.build import (
    ONE,
    ZERO,
    apply,
    counter,
    exp,
    inv_logit,
    lgamma,
    lift,
    log,
    log1mexp,
    log1p,
    log_phi,
    maximum,
    minimum,
    phi,
    softplus,
    total,
    weigh,
    where,
)
from bayesrun.algebra.graph import Apply, Array, Axis, Constant, Expr
from bayesrun.distributions.base import LAST_VALUE, NEVER, Support, Tail, ceil, clip, tail
from bayesrun.distributions.family import (
    COUNTS,
    Between,
    Twin,
    Univariate,
    is_vast,
    log_beta_ratio,
    log_beta_upper,
    log_gamma_ratio,
)
from bayesrun.distributions.signature import COUNT, INTEGER, LOCATION, POSITIVE, PROBABILITY, SUCCESS, Signature
from bayesrun.errors import Declined
from bayesrun.limits import current_budget

_TABLE = 4096
RATE = POSITIVE._replace(words="finite, and 0 or more", ends="[)", role="rate")


def log_factorial(count: Expr) -> Expr:
    """Long data of small counts are looked up, which is several times quicker."""
    if (
        isinstance(count, Constant)
        and count.values.size > _TABLE
        and 0 <= count.values.min() <= count.values.max() < _TABLE
    ):
        table = np.array([math.lgamma(k + 1) for k in range(_TABLE)])
        return Constant(table[count.values.astype(np.int16)], count.axes)
    return lgamma(count + 1)


def log_choose(n: Expr, k: Expr) -> Expr:
    if is_vast(n):
        fewer = minimum(k, n - k)
        return log_gamma_ratio(n - fewer + 1, fewer) - log_factorial(fewer)
    return log_factorial(n) - log_factorial(k) - log_factorial(n - k)


def log_up_to(log_masses: Array, last: Expr) -> Expr:
    """The log of the total of a vector's elements as far as position `last`."""
    expr, (axis,) = log_masses
    if isinstance(expr, Constant) and axis in expr.axes:
        running = Array(Constant(np.logaddexp.accumulate(expr.values, expr.axes.index(axis)), expr.axes), (axis,))
    else:
        running = Array(log(matrix_function("cumsum", Array(exp(expr), (axis,))).expr), (axis,))
    return apply("min", at(running, where(last >= 0, clip(last, ZERO, lift(axis.size - 1)), 0)), 0)


def poisson(rng: np.random.Generator, rate: Any, size: tuple[int, ...]) -> Any:
    """NumPy's sampler stops short of the rates that a vague prior reaches. There the Normal is as good."""
    ordinary = rate < 1e15
    counts = rng.poisson(np.where(ordinary, rate, 0), size)
    return counts if ordinary.all() else np.where(ordinary, counts, rate * (1 + rng.standard_normal(size) / rate**0.5))


class Trials(Univariate):
    """The successes among `n` trials, whose chance is given as `p`, `logit` or `probit`."""

    def derive(self, name: str) -> Expr:
        if name == "n":
            return ONE
        link, eta = self.link
        return {"p": inv_logit(eta) if link == "logit" else phi(eta)}[name]

    @property
    def link(self) -> tuple[str, Expr]:
        """The scale on which the chance is written, and its value there."""
        for link, inverse in ("logit", "inv_logit"), ("probit", "Phi"):
            if link in self.arguments:
                return link, self[link]
            if isinstance(p := self.arguments.get("p", (None,))[0], Apply) and p.operation == inverse:
                return link, p.children[0]
        return "p", self["p"]

    @property
    def log_chances(self) -> tuple[Expr, Expr]:
        """Of success and of failure."""
        link, eta = self.link
        if link == "p":
            return log(eta), log1p(-eta)
        return (-softplus(-eta), -softplus(eta)) if link == "logit" else (log_phi(eta), log_phi(-eta))

    @property
    def support(self) -> Support:
        return Support("integer", ZERO, self["n"])

    def density(self, x: Expr) -> Expr:
        success, failure = self.log_chances
        return weigh(x, success) + weigh(self["n"] - x, failure)

    def moments(self) -> tuple[Expr, Expr]:
        return self["n"] * self["p"], self["n"] * self["p"] * exp(self.log_chances[1])

    def mode(self) -> Expr:
        return clip(ceil((self["n"] + 1) * self["p"]) - 1, ZERO, self["n"])


class Bernoulli(Trials):
    signature = Signature("p", "; logit", "; probit", p=PROBABILITY, logit=LOCATION, probit=LOCATION)

    def density(self, x: Expr) -> Expr:
        link, eta = self.link
        if link == "p":
            return super().density(x)
        return -softplus((1 - 2 * x) * eta) if link == "logit" else log_phi((2 * x - 1) * eta)

    def lower_tail(self, x: Expr) -> Expr:
        return self.log_chances[1]

    def upper_tail(self, x: Expr) -> Expr:
        return self.log_chances[0]

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], p: Any) -> Any:
        return rng.random(size) < p

    def twin(self, p: Any) -> Twin:
        return "bernoulli", {"p": p}


class Binomial(Trials):
    signature = Signature("n, p", "n; logit", "n; probit", n=COUNT, p=PROBABILITY, logit=LOCATION, probit=LOCATION)

    def density(self, x: Expr) -> Expr:
        link, eta = self.link
        kernel = x * eta - self["n"] * softplus(eta) if link == "logit" else super().density(x)
        return kernel + log_choose(self["n"], x)

    def lower_tail(self, x: Expr) -> Expr:
        return log_beta_upper(x + 1, self["n"] - x, self["p"], exp(self.log_chances[1]))

    def upper_tail(self, x: Expr) -> Expr:
        return apply("log_beta_lower", x + 1, self["n"] - x, self["p"])

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], n: Any, p: Any) -> Any:
        return rng.binomial(n.astype(np.int64), p, size)

    def twin(self, n: Any, p: Any) -> Twin:
        return "binom", {"n": int(n), "p": p}


class NoisyOr(Bernoulli):
    """Each cause that is present, and the leak, has its own chance to make it 1."""

    signature = Signature(
        "causes, strengths; leak",
        "causes, strengths",
        causes=PROBABILITY._replace(words="true or false", role=None, ndim=1, structure="whole"),
        strengths=PROBABILITY._replace(ndim=1),
        leak=PROBABILITY,
    )

    def check(self) -> None:
        self.same_sizes("causes", "strengths")

    def derive(self, name: str) -> Expr:
        return exp(self.log_chances[0]) if name == "p" else {"leak": ZERO, "n": ONE}[name]

    @property
    def log_chances(self) -> tuple[Expr, Expr]:
        cause = Axis(self.array("causes").shape[0])
        spared = weigh(at(self.array("causes"), cause), log1p(-at(self.array("strengths"), cause)))
        failure = log1p(-self["leak"]) + total(spared, cause)
        return log1mexp(failure), failure

    density = Trials.density

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], causes: Any, strengths: Any, leak: Any) -> Any:  # type: ignore[override]
        return rng.random(size) >= (1 - leak) * np.prod(1 - causes * strengths, -1)

    def twin(self, causes: Any, strengths: Any, leak: Any) -> Twin:  # type: ignore[override]
        return "bernoulli", {"p": 1 - (1 - leak) * np.prod(1 - causes * strengths)}


class BetaBinomial(Univariate):
    signature = Signature("n, a, b", n=COUNT, a=POSITIVE, b=POSITIVE)
    unimodal = False

    @property
    def support(self) -> Support:
        return Support("integer", ZERO, self["n"])

    def density(self, x: Expr) -> Expr:
        n, a, b = self.standard
        return log_choose(n, x) + log_beta_ratio(a, b, x, n - x)

    def lower_tail(self, x: Expr) -> Expr:
        n = self["n"]
        if not isinstance(n, Constant):
            raise Declined("the distribution function of `BetaBinomial` needs a known `n`")
        counts = Axis(int(n.values.max(initial=0)) + 1)
        rows = math.prod(axis.size for axis in {axis for expr in self.standard for axis in expr.axes})
        current_budget().require(8 * rows * counts.size, "the table of this `BetaBinomial`", hint="make `n` smaller")
        k = counter(counts)
        return log_up_to(Array(where(k <= n, self.density(k), NEVER), (counts,)), x)

    def upper_tail(self, x: Expr) -> Expr:
        n, a, b = self.standard
        return BetaBinomial(n=n, a=b, b=a).lower_tail(n - x - 1)

    def moments(self) -> tuple[Expr, Expr]:
        n, a, b = self.standard
        return n * a / (a + b), n * a * b * (a + b + n) / ((a + b) ** 2 * (a + b + 1))

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], n: Any, a: Any, b: Any) -> Any:
        return rng.binomial(n.astype(np.int64), rng.beta(np.maximum(a, 1e-300), np.maximum(b, 1e-300), size))

    def twin(self, n: Any, a: Any, b: Any) -> Twin:
        return "betabinom", {"n": int(n), "a": a, "b": b}


class Poisson(Univariate):
    signature = Signature("rate", "; log_rate", rate=RATE, log_rate=LOCATION)
    support = COUNTS

    def derive(self, name: str) -> Expr:
        return exp(self["log_rate"]) if name == "rate" else log(self["rate"])

    def density(self, x: Expr) -> Expr:
        return weigh(x, self["log_rate"]) - self["rate"] - log_factorial(x)

    def lower_tail(self, x: Expr) -> Expr:
        return apply("log_gamma_upper", x + 1, self["rate"])

    def upper_tail(self, x: Expr) -> Expr:
        return apply("log_gamma_lower", x + 1, self["rate"])

    def moments(self) -> tuple[Expr, Expr]:
        return self["rate"], self["rate"]

    def mode(self) -> Expr:
        return maximum(ceil(self["rate"]) - 1, 0)

    def tails(self) -> tuple[Tail, Tail]:
        return LAST_VALUE, tail(1, math.inf)

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], rate: Any) -> Any:
        return poisson(rng, rate, size)

    def twin(self, rate: Any) -> Twin:
        return "poisson", {"mu": rate}


class NegativeBinomial(Univariate):
    """The failures before the r-th success."""

    signature = Signature("; r, p", "; mean, dispersion", r=POSITIVE, p=SUCCESS, mean=RATE, dispersion=POSITIVE)
    support = COUNTS

    def derive(self, name: str) -> Expr:
        if name == "mean":
            return self["r"] * (1 - self["p"]) / self["p"]
        if name == "q":
            return 1 - self["p"] if "p" in self.arguments else self["mean"] / (self["mean"] + self["r"])
        return self["r"] / (self["mean"] + self["r"]) if name == "p" else self["dispersion"]

    def density(self, x: Expr) -> Expr:
        r = self["r"]
        if "p" in self.arguments:
            kernel = r * log(self["p"]) + weigh(x, log1p(-self["p"]))
        else:
            kernel = weigh(x, log(self["mean"]) - log(r)) - (x + r) * log1p(self["mean"] / r)
        return kernel if r is ONE else kernel + (log_gamma_ratio(r, x) - log_factorial(x))

    def lower_tail(self, x: Expr) -> Expr:
        return log_beta_upper(x + 1, self["r"], self["q"], self["p"])

    def upper_tail(self, x: Expr) -> Expr:
        return log_beta_upper(self["r"], x + 1, self["p"], self["q"])

    def moments(self) -> tuple[Expr, Expr]:
        return self["mean"], self["mean"] / self["p"]

    def mode(self) -> Expr:
        return maximum(ceil(self["mean"] * (self["r"] - 1) / self["r"]) - 1, 0)

    def tails(self) -> tuple[Tail, Tail]:
        return LAST_VALUE, tail(1, -log(self["q"]))

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], r: Any, p: Any) -> Any:
        return poisson(rng, rng.standard_gamma(r, size) * (1 - p) / p, size)

    def twin(self, r: Any, p: Any) -> Twin:
        return "nbinom", {"n": r, "p": p}


class Geometric(NegativeBinomial):
    signature = Signature("p", p=SUCCESS)

    def derive(self, name: str) -> Expr:
        return ONE if name == "r" else super().derive(name)

    def upper_tail(self, x: Expr) -> Expr:
        return (x + 1) * log1p(-self["p"])

    lower_tail = Univariate.lower_tail

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], p: Any) -> Any:  # type: ignore[override]
        return np.floor(rng.standard_exponential(size) / -np.log1p(-p))

    def twin(self, p: Any) -> Twin:  # type: ignore[override]
        return "geom", {"p": p, "loc": -1}


class DiscreteUniform(Between):
    signature = Signature("lower, upper", lower=INTEGER, upper=INTEGER)
    kind = "integer"

    def density(self, x: Expr) -> Expr:
        return -log(self["upper"] - self["lower"] + 1)

    def lower_tail(self, x: Expr) -> Expr:
        return log(x - self["lower"] + 1) + self.density(x)

    def upper_tail(self, x: Expr) -> Expr:
        return log(self["upper"] - x) + self.density(x)

    def moments(self) -> tuple[Expr, Expr]:
        lower, upper = self.standard
        return (lower + upper) / 2, ((upper - lower + 1) ** 2 - 1) / 12

    def mode(self) -> Expr:
        return self["lower"]

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], lower: Any, upper: Any) -> Any:
        return np.where(lower <= upper, lower + np.floor((upper - lower + 1) * rng.random(size)), np.nan)

    def twin(self, lower: Any, upper: Any) -> Twin:
        return "randint", {"low": int(lower), "high": int(upper) + 1}
