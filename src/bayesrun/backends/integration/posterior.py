"""The posterior of a problem that has little or no evidence left. Each question gets the most exact answer there is."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from bayesrun.algebra.arrays import element, stack
from bayesrun.algebra.build import ZERO, flat_position, number
from bayesrun.algebra.evaluate import Values, evaluate
from bayesrun.algebra.graph import Apply, Array, Expr, Take, walk
from bayesrun.algebra.operations import Floats
from bayesrun.backends.conjugate.update import Update
from bayesrun.backends.integration.forms import Forms
from bayesrun.backends.integration.marginal import integrated
from bayesrun.backends.integration.moments import Moments
from bayesrun.backends.integration.numeric.nested import Integral
from bayesrun.backends.integration.scalars.ground import Ground
from bayesrun.backends.integration.scalars.solving import COMPARISONS
from bayesrun.distributions.continuous import Beta
from bayesrun.distributions.positive import Gamma
from bayesrun.errors import Declined, InferenceError, WithheldError
from bayesrun.model.laws import Law, Problem
from bayesrun.model.ranges import misused, range_of, varies_continuously
from bayesrun.posteriors.base import MOST_INTEGRATED, Estimate, Form, Marginal, Posterior, Settings
from bayesrun.posteriors.exact import Exact
from bayesrun.posteriors.forms import form_of

if TYPE_CHECKING:
    from bayesrun.backends.integration.forward import Forward
    from bayesrun.backends.integration.lattices import Lattices

T = TypeVar("T")
_LARGEST_JOINT = 200
# The error in the chance that an event fails is relative to at least this, since a far tail is dear to integrate.
_UNWANTED = 1e-3
# Below this shape, a Gamma or Beta variable underflows more than once in a thousand times.
_LEAST_SHAPE = 0.01
# For one integral over each element of an array. Their quantiles take a hundred times as much.
_MOST_WORK = 30_000_000
_MOST_TRIED, _NEGLIGIBLE = 200_000, 0.002


def integrate(update: Update, settings: Settings) -> Posterior:
    """Raises Declined, now or at a question, where only a Markov chain can serve."""
    return Integration(update, settings)


def _feeds_itself(law: Law) -> bool:
    reads = (node for node in walk(*law.distribution.expressions()) if isinstance(node, Take))
    return any(read.source.inputs and not read.source.sources.isdisjoint(law.variables) for read in reads)


def _require_in_range(problem: Problem) -> None:
    """Formulas would take an argument at its word, and give `Bernoulli(a + b)` a probability above 1."""
    walls = {law: wall for law in problem.laws if (wall := misused(law.distribution, {law.plate})).sources}
    count = min(1000, _MOST_TRIED // max(1, sum(variable.size for variable in problem.variables))) if walls else 0
    if count:
        from bayesrun.backends.integration.ancestral import extend

        values = extend(problem.laws, {}, count, np.random.default_rng(0))
        for law, wall in walls.items():
            if np.mean(evaluate(Array(wall, (law.plate,)), values) == 1) > _NEGLIGIBLE:
                message = f"an argument of the distribution of `{law.name}` is often out of its range"
                raise InferenceError(message, law.span, "bound what it depends on, or use a link such as `logit =`")


def _require_distinct(model: Ground) -> None:
    """Two numbers that both round to zero cannot be compared, whether they are integrated over or drawn."""
    shapes = {v: number(law.tails()[0].rate) for v, law in model.laws.items() if isinstance(law, Beta | Gamma)}
    small = {variable for variable, shape in shapes.items() if shape and shape < _LEAST_SHAPE}
    tests = (node for node in walk(model.target) if isinstance(node, Apply) and node.operation in COMPARISONS)
    if model.log_weight is ZERO and any(
        len(test.sources) > 1 and test.sources <= small and ZERO in test.children for test in tests
    ):
        raise WithheldError(
            "this compares numbers that are often too near zero for a float to tell apart",
            hint=f"give their priors shapes of {_LEAST_SHAPE} or more",
        )


class Integration(Posterior):
    def __init__(self, update: Update, settings: Settings) -> None:
        self._update, self._problem, self._settings = update, update.problem, settings
        self._evidence_left = self._problem._replace(conditions=()).has_evidence
        self._improper = next((law for law in self._problem.laws if not law.distribution.proper), None)
        if self._improper and not self._problem.has_evidence:
            message = f"`{self._improper.name}` has an improper prior, and no data bear on it"
            raise InferenceError(message, self._improper.span, "give it a proper prior")
        if settings.method in ("conjugate", "forward") and self._evidence_left:
            raise Declined("the model is not conjugate")
        if settings.method != "forward" and (looped := next(filter(_feeds_itself, self._problem.laws), None)):
            raise Declined(f"`{looped.name}` feeds the recursion that it follows from")
        if not self._problem.has_evidence:
            _require_in_range(self._problem)
        self.forms = Forms(self._problem, settings.method)
        self.moments = Moments(self.forms)
        self._marginals: dict[Expr, Marginal] = {}
        if self._problem.has_evidence and settings.method in (None, "quadrature"):
            # Impossible evidence and improper posteriors are refused before any question.
            self.answer(lambda: self.forms.quadrature.log_normaliser, lambda: 0.0)

    def answer(self, exact: Callable[[], T], sampled: Callable[[], T]) -> T:
        if self._settings.method != "forward":
            self.forms.quadrature.allowance.renew()
            try:
                with np.errstate(all="ignore"):
                    return exact()
            except Declined:
                if self._settings.method or self._evidence_left or self._improper:
                    raise
        return sampled()

    @cached_property
    def _forward(self) -> Forward:
        from bayesrun.backends.integration.forward import Forward

        if self._evidence_left or self._improper:
            raise Declined("quadrature gives no draws")
        return Forward(self._problem, self._settings)

    @cached_property
    def draws(self) -> Posterior:
        return self._forward.posterior()

    def marginal(self, x: Expr) -> Marginal:
        if x not in self._marginals:
            self._marginals[x] = self.answer(lambda: self.forms.marginal(x), lambda: None) or _Cascade(self, x)
        return self._marginals[x]

    def marginals(self, x: Array) -> Sequence[Marginal]:
        def exact() -> Sequence[Marginal]:
            closed = self.forms.marginals(x) if x.dims else [None]
            left, chosen = [at for at, marginal in enumerate(closed) if marginal is None], self._settings.method
            self.forms.require_few(len(left), whole=not chosen)
            if len(left) > MOST_INTEGRATED and not chosen:
                last = self.forms.ground(element(x, left[-1]))
                if len(left) * Integral(self.forms.quadrature.place(last), last.target).least_work > _MOST_WORK:
                    raise Declined("it has too many elements to integrate one by one")
            return [marginal or self.marginal(element(x, position)) for position, marginal in enumerate(closed)]

        return self.answer(exact, lambda: list(self.draws.marginals(x)))

    def expectation(self, x: Array) -> Estimate:
        return self.answer(lambda: self.moments.means(x), lambda: self.draws.expectation(x))

    def variance(self, x: Array) -> Estimate:
        return self.answer(lambda: self.moments.variances(x), lambda: self.draws.variance(x))

    def covariance(self, x: Expr, y: Expr) -> Estimate:
        return self.answer(lambda: self.moments.covariance(x, y), lambda: self.draws.covariance(x, y))

    def table(self, indices: Sequence[Expr], sizes: Sequence[int]) -> Estimate:
        return self._table(indices, sizes, 0.0)

    def event_table(self, event: Expr) -> Estimate:
        return self._table([event], [2], np.array([_UNWANTED, 0]))

    def _table(self, indices: Sequence[Expr], sizes: Sequence[int], floors: Floats | float) -> Estimate:
        self._settings.budget.require(4 * math.prod(sizes), "this table")

        def exact() -> Estimate:
            cell, cells = flat_position(indices, sizes), np.arange(float(math.prod(sizes)))
            if len(cells) == 2 and (chances := self.forms.event(Array(cell))) is not None:
                return Estimate(chances.reshape(sizes), "conjugate")
            if closed := self.forms.marginal(cell):
                return Estimate(closed.pdf(cells.reshape(sizes)).value, "conjugate")
            _require_distinct(model := self.forms.ground(cell))
            placed = self.forms.quadrature.place(model)
            return Estimate(placed.chances(cells, floors).reshape(sizes), "quadrature")

        return self.answer(exact, lambda: self.draws.table(indices, sizes))

    def chances(self, events: Array) -> Estimate:
        def exact() -> Estimate:
            if (found := self.forms.event(events)) is not None:
                return Estimate(found[1], "conjugate")
            self.forms.require_few(math.prod(events.shape))
            return Posterior.chances(self, events)

        return self.answer(exact, lambda: self.draws.expectation(events))

    def log_evidence(self) -> Estimate:
        absorbed = self._update.log_evidence()
        if not self._problem.has_evidence:
            return Estimate(absorbed, "conjugate")

        def exact() -> Estimate:
            self.forms.ground(ZERO)
            return Estimate(self.forms.quadrature.log_normaliser, "quadrature")

        rest = self.answer(exact, lambda: self.draws.log_evidence())
        return rest._replace(value=absorbed + rest.value)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Values, str]:
        return self._forward.draw(count, rng), self._forward.method

    def rough(self, drawn: bool = False) -> Posterior:
        costly = self._evidence_left and (drawn or len(self.forms.quadrature.ground(ZERO).weighed()) > 1)
        return self._rough if costly else self

    @cached_property
    def lattices(self) -> Lattices:
        from bayesrun.backends.integration.lattices import Lattices

        return Lattices(self._problem, self.forms.quadrature)

    @cached_property
    def _rough(self) -> Posterior:
        from bayesrun.posteriors.sampled.draws import Draws

        values = self.lattices.rough_draws(np.random.default_rng(self._settings.seed))
        return Draws({variable: rows[None] for variable, rows in values.items()}, "importance", self._settings)

    def joint_form(self, xs: Sequence[Array]) -> Form | None:
        if not self.forms.apply or self._settings.method == "forward":
            return None
        if (form := self._update.joint_form(xs)) or not 1 < sum(math.prod(x.shape) for x in xs) <= _LARGEST_JOINT:
            return form
        items = [Array(element(x, position)) for x in xs for position in range(math.prod(x.shape))]
        d = self.forms.closed.joint(stack(items))
        return form_of(d) if d else None

    def left_out(self, law: Law) -> Estimate | None:
        from bayesrun.backends.integration.formulas.left_out import left_out

        with suppress(Declined), np.errstate(all="ignore"):
            return Estimate(left_out(law, self.forms.closed), "conjugate") if self.forms.apply else None
        return None

    def steps(self) -> list[str]:
        return self._update.steps()


class _Cascade(Marginal):
    """A number with no closed form: each question by quadrature if it can be, and otherwise from draws."""

    def __init__(self, posterior: Integration, x: Expr) -> None:
        self._posterior, self._x = posterior, x
        self.discrete = range_of(x).whole or not varies_continuously(x)

    @cached_property
    def _exact(self) -> Exact:
        forms = self._posterior.forms
        return integrated(forms.quadrature.place(forms.ground(self._x)), self._x, self._posterior.moments)

    @cached_property
    def _sampled(self) -> Marginal:
        return self._posterior.draws.marginal(self._x)

    def _ask(self, question: Callable[[Marginal], Estimate]) -> Estimate:
        return self._posterior.answer(lambda: question(self._exact), lambda: question(self._sampled))

    def mean(self) -> Estimate:
        return self._posterior.answer(lambda: self._posterior.moments.mean(self._x), lambda: self._sampled.mean())

    def sd(self) -> Estimate:
        return self._posterior.answer(lambda: self._posterior.moments.sd(self._x), lambda: self._sampled.sd())

    def quantile(self, p: Any) -> Estimate:
        return self._ask(lambda marginal: marginal.quantile(p))

    def pdf(self, at: Any) -> Estimate:
        return self._ask(lambda marginal: marginal.pdf(at))

    def cdf(self, at: Any) -> Estimate:
        return self._ask(lambda marginal: marginal.cdf(at))

    def mode(self) -> Estimate:
        return self._ask(lambda marginal: marginal.mode())

    def hdi(self, mass: float) -> Estimate:
        return self._ask(lambda marginal: marginal.hdi(mass))
