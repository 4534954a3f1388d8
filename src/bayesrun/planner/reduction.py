"""Cut a model down to the independent problems that a question can depend on."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesrun.algebra.build import ZERO, log, lookup, select, take, total, where
from bayesrun.algebra.graph import Axis, Constant, Expr, Positions, Source
from bayesrun.algebra.reads import reads
from bayesrun.algebra.rewrite import Replacement
from bayesrun.errors import Impossible, InferenceError, ModelError
from bayesrun.model.conditions import finding_text
from bayesrun.model.graphs.dependencies import Dependencies, parents_first
from bayesrun.model.laws import Law, Potential, Problem
from bayesrun.model.model import Model
from bayesrun.model.networks import Column, TableLaw
from bayesrun.model.series import Series
from bayesrun.model.variables import Element
from bayesrun.planner.situation import Situation

_MOST_SPELT_OUT = 256


class Parts(list[Problem]):
    """Independent problems. The evidence of those numbered in `unchecked` is not yet known to be possible."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        super().__init__(problems)
        self.home: dict[Source, int] = {variable: at for at, part in enumerate(self) for variable in part.variables}
        self.unchecked = {at for at, part in enumerate(self) if part.has_evidence}


class Reduction:
    """A model in one situation: interventions have cut their arcs, and known elements have become constants."""

    def __init__(self, model: Model, situation: Situation) -> None:
        conditions = situation.conditions
        laws = [law for law in model.laws if not (situation.prior and law.observed)]
        potentials = [*model.potentials, *(factor.potential() for factor in model.factors)]
        for variable in model.free:
            count, at = len(variable.outcomes), np.arange(variable.size)
            laws.insert(0, TableLaw(Column(variable, at), (), np.full(count, 1 / count), variable.span))
            potentials.append(Potential(Axis(variable.size), Constant(math.log(count))))
        for (variable, position), weights in conditions.soft:
            potentials.append(Potential(Axis(1), log(lookup(np.array(weights), take(variable, position)))))
        laws += [event.law for event in conditions.events if event.law and event.law.plate.size]
        for element, value in conditions.interventions.items():
            if conditions.findings.get(element, value) != value:
                raise Impossible(
                    [finding_text(element, conditions.findings[element]), f"do({finding_text(element, value)})"]
                )
        tests = [*(potential.term for potential in potentials), *(event.test for event in conditions.events)]
        # The variables whose values bear on more than their own laws.
        self.read: set[Source] = {variable for variable, _ in conditions.interventions}
        self.read.update(*(law.parents for law in (*laws, *situation.laws)), *(test.sources for test in tests))
        if situation.laws:
            laws, _ = parents_first([*laws, *situation.laws])
        defined = {law.variable for law in laws}
        findings, interventions = Series.of(conditions.findings), Series.of(conditions.interventions)
        for variable in findings.arrays.keys() - defined:
            raise _no_law(next(element for element in findings if element[0] is variable))
        both = Series.joined(findings, interventions)
        assert both is not None
        set_by_hand, known = (dict[Source, np.ndarray](each.arrays.items()) for each in (interventions, both))
        # For each law that was changed, the law that it came from and which of its rows.
        self.origins: dict[Law, tuple[Law, Positions | slice]] = {}
        self.fix = Replacement({variable: _reader(variable, values) for variable, values in known.items()})
        self.laws = [part for law in laws for part in self._fixed(law, set_by_hand, known)]
        self.potentials = [potential._replace(term=self.fix(potential.term)) for potential in potentials]
        self.potentials += [_anchor(law) for law in self.laws if law.variables and law.distribution.weighs_arguments]
        self.events = [self.fix(event.test) for event in conditions.events if not event.law]
        variables = dict.fromkeys([*model.variables, *(law.variable for law in laws if law.variable)])
        self._graph = Dependencies(variables, self.laws)
        # A random index reads a whole array, with its known elements and its holes.
        self._lawless = ~self._graph.defined
        for variable in variables:
            if variable.role != "missing" and (variable in defined or variable in known):
                self._graph.of(variable, self._lawless)[:] = False
        evidence = [
            *(expr for law in self.laws if law.observed for expr in (*law.distribution.expressions(), law.value.expr)),
            *(potential.term for potential in self.potentials),
            *self.events,
        ]
        self._behind_evidence = self._graph.ancestry(read for expr in evidence for read in reads(expr))
        self._parts: dict[bytes, Parts] = {}

    def _fixed(self, law: Law, set_by_hand: dict[Source, np.ndarray], known: dict[Source, np.ndarray]) -> list[Law]:
        if law.variable not in known:
            if known.keys().isdisjoint(law.parents):
                return [law]
            self.origins[part := law.map(self.fix)] = law, slice(None)
            return [part]
        places = law.positions.reshape(law.plate.size, -1)
        cut, seen = (
            ~np.isnan(values[law.variable][places]) & (places >= 0)
            if law.variable in values
            else np.zeros(places.shape, bool)
            for values in (set_by_hand, known)
        )
        if (cut.any(axis=1) != cut.all(axis=1)).any():
            raise InferenceError(f"`do` cannot set part of one draw of `{law.name}`", law.span, "set all of it")
        kinds = np.where(cut.any(axis=1), -1, seen.any(axis=1).astype(int) + (seen | (places < 0)).all(axis=1))
        parts = []
        for kind in np.flatnonzero(np.bincount(kinds[kinds >= 0])):
            rows = np.flatnonzero(kinds == kind)
            parts.append(part := law.restrict(rows).map(self.fix))
            self.origins[part] = law, rows
            outside = part.distribution.outside(part.value, provably=True) if kind == 2 else ZERO
            if isinstance(outside, Constant) and (outside.values == 1).any():
                row = rows[np.argmax(np.broadcast_to(outside.values, len(rows)))]
                raise Impossible(
                    [finding_text((law.variable, at), known[law.variable][at]) for at in places[row] if at >= 0]
                )
        return parts

    def problems(self, targets: Iterable[Expr]) -> Parts:
        """The independent parts among the targets, the evidence and their ancestors. Equal needs share objects."""
        needed = self._behind_evidence
        if not needed.all():
            needed = needed | self._graph.ancestry(read for target in targets for read in reads(target))
        for node in np.flatnonzero(needed & self._lawless)[:1]:
            raise _no_law(self._graph.element(int(node)))
        key = np.packbits(needed).tobytes()
        if key not in self._parts:
            if len(self._parts) > 64:
                self._parts.clear()
            self._parts[key] = Parts(self._split(self._pruned(needed)))
        return self._parts[key]

    def _pruned(self, needed: NDArray[np.bool_]) -> Problem:
        laws = []
        for law in self.laws:
            if law.variable is None or law.observed:
                laws.append(law)
                continue
            own = self._graph.of(law.variable, needed)
            rows = own[:1] if own.all() else own[law.positions].reshape(law.plate.size, -1).any(axis=1)
            if rows.any():
                laws.append(law if rows.all() else law.restrict(np.flatnonzero(rows)))
        problem = Problem(tuple(laws), tuple(self.potentials), tuple(self.events))
        present = set(problem.variables)
        return Problem(
            tuple(law if law.parents <= present else law.map(partial(only, present)) for law in laws),
            tuple(potential._replace(term=only(present, potential.term)) for potential in problem.potentials),
            tuple(only(present, event) for event in problem.conditions),
        )

    @staticmethod
    def _split(problem: Problem) -> list[Problem]:
        leaders: dict[object, object] = {}

        def leader(item: object) -> object:
            while leaders.setdefault(item, item) is not item:
                leaders[item] = leaders[leaders[item]]
                item = leaders[item]
            return item

        def join(sources: Iterable[Source]) -> object:
            first, *others = [leader(source) for source in sources] or [None]
            leaders.update(dict.fromkeys(others, first))
            return first

        groups = (
            [join([*law.variables, *law.parents]) for law in problem.laws],
            [join(potential.term.sources) for potential in problem.potentials],
            [join(event.sources) for event in problem.conditions],
        )
        parts: dict[object, tuple[list[object], ...]] = {}
        for slot, (items, members) in enumerate(zip(problem, groups, strict=True)):
            for item, member in zip(items, members, strict=True):
                parts.setdefault(leader(member), ([], [], []))[slot].append(item)
        return [Problem(*map(tuple, part)) for part in parts.values()]  # type: ignore[arg-type]


