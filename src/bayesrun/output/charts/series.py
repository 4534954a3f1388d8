"""Charts along an index, which stay light however long it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.output.charts.axes import finish, key, name_rows, numbered, rows_high
from bayesrun.output.charts.basic import Spread
from bayesrun.output.charts.style import BLUE, FAINT, HEIGHT, ORANGE, PALE, SERIES, WIDTH, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS, _FEW_POINTS = 1200, 40


def _starts(count: int) -> np.ndarray:
    """Where each run begins, when a series is too long for every step to be seen."""
    return np.arange(0, count, -(-count // _MOST_POINTS))


def _envelope(values: Floats) -> tuple[Floats, Floats]:
    starts = _starts(len(values))
    return np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)


def _width_along(steps: Floats) -> float:
    return 2 * WIDTH if len(steps) > 100 else WIDTH


def _averaged(values: Floats) -> Floats:
    starts, known = _starts(len(values)), np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.add.reduceat(np.where(known, values, 0), starts) / np.add.reduceat(known, starts))


class Band(NamedTuple):
    """Along a long series, the band covers the intervals of neighbouring steps, and the line averages them."""

    name: str
    along: str
    x: Floats
    spread: Spread
    data: Floats | None = None
    limits: tuple[float, float] | None = None

    @property
    def size(self) -> tuple[float, float]:
        return _width_along(self.x if self.along == "step" else self.x[:1]), HEIGHT + 0.3

    def draw(self, ax: Axes) -> None:
        spread, starts, x, few = self.spread, _starts(len(self.x)), _averaged(self.x), len(self.x) <= _FEW_POINTS
        if np.isfinite(spread.centre).any():
            label = spread.point if spread.has_interval or self.data is not None else None
            style, width = ("o-", 1.5) if few else ("-", 1.0)
            ax.plot(x, _averaged(spread.centre), style, color=BLUE, linewidth=width, markersize=3, label=label)
        if spread.has_interval:
            low, high = _envelope(spread.low)[0], _envelope(spread.high)[1]
            ax.fill_between(x, low, high, color=PALE, alpha=0.85, linewidth=0, label=spread.interval)
        elif len(starts) < len(self.x):
            ax.fill_between(x, *_envelope(spread.centre), color=PALE, label="range of neighbouring values")
        if self.data is not None:
            size, layer = (4, 3) if len(x) <= 100 else (2, 0.9)
            seen = self.x[starts], self.data[starts]
            ax.plot(*seen, "o", color=ORANGE, markersize=size, markeredgewidth=0, label="data", zorder=layer)
        if self.limits:
            ax.set_ylim(self.limits)
        ax.margins(x=0.02)
        numbered(ax, whole=True)
        finish(ax, self.along, self.name, grid="y")


class Shares(NamedTuple):
    """The probability of each state at each step, stacked. `chances` has a row for each step."""

    name: str
    along: str
    x: Floats
    states: Sequence[str]
    chances: Floats

    @property
    def size(self) -> tuple[float, float]:
        return _width_along(self.x), HEIGHT

    def draw(self, ax: Axes) -> None:
        edges = np.append(self.x[_starts(len(self.x))] - 0.5, self.x[-1] + 0.5)
        # The last state lies on the axis, where its probability is easiest to read: it is `yes` or `true`.
        tops = np.cumsum([np.nan_to_num(_averaged(column)) for column in self.chances.T[::-1]], axis=0)
        colours = (BLUE, FAINT) if len(self.states) == 2 else SERIES
        layers = [
            ax.stairs(top, edges, baseline=bottom, fill=True, color=colour, linewidth=0)
            for top, bottom, colour in zip(tops, [0, *tops], colours, strict=False)
        ]
        if len(self.x) <= _FEW_POINTS:
            ax.vlines(edges[1:-1], 0, 1, color="white", linewidth=1)
        ax.set(xlim=(edges[0], edges[-1]), ylim=(0, 1))
        numbered(ax, whole=True)
        finish(ax, self.along, f"P({self.name})")
        key(ax, layers[::-1], [shortened(state, 16) for state in self.states])


class Track(NamedTuple):
    """One state at each step. `path` holds positions in `states`."""

    name: str
    x: Floats
    states: Sequence[str]
    path: Floats

    @property
    def size(self) -> tuple[float, float]:
        return _width_along(self.x), rows_high(len(self.states) + 1)[1]

    def draw(self, ax: Axes) -> None:
        starts = _starts(len(self.x))
        style = "o-" if len(starts) <= _FEW_POINTS else "-"
        ax.step(self.x[starts], self.path[starts], style, where="mid", color=BLUE, linewidth=1.2, markersize=4)
        if len(starts) < len(self.x):  # so that no brief visit to a state is lost
            ax.vlines(self.x[starts], *_envelope(self.path), color=BLUE, linewidth=0.6)
        name_rows(ax, self.states)
        ax.invert_yaxis()
        numbered(ax, whole=True)
        finish(ax, "step", self.name, grid="y", left=False)
