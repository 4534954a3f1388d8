"""A factor graph as the flat arrays that kernels read."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from bayesrun.backends.factor_graph.elimination.program import Shape
from bayesrun.backends.factor_graph.graph import Factor, FactorGraph
from bayesrun.errors import InferenceError
from bayesrun.native.kernels import Floats, Ints, helper

# What a factor's entries are. A COLUMN has no table: it is the indicator of what each row of cases says of a variable.
POSITIVE, WITH_ZEROS, LOGARITHMS, COLUMN = range(4)


class Packed(NamedTuple):
    """Two variables follow the graph's own: one with a single state, which stands in for an empty scope, and last
    the *lane*, whose states are the rows of cases that are worked on together."""

    sizes: Ints
    state_start: Ints
    conditional: Ints  # each variable's conditional factor, or -1
    potentials: Ints  # the factors that are not conditional
    kinds: Ints
    scope_start: Ints
    scopes: Ints
    table_start: Ints  # for a COLUMN, its place in a row
    tables: Floats

    def with_factors(self, factors: Sequence[Factor]) -> Packed:
        if not factors:
            return self
        distinct = {id(factor.table): factor.table for factor in factors}
        place = {key: number for number, key in enumerate(distinct)}
        table_of = _ints([place[id(factor.table)] for factor in factors])
        lengths = _ints([table.size for table in distinct.values()])
        starts = len(self.tables) + _starts(lengths)[:-1]
        tables = np.concatenate([self.tables, *(table.ravel() for table in distinct.values())], dtype=np.float64)
        least = np.minimum.reduceat(tables, starts)[table_of]
        kinds = np.where(least > 0, POSITIVE, WITH_ZEROS)
        kinds[[factor.logarithmic for factor in factors]] = LOGARITHMS
        if not tables[len(self.tables) :].max() < np.inf or (least[kinds != LOGARITHMS] < 0).any():
            raise InferenceError("a table has an entry that is negative, infinite or not a number")
        scopes = [factor.scope or (len(self.sizes) - 2,) for factor in factors]
        conditional = np.array([factor.conditional for factor in factors], dtype=bool)
        packed = self._extended(scopes, kinds, starts[table_of], conditional)._replace(tables=tables)
        needed = np.multiply.reduceat(packed.sizes[packed.scopes], packed.scope_start[len(self.kinds) : -1])
        if (needed != lengths[table_of]).any():
            raise ValueError("a factor's table does not have the shape of its scope")
        return packed

    def with_columns(self, columns: Sequence[int], lanes: int) -> Packed:
        packed = self.with_scopes([(variable, len(self.sizes) - 1) for variable in columns])
        sizes = np.append(self.sizes[:-1], lanes)
        return packed._replace(sizes=sizes, state_start=_starts(sizes))

    def with_scopes(self, scopes: Sequence[tuple[int, ...]]) -> Packed:
        """With factors that have no tables."""
        count = len(scopes)
        return self._extended(scopes, np.full(count, COLUMN), np.arange(count), np.zeros(count, dtype=bool))

    def _extended(self, scopes: Sequence[tuple[int, ...]], kinds: Ints, table_start: Ints, conditional: Ints) -> Packed:
        variables = np.fromiter(chain.from_iterable(scopes), np.int64)
        if ((variables < 0) | (variables >= len(self.sizes))).any() or sum(map(len, map(set, scopes))) < len(variables):
            raise ValueError("a factor's scope must be of distinct variables that the graph has")
        ends = _ints(list(map(len, scopes))).cumsum()
        numbers = len(self.kinds) + np.arange(len(scopes))
        owners = self.conditional.copy()
        owners[variables[ends[conditional] - 1]] = numbers[conditional]
        return self._replace(
            conditional=owners,
            potentials=np.concatenate([self.potentials, numbers[~conditional]]),
            kinds=np.concatenate([self.kinds, kinds]),
            scope_start=np.concatenate([self.scope_start, len(self.scopes) + ends]),
            scopes=np.concatenate([self.scopes, variables]),
            table_start=np.concatenate([self.table_start, table_start]),
        )


@helper
def scope_of(graph: Packed, factor: int) -> Shape:
    return Shape(graph.scopes[graph.scope_start[factor] : graph.scope_start[factor + 1]])


def pack(graph: FactorGraph) -> Packed:
    # Pruning keeps a variable only through its own factors, and one with none still multiplies the sum by its size.
    held = {variable for f in graph.factors for variable in (f.scope[-1:] if f.conditional else f.scope)}
    loose = [Factor((variable,), np.ones(size)) for variable, size in enumerate(graph.sizes) if variable not in held]
    return without_factors(graph.sizes).with_factors([*graph.factors, *loose])


def without_factors(own_sizes: Sequence[int]) -> Packed:
    sizes, none = _ints([*own_sizes, 1, 1]), _ints([])
    return Packed(sizes, _starts(sizes), np.full(len(sizes), -1), none, none, _ints([0]), none, none, np.empty(0))


def _ints(values: Sequence[int]) -> Ints:
    return np.array(values, dtype=np.int64)


def _starts(lengths: Ints) -> Ints:
    return np.concatenate([[0], lengths.cumsum()])
