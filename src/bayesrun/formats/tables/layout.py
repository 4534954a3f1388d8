"""Find the delimiter, the header and the decimal mark from the first lines of delimited text."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import NamedTuple

from bayesrun.errors import DataError
from bayesrun.formats.cells import MISSING_AMONG_NUMBERS, UNSURE, Mark, clean, is_numeral, proven_mark

_DELIMITERS = "\t;,|"  # Where two fit equally well, the earlier is less likely to be part of the text.
_NO_DELIMITER = "\x1f"
_REMARKS = ("#", "sep=")
_SAMPLE_ROWS = 100


class Layout(NamedTuple):
    """`start` is the byte after the header, and `first_line` the number of the line there.

    With `keeps_empty_lines`, an empty line is a missing value.
    """

    delimiter: str
    headings: tuple[str, ...]
    start: int
    first_line: int
    mark: Mark | None
    title: str | None
    keeps_empty_lines: bool = False


class _Row(NamedTuple):
    cells: list[str]
    last_line: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def is_numbers(self) -> bool:
        return all(is_numeral(cell) or cell.lower() in MISSING_AMONG_NUMBERS for cell in self.cells)


def find_layout(text: str, name: str, is_tsv: bool) -> Layout:
    """`text` is the start of a file, with any byte-order mark, and is not blank."""
    lines = list(islice(io.StringIO(text, newline=""), 100 * _SAMPLE_ROWS))
    unmarked = [lines[0].removeprefix("\ufeff"), *lines[1:]]
    delimiter, rows, at = _best_reading(unmarked, name, is_tsv)
    header, body = rows[at], [row for row in rows[at + 1 :] if row.filled]
    headings = header.cells
    if header.is_numbers and any(map(is_numeral, headings)) and not _counts_up(headings):
        raise DataError(
            f"`{name}` has no header: line {header.last_line} holds numbers", hint="add a line of column names"
        )
    if body and all(len(row.cells) == len(headings) + 1 for row in body):
        if not any(row.cells[-1] for row in body):
            headings = [*headings, ""]
        elif _has_row_names(unmarked[header.last_line :]):
            headings = ["", *headings]
    mark = None
    if delimiter != ",":
        # Spreadsheets separate with semicolons where the comma is taken, and there `1.200` may be a whole number.
        mark = proven_mark({cell for row in body for cell in row.cells}) or (UNSURE if delimiter == ";" else None)
    title = next((" ".join(filter(None, row.cells)) for row in rows[:at] if row.filled), None)
    start = len("".join(lines[: header.last_line]).encode())
    # On Windows, Python's `csv` module doubles every line ending unless it is told not to.
    keeps_empty_lines = len(headings) == 1 and "\r\r\n" not in text
    return Layout(delimiter, tuple(headings), start, header.last_line + 1, mark, title, keeps_empty_lines)


def _split(lines: Sequence[str], delimiter: str) -> list[_Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, cleaned = list[_Row](), cache(clean)
    with suppress(csv.Error):  # A cell too long for this reader just ends the sample.
        for cells in reader:
            rows.append(_Row(list(map(cleaned, cells)), reader.line_num))
            if len(rows) >= _SAMPLE_ROWS and rows[-1].filled:
                break
    return rows


def _best_reading(lines: Sequence[str], name: str, is_tsv: bool) -> tuple[str, list[_Row], int]:
    """The delimiter under which most rows are as wide as their header, the rows, and which of them is that header."""
    text = "".join(lines)
    single = _split(lines, _NO_DELIMITER)
    filled = [at for at, row in enumerate(single) if row.filled]
    if not filled or not text.strip(_DELIMITERS + ' "\r\n'):
        raise DataError(f"`{name}` is empty" if len(text) < 1 << 17 else f"cannot find the header of `{name}`")
    if (at := _lone_heading(single, lines)) is not None:
        return _NO_DELIMITER, single, at
    if is_tsv and "\t" not in text and not set(_DELIMITERS) & set(single[filled[0]].cells[0]):
        return _NO_DELIMITER, single, filled[0]

    best: tuple[tuple[float, int], str, list[_Row], int] | None = None
    for delimiter in filter(text.__contains__, _DELIMITERS):
        rows = _split(lines, delimiter)
        widths = Counter(len(row.cells) for row in reversed(rows) if row.filled)
        if not widths:
            continue
        at = _header(rows, widths.most_common(1)[0][0])
        width, body = len(rows[at].cells), [row for row in rows[at:] if row.filled]
        # One more cell than the header has is a row name, or follows a trailing delimiter.
        fit = sum(1 if len(row.cells) == width else 0.9 * (len(row.cells) == width + 1) for row in body) / len(body)
        if width > 1 and (best is None or (fit, -at) > best[0]):
            best = (fit, -at), delimiter, rows, at
    if best and (best[0][0] > 0.5 or best[1] == "," or best[3] == filled[0]):
        return best[1:]
    return ",", single, filled[0]


def _lone_heading(rows: Sequence[_Row], lines: Sequence[str]) -> int | None:
    """The row that heads a single column of numbers, in which a comma is a decimal mark."""
    filled = [at for at, row in enumerate(rows) if row.filled]
    *above, at = [at for at in filled if not rows[at].is_numbers] or filled[:1]
    titles = [title for title in above if not rows[title].cells[0].startswith(_REMARKS)]
    is_set_apart = not titles or (not rows[at - 1].filled and titles[-1] - titles[0] < 5)
    if above and (at == filled[-1] or not is_set_apart or filled.index(at) > len(above)):
        return None
    line = lines[rows[at].last_line - 1]
    return at if all(len(row.cells) == 1 for mark in _DELIMITERS for row in _split([line], mark)) else None


def _header(rows: Sequence[_Row], width: int) -> int:
    """The first row that is not blank or part of a title. Below a title it must look like a header."""
    filled = [at for at, row in enumerate(rows) if row.filled]
    used = max(rows[at].filled for at in filled if len(rows[at].cells) == width)
    for at in filled:
        row = rows[at]
        apart = at + 1 < len(rows) and not rows[at + 1].filled
        is_title = row.cells[0] and row.filled < used and (row.filled == 1 or 2 * row.filled < used or apart)
        is_remark = len(row.cells) != width and (row.cells[0].startswith(_REMARKS) or apart)
        if not (is_title or is_remark):
            names = [cell for cell in row.cells if cell]
            looks_right = len(row.cells) == width and len(set(names)) == len(names)
            numbers = [name for name in names if is_numeral(name)]
            return at if looks_right and (not numbers or _counts_up(numbers)) else filled[0]
    return filled[0]


def _counts_up(headings: Sequence[str]) -> bool:
    """Whether numbers could be the names of columns, as years are."""
    numbers = [int(heading) for heading in headings if heading.isdecimal() and len(heading) < 9]
    evenly = len(numbers) > 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    return evenly and len(numbers) == sum(map(bool, headings))


def _has_row_names(lines: Sequence[str]) -> bool:
    """R writes quoted row names with no heading above them."""
    return all(line.startswith('"') for line in lines if line.strip())
