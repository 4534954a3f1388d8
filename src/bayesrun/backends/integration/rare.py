"""Outcomes too rare to be drawn often can still make up most of a mean, as a catastrophe does of a loss.

So in a tenth of the draws one element, or all, takes each of its outcomes with equal chances, and weights put that
right. They are never above 1 / 0.9, so little is lost where the rare outcomes do not matter (Hesterberg, 1995).
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.arrays import constant
from bayesrun.algebra.evaluate import Values, evaluate
from bayesrun.algebra.graph import Array, Axis, Expr
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.counts import DiscreteUniform
from bayesrun.distributions.mixtures import Choice, Mixture
from bayesrun.model.laws import Law, Problem
from bayesrun.model.ranges import range_of_support
from bayesrun.model.variables import RandomVariable

_RARE, _ONE_IN = 1e-3, 10
_MOST_STATES, _DRAWS_LOOKED_AT = 64, 50


def tilted(problem: Problem, draws: Values) -> tuple[Problem, Expr] | None:
    """The problem to draw from and the log weight of a draw, if plain `draws` show that some outcome is rare."""
    some = {variable: rows[:_DRAWS_LOOKED_AT] for variable, rows in draws.items()}
    evened = {law: even for law in problem.laws if (even := _evened(law, some))}
    if not evened:
        return None
    *firsts, count = itertools.accumulate((law.plate.size for law in evened), initial=0)
    turn, laws = b.take(RandomVariable("turn", ()), 0), {}
    together = (turn >= count) & (turn < 2 * count)  # for a gate that opens only when several rare things coincide
    singly = jointly = b.lift(0)  # the density over the true one, for one even element; its log, for all
    for first, (law, even) in zip(firsts, evened.items(), strict=True):
        own = law.distribution.normalised()
        either = Choice(b.equal(turn, first + b.counter(law.plate)) | together, [own, even])
        laws[law] = Law(law.name, law.plate, law.value, either, law.span)
        logs = even.guarded_log_density(law.value) - own.guarded_log_density(law.value)
        logs = b.where(logs > -math.inf, logs, -math.inf)
        singly, jointly = singly + b.total(b.exp(logs), law.plate) / count, jointly + b.total(logs, law.plate)
    turns = Law("turn", Axis(1), Array(turn), DiscreteUniform(lower=0, upper=2 * _ONE_IN * count - 1))
    log_weight = -b.log(2 * (_ONE_IN - 1) + singly + b.where(jointly > -math.inf, b.exp(jointly), 0))
    return problem._replace(laws=(turns, *(laws.get(law, law) for law in problem.laws))), log_weight


def _evened(law: Law, draws: Values) -> Distribution | None:
    """The law's outcomes with equal chances, if one is rare. For a count, they are none and one."""
    own, (low, high, _) = law.distribution.normalised(), range_of_support(law.distribution)
    even: Distribution
    if isinstance(own, Mixture):
        chances, even = own.weights, Mixture(constant(np.ones(len(own.shares)) / len(own.shares)), own.components)
    elif own.support.kind == "integer" and not law.value.dims and low > -math.inf:
        listed = high - low < (2 if own.unimodal else _MOST_STATES)
        low, states = math.ceil(low), Axis(int(high - math.ceil(low)) + 1 if listed else 1)
        log_chances = own.guarded_log_density(Array(low + b.counter(states)))
        chances = Array(b.exp(log_chances) if listed else -b.expm1(log_chances), (states,))
        even = DiscreteUniform(lower=low, upper=low + max(states.size - 1, 1))
    else:
        return None
    usual = evaluate(Array(chances.expr, (law.plate, *chances.dims)), draws).mean(axis=0)
    return even if ((usual > 0) & (usual < _RARE)).any() else None
