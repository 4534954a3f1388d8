"""`model.score`: a caller's own table, with the answer for each row as more columns."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bayesrun.formats.tables.frames import as_table, with_columns
from bayesrun.queries.question import Context, Question
from bayesrun.queries.reply import reply_to
from bayesrun.queries.rows.each import EachRow
from bayesrun.queries.rows.sinks import Rows, Sink
from bayesrun.queries.statement import Query


def scored(
    query: Query, context: Context, rows: Any, output: str | os.PathLike[str] | None
) -> tuple[Any, Sequence[str]]:
    """The table, or None if it went to `output`, and the notes."""
    table = as_table(rows, "rows")
    query = query._replace(question=Question(EachRow(context.planner.model, query.question, query.again, table).run))
    if output is not None:
        return None, reply_to(query, context, os.fspath(output)).notes
    sections: list[list[Mapping[str, Any]]] = []
    notes = reply_to(query, context._replace(sink=Sink(_without_sources, sections.extend))).notes
    parts = [part for section in sections for part in section]
    columns = {heading: np.concatenate([part[heading] for part in parts]) for heading in parts[0]}
    return with_columns(table if isinstance(rows, str | os.PathLike) else rows, columns), notes


def _without_sources(number: int, parts: Iterable[Rows]) -> list[Mapping[str, Any]]:
    return [part.columns for part in parts]
