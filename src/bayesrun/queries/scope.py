"""Lower a query: an expression in which `P`, `E` and the other query functions may be called."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import TypeAlias

import numpy as np

from bayesrun.algebra.arrays import constant
from bayesrun.algebra.build import counter, elements, flat_position
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Axis, Source, Take, shape_of
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import Replacement, reader
from bayesrun.errors import BayesError, ModelError, located
from bayesrun.model.conditions import Conditions, lower_conditions
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.expressions.values import BOOL, Thing, Value, counting, stacked
from bayesrun.model.laws import Law
from bayesrun.model.model import Model
from bayesrun.posteriors.base import Estimate
from bayesrun.queries.functions import handler, query_functions
from bayesrun.queries.question import (
    Answered,
    Context,
    Question,
    Result,
    all_planned,
    from_estimate,
    numbers_of,
    plain,
    resting_on,
)
from bayesrun.syntax import nodes as ast

# What the name of an earlier query stands for: its answer, a random expression, or the fault that it has.
Meaning: TypeAlias = "Question | Value | BayesError"


class Shared:
    """What all the scopes of one query have in common."""

    def __init__(self, model: Model, earlier: Mapping[str, Meaning]) -> None:
        self.model, self.earlier = model, earlier
        self.laws: list[Law] = []
        self.drawn: dict[ast.Expression, Value] = {}
        self.grown: dict[str, Value] = {}
        self.notes: list[str] = []


class QueryScope(Scope):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared.model.names)
        self.shared, self.model = shared, shared.model

    def question(self, node: ast.Expression) -> Question:
        """What is asked by an expression that stands on its own."""
        with located(node.span):
            if isinstance(node, ast.Call) and (lower := handler(node.function)):
                return lower(self, node)
            if (earlier := self.earlier_answer(node)) is not None:
                return earlier
            return self.about(node, self.value(node))

    def about(self, node: ast.Expression, value: Value) -> Question:
        """The posterior of a random value, or else the value."""
        if is_random(value):
            from bayesrun.queries.functions.posterior import posterior_of

            return self.finish(posterior_of([(node, value)]), [value.array])
        shape = None if value.states else value.shape
        return self.finish(Question(partial(_known, value), shape, (value.array,), labels=value.labels), [value.array])

    def spread(self, value: Value, needed: bool = True) -> Value:
        """A value whose distribution is asked about. If it is made of answers, that is their error bars."""
        if not value.random or is_random(value) or not (needed or self.model.learned):
            return value
        from bayesrun.queries.error_bars import uncertain

        return uncertain(self.model, value)

    def call(self, node: ast.Call) -> Thing:
        if node.function == "posterior" and len(node.arguments) == 1 and not node.given:
            return self.lower(node.arguments[0])
        if handler(node.function):
            return self._answer(node, self.question(node))
        if node.function == "predictive" or node.function[0].isupper():
            from bayesrun.queries.variables import new_variable

            if (value := new_variable(self, node)) is not None:
                return value
        return super().call(node)

    def _answer(self, node: ast.Expression, question: Question) -> Value:
        if question.shape is None:
            hint = "ask for it in a query of its own"
            if isinstance(node, ast.Call) and node.function in ("prior", "P"):
                hint = (
                    "put `prior` outermost, as in `prior(P(x > 0))`"
                    if node.function == "prior"
                    else "name a state: `P(X = x)`"
                )
            raise ModelError(f"`{node.span.text}` is not a number, so it cannot be used here", node.span, hint)
        dims = tuple(map(Axis, question.shape))
        labels = (*question.labels, *counting(question.shape[len(question.labels) :]))
        return Value(elements(Answered(node.span.text, question), dims), dims, labels)

    def lower(self, node: ast.Expression, states: Sequence[str] = ()) -> Thing:
        if self.model.names.filled and node in self.model.names.filled:
            return self.model.names.filled[node]
        if isinstance(node, ast.Call) and self.axes and handler(node.function):
            return self._for_each_place(node)
        if isinstance(node, ast.Name) and node.name not in states and not self.declares(node.name):
            earlier = self.shared.earlier.get(node.name)
            if isinstance(earlier, BayesError):
                raise earlier
            if earlier is not None:
                return earlier if isinstance(earlier, Value) else self._answer(node, earlier)
        return super().lower(node, states)

    def _for_each_place(self, node: ast.Call) -> Value:
        """A query inside a comprehension is asked once for each value of the binders."""
        shape, active = shape_of(self.axes), evaluate(Array(self.active, self.axes), {}).ravel()
        questions: dict[int, Question] = {}
        for place in np.flatnonzero(active).tolist():
            at = {axis: constant(i).expr for axis, i in zip(self.axes, np.unravel_index(place, shape), strict=True)}
            single = QueryScope(self.shared)
            single.bound = {name: value.moved({**at}, (), ()) for name, value in self.bound.items()}
            questions[place] = single.question(node)
        values = {place: self._answer(node, question) for place, question in questions.items()}
        if len({value.shape for value in values.values()}) != 1:
            raise ModelError("these answers differ in shape, or there are none", node.span, "ask for them one by one")
        first = next(iter(values.values()))
        whole = stacked([values.get(place, first) for place in range(math.prod(shape))])
        position = flat_position([counter(axis) for axis in self.axes], shape)
        return whole.moved({whole.dims[0]: position}, whole.dims[1:], whole.labels[1:])

    def unknown_function(self, name: str, others: Iterable[str] = ()) -> BayesError:
        if name in ("do", "soft"):
            return ModelError(
                f"`{name}` is a condition", hint=f"put it after `|` or `given`, as in `P(Y | {name}(...))`"
            )
        return super().unknown_function(name, query_functions())

    def earlier_answer(self, node: ast.Expression) -> Question | None:
        """The earlier query that an expression is the name of."""
        named = isinstance(node, ast.Name) and not self.declares(node.name) and self.shared.earlier.get(node.name)
        return named if isinstance(named, Question) else None

    def finish(self, question: Question, uses: Sequence[Array] = (), given: Sequence[ast.Expression] = ()) -> Question:
        """Make a question run under its own conditions and variables, after the answers that it `uses`."""
        named = [earlier for node in given if (earlier := self.earlier_answer(node))]
        conditions = lower_conditions(self, given := [node for node in given if not self.earlier_answer(node)])
        for node in given:
            if isinstance(node, ast.Name | ast.Index) and isinstance(self.value(node).expr, Take):
                self.shared.notes.append(
                    f"`{node.span.text}` is taken to be true; only `P(... | X)` has a table over X"
                )
        exprs = [*(array.expr for array in uses), *(event.test for event in conditions.events)]
        fixed = {variable for variable, _ in (*conditions.findings, *conditions.interventions)}
        laws = _laws_of({*fixed, *(source for expr in exprs for source in expr.sources)}, self.shared.laws)
        sources = {*(source for expr in exprs for source in expr.sources), *(p for law in laws for p in law.parents)}
        answers = sorted(
            (source for source in sources if isinstance(source, Answered)), key=attrgetter("name", "number")
        )
        if not (conditions or laws or named or answers):
            return question

        def enter(context: Context) -> Context:
            context = context.given(conditions)
            for earlier in named:
                context = context.given(_assignment(earlier.run(context._replace(trace=None))))
            own = tuple(law for law in laws if law not in context.situation.laws)
            return context._replace(situation=context.situation._replace(laws=context.situation.laws + own))

        if answers:
            return question._replace(run=lambda outer: _after(answers, question, enter(outer), outer), for_rows=None)
        rows = question.for_rows
        return question._replace(
            run=lambda context: question.run(enter(context)),
            for_rows=rows and (lambda context, columns: rows(enter(context), columns)),
        )


def is_random(value: Value) -> bool:
    return any(not isinstance(source, Answered) for source in value.expr.sources)


def _laws_of(sources: set[Source], laws: Sequence[Law]) -> list[Law]:
    """Those of a query's own laws that some variables rest on."""
    while more := {parent for law in laws if law.variable in sources for parent in law.parents} - sources:
        sources = sources | more
    return [law for law in laws if law.variable in sources]


