"""The charts. Each holds the numbers that it shows, and knows nothing of models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.output.charts.axes import finish, name_rows, numbered, rows_high
from bayesrun.output.charts.style import (
    BLUE,
    FAINT,
    GREY,
    HEIGHT,
    INK,
    LETTERS,
    ORANGE,
    PALE,
    WIDTH,
    percent,
    shortened,
)
from bayesrun.output.outline import Outline

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEW_POINTS, _LONGEST_LABEL = 40, 22


class Region(NamedTuple):
    low: float
    high: float
    label: str


class Density(NamedTuple):
    """One number's distribution, with a `region` of it shaded and perhaps one value marked."""

    name: str
    shape: Outline
    label: str = "posterior"
    prior: Outline | None = None
    region: Region | None = None
    mark: tuple[float, str] | None = None

    @property
    def size(self) -> tuple[float, float]:
        return WIDTH, HEIGHT

    def draw(self, ax: Axes) -> None:
        shape, prior, region = self.shape, self.prior, self.region
        x, y, top = shape.points, shape.heights, shape.heights.max()
        if shape.atoms:
            inside = (x >= region.low) & (x <= region.high) if region else np.ones(len(x), bool)
            ax.bar(x, y, 0.8, color="white" if region else BLUE, edgecolor=BLUE, linewidth=0.8, label=self.label)
            if region and inside.any():
                ax.bar(x[inside], y[inside], 0.8, color=PALE, edgecolor=BLUE, linewidth=0.8, label=region.label)
        else:
            x, y = np.array([shape.low, *x, shape.high]), np.pad(y, 1, "edge")
            if sum(mass for _, mass in shape.spikes) > 0.98:
                y, top = 0 * y, 1.0
            ax.plot(x, y, color=BLUE, linewidth=1.8, label=self.label, zorder=3)
            if region:
                low, high = np.clip(region[:2], x[0], x[-1])
                within = np.array([low, *x[(x > low) & (x < high)], high])
                ax.fill_between(within, np.interp(within, x, y), color=PALE, linewidth=0, label=region.label)
                if np.isinf(region[:2]).sum() == 1:  # A small tail would not show by its shading alone.
                    ax.axvline(low if np.isinf(region.high) else high, color=GREY, linewidth=0.8, linestyle=":")
        if prior is not None:
            marker = "o" if prior.atoms and len(x) <= _FEW_POINTS else ""
            ax.plot(*prior[2:4], marker + "--", color=GREY, linewidth=1.2, markersize=3, label="prior", zorder=2.5)
            top = max(top, min(prior.heights.max(), 2.5 * top))
        if self.mark:
            at, label = self.mark
            ax.plot([at, at], [0, max(np.interp(at, x, y), top / 8)], color=ORANGE, linewidth=1.4, label=label)
        top = top or 1.0
        self._draw_spikes(ax, 1.15 * top)
        ax.set_ylim(0, top * (1.35 if shape.spikes else 1.06))
        ax.margins(x=0.05 if shape.spikes else 0.02)
        if not shape.atoms:
            ax.set_yticks([])
        if shape.log:
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter("{x:g}")
            ax.xaxis.set_minor_formatter("")
            ax.locator_params(axis="x", numticks=6)
        else:
            numbered(ax, shape.atoms)
        finish(ax, self.name + ", on a log scale" * shape.log, "probability" if shape.atoms else "density")

    def _draw_spikes(self, ax: Axes, tallest: float) -> None:
        """Values that hold a probability by themselves have no density, so each is a pin with its figure."""
        spikes, region = self.shape.spikes, self.region
        for value, mass in spikes:
            height = tallest * mass / max(own for _, own in spikes)
            inside = region is not None and region.low <= value <= region.high
            ax.vlines(value, 0, height, color=BLUE, linewidth=1.4)
            ax.plot(value, height, "o", color=BLUE, markerfacecolor=PALE if inside else "white", markersize=8, zorder=4)
            if len(spikes) <= 12:
                ax.text(value, height + 0.06 * tallest, percent(mass), ha="center", fontsize=LETTERS - 1, color=INK)


