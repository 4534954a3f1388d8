"""What a query returns to Python: a reply that can turn itself into arrays, frames, pictures and HTML."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, overload

import numpy as np

from bayesrun.errors import did_you_mean, raise_all
from bayesrun.posteriors.base import Form, Marginal
from bayesrun.queries.packed import Packed
from bayesrun.queries.reply import Failure, Reply


class Answer(Reply):
    """`value`, `method`, `exact` and `mcse` are as in the JSON. `float(answer)` gives a single number."""

    __slots__ = ()

    @classmethod
    def of(cls, reply: Reply) -> Answer:
        return cls(reply.node, reply.result, reply.trace, reply.origin)

    @property
    def distribution(self) -> Any:
        """A frozen SciPy distribution where there is a closed form, and otherwise None."""
        from bayesrun.posteriors.forms import frozen

        return frozen(form) if isinstance(form := self._lasting_detail, Form) else None

    @property
    def _lasting_detail(self) -> Any:
        """Without what refers to the model."""
        detail = self.result.detail
        return detail.form if isinstance(detail, Marginal) else None if self.result.kind == "assignment" else detail

    def to_numpy(self) -> np.ndarray:
        """The answer as a read-only array, with NaN for NA. For a long array this is far quicker than `value`.

        Numbers and tables keep their shape. Answers about several elements have a row for each, in the order of
        `value`: the probability of each state, or the mean, sd, median and the ends of the 95% interval. `map` and
        `mpe` give the position of each element's state among its states, counted from 0. `sample` has a row for
        each draw, of numbers and of the positions of declared states. On a network, `sensitivity` has the value and the
        derivative of each entry.
        """
        try:
            is_array = isinstance(self.result.content, Packed) and self.result.table is None  # not `given each`
            if not is_array and self.result.kind not in ("numbers", "table", "summary", "several"):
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
        return Answer, (self.node, self.result._replace(detail=self._lasting_detail), self.trace)

    def __repr__(self) -> str:
        text = repr(self.result.abridged(200, 200)[0].value)
        return f"<Answer {self.query} = {text if len(text) <= 200 else text[:200] + '...'} ({self.method})>"


class Answers(Sequence[Answer]):
    """A file's answers, by position or by name. `notes` are about the model and its data."""

    def __init__(self, answers: Sequence[Answer], notes: Sequence[str] = ()) -> None:
        self._answers, self.notes = tuple(answers), tuple(notes)

    @classmethod
    def of(cls, attempts: Iterable[Reply | Failure], notes: Sequence[str]) -> Answers:
        """Raises the faults of any that failed."""
        attempts = list(attempts)
        raise_all([own.error for own in attempts if isinstance(own, Failure)])
        return cls([Answer.of(own) for own in attempts if isinstance(own, Reply)], notes)

    @overload
    def __getitem__(self, key: int | str) -> Answer: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[Answer]: ...
    def __getitem__(self, key: int | str | slice) -> Answer | Sequence[Answer]:
        if not isinstance(key, str):
            return self._answers[key]
        named = {answer.name: answer for answer in self._answers if answer.name}
        if key not in named:
            hint = did_you_mean(key, named) or "name one with `query name = ...`"
            raise KeyError(f"no query is named `{key}`; {hint}")
        return named[key]

    def __len__(self) -> int:
        return len(self._answers)

    def to_frame(self, library: str = "pandas") -> Any:
        """The frames of all the answers, one under another, with columns `query`, `method` and `exact`."""
        from bayesrun.output.frames import answers_frame

        return answers_frame(self._answers, library)

    def plot(self, ax: Any = None) -> Any:
        """Draw the answers that have pictures, each under its query. Returns Matplotlib axes, as `Answer.plot` does."""
        from bayesrun.output.pictures.plots import plot_answers

        return plot_answers(self._answers, ax)

    def _repr_html_(self) -> str:
        from bayesrun.output.html.markup import answers_cell

        return answers_cell(self._answers, self.notes)

    def __repr__(self) -> str:
        return "[" + ",\n ".join(map(repr, self._answers)) + "]"
