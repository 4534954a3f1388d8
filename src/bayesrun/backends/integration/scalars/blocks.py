"""Write affine functions of a Gaussian or a Dirichlet block in as few independent numbers as they need."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.alignment import align
from bayesrun.algebra.arrays import known, stack
from bayesrun.algebra.build import lift
from bayesrun.algebra.graph import Array, Constant, Expr, Take, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.algebra.terms import add_up, factor
from bayesrun.backends.integration.elements import on_rows, width
from bayesrun.backends.integration.formulas.linear import Block, Linear, Loadings
from bayesrun.backends.integration.scalars.ground import value_of
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.categorical import Dirichlet
from bayesrun.distributions.continuous import Beta
from bayesrun.distributions.multivariate import InverseWishart, MultivariateNormal, Wishart
from bayesrun.distributions.positive import InverseGamma
from bayesrun.errors import Declined
from bayesrun.model.laws import Law
from bayesrun.model.variables import RandomVariable

_MOST_SCALES = 16


class Names(dict[Hashable, RandomVariable]):
    """A single number for each key, so that questions which share a part share its expressions."""

    def __missing__(self, key: Hashable) -> RandomVariable:
        return self.setdefault(key, RandomVariable(f"x{len(self)}"))


class Noise(NamedTuple):
    """Normal, with covariance `scale * cov`. The scale may stand for a row of a Wishart law, and then has its own."""

    scale: Expr
    cov: Floats
    matrix: tuple[Law, int, Distribution] | None = None


def normal_noise(linear: Linear, names: Names, x: Array) -> tuple[Floats, list[Noise]]:
    """The mean of a vector whose noise is all Normal, and that noise, split by scale."""
    loadings = linear.loadings(x)
    if loadings is None:
        raise Declined("the answer depends on too many unknowns")
    (count,), covs = x.shape, dict[Expr, Floats]()
    by_matrix: dict[tuple[Law, int], list[tuple[Block, float]]] = {}
    for block in loadings.blocks:
        law, spread = block.law, linear.spread(block.law)
        assert spread is not None
        if set(spread.scale.axes) - {law.plate}:
            matrix, multiple = _wishart_behind(linear, law)
            by_matrix.setdefault(matrix, []).append((block, multiple))
            continue
        rows = np.unique(block.rows) if spread.scale.axes else [None]
        if len(rows) > _MOST_SCALES:
            raise Declined("the answer depends on too many unknowns")
        for row in rows:
            part = block if row is None else Block(law, *(each[block.rows == row] for each in block[1:]))
            scale = substitute(spread.scale, {law.plate: Constant(row or 0)})
            covs[scale] = covs.get(scale, 0) + part.covariances(spread.matrices(law), count)
    noises = [Noise(scale, cov) for scale, cov in covs.items()]
    return loadings.mean, noises + [_wishart_noise(names, *row, parts, count) for row, parts in by_matrix.items()]


def _wishart_behind(linear: Linear, law: Law) -> tuple[tuple[Law, int], float]:
    """The row of a law that gives a Normal's covariance or its inverse, and the multiple that the covariance is."""
    d = law.distribution
    assert isinstance(d, MultivariateNormal)
    is_cov = "cov" in d.arguments
    spread = d.array("cov" if is_cov else "precision")
    term = factor(spread.expr, spread.expr.sources)
    match term.powers:
        case ((Take() as read, 1.0),) if not term.coefficient.axes and set(read.axes) == set(spread.dims):
            if found := linear.elements.locate(read.source, read.position):
                owner, rows, places = found
                whole = np.array_equal(align(places, read.axes, spread.dims).ravel(), np.arange(width(owner)))
                if whole and not np.ptp(rows) and type(owner.distribution) is (InverseWishart if is_cov else Wishart):
                    assert isinstance(term.coefficient, Constant)
                    return (owner, int(rows.min())), float(term.coefficient) ** (1 if is_cov else -1)
    raise Declined(f"the covariance of `{law.name}` is unknown")


def _wishart_noise(names: Names, law: Law, row: int, parts: Sequence[tuple[Block, float]], count: int) -> Noise:
    """With an inverse Wishart covariance, Normals are Student t in one direction, or in one combination of rows."""
    d = on_rows(law, lift(row))
    assert isinstance(d, Wishart)
    size, scale = d.shape[0], known(d.array("scale"))
    if scale is None or d["df"].sources:
        raise Declined(f"the arguments of `{law.name}` are unknown")
    slices = []
    for block, multiple in parts:
        rows, places = np.unique(block.rows, return_inverse=True)
        slices.append(np.zeros((len(rows), count, size)))
        slices[-1][places, block.outputs] = block.weights * np.sqrt(multiple)
    weights = np.concatenate(slices)
    if min(np.linalg.matrix_rank(weights.reshape(shape)) for shape in ((len(weights), -1), (-1, size))) > 1:
        raise Declined(f"the answer depends on several elements of `{law.name}`")
    cov = scale if isinstance(d, InverseWishart) else np.linalg.inv(scale)
    mixing = InverseGamma(shape=(d["df"] - size + 1) / 2, scale=0.5)
    return Noise(value_of(names[law, row]), (weights @ cov @ weights.mT).sum(0), (law, row, mixing))


def share_of(loadings: Loadings) -> tuple[Law, int] | None:
    """The row of a Dirichlet law that is all of a number's noise."""
    block, *others = loadings.blocks
    if others or len(block.rows) > 1 or not isinstance(block.law.distribution, Dirichlet) or block.law.parents:
        return None
    return block.law, int(block.rows[0])


def shares(
    linear: Linear, names: Names, law: Law, row: int, nodes: Sequence[Expr]
) -> tuple[list[Expr], dict[Variable, Distribution]]:
    """Pool the components that the nodes weigh alike, and break a stick among the pools."""
    d, found = on_rows(law, lift(row)), linear.form(stack([Array(node) for node in nodes]))
    assert isinstance(d, Dirichlet) and found is not None
    (offsets, entries), weights = found, np.zeros((len(nodes), width(law)))
    first = linear.elements.starts[linear.elements.laws.index(law)] + row * width(law)
    weights[entries.outputs, entries.ids - first] = entries.weights
    pools, members = np.unique(weights, axis=1, return_inverse=True)
    # The pool that nothing reads comes last, so that it needs no number.
    order = np.argsort(~pools.any(0), kind="stable")
    pools, alphas = pools[:, order], np.bincount(members.ravel(), known(d.array("alpha")))[order]
    laws: dict[Variable, Distribution] = {}
    pieces, rest = [], lift(1)
    for pool, alpha in enumerate(alphas[:-1]):
        variable = names[law, row, pool]
        laws[variable] = Beta(a=alpha, b=alphas[pool + 1 :].sum())
        pieces.append(rest * value_of(variable))
        rest = rest * (1 - value_of(variable))
    values = [
        add_up(weight * piece for weight, piece in zip(own.tolist(), [*pieces, rest], strict=True)) + float(offset)
        for own, offset in zip(pools, offsets, strict=True)
    ]
    return values, laws
