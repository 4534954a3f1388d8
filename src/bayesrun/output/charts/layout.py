"""A layered drawing of a graph (Sugiyama, Tagawa and Toda, 1981), in which a plate encloses only its own nodes.

Layers run down the page. A long edge has a waypoint in each layer that it passes, and a plate has two walls in each.
"""

from __future__ import annotations

from bisect import bisect_right, insort
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple, TypeAlias

from bayesrun.model.graphs.separation import reachable

Point: TypeAlias = tuple[float, float]

_GAP, _LANE, _PADDING = 12.0, 5.0, 10.0
# Long edges are kept straight, and walls firm, at the expense of the others.
_STRAIGHT, _FIRM = 8.0, 4.0
_MOST_MOVES = 60_000


class Layout(NamedTuple):
    """Each route runs from tail to head, and gives where it enters and leaves each layer."""

    centres: list[Point]
    routes: list[list[Point]]


def lay_out(
    sizes: Sequence[Point],
    edges: Sequence[tuple[int, int]],
    plates: Sequence[int | None],
    spacing: float,
    bundled: bool = False,
) -> Layout:
    """`plates` has the number of each node's plate. Edges earlier in the list are the last to be turned upwards.

    If `bundled`, the long edges that leave a node run together for as far as they can.
    """
    ranks = ranked(len(sizes), edges)
    drawing = _Layers([width for width, _ in sizes], ranks, list(plates))
    paths = [drawing.join(tail, head, tail if bundled else at) for at, (tail, head) in enumerate(edges)]
    drawing.order()
    xs = drawing.place()
    depths = [max((sizes[at][1] for at in layer if at < len(sizes)), default=0) for layer in drawing.layers]
    # Edges that travel far sideways need more room to be told apart.
    travels = (
        max((abs(xs[a] - xs[b]) for a in layer for b in drawing.below[a]), default=0) for layer in drawing.layers
    )
    gaps = [spacing + min(travel / 16, 2 * spacing) for travel in travels]
    tops = [0.0, *accumulate(map(sum, zip(depths, gaps, strict=True)))]
    routes = []
    for (tail, _), path in zip(edges, paths, strict=True):
        points = [(xs[at], tops[(rank := drawing.ranks[at])] + side * depths[rank]) for at in path for side in (0, 1)]
        routes.append(points[1:-1] if path[0] == tail else points[-2:0:-1])
    return Layout([(xs[at], tops[rank] + depths[rank] / 2) for at, rank in enumerate(ranks)], routes)


