"""Convergence checks and Monte Carlo errors, after Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

Each function takes draws of shape (chains, draws, ...) and gives a value for each quantity, of shape (...). The value
is NaN where a draw is NaN or the chains have fewer than four draws.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from bayesrun.native.kernels import Floats

Array = np.ndarray[Any, Any]
_NUMBERS_AT_ONCE = 1 << 16
_FIRST_LAGS = (8, 32)  # most chains have forgotten themselves by then, and are spared a Fourier transform


class Checks(NamedTuple):
    """Rank-normalised split R-hat, which is NaN for a constant, and the effective sizes of the bulk and the tails."""

    rhat: Floats
    bulk: Floats
    tail: Floats


def checks(draws: Array) -> Checks:
    """All three come from one sorting of the draws."""

    def measure(block: Floats) -> Floats:
        halves = _split(block)
        ordered, scores, spreads = _ranked(halves)
        whole = ordered if halves.size == block.size else _in_order(block)
        below = [halves <= _quantile(whole, tail) for tail in (0.05, 0.95)]
        bulk, *tails = _ess(np.concatenate([scores, *below])).reshape(3, -1)
        return np.array([np.fmax(_rhat(scores), _rhat(spreads)), bulk, np.minimum(*tails)])

    return Checks(*_for_each(measure, draws, (3,)))


def rhat(draws: Array) -> Floats:
    return checks(draws).rhat


def ess_bulk(draws: Array) -> Floats:
    return checks(draws).bulk


def ess_tail(draws: Array) -> Floats:
    return checks(draws).tail


def ess_mean(draws: Array) -> Floats:
    return _for_each(lambda block: _ess(_split(block)), draws)


def mcse_mean(draws: Array) -> Floats:
    return _for_each(lambda block: block.std(axis=(1, 2), ddof=1) / np.sqrt(_ess(_split(block))), draws)


def mcse_sd(draws: Array) -> Floats:
    def measure(block: Floats) -> Floats:
        squares = (block - block.mean(axis=(1, 2), keepdims=True)) ** 2
        variance = squares.mean(axis=(1, 2))
        return np.where(variance == 0, 0.0, np.sqrt(squares.var(axis=(1, 2)) / _ess(_split(squares)) / variance / 4))

    return _for_each(measure, draws)


def mcse_quantile(draws: Array, probability: float) -> Floats:
    def measure(block: Floats) -> Floats:
        ordered = _in_order(block)
        effective = _ess(_split(block <= _quantile(ordered, probability)).astype(float))
        size, rows = ordered.shape[1], np.arange(len(block))
        low, high = _beta_band(effective * probability + 1, effective * (1 - probability) + 1) * size - 1
        first, last = np.floor(np.fmax(low, 0)).astype(int), np.ceil(np.fmin(high, size - 1)).astype(int)
        return np.asarray((ordered[rows, last] - ordered[rows, first]) / 2)

    return _for_each(measure, draws)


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


def _in_order(block: Floats) -> Floats:
    return np.sort(block.reshape(len(block), -1))


def _quantile(ordered: Floats, probability: float) -> Floats:
    # np.quantile would import numpy.ma, which takes longer than all the checks on a small model.
    below, fraction = divmod(probability * (ordered.shape[1] - 1), 1)
    low, high = ordered[:, int(below)], ordered[:, int(below) + (fraction > 0)]
    return np.where(low == high, low, (1 - fraction) * low + fraction * high)[:, None, None]


def _ranked(block: Floats) -> tuple[Floats, Floats, Floats]:
    """The draws in order, and the normal scores of the draws and of their distances from the median."""
    flat = block.reshape(len(block), -1)
    low, high = flat.min(axis=1, keepdims=True), flat.max(axis=1, keepdims=True)
    if ((lowest := flat == low) | (flat == high)).all():  # any scores of two values are as good as any others
        scores = lowest.reshape(block.shape).astype(float)
        return np.where(np.arange(flat.shape[1]) < lowest.sum(axis=1, keepdims=True), low, high), scores, scores
    order = _order(flat)
    ordered = flat.take(order)
    # Distances from the median fall and then rise, so a merge sort has only two runs to join.
    folded = np.abs(ordered - _quantile(ordered, 0.5)[:, 0])
    again = _order(folded, "stable")
    spreads = _normal_scores(folded.take(again), order.take(again))
    return ordered, _normal_scores(ordered, order).reshape(block.shape), spreads.reshape(block.shape)


def _order(rows: Floats, kind: Literal["stable"] | None = None) -> Array:
    """The flat positions that put each row in order."""
    order = np.argsort(rows, kind=kind)
    order += rows.shape[1] * np.arange(len(rows))[:, None]
    return order


def _normal_scores(ordered: Floats, order: Array) -> Floats:
    """Each draw's normal quantile by rank, put back where `order` took it from. Ties share their mean rank."""
    size = ordered.shape[1]
    table, scores = _score_table(size), np.empty(ordered.size)
    scores[order] = table[::2]
    tied = np.zeros(ordered.size + 1, bool)  # with the draw before
    np.equal(ordered[:, 1:], ordered[:, :-1], out=tied[:-1].reshape(-1, size)[:, 1:])
    firsts, lasts = np.flatnonzero(tied[1:] != tied[:-1]).reshape(-1, 2).T
    members = np.flatnonzero(tied[1:] | tied[:-1])
    scores[order.take(members)] = np.repeat(table[firsts % size + lasts % size], lasts - firsts + 1)
    return scores


