"""How a query is to be answered, from its `with`, a keyword in Python or an option of the command."""

from __future__ import annotations

from typing import Any

from bayesrun.errors import ModelError, did_you_mean, listing
from bayesrun.limits import Budget, memory_size
from bayesrun.posteriors.base import METHODS, Settings

_OPTIONS = ("method", "draws", "seed")


def checked_option(name: str, value: Any) -> Any:
    if name not in _OPTIONS:
        raise ModelError(
            f"there is no option `{name}`", hint=did_you_mean(name, _OPTIONS) or f"the options are {listing(_OPTIONS)}"
        )
    if name == "method":
        if value not in METHODS:
            hint = did_you_mean(str(value), METHODS) or f"the methods are {listing(METHODS, most=20)}"
            raise ModelError(f"there is no method `{value}`", hint=hint)
        return value
    least = 100 if name == "draws" else 0
    if isinstance(value, str | bool) or not hasattr(value, "__float__") or not least <= value < 2**63 or value % 1:
        raise ModelError(f"`{name}` must be a whole number, {least} or more", hint=f"as in `{name} = 10000`")
    return int(value)


def budget_of(max_memory: int | str | None) -> Budget:
    return Budget() if max_memory is None else Budget(memory_size(max_memory))


def on_cluster(budget: Budget, cluster: Any) -> Budget:
    if cluster is None:
        return budget
    from bayesrun.cluster.connection import with_cluster

    return with_cluster(budget, cluster)


def settings_of(budget: Budget, /, unchecked: bool = False, cluster: Any = None, **options: Any) -> Settings:
    """An option that is None is left to its default."""
    budget = on_cluster(budget.limited(options.pop("threads", None), options.pop("max_time", None)), cluster)
    chosen = {name: checked_option(name, value) for name, value in options.items() if value is not None}
    return Settings(unchecked=bool(unchecked), budget=budget, **chosen)
