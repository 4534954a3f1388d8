"""Rows of a likelihood that are the same in their value and in all that they read."""

from __future__ import annotations

import math

import numpy as np

from bayesrun.algebra.graph import Constant, Positions, walk
from bayesrun.model.laws import Law

_FEWEST_ROWS = 1000


def distinct_rows(law: Law, rows: Positions | slice = slice(None)) -> tuple[Positions, Positions]:
    """Among some rows, the first of each kind, and the kind of every one."""
    kinds = np.zeros(law.plate.size, np.intp)[rows]
    firsts = kinds[:1]
    for part in walk(law.value.expr, *law.distribution.expressions()):
        if isinstance(part, Constant) and law.plate in part.axes:
            for column in np.moveaxis(part.values, part.axes.index(law.plate), 0)[rows].reshape(len(kinds), -1).T:
                if len(firsts) < len(kinds):
                    levels, codes = np.unique(column, return_inverse=True)
                    _, firsts, kinds = np.unique(kinds * len(levels) + codes, return_index=True, return_inverse=True)
    return firsts, kinds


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
