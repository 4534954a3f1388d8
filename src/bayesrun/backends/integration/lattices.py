"""A posterior that quadrature answers, as weighted points: a rule for other backends, and rough draws for pictures."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesrun.algebra.build import select, take
from bayesrun.algebra.evaluate import Values
from bayesrun.algebra.graph import Axis, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.backends.conjugate.network import bearing, factors_of
from bayesrun.backends.integration.ancestral import extend
from bayesrun.backends.integration.numeric.nested import AT, ODD, Integral
from bayesrun.backends.integration.quadrature import Quadrature
from bayesrun.backends.integration.scalars.ground import compute, pick, value_of
from bayesrun.errors import Declined
from bayesrun.model.laws import Potential, Problem

# For each number of dimensions, how many lattices rough draws come from, and the points of each along a side.
_LATTICES = {1: (2, 1000), 2: (16, 24), 3: (24, 11), 4: (24, 8)}
_ROUGH_REACH, _REACH, _LEAST_EFFECTIVE = 4.0, 10.0, 400
_MOST_DRAWS, _FEWEST_DRAWS, _MOST_NUMBERS = 20_000, 500, 4_000_000
_NEGLIGIBLE = 1e-13


class Rule(NamedTuple):
    """Points, and two sets of weights that sum to 1. The `rougher` are those of a lattice with twice the step."""

    values: Values
    weights: Floats
    rougher: Floats


class Lattices:
    """Over the few numbers that the evidence bears on. The other elements of their variables are NaN."""

    def __init__(self, problem: Problem, quadrature: Quadrature) -> None:
        conditions = (Potential(Axis(1), condition) for condition in problem.conditions)
        factors = bearing(factors_of(problem._replace(potentials=(*problem.potentials, *conditions))))
        laws = [factor.law for factor in factors if factor.law]
        self._problem, self._rest = problem, [law for law in problem.laws if law not in laws]
        self._places = [(v, at) for law in laws for v, slots in law.slots.items() for at in slots[slots >= 0].tolist()]
        if len(self._places) not in _LATTICES:
            raise Declined("quadrature gives no points in so many dimensions")
        self._allowance = quadrature.allowance
        self._allowance.renew()
        placed = quadrature.place(quadrature.ground(select(value_of(AT), [take(*place) for place in self._places])))
        self._element, self._integral = placed.model.target, Integral(placed, placed.model.target)

    def _lattice(self, scores: Floats) -> Rule:
        self._allowance.renew()
        points, weights = self._integral.survey(scores)
        values: Values = {variable: np.full((len(weights), variable.size), np.nan) for variable, _ in self._places}
        for index, (variable, position) in enumerate(self._places):
            values[variable][:, position] = compute(self._element, {**points, AT: np.full((1, 1), index)}, len(weights))
        rougher = weights * (points[ODD][:, 0] == 0)
        return Rule(values, weights, rougher / rougher.sum())

    def rule(self, level: int) -> Rule:
        """The trapezoid rule in Normal scores. For a smooth integrand, each level doubles the digits of the last."""
        values, weights, rougher = self._lattice(np.linspace(-_REACH, _REACH, 1 + (40 << level)))
        kept = weights > _NEGLIGIBLE
        return Rule(pick(values, kept), weights[kept], rougher[kept])

    def rough_draws(self, rng: np.random.Generator) -> Values:
        """Points of lattices that are shifted in turn, picked by their weights. The other variables follow them."""
        count = min(_MOST_DRAWS, _MOST_NUMBERS // sum(variable.size for variable in self._problem.variables))
        if count < _FEWEST_DRAWS:
            raise Declined("quadrature gives no draws of so many numbers")
        lattices, side = _LATTICES[len(self._places)]
        shifts = (np.arange(lattices) + 0.5) / lattices
        parts = [self._lattice(_ROUGH_REACH * (2 * (np.arange(side) + shift) / side - 1)) for shift in shifts]
        chances = np.concatenate([part.weights for part in parts]) / lattices
        if not chances @ chances * _LEAST_EFFECTIVE < 1 and not all(variable.finite for variable, _ in self._places):
            raise Declined("quadrature gives too few distinct draws")
        picks = rng.permutation(np.searchsorted(np.cumsum(chances), (np.arange(count) + 0.5) / count * chances.sum()))
        known: dict[Variable, Floats] = {
            variable: np.concatenate([part.values[variable] for part in parts])[picks] for variable in parts[0].values
        }
        return extend(self._rest, known, count, rng)
