"""Sum out the variables that are cheap to sum out, and keep their conditionals to draw them afterwards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container

import numpy as np

from bayesrun.backends.factor_graph.approximate.conditioning import Conditioned, consolidate
from bayesrun.backends.factor_graph.approximate.tables import memberships
from bayesrun.backends.factor_graph.elimination.workspace import elimination_order
from bayesrun.backends.factor_graph.graph import Factor
from bayesrun.backends.factor_graph.potentials import Table, sliced, summed_out


def collapse(problem: Conditioned, whole: int, limit: int) -> Conditioned:
    """Empty the core if tables of `whole` entries in all will do it; otherwise use tables of up to `limit` each."""
    problem = _without_forced(problem)
    sizes, factors = problem.sizes, problem.factors
    order = _cheap_start(problem, whole, whole)
    if len(order) < len(problem.core):
        order = _cheap_start(problem, limit, whole, _shared_causes(factors))
    rank = {variable: at for at, variable in enumerate(order)}
    buckets: list[list[Table]] = [[] for _ in range(len(order) + 1)]

    def place(factor: Table) -> None:
        buckets[min((rank.get(variable, len(order)) for variable in factor.scope), default=-1)].append(factor)

    for factor in factors:
        place(factor)
    conditionals = []
    for at, variable in enumerate(order):
        (scope, chances), message = summed_out(buckets[at] or [Table((variable,), np.zeros(sizes[variable]))], variable)
        conditionals.append(Factor((*scope[1:], variable), np.moveaxis(chances, 0, -1), conditional=True))
        buckets[at] = []
        place(message)
    rest, constant = consolidate(sizes, buckets[-1])
    core = [variable for variable in problem.core if variable not in rank]
    return Conditioned(sizes, core, [], rest, conditionals[::-1] + problem.tail, problem.constant + constant)


def _without_forced(problem: Conditioned) -> Conditioned:
    """Fix each variable that some factor allows only one state, as a negative finding does all through a noisy-or."""
    sizes, factors = problem.sizes, problem.factors
    around, forced = memberships(problem.core, factors), {}
    waiting = dict.fromkeys(range(len(factors)))
    while waiting:
        scope, table = factors[waiting.popitem()[0]]
        possible = table > -np.inf
        for axis, variable in enumerate(() if possible.all() else scope):
            states = np.flatnonzero(np.moveaxis(possible, axis, 0).reshape(sizes[variable], -1).any(axis=1))
            if len(states) == 1:
                forced[variable] = Factor((variable,), 1.0 * (np.arange(sizes[variable]) == states[0]), True)
                for number in around[variable]:
                    factors[number], waiting[number] = sliced(*factors[number], {variable: states[0]}), None
    rest, constant = consolidate(sizes, factors)
    core = [variable for variable in problem.core if variable not in forced]
    return Conditioned(sizes, core, [], rest, [*forced.values(), *problem.tail], problem.constant + constant)


def _shared_causes(factors: list[Table]) -> set[int]:
    """Variables with a prior of their own that feed several tables with zeros, which summing them out would tangle."""
    uses = Counter(variable for scope, table in factors if table.min() == -np.inf for variable in scope)
    return {scope[0] for scope, _ in factors if len(scope) == 1 and uses[scope[0]] > 1}


def _cheap_start(problem: Conditioned, limit: int, whole: float, kept: Container[int] = ()) -> list[int]:
    order = []
    for variable, entries in core_order(problem, limit, kept).items():
        whole -= entries
        if entries > limit or whole < 0 or variable in kept:
            break
        order.append(variable)
    return order


def core_order(problem: Conditioned, limit: int, last: Container[int] = ()) -> dict[int, float]:
    stages = {variable: int(variable in last) for variable in problem.core}
    return elimination_order(problem.sizes, [factor.scope for factor in problem.factors], stages, limit)
