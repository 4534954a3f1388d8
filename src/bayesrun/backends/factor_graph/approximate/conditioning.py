"""What is left of a graph once the evidence is fixed and whatever the query cannot depend on is dropped."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bayesrun.backends.factor_graph.ancestry import Ancestry
from bayesrun.backends.factor_graph.graph import Evidence, Factor, FactorGraph
from bayesrun.backends.factor_graph.potentials import Table, added, logs_of, sliced


class Contradiction(Exception):
    """The evidence has been shown to have probability zero."""


class Conditioned(NamedTuple):
    """exp(`constant`) times `factors` is the distribution of `core`. The other variables follow from `tail`, in order.

    `priors` are those of the factors that came from conditionals, parents first, and `findings` are the rest.
    """

    sizes: tuple[int, ...]
    core: list[int]
    priors: list[Factor]
    findings: list[Table]
    tail: list[Factor]
    constant: float

    @property
    def factors(self) -> list[Table]:
        return [*map(logs_of, self.priors), *self.findings]

    @property
    def directed(self) -> bool:
        return len(self.priors) == len(self.core)


def condition(
    graph: FactorGraph, targets: Iterable[int], evidence: Evidence, extra: Sequence[Factor]
) -> tuple[Conditioned, dict[int, int]]:
    """The problem over the free variables, and the new number of each. A variable with one state is not free."""
    fixed = {variable: 0 for variable, size in enumerate(graph.sizes) if size == 1} | dict(evidence)
    ancestry = Ancestry(graph.sizes, [*graph.factors, *extra], evidence)
    core, tail = ([own for own in part if own not in fixed] for part in (ancestry.core, ancestry.further(targets)))
    number = {variable: new for new, variable in enumerate(core + tail)}
    sizes = tuple(graph.sizes[variable] for variable in number)

    def renumbered(factors: list[Factor]) -> list[Factor]:
        parts = ((factor, *sliced(factor.scope, factor.table, fixed)) for factor in factors)
        return [own._replace(scope=tuple(map(number.__getitem__, scope)), table=table) for own, scope, table in parts]

    findings = renumbered(ancestry.potentials + ancestry.factors(sorted(evidence)))
    logs, constant = consolidate(sizes, map(logs_of, findings))
    priors, rest = renumbered(ancestry.factors(core)), renumbered(ancestry.factors(tail))
    return Conditioned(sizes, list(range(len(core))), priors, logs, rest, constant), number


def consolidate(sizes: Sequence[int], factors: Iterable[Table]) -> tuple[list[Table], float]:
    """One factor for each distinct set of variables, and the log of those that have none."""
    alike: dict[frozenset[int], list[Table]] = {}
    for factor in factors:
        alike.setdefault(frozenset(factor.scope), []).append(factor)
    logs = [same[0] if len(same) == 1 else added(sizes, same, same[0].scope) for same in alike.values()]
    if any(table.max() == -math.inf for _, table in logs):
        raise Contradiction
    return [factor for factor in logs if factor.scope], sum(float(table) for scope, table in logs if not scope)
