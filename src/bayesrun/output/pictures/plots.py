"""`answer.plot()` and `model.plot()`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesrun.errors import BayesError, listing
from bayesrun.output.blocks import unstyled
from bayesrun.output.bodies import title
from bayesrun.output.charts import canvas
from bayesrun.output.charts.basic import Sheet
from bayesrun.output.charts.style import Picture
from bayesrun.output.pictures.answers import pictures_of
from bayesrun.output.pictures.chains import diagnosis
from bayesrun.output.pictures.overview import overview
from bayesrun.output.pictures.predictions import checks
from bayesrun.output.text import answer_lines
from bayesrun.queries.question import Context
from bayesrun.queries.reply import Reply

_MOST_LINES, _LONGEST_LINE = 40, 120


def plot_answer(answer: Reply, ax: Any, kind: str) -> Any:
    _require(kind, "answer", "ranks")
    if kind == "ranks":
        found = diagnosis(answer)
        return _plot(found.pictures if found else [], ax, "this answer has no chains whose draws can be ranked")
    pictures = pictures_of(answer, together=ax is not None and np.size(ax) == 1)
    if not any(chart for chart, _ in pictures):
        lines = [unstyled(line)[:_LONGEST_LINE] for line in answer_lines(answer)]
        pictures.append(Picture(Sheet(answer.query, [*lines[:_MOST_LINES], *["  …"] * (len(lines) > _MOST_LINES)])))
    return _plot(pictures, ax)


def plot_answers(answers: Sequence[Reply], ax: Any) -> Any:
    canvas.require_extra()
    titled = [(title(answer), picture) for answer in answers for picture in pictures_of(answer)]
    titles = [own for own, picture in titled if picture.chart]
    return _plot([picture for _, picture in titled], ax, "none of these answers has a picture", titles)


def plot_model(context: Context, ax: Any, kind: str) -> Any:
    _require(kind, "graph", "checks")
    if kind == "checks":
        return _plot(checks(context), ax, "this model has no likelihood to check")
    pictures = overview(context)
    return _plot(pictures[-1:] if pictures[-1].chart else pictures, ax, "this model has no random variables")


def _require(kind: str, *kinds: str) -> None:
    canvas.require_extra()
    if kind not in kinds:
        raise BayesError(f"there is no kind of plot `{kind}`", hint=f"give {listing(map('`{}`'.format, kinds), 'or')}")


def _plot(pictures: Sequence[Picture], ax: Any, otherwise: str = "", titles: Sequence[str] = ()) -> Any:
    charts, gaps = [chart for chart, _ in pictures if chart], [why for chart, why in pictures if why and not chart]
    if not charts:
        raise BayesError(gaps[0][0].lower() + gaps[0][1:-1] if gaps else otherwise)
    for gap in gaps:
        warnings.warn(gap, stacklevel=4)
    return canvas.plot(charts, ax, titles)
