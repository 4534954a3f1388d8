"""The exact distributions of many numbers, kept as arrays."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.posteriors.base import Marginal


class Marginals(Sequence[Marginal]):
    """`Posterior.marginals` may return one of these, which makes each `Marginal` only when it is wanted."""

    method: str

    @abstractmethod
    def one(self, at: int) -> Marginal:
        """Raises `IndexError` past the end."""

    @abstractmethod
    def summaries(self, chances: Floats) -> Floats:
        """A row for each number: its mean, its sd, and its quantile at each of `chances`."""

    def are_normal(self) -> np.ndarray:
        """Which are Normal. No others have a closed form."""
        return np.zeros(len(self), bool)

    def __getitem__(self, at: Any) -> Any:
        return list(map(self.one, range(len(self))[at])) if isinstance(at, slice) else self.one(at)
