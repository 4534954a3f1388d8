"""Many observations of few unknowns, as with crossed effects, say no more than the triangle of their design."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Axis, Constant, Source
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.terms import add_up
from bayesrun.backends.gaussian.equations import Equation, equation_of
from bayesrun.backends.gaussian.system import System
from bayesrun.distributions.continuous import Normal
from bayesrun.errors import Declined
from bayesrun.limits import Budget
from bayesrun.model.laws import Law, Potential

_WORTH_POOLING, _MOST_UNKNOWNS, _ROWS_AT_ONCE = 1e7, 1000, 4096


def pooled_system(equations: Sequence[Equation], budget: Budget) -> tuple[System, list[Potential]]:
    """With the rows of some laws pooled if that saves work, and what the pooled laws leave out of the density."""
    unknowns = {variable for equation in equations for variable in equation.law.variables}
    if (size := sum(variable.size for variable in unknowns)) > _MOST_UNKNOWNS:
        return System(equations, budget), []
    with suppress(Declined):
        if (system := System(equations, budget)).operations < max(_WORTH_POOLING, 32 * size**3):
            return system, []
    pooled = {each.law: found for each in equations if (found := _pooled(each))}
    fewer = [equation_of(pooled[each.law][0], unknowns) if each.law in pooled else each for each in equations]
    return System(fewer, budget), [potential for _, potential in pooled.values()]


def _pooled(equation: Equation) -> tuple[Law, Potential] | None:
    """Only if the rows have one sd, and means that are linear in all else that they read."""
    law, sd = equation.law, equation.spread.expr
    parents = sorted(law.parents - sd.sources, key=repr)
    ends = np.cumsum([0, *(variable.size for variable in parents)])
    if law.variables or law.exact or equation.is_matrix or sd.axes or not 4 * ends[-1] < law.plate.size:
        return None
    try:
        whole = equation_of(law, set(parents))
    except Declined:
        return None
    if any(array.expr.sources for array in (whole.offset, *whole.slopes)):
        return None
    upper = _triangle(whole, dict(zip(parents, ends.tolist(), strict=False)), ends[-1])
    plate, parts = Axis(len(upper)), []
    for variable, start in zip(parents, ends, strict=False):
        own = Axis(variable.size)
        parts.append(
            b.total(Constant(upper[:, start:][:, : own.size], (plate, own)) * b.take(variable, b.counter(own)), own)
        )
    fewer = Law(law.name, plate, Array(Constant(upper[:, -1], (plate,))), Normal(mean=add_up(parts), sd=sd), law.span)
    return fewer, Potential(Axis(1), (plate.size - law.plate.size) * b.log(math.sqrt(2 * math.pi) * sd), law.span)


def _triangle(equation: Equation, starts: dict[Source, int], size: int) -> Floats:
    """The R of the design, which has a column for each element and then the observations."""
    values, upper = (equation.values() - evaluate(equation.offset, {})[0])[:, 0], np.empty((0, size + 1))
    entries = [
        (starts[variable] + at, evaluate(slopes, {})[0].reshape(slopes.shape[0], -1) * (at >= 0))
        for (variable, at), slopes in zip(equation.columns, equation.slopes, strict=True)
    ]
    for rows in np.array_split(np.arange(len(values)), 1 + len(values) // _ROWS_AT_ONCE):
        design = np.zeros((len(rows), size + 1))
        design[:, -1] = values[rows]
        for columns, slopes in entries:
            np.add.at(design, (np.arange(len(rows))[:, None], columns[rows]), slopes[rows])
        upper = np.asarray(np.linalg.qr(np.vstack([upper, design]), "r"))
    return upper
