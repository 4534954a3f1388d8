"""What the largest draws say about whether a moment exists, and whether importance weights can be trusted."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.operations import Floats

_DEEPEST = 30
_EVEN = 4  # weights of which none is this many times their mean need no smoothing


class Tail(NamedTuple):
    """A Pareto shape less and plus two standard errors, and how much of a moment may lie beyond the largest draw."""

    low: float
    high: float
    beyond: float = 0.0


def tail_fit(excesses: Floats) -> tuple[float, float]:
    """The generalised Pareto shape k and scale of sorted, positive excesses, by Zhang and Stephens (2009).

    Moments of order 1 / k and above do not exist.
    """
    count = len(excesses)
    points = 30 + math.isqrt(count)
    quartile = excesses[int(count / 4 + 0.5) - 1]
    thetas = 1 / excesses[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    thetas = thetas[thetas != 0]
    shapes = np.log1p(-thetas[:, None] * excesses).mean(1)
    log_likelihoods = count * (np.log(-thetas / shapes) - shapes - 1)
    weights = np.exp(log_likelihoods - log_likelihoods.max())
    theta = float(weights @ thetas / weights.sum())
    shape = np.log1p(-theta * excesses).mean()
    return float(shape), float(-shape / theta)


def smoothed(log_ratios: Floats) -> tuple[Floats, float]:
    """Importance weights that sum to 1, with their tail replaced by its fitted quantiles (Vehtari et al., 2024).

    The tail's shape comes too: above 0.7 the weights are unreliable.
    """
    weights, shape = np.exp(log_ratios - log_ratios.max()), 0.0
    if _EVEN * (total := weights.sum()) > len(weights):
        return weights / total, shape
    count = math.ceil(min(3 * math.sqrt(len(weights)), len(weights) / 5))
    largest = np.argpartition(weights, -count - 1)[-count - 1 :]
    largest = largest[np.argsort(weights[largest])]
    cutoff = weights[largest[0]]
    tail = largest[weights[largest] > cutoff]
    if len(tail) < 5 or (np.diff(weights[tail]) == 0).mean() > 0.9:
        # A few distinct values have no tail to fit, and serve only if no handful of draws has most of the weight.
        shape = 0.0 if weights.sum() > count else math.inf
    else:
        with np.errstate(all="ignore"):
            fitted, scale = tail_fit(weights[tail] - cutoff)
            shape = (len(tail) * fitted + 5) / (len(tail) + 10) if math.isfinite(fitted) else math.inf
        if shape < math.inf:
            ranks = (np.arange(len(tail)) + 0.5) / len(tail)
            weights[tail] = np.minimum(cutoff + scale * np.expm1(-shape * np.log1p(-ranks)) / shape, 1)
    return weights / weights.sum(), shape


@np.errstate(all="ignore")
def tail_of(sizes: Floats, efficiency: float, order: int, limit: float) -> Tail:
    """Of non-negative draws whose powers of this order add up to a moment. `efficiency` is their effective share.

    A tail that is plainly lighter than `limit` is held to be so, whatever a fit to fewer distinct values may say.
    """
    count = min(int(3 * math.sqrt(len(sizes) / efficiency)), len(sizes) // 5)
    largest = np.sort(np.partition(sizes, -count - 1)[-count - 1 :])
    if not np.isfinite(largest[-1]):
        return Tail(math.inf, math.inf)
    deepest = largest[-min(int(_DEEPEST / efficiency), count) - 1 :]
    hill = np.log(deepest[1:] / deepest[0]).sum() / (len(deepest) - 1)
    excesses = largest[largest > largest[0]] - largest[0]
    if order * hill < 0.3 or len(excesses) < 10:  # a light tail, a rare event, or a handful of draws
        return Tail(-math.inf, 0.0)
    shape, effective = tail_fit(excesses / excesses[-1])[0], len(excesses) * efficiency
    error = (1 + max(shape, 0)) / math.sqrt(effective)
    # Draws pass for light just when their largest are too small, and then their spread is too. So the error rests on
    # how large they might have been: under a shape three errors higher, scaled to the median excess.
    heavier = min(max(shape + 3 * error, 1e-3), 0.9 / order)
    top = largest[0] + excesses[len(excesses) // 2] * (effective**heavier - 1) / (2**heavier - 1)
    beyond = top**order * order * heavier / (1 - order * heavier) / efficiency
    # Hill's estimate from the very largest is under 0.55 of the true shape about twice in a thousand times.
    if hill < 0.55 * limit:
        return Tail(-math.inf, hill / 0.55, beyond if math.isfinite(shape) else 0.0)
    return Tail(shape - 2 * error, shape + 2 * error, beyond) if math.isfinite(shape) else Tail(math.inf, math.inf)
