"""Exact draws of the discrete unknowns that were summed out, given the continuous ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bayesrun.algebra.evaluate import Evaluator, Values
from bayesrun.algebra.graph import Array, Positions, Variable, shape_of
from bayesrun.algebra.operations import REDUCTIONS, Floats
from bayesrun.backends.sampling.summation.buckets import Bucket
from bayesrun.backends.sampling.summation.elimination import Step
from bayesrun.backends.sampling.summation.factors import Slot
from bayesrun.distributions.categorical import pick

# Few enough to stay in the processor's cache, unless each pass has a chain's long loop in Python to pay for.
_NUMBERS_AT_ONCE, _NUMBERS_IN_CHAINS = 1 << 18, 1 << 22


def recover(
    steps: Sequence[Step], values: Values, count: int, rng: np.random.Generator | None
) -> dict[Variable, Floats]:
    """One draw for each of `count` rows of `values`. With no generator, each unknown in turn takes its best state."""
    lows = {part.variable: part.low for step in steps for part in step.bucket.unknown.parts}
    found: dict[Variable, Floats] = {variable: np.empty((count, variable.size)) for variable in lows}
    numbers = _NUMBERS_IN_CHAINS if any(step.bucket.before for step in steps) else _NUMBERS_AT_ONCE
    at_once = max(1, numbers // max(1, sum(step.bucket.cells for step in steps)))
    for start in range(0, count, at_once):
        rows = slice(start, start + at_once)
        evaluator = Evaluator({variable: each[rows] for variable, each in values.items()})
        size = min(at_once, count - start)
        states: dict[Variable, Positions] = {variable: np.zeros((variable.size, size), np.intp) for variable in lows}
        for step in reversed(steps):
            _choose(step, evaluator, states, rng)
        for variable, low in lows.items():
            np.add(states[variable].T, low, out=found[variable][rows])
    return found


def _choose(
    step: Step, evaluator: Evaluator, states: dict[Variable, Positions], rng: np.random.Generator | None
) -> None:
    """Fill in the states of one unknown: all the members at once, or along chains a step at a time.

    The draws are the last axis throughout, since NumPy is slow along a short one.
    """
    bucket, parts = step.bucket, step.bucket.unknown.parts
    draws, everyone = np.arange(states[parts[0].variable].shape[1]), np.arange(bucket.plate.size)

    def given(slot: Slot, members: Positions) -> Positions:
        """Where the slot is empty this is some other member's state, on which the table does not depend."""
        digits = [states[part.variable][part.elements[slot.members[members]]] for part in slot.unknown.parts]
        return np.asarray(np.ravel_multi_index(digits, [part.states for part in slot.unknown.parts]))

    table = np.broadcast_to(evaluator.array(Array(step.log_weights, bucket.dims)), (len(draws), *shape_of(bucket.dims)))
    if bucket.others:
        table = table[(draws[:, None], everyone, *(given(slot, everyone).T for slot in bucket.others))]
    logs, levels = table.swapaxes(0, -1).copy(), _levels(bucket)
    with np.errstate(all="ignore"):
        for members in levels[:0:-1]:  # each member's weights come to count all the later ones
            message = REDUCTIONS[step.operation](logs.take(members, axis=1), 0)
            logs[:, bucket.links[members]] += message.swapaxes(0, 1)[..., None, :]
    for members in levels:
        index = (members[:, None], *(given(slot, members) for slot in bucket.before), draws)
        flat = logs.reshape(len(logs), -1)
        own = flat.take(np.ravel_multi_index(index, logs.shape[1:]), axis=1) if bucket.before else logs
        weights = np.moveaxis(np.exp(own - own.max(axis=0)), 0, -1)
        chosen = weights.argmax(axis=-1) if rng is None else pick(rng, weights.shape[:-1], weights)
        for part in parts[:0:-1]:  # np.unravel_index is wrong for a long array of one column in NumPy 2.4
            chosen, states[part.variable][part.elements[members]] = np.divmod(chosen, part.states)
        states[parts[0].variable][parts[0].elements[members]] = chosen


def _levels(bucket: Bucket) -> list[Positions]:
    """The first member of every chain, then the second, and so on."""
    following, levels = bucket.following, [np.flatnonzero(bucket.links < 0)]
    while len(members := (after := following[levels[-1]])[after < len(following)]):
        levels.append(members)
    return levels
