"""Whole-array operations, written as expressions over axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesrun.algebra.alignment import spread
from bayesrun.algebra.build import counter, elements, select, total
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Positions, shape_of
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import call, substitute


def constant(values: Any) -> Array:
    array = np.asarray(values, dtype=np.float64)
    dims = tuple(map(Axis, array.shape))
    return Array(Constant(array, dims), dims)


def known(array: Array) -> Floats | None:
    """The values of an array that is constant and has no free axes. The result may be a read-only view."""
    expr = array.expr
    if not isinstance(expr, Constant) or not set(expr.axes) <= set(array.dims):
        return None
    values: Floats = spread(expr.values, expr.axes, array.dims)
    return values


def positions_of(expr: Expr, dims: tuple[Axis, ...]) -> Positions:
    """A constant's whole numbers at each place of `dims`, in row-major order. They must not be written to."""
    assert isinstance(expr, Constant)
    return expr.positions.ravel() if expr.axes == dims else spread(expr.positions, expr.axes, dims).ravel()


def covered(expr: Expr, dims: tuple[Axis, ...]) -> Positions | slice:
    """The same in any order, and as a slice where they are known to be a run with none twice."""
    if expr.ramp is None or len(expr.axes) != len(dims):
        return positions_of(expr, dims)
    count = 1
    for stride, size in sorted([(stride, axis.size) for axis, stride in expr.ramp.strides.items() if axis.size > 1]):
        if stride != count:
            return positions_of(expr, dims)
        count *= size
    return slice(expr.ramp.offset, expr.ramp.offset + count)


def at(array: Array, *indices: Expr | Axis) -> Expr:
    """The element at `indices`, each a position or an axis to run along."""
    return substitute(array.expr, dict(zip(array.dims, indices, strict=True)))


def fresh(array: Array) -> Array:
    """The same array over axes that nothing else uses."""
    dims = tuple(map(Axis, array.shape))
    return Array(at(array, *dims), dims)


def stack(items: Sequence[Array]) -> Array:
    """Arrays of one shape, along a new first dimension."""
    axis, dims = Axis(len(items)), items[0].dims
    return Array(select(counter(axis), [at(item, *dims) for item in items]), (axis, *dims))


def unravel(dims: Sequence[Axis], positions: Positions | None = None) -> tuple[Axis, dict[Axis, Expr | Axis]]:
    """One axis that runs over all of `dims` in row-major order, or over some positions, and how to substitute it."""
    if len(dims) == 1 and positions is None:
        return dims[0], {}
    flat = np.arange(math.prod(shape_of(dims))) if positions is None else positions
    axis = Axis(len(flat))
    indices = np.unravel_index(flat, shape_of(dims)) if dims and len(flat) else [flat] * len(dims)
    return axis, {dim: Constant(index, (axis,)) for dim, index in zip(dims, indices, strict=True)}


def flatten(array: Array) -> Array:
    axis, indices = unravel(array.dims)
    return Array(substitute(array.expr, indices), (axis,))


def element(array: Array, position: int) -> Expr:
    """The element at a row-major position."""
    return at(array, *(Constant(index) for index in np.unravel_index(position, array.shape)))


def matmul(left: Array, right: Array) -> Array:
    """Contract the last dimension of `left` with the first of `right`."""
    left_values, right_values = known(left), known(right)
    if left_values is not None and right_values is not None:
        return constant(np.tensordot(left_values, right_values, 1))
    inner, outer = Axis(left.shape[-1]), tuple(map(Axis, right.shape[1:]))
    product = at(left, *left.dims[:-1], inner) * at(right, inner, *outer)
    return Array(total(product, inner), (*left.dims[:-1], *outer))


def matrix_function(function: str, array: Array) -> Array:
    """`cholesky`, `invert_lower` or `cumsum`, for each combination of the array's free axes."""
    dims = (*(axis for axis in array.expr.axes if axis not in array.dims), *array.dims)
    return Array(elements(call(function, Array(array.expr, dims)), dims), array.dims)
