"""The terms of a problem's log density, each with a wall around the values that it allows."""

from __future__ import annotations

import math
from collections.abc import Callable, Set
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.build import ZERO, lift, weigh, where
from bayesrun.algebra.graph import Axis, Constant, Expr, Reduce
from bayesrun.algebra.rewrite import transform
from bayesrun.backends.sampling.nuts.trajectory import OUTSIDE
from bayesrun.errors import Span
from bayesrun.model.laws import Law, Potential, Problem
from bayesrun.model.ranges import misused
from bayesrun.model.repeats import counted

Rewrite = Callable[[Expr], Expr]


class Term(NamedTuple):
    """`write(rewrite, free)` gives the log density of each row once `rewrite`, which may bring in `free` axes, has been
    applied to `inputs`. Rewriting first lets a matrix be factored once for each state, not once for each row."""

    plate: Axis
    inputs: tuple[Expr, ...]
    write: Callable[[Rewrite, Set[Axis]], Expr]
    span: Span | None


def of_law(law: Law, guarded: bool, weightless: bool = False) -> Term:
    """A `guarded` value may lie outside the support. A `weightless` law gives only its support."""
    if found := counted(law):
        short, counts = found
        each = _of_rows(short, guarded, weightless)
        return each._replace(write=lambda rewrite, free: weigh(counts, each.write(rewrite, free)))
    return _of_rows(law, guarded, weightless)


def _of_rows(law: Law, guarded: bool, weightless: bool) -> Term:
    def write(rewrite: Rewrite, free: Set[Axis]) -> Expr:
        own = law.map(rewrite)
        distribution = own.distribution
        wall = misused(distribution, {law.plate, *free})
        if own.summary is not None:
            return _walled(wall, own.log_density())
        if guarded:
            wall = wall | distribution.outside(own.value)
        if weightless:
            return _walled(wall, ZERO)
        as_index = guarded and distribution.discrete
        return _walled(wall, (distribution.guarded_log_density if as_index else distribution.log_density)(own.value))

    return Term(law.plate, (law.value.expr, *law.distribution.expressions()), write, law.span)


def lawless(problem: Problem) -> list[Term]:
    """Those of its potentials and conditions."""
    walls = (of_expression(Axis(1), where(condition, 0, OUTSIDE), None) for condition in problem.conditions)
    return [*map(_of_potential, problem.potentials), *walls]


def _of_potential(potential: Potential) -> Term:
    def finite(node: Expr) -> Expr | None:
        forbids = isinstance(node, Constant) and not node.axes and float(node) == -math.inf
        return lift(OUTSIDE) if forbids else None

    plate, expr = potential.plate, transform(potential.term, finite)
    if plate.size == 1 and isinstance(expr, Reduce) and expr.operation == "sum" and not expr.axes:
        plate, expr = expr.axis, expr.body
    return of_expression(plate, expr, potential.span)


def of_expression(plate: Axis, expr: Expr, span: Span | None) -> Term:
    return Term(plate, (expr,), lambda rewrite, _: rewrite(expr), span)


def settled(log_density: Expr) -> Expr:
    """However many walls are crossed, the sampler is told by the one value `OUTSIDE`."""
    return where((log_density <= OUTSIDE) & (log_density > -math.inf), OUTSIDE, log_density)


def _walled(wall: Expr, log_density: Expr) -> Expr:
    return where(wall, OUTSIDE if wall.sources else -np.inf, log_density)
