"""Laws and factors that are plain tables of numbers. They become expressions only if a backend needs them to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.build import counter, flat_position, lookup, take
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Positions, Source
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.reads import Read
from bayesrun.distributions.base import Distribution
from bayesrun.errors import Span
from bayesrun.model.inputs import LinearGaussian, NoisyMax
from bayesrun.model.laws import Law, Potential
from bayesrun.model.variables import RandomVariable

_ONLY: Positions = np.zeros(1, np.intp)


class Column(NamedTuple):
    """An element of one variable for each row of a plate."""

    variable: RandomVariable
    positions: Positions = _ONLY

    def read(self, plate: Axis) -> Expr:
        at = self.positions
        return take(self.variable, Constant(at[0]) if len(at) == 1 else Constant(at, (plate,)))


def over_positions(probabilities: Array) -> Distribution:
    """The distribution of the position of a node's state."""
    from bayesrun.distributions.categorical import Categorical
    from bayesrun.distributions.wrappers import Relabelled

    return Relabelled(Categorical(p=probabilities), np.arange(1.0, probabilities.shape[0] + 1))


class TableLaw(Law):
    """Every row of the plate has the same `table`, with an axis for each of `given` and then one for the `child`."""

    observed = False
    summary = None

    def __init__(self, child: Column, given: Sequence[Column], table: Floats | NoisyMax, span: Span | None) -> None:
        self.name, self.child, self.given, self.table, self.span = child.variable.name, child, given, table, span
        self.variables = (child.variable,)

    @cached_property
    def plate(self) -> Axis:  # type: ignore[override]
        return Axis(len(self.child.positions))

    @cached_property
    def value(self) -> Array:  # type: ignore[override]
        return Array(self.child.read(self.plate))

    @cached_property
    def slots(self) -> dict[RandomVariable, Positions]:
        return {self.child.variable: self.child.positions}

    @property
    def defined(self) -> Positions:
        return self.child.positions

    @cached_property
    def parents(self) -> frozenset[Source]:
        return frozenset(column.variable for column in self.given)

    def reads(self) -> Iterator[Read]:
        rows = np.arange(len(self.child.positions))
        return (Read(column.variable, rows, column.positions) for column in self.given)

    @cached_property
    def distribution(self) -> Distribution:  # type: ignore[override]
        state = Axis(len(self.child.variable.states or ()))
        parents = [column.read(self.plate) for column in self.given]
        if not isinstance(self.table, NoisyMax):
            return over_positions(Array(_entry(self.table, [*parents, counter(state)]), (state,)))
        # The node is at a state or later only if every cause leaves it there.
        causes = [(_tails(effect), [parent]) for effect, parent in zip(self.table.effects, parents, strict=True)]
        from_here: Expr = _entry(_tails(self.table.leak), [counter(state)])
        from_next: Expr = _entry(_tails(self.table.leak), [counter(state) + 1])
        for tails, parent in causes:
            from_here = from_here * _entry(tails, [*parent, counter(state)])
            from_next = from_next * _entry(tails, [*parent, counter(state) + 1])
        return over_positions(Array(from_here - from_next, (state,)))


class GaussianLaw(Law):
    """Every row of the plate has the same `gaussian`. The discrete parents come first in `given`."""

    def __init__(self, child: Column, given: Sequence[Column], gaussian: LinearGaussian, span: Span | None) -> None:
        from bayesrun.distributions.continuous import Normal
        from bayesrun.distributions.mixtures import Choice

        self.child, self.given, self.gaussian = child, given, gaussian
        plate, (intercepts, slopes, sds) = Axis(len(child.positions)), gaussian
        parents, options = [column.read(plate) for column in given], []
        for key in np.ndindex(sds.shape):
            mean: Expr = Constant(intercepts[key])
            for slope, parent in zip(slopes[key].tolist(), parents[sds.ndim :], strict=True):
                mean = mean + slope * parent
            options.append(Normal(mean=mean, sd=float(sds[key])))
        whole = Choice(flat_position(parents[: sds.ndim], sds.shape), options) if len(options) > 1 else options[0]
        super().__init__(child.variable.name, plate, Array(child.read(plate)), whole, span)


def _entry(table: Floats, indices: Sequence[Expr]) -> Expr:
    return lookup(table, flat_position(indices, table.shape))


def _tails(probabilities: Floats) -> Floats:
    padded = np.concatenate([probabilities, np.zeros((*probabilities.shape[:-1], 1))], axis=-1)
    return np.cumsum(padded[..., ::-1], axis=-1)[..., ::-1]


class TableFactor(NamedTuple):
    """A non-negative table over `columns`, for each row of a plate."""

    columns: Sequence[Column]
    table: Floats
    span: Span | None = None

    def potential(self) -> Potential:
        plate = Axis(len(self.columns[0].positions) if self.columns else 1)
        with np.errstate(divide="ignore"):
            return Potential(plate, _entry(np.log(self.table), [c.read(plate) for c in self.columns]), self.span)
