"""The families by name, and how a call in a model becomes a checked distribution."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

from bayesrun.algebra.graph import Array, Constant

# Importing a module lists its families.
from bayesrun.distributions import categorical, continuous, counts, improper, joint, multivariate, positive  # noqa: F401
from bayesrun.distributions.base import INFINITY, NEVER, Distribution
from bayesrun.distributions.family import FAMILIES, Family, Univariate, check_bounds
from bayesrun.distributions.signature import Parameter
from bayesrun.distributions.truncation import Truncated
from bayesrun.errors import ModelError, did_you_mean

__all__ = ["FAMILIES", "bind", "make"]


def _family(name: str) -> type[Family]:
    if name not in FAMILIES:
        raise ModelError(f"there is no distribution `{name}`", hint=did_you_mean(name, FAMILIES))
    return FAMILIES[name]


def _truncation(family: type[Family]) -> tuple[str, ...]:
    """The names that bound a family, unless it has arguments of its own by those names."""
    takes_bounds = issubclass(family, Univariate) and "lower" not in family.signature.parameters
    return ("lower", "upper") if takes_bounds else ()


def bind(name: str, positional: int, named: Sequence[str]) -> Sequence[Parameter]:
    """The parameter that each argument of a call stands for, positional ones first."""
    return _bound(name, positional, tuple(named))


@lru_cache(256)
def _bound(name: str, positional: int, named: tuple[str, ...]) -> Sequence[Parameter]:
    family = _family(name)
    return family.signature.bind(name, positional, named, _truncation(family))


def make(name: str, arguments: Mapping[str, Array]) -> Distribution:
    """A distribution from the arguments that `bind` named, with their shapes and known values checked."""
    family = _family(name)
    parameters = bind(name, 0, list(arguments))
    given = {parameter.name: parameter.checked(name, arguments[parameter.name]) for parameter in parameters}
    bounds = {key: given.pop(key).expr for key in _truncation(family) if key in given}
    distribution = family(**given)
    distribution.check()
    if not bounds:
        return distribution
    assert isinstance(distribution, Univariate)
    lower, upper = bounds.get("lower", NEVER), bounds.get("upper", INFINITY)
    check_bounds(name, lower, upper, apart=not distribution.discrete)
    truncated = distribution.truncated(lower, upper)
    if isinstance(truncated, Truncated):
        _, least, most = truncated.support
        empty = least > most if truncated.discrete else least >= most
        if not truncated.sources:
            empty = truncated.log_normaliser <= -math.inf
        if isinstance(empty, Constant) and empty.values.any():
            raise ModelError(f"the bounds leave `{name}` no possible values", hint="widen `lower` and `upper`")
    return truncated
