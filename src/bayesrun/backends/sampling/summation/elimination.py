"""Variable elimination on expressions, a plate at a time (after Obermeyer and others, 2019)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.arrays import matrix_function
from bayesrun.algebra.graph import Array, Axis, Expr, Source, Variable
from bayesrun.algebra.rewrite import substitute
from bayesrun.backends.sampling.summation.buckets import Bucket, bucket_of, rows_of
from bayesrun.backends.sampling.summation.chains import pass_back
from bayesrun.backends.sampling.summation.factors import (
    Factor,
    Slot,
    Unknown,
    divided,
    factors_of,
    tidied,
    too_coupled,
)
from bayesrun.backends.sampling.terms import Term

_MOST_CELLS = 1 << 24
_MOST_SEPARATE = 200
_MOST_JOINT_STATES = 64


class Step(NamedTuple):
    """`log_weights`, over `bucket.dims`, are each member's own terms, given whatever was removed later."""

    bucket: Bucket
    log_weights: Expr
    operation: str


def sum_out(
    terms: Iterable[Term], unknowns: Mapping[Source, Unknown], maximised: Set[Variable] = frozenset()
) -> tuple[Expr, list[Step]]:
    """The sum of the terms with no discrete unknown left in it. The `maximised` take their best states instead."""
    factors = [factor for term in terms if term.plate.size for factor in factors_of(term, unknowns)]
    steps: list[Step] = []
    for operation in "logsumexp", "max":
        left = [unknown for unknown in unknowns.values() if (unknown.variable in maximised) == (operation == "max")]
        buckets: dict[Unknown, Bucket | None] = {}
        while left:
            for unknown in left:
                if unknown not in buckets:
                    buckets[unknown] = bucket_of(unknown, [factor for factor in factors if _mentions(factor, unknown)])
            ready = [bucket for unknown in left if (bucket := buckets[unknown])]
            bucket = min(ready, key=lambda bucket: (bool(bucket.before), bucket.cells), default=None)
            if bucket is None or bucket.cells > _MOST_CELLS:
                left, factors = _merged(left, factors) or _separated(left, factors)
                buckets.clear()
                continue
            steps.append(Step(bucket, bucket.log_weights(), operation))
            left.remove(bucket.unknown)
            factors = [factor for factor in factors if not _mentions(factor, bucket.unknown)]
            factors += [part for factor in _remove(*steps[-1]) for part in tidied(factor)]
            for slot in bucket.others:
                buckets.pop(slot.unknown, None)
    return sum((b.total(factor.term, factor.plate) for factor in factors), b.ZERO), steps


def _mentions(factor: Factor, unknown: Unknown) -> bool:
    return any(slot.unknown is unknown for slot in factor.slots)


def _remove(bucket: Bucket, log_weights: Expr, operation: str) -> list[Factor]:
    if bucket.before:
        return pass_back(bucket, log_weights, operation)
    message = b.reduce(operation, log_weights, bucket.own)
    if bucket.others:
        message = matrix_function("table", Array(message)).expr
    return [rows_of(bucket, message, np.arange(bucket.plate.size))]


def _merged(left: Sequence[Unknown], factors: Sequence[Factor]) -> tuple[list[Unknown], list[Factor]] | None:
    """Make one chain of two that meet at every step."""
    for first, second in itertools.combinations(left, 2):
        alike = first.members == second.members > 1 and first.states * second.states <= _MOST_JOINT_STATES
        if alike and any(_mentions(factor, first) and _mentions(factor, second) for factor in factors):
            break
    else:
        return None
    joint = Unknown(*first.parts, *second.parts)

    def rewritten(factor: Factor) -> Factor:
        slots, indices = [], dict[Axis, Expr | Axis]()
        for slot in factor.slots:
            if slot.unknown in (first, second):
                axis = Axis(joint.states)
                high = b.floor(b.counter(axis) / second.states)
                indices[slot.axis] = high if slot.unknown is first else b.counter(axis) - high * second.states
                slot = Slot(joint, slot.members, axis)
            slots.append(slot)
        return Factor(factor.plate, substitute(factor.term, indices), tuple(slots))

    kept = [unknown for unknown in left if unknown not in (first, second)]
    return [*kept, joint], [part for factor in factors for part in tidied(rewritten(factor))]


def _separated(left: Sequence[Unknown], factors: Sequence[Factor]) -> tuple[list[Unknown], list[Factor]]:
    """Treat each member of the shortest plate as an unknown of its own."""
    whole = min(left, key=lambda unknown: unknown.members if unknown.members > 1 else math.inf)
    if whole.members == 1 or whole.members + len(left) > _MOST_SEPARATE:
        raise too_coupled(whole.variable)
    singles = [
        Unknown(*(part._replace(elements=part.elements[member : member + 1]) for part in whole.parts))
        for member in range(whole.members)
    ]
    parts = []
    for factor in factors:
        for part in divided(factor, [slot.members for slot in factor.slots if slot.unknown is whole]):
            slots = (
                Slot(singles[slot.members[0]], 0 * slot.members, slot.axis) if slot.unknown is whole else slot
                for slot in part.slots
            )
            parts.append(part._replace(slots=tuple(slots)))
    if len(parts) > 8 * _MOST_SEPARATE:
        raise too_coupled(whole.variable)
    return [*(unknown for unknown in left if unknown is not whole), *singles], parts
