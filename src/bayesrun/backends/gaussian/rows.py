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
from bayesrun.backends.gaussian.mixture import all_alike, summaries_of
from bayesrun.errors import Declined

_LEAST_EIGENVALUE = 1e-7  # of a correlation matrix; nearer to singular, only the square-root filter keeps six digits
_NUMBERS_AT_ONCE = 1 << 20


class _Mixtures(NamedTuple):
    """For each row and case: the weight of each state of the targets, and the quantity's mean and variance.

    `logs` has the log density of each row together with each case and state.
    """

    weights: Floats
    means: Floats
    variances: Floats
    logs: Floats

    def expectations(self) -> Floats:
        return np.asarray(np.einsum("rct,rc->r", self.weights, self.means))

    def summaries(self, chances: Floats) -> Floats:
        weights, means, variances = self.weights[..., 0].T, self.means.T, self.variances.T
        found = np.column_stack(
            [summaries_of(weights, means, variances, chances), all_alike(weights, means, variances)]
        )
        return np.where(np.isnan(found[:, :1]), np.nan, found)


class HybridRows(NamedTuple):
    """A row has a value or NaN in each `continuous` column, and a state or -1 in each of the others.

    `discrete` turns those states into their log probability together with each case, of which `cells` are possible,
    and each state of the targets. `means` and `covariances` have a line for each possible case, over the continuous
    columns and then one quantity. Every answer has a line for each row, with NaN if that is impossible.
    """

    continuous: np.ndarray
    discrete: Callable[[np.ndarray], Floats] | None
    cells: Positions
    cases: int
    columns_settle_the_case: bool
    means: Floats
    covariances: Floats

    def checked(self, with_quantity: bool) -> HybridRows:
        own = self.covariances if with_quantity else self.covariances[:, :-1, :-1]
        sds = np.sqrt(np.diagonal(own, axis1=1, axis2=2))
        if not sds.all() or np.linalg.eigvalsh(own / sds[:, None] / sds[..., None]).min() < _LEAST_EIGENVALUE:
            raise Declined("some columns nearly determine another")
        return self

    @np.errstate(invalid="ignore")
    def log_tables(self, rows: Floats) -> Floats:
        """The log density of the row together with each joint state of the targets, given what was seen before."""
        return np.concatenate([np.logaddexp.reduce(part.logs, axis=1) for part in self._mixtures(rows)])

    def expectations(self, rows: Floats) -> Floats:
        return np.concatenate([part.expectations() for part in self._mixtures(rows)])[:, None]

    def summaries(self, chances: Floats, rows: Floats) -> Floats:
        """The quantity's mean, its sd, its quantile at each of `chances`, and whether it is Normal."""
        return np.concatenate([part.summaries(chances) for part in self._mixtures(rows)])

    def _mixtures(self, rows: Floats) -> Iterator[_Mixtures]:
        step = max(_NUMBERS_AT_ONCE // (self.cases * self.means.shape[1]), 1)
        for start in range(0, max(len(rows), 1), step):
            part = rows[start : start + step]
            states = part[:, ~self.continuous].astype(np.int32)
            table = self.discrete(states) if self.discrete else np.zeros((len(part), 1))
            table = table.reshape(len(part), self.cases, math.prod(table.shape[1:]) // self.cases)[:, self.cells]
            logs, means, variances = self._given(part[:, self.continuous])
            with np.errstate(invalid="ignore"):
                logs = table + logs[..., None]
                weights = np.exp(logs - logs.max(axis=(1, 2), keepdims=True))
            yield _Mixtures(weights / weights.sum(axis=(1, 2), keepdims=True), means, variances, logs)

    def _given(self, values: Floats) -> Floats:
        """For each row and case: the log density of the row's values, and the quantity's mean and variance."""
        logs, means, variances = found = np.empty((3, len(values), len(self.cells)))
        gaps = np.packbits(np.isnan(values), axis=1)
        order = np.lexsort(gaps.T)
        changes = np.flatnonzero((gaps[order[1:]] != gaps[order[:-1]]).any(axis=1)) + 1
        for alike in np.split(order, changes) if len(values) else ():
            seen = np.flatnonzero(~np.isnan(values[alike[0]]))
            roots = np.linalg.cholesky(self.covariances[:, seen[:, None], seen])
            centred = values[alike[:, None], seen].T - self.means[:, seen, None]
            white = np.linalg.solve(roots, np.concatenate([centred, self.covariances[:, seen, -1:]], axis=2))
            scores, slopes = white[..., :-1], white[..., -1]
            volumes = np.log(math.sqrt(2 * math.pi) * np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
            logs[alike] = -0.5 * np.einsum("ckr,ckr->rc", scores, scores) - volumes
            means[alike] = self.means[:, -1] + np.einsum("ck,ckr->rc", slopes, scores)
            variances[alike] = self.covariances[:, -1, -1] - (slopes**2).sum(axis=1)
        return found
