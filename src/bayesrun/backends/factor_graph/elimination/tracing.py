"""States from the tables that a run left behind: the most probable ones, or draws."""

from __future__ import annotations

import math

from bayesrun.backends.factor_graph.choosing import choose, exponentiate
from bayesrun.backends.factor_graph.elimination.contraction import Nest, advance, build_nest
from bayesrun.backends.factor_graph.elimination.domains import Domains, domain_of
from bayesrun.backends.factor_graph.elimination.packing import Packed, scope_of
from bayesrun.backends.factor_graph.elimination.program import FORWARD_STEPS, MAX, SUM, TARGETS, Program
from bayesrun.native.kernels import Floats, Ints, kernel, part


@kernel
def trace_back(
    program: Program,
    domains: Domains,
    nest: Nest,
    weights: Floats,
    values: Floats,
    position: Ints,
    chosen_digits: Ints,
    uniforms: Floats,
    answer: Ints,
    in_logs: int,
) -> int:
    """Choose the states of each step's eliminated variables, last step first, given the states of those that it kept.

    With `uniforms`, one for each free variable and row of `answer`, the states are drawn; with none they are the best.
    """
    facts, address, targets = program.facts, program.address, program.facts[TARGETS]
    _, loop_variable, loop_length, strides, digits, _ = nest
    rows = len(answer) // targets
    for step in range(facts[FORWARD_STEPS] - 1, 0, -1):
        if program.operation[step] != (SUM if len(uniforms) else MAX):
            continue
        loops, pivot = build_nest(program, nest, step), -1
        for loop in range(loops):
            if strides[3 * loop]:
                loop_length[loop] = 1
            else:
                pivot = loop
        for row in range(rows if pivot >= 0 else 0):
            a, b = address[program.left[step]], address[program.right[step]]
            for loop in range(loops):
                if strides[3 * loop]:
                    digit = chosen_digits[position[loop_variable[loop]] * rows + row]
                    a, b = a + digit * strides[3 * loop + 1], b + digit * strides[3 * loop + 2]
            if len(uniforms):
                at, options = position[loop_variable[pivot]] * rows + row, weights[: loop_length[pivot]]
                total = 0.0
                for digit in range(len(options)):
                    x, y = values[a + digit * strides[3 * pivot + 1]], values[b + digit * strides[3 * pivot + 2]]
                    options[digit] = x + y if in_logs else x * y
                    total += options[digit]
                chosen_digits[at] = choose(options, uniforms[at] * (exponentiate(options)[1] if in_logs else total))
                continue
            best, more = -math.inf, 0
            while more >= 0:
                weight = values[a] + values[b] if in_logs else values[a] * values[b]
                if weight > best:
                    best = weight
                    for loop in range(loops):
                        if not strides[3 * loop]:
                            chosen_digits[position[loop_variable[loop]]] = digits[loop]
                more, a, b = advance(nest, loops, 0, a, b)
    for at in range(targets):
        variable = program.request[at]
        for row in range(rows):
            digit = chosen_digits[position[variable] * rows + row] if program.counts[variable] > 1 else 0
            answer[row * targets + at] = domain_of(domains, variable).states[digit]
    return 0


@kernel
def draw_descendants(graph: Packed, variables: Ints, column_of: Ints, uniforms: Floats, draws: Ints) -> int:
    """Draw each of `variables` in turn from its conditional factor, into its column of each row of `draws`."""
    rows = len(uniforms) // len(variables)
    width = len(draws) // rows
    for at in range(len(variables)):
        variable = variables[at]
        factor, size = graph.conditional[variable], graph.sizes[variable]
        parents, table = scope_of(graph, factor).axes[:-1], graph.tables[graph.table_start[factor] :]
        for row in range(rows):
            offset = 0
            for parent in parents:
                offset = offset * graph.sizes[parent] + draws[row * width + column_of[parent]]
            options = part(table, offset * size, (offset + 1) * size)
            draws[row * width + column_of[variable]] = choose(options, uniforms[at * rows + row])
    return 0
