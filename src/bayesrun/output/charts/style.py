"""Colours and lettering, and what a chart is."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol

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
