"""New observations: a likelihood's distribution lowered again as a variable, perhaps over other data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import numpy as np

from bayesrun.algebra.build import ONE, where
from bayesrun.algebra.graph import Axis, Constant, Expr
from bayesrun.errors import ModelError, listing
from bayesrun.model.declarations import Declarations, Definition
from bayesrun.model.expressions.indexing import label_texts
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.expressions.values import Record, Thing, Value, as_value, from_numbers
from bayesrun.model.inputs import NetworkNode
from bayesrun.model.laws import Law
from bayesrun.model.statements.mentions import dependents, mentions
from bayesrun.model.statements.namespace import Namespace
from bayesrun.model.statements.new_rows import NewRows
from bayesrun.model.statements.regions import Layout, Region, base_of, binds, region_of
from bayesrun.model.statements.unknowns import Unknown
from bayesrun.syntax import nodes as ast


class Prediction(Namespace):
    """The model's names with some data replaced. What does not depend on those stays as it was fitted.

    A `prior` keeps its fitted elements and draws any for new labels afresh. So does a `node` for each level of the
    data. Any other node that depends on more than summaries of the data is drawn afresh. `grown` has the variables
    that earlier predictions of a query gave new labels, so that a label is one group throughout.
    """

    def __init__(
        self, fitted: Namespace, replaced: Mapping[str, Thing], response: str, grown: dict[str, Value]
    ) -> None:
        super().__init__(fitted.declarations, {}, fitted.budget)
        self.fitted, self._replaced, self._response, self._grown = fitted, replaced, response, grown
        self.rows: set[Axis] = set()
        self._extended: list[tuple[Unknown, np.ndarray]] = []
        uses = _uses(fitted.declarations) if replaced else {}
        self._changed = dependents(set(replaced), uses)
        self._arrays = {name for name, thing in replaced.items() if not isinstance(thing, Value) or thing.dims}
        self._changed_by_rows = dependents(self._arrays, uses)
        observed = tuple(base_of(statement.observed) for statement in fitted.declarations.likelihoods[response])
        self._outcomes = _sources(mentions(observed), uses)

    @cached_property
    def _reads(self) -> dict[str, set[str]]:
        """What each name uses other than through a summary."""
        return _uses(self.declarations, _is_summary)

    @cached_property
    def _redrawn(self) -> set[str]:
        """The names that depend on the new data other than through a summary, or a variable that keeps its fit."""
        reads = dict(self._reads)
        by_value = dependents(set(self._replaced), reads)
        for name, unknown in self.fitted.unknowns.items():
            indices = _indices(unknown)
            is_grouped = mentions(indices) & self._changed and not mentions(indices, _is_summary) & by_value
            if is_grouped or unknown.variable.role == "prior":
                reads.pop(name, None)
        return dependents(set(self._replaced), reads)

    def _check_kept_by_row(self, fitted: Unknown, regions: list[Region]) -> None:
        """A prior with an element for each row is kept by position, which takes the new rows for the same units."""
        by_rows = dependents(self._arrays, self._reads)
        if mentions(_indices(fitted), _is_summary) & by_rows:
            hint = "if the new rows are other units, declare it with `node`, which is drawn afresh"
            if sum(region.size for region in regions) < sum(region.size for region in fitted.layout.regions):
                raise ModelError(f"`{fitted.name}` was fitted for each row, and there are fewer new ones", hint=hint)
            self.notes.append(f"`{fitted.name}` keeps its fitted elements, row for row; {hint}")

    def laws(self) -> list[Law]:
        done: dict[str, list[Law]] = {}
        while waiting := [name for name in self.unknowns if name not in done]:
            done[waiting[0]] = self.unknowns[waiting[0]].laws()
        new_labels = (law for unknown, unseen in self._extended for law in _laws_of_unseen(unknown, unseen))
        return [*new_labels, *(law for laws in done.values() for law in laws)]

    def resolve(self, name: str) -> Thing:
        if name in self._replaced:
            return self._as_new_rows(name, self._replaced[name])
        return super().resolve(name) if name in self._changed else self.fitted.resolve(name)

    def observed(self, name: str, thing: Thing) -> Thing:
        return thing

    def scope(self) -> Scope:
        return NewRows(self)

    def rests_on_rows(self, node: ast.Expression) -> bool:
        """Whether an expression depends on replaced data that are more than single numbers."""
        return not self._changed_by_rows.isdisjoint(mentions(node))

    def _as_new_rows(self, name: str, thing: Thing) -> Thing:
        if isinstance(thing, Record):
            added = _fields_among(self._changed, name)
            given = {field.casefold() for field in (*thing.fields, *added)}
            absent = [field for field in _fields_among(self._outcomes, name) if field.casefold() not in given]

            def get(field: str) -> Thing:
                key = f"{name}.{field}"
                if field in absent:
                    return self._as_new_rows(key, from_numbers(np.full(_row_count(thing), np.nan)))
                return self._as_new_rows(key, self.resolve(key) if field in added else thing.get(field))

            return thing._replace(fields=tuple(dict.fromkeys((*thing.fields, *added, *absent))), get=get)
        if isinstance(thing, Value):
            self.rows.update(thing.dims[:1])
        return thing

    def random(self, name: str, definitions: list[Definition]) -> Value:
        self.fitted.resolve(name)  # raises the fault, if it has one
        if name in self._redrawn:
            self.notes.append(f"`{name}` is drawn afresh for the new data, and does not go on from its fitted values")
            return super().random(name, definitions)
        self._open[name] = None
        fitted, scope = self.fitted.unknowns[name], self.scope()
        regions, domain = [region_of(scope, target) for _, target in definitions], fitted.layout.domain
        self._check_kept_by_row(fitted, regions)
        if Layout(name, regions, domain).domain == domain:
            return fitted.value
        before = self._grown.get(name, fitted.value)
        domain = before.labels[: len(domain)]
        after = Unknown(name, definitions, scope, self.declarations.tables.get(name, ()), [], fixed=domain)
        value, seen = after.value, ONE
        indices: dict[Axis, Expr | Axis] = dict(zip(before.dims, value.dims, strict=True))
        for old, labels, dim, own in zip(domain, value.labels, value.dims, before.dims, strict=False):
            position = {label: at for at, label in enumerate(old)}
            places = np.array([position.get(label, -1) for label in labels])
            indices[own], seen = Constant(np.maximum(places, 0), (dim,)), seen & Constant(places >= 0, (dim,))
            if unseen := [f"`{text}`" for text, place in zip(label_texts(labels), places, strict=True) if place < 0]:
                self.notes.append(f"`{name}` was not fitted for {listing(unseen, 'or', 5)}, so there it has its prior")
        self._extended.append((after, np.ravel(np.asarray(Value(~seen, value.dims).known()))))
        self.rows.add(value.dims[0])
        kept = before.moved(indices, value.dims, value.labels)
        self._grown[name] = value._replace(expr=where(seen, kept.expr, value.expr), mask=ONE)
        return self._grown[name]

    def predict(self, each_row: bool) -> Value:
        """One draw if all of the likelihood's rows share a distribution and not `each_row`; else one for each."""
        name = self._response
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
        """A replaced object need not be a table, and then it says nothing of how many rows there are."""
        base = base_of(observed)
        if isinstance(base, ast.Field) and isinstance(base.base, ast.Name):
            record = self._replaced.get(base.base.name)
            if isinstance(record, Record):
                return None if record.table is None else from_numbers(np.ones(len(record.table)))
        return as_value(self.scope().lower(observed))


