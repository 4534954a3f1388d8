"""Conditional independence read from a graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from itertools import combinations, pairwise
from typing import TypeVar

from bayesrun.model.graphs.structure import Structure

T = TypeVar("T")
Arcs = Mapping[str, Collection[str]]
_IN, _OUT = 0, 1
_Half = tuple[str, int]
_Spare = dict[_Half, dict[_Half, int]]


def reachable(arcs: Mapping[T, Collection[T]], starts: Iterable[T]) -> set[T]:
    """What can be reached in one step or more."""
    found: set[T] = set()
    pending = list(starts)
    for node in pending:
        new = [other for other in arcs[node] if other not in found]
        found.update(new)
        pending += new
    return found


def _search(
    starts: list[T], onward: Callable[[T], Iterable[T]], is_goal: Callable[[T], bool]
) -> tuple[list[T], list[T]]:
    """Breadth first, until a goal is reached: what was seen, and the shortest path to that goal if there is one."""
    before: dict[T, T | None] = dict.fromkeys(starts)
    seen = list(before)
    for at in seen:
        if is_goal(at):
            path = [at]
            while (earlier := before[path[-1]]) is not None:
                path.append(earlier)
            return seen, path[::-1]
        seen += (new := [to for to in onward(at) if to not in before])
        before.update(dict.fromkeys(new, at))
    return seen, []


def open_path(
    graph: Structure,
    sources: Sequence[str],
    sinks: Collection[str],
    given: Collection[str],
    hinted: Iterable[str] = (),
    closed: Collection[tuple[str, str]] = (),
) -> list[str] | None:
    """Bayes ball (Shachter, 1998): a shortest active path, as nodes and the arrows between them.

    An undirected edge acts as a common child that is observed. `hinted` nodes have evidence that leaves them
    uncertain, and the ball does not take the `closed` steps.
    """
    given = set(given)
    opening = given.union(hinted, (name for name, others in graph.neighbours.items() if others))
    opening |= reachable(graph.parents, opening)

    def moves(ball: tuple[str, str]) -> list[tuple[str, str]]:
        """The ball is at a node, which it reached by an arrow."""
        (node, arrow), found = ball, []
        if node not in given:
            found += [(child, "->") for child in graph.children[node]]
            found += [(other, "--") for other in graph.neighbours[node]]
        if (node in opening) if arrow == "->" else (node not in given):
            found += [(parent, "<-") for parent in graph.parents[node]]
        return sorted(move for move in found if (node, move[0]) not in closed)

    starts = [(source, "<-") for source in sources if source not in given]
    _, path = _search(starts, moves, lambda ball: ball[0] in sinks and ball[0] not in given)
    return [part for node, arrow in path for part in (arrow, node)][1:] or None


def boundary(graph: Structure, node: str, earlier: Sequence[str]) -> list[str]:
    """The fewest of `earlier` that make a node independent of the rest of them."""
    links = _moral(graph.parents, graph.neighbours, {node, *earlier})
    stops = set(earlier)
    found = reachable({name: () if name in stops else own for name, own in links.items()}, [node])
    return [other for other in earlier if other in found]


def _moral(parents: Arcs, neighbours: Arcs, nodes: set[str]) -> dict[str, set[str]]:
    """The undirected graph on some nodes' ancestry in which separation is d-separation (Lauritzen et al., 1990)."""
    nodes = nodes | {name for name, others in neighbours.items() if others}
    nodes |= reachable(parents, nodes)
    links = {node: set(neighbours[node]) for node in nodes}
    for node in nodes:
        for first, second in combinations((node, *parents[node]), 2):
            links[first].add(second)
            links[second].add(first)
    return links


def back_door_set(graph: Structure, causes: Sequence[str], effects: Sequence[str]) -> list[str] | None:
    """Of the smallest sets that meet Pearl's back-door criterion, the first in sorted order."""
    ends = {*causes, *effects}
    parents = {node: set(own) - set(causes) for node, own in graph.parents.items()}
    links = _moral(parents, graph.neighbours, ends)
    allowed = links.keys() - ends - reachable(graph.children, causes)
    spare = _after_greatest_flow(links, causes, effects, allowed)
    if spare is None:
        return None
    # The smallest cuts are the sets of halves that no spare capacity leaves (Picard and Queyranne, 1980).
    inside = set(_spread(spare, [(cause, _OUT) for cause in causes], (), ())[0])
    outside, chosen = {(effect, _IN) for effect in effects}, []
    for node in sorted(allowed):
        barred = outside | {(node, _OUT)}
        more, _ = _spread(spare, [(node, _IN)], inside, barred)
        if (node, _OUT) not in inside and barred.isdisjoint(more):
            inside.update(more)
            outside = barred
            chosen.append(node)
    return chosen


def _after_greatest_flow(links: Arcs, sources: Sequence[str], sinks: Sequence[str], allowed: set[str]) -> _Spare | None:
    """Each node is split in two, and an `allowed` one carries one unit. None if no set of them stops the flow."""
    plenty, ends = len(allowed) + 1, {(sink, _IN) for sink in sinks}
    spare: _Spare = {}
    for node in links:
        spare[node, _IN] = {(node, _OUT): 1 if node in allowed else plenty}
        spare[node, _OUT] = {(other, _IN): plenty for other in links[node]}
    for _ in range(plenty):
        _, path = _spread(spare, [(source, _OUT) for source in sources], (), ends)
        if not path:
            return spare
        for tail, head in pairwise(path):
            spare[tail][head] -= 1
            spare[head][tail] = spare[head].get(tail, 0) + 1
    return None


def _spread(
    spare: _Spare, starts: list[_Half], skipped: Container[_Half], goals: Container[_Half]
) -> tuple[list[_Half], list[_Half]]:
    """A search along spare capacity."""
    return _search(
        starts, lambda at: [to for to, room in spare[at].items() if room and to not in skipped], goals.__contains__
    )
