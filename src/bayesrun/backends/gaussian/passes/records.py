"""One step of a square-root Kalman filter, in array form (Kailath, Sayed and Hassibi, 2000, chapter 12).

What a stage carries in is its mean plus L z, for standard normal z, and its own rows add noise e. So every out is a
row of loadings on (z, e). Reflections turn (z, e) into three independent groups: the surprises that the observations
fix, the z of the next stage, and noise that nothing later depends on. No covariance is formed, subtracted or inverted,
so singular models and vast priors need no special care.

A record has a column for each of the new variables, with the loadings on it of the outs and then of the old z. For a
gradient it has those of e too, and lacks the third group. Records do not depend on the data, so a stage that meets an
L that its pattern has met before takes the same record: a long run, or many like sequences, need only a few.
"""

from __future__ import annotations

import math
from typing import Any

from bayesrun.backends.gaussian.passes.matrices import (
    NEGLIGIBLE,
    Matrix,
    alike,
    entry,
    fill,
    inside,
    multiply,
    padded,
    put,
    reflect,
    scale,
    squares,
    swap,
)
from bayesrun.backends.gaussian.passes.stages import ATTACHED, ROUNDING, STEADY, Stage
from bayesrun.native.kernels import Floats, helper, part

# A record starts with a constant of the log density, its count of redundant observations, its pattern, its count of
# observations, its height, the record that it was made from, and two records that have followed it.
CONSTANT, REDUNDANT, _KIND, _OBSERVED, _HEIGHT, SOURCE, _FOLLOWERS = range(7)
_HEAD = 8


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
def recall(records: Floats, stage: Stage, kind: int, before: int, recent: Floats) -> int:
    """A record that serves for this stage after the one `before`, or -1."""
    if stage.facts[STEADY] == 0 or recent[0] < 0:
        return -1
    for record in part(records, before + _FOLLOWERS, before + _HEAD):
        if record >= 0 and records[int(record) + _KIND] == kind:
            return int(record)
    for record in recent[1], recent[0]:
        if record >= 0:
            source = root_of(records, int(records[int(record) + SOURCE]))
            if stage.facts[ATTACHED] == 0 or alike(root_of(records, before), source, stage.carried):
                recent[1] = record
                follow(records, before, int(record))
                return int(record)
    return -1


@helper
def follow(records: Floats, before: int, record: int) -> None:
    records[before + _FOLLOWERS + (records[before + _FOLLOWERS] >= 0)] = float(record)


@helper
def _cancelled(columns: Matrix, out: int, start: int, end: int, size: float) -> bool:
    """Set the rest of a row to zero, if rounding is all that is left of it."""
    if not math.sqrt(squares(columns, out, start, end)) <= ROUNDING * size + NEGLIGIBLE:
        return False
    for column in range(start, end):
        put(columns, column, out, 0.0)
    return True


@helper
def _unused_column(columns: Matrix, column: int, count: int, rows: int) -> int:
    """Each row without noise leaves one."""
    row = 0
    while row < rows and column < count - 1:
        column, row = (column, row + 1) if entry(columns, column, row) == 0 else (column + 1, 0)
    return column


@helper
def _measure(stage: Stage, root: Matrix, sizes: Floats) -> None:
    """The size of what each out is a sum of."""
    for out in range(stage.outs):
        sizes[out] = math.sqrt(squares(stage.noises, out, 0, stage.own))
    for source in range(stage.carried):
        sd = math.sqrt(squares(root, source, 0, source + 1))
        for out in range(stage.outs):
            sizes[out] += sd * abs(entry(stage.columns, source, out))


@helper
def factor(records: Floats, stage: Stage, kind: int, before: int, start: int, height: int, spare: Floats) -> None:
    """Write the record at `start` from the one `before`. A redundant observation has minus its size as its sd."""
    carried, outs, count = stage.carried, stage.outs, stage.carried + stage.own
    head, own, sizes = part(records, start, start + _HEAD), part(spare, 0, count), part(spare, count, count + outs)
    fill(part(records, start, start + _HEAD + count * height), 0.0)
    head[_KIND], head[_OBSERVED], head[_HEIGHT] = float(kind), float(stage.observed), float(height)
    head[SOURCE], head[_FOLLOWERS], head[_FOLLOWERS + 1] = float(before), -1.0, -1.0
    columns, root = columns_of(records, start), root_of(records, before)
    multiply(columns, root, stage.columns, (carried, carried, outs), False, False)
    for noise in range(stage.own):
        scale(columns, carried + noise, 1.0, stage.noises, noise, outs)
    for source in range(min(count, height - outs)):
        put(columns, source, outs + source, 1.0)
    exact = False
    for out in range(stage.observed):
        noiseless = entry(stage.noises, stage.own, out) == 0
        if noiseless and not exact:
            exact = True
            _measure(stage, root, sizes)
        if noiseless and _cancelled(columns, out, out, count, sizes[out]):
            swap(columns, out, _unused_column(columns, out, count, outs + carried))
            put(columns, out, out, -sizes[out])
            head[REDUNDANT] += 1
        else:
            reflect(columns, out, own)
            head[CONSTANT] -= math.log(entry(columns, out, out) * math.sqrt(2 * math.pi))
    for out in range(stage.observed, outs if exact else 0):
        _cancelled(columns, out, stage.observed, count, sizes[out])
    for out in range(stage.observed, outs):
        reflect(columns, out, own)
