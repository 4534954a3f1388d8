"""The pieces that an answer is shown in, which a terminal and a page each lay out in their own way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

HEADING, QUIET, INK = "bold", "dim", "cyan"

# Pieces of text, each with its style.
Line: TypeAlias = list[tuple[str, str]]


class Grid(NamedTuple):
    """`aligned` has `<` or `>` for each column. With `shares`, each row but the header ends in a bar."""

    rows: Sequence[Sequence[str]]
    aligned: str
    header: bool = True
    numbered: bool = False  # in its first column
    shares: Sequence[float | None] = ()


class Words(NamedTuple):
    """Text that may break after any separator."""

    words: Sequence[str]
    separator: str = ", "


Block: TypeAlias = Line | Grid | Words


def sentence(text: str, style: str = "") -> Line:
    return [("  ", ""), (text, style)]


def printable(text: str) -> str:
    """With control characters spelt out, so that a user's text cannot steer the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def unstyled(line: Line) -> str:
    return printable("".join([text for text, _ in line]))
