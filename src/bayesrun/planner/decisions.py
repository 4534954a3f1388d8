"""Questions about a model with decisions: one that is not set is made as the optimal policy says."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from bayesrun.algebra.graph import Array
from bayesrun.algebra.reads import reads
from bayesrun.backends.trace import Trace
from bayesrun.errors import InferenceError
from bayesrun.model.conditions import Conditions
from bayesrun.model.graphs.dependencies import parents_first
from bayesrun.model.laws import Law, Problem
from bayesrun.model.model import Model
from bayesrun.model.networks import Column, TableLaw
from bayesrun.model.variables import Element, name_of
from bayesrun.planner.planner import Planner
from bayesrun.planner.plans import cached
from bayesrun.planner.situation import Situation
from bayesrun.planner.strategies import Strategist
from bayesrun.posteriors.base import Estimate, Posterior, Settings

if TYPE_CHECKING:
    from bayesrun.backends.factor_graph.posterior import NetworkPosterior

T = TypeVar("T")


class DecidingPlanner(Planner):
    """Hands each question to the planner of a model in which every decision has a law."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        assert model.diagram is not None
        self.diagram = model.diagram
        self.strategist = Strategist(self.diagram, self._following({}))
        self._acting: dict[object, Planner] = {}

    def _following(self, rules: dict[Element, Law]) -> Planner:
        laws = list(self.model.laws)
        for decision in self.diagram.known:
            count = len(decision[0].outcomes)
            laws.append(rules.get(decision) or _law(decision, [], np.full(count, 1 / count)))
        return Planner(self.model.with_laws(parents_first(laws)[0]))

    def settled(self, situation: Situation) -> Situation:
        """To say what was decided is to set it."""
        findings, known = situation.conditions.findings, self.diagram.known
        made = {element: state for element, state in findings.items() if element in known}
        if not made:
            return situation
        rest = situation.conditions._replace(
            findings={key: state for key, state in findings.items() if key not in made}
        )
        return situation._replace(conditions=rest + Conditions(interventions=made))

    def acting(self, situation: Situation, targets: Iterable[Array], settings: Settings) -> tuple[Planner, Situation]:
        """The policy takes account of what the model observes, but not of what one query supposes."""
        situation, strategist = self.settled(situation), self.strategist
        wanted = itertools.chain(
            *(reads(target.expr) for target in targets),
            *(law.reads() for law in situation.laws),
            *(found for _, found in strategist.evidence(situation)),
        )
        if not (undecided := strategist.open_behind(wanted, situation.conditions)):
            return strategist.dithering, situation
        if not self.diagram.utilities:
            name = name_of(undecided[0])
            hint = f"set it with `do({name} = ...)`, or add a `utility` to choose by"
            raise InferenceError(f"this depends on the decision `{name}`", hint=hint)
        observed = Conditions() if situation.prior else self.settled(Situation(self.model.observed)).conditions
        known = Situation(observed + Conditions(interventions=situation.conditions.interventions), (), situation.prior)
        return self.optimal(known, settings), situation

    def optimal(self, known: Situation, settings: Settings) -> Planner:
        """With each decision made as is best for one who knows the situation."""

        def solved() -> Planner:
            policies = self.strategist.best(known, settings._replace(method=None), None).policies()
            return self._following(
                {key: _law(key, own.given, np.eye(own.options.shape[-1])[own.choices]) for key, own in policies.items()}
            )

        with self._lock:
            return cached(self._acting, (known.conditions.key(), known.prior, settings.seed), solved)

    def on_network(
        self, situation: Situation, question: Callable[[NetworkPosterior], T], settings: Settings, trace: Trace | None
    ) -> T | None:
        situation = self.settled(situation)
        if self.diagram.known.keys() <= situation.conditions.interventions.keys():
            return self.strategist.dithering.on_network(situation, question, settings, trace)
        return None

    def ask(
        self,
        situation: Situation,
        targets: Sequence[Array],
        question: Callable[[Posterior, Sequence[Array]], T],
        settings: Settings,
        trace: Trace | None = None,
    ) -> T:
        planner, situation = self.acting(situation, targets, settings)
        return planner.ask(situation, targets, question, settings, trace)

    def problem(
        self, situation: Situation, targets: Sequence[Array], settings: Settings
    ) -> tuple[Problem, list[Array]]:
        planner, situation = self.acting(situation, targets, settings)
        return planner.problem(situation, targets, settings)

    def log_evidence(self, situation: Situation, settings: Settings, trace: Trace | None) -> Estimate:
        planner, situation = self.acting(situation, (), settings)
        return planner.log_evidence(situation, settings, trace)


def _law(decision: Element, given: Sequence[Element], table: np.ndarray) -> Law:
    child, *parents = (Column(variable, np.array([position])) for variable, position in (decision, *given))
    return TableLaw(child, parents, table, decision[0].span)
