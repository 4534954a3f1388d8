"""Compute expressions with NumPy, for a batch of values of the variables at once."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar, cast
from weakref import WeakKeyDictionary, ref

import numpy as np

from bayesrun.algebra.alignment import align, broadcast
from bayesrun.algebra.build import choose
from bayesrun.algebra.graph import (
    Apply,
    Array,
    Axis,
    Call,
    Constant,
    Expr,
    Piece,
    Recurrence,
    Reduce,
    Source,
    Stored,
    Take,
    Variable,
    in_order,
    shape_of,
    walk,
    walk_sources,
)
from bayesrun.algebra.operations import REDUCTIONS, SCALAR, Floats

# For each variable, an array of shape (batch, size). A batch of 1 goes with any other.
Values: TypeAlias = Mapping[Variable, Floats]
T = TypeVar("T")

# In one array: few enough to stay in the processor's cache, unless each pass has a long loop in Python to pay for.
_NUMBERS_AT_ONCE, _NUMBERS_IN_A_LOOP = 1 << 18, 1 << 22
_SHORT_AXIS, _LONG_BATCH = 8, 64
# On single numbers these are ten times as quick as NumPy's functions.
_OPERATORS = SCALAR | {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}


def evaluate(array: Array, values: Values) -> Floats:
    """The array's values, with shape (batch, *array.shape), in bounded scratch memory. May be a read-only view."""
    batch = max((len(rows) for rows in values.values()), default=1)
    step = _batch_size(array.expr) if batch > 1 else 1
    if step >= batch:
        result: Floats = broadcast(Evaluator(values).array(array), (batch, *array.shape))
        return result
    result = np.empty((batch, *array.shape))
    for start in range(0, batch, step):
        part = {variable: rows[start : start + step] if len(rows) > 1 else rows for variable, rows in values.items()}
        result[start : start + step] = Evaluator(part).array(array)
    return result


def _remembered(work: Callable[[Expr], T]) -> Callable[[Expr], T]:
    """For as long as the expression lives, since a Markov chain computes the same ones thousands of times."""
    found: WeakKeyDictionary[Expr, T] = WeakKeyDictionary()
    return lambda expr: found[expr] if expr in found else found.setdefault(expr, work(expr))


