"""Distributions that take each value from one of several others."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from bayesrun.algebra.arrays import element, stack
from bayesrun.algebra.build import absolute, equal, lift, log, logaddexp, minimum, number, select, weigh, where
from bayesrun.algebra.evaluate import Values
from bayesrun.algebra.graph import Array, Axis, Expr
from bayesrun.algebra.operations import Floats
from bayesrun.distributions.base import (
    INFINITY,
    NEVER,
    Distribution,
    Requirement,
    Support,
    Tail,
    either,
    larger,
    numbers,
    smaller,
)
from bayesrun.distributions.categorical import pick
from bayesrun.distributions.counts import DiscreteUniform
from bayesrun.distributions.signature import PROBABILITY, SIMPLEX
from bayesrun.errors import ModelError

Rewrite = Callable[[Expr], Expr]


def _common_kind(name: str, parts: Sequence[Distribution]) -> Any:
    if len({part.shape for part in parts}) > 1:
        raise ModelError(f"the distributions in {name} differ in shape")
    kinds = {part.support.kind for part in parts}
    if len(kinds) > 1 and parts[0].shape:
        raise ModelError(f"the distributions in {name} describe different kinds of value")
    return kinds.pop() if len(kinds) == 1 else "mixed"


def _arguments(parts: Iterable[Distribution]) -> tuple[Expr, ...]:
    return tuple(expr for part in parts for expr in part.expressions())


def _draw_chosen(parts: Sequence[Distribution], chosen: Any, *request: Any) -> Floats:
    _, _, batch, plate = request
    result = np.full((batch, plate.size, *parts[0].shape), np.nan)
    for position, part in enumerate(parts):
        if (wanted := np.broadcast_to(chosen == position, (batch, plate.size))).any():
            result[wanted] = part.draw(*request)[wanted]
    return result


def _atom(distribution: Distribution, value: Array) -> Expr:
    """Whether the value has a probability of its own, beside which any density counts for nothing."""
    if distribution.support.kind == "mixed":
        return either(_atom(part, value) for part in distribution.parts()) & ~distribution.outside(value)
    return ~distribution.outside(value) if distribution.discrete else lift(0)


def _among(parts: Sequence[Distribution], part: Distribution, value: Array) -> Expr:
    """The log density of one of several alternatives, some of which have atoms."""
    outweighed = either(_atom(other, value) for other in parts) & ~_atom(part, value)
    return where(outweighed, NEVER, part.guarded_log_density(value))


def one_number(name: str, inner: Distribution) -> None:
    if inner.shape:
        raise ModelError(f"`{name}` needs a distribution of one number, but `{inner.name}` describes several")


class Mixture(Distribution):
    """Each row comes from a component drawn for it by `weights`."""

    name = "Mixture"

    def __init__(self, weights: Array, components: Sequence[Distribution]) -> None:
        self.weights = SIMPLEX._replace(name="weights").checked(self.name, weights)
        if weights.shape != (len(components),):
            raise ModelError(f"`Mixture` has {weights.shape[0]} weights for {len(components)} distributions")
        if improper := [component.name for component in components if not component.proper]:
            raise ModelError(f"`{self.name}` cannot hold `{improper[0]}`, which is improper")
        self.components = tuple(component.normalised() for component in components)
        self._kind, self.shape = _common_kind(f"`{self.name}`", components), components[0].shape

    @cached_property
    def support(self) -> Support:
        _, lowers, uppers = zip(*(component.support for component in self.components), strict=True)
        return Support(self._kind, reduce(smaller, lowers), reduce(larger, uppers))

    @cached_property
    def shares(self) -> list[Expr]:
        """The weight of each component."""
        return [element(self.weights, position) for position in range(len(self.components))]

    def parts(self) -> tuple[Distribution, ...]:
        return self.components

    def expressions(self) -> tuple[Expr, ...]:
        return (self.weights.expr, *_arguments(self.components))

    def map(self, rewrite: Rewrite) -> Distribution:
        weights = Array(rewrite(self.weights.expr), self.weights.dims)
        return Mixture(weights, [component.map(rewrite) for component in self.components])

    def requirements(self) -> Iterator[Requirement]:
        yield Requirement("weights", self.weights.expr, 0, 1)
        yield from super().requirements()

    def _log_average(self, term: Callable[[Distribution], Expr]) -> Expr:
        terms = [log(share) + term(part) for share, part in zip(self.shares, self.components, strict=True)]
        return reduce(logaddexp, terms)

    def log_density(self, value: Array) -> Expr:
        def term(part: Distribution) -> Expr:
            return part.log_density(value) if part.support == self.support else part.guarded_log_density(value)

        if self._kind != "mixed":
            return self._log_average(term)
        return self._log_average(lambda part: _among(self.components, part, value))

    def outside(self, value: Array, provably: bool = False) -> Expr:
        return reduce(Expr.__and__, (component.outside(value, provably) for component in self.components))

    def log_cdf(self, x: Expr) -> Expr:
        return minimum(self._log_average(lambda part: part.log_cdf(x)), 0)

    def log_survival(self, x: Expr) -> Expr:
        return minimum(self._log_average(lambda part: part.log_survival(x)), 0)

    def log_mass(self, lower: Expr, upper: Expr) -> Expr:
        return minimum(self._log_average(lambda part: part.log_mass(lower, upper)), 0)

    def moments(self) -> tuple[Expr, Expr] | None:
        known = [moments for component in self.components if (moments := component.moments()) is not None]
        return mixed_moments(self.shares, known) if len(known) == len(self.components) else None

    def tails(self) -> tuple[Tail, Tail]:
        return self._heaviest(0), self._heaviest(1)

    def _heaviest(self, side: int) -> Tail:
        power: Expr = INFINITY
        rate: Expr = INFINITY
        for share, component in zip(self.shares, self.components, strict=True):
            own = component.tails()[side]
            reaches = (share > 0) & equal(component.support[1 + side], self.support[1 + side])
            heavier = reaches & ((own.power < power) | (equal(own.power, power) & (own.rate < rate)))
            power, rate = where(heavier, own.power, power), where(heavier, own.rate, rate)
        return Tail(power, rate)

    def draw(self, rng: np.random.Generator, values: Values, batch: int, plate: Axis) -> Floats:
        weights = numbers(self.weights, values, plate)
        chosen = np.where((weights >= 0).all(-1), pick(rng, (batch, plate.size), weights), -1)
        return _draw_chosen(self.components, chosen, rng, values, batch, plate)


def mixed_moments(shares: Sequence[Expr], moments: Sequence[tuple[Expr, Expr]]) -> tuple[Expr, Expr]:
    """The mean and variance of a mixture, from those of its components."""
    pairs = list(zip(shares, moments, strict=True))
    mean = sum((weigh(share, centre) for share, (centre, _) in pairs), start=lift(0))
    variance = sum((weigh(share, spread + (centre - mean) ** 2) for share, (centre, spread) in pairs), start=lift(0))
    return mean, where(absolute(mean) < math.inf, variance, absolute(mean))


class ZeroInflated(Mixture):
    name = "ZeroInflated"

    def __init__(self, p_zero: Expr, inner: Distribution) -> None:
        one_number(self.name, inner)
        PROBABILITY._replace(name="p_zero").checked(self.name, Array(p_zero))
        self.p_zero, self.inner = p_zero, inner
        super().__init__(stack([Array(p_zero), Array(1 - p_zero)]), [DiscreteUniform(lower=0, upper=0), inner])

    def map(self, rewrite: Rewrite) -> Distribution:
        return ZeroInflated(rewrite(self.p_zero), self.inner.map(rewrite))

    def requirements(self) -> Iterator[Requirement]:
        yield Requirement("p_zero", self.p_zero, 0, 1)
        yield from self.inner.requirements()


class Choice(Distribution):
    """`options[index]`, counted from 0."""

    name = "Choice"

    def __init__(self, index: Expr, options: Sequence[Distribution]) -> None:
        self.index, self.options = index, tuple(options)
        self._kind, self.shape = _common_kind("this table", options), options[0].shape
        self.proper = all(option.proper for option in options)

    def _each(self, term: Callable[[Distribution], Expr]) -> Expr:
        return select(self.index, map(term, self.options))

    @cached_property
    def support(self) -> Support:
        return Support(self._kind, self._each(lambda d: d.support.lower), self._each(lambda d: d.support.upper))

    def parts(self) -> tuple[Distribution, ...]:
        return self.options

    def expressions(self) -> tuple[Expr, ...]:
        return (self.index, *_arguments(self.options))

    def map(self, rewrite: Rewrite) -> Distribution:
        index = rewrite(self.index)
        if (position := number(index)) is not None and 0 <= position < len(self.options):
            return self.options[int(position)].map(rewrite)
        return Choice(index, [option.map(rewrite) for option in self.options])

    def log_density(self, value: Array) -> Expr:
        if self._kind == "mixed" and self.index.sources:
            return self._each(lambda option: _among(self.options, option, value))
        alike = len({option.support for option in self.options}) == 1
        return self._each(lambda option: option.log_density(value) if alike else option.guarded_log_density(value))

    def outside(self, value: Array, provably: bool = False) -> Expr:
        tests = [option.outside(value, provably) for option in self.options]
        return reduce(Expr.__and__, tests) if provably and self.index.sources else select(self.index, tests)

    def log_cdf(self, x: Expr) -> Expr:
        return self._each(lambda option: option.log_cdf(x))

    def log_survival(self, x: Expr) -> Expr:
        return self._each(lambda option: option.log_survival(x))

    def log_mass(self, lower: Expr, upper: Expr) -> Expr:
        return self._each(lambda option: option.log_mass(lower, upper))

    def moments(self) -> tuple[Expr, Expr] | None:
        known = [moments for option in self.options if (moments := option.moments()) is not None]
        if len(known) < len(self.options):
            return None
        return select(self.index, (mean for mean, _ in known)), select(self.index, (spread for _, spread in known))

    def tails(self) -> tuple[Tail, Tail]:
        left, right = (
            Tail(select(self.index, (end.power for end in ends)), select(self.index, (end.rate for end in ends)))
            for ends in zip(*(option.tails() for option in self.options), strict=True)
        )
        return left, right

    def draw(self, rng: np.random.Generator, values: Values, batch: int, plate: Axis) -> Floats:
        return _draw_chosen(self.options, numbers(Array(self.index), values, plate), rng, values, batch, plate)
