"""Continuous unknowns that are only ever compared with known numbers, as a change point in time is.

The density is flat between those numbers and jumps at them, which gradients cannot see. So the interval becomes a
discrete unknown, to be summed out, and the value within it is drawn afterwards.
"""

from __future__ import annotations

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.graph import Apply, Array, Axis, Constant, Expr, Take, walk_sources
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import Replacement
from bayesrun.backends.sampling.ancestry import anchored
from bayesrun.distributions.categorical import Categorical
from bayesrun.distributions.family import Univariate
from bayesrun.distributions.truncation import Truncated, truncate
from bayesrun.model.laws import Law, Problem
from bayesrun.model.variables import RandomVariable, Range

_MOST_INTERVALS = 4000


def by_intervals(problem: Problem) -> tuple[Problem, tuple[Law, ...]]:
    """The problem with intervals in place of such unknowns, and the law of each unknown given its interval."""
    within: list[Law] = []
    for variable in compared(problem):
        law, *others = (law for law in problem.laws if variable in law.variables)
        distribution = law.distribution
        plain = isinstance(distribution, Univariate | Truncated) and distribution.support.kind == "real"
        if others or not plain or anchored(law):
            continue
        cuts = _cuts(problem, variable)
        if cuts is not None and len(cuts) * law.plate.size < _MOST_INTERVALS:
            problem, given = _replaced(problem, law, cuts)
            within = [given, *within]
    return problem, tuple(within)


def _roots(problem: Problem) -> list[Expr]:
    arguments = (expr for law in problem.laws for expr in law.distribution.expressions())
    return [*arguments, *(potential.term for potential in problem.potentials), *problem.conditions]


def compared(problem: Problem) -> list[RandomVariable]:
    """The variables that reach a comparison in a law or potential, where the density may jump."""
    nodes = walk_sources(*_roots(problem._replace(conditions=())))
    tested = {source for node in nodes if _is_test(node) for source in node.sources}
    return [variable for variable in reversed(problem.variables) if variable in tested]


def _is_test(node: Expr) -> bool:
    return isinstance(node, Apply) and node.operation in ("lt", "le")


def _cuts(problem: Problem, variable: RandomVariable) -> Floats | None:
    """The numbers that the variable is compared with, in order, or None if it has any other use."""

    def is_read(node: Expr) -> bool:
        return isinstance(node, Take) and node.source is variable

    cuts: set[float] = set()
    roots = _roots(problem)
    for node in walk_sources(*roots):
        if isinstance(node, Take):
            roots += node.source.inputs
        if any(map(is_read, node.children)):
            known = [child for child in node.children if isinstance(child, Constant)]
            if not (known and _is_test(node)):
                return None
            cuts.update(known[0].values[np.isfinite(known[0].values)].tolist())
    return np.array(sorted(cuts)) if cuts and not any(map(is_read, roots)) else None


def _replaced(problem: Problem, law: Law, cuts: Floats) -> tuple[Problem, Law]:
    (variable,) = law.variables
    edges, axis = np.concatenate([[-np.inf], cuts, [np.inf]]), Axis(len(cuts) + 1)
    inside = np.concatenate([[-np.inf], (cuts[1:] + cuts[:-1]) / 2, [np.inf]])
    interval = RandomVariable(variable.name, variable.domain, span=variable.span)
    interval.range = Range(1, axis.size, True)
    own = b.take(interval, Constant(law.positions, (law.plate,)))
    logits = law.distribution.log_mass(Constant(edges[:-1], (axis,)), Constant(edges[1:], (axis,)))
    choice = Law(law.name, law.plate, Array(own), Categorical(logits=Array(logits, (axis,))), law.span)
    given = truncate(law.distribution, b.lookup(edges, own - 1), b.lookup(edges, own))
    rewrite = Replacement({variable: lambda position: b.lookup(inside, b.take(interval, position) - 1)})
    laws = tuple(choice if other is law else other for other in problem.laws)
    return problem._replace(laws=laws).map(rewrite), Law(law.name, law.plate, law.value, given, law.span)
