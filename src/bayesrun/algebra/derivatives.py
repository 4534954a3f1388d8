"""Reverse-mode derivatives, from graph to graph.

The adjoint of a node is an expression over that node's axes. Reading an element reverses to adding into an `Adjoint`.
A zero adjoint cancels any slope, even an infinite or missing one, so a branch that is not taken leaves no trace.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.graph import (
    Apply,
    Axis,
    Call,
    Constant,
    Expr,
    Operand,
    Recurrence,
    Reduce,
    Select,
    Source,
    Take,
    Variable,
    in_order,
    walk,
)

Factors: TypeAlias = Sequence[Operand]


class Term:
    """Adds `value` to the element of `target` at `position`, for each combination of their axes."""

    def __init__(self, target: Source, position: Expr, value: Expr) -> None:
        self.target, self.position, self.value = target, position, value


class Adjoint(Source):
    """The derivative with respect to each element of the source `of`, which starts as the sum of `terms`.

    For a matrix call, that sum is then carried back to the call's argument. For a recurrence it is swept backwards:
    each element passes its own adjoint, times the slopes in its piece's `links`, to the elements that it read.
    """

    def __init__(self, of: Source) -> None:
        self.of, self.size, self.sources = of, of.size, of.sources
        self.terms: list[Term] = []
        self.links: list[list[Term]] = []


def gradient(root: Expr, variable: Variable) -> Adjoint:
    """The derivative of a scalar in which `logsumexp` has been written out."""
    adjoints: dict[Source, Adjoint] = {variable: Adjoint(variable)}
    if isinstance(root, Select) and len(live := [k for k, option in enumerate(root.options) if option.sources]) == 1:
        # A last test of the total is applied last, or no loop could run until every loop's value was known.
        axis = Axis(variable.size)
        slope = b.elements(gradient(root.options[live[0]], variable), [axis])
        adjoints[variable].terms.append(
            Term(adjoints[variable], b.counter(axis), b.weigh(b.equal(root.index, live[0]), slope))
        )
        return adjoints[variable]
    seeds: dict[Expr, Expr] = {root: b.ONE}
    fixed = root.sources - {variable}
    roots: list[Expr | Source] = [root]
    for item in reversed(in_order(roots, _inputs)):
        if isinstance(item, Source):
            if item in adjoints:
                _enter(adjoints[item], seeds)
        elif (adjoint := seeds.pop(item, b.ZERO)) is not b.ZERO:
            if not isinstance(item, Take):
                _pass_back(item, adjoint, seeds, lambda child: not child.sources <= fixed)
            elif not item.source.sources <= fixed and not reads_itself(item):
                target = adjoints.setdefault(item.source, Adjoint(item.source))
                target.terms.append(Term(target, item.position, adjoint))
    return adjoints[variable]


def reads_itself(read: Take) -> bool:
    """Whether this is a recurrence's read of its own earlier elements."""
    return isinstance(read.source, Recurrence) and read.source in read.sources


def _inputs(item: Expr | Source) -> Sequence[Expr | Source]:
    if isinstance(item, Source):
        return item.inputs
    if isinstance(item, Take):
        return () if reads_itself(item) else (item.source,)
    return item.children


def _enter(adjoint: Adjoint, seeds: dict[Expr, Expr]) -> None:
    """Seed the expressions that a source is computed from, now that every read of it has been passed."""
    source = adjoint.of
    if isinstance(source, Call):
        argument, dims = source.argument
        _add(seeds, argument, b.elements(adjoint, dims), [], dims)
    elif isinstance(source, Recurrence):
        for axis, positions, body in source.pieces:
            adjoint.links.append(list(_links(adjoint, body, axis)))
            _add(seeds, body, b.take(adjoint, Constant(positions, (axis,))), [], (axis,))


def _links(adjoint: Adjoint, body: Expr, axis: Axis) -> Iterator[Term]:
    """The slope of a piece, at each position along its axis, with respect to each element that it reads."""
    slopes: dict[Expr, Expr] = {body: b.ONE}
    for node in reversed(walk(body)):
        if adjoint.of in node.sources and (slope := slopes.pop(node, b.ZERO)) is not b.ZERO:
            if not isinstance(node, Take):
                _pass_back(node, slope, slopes, lambda child: adjoint.of in child.sources, axis)
            elif node.source is adjoint.of:
                yield Term(adjoint, node.position, slope)


def _pass_back(
    node: Expr, adjoint: Expr, seeds: dict[Expr, Expr], wanted: Callable[[Expr], bool], kept: Axis | None = None
) -> None:
    for slot, child in enumerate(node.children):
        if wanted(child):
            _add(seeds, child, adjoint, slope_factors(node, slot), [axis for axis in node.axes if axis is not kept])


def _add(seeds: dict[Expr, Expr], node: Expr, adjoint: Expr, factors: Factors, axes: Sequence[Axis]) -> None:
    """Add the adjoint times the factors, summed over whichever of `axes` the node lacks. Invariant factors go last."""
    summed = [axis for axis in axes if axis not in node.axes]
    slopes = [b.lift(factor) for factor in factors]
    if b.ZERO in slopes:
        return
    if summed:
        inside = [slope for slope in slopes if not set(summed).isdisjoint(slope.axes)]
        adjoint, slopes = b.total(_scaled(adjoint, inside), *summed), [each for each in slopes if each not in inside]
    share = _scaled(adjoint, slopes)
    seeds[node] = seeds[node] + share if node in seeds else share


