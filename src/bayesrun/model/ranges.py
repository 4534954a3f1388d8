"""Bounds on the values of an expression, by interval arithmetic. They always hold, but need not be tight."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set
from functools import reduce
from itertools import product

import numpy as np

from bayesrun.algebra import build
from bayesrun.algebra.extents import Extent, extent_of
from bayesrun.algebra.graph import Apply, Axis, Call, Constant, Expr, Reduce, Select, Source, Stored, Take, walk
from bayesrun.algebra.operations import SCALAR, TESTS
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.mixtures import Choice
from bayesrun.model.variables import RandomVariable, Range

_MONOTONE = {"add", "sub", "mul", "neg", "min", "max", "floor", "exp", "expm1", "inv_logit", "Phi", "tanh"}
_ROUNDING = 1e-9
_KEEP_WHOLE = {"add", "sub", "mul", "neg", "min", "max", "abs"}


def range_of(expr: Expr) -> Range:
    if isinstance(expr, Constant):
        return _of_numbers(expr.extent)
    found: dict[Expr, Range] = {}
    for node in walk(expr):
        found[node] = _of_node(node, [found[child] for child in node.children])
    return found[expr]


def range_of_support(distribution: Distribution) -> Range:
    support = distribution.support
    return Range(range_of(support.lower).low, range_of(support.upper).high, distribution.discrete)


def varies_continuously(expr: Expr) -> bool:
    """Whether a continuous variable reaches the value other than through a test, `floor` or an index."""
    found: dict[Expr, bool] = {}
    for node in walk(expr):
        if isinstance(node, Take):
            found[node] = any(not _of_source(source).whole for source in node.source.sources)
        elif isinstance(node, Apply) and (node.operation in TESTS or node.operation == "floor"):
            found[node] = False
        else:
            found[node] = any(found[child] for child in (node.options if isinstance(node, Select) else node.children))
    return found[expr]


def misused(distribution: Distribution, kept: Set[Axis]) -> Expr:
    """1 where an argument is out of its range, as `a + b * x` may be for a rate."""
    if isinstance(distribution, Choice):
        return build.select(distribution.index, [misused(option, kept) for option in distribution.options])
    wall: Expr = build.ZERO
    for _, expr, lower, upper in distribution.requirements():
        if expr.sources:
            low, high, _ = range_of(expr)
            test = (expr < lower if low < lower else build.ZERO) | (
                expr > upper + _ROUNDING if high > upper else build.ZERO
            )
            wall = wall | build.reduce("max", test, *(axis for axis in test.axes if axis not in kept))
    return wall


def _of_numbers(extent: Extent) -> Range:
    return Range(extent.low, extent.high, extent.whole) if extent.low <= extent.high else Range(0, 0, True)


def _of_source(source: Source) -> Range:
    if isinstance(source, Stored):
        return _of_numbers(extent_of(source.values))
    if isinstance(source, Call) and source.function == "cumsum":
        low, high, whole = range_of(source.argument.expr)
        return Range(min(low, low * source.argument.shape[-1]), max(high, high * source.argument.shape[-1]), whole)
    return (source.range if isinstance(source, RandomVariable) else None) or Range()


def _of_node(node: Expr, parts: Sequence[Range]) -> Range:
    if isinstance(node, Constant):
        return _of_numbers(node.extent)
    if isinstance(node, Take):
        return _of_source(node.source)
    if isinstance(node, Select):
        return reduce(Range.union, parts[1:])
    if isinstance(node, Apply):
        return _of_operation(node.operation, parts)
    assert isinstance(node, Reduce)
    (body,) = parts
    if node.operation == "sum":
        return Range(body.low * node.axis.size, body.high * node.axis.size, body.whole)
    if node.operation == "prod":
        return Range(0, 1, body.whole) if body.low >= 0 and body.high <= 1 else Range(whole=body.whole)
    return body if node.operation == "max" else Range()


def _of_operation(operation: str, parts: Sequence[Range]) -> Range:
    whole = operation == "floor" or (operation in _KEEP_WHOLE and all(part.whole for part in parts))
    first, last = parts[0], parts[-1]
    if operation in TESTS:
        return Range(0, 1, True)
    if operation == "abs":
        return Range(0, max(-first.low, first.high), whole)
    if operation == "pow" and last.whole and last.low == last.high >= 0:
        with np.errstate(over="ignore"):
            reach = float(np.power(max(-first.low, first.high), last.low, dtype=np.float64))
        return Range(0 if first.low >= 0 or last.low % 2 == 0 else -reach, reach, first.whole)
    if operation in _MONOTONE or (operation == "div" and last.low > 0) or (operation == "sqrt" and first.low >= 0):
        corners = np.array(list(product(*(part[:2] for part in parts))), np.float64).T
        with np.errstate(all="ignore"):
            values = SCALAR[operation](*corners)
        if operation == "mul":
            values[np.isnan(values)] = 0
        if not np.isnan(values).any():
            return Range(float(values.min()), float(values.max()), whole)
    keeps_sign = first.low >= 0 and (operation == "pow" or (operation == "div" and last.low >= 0))
    return Range(0 if keeps_sign or operation in ("sqrt", "softplus") else -math.inf, math.inf, whole)
