"""New observations: a likelihood's distribution lowered again as a variable, perhaps over other data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from bayesrun.algebra.build import ONE, number, where
from bayesrun.algebra.graph import Axis, Constant, Expr
from bayesrun.errors import ModelError
from bayesrun.model.declarations import Definition
from bayesrun.model.expressions.functions import Function
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.expressions.values import Record, Thing, Value, as_value, numeric
from bayesrun.model.expressions.written import arguments
from bayesrun.model.inputs import NetworkNode
from bayesrun.model.laws import Law
from bayesrun.model.statements.namespace import Namespace
from bayesrun.model.statements.regions import base_of, binds, key_of
from bayesrun.model.statements.unknowns import Unknown
from bayesrun.syntax import nodes as ast


def mentions(node: object, outside: str = "") -> Iterator[str]:
    """Every name and column in a piece of syntax, `outside` the calls of one function."""
    pending = [node]
    for item in pending:
        if isinstance(item, ast.Name | ast.Field) and (key := key_of(item)):
            yield key
        if isinstance(item, ast.Node) and not (isinstance(item, ast.Call) and item.function == outside):
            pending += [value for field, value in vars(item).items() if field != "span"]
        elif isinstance(item, tuple):
            pending += item


def _dependents(names: set[str], uses: Mapping[str, set[str]]) -> set[str]:
    while more := {name for name, used in uses.items() if name not in names and used & names}:
        names = names | more
    return names


class _NewRows(Scope):
    """Summaries of the rows keep the values that they were fitted with. One that could mean either is refused."""

    names: Prediction

    def _as_fitted(self, node: ast.Expression) -> Value:
        fitted = Scope(self.names.fitted)
        fitted.bound, fitted.active, fitted.axes = self.bound, self.active, self.axes
        return fitted.value(node)

    def _is_rows(self, value: Value) -> bool:
        return bool(value.dims) and value.dims[0] in self.names.rows

    def apply(self, node: ast.Call, function: Function, values: dict[str, Value]) -> Value:
        x, axis = values.get("x"), values.get("axis")
        if not function.fitted or x is None or x.random or "y" in values:
            return super().apply(node, function, values)
        argument = arguments(node, function.parameters, function.required)["x"]
        down_rows = self._is_rows(x) and (axis is None or number(axis.expr) == 1)
        of_some_rows = axis is None and x.known() is not None and not isinstance(argument, ast.List)
        if not down_rows and not (of_some_rows and self.names.rests_on_rows(argument)):
            return super().apply(node, function, values)
        if node.function in ("sum", "prod"):
            raise _ambiguous(node)
        if node.function in ("standardize", "cut"):
            return function.compute(**values, basis=self._as_fitted(argument))
        return self._as_fitted(node)

    def combine(self, node: ast.Binary, left: Value, right: Value) -> Value:
        for side, own, other in ((node.left, left, right), (node.right, right, left)):
            single = None if own.dims else number(own.expr)
            if (
                single is not None
                and (other.dims or other.random or other.expr.axes)
                and self.names.rests_on_rows(side)
            ):
                before = number(numeric(self._as_fitted(side)).expr)
                if before is not None and before != single:
                    raise _ambiguous(side)
        return super().combine(node, left, right)


def _ambiguous(node: ast.Expression) -> ModelError:
    return ModelError(
        f"it is unclear whether `{node.span.text}` means the fitted rows or the new ones",
        node.span,
        "give the number as data of its own; `mean`, `sd`, `min` and `max` keep their fitted values",
    )


class Prediction(Namespace):
    """The model's names with some data replaced. What does not depend on those stays as it was fitted.

    A `prior` keeps its fitted elements and draws any for new labels afresh. A `node` is drawn afresh.
    """

    def __init__(self, fitted: Namespace, replaced: Mapping[str, Thing]) -> None:
        super().__init__(fitted.declarations, {}, fitted.budget)
        self.fitted, self._replaced = fitted, replaced
        self.rows: set[Axis] = set()
        self._new_labels: list[Law] = []
        uses = {
            name: set(
                mentions((*(statement for statement, _ in definitions), *fitted.declarations.tables.get(name, ())))
            )
            for name, definitions in (fitted.declarations.names.items() if replaced else ())
            if not isinstance(definitions, NetworkNode)
        }
        self._changed = _dependents(set(replaced), uses)
        arrays = {name for name, thing in replaced.items() if not isinstance(thing, Value) or thing.dims}
        self._changed_by_rows = _dependents(arrays, uses)

    def laws(self) -> list[Law]:
        done: dict[str, list[Law]] = {}
        while waiting := [name for name in self.unknowns if name not in done]:
            done[waiting[0]] = self.unknowns[waiting[0]].laws()
        return [*self._new_labels, *(law for laws in done.values() for law in laws)]

    def resolve(self, name: str) -> Thing:
        if name in self._replaced:
            return self._as_new_rows(name, self._replaced[name])
        return super().resolve(name) if name in self._changed else self.fitted.resolve(name)

    def observed(self, name: str, thing: Thing) -> Thing:
        return thing

    def scope(self) -> Scope:
        return _NewRows(self)

    def rests_on_rows(self, node: ast.Expression) -> bool:
        """Whether an expression depends on replaced data that are more than single numbers."""
        return not self._changed_by_rows.isdisjoint(mentions(node))

    def _as_new_rows(self, name: str, thing: Thing) -> Thing:
        if isinstance(thing, Record):
            added = [key.partition(".")[2] for key in self._changed if key.startswith(f"{name}.")]

            def get(field: str) -> Thing:
                key = f"{name}.{field}"
                return self._as_new_rows(key, self.resolve(key) if field in added else thing.get(field))

            return thing._replace(fields=tuple(dict.fromkeys((*thing.fields, *added))), get=get)
        if isinstance(thing, Value):
            self.rows.update(thing.dims[:1])
        return thing

    def random(self, name: str, definitions: list[Definition]) -> Value:
        self.fitted.resolve(name)  # raises the fault, if it has one
        before = self.fitted.unknowns[name]
        if before.variable.role != "prior":
            return super().random(name, definitions)
        self._open[name] = None
        after = Unknown(name, definitions, self.scope(), (), [], fixed=before.layout.domain)
        if after.layout.domain == before.layout.domain:
            return before.value
        value, seen = after.value, ONE
        indices: dict[Axis, Expr | Axis] = dict(zip(before.value.dims, value.dims, strict=True))
        for old, labels, dim, own in zip(
            before.layout.domain, value.labels, value.dims, before.value.dims, strict=False
        ):
            position = {label: at for at, label in enumerate(old)}
            places = np.array([position.get(label, -1) for label in labels])
            indices[own], seen = Constant(np.maximum(places, 0), (dim,)), seen & Constant(places >= 0, (dim,))
        unseen = Value(~seen, value.dims).known()
        assert unseen is not None
        for law in after.laws():
            new = unseen.ravel()[law.positions].reshape(law.plate.size, -1)
            if (new.any(axis=1) != new.all(axis=1)).any():
                raise ModelError(
                    f"`{name}` is drawn as a whole, so it cannot be given a new label",
                    law.span,
                    "declare it element by element",
                )
            self._new_labels += [law.restrict(np.flatnonzero(new[:, 0]))] if new.any() else []
        fitted = before.value.moved(indices, value.dims, value.labels)
        return value._replace(expr=where(seen, fitted.expr, value.expr), mask=ONE)

    def predict(self, name: str, each_row: bool) -> Value:
        """One draw if all of the likelihood's rows share a distribution and not `each_row`; else one for each."""
        statements = self.declarations.likelihoods[name]
        first = statements[0]
        shared = all(s.distribution == first.distribution and not self._varies(s) for s in statements) and not each_row
        definitions: list[Definition] = []
        for statement in statements[:1] if shared else statements:
            target: ast.Expression = ast.Name(statement.observed.span, name)
            if (
                isinstance(statement.observed, ast.Index)
                and not shared
                and (binds(statement.observed) or len(statements) > 1)
            ):
                target = ast.Index(target.span, target, statement.observed.indices)
            definitions.append((ast.Prior(statement.span, (target,), statement.distribution), target))
        rows = None
        if each_row and not isinstance(definitions[0][1], ast.Index):
            rows = self._shape_of_rows(first.observed)
        unknown = Unknown(f"predictive({name})", definitions, self.scope(), (), [], "predictive", like=rows)
        self.unknowns[unknown.name] = unknown
        unknown.laws()
        value, categories = unknown.value, unknown.categories
        return value if categories is None else value.holding(value.expr - 1, categories)

    def _varies(self, statement: ast.Likelihood) -> bool:
        indices = statement.observed.indices if isinstance(statement.observed, ast.Index) else ()
        return not {i.name for i in indices if isinstance(i, ast.Binder)}.isdisjoint(mentions(statement.distribution))

    def _shape_of_rows(self, observed: ast.Expression) -> Value | None:
        """New rows need not have the response, so a replaced table gives just their number."""
        base = base_of(observed)
        if isinstance(base, ast.Field) and isinstance(base.base, ast.Name):
            record = self._replaced.get(base.base.name)
            if isinstance(record, Record) and record.table is not None:
                return Value(ONE, (Axis(len(record.table)),), (range(1, len(record.table) + 1),))
            if record is not None:
                return None
        return as_value(self.scope().lower(observed))
