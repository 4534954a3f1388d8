"""Laws and potentials over discrete unknowns as tables of logs, with one table for all rows where they agree."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.arrays import known
from bayesrun.algebra.build import counter, flat_position, lift, select
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Source, Take, shape_of
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import rebuild, transform
from bayesrun.backends.chains.links import Column, Links, Numbering, really_read, spread
from bayesrun.backends.chains.stages import BY_ROW, CODED, FIXED, NORMAL
from bayesrun.distributions.base import Distribution
from bayesrun.errors import Declined
from bayesrun.limits import Budget
from bayesrun.model.laws import Law, Potential
from bayesrun.model.networks import TableLaw
from bayesrun.model.ranges import range_of_support
from bayesrun.model.variables import RandomVariable

MOST_CELLS = 1 << 22
_SPARE_CODES, _FEW_CODES = 16, 4096


class Table(NamedTuple):
    """`logs` has one axis of its own, then one for each read, and last one for the term's own states.

    By `kind`, the first runs over: one table for all rows; the rows; the whole numbers from `lowest` up that the rows
    may hold; or the mean, scale and height of a Normal. `values` are what the rows hold, for the last two kinds.
    """

    kind: int
    logs: Floats
    values: Floats = np.empty(0)
    lowest: int = 0
    logs_for: Callable[[Floats], Floats] | None = None

    @property
    def data(self) -> Floats:
        return self.logs if self.kind == BY_ROW else self.values

    def data_for(self, values: Floats, checked: bool) -> Floats:
        """Had the rows held other values. Unless they are to be `checked` here, the passes must check any codes."""
        if self.kind == CODED and checked and not _are_codes(values, self.lowest, len(self.logs)):
            raise Declined("a value is beyond those that were planned for")
        return values if self.logs_for is None else self.logs_for(values)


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
        for at in spread(position, self.plate, others).T:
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
    if isinstance(term, TableLaw) and isinstance(term.table, np.ndarray):
        given, child = (
            numbering.table([(variable, at[:, None]) for variable, at in columns], term.plate.size)
            for columns in (term.given, [term.child])
        )
        with np.errstate(divide="ignore"):
            return Links(given, child), Table(FIXED, np.log(term.table)[None])
    states, rows = States(term.plate, budget), term.plate.size
    defines = np.empty((rows, 0), np.int32)
    inputs: Sequence[Expr]
    if isinstance(term, Potential):
        inputs, table = [term.term], _plain(states.numbers(states(term.term)))
    elif term.summary is not None or (term.variable and term.value.dims):
        raise Declined(f"`{term.name}` is a summary, or a vector of counts")
    elif term.variable is None:
        inputs, table = term.distribution.expressions(), _observed(term, term.distribution.map(states), states)
    else:
        inputs, distribution = term.distribution.expressions(), term.distribution.map(states)
        states.axes.append(own := Axis(len(term.variable.outcomes)))
        logs = states.numbers(distribution.guarded_log_density(Array(counter(own) + term.variable.lowest)))
        sums = np.exp(logs).sum(axis=-1, keepdims=True)
        if not (np.abs(sums - 1) <= 0.005).all():
            raise Declined(f"the probabilities of `{term.name}` do not sum to 1")
        defines, table = numbering.of(term.variable, term.positions.reshape(rows, 1)), _plain(logs - np.log(sums))
    return Links(numbering.table(really_read(states.columns, inputs, term.plate), rows), defines), table


def _defined(logs: Floats) -> Floats:
    if not logs.max() < math.inf:
        raise Declined("a probability is undefined for some states")
    return logs


def _plain(logs: Floats) -> Table:
    return Table(FIXED if len(logs) == 1 else BY_ROW, _defined(logs))


def _are_codes(values: Floats, lowest: float, count: float) -> bool:
    return bool(lowest <= values.min() and values.max() < lowest + count and (np.floor(values) == values).all())


def _observed(law: Law, distribution: Distribution, states: States) -> Table:
    """Where every row has the same distribution, the passes work out the common ones from the values alone."""
    plate, dims, axes = law.plate, law.value.dims, tuple(states.axes)
    values = known(Array(law.value.expr, (plate, *dims)))
    if values is None:
        raise Declined(f"`{law.name}` is not a plain observation")

    def over(axis: Axis, expr: Expr) -> Floats:
        found = known(Array(expr, (axis, *axes)))
        assert found is not None
        return found

    def logs_for(held: Floats, axis: Axis = plate) -> Floats:
        return _defined(over(axis, distribution.guarded_log_density(Array(Constant(held, (axis, *dims)), dims))))

    if not dims and all(plate not in expr.axes for expr in distribution.expressions()):
        if distribution.normal and not law.exact and (moments := distribution.moments()):
            mean, variance = (over(Axis(1), moment) for moment in moments)
            if np.isfinite(mean).all() and ((variance > 1e-290) & (variance < 1e290)).all():
                return Table(
                    NORMAL, np.vstack([mean, (2 * variance) ** -0.5, -np.log(2 * np.pi * variance) / 2]), values
                )
        if distribution.discrete:
            # With room to spare, so that new values seldom need a new table.
            low, high, _ = range_of_support(distribution)
            spare, most = np.ptp(values) + _SPARE_CODES, MOST_CELLS / math.prod(shape_of(axes))
            low, high = np.ceil(max(low, values.min() - spare)), np.floor(min(high, values.max() + spare))
            count = high - low + 1
            if count <= min(most, max(plate.size, _FEW_CODES)) and abs(low) < 2**52 and _are_codes(values, low, count):
                with suppress(Declined):
                    return Table(CODED, logs_for(np.arange(low, high + 1), Axis(int(count))), values, int(low))
    return Table(BY_ROW, logs_for(values), logs_for=logs_for)
