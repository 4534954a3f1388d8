"""The Python front door."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bayesrun.errors import BayesError, listing, raise_all
from bayesrun.evaluator import Evaluator
from bayesrun.formats.files import FileLoader, read_declarations
from bayesrun.limits import Budget, memory_size
from bayesrun.model.declarations import Declarations
from bayesrun.model.inputs import DataValue
from bayesrun.planner.situation import Situation
from bayesrun.posteriors.base import Settings
from bayesrun.queries.answer import Answer, Answers
from bayesrun.queries.evidence import conditions_from
from bayesrun.queries.question import Context, Question
from bayesrun.queries.statement import with_options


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
        from bayesrun.output.markup import model_cell

        return model_cell(self._evaluator.model)

    @property
    def variables(self) -> dict[str, tuple[str, ...] | None]:
        """Each random variable's name, and its states if it has any."""
        return {variable.name: variable.states for variable in self._evaluator.model.variables}

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self._evaluator.model.notes)

    def _with(self, options: dict[str, Any]) -> Settings:
        if not options:
            return self._settings
        budget = self._settings.budget.limited(options.pop("threads", None), options.pop("max_time", None))
        budget = _on_cluster(budget, options.pop("cluster", None))
        return with_options(Settings(unchecked=bool(options.pop("unchecked", False)), budget=budget), options)

    def query(self, text: str, given: Mapping[str, Any] | None = None, **options: Any) -> Answer:
        """Answer one query. `given` maps variables to their states or values; None and NaN are not observed."""
        return self._evaluator.ask(text, self._with(options), given)

    def run(self, **options: Any) -> Answers:
        """Answer the model's own queries."""
        return self._evaluator.run(self._with(options))

    def attempts(self, **options: Any) -> Iterator[Answer | BayesError]:
        """As `run`, but a query that fails gives its fault in place of an answer, and the rest go on."""
        settings = self._with(options)
        for query in self._evaluator.queries:
            try:
                yield self._evaluator.answer(query, settings)
            except BayesError as error:
                yield error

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
        import warnings

        import numpy as np

        from bayesrun.formats.tables.frames import as_table, with_columns
        from bayesrun.queries.rows.each import EachRow
        from bayesrun.queries.rows.sinks import file_sink, list_sink

        evaluator, query, parts = self._evaluator, self._evaluator.query(text), list[Mapping[str, Any]]()
        sink = list_sink(parts) if output is None else file_sink(output)
        each = EachRow(evaluator.model, query.question, query.again, as_table(rows, "rows"))
        conditions = conditions_from(evaluator.model, {} if given is None else given)
        answer = evaluator.answer(
            query._replace(question=Question(each.run)), self._with(options), conditions, sink=sink
        )
        for note in answer.notes:
            warnings.warn(note, stacklevel=2)
        if output is not None:
            return None
        headings = parts[0] if parts else query.question.headings() if query.question.headings else ()
        return with_columns(rows, {name: np.concatenate([[], *(part[name] for part in parts)]) for name in headings})

    def with_data(self, **data: Any) -> Model:
        """The same model with some of its `data` replaced.

        New values for what is only observed seldom need a new plan.
        """
        other = object.__new__(Model)
        other._evaluator, other._settings = self._evaluator.with_data(_converted(data)), self._settings
        return other

    def draws(self, **options: Any) -> Any:
        """Draws from the posterior, as an xarray DataTree that ArviZ opens."""
        from bayesrun.queries.exports import as_draws

        return as_draws(Context(self._evaluator.planner, self._with(options)))

    def plot(self, ax: Any = None, kind: str = "graph", given: Mapping[str, Any] | None = None, **options: Any) -> Any:
        """Draw the model's graph, or with `kind="checks"` its predictive checks. Returns Matplotlib axes."""
        from bayesrun.output.pictures.plots import plot_model

        situation = Situation(conditions_from(self._evaluator.model, {} if given is None else given))
        return plot_model(Context(self._evaluator.planner, self._with(options), situation), ax, kind)

    def report(
        self, path: str | os.PathLike[str], *queries: str, given: Mapping[str, Any] | None = None, **options: Any
    ) -> Answers:
        """Answer some queries, or the model's own, and write one HTML page with their pictures.

        A query that fails is shown as such on the page, and its fault is raised once the page is written.
        """
        from bayesrun.output.page import Page
        from bayesrun.syntax.parser import parse_query

        evaluator, settings = self._evaluator, self._with(options)
        conditions = conditions_from(evaluator.model, {} if given is None else given)
        page, answers, faults = Page(path, [evaluator.declarations.title], settings, conditions), [], []
        page.models.append(evaluator)
        for query in evaluator.lower([parse_query(text, "<query>") for text in queries]) or evaluator.queries:
            try:
                answers.append(evaluator.answer(query, settings, conditions))
                page.answer(answers[-1])
            except BayesError as error:
                faults.append(error)
                page.fault(error, query)
        page.write()
        raise_all(faults)
        return Answers(answers, self.notes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the network in the format that the extension names."""
        self._evaluator.save(path)


def _converted(data: Mapping[str, Any] | None) -> dict[str, DataValue]:
    if not data:
        return {}
    from bayesrun.formats.values import from_python

    return {name: from_python(value, name) for name, value in data.items()}


def _on_cluster(budget: Budget, cluster: Any) -> Budget:
    if cluster is None:
        return budget
    from bayesrun.cluster.connection import with_cluster

    return with_cluster(budget, cluster)


def read_model(
    read: Callable[[], Declarations], data: Mapping[str, Any] | None, max_memory: int | str | None, cluster: Any
) -> Model:
    budget = _on_cluster(Budget() if max_memory is None else Budget(memory_size(max_memory)), cluster)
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
    loader = FileLoader(Path(path).parent)
    return read_model(
        lambda: Declarations(read_declarations(path), loader, os.path.realpath(path)), data, max_memory, cluster
    )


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
