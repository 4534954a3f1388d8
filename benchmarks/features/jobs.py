"""What a job is, and the list of them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

JOBS = []


def every_value(model: Any, folder: Path) -> Any:
    return [answer.value for answer in model.run()]


class Job(NamedTuple):
    """A file is text, columns, or a function that writes it. `call` does in Python what `options` do in the command."""

    text: str
    files: Mapping[str, Any] = {}
    options: Sequence[str] = ()
    call: Callable[[Any, Path], Any] = every_value


def job(name: str, size: int, unit: str) -> Callable[..., Any]:
    def register(make: Callable[..., Job]) -> Callable[..., Job]:
        JOBS.append((make, name, size, unit))
        return make

    return register
