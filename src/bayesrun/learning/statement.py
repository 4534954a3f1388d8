"""A `learn` statement, checked and with its options worked out."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from bayesrun.errors import ModelError, Span, did_you_mean, listing, located
from bayesrun.learning.columns import Spreadsheet
from bayesrun.learning.structure.scores import Score
from bayesrun.learning.tables.estimates import Prior
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.expressions.values import known_count, known_number
from bayesrun.queries.statement import rows_of
from bayesrun.syntax import nodes as ast

_PARTS = ("nodes", "edges", "tables")
# The part that each option needs, if any.
_OPTIONS = {
    "prior": "tables",
    **dict.fromkeys(("score", "max_parents", "forbid"), "edges"),
    **dict.fromkeys(("weights", "restarts", "seed")),
}


class Request(NamedTuple):
    """With no `source`, the cases are what `observe` says."""

    span: Span
    parts: tuple[str, ...]
    source: Spreadsheet | None
    seed: int
    prior: Prior = Prior(1, spread=True)
    score: Score = Score()
    max_parents: int | None = None
    forbid: tuple[tuple[ast.Expression, ast.Expression], ...] = ()
    restarts: int | None = None


def lower_requests(scope: Scope, statements: list[ast.Learn], seed: int) -> list[Request]:
    """Edges come before the tables that need them. `seed` is for a statement that gives none."""
    asked: set[str] = set()
    for part in (part for statement in statements for part in statement.parts):
        if part.name not in _PARTS:
            hint = did_you_mean(part.name, _PARTS) or "list any of `nodes`, `edges` and `tables`"
            raise ModelError(f"`{part.name}` is not something that can be learned", part.span, hint)
        if part.name in asked:
            raise ModelError(f"`{part.name}` are learned twice", part.span, "remove one")
        asked.add(part.name)
    requests = []
    for statement in statements:
        with located(statement.span):
            requests.append(_lower(scope, statement, seed))
    return sorted(requests, key=lambda request: "tables" in request.parts)


def _lower(scope: Scope, statement: ast.Learn, seed: int) -> Request:
    parts, options = tuple(part.name for part in statement.parts), dict[str, Any]()
    for option in statement.options:
        with located(option.span):
            if option.name not in _OPTIONS:
                hint = did_you_mean(option.name, _OPTIONS) or f"the options are {listing(_OPTIONS)}"
                raise ModelError(f"`learn` has no option `{option.name}`", hint=hint)
            if option.name in options:
                raise ModelError(f"`{option.name}` is given twice", hint="remove one")
            if (needed := _OPTIONS[option.name]) not in (None, *parts):
                message = f"`{option.name}` is for learning {needed}, which this statement does not do"
                raise ModelError(message, hint=f"add `{needed}` after `learn`, or remove the option")
            options[option.name] = _option(scope, option.name, option.value)
    weights, source = options.pop("weights", None), None
    if statement.source is not None:
        source = Spreadsheet(rows_of(scope, statement.source)[0], scope, weights)
    elif parts != ("tables",) or weights is not None:
        raise ModelError("only tables can be learned from `observe`, with no weights", hint="add `from` and a table")
    return Request(statement.span, parts, source, options.pop("seed", seed), **options)


def _option(scope: Scope, name: str, node: ast.Expression) -> Any:
    match name, node:
        case "weights", _:
            return node
        case "forbid", _:
            return tuple(_pairs(node))
        case "prior", ast.Name(name="none"):
            return Prior(0)
        case "score", ast.Name(name="bic" | "aic" as word):
            return Score("BIC" if word == "bic" else "AIC")
        case "prior", ast.Call(function="dirichlet" | "bdeu" as word, arguments=(size,), named=(), given=()):
            return Prior(_imagined(scope, size), word == "bdeu")
        case "score", ast.Call(function="bdeu", arguments=(size,), named=(), given=()):
            return Score("BDeu", _imagined(scope, size))
        case "prior" | "score", _:
            hint = "`bdeu(1)`, `dirichlet(1)` or `none`" if name == "prior" else "`bic`, `aic` or `bdeu(10)`"
            raise ModelError(f"`{node.span.text}` is not a {name} that `learn` knows", node.span, f"write {hint}")
    return known_count(scope.value(node), f"`{name}`")


def _imagined(scope: Scope, node: ast.Expression) -> float:
    size = known_number(scope.value(node), "the number of imagined cases")
    if not 0 < size < math.inf:
        raise ModelError("the number of imagined cases must be positive", node.span, "for none, write `prior = none`")
    return size


def _pairs(node: ast.Expression) -> Iterator[tuple[ast.Expression, ast.Expression]]:
    for pair in node.items if isinstance(node, ast.List) else (node,):
        if not isinstance(pair, ast.List) or len(pair.items) != 2:
            raise ModelError("`forbid` is a list of [from, to] pairs", pair.span, "as in `forbid = [[A, B], [B, A]]`")
        yield pair.items[0], pair.items[1]
