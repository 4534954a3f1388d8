"""A long timeline whose steps are all alike, made by repeating the middle of a short one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.graph import Positions
from bayesrun.backends.chains.links import Links, Numbering
from bayesrun.native.kernels import Ints32

# In steps: what counts as an end of the chain, how many the short timeline has, and how many are worth shortening.
_END, _KEPT, _MANY = 64, 1024, 5000


class Stages(NamedTuple):
    """As in a `Timeline`."""

    order: Ints32
    patterns: Ints32
    parts: Ints32
    seen: Ints32
    places: Ints32


class Repeats(NamedTuple):
    """One step later, each term's rows are so many `rows` further on, and the elements that they define `shifts`."""

    links: Sequence[Links]
    steps: int
    rows: Positions
    shifts: Sequence[Positions]

    @staticmethod
    def of(links: Sequence[Links], numbering: Numbering) -> Repeats | None:
        """None unless each term either goes through every step alike, or is about the first few."""
        counts = np.array([len(term.reads) for term in links])
        steps = int(counts[counts > _END].min(initial=counts.max()))
        rows = np.where(counts > _END, np.round(counts / steps), 0).astype(np.intp)
        if steps < _MANY or (np.abs(counts - rows * steps) > _END * np.maximum(rows, 1)).any():
            return None
        starts, shifts = np.array([*numbering.starts.values()]), []
        strides, still = np.zeros(len(starts), np.intp), [np.empty(0, np.int32)]
        for term, step in zip(links, rows.tolist(), strict=True):
            moved = []
            for column in (*term.reads.T, *term.defines.T):
                moved.append(shift := int(column[step] - column[0]))
                if shift < 0 or (step and (column[step:] - column[:-step] != shift).any()):
                    return None
                if not shift:
                    still.append(column[: step or None])
                    continue
                ends = starts.searchsorted(np.concatenate([column[:step], column[-step:]]), "right") - 1
                if ends.min() < max(ends.max(), 0) or strides[ends[0]] not in (0, shift):
                    return None
                strides[ends[0]] = shift
            shifts.append(np.array(moved[term.reads.shape[1] :], np.intp))
        elements = (fixed := np.concatenate(still))[fixed >= 0]
        owners = np.searchsorted(starts, elements, "right") - 1
        late = (strides[owners] > 0) & (elements - starts[owners] > _END * strides[owners])
        return None if late.any() else Repeats(links, steps, rows, shifts)

    def stages(self, arrange: Callable[[Sequence[Links]], tuple[Stages, Positions]]) -> Stages | None:
        """`arrange` gives the stages of some links, and the number of rows in each."""
        cut = self.steps - _KEPT
        for _ in range(2):
            short = [
                Links(*(own[: len(own) - cut * n] for own in term))
                for term, n in zip(self.links, self.rows, strict=True)
            ]
            stages, sizes = arrange(short)
            counts = np.array([len(term.reads) for term in short])
            kinds = np.searchsorted(counts.cumsum(), stages.order, "right")
            offsets = np.r_[0, sizes.cumsum()]
            if (period := self._period(stages, kinds, offsets)) is None:
                break
            if cut % period[1] == 0:
                return self._repeated(stages, short, kinds, offsets, *period, cut)
            cut -= cut % period[1]
        return None

    def _period(self, stages: Stages, kinds: Positions, offsets: Positions) -> tuple[int, int] | None:
        """After how many stages, and so how many steps, the middle half repeats itself."""
        order, patterns, parts, _, _ = stages
        if any((np.diff(order[kinds == kind]) < 0).any() for kind in np.flatnonzero(self.rows)):
            return None
        first, last = len(patterns) // 4, 3 * len(patterns) // 4
        rows = np.arange(offsets[first], offsets[last])
        for period in range(1, min(first // 2, 4 * _END)):
            length = offsets[first + period] - offsets[first]
            steps, later = int(length // self.rows.sum()), slice(first + period, last + period)
            if (
                (patterns[first:last] == patterns[later]).all()
                and np.array_equal(np.bincount(kinds[rows[:length]], minlength=len(self.rows)), steps * self.rows)
                and (order[rows + length] == order[rows] + steps * self.rows[kinds[rows]]).all()
                and np.ptp(parts[later] - parts[first:last]) == 0
            ):
                return period, steps
        return None

    def _repeated(
        self,
        stages: Stages,
        short: Sequence[Links],
        kinds: Positions,
        offsets: Positions,
        period: int,
        steps: int,
        cut: int,
    ) -> Stages:
        order, patterns, parts, seen, places = stages
        middle, copies = len(patterns) // 2, cut // steps
        order = order + (cut * (self.rows.cumsum() - self.rows))[kinds]
        rise = np.broadcast_to(parts[middle + period] - parts[middle], len(parts))
        elements = np.concatenate([term.defines.ravel() for term in short])
        shifts = np.concatenate([np.tile(own, len(term.defines)) for term, own in zip(short, self.shifts, strict=True)])
        chosen = np.flatnonzero(elements >= 0)
        chosen = chosen[np.argsort(seen[elements[chosen]], kind="stable")]
        elements, shifts = elements[chosen], steps * shifts[chosen]
        own_seen, own_places = seen[elements], places[elements]
        start, end = np.searchsorted(own_seen, [middle, middle + period]).tolist()
        elements = _with_copies(elements, shifts, start, end, copies)
        seen[elements] = _with_copies(own_seen, np.broadcast_to(period, len(own_seen)), start, end, copies)
        places[elements] = _with_copies(own_places, np.zeros_like(own_places), start, end, copies)
        return Stages(
            _with_copies(order, steps * self.rows[kinds], offsets[middle], offsets[middle + period], copies),
            _with_copies(patterns, np.zeros_like(patterns), middle, middle + period, copies),
            _with_copies(parts, rise, middle, middle + period, copies),
            seen,
            places,
        )


def _with_copies(values: np.ndarray, rises: np.ndarray, start: int, end: int, copies: int) -> Ints32:
    """With more copies of `values[start:end]`. After each copy, what follows goes up by its `rises`."""
    whole = np.empty(len(values) + copies * (end - start), np.int32)
    whole[:start], whole[start + copies * (end - start) :] = values[:start], values[start:] + copies * rises[start:]
    block, turns = whole[start : start + copies * (end - start)].reshape(copies, -1), np.arange(copies, dtype=np.int32)
    for column, value, rise in zip(block.T, values[start:end].tolist(), rises[start:end].tolist(), strict=True):
        column[:] = turns * rise + value if rise else value
    return whole
