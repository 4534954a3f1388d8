"""The best way to make a model's decisions: by elimination on a network, and otherwise from expected utilities."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesrun.algebra.build import ZERO, counter, equal, flat_position, lookup, maximum, take, where
from bayesrun.algebra.graph import Apply, Array, Axis, Expr
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.reads import Read, reads
from bayesrun.algebra.rewrite import Replacement
from bayesrun.backends.factor_graph.graph import Factor
from bayesrun.backends.factor_graph.policies import Solution, Stage, solve
from bayesrun.backends.factor_graph.potentials import Table, combined, sliced
from bayesrun.backends.trace import Trace
from bayesrun.errors import InferenceError, LimitError, ModelError, listing
from bayesrun.model.conditions import Conditions, finding_text, plain_element
from bayesrun.model.decisions import Diagram
from bayesrun.model.variables import Element, name_of
from bayesrun.planner.planner import Planner
from bayesrun.planner.situation import Situation
from bayesrun.posteriors.base import Estimate, Posterior, Settings, combine

if TYPE_CHECKING:
    from bayesrun.backends.factor_graph.posterior import NetworkPosterior

_MOST_HISTORIES = 4096
_TIE = 1e-12


class Clue(NamedTuple):
    """Something more to know before the decision at `stage`: an expression with values in `range(size)`."""

    expr: Expr
    size: int
    stage: int


class Policy(NamedTuple):
    """`options` are expected utilities, with an axis for each of `given` and then one for the decision."""

    given: list[Element]
    options: Floats

    @property
    def choices(self) -> np.ndarray:
        """The first of the options that tie for best."""
        slack = _TIE * np.abs(self.options).max(axis=-1, keepdims=True)
        return np.asarray((self.options >= self.options.max(axis=-1, keepdims=True) - slack).argmax(axis=-1))


class Strategy(NamedTuple):
    """`numbers` are the solution's for elements. `weights` is positive for the states that some choices can lead to."""

    worth: Estimate
    solution: Solution
    numbers: dict[Element, int]
    weights: Callable[[Sequence[int]], Floats]

    def policies(self) -> dict[Element, Policy]:
        elements, found = {number: element for element, number in self.numbers.items()}, {}
        for decision, (scope, values) in reversed(self.solution.options.items()):
            given = [elements[other] for other in scope if other != decision]
            found[elements[decision]] = Policy(given, np.moveaxis(values, scope.index(decision), -1))
        return found

    def possible(self, given: Sequence[Element]) -> np.ndarray:
        return np.asarray(self.weights([self.numbers[element] for element in given]) > 0 if given else True)


