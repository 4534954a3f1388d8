"""Arrange the rows of some laws in stages, so that few elements are carried from each stage to the next.

This is all that recognising a chain takes. Gaps, lags, several nodes a step and many sequences only change which
elements are carried. Stages that look alike share a pattern, so a million steps have a handful of patterns.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesrun.backends.chains.links import Clock, Links, Numbering
from bayesrun.backends.chains.repeats import Repeats, Stages
from bayesrun.errors import Declined
from bayesrun.model.laws import Law
from bayesrun.native.kernels import Bytes, Ints, Ints32, helper, kernel, part
from bayesrun.native.tiering import tiering

# A pattern is a run of numbers that starts with these. A slot is a place among the elements that are carried in and
# then the stage's own values. Next come the term that defined each element carried in; for each row its term and the
# slots that it reads; the slots that are observed; and the slots that are carried out.
LENGTH, CARRIED, SLOTS, ROWS, OBSERVED, KEPT, HEADER = range(7)
# What is recorded of each term.
FIRST, BASE, READS, DEFINES, TERM = range(5)
_NEVER = 2**31 - 1
_FULL, _TOO_WIDE = -1, -2
_NEW_TIME, _NEW_PART = 1, 2
_FEW_ROWS = 8
_SHARED_SIZE, _SHARED_READERS, _SAMPLED_ROWS = 32, 8, 10_000
# The terms, the term of each row, what each row reads and defines, and the row that defines each element.
Graph: TypeAlias = tuple[Ints, Ints32, Ints32, Ints32]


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
        self.terms = _terms(links, numbering)

        def arrange(some: Sequence[Links]) -> tuple[Stages, Ints]:
            stages = self._arrange(some, laws, numbering, clock, batch, widest, apart)
            return stages, self.field(ROWS)[stages.patterns]

        repeats = None if clock else Repeats.of(links, numbering)
        stages = (repeats and repeats.stages(arrange)) or arrange(links)[0]
        self.order, self.patterns, self.parts, self.seen, self.places, self.counts = stages

    def _arrange(
        self,
        links: Sequence[Links],
        laws: Sequence[Law | None],
        numbering: Numbering,
        clock: Clock | None,
        batch: int,
        widest: int,
        apart: bool,
    ) -> Stages:
        terms, sizes = _terms(links, numbering), [term.reads.size + term.defines.size for term in links]
        kinds = np.repeat(np.arange(len(links), dtype=np.int32), [len(term.reads) for term in links])
        ids, owners = np.empty(sum(sizes), np.int32), np.full(numbering.size + 1, -1, np.int32)
        for (first, base, _, _), term, size in zip(terms.reshape(-1, TERM).tolist(), links, sizes, strict=True):
            np.concatenate(term, axis=1, out=ids[base : base + size].reshape(len(term.reads), -1))
            owners[term.defines] = np.arange(first, first + len(term.defines), dtype=np.int32)[:, None]
        held = np.zeros(numbering.size, np.uint8)
        shared = np.zeros(len(links), np.uint8) if apart or clock else _shared(links)
        if clock is None:
            times = np.zeros(len(kinds), np.int32)
        else:
            times = _earliest(links, laws)
            own = slice(start := numbering.starts[clock.variable], start + clock.variable.size)
            held[own] = 1
            _set_times(times, laws, terms[FIRST::TERM].tolist(), clock, owners[own])
        graph = terms, kinds, ids, owners
        order, breaks = _in_order(graph, shared, times, clock is not None)
        del times
        return self._divide(graph, order, breaks, held, batch, widest)

    def _divide(self, graph: Graph, order: Ints32, breaks: Bytes, held: Bytes, batch: int, widest: int) -> Stages:
        _, kinds, ids, _ = graph
        seen, places, last = (np.zeros(len(held), np.int32) for _ in range(3))
        patterns, parts = (np.empty(len(kinds) + 1, np.int32) for _ in range(2))
        room, count = 1 << 10, _FULL
        while count == _FULL:
            room *= 8
            self.pool, table = np.zeros(room, np.int32), np.full(room // 2, -1, np.int32)
            starts, front = np.full(room // HEADER + 1, -1, np.int32), np.empty(room, np.int32)
            work = last, np.empty(len(held), np.int32), front, table
            found = self.pool, starts, patterns, parts, seen, places
            operations = 12 * len(ids) + 20 * len(kinds)
            count = tiering.run(_stages, operations, *graph, order, breaks, held, *work, *found, batch, widest)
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


def _terms(links: Sequence[Links], numbering: Numbering) -> Ints:
    counts = np.array([len(term.reads) for term in links])
    widths = np.array([(term.reads.shape[1], term.defines.shape[1]) for term in links])
    sizes = widths.sum(axis=1) * counts
    if sizes.sum() + numbering.size >= _NEVER:
        raise Declined("it has too many elements")
    return np.column_stack([np.cumsum(counts) - counts, np.cumsum(sizes) - sizes, widths]).ravel()


def _shared(links: Sequence[Links]) -> Bytes:
    """The small terms that many rows read, such as a slope that all sequences share. They come first."""
    shared = np.zeros(len(links), np.uint8)
    small = [number for number, term in enumerate(links) if 0 < term.defines.size <= _SHARED_SIZE]
    reads = np.concatenate([term.reads[:_SAMPLED_ROWS] for term in links], axis=None)
    early = {-1}  # which is no element
    for number in small:
        own = links[number].defines[links[number].defines >= 0].tolist()
        popular = any(np.count_nonzero(reads == element) > _SHARED_READERS for element in own)
        if popular and early.issuperset(links[number].reads.ravel().tolist()):
            shared[number] = True
            early.update(own)
    return shared


def _earliest(links: Sequence[Links], laws: Sequence[Law | None]) -> Ints32:
    """Evidence is at time 0 until it is found to descend from the clock's variable. The rest has no time yet."""
    evidence = np.array([law is None or law.observed for law in laws], np.int32)
    return np.repeat(evidence - 1, [len(term.reads) for term in links])


