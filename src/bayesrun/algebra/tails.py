"""Logs of the regularised incomplete gamma and beta functions, however far out in a tail.

SciPy serves while its result can be trusted. Beyond that the continued fractions of DLMF 8.9 and 8.17 converge in
few terms, and the factor before them is kept in logs.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from bayesrun.algebra.operations import Floats

Function: TypeAlias = Callable[..., Any]
_NEAR_UNDERFLOW = 1e-250
_MOST_TERMS = 5000
# With both shapes above this, SciPy's incomplete beta is slow, and further on it is wrong near the mean.
_VAST = 1e7


def log_gamma_lower(a: Floats, x: Floats) -> Floats:
    return _log_tail(_gamma_lower, _gamma_upper, a, x)


def log_gamma_upper(a: Floats, x: Floats) -> Floats:
    return _log_tail(_gamma_upper, _gamma_lower, a, x)


def log_beta_lower(a: Floats, b: Floats, x: Floats) -> Floats:
    vast = (np.minimum(a, b) > _VAST) & (x > 0) & (x < 1)
    if not vast.any():
        return _log_tail(_beta_lower, _beta_upper, a, b, x)
    with np.errstate(all="ignore"):
        return np.where(
            vast, _vast_beta_lower(a, b, x), log_beta_lower(np.where(vast, 1.0, a), b, np.where(vast, 0.0, x))
        )


def _vast_beta_lower(a: Floats, b: Floats, x: Floats) -> Any:
    """Barndorff-Nielsen's corrected root of the deviance, whose error falls as the shapes to the power -3/2."""
    gap, size = (x - a / (a + b)) * (a + b), np.sqrt(a / (a + b) * b)
    halves = (
        np.where(np.abs(t) < 1e-4, t**2 * (1 / 2 - t / 3 + t**2 / 4), t - np.log1p(t)) for t in (gap / a, -gap / b)
    )
    root = np.sign(gap) * np.sqrt(2 * (a * next(halves) + b * next(halves)))
    correction = np.where(np.abs(root) < 1e-2, (b - a) / (a + b) / size / 3, np.log(gap / size / root) / root)
    return special.log_ndtr(root + correction)


def _log_tail(tail: Function, complement: Function, *given: Floats) -> Floats:
    shape = np.broadcast_shapes(*map(np.shape, given))
    arguments = [np.broadcast_to(argument, shape).ravel() for argument in given]
    with np.errstate(all="ignore"):
        result: Floats = tail(*arguments)
        if (most := result > -0.1).any():
            result[most] = np.log1p(-np.exp(complement(*(argument[most] for argument in arguments))))
    return result.reshape(shape)


def _mended(p: Any, trusted: Any, far: Function, *arguments: Floats) -> Any:
    """log(p), or what `far` gives where p is less than is `trusted`."""
    result = np.log(p)
    if (tiny := (p < trusted) & np.all([(x > 0) & (x < np.inf) for x in arguments], 0)).any():
        result[tiny] = far(*(argument[tiny] for argument in arguments))
    return result


def _gamma_lower(a: Floats, x: Floats) -> Any:
    # For a large shape SciPy cuts its series short, from 4.5 standard deviations out.
    return _mended(special.gammainc(a, x), np.where(a > 1e4, 1e-5, _NEAR_UNDERFLOW), _far_gamma_lower, a, x)


def _gamma_upper(a: Floats, x: Floats) -> Any:
    return _mended(special.gammaincc(a, x), np.where(a > 1e4, 1e-5, _NEAR_UNDERFLOW), _far_gamma_upper, a, x)


def _beta_lower(a: Floats, b: Floats, x: Floats) -> Any:
    return _mended(special.betainc(a, b, x), _NEAR_UNDERFLOW, _far_beta_lower, a, b, x)


def _beta_upper(a: Floats, b: Floats, x: Floats) -> Any:
    """`betaincc` is many times slower than its mirror image, and is needed only where 1 - x loses digits."""
    result, small = special.betainc(b, a, 1 - x), x < 1e-3
    result[small] = special.betaincc(a[small], b[small], x[small])
    return np.log(result)


def _log_gamma_front(a: Floats, x: Floats) -> Any:
    """log(x^a exp(-x) / Gamma(a)), with Stirling's series where the terms would cancel."""
    gap = (x - a) / a
    stirling = a * (np.log1p(gap) - gap) + np.log(a / (2 * np.pi)) / 2 - 1 / (12 * a)
    return np.where((a > 1e4) & (gap > -0.5), stirling, a * np.log(x) - x - special.gammaln(a))


def _log_fraction(first: Floats, terms: Iterator[tuple[Any, Any]]) -> Any:
    """log(first + a1 / (b1 + a2 / (b2 + ...))), by Lentz's method."""
    value, upper, lower = first, first, np.zeros_like(first)
    for a, b in itertools.islice(terms, _MOST_TERMS):
        upper, lower = b + a / upper, 1 / (b + a * lower)
        value = value * upper * lower
        if not (np.abs(upper * lower - 1) > 1e-15).any():
            break
    return np.log(value)


def _far_gamma_lower(a: Floats, x: Floats) -> Any:
    terms = ((n // 2 * x if n % 2 == 0 else -(a + n // 2) * x, a + n) for n in itertools.count(1))
    return _log_gamma_front(a, x) - _log_fraction(a, terms)


def _far_gamma_upper(a: Floats, x: Floats) -> Any:
    terms = ((n * (a - n), x - a + 2 * n + 1) for n in itertools.count(1))
    return _log_gamma_front(a, x) - _log_fraction(x - a + 1, terms)


def _far_beta_lower(a: Floats, b: Floats, x: Floats) -> Any:
    def terms() -> Iterator[tuple[Any, Any]]:
        for m in itertools.count():
            yield -(a + m) / (a + 2 * m) * (a + b + m) * x / (a + 2 * m + 1), 1.0
            yield (m + 1) / (a + 2 * m + 1) * (b - m - 1) * x / (a + 2 * m + 2), 1.0

    front = a * np.log(x) + b * np.log1p(-x) - np.log(a) - special.betaln(a, b)
    return front - _log_fraction(np.ones_like(x), terms())
