"""The workers' side: do one task, and keep what the tasks of a job share."""

from __future__ import annotations

import pickle
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from bayesrun.errors import BayesError
from bayesrun.native.kernels import Ints
from bayesrun.native.tasks import new_watch
from bayesrun.native.threads import stop_flag
from bayesrun.native.tiering import tiering

_MOST_SHARED, _MOST_FLAGS = 3, 1000
_shared: OrderedDict[str, Any] = OrderedDict()
_flags: OrderedDict[str, Ints] = OrderedDict()
_shared_lock, _flags_lock = threading.Lock(), threading.Lock()


class Order(NamedTuple):
    """One task of a `job`. What its tasks share is known by a `digest`, and is sent only where it may be lacking."""

    job: str
    work: Callable[..., Any]
    item: Any
    memory: int
    seconds: float
    digest: str
    shared: bytes | None


class Reply(NamedTuple):
    outcome: Literal["done", "raised", "lacking"]
    value: Any = None
    done: int = 0


def perform(order: Order) -> Reply:
    tiering.anticipate(60)  # a worker lasts, so machine code always pays
    watch = new_watch(_flag(order.job), order.memory, 1, time.monotonic() + order.seconds)
    try:
        with _shared_lock:
            if order.digest not in _shared:
                if order.shared is None:
                    return Reply("lacking")
                _shared[order.digest] = pickle.loads(order.shared)
            shared = _recent(_shared, order.digest, _MOST_SHARED)
        return Reply("done", watch.over(order.work, shared, order.item), int(watch.done[0]))
    except BayesError as fault:
        return Reply("raised", fault)


def call_off(job: str) -> None:
    _flag(job)[0] = 1


def _flag(job: str) -> Ints:
    with _flags_lock:
        _flags.setdefault(job, stop_flag())
        flag: Ints = _recent(_flags, job, _MOST_FLAGS)
        return flag


def _recent(kept: OrderedDict[str, Any], key: str, most: int) -> Any:
    kept.move_to_end(key)
    if len(kept) > most:
        kept.popitem(last=False)
    return kept[key]
