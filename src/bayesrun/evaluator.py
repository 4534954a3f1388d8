"""The pipeline: text -> declarations -> model -> queries -> replies."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from bayesrun.backends.trace import Trace
from bayesrun.errors import BayesError, DataError, raise_all
from bayesrun.formats.files import FileLoader, read_data, read_declarations, read_standard_input
from bayesrun.limits import Budget
from bayesrun.model.declarations import Declarations
from bayesrun.model.inputs import DataValue
from bayesrun.model.statements.build import build
from bayesrun.planner.planner import Planner, planner_for
from bayesrun.planner.situation import Situation
from bayesrun.posteriors.base import Settings
from bayesrun.queries.evidence import conditions_from
from bayesrun.queries.question import Context, Question
from bayesrun.queries.reply import Failure, Reply, attempt, reply_to
from bayesrun.queries.statement import EVERYTHING, Query, lower_queries
from bayesrun.syntax import nodes as ast


class Request(NamedTuple):
    """Each field is the command's option of that name. With `rivals`, the models are compared."""

    file: str
    rivals: Sequence[str]
    query: Sequence[str]
    data: Sequence[tuple[str, str]]
    set: Sequence[tuple[str, str]]
    check: bool
    plan: bool
    steps: bool
    cluster: str | None
    output: str | None
    save: str | None
    draws: str | None


class Transcript:
    """What a run has found so far. A cause that stops several queries is in `faults` once."""

    def __init__(self) -> None:
        self.models: list[Evaluator] = []
        self.outcomes: list[Reply | Failure] = []
        self.faults: list[BayesError] = []
        self.notes: list[str] = []

    def noted(self, notes: Iterable[str]) -> None:
        self.notes += notes

    def checked(self, file: str, variables: int, queries: int) -> None:
        pass

    def found(self, outcome: Reply | Failure) -> None:
        self.outcomes.append(outcome)
        if isinstance(outcome, Failure):
            known = {(fault.message, fault.span) for fault in self.faults}
            self.faults += (fault for fault in outcome.error.faults if (fault.message, fault.span) not in known)

    def wrote(self, path: str) -> None:
        self.notes.append(f"wrote {path}")


def evaluate(request: Request, settings: Settings, transcript: Transcript) -> None:
    """A whole run. A query's fault goes into the transcript, and any other is raised."""
    evaluator = _load(request.file, request, settings, transcript)
    if request.rivals:
        _compare(evaluator, request, settings, transcript)
        return
    queries, context = _chosen(evaluator, request), evaluator.context(settings)
    transcript.noted(evaluator.model.notes)
    if request.check:
        transcript.checked(request.file, len(evaluator.model.variables), len(queries))
        return
    for query in queries:
        trace = Trace(plan_only=request.plan) if request.plan or request.steps else None
        rows_to = request.output if request.output and query.gives_rows else None
        transcript.found(attempt(query, context._replace(trace=trace), rows_to))
    if not request.plan:
        _export(context, request, transcript)


def _load(file: str, request: Request, settings: Settings, transcript: Transcript) -> Evaluator:
    for target in filter(None, (request.save, request.output, request.draws)):
        if os.path.realpath(target) == os.path.realpath(file):
            raise DataError(f"writing `{target}` would replace the model itself", hint="give another name")
    declarations = Declarations(read_standard_input(), FileLoader(Path())) if file == "-" else declarations_in(file)
    data: dict[str, DataValue | ast.Expression] = {name: read_data(path) for name, path in request.data}
    if request.set:
        from bayesrun.syntax.parser import parse_expression

        data |= {name: parse_expression(text, f"--set {name}") for name, text in request.set}
    transcript.models.append(evaluator := Evaluator(declarations, data, settings.budget, settings.seed))
    return evaluator


def declarations_in(path: str | os.PathLike[str]) -> Declarations:
    root = read_declarations(path)
    identity = os.path.realpath(path) if isinstance(root, ast.Program) else None  # to find cycles of imports
    return Declarations(root, FileLoader(Path(path).parent), identity)


def _chosen(evaluator: Evaluator, request: Request) -> list[Query]:
    unasked = not (request.query or evaluator.declarations.queries)
    queries = [] if unasked and (request.save or request.draws or request.check) else evaluator.asked(request.query)
    if request.output and not request.check and sum(query.gives_rows for query in queries) != 1:
        hint = "that is a query with `given each`, or `sample(n)`"
        raise DataError("--output takes the rows of exactly one query", hint=hint)
    return queries


def _compare(first: Evaluator, request: Request, settings: Settings, transcript: Transcript) -> None:
    from bayesrun.queries.comparison import compare

    rivals = {file: _load(file, request, settings, transcript).planner for file in request.rivals}
    transcript.found(compare({request.file: first.planner, **rivals}, settings))


def _export(context: Context, request: Request, transcript: Transcript) -> None:
    if request.save:
        from bayesrun.queries.exports import save_network

        save_network(context.planner.model, request.save)
        transcript.noted(["the saved network does not hold what `observe` says"] * bool(context.planner.observed))
        transcript.wrote(request.save)
    if request.draws:
        from bayesrun.queries.exports import save_draws

        save_draws(context, request.draws)
        transcript.wrote(request.draws)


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

    def lower(self, nodes: Sequence[ast.Query]) -> list[Query]:
        return lower_queries(self.model, nodes, self._again)

    def _again(self, nodes: Sequence[ast.Query]) -> tuple[Planner, Question]:
        return self.planner, self.lower(nodes)[-1].question

    @cached_property
    def queries(self) -> list[Query]:
        """The file's own, or `posterior()` if it has none."""
        return self.lower(self.declarations.queries or [EVERYTHING])

    def asked(self, texts: Sequence[str]) -> list[Query]:
        """Queries from their text, or with none the file's own."""
        if not texts:
            return self.queries
        from bayesrun.syntax.parser import parse_query

        with self.budget.in_force():
            return self.lower([parse_query(text, "<query>") for text in texts])

    @cached_property
    def query(self) -> Callable[[str], Query]:
        """Lowers the text of a query, or recalls it."""
        return lru_cache(maxsize=2048)(lambda text: self.asked([text])[0])

    def context(
        self, settings: Settings, given: Mapping[str, Any] | None = None, planner: Planner | None = None
    ) -> Context:
        """`planner` is one for other data."""
        if given is None:
            return Context(planner or self.planner, settings)
        situation = Situation(conditions_from(self.model, given))
        return Context(planner or self.planner, settings, situation, premise=situation)

    def run(self, settings: Settings, planner: Planner | None = None) -> tuple[list[Reply], Sequence[str]]:
        """The replies to the file's queries, and the notes on the model."""
        context = self.context(settings, None, planner)
        return [reply_to(query, context) for query in self.queries], self.model.notes

    def ask(
        self, text: str, settings: Settings, given: Mapping[str, Any] | None, planner: Planner | None = None
    ) -> Reply:
        """For a program, which having asked once is likely to ask again: a network's kernels are then worth loading."""
        reply = reply_to(self.query(text), self.context(settings, given, planner))
        if reply.result.method in ("elimination", "junction_tree"):
            from bayesrun.native.tiering import tiering

            tiering.anticipate(0.1)
        return reply