def only(present: Container[Source], expr: Expr) -> Expr:
    """A pruned variable may still be mentioned: by an option that is never selected, or a later step of a recursion."""
    absent = [source for source in expr.sources if source not in present]
    return Replacement({source: lambda position: ZERO for source in absent})(expr) if absent else expr


def merged(problems: Sequence[Problem]) -> Problem:
    return Problem(
        tuple(law for problem in problems for law in problem.laws),
        tuple(potential for problem in problems for potential in problem.potentials),
        tuple(event for problem in problems for event in problem.conditions),
    )


def _anchor(law: Law) -> Potential:
    """A term that is always zero, and makes evidence of a law whose total depends on its arguments."""
    return Potential(law.plate, total(log(law.value.expr < math.inf), *law.value.dims), law.span)


def _no_law(element: Element) -> ModelError:
    variable, position = element
    name = variable.element_name(position)
    if variable.role == "missing":
        return ModelError(
            f"`{name}` is missing, and no likelihood covers it", variable.span, "fill it in, or widen the likelihood"
        )
    return ModelError(
        f"`{name}` has no table or distribution", variable.span, "without one, only graph queries can be answered"
    )


def _reader(variable: Source, values: np.ndarray) -> Callable[[Expr], Expr]:
    known, filled = (~np.isnan(values)).astype(np.float64), np.nan_to_num(values)

    def read(position: Expr) -> Expr:
        if known.all():
            return lookup(filled, position)
        if position.sources and len(values) <= _MOST_SPELT_OUT:
            return select(position, [read(Constant(at)) for at in range(len(values))])
        return where(lookup(known, position), lookup(filled, position), take(variable, position))

    return read
