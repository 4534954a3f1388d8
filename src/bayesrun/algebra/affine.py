"""Expressions that are affine in some variables."""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.arrays import at
from bayesrun.algebra.build import ZERO, counter, minimum, total, where
from bayesrun.algebra.graph import Axis, Call, Constant, Expr, Source, Take
from bayesrun.algebra.rewrite import transform
from bayesrun.algebra.terms import add_up, expand

_MOST_TERMS = 250_000


class Entry(NamedTuple):
    """`coefficient * variable[position]`, summed over `summed`. Several entries may read the same element."""

    variable: Source
    position: Expr
    coefficient: Expr
    summed: tuple[Axis, ...]


class Affine(NamedTuple):
    """`offset` plus the entries. Offset, positions and coefficients may depend on other variables."""

    offset: Expr
    entries: tuple[Entry, ...]

    @property
    def slope(self) -> Expr:
        """Where every entry reads the same element."""
        return add_up(total(entry.coefficient, *entry.summed) for entry in self.entries)


def affine(expr: Expr, variables: Set[Source]) -> Affine | None:
    offset: Expr = ZERO
    entries = []
    for term in expand(expr, variables):
        match term.powers:
            case ():
                offset = term.coefficient
            case ((Take(source=source, position=position), 1.0),) if source in variables:
                if not variables.isdisjoint(position.sources):
                    return None
                entries.append(Entry(source, position, term.coefficient, term.summed))
            case _:
                return None if (again := transform(expr, _as_sum)) is expr else affine(again, variables)
    return Affine(offset, tuple(entries))


def _as_sum(node: Expr) -> Expr | None:
    """An element of a `cumsum` as a sum over all its terms, unless those would be too many."""
    match node:
        case Take(source=Call(function="cumsum", argument=terms), position=Constant() as position):
            along = Axis(terms.shape[-1])
            if along.size * position.values.size <= _MOST_TERMS:
                places = np.unravel_index(position.positions.ravel(), terms.shape)
                *row, last = (Constant(own.reshape(position.values.shape), node.axes) for own in places)
                # The places left over read the last term again, since a filter must see no read of a later one.
                term = at(terms, *row, minimum(counter(along), last))
                return total(where(counter(along) <= last, term, 0), along)
    return None
