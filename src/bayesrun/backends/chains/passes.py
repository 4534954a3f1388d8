"""The passes over a hidden chain that no underflow can upset (Rabiner, 1989).

Messages are kept as logs. Sums are taken as plain products, and taken again in logs wherever they are small.
"""

from __future__ import annotations

import math

from bayesrun.backends.chains.stages import (
    DROPPED,
    EMISSIONS,
    FORM,
    GATHER,
    LOOKUP,
    MOVES,
    NEW,
    PASSED,
    PLACE,
    ROWS,
    TIMED_EMISSIONS,
    TIMED_MOVES,
    VARYING,
    Plan,
    add_varying,
    added,
    last_cells,
    less_peak,
    moves_of,
    normalise,
)
from bayesrun.native.kernels import Floats, Ints, Ints32, helper, kernel, part, row, vector_helper
from bayesrun.native.vectors import dot

_SAFE = 1e-20  # what underflows beside such a sum is a probability below 1e-288


@vector_helper
def _predict(form: Ints, gather: Ints, before: Floats, weights: Floats, plain: Floats, sums: Floats) -> None:
    dropped, new = form[DROPPED], form[NEW]
    for passed in range(form[PASSED]):
        own = row(sums, passed, new)
        for state in range(new):
            own[state] = 0.0
        for old in range(passed * dropped, (passed + 1) * dropped):
            log = before[gather[old]]
            plain[old] = chance = math.exp(log) if log < 0 else 1.0
            moves = row(weights, old, new)
            for state in range(new):
                own[state] += chance * moves[state]


@helper
def _ways(form: Ints, gather: Ints, before: Floats, logs: Floats, cell: int, shares: Floats) -> float:
    """Fill in the chance of each dropped state given a cell of the message, and return the log of their total."""
    dropped, new, peak = form[DROPPED], form[NEW], -math.inf
    first = cell // new * dropped
    for old in range(dropped):
        shares[old] = before[gather[first + old]] + logs[(first + old) * new + cell % new]
        peak = max(peak, shares[old])
    if peak == -math.inf:
        return peak
    for old in range(dropped):
        shares[old] = math.exp(shares[old] - peak)
    return peak + math.log(normalise(part(shares, 0, dropped)))


