"""Continuous hidden variables as discrete ones on a grid, so that summing them out is the trapezium rule."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.graph import Array, Expr, Source
from bayesrun.algebra.rewrite import Replacement, substitute
from bayesrun.backends.sampling.space.blocks import block_of
from bayesrun.backends.sampling.space.bounds import conjuncts, limits_of
from bayesrun.distributions.counts import DiscreteUniform
from bayesrun.errors import Declined
from bayesrun.model.laws import Law, Potential, Problem
from bayesrun.model.variables import RandomVariable

_REACH = 4.5  # the grid is even in asinh of the free coordinate, and so ends at 45


def hidden_laws(problem: Problem) -> list[Law]:
    unknown = (law for law in problem.laws if law.variable and law.variable.role != "prior")
    return [law for law in unknown if not law.distribution.discrete]


def on_grids(problem: Problem, points: int) -> Problem:
    while hidden := hidden_laws(problem):
        problem = _on_grid(problem, hidden[-1], points)
    return problem


def _only_bounds(condition: Expr, law: Law) -> bool:
    """Whether a grid keeps within a condition, which can then go, rather than tie the law's rows together."""
    if condition.sources != {law.variable} or any(end.sources for end in law.distribution.support[1:]):
        return False
    limits = limits_of(Problem((law,), conditions=(condition,)), frozenset())
    return sum(map(len, limits.values())) == len(list(conjuncts(condition)))


def _on_grid(problem: Problem, law: Law, points: int) -> Problem:
    (variable,) = law.variables
    if law.value.dims or variable in law.parents or sum(variable in other.variables for other in problem.laws) > 1:
        message = f"the elements of `{law.name}` depend on each other, and cannot be integrated out"
        raise Declined(message, law.span, "declare it with `prior` to maximise over it too, or ask for `posterior()`")
    block = block_of(law, "adapted", frozenset(), limits_of(problem, {v for v in problem.variables if v.finite}), {})
    problem = problem._replace(conditions=tuple(own for own in problem.conditions if not _only_bounds(own, law)))
    index = RandomVariable(law.name, (range(law.plate.size),), span=law.span)
    step = 2 * _REACH / (points - 1)
    grid = np.linspace(-_REACH, _REACH, points)
    readers: dict[Source, Callable[[Expr], Expr]] = {
        block.free: lambda row: b.lookup(np.sinh(grid), b.take(index, row))
    }
    readers |= {tuning: lambda _: b.ZERO for tuning in (block.centring.tuning if block.centring else ())}
    value, log_weight = map(Replacement(readers), block.mapped)
    own = b.elements(index, [law.plate])
    log_weight += b.lookup(np.log(np.cosh(grid) * step * points), own)
    if not block.complete:
        log_weight += law.distribution.log_density(Array(value))

    uniform = Law(law.name, law.plate, Array(own), DiscreteUniform(lower=0.0, upper=points - 1.0), law.span)
    rewrite = Replacement({variable: lambda position: substitute(value, {law.plate: law.row_of(position)})})
    problem = problem._replace(laws=tuple(uniform if other is law else other for other in problem.laws)).map(rewrite)
    weights = Potential(law.plate, b.where(log_weight < math.inf, log_weight, -1e10), law.span)
    return problem._replace(potentials=(*problem.potentials, weights))
