"""The passes over a chain, for one set of observed values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesrun.algebra.graph import Positions
from bayesrun.backends.chains import passes
from bayesrun.backends.chains.layout import Layout, Places
from bayesrun.errors import Declined, Impossible
from bayesrun.native.kernels import Floats, Ints
from bayesrun.native.tiering import tiering

_SLACK = 1e20
_NO_COUNTS = np.empty(0)


class Chain:
    """Each pass runs when it is first needed, and raises `Impossible` if the evidence is."""

    def __init__(self, layout: Layout, data: Floats) -> None:
        self.layout, self._data = layout, data
        self._log_evidence: float | None = None
        self._kept: Floats | None = None
        self._in_logs = False  # whether the quick forward pass has given up

    def _emitted(self, clamps: Sequence[tuple[Places, int]] = ()) -> tuple[float, Floats]:
        layout, messages = self.layout, np.empty(self.layout.length)
        total = _planned(layout.run(layout.kernels.emit, self._data, messages))
        for (stages, strides, size, _, _), state in clamps:
            cells = messages[layout.starts[stages[0]] : layout.starts[stages[0] + 1]]
            cells[np.arange(len(cells)) // strides[0] % size != state] = -math.inf
        return total, messages

    def _work(self) -> Floats:
        return np.empty(3 * self.layout.room)

    def _forward(self, clamps: Sequence[tuple[Places, int]] = ()) -> tuple[float, Floats, bool]:
        """The log of the sum over all paths, the messages, and whether they are logs."""
        layout = self.layout
        if not self._in_logs:
            total, messages = self._emitted(clamps)
            rest = np.exp(messages, out=messages), self._work(), 1.0 if layout.filtering else _SLACK
            total += layout.run(layout.kernels.forward, self._data, *rest)
            if total == total:
                return total, messages, False
            del messages, rest
        total, messages = self._emitted(clamps)
        return total + layout.run(passes.forward, self._data, messages, self._work(), self._work()), messages, True

    def _messages(self) -> Floats:
        if self._kept is None:
            total, messages, self._in_logs = self._forward()
            if total == -math.inf:
                raise Impossible([])
            self._log_evidence, self._kept = total, messages
        return self._kept

    def log_evidence(self) -> float:
        if self._log_evidence is None:
            self._messages()
        assert self._log_evidence is not None
        return self._log_evidence

    @cached_property
    def _chances(self) -> Floats:
        """The probability of each cell of each message. After passes in logs, it is only in proportion to that."""
        layout, chances, self._kept = self.layout, self._messages(), None
        if layout.filtering:
            return np.exp(chances, out=chances) if self._in_logs else chances
        if self._in_logs:
            layout.run(passes.smooth, self._data, chances, _NO_COUNTS, *(self._work() for _ in range(4)))
        else:
            layout.run(layout.kernels.backward, self._data, chances, self._work())
        return chances

    def marginals(self, places: Places) -> Floats:
        """A row of probabilities for each of some elements."""
        chances, (stages, strides, size, first, start) = self._chances, places
        if first is not None and not self._in_logs:
            return chances[start : start + len(stages) * size].reshape(-1, size)
        found, operations = np.zeros(len(stages) * size), 5 * len(stages) * self.layout.widest
        tiering.run(passes.collect, operations, stages, strides, self.layout.starts, chances, found, size)
        return found.reshape(-1, size)

    def log_chance(self, states: Sequence[tuple[Places, int]]) -> float:
        """Of some single elements being in given states."""
        return -self.log_evidence() + self._forward(states)[0]

    @cached_property
    def left_out(self) -> Floats:
        """For each observed row, its log density given all the others."""
        layout, messages, found = self.layout, self._emitted()[1], np.empty(self.layout.rows)
        if layout.run(passes.forward, self._data, messages, self._work(), self._work()) == -math.inf:
            raise Impossible([])
        layout.run(passes.leave_out, self._data, messages, found, self._work(), self._work(), times=4)
        return found

    def best_path(self) -> tuple[Ints, float]:
        """The likeliest cell of each stage, and the log of the weight of that path."""
        layout, path = self.layout, np.empty(self.layout.stages, np.int64)
        total = _planned(layout.run(layout.kernels.viterbi, self._data, np.empty(layout.length), self._work(), path))
        if total == -math.inf:
            raise Impossible([])
        return path, total

    def draw_paths(self, count: int, rng: np.random.Generator) -> Ints:
        messages, paths = self._messages(), np.empty(count * self.layout.stages, np.int64)
        with np.errstate(divide="ignore"):
            logs = messages if self._in_logs else np.log(messages)
        rest = logs, rng.random(len(paths)), paths, self._work(), self._work()
        self.layout.run(passes.trace_back, self._data, *rest, times=count)
        return paths.reshape(count, -1)


def _planned(total: float) -> float:
    if total != total:
        raise Declined("a value is beyond those that were planned for")
    return total


def states_along(paths: Ints, places: Places) -> Positions:
    """The states of some elements on a path, or on each of several."""
    if places.first is not None:
        return paths[..., places.first : places.first + len(places.stages)]
    return np.asarray(paths[..., places.stages] // places.strides % places.size)
