"""The closest distribution under which all variables are independent, by coordinate ascent (Jordan et al., 1999)."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from bayesrun.backends.factor_graph.approximate.conditioning import Conditioned
from bayesrun.backends.factor_graph.approximate.loopy import MOST_SWEEPS, TOLERANCE, Propagation, convergence
from bayesrun.backends.factor_graph.approximate.tables import Assembler, floors, memberships, strides
from bayesrun.backends.factor_graph.approximate.trust import Outcome
from bayesrun.backends.factor_graph.choosing import exponentiate
from bayesrun.backends.factor_graph.potentials import Table
from bayesrun.native.kernels import Floats, Ints, helper, kernel
from bayesrun.native.random import stream
from bayesrun.posteriors.base import Settings

# A zero is a penalty that grows until no mass is left on it, since an infinite one would leave no way to move.
_PENALTIES = (3.0, 10.0, 100.0, 1e4, 1e8)


def mean_field(problem: Conditioned, groups: list[tuple[int, ...]], settings: Settings) -> Outcome:
    sizes, start = problem.sizes, Propagation(problem, settings.budget)
    start.run(most=20)
    factors, ends = start.factors, np.cumsum([0, *sizes]).tolist()
    beliefs = np.concatenate([np.zeros(0), *(start.joint((variable,)) for variable in range(len(sizes)))])
    # A perfectly symmetric start can be a saddle.
    beliefs *= np.random.default_rng(stream(settings.seed)).uniform(0.99, 1.01, len(beliefs))
    marginals = [beliefs[ends[variable] : ends[variable + 1]] for variable in range(len(sizes))]

    code, values = _assemble(sizes, ends, factors)
    zeros = values == -np.inf
    least = floors(factors)[zeros]
    scratch = np.empty(max((table.size for _, table in factors), default=0)), np.empty(max(sizes, default=0))
    sweeps = 0
    for penalty in _PENALTIES if zeros.any() else (0.0,):
        values[zeros] = least - penalty
        for _ in range(MOST_SWEEPS):
            change = _ascend(code, values, beliefs, *scratch)
            sweeps += 1
            settings.budget.report("variational", sweeps, None)
            if change < TOLERANCE or settings.budget.expired:
                break

    def joint(scope: tuple[int, ...]) -> Floats:
        return reduce(np.multiply.outer, [marginals[variable] for variable in scope])

    bound = problem.constant - float(beliefs[beliefs > 0] @ np.log(beliefs[beliefs > 0]))
    for scope, table in factors:
        mass = joint(scope)
        bound += float(mass[mass > 0] @ table[mass > 0])
    notes = [convergence("mean field", sweeps, change)]
    if bound == -math.inf:
        notes.append("mean field could not avoid states that are impossible")
    entries = np.concatenate([np.zeros(0), *(joint(group).ravel() for group in groups)])
    return Outcome(entries, log_z=bound if bound > -math.inf else None, notes=tuple(notes))


def _assemble(sizes: tuple[int, ...], ends: list[int], factors: list[Table]) -> tuple[Ints, Floats]:
    """For each variable its start, size and count of factors; for each of those its start, stride and axes."""
    assembler = Assembler(sizes)
    starts = [assembler.store(table) for _, table in factors]
    for variable, numbers in memberships(range(len(sizes)), factors).items():
        assembler.code += ends[variable], sizes[variable], len(numbers)
        for number in numbers:
            scope = factors[number].scope
            assembler.code += starts[number], strides(sizes, scope)[variable], len(scope)
            for other in reversed(scope):
                assembler.code += -1 if other == variable else ends[other], sizes[other]
    return assembler.finish()


@kernel
def _ascend(code: Ints, values: Floats, beliefs: Floats, mass: Floats, scratch: Floats) -> float:
    """Set each variable's logs to their expectation under the others' beliefs. Gives the largest change."""
    at, change = 0, 0.0
    while at < len(code):
        belief, logs, tables = beliefs[code[at] :], scratch[: code[at + 1]], code[at + 2]
        at += 3
        logs[:] = 0.0
        for _ in range(tables):
            table, stride, end = values[code[at] :], code[at + 1], at + 3 + 2 * code[at + 2]
            for run in range(_outer(code[at + 3 : end], beliefs, mass) // stride):
                for entry in range(run * stride, (run + 1) * stride):
                    logs[run % len(logs)] += mass[entry] * table[entry]
            at = end
        total = exponentiate(logs)[1]
        for state in range(len(logs)):
            change = max(change, abs(logs[state] / total - belief[state]))
            belief[state] = logs[state] / total
    return change


@helper
def _outer(axes: Ints, beliefs: Floats, mass: Floats) -> int:
    """Put the product of the beliefs on `axes` into `mass`, with ones for the axis marked -1. Counts the entries."""
    mass[0], count = 1.0, 1
    for axis in range(0, len(axes), 2):
        for state in range(axes[axis + 1] - 1, -1, -1):
            belief = beliefs[axes[axis] + state] if axes[axis] >= 0 else 1.0
            for entry in range(count):
                mass[state * count + entry] = mass[entry] * belief
        count *= axes[axis + 1]
    return count
