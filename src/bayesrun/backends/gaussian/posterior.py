"""The posterior of linear Gaussian models. Given the discrete variables, any linear quantity is Normal."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from itertools import compress
from typing import Any, TypeVar, cast

import numpy as np

from bayesrun.algebra.arrays import element, flatten, stack
from bayesrun.algebra.build import ZERO, elements, take
from bayesrun.algebra.evaluate import Values
from bayesrun.algebra.graph import Array, Constant, Expr, Positions, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.backends.chains.links import Clock
from bayesrun.backends.gaussian.cases import Cases, Discrete, Switched
from bayesrun.backends.gaussian.mixture import covariance_of, marginals_of, mixed, sides_of
from bayesrun.backends.gaussian.rows import HybridRows
from bayesrun.backends.gaussian.sums import Linear
from bayesrun.distributions.continuous import Normal
from bayesrun.errors import Declined
from bayesrun.model.laws import Law, Problem
from bayesrun.model.variables import Element, RandomVariable, finite_index
from bayesrun.posteriors.base import Estimate, Form, Marginal, Posterior, Settings, combine
from bayesrun.posteriors.rebindable import Rebindable

T = TypeVar("T")
_LARGEST_JOINT = 200


class GaussianPosterior(Rebindable):
    """With a clock it answers only about single elements of that variable, each given the evidence up to its time."""

    _share = 1.0  # of each variable's elements, at least this is left by `with_fewer`

    def __init__(
        self, problem: Problem, settings: Settings, method: str, discrete: Discrete[Any], clock: Clock | None = None
    ) -> None:
        self._problem, self._settings, self._method, self._clock = problem, settings, method, clock
        self._discrete, self._observed = discrete, dict[Law, Floats]()
        self._switched = Switched(problem, settings.budget, discrete, clock)
        self._system, self._normals = self._switched.system, self._switched.normals
        self._linear = Linear(self._system, filtered=clock is not None)
        self._is_normal = self._linear.is_normal

    def with_observed(self, values: Mapping[Law, Floats]) -> GaussianPosterior:
        other = copy(self)
        other._observed = {**self._observed, **values}
        other._switched = self._switched.with_observed(other._observed)
        return other

    def with_fewer(self, values: Mapping[Law, Floats], sizes: Mapping[RandomVariable, int]) -> GaussianPosterior:
        values, clock = {**self._observed, **values}, self._clock
        cut = {law: _shortened(law, values.get(law), sizes) for law in self._problem.laws}
        if clock:
            clock = clock._replace(latest={cut[law][0]: times[cut[law][1]] for law, times in clock.latest.items()})
        problem = self._problem._replace(laws=tuple(law for law, _ in cut.values() if law.plate.size))
        other = GaussianPosterior(problem, self._settings, self._method, self._discrete, clock)
        other._share = min((size / variable.size for variable, size in sizes.items()), default=1)
        return other

    def _moments(self, x: Array) -> tuple[Floats, Floats, Floats]:
        """The weight of each case, and in each the means and variances of the elements of a linear array."""
        cases = self._switched.cases([x.expr])
        if (variances := self._linear.variances(x, cases)) is not None:
            return cases.weights, self._linear.means(x, cases), variances
        # As nodes of their own, any number of sums take one more pass.
        x = flatten(x)
        own = Array(elements(RandomVariable("a sum", (range(x.shape[0]),)), x.dims), x.dims)
        law = Law("a sum", x.dims[0], Array(own.expr), Normal(mean=x.expr, sd=0.0))
        problem = self._problem._replace(laws=(*self._problem.laws, law))
        larger = GaussianPosterior(problem, self._settings, self._method, self._discrete)
        return (larger.with_observed(self._observed) if self._observed else larger)._moments(own)

    def _joint(self, x: Array, cases: Cases) -> tuple[Floats, Floats]:
        return self._linear.means(x, cases), self._linear.covariances(x, cases)

    def _elsewhere(self, xs: Sequence[Array], question: Callable[[Posterior, Sequence[Array]], T]) -> T:
        """Put a question that is discrete, or is not linear, to a problem that has just what it needs."""
        if self._share < 1:
            raise Declined("it would be put to elements that are not there")
        if all(self._normals.isdisjoint(x.expr.sources) for x in xs):
            found = self._switched.ask_discrete(lambda posterior: question(posterior, xs))
        else:
            from bayesrun.backends.gaussian.nonlinear import in_terms_of_sums

            cases = self._switched.cases(x.expr for x in xs)
            found = question(*in_terms_of_sums(xs, self._linear, cases, self._settings))
        if isinstance(found, Estimate) and found.method in ("conjugate", "elimination", "junction_tree"):
            return cast(T, found._replace(method=self._method))
        return found

    def marginal(self, x: Expr) -> Marginal:
        return self.marginals(Array(x))[0]

    def marginals(self, x: Array) -> Sequence[Marginal]:
        if self._is_normal(x.expr):
            return marginals_of(*self._moments(x), self._method)
        if x.dims and not self._normals.isdisjoint(x.expr.sources):
            return super().marginals(x)
        return self._elsewhere([x], lambda posterior, xs: posterior.marginals(xs[0]))

    def expectation(self, x: Array) -> Estimate:
        if self._is_normal(x.expr):
            cases = self._switched.cases([x.expr])
            means = self._linear.means(x, cases)
            return Estimate((means[0] if len(means) == 1 else cases.weights @ means).reshape(x.shape), self._method)
        if self._linear.gap(x) is not None:
            return self.chances(x)
        return self._each(x, lambda posterior, xs: posterior.expectation(xs[0]))

    def variance(self, x: Array) -> Estimate:
        if not self._is_normal(x.expr):
            return self._each(x, lambda posterior, xs: posterior.variance(xs[0]))
        return Estimate(mixed(*self._moments(x))[1].reshape(x.shape), self._method)

    def _each(self, x: Array, question: Callable[[Posterior, Sequence[Array]], Estimate]) -> Estimate:
        """An array that is not linear is asked about an element at a time, since each involves few sums."""
        if not x.dims or self._normals.isdisjoint(x.expr.sources):
            return self._elsewhere([x], question)
        parts = (Array(element(x, position)) for position in range(math.prod(x.shape)))
        return combine([self._elsewhere([part], question) for part in parts], x.shape)

    def covariance(self, x: Expr, y: Expr) -> Estimate:
        pair = [Array(x), Array(y)]
        if not self._is_normal(stack(pair).expr):
            return self._elsewhere(pair, lambda posterior, xs: posterior.covariance(xs[0].expr, xs[1].expr))
        cases = self._switched.cases([x, y])
        return Estimate(covariance_of(cases.weights, *self._joint(stack(pair), cases)), self._method)

    def _sides(self, events: Array) -> Floats | None:
        gap = self._linear.gap(events)
        return None if gap is None else sides_of(events, *self._moments(gap))

    def chances(self, events: Array) -> Estimate:
        if self._normals.isdisjoint(events.expr.sources):
            return self._elsewhere([events], lambda posterior, xs: posterior.chances(xs[0]))
        sides = self._sides(events)
        return super().chances(events) if sides is None else Estimate(sides[1], self._method)

    def table(self, indices: Sequence[Expr], sizes: Sequence[int]) -> Estimate:
        if list(sizes) == [2] and (sides := self._sides(Array(indices[0]))) is not None:
            return Estimate(sides, self._method)
        arrays = [Array(index) for index in indices]
        return self._elsewhere(arrays, lambda posterior, xs: posterior.table([x.expr for x in xs], sizes))

    def state_tables(self, elements: Sequence[Element]) -> Estimate:
        return self._elsewhere([], lambda posterior, _: posterior.state_tables(elements))

    def likeliest(self, elements: Sequence[Element]) -> tuple[list[int], Estimate]:
        states, log = self._elsewhere([], lambda posterior, _: posterior.likeliest(elements))
        return states, log._replace(method=self._method)

    def log_evidence(self) -> Estimate:
        return Estimate(self._switched.log_evidence(), self._method)

    def joint_form(self, xs: Sequence[Array]) -> Form | None:
        count = sum(math.prod(x.shape) for x in xs)
        if not self._clock and int(count * self._share) <= _LARGEST_JOINT < count:
            raise Declined("the elements that are left have a joint form")
        if self._clock or len(self._switched.solutions) > 1 or not 1 < count <= _LARGEST_JOINT:
            return None
        whole = stack([Array(element(x, at)) for x in xs for at in range(math.prod(x.shape))])
        if not (whole.expr.sources <= self._normals and self._is_normal(whole.expr)):
            return None
        (mean,), (covariance,) = self._joint(whole, self._switched.cases([]))
        return Form("MultivariateNormal", {"mean": mean, "cov": covariance})

    def for_rows(
        self, indices: Sequence[Expr], sizes: Sequence[int], x: Expr, columns: Sequence[Element]
    ) -> HybridRows:
        """Gives a table over `indices`, or the distribution of `x`, under further evidence on `columns`."""
        continuous = np.array([not variable.finite for variable, _ in columns])
        whole = stack([*(Array(take(*column)) for column in compress(columns, continuous)), Array(x)])
        if not self._is_normal(whole.expr) or any(self._normals & index.sources for index in indices):
            raise Declined("the question is neither discrete nor linear")
        cases, discrete = self._switched.cases([x]), None
        self._settings.budget.require(3 * len(cases.cells) * whole.shape[0] ** 2, "the columns' covariances")
        own = [finite_index(place) for place in cases.elements]
        if indices or self._switched.rest.variables:
            keys, counts = zip(*own, *zip(indices, sizes, strict=True), (ZERO, 1), strict=True)
            discrete = self._switched.scorer(keys, counts, list(compress(columns, ~continuous)))
        count = math.prod(size for _, size in own)
        settled = set(columns).issuperset(cases.elements)
        return HybridRows(continuous, discrete, cases.cells, count, settled, *self._joint(whole, cases))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Values, str]:
        switched, values, method = self._switched, dict[Variable, Floats](), "forward"
        self._settings.budget.require(2 * count * self._system.held, "these draws")
        if switched.rest.variables:
            drawn, method = switched.ask_discrete(lambda posterior: posterior.draw(count, rng))
            values.update(drawn)
        chosen, draws = switched.solutions_of(values, count), np.empty((count, self._system.held))
        for at in np.flatnonzero(np.bincount(chosen)).tolist():
            draws[chosen == at] = switched.solutions[at].draw(int(np.count_nonzero(chosen == at)), rng)
        return {**values, **self._system.values(draws)}, method  # type: ignore[dict-item]

    def cost(self) -> str:
        cases = len(self._switched.solutions)
        each = f", for each of {cases:,} joint states of the discrete variables" if cases > 1 else ""
        return f"{self._system.stages:,} steps that carry at most {self._system.widest:,} unknowns{each}"

    def steps(self) -> list[str]:
        return [f"Condition the Normal variables on the evidence forwards, and then smooth backwards: {self.cost()}"]


def _shortened(law: Law, values: Floats | None, sizes: Mapping[RandomVariable, int]) -> tuple[Law, Positions]:
    """The law of the rows that have `values`, or else that define the elements that are left; and those rows."""
    if values is None:
        size = sizes.get(law.variable, math.inf) if law.variable else math.inf
        rows = np.flatnonzero(law.positions.reshape(law.plate.size, -1).max(axis=1) < size)
        return law if len(rows) == law.plate.size else law.restrict(rows), rows
    gaps = np.isnan(values).reshape(len(values), -1)
    if (gaps != gaps[:, :1]).any():
        raise Declined("part of a vector is missing")
    law = law.restrict(rows := np.flatnonzero(~gaps[:, 0]))
    value = Array(Constant(values[rows], (law.plate, *law.value.dims)), law.value.dims)
    return Law(law.name, law.plate, value, law.distribution, law.span), rows
