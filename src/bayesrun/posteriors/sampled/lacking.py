"""What a model shows about a tail where draws would mislead, as when values too rare to be drawn rule a moment out."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesrun.algebra.arrays import known
from bayesrun.algebra.build import ONE
from bayesrun.algebra.evaluate import Values
from bayesrun.algebra.graph import Array, Constant, Expr, Take, walk
from bayesrun.algebra.growth import is_wild
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.family import Family
from bayesrun.distributions.mixtures import Mixture
from bayesrun.errors import InferenceError
from bayesrun.model.laws import Law, Problem
from bayesrun.model.ranges import range_of, range_of_support
from bayesrun.posteriors.sampled.probing import is_movable, mass_far_away

_ROWS_THAT_PIN = 5
_UNBOUNDED = ("add", "sub", "mul", "div", "neg", "sum", "sqrt")


def lacking(problem: Problem, quantities: Array, order: int, draws: Values, weights: Floats | None) -> Any:
    """For each of a vector of quantities, whether draws cannot give its moment. `draws` has axes for chain and draw."""
    found = np.zeros(quantities.shape, bool)
    moment = quantities.expr**order
    if leaf := _leaf(problem, quantities):
        law, distribution = leaf
        found |= _has_heavy_shape(distribution, order)
        if (moments := distribution.moments()) is not None and not found.all():
            problem = problem._replace(laws=tuple(other for other in problem.laws if other is not law))
            moment = moments[order - 1]
            if (values := known(Array(moment, quantities.dims))) is not None:
                return ~np.isfinite(values)
    laws = [law for law in problem.laws if is_movable(law) and law.variable in moment.sources]
    if not is_wild(moment):
        laws = [law for law in laws if _has_heavy_tail(law.distribution) and not _is_pinned(problem, law)]
    if found.all() or not laws:
        return found
    return found | mass_far_away(problem, Array(moment, quantities.dims), laws, draws, weights)


def require_proper(problem: Problem, draws: Values) -> None:
    """Chains can settle on a peak although, far away, a likelihood levels off under an improper prior."""
    for law in problem.laws:
        suspect = not law.distribution.proper and is_movable(law) and not _is_pinned(problem, law)
        if suspect and mass_far_away(problem, Array(ONE), [law], draws):
            message = f"the posterior is improper: the likelihood does not fall fast enough as `{law.name}` grows"
            raise InferenceError(message, law.span, "give it a proper prior")


def _leaf(problem: Problem, quantities: Array) -> tuple[Law, Distribution] | None:
    """The law of quantities that are part of a variable which nothing reads, as a prediction is, and their own rows."""
    x = quantities.expr
    if not (isinstance(x, Take) and isinstance(x.position, Constant)):
        return None
    readers = [*(law.parents for law in problem.laws), *(p.term.sources for p in problem.potentials)]
    own = [law for law in problem.laws if x.source in law.variables]
    if any(x.source in sources for sources in (*readers, *(event.sources for event in problem.conditions))):
        return None
    if len(own) != 1 or own[0].value.dims or own[0].observed or not own[0].distribution.proper:
        return None
    index = own[0].row_of(x.position)
    return own[0], own[0].distribution.map(lambda expr: substitute(expr, {own[0].plate: index}))


def _power_tails(distribution: Distribution) -> Iterator[Expr]:
    """The power by which the probability falls, towards each infinite end where it falls by one."""
    ends = range_of_support(distribution)[:2]
    for end, (power, rate) in zip(ends, distribution.tails(), strict=True):
        if math.isinf(end) and range_of(power).high == 0:
            yield rate


def _has_heavy_shape(distribution: Distribution, order: int) -> bool:
    """As for a Student t whose `df` is unknown, and can be less than the order."""
    return any(isinstance(rate, Take) and range_of(rate).low < order for rate in _power_tails(distribution))


def _has_heavy_tail(prior: Distribution) -> bool:
    return prior.proper and any(range_of(rate).low < math.inf for rate in _power_tails(prior))


def _is_pinned(problem: Problem, prior: Law) -> bool:
    """Whether some rows' location, scale or rate grows with the variable, so that nothing lurks far away."""
    for law in problem.laws:
        if isinstance(family := law.distribution, Family) and law.plate.size >= _ROWS_THAT_PIN:
            for name, (argument, _) in family.arguments.items():
                nodes = [node for node in walk(argument) if prior.variable in node.sources]
                plain = nodes and all(getattr(node, "operation", "add") in _UNBOUNDED for node in nodes)
                role = family.signature.parameters[name].role
                if plain and role in ("location", "scale", "rate") and not is_wild(argument):
                    return True
    return False


def light_mixture(problem: Problem, quantities: Array) -> bool:
    """Whether they are elements of a mixture whose components, and all that those depend on, have light tails.

    Draws that mostly lie in a narrow spike make the rare wide ones look like a heavy tail, whatever the tail is.
    """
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
