"""Filtering: each element of a variable, given only the evidence that does not descend from a later one."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import cached_property

import numpy as np

from bayesrun.algebra.arrays import flatten
from bayesrun.algebra.build import where
from bayesrun.algebra.graph import Apply, Array, Axis, Constant, Expr, Positions, Reduce, shape_of
from bayesrun.algebra.reads import reads
from bayesrun.algebra.rewrite import rebuild
from bayesrun.backends.chains.links import Clock
from bayesrun.errors import Declined, ModelError
from bayesrun.model.conditions import Conditions
from bayesrun.model.graphs.dependencies import Dependencies
from bayesrun.model.laws import Law, Problem
from bayesrun.model.model import Model
from bayesrun.model.series import Series
from bayesrun.model.variables import Element, RandomVariable
from bayesrun.planner.planner import Planner
from bayesrun.planner.routes import Routes
from bayesrun.planner.situation import Situation
from bayesrun.posteriors.base import Settings

_ADDED, _TRUE = None, 1.0  # how the pieces of a potential, and of a test, make up the whole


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
        if timing.is_tangled or (self._situation.conditions.findings and (problem.potentials or problem.conditions)):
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
        self._graph = Dependencies(model.variables, _uncut(model.laws, conditions), causal=True)
        self._potentials = [*model.potentials, *(factor.potential() for factor in model.factors)]
        self.rows = {law: self._added(law.plate, *law.distribution.expressions(), law.value.expr) for law in self._laws}
        self._pieces: dict[Expr, Positions] = {}
        split = [self._add_pieces(potential.term, _ADDED) for potential in self._potentials]
        split += [self._add_pieces(event.test, _TRUE) for event in conditions.events if not event.law]
        self.times, self.latest = self._timed()
        self.is_tangled = self._graph.has_sums or any(split)  # so that one row of a chain has evidence of several times

    def _add_pieces(self, whole: Expr, neutral: float | None) -> bool:
        """Returns whether there are several."""
        found: list[Expr] = []
        _by_pieces(whole, neutral, lambda piece, _: found.append(piece) or piece)  # type: ignore[func-returns-value]
        for piece in found:
            flat = flatten(Array(piece, piece.axes))
            self._pieces[piece] = self._added(flat.dims[0], flat.expr)
        return len(found) > 1 or any(piece.axes != whole.axes for piece in found)

    def _added(self, plate: Axis, *exprs: Expr) -> Positions:
        rows = self._graph.graph.add(plate.size)
        self._graph.connect(rows, (read for expr in exprs for read in reads(expr, plate)))
        return rows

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

        def cut(law: Law) -> Law | None:
            rows = np.flatnonzero(self.latest[self.rows[law]] <= time)
            return law if len(rows) == law.plate.size else law.restrict(rows) if len(rows) else None

        def early(piece: Expr, neutral: float) -> Expr:
            in_time = self.latest[self._pieces[piece]].reshape(shape_of(piece.axes)) <= time
            return where(Constant(in_time, piece.axes), piece, neutral)

        def kept(element: Element) -> bool:
            return bool(self.latest[self._graph.nodes(element[0])[element[1]]] <= time)

        model, conditions = copy(self.model), self._situation.conditions
        model.laws, model.observed, model.factors = list(filter(None, map(cut, model.laws))), Conditions(), []
        model.potentials = [each._replace(term=_by_pieces(each.term, _ADDED, early)) for each in self._potentials]
        tests = [each._replace(test=_by_pieces(each.test, _TRUE, early)) for each in conditions.events if not each.law]
        equations = [each._replace(law=law) for each in conditions.events if each.law and (law := cut(each.law))]
        conditions = conditions._replace(
            findings={element: value for element, value in conditions.findings.items() if kept(element)},
            events=(*(event for event in tests if event.test.sources), *equations),
            soft=tuple(soft for soft in conditions.soft if kept(soft.element)),
        )
        model.potentials = [potential for potential in model.potentials if potential.term.sources]
        planner = Planner(model)
        planner._posterior = None  # The whole model has elements that no longer have laws.
        return planner, self._situation._replace(conditions=conditions)


def _by_pieces(expr: Expr, neutral: float | None, change: Callable[[Expr, float], Expr]) -> Expr:
    """Rewrite each separate piece of evidence: the terms of a sum, or the parts of a test that must all hold.

    `neutral` is the value with which a test, or its negative, says nothing. `change` is given that of its piece.
    """
    match expr, neutral:
        case _ if not expr.sources:
            return expr
        case Apply(operation="add" | "sub" | "neg") | Reduce(operation="sum"), None:
            pass
        case Apply(operation="mul" | "div", children=(_, factor)), None if not factor.sources:
            pass
        case Apply(operation="mul", children=(factor, _)), None if not factor.sources:
            pass
        case (Apply(operation="and"), 1) | (Apply(operation="or"), 0) | (Reduce(operation="max"), -1):
            pass
        case Apply(operation="not" | "neg" as operation), float(value):
            neutral = (operation == "not") - value
        case _:
            return change(expr, neutral or 0.0)
    return rebuild(expr, [_by_pieces(child, neutral, change) for child in expr.children])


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
