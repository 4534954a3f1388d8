"""The Normal posterior of a small Gaussian block, as expressions in the variances and whatever else is unknown."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.affine import Affine, affine
from bayesrun.algebra.arrays import at, matrix_function
from bayesrun.algebra.build import log, total
from bayesrun.algebra.graph import Array, Axis, Call, Constant, Expr, Take, walk
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.algebra.terms import Term, add_up, factor, release
from bayesrun.backends.conjugate.factors import Absorption, Factor, Setting, names
from bayesrun.backends.conjugate.normal.blocks import Block
from bayesrun.backends.conjugate.normal.triangles import is_singular, triangle
from bayesrun.backends.conjugate.working import derivation
from bayesrun.distributions.multivariate import MultivariateNormal
from bayesrun.errors import Declined
from bayesrun.model.laws import Law, Potential


class _Rows(NamedTuple):
    source: Factor
    axis: Axis
    weight: Term
    form: Affine

    def design(self, block: Block, basis: Floats, column: Axis) -> Expr:
        """The rows' coefficients for the coordinates u, where the block is `basis @ u`."""
        parts = []
        for entry in self.form.entries:
            element = Axis(entry.variable.size)
            loadings = Constant(basis[block.numbering(entry.variable)], (element, column))
            parts.append(total(entry.coefficient * substitute(loadings, {element: entry.position}), *entry.summed))
        return add_up(parts)

    def weighted_sum(self, values: Expr) -> Expr:
        """With the unknown part of the weight outside where it can be, so that the data are summed only once."""
        coefficient, scale = self.weight.coefficient, self.weight.monomial
        if self.axis in scale.axes:
            return total(coefficient * scale * values, self.axis)
        return scale * total(coefficient * values, self.axis)


def absorb_weighted(block: Block, setting: Setting) -> Absorption:
    rows = []
    for source, (axis, weight, residual) in block.squares:
        form = affine(release(residual), set(block.variables))
        assert form is not None
        rows.append(_Rows(source, axis, factor(release(weight), weight.sources, setting.positive), form))
    basis, reached = _basis(block, rows, setting)
    i, j, k, dim, across = (Axis(block.size) for _ in range(5))
    designs = [part.design(block, basis * reached.get(part.weight.monomial, 1), j) for part in rows]
    pull = -add_up(part.weighted_sum(design * part.form.offset) for part, design in zip(rows, designs, strict=True))
    loadings = Constant(basis, (dim, j))
    if reached:
        precision = add_up(part.weighted_sum(design**2) for part, design in zip(rows, designs, strict=True))
        centre, log_determinant = pull / precision, total(log(precision), j)
        cov = total(loadings * substitute(loadings, {dim: across}) * (1 / precision), j)
        root = Array(loadings * precision**-0.5, (dim, j))
    else:
        products = (design * substitute(design, {j: i}) for design in designs)
        precision = add_up(part.weighted_sum(product) for part, product in zip(rows, products, strict=True))
        lower = matrix_function("cholesky", Array(precision, (i, j)))
        whitener = at(matrix_function("invert_lower", lower), k, j)
        centre, log_determinant = total(whitener * total(whitener * pull, j), k), 2 * total(log(at(lower, k, k)), k)
        root = Array(total(loadings * whitener, j), (dim, k))
        cov = total(root.expr * at(root, across, k), k)
    plate, everything = Axis(1), np.arange(block.size)
    posterior = MultivariateNormal(mean=Array(total(loadings * centre, j), (dim,)), cov=Array(cov, (dim, across)))
    posterior.root = root
    value = Array(block.read(everything[None], plate, dim), (dim,))
    law = Law(block.name(everything), plate, value, posterior, block.priors[0].span)

    def leftover() -> list[Factor]:
        volume = block.size * math.log(2 * math.pi) / 2 + float(np.linalg.slogdet(basis)[1])
        factors = [*block.rests, block.priors[0].remnant(Potential(plate, volume - log_determinant / 2))]
        for part, design in zip(rows, designs, strict=True):
            residual = part.form.offset + total(design * centre, j)
            term = -0.5 * part.weight.coefficient * part.weight.monomial * residual**2
            factors.append(part.source.remnant(Potential(part.axis, term)))
        return factors

    return Absorption([law], leftover, lambda: derivation.weighted_section(block))


def _basis(block: Block, rows: list[_Rows], setting: Setting) -> tuple[Floats, dict[Expr, Any]]:
    """Coordinates in which the precision is near the identity, so that collinear predictors cost no accuracy.

    With only two kinds of weight, such as a known prior and one unknown variance, it can be made diagonal for good.
    Then the result also says which coordinates each kind reaches.
    """
    column = Axis(block.size)
    kinds: dict[Expr, list[Floats]] = {}
    fixed, factored = True, False
    for part in rows:
        design = part.design(block, np.eye(block.size), column)
        with np.errstate(all="ignore"):
            root = np.sqrt(setting.probe(part.weight.coefficient * part.weight.monomial, (part.axis,)))
        kinds.setdefault(part.weight.monomial, []).append(setting.probe(design, (column, part.axis)) * root)
        fixed &= not design.sources
        factored |= any(isinstance(node, Take) and isinstance(node.source, Call) for node in walk(design))
    stacks = [np.hstack(parts) for parts in kinds.values()]
    if not stacks or not all(np.isfinite(stack).all() for stack in stacks):
        raise Declined(f"the precision of {names(block.variables)} may not be positive")
    upper = triangle(np.hstack(stacks))
    if is_singular(upper):
        raise block.singular(setting) if fixed else Declined(f"the precision of {names(block.variables)} may be zero")
    if factored:  # what suits one covariance matrix may be far worse than nothing for another
        return np.eye(block.size), {}
    basis = np.linalg.inv(upper).astype(np.float64)
    if not fixed or len(kinds) > 2 or any(scale.axes for scale in kinds):
        return basis, {}
    # The kinds' shares of each coordinate add up to 1, and only the smaller share has the digits to tell them apart.
    _, shares, turn = np.linalg.svd(triangle(basis.T @ stacks[0]))
    basis, larger = basis @ turn.T, shares**2 > 0.5
    if len(stacks) > 1 and larger.any():
        basis[:, larger] = basis[:, larger] @ np.linalg.svd(triangle(basis[:, larger].T @ stacks[1]))[2].T
    return basis, {kind: _reached(stack, basis) for kind, stack in zip(kinds, stacks, strict=True)}


def _reached(stack: Floats, basis: Floats) -> Any:
    """Rows say nothing about the coordinates beyond their rank. Rounding there would grow with their weight."""
    lengths, sizes = np.linalg.norm(stack, axis=1, keepdims=True), np.linalg.norm(basis.T @ stack, axis=1)
    rank = np.linalg.matrix_rank(triangle(stack / np.where(lengths > 0, lengths, 1)))
    return (np.argsort(np.argsort(-sizes)) < rank) | (sizes > 1e-10 * sizes.max())
