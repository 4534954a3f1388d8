"""Hidden Normal variables whose few parameters go to quadrature: a mixture with a solution for each of its points."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from bayesrun.algebra.arrays import stack
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Apply, Array, Expr, walk
from bayesrun.algebra.operations import Floats
from bayesrun.backends.conjugate.update import Update
from bayesrun.backends.gaussian.cases import Cases
from bayesrun.backends.gaussian.collapse import Smoothed
from bayesrun.backends.gaussian.mixture import covariance_of, log_below, marginals_of, mixed, sides_of
from bayesrun.backends.gaussian.sums import Linear
from bayesrun.backends.integration.lattices import Rule
from bayesrun.backends.integration.posterior import Integration
from bayesrun.errors import Declined
from bayesrun.model.laws import Law
from bayesrun.posteriors.base import Estimate, Marginal, Settings

Moments = tuple[Floats, Floats, Floats]  # the weight of each point, and the means and variances there
_LEVELS, _MOST_NUMBERS = 3, 2e8
# How nearly a rule must match a finer one on the parameters, and a far rougher one on the states.
_ACCURACY, _AGREEMENT = 5e-7, 3e-4
_POLYNOMIAL = {"add", "sub", "neg", "mul"}  # anything else could have a pole that the rule never meets
_STRETCHES, _NEGLIGIBLE = np.array([0, 1, 1.25, 1.5, 2, 3, 4, 6, 10]), -20.0
_LEAST_CHANCE = 1e-6  # a smaller one could come from beyond the rule's last points


class Averaged(Integration):
    """It answers about quantities that are linear given the parameters, and leaves all else to quadrature alone."""

    def __init__(self, update: Update, settings: Settings, smoothed: Law) -> None:
        super().__init__(update, settings)
        assert isinstance(smoothed.distribution, Smoothed)
        self._likelihood = smoothed.distribution.likelihood
        self._linear = Linear(self._likelihood.system)
        self._rule, self._solved = cache(self._rule_at), cache(self._solved_at)

    def _rule_at(self, level: int) -> tuple[Rule, Floats]:
        """A rule, and the filter's free numbers at its points."""
        rule, argument = self.lattices.rule(level), self._likelihood.argument
        if not argument.expr.sources <= rule.values.keys():
            raise Declined("quadrature gives no points for some parameters")
        weights, rougher = (own / own.sum() for own in (rule.weights, rule.rougher))
        return Rule(rule.values, weights, rougher), evaluate(argument, rule.values)

    def _solved_at(self, level: int) -> Cases | None:
        """None if the rule misses the moments of the free numbers, which takes no pass of the filter to see."""
        (rule, numbers), (finer, others), system = self._rule(level), self._rule(level + 1), self._likelihood.system
        size = len(numbers) * (system.state + system.likely_records + 6 * system.held)
        if size > min(_MOST_NUMBERS, system.budget.memory / 8):
            raise Declined("there are too many hidden states to average by quadrature")
        if not _agree(mixed(rule.weights, numbers, 0 * numbers), mixed(finer.weights, others, 0 * others), _ACCURACY):
            return None
        solutions = [self._likelihood.solution(own[None], len(numbers)) for own in numbers]
        return Cases(rule.weights, solutions, dict(rule.values))

    def _settled(self, x: Array, chances: Callable[..., Floats] | None = None) -> tuple[Cases, Moments]:
        """By the first rule that agrees with its rougher one on the moments, and on any `chances` that they give."""
        parameters = x.expr.sources - self._linear.normals
        steps = {node.operation for node in walk(x.expr) if isinstance(node, Apply) and node.sources & parameters}
        for level in range(_LEVELS):
            if (cases := self._solved(level)) is None:
                continue
            if not (parameters <= cases.values.keys() and steps <= _POLYNOMIAL):
                break
            if (variances := self._linear.variances(x, cases)) is None:
                break
            moments = self._linear.means(x, cases), variances
            fine, rough = (cases.weights, *moments), (self._rule(level)[0].rougher, *moments)
            found, other = (chances(*own) if chances else np.ones(1) for own in (fine, rough))
            if found.min() < _LEAST_CHANCE:
                break
            if _agree(mixed(*fine), mixed(*rough), _AGREEMENT) and np.allclose(found, other, _AGREEMENT, 0):
                if self._explodes(x, level, *mixed(*fine)):
                    break
                return cases, fine
        raise Declined("quadrature cannot average the hidden states accurately")

    @np.errstate(all="ignore")
    def _explodes(self, x: Array, level: int, mean: Floats, variance: Floats) -> bool:
        """Whether unknown slopes beyond the rule's reach bear on a moment, as they do on a long forecast."""
        (rule, numbers), likelihood, tables = self._rule(level), self._likelihood, self._likelihood.system.tables
        slopes = [at for own in tables.slopes() if own.flat[0] < tables.free for at in own.ravel().tolist()]
        centre = numbers[rule.weights.argmax()]
        for edge in {*numbers[:, slopes].argmin(axis=0).tolist(), *numbers[:, slopes].argmax(axis=0).tolist()}:
            far = np.tile(centre, (len(_STRETCHES), 1))
            far[:, slopes] += _STRETCHES[:, None] * (numbers[edge] - centre)[slopes]
            solutions = [likelihood.solution(own[None]) for own in far]
            logs = np.array([own.log_evidences.sum() for own in solutions])
            values = {variable: rows[[edge] * len(far)] for variable, rows in rule.values.items()}
            cases = Cases(np.ones(len(far)), solutions, values)
            variances = self._linear.variances(x, cases)
            assert variances is not None
            sizes = ((self._linear.means(x, cases) - mean) ** 2 + variances) / variance
            if ((sizes > 1e6) & (np.log(sizes) + (logs - logs[0])[:, None] > _NEGLIGIBLE)).any():
                return True
        return False

    def marginal(self, x: Expr) -> Marginal:
        return self.marginals(Array(x))[0] if self._linear.is_normal(x) else super().marginal(x)

    def marginals(self, x: Array) -> Sequence[Marginal]:
        if not self._linear.is_normal(x.expr):
            return super().marginals(x)
        return marginals_of(*self._settled(x, _in_the_tail)[1], "quadrature")

    def expectation(self, x: Array) -> Estimate:
        if self._linear.is_normal(x.expr):
            return Estimate(mixed(*self._settled(x)[1])[0].reshape(x.shape), "quadrature")
        return super().expectation(x) if self._linear.gap(x) is None else self.chances(x)

    def variance(self, x: Array) -> Estimate:
        if not self._linear.is_normal(x.expr):
            return super().variance(x)
        return Estimate(mixed(*self._settled(x)[1])[1].reshape(x.shape), "quadrature")

    def covariance(self, x: Expr, y: Expr) -> Estimate:
        if not self._linear.is_normal((pair := stack([Array(x), Array(y)])).expr):
            return super().covariance(x, y)
        cases, (weights, means, _) = self._settled(pair)
        return Estimate(covariance_of(weights, means, self._linear.covariances(pair, cases)), "quadrature")

    def _sides(self, events: Array, gap: Array) -> Floats:
        sides = partial(sides_of, events)
        return sides(*self._settled(gap, sides)[1])

    def chances(self, events: Array) -> Estimate:
        gap = self._linear.gap(events)
        return super().chances(events) if gap is None else Estimate(self._sides(events, gap)[1], "quadrature")

    def event_table(self, event: Expr) -> Estimate:
        return super().event_table(event) if self._linear.gap(Array(event)) is None else self.table([event], [2])

    def table(self, indices: Sequence[Expr], sizes: Sequence[int]) -> Estimate:
        gap = self._linear.gap(Array(indices[0])) if list(sizes) == [2] else None
        return (
            super().table(indices, sizes)
            if gap is None
            else Estimate(self._sides(Array(indices[0]), gap), "quadrature")
        )


def _agree(first: tuple[Floats, Floats], second: tuple[Floats, Floats], share: float) -> bool:
    """Whether means and variances do, to some share of the sds and variances."""
    (mean, variance), (other, others) = first, second
    scale = np.sqrt(variance) + 1e-6 * np.abs(mean)
    return bool((np.abs(mean - other) <= share * scale).all() and (np.abs(variance - others) <= share * scale**2).all())


def _in_the_tail(weights: Floats, means: Floats, variances: Floats) -> Floats:
    """The chances of lying more than one sd below the mean, which show whether quantiles can be trusted."""
    mean, variance = mixed(weights, means, variances)
    return np.where(
        variance > 0, weights @ np.exp(log_below(mean - np.sqrt(variance), means, np.sqrt(variances), True)), 1
    )
