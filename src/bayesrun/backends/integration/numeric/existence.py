"""Show that a moment is infinite, which no finite sum or sample can.

By Fubini's theorem it is enough that the integral over one variable diverges while the others are held. That happens
at an end of its range or at a pole, where the integrand per unit of log distance fails to fall.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from bayesrun.algebra.affine import affine
from bayesrun.algebra.build import ZERO
from bayesrun.algebra.evaluate import Values
from bayesrun.algebra.graph import Array, Variable
from bayesrun.algebra.growth import log_size
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.terms import simplify
from bayesrun.backends.integration.numeric.levels import Zeros
from bayesrun.backends.integration.scalars.ground import Ground, at_scores, compute, pick, value_of
from bayesrun.backends.integration.scalars.solving import POLES, solve, turning_points
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.continuous import Laplace, Normal
from bayesrun.distributions.truncation import truncate

_SCORES = np.array([-6, -2.3, -0.7, -0.3, 0.4, 0.8, 2.1, 6])
# Rounding can swamp a likelihood at the furthest points, so the nearer ones must agree with them.
_FAR, _SLACK = np.array([1e9, 1e12, 1e20, 1e40, 1e60]), 1e-7
# Beside a point other than zero there are only so many floats, and their rounding blurs the comparison.
_NEAR, _BLUR = 2.0 ** -np.array([20, 24, 28, 34, 40]), 2e-3
# A value held further out than this could pass for the limit that another is approaching.
_TAME = 1e18


def divergence(model: Ground, order: int) -> float | None:
    """Plus or minus infinity if the mean of |target|^order diverges where the target has one sign, NaN if both."""
    rng = np.random.default_rng(0)
    scores = {variable: np.concatenate([_SCORES, rng.permutation(_SCORES)]) for variable in model.laws}
    # The evidence may leave a vague prior's quantiles far behind, and any values in the support will do.
    weighed = model.weighed()
    laws = {v: tame(law) if v in weighed and not law.discrete else law for v, law in model.laws.items()}
    with np.errstate(all="ignore"):
        suspects = (variable for variable in model.laws if not _harmless(model, variable))
        signs = {sign for variable in suspects for sign in _signs(model, order, variable, laws, scores)} & {-1.0, 1.0}
    return None if not signs else math.nan if len(signs) > 1 else math.inf * signs.pop()


def _signs(
    model: Ground, order: int, variable: Variable, laws: dict[Variable, Distribution], scores: dict[Variable, Floats]
) -> list[float]:
    """Of the target, wherever the integral over one variable diverges with the others held at their scores."""
    held, law, own = _placed(laws, scores, {}), model.laws[variable], Array(value_of(variable))
    if not (approaches := list(_approaches(model, variable, held))):
        return []
    x, distances, blur = map(np.concatenate, zip(*approaches, strict=True))
    rows = np.arange(len(x)) % len(held[variable])
    values = _placed(laws, pick(scores, rows.repeat(x.shape[1])), {variable: x.reshape(-1, 1)})
    target, possible = (
        compute(expr, values, x.size).reshape(x.shape) for expr in (model.target, model.condition & ~law.outside(own))
    )
    suspect = (possible == 1).all(1)
    for other in (other for other in held if other is not variable and not laws[other].discrete):
        suspect &= np.abs(np.log(np.abs(held[other][rows, 0]))) < math.log(_TAME)
    if order or variable not in model.weighed():  # Under a proper posterior, only a growing target can diverge.
        suspect &= ~(np.abs(target[:, -1]) < 2 * np.abs(target[:, 0]))
    if not suspect.any():
        return []
    values = pick(values, suspect.repeat(x.shape[1]))
    size = simplify(order * log_size(model.target) + law.log_density(own))
    parts = [compute(expr, values, x[suspect].size).reshape(-1, x.shape[1]) for expr in (size, model.log_weight)]
    rising = _rising([*parts, np.log(distances[suspect])], blur[suspect], model.log_weight is not ZERO)
    return list(np.sign(target[suspect, 0][rising]))


def _harmless(model: Ground, variable: Variable) -> bool:
    """Whether it is a Normal that only the target reads, and that linearly."""
    elsewhere = any(variable in root.sources for root in model._replace(target=ZERO, partner=ZERO).roots)
    return isinstance(model.laws[variable], Normal) and not elsewhere and affine(model.target, {variable}) is not None


def _rising(parts: list[Floats], blur: Floats, from_the_start: bool) -> np.ndarray:
    """The rows along which a sum of logs does not fall, nor bend down, by more than rounding can explain."""
    steps = np.diff(parts).sum(0)
    early, _, first, second = (steps - 1e-15 * np.abs(parts).sum(0)[:, 1:]).T
    return np.asarray(
        (first >= -blur) & (second >= first - blur) & (second < np.inf) & ((early >= -0.01) | (not from_the_start))
    )


def tame(law: Distribution) -> Distribution:
    """A distribution with the same support, and a spread of about 1."""
    return truncate(Laplace(loc=0.0, scale=1.0), *law.support[1:])


def _placed(laws: dict[Variable, Distribution], scores: dict[Variable, Floats], given: Values) -> Values:
    values = dict(given)
    for variable, law in laws.items():
        if variable not in given:
            values[variable] = at_scores(law, values, scores[variable])[:, None]
    return values


def _approaches(model: Ground, variable: Variable, held: Values) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Points for each row of `held` on the way to an end or a pole, their distances, and the slack to allow."""
    law, count = model.laws[variable], len(held[variable])
    law = law if law.proper else tame(law)
    sizes = np.abs([at_scores(law, held, np.full(count, score))[:, None] for score in (-6.0, -0.7, 0.7, 6.0)])
    large, small = np.clip(sizes.max(0), 1, 1e80), np.clip(sizes[1:3].min(0), 1e-80, 1)
    ends = [compute(bound, held, count)[:, None] for bound in law.support[1:]]
    for end, side in zip(ends, (-1, 1), strict=True):
        if np.isinf(end).any():
            yield side * large * _FAR, large * _FAR, np.full(count, _SLACK)
    if not law.discrete:
        poles = [
            point
            for point in turning_points(POLES, model.target)
            if variable in point.sources and (np.ptp(np.sign(compute(point, held, count))) or solve(point, variable))
        ]
        points = np.concatenate([*ends, Zeros(poles, variable, law)(held, count)], 1)
        for point in points.T[np.isfinite(points).any(0), :, None]:
            distances = np.where(point == 0, small / _FAR, np.abs(point) * _NEAR)
            for side in (-1, 1):
                yield point + side * distances, distances, np.where(point[:, 0] == 0, _SLACK, _BLUR)
