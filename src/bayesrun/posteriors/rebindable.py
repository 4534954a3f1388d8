"""Posteriors whose plan does not depend on the values that were observed."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping

from bayesrun.algebra.operations import Floats
from bayesrun.model.laws import Law
from bayesrun.posteriors.base import Posterior


class Rebindable(Posterior):
    @abstractmethod
    def with_observed(self, values: Mapping[Law, Floats]) -> Posterior:
        """The posterior had some wholly observed laws of its problem seen other values, each of shape (rows, *dims).

        The values are finite, but may be impossible. Raising `Declined` or `Impossible` makes the planner start afresh.
        """
