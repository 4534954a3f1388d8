"""One step of a square-root Kalman filter, in array form (Kailath, Sayed and Hassibi, 2000, chapter 12).

What a stage carries in is its mean plus L z, for standard normal z, and its own rows add noise e. So every out is a
row of loadings on (z, e). Reflections turn (z, e) into three independent groups: the surprises that the observations
fix, the z of the next stage, and noise that nothing later depends on. No covariance is formed, subtracted or inverted,
so singular models and vast priors need no special care. Where nothing would cancel, Cholesky's method gives the same.

A record has a column for each of the new variables, with the loadings on it of the outs and then of the old z. For a
gradient it has those of e too, and lacks the third group. Records do not depend on the data, so a stage that meets an
L that its pattern has met before takes the same record: a long run, or many like sequences, need only a few.

A flat value has noise so vast that its columns never mix with the rest, as long as rounding is cleared from them. That
is the exact diffuse filter: each observation that has a vast loading uses one such column up.
"""

from __future__ import annotations

import math
from typing import Any

from bayesrun.backends.gaussian.passes.layout import State
from bayesrun.backends.gaussian.passes.matrices import (
    NEGLIGIBLE,
    Matrix,
    alike,
    cholesky,
    entry,
    fill,
    gram,
    inside,
    lower_product,
    padded,
    put,
    reflect,
    scale,
    squares,
    swap,
)
from bayesrun.backends.gaussian.passes.stages import ATTACHED, ROUNDING, STEADY, WARY, Stage
from bayesrun.native.kernels import Floats, helper, part, row

# A record starts with a constant of the log density, its count of redundant observations, its pattern, its count of
# observations, its height, the record that it was made from, and two records that have followed it.
CONSTANT, REDUNDANT, _KIND, _OBSERVED, _HEIGHT, SOURCE, _FOLLOWERS = range(7)
_HEAD = 8
_WARY_FOR = 6.0
VAST = 1e50  # halfway to the sd of a flat value
_VAST_ROUNDING = 1e-11


@helper
def record_sizes(carried: Any, own: Any, outs: Any, for_gradient: bool) -> tuple[Any, Any, Any]:
    """The height of a record, the room that it keeps, and the room that making it takes."""
    height = padded(outs + carried + own * for_gradient)
    return height, _HEAD + height * (outs if for_gradient else carried + own), _HEAD + height * (carried + own + 1)


@helper
def columns_of(records: Floats, record: int) -> Matrix:
    return Matrix(part(records, record + _HEAD, len(records)), int(records[record + _HEIGHT]))


@helper
def root_of(records: Floats, record: int) -> Matrix:
    """The columns of the L that a record leaves."""
    observed = int(records[record + _OBSERVED])
    return inside(columns_of(records, record), observed, observed)


@helper
def recall(records: Floats, stage: Stage, kind: int, before: int, recent: Floats, diffuse: bool) -> int:
    """A record that serves for this stage after the one `before`, or -1. Vast roots cannot be compared."""
    if stage.facts[STEADY] == 0 or recent[0] < 0:
        return -1
    for record in part(records, before + _FOLLOWERS, before + _HEAD):
        if record >= 0 and records[int(record) + _KIND] == kind:
            return int(record)
    for record in recent[1], recent[0]:
        if record >= 0:
            source = root_of(records, int(records[int(record) + SOURCE]))
            if stage.facts[ATTACHED] == 0 or (not diffuse and alike(root_of(records, before), source, stage.carried)):
                recent[1] = record
                follow(records, before, int(record))
                return int(record)
    return -1


@helper
def follow(records: Floats, before: int, record: int) -> None:
    records[before + _FOLLOWERS + (records[before + _FOLLOWERS] >= 0)] = float(record)


@helper
def _clear_rounding(columns: Matrix, out: int, start: int, end: int, size: float) -> bool:
    """Set the rest of a row to zero, if rounding is all that is left of it."""
    if not math.sqrt(squares(columns, out, start, end)) <= ROUNDING * size + NEGLIGIBLE:
        return False
    for column in range(start, end):
        put(columns, column, out, 0.0)
    return True


@helper
def _clear_vast_rounding(columns: Matrix, out: int, start: int, end: int, outs: int, size: float) -> None:
    """Likewise for its entries in vast columns, and for any of those that is as nothing to the rest of its column."""
    cancelled = math.sqrt(squares(columns, out, start, end)) < _VAST_ROUNDING * size
    for column in range(start, end):
        largest = 0.0
        for other in range(start, outs):
            largest = max(largest, abs(entry(columns, column, other)))
        if largest > VAST and (cancelled or abs(entry(columns, column, out)) < _VAST_ROUNDING * largest):
            put(columns, column, out, 0.0)


@helper
def _unused_column(columns: Matrix, column: int, count: int, rows: int) -> int:
    """Each row without noise leaves one."""
    at = 0
    while at < rows and column < count - 1:
        column, at = (column, at + 1) if entry(columns, column, at) == 0 else (column + 1, 0)
    return column


