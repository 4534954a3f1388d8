"""`given each`: one question, answered for every row of a table of evidence."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from bayesrun.algebra.graph import Source
from bayesrun.algebra.operations import Floats
from bayesrun.errors import DataError, LimitError, listing
from bayesrun.model.expressions.labels import tidy
from bayesrun.model.expressions.values import Record, Value, from_cells, in_states, numeric
from bayesrun.model.inputs import DataTable
from bayesrun.model.model import Model
from bayesrun.queries.quantities import elements_read
from bayesrun.queries.question import Answered, Context, Question, Remake, Result, T, Uncertain


def match_names(exact: Mapping[str, T], columns: Sequence[str], what: str) -> dict[str, T]:
    """Columns match variables by name, or in another letter case where only one can be meant."""
    matched = {column: exact[column] for column in columns if column in exact}
    folded: dict[str, list[T]] = {}
    for name, place in exact.items() if len(matched) < len(columns) else ():
        folded.setdefault(_folded(name), []).append(place)
    for column in columns:
        if column not in matched and (found := folded.get(_folded(column))):
            rivals = [own for own, place in matched.items() if place == found[0]]
            if found[1:] or rivals:
                fault = "could be more than one variable" if found[1:] else f"and `{rivals[0]}` name the same variable"
                hint = "spell the heading exactly as the variable is"
                raise DataError(f"in {what}, the column `{column}` {fault}", hint=hint)
            matched[column] = found[0]
    return matched


def _folded(name: str) -> str:
    return tidy(name).casefold().replace(", ", ",")


def _asked(question: Question) -> Iterator[tuple[Source, int]]:
    """The elements that a question is about, or that the answers which it uses are."""
    for source, position in elements_read(target.expr for target in question.targets):
        yield from _asked(source.question) if isinstance(source, Answered | Uncertain) else [(source, position)]


class EachRow:
    def __init__(
        self, model: Model, question: Question, again: Remake | None, table: DataTable, record: Record | None = None
    ) -> None:
        """`record` has the table's columns and any that `let` added."""
        self.question, self.again, self.table, self._record = question, again, table, record
        headings = table.columns if record is None else record.fields
        matched = match_names(model.by_name, headings, table.name)
        asked = set(_asked(question))
        self.columns = {column: place for column, place in matched.items() if place not in asked}
        if not matched:
            hint = f"its columns are {listing(map('`{}`'.format, headings))}"
            raise DataError(f"no column of {table.name} is named like a variable of the model", hint=hint)
        self.notes = []
        if unmatched := [f"`{column}`" for column in headings if column not in matched]:
            self.notes.append(f"columns of {table.name} that match no node are not evidence: {listing(unmatched)}")

    @property
    def states(self) -> dict[str, Sequence[str] | None]:
        """Those of each column of evidence that has any."""
        return {column: own.outcomes if own.finite else None for column, (own, _) in self.columns.items()}

    @cached_property
    def added(self) -> dict[str, Floats]:
        """The cells of the columns that `let` made, as `read_cases` gives them."""
        added = {}
        for column, (variable, _) in self.columns.items():
            if self._record is not None and column not in self.table.columns:
                value = self._record.get(column)
                assert isinstance(value, Value)
                held = in_states(value, variable.outcomes, variable.name) if variable.finite else numeric(value).expr
                if (cells := value.holding(held).known()) is None:
                    raise DataError(
                        f"the column `{column}` is random, so it cannot be evidence", hint="give it another name"
                    )
                added[column] = np.nan_to_num(cells, nan=-1) if variable.finite else cells
        return added

    def run(self, context: Context) -> Result:
        from bayesrun.queries.rows.scoring import OneByOne, Together

        if self.question.for_rows is not None and context.settings.method in (None, "elimination", "junction_tree"):
            together = Together(self, context)
            try:
                if answers := self.question.for_rows(context._replace(sink=None), list(self.columns.values())):
                    return together.result(answers)
            except LimitError:  # One plan for all patterns of gaps can be far wider than each row's own.
                if together.rows or context.settings.budget.expired:
                    raise
        return OneByOne(self, context).result()


def read_cases(
    part: DataTable, states: Mapping[str, Sequence[str] | None], added: Mapping[str, Floats], start: int
) -> np.ndarray:
    """For each row and column of evidence, a state's position or -1, or else a number or NaN.

    The rows are those of `added` from `start`.
    """
    cases = np.empty((len(states), len(part)), np.int32 if all(states.values()) else np.float64)
    for cells, (column, own) in zip(cases, states.items(), strict=True):
        if column in added:
            cells[:] = added[column][start : start + len(part)]
        else:
            cells[:] = part.states(column, own) if own else numeric(from_cells(part.column(column))).known()
    return cases.T
