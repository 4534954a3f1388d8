"""Importance proposals that look ahead to the evidence, by loopy messages between mini-buckets.

This is iterative join-graph propagation (Mateescu, Kask, Gogate and Dechter, 2010). With children eliminated before
their parents it is the network with its tables tilted towards the evidence, as in EPIS-BN (Yuan and Druzdzel, 2003).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bayesrun.backends.factor_graph.approximate.clusters import Clusters, Edge
from bayesrun.backends.factor_graph.approximate.conditioning import Conditioned
from bayesrun.backends.factor_graph.approximate.sequential import Sequential
from bayesrun.backends.factor_graph.potentials import Table, added, extent
from bayesrun.limits import Budget

_SWEEPS = 6  # more make loopy beliefs overconfident, and a proposal should err on the wide side


def informed_proposal(problem: Conditioned, order: Sequence[int], limit: int, budget: Budget) -> Sequential:
    """Draws the core in the reverse of `order`, from tables of up to `limit` entries."""
    sizes, factors = problem.sizes, problem.factors
    rank = {variable: at for at, variable in enumerate(order)}
    # A bucket holds scopes, each with the factor or the number of the cluster that it comes from.
    buckets: dict[int, list[tuple[set[int], Table | int]]] = {variable: [] for variable in order}
    for factor in factors:
        buckets[min(factor.scope, key=rank.__getitem__)].append((set(factor.scope), factor))

    tables: list[Table] = []
    edges: list[Edge] = []
    parts: dict[int, tuple[list[int], list[int]]] = {}  # each bucket's clusters, and the edges between them
    for variable in order:
        members, links = parts[variable] = [], []
        for scope, sources in _partition(sizes, buckets.pop(variable), limit):
            here, others = len(tables), tuple(sorted(scope - {variable}))
            tables.append(added(sizes, (s for s in sources if isinstance(s, Table)), (*others, variable)))
            edges += [Edge(s, here, tables[s].scope[:-1]) for s in sources if isinstance(s, int)]
            if members:
                links.append(len(edges))
                edges.append(Edge(members[-1], here, (variable,)))
            members.append(here)
            if others:
                buckets[min(others, key=rank.__getitem__)].append((set(others), here))

    clusters = Clusters(sizes, tables, edges)
    for _ in range(_SWEEPS):
        if clusters.sweep() < 1e-3 or budget.expired:
            break
    proposed = {}
    for variable, (members, links) in reversed(parts.items()):
        proposed[variable] = [clusters.beliefs[member] for member in members]
        if links:
            shared = added(sizes, (clusters.separators[link] for link in links), (variable,)).values
            proposed[variable].append(Table((variable,), np.where(shared > -np.inf, -shared, shared)))
    return Sequential(sizes, proposed, problem.tail, factors)


def _partition(
    sizes: Sequence[int], bucket: list[tuple[set[int], Table | int]], limit: int
) -> list[tuple[set[int], list[Table | int]]]:
    """Largest first, each scope joins the part that it enlarges least, if that stays within `limit`."""
    parts: list[tuple[set[int], list[Table | int]]] = []
    for scope, source in sorted(bucket, key=lambda item: -extent(sizes, item[0])):
        fitting = [part for part in parts[-16:] if scope <= part[0] or extent(sizes, scope | part[0]) <= limit]
        if not fitting:
            parts.append((set(), []))
        joined, sources = min(fitting or parts[-1:], key=lambda part: extent(sizes, scope - part[0]))
        joined |= scope
        sources.append(source)
    return parts
