"""The questions that every posterior answers. Queries are written once, against these."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesrun.errors import InferenceError
from bayesrun.limits import Budget
from bayesrun.model.variables import Element, finite_index

if TYPE_CHECKING:
    from bayesrun.algebra.evaluate import Values
    from bayesrun.algebra.graph import Array, Expr, Variable
    from bayesrun.model.laws import Law

# From the most exact to the least: an answer put together by several is reported under the last.
EXACT = (
    *("graph", "conjugate", "enumeration", "elimination", "junction_tree"),
    *("gaussian", "kalman", "quadrature", "optimization"),
)
MONTE_CARLO = ("forward", "rejection", "likelihood_weighting", "importance", "gibbs", "nuts")
METHODS = (*EXACT, *MONTE_CARLO, "loopy", "variational")
MOST_INTEGRATED = 4  # elements of an array whose whole distributions are found by quadrature over evidence
# Set while pictures are made. No chains are started and no draws added then, so that no later answer changes.
reusing = ContextVar("reusing", default=False)


class Settings(NamedTuple):
    """How one query is to be answered. With no `method` the planner chooses; with no `draws` the checks do.

    `bulky` are variables of which the query wants more than quadrature can give. Where one of them needs Markov
    chains, the rest of its problem is read from those too.
    """

    method: str | None = None
    draws: int | None = None
    seed: int = 1
    unchecked: bool = False
    budget: Budget = Budget()
    bulky: frozenset[Variable] = frozenset()


class Estimate(NamedTuple):
    """A number or an array of them. Monte Carlo methods give `mcse`, of the same shape. NaN is "does not exist"."""

    value: Any
    method: str
    mcse: Any = None
    notes: tuple[str, ...] = ()


def moment(value: float, method: str, name: str) -> Estimate:
    """With a note, if it is infinite or undefined."""
    if math.isfinite(value):
        return Estimate(value, method)
    verdict = "does not exist" if math.isnan(value) else "is infinite"
    return Estimate(value, method, notes=(f"the {name} {verdict}, because of the heavy tail",))


def combine(parts: Sequence[Estimate], shape: tuple[int, ...] | None = None) -> Estimate:
    """Several estimates of one shape as one array."""
    values = np.array([part.value for part in parts], dtype=np.float64)
    errors = None
    if any(part.mcse is not None for part in parts):
        errors = np.array([np.zeros(values.shape[1:]) if part.mcse is None else part.mcse for part in parts])
        errors = errors.reshape(values.shape if shape is None else shape)
    return Estimate(
        values if shape is None else values.reshape(shape),
        max((part.method for part in parts), key=METHODS.index, default="conjugate"),
        errors,
        tuple(dict.fromkeys(note for part in parts for note in part.notes)),
    )


def centred(values: Any, weights: Any, axis: int = 0) -> Any:
    """Less their weighted mean. The second pass takes out the first mean's rounding, which may exceed their spread."""
    for _ in range(2):
        values = values - (values * weights).sum(axis, keepdims=True)
    return values


def covariance_from(mean: Callable[[Expr], Estimate], x: Expr, y: Expr) -> Estimate:
    """As the mean of a product of deviations."""
    m, n = float(mean(x).value), float(mean(y).value)
    found = mean((x - m) * (y - n))
    if found.mcse is None and abs(found.value) < 1e-16 * abs(m * n):  # so small that the means' rounding shows
        return found._replace(value=found.value - mean(x - m).value * mean(y - n).value)
    return found


class Form(NamedTuple):
    """A closed form: a family, and numbers or arrays under the first spelling of each of its parameters."""

    family: str
    parameters: dict[str, Any]


class Marginal(ABC):
    """The distribution of one number."""

    discrete: bool = False
    form: Form | None = None

    @abstractmethod
    def mean(self) -> Estimate: ...

    @abstractmethod
    def sd(self) -> Estimate: ...

    @abstractmethod
    def quantile(self, p: Any) -> Estimate:
        """Like `pdf` and `cdf`, for a number or an array."""

    @abstractmethod
    def pdf(self, at: Any) -> Estimate:
        """The density, or for a discrete quantity the probability."""

    @abstractmethod
    def cdf(self, at: Any) -> Estimate: ...

    def below(self, at: np.ndarray) -> np.ndarray:
        """As `cdf`, where its error is not wanted."""
        return np.reshape(self.cdf(at.ravel()).value, at.shape)

    @abstractmethod
    def mode(self) -> Estimate: ...

    @abstractmethod
    def hdi(self, mass: float) -> Estimate:
        """The shortest `[low, high]`; for a discrete quantity, the smallest set of values, sorted."""


