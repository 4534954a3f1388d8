"""Blocks of variables that Gibbs sampling redraws together, each by a small elimination (Jensen et al., 1995).

Blocks grow along the factors that bind their variables most tightly, and overlap, so that a change that a
deterministic table forces on its neighbours can be made in one move.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from bayesrun.backends.factor_graph.approximate.conditioning import Conditioned
from bayesrun.backends.factor_graph.approximate.tables import Assembler, floors, memberships
from bayesrun.backends.factor_graph.choosing import choose, exponentiate
from bayesrun.backends.factor_graph.potentials import Table, extent
from bayesrun.native.kernels import Floats, Ints, Ints32, Words, helper, kernel, stopped
from bayesrun.native.random import uniform

# Each variable, in the order drawn, with the earlier ones that its distribution depends on.
Block: TypeAlias = dict[int, set[int]]

_TIGHT = math.log(50)  # a factor with more grip than this on a variable holds it fast
_FIRMEST = 20.0  # the grip of a zero
_OVERLAP = 2  # a variable in this many blocks joins another only where it is held fast
_SUM, _DRAW = range(2)


class Sweep:
    """One redrawing of every block."""

    def __init__(self, problem: Conditioned, limit: int) -> None:
        sizes, factors = problem.sizes, problem.factors
        around = memberships(problem.core, factors)
        assembler = Assembler(sizes)
        starts = [assembler.store(table) for _, table in factors]
        self.cost, self._messages = 0, 0
        for block in _blocks(sizes, factors, around, limit):
            touching = sorted({number for variable in block for number in around[variable]})
            self._write(assembler, block, [(starts[number], factors[number].scope) for number in touching])
        self._code, self.values = assembler.finish()
        self._floors = floors(factors)
        self._sizes = np.array(sizes, dtype=np.int64)
        _run.load()

    def softened(self, power: float, penalty: float) -> Floats:
        """`values` for the distribution to this power, with each zero only `penalty` below its table's least log."""
        return np.asarray(power * np.maximum(self.values, self._floors) - penalty * (self.values == -np.inf))

    def run(self, values: Floats, state: Ints32, count: int, thin: int, random: Words, stop: Ints) -> Ints32:
        """Advance `state`, and return every `thin`th in a column. There are fewer than `count` if it was stopped."""
        out = np.empty((len(state), count), dtype=np.int32)
        scratch = np.empty(self._messages), np.empty(self._sizes.max())
        done = _run(self._code, self._sizes, values, *scratch, state, out.ravel(), count, thin, random, stop)
        return np.ascontiguousarray(out[:, :done])

    def _write(self, assembler: Assembler, block: Block, tables: list[tuple[int, Sequence[int]]]) -> None:
        """A step is its operation, variable, message's start, scope and tables. A message's lookup starts at ~start."""
        sizes, rank = assembler.sizes, {variable: at for at, variable in enumerate(block)}
        buckets: dict[int, list[tuple[int, Sequence[int]]]] = {variable: [] for variable in block}

        def place(start: int, scope: Sequence[int]) -> None:
            buckets[max(scope, key=lambda variable: rank.get(variable, -1))].append((start, scope))

        def step(operation: int, variable: int, message: int, scope: Sequence[int]) -> None:
            before = len(assembler.code)
            assembler.code += operation, variable, message, len(scope), *scope, len(buckets[variable])
            for table in buckets[variable]:
                assembler.lookup(*table, variable)
            self.cost += extent(sizes, scope) * (len(assembler.code) - before + 10 * sizes[variable])

        for table in tables:
            place(*table)
        used = 0
        for variable in reversed(block):
            if scope := sorted(block[variable]):
                step(_SUM, variable, used, scope)
                place(~used, scope)
                used += extent(sizes, scope)
        for variable in block:
            step(_DRAW, variable, 0, ())
        self._messages = max(self._messages, used)


