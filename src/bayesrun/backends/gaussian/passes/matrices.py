"""Arithmetic on small matrices, eight numbers at a time.

Whole vectors are read and written, so results run on into padding, whose contents mean nothing.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from bayesrun.native.kernels import Floats, helper, part
from bayesrun.native.lanes import WIDTH, load, store, with_lane, zeros

NEGLIGIBLE = 1e-145  # an sd whose square would soon underflow counts as zero
_SETTLED, _LEAST_SHARE = 1e-12, 1e-3


class Matrix(NamedTuple):
    """Vectors that start `stride` apart."""

    values: Floats
    stride: int


@helper
def padded(size: Any) -> Any:
    return (size + (WIDTH - 1)) & -WIDTH


@helper
def inside(matrix: Matrix, vector: int, entry: int) -> Matrix:
    """The part from some vector and entry on."""
    return Matrix(part(matrix.values, vector * matrix.stride + entry, len(matrix.values)), matrix.stride)


@helper
def fill(target: Floats, value: float) -> None:
    for at in range(len(target)):
        target[at] = value


@helper
def copy(target: Floats, source: Floats, count: int) -> None:
    for at in range(count):
        target[at] = source[at]


@helper
def scale(target: Matrix, vector: int, factor: float, source: Matrix, other: int, size: int) -> None:
    """Set one vector to a multiple of another."""
    for at in range(0, size, WIDTH):
        store(target.values, vector * target.stride + at, factor * load(source.values, other * source.stride + at))


@helper
def add(target: Matrix, vector: int, factor: float, source: Matrix, other: int, size: int) -> None:
    """Add to one vector a multiple of another."""
    if factor != 0:
        for at in range(0, size, WIDTH):
            place = vector * target.stride + at
            found = load(target.values, place) + factor * load(source.values, other * source.stride + at)
            store(target.values, place, found)


@helper
def combine(target: Floats, weights: Floats, vectors: Matrix, size: int) -> None:
    """A weighted sum of vectors. Two running sums halve the wait, in recursions that can do nothing else meanwhile."""
    values, stride = vectors
    for at in range(0, size, WIDTH):
        first, second, k = zeros(), zeros(), len(weights) - 1
        while k > 0:
            first = first + weights[k] * load(values, k * stride + at)
            second = second + weights[k - 1] * load(values, (k - 1) * stride + at)
            k -= 2
        if k == 0:
            first = first + weights[0] * load(values, at)
        store(target, at, first + second)


@helper
def multiply(
    target: Matrix, weights: Matrix, vectors: Matrix, shape: tuple[int, int, int], across: bool, adding: bool
) -> None:
    """Vector i of `target` is the sum over k of entry k of vector i of `weights` times vector k of `vectors`.

    `shape` counts i, k and the entries. If `across`, the weight is entry i of vector k.
    """
    (count, terms, size), (out, stride), factors = shape, target, weights.values
    by_i, by_k = (1, weights.stride) if across else (weights.stride, 1)
    for a in range(0, count, 4):
        # Four at a time. At the end, the last one is done over again.
        b, c, d = min(a + 1, count - 1), min(a + 2, count - 1), min(a + 3, count - 1)
        for at in range(0, size, WIDTH):
            first = second = third = fourth = zeros()
            if adding:
                first, second = load(out, a * stride + at), load(out, b * stride + at)
                third, fourth = load(out, c * stride + at), load(out, d * stride + at)
            for k in range(terms):
                lanes = load(vectors.values, k * vectors.stride + at)
                first = first + get(factors, a * by_i + k * by_k) * lanes
                second = second + get(factors, b * by_i + k * by_k) * lanes
                third = third + get(factors, c * by_i + k * by_k) * lanes
                fourth = fourth + get(factors, d * by_i + k * by_k) * lanes
            store(out, a * stride + at, first)
            store(out, b * stride + at, second)
            store(out, c * stride + at, third)
            store(out, d * stride + at, fourth)


@helper
def get(array: Floats, at: int) -> float:
    """`array[at]`, without the test for an index that counts from the end."""
    return part(array, at, at + 1)[0]  # type: ignore[no-any-return]


@helper
def entry(matrix: Matrix, vector: int, at: int) -> float:
    return get(matrix.values, vector * matrix.stride + at)


@helper
def put(matrix: Matrix, vector: int, at: int, value: float) -> None:
    start = vector * matrix.stride + at
    part(matrix.values, start, start + 1)[0] = value


@helper
def squares(columns: Matrix, row: int, start: int, end: int) -> float:
    """The sum of the squares of part of a row."""
    total = 0.0
    for column in range(start, end):
        total += entry(columns, column, row) * entry(columns, column, row)
    return total


@helper
def alike(first: Matrix, second: Matrix, size: int) -> bool:
    """Whether the columns of two lower triangles differ by little more than rounding."""
    for row in range(size - 1, -1, -1):
        for column in range(row, -1, -1):
            own = entry(first, column, row)
            if not abs(own - entry(second, column, row)) <= _SETTLED * (abs(own) + entry(first, row, row)):
                return False
    return True


@helper
def lower_product(target: Matrix, triangle: Matrix, columns: Matrix, count: int, size: int) -> None:
    """The columns of a matrix times a lower triangle."""
    for at in range(0, count, WIDTH):
        shape = min(WIDTH, count - at), count - at, size
        multiply(inside(target, at, 0), inside(triangle, at, at), inside(columns, at, 0), shape, False, False)


@helper
def gram(target: Matrix, columns: Matrix, count: int, size: int, adding: bool) -> None:
    """The products with each other of the first `size` rows of `count` columns, on and below the diagonal."""
    for at in range(0, size, WIDTH):
        rows, shape = inside(columns, 0, at), (min(WIDTH, size - at), count, size - at)
        multiply(inside(target, at, at), rows, rows, shape, True, adding)


@helper
def cholesky(columns: Matrix, count: int) -> bool:
    """Turn the first columns of some rows' products into what reflecting the rows would give, at a third of the cost.

    This subtracts variances, so it gives up where that would lose more than three digits.
    """
    values, height = columns
    for column in range(count):
        own, start = part(values, column * height, (column + 1) * height), column & -WIDTH
        left = get(own, column) - squares(columns, column, 0, column)
        if not _LEAST_SHARE * get(own, column) + NEGLIGIBLE * NEGLIGIBLE < left:
            return False
        factor, last = math.sqrt(left) * (1 / left), height - WIDTH
        for a in range(start, height, 4 * WIDTH):
            b, c, d = min(a + WIDTH, last), min(a + 2 * WIDTH, last), min(a + 3 * WIDTH, last)
            first, second, third, fourth = load(own, a), load(own, b), load(own, c), load(own, d)
            for at in range(0, column * height, height):
                loading = get(values, at + column)
                first, second = first - loading * load(values, at + a), second - loading * load(values, at + b)
                third, fourth = third - loading * load(values, at + c), fourth - loading * load(values, at + d)
            store(own, d, factor * fourth)
            store(own, c, factor * third)
            store(own, b, factor * second)
            store(own, a, factor * first)
        for at in range(0, start, WIDTH):
            store(own, at, zeros())
    return True


@helper
def swap(columns: Matrix, first: int, second: int) -> None:
    values, height = columns
    for at in range(0, height, WIDTH):
        one, other = load(values, first * height + at), load(values, second * height + at)
        store(values, first * height + at, other)
        store(values, second * height + at, one)


@helper
def reflect(columns: Matrix, row: int, own: Floats) -> None:
    """Turn the columns from number `row` on, so that this row has only the first of them, and that not negative.

    Earlier rows must have none of them. `own` is room for a row. Starting from its largest entry keeps small loadings
    accurate beside large ones (Powell and Reid, 1969).
    """
    (values, height), count = inside(columns, row, 0), len(own) - row
    best, largest, total = 0, 0.0, 0.0
    for k in range(count):
        own[k] = loading = get(values, k * height + row)
        total += loading * loading
        if abs(loading) > largest:
            best, largest = k, abs(loading)
    norm = math.sqrt(total)
    if norm < NEGLIGIBLE / 2:
        for k in range(count):
            values[k * height + row] = 0.0
        return
    pivot, own[best] = own[best], own[0]
    if best:
        swap(columns, row, row + best)
    sign = 1.0 if pivot > 0 else -1.0
    pivot, weight = pivot + sign * norm, 1 / (norm * (largest + norm))
    for near in range(row & -WIDTH, height, 2 * WIDTH):
        far = min(near + WIDTH, height - WIDTH)
        first, second = zeros(), zeros()
        for k in range(1, count):
            if own[k] != 0:
                first = first + own[k] * load(values, k * height + near)
                second = second + own[k] * load(values, k * height + far)
        one, other = load(values, near), load(values, far)
        # The row's own share is exactly 1, which leaves exact zeros.
        first = with_lane(weight * (first + pivot * one), row - near, 1.0)
        second = with_lane(weight * (second + pivot * other), row - far, 1.0)
        store(values, near, sign * (pivot * first - one))
        store(values, far, sign * (pivot * second - other))
        for k in range(1, count):
            loading = own[k]
            if loading != 0:
                one, other = load(values, k * height + near), load(values, k * height + far)
                store(values, k * height + near, one - loading * first)
                store(values, k * height + far, other - loading * second)
