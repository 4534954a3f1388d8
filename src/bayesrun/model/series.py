"""Findings on long arrays, kept as arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache

import numpy as np

from bayesrun.algebra.arrays import known
from bayesrun.algebra.graph import Array, Positions
from bayesrun.algebra.operations import Floats
from bayesrun.model.expressions.labels import match_state, number_text
from bayesrun.model.expressions.values import counting
from bayesrun.model.inputs import Cells
from bayesrun.model.laws import Law
from bayesrun.model.variables import Element, RandomVariable

LONG = 30  # elements
_MOST_CODES = 1 << 16


class Series(Mapping[Element, float]):
    """`arrays` has each variable's values, with NaN for those that are not known."""

    def __init__(self, arrays: dict[RandomVariable, Floats]) -> None:
        self.arrays = arrays

    @staticmethod
    def of(findings: Mapping[Element, float]) -> Series:
        if isinstance(findings, Series):
            return findings
        arrays: dict[RandomVariable, Floats] = {}
        for (variable, position), value in findings.items():
            if variable not in arrays:
                arrays[variable] = np.full(variable.size, np.nan)
            arrays[variable][position] = value
        return Series(arrays)

    @staticmethod
    def joined(first: Mapping[Element, float], second: Mapping[Element, float]) -> Series | None:
        """None if they disagree."""
        arrays = dict(Series.of(first).arrays)
        for variable, new in Series.of(second).arrays.items():
            old = arrays.get(variable, new)
            if (abs(old - new) > 0).any():
                return None
            arrays[variable] = np.fmax(old, new)
        return Series(arrays)

    def __getitem__(self, element: Element) -> float:
        if (value := self.arrays[element[0]].item(element[1])) != value:
            raise KeyError(element)
        return value

    def __iter__(self) -> Iterator[Element]:
        arrays = self.arrays.items()
        return ((variable, at) for variable, values in arrays for at in np.flatnonzero(~np.isnan(values)).tolist())

    def __len__(self) -> int:
        return self._count

    @cached_property
    def _count(self) -> int:
        return sum(int(np.count_nonzero(~np.isnan(values))) for values in self.arrays.values())

    def __hash__(self) -> int:
        return hash((frozenset(self.arrays), self._count))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Series) or self.arrays.keys() != other.arrays.keys():
            return False
        return all(np.array_equal(values, other.arrays[v], equal_nan=True) for v, values in self.arrays.items())


def values_of(law: Law) -> Floats:
    """What the rows of a law hold, or nothing if any of that is unknown."""
    values = known(Array(law.value.expr, (law.plate, *law.value.dims)))
    return np.empty(0) if values is None else values


def rows_at(values: Floats, places: Positions | None) -> Floats:
    """The rows of `places` that some flat values reach to, filled in. With no places, all the values."""
    return values if places is None else values[places[places < len(values)]].reshape(-1, *places.shape[1:])


def held_by(variable: RandomVariable, cells: Cells, shape: tuple[int, ...] | None = None) -> Floats | None:
    """What the elements of a long variable hold if they are seen to be some plain numbers or truth values.

    The cells may be the first rows of a `shape`. None leaves anything less plain, and any fault, to `findings_of`.
    """
    values, plain = cells.values, not (cells.kind == "text" or cells.labels or cells.spellings)
    if variable.size <= LONG or not plain or variable.domain != counting(shape or values.shape):
        return None
    values = values.ravel()
    if variable.states is None:
        return None if np.isinf(values).any() else values
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if not 0 <= low <= high < _MOST_CODES or (np.floor(values) < values).any():
        return None
    held = _states_by_code(variable.states, cells.kind, int(high)).take(np.fmin(values, high + 1).astype(np.intp))
    return None if (held < 0).any() else held


@lru_cache(maxsize=64)
def _states_by_code(states: tuple[str, ...], kind: str, highest: int) -> Floats:
    """The state that each whole number means, or -1, and then NaN."""
    texts = ("false", "true")[: highest + 1] if kind == "truth" else map(number_text, map(float, range(highest + 1)))
    return np.array([*(-1 if (at := match_state(text, states)) is None else at for text in texts), np.nan])