def _blocks(sizes: Sequence[int], factors: list[Table], around: dict[int, list[int]], limit: int) -> list[Block]:
    """Every variable has a block with all that it holds fast, or as much of that as fits."""
    grips = [{variable: _grip(table, axis) for axis, variable in enumerate(scope)} for scope, table in factors]
    held = [{variable for variable, grip in each.items() if grip > _TIGHT} for each in grips]
    blocks: list[Block] = []
    times: Counter[int] = Counter()
    served: set[int] = set()
    for seed in around:
        is_held = any(seed in held[number] for number in around[seed])
        if seed in served or (is_held and times[seed] >= _OVERLAP):
            continue
        block: Block = {}
        rank: dict[int, int] = {}
        queue, tried, opened = [(False, 0.0, 0, 0, seed)], set(), set[int]()
        while queue:
            variable = heapq.heappop(queue)[-1]
            if variable in tried:
                continue
            tried.add(variable)
            earlier = {other for number in around[variable] for other in factors[number].scope if other in block}
            if _admit(sizes, block, rank, variable, earlier, limit):
                rank[variable] = len(rank)
                for number in set(around[variable]) - opened:
                    opened.add(number)
                    for other, grip in grips[number].items():
                        if other in held[number] or times[other] < _OVERLAP:
                            entry = other not in held[number], -round(grip), times[other], len(tried), other
                            heapq.heappush(queue, entry)
        blocks.append(block)
        times.update(block.keys())
        served.update(v for v in block if all(held[number] <= block.keys() for number in around[v]))
    return blocks


def _grip(table: Floats, axis: int) -> float:
    """How far apart the logs along `axis` typically are."""
    high, low = table.max(axis=axis), table.min(axis=axis)
    return float(np.minimum(high[high > -np.inf] - low[high > -np.inf], _FIRMEST).mean())


def _admit(
    sizes: Sequence[int], block: Block, rank: dict[int, int], variable: int, earlier: set[int], limit: int
) -> bool:
    """Add `variable`, to be summed out first, unless the tables that this enlarges would exceed `limit`."""
    changed, child, scope = {}, variable, earlier
    while True:
        if len(scope) > 1 and sizes[child] * extent(sizes, scope) > limit:
            return False
        changed[child] = scope
        if not scope:
            break
        child = max(scope, key=rank.__getitem__)
        if scope - {child} <= block[child]:
            break
        scope = block[child] | scope - {child}
    block.update(changed)
    return True


@kernel
def _run(
    code: Ints,
    sizes: Ints,
    values: Floats,
    messages: Floats,
    scratch: Floats,
    state: Ints32,
    out: Ints32,
    count: int,
    thin: int,
    random: Words,
    stop: Ints,
) -> int:
    for done in range(count):
        for _ in range(thin):
            if stopped(stop):
                return done
            at = 0
            while at < len(code):
                operation, variable, message = code[at], code[at + 1], code[at + 2]
                logs, scope = scratch[: sizes[variable]], code[at + 4 : at + 4 + code[at + 3]]
                tables = at + 4 + len(scope)
                # The block's old states are not needed, so its own places in `state` count through the scope.
                for other in scope:
                    state[other] = 0
                while True:
                    at = _gather(code, tables, values, messages, state, logs)
                    top, total = exponentiate(logs)
                    if operation == _DRAW:
                        state[variable] = choose(logs, uniform(random) * total)
                        break
                    messages[message] = top + math.log(total) if total > 0 else -math.inf
                    message += 1
                    if not _advance(state, scope, sizes):
                        break
        for variable in range(len(state)):
            out[variable * count + done] = state[variable]
    return count


@helper
def _gather(code: Ints, at: int, values: Floats, messages: Floats, state: Ints32, logs: Floats) -> int:
    """Sum the tables listed at `at` into `logs`, for each state of their variable, and step past the list."""
    for entry in range(len(logs)):
        logs[entry] = 0.0
    tables = code[at]
    at += 1
    for _ in range(tables):
        start, stride, end = code[at], code[at + 1], at + 3 + 2 * int(code[at + 2])
        source, place = (values, start) if start >= 0 else (messages, ~start)
        for axis in range(at + 3, end, 2):
            place += state[np.uint64(code[np.uint64(axis)])] * code[np.uint64(axis + 1)]
        for entry in range(len(logs)):
            logs[entry] += source[np.uint64(place + entry * stride)]
        at = end
    return at


@helper
def _advance(state: Ints32, scope: Ints, sizes: Ints) -> bool:
    for axis in range(len(scope) - 1, -1, -1):
        state[scope[axis]] += 1
        if state[scope[axis]] < sizes[scope[axis]]:
            return True
        state[scope[axis]] = 0
    return False
