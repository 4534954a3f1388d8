"""Send each question to the smallest problem, and the most exact backend, that can answer it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from bayesrun.algebra.graph import Array
from bayesrun.backends.trace import Trace
from bayesrun.errors import Declined, Impossible
from bayesrun.model.conditions import Conditions, finding_text
from bayesrun.model.laws import Problem
from bayesrun.model.model import Model
from bayesrun.model.series import Series
from bayesrun.model.variables import RandomVariable
from bayesrun.planner.plans import Inputs, Plan, plan_of
from bayesrun.planner.rewrites import Rewrites
from bayesrun.planner.routes import ON_CHAINS, ON_NETWORKS, Routes, gaussian_method, is_long_chain, is_network, refusal
from bayesrun.planner.situation import Situation
from bayesrun.posteriors.base import Estimate, Posterior, Settings, combine

if TYPE_CHECKING:
    from bayesrun.backends.factor_graph.posterior import NetworkPosterior
    from bayesrun.model.rebinding import Rebinding
    from bayesrun.planner.reduction import Reduction

T = TypeVar("T")
_ON_NETWORKS = ON_NETWORKS | {None}
_PLANNED = ("elimination", "junction_tree", "gaussian", "kalman")
_KEPT, _MOST_WITHDRAWN = 32, 100


def cached(cache: dict[object, T], key: object, make: Callable[[], T]) -> T:
    cache[key] = found = cache.pop(key) if key in cache else make()
    if len(cache) > _KEPT:
        del cache[next(iter(cache))]
    return found


def planner_for(model: Model) -> Planner:
    if model.diagram is None:
        return Planner(model)
    from bayesrun.planner.decisions import DecidingPlanner

    return DecidingPlanner(model)


class Planner:
    """A model whose variables are all discrete is grounded once, and any evidence is entered into that one graph.

    The planners of a model and of its rebindings share their `plans`.
    """

    _scope: object = None  # what else a plan of this planner depends on

    def __init__(
        self, model: Model, rebinding: Rebinding | None = None, plans: dict[object, Plan] | None = None
    ) -> None:
        self._base, self._rebinding, self._plans = model, rebinding, {} if plans is None else plans
        self.observed = model.observed if rebinding is None else rebinding.observed
        self._latest_rebound: tuple[object, object, Posterior] | None = None
        self._reductions: dict[object, Reduction] = {}
        self._routes: dict[object, Routes] = {}
        self._rewrites: dict[object, Rewrites] = {}
        self._possible: dict[object, None] = {}
        self._lock = threading.RLock()

    @property
    def model(self) -> Model:
        return self._base if self._rebinding is None else self._rebinding.model

    def rebound(self, rebinding: Rebinding) -> Planner:
        return Planner(self._base, rebinding, self._plans)

    @cached_property
    def _posterior(self) -> Callable[[Conditions, Settings, Trace | None], NetworkPosterior] | None:
        model = self.model
        with_laws = {*(law.variable for law in model.laws), *model.free}
        finite = is_network(Problem(tuple(model.laws))) and with_laws.issuperset(model.variables)
        if not finite or not model.variables:
            return None
        from bayesrun.backends.factor_graph.grounding import Grounding
        from bayesrun.backends.factor_graph.posterior import NetworkPosterior

        grounding = Grounding(model.elements)
        try:
            for law in model.laws:
                grounding.add_law(law)
            for factor in model.factors:
                grounding.add_factor(factor)
            for potential in model.potentials:
                grounding.add_potential(potential)
        except Declined:
            return None
        return partial(NetworkPosterior, grounding)

    @cached_property
    def is_gaussian_network(self) -> bool:
        return gaussian_method(Problem(tuple(self.model.laws))) == "gaussian"

    @cached_property
    def _is_long_chain(self) -> bool:
        return is_long_chain(Problem(tuple(self.model.laws)), bool(self._rebinding))

    def settled(self, situation: Situation) -> Situation:
        """The same situation, with any finding that is really a choice stated as an intervention."""
        return situation

    def on_network(
        self, situation: Situation, question: Callable[[NetworkPosterior], T], settings: Settings, trace: Trace | None
    ) -> T | None:
        """The answer from the posterior of the whole model, if that is a network that can give one."""
        if situation.laws or (situation.prior and self.model.observations) or settings.method not in _ON_NETWORKS:
            return None
        if (settings.method in ON_CHAINS and self._is_long_chain) or (posterior := self._posterior) is None:
            return None
        try:
            return question(posterior(situation.conditions, settings, trace))
        except Declined as declined:
            if settings.method is None:
                return None
            raise refusal(settings.method, declined) from None

    def ask(
        self,
        situation: Situation,
        targets: Sequence[Array],
        question: Callable[[Posterior, Sequence[Array]], T],
        settings: Settings,
        trace: Trace | None = None,
    ) -> T:
        """`question` gets a posterior that covers the targets, and the targets with known elements filled in."""
        inputs = None if trace else self._inputs(situation)
        if inputs and (found := self._by_plan(situation, inputs, targets, question, settings)):
            return found[0]
        stated = all(isinstance(s, RandomVariable) and s.states for target in targets for s in target.expr.sources)
        if stated and (
            found := self.on_network(situation, lambda network: (question(network, targets),), settings, trace)
        ):
            return found[0]
        with self._lock, self._naming_conflicts(situation, settings):
            problem, fixed = self.problem(situation, targets, settings)
            routes = self._routes_for(problem, settings._replace(bulky=frozenset()))
            answer, posterior = routes.ask(lambda own: (question(own, fixed), own), trace, settings.bulky)
            if inputs:
                self._keep_plan(situation, inputs, targets, settings, posterior, problem, fixed)
            return answer

    def solve(
        self,
        situation: Situation,
        targets: Sequence[Array],
        settings: Settings,
        solver: tuple[Callable[[Problem, Settings, Any], Any], str],
        question: Callable[[Any, Sequence[Array]], T],
    ) -> T:
        """As `ask`, but of something other than a posterior, made for a goal. It too must have `with_observed`."""
        (make, goal), inputs = solver, self._inputs(situation)
        named = settings._replace(method=goal)
        if inputs and (found := self._by_plan(situation, inputs, targets, question, named)):
            return found[0]
        problem, fixed = self.problem(situation, targets, settings)
        answer = question(made := make(problem, settings, goal), fixed)
        if inputs:
            self._keep_plan(situation, inputs, targets, named, made, problem, fixed)
        return answer

    def _inputs(self, situation: Situation) -> Inputs:
        findings = situation.conditions.findings
        arrays: Inputs = findings.arrays if isinstance(findings, Series) else {}  # type: ignore[assignment]
        return arrays if self._rebinding is None else {**self._rebinding.values, **arrays}  # type: ignore[dict-item]

    def _plan_key(
        self, situation: Situation, inputs: Inputs, targets: Sequence[Array] | None, settings: Settings
    ) -> object:
        conditions = situation.conditions
        rest = conditions._replace(findings={}) if isinstance(conditions.findings, Series) else conditions
        asked = targets and tuple(targets)
        return (
            self._scope,
            tuple(inputs),
            rest.key() if rest else None,
            situation[1:],
            targets is None,
            asked or (),
            settings,
        )

    def _keep_plan(
        self,
        situation: Situation,
        inputs: Inputs,
        targets: Sequence[Array] | None,
        settings: Settings,
        posterior: Any,
        problem: Problem,
        fixed: Sequence[Array],
    ) -> None:
        if hasattr(posterior, "with_observed"):
            read = {source for target in targets or () for source in target.expr.sources}
            laws = self._rebinding.laws if self._rebinding else {}
            plan = plan_of(posterior, problem, fixed, self._reduction(situation), inputs, laws, read)
            if len(self._plans) >= _KEPT:
                self._plans.clear()
            self._plans[self._plan_key(situation, inputs, targets, settings)] = plan

    def _by_plan(
        self,
        situation: Situation,
        inputs: Inputs,
        targets: Sequence[Array] | None,
        question: Callable[[Posterior, Sequence[Array]], T],
        settings: Settings,
    ) -> tuple[T] | None:
        """The answer, if a plan gives one. Whatever goes wrong is left to planning afresh, which can say why."""
        plan = self._plans.get(self._plan_key(situation, inputs, targets, settings))
        if plan is None or (observed := plan.observed(inputs)) is None:
            return None
        with self._lock:
            try:
                latest, findings = self._latest_rebound, situation.conditions.findings
                if latest is None or latest[0] is not plan.posterior or latest[1] is not findings:
                    self._latest_rebound = latest = plan.posterior, findings, plan.posterior.with_observed(observed)
                return (question(latest[2], plan.targets),)
            except (Declined, Impossible):
                return None

    def problem(
        self, situation: Situation, targets: Sequence[Array], settings: Settings
    ) -> tuple[Problem, list[Array]]:
        """What the targets can depend on. Evidence elsewhere must at least be possible."""
        from bayesrun.planner.reduction import merged, only

        with self._lock:
            self._check_method(settings)
            reduction = self._reduction(situation)
            fixed = [Array(reduction.fix(target.expr), target.dims) for target in targets]
            parts = reduction.problems(target.expr for target in fixed)
            fixed = [Array(only(parts.home, target.expr), target.dims) for target in fixed]
            touched = {parts.home[source] for target in fixed for source in target.expr.sources}
            self._check_possible([parts[at] for at in sorted(parts.unchecked - touched)], settings)
            parts.unchecked &= touched
            return merged([parts[at] for at in sorted(touched)]), fixed

    def log_evidence(self, situation: Situation, settings: Settings, trace: Trace | None) -> Estimate:
        inputs = None if trace else self._inputs(situation)
        if inputs and (planned := self._by_plan(situation, inputs, None, lambda own, _: own.log_evidence(), settings)):
            return planned[0]
        if found := self.on_network(situation, lambda network: network.log_evidence(), settings, trace):
            return found
        with self._lock, self._naming_conflicts(situation, settings):
            self._check_method(settings)
            problems = self._reduction(situation).problems(())
            routes = [
                self._routes_for(p, settings if p.variables else settings._replace(method=None)) for p in problems
            ]
            parts = [own.log_evidence(trace) for own in routes]
            if inputs and len(parts) == 1 and parts[0].method in _PLANNED:
                posterior = routes[0].ask(lambda own: own, None)
                self._keep_plan(situation, inputs, None, settings, posterior, problems[0], ())
        methods = [part.method for part in parts]
        whole = combine(parts)
        error = None if whole.mcse is None else float((whole.mcse**2).sum() ** 0.5)
        method = settings.method if settings.method in methods and error is None else whole.method
        return Estimate(float(whole.value.sum()), method or whole.method, error, whole.notes)

    def _check_method(self, settings: Settings) -> None:
        if settings.method in ("gaussian", "kalman") and all(variable.finite for variable in self.model.variables):
            raise refusal(settings.method, Declined("every variable is discrete"))

    def _reduction(self, situation: Situation) -> Reduction:
        from bayesrun.planner.reduction import Reduction

        key = situation.conditions.key(), situation.laws, situation.prior
        return cached(self._reductions, key, lambda: Reduction(self.model, situation))

    def _routes_for(self, problem: Problem, settings: Settings) -> Routes:
        key, method = (problem.laws, tuple(p[:2] for p in problem.potentials), problem.conditions), settings.method
        rewrites = cached(self._rewrites, (key, method), lambda: Rewrites(problem, method, settings.budget))
        return cached(
            self._routes, (key, settings), lambda: Routes(problem, settings, None, rewrites, bool(self._rebinding))
        )

    def _check_possible(self, parts: Sequence[Problem], settings: Settings) -> None:
        for part in parts:
            if (
                part.has_evidence
                and (is_network(part) or part.conditions or any(law.exact for law in part.laws))
                and not any(law.summary for law in part.laws)
            ):
                routes = self._routes_for(part, Settings(budget=settings.budget))
                cached(self._possible, routes, routes.check_possible)

    @contextmanager
    def _naming_conflicts(self, situation: Situation, settings: Settings) -> Iterator[None]:
        """A reduced problem has forgotten the findings' names, so withdraw some at a time to see which conflict."""
        try:
            yield
        except Impossible as error:
            whole = situation.conditions
            if error.conflict or not (whole.findings or whole.events):
                raise
            findings, events = list(whole.findings.items()), whole.events
            left, step = list(range(len(findings) + len(events))), max(2, len(findings) + len(events))

            def part(chosen: list[int]) -> Conditions:
                own = dict(findings[at] for at in chosen if at < len(findings))
                return whole._replace(
                    findings=own, events=tuple(events[at - len(findings)] for at in chosen if at >= len(findings))
                )

            while step > 1 and not settings.budget.expired:
                step = (step + 1) // 2
                for start in reversed(range(0, len(left), step)[:_MOST_WITHDRAWN]):
                    rest = left[:start] + left[start + step :]
                    try:
                        reduction = self._reduction(situation._replace(conditions=part(rest)))
                        self._check_possible(reduction.problems(()), settings)
                    except Impossible:
                        left = rest
            least = part(left)
            texts = [*(finding_text(*finding) for finding in least.findings.items()), *(e.text for e in least.events)]
            raise Impossible(texts) from None
