"""The Pygments lexer, which Pygments finds through the package's entry point."""

from __future__ import annotations

from typing import Any

from pygments.lexer import RegexLexer
from pygments.token import Whitespace

from bayesrun.colouring.rules import rules


class BayesLexer(RegexLexer):
    name = "bayesrun"
    aliases = ("bayes", "bayesrun")
    filenames = ("*.bayes",)
    mimetypes = ("text/x-bayes",)

    @classmethod
    def get_tokendefs(cls) -> dict[str, list[Any]]:
        return {"root": [*((rule.pattern, rule.token) for rule in rules()), (r"[^\S\n]+|\n", Whitespace)]}
