"""When to stop interpreting the kernels: once the time spent or at stake outweighs the wait for machine code."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from bayesrun.native.kernels import Kernel

_WORTH_LOADING = 0.03  # seconds
_WORTH_COMPILING = 1.0  # less than compiling takes, since that is done once for each installation
_SECONDS_PER_OPERATION = 2e-7


class Tiering:
    def __init__(self) -> None:
        self.spent = 0.0
        self._uncached: set[Kernel[..., Any]] = set()

    def anticipate(self, seconds: float) -> None:
        """Count work that is likely to follow, as when a program has begun to ask one query after another."""
        self.spent += seconds

    def prefers_machine_code(self, kernel: Kernel[..., Any], seconds_at_stake: float) -> bool:
        seconds = self.spent + seconds_at_stake
        if kernel.loaded or seconds > _WORTH_COMPILING:
            return True
        if seconds < _WORTH_LOADING or kernel in self._uncached:
            return False
        if kernel.cached:
            return True
        self._uncached.add(kernel)
        return False

    def run(self, kernel: Kernel[..., Any], operations: float, *arguments: Any) -> Any:
        """Call a kernel that will take about so many steps of its innermost loops."""
        if self.prefers_machine_code(kernel, operations * _SECONDS_PER_OPERATION):
            return kernel(*arguments)
        return self.interpret(kernel.function, [*arguments])

    def bind(self, kernel: Kernel[..., Any], *leading: Any) -> Callable[..., Any]:
        """As `run` with the kernel and its leading arguments given, for many short calls."""
        bound = kernel.bind(*leading)
        return lambda operations, *rest: (
            bound(*rest) if kernel.loaded else self.run(kernel, operations, *leading, *rest)
        )

    def interpret(self, function: Callable[..., Any], arguments: list[Any]) -> Any:
        """Memory views are indexed several times faster than arrays, and give plain numbers."""
        start = time.thread_time()
        result = function(*map(_viewed, arguments))
        self.spent += time.thread_time() - start
        return result


def _viewed(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value)(*map(_viewed, value))
    return value if isinstance(value, int | float) else memoryview(value)


tiering = Tiering()
