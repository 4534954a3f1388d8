"""Densities that need not integrate to 1. They keep their own bounds, since truncation never normalises them."""

from __future__ import annotations

import numpy as np

from bayesrun.algebra.build import ONE, ZERO, equal, log, weigh, where
from bayesrun.algebra.evaluate import Values
from bayesrun.algebra.graph import Array, Axis, Constant, Expr
from bayesrun.algebra.operations import Floats
from bayesrun.distributions.base import EDGE, INFINITY, NEVER, Distribution, Support, Tail, larger, smaller, tail
from bayesrun.distributions.continuous import Beta, Uniform
from bayesrun.distributions.family import Between
from bayesrun.distributions.signature import BOUND, REAL, Role, Signature
from bayesrun.distributions.truncation import truncate
from bayesrun.errors import Declined

_BOUNDS = "; lower, upper", "; lower", "; upper", ""


def _finite(expr: Expr) -> bool:
    return not isinstance(expr, Constant) or bool(np.isfinite(expr.values).all())


class Unnormalised(Between):
    @property
    def arbitrary_scale(self) -> bool:
        return True

    def derive(self, name: str) -> Expr:
        return {"lower": NEVER, "upper": INFINITY}[name]

    def truncated(self, lower: Expr, upper: Expr) -> Distribution:
        bounds = {"lower": larger(self["lower"], lower), "upper": smaller(self["upper"], upper)}
        return type(self)(**{**self.arguments, **bounds})

    def log_total(self) -> Expr:
        anywhere = Array(ONE)
        return self.log_density(anywhere) - self.normalised().log_density(anywhere) if self.proper else ZERO

    def _normalised(self) -> Distribution:
        if not self.proper:
            raise Declined(f"`{self.name}` is improper, so it gives no probabilities")
        return self.normalised()

    def log_cdf(self, x: Expr) -> Expr:
        return self._normalised().log_cdf(x)

    def log_survival(self, x: Expr) -> Expr:
        return self._normalised().log_survival(x)

    def draw(self, rng: np.random.Generator, values: Values, batch: int, plate: Axis) -> Floats:
        return self._normalised().draw(rng, values, batch, plate)


class Flat(Unnormalised):
    signature = Signature(*_BOUNDS, lower=BOUND, upper=BOUND)

    @property
    def proper(self) -> bool:  # type: ignore[override]
        return all(map(_finite, self.standard))

    @property
    def normal(self) -> bool:
        """Without bounds it is the limit of ever wider Normals."""
        return self["lower"] is NEVER and self["upper"] is INFINITY

    def density(self, x: Expr) -> Expr:
        return ZERO

    def normalised(self) -> Distribution:
        return Uniform(**self.parameters) if self.proper else self

    def tails(self) -> tuple[Tail, Tail]:
        return tail(0, 1 if _finite(self["lower"]) else -1), tail(0, 1 if _finite(self["upper"]) else -1)


class PowerLaw(Unnormalised, listed=False):
    """x^power, for positive x."""

    signature = Signature("power; lower, upper", power=REAL, lower=BOUND, upper=BOUND)

    @property
    def support(self) -> Support:
        return Support("real", larger(self["lower"], ZERO), self["upper"])

    @property
    def proper(self) -> bool:  # type: ignore[override]
        return all(not isinstance(end.rate, Constant) or (end.rate.values > 0).all() for end in self.tails())

    def density(self, x: Expr) -> Expr:
        return weigh(self["power"], log(x))

    def normalised(self) -> Distribution:
        arguments = {**self.arguments, "lower": self.support.lower}
        return NormalisedPowerLaw(**arguments) if self.proper else self

    def tails(self) -> tuple[Tail, Tail]:
        order = self["power"] + 1
        return tail(0, where(self["lower"] > 0, 1, order)), EDGE if _finite(self["upper"]) else tail(0, -order)


class NormalisedPowerLaw(Between, listed=False):
    signature = PowerLaw.signature

    def _log_area(self, low: Expr, high: Expr) -> Expr:
        order = self["power"] + 1
        return log(where(equal(order, 0), log(high / low), (high**order - low**order) / order))

    def density(self, x: Expr) -> Expr:
        return weigh(self["power"], log(x)) - self._log_area(*self.standard[1:])

    def lower_tail(self, x: Expr) -> Expr:
        return self._log_area(self["lower"], x) - self._log_area(*self.standard[1:])

    def upper_tail(self, x: Expr) -> Expr:
        return self._log_area(x, self["upper"]) - self._log_area(*self.standard[1:])

    def mode(self) -> Expr:
        return where(self["power"] > 0, self["upper"], self["lower"])

    def tails(self) -> tuple[Tail, Tail]:
        return PowerLaw(**self.arguments).tails()

    def draw(self, rng: np.random.Generator, values: Values, batch: int, plate: Axis) -> Floats:
        return self.quantile(-rng.standard_exponential((batch, plate.size)), values, plate)


class Jeffreys(Unnormalised):
    """Stands for the prior that suits the part that its variable plays in the likelihood."""

    signature = Flat.signature
    proper = False

    def resolve(self, role: Role) -> Distribution:
        lower, upper = self.standard
        if role == "location":
            return Flat(lower=lower, upper=upper)
        if role == "probability":
            return truncate(Beta(a=0.5, b=0.5), lower, upper)
        return PowerLaw(power=-1.0 if role == "scale" else -0.5, lower=lower, upper=upper)

    def density(self, x: Expr) -> Expr:
        raise Declined("no likelihood shows what `Jeffreys()` should be")
