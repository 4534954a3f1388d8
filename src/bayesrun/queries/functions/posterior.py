"""`posterior(...)` and `prior(...)`: the distribution of each of some quantities."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.arrays import element, unravel
from bayesrun.algebra.build import ONE
from bayesrun.algebra.graph import Array
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.backends.trace import Planned
from bayesrun.errors import InferenceError, ModelError
from bayesrun.model.conditions import plain_elements, plain_read
from bayesrun.model.expressions.values import Value, as_text, from_variable
from bayesrun.model.model import Model
from bayesrun.model.variables import Element, ElementNames, RandomVariable, Run, finite_index, reading
from bayesrun.posteriors.base import MOST_INTEGRATED, Estimate, Marginal, Posterior
from bayesrun.posteriors.marginals import Marginals
from bayesrun.queries.functions.probability import is_event, table_question
from bayesrun.queries.functions.runs import long_run, unknown_part
from bayesrun.queries.packed import Summaries, Tables, form_value, summarised
from bayesrun.queries.question import Context, Question, Result, RowAnswers, least_exact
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
    return scope.finish(posterior_of(scope, quantities), [value.array for _, value in quantities], node.given)


def _prior(scope: QueryScope, node: ast.Call) -> Question:
    from bayesrun.model.statements.mentions import mentions

    for name in sorted(mentions(node.arguments, lambda call: call.function == "predictive")):
        if name in scope.model.names.declarations.likelihoods:
            raise ModelError(f"`{name}` is data, which `prior` leaves as it is", hint=f"ask about `predictive({name})`")
    single = len(node.arguments) == 1 and not node.named
    inner = scope.finish(scope.question(node.arguments[0]), (), node.given) if single else _posterior(scope, node)

    def before(context: Context) -> Context:
        return context._replace(situation=context.situation._replace(prior=True))

    return Question(lambda context: inner.run(before(context)), inner.shape, inner.targets)


def names_of(node: ast.Expression, value: Value) -> Sequence[str]:
    """What each element of a quantity is called: by its own name, if it is simply part of a variable."""
    if isinstance(node, ast.Index):
        if read := plain_read(value):
            return Run(*read).names
        places = plain_elements(value)
        if all(places):
            return [place[0].element_name(place[1]) for place in places if place]
    from bayesrun.syntax.printer import to_source

    text = node.name if isinstance(node, ast.Name) else to_source(node)
    bracketed = value.dims and isinstance(node, ast.Binary | ast.Unary | ast.Comparison | ast.Conditional)
    return ElementNames(f"({text})" if bracketed else text, value.labels)


class _Quantity(NamedTuple):
    """The elements of a value that exist, as one flat array."""

    names: Sequence[str]
    value: Value
    flat: Array

    @classmethod
    def of(cls, names: Sequence[str], value: Value, wanted: np.ndarray | None = None) -> _Quantity:
        if wanted is None and value.mask is not ONE:
            wanted = np.flatnonzero(value.present())
        if wanted is None or len(wanted) == len(names):
            wanted = None
        else:
            names = names[wanted] if isinstance(names, ElementNames) else [names[at] for at in wanted.tolist()]
        axis, indices = unravel(value.dims, wanted)
        return cls(names, value, Array(substitute(value.expr, indices), (axis,)))


def posterior_of(
    scope: QueryScope, quantities: Sequence[tuple[ast.Expression, Value]], as_tables: bool = False
) -> Question:
    (node, value), *others = quantities
    if not others and not value.dims:
        if is_event(value):
            return table_question((), (), value.expr, f"P({node.span.text})")
        if value.states is not None:
            return table_question((), [(node.span.text, value)], None, node.span.text)
        for_rows = partial(summaries_for_rows, value.expr)
        return Question(lambda context: context.ask([value.array], _one_summary), None, (value.array,), for_rows)
    parts = [_Quantity.of(names_of(node, value), as_text(value) if as_tables else value) for node, value in quantities]
    targets = tuple(part.flat for part in parts)
    if not others and (run := long_run(value)) and parts[0].value.states == run.variable.outcomes:
        return _long_tables(run, parts[0].names, targets)
    if all(part.value.states and not is_event(part.value) for part in parts):
        places = [(place, part.value.states) for part in parts for place in plain_elements(Value(*part.flat))]
        if all(place and place[0].states == states for place, states in places):
            named = zip((name for part in parts for name in part.names), places, strict=True)
            tables = _Tables({place: name for name, (place, _) in named if place})
            return tables.question(targets)
    return Question(lambda context: _several(context, parts), None, targets)


def _long_tables(run: Run, names: Sequence[str], targets: tuple[Array, ...]) -> Question:
    """As `_Tables`, but in arrays."""
    states = run.variable.outcomes

    def answer(context: Context) -> Result:
        wanted, known = unknown_part(run, context.whole().conditions)
        found = Estimate(np.empty(0), "graph")
        if wanted:
            found = context.ask(wanted.arrays, lambda posterior, _: posterior.state_tables(wanted))

        def arranged(entries: Floats, certain: float) -> Tables:
            rows = entries.reshape(-1, len(states))
            if known is not None:
                whole = certain * (known[:, None] == np.arange(len(states)))
                whole[known < 0] = rows
                rows = whole
            return Tables(names, states, rows)

        errors = None if found.mcse is None else arranged(found.mcse, 0.0).value
        return Result(arranged(found.value, 1.0), found.method, "several", errors, found.notes)

    if not run.variable.states:
        return Question(answer, None, targets)
    each = cache(lambda: _Tables(dict(zip(run, names, strict=True))))
    return Question(answer, None, targets, lambda *rows: each().for_rows(*rows), lambda: each().headings())


def _everything(model: Model) -> Question:
    if not model.variables:
        raise ModelError(
            "this model has no random variables", hint="declare some with `prior` or `node`, or add a query"
        )
    tables = _Tables({place: place[0].element_name(place[1]) for place in model.elements if place[0].states})
    numeric = [variable for variable in model.variables if not variable.states]

    def run(context: Context) -> Result:
        known = context.whole().conditions.known
        if not numeric:
            return tables.run(context, known)
        parts = [_unobserved(model, variable, known) for variable in numeric]
        results = [_several(context, [part for part in parts if part.names])]
        return joined([*results, tables.run(context, known)] if tables.names else results)

    return Question(run) if numeric else Question(run, None, (), tables.for_rows, tables.headings)


def _unobserved(model: Model, variable: RandomVariable, known: Any) -> _Quantity:
    wanted = np.array([place[1] for place in model.elements_of(variable) if place not in known], np.intp)
    return _Quantity.of(ElementNames(variable.name, variable.domain), from_variable(variable), wanted)


class _Tables:
    """The marginals of elements with states. On a network, one pass gives them all."""

    def __init__(self, names: dict[Element, str]) -> None:
        self.names = names

    def _arrange(self, elements: Sequence[Element], entries: Sequence[Any]) -> dict[str, dict[str, Any]]:
        rest, names = iter(entries), self.names
        # `zip` stops at the last state without taking another entry.
        return {names[place]: dict(zip(place[0].outcomes, rest)) for place in elements}  # noqa: B905

    def run(self, context: Context, leaving_out: Any = ()) -> Result:
        elements = [place for place in self.names if place not in leaving_out]
        found = context.on_network(lambda network: network.state_tables(elements))
        if found is None:
            return joined([self._of_variable(context, group) for group in _by_variable(elements)])
        return self._result(elements, found)

    def _result(self, elements: Sequence[Element], found: Estimate) -> Result:
        errors = None if found.mcse is None else self._arrange(elements, found.mcse.tolist())
        return Result(self._arrange(elements, found.value.tolist()), found.method, "several", errors, found.notes)

    def _of_variable(self, context: Context, elements: list[Element]) -> Result:
        known = context.whole().conditions.known
        open_, variable = [place for place in elements if place not in known], elements[0][0]
        results = (
            [self._result(open_, context.ask(reading(open_), lambda posterior, _: posterior.state_tables(open_)))]
            if open_
            else []
        )
        certain = [place for place in elements if place in known]
        if certain:
            chances = [float(at == known[place]) for place in certain for at in range(len(variable.outcomes))]
            results.append(self._result(certain, Estimate(np.array(chances), "graph")))
        whole = joined(results)
        return whole._replace(content={self.names[place]: whole.value[self.names[place]] for place in elements})

    def for_rows(self, context: Context, columns: Sequence[Element]) -> RowAnswers | None:
        elements = list(self.names)
        indices, sizes = zip(*map(finite_index, elements), strict=True)
        score = context.on_network(lambda network: network.scorer(indices, sizes, columns, True))
        return None if score is None else RowAnswers(score, lambda row: self._arrange(elements, row))

    def headings(self) -> list[str]:
        return [f"P({name} = {state})" for place, name in self.names.items() for state in place[0].outcomes]

    def question(self, targets: tuple[Array, ...]) -> Question:
        return Question(self.run, None, targets, self.for_rows, self.headings)


def _by_variable(elements: Sequence[Element]) -> list[list[Element]]:
    groups: dict[RandomVariable, list[Element]] = {}
    for place in elements:
        groups.setdefault(place[0], []).append(place)
    return list(groups.values())


def joined(results: Sequence[Result]) -> Result:
    if len(results) == 1:
        return results[0]
    errors = {name: error for result in results for name, error in (result.mcse or {}).items()}
    return Result(
        {name: value for result in results for name, value in result.value.items()},
        least_exact([result.method for result in results]),
        "several",
        errors if any(result.mcse is not None for result in results) else None,
        tuple(dict.fromkeys(note for result in results for note in result.notes)),
        next((result.detail for result in results if result.detail), None),
    )


def each_of(context: Context, names: Sequence[str], value: Value, wanted: np.ndarray) -> Result:
    """The distribution of each of some places of a value."""
    part = _Quantity.of(names, value, wanted)
    return context.ask([part.flat], lambda posterior, xs: _each(posterior, part, xs[0]))


def _several(context: Context, parts: Sequence[_Quantity]) -> Result:
    results, planned, parts = [], False, [part for part in parts if part.names]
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
    for part in parts:
        try:
            results.append(context.ask([part.flat], lambda posterior, xs: _each(posterior, part, xs[0])))  # noqa: B023
        except Planned:
            planned = True
    if planned:
        raise Planned
    whole = joined(results)
    complete = all(len(part.names) == math.prod(part.value.shape) and not part.value.states for part in parts)
    if parts and complete and whole.method in ("conjugate", "gaussian", "kalman", "quadrature", "forward"):
        joint = context._replace(trace=None).ask(
            [part.value.array for part in parts], lambda posterior, xs: posterior.joint_form(xs)
        )
        if joint is not None:
            return whole._replace(content={**whole.value, "joint": form_value(joint)}, detail=joint)
    return whole


def _each(posterior: Posterior, part: _Quantity, flat: Array) -> Result:
    states = part.value.states
    if states is None:
        marginals = posterior.marginals(flat)
        if isinstance(marginals, Marginals):
            return Result(Summaries(part.names, marginals), marginals.method, "several")
        results = list(map(summary, marginals))
    else:
        tables = (posterior.table([element(flat, at)], [len(states)]) for at in range(len(part.names)))

        def arrange(entries: Any) -> Any:
            if entries is None:
                return None
            return float(entries[1]) if is_event(part.value) else dict(zip(states, entries.tolist(), strict=True))

        results = [
            Result(arrange(table.value), table.method, "table", arrange(table.mcse), table.notes) for table in tables
        ]
    return joined(
        [
            Result({name: own.value}, own.method, "several", None if own.mcse is None else {name: own.mcse}, own.notes)
            for name, own in zip(part.names, results, strict=True)
        ]
    )


def _one_summary(posterior: Posterior, xs: Sequence[Array]) -> Result:
    return summary(posterior.marginal(xs[0].expr))


def summary(marginal: Marginal) -> Result:
    value, errors, parts = summarised(marginal)
    notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    return Result(value, least_exact([part.method for part in parts]), "summary", errors, notes, marginal)


REBINDABLE = True
QUERIES = {"posterior": _posterior, "prior": _prior}
