"""One variable of an iterated integral: where its range must be cut, and the points of each piece."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.build import ZERO, number
from bayesrun.algebra.evaluate import Values
from bayesrun.algebra.graph import Array, Expr, Positions, Variable
from bayesrun.algebra.operations import SCALAR, Floats
from bayesrun.backends.integration.scalars.ground import (
    Ground,
    at_scores,
    compute,
    pick,
    put,
    quantile,
    tails_at,
    value_of,
)
from bayesrun.backends.integration.scalars.solving import (
    COMPARISONS,
    KINKS,
    POLES,
    derivative,
    solve,
    turning_points,
    varying,
)
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.continuous import Normal
from bayesrun.distributions.roots import first_crossing
from bayesrun.model.ranges import range_of_support

_FEW_VALUES = 64
_MOST_GUIDES = 9
# A guide further into a tail than this log probability is no help.
_REMOTE = -40.0
_SCAN = np.concatenate([[-37, -24, -16, -11, -9], np.linspace(-7.7, 7.7, 56), [9, 11, 16, 24, 37]])


class Pieces(NamedTuple):
    """Piece k is `low < X <= high` for the point `rows[k]` of the outer variables. Probabilities are in logs."""

    rows: Positions
    low: Floats
    high: Floats
    below: Floats
    mass: Floats
    above: Floats

    def only(self, kept: np.ndarray) -> Pieces:
        return Pieces(*(each[kept] for each in self))


class Zeros:
    """Finds where some expressions are zero in one variable: by formula, or else by a search between quantiles.

    A search stops once the expression is within the share `close` of its size at the quantiles on either side.
    """

    def __init__(self, exprs: Iterable[Expr], variable: Variable, law: Distribution, close: float = 1e-300) -> None:
        self._variable, self._law, self._close = variable, law, close
        solved = {expr: solve(expr, variable) for expr in exprs}
        roots = dict.fromkeys(root for roots in solved.values() for root in roots or ())
        self.formulas = [root for root in roots if root.sources or math.isfinite(number(root) or 0)]
        # A function crosses zero at most once between the zeros of its slope.
        self.searched = [(derivative(expr, variable), expr) for expr, roots in solved.items() if roots is None]
        self._shared: Floats | None = None
        self.cost = len(self.formulas) + 2 * len(_SCAN) * len(self.searched)

    def __call__(self, values: Values, count: int, known: Floats | None = None) -> Floats:
        """For each of `count` points, padded with NaN. A search also looks on both sides of the `known` cuts."""
        found = np.array([compute(root, values, count) for root in self.formulas]).reshape(-1, count).T
        if self.searched:
            grid = self._grid(values, count)
            grid = _refined(grid, found) if known is None else _refined(_refined(grid, found), known)
            for slope, expr in self.searched:
                if self._law.sources or slope.sources - {self._variable}:
                    grid = _refined(grid, self._search(slope, values, grid))
                zeros = self._search(expr, values, grid)
                grid, found = _refined(grid, zeros), np.concatenate([found, zeros], 1)
        return found

    def _grid(self, values: Values, count: int) -> Floats:
        if self._law.sources:
            rows = np.arange(count).repeat(len(_SCAN))
            return at_scores(self._law, pick(values, rows), np.tile(_SCAN, count)).reshape(count, -1)
        if self._shared is None:
            self._shared = at_scores(self._law, {}, _SCAN)[None]
            for slope, _ in self.searched:
                if slope.sources == {self._variable}:
                    self._shared = _refined(self._shared, self._search(slope, {}, self._shared))
        return np.broadcast_to(self._shared, (count, self._shared.shape[1]))

    def _search(self, expr: Expr, values: Values, grid: Floats) -> Floats:
        def at(rows: Positions, x: Floats) -> Floats:
            return compute(expr, {**pick(values, rows), self._variable: x[:, None]}, len(x))

        heights = at(np.arange(len(grid)).repeat(grid.shape[1]), grid.ravel()).reshape(grid.shape)
        signs = np.sign(heights)
        rows, cells = np.nonzero(np.abs(np.diff(signs)) > 0)
        before, rise = signs[rows, cells], np.sign(signs[rows, cells + 1] - signs[rows, cells])
        size = np.clip(np.minimum(np.abs(heights[rows, cells]), np.abs(heights[rows, cells + 1])), 1e-100, 1)

        def past(x: Floats) -> Floats:
            height = rise * at(rows, x) / size
            return np.where((before == 0) & (height == 0), -1.0, height)

        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        zeros = np.full((len(grid), ranks.max(initial=-1) + 1), np.nan)
        if len(rows):
            zeros[rows, ranks] = first_crossing(past, grid[rows, cells], grid[rows, cells + 1], close=self._close)
        return zeros


def _refined(grid: Floats, points: Floats) -> Floats:
    step = 1e-13 * np.abs(points) + 1e-150
    return np.sort(np.concatenate([grid, points - step, points + step], 1), 1)


class Level:
    """`flat` says that everything inside is constant on each piece."""

    def __init__(self, variable: Variable, law: Distribution, cuts: Sequence[Expr], guides: Sequence[Expr]) -> None:
        self.variable, self.law, self.flat = variable, law, False
        self.range = range_of_support(law)
        self.few = law.discrete and self.range.high - self.range.low < _FEW_VALUES
        self.cuts = Zeros(() if self.few else cuts, variable, law)
        self.guides = Zeros(() if law.discrete else guides, variable, law, close=1e-6)
        x = value_of(variable)
        self._log_density, self._x = law.guarded_log_density(Array(x)), x

    @cached_property
    def _tails(self) -> tuple[Expr, Expr]:
        return self.law.log_cdf(self._x), self.law.log_survival(self._x)

    def is_short(self, values: Values, count: int) -> bool:
        """Whether it is a count with few values at each of these points."""
        _, lower, upper = self.law.support
        return self.law.discrete and bool(np.all(compute(upper - lower, values, count) < _FEW_VALUES))

    def _at(self, expr: Expr, values: Values, rows: Positions, x: Floats) -> Floats:
        return compute(expr, {**pick(values, rows), self.variable: x[:, None]}, len(x))

    def log_density(self, values: Values, rows: Positions, x: Floats) -> Floats:
        return self._at(self._log_density, values, rows, x)

    def pieces(self, values: Values, count: int) -> Pieces:
        """Those that have any probability."""
        cuts = self.cuts(values, count)
        if self.law.discrete:  # the value nearest to each cut is a piece by itself
            cuts = np.concatenate([np.round(cuts) - 1, np.round(cuts)], 1)
        firm = cuts.shape[1]
        cuts = np.concatenate([cuts, self.guides(values, count, cuts)], 1)
        edges = np.empty((3, count, cuts.shape[1] + 2))
        edges[:] = np.array([np.inf, 0, -np.inf])[:, None, None]
        edges[:, :, 0] = np.array([-np.inf, -np.inf, 0])[:, None]
        rows, places = np.nonzero(np.isfinite(cuts))
        if len(rows):
            x = cuts[rows, places]
            below, above = (self._at(tail, values, rows, x) for tail in self._tails)
            kept = (places < firm) | (np.minimum(below, above) > _REMOTE)
            edges[:, rows[kept], places[kept] + 1] = np.stack([x, below, above])[:, kept]
        x, below, above = np.take_along_axis(edges, np.argsort(edges[:1], -1, kind="stable"), -1)
        from_left = below[:, 1:] < above[:, :-1]
        whole, less = np.where(from_left, below[:, 1:], above[:, :-1]), np.where(from_left, below[:, :-1], above[:, 1:])
        mass = np.where(whole <= less, -np.inf, whole + SCALAR["log1mexp"](less - whole))
        rows, k = np.nonzero((mass != -np.inf) & (x[:, :-1] < x[:, 1:]))
        pieces = Pieces(rows, x[rows, k], x[rows, k + 1], below[rows, k], mass[rows, k], above[rows, k + 1])
        return pieces if self.law.discrete else self._with_slivers(pieces, values, whole[rows, k])

    def _with_slivers(self, pieces: Pieces, values: Values, tails: Floats) -> Pieces:
        """A difference of two tails loses the digits of a very thin piece, which its density keeps."""
        scale = np.minimum(*(np.abs(pieces.low - bound) for bound in self.range[:2]))
        thin = np.flatnonzero((pieces.mass < tails - 14) & (pieces.high - pieces.low < 1e-4 * scale))
        if len(thin) and self.law.unimodal:
            rows, low, high = pieces.only(thin)[:3]
            pieces.mass[thin] = np.log(high - low) + self.log_density(values, rows, (low + high) / 2)
        return pieces

    def place(self, values: Values, pieces: Pieces, scores: Floats) -> Floats:
        """In each piece, the quantile of that piece which matches a Normal score."""
        values = pick({variable: values[variable] for variable in values if variable in self.law.sources}, pieces.rows)
        if np.all((pieces.below == -np.inf) & (pieces.above == -np.inf)):
            return at_scores(self.law, values, scores)
        left, right = tails_at(scores)
        below, above = np.logaddexp(pieces.below, pieces.mass + left), np.logaddexp(pieces.above, pieces.mass + right)
        x = quantile(self.law, values, below, above)
        return np.asarray(np.clip(x, pieces.low + self.law.discrete, pieces.high))

    def inside(self, values: Values, pieces: Pieces) -> Floats:
        """Any point of each piece."""
        if self.cuts.searched:
            return self.place(values, pieces, np.zeros(len(pieces.rows)))
        low, high = np.maximum(pieces.low + self.law.discrete, self.range.low), np.minimum(pieces.high, self.range.high)
        start = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2 * (1 + np.abs(high)), 0))
        x = (start + np.where(np.isfinite(high), high, start + 2 * (1 + np.abs(start)))) / 2
        return np.asarray(np.floor(x) if self.law.discrete else x)

    def spans(self, values: Values, count: int) -> tuple[Pieces, Floats, Floats]:
        """For a count: its pieces, and the first and last values of each that matter."""
        if self.is_short(values, count):
            ones, (low, high) = np.ones(count), (compute(bound, values, count) for bound in self.law.support[1:])
            return Pieces(np.arange(count), low - 1, high, -np.inf * ones, 0 * ones, -np.inf * ones), low, high
        pieces = self.pieces(values, count)
        first, last = (self.place(values, pieces, np.full(len(pieces.rows), score)) for score in (-11.0, 11.0))
        return pieces, first, last


def arrange(model: Ground, integrand: Expr, jumps: Sequence[Expr] = ()) -> list[Level]:
    """The levels of an integral, outermost first. There may also be `jumps` at the zeros of other expressions."""
    roots = (integrand, *model._replace(target=ZERO, partner=ZERO, log_weight=ZERO).roots, *jumps)
    guides = [*jumps, *turning_points(COMPARISONS, *roots, model.log_weight)]
    points = [*guides, *model.peaks, *turning_points(KINKS, *roots, model.log_weight), *turning_points(POLES, *guides)]
    poles = turning_points(POLES, *roots)
    smooth = set().union(*map(varying, (integrand, model.log_weight, model.condition)))
    levels: list[Level] = []
    for variable in reversed(_order(model, guides)):
        law = model.laws[variable]
        # Outside a jump, a pole is not worth a search: the panels close in on it, or fail to settle.
        points += [pole for pole in poles if variable in pole.sources and solve(pole, variable)]
        poles = [pole for pole in poles if variable not in pole.sources]
        own = [point for point in dict.fromkeys(points) if variable in point.sources]
        level = Level(variable, law, own, [guide for guide in guides if variable in guide.sources and guide not in own])
        level.flat = variable not in smooth and not level.few and not (law.discrete and level.cuts.searched)
        levels.append(level)
        smooth |= law.sources.union(*map(varying, own))
        points = [point for point in points if point not in own] + turning_points(POLES, *level.cuts.formulas)
        marks = list(dict.fromkeys(_landmarks(law)))
        moved = (put({variable: mark})(guide) for guide in guides for mark in marks)
        guides = [guide for guide in dict.fromkeys(moved) if guide.sources][:_MOST_GUIDES] if marks else guides
        guides = [guide for guide in guides if variable not in guide.sources]
    return levels[::-1]


def _landmarks(law: Distribution) -> Iterator[Expr]:
    """Where the mass lies and where it ends. An outer integrand changes fastest as a jump passes over these."""
    for part in law.parts() if law.name != "Relabelled" else ():  # its part's values are not its own
        yield from _landmarks(part)
    if not law.parts() and (centre := law.mode()) is not None:
        yield centre
    yield from (bound for bound in law.support[1:] if bound.sources or math.isfinite(number(bound) or 0))


def _entanglement(variable: Variable, jumps: Sequence[Expr]) -> tuple[bool, int]:
    own = [jump for jump in jumps if variable in varying(jump)]
    return any(solve(jump, variable) is None for jump in own), len(own) or len(jumps)


def _order(model: Ground, jumps: Sequence[Expr]) -> list[Variable]:
    """Parents first, and counts outside. Inside goes what few jumps read and can be solved for.

    Among equals a Normal goes outside, since that is where quantiles are needed, and its own are the cheapest.
    """
    left, order = dict(model.laws), []
    while left:
        needed = frozenset().union(*(d.sources for d in left.values()))
        leaves = [variable for variable in left if variable not in needed][::-1]
        if len(leaves) > 1:
            leaves.sort(key=lambda v: (left[v].discrete, *_entanglement(v, jumps), isinstance(left[v], Normal)))
        order.append(leaves[0])
        del left[leaves[0]]
    return order[::-1]
