"""Several models of the same data, side by side: their evidence, Bayes factors and leave-one-out scores."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayesrun.algebra.arrays import known
from bayesrun.algebra.graph import Array
from bayesrun.distributions.wrappers import Censored
from bayesrun.errors import BayesError, DataError, ModelError, Source, Span, WithheldError
from bayesrun.model.conditions import finding_text
from bayesrun.model.model import Model
from bayesrun.planner.planner import Planner
from bayesrun.posteriors.base import Estimate, Settings
from bayesrun.queries.functions.summaries import marginal_likelihood
from bayesrun.queries.functions.validation import pointwise, standard_error
from bayesrun.queries.quantities import observed_values
from bayesrun.queries.question import Context, Result, least_exact, plain
from bayesrun.queries.reply import Reply
from bayesrun.syntax import nodes as ast

_SPAN = Span(Source("<query>", "compare()"), 0, 9)
_UNKNOWN = Estimate(np.array([math.nan]), "graph")


def compare(planners: Mapping[str, Planner], settings: Settings) -> Reply:
    """Best first, by LOO if every model has one. Bayes factors and differences are against the best by each measure."""
    data = {name: _data(planner.model) for name, planner in planners.items()}
    notes, faults = _require_same_data(planners, data), list[BayesError]()

    def measured(what: str, measure: Callable[[Context], Estimate]) -> dict[str, Estimate]:
        found = {}
        for name, planner in planners.items():
            try:
                found[name] = measure(Context(planner, settings))
                notes.extend(f"{name}: {note}" for note in found[name].notes)
            except BayesError as error:
                found[name] = _UNKNOWN
                faults.append(error)
                notes.append(f"{name} has no {what}: {error.message}")
        return found

    evidence = measured("evidence", marginal_likelihood)
    scores = measured("LOO score", pointwise)
    if len(faults) == 2 * len(planners):
        raise next((fault for fault in faults if not isinstance(fault, WithheldError)), faults[0])
    logs, elpds = ({name: float(np.sum(own.value)) for name, own in kind.items()} for kind in (evidence, scores))
    likeliest, best = _ranking(logs)[0], _ranking(elpds)[0]
    records: list[dict[str, Any]] = []
    order = _ranking(logs if any(map(math.isnan, elpds.values())) else elpds)
    for name in order:
        paired = len(scores[name].value) == len(scores[best].value) and np.allclose(data[name][0], data[best][0])
        figures = {
            "log_evidence": logs[name],
            "bayes_factor": math.exp(logs[name] - logs[likeliest]),
            "elpd": elpds[name],
            "se": standard_error(scores[name].value),
            "difference": elpds[name] - elpds[best],
            "difference_se": standard_error(scores[name].value - scores[best].value) if paired else math.nan,
        }
        records.append({"model": name, **{key: plain(figure) for key, figure in figures.items()}})
    errors = [{"log_evidence": plain(evidence[name].mcse), "elpd": plain(scores[name].mcse)} for name in order]
    sampled = any(error is not None for own in errors for error in own.values())
    method = least_exact([own.method for own in (*evidence.values(), *scores.values())])
    result = Result(records, method, "records", errors if sampled else None, tuple(notes))
    return Reply(ast.Query(_SPAN, None, ast.Call(_SPAN, "compare", ())), result)


def _require_same_data(planners: Mapping[str, Planner], data: Mapping[str, tuple[np.ndarray, set[str]]]) -> list[str]:
    """Returns notes on why even so they may not compare."""
    (first, (numbers, findings)), *others = data.items()
    for name, (own, own_findings) in others:
        alike = len(own) == len(numbers) and np.allclose(np.sort(own), np.sort(numbers), 1e-12, 0)
        if not alike or own_findings != findings:
            hint = "give both a likelihood for the same values, on the same scale: `LogNormal` for y, say, not log(y)"
            raise DataError(f"`{first}` and `{name}` do not model the same data", hint=hint)
    if not len(numbers) and not findings:
        raise ModelError("these models have no data to be compared on", hint="give each a `likelihood`")
    masses = {
        sum(law.plate.size for law in own.model.laws if law.observed and law.distribution.discrete)
        for own in planners.values()
    }
    notes = []
    if len(masses) > 1:
        notes += ["some models give probabilities and others densities, which compare only for data in steps of 1"]
    if len({sum(law.plate.size for law in own.model.laws if law.observed) for own in planners.values()}) > 1:
        notes += ["the models leave the data out in rows of different sizes, so their LOO scores do not compare"]
    return notes


def _ranking(scores: Mapping[str, float]) -> list[str]:
    return sorted(scores, key=lambda name: math.inf if math.isnan(scores[name]) else -scores[name])


def _data(model: Model) -> tuple[np.ndarray, set[str]]:
    """Every number that a likelihood is on, and in words what is observed or censored."""
    parts, texts = [np.empty(0)], {event.text for event in model.observed.events}
    for law in (law for law in model.laws if law.observed):
        values = observed_values(law).ravel()
        parts.append(np.array([law.summary.rows, law.summary.mean]) if law.summary else values[~np.isnan(values)])
        if isinstance(d := law.distribution, Censored):
            for side, flag in ("at least", d.right), ("at most", d.left):
                if (flags := known(Array(flag, (law.plate,)))) is not None:
                    texts.update(f"{side} {value:.12g}" for value in values[flags == 1])
    return np.concatenate(parts), texts | {finding_text(*own) for own in model.observed.findings.items()}
