"""The parts of a recurrence that must go one element at a time. All the rest has been hoisted into vector loops."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import reduce as fold
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.derivatives import Adjoint
from bayesrun.algebra.emission.body import Body, Shared, inside
from bayesrun.algebra.emission.elementary import INLINE
from bayesrun.algebra.emission.instructions import Lanes
from bayesrun.algebra.graph import Apply, Constant, Expr, Piece, Positions, Recurrence, Reduce, Take, in_order, walk


class Reducer(NamedTuple):
    operation: str
    identity: float


REDUCERS = {"sum": Reducer("add", 0.0), "prod": Reducer("mul", 1.0), "max": Reducer("max", -math.inf)}
_MOST_LAG, _MOST_PERIOD, _MOST_WRITTEN = 12, 9, 24  # in steps


class Run(NamedTuple):
    """Some rows of a schedule that come `repeats` times, each index moving on by its stride."""

    rows: Positions
    strides: Positions
    repeats: int


def run_forwards(recurrence: Recurrence, shared: Shared) -> None:
    """The latest few elements stay in registers."""
    one, lags = Lanes(shared.function, 1), _lags(recurrence)
    recent = _registers(_longest(lags), one)
    for piece, body in _steps(recurrence, recurrence.schedule, shared):
        axis, positions, expr = recurrence.pieces[piece]
        values = [one.load(cell) for cell in recent]
        body.values |= {read: values[lag - 1] for read, lag in lags[piece].items()}
        value = _step(expr, recurrence, body)
        body.write(recurrence, Constant(positions, (axis,)), value)
        for each, cell in zip([value, *values], recent, strict=False):
            one.store(each, cell)


def run_backwards(adjoint: Adjoint, recurrence: Recurrence, shared: Shared) -> None:
    """The adjoints of the next few elements are added up in registers.

    The share from the element just done is added last, so that one instruction a step is all that has to wait.
    """
    f, one, lags = shared.function, Lanes(shared.function, 1), _lags(recurrence)
    coming, (latest, latest_slope) = _registers(_longest(lags), one), _registers(2, one)

    def add_share(cell: str, before: str, own: str, slope: str) -> None:
        one.store(after := one.fused(own, slope, before), cell)
        with f.seldom(one.test("uno", after, 0)):
            one.store(one.add(before, INLINE["weigh"](one, own, slope)), cell)

    for piece, body in _steps(recurrence, recurrence.schedule[::-1], shared):
        axis, positions, _ = recurrence.pieces[piece]
        handed, *later = [one.load(cell) for cell in coming]
        before = one.add(body.read(adjoint, Constant(positions, (axis,))), handed)
        add_share(latest, before, one.load(latest), one.load(latest_slope))
        body.write(adjoint, Constant(positions, (axis,)), own := one.load(latest))
        for each, cell in zip([*later, one.number(-0.0)], coming, strict=True):
            one.store(each, cell)
        lag_at = {read.position: lag for read, lag in lags[piece].items()}
        slopes = [body.value(link.value) for link in adjoint.links[piece] if lag_at.get(link.position) == 1]
        one.store(own if slopes else 0, latest)
        one.store(fold(one.add, slopes) if slopes else 0, latest_slope)
        for link in adjoint.links[piece]:
            if (lag := lag_at.get(link.position, 0)) > 1:
                add_share(coming[lag - 1], one.load(coming[lag - 1]), own, body.value(link.value))
            elif not lag:
                with shared.loops([other for other in link.position.axes if other is not axis]) as indices:
                    inner = Body(shared, {**body.indices, **indices})
                    inner.add(adjoint, link.position, INLINE["weigh"](one, own, inner.value(link.value)))


def _lags(recurrence: Recurrence) -> list[dict[Take, int]]:
    """For each piece, the reads that always find the element made a certain few steps before."""
    which, index = recurrence.schedule.T
    made = np.full(recurrence.size, len(which))
    for number, piece in enumerate(recurrence.pieces):
        made[piece.positions[index[which == number]]] = np.flatnonzero(which == number)

    def lag(piece: Piece, at: Expr) -> int:
        if not (isinstance(at, Constant) and at.axes == (piece.axis,) and piece.axis.size and inside(recurrence, at)):
            return 0
        lags = made[piece.positions] - made[at.positions]
        return int(lags[0]) if (lags == lags[0]).all() else 0

    return [
        {
            read: steps
            for read in walk(piece.body)
            if isinstance(read, Take) and read.source is recurrence
            if 0 < (steps := lag(piece, read.position)) <= _MOST_LAG
        }
        for piece in recurrence.pieces
    ]


def _longest(lags: list[dict[Take, int]]) -> int:
    return max((lag for own in lags for lag in own.values()), default=1)


def _registers(count: int, one: Lanes) -> list[str]:
    cells = [one.function.local("double") for _ in range(count)]
    for cell in cells:
        one.store(0, cell)
    return cells


def _steps(recurrence: Recurrence, schedule: Positions, shared: Shared) -> Iterator[tuple[int, Body]]:
    """Loops over the rows of `schedule`, in which the caller writes each piece wherever it comes."""
    f, runs = shared.function, _runs(schedule)
    if runs is None:
        yield from _listed_steps(recurrence, schedule, shared)
    for rows, strides, repeats in runs or ():
        with f.loop(repeats) as turn:
            for (piece, first), stride in zip(rows.tolist(), strides.tolist(), strict=True):
                index = f.pure(f"add i64 {f.pure(f'mul i64 {turn}, {stride}')}, {first}")
                yield piece, Body(shared, {recurrence.pieces[piece].axis: index})


def _runs(schedule: Positions) -> list[Run] | None:
    """None for a schedule too irregular to write out."""
    runs: list[Run] = []
    while len(schedule):
        start = schedule[: 8 * _MOST_PERIOD]
        period = max(range(1, _MOST_PERIOD + 1), key=lambda period: period * (_repeats(start, period) - 1))
        repeats = _repeats(schedule, period)
        strides = schedule[period : 2 * period, 1] - schedule[:period, 1] if repeats > 1 else np.zeros(1, np.intp)
        runs.append(Run(schedule[:period], strides, repeats))
        if sum(len(run.rows) for run in runs) > _MOST_WRITTEN:
            return None
        schedule = schedule[period * repeats :]
    return runs


def _repeats(schedule: Positions, period: int) -> int:
    """How often the first pieces come round, with indices that move evenly."""
    if len(schedule) < 2 * period or schedule[period, 0] != schedule[0, 0]:
        return 1
    moves = np.diff(schedule[: len(schedule) // period * period].reshape(-1, period, 2), axis=0)
    return 1 + int(np.argmin(np.append((moves == moves[0] * [0, 1]).all(axis=(1, 2)), False)))


def _listed_steps(recurrence: Recurrence, schedule: Positions, shared: Shared) -> Iterator[tuple[int, Body]]:
    """One loop, which reads the schedule from memory and branches on the piece."""
    f, pool = shared.function, shared.memory.indices
    table = f.element("i32", pool.name, pool.reserve(schedule.shape, schedule))
    labels = {piece: f.name() for piece in np.flatnonzero(np.bincount(schedule[:, 0])).tolist()}
    with f.loop(schedule.size, 2) as at:
        row, done = f.element("i32", table, at), f.name()
        which = f.fresh(f"load i32, ptr {row}")
        index = f.index(f.element("i32", row, 1))
        cases = " ".join(f"i32 {piece}, label {label}" for piece, label in labels.items())
        f.do(f"switch i32 {which}, label {done} [{cases}]")
        for piece, label in labels.items():
            with f.block(label):
                yield piece, Body(shared, {recurrence.pieces[piece].axis: index})
                f.do(f"br label {done}")
        f.do(f"{done[1:]}:")


def _step(root: Expr, recurrence: Recurrence, body: Body) -> str:
    """Compute the nodes that depend on the recurrence itself, with a scalar loop for each reduction among them."""

    def pending(node: Expr) -> bool:
        return recurrence in node.sources and node not in body.values

    v, f = body.lanes, body.function
    for node in in_order([root], lambda node: node.children if pending(node) and not isinstance(node, Reduce) else ()):
        if pending(node) and isinstance(node, Reduce):
            (operation, identity), cell = REDUCERS[node.operation], f.local("double")
            v.store(identity, cell)
            with f.loop(node.axis.size) as index:
                inner = Body(body.shared, {**body.indices, node.axis: index})
                inner.values = {known: value for known, value in body.values.items() if node.axis not in known.axes}
                term = _step(node.body, recurrence, inner)
                v.store(INLINE[operation](v, v.load(cell), term), cell)
            body.values[node] = v.load(cell)
        elif pending(node) and (parts := _product_and_rest(node, recurrence)):
            body.values[node] = v.fused(*map(body.value, parts))
        elif pending(node):
            body.compute(node)
    return body.value(root)


def _product_and_rest(node: Expr, recurrence: Recurrence) -> tuple[Expr, ...]:
    """The x, y and z of a sum x * y + z, which then takes the time of one operation, or nothing."""
    if isinstance(node, Apply) and node.operation == "add":
        for product, rest in node.children[::-1], node.children:
            if isinstance(product, Apply) and product.operation == "mul" and recurrence in product.sources:
                return *product.children, rest
    return ()
