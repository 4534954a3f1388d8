"""A long timeline whose steps are all alike, made by repeating the middle of a short one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.graph import Positions
from bayesrun.backends.chains.links import Links, Numbering
from bayesrun.native.kernels import Ints32

# In steps: what counts as an end of the chain, how many the short timeline has, and how many are worth shortening.
_END, _KEPT, _MANY = 64, 1024, 5000
_BLOCK = 128  # steps that are copied at once, at most
_AT_ONCE = 1 << 15


class Stages(NamedTuple):
    """As in a `Timeline`."""

    order: Ints32
    patterns: Ints32
    parts: Ints32
    seen: Ints32
    places: Ints32
    counts: Positions


class Repeats(NamedTuple):
    """One step later, each term's rows are so many `rows` further on."""

    links: Sequence[Links]
    steps: int
    rows: Positions

    @staticmethod
    def of(links: Sequence[Links], numbering: Numbering) -> Repeats | None:
        """None unless each term either goes through every step alike, or is about the first few."""
        counts = np.array([len(term.reads) for term in links])
        steps = int(counts[counts > _END].min(initial=counts.max()))
        rows = np.where(counts > _END, np.round(counts / steps), 0).astype(np.intp)
        if steps < _MANY or (np.abs(counts - rows * steps) > _END * np.maximum(rows, 1)).any():
            return None
        starts = np.array([*numbering.starts.values()])
        strides, still = np.zeros(len(starts), np.intp), [np.empty(0, np.int32)]
        for term, step in zip(links, rows.tolist(), strict=True):
            for column in (*term.reads.T, *term.defines.T):
                shift = int(column[step] - column[0])
                if shift < 0 or (step and not _goes_up(column, step, shift)):
                    return None
                if not shift:
                    still.append(column[: step or None])
                    continue
                ends = starts.searchsorted(np.concatenate([column[:step], column[-step:]]), "right") - 1
                if ends.min() < max(ends.max(), 0) or strides[ends[0]] not in (0, shift):
                    return None
                strides[ends[0]] = shift
        elements = (fixed := np.concatenate(still))[fixed >= 0]
        owners = np.searchsorted(starts, elements, "right") - 1
        late = (strides[owners] > 0) & (elements - starts[owners] > _END * strides[owners])
        return None if late.any() else Repeats(links, steps, rows)

    def stages(self, arrange: Callable[[Sequence[Links]], tuple[Stages, Positions]]) -> Stages | None:
        """`arrange` gives the stages of some links, and the number of rows in each."""
        cut = (self.steps - _KEPT) // _BLOCK * _BLOCK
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
        order, patterns, parts = stages[:3]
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
                times = max(1, _BLOCK // steps)
                return times * period, times * steps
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
        order, patterns, parts, seen, places, counts = stages
        block, copies = slice(middle := len(patterns) // 2, middle + period), cut // steps
        for few, whole, rows in zip(short, self.links, self.rows.tolist(), strict=True):
            own, defined = few.defines[few.defines >= 0], few.defines[: 2 * rows].ravel()
            if not rows:
                seen[own] += copies * period * (seen[own] >= block.start)
            elif len(own):
                elements, run = whole.defines.ravel(), defined[0] >= 0 and (np.diff(defined) == 1).all()
                at = slice(elements[0], elements[-1] + 1) if run else elements[elements >= 0]
                some = slice(len(own) // 2, len(own) // 2 + steps * np.count_nonzero(defined >= 0) // 2)
                seen[at] = _with_copies(seen[own], some, copies, period)
                if places[own].any():
                    places[at] = _with_copies(places[own], some, copies, 0)
        order = order + (cut * (self.rows.cumsum() - self.rows))[kinds]
        return Stages(
            _with_copies(order, slice(offsets[block.start], offsets[block.stop]), copies, steps * self.rows[kinds]),
            _with_copies(patterns, block, copies, 0),
            _with_copies(parts, block, copies, parts[block.stop] - parts[block.start]),
            seen,
            places,
            counts + copies * np.bincount(patterns[block], minlength=len(counts)),
        )


def _goes_up(column: Ints32, step: int, shift: int) -> bool:
    """In parts, since fresh memory would take longer than the sums."""
    parts = (column[start : start + _AT_ONCE + step] for start in range(0, len(column), _AT_ONCE))
    return all((part[step:] - part[:-step] == shift).all() for part in parts)


def _with_copies(values: np.ndarray, block: slice, copies: int, rises: Any) -> Ints32:
    """With more copies of a block of the values. After each copy, what follows goes up by its `rises`."""
    rises, added = np.broadcast_to(rises, len(values)).astype(np.int32), copies * (block.stop - block.start)
    whole, start = np.zeros(len(values) + added, np.int32), block.start
    whole[:start], whole[start + added :] = values[:start], values[start:] + copies * rises[start:]
    if values[block].any() or rises.any():
        copied = whole[start : start + added].reshape(copies, -1)
        np.multiply(np.arange(copies, dtype=np.int32)[:, None], rises[block], out=copied)
        copied += values[block].astype(np.int32)
    return whole
