"""Exact joint draws, each element after the elements that it depends on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from bayesrun.algebra.evaluate import Values
from bayesrun.algebra.graph import Positions, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.backends.integration.elements import Elements, runs, width
from bayesrun.model.laws import Law


def extend(laws: Sequence[Law], values: Values, count: int, rng: np.random.Generator) -> dict[Variable, Floats]:
    """`values`, which has `count` rows or one, with a draw beside each row of every element that `laws` define."""
    result, owned = dict(values), set[Variable]()

    def clear(law: Law) -> None:
        for variable, slots in law.slots.items():
            if variable not in owned:
                result[variable] = np.full((count, variable.size), result.get(variable, np.nan))
            result[variable][:, slots[slots >= 0]] = np.nan
            owned.add(variable)

    for position, law in enumerate(laws):
        if any(not law.parents.isdisjoint(later.variables) for later in laws[position:]):
            for later in laws[position:]:
                clear(later)
            _fill_linked(laws[position:], result, count, rng)
            break
        if law.variable and np.array_equal(law.positions.ravel(), np.arange(law.variable.size)):
            draws = law.distribution.normalised().draw(rng, result, count, law.plate)
            result[law.variable] = draws.reshape(count, law.variable.size)
        else:
            clear(law)
            _fill(law, None, result, count, rng)
    return result


def _fill(law: Law, rows: Positions | None, values: Values, count: int, rng: np.random.Generator) -> int:
    """Draw the places of some rows that are still missing, and count those that now have a value."""
    part = law if rows is None else law.restrict(rows)
    draws, filled = part.distribution.normalised().draw(rng, values, count, part.plate), 0
    for variable, slots in law.slots.items():
        slots = slots if rows is None else slots[rows]
        positions = slots[slots >= 0]
        old, new = values[variable][:, positions], draws[:, slots >= 0]
        missing = np.isnan(old)
        values[variable][:, positions] = new if missing.all() else np.where(missing, new, old)
        filled += int(np.sum(missing & ~np.isnan(new)))
    return filled


def _fill_linked(laws: Sequence[Law], values: Values, count: int, rng: np.random.Generator) -> None:
    left = {law: np.ones(law.plate.size, bool) for law in laws}
    for law, rows in _waves(laws):
        _fill(law, rows, values, count, rng)
        left[law][rows] = False
    # A recurrence or an unknown index hides the order of the rest. A draw is missing until its arguments are there.
    while sum(_fill(law, np.flatnonzero(rows), values, count, rng) for law, rows in left.items() if rows.any()):
        pass


def _waves(laws: Sequence[Law]) -> Iterator[tuple[Law, Positions]]:
    """Rows that can be drawn together, in an order that respects what they read (Kahn's algorithm)."""
    elements = Elements(laws)
    firsts = np.cumsum([0, *(law.plate.size for law in laws)])
    row_of = np.concatenate(
        [first + np.arange(law.plate.size).repeat(width(law)) for law, first in zip(laws, firsts, strict=False)]
    )
    # After the rows come the laws themselves, so that what every row reads is listed once.
    edges = []
    for index, law in enumerate(laws):
        whole = firsts[-1] + index
        edges.append(np.broadcast_arrays(whole, np.arange(firsts[index], firsts[index + 1])))
        for rows, ids in elements.read_by(law.distribution.expressions(), law.plate):
            readers = whole if rows is None else firsts[index] + rows[ids >= 0]
            edges.append(np.broadcast_arrays(row_of[ids[ids >= 0]], readers))
    before, after = np.concatenate(edges, 1)
    order = np.argsort(before, kind="stable")
    after, bounds = after[order], np.searchsorted(before[order], np.arange(firsts[-1] + len(laws) + 1))
    waiting = np.bincount(after, minlength=len(bounds) - 1)
    ready = np.flatnonzero(waiting == 0)
    while len(ready):
        owners = np.searchsorted(firsts, ready, "right") - 1
        for index in np.unique(owners[owners < len(laws)]):
            yield laws[index], ready[owners == index] - firsts[index]
        freed, times = np.unique(after[runs(bounds[ready], bounds[ready + 1] - bounds[ready])], return_counts=True)
        waiting[freed] -= times
        ready = freed[waiting[freed] == 0]
