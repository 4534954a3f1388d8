"""Sums over the rows of a plate, in bounded scratch memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesrun.algebra.alignment import align
from bayesrun.algebra.arrays import unravel
from bayesrun.algebra.build import ONE, ZERO, choose, counter, equal, total, where
from bayesrun.algebra.graph import Apply, Axis, Constant, Expr, Select, shape_of, walk
from bayesrun.algebra.operations import SCALAR, Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.algebra.terms import add_up, expand, release
from bayesrun.errors import Declined

CHUNK = 1 << 15


def known(expr: Expr) -> Constant:
    result = release(expr)
    if not isinstance(result, Constant):
        raise Declined("its parameters depend on other unknowns")
    return result


def numbers(expr: Expr, axes: tuple[Axis, ...]) -> Floats:
    """The values of a known expression, as a read-only array over `axes`."""
    constant = known(expr)
    return np.broadcast_to(align(constant.values, constant.axes, axes), shape_of(axes))


def over(values: Any, *axes: Axis) -> Constant:
    """A constant that does not depend on the axes of length one."""
    kept = tuple(axis for axis in axes if axis.size != 1)
    return Constant(np.reshape(values, shape_of(kept)), kept)


def chunks(expr: Expr, axes: tuple[Axis, ...], step: int) -> Iterator[Floats]:
    """The values of a known expression over `axes`, `step` positions of the first at a time."""
    nodes = list(walk(expr))
    if not all(isinstance(node, Constant | Apply | Select) for node in nodes):
        nodes = [expr := known(expr)]
    whole: dict[Expr, Floats] = {
        node: align(node.values, node.axes, axes) for node in nodes if isinstance(node, Constant)
    }
    for start in range(0, axes[0].size, step):
        values = {node: rows[start : start + step] if len(rows) > 1 else rows for node, rows in whole.items()}
        with np.errstate(all="ignore"):
            for node in nodes:
                operands = [values[child] for child in node.children]
                if isinstance(node, Select):
                    values[node] = choose(*operands)
                elif isinstance(node, Apply):
                    held = node.operation == "add" and node.children[1] is ZERO
                    values[node] = operands[0] if held else SCALAR[node.operation](*operands)
        yield np.broadcast_to(values[expr], (min(step, axes[0].size - start), *shape_of(axes[1:])))


def scatter(values: Expr, position: Expr, axes: tuple[Axis, ...], size: int) -> Floats:
    """For each of `size` elements, the sum of known values over the places of `axes` whose position it is."""
    used = tuple(axis for axis in axes if axis in values.axes or axis in position.axes) or (Axis(1),)
    repeats = math.prod(axis.size for axis in axes if axis not in used)
    step = max(1, max(CHUNK, 4 * size) // max(1, math.prod(shape_of(used[1:]))))
    sums = np.zeros(size)
    for part, at in zip(chunks(values, used, step), chunks(position, used, step), strict=True):
        if position.axes:
            sums += np.bincount(at.astype(np.intp).ravel(), part.ravel(), size)
        else:
            sums[int(at.flat[0])] += part.sum()
    return sums * repeats


def grand_total(values: Expr, *axes: Axis) -> float:
    return float(scatter(values, ZERO, axes, 1)[0])


def vanishes(expr: Expr) -> bool:
    return not expr.sources and not known(expr).values.any()


def is_finite(expr: Expr, plate: Axis) -> bool:
    """Whether a known sum is finite on every row. It is spared the log factorials, which always are."""
    if isinstance(expr, Apply) and expr.operation in ("add", "sub", "neg"):
        return all(is_finite(part, plate) for part in expr.children)
    if expr.sources or any(isinstance(node, Apply) and node.operation == "lgamma" for node in walk(expr)):
        return True
    return math.isfinite(grand_total(expr, plate))


def gather(values: Expr, position: Expr, axes: tuple[Axis, ...], element: Axis) -> Expr:
    """As `scatter`, along `element`, for values and positions that may be unknown."""
    if not values.sources and not position.sources:
        return over(scatter(values, position, axes, element.size), element)
    if not position.sources and set(axes).isdisjoint(values.axes):
        return gather(ONE, position, axes, element) * release(values)
    if not position.sources:
        terms = expand(values, values.sources)
        if not any(term.summed or set(axes).intersection(term.monomial.axes) for term in terms):
            return add_up(gather(term.coefficient, position, axes, element) * term.monomial for term in terms)
    values, position = release(values), release(position)
    if element.size == 1:
        return total(values, *axes)
    if isinstance(position, Constant) and position.axes:
        return _padded(values, position, axes, element)
    return total(where(equal(position, counter(element)), values, 0), *axes)


def _padded(values: Expr, position: Constant, axes: tuple[Axis, ...], element: Axis) -> Expr:
    """The graph has no scatter, so each element reads as many places as the busiest one has."""
    owner = numbers(position, axes).astype(np.intp).ravel()
    counts = np.bincount(owner, minlength=element.size)
    slot = Axis(int(counts.max()))
    if max(len(owner), element.size) * slot.size > 16 * max(len(owner), element.size) + 100_000:
        raise Declined("its groups of rows are too long to sum symbolically")
    used = np.arange(slot.size) < counts[:, None]
    first = np.minimum(np.cumsum(counts) - counts, len(owner) - 1)
    places = np.argsort(owner, kind="stable")[first[:, None] + np.arange(slot.size) * used]
    flat, indices = unravel(axes)
    read = substitute(substitute(values, indices), {flat: over(places, element, slot)})
    return total(where(over(used, element, slot), read, 0), slot)
