"""Walls that can be made into bounds on a variable, where the sampler never meets them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Set
from typing import NamedTuple

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.affine import affine
from bayesrun.algebra.alignment import align
from bayesrun.algebra.graph import Apply, Constant, Expr, Reduce, Source, ordered, shape_of
from bayesrun.distributions.base import larger, smaller
from bayesrun.distributions.wrappers import Censored
from bayesrun.model.laws import Law, Problem
from bayesrun.model.ranges import range_of


class Limit(NamedTuple):
    """`sign * variable[position] >= bound`, for every combination of their axes."""

    sign: int
    position: Constant
    bound: Expr


def limits_of(problem: Problem, discrete: Set[Source]) -> dict[Source, list[Limit]]:
    """Solve each inequality, such as `y <= theta` or `a + b > 0`, for the last of its variables."""
    first: dict[Source, int] = {}
    last: dict[Source, int] = {}
    for place, law in enumerate(problem.laws):
        for variable in law.variables:
            first.setdefault(variable, place)
            last[variable] = place
    limits = defaultdict(list)
    for gap in _gaps(problem):
        if not gap.sources or not discrete.isdisjoint(gap.sources):
            continue
        latest = max(gap.sources, key=last.__getitem__)
        line = affine(gap, {latest})
        if line is None or len(line.entries) != 1 or any(last[v] >= first[latest] for v in gap.sources - {latest}):
            continue
        _, position, slope, summed = line.entries[0]
        if isinstance(position, Constant) and isinstance(slope, Constant) and not summed:
            for sign in 1, -1:
                if (sign * slope.values > 0).all():
                    limits[latest].append(Limit(sign, position, -line.offset / (sign * slope)))
    return limits


def conjuncts(*conditions: Expr) -> Iterator[Expr]:
    """Tests that must all hold, each for every combination of its axes."""
    for condition in conditions:
        match condition:
            case Apply(operation="and", children=both):
                yield from conjuncts(*both)
            case Apply(operation="neg", children=(Reduce(operation="max", children=(Apply(operation="neg") as own,)),)):
                yield from conjuncts(*own.children)
            case Apply(operation="not", children=(Apply(operation="lt" | "le", children=(small, large)),)):
                yield large <= small
            case _:
                yield condition


def _gaps(problem: Problem) -> Iterator[Expr]:
    """Expressions that must not be negative."""
    for test in conjuncts(*problem.conditions):
        if isinstance(test, Apply) and test.operation in ("lt", "le"):
            yield test.children[1] - test.children[0]
    for law in problem.laws:
        if not law.variables and not law.value.dims and not isinstance(law.distribution, Censored):
            _, lower, upper = law.distribution.support
            yield from (sign * (law.value.expr - end) for sign, end in ((1, lower), (-1, upper)) if end.sources)


def narrowed(law: Law, lower: Expr, upper: Expr, limits: list[Limit]) -> tuple[Expr, Expr]:
    """The bounds of a law of single numbers, within the limits on its variable."""
    assert law.variable is not None
    elements = law.positions
    for sign, position, bound in limits:
        if isinstance(bound, Constant):
            axes = ordered((*position.axes, *bound.axes))
            where, values = (np.broadcast_to(align(c.values, c.axes, axes), shape_of(axes)) for c in (position, bound))
            tightest = np.full(law.variable.size, -np.inf)
            np.fmax.at(tightest, where.astype(np.intp).ravel(), values.ravel())
            rows = tightest[elements]
            bound = Constant(rows[0]) if (rows == rows[0]).all() else Constant(rows, (law.plate,))
        elif position.axes or law.plate.size > 1 or elements[0] != float(position):
            continue
        else:
            bound = b.reduce("max", bound, *bound.axes)
        opposite = upper if sign > 0 else -lower
        # Bounds that move could cross, and leave no values at all.
        if b.number(opposite) == np.inf or not (opposite.sources or bound.sources):
            lower, upper = (larger(lower, bound), upper) if sign > 0 else (lower, smaller(upper, -bound))
    return lower, upper


def hull(lower: Expr, upper: Expr, discrete: Set[Source]) -> tuple[Expr, Expr]:
    """Bounds that hold whatever the discrete unknowns are."""
    return (
        lower if discrete.isdisjoint(lower.sources) else b.lift(range_of(lower).low),
        upper if discrete.isdisjoint(upper.sources) else b.lift(range_of(upper).high),
    )
