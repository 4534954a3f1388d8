"""A stretch of one chain, as a task that any thread or process can run."""

from __future__ import annotations

import time
from typing import NamedTuple, Protocol

import numpy as np

from bayesrun.backends.sampling.nuts.metric import Metric
from bayesrun.backends.sampling.nuts.trajectory import SLOTS, STATISTICS, Chain, Manner, advance, slot_size
from bayesrun.native.kernels import Floats, Ints, Words
from bayesrun.native.tasks import Watch


class Target(Protocol):
    """A log density: `address` is that of `double f(double *position, double *gradient, void *context)`."""

    @property
    def dimension(self) -> int: ...

    @property
    def address(self) -> int: ...

    def context(self) -> Ints:
        """Memory for one thread's calls, which receive its address."""


class Leg(NamedTuple):
    position: Floats
    random: Words
    step: float
    metric: Metric
    manner: Manner
    length: int
    hops: Ints


class Run(NamedTuple):
    """Where a leg ended, and a row for each of its draws. Gradients are kept only while the step is tuned."""

    position: Floats
    random: Words
    step: float
    positions: Floats
    gradients: Floats
    records: Floats
    seconds: float


def run_leg(target: Target, leg: Leg, watch: Watch) -> Run:
    size, manner, context = target.dimension, leg.manner, target.context()
    positions, records = np.empty((leg.length, size)), np.zeros((leg.length, len(STATISTICS)))
    gradients = np.empty((leg.length if manner.acceptance else 0, size))
    # What different threads write is kept a few cache lines apart.
    slots, random = np.zeros(SLOTS * slot_size(size)), np.zeros(32, np.uint64)[14:18]
    slots[:size], random[:] = leg.position, leg.random
    chain = Chain(target.address, context.ctypes.data, leg.metric, manner, leg.hops, slots, random, watch.stop)
    start = time.perf_counter()
    step = advance(chain, leg.step, watch.done, positions.ravel(), gradients.ravel(), records.ravel())
    seconds, done = time.perf_counter() - start, int(watch.done[0])
    return Run(slots[:size].copy(), random, step, positions[:done], gradients[:done], records[:done], seconds)
