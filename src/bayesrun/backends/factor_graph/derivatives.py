"""The derivative of a conditional probability or mean by every entry of every table (Darwiche, 2003)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from bayesrun.backends.factor_graph.exact import Exact
from bayesrun.backends.factor_graph.graph import Evidence, Factor
from bayesrun.backends.factor_graph.potentials import Table
from bayesrun.limits import Budget
from bayesrun.native.kernels import Floats

_ROUNDING = 1e-14  # of a number that comes from its log, for each unit of that log


def slopes(
    exact: Exact, terms: Sequence[Table], evidence: Evidence, extra: Sequence[Factor], budget: Budget
) -> dict[int, Floats]:
    """Of the mean of the sum of `terms`, by the conditional factors that it depends on, by their places.

    The rest of an entry's row makes room for it in proportion, or equally where the rest is all zero.
    """
    factors, sums = exact.graph.factors, dict[int, Floats]()
    for term in terms:
        log_z, joint = exact.joint(term.scope, evidence, extra=extra, budget=budget)
        for sign, part in _about_its_mean(term, joint):
            for place, logs in exact.log_derivatives(evidence, extra=[*extra, part], budget=budget).items():
                if place < len(factors) and factors[place].conditional:
                    own = np.exp(logs - log_z).reshape(factors[place].table.shape)
                    sums[place] = sums.get(place, 0) + np.array([sign * own, _ROUNDING * (10 + abs(log_z)) * own])
    return {place: _in_proportion(factors[place].table, *own) for place, own in sums.items()}


def _about_its_mean(term: Table, joint: Floats) -> Iterator[tuple[int, Factor]]:
    """The mean has the derivative of the total weight of the term less that mean. Factors have one sign each."""
    values = term.values - term.values.flat[joint.argmax()]  # so that a probability near 1 keeps its digits
    excess = values - (joint * values).sum()
    return ((sign, Factor(term.scope, np.asarray(np.maximum(sign * excess, 0)))) for sign in (1, -1))


def _in_proportion(table: Floats, partials: Floats, noise: Floats) -> Floats:
    count = table.shape[-1]
    if count == 1:
        return np.zeros(table.shape)
    rest, weighted, plain = _others(np.array([table, table * partials, partials]))
    found = partials - np.where(rest > 0, weighted, plain) / np.where(rest > 0, rest, count - 1)
    return np.where(np.abs(found) > noise.max(axis=-1, keepdims=True), found, 0.0)


def _others(rows: Floats) -> Floats:
    """The sum of the rest of each entry's row. No subtraction, so a tiny rest keeps its digits."""
    sums = np.zeros(rows.shape)
    sums[..., 1:] += rows[..., :-1].cumsum(axis=-1)
    sums[..., :-1] += rows[..., :0:-1].cumsum(axis=-1)[..., ::-1]
    return sums
