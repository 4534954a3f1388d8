"""Gaussian terms of a log density, and the few rows that stand for many of them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.affine import affine
from bayesrun.algebra.arrays import unravel
from bayesrun.algebra.build import ONE, ZERO, total
from bayesrun.algebra.graph import Axis, Call, Constant, Expr, Positions, Select, Source, Take, shape_of, walk
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.algebra.terms import Term, add_up, expand, factor, release
from bayesrun.backends.conjugate.factors import Factor, Setting, by_name, names
from bayesrun.backends.conjugate.normal.triangles import centred_triangle, sweep
from bayesrun.backends.conjugate.rows import CHUNK, chunks, numbers, over, vanishes
from bayesrun.errors import Declined
from bayesrun.model.laws import Potential
from bayesrun.model.repeats import alike_rows


class Square(NamedTuple):
    """The sum along `axis` of `-weight * residual^2 / 2`."""

    axis: Axis
    weight: Expr
    residual: Expr

    @classmethod
    def of(cls, axes: tuple[Axis, ...], coefficient: Expr, base: Expr) -> Square:
        """From `coefficient * base^2`, summed over `axes`."""
        axis, indices = unravel(axes)
        return cls(axis, substitute(-2 * coefficient, indices), substitute(base, indices))

    @property
    def potential(self) -> Potential:
        return Potential(self.axis, -0.5 * self.weight * self.residual**2)


def gaussian_part(source: Factor, block: Set[Source], setting: Setting) -> tuple[list[Square], Expr]:
    """A factor as squares of affine forms in the block, and the rest of a row's density, which is free of it."""
    squares, rest = [], []
    for term in source.terms(block, setting.positive):
        match term.powers:
            case ():
                rest.append(term.coefficient)
            case ((base, 2.0),) if affine(base, block) is not None:
                squares += _by_scale(term, base, block, (source.plate, *term.summed), setting)
            case _ if not vanishes(term.coefficient):
                raise Declined(f"{source.title} is not Gaussian in {names(by_name(source.reads & block))}")
    if source.bounded_by:
        raise Declined(f"the bounds of {source.title} are unknown")
    return squares, add_up(rest)


def _by_scale(term: Term, base: Expr, block: Set[Source], axes: tuple[Axis, ...], setting: Setting) -> list[Square]:
    """With the scale of a covariance matrix moved to the weight, and a square for each scale that rows choose."""
    weight = term.coefficient
    if any(isinstance(node, Take) and isinstance(node.source, Call) for node in walk(base)):
        product = factor(base, base.sources, setting.positive)
        scale = Term(ONE, tuple(pair for pair in product.powers if pair[0].sources.isdisjoint(block)))
        rest = Term(product.coefficient, tuple(pair for pair in product.powers if pair not in scale.powers))
        base, weight = rest.coefficient * rest.monomial, weight * scale.monomial**2
    weights = [weight]
    if any(isinstance(node, Select) and node.sources and not node.index.sources for node in walk(weight)):
        weights = [part.expr for part in expand(weight, weight.sources, setting.positive)]
    return [Square.of(axes, part, base) for part in weights]


def compress(square: Square, setting: Setting) -> list[Square] | None:
    """The same sum in far fewer rows, by QR, or None.

    The residual is linear in its monomials. Those that differ from row to row, like `a[group]`, are taken out within
    each group of alike rows, and what remains of the others is pooled.
    """
    axis = square.axis
    weight = factor(square.weight, square.weight.sources, setting.positive)
    terms = expand(square.residual, square.residual.sources, setting.positive)
    local = [term for term in terms if axis in term.monomial.axes]
    shared = [term for term in terms if term.powers and axis not in term.monomial.axes]
    terms = [*local, *shared, next((term for term in terms if not term.powers), Term(ZERO))]
    pooled = axis not in weight.monomial.axes
    swept = _width(local if pooled else terms)
    if _width(terms) >= axis.size and swept:
        return None
    with np.errstate(all="ignore"):
        if swept:
            members, group = alike_rows((release(term.monomial) for term in (weight, *local)), axis)
            if len(members) * swept >= axis.size:
                return None
            setting.budget.require(axis.size * _width(terms), "the rows of a Gaussian likelihood")
            (columns,) = _blocks(terms, axis, axis.size)
            columns *= np.sqrt(numbers(weight.coefficient, (axis,)))
            upper = sweep(columns, group, len(members), swept)
            parts = [(upper[:, row], members, terms) for row in range(swept)]
            if pooled:
                blocks = ((columns[swept:, start : start + CHUNK], None) for start in range(0, axis.size, CHUNK))
                parts.append((centred_triangle(blocks)[:, 1:], members[:1], terms[len(local) :]))
        else:
            parts = [(_pool(terms, axis, weight.coefficient), np.zeros(1, np.intp), terms)]
    if not all(np.isfinite(rows).all() for rows, _, _ in parts):
        return None
    return [_square(rows, at, used, weight.monomial, axis) for rows, at, used in parts if rows.any()]


def _width(terms: Sequence[Term]) -> int:
    return sum(math.prod(shape_of(term.summed)) for term in terms)


def _blocks(terms: Sequence[Term], axis: Axis, step: int) -> Iterator[Floats]:
    """The terms' coefficients as columns, `step` rows at a time."""
    for parts in zip(*(chunks(term.coefficient, (axis, *term.summed), step) for term in terms), strict=True):
        yield np.concatenate([part.reshape(len(part), -1).T for part in parts])


def _pool(terms: Sequence[Term], axis: Axis, weight: Expr) -> Floats:
    """The triangle of all the rows. A column that is the same on every row, as an intercept's is, needs no work."""
    varies = [axis in term.coefficient.axes or term is terms[-1] for term in terms]
    varying = list(itertools.compress(terms, varies))
    step = max(CHUNK // _width(varying), 16 * _width(varying))
    roots = map(np.sqrt, chunks(weight, (axis,), step)) if weight.axes else itertools.repeat(None)
    upper = centred_triangle(zip(_blocks(varying, axis, step), roots, strict=False))
    own = iter(np.split(upper[:, 1:], np.cumsum([_width([term]) for term in varying])[:-1], axis=1))
    columns = [
        next(own) if differs else upper[:, :1] * numbers(term.coefficient, term.summed).ravel()
        for term, differs in zip(terms, varies, strict=True)
    ]
    result: Floats = np.hstack(columns) * (1 if weight.axes else np.sqrt(numbers(weight, ())))
    return result


def _square(rows: Floats, members: Positions, terms: Sequence[Term], weight: Expr, old: Axis) -> Square:
    """Rows of coefficients for the terms. Each reads the monomials as one of the old rows did."""
    kept = rows.any(axis=1)
    axis = Axis(int(kept.sum()))
    index: dict[Axis, Expr | Axis] = {old: over(members[kept], axis) if len(members) > 1 else Constant(members[0])}
    columns = np.split(rows[kept], np.cumsum([_width([term]) for term in terms])[:-1], axis=1)
    parts = []
    for term, values in zip(terms, columns, strict=True):
        if values.any():
            read = Term(over(values, axis, *term.summed), term.powers, term.summed)
            linear = all(isinstance(atom, Take) and power == 1 for atom, power in term.powers)
            parts.append(total(read.coefficient * read.monomial, *read.summed) if linear else read.expr)
    return Square(axis, substitute(release(weight), index), substitute(release(add_up(parts)), index))
