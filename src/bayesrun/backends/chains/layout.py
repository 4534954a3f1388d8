"""A discrete problem laid out in stages. Nothing here but `data` depends on the values that were observed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.build import log
from bayesrun.algebra.graph import Axis, Positions
from bayesrun.backends.chains import stages
from bayesrun.backends.chains.emissions import MOST_CELLS, Table
from bayesrun.backends.chains.links import Clock, Numbering
from bayesrun.backends.chains.ordering import FIRST, TERM
from bayesrun.backends.chains.tables import table_of
from bayesrun.backends.chains.timeline import ROWS, Pattern, Timeline
from bayesrun.errors import Declined
from bayesrun.limits import Budget
from bayesrun.model.laws import Law, Potential, Problem
from bayesrun.model.variables import RandomVariable, as_run
from bayesrun.native.kernels import Floats, Ints32
from bayesrun.native.tiering import tiering

_MOST_CARRIED, _MOST_PATTERNS, _MOST_OPERATIONS = 22, 5000, 1e11


class _Pool:
    """Arrays end to end, for a kernel to read."""

    def __init__(self, dtype: type[np.generic]) -> None:
        self._parts, self.size = [np.empty(0, dtype)], 0

    def add(self, *arrays: Any) -> int:
        start = self.size
        for array in map(np.asarray, arrays):
            self._parts.append(array)
            self.size += array.size
        return start

    def whole(self) -> Any:
        return np.concatenate(self._parts, axis=None, dtype=self._parts[0].dtype)


class Places(NamedTuple):
    """Where some elements with `size` states are seen: in the message of which stage, and with what stride.

    If they are simply the messages of some stages in a row, they need no `strides`. Then `first` is the first of those,
    and `start` its first cell.
    """

    stages: Ints32
    strides: Ints32 | None
    size: int
    first: int | None = None
    start: int = 0


class Extent(NamedTuple):
    """The first stages, their rows, and the cells of their messages. They may define elements that are `unwanted`."""

    stages: int
    rows: int
    cells: int
    unwanted: bool = False


class Layout:
    """Elements are known by their numbers in `numbering`."""

    def __init__(self, problem: Problem, budget: Budget, clock: Clock | None) -> None:
        self.numbering, self.filtering = Numbering(problem.variables), clock is not None
        events = (Potential(Axis(1), log(event)) for event in problem.conditions)
        terms: list[Law | Potential] = [*problem.laws, *problem.potentials, *events]
        terms = [term for term in terms if term.plate.size]
        links, self._tables = zip(*(table_of(term, self.numbering, budget) for term in terms), strict=True)
        self._laws = laws = [term if isinstance(term, Law) else None for term in terms]
        self.unknowns = sum(term.defines.size for term in links)
        self._timeline = timeline = Timeline(links, laws, self.numbering, clock, 1, _MOST_CARRIED)
        del links
        self._firsts: list[int] = timeline.terms[FIRST::TERM].tolist()
        if len(timeline.starts) > _MOST_PATTERNS:
            raise Declined("its steps are not alike")
        self._sizes = [len(law.variable.outcomes) if law and law.variable else 0 for law in laws]
        self._varying: list[tuple[Any, Table]] = [
            (law, table) for law, table in zip(laws, self._tables, strict=True) if table.kind != stages.FIXED
        ]
        self._shapes: list[list[int]] = []
        codes, numbers = _Pool(np.int64), _Pool(np.float64)
        starts = np.cumsum([0, *(table.data.size for table in self._tables)]).tolist()
        patterns = map(timeline.pattern, range(len(timeline.starts)))
        forms = np.array([self._form(pattern, starts, codes, numbers) for pattern in patterns])
        self._cells = forms[:, stages.PASSED] * forms[:, stages.NEW]
        counts, moves = timeline.counts, self._cells * forms[:, stages.DROPPED]
        self.widest, self.room = int(self._cells.max()), max(int(moves.max()), stages.MOST_TINY**2)
        self.whole = Extent(len(timeline.patterns), len(timeline.order), 1 + int(counts @ self._cells))
        self.operations = float(counts @ (3 * moves + 10 * self._cells + 30))
        if self.operations > _MOST_OPERATIONS or self.whole.cells > min(budget.memory / 24, 2**31 - 1):
            raise Declined("too many states would be carried from one step to the next")
        arrays = forms.ravel(), codes.whole(), numbers.whole(), timeline.order, timeline.patterns
        self.plan = plan = stages.Plan(*arrays, np.empty(0))
        self.bound = cache(lambda kernel: tiering.bind(kernel, plan))

    def _form(self, pattern: Pattern, starts: Sequence[int], codes: _Pool, numbers: _Pool) -> list[int]:
        """What the passes need to know of a pattern."""
        carried, kept = len(pattern.carried), pattern.kept
        sizes = [self._sizes[term] for term in (*pattern.carried, *(t for t, _ in pattern.rows)) if self._sizes[term]]
        passed, dropped = ([slot for slot in range(carried) if (slot in kept) == keep] for keep in (True, False))
        new = list(range(carried, len(sizes)))
        if math.prod(sizes) > MOST_CELLS or numbers.size > 8 * MOST_CELLS:
            raise Declined("too many states would be carried from one step to the next")
        self._shapes.append([sizes[slot] for slot in kept])
        # The first of each pair is for the moves, and the second for the emissions.
        layouts = [*passed, *dropped, *new], kept
        fixed = [np.zeros([sizes[slot] for slot in slots]) for slots in layouts]
        varying: tuple[list[list[int]], ...] = [], []
        for place, (term, reads) in enumerate(pattern.rows):
            slots, table = reads + new * bool(self._sizes[term]), self._tables[term]
            side = int(set(slots).isdisjoint(dropped))
            digits: dict[int, Any] = dict(zip(layouts[side], np.indices(fixed[side].shape, sparse=True), strict=True))
            cells = np.zeros(fixed[side].shape, np.intp)
            for slot, size in zip(slots, table.logs.shape[1:], strict=True):
                cells = cells * size + digits.get(slot, 0)
            if table.kind == stages.FIXED:
                fixed[side] = fixed[side] + table.logs.ravel()[cells]
                continue
            if table.kind == stages.BY_ROW:
                where = codes.add(cells), table.logs[0].size
            else:
                where = numbers.add(table.logs.reshape(len(table.logs), -1)[:, cells]), len(table.logs)
            varying[side].append([place, self._firsts[term], table.kind, starts[term], *where, table.lowest])
        peak = max(fixed[0].max(), -1e300)
        gather = np.arange(math.prod(sizes[:carried])).reshape(sizes[:carried]).transpose([*passed, *dropped])
        counts = [math.prod(sizes[slot] for slot in slots) for slots in (dropped, passed, new)]
        return [
            *counts,
            counts[2] * (counts == [counts[2], 1, counts[2]] and not varying[0]),
            len(pattern.rows),
            codes.add(gather),
            numbers.add(fixed[0] - peak, np.exp(fixed[0] - peak), peak),
            numbers.add(fixed[1]),
            codes.add(*varying[0], *varying[1]),
            *map(len, varying),
        ]

    def data(self, observed: Mapping[Law, Floats]) -> Floats:
        """What the rows of all the terms hold, with new values for some laws. Rows that those lack are gaps."""
        last = len(self._varying) - 1
        parts = [
            table.data_for(observed[law], at == last) if law in observed else table.data
            for at, (law, table) in enumerate(self._varying)
        ]
        return parts[0].ravel() if last == 0 else np.concatenate([np.empty(0), *parts], axis=None)

    def extent(self, observed: Mapping[Law, Floats], sizes: Mapping[RandomVariable, int]) -> Extent:
        """As far as the rows that some laws have values for, and those that define the elements within `sizes`."""
        offsets, terms = self._progress
        count, first_unwanted = 1, len(offsets)
        for law, variable, reached, positions in terms:
            if variable in sizes and (rows := int(positions.searchsorted(sizes[variable]))) < len(reached):
                first_unwanted = min(first_unwanted, reached[rows])
            else:
                rows = len(observed.get(law, reached))
            if rows and reached[rows - 1] >= count:
                count = reached[rows - 1] + 1
        return Extent(count, offsets[count], self.starts.item(count), first_unwanted < count)

    @cached_property
    def _progress(self) -> tuple[memoryview, list[tuple[Any, ...]]]:
        """How many rows come before each stage. Each term's law and variable, and its rows' stages and elements."""
        timeline = self._timeline
        counts, reached = timeline.field(ROWS)[timeline.patterns], np.empty_like(timeline.order)
        reached[timeline.order] = np.repeat(np.arange(len(counts)), counts)
        terms = []
        for law, own in zip(self._laws, np.split(reached, self._firsts[1:]), strict=True):
            if (own[1:] < own[:-1]).any():
                raise Declined("its steps are not in order")
            variable = law and law.variable
            terms.append((law, variable, own.data, law.positions.ravel() if law and variable else own))
        return np.r_[0, counts.cumsum()].data, terms

    def rows_of(self, law: Law) -> slice | None:
        """Among the rows of all the terms, those of a likelihood, in which findings may since have been filled in."""
        for own, first in zip(self._laws, self._firsts, strict=True):
            if own is not None and own.observed and own.plate is law.plate and own.span is law.span:
                return slice(first, first + law.plate.size)
        return None

    @cached_property
    def _strides(self) -> Ints32:
        """For each pattern and place in its message, the number of cells from one state to the next."""
        strides = np.ones((len(self._shapes), _MOST_CARRIED), np.int32)
        for own, shape in zip(strides, self._shapes, strict=True):
            own[: len(shape)] = [math.prod(shape[place + 1 :]) for place in range(len(shape))]
        return strides

    @cached_property
    def starts(self) -> Ints32:
        """The first cell of each stage's message, and then the end of the last."""
        starts = np.ones(self.whole.stages + 1, np.int32)
        self._cells.astype(np.int32).take(self._timeline.patterns, out=starts[1:], mode="clip")
        return np.cumsum(starts, out=starts)

    def places(self, elements: Ints32 | Positions, size: int) -> Places:
        timeline, cells = self._timeline, self._cells
        seen = timeline.seen[as_run(elements) or elements]
        if size > 1 and (run := as_run(seen)):
            patterns = timeline.patterns[run]
            if (cells[patterns.min() : patterns.max() + 1] == size).all() or (cells[patterns] == size).all():
                return Places(seen, None, size, run.start, 1 + int(cells[timeline.patterns[: run.start]].sum()))
        return Places(seen, self._strides[timeline.patterns[seen], timeline.places[elements]], size)
