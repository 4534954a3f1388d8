"""Send each question to the smallest problem, and the most exact backend, that can answer it."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from bayesrun.algebra.graph import Array
from bayesrun.backends.trace import Trace
from bayesrun.errors import Declined, Impossible
from bayesrun.model.conditions import Conditions, finding_text
from bayesrun.model.laws import Problem
from bayesrun.model.model import Model
from bayesrun.model.variables import RandomVariable
from bayesrun.planner.plans import Asked, Plans, Solved, Unplanned, cached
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
_MOST_TRIES = 1000


def _log_evidence(posterior: Posterior, _: Sequence[Array]) -> Estimate:
    return posterior.log_evidence()


def planner_for(model: Model) -> Planner:
    if model.diagram is None:
        return Planner(model)
    from bayesrun.planner.decisions import DecidingPlanner

    return DecidingPlanner(model)


class Planner:
    """A model whose variables are all discrete is grounded once, and any evidence is entered into that one graph."""

    def __init__(self, model: Model, rebinding: Rebinding | None = None, plans: Plans | None = None) -> None:
        self._base, self._rebinding, self._plans = model, rebinding, plans or Plans()
        self.observed = model.observed if rebinding is None else rebinding.observed
        self._partial = rebinding is not None and rebinding.sizes is not None  # then only plans may answer
        self._reductions: dict[object, Reduction] = {}
        self._routes: dict[object, Routes] = {}
        self._rewrites: dict[object, Rewrites] = {}
        self._possible: dict[object, None] = {}
        self._lock = threading.RLock()

    @property
    def model(self) -> Model:
        return self._base if self._rebinding is None else self._rebinding.model

    def rebound(self, rebinding: Rebinding) -> Planner:
        return Planner(self._base, rebinding, self._plans.shared(rebinding))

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
        return is_long_chain(Problem(tuple(self._base.laws)), bool(self._rebinding))

    def settled(self, situation: Situation) -> Situation:
        """The same situation, with any finding that is really a choice stated as an intervention."""
        return situation

    def on_network(
        self, situation: Situation, question: Callable[[NetworkPosterior], T], settings: Settings, trace: Trace | None
    ) -> T | None:
        """The answer from the posterior of the whole model, if that is a network that can give one."""
        if situation.laws or (situation.prior and self.model.observations) or settings.method not in _ON_NETWORKS:
            return None
        if (
            self._partial
            or (settings.method in ON_CHAINS and self._is_long_chain)
            or (posterior := self._posterior) is None
        ):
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
        asked = Asked(situation, tuple(targets), settings)
        key = None if trace else self._plans.key(asked)
        if found := self._by_plan(key, asked, question):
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
            self._keep(key, asked, Solved(posterior, problem, fixed))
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
        make, goal = solver
        key = self._plans.key(asked := Asked(situation, tuple(targets), settings._replace(method=goal)))
        if found := self._by_plan(key, asked, question):
            return found[0]
        problem, fixed = self.problem(situation, targets, settings)
        answer = question(made := make(problem, settings, goal), fixed)
        self._keep(key, asked, Solved(made, problem, fixed))
        return answer

    def _by_plan(self, key: object, asked: Asked, question: Callable[[Any, Sequence[Array]], T]) -> tuple[T] | None:
        with self._lock:
            if self._partial and key not in self._plans:
                self._keep(key, asked, self._in_one_pass(asked))
            found = None if key is None else self._plans.answer(key, asked, question)
        if found is None and self._partial:
            raise Unplanned
        return found

    def _in_one_pass(self, asked: Asked) -> Solved | None:
        """The posterior for the model's own data, if that is of a kind that is kept as a plan."""
        situation, targets, settings = asked
        with suppress(Declined, Impossible):
            parts = self._reduction(situation).problems(())
            problem, fixed = (parts[0], []) if targets is None else self.problem(situation, targets, settings)
            if targets is not None or (len(parts) == 1 and all(law.distribution.proper for law in problem.laws)):
                return Solved(self._routes_for(problem, settings).in_one_pass(), problem, fixed)
        return None

    def _keep(self, key: object, asked: Asked, solved: Solved | None) -> None:
        if key is not None:
            self._plans.keep(key, asked, solved, self._reduction(asked.situation))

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
        asked = Asked(situation, None, settings)
        key = None if trace else self._plans.key(asked)
        if planned := self._by_plan(key, asked, _log_evidence):
            return planned[0]
        if found := self.on_network(situation, lambda network: network.log_evidence(), settings, trace):
            return found
        with self._lock, self._naming_conflicts(situation, settings):
            self._check_method(settings)
            problems = self._reduction(situation).problems(())
            plain = settings._replace(method=None)
            parts = [self._routes_for(p, settings if p.variables else plain).log_evidence(trace) for p in problems]
            if key is not None and problems and problems[0].variables:
                self._keep(key, asked, self._in_one_pass(asked))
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
        """A reduced problem has forgotten the findings' names, so try some at a time to see which conflict."""
        try:
            yield
        except Impossible as error:
            if error.conflict or not (situation.conditions.findings or situation.conditions.events):
                raise
            raise Impossible(self._conflict(situation, settings)) from None

    def _conflict(self, situation: Situation, settings: Settings) -> list[str]:
        from bayesrun.backends.factor_graph.conflict import smallest_conflict

        whole, tries = situation.conditions, itertools.count()
        findings, events = list(whole.findings.items()), whole.events
        fewest = list(range(len(findings) + len(events)))

        def part(chosen: list[int]) -> Conditions:
            tests = tuple(events[at - len(findings)] for at in chosen if at >= len(findings))
            return whole._replace(findings=dict(findings[at] for at in chosen if at < len(findings)), events=tests)

        def impossible(chosen: list[int]) -> bool:
            if settings.budget.expired or next(tries) > _MOST_TRIES:
                raise TimeoutError
            try:
                self._check_possible(
                    self._reduction(situation._replace(conditions=part(chosen))).problems(()), settings
                )
            except Impossible:
                fewest[:] = sorted(chosen) if len(chosen) < len(fewest) else fewest
                return True
            return False

        with suppress(TimeoutError):
            if impossible(fewest):
                smallest_conflict(len(fewest), impossible, 0)
        least = part(fewest)
        return [*(finding_text(*finding) for finding in least.findings.items()), *(e.text for e in least.events)]
