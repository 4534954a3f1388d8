"""Leave each observation out by reweighting the posterior draws (Vehtari, Gelman and Gabry, 2017).

The model is fitted again without any point whose weights are unreliable.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.evaluate import Values, evaluate
from bayesrun.algebra.graph import Array, Axis, Constant, Positions
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.errors import InferenceError, LimitError, WithheldError
from bayesrun.model.laws import Law
from bayesrun.model.repeats import distinct_rows
from bayesrun.planner.planner import planner_for
from bayesrun.posteriors.base import Estimate, Posterior
from bayesrun.posteriors.sampled.diagnostics import mcse_mean
from bayesrun.posteriors.sampled.draws import Draws
from bayesrun.posteriors.sampled.pareto import smoothed
from bayesrun.queries.question import Context

_DRAWS, _ROWS_AT_ONCE = 8000, 120
# A Pareto shape is too uncertain to clear a point near the limit, so those are fitted again too if they are few.
_RELIABLE, _SURELY_RELIABLE, _MOST_REFITS = 0.7, 0.4, 100


class Rows(NamedTuple):
    """The `distinct` rows of a likelihood, and which of them each wanted row is the same as."""

    law: Law
    distinct: Positions
    kinds: Positions

    @classmethod
    def of(cls, law: Law, wanted: Positions) -> Rows:
        firsts, kinds = distinct_rows(law, wanted)
        return cls(law, wanted[firsts], kinds)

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


def by_reweighting(context: Context, groups: Sequence[Rows]) -> Estimate:
    sample = context.ask([rows.log_density() for rows in groups], partial(_Sample.of, context))
    points = [(rows, row, count) for rows in groups for row, count in enumerate(np.bincount(rows.kinds).tolist())]
    values, shapes = np.empty(len(points)), np.empty(len(points))
    sure, near = np.zeros(1), np.zeros(1)  # each draw's part in the error of the points of each kind
    for at, (logs, (rows, _, count)) in enumerate(zip(sample.rows(), points, strict=True)):
        weights, shapes[at] = smoothed(-logs) if np.ptp(logs) else (np.full(len(logs), 1 / len(logs)), 0.0)
        values[at], own = _average(logs, weights)
        # Where a point bounds the parameters, the posterior has no draws at all in part of the one without it.
        if any(bound.sources for bound in rows.law.distribution.support[1:]):
            shapes[at] = math.inf
        elif shapes[at] <= _SURELY_RELIABLE:
            sure = sure + count * own
        elif shapes[at] <= _RELIABLE:
            near = near + count * own
    doubtful = np.flatnonzero(shapes > _SURELY_RELIABLE)
    if len(doubtful) > _MOST_REFITS:
        doubtful, sure = np.flatnonzero(shapes > _RELIABLE), sure + near
    variance, notes = sample.error(sure) ** 2, sample.notes
    problem = f"reweighting is unreliable for {len(doubtful):,} of {len(points):,} distinct points"
    if len(doubtful) > _MOST_REFITS:
        if not context.settings.unchecked:
            hint = "integrate out the variables that each belong to one observation, or compare by `log_evidence()`"
            raise WithheldError(f"{problem}, which is too many to fit again", hint=hint)
        return Estimate(values, sample.method, math.sqrt(variance), (*notes, problem))
    for at in doubtful.tolist():
        rows, row, count = points[at]
        expr, (plate,) = rows.log_density()
        single = Array(substitute(expr, {plate: Constant(row)}), (Axis(1),))
        try:
            refitted = rows.without(row, context).ask([single], partial(_Sample.of, context))
        except InferenceError as fault:  # The whole posterior was found, so it is this one that is at fault.
            message = f"when `loo` leaves out one value of `{rows.law.name}`, {fault.message}"
            raise InferenceError(message, fault.span, fault.hint) from None
        (logs,) = refitted.rows()
        values[at], own = _average(logs, np.full(len(logs), 1 / len(logs)))
        error = refitted.error(own)
        if error > 0.5 and not context.settings.unchecked:
            message = f"a value of `{rows.law.name}` is so far from the rest that its predictive density is uncertain"
            raise WithheldError(message, rows.law.span, "check it, or use a likelihood with heavier tails")
        variance += (count * error) ** 2
    notes += (f"{problem}, so the model was fitted again without each",) * bool(len(doubtful))
    return Estimate(values, sample.method, math.sqrt(variance), notes)
