"""Many rows of evidence on a conditional linear Gaussian network at once.

In each case of the discrete variables the columns are jointly Normal, so rows with the same gaps share one
factorisation, and their densities reweight what the discrete columns say of the cases.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.graph import Positions
from bayesrun.algebra.operations import Floats
from bayesrun.errors import Declined

_LEAST_EIGENVALUE = 1e-7  # of a correlation matrix; nearer to singular, only the square-root filter keeps six digits
_NUMBERS_AT_ONCE = 1 << 20


class HybridRows(NamedTuple):
    """A row has a value or NaN in each `continuous` column, and a state or -1 in each of the others.

    `discrete` turns those states into a table over the cases, of which `cells` are possible, and then the targets.
    `means` and `covariances` have a line for each possible case, over the continuous columns and then one quantity.
    """

    continuous: np.ndarray
    discrete: Callable[[np.ndarray], Floats] | None
    cells: Positions
    cases: int
    means: Floats
    covariances: Floats

    def checked(self) -> HybridRows:
        own = self.covariances[:, :-1, :-1]
        sds = np.sqrt(np.diagonal(own, axis1=1, axis2=2))
        if not sds.all() or np.linalg.eigvalsh(own / sds[:, None] / sds[..., None]).min() < _LEAST_EIGENVALUE:
            raise Declined("some columns nearly determine another")
        return self

    def tables(self, rows: Floats) -> Floats:
        """The targets' joint table for each row, flat. An impossible row has NaN."""
        return np.concatenate([weights.sum(axis=1) for weights, _ in self._posteriors(rows)])

    def expectations(self, rows: Floats) -> Floats:
        """The quantity's mean, as one column."""
        return np.concatenate([np.einsum("rct,rc->rt", weights, means) for weights, means in self._posteriors(rows)])

    def _posteriors(self, rows: Floats) -> Iterator[tuple[Floats, Floats]]:
        """For some rows at a time: the weight of each case and state of the targets, and the mean in each case."""
        step = max(_NUMBERS_AT_ONCE // (self.cases * self.means.shape[1]), 1)
        for start in range(0, max(len(rows), 1), step):
            part = rows[start : start + step]
            states = part[:, ~self.continuous].astype(np.int32)
            table = self.discrete(states) if self.discrete else np.ones((len(part), 1))
            table = table.reshape(len(part), self.cases, math.prod(table.shape[1:]) // self.cases)[:, self.cells]
            logs, means = self._given(part[:, self.continuous])
            with np.errstate(divide="ignore", invalid="ignore"):
                logs = np.log(table) + logs[..., None]
                weights = np.exp(logs - logs.max(axis=(1, 2), keepdims=True))
                weights /= weights.sum(axis=(1, 2), keepdims=True)
            yield weights, means

    def _given(self, values: Floats) -> tuple[Floats, Floats]:
        """For each row and case, the log density of the row's values up to a constant, and the quantity's mean."""
        logs, means = np.empty((2, len(values), len(self.cells)))
        gaps = np.packbits(np.isnan(values), axis=1)
        order = np.lexsort(gaps.T)
        changes = np.flatnonzero((gaps[order[1:]] != gaps[order[:-1]]).any(axis=1)) + 1
        for alike in np.split(order, changes) if len(values) else ():
            seen = np.flatnonzero(~np.isnan(values[alike[0]]))
            roots = np.linalg.cholesky(self.covariances[:, seen[:, None], seen])
            centred = values[alike[:, None], seen].T - self.means[:, seen, None]
            white = np.linalg.solve(roots, np.concatenate([centred, self.covariances[:, seen, -1:]], axis=2))
            scores, slopes = white[..., :-1], white[..., -1]
            volumes = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
            logs[alike] = -0.5 * np.einsum("ckr,ckr->rc", scores, scores) - volumes
            means[alike] = self.means[:, -1] + np.einsum("ck,ckr->rc", slopes, scores)
        return logs, means
