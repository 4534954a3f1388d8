"""One chain of the No-U-Turn sampler, in machine code.

Hoffman and Gelman (2014), with the multinomial choice of Betancourt (2017) and Stan's further checks across the join of
two subtrees. Trees grow in a loop: each leaf is written straight into a slot that is not reused while a check needs it.

A step that would upset the energy is split into shorter ones, as in Bou-Rabee, Carpenter, Kleppe and Liu's WALNUTS
(2025), so a chain can follow a funnel that a fixed step would diverge in. Most steps are not split, and cost no more.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from bayesrun.backends.sampling.nuts.leaps import NO_PROPOSAL, log_proposal, propose
from bayesrun.backends.sampling.nuts.metric import Metric, draw_momentum, to_velocity
from bayesrun.native.kernels import Floats, Ints, Words, call_pointer, helper, kernel, part, row, stopped, vector_helper
from bayesrun.native.random import uniform
from bayesrun.native.vectors import dot

MAX_DEPTH = 10
MOST_HOPS, _HOP_RANGE = 100, 1.3
OUTSIDE = -1e300  # the log density past a wall that the target knows of: meeting it ends a trajectory in good order
_TOLERANCE = 1.5  # a step that changes the energy by more than this is split
_DIVERGENCE = 1000.0  # an error in the energy past this ends the trajectory

# What is recorded about each draw: under ArviZ's names, then the leaps accepted and the most parts of any step.
STATISTICS = ("lp", "energy", "acceptance_rate", "step_size", "n_steps", "tree_depth", "diverging", "leaps", "parts")
_LP, _ENERGY, _ACCEPTANCE, _STEP, _STEPS, _DEPTH, _DIVERGING, _LEAPS, _PARTS, _RECORD = range(len(STATISTICS) + 1)

_CURRENT, _CANDIDATE, _BACK, _FRONT, _HALFWAY, _RETRACED, _FIRST_LEAF = range(7)
SLOTS = _FIRST_LEAF + 2 * MAX_DEPTH + 2

_GREW, _TURNED, _UPSET, _DIVERGED, _STOPPED = range(5)


class _Point(NamedTuple):
    """What a slot holds. The velocity and acceleration are the metric applied to the momentum and gradient."""

    position: Floats
    gradient: Floats
    acceleration: Floats
    momentum: Floats
    velocity: Floats
    levels: Floats  # the log density and the energy


class Manner(NamedTuple):
    """How trajectories are built, and how many leaps come before each."""

    acceptance: float = 0.8  # the rate that the step is tuned for, or 0 to leave it alone
    least_depth: int = 0
    most_depth: int = MAX_DEPTH
    most_parts: int = 128
    finest: int = 1  # some trajectories split every step, in up to so many parts
    leaps: int = 0
    proposal: Floats = NO_PROPOSAL


class Chain(NamedTuple):
    """`function` and `context` are the target's addresses, and `hops` the coordinates that may have several peaks."""

    function: int
    context: int
    metric: Metric
    manner: Manner
    hops: Ints
    slots: Floats
    random: Words
    stop: Ints


@helper
def slot_size(dimension: int) -> int:
    return 5 * dimension + 2


