"""What rows of cases leave open: expected counts of table entries, and draws of the empty cells.

Learning asks this of the same rows many times over, with other numbers in the tables. So one order of elimination
serves every row, and a row eliminates only its own gaps, which mostly fall into small separate parts. The program
of `elimination/` would pay for the whole junction tree in every row, or for a plan of its own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.backends.factor_graph.choosing import choose, exponentiate
from bayesrun.backends.factor_graph.elimination.workspace import elimination_order
from bayesrun.limits import Budget
from bayesrun.native.kernels import Floats, Ints, Ints32, helper, kernel, part, row
from bayesrun.native.tiering import tiering

_DONE, _NO_ROOM, _NO_INDEX, _UNDERFLOW = range(4)
_SMALL, _FAINT = 1e-60, 1e-290
_MOST_TO_ORDER = 5000


class Uses(NamedTuple):
    """Factors whose tables have one shape. That of `scopes[i]` starts at `starts[i] + row * row_stride`."""

    scopes: Ints
    starts: Ints
    row_stride: int = 0


class Gaps:
    """`cells` has a line for each variable and a column for each row, with -1 for a gap. Serves one thread.

    `fallback` is an order of elimination for a graph that is too large to plan for.
    """

    def __init__(
        self, sizes: Ints, uses: Sequence[Uses], cells: Ints32, weights: Floats, fallback: Ints, budget: Budget
    ) -> None:
        self._weights, self._budget = weights, budget
        self._order = _order(sizes, uses, cells.min(axis=1) < 0, fallback)
        self._rank = np.argsort(self._order)
        self._cells = np.ascontiguousarray(cells[self._order].T, dtype=np.int32)
        self._sizes, self._gaps = sizes[self._order], (self._cells < 0).sum(axis=1)
        self._scopes = np.concatenate([self._rank[use.scopes].ravel() for use in uses])
        self._strides = np.concatenate([strides_of(sizes[use.scopes]).ravel() for use in uses])
        lengths = np.concatenate([np.full(len(use.scopes), use.scopes.shape[1]) for use in uses])
        self._bounds = np.concatenate([[0], lengths.cumsum()])
        self._origin = np.concatenate([use.starts for use in uses])
        self._row_stride = np.concatenate([np.full(len(use.scopes), use.row_stride) for use in uses])
        self._operations = 5 * len(weights) * len(lengths) + 100 * int(self._gaps.sum())
        self._room, self._widest = 16 * int(self._gaps.max()) + 1024, 1024
        self._work: _Work | None = None

    def counts(self, tables: Floats, in_logs: bool = False) -> tuple[Floats, Floats]:
        """The log probability of each row, and the weighted expected count of each entry of `tables`."""
        return self._sweep(tables, in_logs, np.empty(0, np.int64), np.empty(0), np.empty(0, np.int32))

    def draw(
        self, tables: Floats, copies: Ints, rng: np.random.Generator, in_logs: bool = False
    ) -> tuple[Ints32, Floats]:
        """So many `copies` of each row with its gaps drawn, laid out as `cells` is, and their weighted counts."""
        drawn = np.empty((int(copies.sum()), len(self._sizes)), np.int32)
        _, counts = self._sweep(tables, in_logs, copies, rng.random(int(copies @ self._gaps)), drawn.ravel())
        return drawn.T[self._rank], counts

    def _sweep(
        self, tables: Floats, in_logs: bool, copies: Ints, uniforms: Floats, drawn: Ints32
    ) -> tuple[Floats, Floats]:
        logs, operations = np.empty(len(self._weights)), self._operations + 2 * len(drawn) + 5 * len(uniforms)
        rows = _Rows(self._origin, self._row_stride, self._cells.ravel(), self._weights, logs)
        while True:
            self._work = work = self._work or self._allocate(len(tables))
            work.values[: len(tables)], work.counts[: len(tables)] = tables, 0
            status = tiering.run(_sweep, operations, work, rows, copies, uniforms, drawn, len(tables), int(in_logs))
            if status == _DONE:
                return logs, work.counts[: len(tables)].copy()
            if status == _UNDERFLOW:  # Evidence yet to come may favour a state that is now too faint for floats.
                with np.errstate(divide="ignore"):
                    tables, in_logs = np.log(tables), True
                continue
            self._room, self._work = self._room * (4 if status == _NO_ROOM else 1), None
            self._widest *= 4 if status == _NO_INDEX else 1

    def _allocate(self, entries: int) -> _Work:
        variables, room = len(self._sizes), self._room
        hint = "give nodes fewer parents, or raise the limit with --max-memory"
        self._budget.require(4 * room + self._widest + 2 * entries, "filling in the gaps of one row", hint=hint)
        arrays = [
            self._sizes,
            *(np.pad(bounds, (0, variables)) for bounds in (self._bounds[:-1], self._bounds[1:])),
            *(np.pad(array, (0, room // 2)) for array in (self._scopes, self._strides)),
            *np.zeros((2, len(self._origin) + variables), np.int64),
            *np.zeros((3, variables), np.int64),
            np.zeros(self._widest, np.int64),
            np.empty(room),
            *np.empty((2, entries + room // 2)),
        ]
        return _Work._make(arrays)


def strides_of(shapes: Ints) -> Ints:
    strides: Ints = np.cumprod(shapes[:, ::-1], axis=1)[:, ::-1] // shapes
    return strides


def _order(sizes: Ints, uses: Sequence[Uses], open_: np.ndarray, fallback: Ints) -> Ints:
    if not 2 < open_.sum() <= _MOST_TO_ORDER:
        return fallback
    scopes = {tuple(sorted(set(scope[open_[scope]].tolist()))) for use in uses for scope in use.scopes}
    planned = elimination_order(sizes.tolist(), sorted(scopes), dict.fromkeys(np.flatnonzero(open_).tolist(), 0))
    return np.array(list(dict.fromkeys([*planned, *fallback.tolist()])), np.int64)


class _Work(NamedTuple):
    """Variables are numbered in their order of elimination. Items are the factors, then a message for each variable."""

    sizes: Ints
    scope_start: Ints  # for each item
    scope_end: Ints
    scopes: Ints
    strides: Ints
    offset: Ints  # of each item in `values`, with the row's cells sliced out
    following: Ints  # the next item in the same bucket
    bucket: Ints  # each variable's first item, or -1
    clique_start: Ints
    step: Ints  # for each variable; zero between uses
    entry: Ints  # of one item, for each entry of a clique
    cliques: Floats  # each variable's distribution given the scope of its message
    values: Floats  # the tables, then the messages
    counts: Floats  # of each of `values`


class _Rows(NamedTuple):
    origin: Ints  # of each factor's table in the first row
    row_stride: Ints
    cases: Ints32
    weights: Floats
    logs: Floats


@kernel
def _sweep(work: _Work, rows: _Rows, copies: Ints, uniforms: Floats, drawn: Ints32, entries: int, in_logs: int) -> int:
    sizes, scope_start, scope_end, scopes, strides, offset, following, bucket = work[:8]
    origin, row_stride, cases, weights, logs = rows
    width, factors, made, used = len(sizes), len(origin), 0, 0
    for case in range(len(weights)):
        cells, log, chance = row(cases, case, width), 0.0, 1.0
        for variable in range(width):
            bucket[variable] = -1
        for factor in range(factors):
            at, first = origin[factor] + case * row_stride[factor], width
            for axis in range(scope_start[factor], scope_end[factor]):
                cell = cells[scopes[axis]]
                at += max(cell, 0) * strides[axis]
                first = min(first, scopes[axis] if cell < 0 else width)
            if first < width:
                offset[factor], following[factor], bucket[first] = at, bucket[first], factor
            else:
                work.counts[at] += weights[case]
                log, chance = (log + work.values[at], chance) if in_logs else _times(log, chance, work.values[at])
        status, log, chance = _inward(work, cells, factors, entries, log, chance, in_logs)
        if status != _DONE:
            return status
        logs[case] = log + math.log(chance)
        if not len(copies):
            _outward(work, factors, weights[case])
            continue
        for _ in range(copies[case]):
            used += _draw(work, factors, cells, weights[case] / copies[case], uniforms[used:], row(drawn, made, width))
            made += 1
    return _DONE


@helper
def _times(log: float, chance: float, factor: float) -> tuple[float, float]:
    """A running product, `exp(log) * chance`, that seldom takes a log."""
    if _SMALL < chance * factor < 1 / _SMALL:
        return log, chance * factor
    return (log + math.log(chance) + math.log(factor) if factor > 0 else -math.inf), 1.0


@helper
def _inward(
    work: _Work, cells: Ints32, factors: int, value_top: int, log: float, chance: float, in_logs: int
) -> tuple[int, float, float]:
    """Bucket elimination (Dechter, 1999), keeping each clique as a conditional distribution."""
    sizes, scopes, step, width = work.sizes, work.scopes, work.step, len(work.sizes)
    scope_top, clique_top = work.scope_end[factors - 1], 0
    for variable in range(width):
        item, message, states = work.bucket[variable], factors + variable, sizes[variable]
        if item < 0:
            continue
        work.scope_start[message], size, first = scope_top, 1, width
        while item >= 0:
            for axis in range(work.scope_start[item], work.scope_end[item]):
                other = scopes[axis]
                if other != variable and cells[other] < 0 and not step[other]:
                    if scope_top == len(scopes) or size > len(work.entry):
                        return (_NO_ROOM if scope_top == len(scopes) else _NO_INDEX), log, chance
                    step[other], scopes[scope_top], work.strides[scope_top] = 1, other, size
                    scope_top, size, first = scope_top + 1, size * sizes[other], min(first, other)
            item = work.following[item]
        for axis in range(work.scope_start[message], scope_top):
            step[scopes[axis]] = 0
        if size * states > len(work.entry):
            return _NO_INDEX, log, chance
        if clique_top + size * states > len(work.cliques) or value_top + size > len(work.values):
            return _NO_ROOM, log, chance
        work.scope_end[message], work.offset[message], work.clique_start[variable] = scope_top, value_top, clique_top
        clique = part(work.cliques, clique_top, clique_top + size * states)
        if in_logs:
            _eliminate_in_logs(work, variable, message, clique)
            log += work.values[value_top] if first == width else 0.0
        else:
            status, log, chance = _eliminate(work, variable, message, clique, log, chance)
            if status != _DONE:
                return status, log, chance
        if first < width:
            work.following[message], work.bucket[first] = work.bucket[first], message
        clique_top, value_top = clique_top + size * states, value_top + size
    return _DONE, log, chance


@helper
def _eliminate(
    work: _Work, variable: int, message: int, clique: Floats, log: float, chance: float
) -> tuple[int, float, float]:
    """Fill in a clique and its message, which is scaled to a total of 1."""
    item, states, start, total = work.bucket[variable], work.sizes[variable], work.offset[message], 1.0
    for at in range(len(clique)):
        clique[at] = 1.0
    while item >= 0:
        _list_entries(work, item, variable, message)
        scale, total = 1 / total if total > 0 else 0.0, 0.0
        for at in range(len(clique)):
            before, value = clique[at], work.values[work.entry[at]]
            clique[at] = product = before * scale * value
            if product < _FAINT and min(before, value) > 0:
                return _UNDERFLOW, log, chance
            total += product
        log, chance = _times(log, chance, total)
        item = work.following[item]
    for given in range(len(clique) // states):
        mass = _normalise(row(clique, given, states))
        work.values[start + given], work.counts[start + given] = mass / total if mass else 0.0, 0.0
    return _DONE, log, chance


@helper
def _eliminate_in_logs(work: _Work, variable: int, message: int, clique: Floats) -> None:
    """The same, where `values` holds logs. The message is not scaled."""
    item, states, start = work.bucket[variable], work.sizes[variable], work.offset[message]
    for at in range(len(clique)):
        clique[at] = 0.0
    while item >= 0:
        for at in range(_list_entries(work, item, variable, message)):
            clique[at] += work.values[work.entry[at]]
        item = work.following[item]
    for given in range(len(clique) // states):
        top, _ = exponentiate(row(clique, given, states))
        mass = _normalise(row(clique, given, states))
        work.values[start + given], work.counts[start + given] = top + math.log(mass) if mass else -math.inf, 0.0


@helper
def _normalise(line: Floats) -> float:
    mass = 0.0
    for weight in line:
        mass += weight
    scale = 1 / mass if mass > 0 else 0.0
    for state in range(len(line)):
        line[state] *= scale
    return mass


@helper
def _list_entries(work: _Work, item: int, variable: int, message: int) -> int:
    """List where in `values` each entry of a clique finds `item`, and count them. `variable` changes fastest."""
    entry, step, size = work.entry, work.step, work.sizes[variable]
    for axis in range(work.scope_start[item], work.scope_end[item]):
        step[work.scopes[axis]] += work.strides[axis]
    start, stride = work.offset[item], step[variable]
    for state in range(size):
        entry[state] = start + state * stride
    for axis in range(work.scope_start[message], work.scope_end[message]):
        stride, grown = step[work.scopes[axis]], size * work.sizes[work.scopes[axis]]
        for at in range(size, grown):
            entry[at] = entry[at - size] + stride
        size = grown
    for axis in range(work.scope_start[item], work.scope_end[item]):
        step[work.scopes[axis]] = 0
    return int(size)


@helper
def _outward(work: _Work, factors: int, weight: float) -> None:
    """The counts of a message, times its clique, are shared out to the items that the clique was made from."""
    for variable in range(len(work.sizes) - 1, -1, -1):
        item, message, states = work.bucket[variable], factors + variable, work.sizes[variable]
        if item < 0:
            continue
        if work.scope_start[message] == work.scope_end[message]:
            work.counts[work.offset[message]] = weight
        start = work.clique_start[variable]
        while item >= 0:
            size = _list_entries(work, item, variable, message)
            clique = part(work.cliques, start, start + size)
            if item == work.bucket[variable]:
                for given in range(size // states):
                    line, count = row(clique, given, states), work.counts[work.offset[message] + given]
                    for state in range(states):
                        line[state] *= count
            for at in range(size):
                work.counts[work.entry[at]] += clique[at]
            item = work.following[item]


@helper
def _draw(work: _Work, factors: int, cells: Ints32, weight: float, uniforms: Floats, drawn: Ints32) -> int:
    """Fill in a row and count the entries that it then uses. Returns how many of `uniforms` are used up."""
    used = 0
    for variable in range(len(cells) - 1, -1, -1):
        drawn[variable], item = max(cells[variable], 0), work.bucket[variable]
        if item >= 0:
            states = work.sizes[variable]
            start = work.clique_start[variable] + states * _place(work, factors + variable, cells, drawn)
            drawn[variable] = choose(part(work.cliques, start, start + states), uniforms[used])
            used += 1
        while item >= 0:
            if item < factors:
                work.counts[work.offset[item] + _place(work, item, cells, drawn)] += weight
            item = work.following[item]
    return used


@helper
def _place(work: _Work, item: int, cells: Ints32, drawn: Ints32) -> int:
    """How far the drawn gaps move along an item's table."""
    place = 0
    for axis in range(work.scope_start[item], work.scope_end[item]):
        place += drawn[work.scopes[axis]] * work.strides[axis] * (cells[work.scopes[axis]] < 0)
    return place
