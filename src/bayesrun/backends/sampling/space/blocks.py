"""Each law of continuous unknowns, as a function of free coordinates and of its parents."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Literal, NamedTuple

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.arrays import at, matrix_function
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Source, Variable
from bayesrun.algebra.rewrite import substitute
from bayesrun.backends.sampling.space import transforms
from bayesrun.backends.sampling.space.anchors import Anchor
from bayesrun.backends.sampling.space.bounds import Limit, hull, narrowed
from bayesrun.backends.sampling.space.centring import Centring, centring_of, location_and_scale, standard_density
from bayesrun.backends.sampling.space.spikes import Spiked
from bayesrun.backends.sampling.space.transforms import Mapped
from bayesrun.distributions.base import INFINITY, NEVER, Distribution
from bayesrun.distributions.continuous import LogNormal
from bayesrun.distributions.multivariate import MultivariateNormal
from bayesrun.distributions.wrappers import Ordered
from bayesrun.errors import Declined
from bayesrun.model.laws import Law

# "declared" only removes bounds. "adapted" also re-centres single numbers, and "whitened" normal vectors too.
Form = Literal["declared", "adapted", "whitened"]


class Block(NamedTuple):
    """`mapped.value` runs over the law's plate and dims. If `complete`, the Jacobian includes the law's own density."""

    law: Law
    free: Variable
    mapped: Mapped
    lower: Expr = NEVER
    upper: Expr = INFINITY
    centring: Centring | None = None
    complete: bool = False
    stretching: Variable | None = None  # what is fitted, where there is a spike

    @property
    def spiked(self) -> bool:
        return self.stretching is not None

    @property
    def plain(self) -> bool:
        """Whether its coordinates are the values themselves, but for fixed bounds."""
        moving = self.lower.sources or self.upper.sources
        return not (self.centring or self.complete or self.spiked or self.law.observed or moving)

    @property
    def bounded(self) -> bool:
        """Whether its coordinates are logs or logits, rather than on the scale of the values."""
        kind, lower, upper = self.law.distribution.support
        return kind != "real" or any(
            transforms.finite(end) is not b.ZERO for end in (lower, upper, self.lower, self.upper)
        )


def block_of(
    law: Law, form: Form, discrete: Set[Source], limits: Mapping[Source, list[Limit]], anchors: Mapping[Source, Anchor]
) -> Block:
    distribution, dims = law.distribution, law.value.dims
    kind, lower, upper = distribution.support
    lower, upper = hull(lower, upper, discrete)
    if kind in ("mixed", "counts") or (law.observed and kind != "real"):
        what = {"mixed": "is partly discrete and partly continuous", "counts": "is an unknown vector of counts"}
        message = f"`{law.name}` {what.get(kind, 'has a row that is only partly known')}, and data depend on it"
        raise Declined(message, law.span, "write it with a separate variable for each part")
    if law.observed:
        return _gaps(law, lower, upper)

    width = transforms.free_size(kind, distribution.shape)
    free = Variable(law.name, law.plate.size * width)
    row = b.counter(law.plate) if law.plate.size > 1 else b.ZERO
    place = Axis(width)
    numbers = Array(b.take(free, row * width + b.counter(place)), (place,))
    may_recentre = form != "declared" and discrete.isdisjoint(law.parents)
    if not dims:
        lower, upper = narrowed(law, lower, upper, limits.get(law.variables[0], []))
        block = Block(law, free, transforms.interval(b.take(free, row), lower, upper), lower, upper)
        found = location_and_scale(distribution) if may_recentre else None
        anchor = None if isinstance(distribution, LogNormal) else anchors.get(law.variables[0])
        shown = anchor.on(law) if anchor else (b.ZERO, b.ZERO)
        if found is None or not any(expr.sources for expr in (*found, shown[0])):
            return block
        return _recentred(block, row, centring_of(law.plate, row, *found, shown))
    if isinstance(distribution, Ordered):
        lower, upper = (substitute(end, {distribution.axis: dims[0]}) for end in (lower, upper))
        return Block(law, free, transforms.ordered(numbers, dims[0], lower, upper), lower, upper)
    if kind != "real":
        return Block(law, free, getattr(transforms, kind)(numbers, *dims))
    if may_recentre and form == "whitened" and can_whiten(law):
        return Block(law, free, _whitened(distribution, numbers, dims[0]), complete=True)
    return Block(law, free, Mapped(at(numbers, dims[0]), b.ZERO))


def spiked_block(law: Law, spike: Spiked) -> Block:
    free = Variable(law.name, law.plate.size * (1 if spike.atom else 2))
    row = b.counter(law.plate) if law.plate.size > 1 else b.ZERO
    stretching = Variable("stretching", 2 * law.plate.size)
    mapped = spike.mapped(*(b.take(own, row + start) for own in (free, stretching) for start in (0, law.plate.size)))
    return Block(law, free, mapped, complete=spike.atom, stretching=stretching)


def can_whiten(law: Law) -> bool:
    distribution = law.distribution
    if not isinstance(distribution, MultivariateNormal) or law.observed:
        return False
    spread = distribution.array("cov").expr.sources
    return bool(spread) and spread.isdisjoint(law.variables)


def _gaps(law: Law, lower: Expr, upper: Expr) -> Block:
    """A coordinate for each place of the value that is not known."""
    missing = np.any([slots >= 0 for slots in law.slots.values()], axis=0)
    dims, free = (law.plate, *law.value.dims), Variable(law.name, int(missing.sum()))
    position = Constant(np.maximum(missing.cumsum() - 1, 0).reshape(missing.shape), dims)
    value, log_jacobian = transforms.interval(b.take(free, position), lower, upper)
    return Block(law, free, Mapped(value, b.total(b.where(Constant(missing, dims), log_jacobian, 0), *dims[1:])))


def _recentred(block: Block, row: Expr, centring: Centring) -> Block:
    distribution, lower, upper = block.law.distribution, block.lower, block.upper
    location, scale, shift, shrink, *_ = centring.frame
    score = shift + shrink * (free := b.take(block.free, row))
    if (lower, upper) == distribution.support[1:] and not distribution.parts():
        value, density = location + scale * score, standard_density(distribution, score) + b.log(shrink)
        mapped = Mapped(b.exp(value) if isinstance(distribution, LogNormal) else value, density)
        return block._replace(mapped=mapped, centring=centring, complete=True)
    if isinstance(distribution, LogNormal):
        return block
    mapped = transforms.soft_interval(free, location + scale * shift, scale * shrink, lower, upper)
    return block._replace(mapped=mapped, centring=centring)


def _whitened(distribution: Distribution, numbers: Array, axis: Axis) -> Mapped:
    assert isinstance(distribution, MultivariateNormal)
    root, (inner,) = matrix_function("cholesky", distribution.array("cov")), numbers.dims
    value = at(distribution.array("mean"), axis) + b.total(at(root, axis, inner) * numbers.expr, inner)
    return Mapped(value, b.total(standard_density(distribution, numbers.expr), inner))
