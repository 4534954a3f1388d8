"""The normalising constant of a sampled density, by bridge sampling (Meng and Wong, 1996)."""

from __future__ import annotations

import math

import numpy as np

from bayesrun.algebra.emission.density import Density
from bayesrun.algebra.operations import Floats
from bayesrun.posteriors.sampled.diagnostics import ess_mean


def bridge(density: Density, positions: Floats, heights: Floats, rng: np.random.Generator) -> tuple[float, float]:
    """Its log, and the standard error. A normal is fitted to the first half of each chain and bridged to the second."""
    chains, length, size = positions.shape
    fitted, kept = positions[:, : length // 2].reshape(-1, size), positions[:, length // 2 :].reshape(-1, size)
    mean, scales = fitted.mean(axis=0), fitted.std(axis=0)
    root = np.linalg.cholesky(np.atleast_2d(np.corrcoef(fitted.T))) if len(fitted) > 5 * size else None
    constant = np.log(scales).sum() + size * math.log(2 * math.pi) / 2
    scores, fresh = (kept - mean) / scales, rng.standard_normal(kept.shape)
    proposed = mean + scales * (fresh if root is None else fresh @ root.T)
    if root is not None:
        scores, constant = np.linalg.solve(root, scores.T).T, constant + np.log(np.diag(root)).sum()
    # The logs of the density over the proposal, at draws from each.
    own = heights[:, length // 2 :].ravel() + (scores**2).sum(axis=1) / 2 + constant
    other = np.array([density(point)[0] for point in proposed]) + (fresh**2).sum(axis=1) / 2 + constant
    other[np.isnan(other)] = -np.inf
    estimate = float(own.mean())
    for _ in range(1000):
        there, back = np.exp(-np.logaddexp(0, estimate - other)), np.exp(-np.logaddexp(0, own - estimate))
        if not there.any():
            return estimate, math.inf
        estimate += (change := math.log(there.mean() / back.mean()))
        if abs(change) < 1e-10:
            break
    effective = float(ess_mean(back.reshape(chains, -1)))
    return estimate, math.sqrt(there.var() / there.mean() ** 2 / len(there) + back.var() / back.mean() ** 2 / effective)
