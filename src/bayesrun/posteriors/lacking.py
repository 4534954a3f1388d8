"""Moments that are infinite, or vastly more than a sample average, through values too rare for any draws to show.

Let T move a draw x far away, one to one, with Jacobian J. Then |f(Tx)|^k p(Tx) J / p(x) is an unbiased estimate of the
moment E|f|^k, so by Markov's inequality it is seldom many times the moment. If it dwarfs the sample's average at each
of two draws, that average is wrong. If it does not fall however far T goes, the moment is infinite.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.arrays import known
from bayesrun.algebra.build import ONE, absolute, log
from bayesrun.algebra.evaluate import Values, evaluate
from bayesrun.algebra.graph import Array, Constant, Expr, Take, Variable, shape_of, walk
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.reads import reads
from bayesrun.algebra.rewrite import substitute
from bayesrun.algebra.terms import add_up
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.family import Family
from bayesrun.errors import InferenceError
from bayesrun.model.growth import has_pole, is_exponential, log_size
from bayesrun.model.laws import Law, Problem
from bayesrun.model.ranges import range_of, range_of_support

# The logs of the factors by which a move stretches. The last three show whether an integral ever settles.
_STRETCHES = np.log(np.concatenate([2.0 ** np.arange(1, 12), 8.0 ** np.arange(4, 10), [1e20, 1e40, 1e60]]))
# A scale may follow a move, by one of these powers of its stretch: as an sd, a variance or a precision would.
_POWERS, _FACTORS = np.array([0, 0.5, 0.7, 1, 2, -0.5, -1, -2]), np.linspace(-8, 8, 25)
_DWARFS, _OVERFLOW = math.log(1e4), 709.0
_MOST_SCALES, _MOST_MOVES, _MOST_WORK = 4, 64, 2e7
_ROWS_THAT_PIN, _UNBOUNDED = 5, ("add", "sub", "mul", "div", "neg", "sum", "sqrt")


class _Move(NamedTuple):
    """One element's distance from `pivot` is multiplied by a stretch, or if `sign` is -1 divided by it."""

    variable: Variable
    position: int
    pivot: float
    sign: float


class _Follower(NamedTuple):
    """A move by a power of the stretch, times a factor."""

    move: _Move
    power: Any = 1.0
    log_factor: Any = 0.0

    def at(self, logs: Any) -> tuple[_Move, Floats]:
        return self.move, self.power * logs + self.log_factor * (logs > 0)


def lacking(problem: Problem, quantities: Array, order: int, draws: Values, weights: Floats | None) -> Any:
    """For each of a vector of quantities, whether draws cannot give its moment. `draws` has axes for chain and draw."""
    found = np.zeros(quantities.shape, bool)
    moment = quantities.expr**order
    if leaf := _leaf(problem, quantities):
        law, distribution = leaf
        found |= _has_heavy_shape(distribution, order)
        if (moments := distribution.moments()) is not None and not found.all():
            problem = problem._replace(laws=tuple(other for other in problem.laws if other is not law))
            moment = moments[order - 1]
            if (values := known(Array(moment, quantities.dims))) is not None:
                return ~np.isfinite(values)
    wild = is_exponential(moment) or has_pole(moment)
    movable = (law for law in problem.laws if _is_movable(law) and law.variable in moment.sources)
    laws = [law for law in movable if wild or (_has_heavy_tail(law.distribution) and not _is_pinned(problem, law))]
    if found.all() or not laws:
        return found
    with np.errstate(all="ignore"):
        probe = _Probe(problem, Array(moment, quantities.dims), draws, weights, wild, laws)
        for move in probe.moves(moment):
            found |= probe.exposes(move)
    return found


def require_proper(problem: Problem, draws: Values) -> None:
    """Chains can settle on a peak although, far away, a likelihood levels off under an improper prior."""
    for law in problem.laws:
        if not law.distribution.proper and _is_movable(law) and not _is_pinned(problem, law):
            with np.errstate(all="ignore"):
                probe = _Probe(problem, Array(ONE), draws, None, False, [law])
                if any(probe.exposes(move) for move in probe.moves(law.value.expr)):
                    raise InferenceError(
                        f"the posterior is improper: the likelihood does not fall fast enough as `{law.name}` grows",
                        law.span,
                        "give it a proper prior",
                    )


