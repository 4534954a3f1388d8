"""The factors of a model's joint density, and the part of them that a backend is asked to solve."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.alignment import spread
from bayesrun.algebra.arrays import covered
from bayesrun.algebra.build import lookup, total, where
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Positions, Source, Take, Variable, walk
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.reads import Read, reads
from bayesrun.algebra.rewrite import substitute
from bayesrun.distributions.base import NEVER, Distribution
from bayesrun.errors import Span
from bayesrun.model.ranges import misused
from bayesrun.model.summaries import Summary as Summary
from bayesrun.model.summaries import summarised
from bayesrun.model.variables import RandomVariable, along


class Law:
    """For each row of `plate`, `value` follows `distribution`.

    The dims of `value` are those of one draw, so a scalar has none. Where the law defines elements of `variable`,
    `value` reads them; where it is a likelihood, `value` is constant. A multivariate row with gaps is both. `name` is
    what the user wrote on the left. A posterior law may define elements of several variables, such as the coefficients
    of a regression: its value is then a stack of reads.

    With a `summary` the rows are not known: the plate has one row, whose value is the mean, and stands for them all.
    """

    def __init__(
        self,
        name: str,
        plate: Axis,
        value: Array,
        distribution: Distribution,
        span: Span | None = None,
        summary: Summary | None = None,
    ) -> None:
        self.name, self.plate, self.value, self.distribution = name, plate, value, distribution
        self.span, self.summary = span, summary

    @cached_property
    def variables(self) -> tuple[RandomVariable, ...]:
        reads = (node.source for node in walk(self.value.expr) if isinstance(node, Take))
        return tuple(dict.fromkeys(source for source in reads if isinstance(source, RandomVariable)))

    @property
    def variable(self) -> RandomVariable | None:
        """The first of `variables`. Only a posterior law has more than one."""
        return self.variables[0] if self.variables else None

    @cached_property
    def slots(self) -> dict[RandomVariable, Positions]:
        """For each variable, its element at each place of the value, shape (rows, *dims); -1 where it has none."""
        expr, dims = self.value.expr, (self.plate, *self.value.dims)
        if isinstance(expr, Take) and isinstance(expr.position, Constant):
            return dict.fromkeys(self.variables, spread(expr.position.positions, expr.position.axes, dims))
        slots = {}
        for variable in self.variables:
            # Only the elements of the variable change with it.
            values: dict[Variable, Floats] = {other: np.zeros((1, other.size)) for other in self.variables}
            values[variable] = np.arange(variable.size) + np.array([[0.0], [1.0]])
            first, second = evaluate(Array(expr, dims), values)
            slots[variable] = np.where(first != second, first, -1).astype(np.intp)
        return slots

    @property
    def positions(self) -> Positions:
        """The slots of `variable`."""
        if self.variable is None:
            return np.broadcast_to(np.intp(-1), (self.plate.size, *self.value.shape))
        return self.slots[self.variable]

    def row_of(self, position: Expr) -> Expr:
        """Which row of a law of single numbers defines the element at a position of `variable`, or 0 if none does."""
        rows = np.zeros(self.variables[0].size)
        rows[self.positions] = np.arange(self.plate.size)
        return lookup(rows, position)

    @property
    def defined(self) -> Positions | slice:
        """The elements of `variable` that it defines, in any order."""
        if isinstance(read := self.value.expr, Take) and isinstance(read.position, Constant):
            return covered(read.position, (self.plate, *self.value.dims))
        return self.positions[self.positions >= 0]

    @cached_property
    def observed(self) -> bool:
        """Whether any of the value is known, so that the law is evidence."""
        if isinstance(read := self.value.expr, Take) and isinstance(read.position, Constant):
            return not self.variables
        return not self.variables or not np.any([slots >= 0 for slots in self.slots.values()], axis=0).all()

    @property
    def exact(self) -> bool:
        """Whether it observes the exact value of an expression."""
        return self.observed and self.distribution.name == "Exactly"

    @cached_property
    def parents(self) -> frozenset[Source]:
        return frozenset[Source]().union(*(expr.sources for expr in self.distribution.expressions()))

    def reads(self) -> Iterator[Read]:
        """What each row's distribution depends on."""
        return (read for expr in self.distribution.expressions() for read in reads(expr, self.plate))

    def log_density(self) -> Expr:
        """Summed over the plate. For a `summary`, it lacks any constant that only the rows would give."""
        if self.summary is not None:
            return summarised(self.distribution, self.summary, self.name, self.span).log_density
        return total(self.distribution.log_density(self.value), self.plate)

    def guarded_log_density(self) -> Expr:
        """As `log_density`, but minus infinity where a value or an argument is out of its range."""
        d = self.distribution
        density = self.log_density() if self.summary else total(d.guarded_log_density(self.value), self.plate)
        return where(misused(d, set()), NEVER, density)

    def map(self, rewrite: Callable[[Expr], Expr], plate: Axis | None = None) -> Law:
        value = Array(rewrite(self.value.expr), self.value.dims)
        return Law(self.name, plate or self.plate, value, self.distribution.map(rewrite), self.span, self.summary)

    def restrict(self, rows: Positions) -> Law:
        """The same law on some of its rows, in the order given."""
        plate = Axis(len(rows))
        index = Constant(rows[0]) if len(rows) == 1 else along(plate, rows)
        return self.map(lambda expr: substitute(expr, {self.plate: index}), plate)

    def __repr__(self) -> str:
        return f"<{self.name} ~ {self.distribution.name} x{self.plate.size}>"


class Potential(NamedTuple):
    """A term added to the log density, once for each row of `plate`."""

    plate: Axis
    term: Expr
    span: Span | None = None

    def log_density(self) -> Expr:
        return total(self.term, self.plate)


class Problem(NamedTuple):
    """An unnormalised density: the product of laws and potentials, restricted to where every condition is true.

    Its unknowns are the elements that the laws define, each by exactly one row, and it reads no others. Parents come
    first among the laws, except where they depend on each other element by element, as chains do. A condition has no
    free axes.
    """

    laws: tuple[Law, ...]
    potentials: tuple[Potential, ...] = ()
    conditions: tuple[Expr, ...] = ()

    @property
    def variables(self) -> tuple[RandomVariable, ...]:
        return tuple(dict.fromkeys(variable for law in self.laws for variable in law.variables))

    @property
    def has_evidence(self) -> bool:
        return bool(self.potentials or self.conditions) or any(law.observed for law in self.laws)

    def map(self, rewrite: Callable[[Expr], Expr]) -> Problem:
        potentials = tuple(potential._replace(term=rewrite(potential.term)) for potential in self.potentials)
        return Problem(tuple(law.map(rewrite) for law in self.laws), potentials, tuple(map(rewrite, self.conditions)))
