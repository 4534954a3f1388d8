"""What one run may spend, and how long work reports back."""

from __future__ import annotations

import gc
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from bayesrun.errors import LimitError, Span

if TYPE_CHECKING:
    from bayesrun.cluster.dispatch import Cluster

_SECONDS_TO_STOP = 2


def available_memory() -> int:
    """Bytes that this process could still use: what the system has to spare, within any container's or ulimit's."""
    try:
        with open("/proc/meminfo") as report:
            spare = next(int(line.split()[1]) * 1024 for line in report if line.startswith("MemAvailable"))
    except (OSError, StopIteration):
        spare = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 8 << 30
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as report:
        spare = min(spare, int(report.read()))
    with suppress(OSError), open("/proc/self/limits") as report:
        caps = [line.split()[-3] for line in report if line.startswith(("Max address space", "Max data size"))]
        spare = min([spare, *(int(cap) for cap in caps if cap.isdigit())])
    return spare


def available_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def bytes_text(count: float) -> str:
    if count >= 1e18:
        return f"about 10^{math.floor(math.log10(min(count, 1e308)))} bytes"
    power = min(int(math.log(max(count, 1), 1024)), 5)
    return f"{count / 1024**power:.3g} {['bytes', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}"


def memory_size(size: int | str) -> int:
    """Bytes, from a number or from text such as `4G` or `500 MB`."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([KMGT]?)I?B?", str(size).strip().upper())
    if found is None or not float(found[1]):
        raise LimitError(f"`{size}` is not an amount of memory", hint="write it like 500M or 4G")
    return int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " "))


@contextmanager
def collector_paused() -> Iterator[None]:
    """For making many objects that last: searching them for cycles as they come could double the time."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C ends the block with KeyboardInterrupt, even where a library drops that or turns it into another error."""
    import signal
    import threading

    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield
        return
    reminders: list[threading.Timer] = []

    def pressed(*_: object) -> None:
        reminders.append(threading.Timer(_SECONDS_TO_STOP, signal.raise_signal, [signal.SIGINT]))
        reminders[-1].start()
        raise KeyboardInterrupt

    hook, sys.unraisablehook = sys.unraisablehook, lambda dropped: None if reminders else hook(dropped)
    signal.signal(signal.SIGINT, pressed)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = hook
        for reminder in reminders:
            reminder.cancel()
        if reminders:
            raise KeyboardInterrupt


class Budget(NamedTuple):
    """`deadline` is on the clock of `time.monotonic`. `progress` is told a task's name, what is done and the total."""

    memory: int = available_memory() // 2
    threads: int = available_threads()
    deadline: float = math.inf
    progress: Callable[[str, int, int | None], None] | None = None
    cluster: Cluster | None = None  # where `spread` sends its tasks, in place of threads
    called_off: Callable[[], Any] = bool  # true once the task that this is for is no longer wanted

    @property
    def expired(self) -> bool:
        return time.monotonic() > self.deadline or bool(self.called_off())

    def limited(self, threads: int | None, seconds: float | None) -> Budget:
        """With so many threads, and a deadline so many seconds from now, where those are given."""
        if threads is not None and not (isinstance(threads, int) and threads >= 1):
            raise LimitError(f"the number of threads cannot be {threads!r}", hint="give a whole number, 1 or more")
        if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
            raise LimitError(f"the time limit cannot be {seconds!r}", hint="give a positive number of seconds")
        deadline = self.deadline if seconds is None else time.monotonic() + seconds
        return self._replace(threads=threads or self.threads, deadline=deadline)

    def report(self, task: str, done: int, total: int | None) -> None:
        if self.progress:
            self.progress(task, done, total)

    def require(self, numbers: float, what: str, span: Span | None = None, hint: str | None = None) -> None:
        """Refuse to go on if `what`, which holds so many numbers, would not fit in memory."""
        if 8 * numbers > self.memory:
            raise LimitError(
                f"{what} would take {bytes_text(8 * numbers)} of memory, and the limit is {bytes_text(self.memory)}",
                span,
                hint or "make it smaller, or raise the limit with --max-memory",
            )

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Make this the budget of code that is handed none, and turn running out of memory into a fault."""
        outer = _current.set(self)
        try:
            yield
        except MemoryError:
            hint = "make the model or its data smaller, or lower --max-memory so that the planner knows"
            raise LimitError("there is not enough memory for this", hint=hint) from None
        finally:
            _current.reset(outer)


_current = ContextVar("budget", default=Budget())  # noqa: B039
current_budget = _current.get
