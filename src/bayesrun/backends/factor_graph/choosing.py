"""Drawing a state by its weight, for kernels."""

from __future__ import annotations

import math

from bayesrun.native.kernels import Floats, helper


@helper
def exponentiate(logs: Floats) -> tuple[float, float]:
    """Turn logs into weights in place. Gives the log of their unit, and their total, which is 0 if all are zero."""
    top, total = -1e300, 0.0
    for value in logs:
        top = max(top, value)
    for at in range(len(logs)):
        logs[at] = math.exp(logs[at] - top)
        total += logs[at]
    return top, total


@helper
def choose(weights: Floats, point: float) -> int:
    """The position whose weight covers `point`, with the weights end to end. Rounding never picks one of zero."""
    chosen = 0
    for at in range(len(weights)):
        if point >= 0 and weights[at] > 0:
            chosen = at
        point -= weights[at]
    return chosen
