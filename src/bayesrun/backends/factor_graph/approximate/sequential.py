"""Draw variables one after another, many draws abreast, and weigh the draws."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.backends.factor_graph.approximate.tables import Assembler
from bayesrun.backends.factor_graph.choosing import choose, exponentiate
from bayesrun.backends.factor_graph.graph import Factor
from bayesrun.backends.factor_graph.potentials import Table
from bayesrun.native.kernels import Floats, Ints, Ints32, Words, helper, kernel, row
from bayesrun.native.random import uniform

_DRAW, _PROPOSE, _WEIGH = range(3)
_NUMBERS_IN_BATCH = 1 << 19


class Batch(NamedTuple):
    """`states` has a row for each variable and a column for each draw."""

    states: Ints32
    log_weights: Floats


def batch_width(sizes: Sequence[int]) -> int:
    return min(max(_NUMBERS_IN_BATCH // max(len(sizes) + max(sizes, default=0), 1), 32), 1 << 14)


class Sequential:
    """Proposes each variable of `proposed` from the product of its tables, then draws from `conditionals` in turn.

    A draw's weight is the product of `weights`, over the probability of what was proposed.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        proposed: Mapping[int, Sequence[Table]],
        conditionals: Sequence[Factor],
        weights: Sequence[Table],
    ) -> None:
        assembler = Assembler(sizes)
        for variable, tables in proposed.items():
            assembler.code += _PROPOSE, variable, sizes[variable], len(tables)
            for scope, table in tables:
                assembler.lookup(assembler.store(table), scope, variable)
        for factor in conditionals:
            assembler.code += _DRAW, factor.scope[-1], sizes[factor.scope[-1]], 1
            assembler.lookup(assembler.store(_accumulated(factor.table)), factor.scope, factor.scope[-1])
        for scope, table in weights:
            assembler.code += _WEIGH, 0, 0, 1
            assembler.lookup(assembler.store(table), scope)
        code, values = assembler.finish()
        self.sizes = sizes
        self.cost = 10 + len(code) // 4 + 10 * sum(sizes[variable] for variable in proposed)  # about 1 a nanosecond
        self.ceiling = math.inf if proposed else sum(float(table.max()) for _, table in weights)
        self._widest = max((sizes[variable] for variable in proposed), default=1)
        self._run = _run.bind(code, values)
        _run.load()

    def draw(self, count: int, random: Words) -> Batch:
        return self.complete(np.empty((len(self.sizes), count), dtype=np.int32), random)

    def complete(self, states: Ints32, random: Words) -> Batch:
        """Fill in this sequence's variables, given those already in `states`."""
        return self._through(states, random, replay=False)

    def weigh(self, states: Ints32) -> Floats:
        """The log weights that these draws would have had."""
        return self._through(states, np.zeros(0, dtype=np.uint64), replay=True).log_weights

    def _through(self, states: Ints32, random: Words, replay: bool) -> Batch:
        count = states.shape[1]
        log_weights, rows = np.zeros(count), np.empty(count, dtype=np.int64)
        self._run(states.ravel(), log_weights, rows, np.empty(count * self._widest), random, replay)
        return Batch(states, log_weights)


@np.errstate(invalid="ignore")
def _accumulated(table: Floats) -> Floats:
    """Running sums that end at exactly 1, so that a last state of probability zero is never drawn."""
    sums: Floats = table.cumsum(axis=-1, dtype=np.float64)
    return sums / sums[..., -1:]


@kernel
def _run(
    code: Ints,
    values: Floats,
    states: Ints32,
    log_weights: Floats,
    rows: Ints,
    scratch: Floats,
    random: Words,
    replay: int,
) -> int:
    at, count = 0, len(rows)
    while at < len(code):
        operation, drawn, size, tables = code[at], row(states, code[at + 1], count), code[at + 2], code[at + 3]
        at += 4
        if operation == _PROPOSE:
            for entry in range(count * size):
                scratch[entry] = 0.0
            for _ in range(tables):
                stride = code[at + 1]
                at = locate(code, at, states, rows)
                for draw in range(count):
                    for state in range(size):
                        scratch[draw * size + state] += values[rows[draw] + state * stride]
            _propose(scratch, size, drawn, log_weights, random, replay)
        else:
            at = locate(code, at, states, rows)
            if operation == _WEIGH:
                for draw in range(count):
                    log_weights[draw] += values[np.uint64(rows[draw])]
            elif not replay:
                _invert(values, rows, size, drawn, scratch, random)
    return 0


@helper
def locate(code: Ints, at: int, states: Ints32, rows: Ints) -> int:
    """Put each draw's place in the table described at `at` into `rows`, and step past the description."""
    start, end = code[at], at + 3 + 2 * int(code[at + 2])
    for draw in range(len(rows)):
        rows[draw] = start
    for axis in range(at + 3, end, 2):
        column, stride = row(states, code[axis], len(rows)), code[axis + 1]
        for draw in range(len(rows)):
            rows[draw] += column[draw] * stride
    return end


@helper
def _invert(cumulative: Floats, rows: Ints, size: int, drawn: Ints32, uniforms: Floats, random: Words) -> None:
    """Bisect all the draws' rows together, with no branch that depends on chance."""
    for draw in range(len(rows)):
        uniforms[draw], drawn[draw] = uniform(random), 0
    while size > 1:
        half = size >> 1
        for draw in range(len(rows)):
            drawn[draw] += half * (uniforms[draw] >= cumulative[np.uint64(rows[draw] + drawn[draw] + half - 1)])
        size -= half


@helper
def _propose(logs: Floats, size: int, drawn: Ints32, log_weights: Floats, random: Words, replay: int) -> None:
    for draw in range(len(drawn)):
        weights = row(logs, draw, size)
        total = exponentiate(weights)[1]
        if not replay:
            drawn[draw] = choose(weights, uniform(random) * total)
        if total > 0 and log_weights[draw] > -math.inf:
            log_weights[draw] += math.log(total / max(weights[drawn[draw]], 1e-300))
        else:
            log_weights[draw] = -math.inf