@lru_cache(maxsize=4)
def _score_table(size: int) -> Floats:
    """Blom's scores for the ranks 1, 1.5, 2, ... `size`."""
    from statistics import NormalDist

    lower = np.array(list(map(NormalDist().inv_cdf, ((np.arange(size) / 2 + 5 / 8) / (size + 1 / 4)).tolist())))
    return np.concatenate([lower, -lower[-2::-1]])


def _rhat(block: Floats) -> Floats:
    length, means = block.shape[2], block.mean(axis=2)
    centred = block - means[..., None]
    within = np.vecdot(centred, centred).sum(axis=1) / (block.shape[1] * (length - 1))
    return np.asarray(np.sqrt(means.var(axis=1, ddof=1) / within + (length - 1) / length))


def _ess(block: Floats) -> Floats:
    """The effective size, from autocorrelations summed in pairs while they stay positive and fall (Geyer, 1992)."""
    count, chains, length = block.shape
    means = block.mean(axis=2)
    between, size = means.var(axis=1, ddof=1), chains * length
    centred = np.zeros((count, chains, length + _FIRST_LAGS[-1]))
    np.subtract(block, means[..., None], out=centred[..., :length])
    sizes, left = np.full(count, float(size)), np.flatnonzero((block != block[:, :1, :1]).any(axis=(1, 2)))
    for lags in (*(lags for lags in _FIRST_LAGS if lags < length), length):
        if not len(left):
            break
        covariance = _lagged_products(centred if len(left) == count else centred[left], length, lags) / size
        variance = covariance[:, :1] + between[left, None]
        correlation = 1 - (covariance[:, :1] * length / (length - 1) - covariance) / variance
        correlation[:, 0] = 1
        most = max((lags - 1) // 2, 1)
        pairs = correlation[:, 0 : 2 * most : 2] + correlation[:, 1 : 2 * most : 2]
        kept = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1)
        end, rows = kept.sum(axis=1), np.arange(len(left))
        last = np.where(pairs[rows, end] >= 0, correlation[rows, 2 * end], np.maximum(correlation[rows, 2 * end], 0))
        time = 2 * (np.minimum.accumulate(pairs[:, :-1], axis=1) * kept).sum(axis=1) + last - 1
        sizes[left] = np.where(np.isfinite(variance[:, 0]), size / np.maximum(time, 1 / np.log10(size)), np.nan)
        left = left[pairs[rows, end] > 0]
    return sizes


def _lagged_products(centred: Floats, length: int, lags: int) -> Floats:
    """Summed over the chains, each of which is followed by zeros."""
    if lags < length:
        later = np.lib.stride_tricks.sliding_window_view(centred, length, axis=2)[:, :, :lags]
        return np.asarray(np.vecdot(later[:, :, :1], later).sum(axis=1))
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(centred[..., :length], padded)
    return np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=1), padded)[:, :length]


def _beta_band(a: Floats, b: Floats) -> Floats:
    """The quantiles of each Beta(a, b) that match one normal sd either side, by quadrature, to spare SciPy's import."""
    edges = np.log(a / b)[:, None] + np.sqrt(1 / a + 1 / b)[:, None] * np.linspace(-12, 12, 2001)
    logits = (edges[:, 1:] + edges[:, :-1]) / 2
    log_density = a[:, None] * logits - (a + b)[:, None] * np.log1p(np.exp(logits))
    mass = np.exp(log_density - log_density.max(axis=1, keepdims=True)).cumsum(axis=1)
    band = [np.interp([0.1586553, 0.8413447], row / row[-1], at[1:]) for row, at in zip(mass, edges, strict=True)]
    return np.asarray(1 / (1 + np.exp(-np.transpose(band))))
