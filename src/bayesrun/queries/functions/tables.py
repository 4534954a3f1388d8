"""Questions whose answers are tables of probabilities: joint, or one for each element."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from bayesrun.algebra.build import flat_position, lookup
from bayesrun.algebra.graph import Array, Expr
from bayesrun.algebra.operations import Floats
from bayesrun.errors import InferenceError, WithheldError
from bayesrun.model.conditions import Conditions, Event
from bayesrun.model.expressions.values import Value, require_array
from bayesrun.model.variables import Element, Run, finite_index, reading
from bayesrun.posteriors.base import EXACT, Estimate, Posterior
from bayesrun.queries.packed import Tables
from bayesrun.queries.quantities import unknown_part
from bayesrun.queries.question import Context, Question, Result, RowAnswers, joined, plain
from bayesrun.queries.rows.scorers import table_scorer

# Beside a probability smaller than this, a conditional one could be lost to underflow.
_FAINT = 1e-100


def _nested(entries: Sequence[Any], states: Sequence[Sequence[str]]) -> Any:
    """Entries in row-major order, as objects within objects."""
    for own in reversed(states):
        entries = [dict(zip(own, entries[at : at + len(own)], strict=True)) for at in range(0, len(entries), len(own))]
    return entries[0]


def _shown(score: Callable[[np.ndarray], Floats], cells: slice, cases: np.ndarray) -> Floats:
    tables = score(cases)
    return tables.reshape(len(tables), math.prod(tables.shape[1:]))[:, cells]


def table_question(
    outer: Sequence[tuple[str, Value]], inner: Sequence[tuple[str, Value]], event: Expr | None, text: str
) -> Question:
    """For each state of `outer`, the probability of each state of `inner` together with the event."""
    names = [name for name, _ in (*outer, *inner)]
    states = [key.states or () for _, key in (*outer, *inner)]
    arrays = [*(key.array for _, key in (*outer, *inner)), *([] if event is None else [Array(event)])]
    sizes = [*map(len, states), *([] if event is None else [2])]
    require_array(sizes, "this table")
    rows = math.prod(sizes[: len(outer)])
    cells = slice(None) if event is None else slice(1, None, 2)  # those in which the event holds

    def ask(posterior: Posterior, xs: Sequence[Array]) -> Estimate:
        if event is not None and not states:
            return posterior.event_table(xs[0].expr)
        return posterior.table([x.expr for x in xs], sizes)

    def magnified(context: Context, joint: Floats) -> Floats:
        """Rows too improbable for floats are asked for again, given that one of them holds, until none can."""
        joint, row = joint.reshape(rows, -1).copy(), flat_position([key.expr for _, key in outer], sizes[: len(outer)])
        faint = joint.sum(1) < _FAINT
        with suppress(InferenceError, WithheldError):
            while faint.any() and not faint.all():
                among = Conditions(events=(Event(lookup(faint * 1.0, row) > 0, text),))
                again = context.given(among)._replace(trace=None).ask(arrays, ask)
                if again.method not in EXACT:
                    break
                joint[faint] = again.value.reshape(rows, -1)[faint]
                faint &= joint.sum(1) < _FAINT
        return joint

    def run(context: Context) -> Result:
        context.settings.budget.require(30 * math.prod(sizes), "this table")
        joint, method, errors, notes = context.ask(arrays, ask)
        if outer:
            joint = (magnified(context, joint) if method in EXACT else joint).reshape(rows, -1)
            totals = np.where(joint.any(axis=1), joint.sum(axis=1), np.nan)[:, None]
            joint, errors = joint / totals, None if errors is None else errors.reshape(rows, -1) / totals
            if np.isnan(totals).any():
                cause = "are impossible" if errors is None else "were never drawn"
                notes = (*notes, f"the table has NA where the states after `|` {cause}")
        table = joint.ravel()[cells]
        value = _nested(plain(table) if outer else table.tolist(), states)
        errors = None if errors is None else _nested(plain(errors.ravel()[cells]), states)
        return Result(value, method, "table" if states else "numbers", errors, notes, (names, len(outer)))

    def for_rows(context: Context, columns: Sequence[Element]) -> RowAnswers | None:
        score = table_scorer(context, [x.expr for x in arrays], sizes, columns, len(outer))
        return score and RowAnswers(partial(_shown, score, cells), partial(_nested, states=states))

    def headings() -> list[str]:
        texts = [_heading(names, combination, len(outer)) for combination in itertools.product(*states)]
        if event is None:
            return texts
        return [f"{text}: {cell[2:-1].removeprefix(' | ')}" for cell in texts] if states else [text]

    return Question(run, None if states else (), tuple(arrays[len(outer) :]), for_rows, headings)


def _heading(names: Sequence[str], states: Sequence[str], outer: int) -> str:
    parts = [f"{name} = {state}" for name, state in zip(names, states, strict=True)]
    return f"P({', '.join(parts[outer:])}{' | ' * bool(outer)}{', '.join(parts[:outer])})"


def _with_known(
    context: Context, unknown: Sequence[Element], arrays: Sequence[Array], held: np.ndarray | None, size: int
) -> Estimate:
    """A row of probabilities for each element of a variable. `held` has each one's state, or -1 if it is `unknown`."""
    found = Estimate(np.empty(0), "graph")
    if unknown:
        found = context.ask(arrays, lambda posterior, _: posterior.state_tables(unknown))

    def rows(entries: Floats, certain: float) -> Floats:
        if held is None:
            return entries.reshape(-1, size)
        whole: Floats = certain * (held[:, None] == np.arange(size))
        whole[held < 0] = entries.reshape(-1, size)
        return whole

    return found._replace(value=rows(found.value, 1.0), mcse=None if found.mcse is None else rows(found.mcse, 0.0))


