"""Tables from pandas, Polars, Arrow and plain Python, and answers handed back in the caller's own kind of frame."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bayesrun.errors import DataError
from bayesrun.formats.files import read_data
from bayesrun.formats.tables.arrays import numbers_to_arrow, texts_to_arrow
from bayesrun.formats.tables.table import Store, Table
from bayesrun.formats.values import cell_text, is_records
from bayesrun.model.expressions.labels import tidy
from bayesrun.model.inputs import Cells, DataTable, beside, making_way


def as_table(value: Any, name: str) -> DataTable:
    """Rows from a data frame, a file, a dict of columns or a list of dicts."""
    if isinstance(value, str | os.PathLike):
        value = read_data(value)
    if isinstance(value, Mapping):
        return _from_columns(value, name)
    table = value if isinstance(value, DataTable) else from_frame(value, name)
    if not isinstance(table, DataTable):
        hint = "pass a data frame, a dict of columns, a list of dicts or the path of a file"
        raise DataError(f"`{name}` is not a table of rows", hint=hint)
    return table


def from_frame(value: Any, name: str) -> DataTable | Cells | None:
    """A table for a frame or a list of dicts, cells for a series, and None for anything else."""
    if is_records(value):
        keys = dict.fromkeys(key for row in value for key in row)
        return _from_columns({key: [row.get(key) for row in value] for key in keys}, name)
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return _from_columns({name: value}, name).column(tidy(name))
    import narwhals as nw

    frame = _wrap(value, name)
    if isinstance(frame, nw.DataFrame):
        frame = frame.clone()  # Arrow would share memory that the caller can still change.
        return _from_columns({heading: frame.get_column(heading) for heading in frame.columns}, name)
    if isinstance(frame, nw.Series):
        cells = _from_columns({name: frame.to_frame().clone().to_dict().popitem()[1]}, name).column(tidy(name))
        index = nw.maybe_get_index(frame)
        if index is not None and len(index) and index.is_unique and all(isinstance(label, str) for label in index):
            return cells._replace(labels=tuple(map(tidy, index)))
        return cells
    return None


def _wrap(value: Any, name: str) -> Any:
    import narwhals as nw

    if isinstance(value, pa.RecordBatch):
        value = pa.Table.from_batches([value])
    try:
        frame = nw.from_native(value, pass_through=True, allow_series=True)
    except nw.exceptions.DuplicateError:
        raise DataError(f"`{name}` has two columns with the same name", hint="rename one of them") from None
    return frame.collect() if isinstance(frame, nw.LazyFrame) else frame


def _from_columns(columns: Mapping[Any, Any], name: str) -> Table:
    headings = [str(heading) for heading in columns]
    arrays = [to_arrow_column(column, f"{name}.{heading}") for heading, column in columns.items()]
    for heading, array in zip(headings, arrays, strict=True):
        if len(array) != len(arrays[0]):
            raise DataError(
                f"the columns of `{name}` differ in length: "
                f"`{headings[0]}` has {len(arrays[0])} rows and `{heading}` has {len(array)}"
            )
    return Table(name, headings, Store(pa.Table.from_arrays(arrays, headings)))


def to_arrow_column(column: Any, name: str) -> Any:
    """One column as an Arrow array, in which NaN and None are null."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column.cast(pa.large_string()) if column.type == pa.string_view() else column
    if isinstance(column, Cells) and column.values.ndim == 1:
        missing = np.isnan(column.values)
        if column.kind == "number":
            return numbers_to_arrow(column.values)
        codes = np.where(missing, 0, column.values).astype(np.int32)
        if column.kind == "truth":
            return numbers_to_arrow(codes.astype(bool), missing)
        return pa.DictionaryArray.from_arrays(numbers_to_arrow(codes, missing), texts_to_arrow(column.texts))
    if isinstance(column, np.ndarray) and column.ndim == 1:
        if type(column) is np.ndarray and column.dtype.kind in "fiub" and column.itemsize <= 8:
            return numbers_to_arrow(column.copy())
        column = column.tolist()
    elif hasattr(column, "to_list"):
        import narwhals as nw

        series = nw.from_native(column, series_only=True, pass_through=True)
        try:
            if series.dtype != nw.Object:
                return to_arrow_column(series.to_arrow(), name)
        except (pa.ArrowException, AttributeError, TypeError):
            pass  # What Arrow cannot hold is judged cell by cell.
        column = series.to_list()
    if isinstance(column, Cells) or not isinstance(column, list | tuple | range):
        raise DataError(f"`{name}` is not a column", hint="give a list with one value for each row")
    kinds = set(map(type, column)) - {type(None)}
    if kinds in ({bool}, {float}, {int, float}) or (kinds == {int} and all(abs(n or 0) < 2**63 for n in column)):
        values = np.array([False if cell is None else cell for cell in column], float if float in kinds else None)
        return numbers_to_arrow(values, np.array([cell is None or cell != cell for cell in column]))
    return texts_to_arrow([cell_text(cell, name) or None for cell in column])


def with_columns(original: Any, columns: Mapping[str, NDArray[Any]]) -> Any:
    """`original` with more columns, as its own kind of thing. Rows from a file come back as an Arrow table."""
    if isinstance(original, Mapping) or is_records(original):
        lists = {name: to_arrow_column(values, name).to_pylist() for name, values in columns.items()}
        if isinstance(original, Mapping):
            return beside(original, lists)
        return [beside(row, {name: values[at] for name, values in lists.items()}) for at, row in enumerate(original)]
    if isinstance(original, str | os.PathLike | DataTable):
        original = as_table(original, "rows").to_typed_arrow()
    import narwhals as nw

    frame = _wrap(original, "rows")
    added = []
    for name, values in columns.items():
        if frame.implementation.is_pandas_like():
            added.append(nw.new_series(name, values, backend=frame.implementation))
        else:
            arrow = pa.Table.from_arrays([to_arrow_column(values, name)], [name])
            added.append(nw.from_arrow(arrow, backend=frame.implementation).get_column(name))
    moved = making_way(frame.columns, columns)
    result = (frame.rename(moved) if moved else frame).with_columns(added)
    return (
        result.lazy() if isinstance(nw.from_native(original, pass_through=True), nw.LazyFrame) else result
    ).to_native()
