"""What answers a table or a mean for many rows of evidence side by side, where the model allows that."""

from __future__ import annotations

from collections.abc import Callable, Sequence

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


def table_scorer(
    context: Context, indices: Sequence[Expr], sizes: Sequence[int], columns: Sequence[Element]
) -> Scorer | None:
    if all(variable.finite for variable, _ in columns):
        return context.on_network(lambda network: network.scorer(indices, sizes, columns, False))
    return _on_hybrid(context, indices, sizes, None, columns)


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
