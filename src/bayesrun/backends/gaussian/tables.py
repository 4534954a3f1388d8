"""The one flat array of numbers that the kernels read, and where each equation's tables lie in it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from bayesrun.algebra.evaluate import Evaluator, Values
from bayesrun.algebra.graph import Array, Positions
from bayesrun.algebra.operations import Floats
from bayesrun.backends.gaussian.equations import Equation, lower_root
from bayesrun.backends.gaussian.repeats import Classes
from bayesrun.limits import Budget
from bayesrun.model.laws import Law


class Tables:
    """Of `size` numbers, the first `free` are those of the arrays that depend on other variables.

    Each class of rows is a term. From `listed[term]` on, `entries` has the start and the stride of each of its tables,
    and `varies[term]` says whether its slopes or spread change from row to row.
    """

    def __init__(self, classes: Sequence[Classes], budget: Budget) -> None:
        self._classes, self._budget = classes, budget
        self.free = sum(math.prod(a.shape) for each in classes for a in each.equation.arrays if a.expr.sources)
        self.listed, self.entries, self.varies = list[int](), list[int](), list[bool]()
        self._starts: list[list[int]] = []
        ends = {True: 0, False: self.free}
        for equation, _, runs in classes:
            shapes: list[tuple[int, ...]] = [(equation.law.plate.size if equation.law.observed else 1, equation.size)]
            shapes += (array.shape for array in equation.arrays)
            self._starts.append(starts := [])
            for shape, free in zip(shapes, [False, *(bool(a.expr.sources) for a in equation.arrays)], strict=True):
                starts.append(ends[free])
                ends[free] += math.prod(shape)
            for number, (first, _) in enumerate(runs):
                self._add_term(
                    equation, [_entry(*table, number, len(runs), first) for table in zip(starts, shapes, strict=True)]
                )
        self.size = ends[False]

    def _add_term(self, equation: Equation, entries: list[tuple[int, int]]) -> None:
        value, offset, root, *slopes = entries
        self.listed.append(len(self.entries))
        self.varies.append(any(stride for _, stride in (root, *slopes)))
        self.entries += (*offset, *value, *root)
        for (start, stride), (_, positions) in zip(slopes, equation.columns, strict=True):
            self.entries += (n for j in range(positions.shape[1]) for n in (start + j * equation.size, stride))

    def arrays(self) -> Iterator[tuple[Equation, Array, int]]:
        """Each array of each equation, and where its numbers start."""
        for (equation, _, _), starts in zip(self._classes, self._starts, strict=True):
            for array, start in zip(equation.arrays, starts[1:], strict=True):
                yield equation, array, start

    def numbers(self) -> Floats:
        """With zeros for the free ones."""
        self._budget.require(self.size, "the coefficients of the Normal variables")
        numbers, equations = np.zeros(self.size), (each.equation for each in self._classes)
        self._observe(numbers, {equation.law: equation.values() for equation in equations if equation.law.observed})
        self._fill(numbers[None], {})
        return numbers

    def slopes(self) -> Iterator[Positions]:
        """Where each array of slopes lies, with dims for its rows, its parents and its values."""
        for equation, array, start in self.arrays():
            if array is not equation.offset and array is not equation.spread:
                yield start + np.arange(math.prod(array.shape)).reshape(array.shape[0], -1, equation.size)

    def free_numbers(self, values: Values, count: int) -> Floats:
        """A row for each of `count` rows of values of the other variables."""
        self._budget.require(count * self.free, "the coefficients of the Normal variables")
        numbers = np.empty((count, self.free))
        if values:
            self._fill(numbers, values)
        return numbers

    def _fill(self, numbers: Floats, values: Values) -> None:
        """The free arrays if there are values, and otherwise the rest."""
        evaluator = Evaluator(values)
        for equation, array, start in self.arrays():
            if bool(values) == bool(array.expr.sources):
                found = evaluator.array(array)
                found = np.broadcast_to(found, (len(found), *array.shape))
                if array is equation.spread:
                    found = lower_root(found) if equation.is_matrix else np.where(found < 0, np.nan, found)
                numbers[:, start : start + found[0].size] = found.reshape(len(found), -1)

    def with_observed(self, numbers: Floats, values: Mapping[Law, Floats]) -> Floats:
        """A copy of some numbers, with other values for some laws."""
        self._observe(numbers := numbers.copy(), values)
        return numbers

    def _observe(self, numbers: Floats, values: Mapping[Law, Floats]) -> None:
        for (equation, order, _), (start, *_) in zip(self._classes, self._starts, strict=True):
            if (seen := values.get(equation.law)) is not None:
                numbers[start : start + seen.size] = seen[order].ravel()


def _entry(start: int, shape: tuple[int, ...], number: int, classes: int, first: int) -> tuple[int, int]:
    """The start and the stride of a table for one of some classes, which begins at row `first`."""
    each = math.prod(shape[1:])
    if shape[0] == 1:
        return start, 0
    return (start + number * each, 0) if shape[0] == classes else (start + first * each, each)
