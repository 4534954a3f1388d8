"""Numbers, bars and small plots in characters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

_DIGITS = 4
_EIGHTHS_ACROSS, _EIGHTHS_UP = " ▏▎▍▌▋▊▉█", " ▁▂▃▄▅▆▇█"


def number(value: Any, error: Any = None, spread: float | None = None) -> str:
    """Four significant digits, or those that a standard error supports.

    A value far from zero beside its `spread` gets the digits that it takes to see that spread.
    """
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, int | float):
        return "NA" if value is None else str(value)
    if isinstance(error, float) and error > 0:
        places = -math.floor(math.log10(error * 1.05))
        if not -9 < places < 9:
            return f"{value:.{max(0, _magnitude(value) + places)}e}"
        return f"{round(value, places) + 0.0:.{max(places, 0)}f}"
    if value == int(value) and abs(value) < 1e15:
        return str(int(value))
    digits = max(_DIGITS, _magnitude(value) + 2 if abs(value) < 1e9 else 0)
    if spread:
        digits = max(digits, _magnitude(value) - _magnitude(spread) + 3)
    elif 0.9999 < value < 1 - 1e-12:  # any nearer is rounding
        digits = 1 - _magnitude(1 - value)
    return f"{value:.{min(digits, 15)}g}"


def _magnitude(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value else 0


def with_error(value: Any, error: Any, spread: float | None = None) -> str:
    shown = number(value, error, spread)
    return f"{shown} ± {number(error, error)}" if isinstance(error, float) and error > 0 else shown


def probability(value: float | None, error: float | None = None) -> str:
    """To four places, so that a column lines up, unless that would hide how far it is from 0 or 1."""
    if value is None or error:
        return with_error(value, error)
    if 0.001 <= value <= 0.9999 or value in (0, 1):
        return f"{value:.4f}"
    return number(value) if value > 0.5 else f"{value:.3g}"


def bar(share: float | None, width: int = 24) -> str:
    full, part = divmod(round((share or 0) * width * 8), 8)
    return "█" * full + _EIGHTHS_ACROSS[part].strip()


def columns(heights: Sequence[float], rows: int = 3) -> list[str]:
    """Heights as vertical bars, the tallest filling all the rows."""
    tallest = max(heights) or 1
    eighths = [max(round(height / tallest * rows * 8), height > 0) for height in heights]
    return ["".join(_EIGHTHS_UP[min(max(own - 8 * row, 0), 8)] for own in eighths) for row in reversed(range(rows))]
