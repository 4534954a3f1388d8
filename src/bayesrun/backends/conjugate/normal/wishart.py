"""A covariance or precision matrix under its Wishart prior, with any mean vectors whose priors it scales.

Gelman et al., Bayesian Data Analysis, section 3.6. A matrix has no scalar statistics, so the algebra here only finds
the multiple of the matrix in each MultivariateNormal, and its mean.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.affine import affine
from bayesrun.algebra.arrays import at
from bayesrun.algebra.build import ZERO, take
from bayesrun.algebra.graph import Array, Axis, Expr, Positions, Take
from bayesrun.algebra.operations import SCALAR, Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.algebra.terms import factor
from bayesrun.backends.conjugate.factors import Absorption, Factor, Setting, priors_of
from bayesrun.backends.conjugate.normal.blocks import Readers
from bayesrun.backends.conjugate.normal.triangles import sweep
from bayesrun.backends.conjugate.rows import numbers, over
from bayesrun.backends.conjugate.working import derivation
from bayesrun.distributions.family import REAL_LINE
from bayesrun.distributions.improper import Flat
from bayesrun.distributions.multivariate import InverseWishart, MultivariateNormal, Wishart
from bayesrun.errors import Declined
from bayesrun.model.laws import Law, Potential
from bayesrun.model.variables import RandomVariable


class _Rows(NamedTuple):
    """Vectors `slope * means[first + j] + offset[j]`, each Normal about zero with its matrix, over `weight`."""

    matrix: Positions
    weight: Floats
    first: Positions
    slope: Floats
    offset: Floats


def wishart_block(matrix: RandomVariable, readers: Readers) -> tuple[list[RandomVariable], list[Factor]] | None:
    """The matrix with the means that go with it, and all the factors that read them."""
    priors = priors_of([matrix], readers[matrix])
    if len(priors) != 1 or not priors[0].law or not isinstance(priors[0].law.distribution, Wishart | InverseWishart):
        return None
    block = [
        matrix,
        *(other for other in readers if other is not matrix and set(readers[other]) & set(readers[matrix])),
    ]
    return block, list(dict.fromkeys(factor for variable in block for factor in readers[variable]))


def absorb_wishart(block: Sequence[RandomVariable], factors: Sequence[Factor], setting: Setting) -> Absorption:
    matrix, *means = block
    (prior,) = priors_of([matrix], factors)
    law = prior.law
    assert law is not None and isinstance(law.distribution, Wishart | InverseWishart)
    if len(means) > 1 or law.parents:
        raise Declined(f"`{matrix}` is tied to unknowns other than one mean vector")
    family, plate, (i, j), size = type(law.distribution), law.plate, law.value.dims, law.value.shape[0]
    spelling = "cov" if family is InverseWishart else "precision"
    parts = [_rows(other, law, spelling, means) for other in factors if other is not prior and not _flat(other)]
    rows = _Rows(*map(np.concatenate, zip(*parts, strict=True)))

    # Centre the rows on the posterior mean of each vector.
    columns = np.vstack([rows.slope, rows.offset.T]) * np.sqrt(rows.weight)
    firsts, vector = np.unique(rows.first, return_inverse=True)
    upper = sweep(columns, vector, len(firsts), 1)[firsts >= 0, 0]
    owner = np.zeros(len(firsts), np.intp)
    owner[vector] = rows.matrix
    if np.any((owner[vector] != rows.matrix) & (rows.first >= 0)):
        raise Declined(f"one mean goes with several of the matrices in `{matrix}`")
    owner, firsts = owner[firsts >= 0], firsts[firsts >= 0]
    laws = [_means(mean, firsts, upper, law, owner, spelling, factors, setting) for mean in means]

    squares = np.empty((plate.size, size, size))
    for a in range(size):
        for b in range(a + 1):
            squares[:, a, b] = squares[:, b, a] = np.bincount(rows.matrix, columns[a + 1] * columns[b + 1], plate.size)
    gained = np.bincount(rows.matrix, minlength=plate.size) - np.bincount(owner, minlength=plate.size)
    turn: Callable[[Floats], Any] = np.asarray if family is InverseWishart else np.linalg.inv
    df = numbers(law.distribution["df"], (plate,))
    before: Floats = turn(numbers(at(law.distribution.array("scale"), i, j), (plate, i, j)))
    after: Floats = before + squares
    scale = turn(after)
    posterior = family(df=over(df + gained, plate), scale=Array(over((scale + scale.mT) / 2, plate, i, j), (i, j)))
    laws.insert(0, Law(law.name, plate, law.value, posterior, law.span))

    def leftover() -> list[Factor]:
        gaussian = np.log(rows.weight).sum() / 2 - np.log(upper[:, 0]).sum() - gained.sum() * math.log(2 * math.pi) / 2
        constant = size * gaussian + _log_volume(df + gained, after) - _log_volume(df, before)
        return [prior.remnant(Potential(Axis(1), over(constant)))]

    def steps() -> list[str]:
        working = derivation.wishart_update(spelling, df, gained, squares, upper[:, 0] ** 2)
        return derivation.section(block, factors, working, laws)

    return Absorption(laws, leftover, steps)


def _flat(source: Factor) -> bool:
    return bool(source.law and isinstance(d := source.law.distribution, Flat) and d.support == REAL_LINE)


def _rows(source: Factor, prior: Law, spelling: str, means: Sequence[RandomVariable]) -> _Rows:
    matrix, law = prior.variables[0], source.law
    refusal = Declined(f"{source.title} does not have a multiple of `{matrix}` as its `{spelling}`, and a simple mean")
    if not (law and isinstance(law.distribution, MultivariateNormal) and spelling in law.distribution.arguments):
        raise refusal
    plate, (i, j) = law.plate, map(Axis, law.value.shape * 2)
    spread = factor(at(law.distribution.array(spelling), i, j), {matrix})
    form = affine(at(law.value, j) - at(law.distribution.array("mean"), j), set(means))
    match spread.powers, form:
        case ((Take(position=place), 1.0),), (offset, entries) if len(entries) <= 1 and i.size == prior.value.shape[0]:
            slope, position = (entries[0].coefficient, entries[0].position) if entries else (ZERO, None)
        case _:
            raise refusal
    if {*spread.coefficient.axes, *slope.axes} - {plate} or any(entry.summed for entry in entries):
        raise refusal
    places = _by_row(place, plate, i, j)
    which = np.zeros(matrix.size, np.intp)
    which[prior.positions[:, 0, 0]] = np.arange(prior.plate.size)
    own = which[places[:, 0, 0]]
    elements = np.arange(j.size)[None] - 1 if position is None else _by_row(position, plate, j)
    multiple = numbers(spread.coefficient, (plate,))
    runs_on = np.all(np.diff(elements) == 1) and (position is None or not np.any(elements[:, 0] % j.size))
    if not (np.array_equal(prior.positions[own], places) and runs_on and np.all(multiple > 0)):
        raise refusal
    own, first = (np.broadcast_to(values, plate.size) for values in (own, elements[:, 0]))
    weight = 1 / multiple if spelling == "cov" else multiple
    return _Rows(own, weight, first, numbers(slope, (plate,)), numbers(offset, (plate, j)))


def _by_row(position: Expr, plate: Axis, *dims: Axis) -> Positions:
    """With a single row if all are alike."""
    return numbers(position, (plate if plate in position.axes else Axis(1), *dims)).astype(np.intp)


def _means(
    mean: RandomVariable,
    firsts: Positions,
    upper: Floats,
    prior: Law,
    owner: Positions,
    spelling: str,
    factors: Sequence[Factor],
    setting: Setting,
) -> Law:
    plate, dim = Axis(len(firsts)), Axis(prior.value.shape[0])
    priors = priors_of([mean], factors)
    elements = firsts[:, None] + np.arange(dim.size)
    defined = sum(source.law.positions.size for source in priors if source.law)
    if defined != elements.size or not np.all(upper[:, 0] > 0):
        raise setting.improper(priors, "no rows bear on some of it")
    count = over(upper[:, 0] ** 2, plate)
    matrix = substitute(prior.value.expr, {prior.plate: over(owner, plate)})
    spread = Array(matrix / count if spelling == "cov" else matrix * count, prior.value.dims)
    centre = Array(over(-upper[:, 1:] / upper[:, :1], plate, dim), (dim,))
    value = Array(take(mean, over(elements, plate, dim)), (dim,))
    return Law(mean.name, plate, value, MultivariateNormal(mean=centre, **{spelling: spread}), priors[0].span)


def _log_volume(df: Floats, scale: Floats) -> float:
    """The log of the integral of the inverse Wishart kernel, but for a constant that cancels."""
    size = scale.shape[-1]
    gammas = SCALAR["lgamma"]((df[:, None] - np.arange(size)) / 2).sum()
    return float(gammas + np.sum(df / 2 * (size * math.log(2) - np.linalg.slogdet(scale)[1])))
