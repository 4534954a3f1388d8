"""Resolve each declared name to its value, on demand, so that statements may come in any order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from bayesrun.algebra.build import flat_position, lookup, take
from bayesrun.errors import BayesError, DataError, LimitError, ModelError, Span, located
from bayesrun.limits import Budget
from bayesrun.model.declarations import Declarations, Definition
from bayesrun.model.expressions.scope import Scope, Unsettled
from bayesrun.model.expressions.values import Record, Thing, Value, as_value, from_cells, from_variable, shape_text
from bayesrun.model.inputs import Cells, DataTable, DataValue, NetworkNode
from bayesrun.model.statements.data import lower_summary, with_unknown_gaps
from bayesrun.model.statements.recursion import Recursion
from bayesrun.model.statements.regions import Layout, region_of
from bayesrun.model.variables import RandomVariable
from bayesrun.syntax import nodes as ast

if TYPE_CHECKING:
    from bayesrun.model.statements.unknowns import Unknown


def too_long_a_chain(span: Span | None) -> LimitError:
    hint = "declare each name before its use, or write the chain as an array"
    return LimitError("this depends on too long a chain of later declarations", span, hint)


class Namespace:
    """`supplied` replaces the values of `data` statements."""

    def __init__(
        self, declarations: Declarations, supplied: Mapping[str, DataValue | ast.Expression], budget: Budget
    ) -> None:
        self.declarations, self.supplied, self.budget = declarations, supplied, budget
        self.variables: dict[str, RandomVariable] = {
            node.name: RandomVariable(node.name, (), node.states, "node", node.span)
            for network in declarations.networks
            for node in network.nodes
            if node.kind != "utility"
        }
        self.unknowns: dict[str, Unknown] = {}
        self.columns: dict[str, tuple[Value, DataTable | None]] = {}
        self.filled: dict[ast.Expression, Value] = {}  # a likelihood's left side, with unknowns for its gaps
        self.notes: list[str] = []
        self._resolved: dict[str, Thing | BayesError] = {}
        # The names being resolved, outermost first: an array with its pieces so far, or None for a random variable.
        self._open: dict[str, tuple[Layout | None, list[Value]] | None] = {}
        self._recursion = Recursion()

    def __contains__(self, name: str) -> bool:
        return name in self.declarations.names

    def known_names(self) -> Iterable[str]:
        return self.declarations.names

    def scope(self) -> Scope:
        return Scope(self)

    def resolve(self, name: str) -> Thing:
        thing = self._resolved.get(name)
        if thing is None:
            if name in self._open:
                return self._reenter(name)
            try:
                thing = self._resolved[name] = self.observed(name, self.define(name))
            except BayesError as error:
                thing = self._resolved[name] = error
            except RecursionError:  # Kept as a fault, or each name on the way would walk the whole chain again.
                thing = self._resolved[name] = too_long_a_chain(None)
            finally:
                self._open.pop(name, None)
            if name in self.unknowns and isinstance(thing, Value):
                self._settle(self.unknowns[name])
        if isinstance(thing, BayesError):
            raise thing
        return thing

    def define(self, name: str) -> Thing:
        definitions = self.declarations.names[name]
        if isinstance(definitions, NetworkNode):
            if definitions.kind != "utility":
                return from_variable(self.variables[name])
            table = np.asarray(definitions.table)
            states = [take(self.variables[parent], 0) for parent in definitions.parents]
            return Value(lookup(table, flat_position(states, table.shape[:-1])))
        self._open[name] = None, []
        statement, target = definitions[0]
        with located(target.span):
            if isinstance(statement, ast.Data):
                return self._data(name, statement)
            if all(isinstance(statement, ast.Let) for statement, _ in definitions):
                return self._let(name, definitions)
            return self.random(name, definitions)

    def observed(self, name: str, thing: Thing) -> Thing:
        """Where a likelihood is on the name, its gaps are unknowns."""
        likelihoods = self.declarations.likelihoods.get(name)
        value = as_value(thing) if likelihoods else None
        return with_unknown_gaps(name, value, likelihoods[0].span) if likelihoods and value else thing

    def random(self, name: str, definitions: list[Definition]) -> Value:
        from bayesrun.model.statements.unknowns import Unknown

        self._open[name] = None
        unknown = Unknown(name, definitions, self.scope(), self.declarations.tables.get(name, []), self.notes)
        self.unknowns[name], self.variables[name] = unknown, unknown.variable
        return unknown.value

    def _settle(self, unknown: Unknown) -> None:
        """Lower the laws that had to wait for their own variable, so that its range is known to those who use it."""
        self._open[unknown.name] = None
        with suppress(BayesError, Unsettled):
            unknown.laws()
        del self._open[unknown.name]

    def _data(self, name: str, statement: ast.Data) -> Thing:
        source = self.supplied.get(name, statement.value)
        if source is None:
            hint = f'pass `--data {name}=FILE` or `--set {name}=VALUE`, or from Python `data={{"{name}": ...}}`'
            raise DataError(f"`{name}` has no value", hint=hint)
        if isinstance(source, ast.String):
            with located(source.span, "correct the file"):
                return self.wrap(name, self.declarations.file(name, source.value))
        if isinstance(source, ast.Call) and source.function == "summary":
            return lower_summary(self.scope(), source)
        if not isinstance(source, ast.Expression):
            return self.wrap(name, source)
        thing = self.scope().lower(source)
        if isinstance(thing, Value):
            if thing.random:
                raise ModelError(
                    f"`{name}` is data, so it cannot depend on a random variable", source.span, "use `let`"
                )
            self.columns[name] = thing, None
        return thing

    def wrap(self, name: str, data: DataValue, table: DataTable | None = None) -> Thing:
        if isinstance(data, Cells):
            self.notes += [f"`{name}` is read as text, since {data.doubt}"] * bool(data.doubt)
            self.columns[name] = from_cells(data), table
            return self.columns[name][0]
        stored = tuple(data) if isinstance(data, dict) else data.columns
        added = [key[len(name) + 1 :] for key in self.declarations.names if key.startswith(f"{name}.")]
        table = None if isinstance(data, dict) else data
        self.notes += table.notes if table is not None else ()
        for column in set(added) & set(stored):
            raise ModelError(f"`{name}` already has a column `{column}`", hint="give the new column another name")

        def get(field: str) -> Thing:
            key = f"{name}.{field}"
            if field in added:
                return self._added_column(key, table)
            if key not in self._resolved:
                content = data[field] if isinstance(data, dict) else data.column(field)
                spelt = next((own for own in self.declarations.likelihoods if own.casefold() == key.casefold()), key)
                spelt = key if spelt.partition(".")[2] in stored else spelt
                self._resolved[key] = self.observed(spelt, self.wrap(key, content, table))
            return self.resolve(key)

        return Record(name, (*stored, *added), get, table)

    def _added_column(self, key: str, table: DataTable | None) -> Thing:
        column = self.resolve(key)
        if table is not None and not (isinstance(column, Value) and column.shape[:1] == (len(table),)):
            found = shape_text(column.shape) if isinstance(column, Value) else "not an array"
            raise ModelError(
                f"the column `{key}` is {found}, and the table has {len(table)} rows", hint="give a value for each row"
            )
        return column

    def _let(self, name: str, definitions: list[Definition]) -> Thing:
        bodies = [statement.value for statement, _ in definitions if isinstance(statement, ast.Let)]
        if not isinstance(definitions[0][1], ast.Index):
            return self.scope().lower(bodies[0])
        layout = Layout(name, [region_of(self.scope(), target) for _, target in definitions])
        pieces: dict[int, Value] = {}
        finished: list[Value] = []
        self._open[name] = layout, finished
        try:
            # Single elements first: they start a recursion, and so settle the shape of its elements.
            for at in sorted(range(len(bodies)), key=lambda at: bool(layout.regions[at].axes)):
                pieces[at] = layout.regions[at].scope.value(bodies[at])
                finished.append(pieces[at])
            values = [pieces[at] for at in range(len(bodies))]
            return self._tie(name, values) if name in self._recursion.members else layout.assemble(values)
        except (BayesError, Unsettled):
            self._forget_recursion()
            raise

    def _reenter(self, name: str) -> Value:
        """A name met while it is being resolved: a recursion, a variable that needs its own shape, or a cycle."""
        chain = list(self._open)[list(self._open).index(name) :]
        entry = self._open[name]
        if entry is None or any(self._open[link] is None for link in chain):
            raise Unsettled
        layout, finished = entry
        if layout is None:
            path = " -> ".join([*chain, name])
            raise ModelError(f"`{name}` is defined in terms of itself: {path}", hint="give the result a new name")
        self._recursion.join(layout, finished[0].labels if finished else ())
        return self._recursion.value(name)

    def _tie(self, name: str, values: list[Value]) -> Value:
        recursion = self._recursion
        recursion.define(name, values)
        if any(other in self._open for other in recursion.members if other != name):
            return recursion.value(name)
        source = recursion.close()
        self._forget_recursion()
        for member in recursion.members:
            self._resolved[member] = recursion.value(member, source)
        return recursion.value(name, source)

    def _forget_recursion(self) -> None:
        """Values lowered while the recurrence was open refer to it as an unknown, so they are lowered again."""
        if self._recursion.members:
            for name, thing in list(self._resolved.items()):
                if isinstance(thing, Value) and self._recursion.recurrence in thing.expr.sources:
                    del self._resolved[name]
            self._recursion = Recursion()
