"""Means and covariances: by formula, by linearity and independence, and by quadrature for what is left."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from bayesrun.algebra.affine import affine
from bayesrun.algebra.arrays import element, known, stack
from bayesrun.algebra.build import ZERO, number
from bayesrun.algebra.graph import Apply, Array, Constant, Expr, Reduce
from bayesrun.algebra.growth import is_exponential
from bayesrun.algebra.operations import Floats
from bayesrun.backends.integration.elements import Elements
from bayesrun.backends.integration.forms import Forms
from bayesrun.backends.integration.formulas.linear import Block
from bayesrun.backends.integration.numeric.existence import divergence
from bayesrun.backends.integration.scalars.ground import Ground
from bayesrun.errors import Declined
from bayesrun.model.ranges import range_of, range_of_support
from bayesrun.posteriors.base import Estimate, combine, moment

_MOST_PAIRS = 150
_LARGEST = math.log(sys.float_info.max)


def _from_log(log_value: float, name: str) -> Estimate:
    if log_value < _LARGEST:
        return Estimate(math.exp(log_value), "quadrature")
    note = f"the {name} is about 10^{log_value / math.log(10):.0f}, too large to hold, because of the heavy tail"
    return Estimate(math.inf, "quadrature", notes=(note,))


def _from(parts: Sequence[Estimate], formula: Callable[..., Any]) -> Estimate:
    with np.errstate(invalid="ignore"):
        return combine([part._replace(value=0.0) for part in parts])._replace(value=formula(*(p.value for p in parts)))


def _finite(parts: Sequence[Estimate]) -> bool:
    return all(np.all(np.isfinite(part.value)) for part in parts)


class Moments:
    """Each method raises Declined where nothing exact serves."""

    def __init__(self, forms: Forms) -> None:
        self._forms, self._linear, self._quadrature = forms, forms.linear, forms.quadrature
        self._means: dict[Expr, Estimate] = {}

    def means(self, x: Array) -> Estimate:
        if (values := known(x)) is not None:
            return Estimate(np.array(values)[()], "conjugate")
        if (chances := self._forms.event(x)) is not None:
            return Estimate(chances[1], "conjugate")
        if not x.dims:
            return self.mean(x.expr)
        if not all(axis in x.expr.axes for axis in x.dims):
            some = Array(x.expr, tuple(axis for axis in x.dims if axis in x.expr.axes))
            return _from([self.means(some)], lambda v: np.array(known(Array(Constant(v, some.dims), x.dims))))
        return self._linear_means(x) or self._product_means(x) or self._each(x, lambda own: own.mean(), self.mean)

    def _product_means(self, x: Array) -> Estimate | None:
        with suppress(Declined):
            parts = [self.means(Array(factor, x.dims)) for factor in self._factors(x.expr) or ()]
            return _from(parts, np.multiply) if parts and _finite(parts) else None
        return None

    def variances(self, x: Array) -> Estimate:
        if not x.dims:
            return self.variance(x.expr)
        return self._linear_variances(x) or self._each(x, lambda marginal: _squared(marginal.sd()), self.variance)

    def _each(self, x: Array, closed: Callable[[Any], Estimate], general: Callable[[Expr], Estimate]) -> Estimate:
        marginals = self._forms.marginals(x)
        self._forms.require_few(marginals.count(None))
        parts = []
        for position, marginal in enumerate(marginals):
            if self._forms.apply:
                self._quadrature.allowance.renew()
            parts.append(closed(marginal) if marginal else general(element(x, position)))
        return combine(parts, x.shape)

    def _linear_means(self, x: Array) -> Estimate | None:
        loadings = self._linear.loadings(x) if self._forms.apply else None
        if loadings is None or not np.isfinite(loadings.mean).all():
            return None
        # Noise averages to zero only if it has a mean at all.
        laws = (block for block in loadings.blocks if block.law.parents)
        if all(range_of_support(block.law.distribution).low > -math.inf or self._noise(block) for block in laws):
            return Estimate(loadings.mean.reshape(x.shape)[()], "conjugate")
        return None

    def _noise(self, block: Block) -> Estimate | None:
        """The covariance matrices of a law's noise, if they are finite."""
        spread = self._linear.spread(block.law)
        if spread is None or not spread.scale.sources.isdisjoint(block.law.variables):
            return None
        try:
            scale = self.means(Array(spread.scale, spread.scale.axes))
        except Declined:
            return None
        noise = scale._replace(value=spread.matrices(block.law, Constant(scale.value, spread.scale.axes)))
        return noise if _finite([noise]) else None

    def _linear_spread(self, x: Array, part: Callable[[Block, Floats, int], Floats], zero: Floats) -> Estimate | None:
        loadings = self._linear.loadings(x) if self._forms.apply else None
        noises = [noise for block in loadings.blocks if (noise := self._noise(block))] if loadings else []
        if loadings is None or len(noises) < len(loadings.blocks):
            return None
        blocks, count = loadings.blocks, len(loadings.mean)
        return _from(noises, lambda *each: sum((part(b, v, count) for b, v in zip(blocks, each, strict=True)), zero))

    def _linear_variances(self, x: Array) -> Estimate | None:
        found = self._linear_spread(x, Block.variances, np.zeros(math.prod(x.shape)))
        return found and found._replace(value=np.maximum(found.value, 0).reshape(x.shape)[()])

    def mean(self, x: Expr) -> Estimate:
        if x not in self._means:
            self._means[x] = self._mean(x)
        return self._means[x]

    def _mean(self, x: Expr) -> Estimate:
        if (value := number(x)) is not None:
            return Estimate(value, "conjugate")
        if found := self._linear_means(Array(x)):
            return found
        if marginal := self._forms.marginal(x):
            return marginal.mean()
        if isinstance(x, Reduce) and x.operation == "sum":
            parts = [self.means(Array(x.body, (x.axis,)))]
            if np.count_nonzero(~np.isfinite(parts[0].value)) < 2 or range_of(x.body).low >= 0:
                return _from(parts, np.sum)
        elif body := self._independent_parts(x, "prod"):
            if _finite(parts := [self.means(body)]):
                return _from(parts, np.prod)
        elif len(terms := list(_terms(x))) > 1 or terms[0][1] is not x:
            parts = [self.mean(term) for _, term in terms]
            if sum(not math.isfinite(part.value) for part in parts) < 2:
                return _from(parts, lambda *means: sum(w * mean for (w, _), mean in zip(terms, means, strict=True)))
        elif factors := self._factors(x):
            parts = [self.mean(factor) for factor in factors]
            if _finite(parts):
                return _from(parts, lambda a, b: a * b)
            if math.isnan(parts[0].value * parts[1].value) or all(range_of(each).low >= 0 for each in factors):
                return moment(parts[0].value * parts[1].value, "quadrature", "mean")
        model = self._forms.ground(x)
        averaged = _averaged_leaves(model)[0]
        # A tail can come from a variable itself, or from how its mean grows with its parents.
        for each in (model,) if averaged is model else (model, averaged):
            if (infinite := _diverges(each, 1)) is not None:
                return moment(infinite, "quadrature", "mean")
        return self._either(
            averaged,
            lambda: self._quadrature.place(averaged).mean(),
            lambda: _from_log(self._quadrature.log_mean(averaged), "mean"),
        )

    def _either(self, model: Ground, plain: Callable[[], float], in_logs: Callable[[], Estimate]) -> Estimate:
        """An exponential can overflow, and with evidence it can owe its moments to a bump far beyond the posterior."""
        exponential = is_exponential(model.target) and range_of(model.target).low >= 0
        if exponential and model.log_weight is not ZERO:
            with suppress(Declined):
                return in_logs()
        try:
            return Estimate(plain(), "quadrature")
        except Declined:
            if not exponential or model.log_weight is not ZERO:
                raise
        return in_logs()

    def variance(self, x: Expr) -> Estimate:
        if marginal := self._forms.marginal(x):
            return _squared(marginal.sd())
        if found := self._linear_variances(Array(x)):
            return found
        if body := self._independent_parts(x, "sum"):
            return _from([self.variances(body)], np.sum)
        if (body := self._independent_parts(x, "prod")) and _finite(parts := [self.means(body), self.variances(body)]):
            return _from(parts, _variance_of_product)
        if factors := self._factors(x):
            parts = [find(factor) for find in (self.mean, self.variance) for factor in factors]
            if _finite(parts):
                return _from(parts, lambda m, n, v, w: _variance_of_product([m, n], [v, w]))
        return self._covariance(x, x)

    def sd(self, x: Expr) -> Estimate:
        return _from([self.variance(x)], math.sqrt)

    def covariance(self, x: Expr, y: Expr) -> Estimate:
        if x is y:
            return self.variance(x)
        if not x.sources or not y.sources:
            return Estimate(0.0, "conjugate")
        if found := self._linear_spread(stack([Array(x), Array(y)]), Block.covariances, np.zeros((2, 2))):
            return found._replace(value=found.value[0, 1])
        if self._independent(x, y):
            means = [self.mean(x), self.mean(y)]
            return _from(means, lambda *_: 0.0) if _finite(means) else moment(math.nan, "quadrature", "covariance")
        return self._covariance(x, y)

    def _covariance(self, x: Expr, y: Expr) -> Estimate:
        try:
            return self._integrated_covariance(x, y)
        except Declined:
            pairs = [(v * w, a, b) for v, a in _terms(x) for w, b in _terms(y) if a.sources and b.sources]
            if not 1 < len(pairs) <= _MOST_PAIRS or not self._forms.apply:
                raise
        parts = [self.covariance(a, b) for _, a, b in pairs]
        if not _finite(parts):
            raise Declined("some of its terms have no variance")
        return _from(parts, lambda *each: sum(pair[0] * value for pair, value in zip(pairs, each, strict=True)))

    def _integrated_covariance(self, x: Expr, y: Expr) -> Estimate:
        model, name = self._forms.ground(x, ZERO if x is y else y), "variance" if x is y else "covariance"
        if x is y and _diverges(model, 2) is not None:
            mean = _diverges(model, 1)
            return moment(math.nan if mean is not None and math.isnan(mean) else math.inf, "quadrature", name)
        means = self.mean(x).value, self.mean(y).value
        if not np.isfinite(means).all():
            return _from([self.mean(x)], abs) if x is y else moment(math.nan, "quadrature", name)
        if x is y:
            model = model._replace(partner=model.target)
        elif (infinite := _diverges(model._replace(target=model.target * model.partner), 1)) is not None:
            return moment(infinite, "quadrature", name)
        model, within = _averaged_leaves(model)

        def average(target: Expr) -> float:
            return self._quadrature.place(model._replace(target=target, partner=ZERO).pruned()).mean()

        @cache
        def plain() -> float:
            product = (model.target - means[0]) * (model.partner - means[1]) + within
            found = average(product)
            if x is y and found < 1e-5 * means[0] ** 2:  # the mean's own error may be much of so small a spread
                return max(found - average(model.target - means[0]) ** 2, 0.0)
            return found

        def in_logs() -> Estimate:
            second = self._quadrature.log_mean(model._replace(target=model.target**2 + within))
            share = -math.expm1(2 * math.log(means[0]) - second)
            if share < 0.01 and (second > _LARGEST or share < plain() / math.exp(second) + 1e-6):
                return Estimate(plain(), "quadrature")  # which keeps more digits
            return _from_log(second + math.log(share), name)

        return self._either(model, plain, in_logs) if x is y and means[0] > 0 else Estimate(plain(), "quadrature")

    def _independent_parts(self, x: Expr, operation: str) -> Array | None:
        """What it is the sum or the product of, if they are independent."""
        if not (isinstance(x, Reduce) and x.operation == operation and self._forms.apply):
            return None
        return Array(x.body, (x.axis,)) if _apart(self._linear.elements, x) else None

    def _factors(self, x: Expr) -> tuple[Expr, Expr] | None:
        """Two independent factors."""
        if isinstance(x, Apply) and x.operation in ("mul", "div") and all(child.sources for child in x.children):
            a, b = x.children
            if self._independent(a, b):
                return a, b if x.operation == "mul" else 1 / b
        return None

    def _independent(self, x: Expr, y: Expr) -> bool:
        elements = self._linear.elements
        return self._forms.apply and not np.any(elements.footprint(x) & elements.footprint(y))


