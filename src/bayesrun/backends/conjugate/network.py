"""Which factors read which variables."""

from __future__ import annotations

from collections.abc import Sequence

from bayesrun.algebra.graph import Constant, Source
from bayesrun.backends.conjugate.factors import Factor, Setting
from bayesrun.limits import Budget
from bayesrun.model.laws import Problem
from bayesrun.model.variables import RandomVariable


def setting_of(problem: Problem, budget: Budget) -> Setting:
    signed: set[Source] = set()
    discrete: set[Source] = set()
    for law in problem.laws:
        if law.variables:
            lower = law.distribution.support.lower
            if not isinstance(lower, Constant) or (lower.values < 0).any():
                signed.update(law.variables)
            if law.distribution.discrete:
                discrete.update(law.variables)
    positive = frozenset[Source](problem.variables) - signed
    return Setting(positive, frozenset(discrete), budget, bool(problem.conditions))


def factors_of(problem: Problem) -> list[Factor]:
    return [*map(Factor, problem.laws), *map(Factor, problem.potentials)]


def bearing(factors: Sequence[Factor]) -> list[Factor]:
    """The evidence, and the laws of its ancestors. The other laws integrate to one."""
    definers: dict[Source, list[Factor]] = {}
    for factor in factors:
        for variable in factor.defines:
            definers.setdefault(variable, []).append(factor)
    found = [factor for factor in factors if factor.evidence]
    for factor in found:  # the list grows
        found += [parent for source in factor.reads for parent in definers.pop(source, ())]
    seen = set(found)
    return [factor for factor in factors if factor in seen]


def readers_of(factors: Sequence[Factor]) -> dict[RandomVariable, list[Factor]]:
    """In the order in which the variables are defined."""
    readers: dict[RandomVariable, list[Factor]] = {variable: [] for factor in factors for variable in factor.defines}
    for factor in factors:
        for source in factor.reads:
            if isinstance(source, RandomVariable) and source in readers:
                readers[source].append(factor)
    return readers