def _scaled(adjoint: Expr, slopes: Sequence[Expr]) -> Expr:
    for slope in slopes:
        finite = isinstance(slope, Constant) and np.isfinite(slope.values).all()
        adjoint = adjoint * slope if finite else b.weigh(adjoint, slope)
    return adjoint


def slope_factors(node: Expr, slot: int) -> Factors:
    """Factors whose product is the derivative of a node with respect to one of its children."""
    if isinstance(node, Select):
        # Not folded: with known indices that would hold one array of flags for each option.
        return [Apply("eq", (node.index, b.lift(slot - 1)))] if slot else [0]
    if isinstance(node, Reduce):
        return _reduction_slope(node)
    assert isinstance(node, Apply)
    if len(node.children) == 1:
        return _UNARY[node.operation](node.children[0], node)
    if node.operation in ("log_gamma_lower", "log_gamma_upper", "log_beta_lower"):
        return _tail_slope(node, slot)
    return _BINARY[node.operation][slot](*node.children, node)


def _reduction_slope(node: Reduce) -> Factors:
    body, axis = node.body, node.axis
    if node.operation == "max":
        best = b.equal(body, node)
        return [best, 1 / b.total(best, axis)]
    if node.operation == "prod":
        zero = b.equal(body, 0)
        nonzero = b.where(zero, 1, body)
        return [b.equal(b.total(zero, axis), zero), b.reduce("prod", nonzero, axis) / nonzero]
    assert node.operation == "sum"
    return []


def _tail_slope(node: Apply, slot: int) -> Factors:
    *shapes, x = node.children
    if slot < len(shapes):
        # There is no closed form. A central difference, on the scale of the law's own spread, is good to about 1e-8.
        shape = shapes[slot]
        step = 3e-5 * b.minimum(shape, b.sqrt(shape))
        above, below = (
            b.apply(node.operation, *shapes[:slot], moved, *shapes[slot + 1 :], x)
            for moved in (shape + step, shape - step)
        )
        return [above - below, 0.5 / step]
    log_density = (shapes[0] - 1) * b.log(x) - b.lgamma(shapes[0])
    if node.operation == "log_beta_lower":
        log_density += (shapes[1] - 1) * b.log1p(-x) - b.lgamma(shapes[1]) + b.lgamma(shapes[0] + shapes[1])
        return [(x > 0) & (x < 1), b.exp(log_density - node)]
    return [(x > 0) & (x < math.inf), b.exp(log_density - x - node), -1 if node.operation == "log_gamma_upper" else 1]


def _base_slope(x: Expr, y: Expr, power: Expr) -> Factors:
    """The infinite slope of a root at 0 counts as none, as for a distance from a point to itself."""
    exponent = b.number(y)
    if exponent is not None and exponent >= 1:
        return [x ** (y - 1), y]
    return [b.where(b.equal(x, 0), b.equal(y, 1), power / x), y]


def _log_normal_density(x: Expr) -> Expr:
    return -0.5 * x * x - 0.5 * math.log(2 * math.pi)


# Each takes the operands and then the result.
_UNARY: dict[str, Callable[[Expr, Expr], Factors]] = {
    "neg": lambda x, r: [-1],
    "exp": lambda x, r: [r],
    "expm1": lambda x, r: [b.exp(x)],
    "log": lambda x, r: [1 / x],
    "log1p": lambda x, r: [1 / (1 + x)],
    "sqrt": lambda x, r: _base_slope(x, b.lift(0.5), r),
    "abs": lambda x, r: [(x > 0) - (x < 0)],
    "sin": lambda x, r: [b.apply("cos", x)],
    "cos": lambda x, r: [b.apply("sin", x), -1],
    "atan": lambda x, r: [1 / (1 + x * x)],
    "tanh": lambda x, r: [1 - r * r],
    "inv_logit": lambda x, r: [r, b.inv_logit(-x)],
    "softplus": lambda x, r: [b.inv_logit(x)],
    "log1mexp": lambda x, r: [-1 / b.expm1(-x)],
    "lgamma": lambda x, r: [b.apply("digamma", x)],
    "digamma": lambda x, r: [Apply("trigamma", (x,))],
    "Phi": lambda x, r: [b.exp(_log_normal_density(x))],
    "log_Phi": lambda x, r: [b.exp(_log_normal_density(x) - r)],
    "probit": lambda x, r: [b.exp(-_log_normal_density(r))],
    **dict.fromkeys(("floor", "not", "finite_or_zero", "rescaler"), lambda x, r: [0]),
}
_BINARY: dict[str, tuple[Callable[..., Factors], Callable[..., Factors]]] = {
    "add": (lambda x, y, r: [], lambda x, y, r: []),
    "sub": (lambda x, y, r: [], lambda x, y, r: [-1]),
    "div": (lambda x, y, r: [1 / y], lambda x, y, r: [1 / y, r, -1]),
    "pow": (_base_slope, lambda x, y, r: [r, b.log(x)]),
    "min": (lambda x, y, r: [x <= y], lambda x, y, r: [y < x]),
    "max": (lambda x, y, r: [y <= x], lambda x, y, r: [x < y]),
    "logaddexp": (lambda x, y, r: [b.inv_logit(x - y)], lambda x, y, r: [b.inv_logit(-(x - y))]),
    **dict.fromkeys(("mul", "weigh"), (lambda x, y, r: [y], lambda x, y, r: [x])),
    **dict.fromkeys(("lt", "le", "eq", "and", "or"), (lambda x, y, r: [0], lambda x, y, r: [0])),
}
