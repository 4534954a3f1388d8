"""Read a factor as a sum of sufficient statistics of one variable."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.affine import affine
from bayesrun.algebra.build import ONE, ZERO, absolute, equal, log, total, weigh, where
from bayesrun.algebra.graph import Apply, Axis, Expr, Source, Take, ordered
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.algebra.terms import Term, add_up, release
from bayesrun.backends.conjugate.elementwise.kernels import Statistic
from bayesrun.backends.conjugate.factors import Factor, Setting
from bayesrun.backends.conjugate.rows import gather, is_finite, known, numbers, vanishes
from bayesrun.errors import Declined


class Line(NamedTuple):
    """`offset + slope * variable[position]`."""

    offset: Expr
    slope: Expr
    position: Expr


class Part(NamedTuple):
    """The sum over `axes` of `coefficient` times a statistic of `line`, which is one element except under a square."""

    statistic: Statistic
    coefficient: Expr
    line: Line
    axes: tuple[Axis, ...]

    @property
    def plain(self) -> bool:
        return self.line.offset is ZERO and self.line.slope is ONE


class Reading(NamedTuple):
    """A factor's parts, and the rest of each row's density."""

    factor: Factor
    parts: list[Part]
    rest: Expr


def read(factor: Factor, variable: Source, setting: Setting) -> Reading:
    parts: list[Part] = []
    rest = []
    for term in factor.terms({variable}, setting.positive):
        if not term.powers:
            rest.append(term.coefficient)
        elif (found := _statistics(term, variable, (factor.plate, *term.summed))) is not None:
            parts += found[0]
            rest.append(total(found[1], *term.summed))
        elif not vanishes(term.coefficient):
            raise Declined(f"{factor.title} is not of a conjugate form in `{variable}`")
    if not all(is_finite(part, factor.plate) for part in rest):
        raise Declined(f"{factor.title} is zero whatever `{variable}` is")
    return Reading(factor, parts, add_up(rest))


def _statistics(term: Term, variable: Source, axes: tuple[Axis, ...]) -> tuple[list[Part], Expr] | None:
    match term.powers:
        case ((Take() as atom, power),) if line := one_element(atom, variable):
            return [Part(power, term.coefficient, line, axes)], ZERO
        case ((Apply(operation="log" | "log1p" as operation, children=(inner,)), 1.0),):
            # The families that have these statistics keep x between the roots, where signs do not matter.
            if operation == "log" and isinstance(inner, Apply) and inner.operation == "abs":
                inner = inner.children[0]
            line = one_element(inner if operation == "log" else 1 + inner, variable)
            return line and _logarithms(term.coefficient, line, axes)
        case ((base, 2.0),) if line := one_element(base, variable):
            return [Part(2.0, term.coefficient, line, axes)], ZERO
    return None


def _logarithms(coefficient: Expr, line: Line, axes: tuple[Axis, ...]) -> tuple[list[Part], Expr] | None:
    """The log of a line that, row by row, is a multiple of x, of 1 - x or of 1."""
    if line.offset.sources or line.slope.sources:
        return None
    offset, slope = known(line.offset), known(line.slope)
    flat = equal(slope, 0)
    direct, opposite = equal(offset, 0) & ~flat, equal(offset + slope, 0) & ~flat
    if not vanishes(where(flat | direct | opposite, 0, coefficient)):
        return None
    element = Line(ZERO, ONE, line.position)
    cases: tuple[tuple[Statistic, Expr], ...] = (("log", direct), ("log1m", opposite))
    parts = [Part(name, where(rows, coefficient, 0), element, axes) for name, rows in cases if not vanishes(rows)]
    multiple = log(absolute(where(direct, slope, offset)))
    return parts, ZERO if vanishes(multiple) else weigh(coefficient, multiple)


def one_element(expr: Expr, variable: Source) -> Line | None:
    """An expression that is affine in the variable, and reads one element of it on each row."""
    form = affine(expr, {variable})
    if form is None or not form.entries:
        return None
    first = form.entries[0]
    position = substitute(first.position, dict.fromkeys(first.summed, ZERO))
    for entry in form.entries:
        if entry.position is not position and not vanishes(entry.position - position):
            return None
    return Line(form.offset, form.slope, position)


def coefficients(parts: Iterable[Part], element: Axis) -> dict[Statistic, Expr]:
    """The coefficient of each statistic of each element, where it is not always zero."""
    sums: dict[Statistic, Expr] = {}
    for part in parts:
        summed = gather(part.coefficient, part.line.position, part.axes, element)
        sums[part.statistic] = sums.get(part.statistic, ZERO) + summed
    return {statistic: value for statistic, value in sums.items() if not vanishes(value)}


def narrow(factor: Factor, variable: Source, lower: Floats, upper: Floats) -> None:
    """Narrow the bounds of the elements to where the data of a factor, such as `Uniform(0, top)`, are possible."""
    law = factor.law
    if law is None or not factor.bounded_by:
        return
    if factor.bounded_by != {variable} or law.variables or law.distribution.parts():
        raise Declined(f"the bounds of {factor.title} are unknown")
    support = law.distribution.support
    for room in (law.value.expr - support.lower, support.upper - law.value.expr):
        if not room.sources:
            continue
        line = one_element(release(room), variable)
        if line is None:
            raise Declined(f"the bounds of {factor.title} are not linear in `{variable}`")
        axes = ordered(axis for expr in line for axis in expr.axes)
        offset, slope, position = (numbers(expr, axes).ravel() for expr in line)
        if np.any((slope == 0) & (offset < 0)):
            raise Declined(f"{factor.title} is impossible")
        for bounds, rows, extreme in ((lower, slope > 0, np.maximum), (upper, slope < 0, np.minimum)):
            extreme.at(bounds, position[rows].astype(np.intp), -offset[rows] / slope[rows])
