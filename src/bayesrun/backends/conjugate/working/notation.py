"""Expressions and laws as a person would write them, cut short where they are long."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from bayesrun.algebra.alignment import align
from bayesrun.algebra.build import number, total
from bayesrun.algebra.graph import Apply, Array, Call, Constant, Expr, Reduce, Select, Take, walk
from bayesrun.algebra.terms import add_up, expand, release
from bayesrun.backends.conjugate.rows import known
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.family import Family
from bayesrun.distributions.improper import PowerLaw
from bayesrun.distributions.truncation import Truncated
from bayesrun.model.laws import Law
from bayesrun.model.variables import RandomVariable

_MOST_NUMBERS = 5
_MOST_NODES = 100
_LONGEST = 200
_TIGHTEST = 9
# Each operator's sign, and how tightly it binds.
_INFIX = {
    "or": (" or ", 0),
    "and": (" and ", 1),
    "lt": (" < ", 2),
    "le": (" <= ", 2),
    "eq": (" = ", 2),
    "add": (" + ", 3),
    "sub": (" - ", 3),
    "mul": (" * ", 4),
    "weigh": (" * ", 4),
    "div": (" / ", 4),
    "pow": ("^", 6),
}


def figures(values: Any) -> str:
    array = np.asarray(values)
    if array.size == 1:
        return f"{array.item() + 0.0:.6g}"
    return f"[{', '.join(map(figures, array[:_MOST_NUMBERS]))}{', ...' if len(array) > _MOST_NUMBERS else ''}]"


def tidy(expr: Expr) -> Expr:
    """The same value with numbers gathered, signs brought out and negative powers below the line."""
    expr = release(expr)
    if not expr.sources:
        return expr
    if isinstance(expr, Apply) and expr.operation == "div" and expr.children[1].sources:
        return tidy(expr.children[0]) / tidy(expr.children[1])
    if sum(1 for _ in walk(expr)) > _MOST_NODES:
        return expr
    added: list[Expr] = []
    taken: list[Expr] = []
    for coefficient, powers, summed in expand(expr, expr.sources):
        values = known(coefficient).values
        part: Expr = Constant(values.flat[0]) if powers and np.ptp(values) == 0 else coefficient
        part = -part if (negative := bool(np.all(values <= 0))) else part
        for atom, power in sorted(powers, key=lambda pair: pair[1] < 0):
            base = tidy(atom) if isinstance(atom, Apply) and atom.operation in ("add", "sub") else atom
            part = part * base**power if power > 0 else part / base**-power
        (taken if negative else added).append(total(part, *summed))
    return reduce(operator.sub, taken, add_up(added))


def text(expr: Expr, tightness: int = 0) -> str:
    """In brackets, if it binds less tightly than asked."""
    root = release(expr)
    written: dict[Expr, tuple[str, int]] = {}

    def operand(node: Expr, least: int) -> str:
        words, binds = written[node]
        return words if binds >= least else f"({words})"

    for node in walk(root):
        words, binds = "", _TIGHTEST
        if isinstance(node, Constant):
            words = figures(node.values)
            binds = 5 if words.startswith("-") else _TIGHTEST
        elif isinstance(node, Take):
            words = _element(node, operand(node.position, 0))
        elif isinstance(node, Reduce):
            words = f"{node.operation}({operand(node.body, 0)})"
        elif isinstance(node, Select):
            options = [operand(option, 0) for option in node.options]
            words = f"({', '.join(options)})"
            if node.index.sources and len(options) == 2:
                words, binds = f"if {operand(node.index, 0)} then {options[1]} else {options[0]}", -1
        elif isinstance(node, Apply) and node.operation == "pow" and number(node.children[1]) == -1:
            words, binds = f"1 / {operand(node.children[0], 5)}", 4
        elif isinstance(node, Apply) and node.operation in _INFIX:
            (sign, binds), (left, right) = _INFIX[node.operation], node.children
            words = operand(left, binds + (sign == "^")) + sign + operand(right, 5 if sign == "^" else binds + 1)
        elif isinstance(node, Apply) and node.operation == "neg":
            words, binds = "-" + operand(node.children[0], 6), 5
        elif isinstance(node, Apply):
            words = f"{node.operation}({', '.join(operand(child, 0) for child in node.children)})"
        words = re.sub(r" \* \(1 / (\w+)\)$", r" / \1", words)
        written[node] = (words if len(words) <= _LONGEST else words[:_LONGEST] + "..."), binds
    return operand(root, tightness) if tightness else written[root][0]


def _element(node: Take, position: str) -> str:
    source = node.source
    if not isinstance(source, RandomVariable):
        return f"{source.function}(...)" if isinstance(source, Call) else "..."
    if (place := number(node.position)) is not None:
        return source.element_name(int(place))
    return f"{source.name}[{position}]" if node.position.sources else source.name


def array_text(array: Array) -> str:
    """As `text`, with a constant's own dimensions last."""
    expr = array.expr
    if not isinstance(expr, Constant) or not array.dims:
        return text(expr)
    axes = (*(axis for axis in expr.axes if axis not in array.dims), *array.dims)
    return figures(np.broadcast_to(align(expr.values, expr.axes, axes), [axis.size for axis in axes]))


def distribution_text(distribution: Distribution, *more: str) -> str:
    if isinstance(distribution, Truncated):
        ends = {"lower": distribution.lower, "upper": distribution.upper}
        bounds = (f"{name} = {text(end)}" for name, end in ends.items() if number(end) not in (np.inf, -np.inf))
        return distribution_text(distribution.inner, *bounds)
    if isinstance(distribution, Family):
        given = {name: array_text(array) for name, array in distribution.arguments.items()}
        inside = [f"{name} = {words}" for name, words in given.items() if words not in ("inf", "-inf")]
    else:
        inside = [distribution_text(part) for part in distribution.parts()[:_MOST_NUMBERS]]
    return f"{distribution.name}({', '.join([*inside, *more])})"


def law_text(law: Law, rewrite: Callable[[Expr], Expr] = release) -> str:
    if isinstance(law.distribution, PowerLaw):
        return f"p({law.name}) proportional to {law.name}^{text(law.distribution['power'])}"
    name = f"({law.name})" if len(law.variables) > 1 else law.name
    return f"{name} ~ {distribution_text(law.distribution.map(rewrite))}"