class StateTables:
    """The marginals of elements with states. On a network, one pass gives them all."""

    def __init__(self, names: dict[Element, str]) -> None:
        self.names = names

    def _arrange(self, elements: Sequence[Element], entries: Sequence[Any]) -> dict[str, dict[str, Any]]:
        rest, names = iter(entries), self.names
        # `zip` stops at the last state without taking another entry.
        return {names[place]: dict(zip(place[0].outcomes, rest)) for place in elements}  # noqa: B905

    def run(self, context: Context, leaving_out: Any = ()) -> Result:
        elements = [place for place in self.names if place not in leaving_out]
        found = context.on_network(lambda network: network.state_tables(elements))
        if found is None:
            groups = itertools.groupby(elements, lambda place: place[0])
            return joined([self._of_variable(context, list(group)) for _, group in groups])
        return self._result(elements, found)

    def _result(self, elements: Sequence[Element], found: Estimate) -> Result:
        errors = None if found.mcse is None else self._arrange(elements, found.mcse.ravel().tolist())
        return Result(
            self._arrange(elements, found.value.ravel().tolist()), found.method, "several", errors, found.notes
        )

    def _of_variable(self, context: Context, elements: list[Element]) -> Result:
        known = context.whole().conditions.known
        unknown, held = (
            [place for place in elements if place not in known],
            [known.get(place, -1) for place in elements],
        )
        found = _with_known(context, unknown, reading(unknown), np.array(held), len(elements[0][0].outcomes))
        return self._result(elements, found)

    def for_rows(self, context: Context, columns: Sequence[Element]) -> RowAnswers | None:
        elements = list(self.names)
        indices, sizes = zip(*map(finite_index, elements), strict=True)
        score = context.on_network(lambda network: network.scorer(indices, sizes, columns, True))
        return None if score is None else RowAnswers(score, lambda row: self._arrange(elements, row))

    def headings(self) -> list[str]:
        return [f"P({name} = {state})" for place, name in self.names.items() for state in place[0].outcomes]

    def question(self, targets: tuple[Array, ...]) -> Question:
        return Question(self.run, None, targets, self.for_rows, self.headings)


def long_tables(run: Run, names: Sequence[str], targets: tuple[Array, ...]) -> Question:
    """As `StateTables`, but in arrays."""
    states = run.variable.outcomes

    def answer(context: Context) -> Result:
        wanted, known = unknown_part(run, context.whole().conditions)
        found = _with_known(context, wanted, wanted.arrays, known, len(states))
        errors = None if found.mcse is None else Tables(names, states, found.mcse).value
        return Result(Tables(names, states, found.value), found.method, "several", errors, found.notes)

    if not run.variable.states:
        return Question(answer, None, targets)
    each = cache(lambda: StateTables(dict(zip(run, names, strict=True))))
    return Question(answer, None, targets, lambda *rows: each().for_rows(*rows), lambda: each().headings())
