"""Laws and potentials over discrete unknowns as tables of logs, with one table for all rows where they agree."""

from __future__ import annotations

import math

import numpy as np

from bayesrun.algebra.arrays import known
from bayesrun.algebra.build import counter, flat_position, lift, select
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Source, Take, shape_of
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import rebuild, transform
from bayesrun.backends.chains.emissions import MOST_CELLS, Emissions, Table
from bayesrun.backends.chains.links import Column, Links, Numbering, really_read, spread
from bayesrun.errors import Declined
from bayesrun.limits import Budget
from bayesrun.model.laws import Law, Potential
from bayesrun.model.networks import TableLaw
from bayesrun.model.variables import RandomVariable


class States:
    """Rewrites expressions so that each read of a discrete unknown becomes an axis over its states."""

    def __init__(self, plate: Axis, budget: Budget) -> None:
        self.plate, self._budget = plate, budget
        self.columns: list[Column] = []
        self.axes: list[Axis] = []
        self._done: dict[Expr, Expr] = {}

    def __call__(self, expr: Expr) -> Expr:
        return transform(expr, lambda node: None if node.sources else node, self._rebuild, self._done)

    def numbers(self, expr: Expr) -> Floats:
        """The values of a rewritten expression, laid out as those of a `Table`."""
        values = known(Array(expr, (self.plate if self.plate in expr.axes else Axis(1), *self.axes)))
        assert values is not None
        return values

    def _rebuild(self, node: Expr, children: list[Expr]) -> Expr:
        if not isinstance(node, Take) or not node.source.sources:
            return rebuild(node, children)
        if not isinstance(node.position, Constant):
            return select(children[0], [self._read(node.source, lift(at)) for at in range(node.source.size)])
        return self._read(node.source, node.position)

    def _read(self, source: Source, position: Expr) -> Expr:
        if not isinstance(source, RandomVariable) or not source.finite:
            raise Declined("a step depends on the whole of the past")
        assert isinstance(position, Constant)
        others, options = [axis for axis in position.axes if axis is not self.plate], []
        for at in spread(position, self.plate, others, np.int32).T:
            column = (source, at[:, None])
            same = (n for n, (v, old) in enumerate(self.columns) if v is source and np.array_equal(old, column[1]))
            if (slot := next(same, len(self.axes))) == len(self.axes):
                self.columns.append(column)
                self.axes.append(Axis(len(source.outcomes)))
                if (cells := math.prod(shape_of(self.axes))) > MOST_CELLS or len(self.axes) > 24:
                    raise Declined("a step depends on too many unknowns")
                if 8 * cells * self.plate.size > self._budget.memory * cells**0.5:
                    raise Declined("its tables would not fit in memory")
            options.append(counter(self.axes[slot]) + source.lowest)
        return select(flat_position([counter(axis) for axis in others], shape_of(others)), options)


def table_of(term: Law | Potential, numbering: Numbering, budget: Budget) -> tuple[Links, Table]:
    states, rows = States(term.plate, budget), term.plate.size
    defines = np.empty((rows, 0), np.int32)
    if isinstance(term, TableLaw) and isinstance(term.table, np.ndarray):
        given, child = (
            numbering.table([(variable, at[:, None]) for variable, at in columns], rows)
            for columns in (term.given, [term.child])
        )
        with np.errstate(divide="ignore"):
            return Links(given, child), Table.of(np.log(term.table)[None])
    if isinstance(term, Potential):
        table = Table.of(states.numbers(states(term.term)))
    elif term.summary is not None or (term.variable and term.value.dims):
        raise Declined(f"`{term.name}` is a summary, or a vector of counts")
    elif term.variable is None:
        table = Emissions(term, term.distribution.map(states), tuple(states.axes)).table()
    else:
        table, read = _moves(term, term.variable, states), term.value.expr
        plain = isinstance(read, Take) and isinstance(read.position, Constant)
        positions = spread(read.position, term.plate, (), np.int32) if plain else term.positions  # type: ignore[attr-defined]
        defines = numbering.of(term.variable, positions.reshape(rows, 1))
    inputs = [term.term] if isinstance(term, Potential) else term.distribution.expressions()
    return Links(numbering.table(really_read(states.columns, inputs, term.plate), rows), defines), table


def _moves(law: Law, variable: RandomVariable, states: States) -> Table:
    distribution = law.distribution.map(states)
    states.axes.append(own := Axis(len(variable.outcomes)))
    logs = states.numbers(distribution.guarded_log_density(Array(counter(own) + variable.lowest)))
    sums = np.exp(logs).sum(axis=-1, keepdims=True)
    if not (np.abs(sums - 1) <= 0.005).all():
        raise Declined(f"the probabilities of `{law.name}` do not sum to 1")
    return Table.of(logs - np.log(sums))
