"""Rows of a likelihood that are the same in their value and in all that they read."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from bayesrun.algebra.graph import Axis, Constant, Expr, Positions, walk
from bayesrun.model.laws import Law

_FEWEST_ROWS = 1000


def distinct_rows(law: Law, rows: Positions | slice = slice(None)) -> tuple[Positions, Positions]:
    return alike_rows([law.value.expr, *law.distribution.expressions()], law.plate, rows)


def alike_rows(
    exprs: Iterable[Expr], plate: Axis, rows: Positions | slice = slice(None)
) -> tuple[Positions, Positions]:
    """Among some rows, one of each kind on which the expressions are the same, and the kind of every one."""
    kinds, members = np.zeros(plate.size, np.intp)[rows], np.zeros(1, np.intp)
    for node in walk(*exprs):
        if not isinstance(node, Constant) or plate not in node.axes:
            continue
        for key in np.moveaxis(node.values, node.axes.index(plate), -1)[..., rows].reshape(-1, len(kinds)):
            if len(members) < len(kinds) and not np.array_equal(key[members][kinds], key):
                codes, count = _codes(key)
                kinds, count = (codes, count) if len(members) == 1 else _codes(kinds * count + codes)
                members = np.empty(count, np.intp)
                members[kinds] = np.arange(len(kinds))
    return members, kinds


def _codes(key: Any) -> tuple[Positions, int]:
    """The rank of each value among the distinct ones, and their number. Small whole numbers need no sort."""
    if key.min() >= 0 and key.max() < 4 * len(key) and np.array_equal(whole := key.astype(np.intp, copy=False), key):
        ranks = np.cumsum(np.bincount(whole) > 0)
        return (ranks - 1)[whole], int(ranks[-1])
    distinct, codes = np.unique(key, return_inverse=True)
    return codes, len(distinct)


def counted(law: Law) -> tuple[Law, Constant] | None:
    """The law on its distinct rows, and how often each comes. None unless that spares much of a long likelihood."""
    size = law.plate.size
    if size < _FEWEST_ROWS or law.variables:
        return None
    # Among 10 sqrt(n) of n rows, some 50 pairs are alike for each twin that a row has.
    some = np.random.default_rng(0).choice(size, 10 * math.isqrt(size), replace=False)
    if len(some) - len(distinct_rows(law, some)[0]) < 40:
        return None
    firsts, kinds = distinct_rows(law)
    # Rows that count for nothing round the length up, so that like data share their machine code.
    length = len(firsts) + -len(firsts) % max(32, 1 << max(len(firsts).bit_length() - 3, 0))
    if 2 * length > size:
        return None
    short = law.restrict(np.resize(firsts, length))
    return short, Constant(np.bincount(kinds, minlength=length), (short.plate,))
