"""What a query is about: values, and the names of their elements."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.arrays import unravel
from bayesrun.algebra.build import ONE
from bayesrun.algebra.graph import Array, Expr, Source, Take
from bayesrun.algebra.reads import reads
from bayesrun.algebra.rewrite import substitute
from bayesrun.model.conditions import plain_elements, plain_read
from bayesrun.model.expressions.values import BOOL, Value
from bayesrun.model.variables import ElementNames, Run
from bayesrun.syntax import nodes as ast


def is_event(value: Value) -> bool:
    """True or false by a test, and not as the state of a node."""
    return value.states == BOOL and not isinstance(value.expr, Take)


def elements_read(exprs: Iterable[Expr]) -> Iterator[tuple[Source, int]]:
    for source, _, positions in (read for expr in exprs for read in reads(expr)):
        yield from zip(repeat(source), range(source.size) if positions is None else positions.ravel().tolist())


def names_of(node: ast.Expression, value: Value) -> Sequence[str]:
    """What each element of a quantity is called: by its own name, if it is simply part of a variable."""
    if isinstance(node, ast.Index):
        if read := plain_read(value):
            return Run(*read).names
        places = plain_elements(value)
        if all(places):
            return [place[0].element_name(place[1]) for place in places if place]
    from bayesrun.syntax.printer import to_source

    text = node.name if isinstance(node, ast.Name) else to_source(node)
    bracketed = value.dims and isinstance(node, ast.Binary | ast.Unary | ast.Comparison | ast.Conditional)
    return ElementNames(f"({text})" if bracketed else text, value.labels)


class Quantity(NamedTuple):
    """The elements of a value that exist, as one flat array."""

    names: Sequence[str]
    value: Value
    flat: Array

    @classmethod
    def of(cls, names: Sequence[str], value: Value, wanted: np.ndarray | None = None) -> Quantity:
        if wanted is None and value.mask is not ONE:
            wanted = np.flatnonzero(value.present())
        if wanted is None or len(wanted) == len(names):
            wanted = None
        else:
            names = names[wanted] if isinstance(names, ElementNames) else [names[at] for at in wanted.tolist()]
        axis, indices = unravel(value.dims, wanted)
        return cls(names, value, Array(substitute(value.expr, indices), (axis,)))
