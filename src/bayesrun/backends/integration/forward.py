"""Independent draws of a model that has no evidence left, keeping those that meet its conditions."""

from __future__ import annotations

import math

import numpy as np

from bayesrun.algebra.evaluate import Values, evaluate
from bayesrun.algebra.graph import Array, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.backends.integration.ancestral import extend
from bayesrun.backends.integration.rare import tilted
from bayesrun.errors import Declined
from bayesrun.model.laws import Problem
from bayesrun.posteriors.base import Estimate, Settings
from bayesrun.posteriors.sampled.draws import Batch, Draws

_USUAL_DRAWS, _FEWEST_DRAWS, _MOST_DRAWS = 40_000, 1000, 2_000_000
_NUMBERS_AT_ONCE = 20_000_000
# Conditions that hold less often than this are better left to a Markov chain.
_RAREST = 1e-3


class Forward:
    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._problem, self._settings = problem, settings
        self._size = max(1, sum(variable.size for variable in problem.variables))
        self._tried = self._kept = 0
        self.method = "rejection" if problem.conditions and settings.method is None else "forward"

    def draw(self, count: int, rng: np.random.Generator) -> Values:
        self._settings.budget.require(3 * count * self._size, f"{count:,} draws of the model")
        parts: list[dict[Variable, Floats]] = []
        wanted = count
        while wanted > 0 or not parts:
            if self._kept < _RAREST * self._tried - 20 or (parts and self._settings.budget.expired):
                raise Declined("the conditions hold too seldom for draws to be kept or thrown away")
            attempts = wanted
            if self._problem.conditions:
                attempts = min(math.ceil(1.1 * wanted * (self._tried + 1) / (self._kept + 1)), 500_000)
                attempts = min(attempts + 100, 1 + _NUMBERS_AT_ONCE // self._size)
            values, kept = extend(self._problem.laws, {}, attempts, rng), np.ones(attempts, bool)
            for condition in self._problem.conditions:
                kept &= evaluate(Array(condition), values) == 1
            self._tried, self._kept = self._tried + attempts, self._kept + int(kept.sum())
            parts.append(values if kept.all() else {variable: rows[kept] for variable, rows in values.items()})
            wanted -= int(kept.sum())
        whole = parts[0] if len(parts) == 1 else {v: np.concatenate([part[v] for part in parts]) for v in parts[0]}
        return {variable: rows[:count] for variable, rows in whole.items()}

    def posterior(self) -> Draws:
        settings, rng = self._settings, np.random.default_rng(self._settings.seed)
        count = settings.draws or max(_FEWEST_DRAWS, min(_USUAL_DRAWS, _NUMBERS_AT_ONCE // self._size))
        values, source, log_weight = self.draw(count, rng), self, None
        if found := tilted(self._problem, values):
            source, log_weight = Forward(found[0], settings), Array(found[1])
            values = source.draw(count, rng)

        def batch() -> Batch:
            log_weights = None if log_weight is None else evaluate(log_weight, values)[None]
            return Batch({variable: rows[None] for variable, rows in values.items()}, log_weights)

        def more() -> Batch | None:
            nonlocal count, values
            full = count > _MOST_DRAWS / 2 or 8 * 4 * count * self._size > settings.budget.memory
            if settings.draws or full or settings.budget.expired:
                return None
            new = source.draw(count, rng)
            count, values = 2 * count, {variable: np.vstack([old, new[variable]]) for variable, old in values.items()}
            return batch()

        first, log_weights = batch()
        draws = Draws(first, self.method, settings, log_weights=log_weights, evidence=self._log_share, extend=more)
        draws.problem = self._problem
        return draws

    def _log_share(self) -> Estimate:
        share = self._kept / self._tried
        missed = max(1 - share, 1 / self._tried)  # Never having seen a condition fail does not show that it cannot.
        return Estimate(math.log(share), self.method, math.sqrt(missed / self._kept))
