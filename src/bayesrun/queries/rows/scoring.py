"""The two ways of answering for many rows: side by side on a network, and else one by one. Both spread their tasks."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.errors import Impossible, LimitError, listing
from bayesrun.limits import Budget
from bayesrun.model.conditions import Conditions
from bayesrun.model.inputs import DataTable
from bayesrun.model.variables import Element, name_of
from bayesrun.native.tasks import Watch, spread
from bayesrun.planner.situation import Situation
from bayesrun.posteriors.base import MONTE_CARLO, Settings
from bayesrun.queries.packed import Packed, plain
from bayesrun.queries.question import Context, Question, Remake, Result, RowAnswers, least_exact
from bayesrun.queries.rows.each import EachRow, read_cases
from bayesrun.queries.rows.sinks import Rows

_FEW_ROWS = 1000  # side by side, not worth handing to another thread
_TASKS_IN_A_BATCH, _MOST_ROWS_IN_A_TASK = 64, 500
_MOST_REMEMBERED = 100_000
_ANSWER = "answer"  # the heading where a question has none of its own


class _Run:
    """What is said of all the rows together."""

    def __init__(self, each: EachRow, context: Context) -> None:
        self.each, self.context, self.budget = each, context, context.settings.budget
        self.rows = self._impossible = 0
        self._first_impossible = ""

    def _count(self, part: DataTable, failed: np.ndarray) -> None:
        if failed.any() and not self._impossible:
            self._first_impossible = part.place(int(failed.argmax()))
        self._impossible += int(failed.sum())
        self.rows += len(part)
        self.budget.report("Scoring rows", self.rows, None)

    def _result(self, methods: Iterable[str] = (), notes: Iterable[str] = (), error: float = 0) -> Result:
        notes = [*self.each.notes, *notes]
        if self._impossible:
            count = f"{self._impossible:,} rows are" if self._impossible > 1 else "1 row is"
            notes.append(f"{count} impossible under the model, and answered NA; the first is {self._first_impossible}")
        method = least_exact([*methods] or [self.context.settings.method or "elimination"])
        return Result(None, method, "rows", error if method in MONTE_CARLO else None, tuple(notes), self.rows)


class _Scorer(NamedTuple):
    """All that a task needs of the model."""

    score: Callable[[np.ndarray], Floats]
    states: Mapping[str, Sequence[str] | None]
    columns: Callable[[Floats], dict[str, Any]]
    pack: Callable[[int, Iterable[Rows]], Any] | None


class _Section(NamedTuple):
    """`added` has the cells of the columns that `let` made."""

    number: int
    table: DataTable
    added: Mapping[str, Floats]


def _score(scorer: _Scorer, section: _Section, watch: Watch) -> tuple[Any, np.ndarray]:
    """What the sink packs, or else the answers, and which rows are impossible."""
    failed: list[Any] = []

    def batches() -> Iterator[tuple[DataTable, Floats]]:
        for part in section.table.batches():
            answers = scorer.score(read_cases(part, scorer.states, section.added, sum(map(len, failed))))
            failed.append(np.isnan(answers).all(axis=1))
            yield part, answers

    if scorer.pack is None:
        packed = np.concatenate([answers for _, answers in batches()])
    else:
        parts = (Rows(scorer.columns(answers), part) for part, answers in batches())
        packed = scorer.pack(section.number, parts)
    return packed, np.concatenate(failed)


def _headed(headings: Sequence[str], numbers: Floats) -> dict[str, Any]:
    return dict(zip(headings, numbers.T, strict=True))


class _Scored(Packed):
    def __init__(self, array: Floats, arrange: Callable[[list[Any]], Any]) -> None:
        self.array, self._arrange = array, arrange

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.value,)

    def first(self, count: int) -> Any:
        failed = np.isnan(numbers := self.array[:count]).all(axis=1)
        arranged = map(self._arrange, plain(numbers[~failed]))
        return [None if bad else next(arranged) for bad in failed.tolist()]


class Together(_Run):
    """Each task reads some of the rows, scores them and does its share of the writing."""

    def result(self, answers: RowAnswers) -> Result:
        each, sink = self.each, self.context.sink
        columns = answers.columns or partial(_headed, each.question.headings() if each.question.headings else [_ANSWER])
        scorer = _Scorer(answers.score, each.states, columns, sink.pack if sink else None)
        methods = () if all(each.states.values()) else ("gaussian",)
        with closing(self._packed(scorer)) as packed:
            if sink is not None:
                sink.take(packed)
                return self._result(methods)
            numbers = np.concatenate(list(packed))
        rows = Rows(columns(numbers), each.table)
        return self._result(methods)._replace(content=_Scored(numbers, answers.value), table=rows.joined)

    def _packed(self, scorer: _Scorer) -> Generator[Any, None, None]:
        begun: deque[DataTable] = deque()
        sections = self._sections(begun)
        first = list(islice(sections, 2))
        brief = sum(len(section.table) for section in first) < _FEW_ROWS and len(first) == 1
        with closing(spread(_score, scorer, chain(first, sections), self.budget, brief=brief)) as scored:
            del first
            for packed, failed in scored:
                self._count(begun.popleft(), failed)
                yield packed

    def _sections(self, begun: deque[DataTable]) -> Iterator[_Section]:
        each, start = self.each, 0
        # The batches are the same either way. Threads take them singly, since they share the reader's memory.
        for number, table in enumerate(each.table.sections() if self.budget.cluster else each.table.batches()):
            begun.append(table)
            yield _Section(number, table, {name: own[start : start + len(table)] for name, own in each.added.items()})
            start += len(table)


class _Asker(NamedTuple):
    """A question and where it is asked. Another process builds the model again, and finds the elements by name."""

    question: Question
    context: Context
    places: Sequence[Element]
    again: Remake | None

    def __reduce__(self) -> tuple[Any, ...]:
        given = {name_of(place): value for place, value in self.context.situation.conditions.findings.items()}
        settings = self.context.settings._replace(budget=Budget())
        return _asker, (self.again, settings, given, list(map(name_of, self.places)))

    @property
    def portable(self) -> bool:
        situation = self.context.situation
        return self.again is not None and situation == Situation(Conditions(situation.conditions.findings))


def _asker(again: Remake, settings: Settings, given: Mapping[str, float], names: Sequence[str]) -> _Asker:
    planner, question = again()
    places = planner.model.by_name
    situation = Situation(Conditions({places[name]: value for name, value in given.items()}))
    context = Context(planner, settings, situation, premise=situation)
    return _Asker(question, context, [places[name] for name in names], again)


def _answer(asker: _Asker, rows: Floats, watch: Watch) -> list[Result | None]:
    """None for a row that is impossible."""
    context = asker.context._replace(settings=asker.context.settings._replace(budget=watch.budget))
    results: list[Result | None] = []
    lowest = [variable.lowest if variable.finite else None for variable, _ in asker.places]
    for row in rows.tolist():
        if watch.budget.expired:
            raise LimitError("the time ran out while answering the rows", hint="raise --max-time")
        cells = zip(asker.places, row, lowest, strict=True)
        findings = {at: cell + (low or 0.0) for at, cell, low in cells if cell == cell and (low is None or cell >= 0)}
        try:
            found = asker.question.run(context.given(Conditions(findings)))
        except Impossible:
            results.append(None)
        else:
            results.append(Result(found.value, found.method, found.kind, found.mcse, found.notes))
        context = context._replace(trace=None)
    return results


class OneByOne(_Run):
    """Each distinct row is a query of its own. That costs far more than reading it, so the rows are read here."""

    def __init__(self, each: EachRow, context: Context) -> None:
        super().__init__(each, context)
        self._asker = _Asker(each.question, context._replace(sink=None), list(each.columns.values()), each.again)
        self._results: dict[bytes, Result | None] = {}
        self._methods: set[str] = set()
        self._notes: dict[str, None] = {}
        self._worst_error = 0.0

    def result(self) -> Result:
        table, named, sink = self.each.table, self.each.question.headings, self.context.sink
        sheet = _Sheet(named() if named else None)
        parts = ((part, self._batch(part)) for part in table.batches())
        if sink is not None:
            sink(Rows(sheet.columns(results, self._notes), part) for part, results in parts)
            return self._result(self._methods, self._notes, self._worst_error)
        results = [result for _, own in parts for result in own]
        values = [None if result is None else result.value for result in results]
        whole = self._result(self._methods, self._notes, self._worst_error)
        return whole._replace(content=values, table=partial(sheet.joined, results, table))

    def _batch(self, part: DataTable) -> list[Result | None]:
        if len(self._results) > _MOST_REMEMBERED:
            self._results.clear()
        cases = read_cases(part, self.each.states, self.each.added, self.rows)
        keys = [row.tobytes() for row in cases]
        new = [*{key: at for at, key in enumerate(keys) if key not in self._results}.values()]
        if self._asker.context.trace is not None and new:  # which shows the first row alone
            self._ask(cases[new[:1]], here=True)
            self._asker, new = self._asker._replace(context=self._asker.context._replace(trace=None)), new[1:]
        # This work is mostly Python's, which threads would not hurry.
        self._ask(cases[new], here=self.budget.cluster is None or not self._asker.portable)
        results = [self._results[key] for key in keys]
        self._count(part, np.array([result is None for result in results]))
        return results

    def _ask(self, rows: Floats, here: bool) -> None:
        size = min(len(rows) // _TASKS_IN_A_BATCH + 1, _MOST_ROWS_IN_A_TASK)
        tasks = (rows[start : start + size] for start in range(0, len(rows), size))
        results = chain.from_iterable(spread(_answer, self._asker, tasks, self.budget, brief=here))
        for done, (row, result) in enumerate(zip(rows, results, strict=True), self.rows + 1):
            self._results[row.tobytes()] = result
            self.budget.report("Scoring rows", done, None)
            if result is not None:
                self._methods.add(result.method)
                self._notes.update(dict.fromkeys(result.notes))
                errors = (error for _, error in flattened(result.mcse, "") if isinstance(error, float))
                self._worst_error = max([self._worst_error, *errors])


class _Sheet:
    """Answers as columns, which are those that the first of them have. `named` are any that the question names."""

    def __init__(self, named: Sequence[str] | None) -> None:
        self._named, self._headings = named, list[str]()

    def columns(self, results: Sequence[Result | None], notes: dict[str, None]) -> dict[str, Any]:
        rows = [{} if result is None else dict(self._cells(result)) for result in results]
        found = dict.fromkeys(heading for row in rows for heading in row)
        self._headings = self._headings or list(found or self._named or ())
        if late := sorted(found.keys() - self._headings):
            notes[f"columns that the first rows lack are left out: {listing(map('`{}`'.format, late))}"] = None
        columns = {heading: [row.get(heading) for row in rows] for heading in self._headings}
        return {
            name: np.array(own, object if any(isinstance(cell, str) for cell in own) else float)
            for name, own in columns.items()
        }

    def joined(self, results: Sequence[Result | None], table: DataTable) -> dict[str, Any]:
        return Rows(self.columns(results, {}), table).joined()

    def _cells(self, result: Result) -> Iterator[tuple[str, Any]]:
        if result.kind == "several" and self._named is not None:
            return ((f"P({name} = {state})", p) for name, table in result.value.items() for state, p in table.items())
        if self._named is not None:
            return zip(self._named, (cell for _, cell in flattened(result.value, "")), strict=True)
        return (
            (path or _ANSWER, {"inf": math.inf, "-inf": -math.inf}.get(cell, cell))
            for path, cell in flattened(result.value, "")
            if cell is not None or path.rpartition(".")[2] not in ("family", "parameters")  # of no closed form
        )


def flattened(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from flattened(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for at, item in enumerate(value, 1):
            yield from flattened(item, f"{path or _ANSWER}[{at}]")
    else:
        yield path, value
