"""Posteriors whose plan does not depend on the values that were observed."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping

from bayesrun.algebra.operations import Floats
from bayesrun.errors import Declined
from bayesrun.model.laws import Law
from bayesrun.model.variables import RandomVariable
from bayesrun.posteriors.base import Posterior


class Rebindable(Posterior):
    @abstractmethod
    def with_observed(self, values: Mapping[Law, Floats]) -> Posterior:
        """The posterior had some wholly observed laws of its problem seen other values, each of shape (rows, *dims).

        The values are finite, but may be impossible. Raising `Declined` or `Impossible` makes the planner start afresh.
        """

    def with_fewer(self, values: Mapping[Law, Floats], sizes: Mapping[RandomVariable, int]) -> Posterior:
        """As `with_observed`, but NaN is not observed, and the laws may lack their last rows.

        The variables in `sizes` have only so many of their elements left. Answers keep their shape, and what they hold
        for the other elements means nothing.
        """
        raise Declined("it is planned for the observations that it has")
