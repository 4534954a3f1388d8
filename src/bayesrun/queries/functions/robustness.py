"""The derivative of an answer by each constant of the priors.

An exact answer is differenced. A sampled mean or probability is not: its derivative is its posterior covariance with
the derivative of the log prior (Gustafson, 1996).
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from bayesrun.algebra.build import ZERO
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array
from bayesrun.backends.integration.ancestral import extend
from bayesrun.errors import BayesError, InferenceError, ModelError
from bayesrun.model.model import Model
from bayesrun.model.statements.constants import PriorConstant, prior_constants
from bayesrun.planner.planner import planner_for
from bayesrun.posteriors.base import EXACT, Estimate, combine
from bayesrun.queries.question import Context, Question, Result, numbers_of, plain
from bayesrun.queries.scope import QueryScope
from bayesrun.syntax import nodes as ast

_FIRST_STEP, _SHRINK, _LEVELS, _DRAWS = 0.01, 4, 10, 15
_TOLERANCE, _ROUNDING = 1e-6, 1e-13


def by_constants(scope: QueryScope, node: ast.Expression) -> Question:
    constants, question = prior_constants(scope.model), scope.question(node)
    if not constants:
        raise ModelError("the priors have no constants to vary", hint="`sensitivity` needs a prior with numbers in it")
    is_mean = isinstance(node, ast.Call) and node.function in ("P", "E")

    def by_covariance(context: Context) -> Result:
        steps = zip(constants, _first_steps(scope.model, constants), strict=True)
        return _ranked(constants, [_covariance(context, question.targets[0], own, step / 1024) for own, step in steps])

    sampled = scope.finish(Question(by_covariance), question.targets, node.given if isinstance(node, ast.Call) else ())

    def run(context: Context) -> Result:
        if (answer := question.run(context)).method in EXACT:
            if not math.isfinite(numbers_of(answer.value)):
                raise InferenceError("this answer is not finite, so it has no derivative", hint="ask about a quantile")
            steps = zip(constants, _first_steps(scope.model, constants), strict=True)
            slopes = [_differenced(partial(_moved, context, question, own), step, answer) for own, step in steps]
            return _ranked(constants, slopes)
        if not is_mean:
            hint = "ask for the sensitivity of `E(...)` or `P(...)`"
            raise InferenceError("this answer is sampled, and its derivatives would be noise", node.span, hint)
        return sampled.run(context)

    return Question(run, None, question.targets)


def _ranked(constants: Sequence[PriorConstant], slopes: Sequence[Estimate]) -> Result:
    whole = combine(slopes)
    order = np.argsort(-abs(whole.value), kind="stable").tolist()  # with NaN last
    records = [
        {"line": own.node.span.line, "argument": own.argument, "value": own.value, "derivative": slope}
        for own, slope in zip(map(constants.__getitem__, order), plain(whole.value[order]), strict=True)
    ]
    errors = None if whole.mcse is None else [{"derivative": plain(whole.mcse[at])} for at in order]
    return Result(records, whole.method, "records", errors, whole.notes)


def _first_steps(model: Model, constants: Sequence[PriorConstant]) -> Iterator[float]:
    """Steps that change the log prior a little at its own draws. They are powers of 2, so that none is rounded."""
    draws = None
    with suppress(BayesError):  # as for an improper prior
        draws = extend([law for law in model.laws if not law.observed], {}, _DRAWS, np.random.default_rng(0))
    for constant in constants:
        step = trial = _FIRST_STEP * (abs(constant.value) or 1)
        with suppress(BayesError):
            for _ in range(_LEVELS if draws else 0):
                laws = constant.laws(model, trial).items()
                logs = Array(sum((new.log_density() - old.log_density() for old, new in laws), ZERO))
                ratio = _FIRST_STEP / np.nanmedian(abs(evaluate(logs, draws or {})))
                if 1 / 8 < ratio < 8:
                    step = trial
                    break
                trial *= np.clip(np.nan_to_num(ratio**0.75), 1e-4, 1e4)
        yield 2.0 ** round(math.log2(step))


def _moved(context: Context, question: Question, constant: PriorConstant, step: float) -> float:
    """The exact answer with the constant moved, or NaN if there is none."""
    model = context.planner.model
    try:
        changed = constant.laws(model, step)
        planner = planner_for(model.with_laws([changed.get(law, law) for law in model.laws]))
        result = question.run(context._replace(planner=planner, trace=None))
    except (ModelError, InferenceError):
        return math.nan
    return float(numbers_of(result.value)) if result.method in EXACT else math.nan


def _differenced(answer_at: Callable[[float], float], step: float, centre: Result) -> Estimate:
    """Central differences over shrinking steps, extrapolated to zero until they agree (Ridders, 1982)."""
    before, missed = list[float](), 0
    for _ in range(_LEVELS):
        row = [(answer_at(step) - answer_at(-step)) / (2 * step)]
        for order, coarser in enumerate(before, 1):
            row.append(row[-1] + (row[-1] - coarser) / (_SHRINK ** (2 * order) - 1))
        noise = _ROUNDING * abs(centre.value) / step
        if before and abs(row[-1] - before[-1]) <= _TOLERANCE * abs(row[-1]) + noise:
            return Estimate(row[-1] if abs(row[-1]) > noise else 0.0, centre.method)
        if (missed := missed + math.isnan(row[0])) > 2:
            break
        step, before = step / _SHRINK, [] if math.isnan(row[0]) else row
    return Estimate(
        math.nan, centre.method, notes=("a derivative is NA where the answer is not exact and smooth on both sides",)
    )


def _covariance(context: Context, x: Array, constant: PriorConstant, step: float) -> Estimate:
    score = ZERO
    unknown = Estimate(
        math.nan, "graph", notes=("the derivative by a prior's bound is NA, unless the answer is exact",)
    )
    try:
        above, below = (constant.laws(context.planner.model, own) for own in (step, -step))
    except BayesError:
        return unknown
    for high, low in zip(above.values(), below.values(), strict=True):
        if low.span == constant.statement.span:
            if not all(map(operator.is_, high.distribution.support[1:], low.distribution.support[1:])):
                return unknown
            score += (high.log_density() - low.log_density()) / (2 * step)
    return context.ask([x, Array(score)], lambda posterior, xs: posterior.covariance(xs[0].expr, xs[1].expr))