@kernel
def advance(chain: Chain, step: float, done: Ints, positions: Floats, gradients: Floats, statistics: Floats) -> float:
    """Go on from the position at the start of the slots until `statistics`, which starts as zeros, is full.

    Draws are counted in `done[0]`, and gradients are kept if there is room for them. The step, which is returned, is
    tuned by Robbins and Monro's rule with a gain that falls only when the error changes sign (Kesten, 1958).
    """
    size, manner = len(chain.metric.scales), chain.manner
    current = _point(chain, _CURRENT)
    _evaluate(chain, current)
    crossings, previous = 0, 0.0
    for draw in range(len(statistics) // _RECORD):
        record = row(statistics, draw, _RECORD)
        if manner.leaps:
            record[_LEAPS] = _leap(chain, manner.proposal, manner.leaps)
        _hop(chain, chain.hops)
        least = 1  # each doubling is half as likely, and so costs as much as the one before
        while least < manner.finest and uniform(chain.random) < 0.5:
            least *= 2
        if _transition(chain, step, least, record) == _STOPPED:
            break
        _copy(current.position, row(positions, draw, size))
        if len(gradients):
            _copy(current.gradient, row(gradients, draw, size))
        if manner.acceptance > 0:
            error = (record[_ACCEPTANCE] - manner.acceptance) / (1 - manner.acceptance)
            crossings += error * previous < 0
            previous = error
            step *= math.exp(max(0.4 * error / (1 + crossings) ** 0.8, -1.5))
        done[0] += 1
    return step


@helper
def _hop(chain: Chain, coordinates: Ints) -> None:
    """Metropolis steps that put one coordinate anywhere in a range about 0, over valleys that stop trajectories."""
    current, candidate = _point(chain, _CURRENT), _point(chain, _CANDIDATE)
    for _ in range(min(len(coordinates), MOST_HOPS)):
        at = coordinates[int(uniform(chain.random) * len(coordinates))]
        if abs(current.position[at]) < _HOP_RANGE:
            _copy(current.position, candidate.position)
            candidate.position[at] = _HOP_RANGE * (2 * uniform(chain.random) - 1)
            _try(chain, 0.0)


@helper
def _try(chain: Chain, log_odds: float) -> bool:
    """Move to the candidate by Metropolis's rule. `log_odds` is of proposing it, against proposing the way back."""
    current, candidate = _point(chain, _CURRENT), _point(chain, _CANDIDATE)
    _evaluate(chain, candidate)
    gain = candidate.levels[_LP] - current.levels[_LP] - log_odds
    steepness = dot(candidate.gradient, candidate.acceleration, len(candidate.gradient))
    accepted = math.isfinite(gain + steepness) and uniform(chain.random) < math.exp(min(gain, 0.0))
    if accepted:
        _copy_slot(chain, _CANDIDATE, _CURRENT)
    return accepted


@helper
def _leap(chain: Chain, proposal: Floats, tries: int) -> int:
    current, candidate = _point(chain, _CURRENT), _point(chain, _CANDIDATE)
    here, accepted = log_proposal(proposal, current.position, candidate.momentum), 0
    for _ in range(tries):
        there = propose(proposal, chain.random, candidate.position, candidate.momentum)
        if _try(chain, there - here):
            here, accepted = there, accepted + 1
    return accepted


@helper
def _transition(chain: Chain, step: float, least: int, record: Floats) -> int:
    current = _point(chain, _CURRENT)
    energy = current.levels[_ENERGY] = draw_momentum(chain.metric, chain.random, current.momentum) - current.levels[_LP]
    to_velocity(chain.metric, current.momentum, current.velocity)
    _copy_slot(chain, _CURRENT, _BACK)
    _copy_slot(chain, _CURRENT, _FRONT)
    total, leaves, depth, outcome = 1.0, 0, 0, _GREW
    while outcome == _GREW and depth < chain.manner.most_depth:
        near, far, signed = (_FRONT, _BACK, step) if uniform(chain.random) < 0.5 else (_BACK, _FRONT, -step)
        outcome, grown, weight = _grow(chain, near, depth, signed, least, energy, record)
        leaves += grown
        if outcome == _GREW:
            if uniform(chain.random) * total < weight:
                _copy_slot(chain, _CANDIDATE, _CURRENT)
            if _join_turns(chain, far, near, _slot(0), _slot(grown - 1), depth, signed):
                outcome = _TURNED
            else:
                _copy_slot(chain, _slot(grown - 1), near)
            total, depth = total + weight, depth + 1
    _copy(current.levels, record)
    record[_ACCEPTANCE] /= max(leaves, 1)
    record[_STEP], record[_DEPTH], record[_DIVERGING] = step, depth, outcome == _DIVERGED
    return outcome


@helper
def _grow(
    chain: Chain, start: int, depth: int, step: float, least: int, energy: float, record: Floats
) -> tuple[int, int, float]:
    """Take 2^depth steps from the slot `start`, and make one point the candidate, in proportion to its density.

    Each step has at least `least` parts. Returns the outcome, the number of leaves and their total weight.
    """
    total = 0.0
    for leaves in range(1, (1 << depth) + 1):
        slot, parts = _slot(leaves - 1), least
        outcome = _cross(chain, start, slot, step, parts, record)
        while _too_long(outcome) and parts < chain.manner.most_parts:
            parts *= 2
            outcome = _cross(chain, start, slot, step, parts, record)
        record[_PARTS] = max(record[_PARTS], parts)
        if outcome != _GREW and outcome != _UPSET:
            return outcome, leaves, total
        error = _point(chain, slot).levels[_ENERGY] - energy
        if error > _DIVERGENCE:
            return _DIVERGED, leaves, total
        weight = math.exp(min(-error, 600.0))
        if parts == least:
            record[_ACCEPTANCE] += min(weight, 1.0)
        while parts > least:  # the way back must be split in the same way, or the step could not be reversed
            parts //= 2
            if not _too_long(_cross(chain, slot, _RETRACED, -step, parts, record)):
                return _TURNED, leaves, total
        start, total, level = slot, total + weight, 0
        if uniform(chain.random) * total <= weight:
            _copy_slot(chain, slot, _CANDIDATE)
        while (leaves >> level) & 1 == 0:
            middle, first = leaves - (1 << level), leaves - (2 << level)
            if _join_turns(chain, _slot(first), _slot(middle - 1), _slot(middle), slot, level, step):
                return _TURNED, leaves, total
            level += 1
    return _GREW, 1 << depth, total


@helper
def _slot(leaf: int) -> int:
    """A leaf that ends in k equal bits bounds subtrees of up to 2^k leaves, and the next such is 2^(k+1) leaves on."""
    parity, run = leaf & 1, 1
    while run < MAX_DEPTH and (leaf >> run) & 1 == parity:
        run += 1
    return _FIRST_LEAF + 2 * run + parity


@helper
def _join_turns(chain: Chain, first: int, before: int, after: int, last: int, depth: int, step: float) -> bool:
    """Whether the subtrees first..before and after..last, each of this depth, double back once they are joined."""
    if depth + 1 < chain.manner.least_depth:
        return False
    if _turns(chain, first, last, step):
        return True
    return depth > 0 and (_turns(chain, first, after, step) or _turns(chain, before, last, step))


@vector_helper
def _turns(chain: Chain, first: int, last: int, step: float) -> bool:
    start, end = _point(chain, first), _point(chain, last)
    leaving = arriving = 0.0
    for at in range(len(start.position)):
        leaving += (end.position[at] - start.position[at]) * start.momentum[at]
        arriving += (end.position[at] - start.position[at]) * end.momentum[at]
    return leaving * step <= 0 or arriving * step <= 0


@helper
def _cross(chain: Chain, source: int, target: int, step: float, parts: int, record: Floats) -> int:
    """Take a step in so many parts from one slot into another."""
    lowest = highest = _point(chain, source).levels[_ENERGY]
    for left in range(parts, 0, -1):
        if stopped(chain.stop):
            return _STOPPED
        old, source = _point(chain, source), target if left & 1 else _HALFWAY
        new = _point(chain, source)
        _leapfrog(chain, old, new, step / parts)
        record[_STEPS] += 1
        if new.levels[_LP] == OUTSIDE:
            return _TURNED
        if not math.isfinite(new.levels[_ENERGY]):
            return _DIVERGED
        lowest, highest = min(lowest, new.levels[_ENERGY]), max(highest, new.levels[_ENERGY])
        if highest - lowest >= _TOLERANCE and parts < chain.manner.most_parts:
            break
    return _GREW if highest - lowest < _TOLERANCE else _UPSET


@helper
def _too_long(outcome: int) -> bool:
    return _UPSET <= outcome <= _DIVERGED


@vector_helper
def _leapfrog(chain: Chain, old: _Point, new: _Point, step: float) -> None:
    half, twice_kinetic = step / 2, 0.0
    for at in range(len(old.position)):
        new.position[at] = old.position[at] + step * (old.velocity[at] + half * old.acceleration[at])
    _evaluate(chain, new)
    for at in range(len(old.position)):
        momentum = old.momentum[at] + half * (old.gradient[at] + new.gradient[at])
        velocity = old.velocity[at] + half * (old.acceleration[at] + new.acceleration[at])
        new.momentum[at], new.velocity[at] = momentum, velocity
        twice_kinetic += momentum * velocity
    new.levels[_ENERGY] = twice_kinetic / 2 - new.levels[_LP]


@helper
def _evaluate(chain: Chain, point: _Point) -> None:
    point.levels[_LP] = call_pointer(chain.function, point.position, point.gradient, chain.context)
    to_velocity(chain.metric, point.gradient, point.acceleration)


@helper
def _point(chain: Chain, slot: int) -> _Point:
    size = len(chain.metric.scales)
    held = row(chain.slots, slot, slot_size(size))
    vectors = row(held, 0, size), row(held, 1, size), row(held, 2, size), row(held, 3, size), row(held, 4, size)
    return _Point(*vectors, part(held, 5 * size, len(held)))


@helper
def _copy_slot(chain: Chain, source: int, target: int) -> None:
    size = slot_size(len(chain.metric.scales))
    _copy(row(chain.slots, source, size), row(chain.slots, target, size))


@helper
def _copy(source: Floats, target: Floats) -> None:
    for at in range(len(source)):
        target[at] = source[at]
