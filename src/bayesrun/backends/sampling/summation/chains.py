"""The backward pass over hidden chains, as a recurrence (Rabiner, 1989)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.arrays import matrix_function, unravel
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Piece, Recurrence, Source, Variable, shape_of
from bayesrun.algebra.rewrite import settled, substitute
from bayesrun.backends.sampling.summation.buckets import Bucket, rows_of
from bayesrun.backends.sampling.summation.factors import Factor

Reader = Callable[[Expr, Sequence[Expr]], Expr]
_FEW_CELLS = 16  # for each member: so few are written out one by one, and the messages stay in registers


def pass_back(bucket: Bucket, log_weights: Expr, operation: str) -> list[Factor]:
    after, firsts = Constant(bucket.following, (bucket.plate,)), np.flatnonzero(bucket.links < 0)
    # A message is a function of the states of the last few members, latest first.
    window = [b.counter(slot.axis) for slot in bucket.before]
    shifted, start = [b.counter(bucket.own), *window[:-1]], [b.ZERO] * len(window)
    member = b.counter(bucket.plate)

    if operation == "max" or not _connected(bucket):
        table = _kept(bucket, log_weights)
        message = _recur(bucket, 0.0, lambda read: b.reduce(operation, table + read(after, shifted), bucket.own))
        return [rows_of(bucket, message(member, start), firsts)]

    # Scaled probabilities keep `exp` and `log` out of the part that cannot be vectorised.
    states = (*(slot.axis for slot in bucket.before), bucket.own)
    peak = _kept(bucket, b.apply("finite_or_zero", b.reduce("max", log_weights, *states)))
    weights = _kept(bucket, b.exp(log_weights - peak))

    def scale(read: Reader) -> Expr:
        return b.apply("rescaler", b.total(read(after, [b.counter(axis) for axis in summed]), *summed) + 1e-300)

    summed = [Axis(slot.axis.size) for slot in bucket.before]
    message = _recur(bucket, 1.0, lambda read: b.total(weights * read(after, shifted), bucket.own) * scale(read))
    return [
        rows_of(bucket, b.log(message(member, start)), firsts),
        Factor(bucket.plate, peak - b.log(scale(message)), bucket.others),
    ]


def _few(bucket: Bucket) -> bool:
    return bucket.cells <= _FEW_CELLS * bucket.plate.size


def _kept(bucket: Bucket, expr: Expr) -> Expr:
    """Computed once, in a loop along the chain, in whatever order the pass reads it."""
    return expr if _few(bucket) else matrix_function("table", Array(expr, ())).expr


def _connected(bucket: Bucket) -> bool:
    """Whether any state can follow any other, so that a state whose probability underflows is never missed."""
    for factor, _, _ in bucket.factors:
        if sum(slot.unknown is bucket.unknown for slot in factor.slots) > 1:
            somewhere = {v: np.full((1, v.size), 0.1) for v in factor.term.sources if isinstance(v, Variable)}
            if not (evaluate(Array(factor.term, factor.term.axes), somewhere) > -200).all():
                return False
    return True


def _recur(bucket: Bucket, last: float, step: Callable[[Reader], Expr]) -> Reader:
    """A message for each member, each made by `step` from the next one's. Past the end of a chain it is `last`."""
    plate, *states = dims = bucket.dims[:-1]
    count, shape = plate.size, shape_of(states)
    width = math.prod(shape)
    along, across = (1, count + 1) if _few(bucket) else (width, 1)
    places = along * np.arange(count + 1)[:, None] + across * np.arange(width)
    recurrence = Recurrence(places.size)
    source: Source = recurrence

    def read(member: Expr, window: Sequence[Expr]) -> Expr:
        others = [b.counter(slot.axis) for slot in bucket.others]
        return b.take(source, along * member + across * b.flat_position([*others, *window], shape))

    body, pieces = step(read), [Piece(Axis(width), places[-1, ::-1], b.lift(last))]
    members, columns = np.divmod(np.arange(count * width)[::-1], width)
    if _few(bucket):
        for column, state in enumerate(np.ndindex(shape)):
            fixed = dict(zip(states, map(b.lift, state), strict=True))
            pieces.append(Piece(plate, places[:-1, column], substitute(body, fixed)))
        steps = 1 + columns, members
    else:
        axis, indices = unravel(dims)
        pieces.append(Piece(axis, places[:-1].ravel(), substitute(body, indices)))
        steps = np.ones_like(members), members * width + columns
    recurrence.close(pieces, np.hstack([[np.zeros(width, np.intp), np.arange(width)], steps]).T)
    source = settled(recurrence)
    return read
