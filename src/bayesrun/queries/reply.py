"""Put a query, and record what came of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesrun.backends.trace import Planned, Trace
from bayesrun.errors import BayesError
from bayesrun.posteriors.base import EXACT
from bayesrun.queries.question import Context, Result
from bayesrun.queries.rows.sinks import file_sink
from bayesrun.queries.statement import EVERYTHING, Query
from bayesrun.syntax import nodes as ast


class Reply:
    """`origin` gives the query and where it was asked, for pictures. `written_to` is the file that has its rows."""

    __slots__ = ("node", "origin", "result", "trace", "written_to")

    def __init__(
        self,
        node: ast.Query,
        result: Result,
        trace: Trace | None = None,
        origin: Callable[[], tuple[Query, Context]] | None = None,
        written_to: str | None = None,
    ) -> None:
        self.node, self.result, self.trace, self.origin, self.written_to = node, result, trace, origin, written_to

    @property
    def name(self) -> str | None:
        return self.node.name

    @property
    def line(self) -> int:
        return self.node.span.line

    @property
    def query(self) -> str:
        """As written, on one line, without the keyword or a name."""
        from bayesrun.syntax.printer import to_source

        node = self.node
        unnamed = ast.Query(node.span, None, node.expression, node.given, node.each, node.options)
        return to_source(unnamed).removeprefix("query ")

    @property
    def value(self) -> Any:
        return self.result.value

    @property
    def method(self) -> str:
        return self.result.method

    @property
    def exact(self) -> bool:
        return self.result.method in EXACT

    @property
    def mcse(self) -> Any:
        return self.result.mcse

    @property
    def notes(self) -> tuple[str, ...]:
        return self.result.notes

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("line", "name", "query", "method", "exact", "value", "mcse")}
        if self.trace is None:
            return fields
        return fields | {"plan": [choice._asdict() for choice in self.trace.choices], "steps": self.trace.steps}


class Failure(NamedTuple):
    """With no `node`, the fault stopped the whole run."""

    error: BayesError
    node: ast.Query | None = None


def reply_to(query: Query, context: Context, rows_to: str | None = None) -> Reply:
    """With a trace that is for the plan only, the reply has no value."""
    try:
        with context.settings.budget.in_force(), np.errstate(all="ignore"):
            result = query.run(context._replace(sink=file_sink(rows_to)) if rows_to is not None else context)
    except Planned:
        assert context.trace is not None
        result, rows_to = Result(None, context.trace.choices[-1].method, "plain"), None
    except BayesError as error:
        error.span = error.span or (None if query.node is EVERYTHING else query.node.span)
        raise
    return Reply(query.node, result, context.trace, lambda: (query, context), rows_to)


def attempt(query: Query, context: Context, rows_to: str | None = None) -> Reply | Failure:
    try:
        return reply_to(query, context, rows_to)
    except BayesError as error:
        return Failure(error, query.node)
