"""Approximate tables and draws, by the method asked for or by the first that passes its checks."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.backends.factor_graph.approximate.conditioning import Conditioned, Contradiction, condition
from bayesrun.backends.factor_graph.approximate.loopy import loopy
from bayesrun.backends.factor_graph.approximate.mean_field import mean_field
from bayesrun.backends.factor_graph.approximate.samplers import Samplers
from bayesrun.backends.factor_graph.approximate.tally import Layout
from bayesrun.backends.factor_graph.approximate.trust import Outcome, Sampler
from bayesrun.backends.factor_graph.graph import Evidence, Factor, FactorGraph
from bayesrun.backends.factor_graph.potentials import extent
from bayesrun.errors import InferenceError, WithheldError, listing
from bayesrun.native.kernels import Floats, Ints32
from bayesrun.posteriors.base import Settings

_DEFAULT_SECONDS = 60
_TRIAL_WORK = 1e9  # in rough nanoseconds: what a sampler may spend before a stronger one gets its turn
_HOPELESS_WORK = 1e13
_COPIES = 200  # of each entry, in the tallies of all lanes or chains


class Approximation(NamedTuple):
    """A normalised table for each group with the standard errors of its entries, and the log normalising constant."""

    tables: list[Floats]
    errors: list[Floats] | None
    log_z: float | None
    log_z_error: float | None
    method: str
    draws: int | None
    notes: tuple[str, ...]


def approximate(
    graph: FactorGraph,
    groups: Sequence[tuple[int, ...]],
    evidence: Evidence,
    extra: Sequence[Factor],
    settings: Settings,
) -> Approximation:
    """With no groups, the checks apply to `log_z`. Evidence shown to be impossible gives -inf and tables of NaN."""
    settings.budget.require(_COPIES * sum(extent(graph.sizes, group) for group in groups), "the tables asked for")
    try:
        problem, number = condition(graph, (variable for group in groups for variable in group), evidence, extra)
        free = [tuple(dict.fromkeys(number[variable] for variable in group if variable in number)) for group in groups]
        method, outcome = _outcome(problem, free, _timed(settings))
    except Contradiction:
        nothing = [np.full([graph.sizes[variable] for variable in group], np.nan) for group in groups]
        return Approximation(nothing, None, -math.inf, None, settings.method or "importance", None, ())

    def tables(entries: Floats | None, certain: float) -> list[Floats]:
        assert entries is not None
        result, start = [], 0
        for group, scope in zip(groups, free, strict=True):
            shape, table = [problem.sizes[v] for v in scope], np.zeros([graph.sizes[v] for v in group])
            grid, end = np.indices(shape, sparse=True), start + bool(scope) * math.prod(shape)
            places = tuple(grid[scope.index(number[v])] if v in number else evidence.get(v, 0) for v in group)
            table[places] = entries[start:end].reshape(shape) if scope else certain
            result.append(table)
            start = end
        return result

    errors = None if outcome.errors is None else tables(outcome.errors, 0.0)
    return Approximation(
        tables(outcome.values, 1.0), errors, outcome.log_z, outcome.log_z_error, method, outcome.draws, outcome.notes
    )


def _outcome(problem: Conditioned, groups: list[tuple[int, ...]], settings: Settings) -> tuple[str, Outcome]:
    varying = [group for group in groups if group]
    if settings.method == "loopy":
        return "loopy", loopy(problem, varying, settings.budget)
    if settings.method == "variational":
        return "variational", mean_field(problem, varying, settings)
    # If every group is observed, an empty one stands in: the draws need only show that the evidence is possible.
    sampler, outcome = _sample(problem, varying or groups[:1], settings)
    return sampler.method, outcome


def draw(
    graph: FactorGraph,
    targets: Sequence[int],
    count: int,
    evidence: Evidence,
    extra: Sequence[Factor],
    settings: Settings,
) -> tuple[Ints32, str]:
    """Equally weighted joint draws, a row for each, and the method. It must first pass the checks on each target."""
    settings.budget.require(count * len(targets), f"{count:,} draws")
    try:
        problem, number = condition(graph, targets, evidence, extra)
        free = [number[variable] for variable in targets if variable in number]
        if problem.directed and not problem.findings:
            sampler = next(iter(Samplers(problem, Layout(problem.sizes, []), settings)))
        else:
            settings = _timed(settings._replace(draws=None))
            sampler = _sample(problem, [(variable,) for variable in free] or [()], settings)[0]
    except Contradiction:
        raise InferenceError("nothing can be drawn, since the evidence is impossible") from None
    out = drawn = np.empty((len(free), count), dtype=np.int32)
    sampler.draw(free, drawn)
    if len(free) < len(targets):
        out, rows = np.empty((len(targets), count), dtype=np.int32), iter(drawn)
        for at, variable in enumerate(targets):
            out[at] = next(rows) if variable in number else evidence.get(variable, 0)
    return out.T, sampler.method


def _timed(settings: Settings) -> Settings:
    if settings.draws or settings.budget.deadline < math.inf:
        return settings
    return settings._replace(budget=settings.budget._replace(deadline=time.monotonic() + _DEFAULT_SECONDS))


def _sample(problem: Conditioned, groups: list[tuple[int, ...]], settings: Settings) -> tuple[Sampler, Outcome]:
    """Try ever stronger samplers, and after each let the most promising go on with more patience.

    Patience counts work and not seconds, so that the choice does not depend on the machine.
    """
    samplers, patience = iter(Samplers(problem, Layout(problem.sizes, groups), settings)), _TRIAL_WORK
    sampler = next(samplers)
    outcome = sampler.estimate(patience)
    while outcome.doubt and patience < _HOPELESS_WORK and not settings.budget.expired:
        if rival := next(samplers, None):
            trial = rival.estimate(_TRIAL_WORK)
            if _promise(trial) <= _promise(outcome):
                sampler, outcome = rival, trial
        patience = 3 * patience if rival else _HOPELESS_WORK
        if outcome.doubt and outcome.work < patience and not settings.budget.expired:
            further = sampler.estimate(patience)
            outcome = further if further.values is not None or outcome.values is None else outcome
    if outcome.doubt and (outcome.values is None or not settings.unchecked):
        raise WithheldError(f"`{sampler.method}` failed its checks: {outcome.doubt}", hint=_hint(outcome, settings))
    if outcome.doubt:
        outcome = outcome._replace(notes=(*outcome.notes, f"unchecked: {outcome.doubt}"))
    return sampler, outcome


def _promise(outcome: Outcome) -> tuple[bool, bool, float]:
    return outcome.doubt is not None, outcome.values is None, outcome.work


def _hint(outcome: Outcome, settings: Settings) -> str:
    remedies = {
        "leave out `method`": settings.method is not None,
        "leave out `draws`": settings.draws is not None,
        "raise --max-time": settings.budget.expired,
        "raise --max-memory for an exact answer": settings.method is None,
        "see the answer anyway with --unchecked": outcome.values is not None,
    }
    return listing((remedy for remedy, helps in remedies.items() if helps), "or")
