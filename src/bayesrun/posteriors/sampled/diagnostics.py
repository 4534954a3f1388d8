"""Convergence checks and Monte Carlo errors, after Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

Each function takes draws of shape (chains, draws, ...) and gives a value for each quantity, of shape (...). The value
is NaN where a draw is NaN or the chains have fewer than four draws.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayesrun.native.kernels import Floats
from bayesrun.posteriors.sampled.mixing import SERIES, UNFINISHED, effective_sizes, rank

Array = np.ndarray[Any, Any]
MOST_RHAT, LEAST_EFFECTIVE = 1.01, 400
_NUMBERS_AT_ONCE = 1 << 16


class Checks(NamedTuple):
    """Rank-normalised split R-hat, which is NaN for a constant, and the effective sizes of the bulk and the tails."""

    rhat: Floats
    bulk: Floats
    tail: Floats


def checks(draws: Array) -> Checks:
    """All three come from one sorting of the draws."""

    def measure(block: Floats) -> Floats:
        halves = _split(block)
        count, chains, length = halves.shape
        flat, size = halves.reshape(count, -1), chains * length
        order = _order(flat)
        every = block.reshape(count, -1)  # with the middle draws, which chains of odd length leave out of their halves
        whole = every, order if halves.size == block.size else _order(every)
        levels = np.stack([_quantile(0.5, flat, order), _quantile(0.05, *whole), _quantile(0.95, *whole)], axis=1)
        series, rhats = np.empty((count * SERIES, chains, length)), np.empty(count)
        work = np.empty(3 * size), np.empty(size, np.int64)
        rank(flat.ravel(), order.ravel(), levels.ravel(), _score_table(size), series.ravel(), rhats, *work, length)
        bulk, *tails = _ess(series).reshape(count, SERIES).T
        return np.array([rhats, bulk, np.minimum(*tails)])

    return Checks(*_for_each(measure, draws, (3,)))


def converged(draws: Array, least: float = LEAST_EFFECTIVE) -> bool:
    """Whether every quantity that varies passes."""
    rhat, bulk, tail = checks(draws)
    return not (rhat >= MOST_RHAT).any() and bool((np.minimum(bulk, tail) >= least).all())


def ess_mean(draws: Array) -> Floats:
    return _for_each(lambda block: _ess(_split(block)), draws)


def mcse_mean(draws: Array) -> Floats:
    return _for_each(lambda block: block.std(axis=(1, 2), ddof=1) / np.sqrt(_ess(_split(block))), draws)


def _for_each(measure: Callable[[Floats], Floats], draws: Array, results: tuple[int, ...] = ()) -> Floats:
    """Apply `measure` to blocks of shape (quantities, chains, draws) that fit in the processor's cache."""
    chains, length, *shape = draws.shape
    count = math.prod(shape)
    values = np.full((*results, count), np.nan)
    if length >= 4:
        quantities = draws.reshape(chains, length, count).transpose(2, 0, 1)
        step = max(1, _NUMBERS_AT_ONCE // (chains * length))
        with np.errstate(all="ignore"):
            for start in range(0, count, step):
                block = np.ascontiguousarray(quantities[start : start + step], dtype=float)
                values[..., start : start + step] = np.where(np.isnan(block).any(axis=(1, 2)), np.nan, measure(block))
    return values.reshape((*results, *shape))


def _split(block: Array) -> Array:
    half = block.shape[2] // 2
    even = np.delete(block, half, axis=2) if block.shape[2] % 2 else block
    return even.reshape(len(block), -1, half)


def _quantile(probability: float, rows: Floats, order: Array) -> Floats:
    """Of each row, which `order` sorts. np.quantile is slow to import numpy.ma."""
    below, fraction = divmod(probability * (rows.shape[1] - 1), 1)
    low, high = np.take_along_axis(rows, order[:, [int(below), int(below) + (fraction > 0)]], 1).T
    return np.asarray(np.where(low == high, low, (1 - fraction) * low + fraction * high))


def _order(rows: Floats) -> Array:
    """Rows of two values, as draws of events are, can be sorted by counting."""
    highest = rows == rows.max(axis=1, keepdims=True)
    if (highest | (rows == rows.min(axis=1, keepdims=True))).all():
        return np.argsort(highest, kind="stable")
    return np.argsort(rows)


@lru_cache(maxsize=4)
def _score_table(size: int) -> Floats:
    """Blom's scores for the ranks 1, 1.5, 2, ... `size`."""
    from statistics import NormalDist

    lower = np.array(list(map(NormalDist().inv_cdf, ((np.arange(size) / 2 + 5 / 8) / (size + 1 / 4)).tolist())))
    return np.concatenate([lower, -lower[-2::-1]])


def _ess(block: Floats) -> Floats:
    count, chains, length = block.shape
    sizes, spare = np.empty(count), np.empty(chains * length)
    effective_sizes(block.ravel(), np.empty(0), sizes, spare, length)
    if len(slow := block[sizes == UNFINISHED]):
        padded, rest = 1 << (2 * length - 1).bit_length(), np.empty(len(slow))
        spectrum = np.fft.rfft(slow - slow.mean(axis=2, keepdims=True), padded)
        products = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=1), padded)[:, :length]
        effective_sizes(slow.ravel(), products.ravel(), rest, spare, length)
        sizes[sizes == UNFINISHED] = rest
    return sizes