class Strategist:
    """`dithering` is a planner for the model with every decision made at random."""

    def __init__(self, diagram: Diagram, dithering: Planner) -> None:
        self.diagram, self.dithering = diagram, dithering
        self._terms = [(name, term) for name, utility in diagram.utilities.items() for term in addends(utility)]
        self._tables: dict[Expr, tuple[tuple[int, ...], Floats]] = {}

    def open_behind(self, wanted: Iterator[Read], conditions: Conditions) -> list[Element]:
        """The decisions still to be made that some quantities depend on."""
        return [decision for decision in self.diagram.behind(wanted) if decision not in conditions.interventions]

    def evidence(self, situation: Situation) -> Iterator[tuple[str, Iterator[Read]]]:
        model, conditions = self.dithering.model, situation.conditions
        for finding in conditions.findings.items():
            yield f"`{finding_text(*finding)}`", reads(take(*finding[0]))
        for element, _ in conditions.soft:
            yield f"the soft evidence on `{name_of(element)}`", reads(take(*element))
        yield from ((f"`{event.text}`", reads(event.test)) for event in conditions.events)
        for law in model.laws if model.observations and not situation.prior else ():
            if law.observed:
                yield f"the likelihood of `{law.name}`", law.reads()
        for potential in (*model.potentials, *(factor.potential() for factor in model.factors)):
            yield "a factor or potential", reads(potential.term)

    def best(self, situation: Situation, settings: Settings, trace: Trace | None, clue: Clue | None = None) -> Strategy:
        if not self._terms:
            raise ModelError("there is no utility to judge the decisions by", hint="add a `utility` statement")
        for text, wanted in self.evidence(situation):
            for decision in self.open_behind(wanted, situation.conditions):
                raise InferenceError(
                    f"{text} depends on the decision `{name_of(decision)}`, which is still to be made",
                    hint=f"say what was decided, with `do({name_of(decision)} = ...)`",
                )
        if settings.method in (None, "elimination"):
            on_network = partial(self._eliminate, clue=clue, trace=trace)
            if found := self.dithering.on_network(situation, on_network, settings, None):
                return found
        return self._enumerate(situation, settings, trace, clue)

    def knowing(self, clue: Element | None, situation: Situation) -> Expr | None:
        """The utility of the best choices, where one element is all that is uncertain in it."""
        conditions, utility = situation.conditions, sum(self.diagram.utilities.values(), ZERO)
        read = [own for own in self.diagram.read_by(utility) if own not in conditions.interventions]
        decisions = [own for own in read if own in self.diagram.known]
        sizes = [len(variable.outcomes) for variable, _ in decisions]
        if set(read).difference(decisions, conditions.findings, [clue]) or math.prod(sizes) > _MOST_HISTORIES:
            return None
        options = []
        for states in itertools.product(*map(range, sizes)):
            chosen = {variable: np.zeros(variable.size) for variable, _ in decisions}
            for (variable, at), state in (*zip(decisions, states, strict=True), *conditions.interventions.items()):
                if variable in chosen:
                    chosen[variable][at] = state
            options.append(Replacement({variable: partial(lookup, own) for variable, own in chosen.items()})(utility))
        return reduce(maximum, options)

    def _stages(self, numbers: dict[Element, int], clue: Clue | None, clue_number: int) -> list[Stage]:
        return [
            Stage(
                [numbers[own] for own in known if own in numbers] + [clue_number] * bool(clue and clue.stage == at),
                numbers.get(decision, -1),
            )
            for at, (decision, known) in enumerate(self.diagram.known.items())
        ]

    def _eliminate(self, network: NetworkPosterior, clue: Clue | None, trace: Trace | None) -> Strategy:
        if trace is not None:
            trace.chose("elimination", "every variable is discrete")
            trace.steps.append("Average over what is never known")
            for decision, known in reversed(self.diagram.known.items()):
                then = f", and average over {listing(map(name_of, known))}" if known else ""
                trace.steps.append(f"Take the best option of {name_of(decision)}{then}")
        if network.evidence or network.extra:
            network.log_evidence()  # names the findings, if they conflict
        grounding, budget, utilities = network.grounding.extended(), network.settings.budget, []
        for name, term in self._terms:
            scope, values = table = self._tables.get(term) or grounding.table_of(term)
            if term not in self._tables:
                _require_finite(values, name)
                if all(number < len(grounding.elements) for number in scope):
                    self._tables[term] = table
            utilities.append(table)
        number = -1
        if clue is not None:
            element = plain_element(clue.expr)
            number = (
                grounding.numbers[element] if element else grounding.add_function(*grounding.table_of(clue.expr))[0]
            )
        stages = self._stages(grounding.numbers, clue, number)
        solution = solve(
            grounding.sizes, [*grounding.factors, *network.extra], utilities, stages, network.evidence, budget
        )

        def weights(scope: Sequence[int]) -> Floats:
            exact, evidence = network.grounding.exact, network.evidence
            return np.asarray(
                1.0 * (exact.joint(scope, evidence, logs=True, extra=network.extra, budget=budget)[1] > -np.inf)
            )

        return Strategy(Estimate(solution.value, "elimination"), solution, grounding.numbers, weights)

    def _enumerate(self, situation: Situation, settings: Settings, trace: Trace | None, clue: Clue | None) -> Strategy:
        """For each way to decide, the chance of all that may be seen and the utility to expect then."""
        conditions, known = situation.conditions, self.diagram.known
        decisions = [decision for decision in known if decision not in conditions.interventions]
        fixed = {*known, *conditions.findings, *conditions.interventions}
        seen = list(dict.fromkeys(element for told in known.values() for element in told if element not in fixed))
        for variable, _ in seen:
            if not variable.finite or variable.lowest:
                hint = "give it states, or let the decision know a node with states that summarises it"
                raise ModelError(
                    f"a decision knows `{variable.name}`, which has no list of states", variable.span, hint
                )
        numbers = {element: number for number, element in enumerate([*decisions, *seen])}
        sizes = [len(variable.outcomes) for variable, _ in numbers] + ([clue.size] if clue else [])
        if math.prod(sizes) > _MOST_HISTORIES:
            raise LimitError(
                f"there are {math.prod(sizes):,} ways for the decisions and what they know to turn out",
                hint=f"the limit is {_MOST_HISTORIES:,} unless every variable is discrete and no method is named",
            )
        shape = sizes[len(decisions) :]
        cell = flat_position([*(take(*element) for element in seen), *([clue.expr] if clue else [])], shape)
        utility, axis = sum((term for _, term in self._terms), ZERO), Axis(math.prod(shape))
        targets = [Array(cell), Array(where(equal(cell, counter(axis)), utility, 0), (axis,))]

        def ask(posterior: Posterior, xs: Sequence[Array]) -> list[Estimate]:
            chances = posterior.table([xs[0].expr], [axis.size]) if axis.size > 1 else Estimate(np.ones(1), "graph")
            return [chances, posterior.expectation(xs[1])]

        found = []
        for states in itertools.product(*map(range, sizes[: len(decisions)])):
            chosen = conditions + Conditions(interventions=dict(zip(decisions, states, strict=True)))
            found += self.dithering.ask(situation._replace(conditions=chosen), targets, ask, settings, trace)
        whole, scope = combine(found), tuple(range(len(sizes)))
        chances, shares = (whole.value[at::2].reshape(sizes) for at in (0, 1))
        _require_finite(shares, listing(self.diagram.utilities, "or"))
        stages = self._stages(numbers, clue, len(numbers))
        expected = shares / np.where(chances > 0, chances, 1)
        solution = solve(sizes, [Factor(scope, chances)], [(scope, expected)], stages, {-1: 0}, settings.budget)

        def weights(kept: Sequence[int]) -> Floats:
            return np.asarray(chances.sum(tuple(number for number in scope if number not in kept)))

        strategy = Strategy(whole._replace(value=solution.value), solution, numbers, weights)
        if whole.mcse is None:
            return strategy
        return _with_error(strategy, Table(scope, chances), Table(scope, whole.mcse[1::2].reshape(sizes)))


