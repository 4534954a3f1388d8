"""A model's source, as a report shows it."""

from __future__ import annotations

from itertools import takewhile
from pathlib import Path

from pygments.token import Comment, Keyword, Literal, Name, Operator, is_token_subtype

from bayesrun.colouring.lexer import BayesLexer
from bayesrun.errors import Source
from bayesrun.output.html.markup import text

_MOST_LINES, _MOST_CHARACTERS, _LONGEST_LINE, _LONGEST_LEDE = 2000, 100_000, 2000, 400
_CLASSES = {
    Comment: "comment",
    Keyword: "keyword",
    Operator.Word: "keyword",
    Literal: "literal",
    **dict.fromkeys((Name.Builtin, Name.Class, Name.Function), "builtin"),
}


def lede(source: Source) -> str:
    """The comment that a file opens with."""
    lines = takewhile(lambda line: line.startswith("#"), source.text[: 4 * _LONGEST_LEDE].lstrip().splitlines())
    words = " ".join(line.lstrip("#").strip() for line in lines if not line.startswith("#!"))
    return words if len(words) <= _LONGEST_LEDE else ""


def source_html(source: Source) -> str:
    whole, kept, room = source.text.rstrip("\n").split("\n"), list[str](), _MOST_CHARACTERS
    for line in whole[:_MOST_LINES]:
        kept.append(line.expandtabs(4) if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + " …")
        if (room := room - len(kept[-1])) < 0:
            break
    lines = [""]
    for _, token, piece in BayesLexer().get_tokens_unprocessed("\n".join(kept)):
        kind = next((own for parent, own in _CLASSES.items() if is_token_subtype(token, parent)), None)
        first, *others = (f"<span class={kind}>{text(own)}</span>" if kind else text(own) for own in piece.split("\n"))
        lines[-1] += first
        lines += others
    rest = f"<p class=gap>and {len(whole) - len(kept):,} more lines</p>" * (len(kept) < len(whole))
    listed = "".join(f"<span>{line}</span>" for line in lines)
    return f"<h4>{text(Path(source.name).name)}</h4><pre class=source>{listed}</pre>{rest}"