def ranked(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """A layer for each node, with no edge inside one, and edges short."""
    above, below = ({node: set[int]() for node in range(count)} for _ in range(2))
    for tail, head in edges:
        if below[head] and above[tail] and tail in reachable(below, [head]):
            tail, head = head, tail
        below[tail].add(head)
        above[head].add(tail)
    order, ranks = list(TopologicalSorter(above).static_order()), [0] * count
    for node in order:
        ranks[node] = max((ranks[parent] + 1 for parent in above[node]), default=0)
    for node in reversed(order):
        if below[node] and len(below[node]) >= len(above[node]):
            ranks[node] = min(ranks[child] for child in below[node]) - 1
    return ranks


class _Layers:
    """Items are the nodes, and after them the waypoints and walls, which have no width."""

    def __init__(self, widths: list[float], ranks: Sequence[int], plates: list[int | None]) -> None:
        self.widths, self.ranks, self.plates, self.nodes = widths, list(ranks), plates, len(widths)
        self.above, self.below = ([list[int]() for _ in widths] for _ in range(2))
        self.layers = [list[int]() for _ in range(max(ranks) + 1)]
        self._waypoints: dict[tuple[int, int, int | None], int] = {}
        self.members: dict[int, list[int]] = {}
        for node, plate in enumerate(plates):
            if plate is not None:
                self.members.setdefault(plate, []).append(node)
        self.walls: dict[int, int] = {}  # -1 on the left of its plate, and 1 on the right
        for plate, members in self.members.items():
            spanned = [ranks[node] for node in members]
            for rank in range(min(spanned), max(spanned) + 1):
                self.walls |= {self._add(rank, plate): side for side in (-1, 1)}

    def _add(self, rank: int, plate: int | None) -> int:
        self.widths.append(0.0)
        self.ranks.append(rank)
        self.plates.append(plate)
        self.above.append([])
        self.below.append([])
        return len(self.widths) - 1

    def join(self, tail: int, head: int, bundle: int) -> list[int]:
        """An edge's items from the top down. Edges of one bundle share their waypoints."""
        plate = self.plates[tail] if self.plates[tail] == self.plates[head] else None
        upper, lower = sorted((tail, head), key=self.ranks.__getitem__)
        path = [upper]
        for rank in range(self.ranks[upper] + 1, self.ranks[lower]):
            if (bundle, rank, plate) not in self._waypoints:
                self._waypoints[bundle, rank, plate] = self._add(rank, plate)
            path.append(self._waypoints[bundle, rank, plate])
        for first, second in pairwise([*path, lower]):
            if second not in self.below[first]:
                self.below[first].append(second)
                self.above[second].append(first)
        return [*path, lower]

    def _rounds(self, most: int) -> range:
        return range(max(4, min(most, _MOST_MOVES // len(self.widths))))

    def order(self) -> None:
        """Sort each layer by where its neighbours lie, down and up in turn, and keep what crosses least."""
        seen, pending = set[int](), list(reversed(range(len(self.widths))))
        while pending:
            if (item := pending.pop()) not in seen:
                seen.add(item)
                self.layers[self.ranks[item]].append(item)
                pending += reversed([*self.below[item], *self.above[item]])
        places = {item: (at + 0.5) / len(layer) for layer in self.layers for at, item in enumerate(layer)}
        tried = []
        for turn in self._rounds(16):
            across = {plate: fmean(places[node] for node in own) for plate, own in self.members.items()}
            side = self.below if turn % 2 else self.above
            for layer in self.layers[:: -1 if turn % 2 else 1]:
                keys = {item: fmean(places[other] for other in side[item] or [item]) for item in layer}
                layer[:] = self._sorted(keys, across)
                self._swap(layer, places)
                places |= {item: (at + 0.5) / len(layer) for at, item in enumerate(layer)}
            tried.append((self._crossings(places), turn, [list(layer) for layer in self.layers]))
        self.layers = min(tried)[2]

    def _sorted(self, keys: dict[int, float], across: dict[int, float]) -> list[int]:
        """Each plate stays together between its walls, and the plates keep one order in every layer."""
        inside: dict[int, list[int]] = {}
        blocks = []
        for item in sorted(keys, key=lambda item: (self.walls.get(item, 0), keys[item])):
            if (plate := self.plates[item]) is None:
                blocks.append((keys[item], [item]))
            else:
                inside.setdefault(plate, []).append(item)
        slots = sorted(fmean(keys[item] for item in own[1:-1] or own) for own in inside.values())
        blocks += zip(slots, map(inside.__getitem__, sorted(inside, key=lambda at: (across[at], at))), strict=True)
        return [item for _, block in sorted(blocks, key=lambda pair: pair[0]) for item in block]

    def _swap(self, layer: list[int], places: dict[int, float]) -> None:
        for at in range(len(layer) - 1):
            left, right = layer[at : at + 2]
            if self.plates[left] == self.plates[right] and left not in self.walls and right not in self.walls:
                pairs = (
                    (places[a], places[b]) for side in (self.above, self.below) for a in side[left] for b in side[right]
                )
                if sum((a > b) - (a < b) for a, b in pairs) > 0:
                    layer[at : at + 2] = right, left

    def _crossings(self, places: dict[int, float]) -> int:
        count = 0
        for layer in self.layers:
            ends: list[float] = []
            for item in layer:
                for end in sorted(places[other] for other in self.below[item]):
                    count += len(ends) - bisect_right(ends, end)
                    insort(ends, end)
        return count

    def _apart(self, left: int, right: int) -> float:
        if self.walls.get(left) == -1 or self.walls.get(right) == 1:
            gap = _PADDING
        else:
            gap = _LANE if all(item >= self.nodes and item not in self.walls for item in (left, right)) else _GAP
        return (self.widths[left] + self.widths[right]) / 2 + gap

    def place(self) -> list[float]:
        """Move each layer in turn as near to its neighbours as its order allows."""
        offsets = [[0.0, *accumulate(self._apart(*pair) for pair in pairwise(layer))] for layer in self.layers]
        xs = [0.0] * len(self.widths)
        for layer, own in zip(self.layers, offsets, strict=True):
            for item, offset in zip(layer, own, strict=False):
                xs[item] = offset - own[-1] / 2
        pulls = [
            [(other, _STRAIGHT if min(item, other) >= self.nodes else 1.0) for other in (*above, *below)]
            or [(item, 0.1)]
            for item, (above, below) in enumerate(zip(self.above, self.below, strict=True))
        ]
        weights = [_FIRM if item in self.walls else sum(w for _, w in own) for item, own in enumerate(pulls)]

        def wanted(item: int) -> float:
            if (side := self.walls.get(item)) and (plate := self.plates[item]) is not None:
                return side * max(side * xs[node] + self.widths[node] / 2 + _PADDING for node in self.members[plate])
            return sum(xs[other] * weight for other, weight in pulls[item]) / weights[item]

        for turn in self._rounds(40):
            for layer, own in list(zip(self.layers, offsets, strict=True))[:: -1 if turn % 2 else 1]:
                wishes = [(wanted(item) - offset, weights[item]) for item, offset in zip(layer, own, strict=False)]
                for item, offset, x in zip(layer, own, _increasing(wishes), strict=False):
                    xs[item] = x + offset
        return self._with_straight_walls(xs) if self.walls else xs

    def _with_straight_walls(self, xs: list[float]) -> list[float]:
        """Pushing everything right makes room, and so does pushing it left, and so the mean of the two does."""
        same = list(range(len(xs)))
        sides: dict[tuple[int | None, int], list[int]] = {}
        for wall, side in self.walls.items():
            sides.setdefault((self.plates[wall], side), []).append(wall)
        for walls in sides.values():
            xs[walls[0]] = fmean(xs[wall] for wall in walls)
            for wall in walls:
                same[wall] = walls[0]
        pushed = []
        for sign in 1, -1:
            before: dict[int, dict[int, float]] = {}
            for first, second in (pair for layer in self.layers for pair in pairwise(layer[::sign])):
                before.setdefault(same[second], {})[same[first]] = self._apart(*(first, second)[::sign])
            moved = [sign * x for x in xs]
            for item in TopologicalSorter(before).static_order():
                moved[item] = max([moved[item], *(moved[other] + gap for other, gap in before.get(item, {}).items())])
            pushed.append(moved)
        return [(pushed[0][item] - pushed[1][item]) / 2 for item in same]


def _increasing(wishes: Iterable[tuple[float, float]]) -> list[float]:
    """The nearest increasing sequence to some weighted values, by pooling violators. SciPy's is slow to import."""
    pools: list[tuple[float, float, int]] = []
    for value, weight in wishes:
        count = 1
        while pools and pools[-1][0] > value:
            earlier, its_weight, its_count = pools.pop()
            value = (earlier * its_weight + value * weight) / (its_weight + weight)
            weight, count = weight + its_weight, count + its_count
        pools.append((value, weight, count))
    return [value for value, _, count in pools for _ in range(count)]
