"""A query once its names are resolved, what it is asked in, and what comes back."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from bayesrun.algebra.build import ZERO
from bayesrun.algebra.graph import Array, Expr, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.backends.trace import Planned, Trace
from bayesrun.model.conditions import Conditions
from bayesrun.model.variables import Element, Labels, RandomVariable, Range
from bayesrun.planner.planner import Planner
from bayesrun.planner.situation import Situation
from bayesrun.posteriors.base import METHODS, Estimate, Posterior, Settings
from bayesrun.queries.packed import Numbers, Packed, unpacked
from bayesrun.queries.packed import plain as plain

if TYPE_CHECKING:
    from bayesrun.backends.factor_graph.posterior import NetworkPosterior
    from bayesrun.queries.rows.sinks import Sink

T = TypeVar("T")
Kind: TypeAlias = Literal[
    "numbers",
    "table",
    "summary",
    "several",
    "assignment",
    "names",
    "edges",
    "lines",
    "rows",
    "plain",
    "policy",
    "records",
    "estimates",
]


class Result(NamedTuple):
    """`value` and `mcse` are as in the JSON. `kind` and `detail` are for showing it to a person.

    `content` is the value, or arrays that it can be made from.
    """

    content: Packed | Any
    method: str
    kind: Kind = "numbers"
    mcse: Any = None
    notes: tuple[str, ...] = ()
    detail: Any = None
    table: Callable[[], dict[str, Any]] | None = None  # for `given each`: the rows' columns, and then the answer's
    labels: tuple[Labels, ...] = ()  # of the first axes of an array of numbers

    @property
    def value(self) -> Any:
        return self.content.value if isinstance(self.content, Packed) else self.content

    @property
    def numbers(self) -> np.ndarray:
        return self.content.array if isinstance(self.content, Packed) else numbers_of(unpacked(self.content))

    def first(self, count: int) -> Any:
        """The start of a value that is a list."""
        return self.content.first(count) if isinstance(self.content, Packed) else self.content[:count]

    def abridged(self, most: int, shown: int) -> tuple[Result, int]:
        """With only the first entries of an array that has more than `most`, and how many are left out."""
        if not isinstance(self.content, Packed) or len(self.content) <= most:
            return self, 0
        errors = self.mcse[:shown] if isinstance(self.mcse, list) else self.mcse
        return self._replace(content=self.content.first(shown), mcse=errors), len(self.content) - shown


def numbers_of(value: Any) -> Floats:
    """The inverse of `plain`."""
    return np.array(value, dtype=np.float64)


def from_estimate(estimate: Estimate, labels: tuple[Labels, ...] = ()) -> Result:
    value = estimate.value
    content = Numbers(np.asarray(value, np.float64)) if isinstance(value, np.ndarray) and value.ndim else plain(value)
    return Result(content, estimate.method, "numbers", plain(estimate.mcse), estimate.notes, labels=labels)


def least_exact(methods: Sequence[str]) -> str:
    return max(methods, key=METHODS.index, default="conjugate")


def resting_on(result: Result, parts: Sequence[Result | Estimate]) -> Result:
    """With the least exact method of some parts, and all their notes."""
    notes = dict.fromkeys(note for part in parts for note in part.notes)
    return result._replace(method=least_exact([part.method for part in parts]), notes=tuple(notes))


def joined(results: Sequence[Result]) -> Result:
    """Answers about several quantities, as one."""
    if len(results) == 1:
        return results[0]
    values = {name: value for result in results for name, value in result.value.items()}
    errors = {name: error for result in results for name, error in (result.mcse or {}).items()}
    detail = next((result.detail for result in results if result.detail), None)
    return resting_on(Result(values, "graph", "several", errors or None, detail=detail), results)


def all_planned(calls: Iterable[Callable[[], T]]) -> list[T]:
    """The result of each call. Where only a plan is wanted, each still gets to make its own."""
    found, planned = [], False
    for call in calls:
        try:
            found.append(call())
        except Planned:
            planned = True
    if planned:
        raise Planned
    return found


class Question(NamedTuple):
    """`shape` is set where the answer is numbers, which other expressions can then use under their `labels`.

    `targets` are what it asks about. `for_rows` answers it for many rows of evidence on a network at once, and
    `headings` names its numbers as columns.
    """

    run: Callable[[Context], Result]
    shape: tuple[int, ...] | None = None
    targets: tuple[Array, ...] = ()
    for_rows: Callable[[Context, Sequence[Element]], RowAnswers | None] | None = None
    headings: Callable[[], list[str]] | None = None
    labels: tuple[Labels, ...] = ()  # of the first axes


# Makes a question again in another process, with the planner that it is for.
Remake: TypeAlias = Callable[[], tuple[Planner, Question]]


def numbers_question(
    find: Callable[[Context], Estimate], labels: tuple[Labels, ...], targets: tuple[Array, ...]
) -> Question:
    shape = tuple(map(len, labels))
    return Question(lambda context: from_estimate(find(context), labels), shape, targets, labels=labels)


class RowAnswers(NamedTuple):
    """`score` gives the numbers for each row of states, and `value` arranges one row of them as JSON.

    `columns` names them, unless the question's `headings` do. It and `score` can be pickled.
    """

    score: Callable[[np.ndarray], Floats]
    value: Callable[[list[Any]], Any]
    columns: Callable[[Floats], dict[str, Any]] | None = None


class Answered(Variable):
    """Stands for a numeric answer inside a larger expression, until it is known."""

    _numbers = itertools.count()  # so that those of a comprehension, which share a name, keep their order

    def __init__(self, text: str, question: Question) -> None:
        super().__init__(text, math.prod(question.shape or ()))
        self.question, self.number = question, next(self._numbers)


class Uncertain(RandomVariable):
    """A numeric answer as a random variable, whose spread is that of the learned tables."""

    def __init__(self, answer: Answered) -> None:
        super().__init__(answer.name, (range(answer.size),))
        self.question, self.range = answer.question, Range(0, 1) if answer.name.startswith("P(") else Range()


class Context(NamedTuple):
    """The conditions here are in addition to what the model observes. `premise` has those that all queries share."""

    planner: Planner
    settings: Settings
    situation: Situation = Situation()
    trace: Trace | None = None
    sink: Sink | None = None
    fill: Callable[[Expr], Expr] | None = None
    premise: Situation = Situation()

    def given(self, conditions: Conditions) -> Context:
        if not conditions:
            return self
        old = self.situation
        situation = Situation(old.conditions + conditions, old.laws, old.prior)
        return Context(self.planner, self.settings, situation, self.trace, self.sink, self.fill, self.premise)

    def whole(self) -> Situation:
        """With what the model observes, and earlier answers filled in."""
        situation, observed, fill = self.situation, self.planner.observed, self.fill
        if observed and not (situation.prior or situation.complete):
            situation = situation._replace(conditions=observed + situation.conditions)
        if fill is not None:
            events = tuple(
                event._replace(test=fill(event.test), law=event.law and event.law.map(fill))
                for event in situation.conditions.events
            )
            laws = tuple(
                law.map(fill) if any(isinstance(p, Answered) for p in law.parents) else law for law in situation.laws
            )
            situation = Situation(situation.conditions._replace(events=events), laws, situation.prior)
        return situation

    def filled(self, array: Array) -> Array:
        return array if self.fill is None else Array(self.fill(array.expr), array.dims)

    def ask(self, targets: Sequence[Array], question: Callable[[Posterior, Sequence[Array]], T]) -> T:
        if any(isinstance(source, Uncertain) for target in targets for source in target.expr.sources):
            from bayesrun.queries.error_bars import over_tables

            return question(over_tables(self, targets), targets)
        # An empty array depends on nothing, so no backend need expect one.
        targets = [self.filled(target) if all(target.shape) else Array(ZERO, target.dims) for target in targets]
        return self.planner.ask(self.whole(), targets, question, self.settings, self.trace)

    def on_network(self, question: Callable[[NetworkPosterior], T]) -> T | None:
        """The answer if the whole model is a network, which needs no expressions to be built."""
        return self.planner.on_network(self.whole(), question, self.settings, self.trace)