def _set_times(times: Ints32, laws: Sequence[Law | None], firsts: list[int], clock: Clock, owners: Ints32) -> None:
    for first, law in zip(firsts, laws, strict=True):
        if law is not None and law.observed:
            if law not in clock.latest:
                raise Declined("the time of some evidence is not known")
            times[first : first + law.plate.size] = clock.latest[law] + 1
    np.maximum.at(times, owners[owners >= 0], clock.times[owners >= 0].astype(np.int32) + 1)


def _in_order(graph: Graph, shared: Bytes, times: Ints32, timed: bool) -> tuple[Ints32, Bytes]:
    """The rows by part and then time, parents first, and for each whether it starts a new time or a new part."""
    count = len(times)
    order, spare, leaders = (np.empty(count, np.int32) for _ in range(3))
    operations = 20 * (len(graph[2]) + count)
    if tiering.run(_sort, operations, *graph, order, spare, leaders):
        raise Declined("its elements depend on each other in a circle, or on one that has no distribution")
    tiering.run(_time, operations, *graph, shared, order, times, spare, leaders, int(timed))
    for keys in times, leaders:
        if (highest := int(keys.max())) > keys.min():
            tiering.run(_distribute, operations, order, keys, np.zeros(highest + 2, np.int32), spare)
            order, spare = spare, order
    breaks = np.zeros(count + 1, np.uint8)
    for kind, keys in (_NEW_TIME, times), (_NEW_PART, leaders):
        tiering.run(_mark, operations, order, keys, breaks, kind)
    return order, breaks


@helper
def _entries(terms: Ints, kinds: Ints32, node: int) -> tuple[int, int, int]:
    """Where a row's reads start among the ids, where its own values start, and where those end."""
    at = kinds[node] * TERM
    reads, defines = terms[at + READS], terms[at + DEFINES]
    start = terms[at + BASE] + (node - terms[at + FIRST]) * (reads + defines)
    return start, start + reads, start + reads + defines


