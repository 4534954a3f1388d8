"""Turn laws, potentials and expressions of finite variables into a factor graph."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bayesrun.algebra.alignment import align
from bayesrun.algebra.graph import Axis, Constant, Expr, Take, shape_of
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import rebuild, substitute, transform
from bayesrun.backends.factor_graph.exact import Exact
from bayesrun.backends.factor_graph.graph import Factor, FactorGraph
from bayesrun.backends.factor_graph.potentials import Table
from bayesrun.errors import Declined, ModelError, Span
from bayesrun.limits import current_budget
from bayesrun.model.inputs import NoisyMax
from bayesrun.model.laws import Law, Potential
from bayesrun.model.networks import Column, TableFactor, TableLaw
from bayesrun.model.variables import Element, RandomVariable, name_of

# A table that would grow past the first is split at a helper variable; one past the second is declined.
_COMFORTABLE, _LARGEST = 1 << 10, 1 << 25
# Small tables of expressions that needed no helper variable, which are the same in any grounding.
_tabulated: WeakKeyDictionary[Expr, tuple[list[Element], Floats]] = WeakKeyDictionary()


class _Tables(NamedTuple):
    """`values[r]` has an axis for each of the variables `scopes[r]`. If all rows share it, there is only one."""

    scopes: list[tuple[int, ...]]
    values: Floats

    def rows(self) -> Iterable[tuple[tuple[int, ...], Floats]]:
        """A variable that a row reads twice keeps one axis, in its last place."""
        shared = self.values[0, ...]
        for row, scope in enumerate(self.scopes):
            values = self.values[row, ...] if len(self.values) > 1 else shared
            if len(set(scope)) < len(scope):
                distinct = tuple(reversed(dict.fromkeys(reversed(scope))))
                grid = np.indices([values.shape[scope.index(number)] for number in distinct], sparse=True)
                scope, values = distinct, values[tuple(grid[distinct.index(number)] for number in scope)]
            yield scope, values

    def factors(self, conditional: bool = False, logarithmic: bool = False) -> list[Factor]:
        return [Factor(*row, conditional, logarithmic) for row in self.rows()]


class Grounding:
    """A factor graph under construction. Helper variables, which stand for partial results, follow the `numbers`."""

    _function_entries = 0

    def __init__(self, elements: Iterable[Element]) -> None:
        self.elements = list(elements)
        self.numbers = {element: number for number, element in enumerate(self.elements)}
        self.sizes = [len(variable.outcomes) for variable, _ in self.elements]
        self.factors: list[Factor] = []
        self.comfortable: float = _COMFORTABLE

    @cached_property
    def exact(self) -> Exact:
        return Exact(FactorGraph(self.sizes, self.factors))

    def extended(self) -> Grounding:
        """A copy to add to."""
        other = copy.copy(self)
        other.sizes, other.factors = list(self.sizes), list(self.factors)
        vars(other).pop("exact", None)
        return other

    def name(self, number: int) -> str:
        return name_of(self.elements[number]) if number < len(self.elements) else f"_{number}"

    def _scopes(self, columns: Sequence[Column]) -> list[tuple[int, ...]]:
        numbers = self.numbers
        each = [[numbers[variable, at] for at in positions.tolist()] for variable, positions in columns]
        return list(zip(*each, strict=True)) if each else [()]

    def add_law(self, law: Law) -> None:
        if isinstance(law, TableLaw):
            scopes = self._scopes([*law.given, law.child])
            if isinstance(law.table, NoisyMax):
                self._add_noisy_max(scopes[0], law.table)
            elif len(scopes) == 1 and len(set(scopes[0])) == len(scopes[0]):
                self.factors.append(Factor(scopes[0], law.table, True))
            else:
                self.factors += _Tables(scopes, law.table[None]).factors(conditional=True)
        elif law.summary is not None:
            self.add_potential(Potential(Axis(1), law.log_density(), law.span))
        elif law.variable and law.value.dims:
            raise Declined(f"`{law.name}` is a vector of counts")
        elif not self._add_noisy_or(law):
            density = law.distribution.guarded_log_density(law.value)
            if law.observed:
                self.add_potential(Potential(law.plate, density, law.span))
                return
            for table in self.tabulate(density, law.plate, law.value.expr):
                chances = np.exp(_sound(table.values, law.span))
                sums = chances.sum(axis=-1, keepdims=True)
                if not np.allclose(sums, 1, atol=0.005, rtol=0):
                    raise _out_of_range(law.span)
                self.factors += _Tables(table.scopes, chances / sums).factors(conditional=True)

    def add_potential(self, potential: Potential) -> None:
        for scopes, values in self.tabulate(potential.term, potential.plate):
            values = _sound(values, potential.span)
            if len(set(scopes)) == 1:
                scopes, values = scopes[:1], values.sum(axis=0, keepdims=True) * (len(scopes) // len(values))
            self.factors += _Tables(scopes, values).factors(logarithmic=True)

    def add_factor(self, factor: TableFactor) -> None:
        self.factors += _Tables(self._scopes(factor.columns), factor.table[None]).factors()

    def add_function(self, scope: tuple[int, ...], values: Floats) -> tuple[int, Floats]:
        """A helper variable for a table's value, and the values that its states stand for."""
        (number,), distinct = self._add_functions(_Tables([scope], values[None]))
        return number, distinct

    def _add_functions(self, table: _Tables) -> tuple[list[int], Floats]:
        distinct, codes = np.unique(table.values, return_inverse=True)
        _fits(table.values.size * len(distinct))
        self._function_entries += table.values.size * len(distinct)
        current_budget().require(self._function_entries, "the tables for this expression")
        certain = (codes.reshape(table.values.shape)[..., None] == np.arange(len(distinct))).astype(np.float64)
        numbers = [self._helper(len(distinct)) for _ in table.scopes]
        scopes = [(*scope, number) for scope, number in zip(table.scopes, numbers, strict=True)]
        self.factors += _Tables(scopes, certain).factors(conditional=True)
        return numbers, distinct

    def _helper(self, size: int) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def _add_noisy_max(self, scope: tuple[int, ...], noisy: NoisyMax) -> None:
        """One cause at a time (Heckerman and Breese, 1996), with a helper variable only when the table gets large."""
        *parents, child = scope
        count = len(noisy.leak)
        earliest = (np.minimum.outer(np.arange(count), np.arange(count))[..., None] == np.arange(count)).astype(float)
        given: list[int] = []
        table = noisy.leak
        for parent, effect in zip(parents, noisy.effects, strict=True):
            if len(given) > 1 and table.size * len(effect) > self.comfortable / 4:
                so_far = self._helper(count)
                self.factors += _Tables([(*given, so_far)], table[None]).factors(conditional=True)
                given, table = [so_far], np.eye(count)
            given.append(parent)
            _fits(table.size * len(effect))
            table = np.einsum("...a,pac->...pc", table, np.einsum("pb,abc->pac", effect, earliest))
        self.factors += _Tables([(*given, child)], table[None]).factors(conditional=True)

    def _add_noisy_or(self, law: Law) -> bool:
        """As a noisy-max whose earlier state is true."""
        if getattr(law.distribution, "inner", law.distribution).name != "NoisyOr":
            return False
        from bayesrun.algebra.arrays import element, known
        from bayesrun.distributions.counts import NoisyOr

        for row in range(law.plate.size):
            single = law.restrict(np.array([row]))
            noisy = getattr(single.distribution, "inner", single.distribution)
            assert isinstance(noisy, NoisyOr)
            strengths, leak = known(noisy.array("strengths")), known(noisy.array("leak"))
            if strengths is None or leak is None:
                raise Declined(f"the strengths of `{law.name}` are not constant")
            scope: list[int] = []
            effects = []
            for at, strength in enumerate(strengths):
                causes, present = self.table_of(element(noisy.array("causes"), at))
                if len(causes) != 1:
                    number, present = self.add_function(causes, present)
                    causes = (number,)
                scope += causes
                effects.append(np.stack([strength * present, 1 - strength * present], axis=1))
            child = self.numbers[single.variable, int(single.positions[0])] if single.variable else -1
            self._add_noisy_max((*scope, child), NoisyMax(tuple(effects), np.array([leak, 1 - leak])))
            given, table = self.factors.pop()[:2]
            table = table[..., 1 - getattr(single.distribution, "values", np.arange(2)).astype(np.intp)]
            seen = known(single.value)
            self.factors.append(
                Factor(given, table, True) if seen is None else Factor(given[:-1], table[..., int(seen)])
            )
        return True

    def table_of(self, expr: Expr) -> Table:
        """An expression with no axes as a table over some variables, which may be new helpers."""
        if (known := _tabulated.get(expr)) and all(map(self.numbers.__contains__, known[0])):
            return Table(tuple(map(self.numbers.__getitem__, known[0])), known[1])
        (tables,) = self.tabulate(expr, Axis(1))
        ((scope, values),) = tables.rows()
        if max(scope, default=0) < len(self.elements) and values.size <= _COMFORTABLE:
            _tabulated[expr] = [self.elements[number] for number in scope], values
        return Table(scope, values)

    def tabulate(self, expr: Expr, plate: Axis, child: Expr | None = None) -> list[_Tables]:
        """Each read becomes a constant along an axis of its own, and constant folding does the rest.

        The `child`, a read of one element for each row, gets the last axis.
        """
        from bayesrun.backends.factor_graph.tabulation import Unrolling, uniform_parts

        tables = []
        for rows, own, part in uniform_parts(Unrolling()(expr), plate):
            last = (
                None if child is None else substitute(child, {plate: own if own is plate else Constant(rows, (own,))})
            )
            tables.append(_Folding(self, own, last).table(part))
        return tables


