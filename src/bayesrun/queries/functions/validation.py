"""`loo()`: how well each observation is predicted from all the others.

Where the evidence has a closed form, each is the ratio of two evidences. Otherwise the posterior draws are reweighted
(Vehtari, Gelman and Gabry, 2017), and the model is fitted again without any point whose weights are unreliable.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.evaluate import Values, evaluate
from bayesrun.algebra.graph import Array, Axis, Constant, Positions
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.errors import InferenceError, LimitError, ModelError, WithheldError
from bayesrun.model.expressions.written import arguments
from bayesrun.model.laws import Law, Problem
from bayesrun.model.repeats import distinct_rows
from bayesrun.planner.planner import planner_for
from bayesrun.planner.routes import is_long_chain, is_network
from bayesrun.posteriors.base import Estimate, Posterior, combine
from bayesrun.posteriors.sampled.diagnostics import mcse_mean
from bayesrun.posteriors.sampled.draws import Draws
from bayesrun.posteriors.sampled.pareto import smoothed
from bayesrun.queries.question import Context, Question, Result, plain
from bayesrun.queries.scope import QueryScope
from bayesrun.syntax import nodes as ast

_CLOSED = ("conjugate", "elimination", "gaussian", "kalman")
_MOST_EXACT = 1000  # distinct rows, each of which takes an update
_DRAWS, _ROWS_AT_ONCE = 8000, 500
_RELIABLE, _MOST_REFITS = 0.7, 100


class _Rows(NamedTuple):
    """The `distinct` rows of a likelihood, and which of them each row is the same as."""

    law: Law
    distinct: Positions
    kinds: Positions

    @classmethod
    def of(cls, law: Law) -> _Rows:
        return cls(law, *distinct_rows(law))

    def log_density(self) -> Array:
        law = self.law.restrict(self.distinct)
        return Array(law.distribution.normalised().guarded_log_density(law.value), (law.plate,))

    def without(self, row: int, context: Context) -> Context:
        model, kept = context.planner.model, np.delete(np.arange(self.law.plate.size), self.distinct[row])
        rest = [self.law.restrict(kept)] if len(kept) else []
        laws = [part for law in model.laws for part in (rest if law is self.law else [law])]
        if context.settings.budget.expired:
            raise LimitError("the time limit ran out while leaving points out", hint="raise --max-time")
        context.settings.budget.report("Leaving points out", row, len(self.distinct))
        return context._replace(planner=planner_for(model.with_laws(laws)), trace=None)


def _loo(scope: QueryScope, node: ast.Call) -> Question:
    arguments(node, (), 0, conditions=True)

    def run(context: Context) -> Result:
        found = pointwise(context)
        value = {"elpd": plain(found.value.sum()), "se": plain(standard_error(found.value))}
        return Result(value, found.method, "several", None if found.mcse is None else {"elpd": found.mcse}, found.notes)

    return scope.finish(Question(run), (), node.given)


def standard_error(terms: Floats) -> float:
    """Of a sum, were the data drawn again."""
    return math.sqrt(len(terms) * terms.var()) if np.isfinite(terms).all() else math.nan


def pointwise(context: Context) -> Estimate:
    """The log predictive density of each observation. `mcse` is that of their sum."""
    laws = [law for law in context.planner.model.laws if law.observed and not context.situation.prior]
    if not laws:
        raise ModelError("`loo` needs data to leave out", hint="give the model a `likelihood`")
    for law in laws:
        if law.summary is not None or law.variable is not None:
            problem = "is only a `summary`" if law.summary else "has rows that are partly missing"
            raise ModelError(f"`{law.name}` {problem}, so `loo` cannot leave one out", law.span, "give whole rows")
    if found := _along_chain(context, laws):
        return found
    groups = list(map(_Rows.of, laws))
    found = _exactly(context, groups) or _by_reweighting(context, groups)
    starts = np.cumsum([0, *(len(rows.distinct) for rows in groups)])
    places = np.concatenate([start + rows.kinds for start, rows in zip(starts, groups, strict=False)])
    return found._replace(value=found.value[places])


def _along_chain(context: Context, laws: Sequence[Law]) -> Estimate | None:
    """One pass each way leaves out every row of a long hidden chain in turn."""
    model_laws = context.planner.model.laws
    whole = Problem(tuple(law for law in model_laws if law.variable is None or law.variable.role != "missing"))
    if context.settings.method not in (None, "elimination") or not (is_network(whole) and is_long_chain(whole)):
        return None
    from bayesrun.backends.chains.posterior import ChainPosterior

    exact, parts = context._replace(settings=context.settings._replace(method="elimination")), []
    with suppress(InferenceError):
        for law in laws:
            inputs = [Array(expr, expr.axes) for expr in law.distribution.expressions()]
            part = exact.ask(inputs, lambda own, _: own.left_out(law) if isinstance(own, ChainPosterior) else None)  # noqa: B023
            if part is None:
                return None
            parts.append(part.value)
        return Estimate(np.concatenate(parts), "elimination")
    return None


def _exactly(context: Context, groups: Sequence[_Rows]) -> Estimate | None:
    def evidence(own: Context, method: str) -> Estimate:
        return own.planner.log_evidence(own.whole(), own.settings._replace(method=method), own.trace)

    asked = context.settings.method
    if asked in (*_CLOSED, "quadrature", "enumeration"):
        methods: Sequence[str] = [asked]
    else:
        methods = _CLOSED if asked is None and sum(len(rows.distinct) for rows in groups) <= _MOST_EXACT else ()
    for method in methods:
        with suppress(*([] if asked else [InferenceError])):
            whole = evidence(context, method)
            parts = [
                evidence(rows.without(row, context), method) for rows in groups for row in range(len(rows.distinct))
            ]
            found = combine(parts)
            if whole.mcse is None and found.mcse is None:
                return Estimate(whole.value - found.value, whole.method)
    return None


class _Sample(NamedTuple):
    """Equally weighted draws, chain after chain."""

    values: Values
    chains: int
    method: str
    notes: tuple[str, ...]
    densities: Sequence[Array]

    @classmethod
    def of(cls, context: Context, posterior: Posterior, densities: Sequence[Array]) -> _Sample:
        count, rng = context.settings.draws or _DRAWS, np.random.default_rng(context.settings.seed)
        values, method = posterior.draw(count, rng)
        if not isinstance(posterior, Draws) or not posterior.markov:
            return cls(values, 1, method, (), densities)
        whole = dict(posterior.batch.values)  # in their order, so that their errors can be judged
        flat = {variable: draws.reshape(-1, variable.size) for variable, draws in whole.items()}
        return cls(flat, len(next(iter(whole.values()))), method, posterior.notes, densities)

    def rows(self) -> Iterator[Floats]:
        """Each point's log density under every draw."""
        for expr, (plate,) in self.densities:
            for start in range(0, plate.size, _ROWS_AT_ONCE):
                part = np.arange(start, min(start + _ROWS_AT_ONCE, plate.size))
                axis = Axis(len(part))
                block = evaluate(Array(substitute(expr, {plate: Constant(part, (axis,))}), (axis,)), self.values)
                yield from np.ascontiguousarray(block.T)

    def error(self, influence: Floats) -> float:
        return float(np.nan_to_num(mcse_mean(influence.reshape(self.chains, -1)))) if len(influence) > 1 else 0.0