def _with_error(strategy: Strategy, chances: Table, errors: Table) -> Strategy:
    """The errors of the histories that the strategy leads to may be correlated, so they are added up."""
    taken, close = [], []
    for decision, (scope, values) in strategy.solution.options.items():
        options = np.moveaxis(values, scope.index(decision), -1)
        chosen = Policy([], options).choices[..., None] == np.arange(options.shape[-1])
        taken.append(sliced([*(other for other in scope if other != decision), decision], chosen * 1.0, {}))
        noise = (errors.values / np.where(chances.values > 0, chances.values, np.inf)).max()
        gaps = np.diff(np.sort(options)[..., -2:])
        if ((gaps > 0) & (gaps < 3 * noise)).any():
            close += [f"`{name_of(element)}`" for element, number in strategy.numbers.items() if number == decision]
    notes = (f"the best options of {listing(close)} are within Monte Carlo error of each other",) if close else ()
    error = float(combined(np.multiply, [errors, *taken]).values.sum())
    return strategy._replace(worth=strategy.worth._replace(mcse=error, notes=(*strategy.worth.notes, *notes)))


def addends(utility: Expr) -> Iterator[Expr]:
    """A sum is split, since its terms have smaller tables."""
    pending = [utility]
    while pending:
        term = pending.pop()
        if isinstance(term, Apply) and term.operation in ("add", "sub"):
            first, second = term.children
            pending += second if term.operation == "add" else -second, first
        else:
            yield term


def _require_finite(values: Floats, name: str) -> None:
    if not np.isfinite(values).all():
        raise InferenceError(
            f"the utility `{name}` is infinite or undefined for some outcomes, or has no finite mean",
            hint="to rule an option out, give it a large finite loss",
        )
