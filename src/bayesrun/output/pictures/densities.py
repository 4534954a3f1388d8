"""The picture of one number's distribution: its posterior against its prior, with what the query found."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from bayesrun.algebra.graph import Array
from bayesrun.algebra.operations import Floats
from bayesrun.errors import BayesError, Declined
from bayesrun.model.expressions.values import Value
from bayesrun.output.charts.basic import Density, Region
from bayesrun.output.charts.style import Picture
from bayesrun.output.numbers import number, probability
from bayesrun.output.outline import View, bulk, outline
from bayesrun.output.pictures.inquiry import Inquiry, Subject, reason, roughly, without_prior
from bayesrun.posteriors.base import Marginal, Posterior
from bayesrun.queries.reply import Reply
from bayesrun.syntax import nodes as ast

_POINTS = 160
_BELOW, _ABOVE = ("<", "<="), (">", ">=")


def _points(marginal: Marginal) -> int:
    return _POINTS if marginal.form or marginal.discrete else _POINTS * 5 // 8


def _widened(view: View, points: Sequence[float], prior: View | None, discrete: bool) -> View:
    """To take in some points and the prior, but not so far that the posterior is squashed."""
    low, high, log = view
    room, wanted = high - low, list(points)
    if log:
        return View(max(min([low, *wanted]), low**2 / high), min(max([high, *wanted]), high**2 / low), True)
    if prior is not None:
        reach = room / 4 if prior.high - prior.low > 5 * room else room
        wanted += [max(prior.low, low - reach), min(prior.high, high + reach)]
    low, high = max(min([low, *wanted]), low - room), min(max([high, *wanted]), high + room)
    return View(math.floor(low), math.ceil(high)) if discrete and room % 1 == 0 else View(low, high)


def density(
    inquiry: Inquiry, name: str, value: Value, region: Region | None = None, mark: tuple[float, str] | None = None
) -> Picture:
    arrays, wanted = [value.array], [end for end in (*(region or ())[:2], *(mark or ())[:1]) if math.isfinite(end)]
    label = "prior" if inquiry.is_prior else "posterior" if inquiry.has_evidence else "distribution"
    predicted = any(getattr(source, "role", "") == "predictive" for source in value.expr.sources)

    def before(prior: Posterior, xs: Sequence[Array]) -> tuple[Marginal, View]:
        marginal = prior.marginal(xs[0].expr)
        return marginal, bulk(marginal)

    def drawn(posterior: Posterior, xs: Sequence[Array]) -> Picture:
        marginal, prior, wide, caption = posterior.marginal(xs[0].expr), None, None, ""
        try:  # Where quantiles are slow to find, rough ones will do for the view.
            view = bulk(marginal if marginal.form else posterior.rough(drawn=True).marginal(xs[0].expr), may_log=True)
        except Declined:
            view = bulk(marginal, may_log=True)
        if inquiry.has_evidence:
            try:
                prior, wide = inquiry.ask_prior(arrays, before)
            except BayesError as error:
                caption = without_prior(error)
        view = _widened(view, wanted, wide, marginal.discrete)
        if (shape := outline(marginal, view, _points(marginal))) is None:
            return Picture(None, f"`{name}` has no spread to draw.")
        earlier = None if prior is None else outline(prior, view, _points(prior))
        earlier = earlier if earlier and earlier.atoms == shape.atoms else None
        if earlier is not None and not earlier.spikes and earlier.heights.max() < shape.heights.max() / 40:
            caption = "The prior is so much wider, or so far away, that it lies along the axis."
        if region and not (region.low <= view.high and view.low <= region.high):
            caption = f"What was asked about lies beyond the edge of the picture. {caption}"
        chart = Density(name, shape, "prediction" if predicted else label, earlier, region, mark)
        return Picture(chart, caption)

    try:
        return inquiry.ask(arrays, roughly(drawn))
    except BayesError as error:
        return Picture(None, f"There is no picture of `{name}`: {reason(error)}.")


def marks(summary: Floats) -> tuple[Region, tuple[float, str]]:
    _, _, median, low, high = summary.tolist()
    return Region(low, high, "95% interval"), (median, "median")


def lone_density(name: str, marginal: Marginal, summary: Floats) -> Picture:
    """Of a distribution that the answer holds, and that has no prior to stand beside."""
    with suppress(BayesError):
        if shape := outline(marginal, bulk(marginal, may_log=True), _points(marginal)):
            return Picture(Density(name, shape, "distribution", None, *marks(summary)))
    return Picture(None)


def number_density(inquiry: Inquiry, answer: Reply) -> Picture | None:
    """For a query whose answer is a number or an interval, where that lies in the distribution it came from."""
    function, call = inquiry.function, inquiry.call
    if call is None or not inquiry.subjects or not np.isfinite(found := answer.result.numbers).all():
        return None
    if function == "P":
        if len(call.arguments) > 1 or found.ndim or (event := threshold(inquiry, call.arguments[0])) is None:
            return None
        (name, value, _), low, high = event
        return density(inquiry, name, value, Region(low, high, "the event") if low <= high else None)
    name, value, _ = inquiry.subjects[0]
    if value.dims or value.states:
        return None
    second = [*call.arguments[1:], *(named.value for named in call.named if named.name != "x")]
    at = _constant(inquiry, second[0]) if second else 0.95
    if at is None:
        return None
    if function in ("interval", "hdi"):
        kind = "interval" if function == "interval" else "HDI"
        return density(inquiry, name, value, Region(found[0], found[1], f"{100 * at:g}% {kind}"))
    if function == "cdf":
        return density(inquiry, name, value, Region(-math.inf, at, f"probability {probability(float(found))}"))
    labels = {"E": "mean", "mode": "mode", "quantile": f"{100 * at:g}% quantile"}
    if function in labels:
        return density(inquiry, name, value, mark=(float(found), labels[function]))
    return density(inquiry, name, value, mark=(at, f"at {number(at)}")) if function == "pdf" else None


def _constant(inquiry: Inquiry, node: ast.Expression) -> float | None:
    with suppress(BayesError):  # a state's name means nothing by itself
        value = inquiry.scope.value(node)
        known = None if value.dims or value.states else value.known()
        return None if known is None else float(known)
    return None


def threshold(inquiry: Inquiry, event: ast.Expression) -> tuple[Subject, float, float] | None:
    """An inequality as the range in which it puts one quantity: `a > b` is `a - b` above 0."""
    if not isinstance(event, ast.Comparison) or not {*event.operators} <= {*_BELOW, *_ABOVE}:
        return None
    operands, ends = event.operands, [_constant(inquiry, operand) for operand in event.operands]
    if ends == [None, None]:
        operands, ends = (ast.Binary(event.span, "-", *operands),), [None, 0.0]
    if ends.count(None) != 1 or len(ends) > 3 or (len(ends) == 3 and ends[1] is not None):
        return None
    subject, low, high = inquiry.subject(operands[place := ends.index(None)]), -math.inf, math.inf
    for at, end in enumerate(ends):
        if end is not None:
            operator = event.operators[min(at, place)]
            is_upper = (operator in _BELOW) == (at > place)
            end = end if "=" in operator else math.nextafter(end, -math.inf if is_upper else math.inf)
            low, high = (low, min(high, end)) if is_upper else (max(low, end), high)
    return None if subject is None or subject.value.dims or subject.value.states else (subject, low, high)
