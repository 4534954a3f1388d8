"""The loops behind `diagnostics`. Each row of an array is one quantity's chains, end to end, each `length` long."""

from __future__ import annotations

import math

from bayesrun.native.kernels import Floats, Ints, helper, kernel, part, row, vector_helper
from bayesrun.native.vectors import dot

SERIES = 3  # whose effective sizes are checked: the normal scores, and the indicator of each tail
UNFINISHED = -1.0
_MOST_LAGS = 200  # beyond which a Fourier transform is quicker


@kernel
def rank(
    draws: Floats,
    orders: Ints,
    levels: Floats,
    table: Floats,
    series: Floats,
    rhats: Floats,
    work: Floats,
    places: Ints,
    length: int,
) -> int:
    """Fill `series` and `rhats`. `orders` sorts each row, and `levels` has its median and the bounds of its tails.

    `table` has the scores of the ranks 1, 1.5, 2 and so on. `places` is as long as a row, and `work` three times that.
    """
    size = len(places)
    ordered, folded, spreads = row(work, 0, size), row(work, 1, size), row(work, 2, size)
    for quantity in range(len(rhats)):
        own, order, level = row(draws, quantity, size), row(orders, quantity, size), row(levels, quantity, SERIES)
        scores = row(series, SERIES * quantity, size)
        for at in range(size):
            ordered[at] = own[order[at]]
        _score(ordered, order, table, scores)
        _fold(ordered, order, level[0], folded, places)
        _score(folded, places, table, spreads)
        location, spread = _rhat(scores, ordered, length), _rhat(spreads, ordered, length)
        rhats[quantity] = spread if spread > location else location
        for tail in range(1, SERIES):
            inside = row(series, SERIES * quantity + tail, size)
            for at in range(size):
                inside[at] = own[at] <= level[tail]
    return 0


@helper
def _fold(ordered: Floats, order: Ints, median: float, folded: Floats, places: Ints) -> None:
    """Distances from the median shrink from both ends of `ordered`, so merging sorts them. `ordered` is overwritten."""
    for at in range(len(order)):
        ordered[at] = 0.0 if ordered[at] == median else abs(ordered[at] - median)  # both may be infinite
    left, right = 0, len(order) - 1
    for at in range(len(order) - 1, -1, -1):
        further = int(ordered[left] > ordered[right])
        chosen = right + further * (left - right)
        folded[at], places[at] = ordered[chosen], order[chosen]
        left, right = left + further, right - 1 + further


@helper
def _score(ordered: Floats, order: Ints, table: Floats, scores: Floats) -> None:
    """Ties share their mean rank."""
    first = 0
    while first < len(order):
        last = first
        while last + 1 < len(order) and ordered[last + 1] == ordered[first]:
            last += 1
        score = scores[order[first]] = table[first + last]
        while first < last:
            first += 1
            scores[order[first]] = score
        first += 1


@helper
def _rhat(draws: Floats, centred: Floats, length: int) -> float:
    if _is_constant(draws):
        return math.nan
    between = _centre(draws, centred, length)
    within = dot(centred, centred, len(draws)) / (len(draws) // length * (length - 1))
    return math.sqrt(between / within + (length - 1) / length)


@vector_helper
def _centre(draws: Floats, centred: Floats, length: int) -> float:
    """Take each chain's mean from it. Returns the variance of those means."""
    chains, average, squares = len(draws) // length, 0.0, 0.0
    for chain in range(chains):
        own, target, total = row(draws, chain, length), row(centred, chain, length), 0.0
        for at in range(length):
            total += own[at]
        mean = total / length
        for at in range(length):
            target[at] = own[at] - mean
        shift = mean - average
        average += shift / (chain + 1)
        squares += shift * shift * chain / (chain + 1)
    return squares / (chains - 1)


@kernel
def effective_sizes(draws: Floats, products: Floats, sizes: Floats, centred: Floats, length: int) -> int:
    """From autocorrelations, summed in pairs while they stay positive and fall (Geyer, 1992). `centred` is a spare row.

    `products` has each row's sum of lagged products at every lag. Without them, a slow row is left `UNFINISHED`.
    """
    size = len(centred)
    for quantity in range(len(sizes)):
        own = row(draws, quantity, size)
        known = row(products, quantity, length) if len(products) else products
        sizes[quantity] = size if _is_constant(own) else _effective_size(own, centred, known, length)
    return 0


@helper
def _effective_size(draws: Floats, centred: Floats, known: Floats, length: int) -> float:
    between = _centre(draws, centred, length)
    first = _covariance(centred, known, length, 0)
    variance, within = first + between, first * length / (length - 1)
    if not 0 < variance < math.inf:
        return math.nan
    total, least = 0.0, math.inf
    for lag in range(0, length if len(known) else _MOST_LAGS, 2):
        even = 1 - (within - _covariance(centred, known, length, lag)) / variance if lag else 1.0
        pair = even + 1 - (within - _covariance(centred, known, length, lag + 1)) / variance
        if not pair > 0 or lag + 4 >= length:
            time = 2 * total + (even if pair >= 0 else max(even, 0.0)) - 1
            return len(draws) / max(time, 1 / math.log10(len(draws)))
        least = min(least, pair)
        total += least
    return UNFINISHED


@helper
def _is_constant(draws: Floats) -> bool:
    at = 1
    while at < len(draws) and draws[at] == draws[0]:
        at += 1
    return at == len(draws)


@helper
def _covariance(centred: Floats, known: Floats, length: int, lag: int) -> float:
    if len(known):
        return float(known[lag] / len(centred))
    total = 0.0
    for start in range(0, len(centred), length):
        total += dot(part(centred, start, start + length), part(centred, start + lag, start + length), length - lag)
    return total / len(centred)
