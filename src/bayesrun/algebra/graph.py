"""The nodes of the expression graph.

An expression is one number for each combination of its free `axes`. Nodes are interned, so equal expressions are the
same object. Make them with `build`, which folds constants and simplifies.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, partial
from operator import attrgetter
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from bayesrun.algebra.extents import Extent, Ramp, extent_of
from bayesrun.algebra.operations import MATRIX, Floats

Positions: TypeAlias = NDArray[np.intp]
Operand: TypeAlias = "Expr | float"
T = TypeVar("T")

_serials = itertools.count()
_interned: dict[Any, ref[Any]] = {}  # a WeakValueDictionary would double the cost of a node
_serial, _children = attrgetter("serial"), attrgetter("children")
_SMALL_CONSTANT, _KEPT_POSITIONS = 4096, 1 << 18
_MOST_IN_A_RAMP = 1 << 48  # so that sums of a few stay exact


class Axis:
    """A named index that runs over `range(size)`."""

    __slots__ = ("serial", "size")

    def __init__(self, size: int) -> None:
        self.size, self.serial = size, next(_serials)

    def __repr__(self) -> str:
        return f"i{self.serial}<{self.size}"


def ordered(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    """Distinct axes in the order that every array of values keeps them in."""
    return tuple(sorted(set(axes), key=_serial))


def shape_of(axes: Iterable[Axis]) -> tuple[int, ...]:
    return tuple([axis.size for axis in axes])


@cache
def _builder() -> Callable[..., Expr]:
    from bayesrun.algebra.build import apply

    return apply


def _operator(operation: str, swapped: bool = False) -> Callable[[Expr, Operand], Expr]:
    if swapped:
        return lambda self, other: _builder()(operation, other, self)
    return lambda self, other: _builder()(operation, self, other)


class Expr:
    """`sources` holds the variables that the value depends on, and any recurrence still being defined."""

    axes: tuple[Axis, ...]
    children: tuple[Expr, ...]
    sources: frozenset[Source]
    scalar: float | None = None  # the value, if it is one known number
    ramp: Ramp | None = None  # the values, if they are known to be whole numbers that go up evenly along each axis
    __array_ufunc__ = None

    @classmethod
    def _intern(cls, key: Any, children: tuple[Expr, ...], **fields: Any) -> Self:
        key = cls, key, children
        node: Self | None = found() if (found := _interned.get(key)) else None
        if node is None:
            axes, sources = (children[0].axes, children[0].sources) if children else ((), frozenset())
            for child in children[1:]:
                if child.axes and child.axes != axes:
                    axes = ordered(axes + child.axes) if axes else child.axes
                if not child.sources <= sources:
                    sources = sources | child.sources
            node = object.__new__(cls)
            node.__dict__ = {"children": children, "axes": axes, "sources": sources, **fields}
            _interned[key] = ref(node, partial(_interned.pop, key))
        return node

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value")

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    __and__, __or__ = _operator("and"), _operator("or")

    def __neg__(self) -> Expr:
        return _builder()("neg", self)

    def __invert__(self) -> Expr:
        return _builder()("not", self)


class Constant(Expr):
    """Known numbers, NaN where missing. `values` has one dimension for each of `axes`, and is never written to."""

    values: Floats
    _positions: Positions | None = None

    def __new__(cls, values: Any, axes: tuple[Axis, ...] = ()) -> Self:
        """`axes` names the dimensions of `values`, in any order."""
        array, axes = np.asarray(values, np.float64), tuple(axes)
        assert array.shape == shape_of(axes), (array.shape, axes)
        if not axes:
            scalar = array.item()
            ramp = Ramp(int(scalar), {}) if scalar.is_integer() and abs(scalar) < _MOST_IN_A_RAMP else None
            return cls._intern(array.tobytes(), (), values=array, scalar=scalar, ramp=ramp)
        if len(axes) > 1 and (in_order := ordered(axes)) != axes:
            array, axes = array.transpose([axes.index(axis) for axis in in_order]), in_order
        small = array.size <= _SMALL_CONSTANT
        content = array.tobytes() if small else (array.__array_interface__["data"][0], array.strides)
        return cls._intern((axes, content), (), values=array, axes=axes)

    @staticmethod
    def of(ramp: Ramp) -> Constant:
        """A short one is the same node as any other constant with its values."""
        axes, extent = ordered(ramp.strides), ramp.extent
        size = math.prod(shape_of(axes))
        if not axes or not size or max(-extent.low, extent.high, *map(abs, ramp.strides.values())) >= _MOST_IN_A_RAMP:
            return Constant(ramp.numbers(axes, np.float64) if axes else ramp.offset, axes)
        if size <= _SMALL_CONSTANT:
            node = Constant(ramp.numbers(axes, np.float64), axes)
        else:
            node = _LongRamp._intern((ramp.offset, frozenset(ramp.strides.items())), (), axes=axes)
        node.ramp, node.extent = ramp, extent
        return node

    @property
    def positions(self) -> Positions:
        """Long ones are not kept, since they would double the memory that a long chain takes."""
        if (positions := self._positions) is None:
            even = self.axes and self.ramp
            positions = even.numbers(self.axes, np.intp) if even else self.values.astype(np.intp)
            self._positions = positions if positions.size <= _KEPT_POSITIONS else None
        return positions

    @cached_property
    def extent(self) -> Extent:
        if (scalar := self.scalar) is not None and math.isfinite(scalar):
            return Extent(scalar, scalar, scalar.is_integer(), False)
        return extent_of(self.values)

    def __float__(self) -> float:
        return float(self.values.item())

    def __repr__(self) -> str:
        return f"const{list(self.axes)}" if self.axes else repr(float(self))


class _LongRamp(Constant):
    """Its values are made only if they are read."""

    ramp: Ramp

    @cached_property
    def values(self) -> Floats:  # type: ignore[override]
        values: Floats = self.ramp.numbers(self.axes, np.float64)
        return values


class Apply(Expr):
    """One of `operations.SCALAR`, applied to `children`."""

    operation: str

    def __new__(cls, operation: str, operands: tuple[Expr, ...]) -> Self:
        return cls._intern(operation, operands, operation=operation)

    def __repr__(self) -> str:
        return f"{self.operation}({', '.join(map(repr, self.children))})"


class Select(Expr):
    """`options[index]`. The other options affect neither the value nor its gradient, even where they are NaN."""

    index: Expr
    options: tuple[Expr, ...]

    def __new__(cls, index: Expr, options: tuple[Expr, ...]) -> Self:
        return cls._intern(None, (index, *options), index=index, options=options)

    def __repr__(self) -> str:
        return f"{list(self.options)}[{self.index}]"


class Reduce(Expr):
    """One of `operations.REDUCTIONS` of `body` along `axis`, which `body` depends on.

    `axis` is bound here, and the same object may be free in a surrounding expression.
    """

    operation: str
    axis: Axis
    body: Expr

    def __new__(cls, operation: str, axis: Axis, body: Expr) -> Self:
        free = tuple(other for other in body.axes if other is not axis)
        return cls._intern((operation, axis), (body,), operation=operation, axis=axis, body=body, axes=free)

    def __repr__(self) -> str:
        return f"{self.operation}({self.body} for {self.axis})"


class Take(Expr):
    """The element of a flat `source` at `position`, counted from 0. Indexing is pushed down to these leaves."""

    source: Source
    position: Expr

    def __new__(cls, source: Source, position: Expr) -> Self:
        sources = source.sources | position.sources
        return cls._intern((source, sources), (position,), source=source, position=position, sources=sources)

    def __repr__(self) -> str:
        return f"{self.source}[{self.position}]"


class Array(NamedTuple):
    """An expression with some axes arranged as dimensions. It need not depend on all of them."""

    expr: Expr
    dims: tuple[Axis, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.dims)


class Source:
    """A flat array that `Take` reads. `inputs` are the expressions that it is computed from."""

    size: int
    sources: frozenset[Source] = frozenset()

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return ()


class Variable(Source):
    """An unknown."""

    def __init__(self, name: str, size: int) -> None:
        self.name, self.size = name, size

    @property
    def sources(self) -> frozenset[Source]:  # type: ignore[override]
        return frozenset((self,))

    def __repr__(self) -> str:
        return self.name


class Stored(Source):
    """Known numbers, read at a position that is not known."""

    def __init__(self, values: Floats) -> None:
        self.values, self.size = values.ravel(), values.size

    def __repr__(self) -> str:
        return f"stored<{self.size}>"


class Routine:
    """A function of a flat array that a backend supplies, which like a matrix operation keeps the array's shape.

    Calling it computes a batch. Its two kernels work in place, on the array and then on its adjoint. After that array
    each is given the `inputs`, whose sizes are whole words, and the same `work` numbers of scratch.
    """

    name: str
    kernels: tuple[Any, Any]
    inputs: tuple[NDArray[Any], ...]
    work: int
    operations: int  # roughly, in one evaluation with its gradient

    def __call__(self, arguments: Floats) -> Floats:
        raise NotImplementedError

    def __str__(self) -> str:
        return self.name


class Call(Source):
    """A routine or one of `operations.MATRIX`, row-major. `argument` has no free axes: leading dims are a batch."""

    def __init__(self, function: str | Routine, argument: Array) -> None:
        self.function, self.argument = function, argument
        self.size, self.sources = math.prod(argument.shape), argument.expr.sources

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return (self.argument.expr,)

    def compute(self, arguments: Floats) -> Floats:
        """For a batch of values of the argument."""
        return np.asarray((MATRIX[self.function] if isinstance(self.function, str) else self.function)(arguments))

    def __repr__(self) -> str:
        return f"{self.function}({self.argument.expr})"


class Piece(NamedTuple):
    """Element `positions[i]` of a recurrence is `body` at `axis = i`."""

    axis: Axis
    positions: Positions
    body: Expr


class Recurrence(Source):
    """An array whose pieces read its own earlier elements, at constant positions.

    It is made empty, so that the bodies can refer to it, and then closed. `schedule` has a row `(piece, i)` for each
    element, in an order in which they can be computed. Inside the bodies, `sources` holds the recurrence itself.
    """

    def __init__(self, size: int = 0) -> None:
        self.size = size
        self.sources = frozenset((self,))
        self.pieces: tuple[Piece, ...] = ()
        self.schedule: Positions = np.empty((0, 2), np.intp)

    def close(self, pieces: Iterable[Piece], schedule: Positions) -> None:
        self.pieces, self.schedule = tuple(pieces), schedule
        self.sources = frozenset[Source]().union(*(body.sources for body in self.inputs)) - {self}

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return tuple(piece.body for piece in self.pieces)

    def __repr__(self) -> str:
        return f"recurrence<{self.size}>"


def in_order(roots: Iterable[T], inputs: Callable[[T], Iterable[T]]) -> list[T]:
    """Everything that `roots` need, each once and after its inputs. No depth overflows the stack."""
    order: list[T] = []
    seen: set[T] = set()
    path: list[T] = []
    pending = [iter(roots)]
    while True:
        for item in pending[-1]:
            if item not in seen:
                seen.add(item)
                path.append(item)
                pending.append(iter(inputs(item)))
                break
        else:
            if not path:
                return order
            order.append(path.pop())
            pending.pop()


def walk(*roots: Expr) -> list[Expr]:
    """Each node once, children first. It does not enter sources."""
    return in_order(roots, _children)


def walk_sources(*roots: Expr) -> Iterator[Expr]:
    """As `walk`, and then what each source that is read is computed from."""
    seen: set[Source] = set()
    while roots:
        nodes = walk(*roots)
        yield from nodes
        sources = dict.fromkeys(node.source for node in nodes if isinstance(node, Take) and node.source not in seen)
        seen.update(sources)
        roots = tuple(expr for source in sources for expr in source.inputs)
