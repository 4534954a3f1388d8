"""What a query returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np

from bayesrun.backends.trace import Trace
from bayesrun.errors import did_you_mean
from bayesrun.posteriors.base import EXACT, Form, Marginal
from bayesrun.queries.packed import Packed
from bayesrun.queries.question import Context, Result
from bayesrun.queries.statement import Query
from bayesrun.syntax import nodes as ast


class Answer:
    """`value`, `method`, `exact` and `mcse` are as in the JSON. `float(answer)` gives a single number."""

    __slots__ = ("_node", "origin", "result", "trace")

    def __init__(
        self, node: ast.Query, result: Result, trace: Trace | None = None, origin: tuple[Query, Context] | None = None
    ) -> None:
        self._node, self.result, self.trace, self.origin = node, result, trace, origin

    @property
    def name(self) -> str | None:
        return self._node.name

    @property
    def line(self) -> int:
        return self._node.span.line

    @property
    def query(self) -> str:
        """As written, on one line, without the keyword or a name."""
        from bayesrun.syntax.printer import to_source

        node = self._node
        return to_source(ast.Query(node.span, None, node.expression, node.given, node.each, node.options)).removeprefix(
            "query "
        )

    @property
    def value(self) -> Any:
        return self.result.value

    @property
    def method(self) -> str:
        return self.result.method

    @property
    def exact(self) -> bool:
        return self.result.method in EXACT

    @property
    def mcse(self) -> Any:
        return self.result.mcse

    @property
    def notes(self) -> tuple[str, ...]:
        return self.result.notes

    @property
    def distribution(self) -> Any:
        """A frozen SciPy distribution where there is a closed form, and otherwise None."""
        from bayesrun.posteriors.forms import frozen

        detail = self.result.detail
        form = detail.form if isinstance(detail, Marginal) else detail
        return frozen(form) if isinstance(form, Form) else None

    def to_numpy(self) -> np.ndarray:
        """The answer as a read-only array, with NaN for NA. For a long array this is far quicker than `value`.

        Numbers and tables keep their shape. Answers about several elements have a row for each, in the order of
        `value`: the probability of each state, or the mean, sd, median and the ends of the 95% interval. `map` and
        `mpe` give the position of each element's state among its states, counted from 0. `sample` has a row for
        each draw, of numbers and of the positions of declared states.
        """
        try:
            packed = isinstance(self.result.content, Packed)
            if not packed and self.result.kind not in ("numbers", "table", "summary", "several"):
                raise ValueError
            array = self.result.numbers.view()
        except ValueError:
            raise TypeError(f"the answer to {self.query} is not one array of numbers; see its `value`") from None
        array.flags.writeable = False  # later answers may share it
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.to_numpy(), dtype, copy=copy)

    def to_frame(self, library: str = "pandas") -> Any:
        """The answer as a tidy data frame of pandas, polars or pyarrow."""
        from bayesrun.output.frames import answer_frame

        return answer_frame(self, library)

    def plot(self, ax: Any = None, kind: str = "answer") -> Any:
        """Draw the answer, or with `kind="ranks"` the rank plots of its chains.

        Returns Matplotlib axes, or an array of them if there are several pictures. `ax` is where to draw.
        """
        from bayesrun.output.pictures.plots import plot_answer

        return plot_answer(self, ax, kind)

    def _repr_html_(self) -> str:
        return Answers([self])._repr_html_()

    def __float__(self) -> float:
        if self.result.kind != "numbers" or isinstance(self.result.content, list | Packed):
            raise TypeError(f"the answer to {self.query} is not a single number; see its `value`")
        return float("nan" if self.value is None else self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        detail = self.result.detail
        kept = detail.form if isinstance(detail, Marginal) else None if self.result.kind == "assignment" else detail
        return Answer, (self._node, self.result._replace(detail=kept), self.trace)

    def __repr__(self) -> str:
        text = repr(self.result.abridged(200, 200)[0].value)
        return f"<Answer {self.query} = {text if len(text) <= 200 else text[:200] + '...'} ({self.method})>"

    def to_json(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in ("line", "name", "query", "method", "exact", "value", "mcse")}


class Answers(Sequence[Answer]):
    """A file's answers, by position or by name. `notes` are about the model and its data."""

    def __init__(self, answers: Sequence[Answer], notes: Sequence[str] = ()) -> None:
        self._answers, self.notes = tuple(answers), tuple(notes)

    @overload
    def __getitem__(self, key: int | str) -> Answer: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[Answer]: ...
    def __getitem__(self, key: int | str | slice) -> Answer | Sequence[Answer]:
        if not isinstance(key, str):
            return self._answers[key]
        named = {answer.name: answer for answer in self._answers if answer.name}
        if key not in named:
            raise KeyError(
                f"no query is named `{key}`; {did_you_mean(key, named) or 'name one with `query name = ...`'}"
            )
        return named[key]

    def __len__(self) -> int:
        return len(self._answers)

    def __iter__(self) -> Iterator[Answer]:
        return iter(self._answers)

    def to_frame(self, library: str = "pandas") -> Any:
        """The frames of all the answers, one under another, with columns `query`, `method` and `exact`."""
        from bayesrun.output.frames import answers_frame

        return answers_frame(self._answers, library)

    def plot(self, ax: Any = None) -> Any:
        """Draw the answers that have pictures, each under its query. Returns Matplotlib axes, as `Answer.plot` does."""
        from bayesrun.output.pictures.plots import plot_answers

        return plot_answers(self._answers, ax)

    def _repr_html_(self) -> str:
        from bayesrun.output.markup import answers_cell

        return answers_cell(self._answers, self.notes)

    def __repr__(self) -> str:
        return "[" + ",\n ".join(map(repr, self._answers)) + "]"
