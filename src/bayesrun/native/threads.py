"""Tasks on worker threads, while the calling thread watches for Ctrl-C and the deadline and reports progress."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache as once
from functools import partial
from itertools import chain, islice
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import numpy as np

from bayesrun.limits import Budget
from bayesrun.native.kernels import Ints

T = TypeVar("T")
POLL_SECONDS = 0.05
_blas_lock = threading.Lock()
_room, _taken = threading.Condition(), list[float]()


def stop_flag() -> Ints:
    return np.zeros(1, dtype=np.int64)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS off its own threads, which would go on spinning afterwards and take processors from ours."""
    with _blas_lock, _blas().limit(limits=1):
        yield


@once
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def room_for(size: float, budget: Budget) -> Iterator[None]:
    """Wait until so many bytes fit in the budget beside those that other threads have room for."""
    with _room:
        _room.wait_for(lambda: not _taken or sum(_taken) + size <= budget.memory)
        _taken.append(size)
    try:
        yield
    finally:
        with _room:
            _taken.remove(size)
            _room.notify_all()


class _Job(Generic[T]):
    result: T

    def __init__(self, task: Callable[[], T]) -> None:
        self.task, self.unfinished = task, threading.Lock()
        self.failure: BaseException | None = None
        self.unfinished.acquire()

    def run(self) -> None:
        try:
            self.result = self.task()
        except BaseException as failure:
            self.failure = failure
        self.unfinished.release()


def in_order(
    tasks: Iterable[Callable[[], T]], ahead: int, budget: Budget, stop: Ints, poll: Callable[[], None] | None = None
) -> Generator[T, None, None]:
    """The results of `tasks`, of which at most `ahead` are begun before their turn. A task that raises does so in turn.

    `stop` is set at the deadline, and then each task still runs and returns what it has. It is also set if the
    results are given up, as on Ctrl-C, which goes on once the workers have ended. `poll` is called from time to time.
    """
    waiting: SimpleQueue[_Job[T] | None] = SimpleQueue()
    jobs: deque[_Job[T]] = deque()
    workers: list[threading.Thread] = []

    def work() -> None:
        while (job := waiting.get()) and jobs:
            job.run()

    def oldest() -> T:
        while not jobs[0].unfinished.acquire(timeout=POLL_SECONDS):
            stop[0] |= budget.expired
            if poll:
                poll()
        if jobs[0].failure:
            raise jobs[0].failure
        return jobs.popleft().result

    try:
        first = list(islice(tasks := iter(tasks), max(budget.threads, 1)))
        for _ in first:  # all before any has work, or each would wait for the one before to let go of the interpreter
            workers.append(threading.Thread(target=work, daemon=True))
            workers[-1].start()
        for task in chain(first, tasks):
            stop[0] |= budget.expired
            jobs.append(_Job(task))
            waiting.put(jobs[-1])
            if len(jobs) > ahead:
                yield oldest()
        while jobs:
            yield oldest()
    finally:
        stop[0] |= bool(jobs)
        jobs.clear()
        for _ in workers:
            waiting.put(None)
        for worker in filter(threading.Thread.is_alive, workers):
            worker.join()


def run_tasks(
    tasks: Sequence[Callable[[], T]], budget: Budget, stop: Ints, poll: Callable[[], None] | None = None
) -> list[T]:
    """As `in_order`, for tasks that share memory and stand or fall together: the first to raise sets `stop`."""
    failures: list[Exception] = []

    def guarded(task: Callable[[], T]) -> T:
        try:
            return task()
        except Exception as failure:
            failures.append(failure)
            stop[0] = 1
            raise failures[0] from None

    return list(in_order([partial(guarded, task) for task in tasks], len(tasks), budget, stop, poll))
