"""Text to syntax trees."""

from __future__ import annotations

import re
from typing import Any

from bayesrun.errors import BayesError, LimitError, ParseError, Source, Span, raise_all
from bayesrun.limits import collector_paused
from bayesrun.syntax.nodes import Expression, Program, Query, Statement
from bayesrun.syntax.reader import Stuck, read, skip_breaks, tokens

MOST_BYTES = 16 << 20
# A text with more faults than this is most likely not a model at all.
_MOST_FAULTS = 100
# How slides and word processors end a line. Outside quotes they must end it here too, or a comment would go on.
_SOFT_BREAKS = "\v\x85\u2028\u2029"


@collector_paused()
def parse(text: str, name: str) -> Program:
    """A whole file. After a fault it goes on at the next statement, so that one run reports them all."""
    source = _source(text, name)
    statements: list[Statement] = []
    faults: list[BayesError] = []
    position, failures, after_failure = 0, 0, False
    while failures < _MOST_FAULTS and (start := skip_breaks(source.text, position)) < len(source.text):
        try:
            statement, position = read(source, start, "statement")
        except (Stuck, ParseError) as failure:
            from bayesrun.syntax.messages import is_leftover, resume_position, syntax_fault

            if not (after_failure and is_leftover(failure)):
                faults.append(syntax_fault(failure, start))
            position, failures, after_failure = resume_position(source, start), failures + 1, True
        else:
            statements.append(statement)
            after_failure = False
    raise_all(faults)
    return Program(Span(source, 0, len(source.text)), tuple(statements))


def parse_query(text: str, name: str) -> Query:
    """One query, with or without its keyword."""
    query: Query = _parse_one(text, name, "lone_query", "query")
    return query


def parse_expression(text: str, name: str) -> Expression:
    expression: Expression = _parse_one(text, name, "expression", "value")
    return expression


def _parse_one(text: str, name: str, goal: str, noun: str) -> Any:
    source = _source(text, name)
    start = skip_breaks(source.text, 0)
    try:
        node, position = read(source, start, goal)
    except Stuck as failure:
        from bayesrun.syntax.messages import syntax_fault

        raise syntax_fault(failure, start) from None
    if (rest := skip_breaks(source.text, position)) < len(source.text):
        hint = "to continue a line, end it with an operator or a comma"
        raise ParseError(f"expected one {noun}, but more follows it", next(tokens(source, rest)).span, hint)
    return node


def _source(text: str, name: str) -> Source:
    if len(text) > MOST_BYTES or len(text.encode(errors="replace")) > MOST_BYTES:
        raise LimitError(
            f"the text is longer than the limit of {MOST_BYTES >> 20} MB",
            Span(Source(name, text[:200]), 0, 0),
            'keep large data in a file of its own, as in `data d = "d.csv"`',
        )
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if any(map(text.__contains__, _SOFT_BREAKS)):
        kept = rf'(#[^\n{_SOFT_BREAKS}]*|"[^"\n]*"|`[^`\n]*`)'
        text = re.sub(f"{kept}|[{_SOFT_BREAKS}]", lambda found: found[1] or "\n", text)
    return Source(name, text)
