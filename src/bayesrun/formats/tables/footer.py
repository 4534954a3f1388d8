"""What people leave under their data: empty rows, totals and averages."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesrun.formats.cells import Mark, clean, read_number
from bayesrun.formats.tables.arrays import encode

_SUMS = "totals?|grand total|sum|summe|gesamt|somme|suma|totaal|totale|итого|合計|合计"
_MEANS = "mean|average|avg"
_OTHERS = r"sd|st(?:d|andard)?\.? ?dev(?:iation)?|std|variance|median|min(?:imum)?|max(?:imum)?|count"
_MOST_ROWS = 8


def last_filled(rows: Any) -> int:
    """How many rows there are without the empty ones at the end."""
    if rows.num_rows and any(clean(column[-1].as_py() or "") for column in rows.columns):
        return int(rows.num_rows)
    filled = np.zeros(rows.num_rows, bool)
    for column in rows.columns:
        texts, codes = encode(column)
        filled |= np.array([bool(clean(text)) for text in texts])[codes]
    return int(np.flatnonzero(filled).max(initial=-1)) + 1


def may_hold_totals(tail: str) -> bool:
    """Whether the end of a file first names a total in its last few lines."""
    found = re.search(rf'(?im)(?:^|[,;|\t])[" *]*(?:{_SUMS}|{_MEANS})[" *:]*[,;|\t]', tail)
    return found is not None and tail[found.end() :].rstrip(",;|\t\r\n").count("\n") < _MOST_ROWS


def without_totals(rows: Any, mark: Mark | None, name: str) -> tuple[Any, list[str]]:
    """Last rows with names such as `Total` go, if one is indeed the sum or mean of a column. Also returns notes."""

    def number(text: str) -> float | None:
        return read_number(clean(text), "," if mark == "," else ".")

    def is_called(row: int, words: str) -> bool:
        """A word that its column holds elsewhere is a value, as `average` is among grades."""
        named = (column for column in rows.columns if re.fullmatch(words, column[row].as_py().strip(" :*").lower()))
        return any((codes == codes[row]).sum() == 1 for _, codes in map(encode, named))

    def summarises(row: int, body: int, statistic: Callable[[Any], Any]) -> bool:
        for texts, codes in map(encode, rows.columns):
            if stated := number(texts[codes[row]]):
                values = np.array(list(map(number, texts)), float)[codes[:body]]
                values = values[np.isfinite(values)]
                if len(values) > 1 and np.isclose(statistic(values), stated, rtol=5e-3, atol=0):
                    return True
        return False

    end = body = rows.num_rows
    while body > max(2, end - _MOST_ROWS) and is_called(body - 1, f"{_SUMS}|{_MEANS}|{_OTHERS}"):
        body -= 1
    for row in range(body, end):
        for words, statistic in (_SUMS, np.sum), (_MEANS, np.mean):
            if is_called(row, words) and summarises(row, body, statistic):
                which = f"last {end - body} rows of `{name}` sum" if end > body + 1 else f"last row of `{name}` sums"
                kept = rows.slice(0, last_filled(rows.slice(0, body)))
                return kept, [f"the {which} up the others, and {'are' if end > body + 1 else 'is'} skipped"]
    first = rows.column(0)
    if end > 3 and first[0].as_py() and not first[-1].as_py() and summarises(end - 1, end - 1, np.sum):
        return rows, [f"the last row of `{name}` looks like a total of the others; if it is one, delete it"]
    return rows, []