@kernel
def _sort(terms: Ints, kinds: Ints32, ids: Ints32, owners: Ints32, order: Ints32, stack: Ints32, tried: Ints32) -> int:
    """Parents first, by depth-first search. Returns 1 on meeting a cycle, or an element with no row."""
    for node in range(len(kinds)):
        tried[node] = -1
    count = 0
    for root in range(len(kinds)):
        depth = 0
        if tried[root] < 0:
            stack[0], tried[root], depth = root, 0, 1
        while depth:
            node = stack[depth - 1]
            start, own, _ = _entries(terms, kinds, node)
            if start + tried[node] == own:
                order[count], tried[node] = node, _NEVER
                count, depth = count + 1, depth - 1
                continue
            read = ids[start + tried[node]]
            tried[node] += 1
            if read >= 0 and (owners[read] < 0 or tried[owners[read]] != _NEVER):
                if owners[read] < 0 or tried[owners[read]] >= 0:
                    return 1
                stack[depth], tried[owners[read]] = owners[read], 0
                depth += 1
    return 0


@helper
def _leader(leaders: Ints32, node: int) -> int:
    while leaders[node] != node:
        leaders[node] = leaders[leaders[node]]
        node = leaders[node]
    return node


@kernel
def _time(
    terms: Ints,
    kinds: Ints32,
    ids: Ints32,
    owners: Ints32,
    shared: Bytes,
    order: Ints32,
    times: Ints32,
    needed: Ints32,
    leaders: Ints32,
    timed: int,
) -> int:
    """A row that nothing reads comes as soon as it can, and any other just in time, unless a clock has placed it."""
    for node in order:
        start, own, _ = _entries(terms, kinds, node)
        leaders[node], needed[node] = node, _NEVER
        for read in part(ids, start, own):
            if read >= 0 and not shared[kinds[owners[read]]]:
                times[node] = (
                    max(times[node], times[owners[read]] + 1 - timed)
                    if times[owners[read]] > 0 or not timed
                    else times[node]
                )
                first, second = _leader(leaders, node), _leader(leaders, owners[read])
                leaders[max(first, second)] = min(first, second)
    for at in range(len(order) - 1, -1, -1):
        node = order[at]
        if needed[node] != _NEVER and (times[node] < 0 or not timed):
            times[node] = needed[node]
        start, own, _ = _entries(terms, kinds, node)
        for read in part(ids, start, own):
            if read >= 0:
                needed[owners[read]] = min(needed[owners[read]], times[node] - 1 + timed)
    for node in order:
        times[node] = 0 if shared[kinds[node]] else times[node] + (needed[node] != _NEVER or timed != 0)
        needed[node] = 0 if shared[kinds[node]] else _leader(leaders, node) + 1
    for node in order:
        leaders[node] = needed[node]
    return 0


@kernel
def _distribute(order: Ints32, keys: Ints32, starts: Ints32, sorted_: Ints32) -> int:
    """A stable counting sort."""
    for key in keys:
        starts[key + 1] += 1
    for key in range(1, len(starts)):
        starts[key] += starts[key - 1]
    for node in order:
        sorted_[starts[keys[node]]] = node
        starts[keys[node]] += 1
    return 0


@kernel
def _mark(order: Ints32, keys: Ints32, breaks: Bytes, kind: int) -> int:
    for at in range(1, len(order)):
        if keys[order[at]] != keys[order[at - 1]]:
            breaks[at] = kind
    return 0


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
def _stages(
    terms: Ints,
    kinds: Ints32,
    ids: Ints32,
    owners: Ints32,
    order: Ints32,
    breaks: Bytes,
    held: Bytes,
    last: Ints32,
    slots: Ints32,
    front: Ints32,
    table: Ints32,
    pool: Ints32,
    starts: Ints32,
    patterns: Ints32,
    parts: Ints32,
    seen: Ints32,
    places: Ints32,
    batch: int,
    widest: int,
) -> int:
    """Cut the rows into stages, and return their number. `front` lists the element in each slot."""
    for at in range(len(order)):
        start, own, _ = _entries(terms, kinds, order[at])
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
        parts[stage] = parts[stage - 1] + (breaks[at] == _NEW_PART) if stage else 0
        for slot in range(carried):
            pool[top + HEADER + slot] = kinds[owners[front[slot]]]
        room = max(batch, carried) if batch > 1 else 1
        while at < len(order) and (at == begin or not breaks[at]) and at - begin < room + _FEW_ROWS:
            start, own, stop = _entries(terms, kinds, order[at])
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
