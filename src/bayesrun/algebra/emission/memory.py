"""Where compiled code finds its data and keeps its working values.

Data are passed by pointer and never written into the code, so data of the same shape share one compiled function.
Every array is padded, so that a vector may run past its end.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.alignment import align
from bayesrun.algebra.graph import Axis, Constant, Expr, Routine, Source, Stored, Variable

Array = np.ndarray[Any, Any]
_LINE = 8  # numbers in a cache line


class Place(NamedTuple):
    """The element at some indices is `offset` plus their strides from the start of a pool."""

    pool: str
    offset: int
    strides: dict[Axis, int]


class Pool:
    """One block of memory, which code knows by `name`."""

    def __init__(self, name: str, dtype: type[np.generic]) -> None:
        self.name, self._dtype, self._used = name, dtype, 0
        self._contents: list[tuple[int, tuple[int, ...], Array]] = []

    def reserve(self, shape: tuple[int, ...], contents: Array | None = None) -> int:
        """The offset of a new array. `contents` may have shorter rows than `shape`."""
        count = math.prod(shape)
        offset = self._used + (-self._used % _LINE if count > 1 else 0)
        self._used = offset + count
        if contents is not None:
            self._contents.append((offset, shape, contents))
        return offset

    @property
    def size(self) -> int:
        """With room to align the block, and for a vector at its end."""
        return self._used + 8 * _LINE

    def allocate(self) -> Array:
        block = aligned(np.zeros(self.size, self._dtype))
        for offset, shape, contents in self._contents:
            room = block[offset : offset + math.prod(shape)].reshape(shape)
            room[tuple(map(slice, contents.shape))] = contents
        return block


def aligned(block: Array) -> Array:
    """The part of a block from its first whole cache line on."""
    return block[-block.ctypes.data % (8 * _LINE) // block.itemsize :]


def aligned_copy(block: Array, always: bool = False) -> Array:
    """A block that starts on a cache line is copied only if `always`."""
    if block.ctypes.data % (8 * _LINE) == 0 and not always:
        return block
    room = aligned(np.empty(len(block) + 8 * _LINE, block.dtype))[: len(block)]
    room[:] = block
    return room


def loop_order(axes: Iterable[Axis]) -> list[Axis]:
    """The longest axis is the innermost loop, is vectorised, and is contiguous in memory."""
    return sorted(axes, key=lambda axis: (axis.size, axis.serial))


class Memory:
    def __init__(self, widest: int) -> None:
        self.widest = widest
        self.numbers, self.indices = Pool("%numbers", np.float64), Pool("%indices", np.int32)
        self.work = Pool("%work", np.float64)
        self._places: dict[tuple[Pool, Expr], Place] = {}
        self._sources: dict[Source, Place] = {}
        self._beside: dict[tuple[Source, Routine], list[Source]] = {}

    def width(self, axis: Axis) -> int:
        return min(self.widest, 1 << max(axis.size - 1, 0).bit_length())

    def place(self, pool: Pool, node: Expr) -> Place:
        """Where a node's values are, with the longest axis last and padded to whole vectors."""
        if (pool, node) not in self._places:
            axes = loop_order(node.axes)
            shape = tuple(axis.size + (-axis.size % self.width(axis) if axis is axes[-1] else 0) for axis in axes)
            contents = align(node.values, node.axes, tuple(axes)) if isinstance(node, Constant) else None
            strides = {axis: math.prod(shape[at + 1 :]) for at, axis in enumerate(axes)}
            self._places[pool, node] = Place(pool.name, pool.reserve(shape, contents), strides)
        return self._places[pool, node]

    def source(self, source: Source) -> Place:
        if source not in self._sources:
            pool, contents = (self.numbers, source.values) if isinstance(source, Stored) else (self.work, None)
            self._sources[source] = Place(pool.name, pool.reserve((source.size + self.widest,), contents), {})
        return self._sources[source]

    def beside(self, call: Source, routine: Routine) -> list[Source]:
        """What a routine is given after its array."""
        if (call, routine) not in self._beside:
            inputs = (Stored(array.view(np.float64)) for array in routine.inputs)
            self._beside[call, routine] = [*inputs, Variable("work", routine.work)]
        return self._beside[call, routine]

    def routine_offsets(self) -> list[tuple[Routine, list[int]]]:
        """For each call of a routine, where what it is given lies."""
        return [(key[1], [self.source(array).offset for array in arrays]) for key, arrays in self._beside.items()]

    def strided(self, source: Source, position: Constant) -> Place | None:
        """Where the elements at these positions are, if the positions go up in even steps along every axis."""
        values, first = position.values, int(position.values.flat[0])
        strides = {}
        for dimension, axis in enumerate(position.axes):
            steps = np.diff(values, axis=dimension)
            strides[axis] = int(steps.flat[0]) if steps.size else 1
            if (steps != strides[axis]).any():
                return None
        start = self.source(source)
        return Place(start.pool, start.offset + first, strides)
