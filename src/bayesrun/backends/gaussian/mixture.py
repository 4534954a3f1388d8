"""The distribution of a number that is Normal in each of some cases."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import cast

import numpy as np

from bayesrun.algebra.graph import Apply, Array
from bayesrun.algebra.operations import REDUCTIONS, SCALAR, Floats
from bayesrun.distributions.continuous import Normal
from bayesrun.distributions.roots import first_crossing
from bayesrun.posteriors.base import Estimate, Form, Marginal, centred
from bayesrun.posteriors.closed import marginal_of
from bayesrun.posteriors.exact import Exact
from bayesrun.posteriors.marginals import Marginals

# Added to the log of a probability, to set it above any density.
_ATOM = 2000.0
_NUMBERS_AT_ONCE = 1 << 15


def mixed(weights: Floats, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """The mean and variance, over cases along the first axis."""
    if len(weights) == 1:
        return means[0], variances[0]
    mean = weights @ means
    gaps = means - mean
    return mean, weights @ (variances + (gaps - weights @ gaps) ** 2)


def covariance_of(weights: Floats, means: Floats, covariances: Floats) -> float:
    """Of a pair."""
    gaps = centred(means, weights[:, None])
    return float(weights @ (covariances[:, 0, 1] + gaps[:, 0] * gaps[:, 1]))


def sides_of(events: Array, weights: Floats, means: Floats, variances: Floats) -> Floats:
    """The probabilities that comparisons are false and that they are true, from the moments of their gaps."""
    sds, inclusive, zero = np.sqrt(variances), cast(Apply, events.expr).operation == "le", np.zeros(())
    logs = log_below(zero, -means, sds, not inclusive), log_below(zero, means, sds, inclusive)
    return np.array([weights @ np.exp(side) for side in logs]).reshape(2, *events.shape)


def summaries_of(weights: Floats, means: Floats, variances: Floats, chances: Floats) -> Floats:
    """As `Marginals.summaries`. The cases run along the first axis of all three, and no variance is zero."""
    mean, sds, scores = (weights * means).sum(axis=0), np.sqrt(variances), _scores(tuple(chances.tolist()))[:, None]
    sd = np.sqrt((weights * (variances + centred(means, weights) ** 2)).sum(axis=0))

    def excess(x: Floats) -> Floats:
        """In Normal scores, which are nearly linear in x."""
        below = (weights * SCALAR["Phi"]((x[:, None] - means) / sds)).sum(axis=1)
        return np.asarray(SCALAR["probit"](np.minimum(below, 1)) - scores)

    # A mixture's quantile lies among those of its parts.
    ends, held = means + scores[..., None] * sds, weights != 0
    low, high = ends.min(1, initial=math.inf, where=held), ends.max(1, initial=-math.inf, where=held)
    return np.stack([mean, sd, *first_crossing(excess, low, high, close=1e-11)]).T


def log_below(x: Floats, means: Floats, sds: Floats, inclusive: bool) -> Floats:
    """log P(X < x) for Normal X, whose sd may be zero."""
    with np.errstate(all="ignore"):
        certain = np.where((means <= x) if inclusive else (means < x), math.inf, -math.inf)
        return np.asarray(SCALAR["log_Phi"](np.where(sds > 0, (x - means) / sds, certain)))


class NormalMixture(Exact):
    """A component whose sd is zero is a point."""

    def __init__(self, weights: Floats, means: Floats, sds: Floats, method: str) -> None:
        self._weights, self._means, self._sds, self.method = weights, means, sds, method
        self.bounds = -math.inf, math.inf

    @property
    def form(self) -> Form | None:  # type: ignore[override]
        if len(self._means) > 1:
            return None
        return Form("Normal", {"mean": float(self._means[0]), "sd": float(self._sds[0])})

    def _total(self, logs: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(REDUCTIONS["logsumexp"](np.log(self._weights) + logs, -1))

    def _log_densities(self, x: Floats, atom: float) -> Floats:
        gaps = np.asarray(x)[..., None] - self._means
        with np.errstate(all="ignore"):
            smooth = -0.5 * (gaps / self._sds) ** 2 - np.log(self._sds * math.sqrt(2 * math.pi))
        return self._total(np.where(self._sds > 0, smooth, np.where(gaps == 0, atom, -math.inf)))

    def log_pdf(self, x: Floats) -> Floats:
        return self._log_densities(x, 0.0)

    def log_height(self, x: Floats) -> Floats:
        return self._log_densities(x, _ATOM)

    def log_cdf(self, x: Floats) -> Floats:
        return np.minimum(self._total(log_below(np.asarray(x)[..., None], self._means, self._sds, True)), 0)

    def log_survival(self, x: Floats) -> Floats:
        return np.minimum(self._total(log_below(-np.asarray(x)[..., None], -self._means, self._sds, False)), 0)

    def quantile(self, p: Floats) -> Estimate:
        if len(self._means) > 1:
            return super().quantile(p)
        return self.estimate(self._means[0] + self._sds[0] * _scores(tuple(np.ravel(p).tolist())).reshape(np.shape(p)))

    def mode(self) -> Estimate:
        return super().mode() if len(self._means) > 1 else self.mean()

    def hdi(self, mass: float) -> Estimate:
        return super().hdi(mass) if len(self._means) > 1 else self.quantile(np.array([1 - mass, 1 + mass]) / 2)

    def landmarks(self) -> Floats:
        with np.errstate(divide="ignore"):
            return self._means[np.argsort(-self._weights / self._sds)[:256]]

    def mean(self) -> Estimate:
        return Estimate(float(self._weights @ self._means), self.method)

    def sd(self) -> Estimate:
        return Estimate(math.sqrt(mixed(self._weights, self._means, self._sds**2)[1]), self.method)


def all_alike(weights: Floats, means: Floats, variances: Floats) -> np.ndarray:
    """Whether a mixture is one Normal, because the cases that have any weight agree."""
    parts, held = np.array([means, np.sqrt(variances)]), weights != 0
    high, low = parts.max(1, initial=-math.inf, where=held), parts.min(1, initial=math.inf, where=held)
    return np.asarray((high - low <= 1e-12 * high[1]).all(axis=0))


def mixture_of(weights: Floats, means: Floats, sds: Floats, method: str) -> Marginal:
    """In its simplest form."""
    if len(weights) > 1 and all_alike(weights, means, sds**2):
        weights, means, sds = np.ones(1), means[weights.argmax(), None], sds[weights.argmax(), None]
    if sds[0] > 0 or sds.any():
        return NormalMixture(weights, means, sds, method)
    from bayesrun.posteriors.finite import Finite

    return Finite(means, weights, method)


def marginals_of(weights: Floats, means: Floats, variances: Floats, method: str) -> Sequence[Marginal]:
    if len(weights) == 1:
        return Normals(means[0], np.sqrt(variances[0]), method)
    mixtures = Mixtures(weights, means, variances, method)
    return mixtures if variances.all() else list(mixtures)


class Mixtures(Marginals):
    def __init__(self, weights: Floats, means: Floats, variances: Floats, method: str) -> None:
        self._weights, self._means, self._variances, self.method = weights, means, variances, method

    def __len__(self) -> int:
        return int(self._means.shape[1])

    def one(self, at: int) -> Marginal:
        return mixture_of(self._weights, self._means[:, at], np.sqrt(self._variances[:, at]), self.method)

    def are_normal(self) -> np.ndarray:
        return all_alike(self._weights[:, None], self._means, self._variances)

    def summaries(self, chances: Floats) -> Floats:
        count = min(len(self), 1 + self._means.size // _NUMBERS_AT_ONCE)
        parts = zip(*(np.array_split(own, count, axis=1) for own in (self._means, self._variances)), strict=True)
        return np.concatenate([summaries_of(self._weights[:, None], m, v, chances) for m, v in parts])


class Normals(Marginals):
    def __init__(self, means: Floats, sds: Floats, method: str) -> None:
        self._means, self._sds, self.method = means, sds, method

    def __len__(self) -> int:
        return len(self._means)

    def one(self, at: int) -> Marginal:
        return mixture_of(np.ones(1), self._means[at, None], self._sds[at, None], self.method)

    def are_normal(self) -> np.ndarray:
        return (self._sds > 0) & (self._sds < math.inf)

    @np.errstate(invalid="ignore")
    def summaries(self, chances: Floats) -> Floats:
        quantiles = (self._means + score * self._sds for score in _scores(tuple(chances.tolist())))
        return np.stack([self._means, self._sds, *quantiles]).T


@lru_cache(maxsize=16)
def _scores(levels: tuple[float, ...]) -> Floats:
    """Standard Normal quantiles, which every element of an array shares."""
    return np.asarray(marginal_of(Normal(mean=0.0, sd=1.0)).quantile(np.array(levels)).value)
