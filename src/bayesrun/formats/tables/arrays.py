"""Arrays between NumPy and Arrow, through their buffers. PyArrow's own conversions import pandas, which takes 1 s."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bayesrun.formats.cells import LARGEST_EXACT


def _bits(buffer: Any, array: Any) -> NDArray[np.bool_]:
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8), count=array.offset + len(array), bitorder="little")
    return bits[array.offset :].view(bool)


def _bitmap(flags: NDArray[np.bool_]) -> Any:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def to_numpy(array: Any, missing: float) -> NDArray[Any]:
    """The values of an Arrow array of numbers or truth values, with `missing` for each null."""
    if not len(array):
        return np.empty(0, np.intp)
    validity, data = array.buffers()
    values: NDArray[Any]
    if pa.types.is_boolean(array.type):
        values = _bits(data, array)
    else:
        kind = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
        values = np.frombuffer(data, f"{kind}{array.type.byte_width}", array.offset + len(array))[array.offset :]
    if not array.null_count:
        return values
    present = _bits(validity, array)
    if missing == -1 and values.dtype.kind == "i":  # with no branch for the processor to guess
        return np.asarray(values | (present.view(np.int8) - 1))
    return np.where(present, values, np.array(missing))


def numbers_to_arrow(values: NDArray[Any], missing: NDArray[np.bool_] | None = None) -> Any:
    """A vector of numbers or truth values as an Arrow array, with a null for each NaN or where `missing` says."""
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    if missing is None and values.dtype.kind == "f":
        missing = np.isnan(values)
    validity = _bitmap(~missing) if missing is not None and missing.any() else None
    data = _bitmap(values) if values.dtype.kind == "b" else pa.py_buffer(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def texts_to_arrow(texts: Sequence[str | None]) -> Any:
    encoded = [(text or "").encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    validity = _bitmap(np.array([text is not None for text in texts], bool))
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def memory_reader(content: bytes) -> Any:
    """A file over a copy in Arrow's own memory: an Arrow thread that frees Python's as it exits aborts the process."""
    sink = pa.BufferOutputStream()
    sink.write(content)
    return pa.BufferReader(sink.getvalue())


def plain_schema(schema: Any) -> Any:
    """With each column of codes as a column of the values that they stand for."""
    return pa.schema(f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in schema)


def is_number(kind: Any) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def to_floats(chunks: Iterable[Any], length: int) -> NDArray[np.float64] | None:
    """Numbers or truth values as one new array, NaN where missing. None if a whole number would be rounded."""
    values, end = np.frombuffer(pa.allocate_buffer(8 * length), np.float64), 0  # Arrow's pool has pages ready to reuse
    for chunk in chunks:
        part, end = to_numpy(chunk, np.nan), end + len(chunk)
        if pa.types.is_integer(chunk.type) and is_too_long(part):
            return None
        values[end - len(part) : end] = part
    return values[:end]


def is_too_long(values: NDArray[Any]) -> bool:
    most, least = (np.fmax, np.fmin) if values.dtype.kind == "f" else (np.maximum, np.minimum)
    return max(float(most.reduce(values, initial=0)), -float(least.reduce(values, initial=0))) >= LARGEST_EXACT


def encode(column: Any) -> tuple[list[str], NDArray[np.int32]]:
    """The distinct texts of a chunked column, with a null as the empty text, and each cell's position among them."""
    if not pa.types.is_dictionary(column.type):
        is_plain = column.type in (pa.string(), pa.large_string()) or is_number(column.type)
        column = (column if is_plain else column.cast(pa.large_string())).dictionary_encode()
    positions = {"": 0}
    codes, start = np.empty(len(column), np.int32), 0
    dictionary, lookup = None, codes
    for chunk in column.chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary = chunk.dictionary
            texts = (dictionary if dictionary.type == pa.string() else dictionary.cast(pa.large_string())).to_pylist()
            lookup = np.array([*(positions.setdefault(text or "", len(positions)) for text in texts), 0], np.int32)
        lookup.take(to_numpy(chunk.indices, -1), out=codes[start : start + len(chunk)], mode="wrap")
        start += len(chunk)
    return list(positions), codes
