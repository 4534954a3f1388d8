"""Posteriors kept as plans, so that the same question about new observed values needs no planning.

The values that may change are the inputs: those of laws that have been given new data, and long arrays of findings.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from bayesrun.algebra.graph import Array, Positions
from bayesrun.algebra.operations import Floats
from bayesrun.errors import Declined, Impossible
from bayesrun.model.conditions import Conditions
from bayesrun.model.laws import Law, Problem
from bayesrun.model.series import Series, rows_at, values_of
from bayesrun.model.variables import RandomVariable
from bayesrun.planner.situation import Situation
from bayesrun.posteriors.base import Settings

if TYPE_CHECKING:
    from bayesrun.model.rebinding import Rebinding
    from bayesrun.planner.reduction import Reduction

T = TypeVar("T")
Input: TypeAlias = Law | RandomVariable
Inputs: TypeAlias = Mapping[Input, Floats]
_KEPT = 32
_keeping = threading.Lock()


def cached(cache: dict[object, T], key: object, make: Callable[[], T]) -> T:
    cache[key] = found = cache.pop(key) if key in cache else make()
    if len(cache) > _KEPT:
        del cache[next(iter(cache))]
    return found


class Unplanned(Exception):
    """No plan answers for data that only partly fill their model. Not a fault: they need a model of their own."""


class Asked(NamedTuple):
    """With no `targets`, it is the evidence that is asked about."""

    situation: Situation
    targets: tuple[Array, ...] | None
    settings: Settings


class Solved(NamedTuple):
    """A posterior, or the like, with its problem and the targets in terms of that."""

    solution: Any
    problem: Problem
    targets: Sequence[Array]


class _Plan(NamedTuple):
    """Each of `slots` is a law of the problem, the input that it holds, and which part of that.

    Such findings must keep their `gaps`. An input that bears on anything else must stay the `same`.
    """

    solved: Solved
    slots: Sequence[tuple[Law, Input, Positions | None]]
    gaps: Mapping[Input, bytes]
    same: Inputs

    def solution(self, inputs: Inputs, sizes: Mapping[RandomVariable, int] | None) -> Any:
        for source, values in self.same.items():
            if inputs[source] is not values and not np.array_equal(inputs[source], values, equal_nan=True):
                raise Declined("other values have changed")
        held = {law: rows_at(inputs[source], at) for law, source, at in self.slots}
        if sizes is not None:
            return self.solved.solution.with_fewer(held, sizes)
        if any(np.isnan(inputs[source]).tobytes() != gaps for source, gaps in self.gaps.items()):
            raise Declined("the gaps have changed")
        return self.solved.solution.with_observed(held)


class Plans:
    """Those that a model shares with its rebindings, as one of them uses them. `scope` is what else they depend on."""

    def __init__(
        self, rebinding: Rebinding | None = None, kept: dict[object, _Plan | None] | None = None, scope: object = None
    ) -> None:
        self._rebinding, self._kept, self._scope = rebinding, {} if kept is None else kept, scope
        self._latest: tuple[_Plan, object, Any] | None = None  # so that several questions share one pass

    def shared(self, rebinding: Rebinding | None, scope: object = None) -> Plans:
        return Plans(rebinding, self._kept, scope)

    def __contains__(self, key: object) -> bool:
        return key in self._kept

    def _inputs(self, conditions: Conditions) -> dict[Any, Floats]:
        arrays = conditions.findings.arrays if isinstance(conditions.findings, Series) else {}
        return arrays if self._rebinding is None else {**arrays, **self._rebinding.values}

    def key(self, asked: Asked) -> object:
        """What a plan is kept under, or None if there are no inputs."""
        conditions = asked.situation.conditions
        if not (inputs := self._inputs(conditions)):
            return None
        rest = conditions._replace(findings={}) if isinstance(conditions.findings, Series) else conditions
        return self._scope, tuple(inputs), rest.key() if rest else None, asked.situation[1:], asked[1:]

    def answer(self, key: object, asked: Asked, question: Callable[[Any, Sequence[Array]], T]) -> tuple[T] | None:
        """Whatever goes wrong is left to planning afresh, which can say why."""
        if (plan := self._kept.get(key)) is None:
            return None
        conditions, latest = asked.situation.conditions, self._latest
        try:
            if latest is None or latest[0] is not plan or latest[1] is not conditions.findings:
                solution = plan.solution(self._inputs(conditions), self._rebinding.sizes if self._rebinding else None)
                self._latest = latest = plan, conditions.findings, solution
            return (question(latest[2], plan.solved.targets),)
        except (Declined, Impossible):
            return None

    def keep(self, key: object, asked: Asked, solved: Solved | None, reduction: Reduction) -> None:
        plan = self._plan(asked, solved, reduction) if solved and hasattr(solved.solution, "with_observed") else None
        with _keeping:
            self._kept.pop(key, None)
            cached(self._kept, key, lambda: plan)

    def _plan(self, asked: Asked, solved: Solved, reduction: Reduction) -> _Plan:
        inputs, sources = self._inputs(asked.situation.conditions), dict[Law, Law]()
        if self._rebinding is not None:
            sources = {new: old for old, new in self._rebinding.laws.items()}
            inputs = {**inputs, **self._rebinding.planned}
        read = reduction.read.union(*(target.expr.sources for target in asked.targets or ()))
        elsewhere, slots = inputs.keys() & read, list[tuple[Law, Input, Positions | None]]()
        for law in reduction.laws:
            origin, rows = reduction.origins.get(law, (law, slice(None)))
            if (source := sources.get(origin) or origin.variable) and source in inputs and law.observed:
                at = origin.positions[rows] if isinstance(source, RandomVariable) else None
                if at is not None and np.array_equal(at, np.arange(len(inputs[source]))):
                    at = None
                slots.append((law, source, at))
                if law not in solved.problem.laws or not np.array_equal(values_of(law), rows_at(inputs[source], at)):
                    elsewhere.add(source)
        free = (source for source in inputs.keys() - elsewhere if isinstance(source, RandomVariable))
        return _Plan(
            solved,
            [slot for slot in slots if slot[1] not in elsewhere],
            {source: np.isnan(inputs[source]).tobytes() for source in free},
            {source: inputs[source] for source in elsewhere},
        )
