"""Look for mass far from a posterior's draws, by moving a few of them there.

Let T move a draw x far away, one to one, with Jacobian J. Then |f(Tx)| p(Tx) J / p(x) is an unbiased estimate of E|f|,
so by Markov's inequality it is seldom many times that. If it dwarfs all that the draws show, from each of two starts,
their average is wrong. If it does not fall however far T goes, the mean is infinite.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.build import absolute, log
from bayesrun.algebra.evaluate import Values, evaluate
from bayesrun.algebra.graph import Array, Expr, Variable, shape_of, walk
from bayesrun.algebra.growth import is_wild, log_size
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.reads import reads
from bayesrun.algebra.terms import add_up
from bayesrun.errors import Declined
from bayesrun.model.laws import Law, Problem
from bayesrun.model.ranges import range_of_support

# The logs of the factors by which a move stretches. The last three show whether an integral ever settles.
_STRETCHES = np.log(np.concatenate([2.0 ** np.arange(1, 12), 8.0 ** np.arange(4, 10), [1e20, 1e40, 1e60]]))
# A scale may follow a move by one of these powers of its stretch, as an sd, a variance or a precision would.
_POWERS, _LOG_FACTORS = np.array([0, 0.5, 0.7, 1, 2, -0.5, -1, -2]), np.linspace(-8, 8, 25)
_DWARFS, _OVERFLOW = math.log(1e4), 709.0
_MOST_SCALES, _MOST_MOVES, _MOST_NUMBERS, _MOST_WORK = 4, 64, 2000, 2e7


class _Move(NamedTuple):
    """One element's distance from `pivot` is multiplied by a power of the stretch, and by a factor."""

    variable: Variable
    position: int
    pivot: float
    power: Any
    log_factor: Any = 0.0


def is_movable(law: Law) -> bool:
    return law.variable is not None and not law.value.dims and law.distribution.support.kind == "real"


def mass_far_away(problem: Problem, f: Array, laws: list[Law], draws: Values, weights: Floats | None = None) -> Any:
    """For each element of `f`, whether moving the elements of `laws` shows that no average of draws gives its mean."""
    found = np.zeros(f.shape, bool)
    try:
        with np.errstate(all="ignore"):
            probe = _Probe(problem, f, laws, draws, weights)
            for moves in probe.journeys():
                found |= probe.exposes(moves)
    except Declined:
        pass
    return found


