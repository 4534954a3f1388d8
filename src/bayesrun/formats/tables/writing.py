"""Rows written to CSV, TSV or Parquet as they come."""

from __future__ import annotations

import csv
import io
import os
import re
import shutil
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from bayesrun.errors import DataError
from bayesrun.formats.disk import atomic_write, extension
from bayesrun.formats.tables.arrays import plain_schema
from bayesrun.formats.tables.frames import to_arrow_column

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_PART = r"part-[0-9]{6}\.parquet"
_FEW_VALUES = 1000
_CELLS_AT_ONCE = 1 << 18  # as text, which takes many times the memory of codes


def row_writer(path: str | os.PathLike[str]) -> _Delimited | _Parquet | _Folder:
    """A writer works in two steps. `pack` does what it can for a section of the rows, wherever they are, and `write`
    takes what was packed, in order. Parts are Arrow tables or dicts, all with the same columns. NaN is missing.
    """
    name, kind = os.fspath(path), extension(Path(path))
    if name.endswith(("/", os.sep)) or (not kind and os.path.isdir(path)):
        target = Path(os.path.realpath(path))
        return _Folder(name, target, target.with_name(f".{os.urandom(6).hex()}.{target.name[-100:]}"))
    if kind in _DELIMITERS:
        return _Delimited(name, _DELIMITERS[kind])
    if kind in (".parquet", ".pq"):
        return _Parquet(name)
    hint = "end it in .csv, .tsv or .parquet, or in / for a folder of Parquet files"
    raise DataError(f"cannot tell which format `{path}` should have", hint=hint)


def _as_arrow(part: Any) -> Any:
    named = list(part.items() if isinstance(part, Mapping) else zip(part.column_names, part.columns, strict=True))
    return pa.Table.from_arrays([to_arrow_column(column, name) for name, column in named], [name for name, _ in named])


class _Delimited(NamedTuple):
    path: str
    delimiter: str

    def pack(self, number: int, parts: Iterable[Any]) -> list[Any]:
        packed: list[Any] = []
        for part in map(_as_arrow, parts):
            if number == 0 and not packed:
                header = io.StringIO()
                csv.writer(header, delimiter=self.delimiter).writerow(part.column_names)
                packed.append(header.getvalue().removesuffix("\r\n").encode() + b"\n")
            if nested := [field for field in part.schema if pa.types.is_nested(field.type)]:
                raise DataError(f"column `{nested[0].name}` cannot be written as text", hint="write Parquet instead")
            rows = max(_CELLS_AT_ONCE // max(part.num_columns, 1), 1000)
            for start in range(0, part.num_rows, rows):
                plain = part.slice(start, rows).cast(plain_schema(part.schema))
                try:
                    packed.append(self._encoded(plain, "none"))
                except pa.ArrowInvalid:  # Arrow quotes all text or none, and refuses none where a cell needs it.
                    packed.append(self._encoded(plain, "needed"))
        return packed

    def _encoded(self, part: Any, quoting: str) -> Any:
        from pyarrow.csv import WriteOptions, write_csv

        sink = pa.BufferOutputStream()
        write_csv(part, sink, WriteOptions(include_header=False, delimiter=self.delimiter, quoting_style=quoting))
        return sink.getvalue()

    def write(self, packed: Iterable[list[Any]]) -> None:
        with atomic_write(self.path) as stream:
            stream.writelines(chain.from_iterable(packed))


class _Parquet(NamedTuple):
    path: str

    def pack(self, number: int, parts: Iterable[Any]) -> list[Any]:
        return list(map(_as_arrow, parts))

    def write(self, packed: Iterable[Iterable[Any]]) -> None:
        from pyarrow.parquet import ParquetWriter

        parts: Iterator[Any] = chain.from_iterable(packed)
        with atomic_write(self.path) as stream:
            first = next(parts, pa.Table.from_arrays([], []))
            # Text with few values is written from its codes, which is quicker, and is still read back as text.
            coded = [name for name in first.column_names if _is_coded(first.column(name))]
            plain = plain_schema(first.schema)
            schema = pa.schema(
                field.with_type(pa.dictionary(pa.int32(), field.type)) if field.name in coded else field
                for field in plain
            )
            options = {
                "use_dictionary": [field.name for field in plain if not pa.types.is_floating(field.type)],
                "write_statistics": [name for name in plain.names if name not in coded],
            }
            with ParquetWriter(stream, schema, store_schema=False, **options) as writer:
                for part in chain([first], parts):
                    writer.write_table(part.cast(schema).unify_dictionaries())
                writer.add_key_value_metadata({"ARROW:schema": b64encode(plain.serialize())})


def _is_coded(column: Any) -> bool:
    return (
        pa.types.is_dictionary(column.type)
        and column.type.value_type in (pa.string(), pa.large_string())
        and all(len(chunk.dictionary) <= _FEW_VALUES and not chunk.dictionary.null_count for chunk in column.chunks)
    )


class _Folder(NamedTuple):
    """Each section is written where it is packed, as a file in `draft`, which in the end replaces `target`."""

    path: str
    target: Path
    draft: Path

    def pack(self, number: int, parts: Iterable[Any]) -> None:
        if not self.draft.is_dir():
            hint = "give every worker the same folder at the same path, or write a single file"
            raise DataError(f"a worker cannot see the folder `{self.target.parent}`", hint=hint)
        _Parquet(str(self.draft / f"part-{number:06}.parquet")).write([map(_as_arrow, parts)])

    def write(self, packed: Iterable[None]) -> None:
        earlier = self.draft.with_name(self.draft.name + ".old")
        try:
            if self.target.exists() and (others := _strangers(self.target)):
                message = f"cannot write `{self.path}`: it holds other files, such as `{others[0].name}`"
                raise DataError(message, hint="name a new folder")
            self.draft.mkdir()
            for _ in packed:
                pass
            for unfinished in _strangers(self.draft):  # left by a worker that was lost
                unfinished.unlink(missing_ok=True)
            if self.target.exists():
                self.target.rename(earlier)
            self.draft.rename(self.target)
            shutil.rmtree(earlier, ignore_errors=True)
        except OSError as error:
            raise DataError(f"cannot write `{self.path}`: {str(error.strerror).lower()}") from None
        finally:
            with suppress(OSError):  # Moved first, so that a worker that is still writing cannot add to it.
                shutil.rmtree(self.draft.rename(self.draft.with_name(self.draft.name + ".gone")), ignore_errors=True)


def _strangers(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if not re.fullmatch(_PART, file.name))
