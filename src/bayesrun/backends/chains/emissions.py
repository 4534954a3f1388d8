"""The tables of observed rows, in forms from which the passes can quickly weigh any values."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.arrays import known
from bayesrun.algebra.extents import extent_of
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, shape_of
from bayesrun.algebra.operations import Floats
from bayesrun.backends.chains.stages import BY_ROW, CODED, FIXED, NORMAL
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.family import Family
from bayesrun.errors import Declined
from bayesrun.model.laws import Law
from bayesrun.model.ranges import range_of_support
from bayesrun.model.series import values_of

MOST_CELLS = 1 << 22
_SPARE_CODES, _FEW_CODES, _LONGEST_CYCLE, _NUMBERS_AT_ONCE = 256, 4096, 256, 1 << 14


class Table(NamedTuple):
    """`logs` has one axis of its own, then one for each read, and last one for the term's own states.

    By `kind`, the first runs over: one table for all rows; the rows; the whole numbers from `lowest` up that the rows
    may hold; or the mean, scale and height of each of a cycle of Normals. Observed rows hold `values`.
    """

    kind: int
    logs: Floats
    values: Floats = np.empty(0)
    lowest: int = 0
    logs_for: Callable[[Floats], Floats] | None = None

    @staticmethod
    def of(logs: Floats) -> Table:
        return Table(FIXED if len(logs) == 1 else BY_ROW, _defined(logs))

    @property
    def data(self) -> Floats:
        return self.logs if self.kind == BY_ROW else self.values

    def data_for(self, values: Floats, last: bool) -> Floats:
        """Had the rows held other values, which may have gaps or be fewer. The `last` of the data may be short."""
        if len(values) < len(self.values) and (self.logs_for or not last):
            values, first = np.full(self.values.shape, np.nan), values
            values[: len(first)] = first
        if self.logs_for is None:
            return values
        if not (gaps := np.isnan(values)).any():
            return self.logs_for(values)
        rows = gaps.reshape(len(gaps), -1)
        if (rows != rows[:, :1]).any():
            raise Declined("part of a row is missing")
        logs = self.logs_for(np.where(gaps, self.values, values))
        return np.where(rows[:, 0].reshape(-1, *[1] * (logs.ndim - 1)), 0.0, logs)


class Emissions:
    """An observed law, whose `distribution` has been rewritten over `axes` of the states that it reads."""

    def __init__(self, law: Law, distribution: Distribution, axes: tuple[Axis, ...]) -> None:
        self._plate, self._dims, self._distribution, self._axes = law.plate, law.value.dims, distribution, axes
        self._values = values_of(law)
        if not self._values.size:
            raise Declined(f"`{law.name}` is not a plain observation")
        self._alike = all(law.plate not in expr.axes for expr in distribution.expressions())

    def table(self) -> Table:
        quick = self._vectors() if self._dims else self._normal() or self._coded()
        return quick or Table(BY_ROW, self._logs(self._values), self._values, logs_for=self._logs)

    def _over(self, axis: Axis, expr: Expr, *dims: Axis) -> Floats:
        found = known(Array(expr, (axis, *self._axes, *dims)))
        assert found is not None
        return found

    def _logs(self, values: Floats, axis: Axis | None = None) -> Floats:
        value = Array(Constant(values, (axis := axis or self._plate, *self._dims)), self._dims)
        return _defined(self._over(axis, self._distribution.guarded_log_density(value)))

    def _normal(self) -> Table | None:
        """Rows may go round a few distributions, as those of `y[t, d]` do."""
        own = self._distribution
        if not own.normal or own.name == "Exactly" or (moments := own.moments()) is None:
            return None
        mean, variance = (self._over(Axis(1) if self._alike else self._plate, moment) for moment in moments)
        for cycle in range(1, min(_LONGEST_CYCLE, len(mean)) + 1):
            ends = (cycle + _LONGEST_CYCLE, len(mean))  # a look at the first few rows rules out most
            if all((x[:end][cycle:] == x[:end][:-cycle]).all() for end in ends for x in (mean, variance)):
                mean, variance = mean[:cycle], variance[:cycle]
                if not (np.isfinite(mean) & (variance > 1e-290) & (variance < 1e290)).all():
                    return None
                parts = np.stack([mean, (2 * variance) ** -0.5, -np.log(2 * np.pi * variance) / 2], axis=1)
                return Table(NORMAL, parts.reshape(-1, *mean.shape[1:]), self._values)
        return None

    def _coded(self) -> Table | None:
        """With room to spare, so that new values seldom need a new table."""
        if not (self._alike and self._distribution.discrete):
            return None
        (low, high, _), seen = range_of_support(self._distribution), extent_of(self._values)
        most = min(MOST_CELLS / math.prod(shape_of(self._axes)), max(len(self._values), _FEW_CODES))
        spare = min(seen.high - seen.low + _SPARE_CODES, (most - 1 - seen.high + seen.low) // 2)
        low, high = np.ceil(max(low, seen.low - spare)), np.floor(min(high, seen.high + spare))
        if seen.whole and -(2**52) < low <= seen.low and seen.high <= high < 2**52:
            with suppress(Declined):
                codes = np.arange(low, high + 1)
                return Table(CODED, self._logs(codes, Axis(len(codes))), self._values, int(low))
        return None

    def _vectors(self) -> Table | None:
        own = self._distribution
        if not (self._alike and isinstance(own, Family) and own.name == "MultivariateNormal"):
            return None
        self._logs(self._values[:1], Axis(1))  # refuses a singular covariance
        (size,), is_cov = own.shape, "cov" in own.arguments
        means, spreads = (
            self._over(Axis(1), array.expr, *array.dims).reshape(-1, *array.shape)
            for array in (own.array("mean"), own.array("cov" if is_cov else "precision"))
        )
        try:
            roots = np.linalg.inv(np.linalg.cholesky(spreads)) if is_cov else np.linalg.cholesky(spreads).swapaxes(1, 2)
        except np.linalg.LinAlgError:
            return None
        heights = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1) - size / 2 * np.log(2 * np.pi)
        step, shape = max(256, _NUMBERS_AT_ONCE // size), shape_of(self._axes)

        def logs_for(values: Floats) -> Floats:
            logs = np.empty((len(values), len(means)))
            for start in range(0, len(values), step):
                columns = np.ascontiguousarray(values[start : start + step].T)
                for cell, (mean, root, height) in enumerate(zip(means, roots, heights, strict=True)):
                    scores = root @ (columns - mean[:, None])
                    logs[start : start + step, cell] = height - 0.5 * np.einsum("ij,ij->j", scores, scores)
            return _defined(logs).reshape(-1, *shape)

        return Table(BY_ROW, logs_for(self._values), self._values, logs_for=logs_for)


def _defined(logs: Floats) -> Floats:
    if not logs.max() < math.inf:
        raise Declined("a probability is undefined for some states")
    return logs
