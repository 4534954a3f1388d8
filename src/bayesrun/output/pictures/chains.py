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
from bayesrun.output.pictures.charts import Ranks
from bayesrun.output.pictures.densities import threshold
from bayesrun.output.pictures.inquiry import Inquiry, Subject, looking
from bayesrun.output.pictures.style import Picture
from bayesrun.posteriors.base import Posterior
from bayesrun.queries.answer import Answer

_BINS, _MOST_PLOTS, _MOST_LISTED, _MOST_ELEMENTS, _MOST_SUBJECTS = 20, 4, 8, 1000, 20


class Diagnosis(NamedTuple):
    blocks: list[Block]
    pictures: list[Picture]


class _Drawn(NamedTuple):
    names: list[str]
    draws: Floats
    divergences: int | None


def rank_counts(draws: Floats) -> Floats:
    """From a row of draws for each chain. Ties are broken at random, or a discrete quantity would look ill mixed."""
    order = np.lexsort((np.random.default_rng(0).random(draws.size), draws.ravel()))
    bins = np.empty(draws.size, np.intp)
    bins[order] = np.arange(draws.size) * _BINS // draws.size
    return np.array([np.bincount(chain, minlength=_BINS) for chain in bins.reshape(draws.shape)], np.float64)


def _drawn(inquiry: Inquiry, subject: Subject) -> _Drawn | None:
    from bayesrun.posteriors.draws import Draws

    present = np.flatnonzero(subject.value.present())
    if (
        subject.name in (names := inquiry.model.names.variables)
        and inquiry.model.existing(names[subject.name]) is not None
    ):
        present = np.array([at for _, at in inquiry.model.elements_of(names[subject.name])])
    if not len(present):
        return None
    places = present[:: -(-len(present) // _MOST_ELEMENTS)]
    axis, indices = unravel(subject.value.dims, places)

    def read(posterior: Posterior, xs: Sequence[Array]) -> _Drawn | None:
        if not (isinstance(posterior, Draws) and posterior.markov and xs[0].expr.sources):
            return None
        sample, diverging = posterior.sample(xs[0]), getattr(posterior, "statistics", {}).get("diverging")
        names = [subject.elements[at] for at in places[~sample.constant].tolist()]
        return _Drawn(names, sample.draws[..., ~sample.constant], None if diverging is None else int(diverging.sum()))

    with suppress(BayesError):
        return inquiry.ask([Array(substitute(subject.value.expr, indices), (axis,))], read)
    return None


def diagnosis(answer: Answer) -> Diagnosis | None:
    """For an answer that rests on Markov chains whose draws are kept."""
    if answer.origin is None or answer.method not in ("nuts", "gibbs"):
        return None
    from bayesrun.posteriors import diagnostics

    with looking():
        inquiry = Inquiry(*answer.origin)
        if inquiry.each or inquiry.function == "filter" or all(own.finite for own in inquiry.model.variables):
            return None
        subjects = (inquiry.subjects or inquiry.everything("prior"))[:_MOST_SUBJECTS]
        if inquiry.call and inquiry.function == "P" and (found := threshold(inquiry, inquiry.call.arguments[0])):
            subjects = [found[0], *subjects]
        parts = [part for subject in subjects if (part := _drawn(inquiry, subject)) and part.names]
        rows = [
            (-rhat, name, bulk, tail, part.draws[..., at])
            for part in parts
            for at, (name, rhat, bulk, tail) in enumerate(
                zip(
                    part.names,
                    *(
                        measure(part.draws)
                        for measure in (diagnostics.rhat, diagnostics.ess_bulk, diagnostics.ess_tail)
                    ),
                    strict=True,
                )
            )
        ]
    if not rows:
        return None
    if many := len(rows) > _MOST_PLOTS:
        rows.sort(key=lambda row: row[0])
    (chains, length, _), divergences = parts[0].draws.shape, parts[0].divergences
    told = f"{chains} chains of {length:,} draws" + f", with {divergences or 'no'} divergences" * (
        divergences is not None
    )
    told += f". Of {len(rows):,} quantities checked, those with the highest R-hat come first" * many
    table = [
        [
            name,
            *(
                f"{figure:{style}}" if np.isfinite(figure) else "NA"
                for figure, style in ((-rhat, ".3f"), (bulk, ",.0f"), (tail, ",.0f"))
            ),
        ]
        for rhat, name, bulk, tail, _ in rows[:_MOST_LISTED]
    ]
    return Diagnosis(
        [sentence(f"{told}."), Grid([["", "R-hat", "bulk ESS", "tail ESS"], *table], "<>>>")],
        [Picture(Ranks(name, rank_counts(draws))) for _, name, _, _, draws in rows[:_MOST_PLOTS]],
    )
