"""Parquet files and folders of them, read a column, a batch or a few row groups at a time."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from types import MappingProxyType
from typing import IO, Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bayesrun.errors import DataError
from bayesrun.formats.disk import empty_file, extension, is_compressed, read_rest, reading
from bayesrun.formats.tables.arrays import memory_reader, numbers_to_arrow, plain_schema, texts_to_arrow
from bayesrun.formats.tables.table import FileStore, Store, Table, batch_rows
from bayesrun.limits import current_budget

_READ_AT_ONCE = 1 << 20  # Cells. A small file is not needed again once its model is loaded.
_CACHED_ROWS = 1 << 17  # So many numbers are converted while they are still in the processor's cache.


def read_parquet(path: Path) -> Table:
    store = _FolderStore(path) if path.is_dir() else _ParquetStore(path)
    headings = ["" if name.startswith("__index_level_") else name for name in store.names]
    is_small = len(store) * len(headings) <= _READ_AT_ONCE
    return Table(path.absolute().name, headings, Store(store.whole()) if is_small else store)


def files_in(folder: Path) -> list[Path]:
    """A folder's Parquet files, at any depth, with `part.2` before `part.10`. Names from `.` and `_` are not data."""
    files = [
        file
        for file in folder.rglob("*")
        if extension(file) in (".parquet", ".pq")
        and not file.is_dir()
        and not any(name[0] in "._" for name in file.relative_to(folder).parts)
    ]
    return sorted(files, key=lambda file: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(file)))


@contextmanager
def _opened(path: Path, encoded: Sequence[str] = ()) -> Iterator[Any]:
    with reading(path) as stream:
        if not stream.read(1):
            raise empty_file(path)
        stream.seek(0)
        try:
            with _unzipped(stream, path) if is_compressed(path) else pa.OSFile(str(path)) as source:
                options = {"buffer_size": 1 << 16, "pre_buffer": False, "page_checksum_verification": True}
                yield pq.ParquetFile(source, read_dictionary=encoded, **options)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise DataError(f"`{path}` is not a readable Parquet file", hint=str(error).strip()) from None


def _unzipped(stream: IO[bytes], path: Path) -> Any:
    megabytes = current_budget().memory >> 21
    return memory_reader(read_rest(stream, path, megabytes, "a compressed Parquet file in this much memory"))


class _ParquetStore(FileStore):
    """A file, or some of its row groups. In a folder, it is given the columns and types that all the files share."""

    _groups: list[int] | None = None
    _schema: Any = None
    _constants: Mapping[str, str | None] = MappingProxyType({})

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with _opened(path) as file:
            self._names, self._length = file.schema_arrow.names, file.metadata.num_rows
            self.stored_schema = file.schema_arrow

    @property
    def names(self) -> list[str]:
        return list(self._names)

    def conform(self, schema: Any, constants: Mapping[str, str | None]) -> None:
        self._names, self._schema, self._constants = schema.names, schema, constants

    def __len__(self) -> int:
        return int(self._length)

    def _conformed(self, rows: Any, names: Sequence[str]) -> Any:
        if self._schema is None:
            return rows
        columns = []
        for name in names:
            if name in self._constants:
                column = texts_to_arrow([self._constants[name]]).take(numbers_to_arrow(np.zeros(len(rows), np.int8)))
            else:
                column = rows.column(name)
            kind = self._schema.field(name).type
            is_encoded = pa.types.is_dictionary(column.type) and column.type.value_type == kind
            columns.append(column if is_encoded else column.cast(kind))
        return pa.Table.from_arrays(columns, names)

    def whole(self) -> Any:
        if self._rows is None:
            with _opened(self.path) as file:
                self._rows = self._conformed(file.read(), self._names)
        return self._rows

    def given(self, position: int) -> Any:
        name = self._names[position]
        with _opened(self.path) as file:
            return self._conformed(file.read([name]), [name]).column(name)

    def chunks(self, position: int) -> tuple[Any, Iterable[Any]]:
        def read(name: str) -> Iterator[Any]:
            left = len(self)
            with _opened(self.path) as file:
                for batch in file.iter_batches(_CACHED_ROWS, self._groups, [name], use_threads=False):
                    if (left := left - len(batch)) >= 0:
                        yield batch.column(name)
                if left:
                    raise ValueError(f"its column `{name}` does not have the stated number of rows")

        if self._schema is not None:
            return super().chunks(position)
        with _opened(self.path) as file:
            return file.schema_arrow.field(position).type, read(self._names[position])

    def sections(self) -> Iterator[Store]:
        """Runs of row groups, each as long as a batch at least."""
        with _opened(self.path) as file:
            sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        first = 0
        for end in range(1, len(sizes) + 1):
            if (length := sum(sizes[first:end])) >= batch_rows(len(self._names)) or (length and end == len(sizes)):
                section = copy(self)
                section._rows, section._groups, section._length, first = None, list(range(first, end)), length, end
                yield section

    def parts(self) -> Iterator[Any]:
        if self._groups is None:
            yield from (part for section in self.sections() for part in section.parts())
            return
        with _opened(self.path) as file:
            repetitive = _repetitive(file)
        with _opened(self.path, repetitive) as file:
            for batch in file.iter_batches(self.part_size(len(self._names)), self._groups, use_threads=False):
                yield self._conformed(pa.Table.from_batches([batch]), self._names)


