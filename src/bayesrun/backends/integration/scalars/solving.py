"""Differentiate an expression in one number, solve it for that number, and find where it is not smooth."""

from __future__ import annotations

import math
from collections.abc import Callable, Set
from functools import reduce

from bayesrun.algebra.affine import affine
from bayesrun.algebra.build import ONE, ZERO, apply, exp, expm1, log, log1p, number, select, total, where
from bayesrun.algebra.derivatives import slope_factors
from bayesrun.algebra.graph import Apply, Constant, Expr, Reduce, Select, Source, Take, walk
from bayesrun.algebra.operations import REDUCTIONS, TESTS
from bayesrun.algebra.rewrite import transform
from bayesrun.algebra.terms import add_up
from bayesrun.model.ranges import range_of

COMPARISONS = frozenset({"lt", "le", "eq"})
KINKS, POLES = frozenset({"abs", "min", "max"}), frozenset({"div", "pow", "log", "sqrt"})
UNKNOWN = Constant(math.nan)

# The values of one operand that may give the value `y`, for the first operand and for the second.
_INVERSES: dict[str, tuple[Callable[..., list[Expr]], ...]] = {
    "add": (lambda y, b: [y - b], lambda y, a: [y - a]),
    "sub": (lambda y, b: [y + b], lambda y, a: [a - y]),
    "mul": (lambda y, b: [y / b], lambda y, a: [y / a]),
    "div": (lambda y, b: [y * b], lambda y, a: [a / y]),
    "pow": (lambda y, b: _roots(y, b), lambda y, a: [log(y) / log(a)]),
    "min": (lambda y, b: [y], lambda y, a: [y]),
    "max": (lambda y, b: [y], lambda y, a: [y]),
    "neg": (lambda y: [-y],),
    "exp": (lambda y: [log(y)],),
    "expm1": (lambda y: [log1p(y)],),
    "log": (lambda y: [exp(y)],),
    "log1p": (lambda y: [expm1(y)],),
    "sqrt": (lambda y: [y * y],),
    "abs": (lambda y: [y, -y],),
    "tanh": (lambda y: [(log1p(y) - log1p(-y)) / 2],),
    "inv_logit": (lambda y: [log(y) - log1p(-y)],),
    "softplus": (lambda y: [y + apply("log1mexp", -y)],),
    "Phi": (lambda y: [apply("probit", y)],),
    "probit": (lambda y: [apply("Phi", y)],),
}


def _roots(y: Expr, power: Expr) -> list[Expr]:
    parity = (number(power) or 0.5) % 2
    if parity == 1:
        return [where(y < 0, -1, 1) * apply("abs", y) ** (1 / power)]
    root = y ** (1 / power)
    return [root, -root] if parity == 0 else [root]


def derivative(expr: Expr, variable: Source) -> Expr:
    """Between jumps. It is NaN where there is no rule."""

    def settle(node: Expr) -> Expr | None:
        if variable not in node.sources or (isinstance(node, Apply) and node.operation in (*TESTS, "floor")):
            return ZERO
        if isinstance(node, Take):
            return ONE if node.source is variable else UNKNOWN if variable in node.source.sources else ZERO
        return None

    def chain(node: Expr, slopes: list[Expr]) -> Expr:
        if isinstance(node, Select):
            return select(node.index, slopes[1:])
        if isinstance(node, Reduce) and node.operation == "sum":
            return total(slopes[0], node.axis)
        moving = [(slot, slope) for slot, slope in enumerate(slopes) if slope is not ZERO]
        if moving and getattr(node, "operation", "") in ("digamma", *REDUCTIONS):
            return UNKNOWN
        return add_up(reduce(Expr.__mul__, slope_factors(node, slot), slope) for slot, slope in moving)

    return transform(expr, settle, chain)


def solve(expr: Expr, variable: Source, value: Expr = ZERO) -> list[Expr] | None:
    """Expressions among which is every point at which `expr` passes through `value`. None if there is no formula."""
    while not (isinstance(expr, Take) and expr.source is variable):
        if variable not in varying(expr):
            return []
        holders = [place for place, child in enumerate(expr.children) if variable in child.sources]
        match expr:
            case Apply(operation=operation, children=operands) if len(holders) == 1 and operation in _INVERSES:
                (place,) = holders
                values = _INVERSES[operation][place](value, *operands[:place], *operands[place + 1 :])
                if len(values) > 1:
                    return _all([solve(operands[place], variable, each) for each in values])
                expr, value = operands[place], values[0]
            case Apply(operation="div", children=(above, below)):
                expr, value = above - value * below, ZERO
            case Apply(operation="min" | "max", children=options) | Select(options=options):
                return _all([solve(option, variable, value) for option in options])
            case _:
                return None if (line := affine(expr, {variable})) is None else [(value - line.offset) / line.slope]
    return [value]


def _all(found: list[list[Expr] | None]) -> list[Expr] | None:
    return None if None in found else list(dict.fromkeys(root for roots in found for root in roots or ()))


def _irregular(node: Expr) -> bool:
    """Whether it may cross a level more often than a search can be trusted to find."""
    if isinstance(node, Take):
        return bool(node.source.inputs)
    if isinstance(node, Reduce):
        return node.operation != "sum"
    return isinstance(node, Apply) and node.operation in ("floor", "sin", "cos")


def regular(expr: Expr) -> bool:
    return not any(map(_irregular, walk(expr)))


def varying(root: Expr) -> frozenset[Source]:
    """The variables that change the value other than at the zeros of `turning_points`."""
    found: dict[Expr, frozenset[Source]] = {}
    irregular: set[Expr] = set()
    for node in walk(root):
        if _irregular(node) or not irregular.isdisjoint(node.children):
            irregular.add(node)
        if isinstance(node, Take):
            found[node] = node.source.sources | found[node.position]
        elif isinstance(node, Apply) and node.operation in COMPARISONS:
            found[node] = node.sources if node.axes or node in irregular else frozenset()
        else:
            found[node] = frozenset[Source]().union(*(found[child] for child in node.children))
    return found[root]


def turning_points(operations: Set[str], *roots: Expr) -> list[Expr]:
    """Expressions at whose zeros the given operations are not smooth."""
    found = []
    for node in walk(*roots):
        if isinstance(node, Apply) and node.operation in operations and node.sources and not node.axes:
            first, last = node.children[0], node.children[-1]
            if node.operation in (*COMPARISONS, "min", "max"):
                found.append(first - last)
            elif node.operation != "pow":
                found.append(last)
            elif number(last) != 2:
                found.append(first)
    return [point for point in dict.fromkeys(found) if (span := range_of(point)).low <= 0 <= span.high]
