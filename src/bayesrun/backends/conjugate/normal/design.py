"""A Gaussian block as numbers: a sparse least-squares problem, each of whose rows is weighted by an unknown scale."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.affine import affine
from bayesrun.algebra.build import ONE, take
from bayesrun.algebra.graph import Axis, Constant, Expr, Positions, Take
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.terms import Powers, Term, factor, release
from bayesrun.backends.conjugate.factors import Setting, by_name, names
from bayesrun.backends.conjugate.normal.blocks import Block
from bayesrun.backends.conjugate.normal.squares import Square, compress
from bayesrun.backends.conjugate.rows import numbers, over
from bayesrun.errors import Declined


class Scales:
    """Numbers the unknown factors of weights, such as `1 / s2` or each `1 / s2[g]`. Number 0 is the constant."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, tuple[int, Powers]] = {frozenset(): (0, ())}
        self.count = 1

    def number(self, powers: Powers, axis: Axis) -> Positions | None:
        """For each row along `axis`."""
        powers = tuple((release(atom), power) for atom, power in powers)
        key: Hashable
        if (read := self._element(powers)) is not None:
            key, size, at = (read.source, powers[0][1]), read.source.size, numbers(read.position, (axis,))
        elif any(atom.axes for atom, _ in powers):
            return None
        else:
            key, size, at = frozenset(powers), 1, np.zeros(axis.size)
        if key not in self._kinds:
            self._kinds[key] = self.count, powers
            self.count += size
        return self._kinds[key][0] + at.astype(np.intp)

    @staticmethod
    def _element(powers: Powers) -> Take | None:
        match powers:
            case ((Take(position=Constant()) as atom, _),):
                return atom
        return None

    def kind(self, scales: Positions) -> Positions:
        return np.searchsorted([start for start, _ in self._kinds.values()], scales, side="right") - 1

    def expr(self, scales: Positions, axis: Axis, exponent: float = 1) -> Expr:
        """Scales of one kind along `axis`, to a power."""
        start, powers = list(self._kinds.values())[int(self.kind(scales[:1])[0])]
        if (read := self._element(powers)) is not None:
            at = Constant(scales[0] - start) if np.all(scales == scales[0]) else over(scales - start, axis)
            powers = ((take(read.source, at), powers[0][1]),)
        return Term(ONE, tuple((atom, power * exponent) for atom, power in powers)).monomial


class Design(NamedTuple):
    """The sum over rows of `-scale * (offset + entries)^2 / 2`. Entry k is `value[k]` times element `column[k]`."""

    row: Positions
    column: Positions
    value: Floats
    offset: Floats
    scale: Positions
    from_prior: np.typing.NDArray[np.bool_]
    scales: Scales


def design(block: Block, setting: Setting) -> Design:
    variables = set(block.variables)
    for source, square in block.squares:
        if others := square.residual.sources - variables:
            raise Declined(f"{source.title} ties {names(block.variables)} to {names(by_name(others))}")
    scales = Scales()
    numbering = {variable: block.numbering(variable) for variable in block.variables}
    entries = [(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))]
    rows = [(np.zeros(0), np.zeros(0, np.intp), np.zeros(0, np.bool_))]
    count = 0
    for source, whole in block.squares:
        for square in _fewest_rows(whole, source.evidence, setting):
            axis = square.axis
            weight = factor(square.weight, square.weight.sources, setting.positive)
            scale = scales.number(weight.powers, axis)
            if scale is None:
                raise Declined(f"the variance in {source.title} is not a multiple of one unknown")
            with np.errstate(all="ignore"):
                root = np.sqrt(numbers(weight.coefficient, (axis,)))
                form = affine(square.residual, variables)
                assert form is not None
                for entry in form.entries:
                    axes = (axis, *entry.summed)
                    values = numbers(entry.coefficient, axes).reshape(axis.size, -1) * root[:, None]
                    row, place = np.nonzero(values)
                    at = numbers(entry.position, axes).reshape(axis.size, -1)[row, place].astype(np.intp)
                    entries.append((count + row, numbering[entry.variable][at], values[row, place]))  # type: ignore[index]
                rows.append((numbers(form.offset, (axis,)) * root, scale, np.full(axis.size, not source.evidence)))
            count += axis.size
    row, column, value = map(np.concatenate, zip(*entries, strict=True))
    offset, scale, from_prior = map(np.concatenate, zip(*rows, strict=True))
    if not (np.isfinite(value).all() and np.isfinite(offset).all()):
        raise Declined(f"a variance that bears on {names(block.variables)} is zero")
    return Design(row, column, value, offset, scale, from_prior, scales)


def _fewest_rows(square: Square, evidence: bool, setting: Setting) -> list[Square]:
    fewer = compress(square, setting) if evidence and square.axis.size > 1 else None
    return [square] if fewer is None else fewer


def components(row: Positions, column: Positions, size: int) -> Positions:
    """For each element, the least element that a chain of rows links it to."""
    label = np.arange(size)
    while len(row):
        least = np.full(row.max() + 1, size)
        np.minimum.at(least, row, label[column])
        if np.array_equal(least[row], label[column]):
            break
        np.minimum.at(label, label[column], least[row])
        while not np.array_equal(label[label], label):
            label = label[label]
    return label