def _uses(declarations: Declarations, skip: Callable[[ast.Call], bool] | None = None) -> dict[str, set[str]]:
    return {
        name: mentions((*definitions, *declarations.tables.get(name, ())), skip)
        for name, definitions in declarations.names.items()
        if not isinstance(definitions, NetworkNode)
    }


def _indices(unknown: Unknown) -> tuple[object, ...]:
    return tuple(target.indices for target in unknown.targets if isinstance(target, ast.Index))


def _is_summary(call: ast.Call) -> bool:
    """Of a whole column, so that it keeps its fitted value."""
    whole = not call.named and len(call.arguments) == 1 and isinstance(call.arguments[0], ast.Name | ast.Field)
    return whole and call.function in ("levels", "mean", "sd", "var", "min", "max")


def _sources(names: set[str], uses: Mapping[str, set[str]]) -> set[str]:
    while more := set().union(*(uses.get(name, ()) for name in names)) - names:
        names = names | more
    return names


def _fields_among(keys: set[str], table: str) -> list[str]:
    return sorted(key.removeprefix(f"{table}.") for key in keys if key.startswith(f"{table}."))


def _row_count(record: Record) -> int:
    if record.table is not None:
        return len(record.table)
    lengths = {value.shape[0] for value in map(as_value, map(record.get, record.fields)) if value and value.dims}
    if len(lengths) != 1:
        raise ModelError(
            f"it is unclear how many rows the new `{record.name}` has", hint="give it columns of one length"
        )
    return lengths.pop()


def _laws_of_unseen(unknown: Unknown, unseen: np.ndarray) -> Iterator[Law]:
    for law in unknown.laws():
        new = unseen[law.positions].reshape(law.plate.size, -1)
        if (new.any(axis=1) != new.all(axis=1)).any():
            message = f"`{unknown.name}` is drawn as a whole, so it cannot be given a new label"
            raise ModelError(message, law.span, "declare it element by element")
        if new.any():
            yield law.restrict(np.flatnonzero(new[:, 0]))
