"""CSV and TSV. Arrow splits the text into cells, and is never left to guess what they mean."""

from __future__ import annotations

import codecs
import csv
import io
import re
import zlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from bayesrun.errors import DataError
from bayesrun.formats.cells import LARGEST_EXACT, MISSING_AMONG_NUMBERS, Mark, clean, is_padded
from bayesrun.formats.disk import empty_file, extension, is_compressed, read_rest, reading
from bayesrun.formats.tables.arrays import is_too_long, memory_reader, texts_to_arrow, to_numpy
from bayesrun.formats.tables.footer import last_filled, may_hold_totals, without_totals
from bayesrun.formats.tables.layout import Layout, find_layout
from bayesrun.formats.tables.table import FileStore, Store, Table, batch_rows
from bayesrun.limits import current_budget
from bayesrun.model.expressions.labels import as_number

_HEAD = 1 << 20  # A smaller file is read at once.
_BLOCK = 1 << 20
_TAIL = 1 << 16
_SAMPLE_CELLS = 2000
_ENCODED = pa.dictionary(pa.int32(), pa.string())


def read_delimited(path: Path) -> Table:
    with reading(path) as stream:
        head = stream.read(_HEAD)
        is_whole = len(head) != _HEAD or not path.is_file()  # A pipe cannot be read twice.
        if is_whole and len(head) == _HEAD:
            head += read_rest(stream, path, current_budget().memory // 4 >> 20, "a pipe in this much memory")
        text = codecs.getincrementaldecoder("utf-8")().decode(head, final=is_whole)
    if not text.lstrip("\ufeff").strip():
        raise empty_file(path)
    if "\0" in text:
        raise DataError(f"`{path}` is not UTF-8 text", hint='save it as UTF-8; a spreadsheet calls that "CSV UTF-8"')
    layout = find_layout(text, str(path), extension(path) == ".tsv")
    lazy = _DelimitedStore(path, layout, head, is_whole)
    store: Store = lazy
    notes: list[str] = []
    if is_whole or may_hold_totals(lazy.tail()):
        rows, notes = without_totals(lazy.whole(), layout.mark, path.name)
        store = Store(rows)
    if layout.title:
        notes.append(f"`{path.name}` has its header on line {layout.first_line - 1}; the title above is skipped")
    # Spreadsheets save columns that have neither heading nor cells.
    headings = [name if name or _has_cells(store, at) else None for at, name in enumerate(layout.headings)]
    table = Table(path.name, headings, store, layout.mark)
    table.notes, table.header = tuple(notes), layout.headings
    return table


def _has_cells(store: Store, position: int) -> bool:
    return any(last_filled(part.select([position])) for part in store.parts())


def _has_line_break(rows: Any) -> bool:
    for column in rows.columns:
        for chunk in column.chunks if column.type != pa.float64() else ():
            data = (chunk.dictionary if column.type == _ENCODED else chunk).buffers()[2]
            if data is not None and (b"\n" in (text := data.to_pybytes()) or b"\r" in text):
                return True
    return False


class _DelimitedStore(FileStore):
    def __init__(self, path: Path, layout: Layout, head: bytes, is_whole: bool) -> None:
        super().__init__(path)
        self._layout, self._head, self._is_whole, self._shown = layout, head, is_whole, str(path)
        self._names = [str(at) for at in range(len(layout.headings))]
        self._typed: Any = None

    def __len__(self) -> int:
        return int(self._typed_rows().num_rows)

    def whole(self) -> Any:
        if self._rows is None:
            self._require_room()
            self._rows = pa.concat_tables(self.parts())
        return self._rows

    @cached_property
    def _room_needed(self) -> float:
        """Judged from the start of the file, so that one that is too large is refused before it is read."""
        stored = zlib.compress(self._head) if is_compressed(self.path) else self._head
        return self._head.count(b"\n") * self.path.stat().st_size / len(stored) * len(self._names) / 2

    def _require_room(self) -> None:
        if not self._is_whole:
            hint = "`given each` reads a table in parts; for anything else, raise the limit with --max-memory"
            current_budget().require(self._room_needed, f"the whole of `{self._shown}`", hint=hint)

    def tail(self) -> str:
        """The last rows. A compressed file too large to be used whole is not unpacked for them."""
        with reading(self.path) as stream:
            if not is_compressed(self.path):
                stream.seek(max(self._layout.start, self.path.stat().st_size - _TAIL))
            elif 8 * self._room_needed > current_budget().memory:
                return ""
            return b"".join(deque(iter(partial(stream.read, _TAIL), b""), 2)).decode(errors="replace")

    def chunks(self, position: int) -> tuple[Any, Iterable[Any]]:
        column = self._typed_rows().column(position)
        if column.type != pa.float64() and _are_numbers(self._sample[position], self._layout.mark):
            with suppress(pa.ArrowInvalid):
                column = pa.chunked_array(
                    [_as_numbers(part, self._layout.mark) for part in column.chunks], pa.float64()
                )
        if column.type == pa.float64() and _may_be_rounded(column):
            column = self.given(position)
        return column.type, column.chunks

    def given(self, position: int) -> Any:
        rows = self.whole() if self._types[position] == pa.float64() else self._typed_rows()
        return rows.column(position)

    def _open(self) -> Any:
        if self._is_whole:
            stream = memory_reader(self._head)
        else:
            stream = pa.input_stream(str(self.path), compression="gzip" if is_compressed(self.path) else None)
        stream.read(self._layout.start)
        return stream

    def _options(self, types: list[Any], threads: bool, **parsing: Any) -> dict[str, Any]:
        return {
            "read_options": arrow_csv.ReadOptions(use_threads=threads, column_names=self._names, block_size=_BLOCK),
            "parse_options": arrow_csv.ParseOptions(
                delimiter=self._layout.delimiter, ignore_empty_lines=not self._layout.keeps_empty_lines, **parsing
            ),
            "convert_options": arrow_csv.ConvertOptions(
                column_types=dict(zip(self._names, types, strict=True)),
                null_values=_missing_spellings(),
                decimal_point=self._layout.mark or ".",
            ),
        }

    def _typed_rows(self) -> Any:
        """The whole of a tidy file in one pass on all cores, with its measurements as numbers. Else it is all text."""
        if self._typed is None:
            self._require_room()
            try:
                options = self._options(self._types, threads=True, newlines_in_values=b'"' in self._head)
                rows = arrow_csv.read_csv(self._open(), **options)
                ends_well = any(column[-1].is_valid and clean(str(column[-1].as_py())) for column in rows.columns)
                self._typed = rows if ends_well and not _has_line_break(rows) else self.whole()
            except (pa.ArrowException, OSError, IndexError):
                self._typed = self.whole()
        return self._typed

    @cached_property
    def _sample(self) -> list[Counter[str]]:
        """For each column, the texts of its first cells."""
        rows = islice(self._checked_rows(), max(100, _SAMPLE_CELLS // len(self._names)))
        columns = list(zip(*rows, strict=True)) or [()] * len(self._names)
        return list(map(Counter, columns))

    @cached_property
    def _types(self) -> list[Any]:
        return [_cheapest_type(column, self._layout.mark) for column in self._sample]

    def parts(self) -> Iterator[Any]:
        """Every cell as text. Empty rows are held back until it is known that they are not the last."""
        held = pa.Table.from_batches([], pa.schema([(name, _ENCODED) for name in self._names]))
        size, quotes_checked, started = batch_rows(len(self._names)), False, False
        for block in self._blocks():
            if not quotes_checked and _has_line_break(block):
                deque(self._checked_rows(), 0)  # A quote left open would have swallowed the rows below it.
                quotes_checked = True
            held = pa.concat_tables([held, block])
            if held.num_rows >= size and (count := last_filled(held)):
                yield held.slice(0, count)
                held, started = held.slice(count), True
        if (count := last_filled(held)) or not started:
            yield held.slice(0, count)

    def _blocks(self) -> Iterator[Any]:
        done = 0
        try:
            options = self._options([_ENCODED] * len(self._names), threads=False, newlines_in_values=True)
            with arrow_csv.open_csv(self._open(), **options) as reader:
                for batch in reader:
                    yield pa.Table.from_batches([batch])
                    done += batch.num_rows
        except (pa.ArrowException, OSError):
            rest = islice(self._checked_rows(), done, None)
            while rows := list(islice(rest, batch_rows(8 * len(self._names)))):
                columns = [
                    texts_to_arrow(cells).cast(pa.string()).dictionary_encode() for cells in zip(*rows, strict=True)
                ]
                yield pa.Table.from_arrays(columns, self._names)

    def _checked_rows(self) -> Iterator[list[str]]:
        """The slow way, which passes over lines of spaces, and names the line of a fault that Arrow met or missed."""
        delimiter, width, first = self._layout.delimiter, len(self._names), self._layout.first_line
        padding = re.compile(rf'" +(?={re.escape(delimiter)}|\r|$)')
        with io.BytesIO(self._head) if self._is_whole else reading(self.path) as stream:
            stream.read(self._layout.start)
            text = io.TextIOWrapper(stream, "utf-8", newline="")
            lines = (padding.sub('"', line) if '"' in line else line for line in text)
            reader, line = csv.reader(lines, delimiter=delimiter, strict=True), first
            try:
                for cells in reader:
                    if len(cells) == width or (self._layout.keeps_empty_lines and not cells):
                        yield cells or [""]
                    elif "".join(cells).strip().strip("\x1a"):
                        raise DataError(
                            f"line {line} of `{self._shown}` has {len(cells)} cells, but its header has {width}",
                            hint=f"every row needs a cell for each column, and a cell that holds {delimiter!r} needs "
                            f"quotes; the line starts {delimiter.join(cells)[:60]!r}",
                        )
                    line = first + reader.line_num
            except csv.Error:
                raise DataError(
                    f"a quote on line {line} of `{self._shown}` is not closed at the end of its cell",
                    hint='a quote inside a quoted cell is written twice: "5"" nail"',
                ) from None
            finally:
                text.close()


@cache
def _missing_spellings() -> list[str]:
    cases = (product(*zip(word, word.upper(), strict=True)) for word in MISSING_AMONG_NUMBERS)
    return sorted({"".join(letters) for spellings in cases for letters in spellings})


def _present(sample: Iterable[str]) -> list[str]:
    return [text for text in map(str.strip, sample) if text.lower() not in MISSING_AMONG_NUMBERS]


def _are_numbers(sample: Iterable[str], mark: Mark | None) -> bool:
    """Whole numbers near the longest that can be held may be codes."""
    numbers = [as_number(text.replace(mark or ".", ".")) for text in _present(sample)]
    fit = (isinstance(own, float) or (own is not None and abs(own) < LARGEST_EXACT / 1000) for own in numbers)
    return bool(numbers) and all(fit)


def _cheapest_type(sample: Counter[str], mark: Mark | None) -> Any:
    """Measurements are converted as they are read, which fails on a later word. Text with few values is encoded.

    Whole numbers are read as text, since they may turn out to be codes, as `1` is beside a later `01`.
    """
    texts = _present(sample)
    if _are_numbers(texts, mark) and not all(map(str.isdigit, texts)) and not any(map(is_padded, texts)):
        return pa.float64()
    return _ENCODED if 4 * len(sample) <= sample.total() else pa.string()


def _may_be_rounded(column: Any) -> bool:
    """Whether a column that starts with whole numbers goes on to one with too many digits."""
    starts_whole = not np.nan_to_num(np.modf(to_numpy(column[:1000].combine_chunks(), 0))[0]).any()
    return starts_whole and any(is_too_long(to_numpy(chunk, 0)) for chunk in column.chunks)


def _as_numbers(texts: Any, mark: Mark | None) -> Any:
    """Raises ArrowInvalid unless each text is missing, or is a number whatever the rest of its column holds."""
    import pyarrow.compute as compute

    if texts.type == _ENCODED:
        return _as_numbers(texts.dictionary, mark).take(texts.indices)
    if not compute.all(compute.ascii_is_decimal(texts)).as_py():
        texts = compute.utf8_trim_whitespace(texts)
        missing = compute.is_in(texts, texts_to_arrow(_missing_spellings()))
        texts = compute.if_else(missing, pa.nulls(len(texts), texts.type), texts)
        if mark not in (None, ".") and compute.any(compute.match_substring(texts, ".")).as_py():
            raise pa.ArrowInvalid("a point may separate thousands")
    if any(map(is_padded, texts.filter(compute.starts_with(texts, "0")).unique().to_pylist())):
        raise pa.ArrowInvalid("a leading zero may tell codes apart")
    return texts.cast(pa.float64())
