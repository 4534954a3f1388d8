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
from typing import Any, NamedTuple, Self, TypeAlias
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from bayesrun.algebra.operations import MATRIX, Floats

Positions: TypeAlias = NDArray[np.intp]
Operand: TypeAlias = "Expr | float"

_serials = itertools.count()
_interned: dict[Any, ref[Any]] = {}  # a WeakValueDictionary would double the cost of a node
_serial = attrgetter("serial")
_SMALL_CONSTANT, _KEPT_POSITIONS = 4096, 1 << 18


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


def _apply(operation: str, *operands: Operand) -> Expr:
    return _builder()(operation, *operands)


class Expr:
    """`sources` holds the variables that the value depends on, and any recurrence still being defined."""

    axes: tuple[Axis, ...]
    children: tuple[Expr, ...]
    sources: frozenset[Source]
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

    def __add__(self, other: Operand) -> Expr:
        return _apply("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return _apply("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return _apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return _apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return _apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return _apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return _apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return _apply("div", other, self)

    def __pow__(self, other: Operand) -> Expr:
        return _apply("pow", self, other)

    def __rpow__(self, other: Operand) -> Expr:
        return _apply("pow", other, self)

    def __neg__(self) -> Expr:
        return _apply("neg", self)

    def __lt__(self, other: Operand) -> Expr:
        return _apply("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return _apply("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return _apply("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return _apply("le", other, self)

    def __and__(self, other: Operand) -> Expr:
        return _apply("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return _apply("or", self, other)

    def __invert__(self) -> Expr:
        return _apply("not", self)


class Extent(NamedTuple):
    """The least and greatest of some numbers, whether all are whole, and whether any is missing."""

    low: float
    high: float
    whole: bool
    has_gaps: bool


def extent_of(values: Floats) -> Extent:
    """In parts small enough to stay in the processor's cache, so that memory is read once."""
    low, high, whole, has_gaps = math.inf, -math.inf, True, False
    flat, size = values.ravel("K"), 1 << 15
    for start in range(0, len(flat), size):
        part = flat[start : start + size]
        if math.isnan(least := part.min()):
            has_gaps, part = True, part[~np.isnan(part)]
            least = part.min(initial=math.inf)
        low, high = min(low, float(least)), max(high, float(part.max(initial=-math.inf)))
        whole = whole and not (np.floor(part) != part).any()
    return Extent(low, high, whole, has_gaps)


class Constant(Expr):
    """Known numbers, NaN where missing. `values` has one dimension for each of `axes`, and is never written to."""

    values: Floats

    def __new__(cls, values: Any, axes: tuple[Axis, ...] = ()) -> Self:
        """`axes` names the dimensions of `values`, in any order."""
        array = np.asarray(values, dtype=np.float64)
        assert array.shape == shape_of(axes), (array.shape, axes)
        in_order = ordered(axes) if len(axes) > 1 else tuple(axes)
        array = array.transpose([axes.index(axis) for axis in in_order]) if axes else array
        small = array.size <= _SMALL_CONSTANT
        content = array.tobytes() if small else (array.__array_interface__["data"][0], array.strides)
        return cls._intern((in_order, content), (), values=array, axes=in_order)

    @property
    def positions(self) -> Positions:
        """Long ones are not kept, since they would double the memory that a long chain takes."""
        return self._positions if self.values.size <= _KEPT_POSITIONS else self.values.astype(np.intp)

    @cached_property
    def extent(self) -> Extent:
        return extent_of(self.values)

    @cached_property
    def _positions(self) -> Positions:
        return self.values.astype(np.intp)

    def __float__(self) -> float:
        return float(self.values.item())

    def __repr__(self) -> str:
        return f"const{list(self.axes)}" if self.axes else repr(float(self))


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
        self.size, self.sources = int(np.prod(argument.shape)), argument.expr.sources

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


def walk(*roots: Expr) -> Iterator[Expr]:
    """Each node once, children first. It does not enter sources, and no depth overflows the stack."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((child, False) for child in reversed(node.children))


def walk_sources(*roots: Expr) -> Iterator[Expr]:
    """As `walk`, and then what each source that is read is computed from."""
    seen: set[Source] = set()
    while roots:
        nodes = list(walk(*roots))
        yield from nodes
        sources = dict.fromkeys(node.source for node in nodes if isinstance(node, Take) and node.source not in seen)
        seen.update(sources)
        roots = tuple(expr for source in sources for expr in source.inputs)


def align(values: Any, axes: tuple[Axis, ...], wanted: tuple[Axis, ...]) -> Any:
    """A view of `values`, whose last dimensions are `axes`, that broadcasts against `wanted`."""
    if axes == wanted:
        return values
    if not axes:
        return values[(..., *[None] * len(wanted))]
    lead = values.ndim - len(axes)
    moved = values.transpose([*range(lead), *(lead + axes.index(axis) for axis in wanted if axis in axes)])
    return moved[(..., *(slice(None) if axis in axes else None for axis in wanted))]
