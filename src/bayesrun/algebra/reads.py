"""Which elements of which sources an expression reads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.alignment import spread
from bayesrun.algebra.build import ONE, equal, reduce
from bayesrun.algebra.graph import Axis, Constant, Expr, Positions, Reduce, Select, Source, Take, ordered, walk


class Read(NamedTuple):
    """Row `rows[k]` reads element `positions[k]`. `rows` is None for every row, `positions` for any element."""

    source: Source
    rows: Positions | None
    positions: Positions | None


def uses(expr: Expr, relevant: Callable[[Expr], bool]) -> Iterator[tuple[Expr, Constant]]:
    """Each relevant node, with where it is used: not in an option that a known index passes over.

    The parents of a relevant node must be relevant too.
    """
    needed: dict[Expr, Expr] = {expr: ONE}
    for node in reversed([node for node in walk(expr) if relevant(node)]):
        mask = needed.pop(node)
        for slot, child in enumerate(node.children):
            if relevant(child):
                wanted = mask
                if isinstance(node, Select) and isinstance(node.index, Constant):
                    wanted = mask & equal(node.index, slot - 1)
                elif isinstance(node, Reduce):
                    wanted = reduce("max", mask, node.axis)
                needed[child] = needed[child] | wanted if child in needed else wanted
        assert isinstance(mask, Constant)
        yield node, mask


def reads(expr: Expr, plate: Axis | None = None) -> Iterator[Read]:
    """What `expr` reads at each row of `plate`."""
    for node, mask in uses(expr, lambda node: bool(node.sources)):
        if isinstance(node, Take) and node.source.sources:
            yield from _read(node, mask, plate)


def _read(node: Take, mask: Constant, plate: Axis | None) -> Iterator[Read]:
    position = node.position
    fixed = isinstance(position, Constant)
    axes = ordered((*mask.axes, *(position.axes if fixed else ())))
    if mask.extent.high == 1 and all(axis.size for axis in axes):
        chosen = (
            None if mask.extent.low == 1 and not mask.extent.has_gaps else spread(mask.values == 1, mask.axes, axes)
        )

        def listed(values: Positions, own: tuple[Axis, ...]) -> Positions:
            whole: Positions = spread(values, own, axes)
            return whole.ravel() if chosen is None else whole[chosen]

        rows = listed(np.arange(plate.size), (plate,)) if plate is not None and plate in axes else None
        yield Read(
            node.source, rows, listed(position.positions, position.axes) if isinstance(position, Constant) else None
        )
