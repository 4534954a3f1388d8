"""What every method hands back, and the standards that a sampled answer has to meet."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from bayesrun.errors import WithheldError
from bayesrun.limits import Budget
from bayesrun.native.kernels import Floats, Ints, Ints32
from bayesrun.native.threads import run_tasks, stop_flag

T = TypeVar("T")

# When the number of draws is given, the errors may be large, but they must still be believable.
BASIC_EFFECTIVE = 25
BASIC_RHAT = 1.05
_WORK_FOR_THREADS = 5e6


class Outcome(NamedTuple):
    """`values` are the entries of all the tables, end to end, or None if there is not even a doubtful answer.

    `doubt` says which check failed, and `work` is a guess at the nanoseconds that it would take to pass.
    """

    values: Floats | None
    errors: Floats | None = None
    log_z: float | None = None
    log_z_error: float | None = None
    draws: int | None = None
    notes: tuple[str, ...] = ()
    doubt: str | None = None
    work: float = math.inf


class Sampler(ABC):
    method: str

    @abstractmethod
    def estimate(self, patience: float) -> Outcome:
        """Sample until the checks pass, time runs out or the work needed exceeds `patience`. A later call goes on."""

    @abstractmethod
    def draw(self, targets: Sequence[int], out: Ints32) -> None:
        """Fill `out`, a row for each target, with equally weighted draws. Weights or chains need `estimate` first."""


def unseen_variance(share: float) -> float:
    """What is never drawn need not be impossible: two standard errors reach Wilson's bound, about 4 draws' `share`."""
    return (2 * share) ** 2


def out_of_time(done: int, count: int) -> WithheldError:
    return WithheldError(f"time ran out after {done:,} of {count:,} draws", hint="ask for fewer, or raise --max-time")


def in_parallel(
    task: Callable[[int, Ints], T], count: int, work: float, budget: Budget, poll: Callable[[], None]
) -> list[T]:
    """`task(number, stop)` for each number, on threads unless `work` nanoseconds are too few to pay for them."""
    stop = stop_flag()
    if work < _WORK_FOR_THREADS:
        return [task(number, stop) for number in range(count)]
    return run_tasks([partial(task, number, stop) for number in range(count)], budget, stop, poll)
