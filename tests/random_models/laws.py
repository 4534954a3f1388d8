"""Distributions, as source text and as SciPy has them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from random_models.cases import Unsure, between, literal, pick, rounded
from random_models.worlds import Line, Quantity
from scipy import stats


class Family(NamedTuple):
    """`roles` say what each parameter is. `arguments` turns them into SciPy's."""

    roles: str
    spellings: str
    scipy: Any
    arguments: Callable = lambda *parameters: parameters


_CHANCE = "«{0}¦logit = logit({0})¦probit = probit({0})»"
FAMILIES = {
    "Normal": Family("location scale", "{0}, «sd = {1}¦var = ({1})^2¦precision = 1 / ({1})^2»", stats.norm),
    "StudentT": Family("df location scale", "«{0}, {1}¦loc = {1}, df = {0}», scale = {2}", stats.t),
    "Cauchy": Family("location scale", "{0}, scale = {1}", stats.cauchy),
    "Laplace": Family("location scale", "{0}, scale = {1}", stats.laplace),
    "Logistic": Family("location scale", "{0}, scale = {1}", stats.logistic),
    "LogNormal": Family(
        "log spread", "{0}, «sdlog = {1}¦varlog = ({1})^2»", stats.lognorm, lambda m, s: (s, 0, np.exp(m))
    ),
    "HalfNormal": Family("scale", "sd = {0}", stats.halfnorm, lambda s: (0, s)),
    "HalfCauchy": Family("scale", "scale = {0}", stats.halfcauchy, lambda s: (0, s)),
    "Exponential": Family("rate", "«rate = {0}¦scale = 1 / ({0})»", stats.expon, lambda r: (0, 1 / r)),
    "Gamma": Family("shape rate", "{0}, «rate = {1}¦scale = 1 / ({1})»", stats.gamma, lambda a, r: (a, 0, 1 / r)),
    "InverseGamma": Family("shape scale", "{0}, scale = {1}", stats.invgamma, lambda a, s: (a, 0, s)),
    "Weibull": Family("shape scale", "{0}, scale = {1}", stats.weibull_min, lambda a, s: (a, 0, s)),
    "Pareto": Family("shape fixed", "{0}, scale = {1}", stats.pareto, lambda a, s: (a, 0, s)),
    "ChiSquared": Family("df", "{0}", stats.chi2),
    "Beta": Family("shape shape", "«{0}, {1}¦mean = ({0}) / ({0} + {1}), count = {0} + {1}»", stats.beta),
    "Uniform": Family("", "«{0}, {1}¦upper = {1}, lower = {0}»", stats.uniform, lambda a, b: (a, b - a)),
    "Bernoulli": Family("chance", _CHANCE, stats.bernoulli),
    "Binomial": Family("trials chance", "{0}, " + _CHANCE.replace("0", "1"), stats.binom),
    "BetaBinomial": Family("few shape shape", "{0}, {1}, {2}", stats.betabinom),
    "Poisson": Family("mean", "«{0}¦log_rate = log({0})»", stats.poisson),
    "Geometric": Family("chance", "{0}", stats.geom, lambda p: (p, -1)),
    "NegativeBinomial": Family(
        "shape chance", "«r = {0}, p = {1}¦mean = ({0}) * (1 - {1}) / ({1}), dispersion = {0}»", stats.nbinom
    ),
}


