"""Predictive checks: the data, beside what the fitted model would give in their place."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.errors import BayesError, Declined, WithheldError
from bayesrun.model.conditions import plain_read
from bayesrun.model.expressions.values import Value
from bayesrun.model.laws import Law
from bayesrun.model.model import Model
from bayesrun.model.statements.likelihoods import Observation
from bayesrun.output.charts.basic import Histogram, Spread
from bayesrun.output.charts.style import Picture
from bayesrun.output.pictures.arrays import Family, families, spread_picture
from bayesrun.output.pictures.diagram import timely
from bayesrun.output.pictures.inquiry import looking, reason, with_options_of
from bayesrun.posteriors.base import Posterior
from bayesrun.posteriors.sampled.draws import Draws
from bayesrun.queries.quantities import observed_values, whole_run
from bayesrun.queries.question import Context
from bayesrun.queries.reply import Reply

_REPLICATES, _FEWEST_REPLICATES, _MOST_NUMBERS = 1000, 200, 4_000_000
_MOST_ROWS, _FEW_ROWS, _MOST_CHECKS, _MOST_COLUMNS, _MOST_BINS = 5000, 30, 6, 4, 24
_MOST_DOUBTED = 200
_LEVELS = np.array([0.025, 0.5, 0.975])


def readings(model: Model, family: Family) -> Floats | None:
    """For each step of a chain, the data that measure it directly, if there are any."""
    for law in (seen.law for seen in model.observations if seen.law.distribution.name == "Normal"):
        read = None if law.summary else plain_read(Value(law.distribution.expressions()[0], (law.plate,)))
        if read and read[0].name == family.name and family.steps is not None:
            (variable, positions), along = read, read[0].domain[0]
            if isinstance(along, range) and len(np.unique(positions)) == len(positions):
                found = np.full(variable.size, np.nan)
                found[positions] = observed_values(law)[:, 0]
                return np.asarray(found[family.steps.astype(np.intp) - along.start])
    return None


def checks(context: Context, answers: Sequence[Reply] = ()) -> list[Picture]:
    model, pictures = context.planner.model, list[Picture]()
    observations = [seen for seen in model.observations if seen.law.plate.size]
    with looking():
        context = with_options_of(context, answers)
        for seen in observations[:_MOST_CHECKS]:
            try:
                pictures += _check(context, seen)
            except BayesError as error:
                pictures.append(Picture(None, f"There is no check of `{seen.law.name}`: {reason(error)}."))
    if len(observations) > _MOST_CHECKS:
        pictures.append(Picture(None, f"Only the first {_MOST_CHECKS} likelihoods are checked."))
    return pictures


def _check(context: Context, seen: Observation) -> Iterator[Picture]:
    law, places, model, caveat = seen.law, seen.places(), context.planner.model, ""
    if law.summary:
        raise Declined("only a summary of its rows is given")
    if law.distribution.name == "Censored":
        raise Declined("some rows are censored, and their replicates would not be")
    if places.size > _MOST_ROWS and (count := max(1, _MOST_ROWS // places.shape[1])) < law.plate.size:
        rows = np.sort(np.random.default_rng(context.settings.seed).choice(law.plate.size, count, replace=False))
        law, places, caveat = law.restrict(rows), places[rows], f" A random {count:,} of {len(places):,} rows are used."
    known = ~np.isnan(data := observed_values(law).ravel())
    if not known.any():
        raise Declined("none of it is observed")
    replicates, data = _replicates(context, law)[:, known], data[known]
    in_time = {law.name} & timely(model)
    names = [seen.data.element_name(at) for at in places.ravel()[known].tolist()]
    by_column = len(seen.data.shape) == 2 and seen.data.shape[1] <= _MOST_COLUMNS and len(data) > _FEW_ROWS
    for family in families(names, {law.name} if by_column else in_time):
        own, drawn = data[family.places], replicates[:, family.places]
        varies = any(law.plate in expr.axes for expr in law.distribution.expressions())
        if (family.in_time(in_time) and len(own) <= 500) or len(own) <= (_FEW_ROWS if varies else 8):
            low, median, high = np.quantile(drawn, _LEVELS, axis=0, method="inverted_cdf")
            spread = Spread(low, median, high, "95% range", "replicates: median")
            inside = np.count_nonzero((low <= own) & (own <= high))
            caption = f"Inside the range: {inside:,} of {len(own):,}.{caveat}"
            yield spread_picture(family, spread, family.in_time(in_time), data=own)._replace(caption=caption)
        else:
            yield _histogram(family.name, own, drawn, law.distribution.discrete, caveat)


def _histogram(name: str, data: Floats, replicates: Floats, whole: bool, caveat: str) -> Picture:
    """The bins cover the data, and the bulk of the replicates so far as that lies near."""
    room, (low, high) = np.ptp(data) or 1.0, np.quantile(replicates, [0.005, 0.995], method="inverted_cdf")
    low, high = np.clip(low, data.min() - room / 2, data.min()), np.clip(high, data.max(), data.max() + room / 2)
    bins = min(_MOST_BINS, max(6, round(1.5 * math.sqrt(len(data)))))
    if whole:
        step = max(1, math.ceil((high - low + 1) / _MOST_BINS))
        edges = np.arange(math.floor(low), math.ceil(high) + step + 1, step) - 0.5
    else:
        edges = np.histogram_bin_edges(data, bins, (low, high))
    counts = np.array([np.histogram(replicate, edges)[0] for replicate in replicates])
    spread, found = Spread(*np.quantile(counts, _LEVELS, axis=0, method="inverted_cdf")), np.histogram(data, edges)[0]
    inside = np.count_nonzero((spread.low <= found) & (found <= spread.high))
    caption = f"Inside the range: {inside} of {len(found)} bins.{caveat}"
    return Picture(Histogram(name, edges, found.astype(np.float64), spread, whole), caption)


def _picked(posterior: Draws, x: Array, count: int) -> Floats:
    """Draws at even steps, unless the chains plainly disagree."""
    if not x.expr.sources:
        return evaluate(x, {})
    sample = posterior.sample(x)
    doubt = sample.of(sample.flat[:, :_MOST_DOUBTED]).doubt()
    if doubt and doubt.grave and not posterior.settings.unchecked:
        raise WithheldError(doubt.reason)
    return sample.flat[np.arange(count) * sample.size // count]


def _replicates(context: Context, law: Law) -> Floats:
    """A row for each draw of the law's parents from their posterior."""
    model, rng = context.planner.model, np.random.default_rng(context.settings.seed)
    parents = [variable for variable in model.variables if variable in law.parents]
    size = sum(variable.size for variable in model.variables) + law.plate.size * math.prod(law.value.shape)
    count = max(_FEWEST_REPLICATES, min(_REPLICATES, _MOST_NUMBERS // size))
    if count * size > 8 * _MOST_NUMBERS:
        raise Declined("the model has too many unknowns to replicate quickly")
    runs = list(filter(len, (whole_run(model, variable) for variable in parents)))

    def drawn(posterior: Posterior, xs: Sequence[Array]) -> list[Floats]:
        if isinstance(posterior := posterior.rough(drawn=True), Draws) and posterior.batch.log_weights is None:
            return [_picked(posterior, x, count) for x in xs]
        values = posterior.draw(count, rng)[0]
        return [evaluate(x, values) for x in xs]

    values: dict[Variable, Floats] = {run.variable: np.full((count, run.variable.size), np.nan) for run in runs}
    for run, draws in zip(runs, context.ask([run.arrays[0] for run in runs], drawn) if runs else (), strict=True):
        values[run.variable][:, run.positions] = draws.reshape(len(draws), -1)
    return law.distribution.normalised().draw(rng, values, count, law.plate).reshape(count, -1)
