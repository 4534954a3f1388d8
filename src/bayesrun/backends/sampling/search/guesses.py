"""Scattered positions at which the density is finite."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from bayesrun.algebra.arrays import known
from bayesrun.algebra.build import ZERO
from bayesrun.algebra.evaluate import Values, evaluate
from bayesrun.algebra.graph import Array, Axis
from bayesrun.algebra.operations import Floats
from bayesrun.backends.sampling.nuts.trajectory import OUTSIDE
from bayesrun.backends.sampling.space.blocks import Block
from bayesrun.backends.sampling.space.space import Space
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.continuous import Symmetric
from bayesrun.distributions.family import Family, Univariate
from bayesrun.distributions.multivariate import MultivariateNormal
from bayesrun.distributions.wrappers import Ordered
from bayesrun.model.laws import Law
from bayesrun.model.variables import RandomVariable

_ROUNDS, _MOST_STATES = 60, 20
MOST_DIMENSIONS = 300  # in which several peaks are looked for


def usable(space: Space, position: Floats) -> bool:
    height, slope = space.density(position)
    return bool(OUTSIDE < height < np.inf and np.isfinite(slope).all())


def scatter(space: Space, count: int, rng: np.random.Generator) -> Floats:
    """Up to `count` of them. They take turns to lie around the origin, like the priors, and like the data."""
    if not space.dimension:
        return np.empty((int(OUTSIDE < space.constant < np.inf), 0))
    found: list[Floats] = []
    for attempt in range(_ROUNDS if space.cost < 1e6 else 10):
        shape = (count, 1 if attempt % 2 else space.dimension)
        radii = 10 ** rng.uniform(-2, 1 + attempt / 12, shape) if attempt else 2.0
        positions = radii * rng.uniform(-1, 1, (count, space.dimension))
        for block in space.blocks:
            if not block.plain:
                continue
            first, second = (positions[start::3, space.places[block.free]] for start in (1, 2))
            for own, values in (
                (first, _like_prior(space, block.law, positions[1::3], rng)),
                (second, _like_data(space, block.law, len(second), rng)),
            ):
                if values is not None:
                    np.copyto(own, guesses := _freed(block, values), where=np.isfinite(guesses))
        found += [position for position in positions if usable(space, position)]
        if len(found) >= count:
            break
    return np.array(found[:count]).reshape(-1, space.dimension)


def _families(distribution: Distribution) -> Iterator[Family]:
    if isinstance(distribution, Family):
        yield distribution
    for part in distribution.parts():
        yield from _families(part)


def _like_prior(space: Space, law: Law, positions: Floats, rng: np.random.Generator) -> Floats | None:
    """Values with about the mean and spread of a prior: of each component in turn, or under each state of a parent."""
    count, states = len(positions), {v: v.range for v in law.parents & space.discrete if isinstance(v, RandomVariable)}
    families = list(_families(law.distribution))
    rivals = (states or len(families) > 1) and space.dimension <= MOST_DIMENSIONS
    if not rivals and (law.parents or not all(isinstance(family, Univariate) for family in families)):
        return None
    given = space.all_values(positions) if law.parents - space.discrete else {}
    for variable, span in states.items():
        choices = int(min(span.high - span.low + 1, _MOST_STATES)) if span else 1
        turns = np.arange(count)[:, None] + rng.integers(choices, size=variable.size)
        given[variable] = (span.low if span else 0) + rng.permuted(turns, axis=0) % choices
    drawn = [each for family in families if (each := _like_family(family, law, given, count, rng)) is not None]
    first = rng.integers(len(drawn)) if len(drawn) > 1 else 0
    return np.array([drawn[(first + at) % len(drawn)][at] for at in range(count)]) if drawn and count else None


@np.errstate(all="ignore")
def _like_family(family: Family, law: Law, given: Values, count: int, rng: np.random.Generator) -> Floats | None:
    dims: tuple[Axis, ...] = (law.plate,)
    if isinstance(family, MultivariateNormal):
        mean = family.array("mean")
        dims, moments = (law.plate, *mean.dims), (mean.expr, ZERO)
    elif isinstance(family, Symmetric):
        moments = family.standard[-2], family.standard[-1] ** 2
    elif isinstance(family, Univariate) and (found := family.moments()):
        moments = found
    else:
        return None
    if isinstance(law.distribution, Ordered):
        dims += (law.distribution.axis,)
    centre, variance = (evaluate(Array(moment, dims), given) for moment in moments)
    return np.asarray(centre + np.sqrt(variance) * rng.standard_normal((count, *centre.shape[1:])))


def _like_data(space: Space, law: Law, count: int, rng: np.random.Generator) -> Floats | None:
    """Rows of the data whose location this is. Under a vague prior, nothing else starts a mixture's means apart."""
    if law.distribution.support.kind not in ("real", "ordered"):
        return None
    for child in space.problem.laws:
        located = (
            argument.expr.sources - space.discrete == {law.variable}
            for family in _families(child.distribution)
            for name, argument in family.arguments.items()
            if family.signature.parameters[name].role in ("location", "rate")
        )
        if not child.variables and any(located):
            data = known(Array(child.value.expr, (child.plate, *child.value.dims)))
            assert data is not None
            shape = (count, law.plate.size, *law.value.shape)
            rows = data[rng.integers(len(data), size=-(-math.prod(shape) // data[0].size))]
            return np.resize(rows + 0.01 * rows.std() * rng.standard_normal(rows.shape), shape)
    return None


@np.errstate(all="ignore")
def _freed(block: Block, values: Floats) -> Floats:
    """About the free coordinates that give these values, and NaN for those out of bounds."""
    dims: tuple[Axis, ...] = (block.law.plate, *block.law.value.dims)
    lower, upper = (evaluate(Array(end, dims), {}) for end in (block.lower, block.upper))
    x = lower + np.abs(values - lower) if np.isfinite(lower).all() else values
    if isinstance(block.law.distribution, Ordered):
        x = np.sort(x)
        lower = np.maximum(lower, np.concatenate([np.full_like(x[..., :1], -np.inf), x[..., :-1]], axis=-1))
    has_lower, has_upper, above, below = np.isfinite(lower), np.isfinite(upper), np.log(x - lower), np.log(upper - x)
    free = np.select([has_lower & has_upper, has_lower, has_upper], [above - below, above, below], x)
    return free.reshape(len(x), block.free.size)
