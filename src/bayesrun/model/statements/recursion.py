"""Arrays defined in terms of their own earlier elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from bayesrun.algebra.arrays import positions_of, unravel
from bayesrun.algebra.build import row_major, take
from bayesrun.algebra.graph import Axis, Constant, Piece, Positions, Recurrence, Source
from bayesrun.algebra.reads import reads
from bayesrun.algebra.rewrite import settled, substitute
from bayesrun.errors import ModelError
from bayesrun.model.expressions.values import Value, in_order_of, numeric
from bayesrun.model.graphs.digraph import Digraph
from bayesrun.model.statements.regions import Layout
from bayesrun.model.variables import Labels


def schedule_of(recurrence: Recurrence, pieces: Sequence[Piece]) -> tuple[Positions, list[int]] | None:
    """An order in which each element follows those that it reads, and any cycle. None if the reads are not known."""
    steps = np.full((recurrence.size, 2), -1)
    graph = Digraph(recurrence.size)
    for number, piece in enumerate(pieces):
        steps[piece.positions] = np.stack([np.full(piece.axis.size, number), np.arange(piece.axis.size)], axis=1)
        for read in reads(piece.body, piece.axis):
            if read.source is recurrence and read.positions is not None:
                graph.connect(piece.positions, read.rows, read.positions)
            elif recurrence in read.source.sources:
                return None
    order, cycle = graph.order()
    schedule = steps[order]
    return schedule[schedule[:, 0] >= 0], cycle


class Recursion:
    """One recurrence, shared by all the arrays that refer to each other."""

    def __init__(self) -> None:
        self.recurrence = Recurrence()
        self.members: dict[str, tuple[Layout, int, tuple[Labels, ...]]] = {}
        self._pieces: list[Piece] = []

    def join(self, layout: Layout, trailing: tuple[Labels, ...]) -> None:
        if layout.name not in self.members:
            self.members[layout.name] = layout, self.recurrence.size, trailing
            self.recurrence.size += math.prod([*layout.shape, *map(len, trailing)])

    def value(self, name: str, source: Source | None = None) -> Value:
        layout, offset, trailing = self.members[name]
        labels = (*layout.domain, *trailing)
        dims = tuple(Axis(len(own)) for own in labels)
        position = offset + row_major(dims)
        return Value(
            take(source or self.recurrence, position), dims, labels, mask=layout.mask(dims[: len(layout.shape)])
        )

    def define(self, name: str, values: list[Value]) -> None:
        layout, offset, trailing = self.members[name]
        shape = tuple(map(len, trailing))
        for region, place, value in zip(layout.regions, layout.places, values, strict=True):
            if value.shape != shape:
                hint = "put the statement for its first element before the others"
                raise ModelError(f"the elements of `{name}` differ in shape", region.span, hint)
            if value.dims and isinstance(value.mask, Constant) and value.mask.extent.low < 1:
                raise ModelError("some elements of this array are not defined", region.span, "select the ones that are")
            value = in_order_of(trailing, value)
            dims = (*region.axes, *value.dims)
            position = offset + row_major(value.dims, place)
            axis, indices = unravel(dims)
            self._pieces.append(Piece(axis, positions_of(position, dims), substitute(numeric(value).expr, indices)))

    def close(self) -> Source:
        found = schedule_of(self.recurrence, self._pieces)
        if found is None:
            name, (layout, _, _) = next(iter(self.members.items()))
            hint = "index it by constants, outside `cumsum` and `cholesky`"
            raise ModelError(f"`{name}` is defined in terms of the whole of itself", layout.regions[-1].span, hint)
        schedule, cycle = found
        if cycle:
            raise self._endless(cycle)
        self.recurrence.close(self._pieces, schedule)
        return settled(self.recurrence)

    def _endless(self, cycle: list[int]) -> ModelError:
        layout, offset, trailing = next(m for m in reversed(self.members.values()) if m[1] <= cycle[0])
        position = (cycle[0] - offset) // math.prod(map(len, trailing))
        return ModelError(
            f"`{layout.element_name(position)}` is defined in terms of itself",
            layout.regions[layout.owner[position]].span,
            f"each element may use only others that come before it, such as `{layout.name}[t - 1]`",
        )
