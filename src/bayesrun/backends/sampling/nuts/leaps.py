"""Independent proposals from a Student t that was fitted in warm-up (Tierney, 1994).

In a few dimensions successive draws of NUTS are alike, above all where the posterior is skewed. A leap costs one
evaluation and, if Metropolis's rule accepts it, forgets the past altogether.
"""

from __future__ import annotations

import math

import numpy as np

from bayesrun.native.kernels import Floats, Words, helper, row
from bayesrun.native.random import fill_normal, uniform
from bayesrun.native.vectors import dot

_FREEDOM = 6  # even, so that a chi-squared is a sum of exponentials
NO_PROPOSAL = np.empty(0)


def fit_proposal(positions: Floats) -> Floats:
    """Rows of one array: the mean, a root of the covariance and that root's inverse. Empty if there is no root."""
    mean = positions.mean(axis=0)
    try:
        root = np.linalg.cholesky((positions - mean).T @ (positions - mean) / len(positions))
        return np.vstack([mean, root, np.linalg.inv(root)]).ravel()
    except np.linalg.LinAlgError:
        return NO_PROPOSAL


@helper
def propose(proposal: Floats, random: Words, position: Floats, scores: Floats) -> float:
    """Draw `position`, and return its log density up to a constant. `scores` is overwritten."""
    size, product = len(position), 1.0
    for _ in range(_FREEDOM // 2):
        product *= 1 - uniform(random)
    stretch = math.sqrt(_FREEDOM / (-2 * math.log(product)))
    fill_normal(random, scores)
    for at in range(size):
        position[at] = proposal[at] + stretch * dot(row(proposal, 1 + at, size), scores, at + 1)
    return _log_student(stretch * stretch * dot(scores, scores, size), size)


@helper
def log_proposal(proposal: Floats, position: Floats, offset: Floats) -> float:
    """What `propose` would have returned for this position. `offset` is overwritten."""
    size, squares = len(position), 0.0
    for at in range(size):
        offset[at] = position[at] - proposal[at]
        score = dot(row(proposal, 1 + size + at, size), offset, at + 1)
        squares += score * score
    return _log_student(squares, size)


@helper
def _log_student(squares: float, size: int) -> float:
    return -(_FREEDOM + size) / 2 * math.log(_FREEDOM + squares)
