"""Spike-and-slab laws, written so that the spike is as easy to enter and leave as any other region.

A coordinate moves the value through the slab, but halts at the spike's centre while it crosses a plateau, on which a
hill holds the spike's mass (after the neuronized priors of Shin and Liu, 2022). A second coordinate adds the spike's
own spread. Under a flat slab the two are independent, and the true slab is a gentle factor on that.

The coordinate's unit is fitted so that the data's peak is about as wide as the hill. One metric then suits both, and
wherever both hold real mass they lie close enough for the sampler to hop between them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from functools import reduce as fold
from typing import NamedTuple

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.evaluate import Evaluator
from bayesrun.algebra.graph import Array, Constant, Expr, Source, Take, Variable, walk_sources
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import Replacement, substitute
from bayesrun.backends.sampling.space.centring import standard_density
from bayesrun.backends.sampling.space.transforms import Mapped
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.continuous import Symmetric
from bayesrun.distributions.mixtures import Mixture, ZeroInflated
from bayesrun.model.laws import Law

_EDGE = 0.4  # of the plateau
_HILL = _EDGE / 3  # its standard deviation
_UNIT = 0.5  # of the slab's scale: the most that the coordinate's unit can be
_MOST_TURNS = 64
_NARROW = 0.09  # of the slab's scale: a wider spike is no obstacle
_WITHIN = 10  # likewise: a spike further out is a mode of its own, for the search to find


class Component(NamedTuple):
    log_weight: Expr
    distribution: Distribution


class Spiked(NamedTuple):
    """The last of the `slabs` is the widest. A spike that is not `Symmetric` is all at 0."""

    spike: Component
    slabs: list[Component]

    @property
    def atom(self) -> bool:
        return not isinstance(self.spike.distribution, Symmetric)

    def mapped(self, along: Expr, within: Expr, firmness: Expr, plain: Expr) -> Mapped:
        """For an `atom`, `within` is not used and the Jacobian includes the law's own density.

        A `plain` element is left unstretched.
        """
        log_weight, spike = self.spike
        centre, scale = spike.standard[-2:] if isinstance(spike, Symmetric) else (b.ZERO, b.ZERO)
        unit = 1 / b.sqrt((_UNIT * _frame(self.slabs[-1].distribution)[1]) ** -2 + firmness * _HILL**2)
        shift = unit * (along - b.maximum(b.minimum(along, _EDGE), -_EDGE))
        # Masses are in units of the slab's at the plateau's edge.
        wanted = b.exp(b.minimum(log_weight - self._slab(centre) - b.log(unit), 20))
        mass = b.maximum(wanted, 2 * _EDGE)
        hill = b.log1p((mass - 2 * _EDGE) * 35 / 32 / _EDGE * b.maximum(1 - (along / _EDGE) ** 2, 0) ** 3)
        if self.atom:
            inside, outside = log_weight + hill - b.log(mass), self._slab(shift) + b.log(unit)
            return Mapped(shift, b.where(b.absolute(along) <= _EDGE, inside, outside))
        spread = standard_density(spike, within + shift / scale) - b.log(scale)
        implied = b.logaddexp(-b.log(unit), b.log(mass) + spread)
        value = centre + b.where(plain, unit * along, scale * within + shift)
        return Mapped(value, standard_density(spike, within) + b.where(plain, b.log(unit), hill - implied))

    def _slab(self, x: Expr) -> Expr:
        return fold(b.logaddexp, (log_weight + slab.log_density(Array(x)) for log_weight, slab in self.slabs))


def stretching(free: Floats, count: int, measure: Callable[[Floats], tuple[Floats, Floats]]) -> Floats:
    """For each of `count` elements the curvature of the log density in its value, and then whether it is best plain.

    `measure` takes rows of coordinates like `free`, and gives the values and the slopes along the first `count`.
    """
    rows, along = np.arange(count), free[:count]
    turns, off = rows % _MOST_TURNS, np.copysign(np.maximum(np.abs(along), _EDGE + 1e-4), along)
    points = np.tile(free, (2, turns.max() + 1, 1))
    points[:, turns, rows] = off + np.array([[-5e-6], [5e-6]])  # a few at a time, and off the plateau
    values, slopes = (each.reshape(2, -1, count)[:, turns, rows] for each in measure(points.reshape(-1, len(free))))
    widths = np.diff(measure(np.array([free, free + (np.arange(len(free)) >= count)]))[0], axis=0)[0]
    with np.errstate(all="ignore"):
        firmness = 1e-5 * (slopes[0] - slopes[1]) / (values[1] - values[0]) ** 2
    firmness = np.where(np.isfinite(firmness) & (firmness > 0), firmness, 0.0)
    # A spike wider than the data's own peak makes no second one.
    return np.concatenate([firmness, firmness * widths**2 > 2])


def spiked(law: Law, laws: Sequence[Law], discrete: Set[Source]) -> Spiked | None:
    """None unless the law is a mixture, written out or by an indicator, with a narrow component inside a wide one."""
    parts = _components(law, laws, discrete)
    if isinstance(law.distribution, ZeroInflated) and parts and isinstance(parts[1].distribution, Symmetric):
        return Spiked(parts[0], parts[1:])
    if len(parts) < 2 or not all(isinstance(part.distribution, Symmetric) for part in parts):
        return None
    frames = [_frame(part.distribution) for part in parts]
    inputs = {v for frame in frames for expr in frame for v in expr.sources if isinstance(v, Variable)}
    evaluator = Evaluator({variable: np.ones((1, variable.size)) for variable in inputs})
    centres, widths = np.array([[evaluator(expr).mean() for expr in frame] for frame in frames]).T
    spike, *slabs = (parts[number] for number in np.argsort(widths))
    inside = abs(centres[widths.argmin()] - centres[widths.argmax()]) < _WITHIN * widths.max()
    return Spiked(spike, slabs) if inside and widths.min() < _NARROW * widths.max() else None


def _frame(distribution: Distribution) -> tuple[Expr, ...]:
    """Its location and scale."""
    assert isinstance(distribution, Symmetric)
    return distribution.standard[-2:]


def _components(law: Law, laws: Sequence[Law], discrete: Set[Source]) -> list[Component]:
    distribution = law.distribution
    if isinstance(distribution, Mixture) and discrete.isdisjoint(law.parents):
        return [*map(Component, map(b.log, distribution.shares), distribution.components)]
    if len(law.parents & discrete) != 1 or not isinstance(distribution, Symmetric):
        return []
    reads = {node for node in walk_sources(*distribution.expressions()) if isinstance(node, Take)}
    read, *more_reads = (node for node in reads if node.source in discrete)
    own, *more_laws = (other for other in laws if read.source in other.variables)
    _, lower, upper = own.distribution.support
    if more_reads or more_laws or not isinstance(read.position, Constant) or set(read.axes) - {law.plate}:
        return []
    if b.number(upper - lower) != 1 or not discrete.isdisjoint(own.parents):
        return []
    row = own.row_of(read.position)

    def given(state: Expr) -> Component:
        log_weight = substitute(own.distribution.log_density(Array(state)), {own.plate: row})
        return Component(log_weight, distribution.map(Replacement({read.source: lambda _: state})))

    return [given(lower), given(upper)]
