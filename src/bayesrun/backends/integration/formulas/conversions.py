"""The transforms and the mixtures of named distributions that have names themselves.

Every argument here is a known number, or one for each row of an array.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from typing import TypeAlias

import numpy as np

from bayesrun.algebra.build import ONE, ZERO, absolute, lift, log, sqrt, total
from bayesrun.algebra.graph import Apply, Axis, Constant, Expr, Source
from bayesrun.algebra.terms import add_up, expand
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.continuous import Beta, LogNormal, Normal, Symmetric, Uniform
from bayesrun.distributions.counts import Bernoulli, BetaBinomial, Binomial, NegativeBinomial, Poisson
from bayesrun.distributions.positive import (
    Exponential,
    Gamma,
    GammaLike,
    GeneralisedGamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Pareto,
    Weibull,
)
from bayesrun.distributions.truncation import Truncated, truncate
from bayesrun.distributions.wrappers import Relabelled

# Gives the distribution of an expression, where it has a closed form.
Finder: TypeAlias = Callable[[Expr], Distribution | None]


def _always(test: Expr) -> bool:
    return isinstance(test, Constant) and bool(np.all(test.values == 1))


def _is_zero(x: Expr) -> bool:
    return _always(absolute(x) <= 0)


def transformed(x: Expr, find: Finder, positive: Set[Source]) -> Distribution | None:
    """The distribution of `shift + factor * atom^power`. `find` is asked about the atom, or about its argument."""
    terms = expand(x, x.sources, positive)
    random = [term for term in terms if term.powers]
    if len(random) != 1 or len(random[0].powers) != 1 or random[0].summed:
        return None
    (factor, ((atom, power),), _), shift = random[0], add_up(term.coefficient for term in terms if not term.powers)
    if isinstance(atom, Apply) and atom.operation in ("exp", "log", "abs"):
        d = (inner := find(atom.children[0])) and _through(atom.operation, inner)
    else:
        d = find(atom) if atom is not x or not isinstance(x, Apply) else None
    d = d if d is None or power == 1 else _raised(d, power)
    return d if d is None or (factor is ONE and shift is ZERO) else _moved(d, factor, shift)


def _through(function: str, d: Distribution) -> Distribution | None:
    match function, d:
        case "exp", Normal():
            return LogNormal(meanlog=d["mean"], sdlog=d["sd"])
        case "exp", Exponential():
            return Pareto(shape=d["rate"], scale=1.0)
        case "log", LogNormal():
            return Normal(mean=d["meanlog"], sd=d["sdlog"])
        case "abs", Normal() if _is_zero(d["mean"]):
            return HalfNormal(sd=d["sd"])
    return None


def _as_gamma(d: Distribution | None) -> tuple[Expr, Expr, float] | None:
    """The shape, the rate and the power for which X^power is Gamma."""
    if isinstance(d, GammaLike):
        shape, rate = map(lift, d.gamma(*d.standard))
        return shape, rate, d.power
    if isinstance(d, HalfNormal):
        return lift(0.5), 0.5 / d["sd"] ** 2, 2.0
    return None


def _from_gamma(shape: Expr, rate: Expr, power: float) -> Distribution:
    if power == 1:
        return Gamma(shape=shape, rate=rate)
    return (
        InverseGamma(shape=shape, scale=rate) if power == -1 else GeneralisedGamma(shape=shape, rate=rate, power=power)
    )


def _raised(d: Distribution, power: float) -> Distribution | None:
    if isinstance(d, LogNormal):
        return LogNormal(meanlog=d["meanlog"] * power, sdlog=d["sdlog"] * abs(power))
    gamma = _as_gamma(_through("abs", d) if isinstance(d, Normal) and power % 2 == 0 else d)
    return gamma and _from_gamma(gamma[0], gamma[1], gamma[2] / power)


def _moved(d: Distribution, factor: Expr, shift: Expr) -> Distribution | None:
    rising = _always(factor > 0)
    if not rising and not _always(factor < 0):
        return None
    order = 1 if rising else -1
    match d:
        case Symmetric():
            *_, location, scale = d.signature.standard
            changed = {location: d[location] * factor + shift, scale: d[scale] * absolute(factor)}
            return type(d)(**(d.parameters | changed))
        case Uniform():
            lower, upper = (d["lower"] * factor + shift, d["upper"] * factor + shift)[::order]
            return Uniform(lower=lower, upper=upper)
        case Truncated() if inner := _moved(d.inner, factor, shift):
            return truncate(inner, *(d.lower * factor + shift, d.upper * factor + shift)[::order])
        case Beta() if _is_zero(factor + 1) and _is_zero(shift - 1):
            return Beta(a=d["b"], b=d["a"])
    return _scaled(d, factor) if rising and _is_zero(shift) else None


def _scaled(d: Distribution, factor: Expr) -> Distribution | None:
    match d:
        case Exponential():
            return Exponential(rate=d["rate"] / factor)
        case LogNormal():
            return LogNormal(meanlog=d["meanlog"] + log(factor), sdlog=d["sdlog"])
        case HalfNormal() | HalfCauchy() | Weibull() | Pareto():
            scale = d.signature.standard[-1]
            return type(d)(**(d.parameters | {scale: d[scale] * factor}))
    gamma = _as_gamma(d)
    return gamma and _from_gamma(gamma[0], gamma[1] / factor ** gamma[2], gamma[2])


def student_mixing(scale: Distribution | None) -> tuple[Expr, Expr] | None:
    """The degrees of freedom and the scale of a Normal, if this law of its variance makes it a Student t."""
    gamma = _as_gamma(scale)
    return (2 * gamma[0], sqrt(gamma[1] / gamma[0])) if gamma and gamma[2] == -1 else None


def summed(parts: Sequence[tuple[Distribution, Expr, Axis]]) -> Distribution | None:
    """The sum of independent numbers, each times a weight, that lie along some axes."""
    if all(isinstance(d, Poisson) and _is_zero(weight - 1) for d, weight, _ in parts):
        return Poisson(rate=add_up(total(d["rate"], axis) for d, _, axis in parts if isinstance(d, Poisson)))
    shape, rates = lift(0), set[float]()
    for d, weight, axis in parts:
        if (gamma := _as_gamma(d)) is None or gamma[2] != 1 or not isinstance(rate := gamma[1] / weight, Constant):
            return None
        shape, rates = shape + total(gamma[0], axis), rates | set(rate.values.ravel().tolist())
    return Gamma(shape=shape, rate=min(rates)) if 0 < max(rates) < min(rates) * (1 + 1e-14) else None


def compounded(d: Distribution, find: Finder) -> Distribution | None:
    """A distribution with its one random argument integrated out."""
    match d:
        case Relabelled() if inner := compounded(d.inner, find):
            return Relabelled(inner, d.values)
        case Poisson() if (gamma := _as_gamma(find(d["rate"]))) and gamma[2] == 1:
            return NegativeBinomial(mean=gamma[0] / gamma[1], dispersion=gamma[0])
        case Bernoulli() if isinstance(chance := find(d["p"]), Beta):
            return Bernoulli(p=chance["a"] / (chance["a"] + chance["b"]))
        case Bernoulli() if d.link[0] == "probit" and isinstance(score := find(d.link[1]), Normal):
            return Bernoulli(probit=score["mean"] / sqrt(1 + score["var"]))
        case Binomial() if not d["n"].sources and isinstance(chance := find(d["p"]), Beta):
            return BetaBinomial(n=d["n"], a=chance["a"], b=chance["b"])
        case Binomial() if not d["p"].sources and isinstance(trials := find(d["n"]), Poisson):
            return Poisson(rate=trials["rate"] * d["p"])
        case LogNormal() if not d["sdlog"].sources and isinstance(centre := find(d["meanlog"]), Normal):
            return LogNormal(meanlog=centre["mean"], varlog=centre["var"] + d["sdlog"] ** 2)
    return None
