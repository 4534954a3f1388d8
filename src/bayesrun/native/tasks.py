"""Work that can be done anywhere: the same tasks run on this machine's threads or on a cluster."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, TypeVar

import numpy as np

from bayesrun.limits import Budget
from bayesrun.native.kernels import Ints
from bayesrun.native.threads import in_order, stop_flag

S = TypeVar("S")
Item = TypeVar("Item")
T = TypeVar("T")


class Watch(NamedTuple):
    """A task should end soon after `stop[0]` is set, which makes its `budget` expire. It may count in `done[0]`."""

    stop: Ints
    done: Ints
    budget: Budget

    def over(self, work: Callable[[S, Item, Watch], T], shared: S, item: Item) -> T:
        with self.budget.in_force(), np.errstate(all="ignore"):
            return work(shared, item, self)


def new_watch(stop: Ints, memory: int, threads: int, deadline: float) -> Watch:
    return Watch(stop, _counter(), Budget(memory, threads, deadline, called_off=stop.any))


def _counter() -> Ints:
    return np.zeros(16, np.int64)  # with a few cache lines to itself


def spread(
    work: Callable[[S, Item, Watch], T],
    shared: S,
    items: Iterable[Item],
    budget: Budget,
    report: Callable[[int], None] | None = None,
    *,
    brief: bool = False,
) -> Generator[T, None, None]:
    """`work(shared, item, watch)` for each item, in order. Items are taken only a little ahead of their results.

    `work` is a function of a module, and changes neither argument: where a worker is lost, it is done again. `shared`
    goes to each worker once. `report` is told the sum of what the tasks have counted. `brief` tasks are not worth
    handing over, and run on the calling thread.
    """
    if brief:
        return (work(shared, item, Watch(np.array([int(budget.expired)]), _counter(), budget)) for item in items)
    if budget.cluster is not None:
        return budget.cluster.spread(work, shared, items, budget, report)
    return _on_threads(work, shared, iter(items), budget, report)


def _on_threads(
    work: Callable[[S, Item, Watch], T],
    shared: S,
    items: Iterator[Item],
    budget: Budget,
    report: Callable[[int], None] | None,
) -> Generator[T, None, None]:
    stop = stop_flag()
    first = list(islice(items, budget.threads))
    threads = budget.threads // max(len(first), 1)
    counters: deque[Ints] = deque()
    finished = 0

    def tasks() -> Iterator[Callable[[], T]]:
        for item in chain(first, items):
            watch = new_watch(stop, budget.memory, threads, budget.deadline)
            counters.append(watch.done)
            yield partial(watch.over, work, shared, item)

    def poll() -> None:
        if report:
            report(finished + sum(int(counter[0]) for counter in counters))

    for result in in_order(tasks(), budget.threads + 1, budget, stop, poll):
        finished += int(counters.popleft()[0])
        yield result
