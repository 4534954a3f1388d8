"""The density of each row of a likelihood given all the others, from the posterior given them all.

It is the inverse of the posterior mean of one over the row's density. For a conjugate argument, that mean is the same
update run backwards. Rows that hold nearly all the evidence on an argument would lose their digits, and are left NaN.
"""

from __future__ import annotations

import numpy as np

from bayesrun.algebra.arrays import at, known
from bayesrun.algebra.build import ONE, elements, log, where
from bayesrun.algebra.graph import Array, Expr
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.terms import add_up, release, simplify
from bayesrun.backends.conjugate.elementwise.absorb import absorb_elementwise
from bayesrun.backends.conjugate.factors import Factor, Setting
from bayesrun.backends.integration.formulas.closed import ClosedForms
from bayesrun.distributions.categorical import Categorical
from bayesrun.distributions.continuous import LogNormal, Normal
from bayesrun.distributions.counts import Bernoulli
from bayesrun.distributions.family import Family
from bayesrun.errors import Declined
from bayesrun.limits import current_budget
from bayesrun.model.laws import Law, Potential
from bayesrun.model.ranges import range_of_support
from bayesrun.model.variables import RandomVariable

# The share of the posterior's precision, or of a hyperparameter, that must be left without a row.
_LEAST_LEFT = 1e-4


def left_out(law: Law, closed: ClosedForms) -> Floats:
    """In logs. Raises Declined unless one argument is unknown, or a Normal's mean and its variance."""
    d, spoilt = law.distribution, np.zeros(law.plate.size)
    if isinstance(d, Categorical) and "p" in d.arguments:
        law = Law(law.name, law.plate, Array(ONE), Bernoulli(p=at(d.array("p"), law.value.expr - 1)))
    elif isinstance(d, Normal | LogNormal) and (centre := closed.given_scale(d.standard[0])):
        law, spoilt = mean_removed(law, centre[0], centre[1] * centre[2])
    unknown = {expr for expr in law.distribution.expressions() if expr.sources}
    return spoilt + (_reversed_update(law, closed, *unknown) if len(unknown) == 1 else known_densities(law))


def known_densities(law: Law) -> Floats:
    return _rows(law.distribution.normalised().guarded_log_density(law.value), law)


def mean_removed(law: Law, mean: Expr, variance: Expr) -> tuple[Law, Floats]:
    """A Normal or LogNormal law given the other rows, from its centre's posterior, and 0 or NaN for each row."""
    d = law.distribution
    assert isinstance(d, Normal | LogNormal)
    spread = d.standard[1] ** 2
    left = 1 - simplify(variance / spread, spread.sources)
    spoilt = _rows(where(left > _LEAST_LEFT, 0, np.nan), law)
    left, y = where(left > _LEAST_LEFT, left, 1), law.value.expr if isinstance(d, Normal) else log(law.value.expr)
    arguments = y - (y - mean) / left, d.standard[1] / left**0.5
    without = type(d)(**dict(zip(d.signature.standard, arguments, strict=True)))
    return Law(law.name, law.plate, law.value, without), spoilt


def _reversed_update(law: Law, closed: ClosedForms, argument: Expr) -> Floats:
    """Each row gets its own copy of the argument, whose prior is the posterior."""
    posterior, (_, lower, upper) = closed.find(argument), law.distribution.support
    if not isinstance(posterior, Family) or set(argument.axes) - {law.plate} or lower.sources or upper.sources:
        raise Declined(f"the posterior of the arguments of `{law.name}` has no closed form")
    copy = RandomVariable(law.name, (range(law.plate.size),))
    copy.range, own = range_of_support(posterior), elements(copy, [law.plate])
    density = law.distribution.map(lambda expr: own if expr is argument else expr).log_density(law.value)
    factors = [Factor(Law(law.name, law.plate, Array(own), posterior)), Factor(Potential(law.plate, -density))]
    setting = Setting(frozenset([copy] if copy.range.low >= 0 else []), frozenset(), current_budget(), True)
    (without,), leftover, _ = absorb_elementwise(copy, factors, setting, conditional=False)
    if not isinstance(before := without.distribution, type(posterior)):
        raise Declined(f"without a row of `{law.name}`, the posterior is of another family")
    shares = [_rows(old / new, law) for old, new in zip(before.standard, posterior.standard, strict=True)]
    found = -_rows(release(add_up(part.density for part in leftover())), law)
    return np.where(np.min(shares, 0) > _LEAST_LEFT, found, np.nan)


def _rows(expr: Expr, law: Law) -> Floats:
    if (values := known(Array(expr, (law.plate,)))) is None:
        raise Declined(f"`{law.name}` has several unknown arguments")
    return values
