"""Local maxima, and the normal approximation at each."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.operations import Floats

# From a position to a log density and its gradient.
Function = Callable[[Floats], tuple[float, Floats]]


class Peak(NamedTuple):
    """`root @ root.T` is the inverse of the curvature, and `step` leads on to the summit by Newton's method."""

    position: Floats
    height: float
    root: Floats
    whitener: Floats
    step: Floats

    @property
    def log_mass(self) -> float:
        return self.height + float(np.linalg.slogdet(self.root).logabsdet)

    @property
    def scales(self) -> Floats:
        """Between the marginal and the conditional standard deviations."""
        return np.asarray(((self.root**2).sum(axis=1) / (self.whitener**2).sum(axis=0)) ** 0.25)

    def distance(self, position: Floats) -> float:
        """In standard deviations."""
        return float(np.linalg.norm(self.whitener @ (position - self.position)))


@np.errstate(all="ignore")
def curvature(density: Function, position: Floats, slope: Floats | None = None) -> Floats:
    """Minus the Hessian, by differences of the gradient over steps that suit each coordinate's own scale.

    Given the `slope` at the position they are on one side, for half the work and half the digits.
    """
    rows = []
    for at, here in enumerate(position.tolist()):
        step, point = 1e-5 * (1 + abs(here)), position.copy()
        for _ in range(5):
            point[at] = here - step
            behind = density(point)[1]
            point[at] = here + step
            slopes = (behind - density(point)[1]) / (2 * step) if slope is None else (behind - slope) / step
            reach = step * math.sqrt(abs(slopes[at]))  # in standard deviations
            if 1e-8 < reach < 1e-2 or step < 1e-11 * abs(here):
                break
            step *= 1e3 if reach <= 1e-8 else 1e-3 / reach if reach < 1e3 else 1e-4
        rows.append(slopes)
    return np.asarray((np.array(rows) + np.array(rows).T) / 2)


def peak_at(density: Function, position: Floats, rough: bool = False) -> Peak | None:
    """None unless the density falls away in every direction, and for a `rough` measure does so plainly."""
    height, slope = density(position)
    with np.errstate(all="ignore"):
        matrix = curvature(density, position, slope if rough else None)
        units = np.diag(matrix) ** -0.5
        matrix = matrix * units * units[:, None]
    if not np.isfinite(matrix).all():
        return None
    values, vectors = np.linalg.eigh(matrix)
    if values[0] < (1e-2 if rough else 1e-11):
        return None
    root = units[:, None] * vectors / np.sqrt(values)
    return Peak(position, height, root, (vectors * np.sqrt(values)).T / units, root @ (slope @ root))