class Spread(NamedTuple):
    """A centre and the ends of an interval for each of some quantities. NaN is left blank."""

    low: Floats
    centre: Floats
    high: Floats
    interval: str = "95% interval"
    point: str = "median"

    def at(self, places: np.ndarray) -> Spread:
        return self._replace(low=self.low[places], centre=self.centre[places], high=self.high[places])

    @property
    def has_interval(self) -> bool:
        return bool(np.isfinite(self.low).any())


class Forest(NamedTuple):
    name: str
    labels: Sequence[str]
    spread: Spread
    prior: Spread | None = None
    data: Floats | None = None

    @property
    def size(self) -> tuple[float, float]:
        return rows_high(len(self.labels))

    def draw(self, ax: Axes) -> None:
        rows, spread = np.arange(len(self.labels)), self.spread
        if np.isfinite(spread.centre).any():
            label = spread.point if spread.has_interval else None
            marker, size = ("o", 5) if self.data is None else ("|", 10)
            ax.plot(spread.centre, rows, marker, color=BLUE, markersize=size, label=label, zorder=3)
        if spread.has_interval:
            ax.hlines(rows, spread.low, spread.high, color=BLUE, linewidth=1.6, label=spread.interval)
        if self.data is not None:
            ax.plot(self.data, rows, "D", color=ORANGE, markersize=4, label="data", zorder=4)
        low, high = ax.get_xlim()
        if (prior := self.prior) is not None:
            ax.hlines(rows, prior.low, prior.high, color=FAINT, linewidth=8, label="prior 95%", zorder=1)
            # A vague prior runs off the sides, so that it does not squash the posterior.
            room = (high - low) / 2
            low, high = np.clip(ax.get_xlim(), (low - room, high), (low, high + room))
            for edge, caret, beyond in (low, 8, rows[prior.low < low]), (high, 9, rows[prior.high > high]):
                if len(beyond):
                    ax.plot([edge] * len(beyond), beyond, linestyle="", marker=caret, color="#c3c9cf", clip_on=False)
        ax.set_xlim(low, high)
        if low < 0 < high:
            ax.axvline(0, color=GREY, linewidth=0.7, zorder=1.5)
        name_rows(ax, self.labels)
        numbered(ax)
        finish(ax, self.name, grid="x", left=False)


class Bars(NamedTuple):
    """A bar from zero for each row, with its figure beside it. Signed bars in order of size make a tornado.

    A row may have a heading above it, which has room for more words than its label.
    """

    name: str
    labels: Sequence[str]
    values: Floats
    figures: Sequence[str]
    before: Floats | None = None
    chosen: Sequence[bool] | None = None
    whole: float | None = None
    headings: Sequence[str] = ()

    def _headed(self) -> tuple[Sequence[str], Sequence[str]]:
        blank = [""] * len(self.labels)
        if any(self.headings) or max(map(len, self.labels)) <= _LONGEST_LABEL:
            return self.labels, self.headings or blank
        return blank, self.labels

    @property
    def size(self) -> tuple[float, float]:
        rows = len(self.labels) + 1.15 * sum(map(bool, self._headed()[1]))
        return WIDTH, 0.7 + 0.19 * rows + 0.2 * (self.before is not None)

    def draw(self, ax: Axes) -> None:
        (labels, headings), values = self._headed(), np.nan_to_num(self.values, posinf=0, neginf=0)
        rows = np.arange(len(labels)) + 1.15 * np.cumsum(list(map(bool, headings)))
        colours = np.where(values < 0, ORANGE, BLUE) if self.chosen is None else np.where(self.chosen, BLUE, "#b9c1c9")
        if self.before is not None:
            style = {"color": INK, "markerfacecolor": "white", "markersize": 5, "clip_on": False, "zorder": 3}
            ax.plot(self.before, rows, "o", label="before the evidence", **style)  # type: ignore[arg-type]
        ax.barh(rows, values, 0.72, color=colours, label=None if self.before is None else "after")
        ax.vlines(np.zeros(len(rows)), rows - 0.5, rows + 0.5, color=GREY, linewidth=0.8, clip_on=False)
        lettering = {"transform": ax.get_yaxis_transform(), "va": "center", "fontsize": LETTERS - 0.5, "color": INK}
        for row, figure, heading in zip(rows, self.figures, headings, strict=True):
            ax.text(1.03, row, figure, lettering)
            if heading:
                ax.text(0, row - 0.82, shortened(heading, 60 - max(map(len, labels))), lettering, in_layout=False)
        if self.whole:
            ax.set_xlim(0, self.whole)
        name_rows(ax, labels, rows)
        ax.locator_params(axis="x", nbins=4)
        finish(ax, self.name, grid=None if any(headings) else "x", left=False)


