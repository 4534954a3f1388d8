"""The one kind of DataTable: Arrow columns, from wherever they are kept, converted by the rules for cells."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bayesrun.errors import DataError, did_you_mean, listing
from bayesrun.formats.cells import Mark, Place, clean, interpret, match_cells
from bayesrun.formats.tables.arrays import encode, is_number, is_too_long, numbers_to_arrow, texts_to_arrow, to_floats
from bayesrun.limits import current_budget
from bayesrun.model.inputs import Cells, DataTable

BATCH_CELLS = 1 << 21


def batch_rows(width: int) -> int:
    return max(1, min(1 << 16, BATCH_CELLS // max(width, 1)))


class Store:
    """Columns in memory, known by position. A subclass keeps them in a file until they are needed."""

    def __init__(self, rows: Any) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return int(self.whole().num_rows)

    def whole(self) -> Any:
        return self._rows

    def given(self, position: int) -> Any:
        return self.whole().column(position)

    def chunks(self, position: int) -> tuple[Any, Iterable[Any]]:
        """A column's type and its arrays, read as they are taken. Text that is all plain numbers may be numbers."""
        column = self.given(position)
        return column.type, column.chunks

    def parts(self) -> Iterator[Any]:
        rows = self.whole()
        size = self.part_size(rows.num_columns)
        return (rows.slice(start, size) for start in range(0, max(rows.num_rows, 1), size))

    def part_size(self, width: int) -> int:
        """About a batch, and such that the parts are alike and a part is not divided again."""
        return max(1, -(-len(self) // max(1, round(len(self) / batch_rows(width)))))

    def sections(self) -> Iterator[Store]:
        """Stores that have the same `parts` between them, and that another process can read for itself."""
        return map(Store, self.parts())

    def __getstate__(self) -> dict[str, Any]:
        rows = self._rows
        if rows is not None and 2 * rows.nbytes < rows.get_total_buffer_size():  # a slice would take all it is cut from
            rows = rows.take(numbers_to_arrow(np.arange(rows.num_rows)))
        return {**vars(self), "_rows": rows}


class FileStore(Store):
    """Columns left in a file, which must not change while they are there."""

    def __init__(self, path: Path) -> None:
        super().__init__(None)
        self._path = path.absolute()
        self._stamp = self._current_stamp()

    def _current_stamp(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns

    @property
    def path(self) -> Path:
        if self._current_stamp() != self._stamp:
            hint = "load the model again; on a cluster, every worker must see the same file at this path"
            raise DataError(f"`{self._path}` has changed since it was opened, or is not there", hint=hint)
        return self._path


class Table(DataTable):
    """Threads may share a table: at worst two of them convert the same column, to the same result."""

    header: tuple[str, ...] = ()  # Where that is a line of text, as the rows are.

    def __init__(self, name: str, headings: Sequence[str | None], store: Store, mark: Mark | None = None) -> None:
        """A column whose heading is None is left out."""
        self.name, self._store, self._mark = name, store, mark
        given = {at: clean(heading) for at, heading in enumerate(headings) if heading is not None}
        names = {at: heading or f"column {at + 1}" for at, heading in given.items()}
        if repeated := [heading for heading, count in Counter(names.values()).items() if count > 1]:
            raise DataError(f"`{name}` has two columns called `{repeated[0]}`", hint="rename one of them")
        self._positions = {heading: at for at, heading in names.items()}
        self.columns = tuple(self._positions)
        self.unnamed = tuple(names[at] for at, heading in given.items() if not heading)
        self._origins: range | NDArray[np.intp] | None = None
        self._converted: dict[str, Cells] = {}

    def __len__(self) -> int:
        return len(self._store if self._origins is None else self._origins)

    def column(self, name: str) -> Cells:
        if name not in self._converted:
            cells = self._convert(name)
            cells.values.flags.writeable = False
            self._converted[name] = cells
        return self._converted[name]

    def _convert(self, name: str) -> Cells:
        current_budget().require(len(self), f"column `{name}` of {self.name}")
        kind, chunks = self._store.chunks(position := self._position(name))
        if (is_number(kind) or kind == pa.bool_()) and (values := to_floats(chunks, len(self))) is not None:
            return Cells(values, "number" if is_number(kind) else "truth")
        distinct, codes = self._encode(name, self._store.given(position))
        cells = interpret(distinct, codes, self._cell_place(name), self._mark)
        if len(self.header) > 1 and name in cells.texts:
            self._refuse_repeated_header(np.flatnonzero(cells.values == cells.texts.index(name)))
        return cells

    def _refuse_repeated_header(self, rows: NDArray[np.intp]) -> None:
        """Joining files leaves rows in which every column holds its own heading, as it does nowhere else."""

        def repeats(position: int, heading: str) -> bool:
            texts, codes = encode(self._store.given(position))
            return np.array_equal(np.flatnonzero(np.array([clean(text) == heading for text in texts])[codes]), rows)

        if all(starmap(repeats, enumerate(self.header))):
            raise DataError(f"{self.place(rows[0])} repeats the header", hint="delete that row")

    def states(self, name: str, states: Sequence[str]) -> NDArray[np.int32]:
        column = self._store.given(self._position(name))
        distinct, codes = self._encode(name, column)
        if is_number(column.type):
            distinct = ["" if text == "nan" else text for text in distinct]
        return match_cells(distinct, codes, states, self._cell_place(name), self._mark)

    def _encode(self, name: str, column: Any) -> tuple[list[str], NDArray[np.int32]]:
        if pa.types.is_duration(column.type):
            message = f"column `{name}` of {self.name} holds durations, which have no one unit"
            raise DataError(message, hint="divide it by a day, an hour or a second")
        try:
            return encode(column)
        except pa.ArrowException:
            message = f"column `{name}` of {self.name} holds {column.type}, not numbers, text or truth values"
            raise DataError(message) from None
        except UnicodeDecodeError:
            raise DataError(f"column `{name}` of {self.name} is not UTF-8 text", hint="it may be damaged") from None

    def _position(self, name: str) -> int:
        if name not in self._positions:
            known = f"its columns are {listing(f'`{column}`' for column in self.columns)}"
            raise DataError(f"`{self.name}` has no column `{name}`", hint=did_you_mean(name, self.columns) or known)
        return self._positions[name]

    def place(self, row: int) -> str:
        return f"row {(row if self._origins is None else self._origins[row]) + 1} of {self.name}"

    def _cell_place(self, name: str) -> Place:
        return lambda row: f"column `{name}`, {self.place(row)}"

    def select(self, rows: NDArray[np.intp] | None, columns: Sequence[str] | None) -> Table:
        if rows is None:
            table = copy(self)
            table._converted = {}
        else:
            origins = np.asarray(range(len(self)) if self._origins is None else self._origins, np.intp)
            rows = np.arange(len(self))[rows]
            table = self._with_rows(Store(self._store.whole().take(numbers_to_arrow(rows))), origins[rows])
        if columns is not None:
            table._positions = {name: self._position(name) for name in columns}
            table.columns = tuple(table._positions)
        return table

    def _with_rows(self, store: Store, origins: range | NDArray[np.intp]) -> Table:
        table = copy(self)
        table._store, table._origins, table._converted = store, origins, {}
        return table

    def batches(self) -> Iterator[Table]:
        return self._divided(map(Store, self._store.parts()))

    def sections(self) -> Iterator[Table]:
        return self._divided(self._store.sections())

    def _divided(self, parts: Iterator[Store]) -> Iterator[Table]:
        start = 0
        for part in parts:
            stop = start + len(part)
            yield self._with_rows(part, range(start, stop) if self._origins is None else self._origins[start:stop])
            start = stop

    def to_arrow(self) -> Any:
        return self._store.whole().select(list(self._positions.values())).rename_columns(self.columns)

    def to_typed_arrow(self) -> Any:
        rows = self.to_arrow()
        return (
            pa.Table.from_arrays(list(map(self._typed, self.columns, rows.columns)), self.columns)
            if self.header
            else rows
        )

    def _typed(self, name: str, texts: Any) -> Any:
        """Codes such as `007`, and what could be read two ways, stay text."""
        with suppress(DataError):
            cells = self._convert(name)
            if cells.kind != "text" and not cells.spellings:
                values, missing = np.nan_to_num(cells.values), np.isnan(cells.values)
                whole = not (values % 1).any() and not is_too_long(values)
                kind = bool if cells.kind == "truth" else np.int64 if whole else None
                return numbers_to_arrow(values.astype(kind) if kind else cells.values, missing)
        distinct, codes = encode(texts)
        return texts_to_arrow([clean(text) or None for text in distinct]).take(numbers_to_arrow(codes))