@kernel
def forward(plan: Plan, messages: Floats, work: Floats, plain: Floats) -> float:
    """Replace the logs of each stage's emissions by its message, less its peak. Returns the log of the sum."""
    at, start, total, lost = 0, 0, 0.0, 0.0
    sums, messages[0] = row(plain, 2, len(plain) // 3), 0.0
    for stage in range(len(plan.patterns)):
        form = row(plan.forms, plan.patterns[stage], FORM)
        size, cells = form[DROPPED] * form[PASSED], form[PASSED] * form[NEW]
        before, after = part(messages, start, start + size), part(messages, start + size, start + size + cells)
        gather = part(plan.codes, form[GATHER], form[GATHER] + size)
        logs, weights, shift = moves_of(plan, form, at, work)
        _predict(form, gather, before, weights, plain, sums)
        for cell in range(cells):
            after[cell] += (
                math.log(sums[cell]) if sums[cell] > _SAFE else _ways(form, gather, before, logs, cell, plain)
            )
        peak = less_peak(after, cells)
        if peak <= -1e300:
            return -math.inf
        total, lost = added(total, lost, peak + shift)
        at, start = at + form[ROWS], start + size
    return total + _log_sum(part(messages, start, len(messages)))


@kernel
def smooth(
    plan: Plan, messages: Floats, counts: Floats, work: Floats, plain: Floats, ratios: Floats, earlier: Floats
) -> int:
    """Replace each cell of each message by its posterior probability.

    Unless `counts` is empty, the expected count of each move is added to it, at the place of its log in `numbers`.
    """
    at, end = len(plan.order), len(messages)
    last = part(messages, end - last_cells(plan), end)
    for cell in range(len(last)):
        last[cell] = math.exp(last[cell])
    normalise(last)
    for stage in range(len(plan.patterns) - 1, -1, -1):
        form = row(plan.forms, plan.patterns[stage], FORM)
        dropped, new = form[DROPPED], form[NEW]
        size, cells = dropped * form[PASSED], form[PASSED] * new
        at, end = at - form[ROWS], end - cells
        before, gather = part(messages, end - size, end), part(plan.codes, form[GATHER], form[GATHER] + size)
        later = part(messages, end, end + cells)
        for old in range(size):
            earlier[old] = 0.0
        logs, weights, _ = moves_of(plan, form, at, work)
        _predict(form, gather, before, weights, plain, ratios)
        for cell in range(cells):
            if ratios[cell] > _SAFE:
                ratios[cell] = later[cell] / ratios[cell]
                continue
            ratios[cell] = 0.0
            if later[cell] > 0:
                shares = part(plain, size, size + dropped)
                _ways(form, gather, before, logs, cell, shares)
                for old in range(dropped):
                    earlier[cell // new * dropped + old] += later[cell] * shares[old]
                    if len(counts):
                        move = (cell // new * dropped + old) * new + cell % new
                        counts[form[MOVES] + move] += later[cell] * shares[old]
        for passed in range(form[PASSED]):
            for old in range(passed * dropped, (passed + 1) * dropped):
                onward = dot(row(weights, old, new), row(ratios, passed, new), new)
                before[gather[old]] = earlier[old] + plain[old] * onward
                for state in range(new if len(counts) else 0):
                    move = old * new + state
                    counts[form[MOVES] + move] += plain[old] * weights[move] * ratios[passed * new + state]
    return 0


@helper
def _log_sum(logs: Floats) -> float:
    peak, total = -math.inf, 0.0
    for log in logs:
        peak = max(peak, log)
    for log in logs:
        total += math.exp(log - peak) if log > -math.inf else 0.0
    return peak + math.log(total) if total else peak


@helper
def _onward(plan: Plan, form: Ints, at: int, skipped: int, later: Floats, found: Floats, work: Floats) -> None:
    """For each state before a stage, the log weight of all that follows, without one of the stage's varying rows."""
    numbers, dropped, new, cells = plan.numbers, form[DROPPED], form[NEW], len(later)
    moves, emissions = part(work, 0, dropped * cells), part(work, dropped * cells, (dropped + 1) * cells)
    for move in range(len(moves)):
        moves[move] = numbers[form[MOVES] + move]
    for cell in range(cells):
        emissions[cell] = numbers[form[EMISSIONS] + cell] + later[cell]
    for index in range(form[TIMED_MOVES] + form[TIMED_EMISSIONS]):
        if index != skipped:
            logs = moves if index < form[TIMED_MOVES] else emissions
            add_varying(plan, form, index, at, 1, len(logs), logs, ())
    for old in range(len(found)):
        own = row(moves, old, new)
        for state in range(new):
            own[state] += emissions[old // dropped * new + state]
        found[old] = _log_sum(own)


@kernel
def leave_out(plan: Plan, messages: Floats, found: Floats, work: Floats, spare: Floats) -> int:
    """For each varying row, the log of the sum over all paths, less that of the sum without the row.

    Each message that `forward` left is replaced by the one that goes backwards.
    """
    at, end = len(plan.order), len(messages)
    for stage in range(len(plan.patterns) - 1, -1, -1):
        form = row(plan.forms, plan.patterns[stage], FORM)
        size, cells = form[DROPPED] * form[PASSED], form[PASSED] * form[NEW]
        at, end = at - form[ROWS], end - cells
        before, later = part(messages, end - size, end), part(messages, end, end + cells)
        gather, whole, own, total = (
            part(plan.codes, form[GATHER], len(plan.codes)),
            row(spare, 0, size),
            row(spare, 1, size),
            0.0,
        )
        for skipped in range(-1, form[TIMED_MOVES] + form[TIMED_EMISSIONS]):
            _onward(plan, form, at, skipped, later, own, work)
            for old in range(size):
                whole[old] = own[old] if skipped < 0 else whole[old]
                own[old] += before[gather[old]]
            if skipped < 0:
                total = _log_sum(own)
            else:
                found[plan.order[at + plan.codes[form[VARYING] + skipped * LOOKUP + PLACE]]] = total - _log_sum(own)
        for old in range(size):
            before[gather[old]] = whole[old] - total
    return 0


@kernel
def trace_back(plan: Plan, messages: Floats, uniforms: Floats, paths: Ints, work: Floats, shares: Floats) -> int:
    """Draw paths, each a cell for every stage, by as many `uniforms`."""
    stages = len(plan.patterns)
    for path in range(len(paths) // stages):
        at, end, cell = len(plan.order), len(messages), 0
        for stage in range(stages - 1, -1, -1):
            paths[path * stages + stage] = cell
            form = row(plan.forms, plan.patterns[stage], FORM)
            dropped, new = form[DROPPED], form[NEW]
            size, first = dropped * form[PASSED], cell // new * dropped
            at, end = at - form[ROWS], end - form[PASSED] * new
            before, gather = part(messages, end - size, end), part(plan.codes, form[GATHER], form[GATHER] + size)
            _ways(form, gather, before, moves_of(plan, form, at, work)[0], cell, shares)
            chosen, left = 0, uniforms[path * stages + stage]
            for old in range(dropped):
                if shares[old] > 0 and left >= 0:
                    chosen, left = old, left - shares[old]
            cell = gather[first + chosen]
    return 0


@kernel
def collect(stages: Ints32, strides: Ints32, starts: Ints32, chances: Floats, found: Floats, size: int) -> int:
    """Add up the cells of messages into the probabilities of each element's states. `found` starts as zeros."""
    for index in range(len(stages)):
        cell, stride, own = starts[stages[index]], strides[index], row(found, index, size)
        if cell >= len(chances):
            continue
        while cell < starts[stages[index] + 1]:
            for state in range(size):
                for chance in part(chances, cell, cell + stride):
                    own[state] += chance
                cell += stride
        normalise(own)
    return 0
