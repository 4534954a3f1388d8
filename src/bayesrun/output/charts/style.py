"""Colours and lettering, and what every chart does to its axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from bayesrun.output.blocks import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Told apart by the colour-blind, and by their lightness in print.
BLUE, PALE, ORANGE, INK, GREY, FAINT = "#1f6fb2", "#c3dbef", "#d9730d", "#1d2733", "#6e7883", "#e2e6ea"
SERIES = (BLUE, "#f0a94b", "#2a9d7c", "#b5567f", "#7fc4ea", "#5b4a99", "#d9d265", "#8a5a3c")
WIDTH, HEIGHT, LETTERS = 4.5, 2.3, 9.5  # inches, inches and points: legible on a phone, and two abreast on a page


class Chart(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def size(self) -> tuple[float, float]:
        """In inches."""

    def draw(self, ax: Axes) -> None: ...


class Picture(NamedTuple):
    """With no chart, the caption says why there is none."""

    chart: Chart | None
    caption: str = ""


def shortened(text: str, most: int) -> str:
    """Names often differ only at their ends, so the middle goes."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def percent(chance: float) -> str:
    """Never 0% or 100% for what is not certain."""
    return "<1%" if 0 < chance < 0.005 else ">99%" if 0.995 <= chance < 1 - 1e-12 else f"{chance:.0%}"


def rows_high(count: int) -> tuple[float, float]:
    return WIDTH, 0.85 + 0.21 * count


def finish(ax: Axes, x: str = "", y: str = "", grid: Literal["x", "y"] | None = None, left: bool = True) -> None:
    """Name the axes, quieten the frame, and put a key above for whatever has a label."""
    ax.set_xlabel(shortened(x, 56), fontsize=LETTERS, color=INK)
    ax.set_ylabel(shortened(y, 28), fontsize=LETTERS, color=INK)
    ax.spines[["top", "right", *([] if left else ["left"])]].set_visible(False)
    ax.spines[:].set_color(GREY)
    ax.tick_params(labelsize=LETTERS - 0.5, color=GREY, labelcolor=INK, length=3, left=left)
    if grid:
        ax.grid(True, axis=grid, color=FAINT, linewidth=0.7)
        ax.set_axisbelow(True)
    handles, labels = ax.get_legend_handles_labels()
    if handles:
        key(ax, handles, labels)


def key(ax: Axes, handles: Sequence[Any], labels: Sequence[str]) -> None:
    across = max(1, min(len(labels), 56 * len(labels) // sum(len(label) + 5 for label in labels)))
    ax.legend(
        handles,
        labels,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=across,
        frameon=False,
        fontsize=LETTERS - 1,
        handlelength=1.3,
        handletextpad=0.4,
        columnspacing=1,
        borderpad=0,
        borderaxespad=0.4,
    )


def name_rows(ax: Axes, labels: Sequence[str], rows: Any = None) -> None:
    """The first is at the top."""
    rows = range(len(labels)) if rows is None else rows
    ax.set_yticks(rows, [shortened(label, 28) for label in labels])
    ax.set_ylim(rows[-1] + 0.6, -0.6)


def numbered(ax: Axes, whole: bool = False) -> None:
    """Few enough ticks along the bottom that long numbers do not touch."""
    low, high = ax.get_xlim()
    digits = max(len(f"{tick:.14g}") for tick in (*ax.get_xticks(), 0))
    ax.locator_params(
        axis="x",
        nbins=7 if digits < 5 else 5 if digits < 7 else 3 if digits < 11 else 2,
        integer=whole and high - low >= 1,
    )
    ax.ticklabel_format(axis="x", useOffset=False, scilimits=(-5, 8 if high - low > 1e7 else 15))
