"""bayesrun: an interpreter for `.bayes` files, exact wherever that is possible."""

import sys

from bayesrun.version import __version__ as __version__

TYPE_CHECKING = False  # as in `typing`, which is slow to import
if TYPE_CHECKING:
    from bayesrun.answers import Answer, Answers
    from bayesrun.api import Model, load, loads, run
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

# Where the pickles of 0.1.0 and 0.2.0 look for `Answer` and `Answers`.
sys.modules["bayesrun.queries.answer"] = sys.modules[__name__]


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext bayesrun` calls."""
    from bayesrun.notebook import register

    register(shell)


def __getattr__(name: str) -> object:
    """Nothing is imported until it is used, so that the command can first catch Ctrl-C and set NumPy up."""
    if name not in __all__:
        raise AttributeError(f"module 'bayesrun' has no attribute {name!r}")
    from importlib import import_module

    home = import_module("bayesrun.errors" if name.endswith("Error") else "bayesrun.api")
    globals()[name] = found = getattr(home, name)
    return found
