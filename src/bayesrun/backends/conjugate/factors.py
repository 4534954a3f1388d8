"""What every conjugate step reads, and what it gives back."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.build import reduce
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Axis, Expr, Source, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.terms import Term, expand, hold, release
from bayesrun.errors import BayesError, Declined, InferenceError, listing
from bayesrun.limits import Budget
from bayesrun.model.laws import Law, Potential
from bayesrun.model.ranges import range_of
from bayesrun.model.summaries import summarised
from bayesrun.model.variables import RandomVariable

# On longer plates the algebra leaves the data alone, and only the sums that a step needs are ever computed.
EAGER_ROWS = 1000


class Factor:
    """A law or a potential. `origin` is the factor as the user wrote it, of which this may be a remnant."""

    def __init__(self, source: Law | Potential, origin: Factor | None = None) -> None:
        self.source, self.plate, self.span = source, source.plate, source.span
        self.origin: Factor = origin.origin if origin else self
        self.law = source if isinstance(source, Law) else None
        self.defines = self.law.variables if self.law else ()
        self.evidence = self.law is None or self.law.observed
        self.reads = source.parents.union(self.defines) if isinstance(source, Law) else source.term.sources
        self._terms: dict[frozenset[Source], list[Term]] = {}

    @cached_property
    def density(self) -> Expr:
        """Of one row."""
        source = self.source
        if isinstance(source, Potential):
            return hold(source.term, self.plate) if self.plate.size > EAGER_ROWS else source.term
        if source.summary is not None:
            return source.log_density()
        if self.plate.size > EAGER_ROWS and source.distribution.name != "MultivariateNormal":
            source = source.map(lambda expr: hold(expr, self.plate))
        return source.distribution.log_density(source.value)

    def terms(self, block: Iterable[Source], positive: frozenset[Source]) -> list[Term]:
        variables = self.reads.intersection(block)
        if variables not in self._terms:
            self._terms[variables] = expand(self.density, variables, positive)
        return self._terms[variables]

    @cached_property
    def bounded_by(self) -> frozenset[Source]:
        """The variables that the support depends on, which the density does not show."""
        if self.law is None:
            return frozenset()
        support = self.law.distribution.support
        return support.lower.sources | support.upper.sources

    def may_misuse(self, variable: Source | None = None) -> bool:
        """Whether an argument, or one that reads `variable`, can leave its range, which the density does not show."""
        for _, expr, lower, upper in self.law.distribution.requirements() if self.law else ():
            if expr.sources and (variable is None or variable in expr.sources):
                reach = range_of(expr)
                if reach.low < lower or (reach.high > upper and _highest(expr, variable) > upper + 1e-9):
                    return True
        return False

    @property
    def proper(self) -> bool:
        return self.law is None or self.law.distribution.proper

    @property
    def normalised(self) -> bool:
        law = self.law
        return not (law and law.summary) or summarised(law.distribution, law.summary, law.name, law.span).normalised

    @property
    def title(self) -> str:
        law = self.origin.law
        if law is None:
            return f"the potential on line {self.span.line}" if self.span else "a potential"
        return f"the {law.distribution.name} {'likelihood' if law.observed else 'prior'} of `{law.name}`"

    def remnant(self, potential: Potential) -> Factor:
        return Factor(potential._replace(span=self.span), self)


def _highest(expr: Expr, variable: Source | None) -> float:
    """Intervals overstate a probability like 2 * p * (1 - p). In conjugate form it is smooth, so a grid serves."""
    if not isinstance(variable, RandomVariable) or expr.sources != {variable} or variable.range is None:
        return math.inf
    if variable.range.high - variable.range.low == math.inf:
        return math.inf
    grid = np.linspace(variable.range.low, variable.range.high, 65)
    peak = Array(reduce("max", expr, *expr.axes))
    return float(evaluate(peak, {variable: np.repeat(grid[:, None], variable.size, axis=1)}).max())


class Setting(NamedTuple):
    """`positive` variables are never negative. If `conditioned`, events that no step sees also restrict the problem."""

    positive: frozenset[Source]
    discrete: frozenset[Source]
    budget: Budget
    conditioned: bool = False

    def improper(self, priors: Sequence[Factor], why: str) -> BayesError:
        blamed = [prior for prior in priors if not prior.proper] or priors
        message = f"the posterior of {names(v for prior in blamed for v in prior.defines)} is improper"
        if self.conditioned:
            return Declined(f"{message} without the conditions")
        return InferenceError(f"{message}: {why}", blamed[0].span, "give it a proper prior, or supply more data")

    def probe(self, expr: Expr, axes: tuple[Axis, ...]) -> Floats:
        """Its values at an unremarkable point, where whatever is zero is zero everywhere."""
        if discrete := expr.sources & self.discrete:
            raise Declined(f"the update would differ in kind with {names(by_name(discrete))}")
        values = {
            variable: 0.6 + 0.3 * np.sin(len(variable.name) + np.arange(variable.size))[None]
            for variable in expr.sources
            if isinstance(variable, Variable)
        }
        return np.asarray(evaluate(Array(release(expr), axes), values)[0])


class Absorption(NamedTuple):
    """The product of some factors, rewritten as `laws` for a block of variables times `leftover`, which is free of it.

    Both may depend on the other variables that the factors read.
    """

    laws: list[Law]
    leftover: Callable[[], list[Factor]]
    steps: Callable[[], list[str]]


def names(variables: Iterable[Source]) -> str:
    return listing(f"`{name}`" for name in dict.fromkeys(map(repr, variables)))


def by_name(variables: Iterable[Source]) -> list[Source]:
    return sorted(variables, key=repr)


def priors_of(block: Iterable[RandomVariable], factors: Iterable[Factor]) -> list[Factor]:
    members = set(block)
    return [factor for factor in factors if members.intersection(factor.defines)]