def _repetitive(file: Any) -> list[str]:
    """Columns of text with few values, which are several times quicker to read as the codes that they are stored as."""
    texts = {field.name for field in file.schema_arrow if field.type in (pa.string(), pa.large_string())}
    group = file.metadata.row_group(0)
    chunks = map(group.column, range(group.num_columns))
    return [c.path_in_schema for c in chunks if c.path_in_schema in texts and c.total_uncompressed_size < c.num_values]


class _FolderStore(Store):
    """The files of a folder, end to end. A subfolder named `year=2020` gives its files that column."""

    def __init__(self, folder: Path) -> None:
        super().__init__(None)
        paths = files_in(folder)
        if not paths:
            raise DataError(f"`{folder}` is a folder with no Parquet files", hint="name a file inside it")
        self._files = [_ParquetStore(path) for path in paths]
        schema: Any = None
        constants = []
        for path, file in zip(paths, self._files, strict=True):
            own = plain_schema(file.stored_schema).remove_metadata()
            constants.append({name: text for name, text in _partition(path, folder) if name not in own.names})
            own = pa.schema([*own, *(pa.field(name, pa.string()) for name in constants[-1])])
            schema = own if schema is None else _unified(schema, own, f"`{path}` does not match `{paths[0]}`")
        for file, own in zip(self._files, constants, strict=True):
            file.conform(schema, own)
        self._schema, self.names = schema, self._files[0].names

    def __len__(self) -> int:
        return sum(map(len, self._files))

    def whole(self) -> Any:
        if self._rows is None:
            self._rows = pa.concat_tables(file.whole().cast(self._schema) for file in self._files)
        return self._rows

    def given(self, position: int) -> Any:
        kind = self._schema.field(position).type
        return pa.chunked_array(
            [chunk for file in self._files for chunk in file.given(position).cast(kind).chunks], kind
        )

    def sections(self) -> Iterator[Store]:
        return (section for file in self._files for section in file.sections())

    def parts(self) -> Iterator[Any]:
        return (part for file in self._files for part in file.parts())


def _partition(path: Path, folder: Path) -> Iterator[tuple[str, str | None]]:
    for name, equals, text in (part.partition("=") for part in path.parent.relative_to(folder).parts):
        if equals:
            yield unquote(name), None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text)


def _unified(schema: Any, other: Any, mismatch: str) -> Any:
    if odd := sorted(set(schema.names) ^ set(other.names)):
        raise DataError(f"{mismatch}: only one has the column `{odd[0]}`", hint="keep one table in each folder")
    try:
        return pa.unify_schemas([schema, other], promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"{mismatch}: a column holds another kind of value", hint=str(error)) from None
