"""Puts the blocks' values in place of the model's variables."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from graphlib import CycleError, TopologicalSorter

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.arrays import unravel
from bayesrun.algebra.graph import Apply, Array, Axis, Constant, Expr, Piece, Recurrence, Source, Take
from bayesrun.algebra.rewrite import Replacement, call, substitute
from bayesrun.backends.sampling.space.blocks import Block
from bayesrun.errors import Declined
from bayesrun.model.statements.recursion import schedule_of

Reader = Callable[[Expr], Expr]


class Tangled(Declined):
    """Values that cannot be computed one element at a time."""


def assemble(blocks: Sequence[Block], finish: Reader) -> Replacement:
    pieces: dict[Source, list[Piece]] = defaultdict(list)
    for block in blocks:
        for variable, slots in block.law.slots.items():
            places = np.flatnonzero(slots >= 0)
            axis, indices = unravel(
                (block.law.plate, *block.law.value.dims), None if len(places) == slots.size else places
            )
            pieces[variable].append(Piece(axis, slots.ravel()[places], substitute(block.mapped.value, indices)))
    parents = {v: {s for piece in own for s in piece.body.sources if s in pieces} for v, own in pieces.items()}
    readers: dict[Source, Reader] = {}
    rewrite = Replacement(readers, lambda node: finish(_keep_digits(node)))
    for group in _groups(parents):
        if len(group) > 1 or group[0] in parents[group[0]]:
            readers |= _recurrent({variable: pieces[variable] for variable in group}, readers)
        else:
            own = [piece._replace(body=rewrite(piece.body)) for piece in pieces[group[0]]]
            readers[group[0]] = _reader(group[0].size, own)
    return rewrite


def _keep_digits(node: Expr) -> Expr:
    """A probability near 1 has lost the digits that its logit still has."""
    match node:
        case Apply(operation="sub", children=(b.ONE, Apply(operation="inv_logit", children=(logit,)))):
            return b.inv_logit(-logit)
        case Apply(
            operation="log1p", children=(Apply(operation="neg", children=(Apply(operation="inv_logit") as p,)),)
        ):
            return -b.softplus(p.children[0])
    return node


def _groups(parents: dict[Source, set[Source]]) -> Iterator[list[Source]]:
    """The variables, parents first, with those that depend on each other together."""
    groups = {variable: [variable] for variable in parents}
    while True:
        leader = {member: variable for variable, members in groups.items() for member in members}
        graph = {v: {leader[p] for member in members for p in parents[member]} - {v} for v, members in groups.items()}
        try:
            return (groups[variable] for variable in list(TopologicalSorter(graph).static_order()))
        except CycleError as error:
            first, *others, _ = error.args[1]
            groups[first] += [member for other in others for member in groups.pop(other)]


def _reader(size: int, pieces: Sequence[Piece]) -> Reader:
    """An element that no law defines is read only where the value is not used, so any other will do."""
    owners, rows = np.zeros(size), np.zeros(size)
    for number, piece in enumerate(pieces):
        owners[piece.positions], rows[piece.positions] = number, np.arange(piece.axis.size)
    parts = [_stored(piece) for piece in pieces]

    def joined(position: Expr) -> Expr:
        owner, row = b.lookup(owners, position), b.lookup(rows, position)
        return b.select(owner, [part(b.where(b.equal(owner, k), row, 0)) for k, part in enumerate(parts)])

    if len(parts) == 1:
        return lambda position: parts[0](b.lookup(rows, position))
    axis = Axis(size)
    whole = call("table", Array(joined(b.counter(axis)), (axis,)))

    def read(position: Expr) -> Expr:
        owner = b.lookup(owners, position)
        if isinstance(owner, Constant) and owner.values.size and owner.values.min() == owner.values.max():
            return parts[int(owner.values.min())](b.lookup(rows, position))
        return b.take(whole, position)

    return read


def _stored(piece: Piece) -> Reader:
    """Compute each element once. A last `exp` or `inv_logit` stays in sight, so that a logarithm can undo it."""
    axis, _, body = piece
    if axis.size == 1:
        single = substitute(body, {axis: b.ZERO})
        return lambda _: single
    if isinstance(body, Apply) and body.operation in ("exp", "inv_logit"):
        inner = _stored(piece._replace(body=body.children[0]))
        return lambda row: b.apply(body.operation, inner(row))
    if isinstance(body, Take):
        return lambda row: substitute(body, {axis: row})
    return partial(b.take, call("table", Array(body, (axis,))))


def _recurrent(pieces: dict[Source, list[Piece]], known: dict[Source, Reader]) -> dict[Source, Reader]:
    """Variables whose elements are made from one another, end to end in one recurrence."""
    *starts, size = itertools.accumulate((variable.size for variable in pieces), initial=0)
    recurrence = Recurrence(size)

    def read(start: int, position: Expr) -> Expr:
        return b.take(recurrence, position + start)

    readers: dict[Source, Reader] = {v: partial(read, start) for v, start in zip(pieces, starts, strict=True)}
    rewrite = Replacement(known | readers)
    placed = [
        Piece(axis, positions + start, rewrite(body))
        for own, start in zip(pieces.values(), starts, strict=True)
        for axis, positions, body in own
    ]
    found = schedule_of(recurrence, placed)
    if found is None or found[1]:
        raise Tangled(f"the bounds of `{next(iter(pieces))}` depend on its own elements through a whole array")
    recurrence.close(placed, found[0])
    return readers
