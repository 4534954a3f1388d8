"""The pipeline: declarations and data -> model -> queries -> answers."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrun.backends.trace import Planned, Trace
from bayesrun.errors import BayesError, ModelError, Source, Span, raise_all
from bayesrun.limits import Budget
from bayesrun.model.conditions import NO_CONDITIONS, Conditions
from bayesrun.model.declarations import Declarations
from bayesrun.model.expressions.values import Value
from bayesrun.model.inputs import DataValue
from bayesrun.model.statements.build import build
from bayesrun.planner.planner import Planner, planner_for
from bayesrun.planner.situation import Situation
from bayesrun.posteriors.base import Settings
from bayesrun.queries.answer import Answer, Answers
from bayesrun.queries.evidence import conditions_from
from bayesrun.queries.question import Context, Question, Result
from bayesrun.queries.rows.sinks import Sink
from bayesrun.queries.scope import Meaning, QueryScope, Shared, is_random
from bayesrun.queries.statement import Query, lower_query
from bayesrun.syntax import nodes as ast

if TYPE_CHECKING:
    from bayesrun.native.tiering import Tiering
    from bayesrun.rebound import Lender

_EVERYTHING = Span(Source("<query>", "posterior()"), 0, 11)


class Evaluator:
    """A checked model, with what it has worked out so far."""

    def __init__(
        self,
        declarations: Declarations,
        data: Mapping[str, DataValue | ast.Expression],
        budget: Budget,
        seed: int = Settings().seed,
    ) -> None:
        self.declarations, self.data, self.budget, self._seed = declarations, data, budget, seed
        elicited: list[str] = []
        if any(isinstance(statement, ast.Elicit) for statement in declarations.statements):
            from bayesrun.queries.elicitation import elicit

            declarations, elicited = elicit(declarations, data, budget)
        if any(isinstance(statement, ast.Learn) for statement in declarations.statements):
            from bayesrun.learning.learn import build_learned

            self.model, faults = build_learned(declarations, data, budget, seed)
        else:
            self.model, faults = build(declarations, data, budget)
        self.model.notes += elicited
        self.planner = planner_for(self.model)
        if faults:
            try:  # A query about the whole of a broken model would only repeat that it is broken.
                self.lower([node for node in declarations.queries if getattr(node.expression, "arguments", True)])
            except BayesError as error:
                faults.append(error)
            raise_all(faults)

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluator, (self.declarations, self.data, Budget(self.budget.memory, threads=1), self._seed)

    @cached_property
    def queries(self) -> list[Query]:
        """The file's own, or `posterior()` if it has none."""
        return self.lower(
            self.declarations.queries or [ast.Query(_EVERYTHING, None, ast.Call(_EVERYTHING, "posterior", ()))]
        )

    @cached_property
    def query(self) -> Callable[[str], Query]:
        """Lowers the text of a query, or recalls it."""
        from bayesrun.syntax.parser import parse_query

        def lower(text: str) -> Query:
            with self.budget.in_force():
                return self.lower([parse_query(text, "<query>")])[0]

        return lru_cache(maxsize=2048)(lower)

    @cached_property
    def _lender(self) -> Lender:
        from bayesrun.rebound import Lender

        return Lender(self)

    def with_data(self, data: Mapping[str, DataValue]) -> Evaluator:
        return self._lender.with_data(data)

    def lower(self, nodes: Sequence[ast.Query]) -> list[Query]:
        """Each may use the names of those before it. All their faults are raised together."""
        queries: list[Query] = []
        faults: list[BayesError] = []
        named: dict[str, Meaning] = {}
        for at, node in enumerate(nodes):
            try:
                if node.name in named:
                    message = f"there is already a query named `{node.name}`"
                    raise ModelError(message, node.span, "give this one another name")
                queries.append(lower_query(self.model, node, named, partial(self._again, nodes, at)))
                meaning: Meaning | None = self._meaning(queries[-1]) if node.name else None
            except BayesError as error:
                faults.append(meaning := error)
            if node.name and meaning is not None:
                named.setdefault(node.name, meaning)
        raise_all(faults)
        return queries

    def _again(self, nodes: Sequence[ast.Query], at: int, node: ast.Query) -> tuple[Planner, Question]:
        return self.planner, self.lower([*nodes[:at], node])[-1].question

    def _meaning(self, query: Query) -> Question | Value:
        """What a query's name stands for: its answer as it was asked, or a random expression of the model."""
        node = query.node
        if query.question.shape is None and not (node.given or node.each or isinstance(node.expression, ast.Call)):
            shared = Shared(self.model, {})
            try:
                value = QueryScope(shared).value(node.expression)
            except BayesError:
                pass
            else:
                if is_random(value) and not shared.laws:
                    return value
        return Question(
            lambda context: query.run(Context(context.planner, context.settings, trace=context.trace)),
            query.question.shape,
        )

    def answer(
        self,
        query: Query,
        settings: Settings,
        given: Conditions = NO_CONDITIONS,
        trace: Trace | None = None,
        sink: Sink | None = None,
        planner: Planner | None = None,
    ) -> Answer:
        """With a trace that is for the plan only, the answer has no value. `planner` is one for other data."""
        planner = planner or self.planner
        context = Context(planner, settings, Situation(given), trace, sink)
        try:
            with settings.budget.in_force(), np.errstate(all="ignore"):
                result = query.run(context)
        except Planned:
            assert trace is not None
            result = Result(None, trace.choices[-1].method, "plain")
        except BayesError as error:
            error.span = error.span or (query.node.span if query.node.span is not _EVERYTHING else None)
            raise
        return Answer(query.node, result, trace, (query, context))

    def run(self, settings: Settings, planner: Planner | None = None) -> Answers:
        return Answers([self.answer(query, settings, planner=planner) for query in self.queries], self.model.notes)

    def ask(
        self, text: str, settings: Settings, given: Mapping[str, Any] | None, planner: Planner | None = None
    ) -> Answer:
        """For a program, which having asked once is likely to ask again: a network's kernels are then worth loading."""
        conditions = NO_CONDITIONS if given is None else conditions_from(self.model, given)
        answer = self.answer(self.query(text), settings, conditions, planner=planner)
        if answer.method in ("elimination", "junction_tree"):
            _tiering().anticipate(0.1)
        return answer

    def save(self, path: str | os.PathLike[str]) -> None:
        from bayesrun.formats.disk import extension
        from bayesrun.formats.networks import write_network
        from bayesrun.queries.exports import as_graph, as_network, as_text_network

        networks = self.declarations.networks
        name = networks[0].name if networks else Path(path).name.partition(".")[0]
        export = {".dot": as_graph, ".bayes": as_text_network}.get(extension(Path(path)), as_network)
        write_network(export(self.model, name), path)

    def write_draws(self, path: str | os.PathLike[str], settings: Settings) -> None:
        from bayesrun.backends.sampling.export import write_draws
        from bayesrun.queries.exports import as_draws

        write_draws(as_draws(Context(self.planner, settings)), os.fspath(path))


@cache
def _tiering() -> Tiering:
    from bayesrun.native.tiering import tiering

    return tiering
