"""Conditional means and variances, to be averaged in place of draws of labels and predictions (Rao and Blackwell).

They vary less than the draws would, they count outcomes too rare to be drawn, and nothing has to be drawn or kept.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.affine import affine
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Source, Take, Variable, walk
from bayesrun.algebra.rewrite import Replacement, substitute
from bayesrun.backends.sampling.summation.elimination import Step
from bayesrun.model.laws import Law
from bayesrun.model.ranges import misused, range_of_support

_MOST_STATES = 32  # of a prediction
Moments = tuple[Expr, Expr]


def averaged(quantities: Array, steps: Sequence[Step], descendants: Sequence[Law]) -> Moments:
    """Children first, over each variable of which a quantity reads one element, and nothing that depends on it."""
    moments: Moments = quantities.expr, b.ZERO
    held = set[Source]()  # what the variables that remain depend on
    for at, law in reversed(list(enumerate(descendants))):
        chained = any(not other.parents.isdisjoint(law.variables) for other in descendants[: at + 1])
        if chained or not held.isdisjoint(law.variables):
            held |= law.parents
        elif any(not expr.sources.isdisjoint(law.variables) for expr in moments):
            read = None if law.value.dims else _only_read(moments, law.variables[0], law.positions, quantities.dims)
            if read is not None and (found := _over_law(moments, read, law)):
                moments = found
            else:
                held |= law.parents
    entangled = {slot.unknown for step in steps for slot in step.bucket.others}
    for bucket, log_weights, _ in steps:
        part, *others = bucket.unknown.parts
        alone = not (others or bucket.before or bucket.others or bucket.unknown in entangled or part.variable in held)
        if alone and (read := _only_read(moments, part.variable, part.elements, quantities.dims)) is not None:
            member = b.lookup(np.searchsorted(part.elements, range(part.variable.size)).astype(float), read.position)
            moments = _over_states(moments, read, part.low, bucket.own, substitute(log_weights, {bucket.plate: member}))
    return moments


def _only_read(moments: Moments, variable: Variable, elements: np.ndarray, dims: Sequence[Axis]) -> Take | None:
    """The one place where a variable is read, if it is one of `elements` for each position along `dims`."""
    match [node for node in walk(*moments) if isinstance(node, Take) and variable in node.source.sources]:
        case [Take(position=Constant() as position) as read] if read.source is variable and {*read.axes} <= {*dims}:
            return read if np.isin(position.positions, elements, kind="table").all() else None
    return None


def _over_law(moments: Moments, read: Take, law: Law) -> Moments | None:
    distribution = law.distribution.map(lambda expr: substitute(expr, {law.plate: law.row_of(read.position)}))
    wall = misused(distribution, {axis for expr in (*moments, read) for axis in expr.axes})
    line, own = affine(moments[0], {read.source}), distribution.moments()
    if line and own and affine(moments[1], {read.source}):
        centred = Replacement({read.source: lambda _: b.where(wall, math.nan, own[0])})
        return centred(moments[0]), centred(moments[1]) + line.slope**2 * own[1]
    low, high, whole = range_of_support(distribution)
    if not (whole and high - low < _MOST_STATES):
        return None
    states = Axis(math.floor(high) - math.ceil(low) + 1)
    log_weights = distribution.guarded_log_density(Array(math.ceil(low) + b.counter(states)))
    return _over_states(moments, read, math.ceil(low), states, b.where(wall, math.nan, log_weights))


def _over_states(moments: Moments, read: Take, low: float, states: Axis, log_weights: Expr) -> Moments:
    means, variances = map(Replacement({read.source: lambda _: low + b.counter(states)}), moments)
    weights = b.exp(log_weights - b.reduce("max", log_weights, states))
    mean = b.total(weights * means, states) / (mass := b.total(weights, states))
    return mean, b.total(weights * (variances + (means - mean) ** 2), states) / mass
