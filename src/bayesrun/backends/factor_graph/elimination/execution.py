"""Last stage: run the program, in plain numbers if their range allows, and otherwise again in logs."""

from __future__ import annotations

import math
from typing import NamedTuple

from bayesrun.backends.factor_graph.elimination.contraction import Nest, contract
from bayesrun.backends.factor_graph.elimination.domains import Domains, domain_of
from bayesrun.backends.factor_graph.elimination.entries import load, load_column, log_sum, rescale, store
from bayesrun.backends.factor_graph.elimination.packing import COLUMN, LOGARITHMS, Packed, scope_of
from bayesrun.backends.factor_graph.elimination.program import (
    DERIVATIVES,
    JOINT,
    LOAD,
    ROW_LENGTH,
    STEPS,
    TARGETS,
    TASK,
    TOTAL,
    UNIT,
    Program,
)
from bayesrun.native.kernels import Floats, Ints, Ints32, helper, kernel, stopped


class Arena(NamedTuple):
    """A table is held in `values` divided by a factor of its own, whose log is its `shift`."""

    values: Floats
    shift: Floats
    stop: Ints


@kernel
def execute(
    graph: Packed,
    program: Program,
    domains: Domains,
    nest: Nest,
    arena: Arena,
    cases: Ints32,
    answer: Floats,
    logs: int,
) -> int:
    """Fill a row of `answer` for each row of `cases`, and return whether the last was worked out in logs.

    Its tables start as zeros and are normalised, unless it is to have the `logs` of their weights, and starts as -inf.
    """
    lanes, row_length = graph.sizes[len(graph.sizes) - 1], program.facts[ROW_LENGTH]
    rows = len(answer) // row_length
    columns, in_logs = len(cases) // rows, False
    for first in range(0, rows, lanes):
        last = min(first + lanes, rows)
        step, in_logs, cells = 0, False, cases[first * columns : last * columns]
        while step < program.facts[STEPS] and not stopped(arena.stop):
            if program.operation[step] >= TOTAL:
                lines = answer[first * row_length : last * row_length]
                _write(graph, program, domains, arena, step, in_logs, logs > 0, lines)
            elif not _define(graph, program, domains, nest, arena, step, in_logs, cells, columns) and not in_logs:
                step, in_logs = -1, True
            step += 1
    return int(in_logs)


@helper
def _define(
    graph: Packed,
    program: Program,
    domains: Domains,
    nest: Nest,
    arena: Arena,
    step: int,
    in_logs: bool,
    cells: Ints32,
    columns: int,
) -> bool:
    """Work out a step's table. False if its entries are too far apart for plain numbers."""
    (values, shift, _), a, start = arena, program.left[step], program.address[step]
    table, shift[step], holds_logs = values[start : start + program.extent[step]], 0.0, False
    if program.operation[step] == UNIT:
        table[0] = 1.0
    elif program.operation[step] != LOAD:
        contract(program, nest, step, values, in_logs)
        shift[step], holds_logs = shift[a] + shift[program.right[step]], in_logs
    elif graph.kinds[a] == COLUMN:
        states = domain_of(domains, scope_of(graph, a).axes[0]).states
        load_column(states, cells[graph.table_start[a] :], columns, table)
    else:
        load(domains, scope_of(graph, a).axes, graph.tables[graph.table_start[a] :], table)
        holds_logs = graph.kinds[a] == LOGARITHMS
    shift[step] += rescale(table, holds_logs, in_logs)
    return not math.isnan(shift[step])


@helper
def _write(
    graph: Packed, program: Program, domains: Domains, arena: Arena, step: int, in_logs: bool, logs: bool, lines: Floats
) -> None:
    """Copy each lane of a table, or its total, to a line of the answer."""
    facts, table, subject = program.facts, program.left[step], program.right[step]
    scope = program.request[: facts[TARGETS]] if facts[TASK] == JOINT else program.request[subject : subject + 1]
    if facts[TASK] == DERIVATIVES:
        scope = scope_of(graph, subject).axes
    stride = graph.sizes[len(graph.sizes) - 1] if table else 1  # table 0 has no lane
    start, shift = program.address[table], arena.shift[table]
    for lane in range(len(lines) // facts[ROW_LENGTH]):
        entries, line = arena.values[start + lane % stride : start + program.extent[table]], lane * facts[ROW_LENGTH]
        if program.operation[step] == TOTAL:
            lines[line] = log_sum(entries, stride, in_logs) + shift
        else:
            out = lines[line + program.address[step] :]
            store(domains, scope, entries, stride, in_logs, shift if logs else math.nan, out)
