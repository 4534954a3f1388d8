"""The client's side: send tasks a little ahead of need, and hand back their results in order.

Dask sees only bytes and a few small functions, so a scheduler needs no bayesrun, and a worker with another version
says so before it reads anything. Dask itself repeats the tasks of a worker that is lost.
"""

from __future__ import annotations

import math
import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from hashlib import sha256
from importlib import import_module
from itertools import islice
from typing import Any

from bayesrun.cluster.worker import Order, Reply
from bayesrun.errors import BayesError, ClusterError, LimitError
from bayesrun.limits import Budget
from bayesrun.native.threads import POLL_SECONDS

SECONDS_WITHOUT_WORKERS = 30
_SECONDS_BETWEEN_CHECKS = 1
_PATIENCE = 2  # seconds for every worker to answer a small call


def _remote() -> tuple[Callable[..., Any], ...]:
    """Functions that are defined inside another travel as code, and not by name."""

    def installed() -> str:
        try:
            return f"bayesrun {import_module('bayesrun').__version__}"
        except ImportError:
            return "no bayesrun"

    def perform(wanted: str, order: bytes) -> bytes | str:
        if installed() != wanted:
            return installed()
        from bayesrun.cluster import worker

        return pickle.dumps(worker.perform(pickle.loads(order)), 5)

    def call_off(job: str) -> None:
        from bayesrun.cluster import worker

        worker.call_off(job)

    return installed, perform, call_off


_installed, _perform, _call_off = _remote()


def _check_version(found: str) -> None:
    if found != _installed():
        raise ClusterError(
            f"a worker has {found}, and this is {_installed()}", hint="install the same on every machine"
        )


class Cluster:
    def __init__(self, client: Any) -> None:
        self.client, self._threads, self._checked = client, 0, -math.inf
        self._sent: str | None = None
        for found in self.broadcast(_installed):  # A worker that joins later is checked by its first task.
            _check_version(found)

    def broadcast(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """What a function returns on those of the workers that can be reached."""
        with suppress(OSError, TimeoutError):
            if self.connected:
                return [*self.client.run(function, *arguments, on_error="ignore", callback_timeout=_PATIENCE).values()]
        return []

    @property
    def connected(self) -> bool:
        return bool(self.client.status == "running")

    def await_workers(self, budget: Budget, wanted: int = 1) -> int:
        """How many tasks can run at once, when that is as many as `wanted`."""
        start = time.monotonic()
        while True:
            if not self.connected:
                raise _disconnected()
            if self._threads >= wanted and time.monotonic() - self._checked < _SECONDS_BETWEEN_CHECKS:
                return self._threads
            try:
                self._threads = sum(self.client.nthreads(callback_timeout=SECONDS_WITHOUT_WORKERS).values())
            except (OSError, TimeoutError):
                raise _disconnected() from None
            self._checked = time.monotonic()
            if self._threads < wanted:
                if budget.expired:
                    raise LimitError("the time ran out while waiting for workers", hint="raise --max-time")
                if self._checked - start > SECONDS_WITHOUT_WORKERS:
                    hint = f"start one with `dask worker {self.client.scheduler.address}`"
                    raise ClusterError(f"no worker has joined the cluster in {SECONDS_WITHOUT_WORKERS} s", hint=hint)
                budget.report("Waiting for workers", self._threads, None)
                time.sleep(POLL_SECONDS)

    def spread(
        self,
        work: Callable[..., Any],
        shared: Any,
        items: Iterable[Any],
        budget: Budget,
        report: Callable[[int], None] | None,
    ) -> Generator[Any, None, None]:
        """As `native.tasks.spread`."""
        job, packed, items = _Job(self, budget), pickle.dumps(shared, 5), iter(items)
        digest, counted = sha256(packed).hexdigest(), 0
        # What is new goes with the first tasks. A worker that still lacks it says so.
        to_bring, self._sent = self.await_workers(budget) * (digest != self._sent), digest
        try:
            while True:
                for item in islice(items, max(0, 2 * self.await_workers(budget) + 1 - len(job.pending))):
                    order = Order(job.name, work, item, budget.memory, 0, digest, packed if to_bring > 0 else None)
                    job.pending.append(job.submit(order))
                    to_bring -= 1
                if not job.pending:
                    return
                while (reply := job.oldest()).outcome == "lacking":
                    job.pending[0] = job.submit(job.pending[0][0]._replace(shared=packed))
                if reply.outcome == "raised":
                    raise reply.value
                job.pending.popleft()
                counted += reply.done
                if report:
                    report(counted)
                yield reply.value
        finally:
            job.abandon()


class _Job:
    def __init__(self, cluster: Cluster, budget: Budget) -> None:
        self.cluster, self.budget, self.name = cluster, budget, os.urandom(8).hex()
        self.pending: deque[tuple[Order, Any]] = deque()
        self._stopped = False

    def submit(self, order: Order) -> tuple[Order, Any]:
        import dask

        packed = pickle.dumps(order._replace(seconds=self.budget.deadline - time.monotonic()), 5)
        if not self.cluster.connected:
            raise _disconnected()
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            key = f"bayesrun-{os.urandom(16).hex()}"
            return order, self.cluster.client.submit(_perform, _installed(), packed, key=key)

    def oldest(self) -> Reply:
        from distributed import KilledWorker

        future, ended = self.pending[0][1], threading.Event()
        future.add_done_callback(lambda _: ended.set())
        while not ended.wait(POLL_SECONDS):
            if self.budget.expired:
                self._stop()
            self.cluster.await_workers(self.budget)
        try:
            found = future.result()
        except KilledWorker:
            hint = "they may have run out of memory: lower --max-memory, or give them more"
            raise ClusterError("each worker that took one of the tasks was lost", hint=hint) from None
        except Exception as error:
            if not self.cluster.connected:
                raise _disconnected() from None
            hint = "the workers need the same versions of Python, bayesrun and its libraries as this machine"
            raise ClusterError(f"a task failed on the cluster: {error!r}", hint=hint) from error
        if isinstance(found, str):
            _check_version(found)
        reply: Reply = pickle.loads(found)
        return reply

    def abandon(self) -> None:
        if self.pending:
            self._stop()
        while self.pending:
            self.pending.pop()[1].release()

    def _stop(self) -> None:
        """Tasks that are running return with what they have, and so do those that have yet to start."""
        if not self._stopped:
            self._stopped = True
            self.cluster.broadcast(_call_off, self.name)


def _disconnected() -> BayesError:
    return ClusterError("the connection to the Dask scheduler is lost")
