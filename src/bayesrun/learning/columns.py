"""The table that is learned from: its columns, its weights, and the nodes that they stand for."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping

import numpy as np

from bayesrun.errors import DataError, Span, listing, located
from bayesrun.formats.cells import MISSING_AMONG_NUMBERS
from bayesrun.model.declarations import Declarations, Definition
from bayesrun.model.expressions.labels import number_text
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.expressions.values import BOOL, Record, Value, from_cells, in_states, numeric
from bayesrun.model.inputs import Cells, NetworkNode
from bayesrun.native.kernels import Floats, Ints32
from bayesrun.queries.rows.each import match_names
from bayesrun.syntax import nodes as ast

_MOST_WHOLE_NUMBERS = 20
_ROW_NAMES = r"(?i)(.*[ _.])?id|index|row[ _.]?(names?)?|unnamed: 0"


class Spreadsheet:
    """`headings` leaves out the column of weights."""

    def __init__(self, record: Record, scope: Scope, weights: ast.Expression | None) -> None:
        assert record.table is not None
        self.record, self.table, self.name, self.weighted = record, record.table, record.table.name, weights is not None
        if not len(self.table):
            raise DataError(f"{self.name} has no rows to learn from", hint="give it one row for each case")
        self.weights = np.ones(len(self.table)) if weights is None else self._weights(scope, weights)
        apart = match_names(dict(zip(record.fields, record.fields, strict=True)), _fields(weights), self.name).values()
        self.headings = [heading for heading in record.fields if heading not in apart]

    def _weights(self, scope: Scope, node: ast.Expression) -> Floats:
        with located(node.span):
            weights, hint = scope.number(node).known(), "each says how many cases its row stands for"
            if weights is None or weights.shape != (len(self.table),):
                raise DataError(f"`weights` must be a number for each row of {self.name}", hint=hint)
            for row in np.flatnonzero(~((weights >= 0) & (weights < np.inf)))[:1].tolist():
                shown = "missing" if np.isnan(weights[row]) else number_text(weights[row])
                raise DataError(f"the weight of {self.table.place(row)} is {shown}", hint=hint)
            if not weights.any():
                raise DataError("every weight is zero", hint=hint)
            return weights

    def cells(self, heading: str) -> Cells:
        if heading in self.table.columns:  # through a copy, so that the table does not keep every column as floats
            return self.table.select(None, [heading]).column(heading)
        value = self.record.get(heading)
        if not isinstance(value, Value) or (numbers := value.known()) is None or numbers.ndim != 1:
            raise DataError(f"the column `{heading}` is not one constant for each row", hint="make it a plain `let`")
        return Cells(numbers, "number" if value.states is None else "text", value.states or ())

    def states(self, heading: str, states: tuple[str, ...]) -> Ints32:
        if heading in self.table.columns:
            return self.table.states(heading, states)
        value = from_cells(self.cells(heading))
        positions = value.holding(in_states(value, states, heading)).known()
        assert positions is not None
        return np.nan_to_num(positions, nan=-1).astype(np.int32)

    def numbers(self, heading: str) -> Floats:
        numbers = numeric(from_cells(self.cells(heading))).known()
        assert numbers is not None
        for row in np.flatnonzero(np.abs(numbers) > 1e150)[:1].tolist():
            message = (
                f"`{heading}` is {numbers[row]:g} in {self.table.place(row)}, which no Gaussian node can learn from"
            )
            raise DataError(message, hint="leave the cell empty, or rescale the column")
        return numbers

    def notes(self, gaps: Mapping[str, int]) -> Iterator[str]:
        """What may not be read as it was meant, given the number of gaps in each column that is used."""
        if counts := [f"{count:,} in `{heading}`" for heading, count in sorted(gaps.items()) if count]:
            yield f"cells that are empty or `NA` are gaps: {listing(counts)}"
        if (total := self.weights.sum()) < (rows := np.count_nonzero(self.weights)) / 2:
            yield f"the weights add up to {total:.4g}, so {rows:,} rows count as only that many cases"

    def names_rows(self, heading: str, cells: Cells, distinct: Floats) -> bool:
        if heading in self.table.unnamed or len(distinct) < len(cells.values):
            return heading in self.table.unnamed
        if cells.kind == "text" and cells.doubt is None and len(distinct) > _MOST_WHOLE_NUMBERS and not self.weighted:
            return True
        return bool(re.fullmatch(_ROW_NAMES, heading)) and not (distinct % 1).any()


def _fields(node: ast.Expression | None) -> list[str]:
    """The columns that are weights, or are scaled to make them."""
    if isinstance(node, ast.Binary):
        return _fields(node.left) + _fields(node.right)
    return [node.name] if isinstance(node, ast.Field) else []


def _distinct(cells: Cells) -> Floats:
    """The values of a column, or some of them if those show that it is continuous."""
    if cells.kind == "number":
        first = np.unique(cells.values[:100][np.isfinite(cells.values[:100])])
        return first if len(first) > 1 and (first % 1).any() else np.unique(cells.values[~np.isnan(cells.values)])
    return np.arange(float(len(cells.texts) if cells.kind == "text" else 2))


def _states(heading: str, cells: Cells, distinct: Floats) -> tuple[str, ...] | None:
    """None for a Gaussian node."""
    if cells.kind == "number":
        whole = len(distinct) <= _MOST_WHOLE_NUMBERS and np.isfinite(distinct).all() and not (distinct % 1).any()
        return cells.spellings or (tuple(map(number_text, distinct.tolist())) if whole or len(distinct) == 1 else None)
    if cells.doubt and len(distinct) > _MOST_WHOLE_NUMBERS:
        raise DataError(cells.doubt, hint=f"correct it, or declare the states: `node {heading}: {{...}}`")
    folded: dict[str, str] = {}
    for text in cells.texts:
        if (other := folded.setdefault(text.casefold(), text)) != text:
            raise DataError(
                f"`{other}` and `{text}` in column `{heading}` could be read two ways, as one state or as two",
                hint=f"declare the states that are meant: `node {heading}: {{...}}`",
            )
    return cells.texts if cells.kind == "text" else BOOL


def with_nodes(old: Declarations, source: Spreadsheet, add: bool, span: Span, notes: list[str]) -> Declarations:
    """A node with nothing said about it takes its states from its column. With `add`, other columns become nodes."""
    new = copy.copy(old)
    new.names, new.statements = dict(old.names), list(old.statements)
    nodes = {name: name for name in old.names if _is_node(old.names[name])}
    matched, skipped = match_names(nodes, source.headings, source.name), dict[str, list[str]]()
    for heading in source.headings:
        name = matched.get(heading, heading)
        bare = _bare(old, name)
        if bare is None and (heading in matched or not add or heading.partition("[")[0] in old.names):
            continue
        cells = source.cells(heading)
        distinct = _distinct(cells)
        if not len(distinct) or (bare is None and source.names_rows(heading, cells, distinct)):
            skipped.setdefault("names the rows" if len(distinct) else "is empty", []).append(heading)
            continue
        states = _states(heading, cells, distinct)
        if cells.doubt:
            notes.append(f"`{heading}` is read as text, since {cells.doubt}")
        elif len(cells.texts) > _MOST_WHOLE_NUMBERS:
            notes.append(f"`{heading}` is text such as `{cells.texts[0]}`, so it has {len(cells.texts):,} states")
        for state in (state for state in states or () if state.lower() in MISSING_AMONG_NUMBERS):
            notes.append(f"`{state}` in column `{heading}` is read as a state; leave a cell empty where it is unknown")
        labels = None if states is None else ast.States(span, tuple(ast.Label(span, state) for state in states))
        target = bare or ast.Name(span, name)
        statement = ast.Nodes(span, (target,), labels, None)
        new.names[name] = [(statement, target)]
        new.statements += [statement] * (bare is None)
    for reason, headings in skipped.items():
        notes.append(f"a column of {source.name} that {reason} is skipped: {listing(map('`{}`'.format, headings))}")
        source.headings = [heading for heading in source.headings if heading not in headings]
    return new


def _is_node(definitions: list[Definition] | NetworkNode) -> bool:
    return isinstance(definitions, NetworkNode) or isinstance(definitions[0][0], ast.Nodes)


def _bare(declarations: Declarations, name: str) -> ast.Name | None:
    """Where a node is declared, if nothing else is said about it."""
    match declarations.names.get(name):
        case [(ast.Nodes(states=None, distribution=None), ast.Name() as target)] if name not in declarations.tables:
            return target
    return None
