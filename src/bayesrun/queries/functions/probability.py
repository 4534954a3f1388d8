"""`P(...)`: the probability of an event, or a table over variables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bayesrun.algebra.arrays import element
from bayesrun.algebra.build import ONE, where
from bayesrun.algebra.graph import Array
from bayesrun.errors import ModelError, located
from bayesrun.model.conditions import lower_event
from bayesrun.model.expressions.values import Value, as_text
from bayesrun.posteriors.base import Estimate, Posterior
from bayesrun.queries.functions.posterior import several_of
from bayesrun.queries.functions.tables import table_question
from bayesrun.queries.quantities import Quantity, is_event, names_of
from bayesrun.queries.question import Question, numbers_question
from bayesrun.queries.scope import QueryScope
from bayesrun.syntax import nodes as ast


def _is_condition(node: ast.Expression) -> bool:
    logical = isinstance(node, ast.Unary | ast.Binary) and node.operator in ("not", "and", "or")
    setting = isinstance(node, ast.Call) and node.function in ("do", "soft")
    return logical or setting or isinstance(node, ast.Comparison)


def _key(node: ast.Expression, value: Value) -> Value:
    try:
        return as_text(value)
    except ModelError:
        text = node.span.text
        hint = f"ask for `posterior({text})`, or for an event such as `P({text} > 0)`"
        raise ModelError(f"`{text}` has no list of states to make a table of", node.span, hint) from None


def _probability(scope: QueryScope, node: ast.Call) -> Question:
    if not node.arguments:
        raise ModelError("`P` needs an event or a variable", hint="as in `P(Rain = yes)` or `P(Rain)`")
    values = [scope.value(argument) for argument in node.arguments]
    first, whole = node.arguments[0], values[0]
    if len(values) == 1 and whole.dims and not _is_list_equation(first):
        question = _elementwise(whole) if is_event(whole) else _for_each_element(first, whole)
        return scope.finish(question, [whole.array], node.given)
    outer, conditions = split_given(scope, node.given)
    inner, event = [], None
    for argument, value in zip(node.arguments, values, strict=True):
        if is_event(value) or _is_condition(argument):
            with located(argument.span):
                test = scope.spread(Value(lower_event(scope, argument).test), False).expr
                event = test & (ONE if event is None else event)
        else:
            inner += _keys(argument, value)
    for name, _ in outer:
        if name.partition("[")[0] in scope.model.names.declarations.decisions:
            scope.shared.notes.append(f"`{name}` follows the best policy; to set it, name a state")
    question = table_question(outer, inner, event, node.span.text)
    given = [Array(key.expr) for _, key in outer]
    return scope.finish(question, [*question.targets, *given], conditions)


def split_given(
    scope: QueryScope, given: Sequence[ast.Expression]
) -> tuple[list[tuple[str, Value]], list[ast.Expression]]:
    """What follows the `|` of a `P`: the variables to make a table over, and the conditions."""
    outer, conditions = [], []
    for condition in given:
        value = None if _is_condition(condition) or scope.earlier_answer(condition) else scope.value(condition)
        if value is None or is_event(value):
            conditions.append(condition)
        else:
            outer += _keys(condition, value)
    return outer, conditions


def _is_list_equation(node: ast.Expression) -> bool:
    match node:
        case ast.Comparison(operators=["=" | "==", *_], operands=[*_, ast.List() | ast.Labelled()]):
            return True
    return False


def _keys(node: ast.Expression, value: Value) -> list[tuple[str, Value]]:
    key = _key(node, value)
    if not key.dims:
        return [(node.span.text, key)]
    return [(name, Value(element(key.array, at), states=key.states)) for at, name in enumerate(names_of(node, key))]


def _for_each_element(node: ast.Expression, value: Value) -> Question:
    return several_of([Quantity.of(names_of(node, value), _key(node, value))], value)


def _elementwise(events: Value) -> Question:
    def ask(posterior: Posterior, xs: Sequence[Array]) -> Estimate:
        found = posterior.chances(xs[0])
        return found if events.mask is ONE else found._replace(value=np.where(events.present(), found.value, np.nan))

    array = Array(where(events.mask, events.expr, 0), events.dims)
    return numbers_question(lambda context: context.ask([array], ask), events.labels, (array,))


REBINDABLE = True
QUERIES = {"P": _probability}
