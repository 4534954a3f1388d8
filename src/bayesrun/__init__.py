"""bayesrun: an interpreter for `.bayes` files, exact wherever that is possible."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bayesrun.errors import (
    BayesError,
    ClusterError,
    DataError,
    InferenceError,
    LimitError,
    ModelError,
    ParseError,
    WithheldError,
)

if TYPE_CHECKING:
    from bayesrun.api import Model, load, loads, run
    from bayesrun.queries.answer import Answer, Answers

__version__ = "0.2.0"
__all__ = [
    "Answer",
    "Answers",
    "BayesError",
    "ClusterError",
    "DataError",
    "InferenceError",
    "LimitError",
    "Model",
    "ModelError",
    "ParseError",
    "WithheldError",
    "load",
    "loads",
    "run",
]


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext bayesrun` calls."""
    from bayesrun.notebook import register

    register(shell)


def __getattr__(name: str) -> object:
    """The rest is imported on first use, so that the command can set NumPy up before that is loaded."""
    if name not in __all__:
        raise AttributeError(f"module 'bayesrun' has no attribute {name!r}")
    from bayesrun import api

    globals()[name] = found = getattr(api, name)
    return found
