"""Put the rows of some laws in order: by independent part, then by time, and with parents first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.backends.chains.links import Clock, Links, Numbering
from bayesrun.errors import Declined
from bayesrun.model.laws import Law
from bayesrun.native.kernels import Bytes, Ints, Ints32, helper, kernel, part
from bayesrun.native.tiering import tiering

# What is recorded of each term.
FIRST, BASE, READS, DEFINES, TERM = range(5)
NEW_TIME, NEW_PART = 1, 2
_NEVER = 2**31 - 1
_SHARED_SIZE, _SHARED_READERS, _SAMPLED_ROWS = 32, 8, 10_000


class Graph(NamedTuple):
    """The terms, the term of each row, what each row reads and defines, and the row that defines each element."""

    terms: Ints
    kinds: Ints32
    ids: Ints32
    owners: Ints32


def graph_of(links: Sequence[Links], numbering: Numbering) -> Graph:
    terms, sizes = terms_of(links, numbering), [term.reads.size + term.defines.size for term in links]
    kinds = np.repeat(np.arange(len(links), dtype=np.int32), [len(term.reads) for term in links])
    ids, owners = np.empty(sum(sizes), np.int32), np.full(numbering.size + 1, -1, np.int32)
    for (first, base, _, _), term, size in zip(terms.reshape(-1, TERM).tolist(), links, sizes, strict=True):
        np.concatenate(term, axis=1, out=ids[base : base + size].reshape(len(term.reads), -1))
        owners[term.defines] = np.arange(first, first + len(term.defines), dtype=np.int32)[:, None]
    return Graph(terms, kinds, ids, owners)


def terms_of(links: Sequence[Links], numbering: Numbering) -> Ints:
    counts = np.array([len(term.reads) for term in links])
    widths = np.array([(term.reads.shape[1], term.defines.shape[1]) for term in links])
    sizes = widths.sum(axis=1) * counts
    if sizes.sum() + numbering.size >= _NEVER:
        raise Declined("it has too many elements")
    return np.column_stack([np.cumsum(counts) - counts, np.cumsum(sizes) - sizes, widths]).ravel()


def shared_terms(links: Sequence[Links]) -> Bytes:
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


def times_by(clock: Clock, laws: Sequence[Law | None], graph: Graph, elements: slice) -> Ints32:
    """Those of the evidence, and of the rows that define the clock's `elements`. The rest have no time yet."""
    times = np.array([law is None or law.observed for law in laws], np.int32)[graph.kinds] - 1
    for first, law in zip(graph.terms[FIRST::TERM].tolist(), laws, strict=True):
        if law is not None and law.observed:
            if law not in clock.latest:
                raise Declined("the time of some evidence is not known")
            times[first : first + law.plate.size] = clock.latest[law] + 1
    owners = graph.owners[elements]
    np.maximum.at(times, owners[owners >= 0], clock.times[owners >= 0].astype(np.int32) + 1)
    return times


def in_order(graph: Graph, shared: Bytes, given: Ints32 | None) -> tuple[Ints32, Bytes]:
    """The rows, and for each whether it starts a new time or a new part. Some times may be `given`."""
    count = len(graph.kinds)
    order, spare, parts = (np.empty(count, np.int32) for _ in range(3))
    times, operations = np.zeros(count, np.int32) if given is None else given, 20 * (len(graph.ids) + count)
    if tiering.run(_sort, operations, graph, order, spare, parts):
        raise Declined("its elements depend on each other in a circle, or on one that has no distribution")
    tiering.run(_time, operations, graph, shared, order, times, spare, parts, int(given is not None))
    # The search leaves a few long runs that are in order, which this sort merges.
    order = order[np.argsort(((parts.astype(np.int64) << 32) + times)[order], kind="stable")]
    breaks = np.zeros(count + 1, np.uint8)
    for kind, keys in (NEW_TIME, times[order]), (NEW_PART, parts[order]):
        breaks[1:-1][keys[1:] != keys[:-1]] = kind
    return order, breaks


@helper
def entries(graph: Graph, node: int) -> tuple[int, int, int]:
    """Where a row's reads start among the ids, where its own values start, and where those end."""
    terms, at = graph.terms, graph.kinds[node] * TERM
    reads, defines = terms[at + READS], terms[at + DEFINES]
    start = terms[at + BASE] + (node - terms[at + FIRST]) * (reads + defines)
    return start, start + reads, start + reads + defines


@kernel
def _sort(graph: Graph, order: Ints32, stack: Ints32, tried: Ints32) -> int:
    """Parents first, by depth-first search. Returns 1 on meeting a cycle, or an element with no row."""
    _, kinds, ids, owners = graph
    for node in range(len(kinds)):
        tried[node] = -1
    count = 0
    for root in range(len(kinds)):
        depth = 0
        if tried[root] < 0:
            stack[0], tried[root], depth = root, 0, 1
        while depth:
            node = stack[depth - 1]
            start, own, _ = entries(graph, node)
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
    graph: Graph, shared: Bytes, order: Ints32, times: Ints32, needed: Ints32, leaders: Ints32, timed: int
) -> int:
    """A row that nothing reads comes as soon as it can, and any other just in time, unless a clock has placed it."""
    _, kinds, ids, owners = graph
    for node in order:
        start, own, _ = entries(graph, node)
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
        start, own, _ = entries(graph, node)
        for read in part(ids, start, own):
            if read >= 0:
                needed[owners[read]] = min(needed[owners[read]], times[node] - 1 + timed)
    for node in order:
        times[node] = 0 if shared[kinds[node]] else times[node] + (needed[node] != _NEVER or timed != 0)
        needed[node] = 0 if shared[kinds[node]] else _leader(leaders, node) + 1
    for node in order:
        leaders[node] = needed[node]
    return 0
