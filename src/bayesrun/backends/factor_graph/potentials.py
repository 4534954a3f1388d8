"""Tables over variables, and arithmetic on them in NumPy."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from bayesrun.backends.factor_graph.graph import Evidence, Factor
from bayesrun.native.kernels import Floats


class Table(NamedTuple):
    """Numbers of any sign, such as utilities or the logs of a factor, with an axis for each variable in `scope`."""

    scope: tuple[int, ...]
    values: Floats

    def over(self, scope: Sequence[int]) -> Floats:
        """A view that broadcasts against a table over a wider scope."""
        own = self.scope
        if own == scope:
            return self.values
        arranged = self.values.transpose([own.index(variable) for variable in scope if variable in own])
        return arranged[tuple([slice(None) if variable in own else None for variable in scope])]


def extent(sizes: Sequence[int], scope: Iterable[int]) -> int:
    return math.prod(map(sizes.__getitem__, scope))


def sliced(scope: Sequence[int], values: Floats, evidence: Evidence) -> Table:
    """The part of a table that agrees with the evidence."""
    kept = tuple([variable for variable in scope if variable not in evidence])
    if len(kept) < len(scope):
        values = values[(*(evidence.get(variable, slice(None)) for variable in scope), ...)]
    return Table(kept, values)


@np.errstate(divide="ignore")
def logs_of(factor: Factor) -> Table:
    return Table(factor.scope, factor.table if factor.logarithmic else np.log(factor.table))


def union(tables: Iterable[Table]) -> tuple[int, ...]:
    return tuple(sorted({variable for table in tables for variable in table.scope}))


def combined(operation: np.ufunc, tables: Sequence[Table]) -> Table:
    """The sum or the product of one table or more."""
    if len(tables) == 1:
        return tables[0]
    scope = union(tables)
    return Table(scope, reduce(operation, [table.over(scope) for table in tables]))


def added(sizes: Sequence[int], tables: Iterable[Table], scope: tuple[int, ...]) -> Table:
    """The sum of any number of tables, as a new one over `scope`."""
    values = np.zeros([sizes[variable] for variable in scope])
    for table in tables:
        values += table.over(scope)
    return Table(scope, values)


def contracted(left: Table, right: Table, kept: Collection[int]) -> Table:
    """A product summed over every variable that is not kept, without making the product."""
    labels = {variable: label for label, variable in enumerate(union((left, right)))}
    scope = tuple(variable for variable in labels if variable in kept)
    left_axes, right_axes, axes = ([labels[variable] for variable in own] for own in (left.scope, right.scope, scope))
    operands: list[Any] = [left.values, left_axes, right.values, right_axes, axes]
    return Table(scope, np.einsum(*operands))


def normalised(logs: Floats) -> tuple[Floats, Floats]:
    """Probabilities along the first axis, and the logs of the totals. They are 0 and -inf where all is zero."""
    top = logs.max(axis=0)
    weights = np.exp(logs - np.maximum(top, -1e300))
    total = np.maximum(weights.sum(axis=0), 1.0)
    weights /= total
    return weights, np.log(total) + top


def summed_out(logs: Sequence[Table], variable: int) -> tuple[Table, Table]:
    """One step of elimination: the variable's distribution given the others, and the logs that it leaves on them."""
    others = tuple([other for other in union(logs) if other != variable])
    chances, totals = normalised(reduce(np.add, [table.over((variable, *others)) for table in logs]))
    return Table((variable, *others), chances), Table(others, totals)
