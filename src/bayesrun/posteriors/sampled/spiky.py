"""Draws that mostly lie in a narrow spike make the rare wide ones look like a heavy tail, whatever the tail is."""

from __future__ import annotations

import math

from bayesrun.algebra.graph import Array, Constant, Take
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.mixtures import Mixture
from bayesrun.model.growth import is_wild
from bayesrun.model.laws import Problem
from bayesrun.model.ranges import range_of, range_of_support


def light_mixture(problem: Problem, quantities: Array) -> bool:
    """Whether they are elements of a mixture whose components, and all that those depend on, have light tails."""
    x = quantities.expr
    if problem.potentials or not isinstance(x, Take) or not isinstance(x.position, Constant):
        return False
    laws = [law for law in problem.laws if x.source in law.variables]
    labels = {variable for variable in problem.variables if variable.finite}
    if not any(isinstance(law.distribution, Mixture) or law.parents & labels for law in laws):
        return False
    for law in laws:  # the list grows to take in their ancestors
        if not _is_light(law.distribution):
            return False
        laws += [other for other in problem.laws if not law.parents.isdisjoint(other.variables) and other not in laws]
    return True


def _is_light(distribution: Distribution) -> bool:
    if isinstance(distribution, Mixture):
        return all(map(_is_light, distribution.components))
    low, high, _ = range_of_support(distribution)
    if math.isfinite(high - low):
        return True
    wild = any(map(is_wild, distribution.expressions()))
    if wild or not distribution.proper or distribution.shape:
        return False
    ends = zip((low, high), distribution.tails(), strict=True)
    return all(math.isfinite(end) or range_of(tail.power).low >= 1 for end, tail in ends)
