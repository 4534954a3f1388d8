"""A `query` statement: its expression, conditions, rows and options."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from bayesrun.errors import BayesError, InferenceError, ModelError, Source, Span, located, raise_all
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.expressions.values import Record, Value, known_number
from bayesrun.model.inputs import Cells, DataTable
from bayesrun.model.model import Model
from bayesrun.model.statements.build import lowering
from bayesrun.planner.planner import Planner
from bayesrun.posteriors.base import EXACT
from bayesrun.queries.functions import reads_the_laws
from bayesrun.queries.options import checked_option
from bayesrun.queries.question import Context, Question, Remake, Result
from bayesrun.queries.scope import Meaning, QueryScope, Shared, is_random
from bayesrun.syntax import nodes as ast

_UNWRITTEN = Span(Source("<query>", "posterior()"), 0, 11)
EVERYTHING = ast.Query(_UNWRITTEN, None, ast.Call(_UNWRITTEN, "posterior", ()))  # asked of a file with no query

# Lowers some queries in another process, and gives the last one's question.
Again: TypeAlias = Callable[[Sequence[ast.Query]], tuple[Planner, Question]]


class Query(NamedTuple):
    node: ast.Query
    question: Question
    options: Mapping[str, Any]
    shared: Shared
    again: Remake | None

    @property
    def gives_rows(self) -> bool:
        asked = self.node.expression
        return self.node.each is not None or (isinstance(asked, ast.Call) and asked.function == "sample")

    def run(self, context: Context) -> Result:
        if self.options:
            context = context._replace(settings=context.settings._replace(**self.options))
        try:
            result = self.question.run(context)
        except RecursionError:
            raise InferenceError("this query is nested too deeply", self.node.span, "split it into parts") from None
        if self.shared.notes:
            result = result._replace(notes=tuple(dict.fromkeys((*self.shared.notes, *result.notes))))
        method = self.options.get("method")
        if method not in (None, "graph") and result.method == "graph":
            raise InferenceError(
                f"`{method}` cannot answer this, because it needs no inference", hint="leave the method out"
            )
        if context.settings.method in ("gaussian", "kalman") and result.method in EXACT[1:]:
            # Such a method leaves discrete parts, and functions of the sums that it finds, to other exact ones.
            return result._replace(method=context.settings.method)
        return result


def names_used(node: ast.Query) -> frozenset[str] | None:
    """The names whose values a query reads, if it learns all else from the planner that it is asked with."""
    from bayesrun.model.rebinding import uses

    found = list(uses(node))
    if node.each or any(isinstance(use, ast.Call) and reads_the_laws(use.function) for use in found):
        return None
    return frozenset(use.name for use in found if isinstance(use, ast.Name))


def rows_of(scope: Scope, node: ast.Expression) -> tuple[Record, DataTable]:
    """A table, or the vectors of a JSON object or dict as one."""
    record = scope.lower(node)
    if isinstance(record, Record):
        if record.table is not None:
            return record, record.table
        columns = {
            name: Cells(numbers, "number" if value.states is None else "text", value.states or ())
            for name in record.fields
            if isinstance(value := record.get(name), Value) and value.dims and (numbers := value.known()) is not None
        }
        if columns:
            from bayesrun.formats.tables.frames import as_table

            with located(node.span, "give every column one value for each row"):
                table = as_table(columns, record.name)
            return record._replace(fields=table.columns, table=table), table
    raise ModelError(f"`{node.span.text}` is not a table", node.span, 'declare one: `data cases = "cases.csv"`')


def lower_queries(model: Model, nodes: Sequence[ast.Query], again: Again) -> list[Query]:
    """Each may use the names of those before it. All their faults are raised together."""
    queries: list[Query] = []
    faults: list[BayesError] = []
    named: dict[str, Meaning] = {}
    for at, node in enumerate(nodes):
        try:
            if node.name in named:
                message = f"there is already a query named `{node.name}`"
                raise ModelError(message, node.span, "give this one another name")
            queries.append(lower_query(model, node, named, partial(_for_one_row, again, nodes, at)))
            if node.name:
                named[node.name] = _meaning(queries[-1])
        except BayesError as error:
            faults.append(error)
            if node.name:
                named.setdefault(node.name, error)
    raise_all(faults)
    return queries


def _for_one_row(again: Again, nodes: Sequence[ast.Query], at: int) -> tuple[Planner, Question]:
    return again([*nodes[:at], ast.Query(nodes[at].span, None, nodes[at].expression, nodes[at].given)])


def lower_query(model: Model, node: ast.Query, earlier: Mapping[str, Meaning], again: Remake | None = None) -> Query:
    scope, asked, given = QueryScope(Shared(model, earlier)), node.expression, node.given
    if isinstance(asked, ast.Call) and asked.function == "independent":  # whose conditions are variables, not events
        asked, given = ast.Call(asked.span, asked.function, asked.arguments, asked.named, (*asked.given, *given)), ()
    with lowering(node.span):
        question = scope.finish(scope.question(asked), (), given)
        if node.each is not None:
            from bayesrun.queries.rows.each import EachRow

            with located(node.each.span):
                record, table = rows_of(scope, node.each)
                question = Question(EachRow(model, question, again, table, record).run)
        return Query(node, question, _options(scope, node.options), scope.shared, again)


def _options(scope: Scope, written: Sequence[ast.Named]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for option in written:
        with located(option.span):
            if option.name in options:
                raise ModelError(f"`{option.name}` is given twice", hint="remove one")
            value: str | float = option.value.span.text.strip('"')
            if option.name in ("draws", "seed"):
                value = known_number(scope.value(option.value), f"`{option.name}`")
            options[option.name] = checked_option(option.name, value)
    return options


def _meaning(query: Query) -> Question | Value:
    """What a query's name stands for: a random expression of the model, or else its answer as it was asked."""
    node, shared = query.node, Shared(query.shared.model, {})
    if query.question.shape is None and not (node.given or node.each or isinstance(node.expression, ast.Call)):
        with suppress(BayesError):
            if is_random(value := QueryScope(shared).value(node.expression)) and not shared.laws:
                return value

    def recalled(context: Context) -> Result:
        premise, now = context.premise, context.situation
        result = query.run(Context(context.planner, context.settings, premise, context.trace, premise=premise))
        if now.conditions is premise.conditions and not now.prior:
            return result
        note = f"`{node.name}` is the answer as it was first asked, without what this query supposes"
        return result._replace(notes=(*result.notes, note))

    return Question(recalled, query.question.shape, labels=query.question.labels)
