"""What to colour. The words come from the language itself, and the patterns suit both Python and Oniguruma."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, _TokenType

_NAME = r"[^\s\x00-@\[-^`{-\x7f][^\s\x00-/:-@\[-^`{-\x7f]*"
_CALLED = r"(?=[ \t]*\()"
# A keyword is an ordinary name where no operand follows, as in the states `{in, out}` or the row `prior: 0.5`.
_OPERAND_NEXT = r"(?![ \t]*[,:;=~|.<>*/^@)\]}])"


class Rule(NamedTuple):
    """The first rule that matches wins. `token` is for Pygments and `scope` for TextMate."""

    pattern: str
    token: _TokenType
    scope: str


def _any_of(words: Iterable[str]) -> str:
    return rf"(?:{'|'.join(sorted(words))})\b"


def rules() -> list[Rule]:
    # Pygments imports every installed lexer to look for one, so the language is loaded only when it is wanted.
    from bayesrun.distributions.registry import FAMILIES
    from bayesrun.model.expressions.functions import FUNCTIONS
    from bayesrun.model.expressions.scope import CONSTANTS
    from bayesrun.model.statements.distributions import WRAPPERS
    from bayesrun.queries.functions import query_functions
    from bayesrun.syntax.tables import tables

    grammar = tables()
    statements = grammar.keywords.intersection(grammar.actions[grammar.ends["statement"][0]])
    inner = [*(grammar.keywords - statements), "each"]
    return [
        Rule(r"#.*", Comment.Single, "comment.line.number-sign"),
        Rule(r'"[^"\n]*"?', String.Double, "string.quoted.double"),
        Rule(r"`[^`\n]*`?", Name, "variable.other"),
        Rule(rf"(?:^|(?<=;))[ \t]*{_any_of(statements)}{_OPERAND_NEXT}", Keyword.Declaration, "storage.type"),
        Rule(r"(?<!\.\.)\.[0-9]+(?:[eE][-+]?[0-9]+)?", Number, "constant.numeric"),
        Rule(r"[0-9]+(?:\.(?!\.)[0-9]*)?(?:[eE][-+]?[0-9]+)?", Number, "constant.numeric"),
        Rule(r"\.\.|[-+*/@^=!<>~|]+", Operator, "keyword.operator"),
        Rule(rf"(?<=[^.]\.){_NAME}", Name, "variable.other"),  # a column, whatever it is called
        Rule(rf"{_any_of(inner)}(?:{_OPERAND_NEXT}|(?= \.[0-9]))", Keyword, "keyword.control"),
        Rule(_any_of([*FAMILIES, *WRAPPERS]) + _CALLED, Name.Class, "support.class"),
        Rule(_any_of([*query_functions(), "do", "soft"]) + _CALLED, Name.Function, "entity.name.function"),
        Rule(_any_of([*FUNCTIONS, "summary"]) + _CALLED, Name.Builtin, "support.function"),
        Rule(_any_of([*CONSTANTS, "bool"]), Keyword.Constant, "constant.language"),
        Rule(_NAME, Name, "variable.other"),
        Rule(r"[()\[\]{},:;.]", Punctuation, "punctuation.other"),
    ]
