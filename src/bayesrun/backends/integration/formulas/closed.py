"""Find the closed form of a quantity, or of every element of an array at once."""

from __future__ import annotations

from functools import partial

import numpy as np

from bayesrun.algebra.arrays import constant
from bayesrun.algebra.build import ONE, sqrt
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Take
from bayesrun.algebra.operations import Floats
from bayesrun.backends.integration.elements import on_rows
from bayesrun.backends.integration.formulas.conversions import compounded, student_mixing, summed, transformed
from bayesrun.backends.integration.formulas.linear import Block, Linear, Loadings, Spread
from bayesrun.backends.integration.formulas.vectors import component
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.categorical import Categorical
from bayesrun.distributions.continuous import Normal, StudentT
from bayesrun.distributions.counts import Bernoulli
from bayesrun.distributions.multivariate import MultivariateNormal, MultivariateStudentT
from bayesrun.distributions.wrappers import Relabelled

# How many transforms and parents are followed.
_DEPTH = 6


class ClosedForms:
    def __init__(self, linear: Linear) -> None:
        self._linear, self._elements = linear, linear.elements

    def find(self, x: Expr, depth: int = _DEPTH) -> Distribution | None:
        """A distribution with known arguments, which have the free axes of `x` or fewer."""
        if not x.sources or not depth:
            return None
        deeper = partial(self.find, depth=depth - 1)
        own = self._own(x) if isinstance(x, Take) else None
        if own is not None and not own.sources:
            return own
        if gaussian := self._gaussian(x):
            return gaussian
        if isinstance(x, Take):
            return own and (self._averaged(own, x) or compounded(own, deeper))
        return transformed(x, deeper, self._elements.positive) or self._total(x)

    def joint(self, x: Array) -> Distribution | None:
        """Of a vector that is multivariate Normal or Student t."""
        if (found := self._elliptical(x)) is None:
            return None
        mean, parts, scale = found
        cov = sum(block.covariances(noise, len(mean)) for block, noise in parts)
        if scale is ONE:
            return MultivariateNormal(mean=mean, cov=cov)
        mixing = student_mixing(self.find(scale, 2))
        matrix, dims = constant(cov)
        return mixing and MultivariateStudentT(df=mixing[0], loc=mean, scale=Array(matrix * mixing[1] ** 2, dims))

    def given_scale(self, x: Expr) -> tuple[Constant, Constant, Expr] | None:
        """Of what is Normal given one scale, which may be 1: the mean, the variance for each unit of it, and itself."""
        if (found := self._elliptical(whole := Array(x, x.axes))) is None:
            return None
        mean, parts, scale = found
        variance = sum(block.variances(noise, len(mean)) for block, noise in parts)
        return Constant(mean.reshape(whole.shape), x.axes), Constant(np.reshape(variance, whole.shape), x.axes), scale

    def _own(self, x: Take) -> Distribution | None:
        """Given its parents."""
        if (found := self._elements.locate(x.source, x.position)) is None:
            return None
        law, rows, places = found
        d = on_rows(law, Constant(rows, x.axes) if np.ptp(rows) else Constant(rows.min()))
        index = np.divmod(places, d.shape[-1])[-len(d.shape) :] if d.shape else ()
        return component(d, *(Constant(each, x.axes) for each in index)) if d.shape else d

    def _total(self, x: Expr) -> Distribution | None:
        """A sum of independent Poissons is Poisson, and of Gammas with one rate is Gamma."""
        found = None if x.axes else self._linear.form(Array(x))
        if found is None or found[0].any() or len(found[1].ids) < 2:
            return None
        (_, ids, weights), parts = found[1], []
        owners = self._elements.owners(ids)
        for owner in set(owners.tolist()):
            law, own = self._elements.laws[owner], owners == owner
            axis = Axis(int(own.sum()))
            if law.parents or law.value.dims:
                return None
            d = on_rows(law, Constant(ids[own] - self._elements.starts[owner], (axis,)))
            parts.append((d, Constant(weights[own], (axis,)), axis))
        return summed(parts)

    def _averaged(self, d: Distribution, x: Expr) -> Distribution | None:
        """One draw of a category has the mean of its probabilities."""
        if isinstance(d, Relabelled):
            return (inner := self._averaged(d.inner, x)) and Relabelled(inner, d.values)
        if not isinstance(d, Bernoulli | Categorical) or "p" not in d.arguments:
            return None
        p = d.array("p")
        whole = Array(p.expr, (*x.axes, *p.dims))
        found = self._linear.loadings(whole)
        return found and type(d)(p=Array(Constant(found.mean.reshape(whole.shape), whole.dims), p.dims))

    def _gaussian(self, x: Expr) -> Distribution | None:
        if (found := self.given_scale(x)) is None or not np.all(found[1].values > 0):
            return None
        mean, variance, scale = found
        if scale is ONE:
            return Normal(mean=mean, sd=sqrt(variance))
        mixing = student_mixing(self.find(scale, 2))
        return mixing and StudentT(df=mixing[0], loc=mean, scale=sqrt(variance) * mixing[1])

    def _elliptical(self, x: Array) -> tuple[Floats, list[tuple[Block, Floats]], Expr] | None:
        """The mean, the Normal noise up to a common scale, and that scale."""
        loadings = self._linear.loadings(x)
        if loadings is None or not (spreads := gaussian_spreads(self._linear, loadings)):
            return None
        scale = spreads[0].scale
        if scale.axes or any(spread.scale is not scale for spread in spreads):
            return None
        parts = [(block, spread.matrices(block.law)) for block, spread in zip(loadings.blocks, spreads, strict=True)]
        return loadings.mean, parts, scale


def gaussian_spreads(linear: Linear, loadings: Loadings) -> list[Spread] | None:
    """The spread of each block, if all the noise is Normal."""
    if not all(isinstance(block.law.distribution, Normal | MultivariateNormal) for block in loadings.blocks):
        return None
    spreads = [spread for block in loadings.blocks if (spread := linear.spread(block.law))]
    return spreads if len(spreads) == len(loadings.blocks) else None
