"""Writes the text of one LLVM function. A value is the name or literal that stands for it."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager


class Function:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.allocations: list[str] = []
        self.declarations: dict[str, None] = {}
        self.negated: dict[str, str] = {}
        self._known: dict[str, str] = {}
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def fresh(self, instruction: str) -> str:
        name = self.name()
        self.do(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """The result of an instruction with no effects, which is written only once in a scope."""
        if instruction not in self._known:
            self._known[instruction] = self.fresh(instruction)
        return self._known[instruction]

    def local(self, kind: str) -> str:
        name = self.name()
        self.allocations.append(f"{name} = alloca {kind}")
        return name

    def intrinsic(self, result: str, name: str, *arguments: tuple[str, str]) -> str:
        """The instruction that calls it on (type, value) pairs."""
        self.declarations[f"declare {result} @llvm.{name}({', '.join(kind for kind, _ in arguments)})"] = None
        return f"call {result} @llvm.{name}({', '.join(map(' '.join, arguments))})"

    def element(self, kind: str, base: str, index: str | int) -> str:
        return self.pure(f"getelementptr {kind}, ptr {base}, i64 {index}")

    def index(self, pointer: str) -> str:
        """An entry of a table of indices, which are kept in 32 bits and never change."""
        return self.pure(f"sext i32 {self.pure(f'load i32, ptr {pointer}')} to i64")

    @contextmanager
    def block(self, label: str) -> Iterator[None]:
        outer, self._known = self._known, dict(self._known)
        self.do(f"{label[1:]}:")
        yield
        self._known = outer

    @contextmanager
    def seldom(self, flag: str) -> Iterator[None]:
        """Code that runs if `flag` is set. What follows does not wait for the flag, as it would for a `select`."""
        rare, after = self.name(), self.name()
        self.do(f'br i1 {flag}, label {rare}, label {after}, !prof !{{!"branch_weights", i32 1, i32 100000}}')
        with self.block(rare):
            yield
            self.do(f"br label {after}")
        self.do(f"{after[1:]}:")

    @contextmanager
    def loop(self, end: str | int, step: int = 1) -> Iterator[str]:
        """Count from 0 while below `end`, which is above 0."""
        counter, top, after = self.local("i64"), self.name(), self.name()
        self.do(f"store i64 0, ptr {counter}\nbr label {top}")
        with self.block(top):
            index = self.fresh(f"load i64, ptr {counter}")
            yield index
            following = self.fresh(f"add nuw nsw i64 {index}, {step}")
            self.do(f"store i64 {following}, ptr {counter}")
            self.do(f"br i1 {self.fresh(f'icmp ult i64 {following}, {end}')}, label {top}, label {after}")
        self.do(f"{after[1:]}:")


class Lanes:
    """Arithmetic on `width` numbers at a time. It is IEEE arithmetic: only `fused` may round differently."""

    def __init__(self, function: Function, width: int) -> None:
        self.function, self.width = function, width
        self.real, self.whole, self.flag = self.kind("double"), self.kind("i64"), self.kind("i1")
        self.suffix = f"v{width}f64" if width > 1 else "f64"

    def kind(self, scalar: str) -> str:
        return f"<{self.width} x {scalar}>" if self.width > 1 else scalar

    def literal(self, scalar: str, text: str | int) -> str:
        return f"splat ({scalar} {text})" if self.width > 1 else str(text)

    def number(self, value: str | float) -> str:
        return value if isinstance(value, str) else self.literal("double", "0x" + struct.pack(">d", value).hex())

    def spread(self, value: str, scalar: str = "double") -> str:
        if self.width == 1:
            return value
        kind = self.kind(scalar)
        first = self.function.pure(f"insertelement {kind} poison, {scalar} {value}, i64 0")
        return self.function.pure(f"shufflevector {kind} {first}, {kind} poison, {self.kind('i32')} zeroinitializer")

    def ramp(self, start: str, step: int) -> str:
        """The whole numbers start, start + step, ..."""
        steps = ", ".join(f"i64 {lane * step}" for lane in range(self.width))
        return (
            self.function.pure(f"add {self.whole} {self.spread(start, 'i64')}, <{steps}>") if self.width > 1 else start
        )

    def lane(self, value: str, lane: str | int, scalar: str = "double") -> str:
        return (
            self.function.pure(f"extractelement {self.kind(scalar)} {value}, i64 {lane}") if self.width > 1 else value
        )

    def binary(self, instruction: str, x: str | float, y: str | float) -> str:
        return self.function.pure(f"{instruction} {self.real} {self.number(x)}, {self.number(y)}")

    def add(self, x: str | float, y: str | float) -> str:
        return self.binary("fadd", x, y)

    def sub(self, x: str | float, y: str | float) -> str:
        return self.binary("fsub", x, y)

    def mul(self, x: str | float, y: str | float) -> str:
        return self.binary("fmul", x, y)

    def div(self, x: str | float, y: str | float) -> str:
        return self.binary("fdiv", x, y)

    def neg(self, x: str) -> str:
        result = self.function.pure(f"fneg {self.real} {x}")
        self.function.negated[result] = x
        return result

    def abs(self, x: str) -> str:
        """The same value for x and -x, so that functions of both share their work."""
        return self.call("fabs", self.function.negated.get(x, x))

    def fused(self, x: str | float, y: str | float, z: str | float) -> str:
        return self.call("fmuladd", x, y, z)

    def call(self, name: str, *operands: str | float) -> str:
        arguments = [(self.real, self.number(operand)) for operand in operands]
        return self.function.pure(self.function.intrinsic(self.real, f"{name}.{self.suffix}", *arguments))

    def test(self, predicate: str, x: str | float, y: str | float) -> str:
        return self.binary(f"fcmp {predicate}", x, y)

    def choose(self, flag: str, then: str | float, otherwise: str | float) -> str:
        return self.function.pure(
            f"select {self.flag} {flag}, {self.real} {self.number(then)}, {self.real} {self.number(otherwise)}"
        )

    def both(self, first: str, second: str) -> str:
        return self.function.pure(f"and {self.flag} {first}, {second}")

    def integer(self, instruction: str, x: str, y: str | int) -> str:
        return self.function.pure(
            f"{instruction} {self.whole} {x}, {self.literal('i64', y) if isinstance(y, int) else y}"
        )

    def to_bits(self, x: str) -> str:
        return self.function.pure(f"bitcast {self.real} {x} to {self.whole}")

    def from_bits(self, x: str) -> str:
        return self.function.pure(f"bitcast {self.whole} {x} to {self.real}")

    def load(self, pointer: str) -> str:
        return self.function.fresh(f"load {self.real}, ptr {pointer}, align 8")

    def store(self, value: str | float, pointer: str) -> None:
        self.function.do(f"store {self.real} {self.number(value)}, ptr {pointer}, align 8")
