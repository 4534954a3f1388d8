"""Second stage: a greedy elimination order (Kjærulff, 1990), with scores kept up to date edge by edge.

No step walks the neighbours of a hub on behalf of a leaf, so stars and chains take near-linear time.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from bayesrun.backends.factor_graph.elimination.program import FREE, KEPT, LEAVES, SUMMED, WIDTH, Program, shape_of
from bayesrun.native.kernels import Floats, Ints, helper, kernel

NO_ROOM = -1.0
# A sweep takes variables as a front reaches them. It finds the narrow way through grids, which the greedy ones miss.
_WEIGHTED_FILL, FILL, _CLIQUE_SIZE, SWEEP, _HEURISTICS = range(5)
_UNREACHED, _TOO_WIDE = 1e9, 1e10
EDGES, _SLOTS, _QUEUED, _DIRTY = range(4)  # places in `tally`
_GONE = -1  # the degree of a variable that has been eliminated


class _Graph(NamedTuple):
    """An edge is a key in the hash table `edges`, and a link in the list of neighbours of each end."""

    tally: Ints
    edges: Ints
    first_link: Ints
    next_link: Ints
    link_target: Ints
    degree: Ints
    weight: Floats
    around: Floats  # the total weight of the neighbours
    fill: Floats  # the total weight of the pairs of neighbours that are not joined
    log_size: Floats
    log_clique: Floats
    reached: Floats  # when a variable was first in a clique that needed filling
    is_dirty: Ints
    dirty: Ints  # the variables whose scores have changed
    clique: Ints


class _Heap(NamedTuple):
    items: Ints
    place: Ints
    key: Floats


@kernel
def order_variables(
    program: Program,
    graph: _Graph,
    heap: _Heap,
    role: Ints,
    free: Ints,
    order: Ints,
    candidate: Ints,
    slots: int,
    attempt: int,
    bound: float,
    log_limit: float,
) -> float:
    """The total size of the cliques of one greedy order, which is written to `order` if that is less than `bound`.

    Attempts take the heuristics in turn, and all but the first of each perturb the scores. `slots` is a power
    of two, and the result is NO_ROOM if the edges come to more than half of it. A variable whose clique would
    pass the limit waits for all others of its stage, and then goes without joining its neighbours.
    """
    variables, tally = free[: program.facts[FREE]], graph.tally
    if not _lay_out(program, graph, variables, slots, attempt % _HEURISTICS == _WEIGHTED_FILL):
        return NO_ROOM
    cost, kept = 1.0, 0
    for variable in variables:
        heap.place[variable] = -1
        if role[variable] == KEPT:
            cost, kept = cost * program.counts[variable], kept + 1
    width, stage = kept, SUMMED
    for done in range(len(variables) - kept):
        while not tally[_QUEUED]:
            for variable in variables:
                if role[variable] == stage:
                    heap.items[tally[_QUEUED]], heap.place[variable] = variable, tally[_QUEUED]
                    tally[_QUEUED] += 1
                    heap.key[variable] = _score(graph, variable, attempt, log_limit)
                    _sift(heap, variable, tally[_QUEUED])
            stage += 1
        pivot = heap.items[0]
        tally[_QUEUED] -= 1
        heap.place[heap.items[tally[_QUEUED]]] = 0
        _sift(heap, heap.items[tally[_QUEUED]], tally[_QUEUED])
        heap.place[pivot], candidate[done] = -1, pivot
        cost += math.exp(min(graph.log_clique[pivot], 600.0))
        if cost >= bound:
            return cost
        width = max(width, graph.degree[pivot] + 1)
        if not _eliminate(graph, pivot, done + 1, graph.log_clique[pivot] <= log_limit):
            return NO_ROOM
        for variable in graph.dirty[: tally[_DIRTY]]:
            graph.is_dirty[variable] = 0
            if heap.place[variable] >= 0:
                heap.key[variable] = _score(graph, variable, attempt, log_limit)
                _sift(heap, variable, tally[_QUEUED])
        tally[_DIRTY] = 0
    if cost < bound:
        program.facts[WIDTH] = width
        for at in range(len(variables) - kept):
            order[at] = candidate[at]
        for variable in variables:
            if role[variable] == KEPT:
                order[len(variables) - kept] = variable
                kept -= 1
    return cost


@helper
def _lay_out(program: Program, graph: _Graph, variables: Ints, slots: int, weighted: bool) -> bool:
    """Join the variables that share a leaf. False if there is no room for the edges."""
    graph.tally[EDGES] = graph.tally[_DIRTY] = graph.tally[_QUEUED] = 0
    graph.tally[_SLOTS] = slots
    for slot in range(slots):
        graph.edges[slot] = -1
    for variable in variables:
        graph.first_link[variable], graph.degree[variable], graph.is_dirty[variable] = -1, 0, 0
        graph.weight[variable] = program.counts[variable] if weighted else 1
        graph.around[variable], graph.fill[variable], graph.reached[variable] = 0.0, 0.0, _UNREACHED
        graph.log_size[variable] = graph.log_clique[variable] = math.log(program.counts[variable])
    for leaf in range(1, program.facts[LEAVES] + 1):  # noqa: SIM110
        if not _join_all(graph, shape_of(program, leaf).axes):
            return False
    return True


@helper
def _score(graph: _Graph, variable: int, attempt: int, log_limit: float) -> float:
    if graph.log_clique[variable] > log_limit:
        return float(_TOO_WIDE + graph.degree[variable] + 1e-3 * graph.log_clique[variable])
    noise = 0.0
    if attempt >= _HEURISTICS:
        mixed = (variable * 40503 + attempt * 9176) % 65521
        noise = (mixed * mixed % 65521 * (mixed + attempt) % 1021) / 1021
    if attempt % _HEURISTICS == SWEEP and graph.fill[variable] > 0:
        return float(graph.reached[variable] + 1 + 1e-2 * (graph.log_clique[variable] + noise))
    if attempt % _HEURISTICS == _CLIQUE_SIZE and graph.fill[variable] > 0:
        return float(graph.log_clique[variable] + 1 + noise)
    return float(graph.fill[variable] * (1 + 0.5 * noise) + 1e-3 * (graph.log_clique[variable] + noise))


@helper
def _eliminate(graph: _Graph, pivot: int, time: int, joining: bool) -> bool:
    link, size, clique = graph.first_link[pivot], 0, graph.clique
    while link >= 0:
        if graph.degree[graph.link_target[link]] != _GONE:
            clique[size] = graph.link_target[link]
            size += 1
        link = graph.next_link[link]
    if joining and graph.fill[pivot] > 0:
        for neighbour in clique[:size]:
            graph.reached[neighbour] = min(graph.reached[neighbour], time)
        if not _join_all(graph, clique[:size]):
            return False
    weight, family = graph.weight[pivot], graph.around[pivot] + graph.weight[pivot]
    for neighbour in clique[:size]:
        for other in clique[: 0 if joining else size]:
            if other != neighbour and graph.edges[_slot(graph, neighbour, other)] < 0:
                graph.fill[neighbour] -= weight * graph.weight[other]
        graph.fill[neighbour] -= weight * (graph.around[neighbour] + graph.weight[neighbour] - family)
        graph.around[neighbour] -= weight
        graph.log_clique[neighbour] -= graph.log_size[pivot]
        graph.degree[neighbour] -= 1
        _touch(graph, neighbour)
    graph.degree[pivot] = _GONE
    return True


@helper
def _join_all(graph: _Graph, variables: Ints) -> bool:
    """Add the missing edges among `variables`. False if there is no room for them."""
    for at in range(len(variables)):
        for other in variables[:at]:
            slot = _slot(graph, variables[at], other)
            if graph.edges[slot] < 0:
                if 2 * graph.tally[EDGES] + 4 > graph.tally[_SLOTS]:
                    return False
                _join(graph, variables[at], other, slot)
    return True


@helper
def _join(graph: _Graph, a: int, b: int, slot: int) -> None:
    if graph.degree[a] > graph.degree[b]:
        a, b = b, a
    shared, previous, link = 0.0, -1, graph.first_link[a]
    while link >= 0:
        neighbour, following = graph.link_target[link], graph.next_link[link]
        if graph.degree[neighbour] != _GONE:
            previous = link
            if graph.edges[_slot(graph, neighbour, b)] >= 0:
                shared += graph.weight[neighbour]
                graph.fill[neighbour] -= graph.weight[a] * graph.weight[b]
                _touch(graph, neighbour)
        elif previous >= 0:
            graph.next_link[previous] = following
        else:
            graph.first_link[a] = following
        link = following
    graph.edges[slot] = min(a, b) << 32 | max(a, b)
    for side in range(2):
        link = 2 * graph.tally[EDGES] + side
        graph.link_target[link], graph.next_link[link], graph.first_link[a] = b, graph.first_link[a], link
        graph.fill[a] += graph.weight[b] * (graph.around[a] - shared)
        graph.around[a] += graph.weight[b]
        graph.log_clique[a] += graph.log_size[b]
        graph.degree[a] += 1
        a, b = b, a
    graph.tally[EDGES] += 1


@helper
def _slot(graph: _Graph, a: int, b: int) -> int:
    """Where the edge is in the hash table, or else the empty place where it would go."""
    if a > b:
        a, b = b, a
    edges, key, mask = graph.edges, a << 32 | b, graph.tally[_SLOTS] - 1
    slot = ((a * 2654435761) ^ (b * 2246822519)) >> 11 & mask
    while edges[slot] >= 0 and edges[slot] != key:
        slot = (slot + 1) & mask
    return int(slot)


@helper
def _touch(graph: _Graph, variable: int) -> None:
    if not graph.is_dirty[variable]:
        graph.is_dirty[variable], graph.dirty[graph.tally[_DIRTY]] = 1, variable
        graph.tally[_DIRTY] += 1


@helper
def _sift(heap: _Heap, item: int, size: int) -> None:
    """Move `item` up or down from its place to where its key belongs."""
    items, place, key = heap
    at = place[item]
    while at and key[items[(at - 1) >> 1]] > key[item]:
        items[at] = items[(at - 1) >> 1]
        place[items[at]] = at
        at = (at - 1) >> 1
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and key[items[child + 1]] < key[items[child]]:
            child += 1
        if key[items[child]] >= key[item]:
            break
        items[at] = items[child]
        place[items[at]] = at
        at = child
    items[at], place[item] = item, at
