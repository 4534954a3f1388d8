"""Runs the grammar's LALR tables over a text, choosing each token by what the grammar can take next."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from bayesrun.errors import Source, Span
from bayesrun.syntax import builders
from bayesrun.syntax.tables import END, tables

BREAK = "_BREAK"
CLOSERS = {"(": ")", "[": "]", "{": "}"}
VALUE_ENDS = frozenset({"NAME", "NUMBER", "STRING", "LABEL", "PLAIN_ROWS", ")", "]", "}"})
_NESTING = frozenset({"(", "[", "{", "if", "not", "^"})
_new: Any = tuple.__new__  # twice as quick as a NamedTuple's own constructor


class Token(NamedTuple):
    kind: str
    span: Span


class Bracket(NamedTuple):
    span: Span
    holds_rows: bool


class Stuck(Exception):
    """The grammar cannot take `found`. `messages` puts this into words."""

    def __init__(self, found: Token, previous: Token | None, states: list[int], brackets: list[Bracket]) -> None:
        self.found, self.previous, self.states, self.brackets = found, previous, states, brackets

    def expected(self) -> set[str]:
        """The tokens that could have come instead. An LALR state lists more, so each is followed until it shifts."""
        grammar = tables()
        symbols = {symbol for symbol, *_ in grammar.rules}
        last_states = {last for _, last in grammar.ends.values()}

        def fits(kind: str) -> bool:
            states = list(self.states)
            while (action := grammar.actions[states[-1]].get(kind)) is not None and action < 0:
                symbol, size, *_ = grammar.rules[~action]
                states[-size:] = [grammar.actions[states[-size - 1]][symbol]]
                if kind == END and states[-1] in last_states:
                    return True
            return action is not None

        return set(filter(fits, grammar.actions[self.states[-1]].keys() - symbols))


@cache
def _matcher(pattern: str) -> Callable[[str, int], Any]:
    return re.compile(pattern).match


@cache
def _rules() -> list[tuple[str, int, tuple[int | None, ...], Callable[..., Any] | None]]:
    return [(*rule, getattr(builders, builder) if builder else None) for *rule, builder in tables().rules]  # type: ignore[misc]


@cache
def _after(state: int, symbol: str, kind: str) -> int:
    """The state that a symbol leads to before a token, past rules that only rename it: a lone value passes ten."""
    grammar = tables()
    reached = grammar.actions[state][symbol]
    action = grammar.actions[reached].get(kind, 0)
    if action < 0 and grammar.rules[~action][1:] == (1, (-1,), None):
        return _after(state, grammar.rules[~action][0], kind)
    return reached


def tokens(source: Source, position: int) -> Iterator[Token]:
    """The tokens from `position` to the end of the text, with no regard for the grammar."""
    scan, kind = _matcher(tables().token_pattern), ""
    while kind != "EOF":
        match = scan(source.text, position)
        kind, position = match.lastgroup, match.end()
        yield Token(match[kind] if kind == "MARK" else kind, Span(source, match.start(kind), position))


def skip_breaks(text: str, position: int) -> int:
    """Where the next token begins that is not a break."""
    end: int = _matcher(r"(?:[\s;]++|#.*+)*+")(text, position).end()
    return end


def read(source: Source, position: int, goal: str) -> tuple[Any, int]:
    """One `goal` of the grammar, starting at `position`, and the position after the break that ends it."""
    grammar, rules, text = tables(), _rules(), source.text
    actions, contextual, scan = grammar.actions, grammar.contextual, _matcher(grammar.token_pattern)
    state, last_state = grammar.ends[goal]
    # The parse stack, as parallel lists. `depths` counts the nesting that is open at each entry.
    states, starts, depths = [state], [position], [0]
    values: list[Any] = [None]
    brackets: list[Bracket] = []
    previous, previous_start, previous_end, may_break = "", position, position, True

    while True:
        match = scan(text, position)
        kind = match.lastgroup
        start, position = match.span(kind)
        if kind == BREAK or kind == "EOF":
            if text.startswith("\n", start) and (not may_break or (brackets and not brackets[-1].holds_rows)):
                continue
            kind = kind if brackets else END
        else:
            for candidate in contextual[state]:
                if special := _matcher(grammar.patterns[candidate])(text, start):
                    kind, position = candidate, special.end()
                    break
        word = text[start:position]
        if kind == "MARK" or (kind == "NAME" and word in actions[state] and word in grammar.keywords):
            kind = word

        while (action := actions[state].get(kind)) is not None and action < 0:
            symbol, size, kept, build = rules[~action]
            parts = _parts(values, kept)
            if size > 1:
                del states[1 - size :], starts[1 - size :], depths[1 - size :], values[1 - size :]
            values[-1] = build(_new(Span, (source, starts[-1], previous_end)), *parts) if build else parts
            depths[-1] = depths[-2]
            state = states[-1] = _after(states[-2], symbol, kind)
            if state == last_state and kind == END:
                return _parts(values, (-1,))[0], position
        if action is None:
            before = Token(previous, Span(source, previous_start, previous_end)) if previous else None
            raise Stuck(Token(kind, Span(source, start, position)), before, states, brackets)

        is_sign = kind in ("-", "+") and previous not in VALUE_ENDS
        depths.append(depths[-1] + (is_sign or kind in _NESTING))
        if depths[-1] > builders.MOST_NESTING:
            raise builders.too_deep(Span(source, start, position))
        state = action
        states.append(state)
        starts.append(start)
        values.append(word)
        if kind in CLOSERS:
            brackets.append(Bracket(Span(source, start, position), BREAK in actions[state]))
        elif kind in (")", "]", "}"):
            brackets.pop()
        may_break = kind in VALUE_ENDS or (goal == "statement" and not previous)
        previous, previous_start, previous_end = kind, start, position


def _parts(values: list[Any], kept: tuple[int | None, ...]) -> list[Any]:
    """The kept values, with lists spliced in. A leading list grows in place, so that long lists take linear time."""
    parts: list[Any] = []
    for place in kept:
        value = None if place is None else values[place]
        if type(value) is not list:
            parts.append(value)
        elif parts:
            parts += value
        else:
            parts = value
    return parts
