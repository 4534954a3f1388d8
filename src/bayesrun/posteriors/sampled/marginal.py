"""The distribution of one sampled quantity."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.posteriors.base import Estimate, Marginal, combine
from bayesrun.posteriors.exact import smallest_set
from bayesrun.posteriors.sampled.quantities import Quantities
from bayesrun.posteriors.sampled.sample import Sample
from bayesrun.posteriors.sampled.smoothing import Smoothed


class SampledMarginal(Marginal):
    def __init__(self, block: Quantities, position: int) -> None:
        self._block, self._position = block, position

    def _column(self) -> Sample:
        return self._block.draws.trusted(self._block.array)[0].column(self._position)

    def _estimate(self, value: Any, error: Any) -> Estimate:
        notes = self._block.draws.trusted(self._block.array)[1]
        return Estimate(np.asarray(value)[()], self._block.draws.method, np.asarray(error)[()], notes)

    @cached_property
    def discrete(self) -> bool:  # type: ignore[override]
        if self._block.discrete:
            return True
        sample = self._column()
        return bool(sample.constant[0] or np.count_nonzero(np.diff(sample.ranked[0][:, 0])) < sample.size / 100)

    def mean(self) -> Estimate:
        return self._block.moment(1, self._position)

    def sd(self) -> Estimate:
        variance = self._block.moment(2, self._position)
        sd = math.sqrt(variance.value)
        return variance._replace(value=sd, mcse=variance.mcse / (2 * sd) if sd else math.sqrt(variance.mcse))

    def quantile(self, p: Any) -> Estimate:
        parts = [self._block.quantile(level, self._position) for level in np.ravel(p).tolist()]
        return combine(parts, np.shape(p)) if np.ndim(p) else parts[0]

    def _share(self, test: Callable[[Floats, Floats], Any], at: Any) -> Estimate:
        sample = self._column()
        found = [sample.frequencies(test(sample.flat[:, 0], point).astype(np.intp), 2) for point in np.ravel(at)]
        p, errors = np.array(found)[:, :, 1].T.reshape(2, *np.shape(at))
        return self._estimate(p, errors * bool(self._block.array.expr.sources))

    def cdf(self, at: Any) -> Estimate:
        return self._share(np.less_equal, at)

    def below(self, at: np.ndarray) -> np.ndarray:
        ordered, levels = self._column().ranked
        return np.asarray(np.append(0, levels)[np.searchsorted(ordered[:, 0], at, "right")])

    def pdf(self, at: Any) -> Estimate:
        if self.discrete:
            return self._share(np.equal, at)
        return self._estimate(*Smoothed(self._column()).density(np.asarray(at, np.float64)))

    def _atoms(self) -> tuple[Floats, Floats, Floats]:
        """The values seen, their probabilities and the errors of those."""
        sample = self._column()
        draws = np.where(sample.constant, sample.flat[0], sample.flat)[:, 0]
        values, cells = np.unique(draws, return_inverse=True)
        return values, *sample.frequencies(cells, len(values))

    def mode(self) -> Estimate:
        if not self.discrete:
            return self._estimate(*Smoothed(self._column()).mode())
        values, p, errors = self._atoms()
        best = np.argmax(p)
        rivals = values[p + np.hypot(errors, errors[best]) >= p[best]]
        return self._estimate(values[best], np.ptp(rivals) / 2)

    def hdi(self, mass: float) -> Estimate:
        if not self._block.discrete:
            return self._estimate(*Smoothed(self._column()).hdi(mass))
        chosen = smallest_set(*self._atoms()[:2], mass)
        return self._estimate(chosen, np.zeros(len(chosen)))
