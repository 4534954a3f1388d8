"""Turn questions about a problem into integrals over a few numbers."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import cached_property, reduce

import numpy as np

from bayesrun.algebra.build import ONE, ZERO, number, total
from bayesrun.algebra.graph import Expr
from bayesrun.algebra.growth import log_size
from bayesrun.algebra.terms import add_up
from bayesrun.backends.integration.formulas.linear import Linear
from bayesrun.backends.integration.numeric.nested import Allowance, Integral, Placed
from bayesrun.backends.integration.numeric.proposal import Proposal, propose, require_proper
from bayesrun.backends.integration.scalars.blocks import Names
from bayesrun.backends.integration.scalars.ground import Ground
from bayesrun.backends.integration.scalars.grounding import ground
from bayesrun.errors import Declined, Impossible
from bayesrun.model.laws import Law, Problem

# With no evidence left, and with some, when a Markov chain is the alternative.
_MOST_WORK = 400_000_000, 150_000_000


def _log_likelihood(law: Law) -> Expr:
    if law.variables:
        raise Declined(f"`{law.name}` has rows with gaps")
    return law.guarded_log_density()


class Quadrature:
    def __init__(self, problem: Problem, linear: Linear) -> None:
        self._linear, self._names = linear, Names()
        terms = [_log_likelihood(law) for law in problem.laws if law.observed]
        terms += [potential.log_density() for potential in problem.potentials]
        if terms:  # Elements are integrated against their normalised laws.
            totals = ((law.distribution.log_total(), law.plate) for law in linear.elements.laws)
            terms += [total(log_total, plate) for log_total, plate in totals if log_total is not None]
        self._evidence = Ground({}, ZERO, add_up(terms), reduce(Expr.__and__, problem.conditions, ONE))
        self.weighted = self._evidence.weighted
        self.allowance = Allowance(_MOST_WORK[self._evidence.log_weight is not ZERO])
        self._proposals: dict[Hashable, Proposal] = {}

    def ground(self, target: Expr, partner: Expr = ZERO) -> Ground:
        return ground(self._linear, self._names, self._evidence._replace(target=target, partner=partner))

    def _placed(self, model: Ground) -> tuple[Placed, float]:
        """The model ready to integrate, and the log of the factor taken out of its weight."""
        if not (variables := model.weighed()):
            return Placed(model._replace(log_weight=ZERO), 1.0, self.allowance), number(model.log_weight) or 0.0
        key = model.log_weight, *((v, type(model.laws[v]), model.laws[v].expressions()) for v in variables)
        if key not in self._proposals:
            self._proposals[key] = propose(model)
        proposal = self._proposals[key]
        return Placed(proposal.applied(model), 1.0, self.allowance, proposal.sketch), proposal.log_height

    @cached_property
    def log_normaliser(self) -> float:
        return self._log_mass(self.ground(ZERO)) if self.weighted else 0.0

    def log_mean(self, model: Ground) -> float:
        """Of a positive target, which joins the weight so that nodes go to where the product has its peaks."""
        tilted = model._replace(target=ZERO, partner=ZERO, log_weight=model.log_weight + log_size(model.target))
        return self._log_mass(tilted.pruned()) - self.log_normaliser

    def _log_mass(self, model: Ground) -> float:
        placed, log_height = self._placed(model)
        integral = Integral(placed)
        try:
            (mass,) = integral()
        except Declined:
            if model.log_weight is self.ground(ZERO).log_weight:
                require_proper(model)  # Tied data can make a likelihood outgrow even a proper prior.
            raise
        if mass > 1e-280 and log_height > -math.inf:
            return math.log(mass) + log_height
        if placed.model.log_weight is not ZERO or (log_height > -math.inf and len(integral.survey(np.zeros(1))[1])):
            raise Declined("the evidence is too improbable for quadrature")
        raise Impossible([])

    def place(self, model: Ground) -> Placed:
        placed, log_height = self._placed(model)
        return placed._replace(mass=math.exp(self.log_normaliser - log_height))
