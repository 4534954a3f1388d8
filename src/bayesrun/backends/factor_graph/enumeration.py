"""The joint table written out in full, and summed."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from bayesrun.backends.factor_graph.elimination.cost import Cost, TooCostly
from bayesrun.backends.factor_graph.graph import Evidence, Factor
from bayesrun.backends.factor_graph.potentials import added, logs_of, sliced
from bayesrun.limits import Budget
from bayesrun.native.kernels import Floats

_MOST_ENTRIES = 1 << 25


def enumeration_cost(
    sizes: Sequence[int], factors: Sequence[Factor], targets: Sequence[int], evidence: Evidence
) -> Cost:
    log_entries = sum(math.log(size) for variable, size in enumerate(sizes) if variable not in evidence)
    entries = float(round(math.exp(min(log_entries, 600))))
    answer = math.exp(min(sum(math.log(sizes[target]) for target in targets), 600))
    return Cost(entries * max(len(factors), 1), 8 * (entries + answer), entries, at_least=log_entries > 600)


def enumerate_joint(
    sizes: Sequence[int], factors: Sequence[Factor], targets: Sequence[int], evidence: Evidence, budget: Budget
) -> tuple[float, Floats]:
    cost = enumeration_cost(sizes, factors, targets, evidence)
    cost.require(budget)
    if cost.largest_table > _MOST_ENTRIES:
        raise TooCostly(f"by enumeration would list {cost.largest_table:.1e} combinations of states", cost)
    fixed = {variable: 0 for variable, size in enumerate(sizes) if size == 1} | dict(evidence)
    kept = [variable for variable in targets if variable not in fixed]
    free = kept + sorted(set(range(len(sizes))).difference(fixed, kept))
    logs = added(sizes, (sliced(*logs_of(factor), fixed) for factor in factors), tuple(free)).values
    answer, peak = np.zeros([sizes[target] for target in targets]), float(logs.max())
    if peak == -math.inf:
        return peak, np.full_like(answer, math.nan)
    logs -= peak
    weights = np.exp(logs, out=logs).sum(axis=tuple(range(len(kept), len(free))))
    answer[tuple(fixed.get(target, slice(None)) for target in targets)] = weights / weights.sum()
    return peak + math.log(weights.sum()), answer
