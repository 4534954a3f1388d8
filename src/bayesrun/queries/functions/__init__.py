"""The functions that a query can call. Each is an entry in the `QUERIES` of a module here, and is listed nowhere else.

A module sets `REBINDABLE` if its queries see the laws only through the planner that they are asked with.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from bayesrun.model.expressions.functions import FUNCTIONS

if TYPE_CHECKING:
    from bayesrun.queries.question import Question
    from bayesrun.queries.scope import QueryScope
    from bayesrun.syntax import nodes as ast

_USUAL = ("probability", "posterior", "summaries")  # searched first, so that most runs import no other


def _modules() -> Iterator[ModuleType]:
    yield from (import_module(f"{__name__}.{name}") for name in _USUAL)
    from pkgutil import iter_modules

    yield from (import_module(f"{__name__}.{name}") for _, name, _ in iter_modules(__path__) if name not in _USUAL)


@lru_cache(maxsize=256)
def _home(name: str) -> ModuleType | None:
    if name in FUNCTIONS or name in ("do", "soft", "predictive"):
        return None
    return next((module for module in _modules() if name in getattr(module, "QUERIES", ())), None)


def handler(name: str) -> Callable[[QueryScope, ast.Call], Question] | None:
    return None if (module := _home(name)) is None else module.QUERIES[name]


def reads_the_laws(name: str) -> bool:
    module = _home(name)
    return name == "predictive" or (module is not None and not getattr(module, "REBINDABLE", False))


def query_functions() -> list[str]:
    return [*(name for module in _modules() for name in getattr(module, "QUERIES", ())), "predictive"]
