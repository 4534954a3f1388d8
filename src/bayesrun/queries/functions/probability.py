"""`P(...)`: the probability of an event, or a table over variables."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.arrays import element
from bayesrun.algebra.build import ONE, flat_position, lookup, where
from bayesrun.algebra.graph import Array, Expr, Take
from bayesrun.algebra.operations import Floats
from bayesrun.errors import InferenceError, ModelError, WithheldError, located
from bayesrun.model.conditions import Conditions, Event, lower_event
from bayesrun.model.expressions.values import BOOL, Value, as_text, require_array
from bayesrun.model.variables import Element
from bayesrun.posteriors.base import EXACT, Estimate, Posterior
from bayesrun.queries.question import Context, Question, Result, RowAnswers, from_estimate, plain
from bayesrun.queries.rows.scorers import table_scorer
from bayesrun.queries.scope import QueryScope
from bayesrun.syntax import nodes as ast

# Beside a probability smaller than this, a conditional one could be lost to underflow.
_FAINT = 1e-100


def is_event(value: Value) -> bool:
    """True or false by a test, and not as the state of a node."""
    return value.states == BOOL and not isinstance(value.expr, Take)


def _is_condition(node: ast.Expression) -> bool:
    logical = isinstance(node, ast.Unary | ast.Binary) and node.operator in ("not", "and", "or")
    return (
        logical or isinstance(node, ast.Comparison) or (isinstance(node, ast.Call) and node.function in ("do", "soft"))
    )


def _key(node: ast.Expression, value: Value) -> Value:
    try:
        return as_text(value)
    except ModelError:
        text = node.span.text
        hint = f"ask for `posterior({text})`, or for an event such as `P({text} > 0)`"
        raise ModelError(f"`{text}` has no list of states to make a table of", node.span, hint) from None


def nested(entries: Sequence[Any], states: Sequence[Sequence[str]]) -> Any:
    """Entries in row-major order, as objects within objects."""
    for own in reversed(states):
        entries = [dict(zip(own, entries[at : at + len(own)], strict=True)) for at in range(0, len(entries), len(own))]
    return entries[0]


def _probability(scope: QueryScope, node: ast.Call) -> Question:
    if not node.arguments:
        raise ModelError("`P` needs an event or a variable", hint="as in `P(Rain = yes)` or `P(Rain)`")
    values = [scope.value(argument) for argument in node.arguments]
    if len(values) == 1 and values[0].dims and not _is_list_equation(node.arguments[0]):
        if is_event(values[0]):
            return scope.finish(elementwise_probability(values[0]), [values[0].array], node.given)
        from bayesrun.queries.functions.posterior import posterior_of

        _key(node.arguments[0], values[0])
        return scope.finish(
            posterior_of(scope, [(node.arguments[0], values[0])], as_tables=True), [values[0].array], node.given
        )
    outer, conditions = split_given(scope, node.given)
    inner, event = [], None
    for argument, value in zip(node.arguments, values, strict=True):
        if is_event(value) or _is_condition(argument):
            with located(argument.span):
                test = scope.spread(Value(lower_event(scope, argument).test), False).expr
                event = test & (ONE if event is None else event)
        else:
            inner += _keys(argument, value)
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
    return (
        isinstance(node, ast.Comparison)
        and node.operators[0] in ("=", "==")
        and isinstance(node.operands[-1], ast.List)
    )


def _keys(node: ast.Expression, value: Value) -> list[tuple[str, Value]]:
    key = _key(node, value)
    if not key.dims:
        return [(node.span.text, key)]
    from bayesrun.queries.functions.posterior import names_of

    return [(name, Value(element(key.array, at), states=key.states)) for at, name in enumerate(names_of(node, key))]


class _Conditional(NamedTuple):
    """From tables along the first axis to flat rows of the answer, which is given their first `outer` variables."""

    sizes: Sequence[int]
    outer: int
    ends_in_event: bool

    def __call__(self, joint: Floats, totals: Floats) -> Floats:
        if self.outer:
            shape = len(joint), math.prod(self.sizes[: self.outer]), math.prod(self.sizes[self.outer :])
            sums = totals.reshape(shape).sum(axis=2, keepdims=True)
            joint = joint.reshape(shape) / np.where(sums > 0, sums, np.nan)
        flat = joint.reshape(len(joint), math.prod(self.sizes))
        return flat[:, 1::2] if self.ends_in_event else flat

    def of_rows(self, score: Callable[[np.ndarray], Floats], cases: np.ndarray) -> Floats:
        joint = score(cases)
        return self(joint, joint)


def table_question(
    outer: Sequence[tuple[str, Value]], inner: Sequence[tuple[str, Value]], event: Expr | None, text: str
) -> Question:
    """For each state of `outer`, the probability of each state of `inner` together with the event."""
    names = [name for name, _ in (*outer, *inner)]
    states = [key.states or () for _, key in (*outer, *inner)]
    arrays = [*(key.array for _, key in (*outer, *inner)), *([] if event is None else [Array(event)])]
    sizes = [*map(len, states), *([] if event is None else [2])]
    rows = math.prod(sizes[: len(outer)])
    conditional = _Conditional(sizes, len(outer), event is not None)

    def ask(posterior: Posterior, xs: Sequence[Array]) -> Estimate:
        return posterior.table([x.expr for x in xs], sizes)

    def magnified(context: Context, joint: Floats) -> Floats:
        """Rows too improbable for floats are asked for again, given that one of them holds, until none can."""
        joint, row = joint.reshape(rows, -1).copy(), flat_position([key.expr for _, key in outer], sizes[: len(outer)])
        faint = joint.sum(1) < _FAINT
        with suppress(InferenceError, WithheldError):
            while faint.any() and not faint.all():
                among = Conditions(events=(Event(lookup(faint * 1.0, row) > 0, text),))
                again = context.given(among)._replace(trace=None).ask(arrays, ask)
                if again.method not in EXACT:
                    break
                joint[faint] = again.value.reshape(rows, -1)[faint]
                faint &= joint.sum(1) < _FAINT
        return joint

    def run(context: Context) -> Result:
        context.settings.budget.require(30 * math.prod(sizes), "this table")
        require_array(sizes, "this table")
        joint, method, errors, notes = context.ask(arrays, ask)
        joint = magnified(context, joint) if outer and method in EXACT else joint
        table = conditional(joint[None], joint[None])[0]
        if errors is not None:
            errors = nested(plain(conditional(errors[None], joint[None])[0]), states)
        if outer and np.isnan(table).any():
            cause = "are impossible" if errors is None else "were never drawn"
            notes = (*notes, f"the table has NA where the states after `|` {cause}")
        value = nested(plain(table) if outer else table.tolist(), states)
        return Result(value, method, "table" if states else "numbers", errors, notes, (names, len(outer)))

    def for_rows(context: Context, columns: Sequence[Element]) -> RowAnswers | None:
        score = table_scorer(context, [x.expr for x in arrays], sizes, columns, len(outer))
        return (
            None if score is None else RowAnswers(partial(conditional.of_rows, score), lambda row: nested(row, states))
        )

    def headings() -> list[str]:
        cells = [_heading(names, combination, len(outer)) for combination in itertools.product(*states)]
        return (
            cells
            if event is None
            else [f"{text}: {cell[2:-1].removeprefix(' | ')}" for cell in cells]
            if states
            else [text]
        )

    return Question(run, None if states else (), tuple(arrays[len(outer) :]), for_rows, headings)


def _heading(names: Sequence[str], states: Sequence[str], outer: int) -> str:
    parts = [f"{name} = {state}" for name, state in zip(names, states, strict=True)]
    return f"P({', '.join(parts[outer:])}{' | ' * bool(outer)}{', '.join(parts[:outer])})"


def elementwise_probability(events: Value) -> Question:
    def ask(posterior: Posterior, xs: Sequence[Array]) -> Estimate:
        found = posterior.chances(xs[0])
        return found if events.mask is ONE else found._replace(value=np.where(events.present(), found.value, np.nan))

    array = Array(where(events.mask, events.expr, 0), events.dims)
    return Question(lambda context: from_estimate(context.ask([array], ask), events.labels), events.shape, (array,))


REBINDABLE = True
QUERIES = {"P": _probability}
