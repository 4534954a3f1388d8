"""Posteriors kept as plans, so that the same question about new observed values needs no planning.

The values that may change are the inputs: those of laws that have been given new data, and long arrays of findings.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from bayesrun.algebra.arrays import known
from bayesrun.algebra.graph import Array, Positions, Source
from bayesrun.algebra.operations import Floats
from bayesrun.model.laws import Law, Problem
from bayesrun.model.variables import RandomVariable
from bayesrun.posteriors.rebindable import Rebindable

if TYPE_CHECKING:
    from bayesrun.planner.reduction import Reduction

Input: TypeAlias = Law | RandomVariable
Inputs: TypeAlias = Mapping[Input, Floats]


class Plan(NamedTuple):
    """Each of `slots` is a law of the posterior's problem, the input that it holds, and which part of that.

    Such findings must keep their `gaps`. An input that bears on anything else must stay the `same`.
    """

    posterior: Rebindable
    targets: Sequence[Array]
    slots: Sequence[tuple[Law, Input, Positions | None]]
    gaps: Mapping[Input, bytes]
    same: Inputs

    def observed(self, inputs: Inputs) -> dict[Law, Floats] | None:
        """What the laws hold, if the plan serves these inputs."""
        for source, gaps in self.gaps.items():
            if np.isnan(inputs[source]).tobytes() != gaps:
                return None
        for source, values in self.same.items():
            if inputs[source] is not values and not np.array_equal(inputs[source], values, equal_nan=True):
                return None
        return {law: _part(inputs[source], at) for law, source, at in self.slots}


def plan_of(
    posterior: Rebindable,
    problem: Problem,
    targets: Sequence[Array],
    reduction: Reduction,
    inputs: Inputs,
    laws: Mapping[Law, Law],
    read: set[Source],
) -> Plan:
    """`laws` are those that stand for inputs in the reduction, and `read` the variables that the targets read."""
    slots: dict[Input, list[tuple[Law, Input, Positions | None]]] = {source: [] for source in inputs}
    sources, others = {new: old for old, new in laws.items()}, read | reduction.read
    elsewhere: set[Input] = {source for source in inputs if source in others}
    for law in reduction.laws:
        origin, rows = reduction.origins.get(law, (law, slice(None)))
        source = sources.get(origin) or origin.variable
        if source is None or source not in inputs or not law.observed:
            continue
        at = origin.positions[rows] if isinstance(source, RandomVariable) else None
        held = known(Array(law.value.expr, (law.plate, *law.value.dims)))
        if law in problem.laws and held is not None and np.array_equal(held, _part(inputs[source], at)):
            whole = at is not None and np.array_equal(at, np.arange(len(inputs[source])))
            slots[source].append((law, source, None if whole else at))
        else:
            elsewhere.add(source)
    free = [source for source in inputs if source not in elsewhere]
    return Plan(
        posterior,
        targets,
        [slot for source in free for slot in slots[source]],
        {source: np.isnan(inputs[source]).tobytes() for source in free if isinstance(source, RandomVariable)},
        {source: inputs[source] for source in elsewhere},
    )


def _part(values: Floats, at: Positions | None) -> Floats:
    return values if at is None else values[at]
