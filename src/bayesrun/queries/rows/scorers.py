"""What answers a table or a mean for many rows of evidence side by side, where the model allows that."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from bayesrun.algebra.build import ZERO, take
from bayesrun.algebra.graph import Array, Expr
from bayesrun.algebra.operations import Floats
from bayesrun.errors import InferenceError
from bayesrun.model.conditions import plain_element
from bayesrun.model.variables import Element
from bayesrun.posteriors.base import Posterior
from bayesrun.queries.question import Context

Scorer = Callable[[np.ndarray], Floats]
FAINT = 1e-100  # beside a probability smaller than this, a conditional one could be lost to underflow


def table_scorer(
    context: Context, indices: Sequence[Expr], sizes: Sequence[int], columns: Sequence[Element], given: int = 0
) -> Scorer | None:
    """The tables keep their digits for each state of the first `given` indices, but not their scale."""
    keys = [key for key in map(plain_element, indices[:given]) if key and key[0].finite]
    if len(keys) < given:
        return None
    wider = list(dict.fromkeys([*columns, *keys]))
    if all(variable.finite for variable, _ in wider):
        score = context.on_network(lambda network: network.scorer(indices, sizes, wider, False))
    else:
        score = _on_hybrid(context, indices, sizes, None, wider)
    return partial(_magnified, score, list(map(wider.index, keys)), sizes) if score and keys else score


def _magnified(score: Scorer, slots: Sequence[int], sizes: Sequence[int], cases: np.ndarray) -> Floats:
    """States that a row makes too improbable for floats are scored again, as findings in the columns `slots`."""
    cases = np.pad(cases, [(0, 0), (0, max(max(slots) + 1 - cases.shape[1], 0))], constant_values=-1)
    outer, inner = sizes[: len(slots)], sizes[len(slots) :]
    shape = math.prod(outer), math.prod(inner)
    tables, held = score(cases).reshape(len(cases), *shape), cases[:, slots]
    for at, states in enumerate(np.ndindex(*outer)):
        if (faint := (tables[:, at].sum(axis=1) < FAINT) & ((held < 0) | (held == states)).all(axis=1)).any():
            again = cases[faint]
            again[:, slots] = states
            tables[faint, at] = np.nan_to_num(score(again).reshape(-1, *shape)[:, at])
    return tables


def mean_scorer(context: Context, x: Expr, columns: Sequence[Element]) -> Scorer | None:
    return None if all(variable.finite for variable, _ in columns) else _on_hybrid(context, (), (), x, columns)


def _on_hybrid(
    context: Context, indices: Sequence[Expr], sizes: Sequence[int], x: Expr | None, columns: Sequence[Element]
) -> Scorer | None:
    from bayesrun.backends.gaussian.posterior import GaussianPosterior

    def make(posterior: Posterior, fixed: Sequence[Array]) -> Scorer | None:
        quantity, *exprs = (array.expr for array in fixed)
        unknown = list(map(plain_element, exprs[len(indices) :])) == list(columns)
        if not (unknown and isinstance(posterior, GaussianPosterior)):
            return None
        rows = posterior.for_rows(exprs[: len(indices)], sizes, quantity, columns)
        return rows.tables if x is None else rows.expectations

    if context.settings.method or context.planner.model.diagram:
        return None
    targets = [Array(expr) for expr in (ZERO if x is None else x, *indices, *(take(*column) for column in columns))]
    try:
        return context._replace(settings=context.settings._replace(method="gaussian")).ask(targets, make)
    except InferenceError:  # Each row's own query will say why, or find another method.
        return None
