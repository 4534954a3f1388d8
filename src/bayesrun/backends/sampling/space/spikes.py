"""Spike-and-slab laws, written so that the spike is as easy to enter and leave as any other region.

A coordinate moves the value through the slab, but halts at the spike's centre while it crosses a plateau, on which a
hill holds the spike's mass (after the neuronized priors of Shin and Liu, 2022). A second coordinate adds the spike's
own spread. Under a flat slab the two are independent, and the true slab is a gentle factor on that.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from functools import reduce as fold
from typing import NamedTuple

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.evaluate import Evaluator
from bayesrun.algebra.graph import Array, Constant, Expr, Source, Take, Variable, walk_sources
from bayesrun.algebra.rewrite import Replacement, substitute
from bayesrun.backends.sampling.space.centring import standard_density
from bayesrun.backends.sampling.space.transforms import Mapped
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.continuous import Symmetric
from bayesrun.distributions.mixtures import Mixture, ZeroInflated
from bayesrun.model.laws import Law

_EDGE = 0.4  # of the plateau
_UNIT = 0.5  # of the slab's scale, for each step of the coordinate
_NARROW = 0.09  # of the slab's scale: a wider spike is no obstacle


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

    def mapped(self, along: Expr, within: Expr) -> Mapped:
        """For an `atom`, `within` is not used and the Jacobian includes the law's own density."""
        log_weight, spike = self.spike
        centre, scale = spike.standard[-2:] if isinstance(spike, Symmetric) else (b.ZERO, b.ZERO)
        unit = _UNIT * _scale(self.slabs[-1].distribution)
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
        return Mapped(centre + scale * within + shift, hill + standard_density(spike, within) - implied)

    def _slab(self, x: Expr) -> Expr:
        return fold(b.logaddexp, (log_weight + slab.log_density(Array(x)) for log_weight, slab in self.slabs))


def spiked(law: Law, laws: Sequence[Law], discrete: Set[Source]) -> Spiked | None:
    """None unless the law is a mixture, written out or by an indicator, with a narrow component inside a wide one."""
    parts = _components(law, laws, discrete)
    if isinstance(law.distribution, ZeroInflated) and parts and isinstance(parts[1].distribution, Symmetric):
        return Spiked(parts[0], parts[1:])
    if len(parts) < 2 or not all(isinstance(part.distribution, Symmetric) for part in parts):
        return None
    scales = [_scale(part.distribution) for part in parts]
    evaluator = Evaluator({v: np.ones((1, v.size)) for s in scales for v in s.sources if isinstance(v, Variable)})
    widths = [evaluator(scale).mean() for scale in scales]
    spike, *slabs = (parts[number] for number in np.argsort(widths))
    return Spiked(spike, slabs) if np.min(widths) < _NARROW * np.max(widths) else None


def _scale(distribution: Distribution) -> Expr:
    assert isinstance(distribution, Symmetric)
    return distribution.standard[-1]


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
    rows = np.zeros(read.source.size)
    rows[own.positions] = np.arange(own.plate.size)

    def given(state: Expr) -> Component:
        log_weight = substitute(own.distribution.log_density(Array(state)), {own.plate: b.lookup(rows, read.position)})
        return Component(log_weight, distribution.map(Replacement({read.source: lambda _: state})))

    return [given(lower), given(upper)]
