"""The few single numbers that a question depends on, each with its distribution given those before it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Set
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.build import ONE, ZERO, take
from bayesrun.algebra.evaluate import Evaluator, Values, evaluate
from bayesrun.algebra.graph import Apply, Array, Expr, Reduce, Select, Source, Take, Variable, walk
from bayesrun.algebra.operations import SCALAR, Floats
from bayesrun.algebra.rewrite import Replacement
from bayesrun.backends.integration.formulas.conversions import transformed
from bayesrun.backends.integration.scalars.stretched import Stretched
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.continuous import Normal
from bayesrun.distributions.mixtures import Choice
from bayesrun.model.ranges import range_of_support
from bayesrun.model.variables import RandomVariable

# Beyond this log probability, quantiles are found by slow searches, which the other points should not wait for.
_FAR = -69.0
_FEW_SCORES, _FEW_POINTS = 1000, 256


def value_of(variable: Variable) -> Expr:
    return take(variable, 0)


def put(values: dict[Variable, Expr]) -> Replacement:
    """Rewrites expressions with others in place of single numbers."""

    def reader(value: Expr) -> Callable[[Expr], Expr]:
        return lambda _: value

    return Replacement({variable: reader(value) for variable, value in values.items()})


def compute(expr: Expr, values: Values, count: int) -> Floats:
    """A number for each of `count` points."""
    read = {variable: column for variable, column in values.items() if variable in expr.sources}
    return np.broadcast_to(Evaluator(read)(expr) if count <= _FEW_POINTS else evaluate(Array(expr), read), count)


def pick(values: Values, rows: np.ndarray | slice) -> dict[Variable, Floats]:
    return {variable: column[rows] for variable, column in values.items()}


def quantile(d: Distribution, values: Values, log_below: Floats, log_above: Floats) -> Floats:
    """The points with these probabilities on their two sides, each found from the smaller."""
    result, upper, log_p = np.empty(len(log_below)), log_above < log_below, np.minimum(log_below, log_above)
    values = {variable: column for variable, column in values.items() if variable in d.sources}
    if isinstance(d, Choice):
        index, result[:] = compute(d.index, values, len(result)), np.nan
        for position, option in enumerate(d.options):
            own = index == position
            result[own] = quantile(option, pick(values, own), log_below[own], log_above[own])
        return result
    for side, on_side in (True, upper), (False, ~upper):
        for part in on_side & (log_p < _FAR), on_side & ~(log_p < _FAR):
            if part.any():
                result[part] = d.quantile(log_p[part, None], pick(values, part), upper=side)[:, 0]
    return result


def at_scores(d: Distribution, values: Values, scores: Floats) -> Floats:
    """The quantiles that match those of a standard Normal."""
    if isinstance(d, Stretched):
        return d.at_scores(scores)
    if isinstance(d, Normal):
        return compute(d["mean"], values, len(scores)) + compute(d["sd"], values, len(scores)) * scores
    return quantile(d, values, *tails_at(scores))


def tails_at(scores: Floats) -> tuple[Floats, Floats]:
    """The logs of the probabilities below and above Normal scores."""
    if len(scores) > _FEW_SCORES:
        return SCALAR["log_Phi"](scores), SCALAR["log_Phi"](-scores)
    lesser = np.array([math.erfc(abs(score) / math.sqrt(2)) / 2 for score in scores.tolist()])  # spares SciPy's import
    small, large = np.log(lesser), np.log1p(-lesser)
    return np.where(scores < 0, small, large), np.where(scores < 0, large, small)


def affine_nodes(roots: Iterable[Expr], variables: Set[Source], known_weights: bool) -> set[Expr]:
    """The nodes that are plainly affine in `variables`: with known coefficients, or else any that are free of them."""

    def weight(node: Expr) -> bool:
        return not node.sources if known_weights else variables.isdisjoint(node.sources)

    found: set[Expr] = set()
    for node in walk(*roots):
        match node:
            case _ if weight(node):
                continue
            case Take(source=source, position=position):
                plain = source in variables and not position.sources
            case Apply(operation="add" | "sub" | "neg") | Reduce(operation="sum"):
                plain = all(child in found or weight(child) for child in node.children)
            case Apply(operation="mul" | "div" as operation, children=(a, b)):
                plain = (a in found and weight(b)) or (operation == "mul" and b in found and weight(a))
            case Select(index=index, options=options):
                plain = weight(index) and all(option in found or weight(option) for option in options)
            case _:
                plain = False
        if plain:
            found.add(node)
    return found


class Ground(NamedTuple):
    """The joint density is that of the laws times `exp(log_weight)`, where `condition` holds.

    A question is about `target`, and for a covariance its `partner`. The weight peaks at the zeros of `peaks`.
    """

    laws: dict[Variable, Distribution]
    target: Expr
    log_weight: Expr = ZERO
    condition: Expr = ONE
    partner: Expr = ZERO
    peaks: tuple[Expr, ...] = ()

    @property
    def roots(self) -> tuple[Expr, ...]:
        arguments = (expr for d in self.laws.values() for expr in d.expressions())
        return self.log_weight, self.condition, self.target, self.partner, *arguments

    @property
    def weighted(self) -> bool:
        return self.log_weight is not ZERO or self.condition is not ONE

    def ancestry(self, sources: Iterable[Source]) -> list[Variable]:
        """Some variables and their ancestors, parents first."""
        wanted, found = set(sources), dict[Variable, None]()

        def visit(among: Set[Source]) -> None:
            for variable, d in self.laws.items():
                if variable in among and variable not in found:
                    visit(d.sources)
                    found[variable] = None

        visit(wanted)
        return list(found)

    def weighed(self) -> list[Variable]:
        """The variables whose laws will not do as a guide to the posterior."""
        return self.ancestry(self.log_weight.sources.union(v for v, law in self.laws.items() if not law.proper))

    def map(self, rewrite: Callable[[Expr], Expr]) -> Ground:
        laws = {variable: d.map(rewrite) for variable, d in self.laws.items()}
        target, log_weight, condition, partner = map(rewrite, self[1:5])
        return Ground(laws, target, log_weight, condition, partner, self.peaks).pruned()

    def pruned(self) -> Ground:
        """With only the laws that matter, in order."""
        needed = self.ancestry(source for expr in self[1:5] for source in expr.sources)
        for variable in needed:
            if isinstance(variable, RandomVariable):
                variable.range = range_of_support(self.laws[variable])
        return self._replace(laws={variable: self.laws[variable] for variable in needed})

    def closed(self, x: Expr) -> Distribution | None:
        """The closed form of a function of one variable, leaving any weight aside."""
        if isinstance(x, Take):
            d = self.laws.get(x.source)  # type: ignore[call-overload]
            return d if d is not None and not d.sources else None
        positive = {variable for variable, d in self.laws.items() if range_of_support(d).low >= 0}
        if len(x.sources) != 1:
            return None
        return transformed(x, lambda atom: None if atom is x else self.closed(atom), positive)
