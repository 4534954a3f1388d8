"""Linear equations laid out in stages, as the kernels read them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from bayesrun.algebra.graph import Positions, Source
from bayesrun.backends.chains.links import Clock, Links, Numbering
from bayesrun.backends.chains.ordering import READS, TERM
from bayesrun.backends.chains.timeline import CARRIED, KEPT, OBSERVED, ROWS, SLOTS, Timeline
from bayesrun.backends.gaussian.equations import MOST_CARRIED, Equation
from bayesrun.backends.gaussian.passes.layout import Plan, plan_of
from bayesrun.backends.gaussian.passes.matrices import padded
from bayesrun.backends.gaussian.passes.records import record_sizes
from bayesrun.backends.gaussian.passes.stages import shelf_layout
from bayesrun.backends.gaussian.repeats import classes_of, one_class
from bayesrun.backends.gaussian.tables import Tables
from bayesrun.errors import Declined
from bayesrun.limits import Budget
from bayesrun.model.laws import Law
from bayesrun.model.variables import RandomVariable
from bayesrun.native.kernels import Floats, Ints32
from bayesrun.native.lanes import WIDTH

_BATCH, _MOST_OPERATIONS, _LARGEST = 24, 5e10, 2**31 - 1
_MOST_SHELVES = 32
_STEPS_TO_SETTLE = 200  # a guess, for judging the cost


class System:
    """`seen` counts the observed values, `held` those that the stages keep, and `noises` those of their posterior.

    `state` and `records` are the most room that a solution takes, and `room` the most that any vector of a stage does.
    `width` is enough for its free numbers, and for a number about each of its `parts`.
    """

    def __init__(
        self, equations: Sequence[Equation], budget: Budget, clock: Clock | None = None, apart: bool = False
    ) -> None:
        self.equations, self.budget = equations, budget
        self.variables = tuple(dict.fromkeys(variable for each in equations for variable in each.law.variables))
        self._numbering = Numbering(self.variables)
        self._classes = [one_class(each) if clock else classes_of(each) for each in equations]
        self.tables = Tables(self._classes, budget)
        timeline = self._timeline(clock, apart)
        carried, slots, observed, kept = map(timeline.field, (CARRIED, SLOTS, OBSERVED, KEPT))
        self._counts = counts = np.bincount(timeline.patterns)
        self._shapes = carried, slots - carried, observed + kept
        self.stages, self.parts, self.widest = len(timeline.patterns), int(timeline.parts[-1]) + 1, int(kept.max())
        self.seen, self.held, self.noises = (int(counts @ own) for own in (observed, kept, slots - observed - kept))
        self.room, self.records = padded(int(slots.max()) + 1) + 2 * WIDTH, self.room_for_records(for_gradient=False)
        self.width = max(self.tables.free, self.parts)
        self.flats = [each.law for each in equations if not each.law.distribution.proper]
        self._estimate_costs(timeline)
        self.plan = self._plan(timeline)
        outs = kept[timeline.patterns]
        self._places = (np.cumsum(outs) - outs).astype(np.int32)[timeline.seen] + timeline.places

    def _timeline(self, clock: Clock | None, apart: bool) -> Timeline:
        terms, laws = list[Links](), list[Law]()
        for equation, order, runs in self._classes:
            reads, defines = (own[order] for own in equation.links(self._numbering))
            terms += (Links(reads[start:end], defines[start:end]) for start, end in runs)
            laws += [equation.law] * len(runs)
        batch = _BATCH + max(equation.size for equation in self.equations) - 1
        return Timeline(terms, laws, self._numbering, clock, batch, MOST_CARRIED, apart)

    def _plan(self, timeline: Timeline) -> Ints32:
        """See `Plan` and `State`."""
        tables, shelves = self.tables, self._shelves()
        scratch = max(self.room * (1 + 3 * self.room), 2 * int(timeline.terms[READS::TERM].max()))
        state = [2 + self.parts, tables.size, self.held + WIDTH, self.seen, self.stages, 2 * len(self._counts)]
        state += shelves[-1], scratch
        starts = list(accumulate(map(padded, state), initial=0))
        self.state = starts[-1]
        if self.state > _LARGEST:
            raise Declined("it has too many elements")
        self.budget.require(self.state + tables.size, "the Kalman filter")
        pool = timeline.pool[: timeline.starts[-1] + timeline.pool[timeline.starts[-1]]]
        sections: list[Any] = [timeline.terms, tables.listed, tables.entries, timeline.order, pool, timeline.starts]
        sizes = [self.parts, tables.free, self.seen, self.held, len(self.flats), self.room, 0, *starts]
        sections += timeline.patterns, timeline.parts, shelves, sizes
        header = np.cumsum([len(Plan._fields) + 1, *map(len, sections)])
        return np.concatenate([header, *sections], dtype=np.int32, casting="unsafe")

    def room_for_records(self, for_gradient: bool) -> int:
        _, sizes, rooms = record_sizes(*self._shapes, for_gradient)
        return int(self._counts @ sizes + rooms.max())

    def _estimate_costs(self, timeline: Timeline) -> None:
        """`operations` are those of a pass that never settles. `cost` is for a likely gradient, in machine code."""
        (carried, own, outs), counts, patterns = self._shapes, self._counts, timeline.patterns
        fewest = counts.copy()
        for kind in np.flatnonzero(counts > _STEPS_TO_SETTLE).tolist():
            if not any(self.tables.varies[term] for term, _ in timeline.pattern(kind).rows):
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

    def holds(self, laws: Iterable[Law]) -> bool:
        """Whether the values of these laws are among its numbers."""
        return {each.law for each in self.equations}.issuperset(law for law in laws if law.plate.size)

    def parts_of_rows(self) -> Positions:
        """The part that each row of each equation belongs to."""
        plan = plan_of(self.plan)
        by_class, found, start = np.empty(len(plan.order), np.intp), np.empty(len(plan.order), np.intp), 0
        by_class[plan.order] = np.repeat(plan.parts, plan.pool[plan.starts + ROWS][plan.patterns])
        for _, order, runs in self._classes:
            own = slice(start, start := start + runs[-1][1])
            found[own][order] = by_class[own]
        return found

    def places(self, variable: Source, positions: Positions) -> Positions:
        """Where some elements are among the means and variances of a solution."""
        return np.asarray(self._places[self._numbering.starts[variable] + positions])

    def values(self, found: Floats) -> dict[RandomVariable, Floats]:
        """The variables' values, from rows that are laid out as a solution's means."""
        return {variable: found[:, self.places(variable, np.arange(variable.size))] for variable in self.variables}
