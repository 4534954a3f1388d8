"""Loopy belief propagation (Pearl, 1988), with the Bethe approximation to the normalising constant."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from bayesrun.backends.factor_graph.approximate.clusters import Clusters, Edge
from bayesrun.backends.factor_graph.approximate.conditioning import Conditioned, Contradiction
from bayesrun.backends.factor_graph.approximate.trust import Outcome
from bayesrun.backends.factor_graph.potentials import Table, extent, logs_of, normalised
from bayesrun.errors import Declined
from bayesrun.limits import Budget
from bayesrun.native.kernels import Floats

TOLERANCE = 1e-9
MOST_SWEEPS = 1000
_UNDAMPED_SWEEPS = 30
_MOST_RUNS = 10_000


class Propagation:
    """The first clusters are the variables, and the rest are `factors`."""

    def __init__(self, problem: Conditioned, budget: Budget) -> None:
        self.factors = [*problem.factors, *map(logs_of, problem.tail)]
        variables = [Table((variable,), np.zeros(size)) for variable, size in enumerate(problem.sizes)]
        self.clusters = Clusters(problem.sizes, variables + self.factors, _inward_edges(len(variables), self.factors))
        self._sizes, self._budget = problem.sizes, budget
        self.sweeps, self.change = 0, 0.0  # the worst of all runs

    def run(self, most: int = MOST_SWEEPS) -> None:
        for sweeps in range(1, most + 1):
            change = self.clusters.sweep(1.0 if sweeps <= _UNDAMPED_SWEEPS else 0.5)
            self._budget.report("loopy", sweeps, None)
            if change < TOLERANCE or self._budget.expired:
                break
        self.sweeps, self.change = max(self.sweeps, sweeps), max(self.change, change)

    def joint(self, group: tuple[int, ...]) -> Floats:
        """By the chain rule, fixing one variable at a time, so that it too is exact on a tree."""
        belief = self.clusters.beliefs[group[0]].values
        marginal = normalised(belief)[0]
        if not marginal.any():
            raise Contradiction
        if len(group) == 1:
            return marginal
        table, saved = np.zeros([self._sizes[variable] for variable in group]), self.clusters.values.copy()
        for state in np.flatnonzero(marginal):
            belief[np.arange(len(belief)) != state] = -np.inf
            with suppress(Contradiction):
                self.run()
                table[state] = marginal[state] * self.joint(group[1:])
            self.clusters.values[:] = saved
        if not table.any():
            raise Contradiction
        return np.asarray(table / table.sum())


def loopy(problem: Conditioned, groups: list[tuple[int, ...]], budget: Budget) -> Outcome:
    if sum(extent(problem.sizes, group[:-1]) for group in groups if len(group) > 1) > _MOST_RUNS:
        raise Declined("messages are about one variable at a time, and this joint table has too many rows")
    propagation = Propagation(problem, budget)
    propagation.run()
    above, below = (
        sum(float(normalised(table.ravel())[1]) for _, table in tables)
        for tables in (propagation.clusters.beliefs, propagation.clusters.separators)
    )
    values = np.concatenate([np.zeros(0), *(propagation.joint(group).ravel() for group in groups)])
    note = convergence("loopy belief propagation", propagation.sweeps, propagation.change)
    return Outcome(values, log_z=problem.constant + above - below, notes=(note,))


def convergence(name: str, sweeps: int, change: float) -> str:
    count = f"{sweeps:,} sweep{'s' * (sweeps != 1)}"
    if change < TOLERANCE:
        return f"{name} converged after {count}; it has no error bound"
    return f"{name} did not converge: after {count} a probability was still changing by {change:.2g}"


def _inward_edges(variables: int, factors: list[Table]) -> list[Edge]:
    """From the farthest clusters towards a root, so that one sweep solves a tree."""
    around: list[list[int]] = [[] for _ in range(variables)] + [list(factor.scope) for factor in factors]
    for cluster, factor in enumerate(factors, variables):
        for variable in factor.scope:
            around[variable].append(cluster)
    edges, seen, finished = [], set(), set()
    for root in range(variables):
        queue = [] if root in seen else [root]
        seen.add(root)
        for cluster in queue:
            finished.add(cluster)
            for other in around[cluster]:
                if other not in finished:
                    edges.append(Edge(other, cluster, (min(other, cluster),)))
                if other not in seen:
                    seen.add(other)
                    queue.append(other)
    return edges[::-1]
