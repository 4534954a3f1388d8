"""Running sums of weights, for every entry of the tables that were asked for."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from bayesrun.backends.factor_graph.approximate.sequential import locate
from bayesrun.backends.factor_graph.approximate.tables import Assembler
from bayesrun.backends.factor_graph.potentials import extent
from bayesrun.native.kernels import Floats, Ints, Ints32, kernel


class Layout:
    """The entries of each group's table, end to end."""

    def __init__(self, sizes: Sequence[int], groups: Sequence[tuple[int, ...]]) -> None:
        assembler = Assembler(sizes)
        self.groups, self.length = groups, 0
        for group in groups:
            assembler.lookup(self.length, group)
            self.length += extent(sizes, group)
        self.code = assembler.finish()[0]
        if groups:  # here rather than on a worker thread, where Ctrl-C would wait for the compiler
            _count.load()


class Tally:
    """Weights are in units of the heaviest so far, whose log is `top`."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.draws, self.top = layout, 0, -math.inf
        self.powers = np.zeros(3)  # the sums of the weights, their squares and their fourth powers
        self.entries = np.zeros((layout.length, 2))  # the first two of those, for each entry

    @property
    def total(self) -> float:
        return float(self.powers[0])

    @property
    def effective(self) -> float:
        """Kish's effective sample size."""
        return float(self.powers[0] ** 2 / self.powers[1]) if self.total else 0.0

    @property
    def shares(self) -> Floats:
        return np.minimum(self.entries[:, 0] / self.total, 1)

    def add(self, states: Ints32, log_weights: Floats) -> None:
        self.draws += len(log_weights)
        if (top := float(log_weights.max())) > -math.inf:
            self._raise_unit(top)
            weights, rows = np.exp(log_weights - self.top), np.empty(len(log_weights), dtype=np.int64)
            _count(self.layout.code, states.ravel(), weights, rows, self.powers, self.entries.ravel())

    def absorb(self, other: Tally) -> None:
        self.draws += other.draws
        if other.total:
            self._raise_unit(other.top)
            other._raise_unit(self.top)
            self.powers += other.powers
            self.entries += other.entries

    def _raise_unit(self, top: float) -> None:
        if top > self.top:
            scales = math.exp(self.top - top) ** np.array([1, 2, 4])
            self.powers *= scales
            self.entries *= scales[:2]
            self.top = top


@kernel
def _count(code: Ints, states: Ints32, weights: Floats, rows: Ints, powers: Floats, entries: Floats) -> int:
    first = second = fourth = 0.0
    for weight in weights:
        first, second, fourth = first + weight, second + weight**2, fourth + weight**4
    powers[0], powers[1], powers[2] = powers[0] + first, powers[1] + second, powers[2] + fourth
    at = 0
    while at < len(code):
        at = locate(code, at, states, rows)
        for draw in range(len(rows)):
            place, weight = 2 * rows[draw], weights[draw]
            entries[np.uint64(place)] += weight
            entries[np.uint64(place + 1)] += weight * weight
    return 0
