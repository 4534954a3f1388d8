"""What a picture needs beyond an answer: whole distributions, priors and draws. It never changes an answer."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from bayesrun.algebra.arrays import element
from bayesrun.algebra.graph import Array, Constant
from bayesrun.errors import BayesError, Declined
from bayesrun.limits import Budget
from bayesrun.model.conditions import Conditions
from bayesrun.model.expressions.values import Value, from_variable
from bayesrun.model.variables import ElementNames, RandomVariable
from bayesrun.planner.planner import Planner, planner_for
from bayesrun.planner.situation import Situation
from bayesrun.posteriors.base import Posterior, Settings, reusing
from bayesrun.queries.functions import handler
from bayesrun.queries.functions.probability import split_given
from bayesrun.queries.quantities import names_of
from bayesrun.queries.question import Answered, Context, Question, Result
from bayesrun.queries.reply import Reply
from bayesrun.queries.scope import QueryScope, is_random
from bayesrun.queries.statement import Query
from bayesrun.syntax import nodes as ast
from bayesrun.syntax.printer import to_source

T = TypeVar("T")
_MOST_DRAWS, _FEWEST_DRAWS, _MOST_NUMBERS, _MOST_NAMED = 10_000, 1000, 4_000_000, 2000
_WRAPPERS = ("prior", "explain", "sensitivity")
_ABOUT_ALL = ("posterior", "prior", "P", "map", "Cov", "Corr")
_ABOUT_FIRST = ("E", "Var", "SD", "quantile", "interval", "hdi", "pdf", "cdf", "mode", "filter", "mutual_information")


@contextmanager
def looking() -> Iterator[None]:
    """Inside, questions are put only to posteriors that are exact or that a query has already sampled."""
    token = reusing.set(True)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        reusing.reset(token)


def modest(budget: Budget) -> Budget:
    """For work that only a picture needs. The limit on memory bounds its time too, and in the same way on every run."""
    return budget._replace(memory=min(budget.memory, 1 << 30), deadline=math.inf, progress=None)


def reason(error: BayesError) -> str:
    return error.message.removeprefix("no method can answer this, because ")


def roughly(question: Callable[[Posterior, Sequence[Array]], T]) -> Callable[[Posterior, Sequence[Array]], T]:
    """The question, put to whichever form of a posterior answers it soonest."""

    def ask(posterior: Posterior, xs: Sequence[Array]) -> T:
        for drawn in False, True:
            with suppress(Declined):
                return question(posterior.rough(drawn), xs)
        return question(posterior, xs)

    return ask


def without_prior(error: BayesError) -> str:
    return f"The prior is left out: {'it is improper' if 'improper' in error.message else reason(error)}."


class Subject(NamedTuple):
    name: str
    value: Value
    elements: Sequence[str]

    @property
    def variables(self) -> set[str]:
        return {source.name for source in self.value.expr.sources if isinstance(source, RandomVariable)}


class Inquiry:
    """One query, opened up: what it is about, and what it supposes."""

    def __init__(self, query: Query, context: Context) -> None:
        shared = copy.copy(query.shared)  # its predictions are then the same variables, whose draws are kept
        shared.laws, shared.drawn, shared.notes = list(shared.laws), dict(shared.drawn), []
        self.scope, self.model, self.each = QueryScope(shared), shared.model, query.node.each is not None
        asked, self._given, situation = query.node.expression, list(query.node.given), context.situation
        self.call: ast.Call | None = None
        while isinstance(asked, ast.Call) and handler(asked.function):
            self.call, situation = asked, situation._replace(prior=situation.prior or asked.function == "prior")
            self._given += split_given(self.scope, asked.given)[1] if asked.function == "P" else asked.given
            if asked.function not in _WRAPPERS or len(asked.arguments) != 1:
                break
            asked = asked.arguments[0]
        self._expression = asked
        self._context = Context(
            context.planner, context.settings._replace(**query.options), situation, premise=context.premise
        )

    @property
    def function(self) -> str:
        return self.call.function if self.call else "posterior"

    @cached_property
    def subjects(self) -> list[Subject]:
        """The random quantities that the query is about."""
        call, nodes = self.call, [self._expression]
        if call is not None:
            if call.function in ("posterior", "prior") and not call.arguments:
                return self.everything("prior", "node", "missing")
            given = [*call.arguments, *(named.value for named in call.named if named.name == "x")]
            nodes = given if call.function in _ABOUT_ALL else given[: call.function in _ABOUT_FIRST]
        return [subject for subject in map(self.subject, nodes) if subject]

    def everything(self, *roles: str) -> list[Subject]:
        subjects = []
        for variable in (own for own in self.model.variables if own.role in roles):
            value = from_variable(variable)
            if (existing := self.model.existing(variable)) is not None:
                exists = np.isin(np.arange(variable.size), existing).reshape(value.shape)
                value = value._replace(mask=Constant(exists * 1.0, value.dims))
            subjects.append(Subject(variable.name, value, ElementNames(variable.name, variable.domain)))
        return subjects

    def subject(self, node: ast.Expression) -> Subject | None:
        with suppress(BayesError):
            if is_random(value := self.scope.value(node)):
                name = node.name if isinstance(node, ast.Name) else to_source(node)
                return Subject(name, value, names_of(node, value))
        return None

    @cached_property
    def _places(self) -> dict[str, tuple[Value, int]]:
        few = (subject for subject in self.subjects if len(subject.elements) <= _MOST_NAMED)
        return {name: (subject.value, at) for subject in few for at, name in enumerate(subject.elements)}

    def single(self, name: str) -> Value | None:
        """The element of a subject that an answer calls by some name."""
        if name not in self._places:
            return None
        value, at = self._places[name]
        return Value(element(value.array, at), states=value.states)

    def context(self, arrays: Sequence[Array] = ()) -> Context:
        """As the query was asked, with any variables of its own that some arrays rest on."""
        entered = self.scope.finish(Question(lambda own: Result(own, "graph", "plain")), arrays, self._given)
        context: Context = entered.run(self._context).value
        return context

    @property
    def supposed(self) -> Conditions:
        """Its own conditions, if they are on the model's variables and beside the data."""
        with suppress(BayesError):
            situation = self.context().situation
            on_answers = any(
                isinstance(own, Answered) for event in situation.conditions.events for own in event.test.sources
            )
            if not (self.is_prior or situation.laws or on_answers):
                return situation.conditions
        return Conditions()

    @cached_property
    def is_prior(self) -> bool:
        return self._context.situation.prior

    @cached_property
    def has_evidence(self) -> bool:
        """Whether a prior would differ from the answer."""
        conditions = self.context().whole().conditions._replace(interventions={})
        return not self.is_prior and bool(conditions or self.model.observations)

    def ask(self, arrays: Sequence[Array], question: Callable[[Posterior, Sequence[Array]], T]) -> T:
        return self.context(arrays).ask(arrays, question)

    @cached_property
    def _prior_planner(self) -> Planner:
        """One of its own, so that the posteriors that the model keeps are not crowded out."""
        return planner_for(self.model)

    def prior_context(self, arrays: Sequence[Array], method: str | None) -> Context:
        """With no data or evidence, but with any interventions."""
        context = self.context(arrays)
        interventions = Conditions(interventions=context.whole().conditions.interventions)
        laws, variables = context.situation.laws, self.model.variables
        size = sum(variable.size for variable in variables) + sum(law.plate.size for law in laws)
        if method == "forward" and _FEWEST_DRAWS * size > 5 * _MOST_NUMBERS:
            raise Declined("the model has too many unknowns to draw quickly")
        draws = max(_FEWEST_DRAWS, min(_MOST_DRAWS, _MOST_NUMBERS // max(size, 1)))
        settings = Settings(
            method, draws, context.settings.seed, unchecked=True, budget=modest(context.settings.budget)
        )
        return Context(self._prior_planner, settings, Situation(interventions, laws, True), fill=context.fill)

    def ask_prior(self, arrays: Sequence[Array], question: Callable[[Posterior, Sequence[Array]], T]) -> T:
        """In closed form, or else from draws: quadrature could take far longer than the answer did."""
        finite = all(getattr(source, "states", None) for array in arrays for source in array.expr.sources)
        with suppress(BayesError):
            return self.prior_context(arrays, "elimination" if finite else "conjugate").ask(arrays, question)
        return self.prior_context(arrays, "forward").ask(arrays, question)


def with_options_of(context: Context, answers: Sequence[Reply]) -> Context:
    """With the options of the first query that ran chains, so that its draws are found again."""
    sampled = (answer.origin()[0] for answer in answers if answer.origin and answer.method in ("nuts", "gibbs"))
    options = next((query.options for query in sampled), {})
    return context._replace(settings=context.settings._replace(**options))


def shared_context(context: Context, answers: Sequence[Reply]) -> Context:
    """With the findings and interventions that all the queries suppose, or with all that a single one does."""
    context = with_options_of(context, answers)
    supposed = [Inquiry(*own.origin()).supposed for own in answers if own.origin and own.method != "graph"]
    if not supposed:
        return context
    first, *others = supposed
    common = Conditions(
        {key: own for key, own in first.findings.items() if all(other.findings.get(key) == own for other in others)},
        tuple(own for own in first.events if all(own in other.events for other in others)),
        tuple(own for own in first.soft if all(own in other.soft for other in others)),
        first.interventions,
    )
    # What was seen after an intervention need not be possible without it.
    agreed = all(other.interventions == first.interventions for other in others)
    return context._replace(situation=Situation(common)) if agreed else context
