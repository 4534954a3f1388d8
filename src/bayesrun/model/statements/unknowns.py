"""Lower the `prior`, `node` and `table` statements that define one random variable."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from bayesrun.algebra.arrays import unravel
from bayesrun.algebra.build import ONE, row_major, take
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Positions, Take, shape_of
from bayesrun.algebra.rewrite import substitute
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.joint import Joint
from bayesrun.distributions.wrappers import Ordered
from bayesrun.errors import BayesError, ModelError, Span, located, try_each
from bayesrun.model.declarations import Definition
from bayesrun.model.expressions.indexing import label_texts
from bayesrun.model.expressions.labels import number_text
from bayesrun.model.expressions.scope import Scope, Unsettled
from bayesrun.model.expressions.values import BOOL, Value, from_variable, in_order_of, shape_text
from bayesrun.model.expressions.written import distinct_labels
from bayesrun.model.laws import Law
from bayesrun.model.networks import Column, TableLaw
from bayesrun.model.ranges import range_of, range_of_support
from bayesrun.model.statements.distributions import Lowered, Lowering
from bayesrun.model.statements.regions import Layout, Region, region_of, unbound
from bayesrun.model.statements.tables import lower_table
from bayesrun.model.variables import Labels, RandomVariable, Range, Role
from bayesrun.syntax import nodes as ast


def flat_law(name: str, axes: Sequence[Axis], value: Array, distribution: Distribution, span: Span | None) -> Law:
    """A law with one row for each combination of `axes`."""
    plate, indices = unravel(axes)
    law = Law(name, plate, value, distribution, span)
    return law.map(lambda expr: substitute(expr, indices)) if indices else law


def widen(variable: RandomVariable, distribution: Distribution) -> None:
    if variable.states is None:
        variable.range = range_of_support(distribution).union(variable.range)


class Unknown:
    """A variable's `value` comes first and its `laws` later, since they may refer to it.

    Its shape is that of its indices and then of one draw, from the first distribution that can be lowered without it.
    A predictive variable takes its rows from `like` where its arguments give it none.
    """

    def __init__(
        self,
        name: str,
        definitions: Sequence[Definition],
        scope: Scope,
        tables: Sequence[ast.Table],
        notes: list[str],
        role: Role | None = None,
        fixed: tuple[Labels, ...] | None = None,
        like: Value | None = None,
    ) -> None:
        self.name, self._scope, self._tables, self._notes = name, scope, tables, notes
        self._statements = [statement for statement, _ in definitions]
        self.targets = [target for _, target in definitions]
        self._predictive = role == "predictive"
        self._lowered: dict[int, Lowered] = {}
        self._laws: list[Law] | None = None
        self.layout = Layout(name, [region_of(scope, target) for target in self.targets], fixed)
        self._states = self._declared_states()
        self._trailing = self._shape_of_one()
        if like is not None and len(like.dims) > len(self._trailing):
            self._trailing = like.labels
        random = [not isinstance(statement, ast.Let) for statement in self._statements]
        first = random.index(True)
        role = role or ("prior" if isinstance(self._statements[first], ast.Prior) else "node")
        domain = (*self.layout.domain, *self._trailing)
        self.variable = RandomVariable(name, domain, self._states, role, self.targets[first].span)
        scope.names.budget.require(self.variable.size, f"`{name}`")
        for lowered in self._lowered.values():
            widen(self.variable, lowered.distribution)
        self.value = self._assemble()
        # The variable's elements that are random, or None if all are
        self.existing: Positions | None = None
        owned = None if self.layout.complete and all(random) else np.array([*random, False])[self.layout.owner]
        if owned is not None and not owned.all():
            self.existing = np.flatnonzero(np.repeat(owned, self.variable.size // len(owned)))

    @cached_property
    def is_plain(self) -> bool:
        """Whether its name stands for just the elements of its variable, all of them and as they are."""
        return self.existing is None and isinstance(self.value.expr, Take) and self.value.states == self.variable.states

    @property
    def categories(self) -> tuple[str, ...] | None:
        """The labels of the values 1, 2, ..., where the probabilities of a Categorical have any."""
        for lowered in self._lowered.values():
            if lowered.distribution.name == "Categorical" and isinstance(lowered.labels, tuple):
                return label_texts(lowered.labels)
        return None

    def _declared_states(self) -> tuple[str, ...] | None:
        found = None
        for statement in self._statements:
            if isinstance(statement, ast.Nodes) and statement.states is not None:
                with located(statement.states.span):
                    states = _lower_states(self._scope, statement.states)
                    if found not in (None, states):
                        raise ModelError(
                            f"`{self.name}` was given other states before", hint="all its elements share one list"
                        )
                found = states
        return found

    def _shape_of_one(self) -> tuple[Labels, ...]:
        for at, statement in enumerate(self._statements):
            if isinstance(statement, ast.Prior | ast.Nodes) and statement.distribution is not None:
                with suppress(Unsettled):
                    lowered = self._distribution(at)
                    return lowered.rows.labels if isinstance(lowered.distribution, Ordered) else lowered.domain
        for table in self._tables if self._states is None else ():
            with suppress(Unsettled):
                found = lower_table(region_of(self._scope, table.target), table, None, [])
                assert isinstance(found, Lowered)
                self._lowered[-1] = found
                return found.domain
        return ()

    def _assemble(self) -> Value:
        whole = from_variable(self.variable)
        if not any(isinstance(statement, ast.Let) for statement in self._statements):
            return (
                whole
                if self.layout.complete
                else whole._replace(mask=self.layout.mask(whole.dims[: len(self.layout.shape)]))
            )
        pieces = []
        for at, (statement, region) in enumerate(zip(self._statements, self.layout.regions, strict=True)):
            if isinstance(statement, ast.Let):
                try:
                    pieces.append(region.scope.value(statement.value, self._states or ()))
                except Unsettled:
                    message = f"`{self.name}` is partly random, so `let` cannot define it in terms of itself"
                    raise ModelError(message, region.span, "give the random part a name of its own") from None
            else:
                read = self._elements(self.layout.places[at])
                pieces.append(Value(read.expr, read.dims, self._trailing, self._states))
        return self.layout.assemble(pieces)

    def _elements(self, place: Expr) -> Array:
        dims = tuple(Axis(len(labels)) for labels in self._trailing)
        return Array(take(self.variable, row_major(dims, place)), dims)

    def _distribution(self, at: int) -> Lowered:
        if at not in self._lowered:
            statement, region = self._statements[at], self.layout.regions[at]
            assert isinstance(statement, ast.Prior | ast.Nodes) and statement.distribution is not None
            node = statement.distribution
            ordered = isinstance(node, ast.Call) and node.function == "Ordered" and region.axes
            lowering = Lowering(not self._predictive, region.axes[-1] if ordered else None)
            distribution = lowering.lower(region.scope, node, self._states)
            with located(node.span):
                distribution = self._component(at, distribution, lowering.rows.dims)
                if self._states is None and not self._predictive:
                    lowering.require_numbered(distribution, f"make them its states: `node {self.name}: {{...}} ~ ...`")
                if lowering.rows.dims and region.indices and region.indices[-1] is not None and not self._predictive:
                    raise ModelError(
                        f"each element of `{self.name}` is a single draw, "
                        f"and the arguments here are {shape_text(lowering.rows.shape)}",
                        hint="index them too, as in `mean[j]`; or end the left side in `*` for an array of draws",
                    )
            self._lowered[at] = lowering.result(distribution)
        return self._lowered[at]

    def _component(self, at: int, distribution: Distribution, rows: tuple[Axis, ...]) -> Distribution:
        """This variable's part of a joint prior: the second on its own, the first given the second."""
        statement, name = self._statements[at], distribution.name
        pair = statement.targets if isinstance(statement, ast.Prior) and statement.joint else ()
        if not isinstance(distribution, Joint):
            if pair:
                raise ModelError(f"{name} is not a joint distribution", hint="remove the brackets from the left side")
            return distribution
        if rows:
            raise ModelError(f"the arguments of {name} are arrays here", hint="index both variables, and the arguments")
        if len(pair) != 2:
            raise ModelError(
                f"{name} is the distribution of a pair", hint=f"write `prior (mean, spread) ~ {name}(...)`"
            )
        values = [Array(ONE, tuple(map(Axis, shape))) for shape in distribution.shapes]
        if self.targets[at].span == pair[1].span:
            return distribution.split(values)[1]
        return distribution.split([values[0], self.layout.regions[at].scope.number(unbound(pair[1])).array])[0]

    def laws(self) -> list[Law]:
        if self._laws is None:
            drawn = [
                at for at, s in enumerate(self._statements) if isinstance(s, ast.Prior | ast.Nodes) and s.distribution
            ]
            if self.variable.range is None and self.existing is not None:
                self._find_range(drawn)
            before, laws = self.variable.range, self._lower_laws(drawn)
            if before and before.whole and before != self.variable.range and any(map(_feeds_itself, laws)):
                self._lowered.clear()  # Its indices were checked against only the values of its first elements.
                laws = self._lower_laws(drawn)
            self._laws = laws
        return self._laws

    def _lower_laws(self, drawn: Sequence[int]) -> list[Law]:
        parts: list[int | ast.Table] = [*drawn, *self._tables]
        laws = try_each(lambda own: self._declared_law(own) if isinstance(own, int) else self._table_law(own), parts)
        return [law for law in laws if law.plate.size]

    def _find_range(self, drawn: Sequence[int]) -> None:
        """The steps of a chain from a known start may need its range, for an index. The first step can give it."""
        with suppress(BayesError):
            try_each(self._distribution, drawn)
            return
        self.variable.range = Range(math.inf, -math.inf, True)
        self.variable.range = range_of(self.value.expr)
        try:
            steps = [lowered.distribution for lowered in try_each(self._distribution, drawn)]
        finally:
            self.variable.range = None
            self._lowered.clear()
        if not any(step.support.lower.sources or step.support.upper.sources for step in steps):
            for step in steps:
                widen(self.variable, step)

    def _declared_law(self, at: int) -> Law:
        region, span = self.layout.regions[at], self._statements[at].span
        return self._law(region, self._elements(self.layout.places[at]), self._distribution(at), span)

    def _table_law(self, table: ast.Table) -> Law:
        region = region_of(self._scope, table.target)
        left = unbound(table.target)
        with located(left.span):
            indices = left.indices if isinstance(left, ast.Index) else ()
            target = region.scope.subscripted(self.value, indices, self.name) if indices else self.value
        read = target.expr
        if not isinstance(read, Take) or not isinstance(read.position, Constant):
            raise ModelError(
                f"`{table.target.span.text}` is not a node", region.span, "a table is for what `node` declares"
            )
        if target.shape != tuple(map(len, self._trailing)):
            hint = f"bind its indices, as in `table {self.name}[i in 1..n]`"
            raise ModelError(f"`{table.target.span.text}` is {shape_text(target.shape)}", region.span, hint)
        found = lower_table(region, table, self._states, self._notes)
        if isinstance(found, Lowered):
            return self._law(region, target.array, found, table.span)
        return TableLaw(Column(self.variable, region.positions(read.position)), *found, table.span)

    def _law(self, region: Region, value: Array, lowered: Lowered, span: Span) -> Law:
        distribution, axes, dims = lowered.distribution, region.axes, value.dims
        if dims and shape_of(dims) == tuple(map(len, lowered.domain)):
            value = in_order_of(lowered.domain, Value(value.expr, dims, self._trailing)).array
        if isinstance(distribution, Ordered):
            axes, dims = axes[:-1], (*dims, axes[-1])
        own = len(dims) - len(distribution.shape)
        rows = dims[:own] if self._predictive and not lowered.rows.dims else lowered.rows.dims
        if shape_of(dims) != (*shape_of(rows), *distribution.shape):
            drawn = shape_text(distribution.shape)
            message = f"an element of `{self.name}` is {shape_text(value.shape)}, and a draw here is {drawn}"
            raise ModelError(message, span, "every element of an array has the same shape")
        widen(self.variable, distribution)
        event = tuple(map(Axis, distribution.shape))
        value = Array(substitute(value.expr, dict(zip(dims, (*rows, *event), strict=True))), event)
        return flat_law(self.name, (*axes, *rows), value, distribution, span)


def _feeds_itself(law: Law) -> bool:
    own = (read.positions for read in law.reads() if read.source is law.variable)
    return any(positions is not None and np.isin(positions, law.positions).any() for positions in own)


def _lower_states(scope: Scope, node: ast.States | ast.Expression) -> tuple[str, ...]:
    if isinstance(node, ast.States):
        states = distinct_labels(node.labels)
    elif isinstance(node, ast.Name) and node.name == "bool":
        states = BOOL
    else:
        value = scope.value(node)
        scope.names.budget.require(30 * math.prod(value.shape), "these states")
        listed = value.known()
        if (
            listed is None
            or listed.ndim != 1
            or not math.isfinite(listed.sum())
            or len(np.unique(listed)) < len(listed)
        ):
            raise ModelError(
                "states must be distinct constants", hint="write `{a, b, c}`, `bool` or a range such as `1..6`"
            )
        states = tuple(value.states[int(code)] if value.states else number_text(code) for code in listed.tolist())
    if not states:
        raise ModelError("a node needs at least one state", hint="list them, as in `{no, yes}`")
    return states
