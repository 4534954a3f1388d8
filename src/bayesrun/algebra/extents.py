"""What is known of a constant's numbers without reading them again."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesrun.algebra.operations import Floats

if TYPE_CHECKING:
    from bayesrun.algebra.graph import Axis


class Extent(NamedTuple):
    """The least and greatest of some numbers, whether all are whole, and whether any is missing."""

    low: float
    high: float
    whole: bool
    has_gaps: bool

    @property
    def finite(self) -> bool:
        return not self.has_gaps and -math.inf < self.low and self.high < math.inf

    def within(self, size: int) -> bool:
        """Whether all are positions in an array of `size`."""
        return self.whole and not self.has_gaps and self.low >= 0 and self.high < size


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


class Ramp(NamedTuple):
    """`offset` plus each axis times its stride. Most indices are such, and arithmetic on them then reads no array."""

    offset: int
    strides: dict[Axis, int]

    def plus(self, other: Ramp, times: int = 1) -> Ramp:
        strides = dict(self.strides)
        for axis, stride in other.strides.items():
            strides[axis] = strides.get(axis, 0) + times * stride
        return Ramp(self.offset + times * other.offset, strides)

    @property
    def extent(self) -> Extent:
        low = high = self.offset
        for axis, stride in self.strides.items():
            low, high = low + min(stride, 0) * (axis.size - 1), high + max(stride, 0) * (axis.size - 1)
        return Extent(float(low), float(high), True, False)

    def numbers(self, axes: tuple[Axis, ...], kind: type) -> Any:
        numbers: Any = None
        for axis in axes:
            first, stride = self.offset if numbers is None else 0, self.strides[axis]
            if stride == 1:
                own: Any = np.arange(first, first + axis.size, dtype=kind)
            else:
                own = np.arange(axis.size, dtype=kind) * stride + first
            numbers = own if numbers is None else np.add.outer(numbers, own)
        return numbers
