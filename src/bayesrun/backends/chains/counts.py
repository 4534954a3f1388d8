"""Expected counts of table entries in one long case whose gaps form a chain of steps that are much alike.

Each kind of step is a matrix from one gap to the next. While there are few kinds, neighbouring steps are multiplied
into one (Sand and others, 2013), so that the passes have a shorter way to go. Arrays of steps have the kind last.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bayesrun.backends.chains import passes, stages
from bayesrun.backends.factor_graph.gaps import Uses, strides_of
from bayesrun.errors import Declined
from bayesrun.native.kernels import Floats, Ints, Ints32
from bayesrun.native.tiering import tiering

_FEWEST_STEPS, _MOST_KINDS, _WIDEST = 500, 1 << 14, 8  # the last two keep the keys of steps within 64 bits
_MOST_MOVES = 1 << 21
_NOTHING = -1  # the entry, of log 0, that a step reads where it has no factor
_NO_DATA, _NO_ROWS = np.empty(0), np.empty(0, np.int32)


def _kinds(keys: Ints) -> tuple[Ints, Ints]:
    """A place of each distinct key, and which of them is at every place."""
    if keys.max() > len(keys):
        return np.unique(keys, return_index=True, return_inverse=True)[1:]
    places = np.full(keys.max() + 1, -1)
    places[keys] = np.arange(len(keys))
    return places[places >= 0], (np.cumsum(places >= 0) - 1)[keys]


def _by_kind(moves: Floats, kinds: Ints, count: int) -> Floats:
    sums = [np.bincount(kinds, line, count) for line in moves.reshape(-1, len(kinds))]
    return np.reshape(sums, (*moves.shape[:2], count))


def _as_moves(logs: Floats) -> Floats:
    """A row for each kind of stage, as the passes read it."""
    peak = logs.max(axis=1, keepdims=True, initial=-1e300)
    return np.hstack([logs - peak, np.exp(logs - peak), peak])


class ChainCounts:
    """Takes the factors as `Gaps` does. Each may join only gaps that are next to each other in `order`."""

    def __init__(self, sizes: Ints, uses: Sequence[Uses], cells: Ints32, weights: Floats, order: Ints) -> None:
        used = np.zeros(len(sizes), bool)  # a ragged array has elements that do not exist
        for use in uses:
            used[use.scopes] = True
        gaps = order[used[order] & (cells[order, 0] < 0)]
        if len(weights) > 1 or len(gaps) < _FEWEST_STEPS or np.ptp(sizes[gaps]):
            raise Declined("the gaps are not one long chain")
        self._weight, self._states = weights[0], int(sizes[gaps[0]])
        kinds, count = self._lay_out(sizes, uses, np.maximum(cells[:, 0], 0), gaps), self._entries.shape[-1]
        self._merges: list[tuple[Ints, Ints]] = []
        while len(kinds) > 1:
            even = np.append(kinds, count) if len(kinds) % 2 else kinds  # with a step that changes nothing
            places, pairs = _kinds(even[::2] * (count + 1) + even[1::2])
            if len(places) * self._states**2 > len(pairs):
                break
            self._merges.append((even[2 * places], even[2 * places + 1]))
            kinds, count = pairs, len(places)
        # After the kinds comes a stage that starts the chain in its first state.
        self._patterns = np.r_[count, kinds].astype(np.int32)
        self._forms = forms = np.zeros((count + 1, stages.FORM), np.int64)
        forms[:, [stages.DROPPED, stages.PASSED, stages.NEW]] = self._states, 1, self._states
        forms[count, stages.DROPPED] = 1
        lengths = 2 * forms[:, stages.DROPPED] * forms[:, stages.NEW] + 1
        forms[:, stages.MOVES] = lengths.cumsum() - lengths

    def _lay_out(self, sizes: Ints, uses: Sequence[Uses], cells: Ints32, gaps: Ints) -> Ints:
        """List the entries that each kind of step multiplies, and those that no gap bears on. Returns the kinds."""
        step_of, kinds = np.full(len(sizes), -2), np.zeros(len(gaps), np.int64)
        step_of[gaps] = np.arange(len(gaps))
        factors, seen = [], []
        for use in uses:
            scopes, strides = np.ascontiguousarray(use.scopes.T), strides_of(sizes[use.scopes[:1]])[0]
            steps, starts = step_of[scopes], use.starts + strides @ cells[scopes]
            last = steps.max(axis=0)
            old, new, open_ = steps == last - 1, steps == last, last >= 0
            row_at = np.full(len(gaps), -1)
            row_at[last[open_]] = np.flatnonzero(open_)
            if len(scopes) > _WIDEST or (~old & ~new & (steps >= 0)).any() or (row_at >= 0).sum() < open_.sum():
                raise Declined("the gaps are not one long chain")
            keys = starts + 1
            for before, after in zip(old, new, strict=True):
                keys = 4 * keys + 2 * before + after
            keys = np.append(keys, 0)[row_at]
            places, kinds = _kinds(kinds * (keys.max() + 1) + keys)
            if len(places) > min(_MOST_KINDS, _MOST_MOVES / self._states**2, len(gaps) / len(uses)):
                raise Declined("the steps are not alike")
            factors.append((row_at, starts, strides, old, new))
            seen.append(starts[~open_])
        entries, (before, after) = [], np.indices((self._states, self._states))[..., None]
        for row_at, starts, strides, old, new in factors:
            rows = row_at[places]
            at = starts[rows] + before * (strides @ old[:, rows]) + after * (strides @ new[:, rows])
            entries.append(np.where(rows < 0, _NOTHING, at))
        self._entries, self._seen = np.array(entries), np.concatenate(seen)
        return kinds

    def counts(self, tables: Floats) -> tuple[Floats, Floats]:
        """As `Gaps.counts`."""
        shares = []
        with np.errstate(divide="ignore"):
            logs, still = np.append(np.log(tables), 0.0), np.log(np.eye(self._states))
            steps = logs[self._entries].sum(axis=0)
            for first, second in self._merges:
                steps = np.dstack([steps, still])
                ways = steps.take(first, axis=2)[:, :, None] + steps.take(second, axis=2)
                peak = ways.max(axis=1, keepdims=True, initial=-1e300)
                ways = np.exp(np.subtract(ways, peak, out=ways), out=ways)
                total = ways.sum(axis=1, keepdims=True)
                shares.append((steps.shape[2], np.divide(ways, np.maximum(total, 1), out=ways)))
                steps = (peak + np.log(total))[:, 0]
        log, moves = self._pass(steps, still[0])
        for (first, second), (count, ways) in zip(self._merges[::-1], shares[::-1], strict=True):
            ways *= moves[:, None]
            moves = (_by_kind(ways.sum(axis=2), first, count) + _by_kind(ways.sum(axis=0), second, count))[..., :-1]
        counts = np.bincount(self._seen, minlength=len(logs)).astype(np.float64)
        for entries in self._entries:
            np.add.at(counts, entries.ravel(), moves.ravel())
        return np.array([log + logs[self._seen].sum()]), self._weight * counts[:-1]

    def _pass(self, steps: Floats, start: Floats) -> tuple[float, Floats]:
        """The log probability, and the expected count of each move of each kind of step."""
        states, length = self._states, len(self._patterns)
        parts = _as_moves(steps.reshape(states**2, -1).T), _as_moves(start[None])
        numbers = np.concatenate(parts, axis=None)
        plan = stages.Plan(self._forms.ravel(), np.arange(states), numbers, _NO_ROWS, self._patterns, _NO_DATA)
        messages, counts = np.zeros(1 + length * states), np.zeros(len(numbers))
        work, operations = np.empty((4, 3 * states)), length * (3 * states**2 + 10 * states + 30)
        log = tiering.run(passes.forward, operations, plan, messages, *work[:2])
        if log > -np.inf:
            tiering.run(passes.smooth, operations, plan, messages, counts, *work)
        return log, counts[: parts[0].size].reshape(parts[0].shape)[:, : states**2].T.copy().reshape(steps.shape)
