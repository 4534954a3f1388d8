"""What the passes find for one set of a system's numbers."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from bayesrun.algebra.emission.memory import aligned
from bayesrun.backends.gaussian.passes import filtering, smoothing
from bayesrun.backends.gaussian.passes.layout import plan_of, state_of
from bayesrun.backends.gaussian.system import System
from bayesrun.native.kernels import Floats, Kernel
from bayesrun.native.lanes import WIDTH
from bayesrun.native.tiering import tiering

_NONE = np.empty(0)
_MOST_AT_FIRST = 1 << 23


class Solution:
    """`redundancies` counts the exact observations that earlier ones imply. Each part has a log evidence."""

    def __init__(self, system: System, numbers: Floats, repeats: int = 1) -> None:
        """`repeats` is how many like it are to be made."""
        self._system, self._operations = system, repeats * system.operations
        # Few records are needed if the covariances settle, so room is found as it is wanted.
        room, self._state = min(system.likely_records, _MOST_AT_FIRST), aligned(np.empty(system.state + WIDTH))
        while True:
            system.budget.require(min(room, system.records), "the Kalman filter")
            self._records = aligned(np.empty(min(room, system.records) + WIDTH))
            if self._run(filtering.forward, numbers) != filtering.FULL:
                break
            room *= 8
        self.log_evidences, self.redundancies = self._state[: system.parts], self._state[system.parts]

    @np.errstate(all="ignore")
    def _run(self, kernel: Kernel[..., int], *arrays: Floats, times: int = 1) -> Any:
        return tiering.run(kernel, times * self._operations, self._system.plan, self._state, self._records, *arrays)

    def _found(self, size: int, kernel: Kernel[..., int], *arrays: Floats) -> Floats:
        self._run(kernel, *arrays, found := np.empty(size))
        return found

    @property
    def filtered_means(self) -> Floats:
        return state_of(plan_of(self._system.plan), self._state).filtered[: self._system.held]

    @cached_property
    def filtered_variances(self) -> Floats:
        return self._found(self._system.held, smoothing.project, _NONE)

    @cached_property
    def means(self) -> Floats:
        return self._found(self._system.held, smoothing.means, _NONE)

    @cached_property
    def variances(self) -> Floats:
        return self._found(self._system.held, smoothing.variances)

    def loadings(self, weights: Floats) -> Floats:
        """Of a weighted sum, on independent standard noise. The covariance of two sums is the product of theirs."""
        return self._found(self._system.noises, smoothing.project, weights)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        draws = np.empty((count, self._system.held))
        for own in draws:
            self._run(smoothing.means, rng.standard_normal(self._system.noises), own, times=count)
        return draws