class _Folding:
    """Tabulates one expression. `slots` has, for each new axis, the variable that it stands for in each row."""

    def __init__(self, grounding: Grounding, plate: Axis, child: Expr | None) -> None:
        self.grounding, self.plate = grounding, plate
        self.slots: dict[Axis, list[int]] = {}
        self._reads: dict[tuple[int, ...], Constant] = {}
        self._child = () if child is None else self._read(child).axes

    def table(self, expr: Expr) -> _Tables:
        return self._table(transform(expr, self._leaf, self._combine), self._child)

    def _leaf(self, node: Expr) -> Expr | None:
        if isinstance(node, Take) and isinstance(node.source, RandomVariable):
            return self._read(node)
        return None if node.sources else node

    def _read(self, node: Expr) -> Constant:
        assert isinstance(node, Take) and isinstance(node.source, RandomVariable)
        assert isinstance(node.position, Constant)
        variable, positions = node.source, np.broadcast_to(node.position.positions, self.plate.size).tolist()
        found = [self.grounding.numbers.get((variable, position)) for position in positions]
        if None in found:
            raise Declined(f"an index into `{variable.name}` can reach elements that are not random")
        if (numbers := tuple(number or 0 for number in found)) not in self._reads:
            self._reads[numbers] = self._slot(list(numbers), variable.lowest + np.arange(float(len(variable.outcomes))))
        return self._reads[numbers]

    def _slot(self, numbers: list[int], values: Floats) -> Constant:
        axis = Axis(len(values))
        self.slots[axis] = numbers
        return Constant(values, (axis,))

    def _entries(self, parts: Sequence[Expr]) -> int:
        return math.prod(shape_of({axis for part in parts for axis in part.axes if axis in self.slots}))

    def _combine(self, node: Expr, children: list[Expr]) -> Expr:
        for at in sorted(range(len(children)), key=lambda at: -self._entries([children[at]])):
            if self._entries(children) > self.grounding.comfortable:
                children[at] = self._shrunk(children[at])
        _fits(math.prod(shape_of({axis for child in children for axis in child.axes})))
        return rebuild(node, children)

    def _shrunk(self, part: Expr) -> Expr:
        """A table with few distinct values becomes a helper variable."""
        assert isinstance(part, Constant)
        plain = all(axis is self.plate or (axis in self.slots and axis not in self._child) for axis in part.axes)
        if not plain or 2 * len(np.unique(part.values)) > self._entries([part]):
            return part
        return self._slot(*self.grounding._add_functions(self._table(part, ())))

    def _table(self, folded: Expr, last: tuple[Axis, ...]) -> _Tables:
        assert isinstance(folded, Constant)
        slots = (*(axis for axis in folded.axes if axis in self.slots and axis not in last), *last)
        values = align(folded.values, folded.axes, (self.plate, *slots))
        scopes: list[tuple[int, ...]] = (
            list(zip(*(self.slots[axis] for axis in slots), strict=True)) if slots else [()] * self.plate.size
        )
        return _Tables(scopes, np.broadcast_to(values, (len(values), *shape_of(slots))))


def _fits(entries: int) -> None:
    if entries > _LARGEST:
        raise Declined(f"it needs a table of {entries:.3g} entries")


def _out_of_range(span: Span | None) -> ModelError:
    hint = "check that probabilities stay between 0 and 1, and indices within their arrays"
    return ModelError("for some states of its parents, an argument of this distribution is out of range", span, hint)


def _sound(logs: Floats, span: Span | None) -> Floats:
    if not (logs < np.inf).all():
        raise _out_of_range(span)
    return logs
