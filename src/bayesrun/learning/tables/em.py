"""Expectation-maximisation (Dempster, Laird and Rubin, 1977), accelerated by SQUAREM (Varadhan and Roland, 2008).

The objective is the log likelihood plus the log of each probability times its imagined count, so that the M step is
the posterior mean.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from bayesrun.errors import DataError
from bayesrun.learning.cases import Family, Setting, keep_going
from bayesrun.learning.tables.estimates import LEAST_VARIANCE, NO_CASES, Estimator, Parts, Prior, regression
from bayesrun.learning.tables.expectation import Expectation
from bayesrun.limits import Budget
from bayesrun.native.kernels import Floats
from bayesrun.native.tasks import Watch, spread

# The gain of one cycle, for each case, at which to stop: when comparing starts or graphs, and in the end.
ROUGH, FINE = 1e-6, 1e-9
_NEGLIGIBLE = 1e-6  # of the log likelihood
_MOST_ROUGH_CYCLES, _MOST_CYCLES = 60, 1000
_WORTH_THREADS = 30_000  # cells. With fewer, an E step is mostly Python's work.


class Point(NamedTuple):
    """Some tables, with the result of their E step."""

    tables: Parts
    statistics: Parts
    log_likelihood: float
    objective: float


class Em:
    def __init__(self, expectation: Expectation, prior: Prior, budget: Budget) -> None:
        self.expectation, self.prior, self.budget, self.steps = expectation, prior, budget, 0
        cases, families = expectation.cases, expectation.families
        self.estimator = Estimator(cases, families, prior)
        self._cases = float(cases.weights.sum()) * max(len(family.children) for family in families)

    def at(self, tables: Parts) -> Point:
        self.steps += 1
        keep_going(self.budget, "EM steps", self.steps)
        log_likelihood, statistics = self.expectation.statistics(tables)
        log_prior = (self.estimator.imagined * np.log(np.maximum(tables.discrete, 1e-300))).sum()
        return Point(tables, statistics, log_likelihood, log_likelihood + float(log_prior))

    def smoothed(self, statistics: Sequence[Floats]) -> Parts:
        """Tables to start from. EM never moves a probability away from zero."""
        counts, moments = self.estimator.joined(statistics)
        lines = list(map(regression, moments))
        for line, own in zip(lines, moments, strict=True):
            if own[..., 0, 0].sum() < own.shape[-1]:
                line[..., :-1], line[..., -1] = 0, 1
        return Parts(self.estimator.normalised(counts + 0.5), lines)

    def random(self, rng: np.random.Generator) -> Parts:
        cases, tables = self.expectation.cases, []
        for family in self.expectation.families:
            if cases.is_gaussian(family):
                table = np.zeros((*cases.shape(family.keys[0]), family.regressors.shape[1] + 2))
                table[..., 0], table[..., -1] = rng.standard_normal(table.shape[:-1]), 0.7
            else:
                table = Estimator(cases, [family], Prior(2)).draw(NO_CASES, rng).discrete
            tables.append(table)
        return self.estimator.joined(tables)

    def start(self, tables: Parts) -> Point:
        point = self.at(tables)
        if not point.objective > -math.inf:
            raise DataError("some cases are impossible under the declared tables", hint="check the zeros in them")
        return point

    def cycles(self, point: Point) -> Iterator[Point]:
        """Two steps, a leap along them, and one more. A leap that does worse than the first step is given up."""
        longest, maximise = 4.0, self.estimator.tables
        while True:
            first = self.at(maximise(point.statistics))
            second = maximise(first.statistics)
            a, b, c = map(_flattened, (point.tables, first.tables, second))
            step, bend = b - a, a - 2 * b + c
            length = min(max(math.sqrt((step**2).sum() / max((bend**2).sum(), 1e-300)), 1), longest)
            leap = self.at(self._shaped(a + 2 * length * step + length**2 * bend, second))
            if leap.objective >= first.objective:
                second, longest = maximise(leap.statistics), longest * (4 if length == longest else 1)
            else:
                longest = max(length / 4, 2)
            point = self.at(second)
            yield point

    def _shaped(self, flat: Floats, like: Parts) -> Parts:
        roots, *lines = np.split(flat, np.cumsum([own.size for own in (like.discrete, *like.gaussian)])[:-1])
        lines = [line.reshape(old.shape) for line, old in zip(lines, like.gaussian, strict=True)]
        for line, old in zip(lines, like.gaussian, strict=True):
            line[..., -1] = np.maximum(line[..., -1], old[..., -1] / 4)
        return Parts(self.estimator.normalised(roots**2), lines)

    def _next_gain(self, point: Point) -> float:
        """About what one more step would gain. It is found from the tables, so rounding does not hide a tiny one."""
        old, new, sums = point.tables, self.estimator.tables(point.statistics), point.statistics
        gain = 2 * self.estimator.by_row(np.add, sums.discrete) @ (np.sqrt(new.discrete) - np.sqrt(old.discrete)) ** 2
        for before, after, moments in zip(old.gaussian, new.gaussian, sums.gaussian, strict=True):
            gain += (moments[..., 0, :1] * ((after - before) / after[..., -1:]) ** 2).sum()
        return float(gain)

    def climb(self, point: Point, tolerance: float, seen: float | None = None) -> tuple[Point, bool]:
        """Where the cycles lead, and whether they converged.

        Where only the share `seen` of the cases bears on some table, a step goes about that share of the way there.
        """
        most, least = _MOST_CYCLES if tolerance < ROUGH else _MOST_ROUGH_CYCLES, tolerance * self._cases
        for following in islice(self.cycles(point), most):
            stalled = not following.objective - point.objective > least
            if stalled and not (seen and self._next_gain(following) / seen > max(least * seen, _NEGLIGIBLE)):
                return (following if following.objective > point.objective - least else point), True
            point = following
        return point, False

    def best(self, starts: Iterable[Parts]) -> Point:
        """The best of rough climbs, which are spread over the threads or the cluster.

        A Gaussian that has shrunk onto a few cases has any likelihood at all, so it wins only if all have one.
        """

        def merit(point: Point) -> tuple[bool, float]:
            spreads = (line[..., -1].min() for line in point.tables.gaussian)
            return bool(min(spreads, default=1) ** 2 > 2 * LEAST_VARIANCE), point.objective

        def summits() -> Iterator[Point]:
            own, budget = self.expectation, self.budget
            brief = budget.cluster is None and (budget.threads == 1 or own.cases.states.size < _WORTH_THREADS)
            shared = _Restarts(own.setting._replace(budget=Budget(budget.memory, 1)), own.families, self.prior, [own])
            for point, steps in spread(_restart, shared, starts, budget, brief=brief):
                self.steps += steps
                keep_going(budget, "EM steps", self.steps)
                yield point

        return max(summits(), key=merit)


def _flattened(tables: Parts) -> Floats:
    """Roots of probabilities, so that a leap cannot make one negative."""
    return np.concatenate([np.sqrt(tables.discrete), *(line.ravel() for line in tables.gaussian)])


class _Restarts(NamedTuple):
    """Each thread takes an E step of its own from those that are `idle`, or else makes one."""

    setting: Setting
    families: Sequence[Family]
    prior: Prior
    idle: list[Expectation]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Restarts, (self.setting, self.families, self.prior, [])


def _restart(shared: _Restarts, tables: Parts, watch: Watch) -> tuple[Point, int]:
    try:
        expectation = shared.idle.pop()
    except IndexError:
        expectation = Expectation(shared.setting, shared.families)
    em = Em(expectation, shared.prior, watch.budget)
    point, _ = em.climb(em.start(tables), ROUGH)
    shared.idle.append(expectation)
    return point, em.steps
