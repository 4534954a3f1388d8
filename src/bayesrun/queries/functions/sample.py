"""`sample(n)`: joint draws, as an answer or streamed to a file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from bayesrun.algebra.evaluate import Values, evaluate
from bayesrun.algebra.graph import Array, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.errors import ModelError, located
from bayesrun.model.conditions import Conditions
from bayesrun.model.expressions.values import known_count
from bayesrun.model.expressions.written import arguments
from bayesrun.model.inputs import Cells
from bayesrun.model.laws import Law, Problem
from bayesrun.model.series import Series
from bayesrun.model.variables import RandomVariable, Run
from bayesrun.planner.routes import is_long_chain
from bayesrun.posteriors.base import EXACT, Posterior
from bayesrun.queries.packed import Draws
from bayesrun.queries.quantities import whole_run
from bayesrun.queries.question import Context, Question, Result
from bayesrun.queries.rows.sinks import Rows
from bayesrun.queries.scope import QueryScope
from bayesrun.syntax import nodes as ast

_NUMBERS_AT_ONCE, _ROWS_AT_ONCE = 1 << 22, 1 << 16


def _sample(scope: QueryScope, node: ast.Call) -> Question:
    size = arguments(node, ("n",), 1, conditions=True)["n"]
    with located(size.span):
        count = known_count(scope.value(size), "the number of draws", 1)
    runs = list(filter(len, (whole_run(scope.model, variable) for variable in scope.model.variables)))
    if not runs:
        raise ModelError("this model has no variables to draw", hint="declare some with `prior` or `node`")
    return scope.finish(Question(partial(_run, runs, count)), (), node.given)


def _run(runs: Sequence[Run], count: int, context: Context) -> Result:
    settings, width, methods = context.settings, sum(map(len, runs)), list[str]()

    def parts(at_once: int) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(settings.seed)
        for start in range(0, count, at_once):
            draws, method = _draw(runs, context, min(at_once, count - start), rng, start)
            methods.append("forward" if method in EXACT else method)
            settings.budget.report("Drawing", min(count, start + at_once), count)
            yield draws

    value: Draws | None = None
    if context.sink is None:
        settings.budget.require(2 * count * width, "these draws", hint="write them to a file with --output")
        (draws,) = parts(count)
        value = Draws([(run.names, run.variable.states, run.variable.lowest) for run in runs], draws)
    else:
        columns = [(name, run.variable) for run in runs for name in run.names]
        at_once = min(max(1, _NUMBERS_AT_ONCE // width), _ROWS_AT_ONCE)
        context.sink(
            Rows({name: _cells(variable, cells) for (name, variable), cells in zip(columns, draws.T, strict=True)})
            for draws in parts(at_once)
        )
    return Result(value, methods[0], "rows", count**-0.5, detail=count)


def _draw(
    runs: Sequence[Run], context: Context, rows: int, rng: np.random.Generator, done: int
) -> tuple[np.ndarray, str]:
    # A network's samplers start afresh from the seed, so each part needs its own.
    reseeded = context._replace(settings=context.settings._replace(seed=context.settings.seed + done))
    if found := reseeded.on_network(lambda network: network.draw_states(context.planner.model.elements, rows, rng)):
        return found
    leaves = _leaves_of_chain(context)
    asked = [run for run in runs if all(law.variable is not run.variable for law in leaves)]

    def ask(posterior: Posterior, xs: Sequence[Array]) -> tuple[np.ndarray, str]:
        values, method = posterior.draw(rows, rng)
        parts = {}
        for run, x in zip(asked, xs, strict=True):
            read: Values = {source: values[source] for source in x.expr.sources if isinstance(source, RandomVariable)}
            parts[run.variable] = np.broadcast_to(evaluate(x, read), (rows, *x.shape))
        if leaves:
            parts |= _drawn_from(leaves, runs, parts, context.whole().conditions, rng)
        return np.hstack([parts[run.variable] - run.variable.lowest for run in runs]), method

    return context.ask([array for run in asked for array in run.arrays], ask)


def _leaves_of_chain(context: Context) -> list[Law]:
    """The laws of a long discrete chain's unseen readings, if they have no list of states. They are drawn last."""
    model, conditions = context.planner.model, context.whole().conditions
    endless = {variable for variable in model.variables if not variable.finite}
    leaves = [law for law in model.laws if law.variable in endless]
    if not leaves or context.settings.method or conditions.events or model.potentials or model.diagram:
        return []
    single = all(not law.value.dims or not (law.observed or conditions) for law in leaves)
    last = all(endless.isdisjoint(law.parents) for law in model.laws) and endless == {law.variable for law in leaves}
    return leaves if single and last and is_long_chain(Problem(tuple(model.laws))) else []


def _drawn_from(
    leaves: Sequence[Law],
    runs: Sequence[Run],
    parts: Mapping[RandomVariable, Floats],
    conditions: Conditions,
    rng: np.random.Generator,
) -> dict[RandomVariable, Floats]:
    from bayesrun.backends.integration.ancestral import extend

    rows, values = len(next(iter(parts.values()))), dict[Variable, Floats]()
    for run in runs:
        if run.variable in parts:
            values[run.variable] = np.full((rows, run.variable.size), run.variable.lowest, np.float64)
            values[run.variable][:, run.positions] = parts[run.variable]
    drawn = dict(extend(leaves, values, rows, rng))
    for known in conditions.findings, conditions.interventions:
        for variable, held in Series.of(known).arrays.items():
            drawn[variable] = np.where(np.isnan(held), drawn[variable], held)
    return {run.variable: drawn[run.variable][:, run.positions] for run in runs if run.variable not in parts}


def _cells(variable: RandomVariable, column: np.ndarray) -> Cells:
    if variable.states:
        return Cells(column.astype(np.int32), "text", variable.states)
    return Cells(column + float(variable.lowest))


REBINDABLE = True
QUERIES = {"sample": _sample}
