"""The one operation on tables: multiply two, and sum or maximise over the axes that the result lacks."""

from __future__ import annotations

import math
from typing import NamedTuple

from bayesrun.backends.factor_graph.elimination.program import MAX, Program, shape_of
from bayesrun.native.kernels import Floats, Ints, helper, row, vector_helper

SHORTEST_VECTOR = 6
BLOCK = 256  # the most iterations of the inner loops whose offsets are listed ahead, unless one loop has more
_LONGEST_VECTOR = 256


class Nest(NamedTuple):
    """Nested loops, outermost first. Each has a length, and a stride in the result and in each operand."""

    loop_of: Ints  # for each variable; -1 between uses
    variable: Ints
    length: Ints
    strides: Ints  # three for each loop
    digits: Ints
    offsets: Ints  # three for each iteration of the inner loops


@helper
def build_nest(program: Program, nest: Nest, step: int) -> int:
    """Make a loop for each variable of a step, so that its largest table is passed over once, and count them."""
    tables = (step, program.left[step], program.right[step])
    largest = loops = 0
    for side in range(1, 3):
        if program.extent[tables[side]] > program.extent[tables[largest]]:
            largest = side
    for turn in range(3):
        side = (largest + turn) % 3
        axes = shape_of(program, tables[side]).axes
        for variable in axes:
            if nest.loop_of[variable] < 0:
                nest.loop_of[variable], nest.variable[loops] = loops, variable
                nest.length[loops], nest.digits[loops] = program.counts[variable], 0
                nest.strides[3 * loops] = nest.strides[3 * loops + 1] = nest.strides[3 * loops + 2] = 0
                loops += 1
        stride = 1
        for axis in range(len(axes) - 1, -1, -1):
            nest.strides[3 * nest.loop_of[axes[axis]] + side] = stride
            stride *= program.counts[axes[axis]]
    for variable in nest.variable[:loops]:
        nest.loop_of[variable] = -1
    return loops


@helper
def advance(nest: Nest, loops: int, out: int, a: int, b: int) -> tuple[int, int, int]:
    """The three offsets at the next iteration of the first `loops` loops. The first is -1 after the last."""
    for loop in range(loops - 1, -1, -1):
        move = 1 if nest.digits[loop] + 1 < nest.length[loop] else -nest.digits[loop]
        nest.digits[loop] += move
        out += move * nest.strides[3 * loop]
        a += move * nest.strides[3 * loop + 1]
        b += move * nest.strides[3 * loop + 2]
        if move > 0:
            return out, a, b
    return -1, a, b


@helper
def contract(program: Program, nest: Nest, step: int, values: Floats, in_logs: bool) -> None:
    loops, maximise, address = build_nest(program, nest, step), program.operation[step] == MAX, program.address
    vector, pattern = (1, 0) if in_logs else _take_vector(nest, loops, maximise)
    loops, block = _list_offsets(nest, loops)
    offsets = nest.offsets[: 3 * block]
    out, a, b = address[step], address[program.left[step]], address[program.right[step]]
    result = values[out : out + program.extent[step]]
    for at in range(len(result)):
        result[at] = -math.inf if in_logs else 0.0
    while out >= 0:
        if in_logs:
            _logarithmic_block(values[out:], values[a:], values[b:], offsets, maximise)
        elif vector == 1:
            _scalar_block(values[out:], values[a:], values[b:], offsets, maximise)
        else:
            _vector_block(values[out:], values[a:], values[b:], offsets, maximise, vector, pattern)
        out, a, b = advance(nest, loops, out, a, b)


_RESULT, _LEFT, _RIGHT = 1, 2, 4  # bits of a pattern: the tables that a vector runs along


