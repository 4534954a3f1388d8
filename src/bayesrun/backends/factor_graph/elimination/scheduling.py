"""Third stage: turn an order into the steps of a program, and give each table its place in memory."""

from __future__ import annotations

from bayesrun.backends.factor_graph.elimination.forward import Scratch, forward_pass
from bayesrun.backends.factor_graph.elimination.packing import Packed, scope_of
from bayesrun.backends.factor_graph.elimination.program import (
    ARENA,
    DERIVATIVES,
    FORWARD_STEPS,
    FREE,
    JOINT,
    LARGEST,
    LEAVES,
    LOAD,
    MARGINALS,
    MAX,
    ROW_LENGTH,
    SAMPLE,
    STEPS,
    STORE,
    SUM,
    TARGETS,
    TASK,
    TOTAL,
    Program,
    emit,
    product_size,
    shape_of,
)
from bayesrun.native.kernels import Ints, helper, kernel

BLOCK_CLASSES = 200
_LONGEST_ROW = 1 << 38  # no such answer is ever allocated, but its length must not overflow
_LOOSEST_FIT = 8  # classes


@kernel
def schedule(
    graph: Packed, program: Program, scratch: Scratch, order: Ints, home: Ints, adjoint: Ints, vacant: Ints
) -> float:
    """Finish the program, and return how many multiplications it makes."""
    sizes, facts, layout = graph.sizes, program.facts, scratch.layout
    facts[STEPS] = facts[LEAVES] + 1
    root = forward_pass(program, scratch, order[: facts[FREE]])
    facts[FORWARD_STEPS] = facts[STEPS]

    # A row of the answer is the log of the total, then the joint table or each marginal.
    emit(program, TOTAL, root, 0, layout[:0])
    facts[ROW_LENGTH] = 1
    if facts[TASK] == JOINT:
        rank = 0
        for variable in program.request[: facts[TARGETS]]:
            facts[ROW_LENGTH] = min(facts[ROW_LENGTH], _LONGEST_ROW) * sizes[variable]
            layout[rank] = variable
            rank += program.counts[variable] > 1
        layout[rank] = len(sizes) - 1
        facts[ROW_LENGTH] += 1
        program.address[emit(program, STORE, emit(program, SUM, root, 0, layout[: rank + 1]), 0, layout[:0])] = 1
    elif facts[TASK] == MARGINALS or facts[TASK] == DERIVATIVES:
        _backward_pass(graph, program, scratch, root, home, adjoint)
    _allocate(program, scratch.pile, scratch.chain, adjoint, vacant)

    work = 0.0
    for step in range(facts[STEPS]):
        if program.operation[step] == LOAD:
            work += program.extent[step]
        elif program.operation[step] < TOTAL:
            size = product_size(program, scratch.mark, program.left[step], program.right[step])
            work += max(size, program.extent[step])
    return work


