"""Substitute into expressions: indices for axes, and expressions for variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from weakref import WeakValueDictionary

import numpy as np

from bayesrun.algebra.alignment import align, spread
from bayesrun.algebra.build import apply, counter, flat_position, lookup, reduce, select, take
from bayesrun.algebra.extents import Ramp
from bayesrun.algebra.graph import (
    Apply,
    Array,
    Axis,
    Call,
    Constant,
    Expr,
    Recurrence,
    Reduce,
    Routine,
    Select,
    Source,
    Stored,
    Take,
    ordered,
)

# Equal calls are one object, as equal expressions are, so that what is known of one is known of the other.
_calls: WeakValueDictionary[tuple[str | Routine, Array], Call] = WeakValueDictionary()


def rebuild(node: Expr, children: Sequence[Expr]) -> Expr:
    """`node` with other children, simplified."""
    if all(new is old for new, old in zip(children, node.children, strict=True)):
        return node
    if isinstance(node, Apply):
        return apply(node.operation, *children)
    if isinstance(node, Select):
        return select(children[0], children[1:])
    if isinstance(node, Reduce):
        return reduce(node.operation, children[0], node.axis)
    assert isinstance(node, Take)
    return take(node.source, children[0])


def transform(
    root: Expr,
    before: Callable[[Expr], Expr | None],
    after: Callable[[Expr, list[Expr]], Expr] = rebuild,
    done: dict[Expr, Expr] | None = None,
) -> Expr:
    """Rewrite a graph. `before` may settle a node without its children; otherwise `after` gets their rewrites."""
    done = {} if done is None else done
    stack = [(root, False)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            done[node] = after(node, [done[child] for child in node.children])
        elif node not in done:
            if (settled := before(node)) is not None:
                done[node] = settled
            else:
                stack.append((node, True))
                stack += [(child, False) for child in node.children]
    return done[root]


def substitute(expr: Expr, indices: Mapping[Axis, Expr | Axis]) -> Expr:
    """Put another axis, or an expression for the position, in place of each of some axes, all at once."""
    if not expr.axes or not (
        indices := {axis: indices[axis] for axis in expr.axes if indices.get(axis, axis) is not axis}
    ):
        return expr
    if isinstance(expr, Constant):
        return _index_constant(expr, [indices.get(axis, axis) for axis in expr.axes])
    incoming = {axis for index in indices.values() for axis in ((index,) if isinstance(index, Axis) else index.axes)}

    def settle(node: Expr) -> Expr | None:
        if indices.keys().isdisjoint(node.axes):
            return node
        if isinstance(node, Constant):
            return _index_constant(node, [indices.get(axis, axis) for axis in node.axes])
        if isinstance(node, Reduce) and (node.axis in indices or node.axis in incoming):
            bound = Axis(node.axis.size)
            return reduce(node.operation, substitute(node.body, {**indices, node.axis: bound}), bound)
        return None

    return transform(expr, settle)


def _index_constant(constant: Constant, indices: list[Expr | Axis]) -> Expr:
    if (view := _view(constant, indices)) is not None:
        return view
    positions = [counter(index) if isinstance(index, Axis) else index for index in indices]
    known = [position for position in positions if isinstance(position, Constant)]
    if len(known) < len(positions):
        return lookup(constant.values, flat_position(positions, constant.values.shape))
    axes = ordered(axis for position in known for axis in position.axes)
    return Constant(constant.values[tuple(align(at.positions, at.axes, axes) for at in known)], axes)


def _view(constant: Constant, indices: list[Expr | Axis]) -> Constant | None:
    """Where the indices are ramps, a ramp gives another, and other values are often just sliced."""
    ramps = []
    for axis, index in zip(constant.axes, indices, strict=True):
        if isinstance(index, Axis):
            ramps.append(Ramp(0, {index: 1}))
        elif index.ramp and index.ramp.extent.within(axis.size):
            ramps.append(index.ramp)
        else:
            return None
    if constant.ramp:
        result = Ramp(constant.ramp.offset, {})
        for axis, ramp in zip(constant.axes, ramps, strict=True):
            result = result.plus(ramp, constant.ramp.strides[axis])
        return Constant.of(result)
    cuts: list[int | slice] = []
    axes: list[Axis] = []
    for offset, strides in ramps:
        cuts.append(offset)
        for axis, stride in strides.items():
            if len(strides) > 1 or stride <= 0 or axis in axes:
                return None
            cuts[-1] = slice(offset, offset + stride * axis.size, stride)
            axes.append(axis)
    return Constant(constant.values[tuple(cuts)], tuple(axes))


def call(function: str | Routine, argument: Array) -> Source:
    """A matrix operation on an array with no free axes, computed now if it can be."""
    if not isinstance(argument.expr, Constant):
        return _calls.setdefault((function, argument), Call(function, argument))
    values = spread(argument.expr.values, argument.expr.axes, argument.dims)
    with np.errstate(all="ignore"):
        return Stored(Call(function, argument).compute(values[None]))


class Replacement:
    """Rewrites expressions so that each read of some variables, at a position, becomes what its function returns.

    Expressions rewritten by one instance go on sharing what they shared. `finish` may rewrite each new node further.
    """

    def __init__(
        self, readers: Mapping[Source, Callable[[Expr], Expr]], finish: Callable[[Expr], Expr] = lambda node: node
    ) -> None:
        self._readers, self._finish = readers, finish
        self._done: dict[Expr, Expr] = {}
        self._sources: dict[Source, Source] = {}

    def __call__(self, expr: Expr) -> Expr:
        return transform(expr, self._untouched, self._rebuild, self._done)

    def _untouched(self, node: Expr) -> Expr | None:
        touched = any(source in self._readers or source in self._sources for source in node.sources)
        return None if touched else node

    def _rebuild(self, node: Expr, children: list[Expr]) -> Expr:
        if not isinstance(node, Take):
            return self._finish(rebuild(node, children))
        if node.source in self._readers:
            return self._readers[node.source](children[0])
        return take(self._source(node.source), children[0])

    def _source(self, source: Source) -> Source:
        if source not in self._sources and not self._readers.keys().isdisjoint(source.sources):
            if isinstance(source, Call):
                argument = Array(self(source.argument.expr), source.argument.dims)
                self._sources[source] = call(source.function, argument)
            elif isinstance(source, Recurrence):
                self._sources[source] = copy = Recurrence(source.size)
                copy.close([piece._replace(body=self(piece.body)) for piece in source.pieces], source.schedule)
                self._sources[source] = settled(copy)
        return self._sources.get(source, source)


def settled(recurrence: Recurrence) -> Source:
    """A closed recurrence, or its values if it depends on nothing."""
    from bayesrun.algebra.evaluate import Evaluator

    return recurrence if recurrence.sources else Stored(Evaluator({}).source(recurrence)[0])


def reader(values: Array) -> Callable[[Expr], Expr]:
    """For `Replacement`: reads a one-dimensional array at a position."""
    (axis,) = values.dims
    return lambda position: substitute(values.expr, {axis: position})
