"""Expressions that are affine in some variables."""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from bayesrun.algebra.build import ZERO, total
from bayesrun.algebra.graph import Axis, Expr, Source, Take
from bayesrun.algebra.terms import add_up, expand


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
                return None
    return Affine(offset, tuple(entries))
