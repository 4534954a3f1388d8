"""Values from JSON and from Python, as the model takes them."""

from __future__ import annotations

import math
import numbers
import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesrun.errors import DataError, LimitError, Source, Span
from bayesrun.formats.cells import LARGEST_EXACT, interpret
from bayesrun.formats.disk import empty_file, read_text
from bayesrun.formats.files import read_data
from bayesrun.limits import current_budget
from bayesrun.model.expressions.labels import number_text, tidy
from bayesrun.model.inputs import Cells, DataTable, DataValue

_DEEPEST = 32
_NESTED = (list, tuple, range, np.ndarray)


def read_json(path: Path) -> DataValue:
    import json

    def record(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(result := dict(fields)) < len(fields):
            repeated = Counter(key for key, _ in fields).most_common(1)[0][0]
            raise DataError(f"`{path}` has the field `{repeated}` twice in one object")
        return result

    # Python's objects take about eight times the room of their text.
    text = read_text(path, max(current_budget().memory // 8 >> 20, 1), "a JSON file in this much memory")
    if not text.strip():
        raise empty_file(path)
    try:
        value = json.loads(text, object_pairs_hook=record)
    except json.JSONDecodeError as error:
        span = Span(Source(str(path), text), error.pos, error.pos + 1)
        hint = "JSON is one value, with straight double quotes, and no comments or commas before a closing bracket"
        raise DataError(f"this is not valid JSON: {error.msg[0].lower()}{error.msg[1:]}", span, hint) from None
    except RecursionError:
        raise _too_deep(path.name) from None
    except ValueError:
        raise DataError(f"`{path}` holds a number with too many digits") from None
    return _convert(value, path.name, 0)


def from_python(value: Any, name: str) -> DataValue:
    """A private copy of what a caller passed as `name`. As in a model, a string by itself is a file."""
    if isinstance(value, str | os.PathLike):
        return read_data(value)
    return _convert(value, name, 0)


def _too_deep(name: str) -> LimitError:
    return LimitError(f"`{name}` is nested more than {_DEEPEST} levels deep")


def _convert(value: Any, name: str, depth: int) -> DataValue:
    if depth > _DEEPEST:
        raise _too_deep(name.partition(".")[0])
    if isinstance(value, Cells | DataTable):
        return value
    if isinstance(value, Mapping):
        fields = {tidy(cell_text(key, name)): field for key, field in value.items()}
        if len(fields) < len(value):
            raise DataError(f"`{name}` has two fields with the same name")
        return {key: _convert(field, f"{name}.{key}", depth + 1) for key, field in fields.items()}
    if is_records(value) or type(value).__module__.partition(".")[0] not in ("builtins", "numpy", "decimal"):
        from bayesrun.formats.tables.frames import from_frame

        if (converted := from_frame(value, name)) is not None:
            return converted
    if isinstance(value, np.ndarray) and value.dtype.names:
        from bayesrun.formats.tables.frames import as_table

        return as_table({field: value[field] for field in value.dtype.names}, name)
    cells = to_cells(value, name)
    cells.values.flags.writeable = False
    return cells


def is_records(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(row, Mapping) for row in value)


def to_cells(value: Any, name: str) -> Cells:
    """A scalar, an array, or nested lists."""
    if hasattr(value, "__array__"):
        array = np.asanyarray(value)
        if array.dtype.kind in "fb" or (array.dtype.kind in "iu" and not _has_long_numbers(array)):
            values = np.ma.filled(array.astype(np.float64), np.nan) if type(array) is not np.ndarray else array
            return Cells(np.array(values, np.float64), "truth" if array.dtype.kind == "b" else "number")
        shape, flat = array.shape, (array.astype(str) if array.dtype.kind == "M" else array).ravel().tolist()
    else:
        shape, flat = _flatten(value, name)
    kinds = set(map(type, flat)) - {type(None)}
    if kinds <= {int, float} or kinds == {bool}:
        try:
            values = np.array(flat, np.float64).reshape(shape)
            if kinds != {int} or not _has_long_numbers(values):
                return Cells(values, "truth" if kinds == {bool} else "number")
        except OverflowError:
            raise DataError(f"`{name}` holds a number that is too large") from None

    def place(position: int) -> str:
        index = ", ".join(str(at + 1) for at in np.unravel_index(position, shape))
        return f"`{name}[{index}]`" if shape else f"`{name}`"

    positions: dict[str, int] = {}
    codes = [positions.setdefault(cell_text(cell, name), len(positions)) for cell in flat]
    return interpret(list(positions), np.array(codes, np.intp).reshape(shape), place)


def _has_long_numbers(values: NDArray[Any]) -> bool:
    if values.dtype.kind == "f" or not values.size:
        return bool((np.abs(values) >= LARGEST_EXACT).any())
    return bool(max(values.item(values.argmax()), -values.item(values.argmin())) >= LARGEST_EXACT)


def _flatten(value: Any, name: str) -> tuple[tuple[int, ...], Sequence[Any]]:
    shape: tuple[int, ...] = ()
    level = [value]
    while any(issubclass(kind, _NESTED) for kind in set(map(type, level))):
        level = [item.tolist() if isinstance(item, np.ndarray) else item for item in level]
        lengths = [len(item) if isinstance(item, _NESTED) else None for item in level]
        if len(set(lengths)) > 1:
            odd = next(at for at, length in enumerate(lengths) if length != lengths[0])
            first, other = (f"{n} elements" if n is not None else "a single value" for n in (lengths[0], lengths[odd]))
            raise DataError(
                f"the rows of `{name}` differ in length: row 1 has {first} and row {odd + 1} has {other}",
                hint="fill the gaps with missing values",
            )
        if lengths[0] is None:
            break
        if len(shape) == _DEEPEST:
            raise _too_deep(name)
        current_budget().require(len(level) * lengths[0], f"`{name}`")
        shape, level = (*shape, lengths[0]), list(chain.from_iterable(level))
    return shape, level


def cell_text(cell: Any, name: str) -> str:
    """A single Python value as it would be written in a CSV file."""
    if isinstance(cell, str):
        return str.__str__(cell)
    pandas = sys.modules.get("pandas")
    if cell is None or (pandas and (cell is pandas.NA or cell is pandas.NaT)):
        return ""
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, numbers.Integral):
        return str(cell)
    if isinstance(cell, numbers.Real) or type(cell).__module__ == "decimal":
        return "" if math.isnan(cell) else number_text(float(cell))
    if hasattr(cell, "isoformat"):
        return str(cell.isoformat())
    raise DataError(
        f"`{name}` holds a {type(cell).__name__}, which cannot be used as data",
        hint="use numbers, text, truth values or None, in lists, arrays, dicts or data frames",
    )
