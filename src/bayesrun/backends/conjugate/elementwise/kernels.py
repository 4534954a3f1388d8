"""The family that a kernel belongs to, read from the coefficients of its sufficient statistics."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from bayesrun.algebra.build import log, log1p, total, weigh
from bayesrun.algebra.graph import Axis, Expr
from bayesrun.algebra.operations import Floats
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.categorical import Dirichlet
from bayesrun.distributions.continuous import Beta
from bayesrun.distributions.family import log_beta_ratio, log_gamma_ratio
from bayesrun.distributions.positive import Gamma, GeneralisedGamma, InverseGamma, Pareto

# log(x), log(1 - x), or x to a power.
Statistic: TypeAlias = Literal["log", "log1m"] | float


class Hyperparameter(NamedTuple):
    """`(base + c) / divisor`, for the coefficient c of `statistic`. Unless positive, the mass at `end` diverges."""

    name: str
    statistic: Statistic
    base: float
    divisor: float
    end: float


# A hyperparameter in the prior, and what the data add to it.
Change: TypeAlias = tuple[Expr, Expr]


class Kernel(NamedTuple):
    """A family. `make` takes its hyperparameters by name, and `scale` where the family starts at its lower bound.

    Given the dims of a draw and each hyperparameter's change, `log_ratio` is the log of the posterior kernel's integral
    over the prior's, with no cancellation however sure the prior is.
    """

    make: Callable[..., Distribution]
    hyperparameters: tuple[Hyperparameter, ...]
    log_ratio: Callable[..., Expr] | None = None
    upper: float = math.inf


def _beta_ratio(_: tuple[Axis, ...], a: Change, b: Change) -> Expr:
    return log_beta_ratio(a[0], b[0], a[1], b[1])


def _dirichlet_ratio(dims: tuple[Axis, ...], alpha: Change) -> Expr:
    return total(log_gamma_ratio(*alpha), *dims) - log_gamma_ratio(total(alpha[0], *dims), total(alpha[1], *dims))


def _gamma_ratio(_: tuple[Axis, ...], shape: Change, rate: Change) -> Expr:
    return log_gamma_ratio(*shape) - shape[0] * log1p(rate[1] / rate[0]) - weigh(shape[1], log(rate[0] + rate[1]))


BETA = Kernel(Beta, (Hyperparameter("a", "log", 1, 1, 0), Hyperparameter("b", "log1m", 1, 1, 1)), _beta_ratio, 1)
DIRICHLET = Kernel(Dirichlet, (Hyperparameter("alpha", "log", 1, 1, 0),), _dirichlet_ratio, 1)
PARETO = Kernel(Pareto, (Hyperparameter("shape", "log", 1, -1, math.inf),))


def _gamma(power: float) -> Kernel:
    """The family in which x to some power has a Gamma distribution."""
    small, large = (0, math.inf) if power > 0 else (math.inf, 0)
    shape = Hyperparameter("shape", "log", 1, power, small)
    rate = Hyperparameter("scale" if power == -1 else "rate", power, 0, -1, large)
    families: dict[float, Callable[..., Distribution]] = {1: Gamma, -1: InverseGamma}
    return Kernel(families.get(power, partial(GeneralisedGamma, power=power)), (shape, rate), _gamma_ratio)


def recognise(statistics: set[Statistic], lower: Floats, upper: Floats) -> Kernel | None:
    """The family of a number between bounds whose log density is linear in some statistics."""
    powers = [statistic for statistic in statistics if isinstance(statistic, float)]
    if np.any(lower < 0) or len(powers) > 1:
        return None
    if powers:
        return None if "log1m" in statistics else _gamma(powers[0])
    if np.all(upper <= 1) and ("log1m" in statistics or np.any(lower == 0)):
        return BETA
    return None if "log1m" in statistics else PARETO
