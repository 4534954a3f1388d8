"""`posterior(...)` and `prior(...)`: the distribution of each of some quantities."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from bayesrun.algebra.arrays import element
from bayesrun.algebra.graph import Array
from bayesrun.algebra.operations import Floats
from bayesrun.errors import InferenceError, ModelError
from bayesrun.model.conditions import plain_elements, plain_read
from bayesrun.model.expressions.values import Value, from_variable
from bayesrun.model.model import Model
from bayesrun.model.variables import ElementNames, RandomVariable
from bayesrun.posteriors.base import MOST_INTEGRATED, Estimate, Marginal, Posterior
from bayesrun.posteriors.marginals import Marginals
from bayesrun.queries.functions.tables import StateTables, long_tables, table_question
from bayesrun.queries.packed import Summaries, form_value, summarised
from bayesrun.queries.quantities import Quantity, is_event, long_run, names_of
from bayesrun.queries.question import Context, Question, Result, all_planned, joined, resting_on
from bayesrun.queries.rows.scorers import summaries_for_rows
from bayesrun.queries.scope import QueryScope, is_random
from bayesrun.syntax import nodes as ast

_MANY = 30


def _posterior(scope: QueryScope, node: ast.Call) -> Question:
    if node.named:
        raise ModelError(
            "`posterior` takes quantities, and conditions after `|`", node.named[0].span, "to compare, write `==`"
        )
    if not node.arguments:
        return scope.finish(_everything(scope.model), (), node.given)
    quantities = [(argument, scope.spread(scope.value(argument), False)) for argument in node.arguments]
    if len(quantities) == 1 and not is_random(quantities[0][1]):
        return scope.finish(scope.about(*quantities[0]), (), node.given)
    return scope.finish(posterior_of(quantities), [value.array for _, value in quantities], node.given)


def _prior(scope: QueryScope, node: ast.Call) -> Question:
    from bayesrun.model.statements.mentions import mentions

    for name in sorted(mentions(node.arguments, lambda call: call.function == "predictive")):
        if name in scope.model.names.declarations.likelihoods:
            raise ModelError(f"`{name}` is data, which `prior` leaves as it is", hint=f"ask about `predictive({name})`")
    single = len(node.arguments) == 1 and not node.named
    inner = scope.finish(scope.question(node.arguments[0]), (), node.given) if single else _posterior(scope, node)

    def before(context: Context) -> Context:
        return context._replace(situation=context.situation._replace(prior=True))

    return Question(lambda context: inner.run(before(context)), inner.shape, inner.targets, labels=inner.labels)


def posterior_of(quantities: Sequence[tuple[ast.Expression, Value]]) -> Question:
    (node, value), *others = quantities
    if not others and not value.dims:
        if is_event(value):
            return table_question((), (), value.expr, f"P({node.span.text})")
        if value.states is not None:
            return table_question((), [(node.span.text, value)], None, node.span.text)
        run = partial(Context.ask, targets=[value.array], question=lambda own, xs: _summary(own.marginal(xs[0].expr)))
        return Question(run, None, (value.array,), partial(summaries_for_rows, value.expr))
    parts = [Quantity.of(names_of(node, value), value) for node, value in quantities]
    return several_of(parts, None if others else value)


def several_of(parts: Sequence[Quantity], only: Value | None) -> Question:
    """`only` is what the query wrote, if there is one part."""
    targets = tuple(part.flat for part in parts)
    if only and (run := long_run(only)) and parts[0].value.states == run.variable.outcomes:
        return long_tables(run, parts[0].names, targets)
    if all(part.value.states and not is_event(part.value) for part in parts):
        places = [(place, part.value.states) for part in parts for place in plain_elements(Value(*part.flat))]
        if all(place and place[0].states == states for place, states in places):
            named = zip((name for part in parts for name in part.names), places, strict=True)
            return StateTables({place: name for name, (place, _) in named if place}).question(targets)
    return Question(lambda context: _several(context, parts), None, targets)


def _everything(model: Model) -> Question:
    if not model.variables:
        raise ModelError(
            "this model has no random variables", hint="declare some with `prior` or `node`, or add a query"
        )
    tables = StateTables({place: place[0].element_name(place[1]) for place in model.elements if place[0].states})
    numeric = [variable for variable in model.variables if not variable.states]

    def run(context: Context) -> Result:
        known = context.whole().conditions.known
        if not numeric:
            return tables.run(context, known)
        numbers = _several(context, [_unobserved(model, variable, known) for variable in numeric])
        return joined([numbers, tables.run(context, known)]) if tables.names else numbers

    return Question(run) if numeric else Question(run, None, (), tables.for_rows, tables.headings)


def _unobserved(model: Model, variable: RandomVariable, known: Any) -> Quantity:
    wanted = np.array([place[1] for place in model.elements_of(variable) if place not in known], np.intp)
    return Quantity.of(ElementNames(variable.name, variable.domain), from_variable(variable), wanted)


def each_of(context: Context, part: Quantity) -> Result:
    return context.ask([part.flat], lambda posterior, xs: _each(posterior, part, xs[0]))


def _several(context: Context, parts: Sequence[Quantity]) -> Result:
    parts = [part for part in parts if part.names]
    if len(parts) > _MANY and context.planner.is_gaussian_network and context.settings.method in (None, "gaussian"):
        with suppress(InferenceError):  # one pass serves them all, if it serves at all
            return context._replace(settings=context.settings._replace(method="gaussian")).ask(
                [part.flat for part in parts],
                lambda posterior, xs: joined(list(map(partial(_each, posterior), parts, xs))),
            )
    if not context.whole().conditions:
        reads = (plain_read(Value(*part.flat)) for part in parts if not part.value.states)
        bulky = frozenset(read[0] for read in reads if read and len(read[1]) > MOST_INTEGRATED)
        context = context._replace(settings=context.settings._replace(bulky=bulky))
    whole = joined(all_planned(partial(each_of, context, part) for part in parts))
    complete = all(len(part.names) == math.prod(part.value.shape) and not part.value.states for part in parts)
    if parts and complete and whole.method in ("conjugate", "gaussian", "kalman", "quadrature", "forward"):
        joint = context._replace(trace=None).ask(
            [part.value.array for part in parts], lambda posterior, xs: posterior.joint_form(xs)
        )
        if joint is not None:
            return whole._replace(content={**whole.value, "joint": form_value(joint)}, detail=joint)
    return whole


def _each(posterior: Posterior, part: Quantity, flat: Array) -> Result:
    states = part.value.states
    if states is None:
        marginals = posterior.marginals(flat)
        if isinstance(marginals, Marginals):
            return Result(Summaries(part.names, marginals), marginals.method, "several")
        results = list(map(_summary, marginals))
    else:
        results = [
            _table(posterior.table([element(flat, at)], [len(states)]), part.value) for at in range(len(part.names))
        ]
    named = dict(zip(part.names, results, strict=True))
    errors = {name: own.mcse for name, own in named.items() if own.mcse is not None}
    values = {name: own.value for name, own in named.items()}
    return resting_on(Result(values, "graph", "several", errors or None), results)


def _table(table: Estimate, of: Value) -> Result:
    def arrange(entries: Floats) -> Any:
        return float(entries[1]) if is_event(of) else dict(zip(of.states or (), entries.tolist(), strict=True))

    errors = None if table.mcse is None else arrange(table.mcse)
    return Result(arrange(table.value), table.method, "table", errors, table.notes)


def _summary(marginal: Marginal) -> Result:
    value, errors, parts = summarised(marginal)
    return resting_on(Result(value, "graph", "summary", errors, detail=marginal), parts)


REBINDABLE = True
QUERIES = {"posterior": _posterior, "prior": _prior}
