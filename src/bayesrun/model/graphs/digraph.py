"""A directed graph on numbered nodes, built from arrays, for plates and chains of any length."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bayesrun.algebra.graph import Positions

if TYPE_CHECKING:
    from bayesrun.native.kernels import Bytes, Ints32, Kernel

_WORTH_A_KERNEL = 50_000
_OPEN, _DONE = 1, 2


class Digraph:
    def __init__(self, size: int = 0) -> None:
        self.size = size
        self._children: list[Ints32] = [np.empty(0, np.int32)]
        self._parents: list[Ints32] = [np.empty(0, np.int32)]

    def add(self, count: int) -> NDArray[Any]:
        self.size += count
        return np.arange(self.size - count, self.size, dtype=np.int32)

    def connect(self, children: Positions, rows: Positions | slice | None, parents: Positions) -> None:
        """Make `parents[k]` a parent of `children[rows[k]]`, or with no rows, all of all."""
        if rows is None:
            if min(len(children), len(parents)) > 1:
                hub = self.add(1)  # keeps the arcs linear in number
                self.connect(hub, None, parents)
                parents = hub
            children, parents = np.repeat(children, len(parents)), np.tile(parents, len(children))
        self._children.append((children if rows is None else children[rows]).astype(np.int32))
        self._parents.append(parents.astype(np.int32))

    @cached_property
    def _arcs(self) -> tuple[Ints32, Ints32]:
        """Each node's parents, end to end, after where they start."""
        children, parents = np.concatenate(self._children), np.concatenate(self._parents)
        starts = np.zeros(self.size + 1, np.int32)
        np.cumsum(np.bincount(children, minlength=self.size), out=starts[1:])
        in_order = (children[1:] >= children[:-1]).all()
        return starts, parents if in_order else parents[np.argsort(children, kind="stable")]

    def parents(self, node: int) -> list[int]:
        starts, parents = self._arcs
        found: list[int] = parents[starts[node] : starts[node + 1]].tolist()
        return found

    def _run(self, loop: Callable[..., int], *arrays: NDArray[Any]) -> int:
        if (steps := self.size + len(self._arcs[1])) < _WORTH_A_KERNEL:
            return loop(*(array.data for array in (*self._arcs, *arrays)))
        from bayesrun.native.tiering import tiering

        return int(tiering.run(_kernel(loop), 3 * steps, *self._arcs, *arrays))

    def ancestry(self, roots: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The roots and their ancestors."""
        reached, pending, found = roots.astype(np.uint8), np.empty(self.size + 1, np.int32), np.flatnonzero(roots)
        pending[: len(found)], pending[len(found)] = found, -1
        self._run(_reach, reached, pending)
        return reached.view(np.bool_)

    def highest_above(self, marks: Positions) -> Positions:
        """For each node, the highest mark on any of its ancestors, or -1."""
        above = np.full(self.size, -1, np.int32)
        self._run(_highest, self.order()[0], marks.astype(np.int32), above)
        return above.astype(np.intp)

    def order(self) -> tuple[Ints32, list[int]]:
        """The nodes with parents first, as far as cycles allow, and one cycle (along its arcs) if there is any."""
        if (np.concatenate(self._parents) < np.concatenate(self._children)).all():
            return np.arange(self.size, dtype=np.int32), []
        order, path, cycle = (np.empty(self.size, np.int32) for _ in range(3))
        length = self._run(_search, self._arcs[0][:-1].copy(), np.zeros(self.size, np.uint8), path, order, cycle)
        return order, cycle[:length].tolist()


@cache
def _kernel(loop: Callable[..., int]) -> Kernel[..., int]:
    from bayesrun.native.kernels import kernel

    return kernel(loop)


def _reach(starts: Ints32, parents: Ints32, reached: Bytes, pending: Ints32) -> int:
    count = 0
    while pending[count] >= 0:
        count += 1
    while count:
        count -= 1
        node = pending[count]
        for arc in range(starts[node], starts[node + 1]):
            if not reached[parents[arc]]:
                reached[parents[arc]], pending[count] = 1, parents[arc]
                count += 1
    return 0


def _highest(starts: Ints32, parents: Ints32, order: Ints32, marks: Ints32, above: Ints32) -> int:
    for node in order:
        for arc in range(starts[node], starts[node + 1]):
            above[node] = max(above[node], above[parents[arc]], marks[parents[arc]])
    return 0


def _search(
    starts: Ints32, parents: Ints32, following: Ints32, marks: Bytes, path: Ints32, order: Ints32, cycle: Ints32
) -> int:
    """Depth first. Returns the length of the first cycle that it meets."""
    count = length = 0
    for root in range(len(order)):
        depth = 0
        if marks[root] == 0:
            path[0], marks[root], depth = root, _OPEN, 1
        while depth:
            node = path[depth - 1]
            if following[node] == starts[node + 1]:
                order[count], marks[node] = node, _DONE
                count, depth = count + 1, depth - 1
                continue
            parent = parents[following[node]]
            following[node] += 1
            if marks[parent] == 0:
                path[depth], marks[parent] = parent, _OPEN
                depth += 1
            elif marks[parent] == _OPEN and not length:
                cycle[0], length = parent, 1
                while path[depth - length] != parent:
                    cycle[length] = path[depth - length]
                    length += 1
    return length
