"""The Normal posterior of a Gaussian block whose variances are known, or known multiples of one unknown.

This is least squares on the priors' rows and the data's together (Gelman et al., Bayesian Data Analysis, section 14.8).
Independent groups are solved side by side. In a large hierarchy each group is solved given the few elements that all
share.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from bayesrun.algebra.build import log, total
from bayesrun.algebra.graph import Array, Axis, Positions
from bayesrun.algebra.operations import Floats
from bayesrun.backends.conjugate.factors import Absorption, Factor, Setting, names
from bayesrun.backends.conjugate.normal.blocks import Block
from bayesrun.backends.conjugate.normal.design import Design, components, design
from bayesrun.backends.conjugate.normal.triangles import is_singular, sorted_triangle, sweep
from bayesrun.backends.conjugate.rows import over
from bayesrun.backends.conjugate.working import derivation
from bayesrun.distributions.continuous import Normal
from bayesrun.distributions.multivariate import MultivariateNormal
from bayesrun.errors import Declined
from bayesrun.model.laws import Law, Potential

_ALWAYS_DENSE = 64
_LARGEST_DENSE = 1500
# Past this condition number a covariance matrix would lose digits that its triangular factor keeps.
_WORST_CONDITION = 1e4


def absorb_gaussian(block: Block, setting: Setting) -> Absorption:
    solver = _Solver(block, design(block, setting), setting)
    solver.solve()

    def steps() -> list[str]:
        working = derivation.least_squares(block, solver.rows, solver.residual)
        return derivation.section(block.variables, block.factors, working, solver.laws)

    return Absorption(solver.laws, lambda: block.rests + solver.leftover(), steps)


class _Solver:
    def __init__(self, block: Block, rows: Design, setting: Setting) -> None:
        self.block, self.rows, self.setting = block, rows, setting
        self.laws: list[Law] = []
        self.log_constant = 0.0
        # For each scale, the sum of squares that the fit leaves.
        self.residual = np.zeros(rows.scales.count)
        self.label = components(rows.row, rows.column, block.size)
        scale = np.zeros(block.size, np.intp)
        scale[self.label[rows.column]] = rows.scale[rows.row]
        self.scale = scale[self.label]
        if not np.array_equal(self.scale[rows.column], rows.scale[rows.row]):
            raise Declined(f"the variances that bear on {names(block.variables)} are not multiples of one unknown")

    def solve(self) -> None:
        rows = self.rows
        is_shared = self._shared()
        shared = np.flatnonzero(is_shared)
        place = np.cumsum(is_shared) - 1
        local = ~is_shared[rows.column]
        fitted = np.zeros(len(rows.offset), np.bool_)
        remainders = []
        for members in _groups(components(rows.row[local], rows.column[local], self.block.size), ~is_shared):
            groups, size = members.shape
            group_of = np.full(self.block.size, -1)
            group_of[members], place[members] = np.arange(groups)[:, None], np.arange(size) - size
            group = np.full(len(rows.offset), -1)
            own = group_of[rows.column] >= 0
            group[rows.row[own]] = group_of[rows.column[own]]
            chosen = group >= 0
            fitted |= chosen
            columns = self._columns(chosen, place + size, size + len(shared))
            count = size if len(shared) else size + 1
            if groups == 1:
                whole = sorted_triangle(columns)
                upper, remainder = whole[None, :count], whole[size:, size:].T
            else:
                upper, remainder = sweep(columns, group[chosen], groups, count), columns[size:]
            self._emit(members, upper[:, :size], shared)
            if len(shared):
                remainders.append(remainder)
            else:
                np.add.at(self.residual, self.scale[members[:, 0]], upper[:, size, size] ** 2)
        if len(shared):
            chosen = np.zeros_like(fitted)
            chosen[rows.row] = ~fitted[rows.row]
            fitted |= chosen
            whole = sorted_triangle(np.hstack([self._columns(chosen, place, len(shared)), *remainders]))
            self._emit(shared[None], whole[None, :-1], shared[:0])
            self.residual[self.scale[shared[0]]] += whole[-1, -1] ** 2
        np.add.at(self.residual, rows.scale[~fitted], rows.offset[~fitted] ** 2)

    def _shared(self) -> NDArray[np.bool_]:
        """The elements to solve last, which are the smallest variables, as many as make the work least."""
        block, rows = self.block, self.rows
        large = np.bincount(self.label)[self.label] > _ALWAYS_DENSE
        best, least = np.zeros(block.size, np.bool_), math.inf
        if not large.any():
            return best
        sizes = np.bincount(block.owner)[block.owner]
        for most in (0, *np.unique(sizes)[:-1]):
            shared = large & (sizes <= most)
            local = ~shared[rows.column]
            counts = np.bincount(components(rows.row[local], rows.column[local], block.size)[~shared])
            width = counts.max() + shared.sum()
            # Gram-Schmidt over groups is far slower for each number than one call to LAPACK.
            work = width * (width + (30 * counts.max() if np.count_nonzero(counts) > 1 else 0))
            if width <= _LARGEST_DENSE and work < least and len(np.unique(self.scale[shared])) <= 1:
                best, least = shared, work
        if least * len(rows.offset) > 1e11:
            raise Declined(f"the {block.size} elements of {names(block.variables)} are too many to solve together")
        return best

    def _columns(self, chosen: NDArray[np.bool_], place: Positions, width: int) -> Floats:
        """Some rows as a dense matrix, with each element's entries at its place, and the offsets last."""
        rows, count = self.rows, int(chosen.sum())
        self.setting.budget.require(count * (width + 1), f"the design matrix of {names(self.block.variables)}")
        entries = chosen[rows.row]
        flat = place[rows.column[entries]] * count + (np.cumsum(chosen) - 1)[rows.row[entries]]
        columns = np.bincount(flat, rows.value[entries], (width + 1) * count).astype(np.float64, copy=False)
        columns = columns.reshape(width + 1, count)
        columns[-1] = rows.offset[chosen]
        return columns

    def _emit(self, members: Positions, upper: Floats, given: Positions) -> None:
        """Laws for groups whose rows, `upper @ [members, given, 1]`, are standard Normal but for their scale."""
        size = members.shape[1]
        square = upper[:, :, :size]
        if is_singular(square):
            raise self.block.singular(self.setting)
        diagonal = np.abs(np.diagonal(square, axis1=1, axis2=2))
        self.log_constant += members.size * math.log(2 * math.pi) / 2 - np.log(diagonal).sum()
        kinds = np.column_stack([self.block.owner[members], self.rows.scales.kind(self.scale[members[:, 0]])])
        laws = []
        for alike in _alike(kinds):
            if np.any(np.linalg.norm(square[alike], axis=1) > _WORST_CONDITION * diagonal[alike]):
                parts = [(row, row + 1) for row in reversed(range(size))]
            else:
                parts = [(0, size)]
            for start, stop in parts:
                laws.append(self._law(members[alike, start:], upper[alike, start:stop, start:], given))
        self.laws[:0] = laws

    def _law(self, members: Positions, upper: Floats, shared: Positions) -> Law:
        """For as many of the members as `upper` has rows, given the others and the shared elements."""
        block, size = self.block, upper.shape[1]
        plate, dim = Axis(len(members)), Axis(size)
        inverse = np.linalg.inv(upper[:, :, :size]) if size > 1 else 1 / upper[:, :, :1]
        loadings = -inverse @ upper[:, :, size:]
        mean = over(loadings[:, :, -1], plate, dim) + 0.0
        start = 0
        for given, rows in ((members[:, size:], plate), (shared[None], Axis(1))):
            if given.size:
                other = Axis(given.shape[1])
                slopes = over(loadings[:, :, start : start + other.size], plate, dim, other)
                mean, start = mean + total(slopes * block.read(given, rows, other), other), start + other.size
        scale = self.rows.scales.expr(self.scale[members[:, 0]], plate, -1)
        value, name = block.read(members[:, :size], plate, dim), block.name(members[0, :size])
        span = block.variables[block.owner[members[0, 0]]].span
        covariance = inverse @ inverse.transpose(0, 2, 1)
        if size == 1:
            return Law(name, plate, Array(value), Normal(mean=mean, var=over(covariance, plate) * scale), span)
        across = Axis(size)
        cov = Array(over(covariance, plate, dim, across) * scale, (dim, across))
        return Law(name, plate, Array(value, (dim,)), MultivariateNormal(mean=Array(mean, (dim,)), cov=cov), span)

    def leftover(self) -> list[Factor]:
        """The integral: each element gives the root of its scale's inverse."""
        scales = self.rows.scales
        counts = np.bincount(self.scale, minlength=scales.count)
        used = np.flatnonzero((counts > 0) | (self.residual > 0))
        potentials = [Potential(Axis(1), over(self.log_constant))]
        for alike in _alike(scales.kind(used)[:, None]):
            plate, which = Axis(len(alike)), used[alike]
            scale = scales.expr(which, plate)
            term = over(-self.residual[which] / 2, plate) * scale + over(-counts[which] / 2, plate) * log(scale)
            potentials.append(Potential(plate, term))
        source = next((factor for factor in self.block.factors if factor.evidence), self.block.factors[0])
        return [source.remnant(potential) for potential in potentials]


def _groups(label: Positions, wanted: NDArray[np.bool_]) -> Iterator[Positions]:
    """The wanted elements, a component to a row, in one array for each size."""
    elements = np.flatnonzero(wanted)
    elements = elements[np.argsort(label[elements], kind="stable")]
    sizes = np.bincount(label[elements])[label[elements]]
    for size in np.flatnonzero(np.bincount(sizes)):
        yield elements[sizes == size].reshape(-1, size)


def _alike(kinds: Positions) -> Iterator[Positions]:
    """The positions of each distinct row."""
    rest = np.arange(len(kinds))
    while len(rest):
        same = np.all(kinds[rest] == kinds[rest[0]], axis=1)
        yield rest[same]
        rest = rest[~same]
