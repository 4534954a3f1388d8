"""Iterated integrals over a ground model, with a bound on the error and on the work.

Each variable's range is cut wherever the integrand is not smooth. Within a piece, the variable of integration is the
Normal score of that piece's own distribution, so a far tail or a singular end is no harder than the middle.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesrun.algebra.build import ONE, equal
from bayesrun.algebra.evaluate import Values
from bayesrun.algebra.graph import Expr, Positions, Variable, shape_of, walk
from bayesrun.algebra.operations import Floats
from bayesrun.backends.integration.elements import runs
from bayesrun.backends.integration.numeric.levels import Level, Zeros, arrange
from bayesrun.backends.integration.scalars.ground import Ground, compute, pick, value_of
from bayesrun.backends.integration.scalars.solving import derivative
from bayesrun.errors import Declined
from bayesrun.limits import current_budget
from bayesrun.model.ranges import range_of
from bayesrun.posteriors.panels import CERTIFIED, ERROR, FIRST_POINTS, LOST, SIZE, VALUE, adapt, adapt_smooth

# Integrands may read this, to be integrated for many of its values at once.
AT = Variable("at", 1)
# Every point carries its log weight so far, and which value of AT it belongs to.
_WEIGHT, _ASKED = Variable("weight", 1), Variable("asked", 1)
# For each point of a survey, how many of its scores were at odd places in the list.
ODD = Variable("odd", 1)

# Work is counted in operations on single numbers, of which a second has a hundred million or two.
_POINT, _FAR_POINT, _CALL = 300, 1000, 100_000
_NEGLIGIBLE = 1e-11
_POINTS_AT_ONCE = 4096
# A sketch may be wrong by this share of a point's own height, or else by that share of the tallest point's.
_SLIGHT, _UNSEEN = 1e-7, 1e-11
# Stands in for a costly weight: its log at some points, and its relative error there.
Sketch: TypeAlias = Callable[[Values], tuple[Floats, Floats]]


def cost_of(*exprs: Expr) -> float:
    """The work for one point."""
    return _POINT + sum(math.prod(shape_of(node.axes)) for node in walk(*exprs) if node.sources)


class Allowance:
    """The work that one question may take. It is counted rather than timed, so that answers do not depend on load."""

    def __init__(self, most: float) -> None:
        self._most = self._left = most

    def renew(self) -> None:
        self._left = self._most

    def require(self, work: float) -> None:
        if not work <= self._left:
            raise Declined("quadrature would take too long")
        if current_budget().expired:
            raise Declined("the time limit came before quadrature had settled")

    def spend(self, work: float) -> None:
        self.require(work)
        self._left -= work


class Placed(NamedTuple):
    """A ground model that is ready to integrate, and what its weight comes to."""

    model: Ground
    mass: float
    allowance: Allowance
    sketch: Sketch | None = None

    def mean(self) -> float:
        return float(Integral(self, self.model.target)().item())

    def chances(self, values: Floats, floors: Floats | float = 0.0) -> Floats:
        """The probabilities of all the values that the target can take."""
        found = Integral(self, equal(self.model.target, value_of(AT)))(values, floors)
        if not abs(found.sum() - 1) < 1e-7:
            raise Declined("quadrature does not settle")
        return np.asarray(found / found.sum())


class Integral:
    """The mean of `integrand`. With `density`, it is the density of the model's target at AT."""

    def __init__(
        self, placed: Placed, integrand: Expr = ONE, jumps: Sequence[Expr] = (), density: bool = False
    ) -> None:
        self._model, self._mass, self._allowance, self._sketch = placed
        model, self._integrand = self._model, integrand
        gap = model.target - value_of(AT)
        self.levels = arrange(model, integrand, [gap] if density else jumps)
        self._solved: Level | None = None
        if density:
            self._solved = self.levels[self._depth_of(model.target) - 1]
            if self._solved.law.discrete:
                raise Declined("its density has no formula")
            self._roots = Zeros([gap], self._solved.variable, self._solved.law)
            self.slope = derivative(model.target, self._solved.variable)
        self._leaf_cost = cost_of(integrand, model.condition, ONE if self._sketch else model.log_weight)
        self._weight_cost = cost_of(model.log_weight)
        self._test = model.condition & (~equal(integrand, 0) if range_of(integrand).whole else ONE)
        self._test_depth = self._depth_of(self._test) if self._test.sources else -1

    def _depth_of(self, expr: Expr) -> int:
        """How many levels it takes to know its value."""
        return max((depth + 1 for depth, level in enumerate(self.levels) if level.variable in expr.sources), default=0)

    @cached_property
    def least_work(self) -> float:
        """For one value of AT."""
        points = 1.0
        for level in self.levels:
            if level.few:
                points *= level.range.high - level.range.low + 1
            elif level is not self._solved and not level.flat:
                points *= 10 if level.law.discrete else FIRST_POINTS
        return points * self._leaf_cost

    def __call__(self, at: Floats | None = None, floor: Floats | float = 0.0) -> Floats:
        """For each value of AT. Errors are relative to the result, or to `floor` if that is larger."""
        at = np.zeros(1) if at is None else at
        self._peaks = np.full((len(self.levels) + 1, len(at)), floor)
        self._allowance.require(self.least_work * (len(at) if self._solved else 1))
        with np.errstate(all="ignore"):
            sums = self._level(0, self._start(at))
        if not np.all(sums[:, LOST] <= _NEGLIGIBLE):
            raise Declined("the quantity is not a finite number everywhere")
        sizes = sums[:, SIZE]
        if not np.all((sums[:, ERROR] <= CERTIFIED * (sizes + floor) + 1e-290) & np.isfinite(sizes)):
            raise Declined("quadrature does not settle")
        return np.where(np.abs(sums[:, VALUE]) < 1e-14 * sizes, 0, sums[:, VALUE])

    def survey(self, scores: Floats) -> tuple[Values, Floats]:
        """Points that cover the model, and their rough weights. Those of counts are exact."""
        values: Values = {**self._start(np.zeros(1)), ODD: np.zeros((1, 1))}
        with np.errstate(all="ignore"):
            for level in self.levels:
                if level.law.discrete:
                    values = self._counts(level, values)[1]
                    continue
                pieces = level.pieces(values, _count(values))
                self._allowance.spend(len(pieces.rows) * len(scores) * self._leaf_cost)
                tiled = np.tile(scores, len(pieces.rows))
                pieces = pieces.only(np.arange(len(pieces.rows)).repeat(len(scores)))
                x = level.place(values, pieces, tiled)
                values = _inward(values, pieces.rows, level, x, pieces.mass - tiled**2 / 2)
                values = {**values, ODD: values[ODD] + np.arange(len(x))[:, None] % len(scores) % 2}
            log_weights = values[_WEIGHT][:, 0] + (self._sketch(values)[0] if self._sketch else self._evidence(values))
        kept = np.isfinite(log_weights) & (compute(self._model.condition, values, len(log_weights)) == 1)
        weights = np.exp(log_weights[kept] - log_weights[kept].max(initial=-np.inf))
        return pick(values, kept), weights / weights.sum()

    def _start(self, at: Floats) -> Values:
        weights = np.full((len(at), 1), -math.log(self._mass))
        return {AT: at[:, None], _WEIGHT: weights, _ASKED: np.arange(float(len(at)))[:, None]}

    def _level(self, depth: int, values: Values) -> Floats:
        """The four sums of `panels` for each point of the outer variables."""
        count = _count(values)
        sums = np.zeros((count, 4))
        wanted = (
            compute(self._test, values, count) != 0 if count and depth == self._test_depth else np.ones(count, bool)
        )
        rows = np.flatnonzero(wanted)
        step = _POINTS_AT_ONCE * (16 if depth == len(self.levels) else 1)
        for part in (rows[start : start + step] for start in range(0, len(rows), step)):
            some = values if len(part) == count else pick(values, part)
            sums[part] = self._leaves(some) if depth == len(self.levels) else self._inner(depth, some)
        return sums

    def _inner(self, depth: int, values: Values) -> Floats:
        count = _count(values)
        level = self.levels[depth]
        searches = len(level.cuts.searched) + len(level.guides.searched)
        self._allowance.spend(_CALL * (1 + 10 * searches) + count * _POINT * (level.cuts.cost + level.guides.cost) / 4)
        if level is self._solved:
            rows, sums = self._at_roots(depth, values)
        elif level.flat and not level.is_short(values, count):
            pieces = level.pieces(values, count)
            rows, x = pieces.rows, level.inside(values, pieces)
            sums = self._level(depth + 1, _inward(values, rows, level, x, pieces.mass))
        elif level.law.discrete:
            rows, inner, cut_short = self._counts(level, values)
            sums = self._level(depth + 1, inner)
            sums[:, ERROR] += cut_short * sums[:, SIZE]
        else:
            rows, sums = self._by_panels(depth, values)
        return np.stack([np.bincount(rows, column, count) for column in sums.T], 1).astype(np.float64)

    def _evidence(self, values: Values) -> Floats:
        return compute(self._model.log_weight, values, _count(values))

    def _weights(self, values: Values, sizes: Floats) -> tuple[Floats, Floats | float]:
        """With their relative errors. Where those of a sketch would matter, largest first, the weight is computed."""
        if self._sketch is None:
            return np.exp(values[_WEIGHT][:, 0] + self._evidence(values)), 0.0
        logs, errors = self._sketch(values)
        asked, tallest, batch = values[_ASKED][:, 0].astype(np.intp), self._peaks[-1], 64
        while True:
            weights = np.exp(values[_WEIGHT][:, 0] + logs)
            heights = np.nan_to_num(weights * sizes)
            np.maximum.at(tallest, asked, heights * (errors < 0.1))
            doubts = np.where(errors > _SLIGHT, heights * errors / tallest[asked], 0)
            if not len(rows := np.flatnonzero(doubts > _UNSEEN)):
                return weights, errors
            rows, batch = rows[np.argsort(-heights[rows])[:batch]], 2 * batch
            self._allowance.spend(len(rows) * self._weight_cost)
            logs[rows], errors[rows] = self._evidence(pick(values, rows)), 0

    def _leaves(self, values: Values) -> Floats:
        self._allowance.spend(_count(values) * self._leaf_cost)
        heights = compute(self._model.condition * self._integrand, values, _count(values))
        weights, errors = self._weights(values, np.abs(heights))
        heights = np.where(weights == 0, 0, weights * heights)
        sums, finite = np.zeros((len(weights), 4)), np.isfinite(heights)
        sums[:, VALUE] = np.where(finite, heights, 0)
        sums[:, SIZE] = np.abs(sums[:, VALUE])
        sums[:, ERROR] = sums[:, SIZE] * errors
        # A weight that is not a number counts as none, so long as the weight beside it is negligible.
        sums[:, LOST] = np.where(finite, 0, np.where(np.isnan(weights), 1e-300, weights))
        return sums

    def _counts(self, level: Level, values: Values) -> tuple[Positions, Values, Floats]:
        """Every value that matters. The last of a piece that was cut short is marked with the length of the piece."""
        pieces, first, last = level.spans(values, _count(values))
        lengths = np.where(np.isnan(last - first), 1, np.maximum(last - first + 1, 0))
        self._allowance.require(lengths.sum() * self._leaf_cost)
        owners = np.arange(len(lengths)).repeat(lengths.astype(np.intp))
        rows, x = pieces.rows[owners], first[owners] + runs(np.zeros(len(lengths), int), lengths.astype(np.intp))
        cut_short = np.where(last < np.minimum(pieces.high, level.range.high), lengths, 0)[owners] * (x == last[owners])
        masses = level.log_density(values, rows, x)
        kept = masses != -np.inf
        return rows[kept], _inward(values, rows[kept], level, x[kept], masses[kept]), cut_short[kept]

    def _at_roots(self, depth: int, values: Values) -> tuple[Positions, Floats]:
        level, count = self.levels[depth], _count(values)
        roots = np.sort(self._roots(values, count, level.cuts(values, count) if self._roots.searched else None))
        rows, places = np.nonzero(np.isfinite(roots) & (np.diff(roots, prepend=np.nan) != 0))
        x = roots[rows, places]
        inner = {**pick(values, rows), level.variable: x[:, None]}
        at, slopes = inner[AT][:, 0], np.abs(compute(self.slope, inner, len(x)))
        missed = np.abs(compute(self._model.target, inner, len(x)) - at)
        masses = level.log_density(values, rows, x) - np.log(slopes)
        # A formula may offer a root that is none, and a search may end on a jump or a pole.
        sizes = sum(np.abs(column[:, 0]) for variable, column in inner.items() if variable in self.slope.sources)
        kept = (missed <= 1e-7 * (np.abs(at) + np.minimum(slopes * (1e-7 + np.abs(x) + sizes), 1e100))) & (slopes != 0)
        kept &= (masses != -np.inf) & np.isfinite(missed)
        return rows[kept], self._level(depth + 1, _inward(values, rows[kept], level, x[kept], masses[kept]))

    def _by_panels(self, depth: int, values: Values) -> tuple[Positions, Floats]:
        level = self.levels[depth]
        pieces = level.pieces(values, _count(values))
        asked, peaks = values[_ASKED][pieces.rows, 0].astype(np.intp), self._peaks[depth]

        def heights(owners: Positions, scores: Floats) -> Floats:
            some = pieces.only(owners)
            self._allowance.spend(float(np.sum(np.abs(scores) > 11)) * _FAR_POINT)
            masses = some.mass - (scores**2 + math.log(2 * math.pi)) / 2
            return self._level(depth + 1, _inward(values, some.rows, level, level.place(values, some, scores), masses))

        def scale(sizes: Floats) -> Floats:
            """A piece that adds little to its integral needs few digits of its own."""
            np.maximum.at(peaks, asked, sizes)
            return np.asarray(np.maximum(sizes, peaks[asked] / 30))

        return pieces.rows, (adapt_smooth if self._sketch else adapt)(heights, len(pieces.rows), scale)


def _count(values: Values) -> int:
    return len(values[AT])


def _inward(values: Values, rows: Positions, level: Level, x: Floats, masses: Floats) -> Values:
    """Points with one variable more. Where its law is undefined, so is its value."""
    inner, undefined = pick(values, rows), np.isnan(masses)
    inner[level.variable] = np.where(undefined, np.nan, x)[:, None]
    inner[_WEIGHT] = inner[_WEIGHT] + np.where(undefined, 0, masses)[:, None]
    return inner
