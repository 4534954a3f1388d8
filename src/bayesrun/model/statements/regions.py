"""The elements that a statement's left side stands for, and how several statements make up one array."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesrun.algebra.arrays import covered, positions_of, unravel
from bayesrun.algebra.build import ONE, ZERO, flat_position, row_major, select
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Positions, shape_of
from bayesrun.errors import ModelError, Span, located
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.expressions.values import Value, as_text, common_states, matched, shape_text, translated
from bayesrun.model.variables import Labels, element_name
from bayesrun.syntax import nodes as ast


class Region(NamedTuple):
    """The scope that a left side's binders make, and its indices in that scope. None is `*`."""

    scope: Scope
    indices: tuple[Value | None, ...]
    span: Span

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.scope.axes

    @property
    def size(self) -> int:
        return math.prod(shape_of(self.axes))

    def leading(self) -> list[Value]:
        """The indices of a declaration, which may end in stars but not have them elsewhere."""
        indices = list(self.indices)
        while indices and indices[-1] is None:
            indices.pop()
        if any(index is None for index in indices):
            raise ModelError(
                "only the last indices of a declaration can be `*`", self.span, "use a binder: `i in 1..n`"
            )
        return [index for index in indices if index is not None]

    def positions(self, expr: Expr) -> Positions:
        """A constant's whole number at each place of the region, in row-major order."""
        return positions_of(expr, self.scope.axes)


def base_of(target: ast.Expression) -> ast.Expression:
    return target.base if isinstance(target, ast.Index) else target


def key_of(target: ast.Expression) -> str | None:
    """The name that a left side defines: `x`, or `table.column`."""
    if isinstance(base := base_of(target), ast.Name):
        return base.name
    return f"{base.base.name}.{base.name}" if isinstance(base, ast.Field) and isinstance(base.base, ast.Name) else None


def binds(target: ast.Expression) -> bool:
    return isinstance(target, ast.Index) and any(isinstance(index, ast.Binder) for index in target.indices)


def region_of(scope: Scope, *targets: ast.Expression) -> Region:
    """Binds the binders of all `targets`, and gives the indices of the first. A range as an index binds no name."""
    nodes = [target.indices if isinstance(target, ast.Index) else () for target in targets]
    if not any(nodes):
        return Region(scope, (), targets[0].span)
    for binder in (node for indices in nodes for node in indices if isinstance(node, ast.Binder)):
        with located(binder.span):
            if binder.name in scope.bound:
                raise ModelError(f"`{binder.name}` is bound twice", hint="give each index its own name")
            scope = _bind(scope, binder.name, scope.binder_values(binder.values))
    # Each index is bound, so that it follows if a later range merges the axes. No binder has a line break in its name.
    names = [node.name if isinstance(node, ast.Binder) else f"\n{slot}" for slot, node in enumerate(nodes[0])]
    for name, node in zip(names, nodes[0], strict=True):
        if not isinstance(node, ast.Binder | ast.Star):
            with located(node.span):
                value = scope.value(node)
                scope = _bind(scope, name, scope.binder_values(node)) if value.dims else scope.bind(name, value)
    indices = tuple(map(scope.bound.get, names))
    return Region(scope, indices, targets[0].span)


def unbound(target: ast.Expression) -> ast.Expression:
    """A left side as an ordinary expression, to be read in its region's scope."""
    if not isinstance(target, ast.Index):
        return target
    indices = (ast.Name(index.span, index.name) if isinstance(index, ast.Binder) else index for index in target.indices)
    return ast.Index(target.span, target.base, tuple(indices))


def _bind(scope: Scope, name: str, values: Value) -> Scope:
    """A range that depends on an earlier binder merges all the axes into one, over the places that exist."""
    if values.random:
        raise ModelError("a statement's indices must be constant", hint="they cannot depend on a random variable")
    inner = scope.bind(name, values)
    if inner.active is not ONE:
        axis, indices = unravel(inner.axes, np.flatnonzero(evaluate(Array(inner.active, inner.axes), {})))
        inner.bound = {name: value.moved(indices, (), ()) for name, value in inner.bound.items()}
        inner.axes, inner.active = (axis,), ONE
    return inner


