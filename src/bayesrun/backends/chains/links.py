"""Which unknown elements each row of a law reads and defines, as arrays of numbers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesrun.algebra import alignment
from bayesrun.algebra.graph import Axis, Constant, Expr, Positions, Select, Source, walk
from bayesrun.algebra.reads import reads
from bayesrun.model.laws import Law
from bayesrun.model.variables import RandomVariable
from bayesrun.native.kernels import Ints32


class Links(NamedTuple):
    """Each has a row for each row of a plate. In `reads` -1 is no element, and in `defines` it is an observed value."""

    reads: Ints32
    defines: Ints32


class Clock(NamedTuple):
    """For filtering: the time of each element of a variable, and the latest that each observed row descends from."""

    variable: RandomVariable
    times: Positions
    latest: Mapping[Law, Positions]


Column: TypeAlias = tuple[Source, Positions]


class Numbering:
    """The elements of some variables, end to end."""

    def __init__(self, variables: Iterable[RandomVariable]) -> None:
        self.starts: dict[Source, int] = {}
        self.size = 0
        for variable in variables:
            self.starts[variable] = self.size
            self.size += variable.size

    def of(self, variable: Source, positions: Positions) -> Ints32:
        if not self.starts[variable]:
            return positions.astype(np.int32, copy=False)
        numbers = np.add(positions, self.starts[variable], dtype=np.int32, casting="unsafe")
        numbers[positions < 0] = -1
        return numbers

    def table(self, columns: Sequence[Column], rows: int) -> Ints32:
        """Side by side. Each variable's positions have shape (rows, any)."""
        parts = [self.of(variable, positions) for variable, positions in columns]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty((rows, 0), np.int32), *parts], axis=1)


def spread(position: Constant, plate: Axis, others: Sequence[Axis], kind: type = np.intp) -> Positions:
    """Positions with a row for each of the plate's, and a column for each combination of the other axes."""
    numbers = position.ramp.numbers(position.axes, kind) if position.ramp and position.axes else position.positions
    return np.reshape(alignment.spread(numbers, position.axes, (plate, *others)), (plate.size, -1))


def really_read(columns: Sequence[Column], exprs: Sequence[Expr], plate: Axis) -> list[Column]:
    """With -1 where a row mentions an element only in a branch that it never takes."""
    if not any(isinstance(node, Select) and isinstance(node.index, Constant) and node.sources for node in walk(*exprs)):
        return list(columns)
    found, result = [read for expr in exprs for read in reads(expr, plate)], []
    for variable, positions in columns:
        used = np.zeros(positions.shape, bool)
        for source, rows, at in found:
            if source is variable and at is not None:
                if rows is None:
                    used |= np.isin(positions, at)
                else:
                    pairs = np.arange(plate.size)[:, None] * variable.size + positions
                    used |= np.isin(pairs, rows * variable.size + at)
        result.append((variable, np.where(used, positions, -1)))
    return result
