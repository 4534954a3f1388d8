"""Bucket elimination (Dechter, 1999), as products of two tables at a time. No clique's table is ever held."""

from __future__ import annotations

from typing import NamedTuple

from bayesrun.backends.factor_graph.elimination.contraction import SHORTEST_VECTOR
from bayesrun.backends.factor_graph.elimination.program import (
    KEPT,
    LEAVES,
    MAX,
    MAXIMISED,
    SAMPLE,
    SUM,
    TASK,
    Program,
    emit,
    product_size,
    shape_of,
)
from bayesrun.native.kernels import Ints, helper

_IN_LEFT, _IN_RIGHT, _IN_RESULT = 1, 2, 4
_WINDOW = 10  # how many tables of a bucket are compared in choosing the next pair
_WORTH_ARRANGING = 1024  # multiplications
_LONG_VECTOR = 64


class Scratch(NamedTuple):
    role: Ints
    position: Ints  # of each variable in the order
    uses: Ints  # how many of the tables not yet multiplied have each variable
    mark: Ints  # zero between uses
    layout: Ints
    bucket: Ints  # the first table that waits for each variable in the order
    chain: Ints  # the next table in the same bucket
    pile: Ints


@helper
def forward_pass(program: Program, scratch: Scratch, order: Ints) -> int:
    """Eliminate the variables in `order` that are not kept, and return the table that is left."""
    last, bucket, chain, pile = 0, scratch.bucket, scratch.chain, scratch.pile
    for at in range(len(order)):
        scratch.position[order[at]], scratch.uses[order[at]], bucket[at] = at, 0, -1
        last += scratch.role[order[at]] != KEPT
    bucket[last] = -1
    scratch.position[len(scratch.position) - 1] = len(order)  # the lane is always the fastest axis
    for leaf in range(1, program.facts[LEAVES] + 1):
        for variable in shape_of(program, leaf).axes:
            scratch.uses[variable] += 1
        _file(program, scratch.position, leaf, last, bucket, chain)
    for at in range(last + 1):
        table, height = bucket[at], 0
        while table >= 0:
            pile[height], table = table, chain[table]
            height += 1
        if height == 1 and at < last:
            pile[1], height = 0, 2
        while height > 1:
            _choose_pair(program, scratch.mark, pile[max(height - _WINDOW, 0) : height])
            height -= 1
            pivot = order[at] if at < last else -1
            pile[height - 1] = _multiply(program, scratch, pile[height - 1], pile[height], pivot)
        if height and at < last:
            _file(program, scratch.position, pile[0], last, bucket, chain)
    return int(pile[0]) if bucket[last] >= 0 else 0


@helper
def _file(program: Program, position: Ints, table: int, at: int, bucket: Ints, chain: Ints) -> None:
    """Put `table` in the bucket of its first variable to be eliminated, or failing that in bucket `at`."""
    for variable in shape_of(program, table).axes:
        at = min(at, position[variable])
    chain[table], bucket[at] = bucket[at], table


@helper
def _choose_pair(program: Program, mark: Ints, tables: Ints) -> None:
    """Move to the end of `tables` the two whose product is smallest, judging by the smallest table's partners."""
    top = len(tables) - 1
    if top < 2:
        return
    for at in range(top):
        if program.extent[tables[at]] < program.extent[tables[top]]:
            tables[at], tables[top] = tables[top], tables[at]
    best, least = 0, product_size(program, mark, tables[0], tables[top])
    for at in range(1, top):
        size = product_size(program, mark, tables[at], tables[top])
        if size < least:
            best, least = at, size
    tables[best], tables[top - 1] = tables[top - 1], tables[best]


@helper
def _multiply(program: Program, scratch: Scratch, a: int, b: int, pivot: int) -> int:
    """Emit the product of two tables, less the variables that no other table has and that go the way of `pivot`."""
    role, position, uses, mark, layout = scratch[:5]
    stage = role[pivot] if pivot >= 0 else -1
    for variable in shape_of(program, a).axes:
        mark[variable] = _IN_LEFT
    for variable in shape_of(program, b).axes:
        uses[variable] -= mark[variable]
        mark[variable] |= _IN_RIGHT
    rank, only_a, only_b, work = 0, 1, 1, 1
    for side in range(2):
        for variable in shape_of(program, b if side else a).axes:
            if side and mark[variable] & _IN_LEFT:
                continue
            work *= program.counts[variable]
            # A draw weighs every combination of the variables that a step eliminates, so there it takes only one.
            if uses[variable] > 1 or role[variable] != stage or (program.facts[TASK] == SAMPLE and variable != pivot):
                only_a *= program.counts[variable] if mark[variable] == _IN_LEFT else 1
                only_b *= program.counts[variable] if mark[variable] == _IN_RIGHT else 1
                mark[variable] |= _IN_RESULT
                layout[rank] = variable
                rank += 1
    own = _IN_RESULT | (_IN_RIGHT if only_b >= only_a else _IN_LEFT)
    if only_b < only_a:
        a, b, only_a, only_b = b, a, only_b, only_a

    # The inner loop is fast if the result and `b` end in the same axes, which `a` lacks. The lane is such an axis.
    tail = 0
    if work >= _WORTH_ARRANGING and only_b >= SHORTEST_VECTOR and not mark[len(mark) - 1]:
        tail, length = _tail(program, mark, b, own)
        if only_a > 1 and length < min(only_b, 2 * SHORTEST_VECTOR):
            spare = layout[rank : rank + len(shape_of(program, b).axes)]
            for axis in range(len(spare)):
                spare[axis] = shape_of(program, b).axes[axis]
            _sort(spare, position, mark, own)
            b = emit(program, SUM, b, 0, spare)
            tail, length = _tail(program, mark, b, own)
        if length < SHORTEST_VECTOR:
            tail = 0
    ending = shape_of(program, b).axes[len(shape_of(program, b).axes) - tail :]
    for variable in ending:
        mark[variable] = -1
    _sort(layout[:rank], position, mark, -1)
    for axis in range(tail):
        layout[rank - tail + axis] = ending[axis]
    for side in range(2):
        for variable in shape_of(program, b if side else a).axes:
            mark[variable] = 0
    return emit(program, MAX if stage == MAXIMISED else SUM, a, b, layout[:rank])


@helper
def _tail(program: Program, mark: Ints, table: int, wanted: int) -> tuple[int, int]:
    """How many of a table's last axes have the mark `wanted`, and how many entries they span."""
    axes, tail, length = shape_of(program, table).axes, 0, 1
    while tail < len(axes) and length < _LONG_VECTOR and mark[axes[len(axes) - 1 - tail]] == wanted:
        length *= program.counts[axes[len(axes) - 1 - tail]]
        tail += 1
    return tail, length


@helper
def _sort(variables: Ints, position: Ints, mark: Ints, last: int) -> None:
    """Sort into the order of elimination, but with those marked `last` at the end."""
    for end in range(1, len(variables)):
        variable, at = variables[end], end
        key = position[variable] + len(position) * (mark[variable] == last)
        while at and position[variables[at - 1]] + len(position) * (mark[variables[at - 1]] == last) > key:
            variables[at] = variables[at - 1]
            at -= 1
        variables[at] = variable
