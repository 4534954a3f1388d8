"""The picture of one table of probabilities."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.model.expressions.values import state_numbers
from bayesrun.output.charts.basic import Bars, Density
from bayesrun.output.charts.style import Picture
from bayesrun.output.numbers import probability
from bayesrun.output.outline import Outline
from bayesrun.output.pictures.arrays import matrix_picture
from bayesrun.output.values import table_cells
from bayesrun.queries.reply import Reply

_FEW, _MOST_BARS, _SHOWN, _MOST_COLUMNS = 8, 24, 12, 400


def as_counts(states: Sequence[str]) -> Floats | None:
    """The numbers of many states that count upwards, which read best along an axis."""
    numbers = state_numbers(states) if len(states) > _FEW else None
    return np.array(numbers) if numbers and (np.diff(numbers) == 1).all() else None


def table_picture(answer: Reply, names: Sequence[str], outer: int, before: Floats | None) -> Picture:
    """The first `outer` of its variables are given. `before` is the same table with no evidence."""
    value, chances = answer.value, answer.result.numbers.ravel()
    if len(names) == 1 and not outer and (counts := as_counts(list(value))) is not None:
        held = np.flatnonzero(chances > chances.max() / 1000)
        part = slice(None) if len(counts) <= _MOST_COLUMNS else slice(max(0, held[0] - 2), held[-1] + 3)
        x = counts[part]
        shape, prior = (
            None if own is None else Outline(x[0], x[-1], x, own[part], len(x) <= _MOST_COLUMNS)
            for own in (chances, before)
        )
        assert shape is not None
        return Picture(Density(names[0], shape, "distribution" if prior is None else "posterior", prior))
    if len(chances) > _MOST_BARS and len(names) == 2:
        heat = matrix_picture(
            answer.query, list(value), list(next(iter(value.values()))), chances.reshape(len(value), -1)
        )
        return heat._replace(caption=f"The rows are the states of `{names[0]}`, and the columns those of `{names[1]}`.")
    cells, shown, caption = list(table_cells(value, answer.mcse)), list(range(len(chances))), ""
    if len(cells) > _MOST_BARS:
        shown = shown[:_SHOWN] if outer else np.argsort(-chances, kind="stable")[:_SHOWN].tolist()
        caption = f"The {'first' if outer else 'likeliest'} {_SHOWN} of {len(cells):,} entries."
    keys = [cells[at][0] for at in shown]
    split = outer if outer < len(names) else 0  # the probability of one event has only the given states for labels
    given = [", ".join(map("{} = {}".format, names, key[:split])) for key in keys]
    bars = Bars(
        answer.query if outer == len(names) else f"P({', '.join(names[outer:])})",
        [", ".join(key[split:]) for key in keys],
        chances[shown],
        [probability(*cells[at][1:]) for at in shown],
        None if before is None else before[shown],
        whole=1 if outer or len(cells) <= _FEW else None,
        headings=[f"if {own}" if own != above else "" for own, above in zip(given, ["", *given], strict=False)],
    )
    return Picture(bars, caption)