def _assignment(result: Result) -> Conditions:
    if result.kind != "assignment" or not isinstance(result.detail, Conditions):
        raise ModelError(
            "only the name of an `mpe` or `map` answer can be a condition", hint="compare it with something"
        )
    return result.detail


def _known(value: Value, context: Context) -> Result:
    numbers = np.where(value.present(), evaluate(context.filled(value.array), {})[0], np.nan)
    if value.states is None:
        return from_estimate(Estimate(numbers, "graph"), value.labels)
    texts = np.array([*((False, True) if value.states == BOOL else value.states), None], dtype=object)
    found = texts[np.nan_to_num(numbers, nan=-1).astype(np.intp)]
    return Result(found.tolist() if numbers.ndim else found, "graph", "plain")


def _after(answers: Sequence[Answered], question: Question, context: Context, outer: Context) -> Result:
    """Answer with earlier answers filled in. Their errors may be correlated, so their effects are added up."""
    results = all_planned(partial(answer.question.run, outer._replace(sink=None)) for answer in answers)
    values = [result.numbers.ravel() for result in results]

    def run(numbers: Sequence[Floats]) -> Result:
        fill = Replacement({answer: reader(constant(own)) for answer, own in zip(answers, numbers, strict=True)})
        before = context.fill
        return question.run(context._replace(fill=fill if before is None else lambda expr: fill(before(expr))))

    result = run(values)
    sampled = [at for at, earlier in enumerate(results) if earlier.mcse is not None]
    if sampled and result.kind == "numbers":
        centre = result.numbers
        error = np.zeros(centre.shape) if result.mcse is None else numbers_of(result.mcse)
        for at in sampled:
            for step in _steps(np.nan_to_num(numbers_of(results[at].mcse).ravel())):
                with suppress(BayesError):
                    error = error + abs(run([*values[:at], values[at] + step, *values[at + 1 :]]).numbers - centre)
        result = result._replace(mcse=plain(error))
    elif sampled and result.mcse is None:
        result = result._replace(mcse=max(float(np.nanmax(numbers_of(results[at].mcse))) for at in sampled))
    return resting_on(result, [*results, result])


def _steps(errors: Floats, most: int = 64) -> list[Floats]:
    """One standard error along each entry, or along interleaved groups of them where there are many."""
    groups = np.arange(len(errors)) % most
    return [np.where(groups == group, errors, 0) for group in range(min(most, len(errors)))]
