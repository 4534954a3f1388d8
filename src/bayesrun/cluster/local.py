"""The `local` cluster: a scheduler in this process, and workers that end with it. All listen on loopback only.

Dask's own way of starting workers would run the user's script again in each, and let Ctrl-C reach them.
"""

from __future__ import annotations

import asyncio
import atexit
import logging
import os
import subprocess
import sys
import tempfile
from typing import Any

import distributed

_LOOPBACK: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


class LocalCluster:
    def __init__(self, count: int) -> None:
        own: Any = distributed.LocalCluster(  # type: ignore[no-untyped-call]
            n_workers=0, silence_logs=logging.CRITICAL, scheduler_kwargs={"dashboard": False}, **_LOOPBACK
        )
        own.loop.add_callback(own.scheduler.http_server.stop)
        self._scheduler, self.address = own, str(own.scheduler_address)
        self._folder = tempfile.TemporaryDirectory(prefix="bayesrun-", ignore_cleanup_errors=True)
        self._workers = [self._start() for _ in range(count)]
        atexit.register(self.close)

    def _start(self) -> subprocess.Popen[bytes]:
        paths = os.pathsep.join(filter(None, sys.path))
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self.address, self._folder.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": paths},
            start_new_session=True,
        )

    def revive(self) -> None:
        """Replace any worker that has ended."""
        self._workers = [worker if worker.poll() is None else self._start() for worker in self._workers]

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
            worker.communicate()
        self._folder.cleanup()


async def _serve(address: str, folder: str) -> None:
    async with distributed.Worker(address, nthreads=1, memory_limit=0, local_directory=folder, **_LOOPBACK) as worker:
        worker.http_server.stop()
        await asyncio.to_thread(sys.stdin.read)  # which ends when the parent does, however that happens
        os._exit(0)


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
