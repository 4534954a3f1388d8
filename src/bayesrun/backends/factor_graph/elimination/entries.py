"""The numbers of one table: copied in, kept in range, summed, and copied out."""

from __future__ import annotations

import math

from bayesrun.backends.factor_graph.elimination.domains import Domains, domain_of, first_row, next_row
from bayesrun.native.kernels import Floats, Ints, Ints32, helper

_SMALLEST, _LARGEST = 1e-140, 1e140
_WIDEST_LOG_RANGE = 600.0


@helper
def load(domains: Domains, scope: Ints, source: Floats, table: Floats) -> None:
    """Copy the entries of `source`, a full table over `scope`, whose states are all possible."""
    columns, row, at = domain_of(domains, scope[len(scope) - 1]).states, first_row(domains, scope), 0
    while row >= 0:
        for column in columns:
            table[at] = source[row + column]
            at += 1
        row = next_row(domains, scope, row)


@helper
def load_column(states: Ints, cells: Ints32, columns: int, table: Floats) -> None:
    """For each state and lane, whether every `columns`-th cell allows it. Lanes past the last row allow all."""
    lanes = len(table) // len(states)
    for lane in range(lanes):
        cell = cells[lane * columns] if lane * columns < len(cells) else -1
        for digit in range(len(states)):
            table[digit * lanes + lane] = 1.0 if cell < 0 or cell == states[digit] else 0.0


@helper
def rescale(table: Floats, holds_logs: bool, in_logs: bool) -> float:
    """Put a table in logs or not, as the run is, and return the log of what it was divided by.

    Plain entries are kept zero or within a range where no product of two can underflow or overflow. The result is NaN
    if they are too far apart for that.
    """
    shift = 0.0
    if in_logs and not holds_logs:
        for at in range(len(table)):
            table[at] = math.log(table[at]) if table[at] > 0 else -math.inf
    if in_logs or holds_logs:
        shift = peak_of(table, 1)
        for at in range(len(table)):
            table[at] -= shift
        if in_logs:
            return shift
        for at in range(len(table)):
            if -math.inf < table[at] < -_WIDEST_LOG_RANGE:
                return math.nan
            table[at] = math.exp(table[at])
    outside = 0
    for at in range(len(table)):
        outside += ((table[at] > 0) & (table[at] < _SMALLEST)) | (table[at] > _LARGEST)
    if not outside:
        return shift
    low, high = math.inf, 0.0
    for entry in table:
        if entry > 0:
            low, high = min(low, entry), max(high, entry)
    if math.log(high) - math.log(low) > _WIDEST_LOG_RANGE:
        return math.nan
    middle = math.sqrt(low) * math.sqrt(high)
    for at in range(len(table)):
        table[at] /= middle
    return shift + math.log(middle)


@helper
def peak_of(logs: Floats, stride: int) -> float:
    """The largest of some logs, or 0 if all are of zero."""
    peak = -math.inf
    for at in range(0, len(logs), stride):
        peak = max(peak, logs[at])
    return peak if peak > -math.inf else 0.0


@helper
def _sum(table: Floats, stride: int, in_logs: bool) -> tuple[float, float]:
    """The sum of every `stride`-th entry, as a number and the log of its unit."""
    peak, total = peak_of(table, stride) if in_logs else 0.0, 0.0
    for at in range(0, len(table), stride):
        total += math.exp(table[at] - peak) if in_logs else table[at]
    return total, peak


@helper
def log_sum(table: Floats, stride: int, in_logs: bool) -> float:
    total, peak = _sum(table, stride, in_logs)
    return peak + math.log(total) if total else -math.inf


@helper
def store(domains: Domains, scope: Ints, table: Floats, stride: int, in_logs: bool, shift: float, out: Floats) -> None:
    """Normalise every `stride`-th entry of `table` into `out`, a full table over `scope`.

    Unless `shift` is NaN, `out` gets their logs plus that instead.
    """
    total, peak = _sum(table, stride, in_logs)
    if not len(scope):
        out[0] = 1.0 if math.isnan(shift) else log_sum(table, stride, in_logs) + shift
    elif total:
        columns, row, at = domain_of(domains, scope[len(scope) - 1]).states, first_row(domains, scope), 0
        while row >= 0:
            for column in columns:
                if math.isnan(shift):
                    out[row + column] = (math.exp(table[at] - peak) if in_logs else table[at]) / total
                elif in_logs or table[at]:
                    out[row + column] = (table[at] if in_logs else math.log(table[at])) + shift
                at += stride
            row = next_row(domains, scope, row)
