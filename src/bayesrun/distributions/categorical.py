"""Families of categories, of their counts and of their shares."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesrun.algebra.arrays import at
from bayesrun.algebra.build import (
    ONE,
    ZERO,
    absolute,
    counter,
    exp,
    lgamma,
    lift,
    log,
    log1mexp,
    maximum,
    minimum,
    reduce,
    softplus,
    total,
    weigh,
    where,
)
from bayesrun.algebra.graph import Apply, Array, Axis, Constant, Expr
from bayesrun.distributions.base import Support, below
from bayesrun.distributions.counts import log_up_to
from bayesrun.distributions.family import Multivariate, Twin, Univariate
from bayesrun.distributions.signature import COUNT, LOCATION, LOCATIONS, POSITIVE, REAL, SIMPLEX, Signature
from bayesrun.errors import ModelError

# How far the shares in data may be from summing to 1.
_SHARES_TOLERANCE = 1e-6
_FEW_STATES = 32


def pick(rng: np.random.Generator, size: tuple[int, ...], weights: Any) -> Any:
    """Positions along the last axis of `weights`, each drawn in proportion to its weight."""
    if np.size(weights) == np.shape(weights)[-1]:
        running = np.cumsum(weights)
        return np.searchsorted(running[:-1], rng.random(size) * running[-1], "right")
    if np.shape(weights)[-1] > _FEW_STATES:
        running = np.cumsum(weights, -1)
        return (rng.random((*size, 1)) * running[..., -1:] >= running[..., :-1]).sum(-1)
    *edges, whole = itertools.accumulate(np.moveaxis(weights, -1, 0))  # `cumsum` is slow along a short axis
    points = rng.random(size) * whole
    return sum((points >= edge for edge in edges), np.zeros(size, np.intp))


def table_moments(values: Expr, log_masses: Expr, axis: Axis) -> tuple[Expr, Expr]:
    mean = total(exp(log_masses) * values, axis)
    return mean, total(exp(log_masses) * (values - mean) ** 2, axis)


class Categories(Univariate):
    """The values 1 to `count`."""

    unimodal = False
    count: int

    def log_probability(self, position: Expr) -> Expr:
        """Of the category at a position, counted from 0."""
        raise NotImplementedError

    @property
    def support(self) -> Support:
        return Support("integer", ONE, lift(self.count))

    def density(self, x: Expr) -> Expr:
        shifted = isinstance(x, Apply) and x.operation == "add" and x.children[1] is ONE
        return self.log_probability(x.children[0] if shifted else x - 1)

    def lower_tail(self, x: Expr) -> Expr:
        axis = Axis(self.count)
        return log_up_to(Array(self.log_probability(counter(axis)), (axis,)), x - 1)

    def upper_tail(self, x: Expr) -> Expr:
        axis = Axis(self.count)
        return log_up_to(Array(self.log_probability(self.count - 1 - counter(axis)), (axis,)), self.count - 1 - x)

    def moments(self) -> tuple[Expr, Expr]:
        axis = Axis(self.count)
        return table_moments(counter(axis) + 1, self.log_probability(counter(axis)), axis)


class Categorical(Categories):
    signature = Signature("p", "; logits", p=SIMPLEX, logits=LOCATIONS._replace(words="finite or -inf", ends="[)"))

    @property
    def count(self) -> int:  # type: ignore[override]
        return next(iter(self.arguments.values())).shape[0]

    def check(self) -> None:
        if logits := self.arguments.get("logits"):
            peak = reduce("max", logits.expr, *logits.dims)
            if isinstance(peak, Constant) and np.isinf(peak.values).any():
                raise ModelError("at least one of the `logits` of `Categorical` must be finite")

    def derive(self, name: str) -> Array:
        axis = Axis(self.count)
        return {"p": Array(exp(self.log_probability(counter(axis))), (axis,))}[name]

    def log_probability(self, position: Expr) -> Expr:
        if "p" in self.arguments:
            return log(at(self.array("p"), position))
        logits = self.array("logits")
        return at(logits, position) - reduce("logsumexp", logits.expr, *logits.dims)

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], p: Any) -> Any:
        return 1 + pick(rng, size, p)

    def twin(self, p: Any) -> Twin:
        return "rv_discrete", {"values": (np.arange(1, len(p) + 1), p)}


class OrderedLogistic(Categories):
    """One more than the number of cutpoints below a logistic variable centred on `eta`."""

    signature = Signature("eta, cutpoints", eta=LOCATION, cutpoints=REAL._replace(ndim=1, structure="increasing"))

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.array("cutpoints").shape[0] + 1

    def log_probability(self, position: Expr) -> Expr:
        eta, cutpoints, last = self["eta"], self.array("cutpoints"), self.count - 1
        low, high = at(cutpoints, maximum(position - 1, 0)), at(cutpoints, minimum(position, last - 1))
        has_low, has_high = position > 0, position < last
        between = where(has_low & has_high, log1mexp(low - high), 0)
        return between - where(has_low, softplus(low - eta), 0) - where(has_high, softplus(eta - high), 0)

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], eta: Any, cutpoints: Any) -> Any:
        return 1 + np.sum(rng.logistic(eta, 1, size)[..., None] > cutpoints, -1)

    def twin(self, eta: Any, cutpoints: Any) -> Twin:
        shares = np.diff([0, *np.exp(-np.logaddexp(0, eta - cutpoints)), 1])
        return "rv_discrete", {"values": (np.arange(1, len(shares) + 1), shares)}


class Multinomial(Multivariate):
    signature = Signature("n, p", n=COUNT, p=SIMPLEX)

    @property
    def support(self) -> Support:
        return Support("counts", ZERO, self["n"])

    def violations(self, value: Array) -> Iterator[Expr]:
        yield from super().violations(value)
        yield below(ZERO, absolute(total(value.expr, *value.dims) - self["n"]))

    def log_density(self, value: Array) -> Expr:
        axis = Axis(*self.shape)
        counts = at(value, axis)
        kernel = total(weigh(counts, log(at(self.array("p"), axis))), axis)
        return kernel + (lgamma(self["n"] + 1) - total(lgamma(counts + 1), axis))

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], n: Any, p: Any) -> Any:
        return rng.multinomial(n.astype(np.int64), p / p.sum(-1, keepdims=True), size)

    def twin(self, n: Any, p: Any) -> Twin:
        return "multinomial", {"n": int(n), "p": p}


class Dirichlet(Multivariate):
    signature = Signature("alpha", alpha=POSITIVE._replace(ndim=1))
    support = Support("simplex", ZERO, ONE)

    def violations(self, value: Array) -> Iterator[Expr]:
        yield below(value.expr, ZERO, inclusive=True)
        yield below(lift(_SHARES_TOLERANCE), absolute(total(value.expr, *value.dims) - 1))

    def log_density(self, value: Array) -> Expr:
        axis = Axis(*self.shape)
        alpha = at(self.array("alpha"), axis)
        kernel = total(weigh(alpha - 1, log(at(value, axis))), axis)
        return kernel + (lgamma(total(alpha, axis)) - total(lgamma(alpha), axis))

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], alpha: Any) -> Any:
        # Gamma(a) is Gamma(a + 1) * U^(1 / a). In logs, tiny weights cannot all underflow.
        size = (*size, *self.shape)
        logs = np.log(rng.standard_gamma(alpha + 1, size)) - rng.standard_exponential(size) / np.maximum(alpha, 1e-300)
        shares = np.exp(logs - logs.max(-1, keepdims=True))
        return shares / shares.sum(-1, keepdims=True)

    def twin(self, alpha: Any) -> Twin:
        return "dirichlet", {"alpha": alpha}