def each_once(parts: Sequence[Positions | slice], size: int) -> bool:
    """Whether some positions below `size` are, between them, all of those and none twice."""
    count = sum([part.stop - part.start if isinstance(part, slice) else len(part) for part in parts])
    return count == size and (size == 1 or bool(taken_by(parts, size).all()))


def taken_by(parts: Iterable[Positions | slice], size: int) -> NDArray[np.bool_]:
    taken = np.zeros(size, bool)
    for part in parts:
        taken[part] = True
    return taken


def first_overlap(parts: Sequence[Positions | slice], size: int) -> tuple[int, int, int] | None:
    """A position that is taken twice, and the parts that take it first and second."""
    owner = np.full(size, -1)
    for number, part in enumerate(parts):
        at = np.r_[part]
        if len(twice := at[(owner[at] >= 0) | (np.bincount(at)[at] > 1)]):
            return int(twice[0]), number if owner[twice[0]] < 0 else int(owner[twice[0]]), number
        owner[at] = number
    return None


class Layout:
    """The index domain of an array that regions define, and the place in it of each region's elements."""

    # As they are for a name with no indices
    domain: tuple[Labels, ...] = ()
    shape: tuple[int, ...] = ()
    places: Sequence[Expr] = (ZERO,)
    complete = True
    _covered: Sequence[Positions | slice] = (slice(0, 1),)

    def __init__(self, name: str, regions: Sequence[Region], fixed: tuple[Labels, ...] | None = None) -> None:
        """Labels in `fixed` come first in the domain, whether or not a region takes them."""
        self.name, self.regions = name, regions
        if len(regions) == 1 and not regions[0].indices:
            return
        indices = [region.leading() for region in regions]
        for region, own in zip(regions, indices, strict=True):
            if len(own) != len(indices[0]):
                message = f"`{name}` has {len(indices[0])} indices in one statement and {len(own)} in another"
                raise ModelError(message, region.span, "give it the same number everywhere")
        columns = [
            self._label(values, fixed[slot] if fixed else ()) for slot, values in enumerate(zip(*indices, strict=True))
        ]
        self.domain = tuple(labels for labels, _ in columns)
        self.shape = tuple(map(len, self.domain))
        regions[0].scope.names.budget.require(math.prod(self.shape), f"`{name}`", regions[0].span)
        self.places = [flat_position([at[piece] for _, at in columns], self.shape) for piece in range(len(regions))]
        self._covered = [covered(place, region.axes) for region, place in zip(regions, self.places, strict=True)]
        self.complete = each_once(self._covered, math.prod(self.shape))
        if not self.complete and (overlap := first_overlap(self._covered, math.prod(self.shape))):
            position, first, second = overlap
            hint = f"it is also defined on line {regions[first].span.line}; define each element once"
            raise ModelError(f"`{self.element_name(position)}` is defined twice", regions[second].span, hint)

    def _label(self, indices: Sequence[Value], fixed: Labels) -> tuple[Labels, list[Expr]]:
        """One dimension's labels, and each region's positions along it."""
        constants = [index.expr for index in indices if isinstance(index.expr, Constant) and index.expr.extent.finite]
        for region, index in zip(self.regions, indices, strict=True):
            if index.expr not in constants:
                raise ModelError(
                    "the indices of a declaration must be constant, with none missing", region.span, "use a range"
                )
        taken = [own for region, own in zip(self.regions, constants, strict=True) if region.size]
        if any(index.states is not None for index in indices) and (taken or fixed):
            return self._label_by_text(indices, fixed)
        taken += [Constant(fixed, (Axis(len(fixed)),))] if fixed else []
        start = int(min([own.extent.low for own in taken], default=1))
        size = int(max([own.extent.high for own in taken], default=0)) - start + 1
        if all(own.extent.whole for own in taken) and size <= sum([math.prod(shape_of(own.axes)) for own in taken]):
            places = {own: own - start for own in (*constants, *taken)}
            if taken_by([covered(places[own], own.axes) for own in taken], size).all():
                return range(start, start + size), [places[own] for own in constants]
        numbers = np.unique(np.concatenate([own.values.ravel() for own in taken]))
        return tuple(numbers.tolist()), [Constant(np.searchsorted(numbers, own.values), own.axes) for own in constants]

    def _label_by_text(self, indices: Sequence[Value], fixed: Labels) -> tuple[Labels, list[Expr]]:
        values = common_states([as_text(index) for index in indices])
        states = values[0].states or ()
        codes = np.concatenate([own.positions(value.expr) for own, value in zip(self.regions, values, strict=True)])
        texts = tuple(dict.fromkeys([*map(str, fixed), *(states[code] for code in dict.fromkeys(codes.tolist()))]))
        position = {text: at for at, text in enumerate(texts)}
        return texts, [translated(value.expr, [position.get(state, 0) for state in states]) for value in values]

    @cached_property
    def owner(self) -> Positions:
        """Which region defines each element, or -1."""
        owner = np.full(math.prod(self.shape), -1, np.min_scalar_type(-1 - len(self.regions)))
        for piece, positions in enumerate(self._covered):
            owner[positions] = piece
        return owner

    def element_name(self, position: int) -> str:
        return element_name(self.name, self.domain, position)

    def mask(self, dims: tuple[Axis, ...]) -> Expr:
        return ONE if self.complete else Constant(self.owner.reshape(self.shape) >= 0, dims)

    def assemble(self, pieces: Sequence[Value]) -> Value:
        """One array from each region's value. The values' own dims become its last dims."""
        first = pieces[0]
        for region, piece in zip(self.regions, pieces, strict=True):
            if piece.shape != first.shape:
                shapes = f"{shape_text(first.shape)} and {shape_text(piece.shape)}"
                message = f"elements of `{self.name}` differ in shape: {shapes}"
                raise ModelError(message, region.span, "every element of an array has the same shape")
        first = first.fresh()
        pieces = [matched(piece, first) if piece.dims else piece for piece in common_states(pieces)]
        labels, states, only = (*self.domain, *first.labels), pieces[0].states, self.regions[0]
        if len(pieces) == 1 and shape_of(only.axes) == self.shape and _are_in_order(self.places[0], only.axes):
            return pieces[0]._replace(dims=(*only.axes, *first.dims), labels=labels)
        dims = tuple(map(Axis, self.shape))
        owner = self.owner.reshape(self.shape)
        for at, (region, place) in enumerate(zip(self.regions, self.places, strict=True)):
            row = np.zeros(owner.size, np.intp)
            row[region.positions(place)] = np.arange(region.size)
            # Flat, since NumPy 2.4 unravels a long array of one column wrongly.
            indices = np.unravel_index(row, shape_of(region.axes)) if region.axes and region.size else ()
            moves = dict(zip(region.axes, (Constant(own.reshape(self.shape), dims) for own in indices), strict=False))
            pieces[at] = pieces[at].moved({**moves}, (), ()) if region.size else Value(ZERO)
        which = Constant(np.where(owner >= 0, owner, owner.max(initial=0)), dims)
        mask = self.mask(dims) & select(which, [piece.mask for piece in pieces])
        return Value(select(which, [piece.expr for piece in pieces]), (*dims, *first.dims), labels, states, mask)


def _are_in_order(place: Expr, axes: tuple[Axis, ...]) -> bool:
    gaps = place - row_major(axes)
    return isinstance(gaps, Constant) and gaps.extent.low >= gaps.extent.high
