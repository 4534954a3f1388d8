"""Where the rows of an answer go, when they are too many to be its value."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from bayesrun.model.inputs import DataTable, beside


class Rows(NamedTuple):
    """Part of an answer that is a table, with the rows that it was computed for, if any."""

    columns: Mapping[str, Any]
    source: DataTable | None = None

    def joined(self, typed: bool = True) -> dict[str, Any]:
        """A part of a text file cannot be `typed`, since a column's kind is decided from all its cells."""
        if self.source is None:
            return dict(self.columns)
        given = self.source.to_typed_arrow() if typed else self.source.to_arrow()
        return beside(dict(zip(given.column_names, given.columns, strict=True)), self.columns)


class Sink(NamedTuple):
    """`pack` is given the number and parts of a section, in whichever process made it. `take` gets what it returns."""

    pack: Callable[[int, Iterable[Rows]], Any]
    take: Callable[[Iterable[Any]], None]

    def __call__(self, parts: Iterable[Rows]) -> None:
        self.take(self.pack(number, [part]) for number, part in enumerate(parts))


def file_sink(path: str | os.PathLike[str]) -> Sink:
    from bayesrun.formats.tables.writing import row_writer

    writer = row_writer(path)
    return Sink(partial(_with_sources, writer.pack), writer.write)


def _with_sources(pack: Callable[[int, Iterable[Any]], Any], number: int, parts: Iterable[Rows]) -> Any:
    return pack(number, (part.joined(typed=False) for part in parts))
