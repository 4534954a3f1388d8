"""What answers a question for many rows of evidence side by side, where the model allows that."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrun.algebra.build import ZERO, take
from bayesrun.algebra.graph import Array, Expr
from bayesrun.algebra.operations import Floats
from bayesrun.errors import InferenceError
from bayesrun.model.conditions import plain_element
from bayesrun.model.variables import Element
from bayesrun.posteriors.base import EXACT, Posterior
from bayesrun.queries.question import Context, RowAnswers

if TYPE_CHECKING:
    from bayesrun.backends.gaussian.rows import HybridRows

Scorer = Callable[[np.ndarray], Floats]


def table_scorer(
    context: Context, indices: Sequence[Expr], sizes: Sequence[int], columns: Sequence[Element], given: int = 0
) -> Scorer | None:
    """Its tables are conditional on the first `given` indices, whose states may be too improbable for floats."""
    if all(variable.finite for variable, _ in columns):
        score = context.on_network(lambda network: network.scorer(indices, sizes, columns, False, logs=given > 0))
        if not given:
            return score
    else:
        score = hybrid.log_tables if (hybrid := _hybrid(context, columns, indices, sizes)) else None
    return partial(_normalised, score, math.prod(sizes[:given]), math.prod(sizes[given:])) if score else None


@np.errstate(invalid="ignore")
def _normalised(log_score: Scorer, outer: int, inner: int, cases: np.ndarray) -> Floats:
    logs = log_score(cases).reshape(len(cases), outer, inner)
    weights = np.exp(logs - logs.max(axis=2, keepdims=True))
    return np.asarray(weights / weights.sum(axis=2, keepdims=True))


def means_for_rows(x: Expr, context: Context, columns: Sequence[Element]) -> RowAnswers | None:
    hybrid = _hybrid(context, columns, x=x)
    return RowAnswers(hybrid.expectations, itemgetter(0)) if hybrid else None


def summaries_for_rows(x: Expr, context: Context, columns: Sequence[Element]) -> RowAnswers | None:
    if (hybrid := _hybrid(context, columns, x=x, with_spread=True)) is None:
        return None
    score = partial(hybrid.summaries, np.array([0.5, 0.025, 0.975]))
    return RowAnswers(score, _summary, partial(_summary_columns, hybrid.columns_settle_the_case))


def _summary(row: list[Any]) -> dict[str, Any]:
    mean, sd, median, low, high, is_normal = row
    family, parameters = ("Normal", {"mean": mean, "sd": sd}) if is_normal else (None, None)
    return dict(family=family, parameters=parameters, mean=mean, sd=sd, median=median, interval=[low, high])  # noqa: C408


def _summary_columns(with_form: bool, numbers: Floats) -> dict[str, Any]:
    columns = dict(zip(("mean", "sd", "median", "interval[1]", "interval[2]"), numbers.T, strict=False))
    if not with_form:
        return columns
    is_normal = numbers[:, -1] == 1
    parameters = {f"parameters.{name}": np.where(is_normal, columns[name], np.nan) for name in ("mean", "sd")}
    return {"family": np.array([None, "Normal"])[is_normal * 1], **parameters, **columns}


def evidence_for_rows(context: Context, columns: Sequence[Element]) -> RowAnswers | None:
    if all(variable.finite for variable, _ in columns):
        score = context.on_network(lambda network: network.scorer([ZERO], [1], columns, False, logs=True))
    else:
        score = hybrid.log_tables if (hybrid := _hybrid(context, columns)) else None
    before = score and context.planner.log_evidence(context.whole(), context.settings, None)
    if not (score and before and before.method in EXACT and not before.notes):
        return None
    return RowAnswers(partial(_shifted, score, before.value), itemgetter(0))


def _shifted(score: Scorer, shift: float, cases: np.ndarray) -> Floats:
    return score(cases) + shift


def _hybrid(
    context: Context,
    columns: Sequence[Element],
    indices: Sequence[Expr] = (),
    sizes: Sequence[int] = (),
    x: Expr = ZERO,
    with_spread: bool = False,
) -> HybridRows | None:
    if context.settings.method or context.planner.model.diagram or all(variable.finite for variable, _ in columns):
        return None
    from bayesrun.backends.gaussian.posterior import GaussianPosterior

    def make(posterior: Posterior, fixed: Sequence[Array]) -> HybridRows | None:
        quantity, *exprs = (array.expr for array in fixed)
        unknown = list(map(plain_element, exprs[len(indices) :])) == list(columns)
        if not (unknown and isinstance(posterior, GaussianPosterior)):
            return None
        return posterior.for_rows(exprs[: len(indices)], sizes, quantity, columns).checked(with_spread)

    targets = [Array(expr) for expr in (x, *indices, *(take(*column) for column in columns))]
    try:
        return context._replace(settings=context.settings._replace(method="gaussian")).ask(targets, make)
    except InferenceError:  # Each row's own query will say why, or find another method.
        return None