def _variance_of_product(means: Any, variances: Any) -> float:
    square, variance = 1.0, 0.0
    for m, v in zip(means, variances, strict=True):
        square, variance = square * m**2, variance * (v + m**2) + square * v
    return variance


def _squared(sd: Estimate) -> Estimate:
    return sd._replace(value=sd.value**2)


def _terms(x: Expr) -> Iterator[tuple[float, Expr]]:
    """The parts of a sum, each with its multiple."""
    pending = [(1.0, x)]
    while pending:
        multiple, node = pending.pop()
        match node:
            case Apply(operation="add" | "sub" as operation, children=(a, b)):
                pending += [(multiple, a), (multiple if operation == "add" else -multiple, b)]
            case Apply(operation="neg", children=(a,)):
                pending.append((-multiple, a))
            case Apply(operation="mul", children=(Constant() as c, a) | (a, Constant() as c)):
                pending.append((multiple * float(c), a))
            case Apply(operation="div", children=(a, Constant() as c)) if float(c):
                pending.append((multiple / float(c), a))
            case _:
                yield multiple, node


def _apart(elements: Elements, x: Reduce) -> bool:
    """Whether the parts of a reduction read different elements, of laws that have no parents."""
    readers = np.full(elements.starts[-1], -1)
    for rows, ids in elements.read_by([x.body], x.axis):
        laws = [elements.laws[owner] for owner in np.unique(elements.owners(ids))]
        if rows is None or any(law.parents or law.value.dims for law in laws):
            return False
        earlier, readers[ids] = readers[ids], rows
        if np.any((readers[ids] != rows) | ((earlier >= 0) & (earlier != rows))):
            return False
    return True


def _diverges(model: Ground, order: int) -> float | None:
    low, high, _ = range_of(model.target)
    return None if high - low < math.inf else divergence(model, order)


def _averaged_leaves(model: Ground) -> tuple[Ground, Expr]:
    """Put its mean in place of each childless variable that enters linearly, and add up the covariance that it held."""
    within: Expr = ZERO
    for variable, law in reversed(model.laws.items()):
        used = model.log_weight.sources.union(model.condition.sources, *(d.sources for d in model.laws.values()))
        if variable in used or not law.proper or (moments := law.moments()) is None:
            continue
        x, y, c = (affine(expr, {variable}) for expr in (model.target, model.partner, within))
        if x and y and c:
            mean, variance = moments
            within = c.offset + c.slope * mean + x.slope * y.slope * variance
            laws = {other: d for other, d in model.laws.items() if other is not variable}
            model = model._replace(laws=laws, target=x.offset + x.slope * mean, partner=y.offset + y.slope * mean)
    return model, within
