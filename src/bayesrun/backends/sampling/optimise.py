"""The posterior mode and the maximum likelihood estimate."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from bayesrun.algebra.graph import Variable
from bayesrun.algebra.operations import Floats
from bayesrun.backends.sampling.ancestry import split
from bayesrun.backends.sampling.preparation import fits_window, generator, space_for, widening
from bayesrun.backends.sampling.search.ascent import climb
from bayesrun.backends.sampling.search.scales import survey_scales
from bayesrun.backends.sampling.search.summit import summit
from bayesrun.backends.sampling.search.survey import highest
from bayesrun.backends.sampling.space.space import Space
from bayesrun.backends.sampling.summation.grids import hidden_laws, on_grids
from bayesrun.backends.sampling.summation.recovery import recover
from bayesrun.errors import Declined, InferenceError
from bayesrun.limits import Budget
from bayesrun.model.laws import Law, Problem
from bayesrun.posteriors.base import Settings

if TYPE_CHECKING:
    from bayesrun.backends.gaussian.likelihood import Likelihood

Optimum = tuple[dict[Variable, Floats], tuple[str, ...]]
_MOST_STATES = 512
_GRIDS = (128, 256, 512, 1024, 2048, 4096)
_ROUGHLY = 1e-5  # a gain that climbs leave to Newton's method
_FEW_SCALES, _CHEAP = 8, 1e4


class Optimiser:
    """Finds the best values of the variables of role "prior", with the other unknowns integrated out."""

    def __init__(self, problem: Problem, settings: Settings, goal: Literal["mode", "mle"]) -> None:
        self._settings, self._goal = settings, goal
        priors = {variable for variable in problem.variables if variable.role == "prior"}
        problem, _ = split(problem, priors)
        self._factors = any(law.distribution.normal for law in hidden_laws(problem))
        self._filter: Likelihood | None = None  # if that is all that was needed to integrate them out
        if self._factors:
            from bayesrun.backends.gaussian.collapse import collapse

            with suppress(Declined):
                collapsed = collapse(problem, settings.budget, priors)
                problem = collapsed.problem
                if all(variable.role == "prior" and not variable.finite for variable in problem.variables):
                    self._filter = collapsed.likelihood
        if hidden_laws(problem):
            from bayesrun.backends.conjugate.update import marginalise

            problem, _ = split(marginalise(problem, settings.budget, priors).problem, priors)
        self._problem = problem

    @cached_property
    def _space(self) -> Space:
        return space_for(self._problem, "declared", goal=self._goal)

    def with_observed(self, values: Mapping[Law, Floats]) -> Optimiser:
        """The same machine code on other data, where a Kalman filter reads them."""
        if not self._filter or self._space.steps or not self._filter.holds(values):
            raise Declined("the data are compiled into the density")
        other = copy(self)
        other._space = copy(self._space)
        other._space.density = self._space.density.with_inputs(self._filter, self._filter.inputs_for(values))
        return other

    def maximise(self) -> Optimum:
        """The values, each of shape (size,), and any notes about them."""
        if not (hidden := hidden_laws(self._problem)):
            return self._over(self._space, self._factors)[0]
        # The heights must settle too: a jump that moves with the grid leaves no mark on any slope.
        before: tuple[Floats, float] | None = None
        for points in _GRIDS:
            optimum, height = self._over(space_for(on_grids(self._problem, points), "declared", goal=self._goal), False)
            found = np.concatenate([[], *optimum[0].values()])
            if before and np.allclose(found, before[0], 1e-6, 1e-9, True) and not abs(height - before[1]) > 1e-5:
                return optimum
            before = found, height
        message = f"`{hidden[0].name}` could not be integrated out accurately enough"
        hint = "write any evidence on it as bounds, or declare it with `prior` to maximise over it too"
        raise InferenceError(message, hidden[0].span, hint)

    def _over(self, space: Space, factors: bool) -> tuple[Optimum, float]:
        """Also gives the log density there."""
        budget, places, surveyed, notes = (
            self._settings.budget,
            np.empty((0, space.dimension)),
            False,
            tuple[str, ...](),
        )
        if self._filter and self._has_only_scales(space, self._filter):
            places, surveyed = survey_scales(space, self._filter.system.seen, budget, _ROUGHLY)
        space, best, doubtful = (space, places[0], False) if surveyed else self._search(space, places)
        what = "posterior density" if self._goal == "mode" else "likelihood"
        if space.dimension:
            best, notes = summit(space, best, what, budget, factors, surveyed and space.dimension == 2)
        if doubtful:
            notes += (f"the {what} has many peaks and only one search reached this one, so another may be higher",)
        height = space.density(best)[0] if space.dimension and hidden_laws(self._problem) else 0.0
        values = space.all_values(best[None])
        steps = [step for step in space.steps if step.bucket.unknown.variable.role == "prior"]
        values |= recover(steps, values, 1, None)
        priors = (variable for variable in space.problem.variables if variable.role == "prior")
        return ({v: np.array(space.blanked(v, values[v])[0]) for v in priors}, notes), height

    def _search(self, first: Space, places: Floats) -> tuple[Space, Floats, bool]:
        """A position near the highest point, and whether it is in doubt. Climbs start from `places`, and at random."""
        budget, rng = self._settings.budget, generator(self._settings.seed, "maximise")
        for space, guesses in widening(first, rng, self._goal):
            best, doubtful = guesses[0], False
            if space.dimension:
                best, doubtful = highest(space, np.vstack([guesses, places]), rng, budget, _ROUGHLY)
                best = _over_states(space, best, budget)
            if fits_window(space, best[None], rng):
                break
        return space, best, doubtful

    def _has_only_scales(self, space: Space, likelihood: Likelihood) -> bool:
        """Whether the data are a series long enough to make climbs costly, and the parameters just scale its noise."""
        if space.cost < _CHEAP or not 0 < space.dimension <= _FEW_SCALES or space.steps:
            return False
        problem = space.problem  # Priors, conditions and other evidence could each bring maxima of their own.
        alone = len(problem.potentials) == 1 and not problem._replace(potentials=()).has_evidence
        return self._goal == "mle" and alone and likelihood.has_only_scales


def _over_states(space: Space, best: Floats, budget: Budget) -> Floats:
    """Each state of a discrete parameter has its own maximum, which a climb from elsewhere may not find."""
    latest = best
    for favour in space.favours:
        for state in range(0, favour.size, 1 + favour.size // _MOST_STATES):
            alone = space.density.given({favour: np.where(np.arange(favour.size) == state, 0, -np.inf)})
            found, heights = climb(alone, np.array([best, latest]), 200, budget)
            latest = found[np.argmax(np.nan_to_num(heights, nan=-np.inf))]
            best = latest if space.density(latest)[0] > space.density(best)[0] else best
    return np.asarray(best)
