"""Data as values: files and the caller's objects, summaries, and the gaps that a likelihood makes unknowns of."""

from __future__ import annotations

import math

import numpy as np

from bayesrun.algebra.build import elements, where
from bayesrun.algebra.evaluate import Evaluator
from bayesrun.algebra.graph import Constant, Expr, Variable
from bayesrun.errors import ModelError, Span, located
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.expressions.values import Value, known_count, known_number, numeric, state_numbers
from bayesrun.model.expressions.written import arguments
from bayesrun.model.laws import Summary
from bayesrun.model.variables import RandomVariable
from bayesrun.syntax import nodes as ast


def lower_summary(scope: Scope, node: ast.Call) -> Summary:
    usage = "write `summary(n = , mean = , var = )`; `sum =` may replace `mean =`, and `sd =` `var =`"
    if node.arguments:
        raise ModelError("the arguments of `summary` must be named", node.arguments[0].span, usage)
    given = {}
    for name, argument in arguments(node, ("n", "mean", "sum", "var", "sd"), 1).items():
        with located(argument.span):
            value = scope.value(argument)
            given[name] = known_count(value, "`n`", 1) if name == "n" else known_number(value, f"`{name}`")
            if math.isinf(given[name]) or (name in ("var", "sd") and given[name] < 0):
                raise ModelError(f"`{name}` cannot be {given[name]:g}", hint=usage)
    if ("mean" in given) == ("sum" in given) or {"var", "sd"} <= given.keys():
        raise ModelError("a summary has one of `mean` and `sum`, and at most one of `var` and `sd`", node.span, usage)
    rows = int(given["n"])
    variance = given["sd"] ** 2 if "sd" in given else given.get("var", 0.0 if rows == 1 else None)
    mean = given["mean"] if "mean" in given else given["sum"] / rows
    return Summary(rows, mean, None if variance is None else variance * (rows - 1))


def with_gaps(data: Expr) -> Constant:
    """Observed data with NaN again in place of each unknown."""
    gaps = {source: np.full((1, source.size), np.nan) for source in data.sources if isinstance(source, Variable)}
    return data if isinstance(data, Constant) else Constant(Evaluator(gaps)(data)[0], data.axes)


def with_unknown_gaps(name: str, value: Value, span: Span) -> Value:
    """Observed data in which each NA is an element of a new variable."""
    has_gaps = isinstance(value.expr, Constant) and value.expr.extent.has_gaps
    if not has_gaps or (value.states is not None and state_numbers(value.states) is None):
        return value
    numbers = numeric(value).expr
    assert isinstance(numbers, Constant)
    # A complete pair such as no/yes stays comparable by name, since its positions are its numbers.
    states = value.states if value.states and state_numbers(value.states) == [0, 1] else None
    variable = RandomVariable(name, value.labels, states, "missing", span)
    gaps = Constant(np.isnan(numbers.values), numbers.axes)
    filled = Constant(np.nan_to_num(numbers.values, posinf=np.inf, neginf=-np.inf), numbers.axes)
    return value.holding(where(gaps, elements(variable, value.dims), filled), states)
