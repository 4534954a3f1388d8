"""Make expressions. Whatever is constant is computed at once, so only what depends on a variable stays symbolic."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import numpy as np

from bayesrun.algebra.alignment import align
from bayesrun.algebra.extents import Ramp
from bayesrun.algebra.graph import Apply, Axis, Constant, Expr, Operand, Reduce, Select, Source, Stored, Take, ordered
from bayesrun.algebra.operations import REDUCTIONS, SCALAR, Floats

ZERO: Expr = Constant(0.0)
ONE: Expr = Constant(1.0)
_literal = lru_cache(256)(Constant)


def lift(operand: Operand) -> Expr:
    return operand if isinstance(operand, Expr) else _literal(float(operand) + 0.0)


def number(expr: Expr) -> float | None:
    """The value of an expression that is one known number."""
    return expr.scalar


def counter(axis: Axis) -> Constant:
    """The position along `axis`."""
    return Constant.of(Ramp(0, {axis: 1}))


def _fold(compute: Callable[..., Floats], operands: Sequence[Expr]) -> Constant | None:
    constants = [operand for operand in operands if isinstance(operand, Constant)]
    if len(constants) < len(operands):
        return None
    axes = ordered([axis for constant in constants for axis in constant.axes])
    with np.errstate(all="ignore"):
        return Constant(compute(*[align(constant.values, constant.axes, axes) for constant in constants]), axes)


def _fold_ramps(operation: str, left: Ramp, right: Ramp) -> Constant | None:
    if operation in ("add", "sub"):
        return Constant.of(left.plus(right, 1 if operation == "add" else -1))
    for ramp, (factor, strides) in (left, right), (right, left):
        if operation == "mul" and not strides and factor > 0:
            return Constant.of(Ramp(0, {}).plus(ramp, factor))
    return None


def _shortcut(operation: str, operands: tuple[Expr, ...]) -> Expr | None:
    """The identities that hold for every value of the operands."""
    first, last = operands[0], operands[-1]
    match operation, first.scalar, last.scalar:
        case _, None, None:
            pass
        case ("add" | "or", 0, _) | ("mul" | "weigh" | "and", 1, _):
            return last
        case ("add" | "sub" | "or", _, 0) | ("mul" | "div" | "pow" | "and", _, 1):
            return first
        case ("weigh" | "and", 0, _) | ("and", _, 0):
            return ZERO
        case ("mul", 0, _) | ("mul", _, 0) if first.sources or last.sources:
            return ZERO
        case ("or", 1, _) | ("or", _, 1) | ("pow", _, 0):
            return ONE
        case "weigh", float(), _ if last.sources:
            return first * last
        case "sub", 0, _:
            return -last
    if isinstance(first, Apply):
        inner = first.children[0]
        match operation, first.operation:
            case ("neg", "neg") | ("not", "not") | ("log", "exp"):
                return inner
            case "log", "inv_logit":
                return -softplus(-inner)
            case "log", "Phi":
                return log_phi(inner)
    return None


def apply(operation: str, *operands: Operand) -> Expr:
    exprs = tuple(map(lift, operands))
    simpler, first, last = _shortcut(operation, exprs), exprs[0], exprs[-1]
    if simpler is None and first.ramp and last.ramp and (first.axes or last.axes):
        simpler = _fold_ramps(operation, first.ramp, last.ramp)
    if simpler is None and not (first.sources or last.sources):
        simpler = _fold(SCALAR[operation], exprs)
    return Apply(operation, exprs) if simpler is None else simpler


def choose(index: Floats, *options: Floats) -> Floats:
    """`options[index]`, element by element, and NaN where there is no such option."""
    chosen = np.full(np.broadcast_shapes(index.shape, *(option.shape for option in options)), np.nan)
    for position, option in enumerate(options):
        np.copyto(chosen, option, where=index == position)
    return chosen


def select(index: Expr, options: Iterable[Operand]) -> Expr:
    choices = tuple(map(lift, options))
    if isinstance(index, Constant) and (extent := index.extent).low <= extent.high and extent.within(len(choices)):
        reached = set(choices[int(extent.low) : int(extent.high) + 1])
        if len(reached) == 1:
            return reached.pop()
    folded = _fold(choose, (index, *choices))
    if folded is not None:
        return folded
    return choices[0] if len(set(choices)) == 1 else Select(index, choices)


def where(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    return select(condition, (otherwise, then))


def reduce(operation: str, body: Operand, *axes: Axis) -> Expr:
    """Sum, multiply, maximise or log-sum-exp `body` over `axes`."""
    result = lift(body)
    for axis in reversed(axes):
        if axis.size == 0:
            result = Constant(REDUCTIONS["max" if operation == "logsumexp" else operation](np.empty(0), 0))
        elif axis not in result.axes:
            result = _repeated(operation, result, axis.size)
        elif isinstance(result, Constant):
            with np.errstate(all="ignore"):
                values = REDUCTIONS[operation](result.values, result.axes.index(axis))
            result = Constant(values, tuple(other for other in result.axes if other is not axis))
        else:
            result = Reduce(operation, axis, result)
    return result


def _repeated(operation: str, body: Expr, count: int) -> Expr:
    if operation == "sum":
        return count * body
    if operation == "prod":
        return body**count
    return body if operation == "max" else body + float(np.log(count))


def total(body: Operand, *axes: Axis) -> Expr:
    return reduce("sum", body, *axes)


def take(source: Source, position: Operand) -> Expr:
    at = lift(position)
    size = source.size if isinstance(source, Stored) and source.size else math.inf
    if isinstance(at, Constant) and (at.extent.has_gaps or at.extent.high >= size):  # an index that missed its array
        missed = Constant(~(at.values < size), at.axes)
        return where(missed, np.nan, take(source, where(missed, 0, at)))
    if isinstance(source, Stored) and isinstance(at, Constant):
        return Constant(source.values[at.positions], at.axes)
    return Take(source, at)


def lookup(values: Floats, position: Expr) -> Expr:
    """`values.flat[position]`."""
    return take(Stored(values), position)


def flat_position(indices: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """Where `indices` fall in a row-major array of `shape`."""
    position = indices[0] if indices else ZERO
    for index, size in zip(indices[1:], shape[1:], strict=True):
        position = position * size + index
    return position


def row_major(dims: Sequence[Axis], row: Expr = ZERO) -> Expr:
    """The position of each place of an array over `dims`, which may be one `row` of a larger array."""
    strides, stride = dict.fromkeys(dims, 0), 1
    for axis in reversed(dims):
        strides[axis], stride = strides[axis] + stride, stride * axis.size
    return row * stride + Constant.of(Ramp(0, strides)) if dims else row


def elements(source: Source, dims: Sequence[Axis]) -> Expr:
    """All of `source`, laid out row-major over `dims`."""
    return take(source, row_major(dims))


def _function(operation: str) -> Callable[..., Expr]:
    return lambda *operands: apply(operation, *operands)


exp, expm1, log, log1p, sqrt = map(_function, ("exp", "expm1", "log", "log1p", "sqrt"))
absolute, floor, minimum, maximum, equal = map(_function, ("abs", "floor", "min", "max", "eq"))
inv_logit, softplus, logaddexp, log1mexp = map(_function, ("inv_logit", "softplus", "logaddexp", "log1mexp"))
weigh, lgamma, phi, log_phi = map(_function, ("weigh", "lgamma", "Phi", "log_Phi"))
