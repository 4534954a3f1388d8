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
    factors, parts, log_z = exact.graph.factors, dict[int, list[tuple[int, Floats]]](), 0.0
    for term in terms:
        log_z, joint = exact.joint(term.scope, evidence, extra=extra, budget=budget)
        for sign, part in _about_its_mean(term, joint):
            for place, logs in exact.log_derivatives(evidence, extra=[*extra, part], budget=budget).items():
                if place < len(factors) and factors[place].conditional:
                    parts.setdefault(place, []).append((sign, logs))
    return {place: _in_proportion(factors[place].table, own, log_z) for place, own in parts.items()}


def _about_its_mean(term: Table, joint: Floats) -> Iterator[tuple[int, Factor]]:
    """The mean has the derivative of the total weight of the term less that mean. Factors have one sign each."""
    values = term.values - term.values.flat[joint.argmax()]  # so that a probability near 1 keeps its digits
    excess = values - (joint * values).sum()
    return ((sign, Factor(term.scope, np.asarray(np.maximum(sign * excess, 0)))) for sign in (1, -1))


@np.errstate(over="ignore", invalid="ignore")
def _in_proportion(table: Floats, parts: Sequence[tuple[int, Floats]], log_z: float) -> Floats:
    """Each row is worked out in a unit of its own, since a derivative may be too large for floats."""
    logs = np.array([own for _, own in parts]).reshape(-1, *table.shape)
    unit = logs.max(axis=(0, -1), initial=-1e300)[..., None]
    signs = np.array([[sign, 1.0] for sign, _ in parts])
    partials, gross = both = np.einsum("ps,p...->s...", signs, np.exp(logs - unit))
    rest = _others(table)
    shared, gross_shared = np.where(rest > 0, _others(table * both) / rest, _others(both) / (table.shape[-1] - 1))
    found, noise = partials - shared, _ROUNDING * (10 + np.abs(unit)) * (gross + gross_shared)
    return np.where(np.abs(found) > noise, found * np.exp(unit - log_z), 0.0)


def _others(rows: Floats) -> Floats:
    """The sum of the rest of each entry's row. No subtraction, so a tiny rest keeps its digits."""
    sums = np.zeros(rows.shape)
    sums[..., 1:] += rows[..., :-1].cumsum(axis=-1)
    sums[..., :-1] += rows[..., :0:-1].cumsum(axis=-1)[..., ::-1]
    return sums
