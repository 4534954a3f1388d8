"""Filtering: each element of a variable, given only the evidence that does not descend from a later one."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from functools import cached_property

import numpy as np

from bayesrun.algebra.graph import Axis, Constant, Positions
from bayesrun.algebra.reads import Read, reads
from bayesrun.algebra.rewrite import substitute
from bayesrun.backends.chains.links import Clock
from bayesrun.errors import Declined, ModelError
from bayesrun.model.conditions import Conditions
from bayesrun.model.graphs.dependencies import Dependencies
from bayesrun.model.laws import Law, Potential, Problem
from bayesrun.model.model import Model
from bayesrun.model.series import Series
from bayesrun.model.variables import Element, RandomVariable
from bayesrun.planner.planner import Planner
from bayesrun.planner.routes import Routes
from bayesrun.planner.situation import Situation
from bayesrun.posteriors.base import Settings


class Filter(Planner):
    """Answers for all times in one pass, or raises `Declined`. Then `timing.until` gives the problem of one time."""

    def __init__(self, planner: Planner, situation: Situation, variable: RandomVariable) -> None:
        super().__init__(planner._base, planner._rebinding, planner._plans.shared(planner._rebinding, variable))
        self._posterior, self._situation, self._variable = None, situation, variable

    @cached_property
    def timing(self) -> Timing:
        return Timing(self.model, self._situation, self._variable)

    def _routes_for(self, problem: Problem, settings: Settings) -> Routes:
        if self._variable not in problem.variables:
            return super()._routes_for(problem, settings)
        timing = self.timing
        if self._situation.conditions.findings and (problem.potentials or problem.conditions):
            raise Declined("the time of some evidence is not known")
        reduction, latest = self._reduction(self._situation), {}
        for law in problem.laws:
            source, rows = reduction.origins.get(law, (law, slice(None)))
            if law.observed and source in timing.rows:
                latest[law] = timing.latest[timing.rows[source]][rows]
        return Routes(problem, settings, Clock(self._variable, timing.times, latest))


class Timing:
    """Time runs along the first index over which the variable depends on itself, and otherwise along its first."""

    def __init__(self, model: Model, situation: Situation, variable: RandomVariable) -> None:
        self.model, self._situation, self._variable = model, situation, variable
        conditions = situation.conditions
        self._laws = [*model.laws, *(event.law for event in conditions.events if event.law)]
        self._graph = Dependencies(model.variables, _uncut(model.laws, conditions))
        self._potentials = [*model.potentials, *(factor.potential() for factor in model.factors)]
        self.rows: dict[object, Positions] = {}
        for law in self._laws:
            self._add(law, law.plate, (*law.reads(), *reads(law.value.expr, law.plate)))
        for potential in self._potentials:
            self._add(potential.term, potential.plate, reads(potential.term, potential.plate))
        for event in conditions.events:
            self._add(event.test, Axis(1), reads(event.test))
        self.times, self.latest = self._timed()

    def _add(self, key: object, plate: Axis, found: Iterable[Read]) -> None:
        self.rows[key] = rows = self._graph.graph.add(plate.size)
        self._graph.connect(rows, found)

    def _timed(self) -> tuple[Positions, Positions]:
        """The time of each of the variable's elements, and for each node the latest that it is or descends from."""
        variable, own, fallback = self._variable, self._graph.nodes(self._variable), None
        for times in np.indices(variable.shape).reshape(len(variable.shape), -1):
            draws = (law.positions.reshape(law.plate.size, -1) for law in self._laws if law.variable is variable)
            if any(np.ptp(times[positions], axis=1).any() for positions in draws):
                continue
            marks = np.full(self._graph.graph.size, -1)
            marks[own] = times
            above = self._graph.graph.highest_above(marks)
            if (above[own] <= times).all():
                found = times, np.maximum(above, marks)
                if ((above[own] >= 0) & (above[own] < times)).any():
                    return found
                fallback = fallback or found
        if fallback is None:
            message = (
                f"`{variable.name}` cannot be filtered, because elements depend on later ones or are drawn with them"
            )
            raise ModelError(message, hint="let its index run forwards in time, or ask for `posterior`")
        return fallback

    def until(self, time: int) -> tuple[Planner, Situation]:
        """The model and its conditions without whatever descends from a later time."""

        def early(key: object) -> Positions:
            return np.flatnonzero(self.latest[self.rows[key]] <= time)

        def cut(law: Law) -> Law:
            return law if len(rows := early(law)) == law.plate.size else law.restrict(rows)

        def shorter(potential: Potential) -> Potential:
            rows = early(potential.term)
            index = Constant(rows, (plate := Axis(len(rows)),))
            return Potential(plate, substitute(potential.term, {potential.plate: index}), potential.span)

        def kept(element: Element) -> bool:
            return bool(self.latest[self._graph.nodes(element[0])[element[1]]] <= time)

        model, conditions = copy(self.model), self._situation.conditions
        model.laws = [cut(law) for law in model.laws if len(early(law))]
        model.potentials, model.factors = [shorter(p) for p in self._potentials if len(early(p.term))], []
        model.observed = Conditions()
        conditions = conditions._replace(
            findings={element: value for element, value in conditions.findings.items() if kept(element)},
            events=tuple(
                event._replace(law=event.law and cut(event.law))
                for event in conditions.events
                if len(early(event.law or event.test))
            ),
            soft=tuple(soft for soft in conditions.soft if kept(soft.element)),
        )
        planner = Planner(model)
        planner._posterior = None  # The whole model has elements that no longer have laws.
        return planner, self._situation._replace(conditions=conditions)


def _uncut(laws: list[Law], conditions: Conditions) -> list[Law]:
    """Without the rows that interventions replace."""
    fixed, found = Series.of(conditions.interventions).arrays, []
    for law in laws:
        if law.variable is None or law.variable not in fixed:
            found.append(law)
        elif len(
            rows := np.flatnonzero(np.isnan(fixed[law.variable][law.positions]).reshape(law.plate.size, -1).all(1))
        ):
            found.append(law.restrict(rows))
    return found