@helper
def _backward_pass(graph: Packed, program: Program, scratch: Scratch, root: int, home: Ints, adjoint: Ints) -> None:
    """Emit every target's marginal or every factor's adjoint, as a junction tree's outward pass (Darwiche, 2003).

    A marginal comes from any table that has the variable, its `home`, times the derivative of the total by that
    table, its `adjoint`. A table's adjoint is that of the product it went into, times the other operand.
    """
    forward, layout, lane = program.facts[FORWARD_STEPS], scratch.layout, len(graph.sizes) - 1
    targets, last_leaf = program.request[: program.facts[TARGETS]], program.facts[LEAVES]
    last_leaf *= program.facts[TASK] == DERIVATIVES
    next_target, first_target, price = scratch.bucket, scratch.chain, scratch.pile
    for variable in targets:
        home[variable] = 0
    for table in range(forward):
        price[table], first_target[table], adjoint[table] = program.extent[table], -1, -1
        if program.operation[table] == SUM:  # nothing else needs the adjoint of a factor, so its cost counts too
            for side in range(2):
                operand = program.right[table] if side else program.left[table]
                if program.operation[operand] == LOAD:
                    price[operand] += product_size(program, scratch.mark, program.left[table], program.right[table])
    for table in range(forward):
        for variable in shape_of(program, table).axes:
            if not 0 < home[variable] < forward or price[table] < price[home[variable]]:
                home[variable] = table
    column = scratch.uses
    for at in range(len(targets)):
        next_target[at], first_target[home[targets[at]]] = first_target[home[targets[at]]], at
        column[at] = program.facts[ROW_LENGTH]
        program.facts[ROW_LENGTH] += graph.sizes[targets[at]]
    wanted = price
    for table in range(forward):
        inherited = program.operation[table] == SUM and (wanted[program.left[table]] or wanted[program.right[table]])
        wanted[table] = int(table > 0 and (first_target[table] >= 0 or inherited or table <= last_leaf))

    adjoint[root] = adjoint[0] = 0
    for table in range(forward - 1, -1, -1):
        at = first_target[table]
        while at >= 0:
            layout[0], layout[1] = targets[at], lane
            marginal = emit(program, SUM, table, adjoint[table], layout[:2]) if table else 0
            program.address[emit(program, STORE, marginal, at, layout[:0])] = column[at]
            at = next_target[at]
        if 0 < table <= last_leaf:
            step, entries = emit(program, STORE, adjoint[table], program.left[table], layout[:0]), 1
            for variable in scope_of(graph, program.left[table]).axes:
                entries *= graph.sizes[variable]
            program.address[step] = program.facts[ROW_LENGTH]
            program.facts[ROW_LENGTH] += entries
        if program.operation[table] == SUM:
            for side in range(2):
                operand = program.right[table] if side else program.left[table]
                if wanted[operand]:
                    rank = 0
                    for variable in shape_of(program, operand).axes:
                        layout[rank] = variable
                        rank += variable != lane
                    layout[rank] = lane
                    other = program.left[table] if side else program.right[table]
                    adjoint[operand] = emit(program, SUM, other, adjoint[table], layout[: rank + 1])


@helper
def _allocate(program: Program, last_use: Ints, chain: Ints, block_class: Ints, vacant: Ints) -> None:
    """Give each table a block of the arena: that of a dead table if one is large enough, and not far too large."""
    facts, steps, address = program.facts, program.facts[STEPS], program.address
    for step in range(steps):
        last_use[step] = steps
        if program.operation[step] >= SUM:
            retraced = program.operation[step] == MAX or facts[TASK] == SAMPLE
            last_use[program.left[step]] = steps if retraced else step
            if program.operation[step] < TOTAL:
                last_use[program.right[step]] = steps if retraced else step
    for size_class in range(BLOCK_CLASSES):
        vacant[size_class] = -1
    facts[ARENA] = facts[LARGEST] = 0
    for step in range(steps):
        if program.operation[step] < TOTAL:
            facts[LARGEST] = max(facts[LARGEST], program.extent[step])
            least = 0
            while _block_size(least + 4) < program.extent[step]:
                least += 4
            while _block_size(least) < program.extent[step]:
                least += 1
            found = least
            while vacant[found] < 0 and found < least + _LOOSEST_FIT:
                found += 1
            if vacant[found] >= 0:
                address[step], block_class[step], vacant[found] = address[vacant[found]], found, chain[vacant[found]]
            else:
                address[step], block_class[step] = facts[ARENA], least
                facts[ARENA] += _block_size(least)
        if program.operation[step] >= SUM:
            for side in range(2 if program.operation[step] < TOTAL else 1):
                operand = program.right[step] if side else program.left[step]
                if operand and last_use[operand] == step:
                    chain[operand], vacant[block_class[operand]] = vacant[block_class[operand]], operand


@helper
def _block_size(size_class: int) -> int:
    """Four classes to each doubling."""
    return (4 + (size_class & 3)) << (2 + (size_class >> 2))
