"""The tables of some families: their estimates, and draws from their posterior."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from bayesrun.learning.cases import Family, Setting
from bayesrun.learning.tables.estimates import Estimator, Prior, regression, statistics
from bayesrun.native.kernels import Floats

_RESTARTS_WITH_HIDDEN_NODES = 9
_WARM_UP = 100


class Convergence(NamedTuple):
    converged: bool
    steps: int
    starts: int
    log_likelihood: float


class Fit:
    """`convergence` is set where gaps called for EM, which begins from the statistics `start` if there are any."""

    def __init__(
        self,
        setting: Setting,
        families: Sequence[Family],
        prior: Prior,
        restarts: int | None,
        seed: int,
        start: Sequence[Floats] = (),
    ) -> None:
        self.setting, self.families, self.prior, cases = setting, families, prior, setting.cases
        self.statistics = [statistics(cases, family) for family in families]
        self._estimator = estimator = Estimator(cases, families, prior)
        self.convergence: Convergence | None = None
        self._measured = [own[..., 0, 0] for own in estimator.joined(self.statistics).gaussian]
        open_, hidden = cases.incomplete(), cases.hidden()
        if any(open_[family.members].any() for family in families):
            unseen = any(hidden[family.members].all(axis=0).any() for family in families)
            restarts = _RESTARTS_WITH_HIDDEN_NODES * unseen if restarts is None else restarts
            # Counts say nothing of a hidden node, and EM would never tell its states apart from them.
            self._run_em(start or self.statistics, unseen and not start, restarts, np.random.default_rng(seed))
        sums = estimator.joined(self.statistics)
        tables = estimator.tables(sums)
        if prior.cases:
            tables = tables._replace(gaussian=list(map(regression, sums.gaussian, self._measured)))
        self.tables = estimator.split(tables)

    def _run_em(self, start: Sequence[Floats], blind: bool, restarts: int, rng: np.random.Generator) -> None:
        from bayesrun.learning.tables.em import FINE, Em
        from bayesrun.learning.tables.expectation import Expectation

        em = Em(Expectation(self.setting, self.families), self.prior, self.setting.budget)
        first = em.random(rng) if blind else em.smoothed(start)
        others = (em.random(rng) for _ in range(restarts))
        point = em.best(chain([first], others)) if restarts else em.start(first)
        point, converged = em.climb(point, FINE, min(filter(None, self._shares_seen()), default=None))
        self.statistics = self._estimator.split(point.statistics)
        self._measured = em.expectation.measured(point.tables)
        self.convergence = Convergence(converged, em.steps, restarts + 1, point.log_likelihood)

    def _shares_seen(self) -> Iterator[float]:
        """Of the cases, in which the whole of each family is observed."""
        cases = self.setting.cases
        for family, own in zip(self.families, self.statistics, strict=True):
            seen = (own[..., 0, 0] if cases.is_gaussian(family) else own).sum()
            yield float(seen / cases.weights.sum() / len(family.children))

    def draws(self, rng: np.random.Generator) -> Iterator[list[Floats]]:
        """Independent where the cases are complete. Otherwise a chain of data augmentation (Tanner and Wong, 1987)."""
        cases, estimator = self.setting.cases, self._estimator
        sums = estimator.joined(self.statistics)
        while self.convergence is None:
            yield estimator.split(estimator.draw(sums, rng))
        from bayesrun.learning.tables.expectation import Expectation

        expectation, tables = Expectation(self.setting, self.families), estimator.draw(sums, rng)
        copies = np.where(cases.gaps().any(axis=0), np.ceil(np.minimum(cases.weights, 1e15)), 1).astype(np.int64)
        for sweep in count():
            tables = estimator.draw(expectation.completed(tables, copies, rng)[1], rng)
            if sweep >= _WARM_UP:
                yield estimator.split(tables)
