"""The Python front door."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesrun.answers import Answer, Answers
from bayesrun.errors import BayesError, listing
from bayesrun.evaluator import Evaluator, declarations_in
from bayesrun.formats.files import FileLoader
from bayesrun.limits import Budget
from bayesrun.model.declarations import Declarations
from bayesrun.model.inputs import DataValue
from bayesrun.posteriors.base import Settings
from bayesrun.queries.options import budget_of, on_cluster, settings_of
from bayesrun.queries.question import Context
from bayesrun.queries.reply import Failure, attempt

if TYPE_CHECKING:
    from bayesrun.rebound import Lender, Rebound


class Model:
    """A checked model. It never changes, so it can be pickled and shared between threads.

    `query`, `score`, `run` and `draws` take the options `method`, `draws` and `seed`, and also `unchecked`, `threads`,
    `max_time` (in seconds) and `cluster` (an address, "local" or a Dask Client).
    """

    def __init__(self, declarations: Declarations, data: Mapping[str, DataValue], budget: Budget) -> None:
        with budget.in_force():
            self._evaluator = Evaluator(declarations, data, budget)
        self._settings = Settings(budget=budget)

    def __reduce__(self) -> tuple[Any, ...]:
        evaluator = self._evaluator
        return Model, (evaluator.declarations, evaluator.data, evaluator.budget._replace(cluster=None))

    def __repr__(self) -> str:
        return f"<Model of {listing((variable.name for variable in self._evaluator.model.variables), most=8)}>"

    def _repr_html_(self) -> str:
        from bayesrun.output.html.markup import model_cell

        return model_cell(self._evaluator.model)

    @property
    def variables(self) -> dict[str, tuple[str, ...] | None]:
        """Each random variable's name, and its states if it has any."""
        return {variable.name: variable.states for variable in self._evaluator.model.variables}

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self._evaluator.model.notes)

    def _with(self, options: dict[str, Any]) -> Settings:
        return settings_of(self._settings.budget, **options) if options else self._settings

    def _context(self, options: dict[str, Any], given: Mapping[str, Any] | None = None) -> Context:
        return self._evaluator.context(self._with(options), given)

    def query(self, text: str, given: Mapping[str, Any] | None = None, **options: Any) -> Answer:
        """Answer one query. `given` maps variables to their states or values; None and NaN are not observed."""
        return Answer.of(self._evaluator.ask(text, self._with(options), given))

    def run(self, **options: Any) -> Answers:
        """Answer the model's own queries."""
        return Answers.of(*self._evaluator.run(self._with(options)))

    def attempts(self, **options: Any) -> Iterator[Answer | BayesError]:
        """As `run`, but a query that fails gives its fault in place of an answer, and the rest go on."""
        context = self._context(options)
        for outcome in (attempt(query, context) for query in self._evaluator.queries):
            yield outcome.error if isinstance(outcome, Failure) else Answer.of(outcome)

    def score(
        self,
        text: str,
        rows: Any,
        given: Mapping[str, Any] | None = None,
        *,
        output: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> Any:
        """`rows`, as the same kind of table, with columns for the query's answer given each row.

        With `output`, they are written to that file or folder as they come, and nothing is returned.
        """
        from bayesrun.queries.rows.frames import scored

        frame, notes = scored(self._evaluator.query(text), self._context(options, given), rows, output)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return frame

    def with_data(self, **data: Any) -> Model:
        """The same model with some of its `data` replaced.

        New values for what is only observed seldom need a new plan.
        """
        other = object.__new__(Model)
        other._evaluator, other._settings = self._lender.with_data(_converted(data)), self._settings
        return other

    @cached_property
    def _lender(self) -> Lender | Rebound:
        from bayesrun.rebound import Lender, Rebound

        return self._evaluator if isinstance(self._evaluator, Rebound) else Lender(self._evaluator)

    def draws(self, **options: Any) -> Any:
        """Draws from the posterior, as an xarray DataTree that ArviZ opens."""
        from bayesrun.queries.exports import as_draws

        return as_draws(self._context(options))

    def plot(self, ax: Any = None, kind: str = "graph", given: Mapping[str, Any] | None = None, **options: Any) -> Any:
        """Draw the model's graph, or with `kind="checks"` its predictive checks. Returns Matplotlib axes."""
        from bayesrun.output.pictures.plots import plot_model

        return plot_model(self._context(options, given), ax, kind)

    def report(
        self, path: str | os.PathLike[str], *queries: str, given: Mapping[str, Any] | None = None, **options: Any
    ) -> Answers:
        """Answer some queries, or the model's own, and write one HTML page with their pictures.

        A query that fails is shown as such on the page, and its fault is raised once the page is written.
        """
        from bayesrun.output.html.page import Page

        context = self._context(options, given)
        page = Page(path, [self._evaluator.declarations.title], context.settings, context.situation.conditions)
        outcomes = [attempt(query, context) for query in self._evaluator.asked(queries)]
        page.write([self._evaluator], outcomes)
        return Answers.of(outcomes, self.notes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the network in the format that the extension names."""
        from bayesrun.queries.exports import save_network

        save_network(self._evaluator.model, path)


def _converted(data: Mapping[str, Any] | None) -> dict[str, DataValue]:
    if not data:
        return {}
    from bayesrun.formats.values import from_python

    return {name: from_python(value, name) for name, value in data.items()}


def read_model(
    read: Callable[[], Declarations], data: Mapping[str, Any] | None, max_memory: int | str | None, cluster: Any
) -> Model:
    budget = on_cluster(budget_of(max_memory), cluster)
    with budget.in_force():
        model = Model(declarations := read(), _converted(data), budget)
        if declarations.queries:
            _ = model._evaluator.queries  # so that a fault in one is raised on loading
    return model


def load(
    path: str | os.PathLike[str],
    data: Mapping[str, Any] | None = None,
    *,
    max_memory: int | str | None = None,
    cluster: Any = None,
) -> Model:
    """Read a `.bayes` file or a network file. `data` replaces the values of its `data` statements.

    A `cluster` serves `learn`, and then whatever the model is asked.
    """
    return read_model(lambda: declarations_in(path), data, max_memory, cluster)


def loads(
    text: str,
    data: Mapping[str, Any] | None = None,
    *,
    folder: str | os.PathLike[str] | None = None,
    max_memory: int | str | None = None,
    cluster: Any = None,
) -> Model:
    """Read `.bayes` text. It may open files only inside `folder`, and none without one."""
    from bayesrun.syntax.parser import parse

    loader = FileLoader(None if folder is None else Path(folder), confined=True)
    return read_model(lambda: Declarations(parse(text, "<text>"), loader), data, max_memory, cluster)


def run(
    path: str | os.PathLike[str],
    data: Mapping[str, Any] | None = None,
    *,
    max_memory: int | str | None = None,
    cluster: Any = None,
    **options: Any,
) -> Answers:
    """Answer the queries of a file."""
    return load(path, data, max_memory=max_memory, cluster=cluster).run(**options)
