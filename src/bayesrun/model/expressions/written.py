"""What can be read straight from the syntax: a call's arguments, lists of plain numbers, and labels."""

from __future__ import annotations

import math
from collections.abc import Sequence

from bayesrun.errors import ModelError, did_you_mean
from bayesrun.syntax import nodes as ast


def arguments(
    node: ast.Call, parameters: Sequence[str], required: int, conditions: bool = False
) -> dict[str, ast.Expression]:
    """A call's arguments by parameter."""
    usage = f"write `{node.function}({', '.join(parameters[:required] or parameters)})`"
    if node.given and not conditions:
        raise ModelError(
            f"`{node.function}` takes no conditions after `|`", node.given[0].span, "for alternatives use `or`"
        )
    if len(node.arguments) > len(parameters):
        raise ModelError(f"too many arguments for `{node.function}`", node.arguments[len(parameters)].span, usage)
    given = dict(zip(parameters, node.arguments, strict=False))
    for named in node.named:
        if named.name in given:
            raise ModelError(f"`{named.name}` is given twice", named.span, usage)
        if named.name not in parameters:
            hint = (
                did_you_mean(named.name, parameters[required:])
                or f"to compare, write `{named.name} == {named.value.span.text}`"
            )
            raise ModelError(f"`{node.function}` has no argument `{named.name}`", named.span, hint)
        given[named.name] = named.value
    for parameter in parameters[:required]:
        if parameter not in given:
            raise ModelError(f"`{node.function}` needs its argument `{parameter}`", node.span, usage)
    return given


def plain_numbers(items: Sequence[ast.Expression]) -> list[float] | None:
    """The items' values, if all are written as numbers. Long lists and tables usually are."""
    numbers = []
    for item in items:
        if type(item) is ast.Number:
            numbers.append(item.value)
        elif type(item) is ast.Unary and item.operator == "-" and type(item.operand) is ast.Number:
            numbers.append(-item.operand.value)
        elif type(item) is ast.Name and item.name == "NA":
            numbers.append(math.nan)
        else:
            return None
    return numbers


def distinct_labels(labels: Sequence[ast.Label]) -> tuple[str, ...]:
    seen: dict[str, None] = {}
    for label in labels:
        if label.text in seen:
            raise ModelError(f"`{label.text}` is listed twice", label.span, "remove or rename one")
        seen[label.text] = None
    return tuple(seen)
