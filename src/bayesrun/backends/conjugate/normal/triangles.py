"""QR decompositions that keep only the triangle. A matrix is given as its columns, one to a row of the array."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from bayesrun.algebra.graph import Positions
from bayesrun.algebra.operations import MATRIX, Floats

# What is left of a column, as a share of its length, when it is only rounding error.
_NOISE = 1e-15
_LONG = 2000


def triangle(columns: Floats) -> Floats:
    """The square upper triangle R for which `R.T @ R` is `columns @ columns.T`."""
    size = len(columns)
    result = np.zeros((size, size))
    if columns.size:
        upper = np.linalg.qr(columns.T, mode="r")
        result[: len(upper)] = upper
    return result


def sorted_triangle(columns: Floats) -> Floats:
    """As `triangle`, with the largest rows first, so that a vague prior's rows are not lost beside the data's."""
    sizes = np.abs(columns[:-1]).max(axis=0, initial=0)
    return _without_noise(triangle(columns[:, np.argsort(-sizes, kind="stable")]))


def _long_triangle(columns: Floats) -> Floats:
    """As `triangle`. Where the columns are far from collinear, Cholesky QR is as accurate and several times faster."""
    if columns.shape[1] < _LONG:
        return triangle(columns)
    # BLAS would wake its threads for a few dot products.
    products = columns @ columns.T if len(columns) > 8 else np.einsum("ik,jk->ij", columns, columns)
    present = np.flatnonzero(products.diagonal())
    used = present[:, None], present
    upper = np.zeros_like(products)
    upper[used] = MATRIX["cholesky"](products[used]).T
    return upper if np.all(upper.diagonal() ** 2 >= 1e-3 * products.diagonal()) else triangle(columns)


def centred_triangle(blocks: Iterable[tuple[Floats, Floats | None]]) -> Floats:
    """As `triangle`, for blocks of rows with the roots of their weights, and with a column of ones put first.

    The first row holds the means. The others come from centred data, and lose nothing when the data lie far from zero.
    """
    parts, shift = [], None
    for columns, root in blocks:
        if root is not None and not root.all():
            columns, root = columns[:, root != 0], root[root != 0]
        if shift is None or not shift.size:
            shift = columns[:, :1].copy()
        shifted = np.empty((len(columns) + 1, columns.shape[1]))
        shifted[0] = 1
        np.subtract(columns, shift, out=shifted[1:])
        if root is not None:
            shifted *= root
        parts.append(_long_triangle(shifted))
    assert shift is not None
    upper = triangle(np.concatenate(parts).T) if len(parts) > 1 else parts[0]
    upper[0, 1:] += upper[0, 0] * shift.sum(axis=1)
    return _without_noise(upper)


def _without_noise(upper: Floats) -> Floats:
    """Make the last column's last entry zero if the fit is perfect but for rounding."""
    if upper.size and abs(upper[-1, -1]) <= _NOISE * np.linalg.norm(upper[:, -1]):
        upper[-1, -1] = 0
    return upper


def sweep(columns: Floats, group: Positions, groups: int, count: int) -> Floats:
    """The first `count` rows of the triangle of each group of rows, by modified Gram-Schmidt.

    The result has shape (groups, count, len(columns)). The later columns are left holding what remains of them.
    """
    upper = np.zeros((groups, count, len(columns)))
    for row, unit in enumerate(columns[:count]):
        length = np.sqrt(np.bincount(group, unit * unit, groups))
        length[length <= _NOISE * np.linalg.norm(upper[:, :row, row], axis=1)] = 0
        upper[:, row, row] = length
        unit *= np.divide(1, length, out=np.zeros(groups), where=length > 0)[group]
        for later in range(row + 1, len(columns)):
            column = columns[later]
            for _ in range(2):
                shares = np.bincount(group, unit * column, groups)
                upper[:, row, later] += shares
                column -= unit * shares[group]
                # Once is enough unless nearly all of some group's column has cancelled.
                if len(column) > 100_000 and column @ column > 1e-6 * (shares @ shares):
                    break
    return upper


def is_singular(upper: Floats) -> bool:
    """Whether, in any of some square triangles, a column is a combination of the others but for rounding."""
    diagonal = np.abs(np.diagonal(upper, axis1=-2, axis2=-1))
    return bool((diagonal <= 1e-12 * np.linalg.norm(upper, axis=-2)).any())
