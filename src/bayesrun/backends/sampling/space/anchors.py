"""Hidden values that normal observations measure one by one.

As the noise shrinks, such values are pinned to their observations: a funnel from the side of the data. Knowing each
observation's weight as an expression lets `centring` remove that funnel too.
"""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.affine import affine
from bayesrun.algebra.graph import Axis, Constant, Expr, Positions, Source, in_order
from bayesrun.algebra.rewrite import substitute
from bayesrun.distributions.continuous import Normal
from bayesrun.model.laws import Law, Problem


class Anchor(NamedTuple):
    """Row `rows[k]` of `plate`, unless that is -1, acts on element k as `exp(pull * x - weight * x^2 / 2)`."""

    plate: Axis
    rows: Positions
    weight: Expr
    pull: Expr

    def on(self, law: Law) -> tuple[Expr, Expr]:
        """The weight and the pull on each row of one of the variable's laws."""
        rows = self.rows[law.positions]
        index, present = Constant(np.maximum(rows, 0), (law.plate,)), Constant(rows >= 0, (law.plate,))
        weight, pull = (b.where(present, substitute(e, {self.plate: index}), 0) for e in (self.weight, self.pull))
        return weight, pull


def anchors_of(problem: Problem, discrete: Set[Source]) -> dict[Source, Anchor]:
    parents: dict[Source, set[Source]] = {variable: set() for variable in problem.variables}
    for law in problem.laws:
        for variable in law.variables:
            parents[variable] |= law.parents
    anchors: dict[Source, Anchor] = {}
    for law in problem.laws:
        normal = law.distribution
        if law.variables or law.summary or not isinstance(normal, Normal) or not discrete.isdisjoint(law.parents):
            continue
        for variable in reversed(problem.variables):
            if variable in anchors or variable not in normal["mean"].sources or variable.size < law.plate.size:
                continue
            anchor = _anchor(law, normal, variable)
            inputs = anchor.weight.sources | anchor.pull.sources if anchor else frozenset()
            if anchor and variable not in in_order(inputs, parents.__getitem__):
                anchors[variable] = anchor
                parents[variable] |= inputs
                break
    return anchors


def _anchor(law: Law, normal: Normal, variable: Source) -> Anchor | None:
    line = affine(normal["mean"], {variable})
    if line is None or len(line.entries) != 1:
        return None
    _, position, slope, summed = line.entries[0]
    if summed or not isinstance(position, Constant):
        return None
    rows = np.full(variable.size, -1)
    rows[np.broadcast_to(position.positions, law.plate.size)] = np.arange(law.plate.size)
    if np.count_nonzero(rows >= 0) < law.plate.size:
        return None
    precision = normal["precision"]
    return Anchor(law.plate, rows, slope**2 * precision, slope * (law.value.expr - line.offset) * precision)