class _Probe:
    """Only a wild function is worth moves that end nearby, or that scales follow."""

    def __init__(self, problem: Problem, f: Array, laws: list[Law], draws: Values, weights: Floats | None) -> None:
        self._f, self._laws, self._wild = f.expr, laws, is_wild(f.expr)
        scales = [law for law in problem.laws if is_movable(law) and range_of_support(law.distribution).low >= 0]
        self._scales = sorted(scales, key=lambda law: law.plate.size)[: _MOST_SCALES * self._wild]
        moved = {law.variables[0] for law in (*laws, *self._scales)}
        self._density = _log_density(problem, moved)
        self._size = Array(log_size(f.expr) if self._wild else log(absolute(f.expr)), f.dims)
        self._stretches = np.append(0, _STRETCHES if self._wild else _STRETCHES[-3:])
        needed = [
            source for source in self._density.sources.union(f.expr.sources, moved) if isinstance(source, Variable)
        ]
        if sum(variable.size for variable in needed) > _MOST_NUMBERS:
            raise Declined("it would take the draws of too many numbers")
        flat = {variable: draws[variable].reshape(-1, variable.size) for variable in needed}
        rows = np.random.default_rng(0).choice(len(flat[needed[0]]), 100, p=weights)
        self._some = {variable: values[rows] for variable, values in flat.items()}
        largest = np.fmax.reduce(evaluate(self._size, flat)) if self._wild else np.inf
        self._largest = np.where(largest > -np.inf, largest, np.inf)

    def journeys(self) -> Iterator[list[_Move]]:
        """As many as are cheap: each move by itself, and with the scales following."""
        nodes = (node for node in walk(self._density, self._size.expr) if node.sources)
        work = sum(math.prod(shape_of(node.axes)) + 100 for node in nodes)
        work *= 4 * len(self._stretches) + (len(_POWERS) + len(_LOG_FACTORS)) * len(self._scales)
        for move in list(dict.fromkeys(self._moves()))[: max(1, min(_MOST_MOVES, int(_MOST_WORK / work)))]:
            yield [move]
            if len(followed := self._followed(move)) > 1:
                yield followed

    def _moves(self) -> Iterator[_Move]:
        """Of the elements that the function reads, if any: to infinity, and if it is wild to each bound and zero."""
        for law in self._laws:
            variable, (low, high, _) = law.variables[0], range_of_support(law.distribution)
            read = [own.positions for own in reads(self._f) if own.source is variable and own.positions is not None]
            positions = np.intersect1d(law.positions, np.concatenate(read)) if read else law.positions
            for position in positions[:_MOST_MOVES].tolist():
                x = self._some[variable][:, position]
                if high == math.inf:
                    yield _Move(variable, position, max(low, x.min() - 2 * np.ptp(x)), 1)
                if low == -math.inf:
                    yield _Move(variable, position, min(high, x.max() + 2 * np.ptp(x)), 1)
                for point in (low, high, 0) if self._wild else ():
                    if low <= point <= high and math.isfinite(point):
                        yield _Move(variable, position, point, -1)

    def _after(self, moves: list[_Move], rows: Any, stretches: Any) -> tuple[Values, Floats]:
        """Some draws once moved, and the log of their density times the Jacobian."""
        values, volume = {variable: own[rows] for variable, own in self._some.items()}, np.zeros(len(rows))
        for variable, position, pivot, power, log_factor in moves:
            x, logs = values[variable][:, position], power * stretches + log_factor * (stretches > 0)
            x[:] = pivot + (x - pivot) * np.exp(logs)
            volume = np.where(x == pivot, -np.inf, volume + logs)
        return values, np.nan_to_num(evaluate(Array(self._density), values) + volume, nan=-np.inf, neginf=-np.inf)

    def _followed(self, move: _Move) -> list[_Move]:
        """Each scale follows as best keeps the mass: its power is chosen far out, and then its factor nearby."""
        chosen = [move]

        def best(trials: _Move, among: Floats, stretch: float) -> Any:
            return among[np.argmax(self._after([*chosen, trials], np.zeros(len(among), int), math.log(stretch))[1])]

        for law in self._scales:
            scale = _Move(law.variables[0], int(law.positions[0]), 0.0, _POWERS)
            if scale[:2] != move[:2]:
                scale = scale._replace(power=best(scale, _POWERS, 1e6), log_factor=_LOG_FACTORS)
                chosen.append(scale._replace(log_factor=best(scale, _LOG_FACTORS, 50)))
        return chosen

    def exposes(self, moves: list[_Move]) -> Any:
        count = len(self._stretches)
        values, masses = self._after(moves, np.arange(2).repeat(count), np.tile(self._stretches, 2))
        masses = masses.reshape(2, count, 1) - masses[::count, None, None]
        sizes = evaluate(self._size, values).reshape(2, count, -1)
        sizes = np.nan_to_num(sizes, nan=-np.inf, neginf=-np.inf, posinf=_OVERFLOW)
        # Rounding blurs a sum of vast terms, and can give a region more mass than the whole.
        shares = masses + sizes - 1e-10 * (np.abs(masses) + np.abs(sizes))
        shares = np.where((masses < _DWARFS) | (not self._f.sources), shares, -np.inf)
        endless = (np.diff(shares[:, -3:], axis=1) > -1e-3).all((0, 1))
        return (endless | (shares > self._largest + _DWARFS).all(0).any(0)).reshape(self._size.shape)


def _log_density(problem: Problem, moved: set[Any]) -> Expr:
    """The terms that some variables change."""
    if any(law.exact for law in problem.laws):
        raise Declined("an exact observation has no density")
    laws = (law for law in problem.laws if not moved.isdisjoint({*law.variables, *law.parents}))
    terms = [*(law.guarded_log_density() for law in laws), *(own.log_density() for own in problem.potentials)]
    return add_up([*terms, *map(log, problem.conditions)])
