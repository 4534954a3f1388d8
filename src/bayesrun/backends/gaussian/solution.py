"""What the passes find for one set of a system's numbers."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from bayesrun.algebra.emission.memory import aligned
from bayesrun.backends.gaussian.passes import filtering, smoothing
from bayesrun.backends.gaussian.passes.layout import plan_of, state_of
from bayesrun.backends.gaussian.passes.records import VAST
from bayesrun.backends.gaussian.system import System
from bayesrun.errors import Declined, InferenceError, listing
from bayesrun.native.kernels import Floats, Kernel
from bayesrun.native.lanes import WIDTH
from bayesrun.native.tiering import tiering

_NONE = np.empty(0)
_MOST_AT_FIRST = 1 << 23
_MOST_RATIO = 1e8  # beyond this, a small loading on a flat value could pass for the rounding of a large one


class Solution:
    """Each row of `free` numbers gives a row of `log_evidences`, one for each part. All else is about the last row.

    `redundancies` counts the exact observations that earlier ones imply. `repeats` is how many like it are to be made.
    """

    def __init__(self, system: System, numbers: Floats, free: Floats, repeats: int = 1) -> None:
        self._system, self._operations = system, repeats * system.operations
        # Few records are needed if the covariances settle, so room is found as it is wanted.
        room, status = min(system.likely_records, _MOST_AT_FIRST), filtering.FULL
        while status == filtering.FULL:
            system.budget.require(size := system.state + min(room, system.records), "the Kalman filter")
            self._state, logs = aligned(np.empty(size + WIDTH)), np.zeros((len(free), system.width))
            logs[:, : free.shape[1]], room = free, 8 * room
            status = self._run(filtering.forward, len(free), logs.ravel(), system.plan, numbers, self._state)
        self.log_evidences, self.redundancies = logs[:, : system.parts], self._state[system.parts]

    def require_proper(self) -> None:
        """That the evidence determines every flat value."""
        if not (flats := self._system.flats):
            return
        state = state_of(plan_of(self._system.plan), self._state)
        largest = (np.abs(state.numbers[places]).max(axis=(0, 2)) for places in self._system.tables.slopes())
        sizes = np.concatenate([np.ones(1), *largest])
        left_open = state.totals[self._system.parts + 1]
        if np.isnan(left_open) or sizes.max() > _MOST_RATIO * sizes[sizes > 0].min():
            message = "its first observations tell its `Flat()` values apart too faintly for the Kalman filter"
            raise Declined(message, flats[0].span, "use a wide Normal in place of `Flat()`")
        if left_open:
            names = listing(list(dict.fromkeys(f"`{law.name}`" for law in flats)), most=3)
            message = f"the posterior is improper, because the data do not determine all that is `Flat()` in {names}"
            raise InferenceError(message, flats[0].span, "observe more, or use a proper distribution")

    @np.errstate(all="ignore")
    def _run(self, kernel: Kernel[..., int], times: int, *arrays: Any) -> Any:
        return tiering.run(kernel, times * self._operations, *arrays)

    def _found(self, size: int, kernel: Kernel[..., int], *arrays: Floats, times: int = 1) -> Floats:
        self._run(kernel, times, self._system.plan, self._state, *arrays, found := np.empty(size))
        return found

    @cached_property
    def filtered_means(self) -> Floats:
        """NaN for what a flat start has left unknown so far."""
        found = state_of(plan_of(self._system.plan), self._state).filtered[: self._system.held]
        return np.where(np.isinf(self.filtered_variances), np.nan, found)

    @cached_property
    def filtered_variances(self) -> Floats:
        found = self._found(self._system.held, smoothing.project, _NONE)
        return np.where(found > VAST * VAST, np.inf, found) if self._system.flats else found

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
        noises = (rng.standard_normal(self._system.noises) for _ in range(count))
        return np.array([self._found(self._system.held, smoothing.means, own, times=count) for own in noises])
