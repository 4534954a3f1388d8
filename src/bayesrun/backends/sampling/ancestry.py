"""Only what the evidence depends on needs a Markov chain. The rest can be drawn forward."""

from __future__ import annotations

from collections.abc import Iterable, Set

import numpy as np

from bayesrun.algebra.graph import Expr, Source, Variable
from bayesrun.algebra.reads import reads
from bayesrun.distributions.wrappers import Ordered
from bayesrun.model.laws import Law, Problem


def split(problem: Problem, kept: Set[Variable] = frozenset()) -> tuple[Problem, tuple[Law, ...]]:
    """The problem cut down to the ancestors of its evidence and of `kept`, and the laws of all the other elements."""
    needed: dict[Source, np.ndarray] = {variable: np.zeros(variable.size + 1, bool) for variable in problem.variables}

    def require(exprs: Iterable[Expr]) -> None:
        for expr in exprs:
            for source, _, positions in reads(expr):
                if source not in needed:
                    for variable in source.sources & needed.keys():
                        needed[variable][:-1] = True
                else:
                    needed[source][slice(-1) if positions is None else positions] = True

    require([*problem.conditions, *(potential.term for potential in problem.potentials)])
    chosen = {law: np.zeros(law.plate.size, bool) for law in problem.laws}
    parts: dict[Law, Law] = {}
    passes, growing = 0, True
    while growing:
        passes, growing = passes + 1, False
        for law in reversed(problem.laws):
            rows = np.full(law.plate.size, anchored(law) or not kept.isdisjoint(law.variables))
            for variable, slots in law.slots.items():
                rows |= needed[variable][slots].reshape(len(rows), -1).any(axis=1)
            if (rows & ~chosen[law]).any():
                # A chain would be followed one element a pass, so it is taken whole.
                chosen[law], growing = rows | (passes > 2), True
                parts[law] = law if chosen[law].all() else law.restrict(np.flatnonzero(rows))
                require(parts[law].distribution.expressions())
    rest = (
        law.restrict(np.flatnonzero(~rows)) if rows.any() else law for law, rows in chosen.items() if not rows.all()
    )
    return problem._replace(laws=tuple(parts[law] for law in problem.laws if law in parts)), tuple(rest)


def anchored(law: Law) -> bool:
    """Whether the law says something about its parents, as evidence and densities that are not normalised do."""
    distribution = law.distribution
    lopsided = isinstance(distribution, Ordered) and not distribution.exchangeable
    unnormalised = lopsided or not distribution.proper or distribution.normalised() is not distribution
    return law.observed or unnormalised