class Posterior(ABC):
    """A joint distribution of variables, asked about through expressions of them that have no free axes."""

    @abstractmethod
    def marginal(self, x: Expr) -> Marginal: ...

    def marginals(self, x: Array) -> Sequence[Marginal]:
        """For each element, in row-major order."""
        from bayesrun.algebra.arrays import element

        return [self.marginal(element(x, position)) for position in range(math.prod(x.shape))]

    def expectation(self, x: Array) -> Estimate:
        return combine([marginal.mean() for marginal in self.marginals(x)], x.shape)

    def variance(self, x: Array) -> Estimate:
        sd = combine([marginal.sd() for marginal in self.marginals(x)], x.shape)
        error = None if sd.mcse is None else np.where(sd.value > 0, 2 * sd.value, sd.mcse) * sd.mcse
        return sd._replace(value=sd.value**2, mcse=error)

    @abstractmethod
    def covariance(self, x: Expr, y: Expr) -> Estimate: ...

    @abstractmethod
    def table(self, indices: Sequence[Expr], sizes: Sequence[int]) -> Estimate:
        """The joint probabilities of expressions that each take the values `range(size)`.

        An event is one of size 2, and each of its two entries keeps its relative accuracy however small it is.
        """

    def event_table(self, event: Expr) -> Estimate:
        """As `table`, where only the second entry need keep its relative accuracy."""
        return self.table([event], [2])

    def chances(self, events: Array) -> Estimate:
        """The probability of each of an array of events."""
        from bayesrun.algebra.arrays import element

        tables = [self.event_table(element(events, at)) for at in range(math.prod(events.shape))]
        whole = combine(tables, (*events.shape, 2))
        return whole._replace(value=whole.value[..., 1], mcse=None if whole.mcse is None else whole.mcse[..., 1])

    @abstractmethod
    def log_evidence(self) -> Estimate:
        """The log of the normalising constant."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> tuple[Values, str]:
        """Equally weighted joint draws, and the method that they rest on."""

    def joint_form(self, xs: Sequence[Array]) -> Form | None:
        """The closed form of several quantities together, or of one vector or matrix, where there is one."""
        return None

    def left_out(self, law: Law) -> Estimate | None:
        """The log density of each row of a likelihood given all the other evidence, NaN where it needs a new fit."""
        return None

    def most_probable(self, indices: Sequence[Expr], sizes: Sequence[int]) -> tuple[list[int], Estimate]:
        """The likeliest joint values of discrete expressions, and their log probability."""
        if math.prod(sizes) > 1 << 20:
            raise InferenceError("there are too many joint states to compare", hint="name fewer variables in `map`")
        table = self.table(indices, sizes)
        best = np.unravel_index(np.argmax(table.value), sizes)
        error = None if table.mcse is None else table.mcse[best] / table.value[best]
        return list(map(int, best)), table._replace(value=math.log(table.value[best]), mcse=error)

    def state_tables(self, elements: Sequence[Element]) -> Estimate:
        """The probabilities of the values of each of some finite elements, end to end."""
        tables = [self.table([index], [size]) for index, size in map(finite_index, elements)]
        entries = [
            table._replace(value=table.value[at], mcse=None if table.mcse is None else table.mcse[at])
            for table in tables
            for at in range(len(table.value))
        ]
        return combine(entries)

    def likeliest(self, elements: Sequence[Element]) -> tuple[list[int], Estimate]:
        """As `most_probable`, for finite elements."""
        indices, sizes = zip(*map(finite_index, elements), strict=True) if elements else ((), ())
        return self.most_probable(indices, sizes)

    def rough(self, drawn: bool = False) -> Posterior:
        """The same to the eye, for pictures: a stand-in if questions are slow, or if it is to be `drawn` and cannot."""
        return self

    def cost(self) -> str | None:
        """How much work it took, for `--plan`."""
        return None

    def steps(self) -> list[str]:
        """The derivation, a line for each step, as a textbook would give it."""
        return []
