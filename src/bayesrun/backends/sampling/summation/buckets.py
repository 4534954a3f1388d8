"""All the factors that mention one unknown, regrouped to have a row for each of its members."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.build import ZERO, total, where
from bayesrun.algebra.graph import Axis, Constant, Expr, Positions
from bayesrun.algebra.rewrite import substitute
from bayesrun.backends.sampling.summation.factors import Factor, Slot, Unknown, along


class Bucket(NamedTuple):
    """In a chain, `before` holds the slots of the members one, two and more steps back. `others` are the rest."""

    unknown: Unknown
    plate: Axis
    own: Axis
    before: tuple[Slot, ...]
    others: tuple[Slot, ...]
    factors: tuple[tuple[Factor, Slot, dict[Axis, Expr | Axis]], ...]

    @property
    def dims(self) -> tuple[Axis, ...]:
        return (self.plate, *(slot.axis for slot in (*self.others, *self.before)), self.own)

    @property
    def cells(self) -> int:
        return math.prod(axis.size for axis in self.dims)

    @property
    def links(self) -> Positions:
        """The member before each, or -1."""
        return self.before[0].members if self.before else np.full(self.plate.size, -1)

    @property
    def following(self) -> Positions:
        """The member after each, or their number."""
        following = np.full(self.plate.size + 1, self.plate.size)
        following[self.links] = np.arange(self.plate.size)
        return following[:-1]

    def log_weights(self) -> Expr:
        parts = (self._gathered(substitute(factor.term, axes), factor, slot) for factor, slot, axes in self.factors)
        return sum(parts, ZERO)

    def _gathered(self, term: Expr, factor: Factor, slot: Slot) -> Expr:
        """For each member, the sum of the rows that belong to it."""
        if self.plate.size == 1:
            return total(term, factor.plate)
        if np.array_equal(slot.members, np.arange(self.plate.size)):
            return substitute(term, {factor.plate: self.plate})
        counts = np.bincount(slot.members, minlength=self.plate.size)
        within = Axis(int(counts.max()))
        filled = np.arange(within.size) < counts[:, None]
        rows = np.zeros(filled.shape)
        rows[filled] = np.argsort(slot.members, kind="stable")
        dims = (self.plate, within) if within.size > 1 else (self.plate,)
        position, present = (Constant(table if within.size > 1 else table[:, 0], dims) for table in (rows, filled))
        return total(where(present, substitute(term, {factor.plate: position}), 0), within)


def bucket_of(unknown: Unknown, factors: Sequence[Factor]) -> Bucket | None:
    """None unless the members are independent given other unknowns, or form chains. Nothing else keeps to a plate."""
    own, count = Axis(unknown.states), unknown.members
    others: list[Slot] = []
    earlier: list[tuple[Slot, dict[Axis, Expr | Axis]]] = []
    placed = []
    for factor in factors:
        latest = next(slot for slot in factor.slots if slot.unknown is unknown)
        axes: dict[Axis, Expr | Axis] = {latest.axis: own}
        for slot in factor.slots:
            if slot is not latest:
                members = np.full(count, -1)
                members[latest.members] = slot.members
                if (members[latest.members] != slot.members).any():
                    return None
                if slot.unknown is unknown:
                    earlier.append((slot._replace(members=members), axes))
                else:
                    axes[slot.axis] = _joined(others, slot._replace(members=members))
        placed.append((factor, latest, axes))
    before = _steps_back(unknown, earlier)
    if before is None or (before and not all(_spread(slot.members, before[0].members) for slot in others)):
        return None
    return Bucket(unknown, Axis(count), own, before, tuple(others), tuple(placed))


def _joined(slots: list[Slot], new: Slot) -> Axis:
    """Add a slot to the list, or to one in it that agrees wherever both are filled."""
    for slot in slots:
        if (
            slot.unknown is new.unknown
            and ((slot.members == new.members) | (np.minimum(slot.members, new.members) < 0)).all()
        ):
            np.maximum(slot.members, new.members, out=slot.members)
            return slot.axis
    slots.append(new._replace(axis=Axis(new.axis.size)))
    return slots[-1].axis


def _steps_back(unknown: Unknown, earlier: Sequence[tuple[Slot, dict[Axis, Expr | Axis]]]) -> tuple[Slot, ...] | None:
    """Name each slot by how many steps back along a chain it is. None where chains would branch."""
    if not earlier:
        return ()
    links = np.max([slot.members for slot, _ in earlier], axis=0)
    if np.bincount(links[links >= 0]).max() > 1:
        return None
    steps: list[Slot] = []
    waiting, members = list(earlier), links
    while waiting:
        if unknown.states ** len(steps) > 1 << 12 or len(steps) > 12:
            return None
        steps.append(Slot(unknown, members, Axis(unknown.states)))
        for slot, axes in waiting:
            if ((slot.members == members) | (slot.members < 0)).all():
                axes[slot.axis] = steps[-1].axis
        waiting = [(slot, axes) for slot, axes in waiting if slot.axis not in axes]
        members = np.where(members < 0, -1, links[members])
    return tuple(steps)


def _spread(members: Positions, links: Positions) -> bool:
    """Give every member of a chain the neighbour that any of them has. False if they have different ones."""
    first = np.where(links < 0, np.arange(len(links)), links)
    for _ in range(len(links).bit_length()):
        first = first[first]
    shared = np.full(len(links), -1)
    np.maximum.at(shared, first, members)
    agree = bool(((members == shared[first]) | (members < 0)).all())
    members[:] = shared[first]
    return agree


def rows_of(bucket: Bucket, term: Expr, members: Positions) -> Factor:
    """What a bucket leaves behind, on the rows of some of its members."""
    plate = Axis(len(members))
    slots = tuple(slot._replace(members=slot.members[members]) for slot in bucket.others)
    return Factor(plate, substitute(term, {bucket.plate: along(members, plate)}), slots)