@helper
def _take_vector(nest: Nest, loops: int, maximise: bool) -> tuple[int, int]:
    """Remove the longest run of loops that is contiguous in two or three tables. Return its length and pattern."""
    best, best_pattern, best_members = 1, 0, 0
    for first in range(loops):
        out, a, b = nest.strides[3 * first], nest.strides[3 * first + 1], nest.strides[3 * first + 2]
        if max(out, a, b) > 1 or out + a + b < 2 or (maximise and not out):
            continue
        length, members, loop = nest.length[first], 1 << first, loops - 1
        while loop >= 0 and length < _LONGEST_VECTOR:
            own = row(nest.strides, loop, 3)
            if own[0] == out * length and own[1] == a * length and own[2] == b * length:
                length *= nest.length[loop]
                members |= 1 << loop
                loop = loops
            loop -= 1
        if length >= SHORTEST_VECTOR and length > best:
            best, best_pattern, best_members = length, out * _RESULT + a * _LEFT + b * _RIGHT, members
    for loop in range(loops):
        if best_members >> loop & 1:
            nest.length[loop] = 1
    return best, best_pattern


@helper
def _list_offsets(nest: Nest, loops: int) -> tuple[int, int]:
    """List the offsets of the inner loops' iterations. Return how many loops are left, and how many are listed."""
    offsets, block, total = nest.offsets, 1, 1
    offsets[0] = offsets[1] = offsets[2] = 0
    for length in nest.length[:loops]:
        total *= length
    while loops and (block == 1 or (block * nest.length[loops - 1] <= BLOCK and block * block < 4 * total)):
        loops -= 1
        out, a, b = nest.strides[3 * loops], nest.strides[3 * loops + 1], nest.strides[3 * loops + 2]
        for at in range(block * (nest.length[loops] - 1)):
            offsets[3 * (at + block)] = offsets[3 * at] + out
            offsets[3 * (at + block) + 1] = offsets[3 * at + 1] + a
            offsets[3 * (at + block) + 2] = offsets[3 * at + 2] + b
        block *= nest.length[loops]
    return loops, block


_UNSIGNED = (1 << 60) - 1  # masking an index spares the compiled code its test for a negative one


@helper
def _scalar_block(out: Floats, a: Floats, b: Floats, offsets: Ints, maximise: bool) -> None:
    for at in range(len(offsets) // 3):
        product = a[offsets[3 * at + 1] & _UNSIGNED] * b[offsets[3 * at + 2] & _UNSIGNED]
        target = offsets[3 * at] & _UNSIGNED
        out[target] = max(out[target], product) if maximise else out[target] + product


@helper
def _logarithmic_block(out: Floats, a: Floats, b: Floats, offsets: Ints, maximise: bool) -> None:
    for at in range(0, len(offsets), 3):
        term, so_far = a[offsets[at + 1]] + b[offsets[at + 2]], out[offsets[at]]
        high, low = max(term, so_far), min(term, so_far)
        out[offsets[at]] = high if maximise or low == -math.inf else high + math.log1p(math.exp(low - high))


@vector_helper
def _vector_block(out: Floats, a: Floats, b: Floats, offsets: Ints, maximise: bool, length: int, pattern: int) -> None:
    first, second = 1, 2
    if not pattern & _RIGHT:
        a, b, first, second = b, a, 2, 1
    for at in range(len(offsets) // 3):
        target = offsets[3 * at] & _UNSIGNED
        i, j = offsets[3 * at + first] & _UNSIGNED, offsets[3 * at + second] & _UNSIGNED
        if pattern == _LEFT | _RIGHT:
            total = 0.0
            for k in range(length & _UNSIGNED):
                total += a[i + k] * b[j + k]
            out[target] += total
        elif pattern == _RESULT | _LEFT | _RIGHT:
            for k in range(length & _UNSIGNED):
                product = a[i + k] * b[j + k]
                out[target + k] = max(out[target + k], product) if maximise else out[target + k] + product
        elif a[i]:
            scale = a[i]
            for k in range(length & _UNSIGNED):
                product = scale * b[j + k]
                out[target + k] = max(out[target + k], product) if maximise else out[target + k] + product
