"""A `query` statement: its expression, conditions, rows and options."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from bayesrun.errors import InferenceError, ModelError, did_you_mean, listing, located
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.expressions.values import Record, Value, known_number
from bayesrun.model.inputs import Cells, DataTable
from bayesrun.model.model import Model
from bayesrun.model.statements.build import lowering
from bayesrun.planner.planner import Planner
from bayesrun.posteriors.base import EXACT, METHODS, Settings
from bayesrun.queries.functions import reads_the_laws
from bayesrun.queries.question import Context, Question, Result
from bayesrun.queries.scope import Meaning, QueryScope, Shared
from bayesrun.syntax import nodes as ast

_OPTIONS = ("method", "draws", "seed")


class Query(NamedTuple):
    node: ast.Query
    question: Question
    options: Mapping[str, Any]
    shared: Shared
    again: Callable[[], tuple[Planner, Question]] | None  # makes the question in another process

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


def checked_option(name: str, value: Any) -> Any:
    if name not in _OPTIONS:
        raise ModelError(
            f"there is no option `{name}`", hint=did_you_mean(name, _OPTIONS) or f"the options are {listing(_OPTIONS)}"
        )
    if name == "method":
        if value not in METHODS:
            hint = did_you_mean(str(value), METHODS) or f"the methods are {listing(METHODS, most=20)}"
            raise ModelError(f"there is no method `{value}`", hint=hint)
        return value
    least = 100 if name == "draws" else 0
    if isinstance(value, str | bool) or not hasattr(value, "__float__") or not least <= value < 2**63 or value % 1:
        raise ModelError(f"`{name}` must be a whole number, {least} or more", hint=f"as in `{name} = 10000`")
    return int(value)


def with_options(settings: Settings, options: Mapping[str, Any]) -> Settings:
    return settings._replace(
        **{name: checked_option(name, value) for name, value in options.items() if value is not None}
    )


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


def lower_query(
    model: Model,
    node: ast.Query,
    earlier: Mapping[str, Meaning],
    again: Callable[[ast.Query], tuple[Planner, Question]] | None = None,
) -> Query:
    scope = QueryScope(Shared(model, earlier))
    with lowering(node.span):
        question = scope.finish(scope.question(node.expression), (), node.given)
        if node.each is not None:
            from bayesrun.queries.rows.each import EachRow

            with located(node.each.span):
                record, table = rows_of(scope, node.each)
                for_one = again and partial(again, ast.Query(node.span, None, node.expression, node.given))
                question = Question(EachRow(model, question, for_one, table, record).run)
        options: dict[str, Any] = {}
        for option in node.options:
            with located(option.span):
                if option.name in options:
                    raise ModelError(f"`{option.name}` is given twice", hint="remove one")
                counted = option.name in ("draws", "seed")
                value = (
                    known_number(scope.value(option.value), f"`{option.name}`")
                    if counted
                    else option.value.span.text.strip('"')
                )
                options[option.name] = checked_option(option.name, value)
    return Query(node, question, options, scope.shared, again and partial(again, node))