def _leaf(problem: Problem, quantities: Array) -> tuple[Law, Distribution] | None:
    """The law of quantities that are part of a variable which nothing reads, as a prediction is, and their own rows."""
    x = quantities.expr
    if not (isinstance(x, Take) and isinstance(x.position, Constant)):
        return None
    readers = [*(law.parents for law in problem.laws), *(p.term.sources for p in problem.potentials)]
    own = [law for law in problem.laws if x.source in law.variables]
    if any(x.source in sources for sources in (*readers, *(event.sources for event in problem.conditions))):
        return None
    if len(own) != 1 or own[0].value.dims or own[0].observed or not own[0].distribution.proper:
        return None
    rows = np.zeros(x.source.size)
    rows[own[0].positions] = np.arange(own[0].plate.size)
    index = Constant(rows[x.position.positions], x.position.axes)
    return own[0], own[0].distribution.map(lambda expr: substitute(expr, {own[0].plate: index}))


def _power_tails(distribution: Distribution) -> Iterator[Expr]:
    """The power by which the probability falls, towards each infinite end where it falls by one."""
    ends = range_of_support(distribution)[:2]
    for end, (power, rate) in zip(ends, distribution.tails(), strict=True):
        if math.isinf(end) and range_of(power).high == 0:
            yield rate


def _has_heavy_shape(distribution: Distribution, order: int) -> bool:
    """As for a Student t whose `df` is unknown, and can be less than the order."""
    return any(isinstance(rate, Take) and range_of(rate).low < order for rate in _power_tails(distribution))


def _has_heavy_tail(prior: Distribution) -> bool:
    return prior.proper and any(range_of(rate).low < math.inf for rate in _power_tails(prior))


def _is_pinned(problem: Problem, prior: Law) -> bool:
    """Whether some rows' location, scale or rate grows with the variable, so that nothing lurks far away."""
    for law in problem.laws:
        if isinstance(family := law.distribution, Family) and law.plate.size >= _ROWS_THAT_PIN:
            for name, (argument, _) in family.arguments.items():
                nodes = [node for node in walk(argument) if prior.variable in node.sources]
                plain = all(getattr(node, "operation", "add") in _UNBOUNDED for node in nodes) and not has_pole(
                    argument
                )
                if nodes and plain and family.signature.parameters[name].role in ("location", "scale", "rate"):
                    return True
    return False


def _is_movable(law: Law) -> bool:
    return law.variable is not None and not law.value.dims and law.distribution.support.kind == "real"


