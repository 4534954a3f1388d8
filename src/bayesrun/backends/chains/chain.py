"""The passes over a chain, for one set of observed values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from bayesrun.algebra.graph import Positions
from bayesrun.backends.chains import passes, quick
from bayesrun.backends.chains.layout import Extent, Layout, Places
from bayesrun.backends.chains.runs import FLOOR, NEGLIGIBLE
from bayesrun.backends.chains.stages import up_to
from bayesrun.errors import Declined, Impossible
from bayesrun.model.series import LONG
from bayesrun.native.kernels import Floats, Ints, Ints32, Kernel
from bayesrun.native.tiering import tiering

Clamps: TypeAlias = Sequence[tuple[Places, int]]  # single elements, each held in a state
_SLACK = 1e20
_NO_COUNTS = np.empty(0)


class Chain:
    """Each pass runs when it is first needed, and raises `Impossible` if the evidence is.

    The passes go as far as the `extent`. What they find has room for the whole layout, with zeros for the rest.
    """

    def __init__(self, layout: Layout, data: Floats, extent: Extent) -> None:
        self.layout, self.extent, self._data = layout, extent, data
        self._room = np.empty if extent.stages == layout.whole.stages else np.zeros
        self._log_evidence: float | None = None

    def _quick(self, kernel: Kernel[..., Any], messages: Floats, *rest: Any) -> Any:
        layout, (stages, rows, cells, _) = self.layout, self.extent
        return layout.bound(kernel)(layout.operations, self._data, stages, rows, messages[:cells], *rest)

    def _run(self, kernel: Kernel[..., Any], messages: Floats, *rest: Any, times: int = 1) -> Any:
        layout, (stages, rows, cells, _) = self.layout, self.extent
        plan = up_to(layout.plan, self._data, stages, rows)
        return tiering.run(kernel, times * layout.operations, plan, messages[:cells], *rest)

    def _work(self) -> Floats:
        return np.empty(3 * self.layout.room)

    def _emitted(self, clamps: Clamps = ()) -> tuple[float, Floats]:
        layout, messages = self.layout, self._room(self.layout.whole.cells)
        total = _planned(self._quick(quick.emit, messages))
        for places, state in clamps:
            cells = messages[layout.starts[places.stages[0]] : layout.starts[places.stages[0] + 1]]
            cells[np.arange(len(cells)) // _strides(places)[0] % places.size != state] = -math.inf
        return total, messages

    def _in_numbers(self, clamps: Clamps = (), floor: float = FLOOR) -> tuple[float, Floats, bool]:
        """The log of the sum over all paths or NaN, the messages, and whether the floor may have mattered."""
        (total, messages), work = self._emitted(clamps), self._work()
        used = messages[: self.extent.cells]
        total += self._quick(
            quick.forward, np.exp(used, out=used), work, 1.0 if self.layout.filtering else _SLACK, floor
        )
        return total, messages, bool(work[0])

    def _in_logs(self, clamps: Clamps = ()) -> tuple[float, Floats]:
        total, messages = self._emitted(clamps)
        return _planned(total + self._run(passes.forward, messages, self._work(), self._work())), messages

    def _forward(self, clamps: Clamps = ()) -> tuple[float, Floats, bool]:
        """The log of the sum over all paths, the messages, and whether they are logs."""
        total, messages, doubtful = self._in_numbers(clamps)
        if doubtful and total == total:  # The floor is harmless if one that is far higher changes little.
            higher, others, _ = self._in_numbers(clamps, FLOOR / NEGLIGIBLE)
            doubtful = not higher - total < 1e-3 or (self.layout.filtering and abs(others - messages).max() > 1e-3)
        return (*self._in_logs(clamps), True) if doubtful or total != total else (total, messages, False)

    def log_evidence(self) -> float:
        if self._log_evidence is None:
            self._log_evidence = _possible(self._forward()[0])
        return self._log_evidence

    @cached_property
    def _chances(self) -> Floats | None:
        """The probability of each cell of each message, or 0 if that is negligible. None if it takes logs to find."""
        if self.layout.filtering:
            _, chances, in_logs = self._forward()
            return None if in_logs else np.multiply(chances, chances > NEGLIGIBLE, out=chances)
        total, chances, _ = self._in_numbers()
        if total != total or not self._quick(quick.backward, chances, self._work()) < NEGLIGIBLE:
            return None
        self._log_evidence = total
        return chances

    @cached_property
    def _weights(self) -> Floats:
        """In proportion to those probabilities, by the passes in logs."""
        total, weights = self._in_logs()
        self._log_evidence = _possible(total)
        if self.layout.filtering:
            return np.exp(weights, out=weights)
        self._run(passes.smooth, weights, _NO_COUNTS, *(self._work() for _ in range(4)))
        return weights

    def marginals(self, places: Places) -> Floats:
        """A row of probabilities for each of some elements. For a few, negligible ones are found in logs."""
        if (chances := self._chances) is not None:
            if places.first is None:
                found = self._collected(places, chances)
            else:
                found = chances[places.start : places.start + len(places.stages) * places.size].reshape(-1, places.size)
            if len(found) > LONG or found.all():
                return found
        return self._collected(places, self._weights)

    def _collected(self, places: Places, weights: Floats) -> Floats:
        layout, stages, strides, size = self.layout, places.stages, _strides(places), places.size
        found, used = np.zeros(len(stages) * size), weights[: self.extent.cells]
        tiering.run(passes.collect, 5 * len(stages) * layout.widest, stages, strides, layout.starts, used, found, size)
        return found.reshape(-1, size)

    def log_chance(self, clamps: Clamps) -> float:
        return -self.log_evidence() + self._forward(clamps)[0]

    @cached_property
    def left_out(self) -> Floats:
        """For each observed row, its log density given all the others."""
        (total, messages), found = self._in_logs(), np.empty(self.extent.rows)
        _possible(total)
        self._run(passes.leave_out, messages, found, self._work(), self._work(), times=4)
        return found

    def best_path(self) -> tuple[Ints, float]:
        """The likeliest cell of each stage, and the log of the weight of that path."""
        path = self._room(self.layout.whole.stages, np.int64)
        return path, _possible(_planned(self._quick(quick.viterbi, np.empty(self.extent.cells), self._work(), path)))

    @cached_property
    def _logs(self) -> Floats:
        total, messages, in_logs = self._forward()
        _possible(total)
        return messages if in_logs else np.log(messages)

    def draw_paths(self, count: int, rng: np.random.Generator) -> Ints:
        paths = np.empty(count * self.extent.stages, np.int64)
        self._run(passes.trace_back, self._logs, rng.random(len(paths)), paths, self._work(), self._work(), times=count)
        return paths.reshape(count, -1)


def _strides(places: Places) -> Ints32:
    return np.ones_like(places.stages) if places.strides is None else places.strides


def _possible(total: float) -> float:
    if total <= -1e300:
        raise Impossible([])
    return total


def _planned(total: float) -> float:
    if total != total:
        raise Declined("a value is beyond those that were planned for")
    return total


def states_along(paths: Ints, places: Places) -> Positions:
    """The states of some elements on a path, or on each of several."""
    if places.first is not None:
        return paths[..., places.first : places.first + len(places.stages)]
    return np.asarray(paths[..., places.stages] // _strides(places) % places.size)
