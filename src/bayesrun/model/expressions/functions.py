"""The built-in functions of expressions. Adding one is an entry in `FUNCTIONS`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesrun.algebra import arrays
from bayesrun.algebra.build import ONE, ZERO, apply, counter, equal, exp, log, log1p, reduce, sqrt, total
from bayesrun.algebra.graph import Array, Axis, Constant, Expr
from bayesrun.errors import ModelError
from bayesrun.limits import current_budget
from bayesrun.model.expressions.labels import number_text
from bayesrun.model.expressions.values import (
    Value,
    from_array,
    from_numbers,
    in_order_of,
    known_count,
    numeric,
    shape_text,
    stacked,
    together,
)


class Function(NamedTuple):
    """`parameters` may be given by position or by name; those past `required` may be left out.

    A function that is `fitted` summarises rows, so a prediction for new rows keeps the value that it had.
    """

    compute: Callable[..., Value]
    parameters: tuple[str, ...] = ("x",)
    required: int = 1
    fitted: bool = False


def _elementwise(formula: Callable[[Expr], Expr]) -> Function:
    return Function(lambda x: x.holding(formula(numeric(x).expr)))


def _along(x: Value, axis: Value | None) -> tuple[Axis, ...]:
    if axis is None:
        return x.dims
    number = known_count(axis, "`axis`", 1)
    if number > len(x.dims):
        raise ModelError(f"there is no axis {number} in {shape_text(x.shape)}", hint="axes count from 1")
    return (x.dims[number - 1],)


def _reduction(formula: Callable[[Value, tuple[Axis, ...]], Expr], fitted: bool = True) -> Function:
    def compute(x: Value, axis: Value | None = None) -> Value:
        axes = _along(x, axis)
        kept = [slot for slot, dim in enumerate(x.dims) if dim not in axes]
        dims, labels = tuple(x.dims[slot] for slot in kept), tuple(x.labels[slot] for slot in kept)
        return Value(formula(x, axes), dims, labels)

    return Function(compute, ("x", "axis"), fitted=fitted)


def _fold(operation: str, neutral: float, x: Value, axes: tuple[Axis, ...]) -> Expr:
    return reduce(operation, numeric(x).filled(neutral), *axes)


_sum, _prod, _max = partial(_fold, "sum", 0.0), partial(_fold, "prod", 1.0), partial(_fold, "max", -math.inf)


def _min(x: Value, axes: tuple[Axis, ...]) -> Expr:
    return -_max(x.holding(-numeric(x).expr), axes)


def _count(x: Value, axes: tuple[Axis, ...]) -> Expr:
    return total(x.mask, *axes)


def _mean(x: Value, axes: tuple[Axis, ...]) -> Expr:
    return _sum(x, axes) / _count(x, axes)


def _var(x: Value, axes: tuple[Axis, ...]) -> Expr:
    return _sum(x.holding((numeric(x).expr - _mean(x, axes)) ** 2), axes) / (_count(x, axes) - 1)


def _extreme(operation: str, formula: Callable[[Value, tuple[Axis, ...]], Expr]) -> Function:
    def compute(x: Value, y: Value | None = None, axis: Value | None = None) -> Value:
        if y is None:
            return _reduction(formula).compute(x, axis)
        frame, operands = together(numeric(x), numeric(y))
        return frame.holding(apply(operation, *operands))

    return Function(compute, ("x", "y", "axis"), fitted=True)


def standardize(x: Value, axis: Value | None = None, basis: Value | None = None) -> Value:
    """`basis` supplies the mean and the sd, where they are not those of `x`."""
    basis = basis or x
    centre, spread = (_reduction(formula).compute(basis, axis) for formula in (_mean, _var))
    kept = [dim for dim in x.dims if dim not in _along(x, axis)]
    return x.holding((numeric(x).expr - centre.over(kept).expr) / sqrt(spread.over(kept).expr))


def _size(x: Value, axis: Value | None = None) -> Value:
    """A ragged axis is as long as the part of it that has any elements."""
    sizes = [
        Value(total(ONE if x.mask is ONE else reduce("max", x.mask, *set(x.dims) - {dim}), dim))
        for dim in _along(x, axis)
    ]
    return stacked(sizes) if axis is None else sizes[0]


def _softmax(x: Value, axis: Value | None = None) -> Value:
    axes = x.dims[-1:] if axis is None else _along(x, axis)
    return x.holding(exp(numeric(x).expr - _fold("logsumexp", -math.inf, x, axes)))


def _cumsum(x: Value, axis: Value | None = None) -> Value:
    axes = _along(x, axis)
    if len(axes) != 1:
        raise ModelError(f"`cumsum` runs along one axis, and this is {shape_text(x.shape)}", hint="give `axis =`")
    moved = Array(numeric(x).filled(0), (*(dim for dim in x.dims if dim not in axes), *axes))
    return x.holding(arrays.matrix_function("cumsum", moved).expr)


def _levels(x: Value) -> Value:
    numbers = x.holding(x.filled(math.nan)).known()
    if numbers is None:
        raise ModelError("`levels` needs a constant array", hint="give it a column of data")
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if x.states is not None:
        distinct = np.array(sorted(distinct, key=lambda code: x.states[int(code)]))  # type: ignore[index]
    return from_numbers(distinct)._replace(states=x.states)


def matmul(left: Value, right: Value) -> Value:
    if not left.dims or not right.dims or left.shape[-1] != right.shape[0]:
        raise ModelError(
            f"cannot multiply {shape_text(left.shape)} by {shape_text(right.shape)} as matrices",
            hint="the last size on the left must equal the first on the right; `*` multiplies element by element",
        )
    right = in_order_of((left.labels[-1], *right.labels[1:]), numeric(right).fresh())
    operands = (Array(value.filled(0), value.dims) for value in (numeric(left), right))
    product = arrays.matmul(*operands)
    return Value(product.expr, product.dims, (*left.labels[:-1], *right.labels[1:]))


def _dot(x: Value, y: Value) -> Value:
    if len(x.dims) != 1 or len(y.dims) != 1:
        raise ModelError(
            f"`dot` takes two vectors, not {shape_text(x.shape)} and {shape_text(y.shape)}", hint="use `@`"
        )
    return matmul(x, y)


def _square(x: Value, function: str) -> Value:
    """With its columns in the order of its rows, where they have the same labels."""
    if len(x.dims) != 2 or x.shape[0] != x.shape[1]:
        raise ModelError(f"`{function}` needs a square matrix, not {shape_text(x.shape)}", hint="check its indices")
    rows, columns = x.labels
    is_reordered = isinstance(rows, tuple) and set(rows) == set(columns)
    return in_order_of((rows, rows), numeric(x)) if is_reordered else numeric(x)


def _diag(x: Value) -> Value:
    if len(x.dims) == 1:
        current_budget().require(x.shape[0] ** 2, "this array")
        column = Axis(x.shape[0])
        expr, mask = numeric(x).expr * equal(counter(x.dims[0]), counter(column)), x.mask & x.over([column]).mask
        return Value(expr, (*x.dims, column), x.labels * 2, mask=mask)
    return _square(x, "diag").moved({x.dims[1]: x.dims[0]}, x.dims[:1], x.labels[:1])


def _cholesky(x: Value) -> Value:
    x = _square(x, "cholesky")
    factor = arrays.matrix_function("cholesky", x.array).expr
    if isinstance(factor, Constant) and np.isnan(factor.values).any():
        raise ModelError("this matrix is not positive definite", hint="add a small multiple of `identity(n)`")
    return x.holding(factor)


def _filled(content: Expr, n: Value, m: Value | None = None) -> Value:
    shape = [known_count(size, "a size") for size in (n, m) if size is not None]
    current_budget().require(math.prod(shape), "this array")
    return from_array(Array(content, tuple(map(Axis, shape))))


def _identity(n: Value) -> Value:
    frame = _filled(ZERO, n, n)
    return frame.holding(equal(*map(counter, frame.dims)))


def cut(x: Value, edges: Value | None = None, bins: Value | None = None, basis: Value | None = None) -> Value:
    """Each interval includes its upper edge. `basis` supplies the quantiles, where they are not those of `x`."""
    if (edges is None) == (bins is None):
        raise ModelError("`cut` takes either a list of edges or `bins =`", hint="as in `cut(x, [0, 10])`")
    if bins is not None:
        numbers = (basis or x).holding(numeric(basis or x).filled(math.nan)).known()
        if numbers is None or np.isnan(numbers).all():
            raise ModelError("`bins =` needs data to count", hint="for a random variable, list the edges")
        count = min(known_count(bins, "`bins`", 2), max(numbers.size, 2))
        edges = from_numbers(np.unique(np.nanquantile(numbers, np.arange(1, count) / count)))
    assert edges is not None
    points = numeric(edges).known()
    if points is None or points.ndim != 1 or not points.size or not (np.diff(points, prepend=-np.inf) > 0).all():
        raise ModelError("the edges of `cut` must be constants in increasing order", hint="as in `cut(x, [0, 10])`")
    texts = [f"{point:.6g}" for point in points]
    if len(set(texts)) < len(texts):
        texts = list(map(number_text, points.tolist()))
    states = (f"<= {texts[0]}", *(f"{low} to {high}" for low, high in zip(texts, texts[1:])), f"> {texts[-1]}")  # noqa: B905, RUF007
    position: Expr = ZERO
    for point in points:
        position = position + (numeric(x).expr > point)
    return x.holding(position, states)


_PLAIN = ("exp", "log", "log1p", "sqrt", "abs", "floor", "sin", "cos", "tanh", "lgamma", "inv_logit", "probit", "Phi")
ELEMENTWISE = (*_PLAIN, "log10", "logit")

FUNCTIONS: dict[str, Function] = {
    **{name: _elementwise(partial(apply, name)) for name in _PLAIN},
    "log10": _elementwise(lambda x: log(x) / math.log(10)),
    "logit": _elementwise(lambda x: log(x) - log1p(-x)),
    "sum": _reduction(_sum),
    "prod": _reduction(_prod),
    "mean": _reduction(_mean),
    "var": _reduction(_var),
    "sd": _reduction(lambda x, axes: sqrt(_var(x, axes))),
    "min": _extreme("min", _min),
    "max": _extreme("max", _max),
    "length": _reduction(_count, fitted=False),
    "size": Function(_size, ("x", "axis")),
    "standardize": Function(standardize, ("x", "axis"), fitted=True),
    "softmax": Function(_softmax, ("x", "axis")),
    "cumsum": Function(_cumsum, ("x", "axis")),
    "levels": Function(_levels),
    "cut": Function(cut, ("x", "edges", "bins"), fitted=True),
    "dot": Function(_dot, ("x", "y"), 2),
    "transpose": Function(lambda x: x._replace(dims=x.dims[::-1], labels=x.labels[::-1])),
    "diag": Function(_diag),
    "cholesky": Function(_cholesky),
    "identity": Function(_identity, ("n",)),
    "zeros": Function(partial(_filled, ZERO), ("n", "m")),
    "ones": Function(partial(_filled, ONE), ("n", "m")),
}
