"""Source spans, and the faults that point at them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class Source(NamedTuple):
    """A named text that spans point into."""

    name: str
    text: str


class Span(NamedTuple):
    """The characters `start:end` of a source."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def source_line(self) -> str:
        text, start = self.source.text, self.start - self.column + 1
        end = text.find("\n", start)
        return text[start : end if end >= 0 else len(text)]

    def __repr__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"


class BayesError(Exception):
    """A fault that the user can act on. `faults` lists it with the independent faults found in the same run."""

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message, self.span, self.hint = message, span, hint
        self.others: tuple[BayesError, ...] = ()

    @property
    def faults(self) -> tuple[BayesError, ...]:
        return (self, *self.others)

    @property
    def file(self) -> str | None:
        return self.span.source.name if self.span else None

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None

    @property
    def column(self) -> int | None:
        return self.span.column if self.span else None

    def to_json(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in ("file", "line", "column", "message", "hint")}

    def excerpt(self, width: int = 100) -> tuple[str, str]:
        """The source line, cut to `width` around the fault, and the carets that go under it."""
        if self.span is None:
            return "", ""
        from unicodedata import east_asian_width

        def cells(text: str) -> int:
            return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)

        line = "".join(character if character.isprintable() else " " for character in self.span.source_line)
        at = self.span.column - 1
        if at > width - 20 and len(line) > width:
            line, at = "..." + line[at - width // 2 :], width // 2 + 3
        if len(line) > width:
            line = line[:width] + "..."
        marked = line[at : at + self.span.end - self.span.start]
        return line, " " * cells(line[:at]) + "^" * max(1, cells(marked))

    def __str__(self) -> str:
        def describe(fault: BayesError) -> str:
            place = f"{fault.span!r}: " if fault.span else ""
            return place + fault.message + (f"\n  hint: {fault.hint}" if fault.hint else "")

        return "\n".join(map(describe, self.faults))


class ParseError(BayesError):
    """Text that is not in the language."""


class ModelError(BayesError):
    """Declarations or a query that do not make sense."""


class DataError(BayesError):
    """A data or network file that cannot be read or written, or values that the model cannot take."""


class LimitError(BayesError):
    """Work past a stated limit of size, depth or memory."""


class ClusterError(BayesError):
    """A cluster that cannot be reached, or whose workers cannot do the work."""


class InferenceError(BayesError):
    """A sound model whose query has no answer, or none by the method asked for."""


class Declined(InferenceError):
    """A method's reason for not serving a problem, worded to follow "because"."""


class Impossible(InferenceError):
    """Evidence of probability zero. None of `conflict` can be left out; if it is empty, the data are at fault."""

    def __init__(self, conflict: Sequence[str]) -> None:
        self.conflict = tuple(conflict)
        if not conflict:
            super().__init__(
                "the data are impossible under this model", hint="check the zeros in its tables, and its bounds"
            )
            return
        verdict = (
            "cannot happen" if len(conflict) == 1 else "cannot both hold" if len(conflict) == 2 else "cannot all hold"
        )
        super().__init__(
            f"the evidence is impossible: {listing(map('`{}`'.format, conflict), most=30)} {verdict}",
            hint=f"withdraw {'it' if len(conflict) == 1 else 'one of them'}, or check the zeros in the model's tables",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Impossible, (self.conflict,), vars(self)


class WithheldError(BayesError):
    """An approximate answer that failed its checks."""


class HeavyTailError(WithheldError):
    """A moment that may not exist. The quantiles are still good."""


class located:
    """Give a place and a hint to any fault raised inside that lacks its own. A generator would cost four times more."""

    __slots__ = ("_hint", "_span")

    def __init__(self, span: Span | None, hint: str | None = None) -> None:
        self._span, self._hint = span, hint

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for fault in error.faults if isinstance(error, BayesError) else ():
            fault.span, fault.hint = fault.span or self._span, fault.hint or self._hint


def raise_all(errors: Sequence[BayesError]) -> None:
    """Raise the first of `errors`, if there are any, carrying the rest."""
    distinct = {(fault.span, fault.message): fault for error in errors for fault in error.faults}
    if distinct:
        first, *others = distinct.values()
        for other in others:
            other.others = ()
        first.others = tuple(others)
        raise first


def try_each(work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """The result for each item, or else the faults of them all."""
    results, faults = [], []
    for item in items:
        try:
            results.append(work(item))
        except BayesError as error:
            faults.append(error)
    if faults:
        raise_all(faults)
    return results


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    """A hint naming the known word that is closest to `word`, if one is close."""
    from difflib import get_close_matches
    from unicodedata import normalize

    by_folded = {name.casefold(): name for name in known if name != word}
    close = get_close_matches(word.casefold(), by_folded, n=1)
    if not close:
        return None
    meant = by_folded[close[0]]
    if normalize("NFKC", meant) == normalize("NFKC", word):
        return f"did you mean `{meant}`? It looks alike, but is spelt {meant!a} and not {word!a}"
    return f"did you mean `{meant}`?"


def listing(words: Iterable[str], conjunction: str = "and", most: int = 12) -> str:
    """`a, b and c`, cut short after `most` words."""
    items = list(words)
    if len(items) > most:
        items = [*items[:most], f"{len(items) - most} more"]
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if items else "none"
