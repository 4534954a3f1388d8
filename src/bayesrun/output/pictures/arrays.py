"""Pictures of answers about arrays: forests, bands over time, stacked probabilities and paths."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.output.charts.basic import Forest, Heat, Spread
from bayesrun.output.charts.series import Band
from bayesrun.output.charts.style import Picture

MOST_ROWS, _MOST_SERIES, _FEWEST_STEPS = 40, 6, 4
_ELEMENT = re.compile(r'(.+?)\[((?:"[^"]*"|[^][")(])+)\]', re.DOTALL)


class Family(NamedTuple):
    """The entries of an answer that belong to one array, or one entry by itself. `steps` are whole-number indices."""

    base: str
    name: str
    elements: Sequence[str]
    places: np.ndarray
    steps: Floats | None

    def in_time(self, timely: Iterable[str]) -> bool:
        return self.steps is not None and len(self.steps) >= _FEWEST_STEPS and self.base in timely


def _split(name: str) -> tuple[str, int | None, str]:
    """An element's array, its first index if that is a whole number, and its other indices."""
    if (found := _ELEMENT.fullmatch(name)) is None:
        return name, None, ""
    first, comma, rest = found[2].partition(", ")
    return found[1], int(first) if re.fullmatch(r"-?[0-9]+", first) else None, comma + rest


def families(names: Sequence[str], timely: set[str]) -> list[Family]:
    """A matrix whose rows are times gives a family for each column."""
    (base, start, rest), last = _split(names[0]), _split(names[-1])
    if len(names) > 10_000 and start is not None and not rest and last == (base, start + len(names) - 1, ""):
        return [Family(base, base, names, np.arange(len(names)), start + np.arange(float(len(names))))]
    parts, groups = list(map(_split, names)), dict[tuple[str, str], list[int]]()
    for at, (base, _, rest) in enumerate(parts):
        groups.setdefault((base, rest if base in timely else ""), []).append(at)
    found = []
    for (base, rest), places in groups.items():
        steps = np.array([parts[at][1] if parts[at][2] == rest else None for at in places], float)
        name = names[places[0]] if len(places) == 1 else f"{base}[*{rest}]" if rest else base
        rising = (np.diff(steps) > 0).all() and not np.isnan(steps).any()
        found.append(Family(base, name, [names[at] for at in places], np.array(places), steps if rising else None))
    return found


def spread_picture(
    family: Family, spread: Spread, in_time: bool, name: str = "", data: Floats | None = None
) -> Picture:
    """A band along time, a forest of a few elements, or else all of them in order of size."""
    name, count = name or family.name, len(family.places)
    if in_time and family.steps is not None:
        return Picture(Band(name, "step", family.steps, spread, data))
    if count <= MOST_ROWS:
        return Picture(Forest(name, family.elements, spread, data=data))
    keys = spread.centre if np.isfinite(spread.centre).any() else spread.low + spread.high
    order = np.argsort(keys, kind="stable")[: np.count_nonzero(~np.isnan(keys))]
    if not len(order):
        return Picture(None, f"`{name}` has no numbers to draw.")
    along = f"all {len(order):,} elements, from lowest to highest"
    band = Band(name, along, np.arange(1.0, len(order) + 1), spread.at(order), None if data is None else data[order])
    lowest, highest = (family.elements[int(at)] for at in order[[0, -1]])
    return Picture(band, f"The lowest is `{lowest}`, and the highest `{highest}`.")


def extremes(family: Family, spread: Spread) -> Iterator[Picture]:
    """The two ends of an array that is too long to name in full."""
    order = np.argsort(spread.centre, kind="stable")[: np.count_nonzero(~np.isnan(spread.centre))]
    if len(order) > MOST_ROWS:
        ends = np.concatenate([order[:6], order[-6:]])[::-1]
        forest = Forest(family.name, [family.elements[at] for at in ends.tolist()], spread.at(ends))
        yield Picture(forest, "The six highest and the six lowest.")


def matrix_picture(name: str, rows: Sequence[object], columns: Sequence[object], values: Floats) -> Picture:
    limit = 1.0 if name.startswith(("Corr(", "P(")) else None
    return Picture(Heat(name, list(map(str, rows)), list(map(str, columns)), values, limit))
