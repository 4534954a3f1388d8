"""From what the user names, to a cluster that has workers. A connection is kept for as long as the process lasts."""

from __future__ import annotations

import logging
import threading
import warnings
from typing import Any

from bayesrun.cluster.dispatch import Cluster
from bayesrun.errors import ClusterError
from bayesrun.limits import Budget

_SECONDS_TO_CONNECT = 3
_clusters: dict[str, Cluster] = {}
_locals: dict[int, Any] = {}
_lock = threading.Lock()


def with_cluster(budget: Budget, cluster: Any) -> Budget:
    """`cluster` is a scheduler's address, "local" (a worker for each of the budget's threads) or a Client."""
    try:
        from distributed import Client
    except ImportError:
        raise ClusterError("a cluster needs Dask: pip install 'bayesrun[cluster]'") from None
    if isinstance(cluster, Client):
        return budget._replace(cluster=Cluster(cluster))
    if not isinstance(cluster, str) or not cluster.strip():
        raise ClusterError(f"{cluster!r} is not a cluster", hint='give an address, "local" or a Dask `Client`')
    with _lock:
        logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)
        address = _local(budget.threads) if cluster == "local" else cluster
        if address not in _clusters or not _clusters[address].connected:
            _clusters[address] = Cluster(_client(address))
    _clusters[address].await_workers(budget, budget.threads if cluster == "local" else 1)
    return budget._replace(cluster=_clusters[address])


def _local(count: int) -> str:
    from bayesrun.cluster.local import LocalCluster

    if count not in _locals:
        _locals[count] = LocalCluster(count)
    _locals[count].revive()
    return str(_locals[count].address)


def _client(address: str) -> Any:
    from distributed import Client

    try:
        with warnings.catch_warnings(action="ignore"):  # of versions that differ, which the tasks check
            return Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, TimeoutError):
        raise ClusterError(f"no Dask scheduler answers at `{address}`") from None
    except (ValueError, TypeError, AssertionError, RuntimeError):
        raise ClusterError(f"`{address}` is not `local` or an address such as tcp://HOST:8786") from None
