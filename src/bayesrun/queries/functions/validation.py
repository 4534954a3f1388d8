"""`loo()`: how well each observation is predicted from all the others.

An exact posterior may give that at once. Failing that, it is the ratio of two exact evidences, or comes from draws.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from bayesrun.algebra.graph import Array, Constant
from bayesrun.algebra.operations import Floats
from bayesrun.distributions.continuous import Normal
from bayesrun.errors import InferenceError, ModelError, located
from bayesrun.model.expressions.written import arguments
from bayesrun.model.laws import Law, Potential, Problem
from bayesrun.model.partial_rows import observed_parts
from bayesrun.planner.planner import planner_for
from bayesrun.planner.routes import gaussian_method, is_long_chain, is_network
from bayesrun.posteriors.base import Estimate, Posterior, combine
from bayesrun.queries.functions.reweighting import Rows, by_reweighting
from bayesrun.queries.question import Context, Question, Result, least_exact, plain
from bayesrun.queries.scope import QueryScope
from bayesrun.syntax import nodes as ast

_CLOSED = ("conjugate", "elimination", "gaussian", "kalman")
_MOST_EXACT = 1000  # distinct rows, each of which takes an update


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
        if law.summary is not None:
            raise ModelError(
                f"`{law.name}` is only a `summary`, so `loo` cannot leave one out", law.span, "give whole rows"
            )
    if any(law.variables for law in laws):
        context, laws = _without_gaps(context, laws)
    parts = [_at_once(context, law) or Estimate(np.full(law.plate.size, np.nan), "graph") for law in laws]
    values = np.concatenate([part.value for part in parts])
    left = [np.flatnonzero(np.isnan(part.value)) for part in parts]
    groups = [Rows.of(law, rows) for law, rows in zip(laws, left, strict=True) if len(rows)]
    found = parts[0]
    if groups:
        found = _by_refitting(context, groups) or by_reweighting(context, groups)
        starts = np.cumsum([0, *(len(rows.distinct) for rows in groups)])
        places = [start + rows.kinds for start, rows in zip(starts, groups, strict=False)]
        values[np.isnan(values)] = found.value[np.concatenate(places)]
    return found._replace(value=values, method=least_exact([part.method for part in (found, *parts)]))


def _without_gaps(context: Context, laws: Sequence[Law]) -> tuple[Context, list[Law]]:
    """The same posterior from a model in which the observed part of each row is a likelihood, and all of those."""
    model, parts = context.planner.model, {}
    for law in laws:
        with located(law.span):
            parts[law] = observed_parts(law) if law.variables else [law]
    read = set().union(*(law.parents for law in model.laws), *(own.term.sources for own in model.potentials))
    # Gaps that matter keep their law, from which a potential takes the observed part's density out again.
    kept = [law for law in laws if law.variables and (law.variable in read or context.whole().conditions)]
    other = model.with_laws([part for law in model.laws for part in [law] * (law in kept) + parts.get(law, [law])])
    other.potentials = [
        *model.potentials,
        *(Potential(part.plate, -part.distribution.log_density(part.value)) for law in kept for part in parts[law]),
    ]
    return context._replace(planner=planner_for(other)), [part for law in laws for part in parts[law]]


def _at_once(context: Context, law: Law) -> Estimate | None:
    """From the posterior given every row, if the method that would serve is exact and knows how."""
    laws = context.planner.model.laws
    whole = Problem(tuple(own for own in laws if own.variable is None or own.variable.role != "missing"))
    if is_network(whole):
        method = "elimination" if is_long_chain(whole) else None
    else:
        method = None if any(v.finite for v in whole.variables) else gaussian_method(whole) or "conjugate"
    if method is None or context.settings.method not in (None, method) or context.whole().laws:
        return None
    exprs = law.distribution.expressions()

    def ask(posterior: Posterior, known: Sequence[Array]) -> Estimate | None:
        fixed = {old: new.expr for old, new in zip(exprs, known, strict=True) if old is not new.expr}
        own = law.map(lambda expr: fixed.get(expr, expr)) if fixed else law
        return _from_normal(posterior, own) if method in ("gaussian", "kalman") else posterior.left_out(own)

    with suppress(InferenceError):
        exact = context._replace(settings=context.settings._replace(method=method))
        return exact.ask([Array(expr, expr.axes) for expr in exprs], ask)
    return None


def _from_normal(posterior: Posterior, law: Law) -> Estimate | None:
    """Under a posterior that is jointly Normal."""
    from bayesrun.backends.integration.formulas.left_out import known_densities, mean_removed

    if not isinstance(d := law.distribution, Normal) or d["sd"].sources:
        return None
    mean, variance = (ask(Array(d["mean"], (law.plate,))) for ask in (posterior.expectation, posterior.variance))
    without, spoilt = mean_removed(law, *(Constant(each.value, (law.plate,)) for each in (mean, variance)))
    return Estimate(known_densities(without) + spoilt, mean.method)


def _by_refitting(context: Context, groups: Sequence[Rows]) -> Estimate | None:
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


QUERIES = {"loo": _loo}