@_remembered
def _batch_size(expr: Expr) -> int:
    """How many members of a batch to compute together."""
    nodes = [node for node in walk_sources(expr) if node.sources]
    computed = {node.source for node in nodes if isinstance(node, Take) and node.source.inputs}
    width = max(1, *(math.prod(shape_of(node.axes)) for node in nodes), *(source.size for source in computed), 1)
    if any(isinstance(source, Recurrence) for source in computed):
        return max(1, _NUMBERS_IN_A_LOOP // width)
    return max(_NUMBERS_AT_ONCE // width, min(_LONG_BATCH, _NUMBERS_IN_A_LOOP // width), 1)


def _operands(node: Expr) -> tuple[Expr, ...]:
    """What a node is computed from. A sum of products skips the product, which may be far larger than both."""
    match node:
        case Reduce(operation="sum", body=Apply(operation="mul", children=factors)):
            return factors
        case Take(position=Constant()):
            return ()
    return node.children


@_remembered
def _schedule(root: Expr) -> list[tuple[ref[Expr], list[int], list[int]]]:
    """The nodes to compute, in order. With each go the steps that give its operands, and those that it uses last."""
    nodes, last_user = [], dict[Expr, Expr]()
    for node in reversed(walk(root)):
        if node is root or node in last_user:
            nodes.append(node)
            for operand in _operands(node):
                last_user.setdefault(operand, node)
    steps = {node: step for step, node in enumerate(reversed(nodes))}
    return [
        (
            ref(node),
            [steps[each] for each in _operands(node)],
            [steps[each] for each in _operands(node) if last_user[each] is node],
        )
        for node in steps
    ]


class Evaluator:
    """Computes expressions for one batch of values. Matrix calls and recurrences are computed once."""

    def __init__(self, values: Values) -> None:
        self._sources: dict[Source, Floats] = {**values}  # type: ignore[dict-item]

    def array(self, array: Array) -> Floats:
        """Values that broadcast to (batch, *array.shape)."""
        result: Floats = align(self(array.expr), array.expr.axes, array.dims)
        return result

    def __call__(self, root: Expr) -> Floats:
        """Values of shape (batch or 1, *root.axes)."""
        if isinstance(root, Constant):
            return root.values[None]
        results: list[Any] = []
        with np.errstate(all="ignore"):
            for node, operands, finished in _schedule(root):
                results.append(self._compute(cast(Expr, node()), [results[step] for step in operands]))
                for step in finished:
                    results[step] = None
        return cast(Floats, results[-1])

    def _compute(self, node: Expr, values: Sequence[Floats]) -> Floats:
        result: Floats
        if isinstance(node, Constant):
            result = node.values[None]
        elif isinstance(node, Take):
            source = self.source(node.source)
            position = node.position
            result = source[:, position.positions] if isinstance(position, Constant) else _gather(source, values[0])
        elif isinstance(node, Reduce) and len(values) == 2:
            result = _contract(values, [factor.axes for factor in node.body.children], node.axes)
        elif isinstance(node, Reduce):
            result = REDUCTIONS[node.operation](values[0], 1 + node.body.axes.index(node.axis))
        else:
            aligned = [align(value, child.axes, node.axes) for child, value in zip(node.children, values, strict=True)]
            compute = SCALAR[node.operation] if isinstance(node, Apply) else choose
            short = node.axes and node.axes[-1].size < _SHORT_AXIS and max(map(len, values)) >= _LONG_BATCH
            # NumPy is slow when its innermost loop is short, so then the batch goes innermost.
            result = compute(*aligned, order="F") if short and isinstance(compute, np.ufunc) else compute(*aligned)
        return result

    def source(self, source: Source) -> Floats:
        """All of a source, with shape (batch or 1, size)."""
        if source not in self._sources:
            if isinstance(source, Stored):
                self._sources[source] = source.values[None]
            elif isinstance(source, Call):
                argument = self.array(source.argument)
                argument = np.broadcast_to(argument, (len(argument), *source.argument.shape))
                self._sources[source] = source.compute(argument).reshape(len(argument), -1)
            elif isinstance(source, Recurrence):
                with np.errstate(all="ignore"):
                    self._run(source)
        return self._sources[source]

    def _run(self, recurrence: Recurrence) -> None:
        batch = max((len(self._sources[source]) for source in recurrence.sources), default=1)
        self._sources[recurrence] = filled = np.zeros((batch, recurrence.size), order="F")
        pieces, rows = recurrence.pieces, _unbatched(filled).T
        steps = [_stepper(self, piece, recurrence) for piece in pieces]
        places = [piece.positions.tolist() for piece in pieces]
        for piece, index in zip(*recurrence.schedule.T.tolist(), strict=True):
            rows[places[piece][index]] = steps[piece](index)


def _unbatched(values: Floats) -> Any:
    return values[0] if len(values) == 1 else values


def _stepper(evaluator: Evaluator, piece: Piece, recurrence: Recurrence) -> Callable[[int], Any]:
    """Computes a piece at one position of its axis, while the recurrence is being filled.

    A batch of 1 has no dimension here, so that most values are single numbers.
    """
    axis = piece.axis

    def rest(node: Expr) -> tuple[Axis, ...]:
        return tuple(other for other in node.axes if other is not axis)

    def is_plain_read(node: Expr) -> bool:
        if not isinstance(node, Take) or not isinstance(node.position, Constant):
            return False
        return node.axes == (axis,) and node.position.extent.within(node.source.size)

    def operands(node: Expr) -> tuple[Expr, ...]:
        """A node with none is found from the position along the axis."""
        return node.children if recurrence in node.sources and not is_plain_read(node) else ()

    def function(node: Expr) -> Callable[..., Any]:
        if recurrence not in node.sources:
            values = _unbatched(evaluator(node))
            if axis not in node.axes:
                return lambda _: values
            return partial(operator.getitem, np.moveaxis(values, node.axes.index(axis) - len(node.axes), 0))
        if isinstance(node, Take):
            source, own = evaluator.source(node.source), len(rest(node))
            if operands(node):
                return lambda at: _unbatched(_gather(source, at if at.ndim > own else at[None]))
            rows, places = _unbatched(source).T, cast(Constant, node.position).positions.tolist()
            return lambda index: rows[places[index]]
        if isinstance(node, Reduce):
            along = rest(node.body).index(node.axis) - len(rest(node.body))
            return lambda body: REDUCTIONS[node.operation](body, along)
        compute = _OPERATORS[node.operation] if isinstance(node, Apply) else choose
        if not (axes := rest(node)):
            return compute
        owns = [rest(child) for child in node.children]
        return lambda *values: compute(*[align(value, own, axes) for value, own in zip(values, owns, strict=True)])

    slots = {node: slot for slot, node in enumerate(in_order([piece.body], operands), 1)}
    program = [(function(node), _picker([slots[each] for each in operands(node)] or [0])) for node in slots]

    def step(index: int) -> Any:
        values: list[Any] = [index]
        for compute, pick in program:
            values.append(compute(*pick(values)))
        return values[-1]

    return step


def _picker(slots: list[int]) -> Callable[[list[Any]], Any]:
    return operator.itemgetter(*slots) if len(slots) > 1 else operator.itemgetter(slice(slots[0], slots[0] + 1))


def _gather(source: Floats, position: Floats) -> Floats:
    """`source[b, position[b]]`, and NaN where there is no such element."""
    inside = (position >= 0) & (position < source.shape[1])
    if len(position) == 1 and inside.all():
        return source[:, position[0].astype(np.intp)]
    rows = np.arange(len(source)).reshape(-1, *[1] * (position.ndim - 1))
    return np.where(inside, source[rows, np.where(inside, position, 0).astype(np.intp)], np.nan)


def _batch_innermost(values: Floats) -> bool:
    return len(values) >= _LONG_BATCH and values.strides[0] == values.itemsize and values.shape[-1] < _SHORT_AXIS


def _contract(values: Sequence[Floats], axes: Sequence[tuple[Axis, ...]], kept: tuple[Axis, ...]) -> Floats:
    labels = {axis: label for label, axis in enumerate({*axes[0], *axes[1]})}
    left, right, out = ([..., *(labels[axis] for axis in group)] for group in (*axes, kept))
    large = values[0].size * values[1].size > 1 << 20 and not all(map(_batch_innermost, values))
    operands: list[Any] = [values[0], left, values[1], right, out]
    result: Floats = np.einsum(*operands, optimize=["einsum_path", (0, 1)] if large else False)
    return result
