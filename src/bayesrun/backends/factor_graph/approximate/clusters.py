"""Belief propagation between clusters of variables, in logs (Lauritzen and Spiegelhalter, 1988).

The product of the clusters over the product of the separators never changes: a pass only moves weight between them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.backends.factor_graph.approximate.conditioning import Contradiction
from bayesrun.backends.factor_graph.approximate.tables import Assembler, finite_range, strides
from bayesrun.backends.factor_graph.potentials import Table
from bayesrun.native.kernels import Floats, Ints, helper, kernel

_IMPOSSIBLE = -1.0


class Edge(NamedTuple):
    """Two clusters, by number, and the variables about which they exchange messages."""

    source: int
    target: int
    scope: tuple[int, ...]


class Clusters:
    """`beliefs` and `separators` are views of `values`, which sweeps update in place."""

    def __init__(self, sizes: Sequence[int], clusters: Sequence[Table], edges: Sequence[Edge]) -> None:
        tables = [*clusters, *(Table(scope, np.zeros([sizes[v] for v in scope])) for _, _, scope in edges)]
        assembler, passes = Assembler(sizes), []
        starts = [assembler.store(table) for _, table in tables]
        for at, edge in enumerate(edges, len(clusters)):
            steps, ends = strides(sizes, edge.scope), []
            for cluster in edge.source, edge.target:
                ends.append(len(assembler.code))
                assembler.code += starts[cluster], len(clusters[cluster].scope)
                for variable in reversed(clusters[cluster].scope):
                    assembler.code += sizes[variable], steps.get(variable, 0)
            passes.append((*ends, starts[at], tables[at].values.size))
        code, self.values = assembler.finish()
        views = [
            Table(scope, self.values[start : start + table.size].reshape(table.shape))
            for start, (scope, table) in zip(starts, tables, strict=True)
        ]
        self.beliefs, self.separators = views[: len(clusters)], views[len(clusters) :]

        # No possible state lies deeper than this, and messages that sink for ever would lose their digits.
        depth = 100 + sum(high - low + math.log(t.size) for _, t in clusters for low, high in [finite_range(t)])
        forward = np.array(passes, dtype=np.int64).reshape(-1, 4)
        widest = max((table.size for _, table in tables), default=0)
        self._forward, self._backward = forward.ravel(), forward[::-1, [1, 0, 2, 3]].ravel()
        scratch = np.empty(widest, dtype=np.int64), np.empty(widest), np.empty(widest)
        self._pass = _pass.bind(code, self.values, *scratch, depth)

    def sweep(self, step: float = 1.0) -> float:
        """Pass along every edge in order, then back. Gives the largest change in a probability, before damping."""
        changes = self._pass(self._forward, step), self._pass(self._backward, step)
        if _IMPOSSIBLE in changes:
            raise Contradiction
        return max(changes)


@kernel
def _pass(
    code: Ints, values: Floats, places: Ints, fresh: Floats, sums: Floats, depth: float, passes: Ints, step: float
) -> float:
    """Each pass is four numbers: where its two clusters are described, and its separator's start and size."""
    change = 0.0
    for at in range(0, len(passes), 4):
        separator, size = values[passes[at + 2] :], passes[at + 3]
        source = values[code[passes[at]] :]
        entries = _project(code, passes[at], places)
        top, total = -1e300, 0.0
        for place in range(size):
            fresh[place], sums[place] = -1e300, 0.0
        for entry in range(entries):
            fresh[places[entry]] = max(fresh[places[entry]], source[entry])
            top = max(top, source[entry])
        for entry in range(entries):
            sums[places[entry]] += math.exp(source[entry] - fresh[places[entry]])
        for place in range(size):
            total += sums[place] * math.exp(fresh[place] - top)
        if total == 0:
            return _IMPOSSIBLE
        for place in range(size):
            old = separator[place]
            if sums[place] > 0 and old > -math.inf:
                new = max(fresh[place] - top + math.log(sums[place] / total), -depth)
                change = max(change, abs(math.exp(new) - math.exp(old)))
                fresh[place] = step * (new - old)
            else:
                change = max(change, math.exp(old))
                fresh[place] = -math.inf
            separator[place] += fresh[place]
        target = values[code[passes[at + 1]] :]
        for entry in range(_project(code, passes[at + 1], places)):
            target[entry] += fresh[places[entry]]
    return change


@helper
def _project(code: Ints, at: int, places: Ints) -> int:
    """Put the separator's place for each of a cluster's entries into `places`, and count them."""
    places[0], count = 0, 1
    for axis in range(at + 2, at + 2 + 2 * code[at + 1], 2):
        for entry in range(count, count * code[axis]):
            places[entry] = places[entry - count] + code[axis + 1]
        count *= code[axis]
    return count
