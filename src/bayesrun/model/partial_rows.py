"""The observed part of multivariate rows that have gaps, as a likelihood of its own."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bayesrun.algebra.arrays import at
from bayesrun.algebra.build import total, where
from bayesrun.algebra.graph import Array, Axis, Constant, Expr
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.categorical import Multinomial
from bayesrun.distributions.mixtures import Choice, Mixture
from bayesrun.distributions.multivariate import MultivariateNormal, MultivariateStudentT
from bayesrun.errors import ModelError
from bayesrun.model.laws import Law


def observed_parts(law: Law) -> list[Law]:
    """One law for each pattern of gaps, with the gaps integrated out."""
    return [
        Law(law.name, part.plate, _only(part.value, seen), _marginal(part.distribution, seen), law.span)
        for part, seen in _patterns(law)
    ]


def split_counts(law: Law) -> Iterator[Law]:
    """Rows of a `Multinomial`: the gaps are observed as one category, and then share out its count."""
    for part, seen in _patterns(law):
        d = part.distribution
        assert isinstance(d, Multinomial)
        p, rest, missing = d.array("p"), d["n"] - _sum(part.value, seen), _sum(d.array("p"), ~seen)
        pooled = Multinomial(n=d["n"], p=_beside(p, seen, missing))
        yield Law(law.name, part.plate, _beside(part.value, seen, rest), pooled, law.span)
        shares = Multinomial(n=rest, p=_only(Array(p.expr / missing, p.dims), ~seen))
        yield Law(law.name, part.plate, _only(part.value, ~seen), shares, law.span)


def _patterns(law: Law) -> Iterator[tuple[Law, np.ndarray]]:
    patterns, kinds = np.unique(law.positions < 0, axis=0, return_inverse=True)
    return ((law.restrict(np.flatnonzero(kinds == kind)), seen) for kind, seen in enumerate(patterns))


def _marginal(d: Distribution, seen: np.ndarray) -> Distribution:
    match d:
        case MultivariateNormal() | MultivariateStudentT():
            return type(d)(**{name: _only(array, seen) for name, array in d.parameters.items()})
        case Mixture():
            return Mixture(d.weights, [_marginal(part, seen) for part in d.components])
        case Choice():
            return Choice(d.index, [_marginal(part, seen) for part in d.options])
    raise ModelError(f"part of a draw from `{d.name}` has no density of its own", hint="give whole rows")


def _only(array: Array, kept: np.ndarray) -> Array:
    """Along each of its dimensions."""
    dims = tuple(Axis(int(kept.sum())) for _ in array.dims)
    return Array(at(array, *(Constant(np.flatnonzero(kept), (dim,)) for dim in dims)), dims)


def _sum(vector: Array, kept: np.ndarray) -> Expr:
    expr, dims = _only(vector, kept)
    return total(expr, *dims)


def _beside(vector: Array, kept: np.ndarray, last: Expr) -> Array:
    """Some elements, and then one more."""
    places = np.flatnonzero(kept)
    axis = Axis(len(places) + 1)
    own = at(vector, Constant(np.append(places, places[0]), (axis,)))
    return Array(where(Constant(np.arange(axis.size) < len(places), (axis,)), own, last), (axis,))
