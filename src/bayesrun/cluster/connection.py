"""From what the user names, to a cluster that has workers. A connection is kept for as long as the process lasts."""

from __future__ import annotations

import gc
import logging
import threading
import warnings
from typing import Any

from bayesrun.cluster.dispatch import SECONDS_WITHOUT_WORKERS, Cluster
from bayesrun.errors import ClusterError
from bayesrun.limits import Budget

_SECONDS_TO_CONNECT = 3
_clusters: dict[Any, Cluster] = {}
_locals: dict[int, Any] = {}
_lock = threading.Lock()


def with_cluster(budget: Budget, cluster: Any) -> Budget:
    """`cluster` is a scheduler's address, "local" (a worker for each of the budget's threads) or a Client."""
    try:
        from distributed import Client
    except ImportError:
        raise ClusterError("a cluster needs Dask: pip install 'bayesrun[cluster]'") from None
    if not (isinstance(cluster, Client) or (isinstance(cluster, str) and cluster.strip())):
        raise ClusterError(f"{cluster!r} is not a cluster", hint='give an address, "local" or a Dask `Client`')
    with _lock:
        if isinstance(cluster, str):
            logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)
        for lost in [key for key, own in _clusters.items() if not own.connected]:
            del _clusters[lost]
        is_local = cluster == "local"
        key = _local(budget.threads) if is_local else cluster
        if key not in _clusters:
            seconds = SECONDS_WITHOUT_WORKERS if is_local else _SECONDS_TO_CONNECT
            _clusters[key] = Cluster(_client(key, seconds) if isinstance(key, str) else key)
        found = _clusters[key]
    found.await_workers(budget, budget.threads if is_local else 1)
    return budget._replace(cluster=found)


def _local(count: int) -> str:
    from bayesrun.cluster.local import LocalCluster

    if count not in _locals:
        _locals[count] = LocalCluster(count)
    _locals[count].revive()
    return str(_locals[count].address)


def _client(address: str, seconds: float) -> Any:
    from distributed import Client

    gc.collect()  # Dask deadlocks if a dead client is collected while another one starts.
    try:
        with warnings.catch_warnings(action="ignore"):  # of versions that differ, which the tasks check
            return Client(address, timeout=seconds, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, TimeoutError):
        raise ClusterError(f"no Dask scheduler answers at `{address}`") from None
    except (ValueError, TypeError, AssertionError, RuntimeError):
        raise ClusterError(f"`{address}` is not `local` or an address such as tcp://HOST:8786") from None