@helper
def _measure(stage: Stage, root: Matrix, sizes: Floats, most: float) -> None:
    """The size of what each out is a sum of, without any loadings above `most`."""
    for out in range(stage.outs):
        sizes[out] = _length(stage.noises, out, stage.own, most)
    for source in range(stage.carried):
        sd = _length(root, source, source + 1, most)
        for out in range(stage.outs):
            sizes[out] += sd * abs(entry(stage.columns, source, out))


@helper
def _length(columns: Matrix, out: int, count: int, most: float) -> float:
    total = 0.0
    for column in range(count):
        total += entry(columns, column, out) ** 2 if abs(entry(columns, column, out)) < most else 0.0
    return math.sqrt(total)


@helper
def _by_cholesky(stage: Stage, loadings: Matrix, columns: Matrix, for_gradient: bool) -> bool:
    """`loadings` are the outs' on z. The record is the start of the Cholesky factor of the covariance of its rows."""
    carried, outs, count = stage.carried, stage.outs, stage.outs if for_gradient else stage.carried + stage.own
    for out in range(outs):
        scale(columns, out, 1.0, stage.noises, stage.own + 1 + out, outs)
    gram(columns, loadings, carried, outs, True)
    for out in range(outs):
        for source in range(carried):
            put(columns, out, outs + source, entry(loadings, source, out))
        for source in range(stage.own if for_gradient else 0):
            put(columns, out, outs + carried + source, entry(stage.noises, source, out))
    for column in range(outs, count):
        fill(row(columns.values, column, columns.stride), 0.0)
        scale(columns, column, 1.0, loadings, column - outs, outs)
        put(columns, column, column, 1.0)
    return cholesky(columns, count)


@helper
def factor(state: State, stage: Stage, kind: int, before: int, start: int, diffuse: bool) -> None:
    """Write the record at `start` from the one `before`."""
    records, scratch, for_gradient = state.records, state.scratch, len(state.for_gradient) > 0
    carried, outs, head = stage.carried, stage.outs, part(records, start, start + _HEAD)
    head[CONSTANT], head[REDUNDANT], head[_KIND], head[_OBSERVED] = 0.0, 0.0, float(kind), float(stage.observed)
    head[_HEIGHT] = float(record_sizes(carried, stage.own, outs, for_gradient)[0])
    head[SOURCE], head[_FOLLOWERS], head[_FOLLOWERS + 1] = float(before), -1.0, -1.0
    columns, root, loadings = columns_of(records, start), root_of(records, before), Matrix(scratch, padded(outs))
    lower_product(loadings, root, stage.columns, carried, outs)
    # The quick way needs the third group to have a variable for each z, as it has when nothing old is kept.
    quick = stage.facts[WARY] == 0 and not diffuse and (for_gradient or outs == stage.own)
    if not (quick and _by_cholesky(stage, loadings, columns, for_gradient)):
        stage.facts[WARY] = _WARY_FOR if quick else max(stage.facts[WARY] - 1, 0.0)
        _by_reflections(stage, root, loadings, columns, scratch, diffuse)
    for out in range(stage.observed):
        sd = entry(columns, out, out)
        if sd <= 0:
            head[REDUNDANT] += 1
        else:
            head[CONSTANT] -= math.log(sd * math.sqrt(2 * math.pi))


@helper
def _by_reflections(
    stage: Stage, root: Matrix, loadings: Matrix, columns: Matrix, spare: Floats, diffuse: bool
) -> None:
    """A redundant observation is given minus its size as its sd."""
    carried, outs, count, height = stage.carried, stage.outs, stage.carried + stage.own, columns.stride
    own, sizes, vast = row(spare, 0, count), row(spare, 1, count), row(spare, 2, count)
    fill(part(columns.values, 0, count * height), 0.0)
    for source in range(carried):
        scale(columns, source, 1.0, loadings, source, outs)
    for noise in range(stage.own):
        scale(columns, carried + noise, 1.0, stage.noises, noise, outs)
    for source in range(min(count, height - outs)):
        put(columns, source, outs + source, 1.0)
    if diffuse:
        _measure(stage, root, vast, math.inf)
    exact = False
    for out in range(stage.observed):
        noiseless = entry(stage.noises, stage.own, out) == 0
        if noiseless and not exact:
            exact = True
            _measure(stage, root, sizes, VAST if diffuse else math.inf)
        if diffuse:
            _clear_vast_rounding(columns, out, out, count, outs, vast[out])
        if noiseless and _clear_rounding(columns, out, out, count, sizes[out]):
            swap(columns, out, _unused_column(columns, out, count, outs + carried))
            put(columns, out, out, -sizes[out])
        else:
            reflect(columns, out, own)
    for out in range(stage.observed, outs):
        if diffuse:
            _clear_vast_rounding(columns, out, stage.observed, count, outs, vast[out])
            _clear_vast_rounding(columns, out, out, count, outs, vast[out])
        if exact:
            _clear_rounding(columns, out, stage.observed, count, sizes[out])
        reflect(columns, out, own)
