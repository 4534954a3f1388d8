"""Put charts on Matplotlib axes, or make SVG of them. Matplotlib is an extra, and is imported only from here down."""

from __future__ import annotations

import io
import re
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrun.errors import BayesError
from bayesrun.limits import collector_paused
from bayesrun.output.charts.graph import Graph
from bayesrun.output.charts.style import LETTERS, Chart, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Text

_MARGIN = 4  # points
_settings_lock = threading.Lock()  # Matplotlib's settings are global


def require_extra() -> None:
    if find_spec("matplotlib") is None:
        raise BayesError("pictures need Matplotlib: pip install 'bayesrun[plot]'")


def _draw(chart: Chart, ax: Axes) -> list[Text]:
    """Draw, and return the lettering. It is the user's own text, so `$` starts no formula."""
    earlier = len(ax.texts)
    chart.draw(ax)
    texts = [*ax.texts[earlier:], ax.xaxis.label, ax.yaxis.label, *(own.texts if (own := ax.get_legend()) else ())]
    for axis in ax.xaxis, ax.yaxis:
        if ax.axison and not hasattr(axis.get_major_formatter(), "set_scientific"):
            texts += axis.get_ticklabels()
    for text in texts:
        text.set(parse_math=False, usetex=False)
    return texts


def plot(charts: Sequence[Chart], ax: Any, titles: Sequence[str] = ()) -> Any:
    """The axes that one chart is on, or an array of them for several."""
    from matplotlib.axes import Axes

    if ax is None:
        from matplotlib import pyplot

        across, heights = 1 + (len(charts) > 1), [chart.size[1] for chart in charts]
        rows = [max(heights[at : at + across]) for at in range(0, len(charts), across)]
        size = across * max(chart.size[0] for chart in charts), sum(rows)
        if isinstance(charts[0], Graph):
            axes = [pyplot.figure(figsize=size).add_axes((0, 0, 1, 1))]
        else:
            figure = pyplot.figure(figsize=(1.25 * size[0], 1.25 * size[1]), layout="constrained")
            grid = figure.add_gridspec(len(rows), across, height_ratios=rows)
            axes = [figure.add_subplot(grid[at]) for at in range(len(charts))]
    elif not all(isinstance(own, Axes) for own in np.ravel(ax)):
        raise TypeError("`ax` takes Matplotlib axes, such as `figure.add_subplot()` gives")
    elif len(axes := list(np.ravel(ax))) < len(charts):
        raise BayesError(f"there are {len(charts)} pictures to draw", hint=f"give {len(charts)} axes as `ax`, or none")
    for at, (chart, own) in enumerate(zip(charts, axes, strict=False)):
        heading = [own.set_title(shortened(titles[at], 56), size=LETTERS + 1, parse_math=False)] if titles else []
        for text in *_draw(chart, own), *heading:
            if fonts := {font for character in text.get_text() if (font := _font_for(character))}:
                text.set_fontfamily([*text.get_fontfamily(), *sorted(fonts)])
        _key_inside(own)
    return axes[0] if len(charts) == 1 else np.array(axes[: len(charts)], object)


def _key_inside(ax: Axes) -> None:
    """Above the axes is where a user's title goes, so the key gets a strip of its own at the top of them."""
    if legend := ax.get_legend():
        legend.set(loc="upper right", in_layout=False)
        strip, (bottom, top) = legend.get_window_extent().height + ax.figure.dpi / 8, ax.get_ylim()
        ticks = ax.get_yticks()
        ax.set_yticks(ticks[(ticks - bottom) * (ticks - top) <= 0])
        ax.set_ylim(bottom, top + (top - bottom) * strip / max(ax.bbox.height - strip, strip))


@cache
def _font_for(character: str) -> str | None:
    """An installed font that has a character, since Matplotlib does not look for one by itself."""
    from matplotlib.font_manager import fontManager, get_font

    if character.isascii():
        return None
    for installed in False, True:
        if installed:  # since Matplotlib last listed them
            _add_new_fonts()
        upright = (font for font in fontManager.ttflist if font.style == "normal" and "Last Resort" not in font.name)
        for font in sorted(upright, key=lambda font: (font.name != "DejaVu Sans", "Sans" not in font.name, font.name)):
            with suppress(OSError):  # or removed since then
                if get_font(font.fname).get_char_index(ord(character)):
                    return font.name
    return None


@cache
def _add_new_fonts() -> None:
    from matplotlib.font_manager import findSystemFonts, fontManager

    for path in sorted(set(findSystemFonts()) - {font.fname for font in fontManager.ttflist}):
        with suppress(OSError, RuntimeError):  # which a font that FreeType cannot scale raises
            fontManager.addfont(path)


def _fit(ax: Axes, size: np.ndarray) -> None:
    """Leave room for the lettering. Measuring it once takes a third of the time that a layout engine does."""
    outer = ax.get_tightbbox(for_layout_only=True)
    assert outer is not None
    before, after = abs(outer.get_points() - ax.bbox.get_points()) + _MARGIN
    low, high = before, size - np.maximum(after, (10, 0))
    low = np.minimum(low, high - size / 8)
    ax.set_position((*low / size, *(high - low) / size))


def svg(chart: Chart, size: tuple[float, float], salt: str) -> str:
    """What goes inside an `<svg>` element, in points. Text stays text, for the reader's browser to set."""
    import matplotlib.style
    from matplotlib.figure import Figure

    settings = {"svg.fonttype": "none", "svg.hashsalt": salt, "font.family": "DejaVu Sans"}
    with _settings_lock, matplotlib.style.context(["default", settings]), warnings.catch_warnings(), collector_paused():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure(size, dpi=72)
        ax = figure.add_axes((0, 0, 1, 1) if isinstance(chart, Graph) else (0.15, 0.2, 0.8, 0.7))
        _draw(chart, ax)
        if ax.axison:
            _fit(ax, 72 * np.array(size))
        figure.savefig(text := io.StringIO(), format="svg", transparent=True)
    whole = text.getvalue()
    inside = whole[whole.index("<g ") : whole.rindex("</svg>")]
    # Matplotlib numbers its groups afresh in each figure, and a page may not repeat an id.
    inside = re.sub(r'<g id="[\w.]+_\d+"', "<g", re.sub(r" *\n *", " ", inside))
    return re.sub(r'<path d="[^"]*"', lambda path: re.sub(r"(\.\d\d)\d+", r"\1", path[0]), inside)
