"""Tables of logs, in the form in which kernels read them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from bayesrun.backends.factor_graph.potentials import Table
from bayesrun.native.kernels import Floats, Ints


def memberships(variables: Iterable[int], factors: Sequence[Table]) -> dict[int, list[int]]:
    """The numbers of the factors that each variable is in."""
    around: dict[int, list[int]] = {variable: [] for variable in variables}
    for number, factor in enumerate(factors):
        for variable in factor.scope:
            around[variable].append(number)
    return around


def finite_range(table: Floats) -> tuple[float, float]:
    finite = table[table > -np.inf]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def floors(factors: Sequence[Table]) -> Floats:
    """For each entry of the tables, end to end, the least finite one of its table."""
    return np.repeat([finite_range(table)[0] for _, table in factors], [table.size for _, table in factors])


def strides(sizes: Sequence[int], scope: Sequence[int]) -> dict[int, int]:
    steps, step = {}, 1
    for variable in reversed(scope):
        steps[variable], step = step, step * sizes[variable]
    return steps


class Assembler:
    """Builds what a kernel runs: integers that it reads in turn, and all its tables end to end."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = sizes
        self.code: list[int] = []
        self._tables: list[Floats] = [np.zeros(0)]
        self._length = 0

    def store(self, table: Floats) -> int:
        """Where `table` will start."""
        self._tables.append(table.ravel())
        self._length += table.size
        return self._length - table.size

    def lookup(self, start: int, scope: Sequence[int], variable: int = -1) -> None:
        """Write `start`, the stride of `variable`, a count, and each of the other variables with its stride."""
        steps = strides(self.sizes, scope)
        self.code += start, steps.pop(variable, 0), len(steps)
        for pair in steps.items():
            self.code += pair

    def finish(self) -> tuple[Ints, Floats]:
        return np.array(self.code, dtype=np.int64), np.concatenate(self._tables, dtype=np.float64)
