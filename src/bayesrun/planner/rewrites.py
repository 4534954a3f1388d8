"""What algebra makes of a problem before any backend runs. No seed enters, so every run of one method shares it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from bayesrun.errors import Declined, listing
from bayesrun.limits import Budget
from bayesrun.model.graphs.dependencies import parents_first
from bayesrun.model.laws import Law, Problem

if TYPE_CHECKING:
    from bayesrun.backends.conjugate.update import Update
    from bayesrun.backends.sampling.run import Prepared

_WORTH_COLLAPSING = 100
# Fewer hidden Normal variables than this are left to dense conjugate algebra.
_WORTH_FILTERING = 12


def is_chain(laws: Sequence[Law]) -> bool:
    return any(law.plate.size > 1 for law in laws) and parents_first(laws)[1]


def _has_mixed_factors(problem: Problem, normal: Sequence[Law]) -> bool:
    """Whether some evidence depends both on an array of Normal nodes and on an array of classes."""
    factors = {law.variable for law in normal if law.variable and law.variable.role == "node" and law.variable.size > 1}
    classes = {variable for variable in problem.variables if variable.finite and variable.size > 1}
    return any(law.observed and factors & law.parents and classes & law.parents for law in problem.laws)


class Rewrites:
    def __init__(self, problem: Problem, method: str | None, budget: Budget) -> None:
        self._problem, self._method, self._budget = problem, method, Budget(budget.memory, budget.threads)

    @cached_property
    def _collapsed(self) -> tuple[Problem, tuple[Law, ...]]:
        """The problem with any hidden Gaussian chain or factors integrated out, and the law that gives them back."""
        problem, laws = self._problem, tuple[Law, ...]()
        normal = [law for law in problem.laws if law.variable and not law.variable.finite and law.distribution.normal]
        exact = any(law.exact for law in problem.laws)
        chain = exact or (problem.has_evidence and is_chain(normal))
        if self._method in (None, "quadrature", "nuts") and (chain or _has_mixed_factors(problem, normal)):
            from bayesrun.backends.gaussian.collapse import collapse

            kept = {variable for variable in problem.variables if variable.role == "prior" and not chain}
            with suppress(Declined):
                rest, law = collapse(problem, self._budget, kept)
                if exact or (rest.variables and len(law.positions[0]) >= _WORTH_FILTERING):
                    problem, laws = rest, (law,)
        for law in problem.laws:
            if law.exact:
                law.log_density()  # refuses, and says why
        return problem, laws

    @property
    def smoothed(self) -> Law | None:
        """The law of the hidden variables that a Kalman filter has integrated out."""
        return next(iter(self._collapsed[1]), None)

    def _restored(self, update: Update) -> Update:
        update.problem = update.problem._replace(laws=update.problem.laws + self._collapsed[1])
        return update

    @cached_property
    def update(self) -> Update:
        """With all that is conjugate absorbed or integrated out."""
        from bayesrun.backends.conjugate import update as conjugate

        problem = self._collapsed[0]
        found = conjugate.update(problem, self._budget)
        left_over = found.problem._replace(conditions=()).has_evidence
        if left_over and self._method == "conjugate":
            raise Declined(listing(found.reasons) if found.reasons else "the model is not conjugate")
        return self._restored(conjugate.marginalise(problem, self._budget) if left_over else found)

    @property
    def leave_evidence(self) -> bool:
        return self.update.problem._replace(conditions=()).has_evidence

    @cached_property
    def to_sample(self) -> Update:
        """A sampler that was asked for gets every variable, with many rows collapsed where they can be."""
        from bayesrun.backends.conjugate.update import Update, marginalise

        problem = self._collapsed[0]
        if self._method is None:
            return self.update
        if self._method == "gibbs" or all(law.plate.size < _WORTH_COLLAPSING for law in problem.laws):
            return self._restored(Update(problem))
        return self._restored(marginalise(problem, self._budget, keep=set(problem.variables)))

    @cached_property
    def prepared(self) -> Prepared:
        from bayesrun.backends.sampling.run import Prepared

        return Prepared(self.to_sample.problem)