class _Probe:
    """Moves the elements of `laws`. Only a `wild` moment is worth moves that end nearby, or that scales follow."""

    def __init__(
        self, problem: Problem, moment: Array, draws: Values, weights: Floats | None, wild: bool, laws: list[Law]
    ) -> None:
        self._laws, self._wild = laws, wild
        scales = [law for law in problem.laws if _is_movable(law) and range_of_support(law.distribution).low >= 0]
        scales = sorted(scales, key=lambda law: law.plate.size)[: _MOST_SCALES * wild]
        self._scales = [_Move(law.variables[0], int(law.positions[0]), 0.0, 1.0) for law in scales]
        moved = {law.variable for law in (*laws, *scales)}
        touched = (
            law for law in problem.laws if not law.exact and not moved.isdisjoint({*law.variables, *law.parents})
        )
        terms = [*(law.guarded_log_density() for law in touched), *(p.log_density() for p in problem.potentials)]
        self._density = add_up([*terms, *map(log, problem.conditions)])
        self._size = Array(log_size(moment.expr) if wild else log(absolute(moment.expr)), moment.dims)
        sources = (
            source
            for source in self._density.sources.union(moment.expr.sources, *(law.variables for law in laws))
            if isinstance(source, Variable)
        )
        flat = {variable: draws[variable].reshape(-1, variable.size) for variable in sources}
        count = len(next(iter(flat.values())))
        rows = np.random.default_rng(0).choice(count, 100, p=weights)
        self._some = {variable: values[rows] for variable, values in flat.items()}
        self._usual = np.nanmax(evaluate(self._size, self._some), 0) if wild else np.inf
        self._stretches = np.append(0, _STRETCHES if wild else _STRETCHES[-3:])

    def moves(self, among: Expr) -> list[_Move]:
        """As many as are cheap, of the elements that `among` reads: far away, and if wild to their bounds and zero."""
        found = []
        for read in reads(among):
            for law in (law for law in self._laws if law.variable is read.source):
                low, high, _ = range_of_support(law.distribution)
                positions = law.positions if read.positions is None else np.intersect1d(law.positions, read.positions)
                for position in positions[:_MOST_MOVES].tolist():
                    x = self._some[law.variables[0]][:, position]
                    ends = [(max(low, x.min() - 2 * np.ptp(x)), 1)] * (high == math.inf)
                    ends += [(min(high, x.max() + 2 * np.ptp(x)), 1)] * (low == -math.inf)
                    ends += [
                        (end, -1) for end in {low, high, 0} if self._wild and low <= end <= high and abs(end) < 1e300
                    ]
                    found += [_Move(law.variables[0], position, *end) for end in ends]
        nodes = (node for node in walk(self._density, self._size.expr) if node.sources)
        work = sum(math.prod(shape_of(node.axes)) + 100 for node in nodes)
        work *= 4 * len(self._stretches) + (len(_POWERS) + len(_FACTORS)) * len(self._scales)
        return list(dict.fromkeys(found))[: max(1, min(_MOST_MOVES, int(_MOST_WORK / work)))]

    def _at(self, rows: Any, moves: list[tuple[_Move, Floats]]) -> tuple[Values, Floats]:
        """Some draws after each move by its logs of stretches, and the log of their density times the Jacobian."""
        values, volume = {variable: own[rows] for variable, own in self._some.items()}, np.zeros(len(rows))
        for (variable, position, pivot, sign), logs in moves:
            x = values[variable][:, position]
            x[:] = pivot + (x - pivot) * np.exp(sign * logs)
            volume = np.where(x == pivot, -np.inf, volume + sign * logs)
        return values, np.nan_to_num(evaluate(Array(self._density), values) + volume, nan=-np.inf, neginf=-np.inf)

    def _followers(self, move: _Move) -> list[_Follower]:
        """Each scale follows as best keeps the mass: its power is chosen far out, and then its factor nearby."""
        chosen = [_Follower(move)]

        def best(stretch: float, trials: _Follower) -> int:
            moves = [own.at(math.log(stretch)) for own in (*chosen, trials)]
            return int(np.argmax(self._at(np.zeros(np.size(moves[-1][1]), int), moves)[1]))

        for scale in self._scales:
            if scale[:2] != move[:2]:
                power = _POWERS[best(1e6, _Follower(scale, _POWERS))]
                chosen.append(_Follower(scale, power, _FACTORS[best(50, _Follower(scale, power, _FACTORS))]))
        return chosen

    def exposes(self, move: _Move) -> Any:
        followers = self._followers(move)
        return self._exposes(followers) | (len(followers) > 1 and self._exposes(followers[:1]))

    def _exposes(self, followers: list[_Follower]) -> Any:
        rows, logs = np.arange(2).repeat(len(self._stretches)), np.tile(self._stretches, 2)
        values, masses = self._at(rows, [own.at(logs) for own in followers])
        masses = masses.reshape(2, -1, 1) - masses.reshape(2, -1, 1)[:, :1]
        sizes = evaluate(self._size, values).reshape(2, len(self._stretches), -1)
        sizes = np.nan_to_num(sizes, nan=-np.inf, neginf=-np.inf, posinf=_OVERFLOW)
        # No region has more mass than the whole, unless by rounding, which also blurs a sum of vast terms.
        shares = np.where(masses < _DWARFS, masses + sizes - 1e-10 * (np.abs(masses) + np.abs(sizes)), -np.inf)
        endless = (np.diff(shares[:, -3:], axis=1) > -1e-3).all(1)
        return (shares > self._usual + _DWARFS).all(0).any(0) | endless.all(0)
