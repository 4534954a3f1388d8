"""Read Normal laws as linear equations: value = offset + coefficients . parents + root . standard noise."""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.affine import affine
from bayesrun.algebra.arrays import at
from bayesrun.algebra.build import ZERO, counter, equal, select, total
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Source
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.backends.chains.links import Column, Links, Numbering, really_read, spread
from bayesrun.backends.gaussian.passes.stages import FLAT_SD
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.exactly import Exactly
from bayesrun.distributions.family import Family
from bayesrun.distributions.improper import Flat
from bayesrun.errors import Declined
from bayesrun.model.laws import Law

MOST_CARRIED = 3000


class Equation(NamedTuple):
    """Each array's first dim is the plate, or has length 1 where the rows agree, and its last runs over the value.

    `slopes` has an array for each of `columns`. `spread` is an sd or else a covariance matrix, as `is_matrix` says.
    """

    law: Law
    offset: Array
    columns: list[Column]
    slopes: list[Array]
    spread: Array
    is_matrix: bool

    @property
    def size(self) -> int:
        """That of one row's value."""
        return self.offset.shape[-1]

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.offset, self.spread, *self.slopes

    def links(self, numbering: Numbering) -> Links:
        law, rows = self.law, self.law.plate.size
        positions = law.positions.reshape(rows, -1)
        defines = numbering.of(law.variable, positions) if law.variable else positions.astype(np.int32)
        return Links(numbering.table(self.columns, rows), defines)

    def values(self) -> Floats:
        """What is observed, with a row for each of the plate's, and zeros for the gaps."""
        law = self.law
        gaps = {variable: np.zeros((1, variable.size)) for variable in law.variables}
        found = evaluate(Array(law.value.expr, (law.plate, *law.value.dims)), gaps)  # type: ignore[arg-type]
        return found.reshape(law.plate.size, -1)


def _moments(distribution: Distribution, own: Axis, other: Axis) -> tuple[Expr, Expr]:
    """The mean along `own`, and the sd, or the covariance along `other` and `own`."""
    if isinstance(distribution, Exactly):
        return distribution.quantity, ZERO
    if isinstance(distribution, Flat):
        return ZERO, Constant(FLAT_SD)
    if not isinstance(distribution, Family):
        if any(isinstance(option, Flat) for option in distribution.parts()):
            raise Declined("only some rows of a table are `Flat()`")
        means, spreads = zip(*(_moments(option, own, other) for option in distribution.parts()), strict=True)
        index = distribution.expressions()[0]
        return select(index, means), select(index, spreads)
    if distribution.shape:
        return at(distribution.array("mean"), own), at(distribution.array("cov"), other, own)
    return distribution["mean"], distribution["sd"]


def equation_of(law: Law, unknowns: Set[Source]) -> Equation:
    """Anything but `unknowns` may appear in the arrays."""
    if not law.distribution.normal or law.summary is not None:
        raise Declined(f"`{law.name}` is not Normal" if law.summary is None else f"`{law.name}` is a summary", law.span)
    plate, is_matrix = law.plate, bool(law.distribution.shape)
    own, other = (Axis(law.distribution.shape[0] if is_matrix else 1) for _ in range(2))
    mean, spread_ = _moments(law.distribution, own, other)
    form = affine(mean, unknowns & mean.sources)
    if form is None or not all(isinstance(entry.position, Constant) for entry in form.entries):
        raise Declined(f"the mean of `{law.name}` is not linear in its Normal parents", law.span)
    if not unknowns.isdisjoint(spread_.sources):
        raise Declined(f"the spread of `{law.name}` depends on a continuous unknown", law.span)

    def by_row(expr: Expr, *dims: Axis) -> Array:
        return Array(expr, (plate if plate in expr.axes else Axis(1), *dims, own))

    columns, slopes = [], []
    for variable, position, slope, summed in form.entries:
        if own in position.axes:
            position, slope = substitute(position, {own: other}), slope * equal(counter(own), counter(other))
        assert isinstance(position, Constant)
        others = [axis for axis in position.axes if axis is not plate]
        slopes.append(by_row(total(slope, *(axis for axis in summed if axis not in others)), *others))
        columns.append((variable, spread(position, plate, others)))
    if sum(positions.shape[1] for _, positions in columns) > MOST_CARRIED:
        raise Declined(f"`{law.name}` has more than {MOST_CARRIED:,} parents", law.span)
    columns = really_read(columns, [mean], plate)
    return Equation(law, by_row(form.offset), columns, slopes, by_row(spread_, other), is_matrix)


def lower_root(covariances: Floats) -> Floats:
    """The columns of each Cholesky factor. One is all zero where the matrix is singular, and NaN if it is invalid."""
    columns = np.zeros(covariances.shape)
    for j in range(covariances.shape[-1]):
        rest = covariances[..., j, j:] - np.einsum("...k,...ki->...i", columns[..., :j, j], columns[..., :j, j:])
        pivot, variance = rest[..., :1], covariances[..., j, j, None]
        singular = (pivot <= 1e-14 * variance) & (pivot >= -1e-9 * variance)
        with np.errstate(invalid="ignore"):
            columns[..., j, j:] = np.where(singular, 0, rest / np.sqrt(np.where(singular, 1, pivot)))
    return columns
