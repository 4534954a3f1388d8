"""Linear equations laid out in stages, as the kernels read them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bayesrun.algebra.evaluate import Evaluator, Values
from bayesrun.algebra.graph import Array, Positions, Source
from bayesrun.backends.chains.links import Clock, Numbering
from bayesrun.backends.chains.timeline import CARRIED, KEPT, OBSERVED, READS, ROWS, SLOTS, TERM, Timeline
from bayesrun.backends.gaussian.equations import MOST_CARRIED, Equation, lower_root
from bayesrun.backends.gaussian.passes.layout import Plan, plan_of
from bayesrun.backends.gaussian.passes.matrices import padded
from bayesrun.backends.gaussian.passes.records import record_sizes
from bayesrun.backends.gaussian.passes.stages import shelf_layout
from bayesrun.errors import Declined
from bayesrun.limits import Budget
from bayesrun.model.laws import Law
from bayesrun.model.variables import RandomVariable
from bayesrun.native.kernels import Floats
from bayesrun.native.lanes import WIDTH

_BATCH, _MOST_OPERATIONS, _LARGEST = 24, 5e10, 2**31 - 1
_MOST_SHELVES = 32
_STEPS_TO_SETTLE = 200  # a guess, for judging the cost


class System:
    """The kernels read one flat array of numbers. Its first `free` are the arrays that depend on other variables.

    `held` counts the values that all the stages keep, and `noises` the independent noises of their posterior. `state`
    and `records` are the most room that a solution takes.
    """

    def __init__(
        self, equations: Sequence[Equation], budget: Budget, clock: Clock | None = None, apart: bool = False
    ) -> None:
        self.equations, self.budget = equations, budget
        laws = [equation.law for equation in equations]
        self.variables = tuple(dict.fromkeys(variable for law in laws for variable in law.variables))
        self._numbering = Numbering(self.variables)
        links = [equation.links(self._numbering) for equation in equations]
        batch = _BATCH + max(equation.offset.shape[-1] for equation in equations) - 1
        timeline = Timeline(links, laws, self._numbering, clock, batch, MOST_CARRIED, apart)
        del links
        carried, slots, observed, kept = map(timeline.field, (CARRIED, SLOTS, OBSERVED, KEPT))
        self._counts = counts = np.bincount(timeline.patterns)
        self._shapes = carried, slots - carried, observed + kept
        self.stages, self.parts, self.widest = len(timeline.patterns), int(timeline.parts[-1]) + 1, int(kept.max())
        self.held, self.noises = int(counts @ kept), int(counts @ (slots - observed - kept))
        self.records = self.room_for_records(for_gradient=False)
        self._estimate_costs(timeline)
        listed, tables = self._lay_out()
        shelves = self._shelves()
        self.room, seen = padded(int(slots.max()) + 1) + 2 * WIDTH, int(counts @ observed)
        scratch = max(self.room * (1 + 3 * self.room), 2 * int(timeline.terms[READS::TERM].max()))
        state = [1 + self.parts, self.held + WIDTH, seen, self.stages, 2 * len(counts), shelves[-1], scratch]
        self.sizes = [self.parts, self.free, seen, self.held, self.room, *np.cumsum([0, *map(padded, state)]).tolist()]
        self.state = self.sizes[-1]
        if max(self.state, self._size) > _LARGEST:
            raise Declined("it has too many elements")
        budget.require(self.state + self._size, "the Kalman filter")
        pool = timeline.pool[: timeline.starts[-1] + timeline.pool[timeline.starts[-1]]]
        sections: list[Any] = [timeline.terms, listed, tables, timeline.order, pool, timeline.starts]
        sections += timeline.patterns, timeline.parts, shelves, self.sizes
        header = np.cumsum([len(Plan._fields) + 1, *map(len, sections)])
        self.plan = np.concatenate([header, *sections], dtype=np.int32, casting="unsafe")
        outs = kept[timeline.patterns]
        self._places = (np.cumsum(outs) - outs).astype(np.int32)[timeline.seen] + timeline.places

    def room_for_records(self, for_gradient: bool) -> int:
        _, sizes, rooms = record_sizes(*self._shapes, for_gradient)
        return int(self._counts @ sizes + rooms.max())

    def _estimate_costs(self, timeline: Timeline) -> None:
        """`operations` are those of a pass that never settles. `cost` is for a likely gradient, in machine code."""
        (carried, own, outs), counts, patterns = self._shapes, self._counts, timeline.patterns
        varies = [any(array.shape[0] > 1 for array in (each.spread, *each.slopes)) for each in self.equations]
        fewest = counts.copy()
        for kind in np.flatnonzero(counts > _STEPS_TO_SETTLE).tolist():
            if not any(varies[term] for term, _ in timeline.pattern(kind).rows):
                fewest[kind] = _STEPS_TO_SETTLE
        factoring, moving = 4.0 * outs * (carried + own) ** 2, 2 * (carried + own) ** 2 + 30 * timeline.field(ROWS) + 60
        if fewest @ factoring > _MOST_OPERATIONS:
            raise Declined("too many unknowns would be carried from one step to the next")
        runs = np.bincount(patterns[1:][patterns[1:] != patterns[:-1]], minlength=len(counts))
        likely = np.minimum(counts, fewest * np.maximum(runs, 1))
        self.operations = float(counts @ (factoring + moving))
        self.cost = int(likely @ (factoring / 16 + 150) + counts @ moving / 4)
        self.likely_records = min(self.records, int(2 * likely @ record_sizes(*self._shapes, False)[2]))

    def _shelves(self) -> list[int]:
        """Where each starts. There are a power of two, and a pattern's number modulo that gives its shelf."""
        needs = shelf_layout(*self._shapes)[-1]
        sizes = np.full(min(_MOST_SHELVES, 1 << (len(needs) - 1).bit_length()), WIDTH)
        np.maximum.at(sizes, np.arange(len(needs)) % len(sizes), needs)
        return [0, *np.cumsum(sizes).tolist()]

    def arrays(self) -> Iterator[tuple[Equation, Array, int]]:
        """Each array of each equation, and where its numbers start."""
        for equation, starts in zip(self.equations, self._starts, strict=True):
            for array, start in zip((equation.offset, equation.spread, *equation.slopes), starts[1:], strict=True):
                yield equation, array, start

    def _lay_out(self) -> tuple[list[int], list[int]]:
        """Decide where each array goes, and list the start and stride of each table for the kernels."""
        groups = [(each.offset, each.spread, *each.slopes) for each in self.equations]
        self.free = sum(math.prod(array.shape) for arrays in groups for array in arrays if array.expr.sources)
        ends, listed, tables = {True: 0, False: self.free}, list[int](), list[int]()

        def place(shape: tuple[int, ...], free: bool) -> tuple[int, int]:
            ends[free] += math.prod(shape)
            return ends[free] - math.prod(shape), math.prod(shape[1:]) * (shape[0] > 1)

        self._starts = []
        for equation, arrays in zip(self.equations, groups, strict=True):
            size, law = equation.offset.shape[-1], equation.law
            value = place((law.plate.size if law.observed else 1, size), False)
            offset, root, *slopes = (place(array.shape, bool(array.expr.sources)) for array in arrays)
            self._starts.append([start for start, _ in (value, offset, root, *slopes)])
            listed.append(len(tables))
            tables += (*offset, *value, *root)
            for (start, stride), (_, positions) in zip(slopes, equation.columns, strict=True):
                tables += (number for j in range(positions.shape[1]) for number in (start + j * size, stride))
        self._size = ends[False]
        return listed, tables

    def numbers(self, values: Values | None, count: int = 1) -> Floats:
        """A row for each of `count` rows of values of the other variables. With None, the free numbers are zero."""
        self.budget.require(count * self._size, "the coefficients of the Normal variables")
        numbers, evaluator = np.zeros((count, self._size)), Evaluator(values or {})
        for equation, starts in zip(self.equations, self._starts, strict=True):
            seen = equation.values().ravel()
            numbers[:, starts[0] : starts[0] + len(seen)] = seen
        for equation, array, start in self.arrays():
            if values is not None or not array.expr.sources:
                found = evaluator.array(array)
                found = np.broadcast_to(found, (len(found), *array.shape))
                if array is equation.spread:
                    found = lower_root(found) if equation.is_matrix else np.where(found < 0, np.nan, found)
                numbers[:, start : start + found[0].size] = found.reshape(len(found), -1)
        return numbers

    def with_observed(self, numbers: Floats, values: Mapping[Law, Floats]) -> Floats:
        """A copy of some numbers, with other values for some wholly observed laws."""
        numbers = numbers.copy()
        for equation, (start, *_) in zip(self.equations, self._starts, strict=True):
            if (seen := values.get(equation.law)) is not None:
                numbers[..., start : start + seen.size] = seen.ravel()
        return numbers

    def parts_of_rows(self) -> Positions:
        """The part that each row of each equation belongs to."""
        plan = plan_of(self.plan)
        found = np.empty(len(plan.order), np.intp)
        found[plan.order] = np.repeat(plan.parts, plan.pool[plan.starts + ROWS][plan.patterns])
        return found

    def places(self, variable: Source, positions: Positions) -> Positions:
        """Where some elements are among the means and variances of a solution."""
        return np.asarray(self._places[self._numbering.starts[variable] + positions])

    def values(self, found: Floats) -> dict[RandomVariable, Floats]:
        """The variables' values, from rows that are laid out as a solution's means."""
        return {variable: found[:, self.places(variable, np.arange(variable.size))] for variable in self.variables}
