"""Whether the chains behind a sampled answer agree: rank plots, and the figures that go with them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.arrays import unravel
from bayesrun.algebra.graph import Array
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.errors import BayesError
from bayesrun.output.blocks import Block, Grid, sentence
from bayesrun.output.charts.basic import Ranks
from bayesrun.output.charts.style import Picture
from bayesrun.output.pictures.densities import threshold
from bayesrun.output.pictures.inquiry import Inquiry, Subject, looking
from bayesrun.posteriors.base import Posterior
from bayesrun.posteriors.sampled.diagnostics import LEAST_EFFECTIVE, MOST_RHAT, checks
from bayesrun.posteriors.sampled.draws import Draws
from bayesrun.queries.reply import Reply

_BINS, _MOST_PLOTS, _MOST_LISTED, _MOST_ELEMENTS, _MOST_SUBJECTS = 20, 4, 8, 1000, 20


class Diagnosis(NamedTuple):
    verdict: str
    sound: bool
    blocks: list[Block]
    pictures: list[Picture]


class _Quantity(NamedTuple):
    name: str
    draws: Floats
    rhat: float
    bulk: float
    tail: float
    divergences: int | None

    def cells(self) -> list[str]:
        figures = (self.rhat, ".3f"), (self.bulk, ",.0f"), (self.tail, ",.0f")
        return [self.name, *("NA" if np.isnan(figure) else f"{figure:{style}}" for figure, style in figures)]


def rank_counts(draws: Floats) -> Floats:
    """From a row of draws for each chain. Ties are broken at random, or a discrete quantity would look ill mixed."""
    order = np.lexsort((np.random.default_rng(0).random(draws.size), draws.ravel()))
    bins = np.empty(draws.size, np.intp)
    bins[order] = np.arange(draws.size) * _BINS // draws.size
    return np.array([np.bincount(chain, minlength=_BINS) for chain in bins.reshape(draws.shape)], np.float64)


def _quantities(inquiry: Inquiry, subject: Subject) -> list[_Quantity]:
    """The elements of a subject that vary along chains; of very many, some at even steps."""
    present = np.flatnonzero(subject.value.present())
    places = present[:: max(1, -(-len(present) // _MOST_ELEMENTS))]
    axis, indices = unravel(subject.value.dims, places)

    def read(posterior: Posterior, xs: Sequence[Array]) -> list[_Quantity]:
        if not (isinstance(posterior, Draws) and posterior.markov and xs[0].expr.sources):
            return []
        sample, diverging = posterior.sample(xs[0]), getattr(posterior, "statistics", {}).get("diverging")
        figures = np.transpose(checks(sample.draws)).tolist()
        divergences = None if diverging is None else int(diverging.sum())
        return [
            _Quantity(subject.elements[int(places[at])], sample.draws[..., at], worst, bulk, tail, divergences)
            for at, (worst, bulk, tail) in enumerate(figures)
            if not sample.constant[at]
        ]

    with suppress(BayesError):
        return inquiry.ask([Array(substitute(subject.value.expr, indices), (axis,))], read)
    return []


def diagnosis(answer: Reply) -> Diagnosis | None:
    """For an answer that rests on Markov chains whose draws are kept. One about nothing else shows the parameters."""
    if answer.origin is None or answer.method not in ("nuts", "gibbs"):
        return None
    with looking():
        inquiry = Inquiry(*answer.origin())
        if inquiry.each or inquiry.function == "filter" or all(own.finite for own in inquiry.model.variables):
            return None
        subjects = inquiry.subjects or inquiry.everything("prior")
        if inquiry.call and inquiry.function == "P" and (found := threshold(inquiry, inquiry.call.arguments[0])):
            subjects = [found[0]]
        quantities = [own for subject in subjects[:_MOST_SUBJECTS] for own in _quantities(inquiry, subject)]
    if not quantities:
        return None
    (chains, length), divergences = quantities[0].draws.shape, quantities[0].divergences
    told = f"{chains} chains of {length:,} draws"
    if divergences is not None:
        told += f", with {divergences or 'no'} divergence{'s' * (divergences != 1)}"
    if len(quantities) > _MOST_PLOTS:
        quantities.sort(key=lambda own: -np.nan_to_num(own.rhat))
        told += f". Of {len(quantities):,} quantities checked, those with the highest R-hat come first"
    table = Grid([["", "R-hat", "bulk ESS", "tail ESS"], *(own.cells() for own in quantities[:_MOST_LISTED])], "<>>>")
    pictures = [Picture(Ranks(own.name, rank_counts(own.draws))) for own in quantities[:_MOST_PLOTS]]
    worst = np.fmax.reduce([own.rhat for own in quantities])
    least = np.fmin.reduce([size for own in quantities for size in (own.bulk, own.tail)])
    verdict = f"R-hat {worst:.3f} and ESS {least:,.0f} at worst" + ", with divergences" * bool(divergences)
    sound = bool(worst < MOST_RHAT and least >= LEAST_EFFECTIVE) and not divergences
    return Diagnosis(verdict, sound, [sentence(f"{told}."), table], pictures)
