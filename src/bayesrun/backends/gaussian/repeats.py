"""Rows that repeat their coefficients, as when `y[t, j]` has loadings `W[j]` at every time.

Taken apart, each class of rows has fixed coefficients, so that the stages of a series can share their work.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.graph import Array, Axis, Constant, Positions, walk
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.backends.gaussian.equations import Equation

_FEWEST_REPEATS, _MOST_CLASSES, _SAMPLED_ROWS = 40, 256, 1024


class Classes(NamedTuple):
    """`order` lists an equation's rows by class, and `runs` says which stretch of that each class is.

    The first dim of each of the equation's arrays is now that order, or the classes, or has length 1.
    """

    equation: Equation
    order: Positions | slice
    runs: list[tuple[int, int]]


def one_class(equation: Equation) -> Classes:
    return Classes(equation, slice(None), [(0, equation.law.plate.size)])


def classes_of(equation: Equation) -> Classes:
    """Just one, unless a few classes would make the slopes and spreads the same throughout each."""
    plate = equation.law.plate
    most = min(_MOST_CLASSES, plate.size // _FEWEST_REPEATS)
    tables = _by_row(plate, equation.spread, *equation.slopes) if most else []
    if not tables or len(np.unique(_hashes([table[:_SAMPLED_ROWS] for table in tables]))) > most:
        return one_class(equation)
    _, firsts, classes = np.unique(_hashes(tables), return_index=True, return_inverse=True)
    examples = firsts[classes]
    if len(firsts) > most or np.bincount(classes).min() < _FEWEST_REPEATS or not _alike(tables, examples):
        return one_class(equation)
    order, firsts = np.argsort(examples, kind="stable"), np.sort(firsts)

    def shrunk(array: Array) -> Array:
        if plate not in array.expr.axes:
            return array
        rows = firsts if _alike(_by_row(plate, array), examples) else order
        axis = Axis(len(rows))
        return Array(substitute(array.expr, {plate: Constant(rows, (axis,))}), (axis, *array.dims[1:]))

    slopes = list(map(shrunk, equation.slopes))
    equation = equation._replace(offset=shrunk(equation.offset), slopes=slopes, spread=shrunk(equation.spread))
    return Classes(equation, order, list(pairwise([0, *np.cumsum(np.bincount(examples)[firsts]).tolist()])))


def _by_row(plate: Axis, *arrays: Array) -> list[Floats]:
    """The constants that make one row of some arrays differ from another."""
    own = (node for node in walk(*(array.expr for array in arrays)) if isinstance(node, Constant))
    tables = (np.moveaxis(node.values, node.axes.index(plate), 0) for node in own if plate in node.axes)
    return [table.reshape(plate.size, -1) for table in tables]


def _hashes(tables: list[Floats]) -> Floats:
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        return np.sum([(table * rng.random(table.shape[1])).sum(axis=1) for table in tables], axis=0)  # type: ignore[no-any-return]


def _alike(tables: list[Floats], examples: Positions) -> bool:
    return all(np.array_equal(table, table[examples]) for table in tables)