class Heat(NamedTuple):
    name: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Floats
    limit: float | None = None

    @property
    def size(self) -> tuple[float, float]:
        return WIDTH, min(WIDTH - 0.6, 1.3 + 0.3 * len(self.rows))

    def draw(self, ax: Axes) -> None:
        finite = self.values[np.isfinite(self.values)]
        reach, signed = self.limit or np.abs(finite).max(initial=0) or 1, (finite < 0).any()
        image = ax.imshow(
            self.values,
            "RdBu" if signed else "Blues",
            vmin=float(-reach * signed),
            vmax=reach,
            aspect="auto",
            interpolation="none",
        )
        ax.figure.colorbar(image, ax.inset_axes((1.03, 0, 0.035, 1))).ax.tick_params(labelsize=LETTERS - 1)
        for axis, labels, most in (ax.yaxis, self.rows, 16), (ax.xaxis, self.columns, 10):
            shown = range(0, len(labels), -(-len(labels) // most))
            axis.set_ticks(shown, [shortened(labels[at], 14) for at in shown])
        if max(map(len, self.columns)) * min(len(self.columns), 10) > 30:
            ax.tick_params(axis="x", labelrotation=90)
        finish(ax, self.name)


class Ranks(NamedTuple):
    """How many of each chain's draws fall in each equal share of all the draws (Vehtari and others, 2021)."""

    name: str
    counts: Floats

    @property
    def size(self) -> tuple[float, float]:
        return WIDTH, 0.6 + 0.33 * len(self.counts)

    def draw(self, ax: Axes) -> None:
        even, edges = self.counts.mean(), np.linspace(0, 100, self.counts.shape[1] + 1)
        scale = 0.9 / max(self.counts.max(), 1.5 * even)
        floors = np.arange(len(self.counts))[::-1]
        for floor, counts in zip(floors, self.counts, strict=True):
            ax.stairs(floor + scale * counts, edges, baseline=floor, fill=True, color=PALE)
            ax.stairs(floor + scale * counts, edges, baseline=None, color=BLUE, linewidth=0.9)
        ax.hlines(floors + scale * even, 0, 100, color=INK, linewidth=0.7, linestyle=(0, (4, 3)))
        ax.set_yticks(floors + scale * even / 2, [f"chain {at + 1}" for at in range(len(floors))])
        ax.set(xlim=(0, 100), ylim=(0, len(floors)))
        finish(ax, f"rank of {self.name}, in percent", left=False)


class Histogram(NamedTuple):
    """How many rows of the data fall in each bin, beside how many do in replicates of the data."""

    name: str
    edges: Floats
    counts: Floats
    replicates: Spread
    whole: bool

    @property
    def size(self) -> tuple[float, float]:
        return WIDTH, HEIGHT + 0.2

    def draw(self, ax: Axes) -> None:
        edges, (low, centre, high, *_) = self.edges, self.replicates
        ax.stairs(centre, edges, baseline=None, color=BLUE, linewidth=1.3, label="replicates: median", zorder=2)
        ax.stairs(high, edges, baseline=low, fill=True, color=PALE, linewidth=0, label="95% range")
        middles = (edges[1:] + edges[:-1]) / 2
        ax.plot(middles, self.counts, "D", color=ORANGE, markersize=4, label="data", clip_on=False, zorder=3)
        ax.set_ylim(0, 1.06 * max(high.max(), self.counts.max()))
        ax.locator_params(axis="y", integer=True, nbins=5)
        numbered(ax, self.whole)
        finish(ax, self.name, "rows", grid="y")


class Sheet(NamedTuple):
    """An answer that is best read as it is printed."""

    name: str
    lines: Sequence[str]

    @property
    def size(self) -> tuple[float, float]:
        return 0.3 + 0.078 * max(map(len, self.lines)), 0.3 + 0.17 * len(self.lines)

    def draw(self, ax: Axes) -> None:
        ax.set_axis_off()
        ax.text(0, 1, "\n".join(self.lines), transform=ax.transAxes, va="top", family="monospace", fontsize=9)
