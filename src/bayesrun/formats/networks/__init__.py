"""Network files. A format is a module here with its `ENDINGS`, `write(network)` and perhaps `read(source)`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from bayesrun.errors import DataError, Source, listing
from bayesrun.formats.disk import atomic_write, extension

if TYPE_CHECKING:
    from bayesrun.model.inputs import Network


def _formats(likeliest: str = "") -> Iterator[ModuleType]:
    """Imported one at a time, so that a run pays only for the one that it needs."""
    names = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))
    for name in sorted(names, key=lambda name: name != likeliest):
        if hasattr(module := import_module(f"{__name__}.{name}"), "ENDINGS"):
            yield module


@lru_cache(maxsize=32)
def _format(ending: str) -> ModuleType | None:
    return next((module for module in _formats(ending[1:]) if ending in module.ENDINGS), None)


def endings() -> list[str]:
    return [ending for module in _formats() for ending in module.ENDINGS]


def reader(ending: str) -> Callable[[Source], Network] | None:
    return None if ending == ".bayes" else getattr(_format(ending), "read", None)


def write_network(network: Network, path: str | os.PathLike[str]) -> None:
    """Save `network` in the format that the path's extension names."""
    if (module := _format(extension(Path(path)))) is None:
        raise DataError(f"cannot tell which format `{path}` should have", hint=f"end it in {listing(endings(), 'or')}")
    with atomic_write(path) as stream:
        for line in module.write(network):
            stream.write(f"{line}\n".encode())
