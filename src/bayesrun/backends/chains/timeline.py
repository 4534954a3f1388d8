"""Arrange the rows of some laws in stages, so that few elements are carried from each stage to the next.

This is all that recognising a chain takes. Gaps, lags, several nodes a step and many sequences only change which
elements are carried. Stages that look alike share a pattern, so a million steps have a handful of patterns.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.backends.chains.links import Clock, Links, Numbering
from bayesrun.backends.chains.ordering import (
    NEW_PART,
    READS,
    TERM,
    Graph,
    entries,
    graph_of,
    in_order,
    shared_terms,
    terms_of,
    times_by,
)
from bayesrun.backends.chains.repeats import Repeats, Stages
from bayesrun.errors import Declined
from bayesrun.model.laws import Law
from bayesrun.native.kernels import Bytes, Ints, Ints32, helper, kernel, part
from bayesrun.native.tiering import tiering

# A pattern is a run of numbers that starts with these. A slot is a place among the elements that are carried in and
# then the stage's own values. Next come the term that defined each element carried in; for each row its term and the
# slots that it reads; the slots that are observed; and the slots that are carried out.
LENGTH, CARRIED, SLOTS, ROWS, OBSERVED, KEPT, HEADER = range(7)
_FULL, _TOO_WIDE = -1, -2
_FEW_ROWS = 8


class _Cutting(NamedTuple):
    """What `_stages` fills in for a timeline, and then its scratch. `front` lists the element in each slot."""

    pool: Ints32
    starts: Ints32
    patterns: Ints32
    parts: Ints32
    seen: Ints32
    places: Ints32
    last: Ints32
    slots: Ints32
    front: Ints32
    table: Ints32


class Pattern(NamedTuple):
    carried: list[int]
    rows: list[tuple[int, list[int]]]
    kept: list[int]


class Timeline:
    """The terms' rows are numbered end to end, and `order` lists them stage by stage.

    Stage `s` has the pattern `patterns[s]`, which starts at `starts[patterns[s]]` in `pool`, and `counts` has the
    number of stages with each pattern. Element `e` can be seen
    in place `places[e]` of what stage `seen[e]` carries out: the stage that defines it, or, where a clock times it,
    the last stage of its time. The last stage carries nothing out.

    A stage takes no more rows once it defines `batch` values, or as many as it carries in if `batch` is above 1.
    The stages of each part are together, and `parts` numbers them. Only if `apart` are the parts independent:
    otherwise they may share a few elements, which come first.
    """

    def __init__(
        self,
        links: Sequence[Links],
        laws: Sequence[Law | None],
        numbering: Numbering,
        clock: Clock | None,
        batch: int,
        widest: int,
        apart: bool = False,
    ) -> None:
        self.terms = terms_of(links, numbering)

        def arrange(some: Sequence[Links]) -> tuple[Stages, Ints]:
            graph, held, times = graph_of(some, numbering), np.zeros(numbering.size, np.uint8), None
            if clock is not None:
                own = slice(start := numbering.starts[clock.variable], start + clock.variable.size)
                held[own], times = 1, times_by(clock, laws, graph, own)
            shared = np.zeros(len(some), np.uint8) if apart or clock else shared_terms(some)
            stages = self._divide(graph, *in_order(graph, shared, times), held, batch, widest)
            return stages, self.field(ROWS)[stages.patterns]

        repeats = None if clock else Repeats.of(links, numbering)
        stages = (repeats and repeats.stages(arrange)) or arrange(links)[0]
        self.order, self.patterns, self.parts, self.seen, self.places, self.counts = stages

    def _divide(self, graph: Graph, order: Ints32, breaks: Bytes, held: Bytes, batch: int, widest: int) -> Stages:
        seen, places, last, slots = (np.zeros(len(held), np.int32) for _ in range(4))
        patterns, parts = (np.empty(len(order) + 1, np.int32) for _ in range(2))
        room, count, operations = 1 << 10, _FULL, 12 * len(graph.ids) + 20 * len(order)
        while count == _FULL:
            room *= 8
            self.pool, table = np.zeros(room, np.int32), np.full(room // 2, -1, np.int32)
            starts, front = np.full(room // HEADER + 1, -1, np.int32), np.empty(room, np.int32)
            cutting = _Cutting(self.pool, starts, patterns, parts, seen, places, last, slots, front, table)
            count = tiering.run(_stages, operations, graph, order, breaks, held, cutting, batch, widest)
        if count == _TOO_WIDE:
            raise Declined(f"more than {widest:,} unknowns would have to be carried from one step to the next")
        self.starts = starts[starts >= 0]
        return Stages(order, patterns[:count], parts[:count], seen, places, np.bincount(patterns[:count]))

    def field(self, name: int) -> Ints:
        """One of the numbers in the header of each pattern."""
        return self.pool[self.starts + name].astype(np.int64)

    def pattern(self, index: int) -> Pattern:
        start = self.starts[index]
        numbers = self.pool[start : start + self.pool[start]].tolist()
        at, rows = HEADER + numbers[CARRIED], []
        for _ in range(numbers[ROWS]):
            end = at + 1 + self.terms[numbers[at] * TERM + READS]
            rows.append((numbers[at], numbers[at + 1 : end]))
            at = end
        return Pattern(numbers[HEADER : HEADER + numbers[CARRIED]], rows, numbers[len(numbers) - numbers[KEPT] :])


@helper
def _intern(pool: Ints32, starts: Ints32, table: Ints32, top: int, known: int) -> int:
    """The number of the pattern at `top`, which is `known` if it is new."""
    new, code = part(pool, top, top + pool[top]), 0
    for number in new:
        code = (code * 31 + number + 1) & 0x3FFFFFFF
    code = (code * 40503 >> 4) & (len(table) - 1)
    while table[code] >= 0:
        start, same = starts[table[code]], 0
        while same < len(new) and pool[start + same] == new[same]:
            same += 1
        if same == len(new):
            return table[code]  # type: ignore[no-any-return]
        code = (code + 1) & (len(table) - 1)
    table[code], starts[known] = known, top
    return known


@kernel
def _stages(graph: Graph, order: Ints32, breaks: Bytes, held: Bytes, cutting: _Cutting, batch: int, widest: int) -> int:
    """Cut the rows into stages, and return their number."""
    _, kinds, ids, owners = graph
    pool, starts, patterns, parts, seen, places, last, slots, front, table = cutting
    for at in range(len(order)):
        start, own, _ = entries(graph, order[at])
        for read in part(ids, start, own):
            if read >= 0:
                last[read] = at
    at = stage = top = known = carried = since = 0
    while True:
        begin, end, count = at, top + HEADER + carried, carried
        if end + 2 * carried >= len(pool):
            return _FULL
        if at == len(order) or breaks[at]:
            since = stage
        parts[stage] = parts[stage - 1] + (breaks[at] == NEW_PART) if stage else 0
        for slot in range(carried):
            pool[top + HEADER + slot] = kinds[owners[front[slot]]]
        room = max(batch, carried) if batch > 1 else 1
        while at < len(order) and (at == begin or not breaks[at]) and at - begin < room + _FEW_ROWS:
            start, own, stop = entries(graph, order[at])
            if stop > own and count - carried >= room:
                break
            if end + 2 * (stop - start + count) + 1 >= len(pool):
                return _FULL
            pool[end] = kinds[order[at]]
            for read in part(ids, start, own):
                end += 1
                pool[end] = slots[read] if read >= 0 else -1
            for element in part(ids, own, stop):
                front[count] = element
                if element >= 0:
                    slots[element] = count
                count += 1
            at, end = at + 1, end + 1
        observed = kept = 0
        for slot in range(carried, count):
            if front[slot] < 0:
                pool[end + observed] = slot
                observed += 1
        for slot in range(count):
            element = front[slot]
            if element < 0:
                continue
            shown = slot >= carried or (held[element] != 0 and seen[element] >= since)
            if shown:
                seen[element], places[element] = stage, kept
            if shown or last[element] >= at:
                pool[end + observed + kept], front[kept], slots[element] = slot, element, kept
                kept += 1
        if kept > widest:
            return _TOO_WIDE
        pool[top + LENGTH], pool[top + CARRIED], pool[top + SLOTS] = end + observed + kept - top, carried, count
        pool[top + ROWS], pool[top + OBSERVED], pool[top + KEPT] = at - begin, observed, kept
        patterns[stage] = _intern(pool, starts, table, top, known)
        if patterns[stage] == known:
            top, known = top + pool[top], known + 1
        stage, carried = stage + 1, kept
        if begin == len(order):
            return stage
