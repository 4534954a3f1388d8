"""Scores of Gaussian families, which have a regression for each combination of their discrete parents."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from bayesrun.learning.cases import Cases
from bayesrun.learning.tables.estimates import LEAST_VARIANCE, moments
from bayesrun.native.kernels import Floats

_SPARE_CASES = 3  # beyond one for each slope, or a line would fit too well to be judged


def _given(covariances: Floats, node: int) -> Floats:
    """The covariances once one node is known."""
    line, variance = covariances[..., node, :], covariances[..., node, node, None, None]
    return covariances - line[..., :, None] * line[..., None, :] / np.where(variance > LEAST_VARIANCE, variance, np.inf)


def _log(variances: Floats) -> Floats:
    return np.log(np.maximum(variances, LEAST_VARIANCE))


def _scored(counts: Floats, slopes: int | Floats) -> Floats:
    """The cases that each combination scores. One with too few for so many slopes hands them to the last, of all."""
    own = counts[:-1] * (counts[:-1] >= np.asarray(slopes)[..., None] + _SPARE_CASES)
    return np.concatenate([own, counts[-1] - own.sum(axis=-1, keepdims=True)], axis=-1)


class Regressed:
    """Scores leave out a constant for each node."""

    def __init__(self, cases: Cases, penalty: float) -> None:
        self.cases, self.penalty, self._numbers = cases, penalty, np.where(np.isnan(cases.numbers), 0, cases.numbers)
        self._groups = lru_cache(maxsize=256)(self._grouped)

    def _grouped(self, keys: tuple[int, ...]) -> tuple[Floats, Floats, float]:
        """The count and covariances of each combination that occurs, then of all, and the price of a parameter."""
        cases, scope = self.cases, np.array([keys], np.int64)
        seen, cells = np.unique(cases.combination(scope)[0], return_inverse=True)
        sums = moments(cells, len(seen), self._numbers, cases.weights)
        if len(sums) > 1:
            sums = np.concatenate([sums, sums.sum(axis=0, keepdims=True)])
        counts = sums[:, 0, 0]
        covariances = _given(sums / counts[:, None, None], 0)[:, 1:, 1:]
        return counts, covariances, self.penalty * math.prod(cases.shape(scope[0]))

    def _with_each(self, child: int, parents: tuple[int, ...]) -> tuple[float, Floats, float]:
        """A family's score, that with each continuous node added, and how many more slopes its cases could bear."""
        first = self.cases.discrete
        regressors, own = [node - first for node in parents if node >= first], child - first
        counts, covariances, price = self._groups(tuple(node for node in parents if node < first))
        for node in regressors:
            covariances = _given(covariances, node)
        spreads = np.diagonal(covariances, axis1=1, axis2=2)
        left = spreads[:, own, None] - covariances[:, own] ** 2 / np.where(spreads > LEAST_VARIANCE, spreads, np.inf)
        score = float(-_scored(counts, len(regressors)) @ _log(spreads[:, own]) / 2 - price * (len(regressors) + 2))
        grown = -_scored(counts, len(regressors) + 1) @ _log(left) / 2 - price * (len(regressors) + 3)
        return score, grown, counts[-1] - len(regressors) - _SPARE_CASES

    def around(self, child: int, parents: tuple[int, ...], may_grow: bool) -> tuple[float, Floats]:
        """A family's score, and its score with each node added or removed."""
        first, others = self.cases.discrete, np.full(self.cases.nodes, -np.inf)
        score, grown, spare = self._with_each(child, parents)
        if may_grow and spare >= 1:
            others[first:] = grown
        for node in {*parents, *range(first * may_grow)}:
            other, _, spare = self._with_each(child, tuple(sorted({*parents} ^ {node})))
            others[node] = other if spare >= 0 or node in parents else -np.inf
        return score, others

    def of_subsets(self, keys: tuple[int, ...], slopes: np.ndarray) -> tuple[Floats, Floats]:
        """Two numbers for each set of continuous nodes, as a bit mask with so many `slopes`.

        A family's score is the first of its continuous members less the second of its regressors. They come from the
        determinants of all principal submatrices, found by taking each node in or leaving it out.
        """
        counts, covariances, price = self._grouped(keys)
        logs, covariances = np.zeros((1, len(counts))), covariances[None]
        while covariances.shape[-1]:
            logs = np.concatenate([logs, logs + _log(covariances[..., 0, 0])])
            covariances = np.concatenate([covariances[..., 1:, 1:], _given(covariances, 0)[..., 1:, 1:]])
        above, below = (-np.einsum("sg,sg->s", logs, _scored(counts, own)) / 2 for own in (slopes - 1, slopes))
        return above, np.where(counts[-1] >= slopes + _SPARE_CASES, below + price * (slopes + 2.0), np.nan)