def _average(logs: Floats, weights: Floats) -> tuple[float, Floats]:
    """The log of a weighted mean of densities, and each draw's part in its error."""
    if (top := logs.max()) == -math.inf:
        return top, np.zeros(len(logs))
    terms = weights * np.exp(logs - top)
    return top + math.log(terms.sum()), len(logs) * (terms / terms.sum() - weights)


def _by_reweighting(context: Context, groups: Sequence[_Rows]) -> Estimate:
    sample = context.ask([rows.log_density() for rows in groups], partial(_Sample.of, context))
    points = [(rows, row, count) for rows in groups for row, count in enumerate(np.bincount(rows.kinds).tolist())]
    values, influence, doubtful = np.empty(len(points)), np.zeros(1), []
    for at, logs in enumerate(sample.rows()):
        weights, shape = smoothed(-logs) if np.ptp(logs) else (np.full(len(logs), 1 / len(logs)), 0.0)
        values[at], own = _average(logs, weights)
        # Where a point bounds the parameters, the posterior has no draws at all in part of the one without it.
        if shape > _RELIABLE or any(bound.sources for bound in points[at][0].law.distribution.support[1:]):
            doubtful.append(at)
        else:
            influence = influence + points[at][2] * own
    variance, notes = sample.error(influence) ** 2, sample.notes
    problem = f"reweighting is unreliable for {len(doubtful):,} of {len(points):,} distinct points"
    if len(doubtful) > _MOST_REFITS:
        if not context.settings.unchecked:
            hint = "integrate out the variables that each belong to one observation, or compare by `log_evidence()`"
            raise WithheldError(f"{problem}, which is too many to fit again", hint=hint)
        return Estimate(values, sample.method, math.sqrt(variance), (*notes, problem))
    for at in doubtful:
        rows, row, count = points[at]
        expr, (plate,) = rows.log_density()
        single = Array(substitute(expr, {plate: Constant(row)}), (Axis(1),))
        refitted = rows.without(row, context).ask([single], partial(_Sample.of, context))
        (logs,) = refitted.rows()
        values[at], own = _average(logs, np.full(len(logs), 1 / len(logs)))
        error = refitted.error(own)
        if error > 0.5 and not context.settings.unchecked:
            message = f"a value of `{rows.law.name}` is so far from the rest that its predictive density is uncertain"
            raise WithheldError(message, rows.law.span, "check it, or use a likelihood with heavier tails")
        variance += (count * error) ** 2
    notes += (f"{problem}, so the model was fitted again without each",) * bool(doubtful)
    return Estimate(values, sample.method, math.sqrt(variance), notes)


QUERIES = {"loo": _loo}
