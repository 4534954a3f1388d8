"""Terms of a log density in which each read of a discrete unknown has become an axis over its states."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.alignment import align
from bayesrun.algebra.build import ZERO, counter, flat_position, lift, select, take
from bayesrun.algebra.graph import Axis, Constant, Expr, Positions, Source, Take, Variable, shape_of
from bayesrun.algebra.reads import reads
from bayesrun.algebra.rewrite import Replacement, rebuild, substitute, transform
from bayesrun.backends.sampling.terms import Term
from bayesrun.errors import Declined, Span
from bayesrun.model.variables import RandomVariable

_MOST_STATES = 1 << 24
_MOST_COPIES = 128


class Part(NamedTuple):
    """Some elements of a variable, which take the `states` values from `low` on."""

    variable: RandomVariable
    elements: Positions
    low: float
    states: int


class Unknown:
    """Members that are summed out together. A member's state is that of an element of each part, in row-major order."""

    def __init__(self, *parts: Part) -> None:
        self.parts, self.members = parts, len(parts[0].elements)
        self.states = math.prod(part.states for part in parts)

    @property
    def variable(self) -> RandomVariable:
        return self.parts[0].variable


class Slot(NamedTuple):
    """In each row, `axis` runs over the states of the member `members[row]`, or of none where that is -1."""

    unknown: Unknown
    members: Positions
    axis: Axis


class Factor(NamedTuple):
    plate: Axis
    term: Expr
    slots: tuple[Slot, ...]


def too_coupled(variable: RandomVariable, span: Span | None = None) -> Declined:
    return Declined(
        f"too many discrete unknowns, `{variable.name}` among them, depend on each other to be summed out",
        span or variable.span,
        "use fewer of them, or a continuous variable in their place",
    )


def factors_of(term: Term, unknowns: Mapping[Source, Unknown]) -> Iterator[Factor]:
    if not any(expr.sources & unknowns.keys() for expr in term.inputs):
        return iter([Factor(term.plate, term.write(lambda expr: expr, set()), ())])
    slots: dict[tuple[Unknown, bytes], Slot] = {}
    plate, used = term.plate, _used(term, unknowns)

    def state(source: Source, elements: Positions) -> Expr:
        unknown = unknowns[source]
        (part,) = unknown.parts
        members = np.searchsorted(part.elements, elements).clip(max=unknown.members - 1)
        members = np.where((part.elements[members] == elements) & used(source, elements), members, -1)
        slot = slots.setdefault((unknown, members.tobytes()), Slot(unknown, members, Axis(unknown.states)))
        if math.prod(each.axis.size for each in slots.values()) > _MOST_STATES or len(slots) > 24:
            raise too_coupled(part.variable, term.span)
        return part.low + counter(slot.axis)

    def read(source: Source, position: Expr) -> Expr:
        if not isinstance(position, Constant):
            return select(position, [read(source, lift(element)) for element in range(source.size)])
        others = tuple(axis for axis in position.axes if axis is not plate)
        table = np.broadcast_to(align(position.positions, position.axes, (*others, plate)), shape_of((*others, plate)))
        index = flat_position([counter(axis) for axis in others], shape_of(others))
        return select(index, [state(source, elements) for elements in table.reshape(-1, plate.size)])

    def read_computed(source: Source, position: Expr) -> Expr:
        """A recurrence or matrix function is computed once for each joint state of the discrete unknowns in it."""
        inside = [unknown.parts[0] for variable, unknown in unknowns.items() if variable in source.sources]
        sizes = [part.states for part in inside]
        if any(part.variable.size > 1 for part in inside) or math.prod(sizes) > _MOST_COPIES:
            raise too_coupled(inside[0].variable, term.span)
        index = flat_position([read(part.variable, ZERO) - part.low for part in inside], sizes)
        copies = []
        for states in itertools.product(*map(range, sizes)):
            fixed = {part.variable: lift(part.low + k) for part, k in zip(inside, states, strict=True)}
            fix = Replacement({variable: lambda _, value=value: value for variable, value in fixed.items()})
            copies.append(fix(take(source, position)))
        return select(index, copies)

    def after(node: Expr, children: list[Expr]) -> Expr:
        if isinstance(node, Take) and not unknowns.keys().isdisjoint(node.source.sources):
            return (read if isinstance(node.source, Variable) else read_computed)(node.source, children[0])
        return rebuild(node, children)

    done: dict[Expr, Expr] = {}

    def rewrite(expr: Expr) -> Expr:
        return transform(expr, lambda node: node if unknowns.keys().isdisjoint(node.sources) else None, after, done)

    for expr in term.inputs:
        rewrite(expr)
    expr = term.write(rewrite, {slot.axis for slot in slots.values()})
    return tidied(Factor(plate, expr, tuple(slots.values())))


def _used(term: Term, unknowns: Mapping[Source, Unknown]) -> Callable[[Source, Positions], np.ndarray]:
    """A test of whether each row really reads an element, and not just in a branch that it never takes."""
    found = [read for expr in term.inputs for read in reads(expr, term.plate) if read.source.sources & unknowns.keys()]
    rows = np.arange(term.plate.size)

    def used(source: Source, elements: Positions) -> np.ndarray:
        result = np.zeros(len(rows), bool)
        for read in found:
            if read.positions is None or read.source is not source:
                result |= source in read.source.sources
            elif read.rows is None:
                result |= np.isin(elements, read.positions, kind="table")
            else:
                result[read.rows[elements[read.rows] == read.positions]] = True
        return result

    return used


def tidied(factor: Factor) -> Iterator[Factor]:
    """Split the rows so that in each factor every slot is filled, and those of one unknown differ and keep an order."""
    slots = factor.slots
    pairs = [(a, b) for a, b in itertools.combinations(slots, 2) if a.unknown is b.unknown]
    patterns = [*(slot.members < 0 for slot in slots), *(np.sign(a.members - b.members) for a, b in pairs)]
    for part in divided(factor, patterns):
        kept: dict[tuple[Unknown, int], Slot] = {}
        indices: dict[Axis, Expr | Axis] = {}
        for slot in part.slots:
            member = int(slot.members[0])
            indices[slot.axis] = ZERO if member < 0 else kept.setdefault((slot.unknown, member), slot).axis
        in_order = sorted(kept.values(), key=lambda slot: -slot.members[0])
        yield Factor(part.plate, substitute(part.term, indices), tuple(in_order))


def divided(factor: Factor, keys: Sequence[np.ndarray]) -> Iterator[Factor]:
    """A factor for each combination of keys that some rows have."""
    varying = [key for key in keys if (key != key[0]).any()]
    if not varying:
        yield factor
        return
    order = np.lexsort(varying)
    changes = np.flatnonzero(np.diff(np.array(varying, np.intp)[:, order]).any(axis=0)) + 1
    for rows in np.split(order, changes):
        plate = Axis(len(rows))
        term = substitute(factor.term, {factor.plate: along(rows, plate)})
        yield Factor(plate, term, tuple(slot._replace(members=slot.members[rows]) for slot in factor.slots))


def along(positions: Positions, axis: Axis) -> Constant:
    """Positions along an axis, which is left out if there is only one."""
    return Constant(positions[0]) if axis.size == 1 else Constant(positions, (axis,))
