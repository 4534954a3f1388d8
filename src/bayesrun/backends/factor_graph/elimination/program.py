"""The straight-line program that the stages build and run. Step `t` defines table `t`, and table 0 is the number 1."""

from __future__ import annotations

from typing import NamedTuple

from bayesrun.native.kernels import Ints, helper

# Tasks: a table over the targets; one for each target; their most probable states; draws of them; the derivatives of
# the total by each factor.
JOINT, MARGINALS, MAXIMUM, SAMPLE, DERIVATIVES = range(5)

# What becomes of a variable. From SUMMED on, these are stages, which are eliminated in turn.
UNUSED, KEPT, SUMMED, MAXIMISED = range(4)

# Operations. LOAD copies the factor `left`. SUM and MAX multiply the tables `left` and `right`, and eliminate the
# variables that are not among their own axes. The last two define no table, and write to the answer: TOTAL the log of
# the sum of table `left`, and STORE that table, as the joint one or as that of target or factor `right`.
UNIT, LOAD, SUM, MAX, TOTAL, STORE = range(6)

# Places in `facts`, where each stage leaves numbers for the later ones.
TASK, TARGETS, LEAVES, FREE, WIDTH, STEPS, FORWARD_STEPS, LARGEST, ARENA, ROW_LENGTH, FACT_COUNT = range(11)


class Program(NamedTuple):
    facts: Ints
    counts: Ints  # how many states each variable may still take
    operation: Ints
    left: Ints
    right: Ints
    axis_start: Ints
    axes: Ints  # each table's variables, slowest first
    extent: Ints  # each table's number of entries
    address: Ints  # of each table in the arena, or in a row of the answer
    request: Ints  # the distinct targets, then the observed variables, then their states


class Shape(NamedTuple):
    axes: Ints  # a helper can return a view only inside a tuple


@helper
def shape_of(program: Program, table: int) -> Shape:
    return Shape(program.axes[program.axis_start[table] : program.axis_start[table + 1]])


@helper
def emit(program: Program, operation: int, left: int, right: int, variables: Ints) -> int:
    """Append a step whose axes are those of `variables` that have more than one possible state."""
    step = program.facts[STEPS]
    end, extent = program.axis_start[step], 1
    for variable in variables:
        if program.counts[variable] > 1:
            program.axes[end] = variable
            extent *= program.counts[variable]
            end += 1
    program.operation[step], program.left[step], program.right[step] = operation, left, right
    program.extent[step], program.axis_start[step + 1] = extent, end
    program.facts[STEPS] = step + 1
    return int(step)


@helper
def product_size(program: Program, mark: Ints, a: int, b: int) -> int:
    """How many combinations of states two tables have between them. `mark` is all zero, and is left so."""
    size = program.extent[a]
    for variable in shape_of(program, a).axes:
        mark[variable] = 1
    for variable in shape_of(program, b).axes:
        size *= 1 if mark[variable] else program.counts[variable]
    for variable in shape_of(program, a).axes:
        mark[variable] = 0
    return int(size)
