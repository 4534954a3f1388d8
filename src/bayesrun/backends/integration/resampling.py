"""Rough draws from a posterior that quadrature answers: its own points, picked by their weights. Only for pictures."""

from __future__ import annotations

import numpy as np

from bayesrun.algebra.build import select, take
from bayesrun.algebra.evaluate import Values
from bayesrun.algebra.graph import Variable
from bayesrun.algebra.operations import Floats
from bayesrun.backends.integration.ancestral import extend
from bayesrun.backends.integration.numeric.nested import AT, Integral
from bayesrun.backends.integration.quadrature import Quadrature
from bayesrun.backends.integration.scalars.ground import compute, value_of
from bayesrun.errors import Declined
from bayesrun.model.laws import Problem

# For each number of dimensions, how many lattices there are and how many points each has along a side.
_LATTICES = {1: (2, 1000), 2: (16, 24), 3: (24, 11), 4: (24, 8)}
_REACH, _LEAST_EFFECTIVE = 4.0, 400
_MOST_DRAWS, _FEWEST_DRAWS, _MOST_NUMBERS = 20_000, 500, 4_000_000


def rough_draws(problem: Problem, quadrature: Quadrature, rng: np.random.Generator) -> Values:
    """The few numbers that the evidence bears on come from lattices shifted in turn; the rest follow from them."""
    laws = [law for law in problem.laws if not law.observed]
    weighed = {source for law in problem.laws if law.observed for source in law.parents}
    weighed |= {
        source for expr in (*problem.conditions, *(own.term for own in problem.potentials)) for source in expr.sources
    }
    while (
        more := {
            source for law in laws if weighed.intersection(law.variables) for source in (*law.variables, *law.parents)
        }
        - weighed
    ):
        weighed |= more
    places = [
        (variable, position)
        for law in laws
        for variable, slots in law.slots.items()
        if variable in weighed
        for position in slots[slots >= 0].tolist()
    ]
    count = min(_MOST_DRAWS, _MOST_NUMBERS // sum(variable.size for variable in problem.variables))
    if len(places) not in _LATTICES or count < _FEWEST_DRAWS:
        raise Declined("quadrature gives no draws of so many numbers")
    quadrature.allowance.renew()
    placed = quadrature.place(quadrature.ground(select(value_of(AT), [take(*place) for place in places])))
    integral, (lattices, side) = Integral(placed, placed.model.target), _LATTICES[len(places)]
    points, weights = [], []
    for shift in (np.arange(lattices) + 0.5) / lattices:
        quadrature.allowance.renew()
        values, own = integral.survey(_REACH * (2 * (np.arange(side) + shift) / side - 1))
        at = ({**values, AT: np.full((len(own), 1), float(index))} for index in range(len(places)))
        points.append(np.stack([compute(placed.model.target, each, len(own)) for each in at], 1))
        weights.append(own / lattices)
    chances = np.concatenate(weights)
    if not chances @ chances * _LEAST_EFFECTIVE < 1 and not all(variable.finite for variable, _ in places):
        raise Declined("quadrature gives too few distinct draws")
    picks = np.searchsorted(np.cumsum(chances), (np.arange(count) + 0.5) / count * chances.sum())
    known: dict[Variable, Floats] = {variable: np.full((count, variable.size), np.nan) for variable, _ in places}
    for (variable, position), column in zip(places, np.concatenate(points)[rng.permutation(picks)].T, strict=True):
        known[variable][:, position] = column
    return extend([law for law in laws if weighed.isdisjoint(law.variables)], known, count, rng)
