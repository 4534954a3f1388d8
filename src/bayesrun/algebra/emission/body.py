"""The inside of a loop: computes nodes, and reads and writes memory, at the loop's current indices."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from bayesrun.algebra.build import number
from bayesrun.algebra.emission import elementary
from bayesrun.algebra.emission.instructions import Function, Lanes
from bayesrun.algebra.emission.memory import Memory, Place
from bayesrun.algebra.graph import Apply, Axis, Constant, Expr, Select, Source, Take
from bayesrun.native.kernels import Kernel

_LITERALS = (0, 1, -1, 2, -2, 0.5, -0.5, math.inf, -math.inf)  # other numbers may be data, so stay out of the code


def inside(source: Source, position: Expr) -> bool:
    """Whether the positions are constants, all inside the source."""
    return isinstance(position, Constant) and position.extent.within(source.size)


class Shared:
    """What all the loops of one function have in common."""

    def __init__(self, widest: int) -> None:
        self.function, self.memory = Function(), Memory(widest)
        self.scalars: dict[Expr, str] = {}
        self.kernels: list[Kernel[Any, Any]] = []

    @contextmanager
    def loops(self, axes: Sequence[Axis]) -> Iterator[dict[Axis, str]]:
        with ExitStack() as stack:
            yield {axis: stack.enter_context(self.function.loop(axis.size)) for axis in axes}

    def call(self, kernel: Kernel[Any, Any], arguments: Sequence[str]) -> str:
        """Call a kernel, whose address is in the context, on a frame of typed values."""
        f = self.function
        if kernel not in self.kernels:
            self.kernels.append(kernel)
        frame = f.local(f"[{len(arguments)} x i64]")
        for slot, argument in enumerate(arguments):
            f.do(f"store {argument}, ptr {f.element('i64', frame, slot)}")
        address = f.pure(f"load ptr, ptr {f.element('ptr', '%kernels', self.kernels.index(kernel))}")
        return f.fresh(f"call {'double' if kernel.result is float else 'i64'} {address}(ptr {frame})")


class Body:
    """`indices` holds the counter of each enclosing loop. If `along` is given, the lanes run along that axis."""

    def __init__(self, shared: Shared, indices: dict[Axis, str], along: Axis | None = None) -> None:
        self.shared, self.indices, self.along = shared, indices, along
        self.function, self.memory = shared.function, shared.memory
        self.lanes = v = Lanes(self.function, self.memory.width(along) if along else 1)
        self.values: dict[Expr, str] = {}
        self.mask: str | None = None  # the lanes that are not past the end
        if along and along.size % v.width:
            self.mask = v.integer("icmp slt", v.ramp(indices[along], 1), along.size)

    def value(self, node: Expr) -> str:
        """A node that was computed here or earlier, or else a leaf."""
        if node not in self.values:
            self.values[node] = self._fetch(node)
        return self.values[node]

    def compute(self, node: Expr) -> str:
        """Any node but a reduction, from the values of its children."""
        v = self.lanes
        if isinstance(node, Take):
            result = self.read(node.source, node.position)
        elif isinstance(node, Select):
            index, result = self.value(node.index), v.number(math.nan)
            for slot, option in enumerate(node.options):
                result = v.choose(v.test("oeq", index, slot), self.value(option), result)
        else:
            assert isinstance(node, Apply)
            exponent = number(node.children[-1]) if node.operation == "pow" else None
            if exponent and 2 * exponent in range(-16, 17):
                result = elementary.power(v, self.value(node.children[0]), exponent)
            elif node.operation in elementary.INLINE:
                result = elementary.INLINE[node.operation](v, *map(self.value, node.children))
            else:
                result = self._special(node.operation, [self.value(child) for child in node.children])
        self.values[node] = result
        return result

    def masked(self, value: str, otherwise: float) -> str:
        return self.lanes.choose(self.mask, value, otherwise) if self.mask else value

    def pointer(self, place: Place, kind: str = "double") -> str:
        """To the first lane's element."""
        f, pointer = self.function, self.function.element(kind, place.pool, place.offset)
        for axis, stride in place.strides.items():
            pointer = f.element(kind, pointer, f.pure(f"mul i64 {self.indices[axis]}, {stride}"))
        return pointer

    def load(self, place: Place) -> str:
        v, stride = self.lanes, self._stride(place)
        if stride == 0:
            return v.spread(Lanes(self.function, 1).load(self.pointer(place)))
        if stride == 1:
            return v.load(self.pointer(place))
        return self._gather(self.pointer(place), self._strided_lanes(stride))

    def read(self, source: Source, position: Expr) -> str:
        if place := self._strided(source, position):
            return self.load(place)
        value = self._gather(self.pointer(self.memory.source(source)), self._lane_indices(source, position))
        if inside(source, position):
            return value
        return self.lanes.choose(self._lanes_inside(source, position), value, math.nan)

    def add(self, target: Source, position: Expr, value: str) -> None:
        """Lanes may share an element, so unless they lie side by side they are added one at a time."""
        v, one, place = self.lanes, Lanes(self.function, 1), self._strided(target, position)
        value = self.masked(value, 0)
        if not inside(target, position):
            value = v.choose(self._lanes_inside(target, position), value, 0)
        if place and (v.width == 1 or self._stride(place) == 1):
            v.store(v.add(v.load(self.pointer(place)), value), self.pointer(place))
            return
        for lane, index in enumerate(self._lane_indices(target, position)):
            pointer = self.function.element("double", self.pointer(self.memory.source(target)), index)
            one.store(one.add(one.load(pointer), v.lane(value, lane)), pointer)

    def write(self, target: Source, position: Constant, value: str) -> None:
        """For one lane, and positions that are inside the target."""
        if place := self._strided(target, position):
            pointer = self.pointer(place)
        else:
            pointer = self.function.element(
                "double", self.pointer(self.memory.source(target)), *self._lane_indices(target, position)
            )
        self.lanes.store(value, pointer)

    def _fetch(self, node: Expr) -> str:
        if node in self.shared.scalars:
            return self.lanes.spread(self.shared.scalars[node])
        if isinstance(node, Constant):
            if number(node) in _LITERALS:
                return self.lanes.number(float(node))
            return self.load(self.memory.place(self.memory.numbers, node))
        if isinstance(node, Take) and isinstance(node.position, Constant):
            return self.read(node.source, node.position)
        return self.load(self.memory.place(self.memory.work, node))

    def _stride(self, place: Place) -> int:
        return place.strides.get(self.along, 0) if self.along and self.lanes.width > 1 else 0

    def _strided(self, source: Source, position: Expr) -> Place | None:
        if isinstance(position, Constant) and inside(source, position):
            return self.memory.strided(source, position)
        return None

    def _lanes_inside(self, source: Source, position: Expr) -> str:
        v, at = self.lanes, self.value(position)
        return v.both(v.test("oge", at, 0), v.test("olt", at, source.size))

    def _used_lanes(self) -> range:
        return range(min(self.lanes.width, self.along.size) if self.along else 1)

    def _strided_lanes(self, stride: int) -> list[str]:
        """Each lane's distance from the first, and 0 for those past the end, which could be far outside the array."""
        v, f = self.lanes, self.function
        if self.mask is None:
            return [str(lane * stride) for lane in self._used_lanes()]
        return [
            f.pure(f"select i1 {v.lane(self.mask, lane, 'i1')}, i64 {lane * stride}, i64 0")
            for lane in self._used_lanes()
        ]

    def _lane_indices(self, source: Source, position: Expr) -> list[str]:
        """The position in each lane as a whole number, with 0 for any that is outside the source."""
        v, f = self.lanes, self.function
        if inside(source, position):
            place = self.memory.place(self.memory.indices, position)
            table, stride = self.pointer(place, "i32"), self._stride(place)
            return [f.index(f.element("i32", table, lane * stride)) for lane in self._used_lanes()]
        safe = v.choose(self._lanes_inside(source, position), self.value(position), 0)
        return [v.lane(f.pure(f"fptosi {v.real} {safe} to {v.whole}"), lane, "i64") for lane in self._used_lanes()]

    def _gather(self, base: str, indices: list[str]) -> str:
        """Plain loads: on most processors they are quicker than the gather instruction."""
        v, f, result = self.lanes, self.function, self.lanes.number(0)
        for lane, index in enumerate(indices):
            value = Lanes(f, 1).load(f.element("double", base, index))
            result = f.pure(f"insertelement {v.real} {result}, double {value}, i64 {lane}") if v.width > 1 else value
        return result

    def _special(self, operation: str, operands: list[str]) -> str:
        """Call a kernel for each lane that is not past the end."""
        from bayesrun.algebra.emission.special import SPECIAL

        v, f, one = self.lanes, self.function, Lanes(self.function, 1)
        if self.along is None or v.width == 1:
            return self.shared.call(SPECIAL[operation], [f"double {operand}" for operand in operands])
        spilled = [f.local(v.real) for _ in operands]
        for operand, room in zip(operands, spilled, strict=True):
            v.store(operand, room)
        left = f.pure(f"sub i64 {self.along.size}, {self.indices[self.along]}")
        with f.loop(f.pure(f.intrinsic("i64", "umin.i64", ("i64", left), ("i64", str(v.width))))) as lane:
            cells = [f.element("double", room, lane) for room in spilled]
            one.store(self.shared.call(SPECIAL[operation], [f"double {one.load(cell)}" for cell in cells]), cells[0])
        return v.load(spilled[0])
