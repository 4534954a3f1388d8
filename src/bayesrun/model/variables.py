"""Random variables: families of elements with an index domain and, for discrete nodes, named states."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from bayesrun.algebra.build import take
from bayesrun.algebra.extents import Ramp
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Positions, Variable
from bayesrun.errors import Span
from bayesrun.model.expressions.labels import number_text

T = TypeVar("T")
_FEW_NAMES, _KEPT_NAMES = 1 << 8, 1 << 17
Role: TypeAlias = Literal["prior", "node", "missing", "predictive"]
# What each position along a dimension is called: whole numbers that run on, or any numbers or texts.
Labels: TypeAlias = range | tuple[float, ...] | tuple[str, ...]
# One element of a variable, by its position.
Element: TypeAlias = "tuple[RandomVariable, int]"


def label_source(label: float | str) -> str:
    """A label as it is written in an index."""
    if isinstance(label, str):
        return '"' + label.replace('"', '""') + '"'
    return number_text(label)


def element_name(name: str, domain: tuple[Labels, ...], position: int) -> str:
    """`G[1, 2]` or `rate["A"]`, for the element at a row-major position."""
    if not domain:
        return name
    if len(domain) == 1 and isinstance(domain[0], range):
        return f"{name}[{domain[0][position]}]"
    index = np.unravel_index(position, tuple(map(len, domain)))
    return f"{name}[{', '.join(label_source(labels[i]) for labels, i in zip(domain, index, strict=True))}]"


def element_names(name: str, domain: tuple[Labels, ...]) -> list[str]:
    """The same for every element, in order."""
    if not domain:
        return [name]
    if len(domain) == 1 and isinstance(domain[0], range):
        return [f"{name}[{label}]" for label in domain[0]]
    written = [list(map(str if isinstance(labels, range) else label_source, labels)) for labels in domain]
    return [f"{name}[{', '.join(index)}]" for index in itertools.product(*written)]


class ElementNames(Sequence[str]):
    """The names of the elements at some positions, or of all, made only when they are wanted."""

    def __init__(self, name: str, domain: tuple[Labels, ...], positions: Positions | None = None) -> None:
        self._name, self._domain, self._positions = name, domain, positions

    def __len__(self) -> int:
        return math.prod(map(len, self._domain)) if self._positions is None else len(self._positions)

    def __getitem__(self, at: Any) -> Any:
        """Also at an array of places."""
        if isinstance(at, slice):
            positions = np.arange(*at.indices(len(self))) if self._positions is None else self._positions[at]
            return ElementNames(self._name, self._domain, positions)
        if np.ndim(at):
            at = np.asarray(at, np.intp)
            return ElementNames(self._name, self._domain, at if self._positions is None else self._positions[at])
        position = range(len(self))[at] if self._positions is None else int(self._positions[at])
        return element_name(self._name, self._domain, position)

    def __iter__(self) -> Iterator[str]:
        name, domain, positions = self._name, self._domain, self._positions
        size = math.prod(map(len, domain))
        if size <= _KEPT_NAMES and (positions is None or size <= max(20 * len(positions), _FEW_NAMES)):
            return iter(_all_names(name, domain)[slice(None) if positions is None else positions].tolist())  # type: ignore[no-any-return]
        if positions is None:
            return iter(element_names(name, domain))
        if len(domain) == 1 and (run := as_run(positions)):
            return iter(element_names(name, (domain[0][run],)))
        if 20 * len(positions) < size:
            return (element_name(name, domain, at) for at in positions.tolist())
        return map(element_names(name, domain).__getitem__, positions.tolist())


@lru_cache(maxsize=8)
def _all_names(name: str, domain: tuple[Labels, ...]) -> np.ndarray:
    """A loaded model is asked about the same elements again and again."""
    return np.fromiter(element_names(name, domain), object)


class Range(NamedTuple):
    """Bounds on a quantity, and whether it takes whole numbers only."""

    low: float = -math.inf
    high: float = math.inf
    whole: bool = False

    @property
    def finite(self) -> bool:
        return self.whole and self.high - self.low < math.inf

    def union(self, other: Range | None) -> Range:
        other = other or self
        return Range(min(self.low, other.low), max(self.high, other.high), self.whole and other.whole)


class RandomVariable(Variable):
    """One object however long its index runs. Its elements lie row-major over `domain`, a vector's own axes last.

    An element of a variable with `states` holds the position of its state, and any other holds its number. Laws need
    not define every element: an array may be ragged, or partly constant.
    """

    def __init__(
        self,
        name: str,
        domain: tuple[Labels, ...] = (),
        states: tuple[str, ...] | None = None,
        role: Role = "node",
        span: Span | None = None,
    ) -> None:
        self.name, self.domain, self.states, self.role, self.span = name, domain, states, role, span
        self.shape = tuple(map(len, domain))
        self.size = math.prod(self.shape)
        # What its laws let an element hold. None until one is known.
        self.range = Range(0, len(states) - 1, True) if states else None

    @property
    def finite(self) -> bool:
        return self.range is not None and self.range.finite

    @cached_property
    def lowest(self) -> float:
        """What an element holds at the first of its `outcomes`; 0 where it has none."""
        return self.range.low if self.range and self.finite else 0.0

    @cached_property
    def outcomes(self) -> tuple[str, ...]:
        """The states of a finite variable, or else its numbers from the lowest up."""
        assert self.range is not None
        return self.states or tuple(map(str, range(int(self.range.low), int(self.range.high) + 1)))

    def element_name(self, position: int) -> str:
        return element_name(self.name, self.domain, position)


def name_of(element: Element) -> str:
    return element[0].element_name(element[1])


def finite_index(element: Element) -> tuple[Expr, int]:
    """The position of a finite element among its outcomes, and their number."""
    variable, position = element
    return take(variable, position) - variable.lowest, len(variable.outcomes)


def reading(elements: Iterable[Element]) -> list[Array]:
    """Elements as arrays, one for each run that belongs to one variable."""
    arrays = []
    for variable, positions in runs_of(elements):
        axis = Axis(len(positions))
        arrays.append(Array(take(variable, along(axis, positions)), (axis,)))
    return arrays


def along(axis: Axis, positions: Positions) -> Constant:
    """As a ramp if they are a run."""
    return Constant.of(Ramp(run.start, {axis: 1})) if (run := as_run(positions)) else Constant(positions, (axis,))


def as_run(positions: np.ndarray) -> slice | None:
    """As a slice, if there are some and each is one more than the last."""
    if len(positions) and positions[-1] - positions[0] == len(positions) - 1 and (positions[1:] > positions[:-1]).all():
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return None


class Run(Sequence[Element]):
    """Some elements of one variable, kept as an array."""

    def __init__(self, variable: RandomVariable, positions: Positions) -> None:
        self.variable, self.positions = variable, positions

    def __iter__(self) -> Iterator[Element]:
        return zip(itertools.repeat(self.variable), self.positions.tolist())

    @cached_property
    def arrays(self) -> tuple[Array, ...]:
        return tuple(reading(self))

    @cached_property
    def names(self) -> ElementNames:
        return ElementNames(self.variable.name, self.variable.domain, self.positions)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, at: Any) -> Any:
        return (
            Run(self.variable, self.positions[at])
            if isinstance(at, slice)
            else (self.variable, int(self.positions[at]))
        )


class Chained(Sequence[T]):
    """Long sequences end to end, with no copy."""

    def __init__(self, parts: Iterable[Sequence[T]]) -> None:
        self.parts = tuple(parts)

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def __iter__(self) -> Iterator[T]:
        return itertools.chain.from_iterable(self.parts)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return list(itertools.islice(self, *at.indices(len(self))))
        at, parts = range(len(self))[at], iter(self.parts)
        while at >= len(part := next(parts)):
            at -= len(part)
        return part[at]


def runs_of(elements: Iterable[Element]) -> Iterator[tuple[RandomVariable, Positions]]:
    """Each run of elements that belongs to one variable, as an array of positions."""
    if isinstance(elements, Run):
        yield elements.variable, elements.positions
        return
    if isinstance(elements, Chained):
        yield from itertools.chain.from_iterable(map(runs_of, elements.parts))
        return
    for variable, run in itertools.groupby(elements, key=itemgetter(0)):
        yield variable, np.fromiter(map(itemgetter(1), run), np.intp)
