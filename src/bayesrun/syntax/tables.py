"""The grammar as plain LALR tables. Lark builds them once, as importing it takes longer than reading a model."""

from __future__ import annotations

import marshal
import os
import re
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from bayesrun.native import cache as user_cache

if TYPE_CHECKING:
    from lark.grammar import Rule

END = "$END"
STARTS = ("statement", "lone_query", "expression")


class Tables(NamedTuple):
    """Punctuation and keywords go by their text, other tokens and rules by their names in the grammar."""

    # For each state and symbol: the state to move to, or `~rule` to reduce by.
    actions: list[dict[str, int]]
    # The symbol made, the number of parts, which to keep (from the end, None for an absent option), and the name of
    # the function that builds a node from those. With no function, they stand in for the rule.
    rules: list[tuple[str, int, tuple[int | None, ...], str | None]]
    # The first and last state for each of STARTS.
    ends: dict[str, tuple[int, int]]
    keywords: frozenset[str]
    # Skips space and matches a token anywhere, in a group named after its kind.
    token_pattern: str
    # Patterns for the tokens that exist only in some states, and for each state those to try.
    patterns: dict[str, str]
    contextual: list[tuple[str, ...]]


def grammar_text() -> str:
    here = os.path.dirname(os.path.realpath(__file__))
    installed = os.path.join(here, "bayes.lark")
    path = installed if os.path.exists(installed) else os.path.join(here, "..", "..", "..", "grammar", "bayes.lark")
    with open(path, encoding="utf-8") as file:
        return file.read()


@cache
def tables() -> Tables:
    grammar = grammar_text()
    with open(__file__, encoding="utf-8") as builder:
        key = f"grammar {marshal.version}\n{grammar}\n{builder.read()}"
    if (stored := user_cache.load(key)) is not None:
        return Tables(*marshal.loads(stored))
    built = build_tables(grammar)
    user_cache.store(key, marshal.dumps(tuple(built)))
    return built


def build_tables(grammar: str) -> Tables:
    from lark.common import ParserConf
    from lark.load_grammar import load_grammar
    from lark.parsers.lalr_analysis import LALR_Analyzer, Shift

    starts = list(STARTS)
    loaded, _ = load_grammar(grammar, "bayes.lark", [], False)  # type: ignore[no-untyped-call]
    terminals, rules, ignored = loaded.compile(starts, set())
    analysis: Any = LALR_Analyzer(ParserConf(rules, {}, starts))
    analysis.compute_lalr()
    table = analysis.parse_table

    literals = {terminal.name: terminal.pattern.value for terminal in terminals if terminal.pattern.type == "str"}
    patterns = {terminal.name: terminal.pattern.to_regexp() for terminal in terminals if terminal.name not in literals}
    prioritised = [
        terminal.name for terminal in sorted(terminals, key=lambda each: -each.priority) if terminal.priority
    ]
    reductions = {id(rule): ~number for number, rule in enumerate(rules)}
    actions = [
        {
            literals.get(symbol, str(symbol)): target if action is Shift else reductions[id(target)]
            for symbol, (action, target) in table.states[state].items()
        }
        for state in range(len(table.states))
    ]
    space = "|".join(patterns.pop(name) for name in ignored)
    anywhere = {name: patterns.pop(name) for name in list(patterns) if name not in prioritised}
    marks = sorted((text for text in literals.values() if not text.isalpha()), key=len, reverse=True)
    anywhere |= {"MARK": "|".join(map(re.escape, marks)), "STRAY": ".", "EOF": r"\Z"}
    return Tables(
        actions,
        [_plain_rule(rule) for rule in rules],
        {start: (table.start_states[start], table.end_states[start]) for start in STARTS},
        frozenset(filter(str.isalpha, literals.values())),
        f"(?:{space})*+(?:{'|'.join(f'(?P<{name}>{pattern})' for name, pattern in anywhere.items())})",
        {str(name): pattern for name, pattern in patterns.items()},
        [tuple(str(name) for name in prioritised if name in row) for row in actions],
    )


def _plain_rule(rule: Rule) -> tuple[str, int, tuple[int | None, ...], str | None]:
    """Lark's conventions for shaping a tree (`_rule`, `?rule`, `!rule`, `[option]`, `-> alias`), worked out ahead."""
    symbol, options, parts = str(rule.origin.name), rule.options, iter(enumerate(rule.expansion))
    kept: list[int | None] = []
    for absent in options.empty_indices or [False] * len(rule.expansion):
        if absent:
            kept.append(None)
            continue
        place, part = next(parts)
        if options.keep_all_tokens or not getattr(part, "filter_out", False):
            kept.append(place - len(rule.expansion))
    inlined = symbol.startswith("_") or (options.expand1 and len(kept) == 1)
    return symbol, len(rule.expansion), tuple(kept), str(rule.alias) if rule.alias else None if inlined else symbol