class Law(NamedTuple):
    """A family with parameters that are numbers, or arrays over worlds, and perhaps bounds."""

    name: str
    parameters: tuple
    lower: float = -np.inf
    upper: float = np.inf

    @property
    def discrete(self):
        return isinstance(FAMILIES[self.name].scipy, stats.rv_discrete)

    @property
    def truncated(self):
        return np.isfinite([self.lower, self.upper]).any()

    def call(self, function, *arguments, **options):
        family = FAMILIES[self.name]
        return getattr(family.scipy, function)(*arguments, *family.arguments(*self.parameters), **options)

    def text(self, parameters=None):
        spelled = FAMILIES[self.name].spellings.format(*parameters or map(literal, self.parameters))
        bounds = [
            f", {end} = {literal(x)}" for end, x in (("lower", self.lower), ("upper", self.upper)) if abs(x) < np.inf
        ]
        return f"{self.name}({spelled}{''.join(bounds)})"

    def mass(self, low, high):
        """Of the values above `low` and up to `high`, before truncation."""
        below = self.call("cdf", low)
        return np.where(below < 0.5, self.call("cdf", high) - below, self.call("sf", low) - self.call("sf", high))

    def log_density(self, x):
        own = self.call("logpmf" if self.discrete else "logpdf", x)
        if not self.truncated:
            return own
        inside = (x >= self.lower) & (x <= self.upper)
        return np.where(inside, own - np.log(self.mass(self.lower - self.discrete, self.upper)), -np.inf)

    def cdf(self, x):
        low = self.lower - self.discrete
        return self.mass(low, np.clip(x, low, self.upper)) / self.mass(low, self.upper)

    def draw(self, rng, count):
        low, high = self.call("cdf", [self.lower - self.discrete, self.upper])
        return self.call("ppf", low + (high - low) * rng.uniform(0.001, 0.999, count))

    def cut_short(self, rng):
        """Truncated on one side or both."""
        low, high = self.call("ppf", [rng.uniform(0.02, 0.45), rng.uniform(0.55, 0.98)])
        if self.name == "Uniform" or low == high:
            return self
        low, high = pick(rng, [(low, np.inf), (-np.inf, high), (low, high)])
        return self._replace(lower=max(rounded(low, 9), self.lower), upper=min(rounded(high, 9), self.upper))

    def line(self, kinks=()):
        low, high = self.call("support")
        kinks = (*kinks, self.parameters[0]) if self.name == "Laplace" else kinks
        line = Line(max(low, self.lower), min(high, self.upper), kinks=tuple(kinks))
        ends = self.call("cdf", [self.lower, self.upper])
        first, middle, last = map(line.free, self.call("ppf", np.interp([0.25, 0.5, 0.75], [0, 1], ends)))
        if not 0 < abs(last - first) < np.inf:
            raise Unsure
        return line._replace(centre=middle, width=abs(last - first))

    def quantity(self, text, cuts):
        """A new draw. SciPy has no moments for a truncated one."""
        mean, variance = (np.nan, np.nan) if self.truncated else self.call("stats")
        return Quantity(text, mean, variance, self.cdf, cuts, continuous=False)


def typical(rng, role, unit, origin):
    """A value for a parameter."""
    if role == "location":
        return origin + rounded(unit * rng.normal())
    if role == "log":
        return rounded(np.log(unit) + rng.normal())
    if role in ("trials", "few"):
        return pick(rng, [3, 12] if role == "few" else [3, 12, 200, 50_000])
    if role == "chance":
        return pick(rng, [rounded(rng.uniform(0.05, 0.95))] * 3 + [between(rng, 1e-3, 0.1)])
    low, high = {"shape": (0.8, 20), "df": (2, 30), "spread": (0.1, 1.5), "mean": (0.3, 3000)}.get(role, (0.3, 3))
    return rounded(between(rng, low, high) * {"scale": unit, "fixed": unit, "rate": 1 / unit}.get(role, 1))


def any_law(rng, names, unit, origin):
    name = pick(rng, names)
    return Law(name, tuple(typical(rng, role, unit, origin) for role in FAMILIES[name].roles.split()))


def real_prior(rng, value, spread, name=None):
    name = name or pick(rng, ["Normal", "Normal", "StudentT", "Cauchy", "Laplace", "Logistic", "Uniform"])
    width = rounded(spread * pick(rng, [between(rng, 0.3, 10), between(rng, 0.3, 10), 1000]))
    centre = value + rounded(min(width, 3 * spread) * rng.normal())
    if name == "Uniform":
        return Law(name, (value - width, value + 2 * width))
    return Law(name, (between(rng, 2, 10), centre, width) if name == "StudentT" else (centre, width))


def positive_prior(rng, value, name=None):
    names = [
        "Gamma",
        "InverseGamma",
        "LogNormal",
        "HalfNormal",
        "HalfCauchy",
        "Exponential",
        "Weibull",
        "Uniform",
        "Normal",
    ]
    name, shape, size = name or pick(rng, names), between(rng, 0.6, 12), rounded(value * between(rng, 0.4, 4))
    parameters = {
        "Gamma": (shape, rounded(shape / size)),
        "InverseGamma": (shape, rounded(shape * size)),
        "LogNormal": (rounded(np.log(size)), between(rng, 0.2, 2)),
        "Exponential": (rounded(1 / size),),
        "Weibull": (between(rng, 0.8, 4), size),
        "Uniform": (0, rounded(5 * size)),
        "Normal": (size, size),
    }
    return Law(name, parameters.get(name, (size,)), lower=0 if name == "Normal" else -np.inf)


def chance_prior(rng):
    return pick(rng, [Law("Uniform", (0, 1)), *[Law("Beta", (between(rng, 0.5, 20), between(rng, 0.8, 20)))] * 3])
