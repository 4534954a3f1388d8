"""What every chart does to its axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from bayesrun.output.charts.style import FAINT, GREY, INK, LETTERS, WIDTH, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
