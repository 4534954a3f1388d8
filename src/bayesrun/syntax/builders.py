"""A function for each named rule of the grammar, which makes a node from the rule's span and parts."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

from bayesrun.errors import LimitError, ParseError, Source, Span
from bayesrun.syntax import nodes as ast
from bayesrun.syntax.nodes import Expression
from bayesrun.syntax.tables import tables
from bayesrun.syntax.words import label_value, name_value, number_value, unquoted

MOST_NESTING = 200

Expressions = tuple[Expression, ...]
Options = tuple[ast.Named, ...]
Rows = Sequence[ast.Row]


def too_deep(span: Span) -> LimitError:
    return LimitError(
        f"this is nested too deeply: the limit is {MOST_NESTING} levels of nesting",
        span,
        "give the inner parts names of their own with `let`",
    )


def several(span: Span, *items: Any) -> tuple[Any, ...]:
    return items


def only(span: Span, part: Any) -> Any:
    return part


# Words and numbers


def name(span: Span, text: str) -> ast.Name:
    return ast.Name(span, name_value(span, text))


def string(span: Span, text: str) -> ast.String:
    return ast.String(span, unquoted(text))


def number(span: Span, text: str) -> ast.Number:
    return ast.Number(span, number_value(span, text))


def label(span: Span, text: str) -> ast.Label:
    return ast.Label(span, label_value(span, text))


def numbers(span: Span, text: str) -> list[Expression]:
    source, end, items = span.source, span.start - 1, []
    for piece in text.split(","):
        end += len(piece) + 1
        digits = piece.lstrip()
        start = end - len(digits)
        if digits[0] == "-":
            items.append(unary(Span(source, start, end), "-", number(Span(source, start + 1, end), digits[1:])))
        else:
            items.append(number(Span(source, start, end), digits))
    return items


def keys(span: Span, text: str) -> tuple[ast.Label | ast.Star, ...]:
    found: list[ast.Label | ast.Star] = []
    for match in re.finditer(rf"#.*|\*|{tables().patterns['LABEL']}", text):
        key, place = match[0], Span(span.source, span.start + match.start(), span.start + match.end())
        if key[0] != "#":
            found.append(star(place) if key == "*" else label(place, key))
    return tuple(found)


@cache
def _row_pattern() -> re.Pattern[str]:
    """Finds the keys and the entries of each row in a PLAIN_ROWS token."""
    entry = r"[^\s,;#]++"
    return re.compile(rf"(?:[\s;]++|#.*+)*+({tables().patterns['KEYS']})?+\s*+({entry}(?:,\s*+{entry})*+)")


@lru_cache(4096)
def _key_texts(text: str) -> tuple[str | None, ...]:
    return tuple(key.text if isinstance(key, ast.Label) else None for key in keys(Span(Source("", text), 0, 0), text))


def plain_rows(span: Span, text: str) -> Rows:
    found = _row_pattern().findall(text)
    entries = [tuple(map(float, written.split(","))) for _, written in found]
    with suppress(ParseError):
        if math.isfinite(sum(map(sum, entries))):
            return ast.PlainRows(span, [_key_texts(written) for written, _ in found], entries)
    return row_nodes(span)  # which gives any fault its place


def row_nodes(span: Span) -> tuple[ast.Row, ...]:
    source, rows = span.source, []
    for match in _row_pattern().finditer(source.text, span.start, span.end):
        before = keys(Span(source, *match.span(1)), match[1]) if match[1] else None
        entries = numbers(Span(source, *match.span(2)), match[2])
        rows.append(row(Span(source, match.start(1 if before else 2), match.end()), before, *entries))
    return tuple(rows)


# Expressions

star = ast.Star
conditional = ast.Conditional


def unary(span: Span, operator: Literal["+", "-", "not"], operand: Expression) -> Expression:
    return operand if operator == "+" else ast.Unary(span, operator, operand)


def binary(span: Span, left: Expression, operator: str, right: Expression) -> ast.Binary:
    return ast.Binary(span, operator, left, right)


def comparison(span: Span, *parts: Any) -> ast.Comparison:
    return ast.Comparison(span, parts[1::2], parts[::2])


def array(span: Span, *items: Expression) -> ast.List:
    return ast.List(span, items)


def labelled(span: Span, *parts: Any) -> ast.Labelled:
    return ast.Labelled(span, parts[::2], parts[1::2])


def binder(span: Span, index: ast.Name, values: Expression) -> ast.Binder:
    return ast.Binder(span, index.name, values)


def comprehension(span: Span, body: Expression, *binders: ast.Binder) -> ast.Comprehension:
    return ast.Comprehension(span, body, binders)


def named(span: Span, key: ast.Name, value: Expression) -> ast.Named:
    return ast.Named(span, key.name, value)


def call(span: Span, function: ast.Name, arguments: tuple[Any, ...] | None, given: Expressions | None) -> ast.Call:
    arguments = arguments or ()
    positional = next((at for at, each in enumerate(arguments) if isinstance(each, ast.Named)), len(arguments))
    for argument in arguments[positional:]:
        if not isinstance(argument, ast.Named):
            raise ParseError(
                "an argument without a name cannot follow a named one",
                argument.span,
                f"move it before `{arguments[positional].name} =`, or name it too; a comparison is written `==` here",
            )
    return ast.Call(span, function.name, arguments[:positional], arguments[positional:], given or ())


def index(span: Span, base: Expression, *indices: Expression) -> ast.Index:
    return ast.Index(span, _shallow(base), indices)


def field(span: Span, base: Expression, column: ast.Name) -> ast.Field:
    return ast.Field(span, _shallow(base), column.name)


def _shallow(base: Expression) -> Expression:
    """`x[1][1]...` nests to the left, with no open bracket for the reader to count."""
    inner = base
    for _ in range(MOST_NESTING):
        if not isinstance(inner, ast.Index | ast.Field):
            return base
        inner = inner.base
    raise too_deep(base.span)


# Statements


def _target(node: Expression) -> Expression:
    """Among the indices of what a statement defines, `name in values` binds the name."""

    def bound(index: Expression) -> Expression:
        match index:
            case ast.Comparison(span, ("in",), (ast.Name() as variable, values)):
                return binder(span, variable, values)
        return index

    return ast.Index(node.span, node.base, tuple(map(bound, node.indices))) if isinstance(node, ast.Index) else node


def _targets(variables: Expressions) -> Expressions:
    return tuple(map(_target, variables))


def _observation(condition: Expression) -> Expression:
    match condition:
        case ast.Comparison(span, operators, operands):
            return ast.Comparison(span, operators, _targets(operands))
        case ast.Unary(span, "not", operand):
            return ast.Unary(span, "not", _observation(operand))
    return _target(condition)


data = ast.Data
potential = ast.Potential
import_file = ast.Import


def let(span: Span, variable: Expression, value: Expression) -> ast.Let:
    return ast.Let(span, _target(variable), value)


def prior(span: Span, variables: Expressions, distribution: Expression) -> ast.Prior:
    return ast.Prior(span, _targets(variables), distribution, False)


def joint_prior(span: Span, *parts: Expression) -> ast.Prior:
    return ast.Prior(span, _targets(parts[:-1]), parts[-1], True)


def likelihood(span: Span, observed: Expression, distribution: Expression) -> ast.Likelihood:
    return ast.Likelihood(span, _target(observed), distribution)


def states(span: Span, *labels: ast.Label) -> ast.States:
    return ast.States(span, labels)


def nodes(
    span: Span, variables: Expressions, states: ast.States | Expression | None, distribution: Expression | None
) -> ast.Nodes:
    return ast.Nodes(span, _targets(variables), states, distribution)


def arrow(span: Span, *marks: str) -> str:
    return "".join(marks)


def edges(span: Span, *parts: Any) -> ast.Edges:
    return ast.Edges(span, tuple(map(_targets, parts[::2])), parts[1::2])


def row(span: Span, keys: tuple[ast.Label | ast.Star, ...] | None, *entries: Expression) -> ast.Row:
    return ast.Row(span, keys or (), entries)


def table(span: Span, variable: Expression, parents: Expressions | None, rows: Rows) -> ast.Table:
    return ast.Table(span, _target(variable), parents or (), rows)


def factor(span: Span, variables: Expressions, rows: Rows) -> ast.Factor:
    return ast.Factor(span, _targets(variables), rows)


def observe(span: Span, *conditions: Expression) -> ast.Observe:
    return ast.Observe(span, tuple(map(_observation, conditions)))


def learn(span: Span, parts: tuple[ast.Name, ...], source: Expression | None, options: Options | None) -> ast.Learn:
    return ast.Learn(span, parts, source, options or ())


def elicit(span: Span, names: tuple[ast.Name, ...], *equations: Expression) -> ast.Elicit:
    return ast.Elicit(span, names, equations)


def decision(
    span: Span, variables: Expressions, states: ast.States | Expression, known: Expressions | None
) -> ast.Decision:
    return ast.Decision(span, _targets(variables), states, known or ())


def utility(span: Span, variable: Expression, value: Expression) -> ast.Utility:
    return ast.Utility(span, _target(variable), value, (), ())


def utility_table(span: Span, variable: Expression, parents: Expressions | None, rows: Rows) -> ast.Utility:
    return ast.Utility(span, _target(variable), None, parents or (), rows)


class _Each(NamedTuple):
    span: Span
    rows: Expression


each = _Each


def query(
    span: Span,
    name: ast.Name | None,
    expression: Expression,
    evidence: tuple[Expression | _Each, ...] | None,
    options: Options | None,
) -> ast.Query:
    given = tuple(finding for finding in evidence or () if isinstance(finding, Expression))
    row_sets = [finding for finding in evidence or () if isinstance(finding, _Each)]
    if len(row_sets) > 1:
        raise ParseError("a query can have only one `each`", row_sets[1].span, "put the columns into one table")
    rows = row_sets[0].rows if row_sets else None
    return ast.Query(span, name.name if name else None, expression, given, rows, options or ())
