"""Queries whose answers are joint states: the likeliest, and random draws."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Positions, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.errors import ModelError, located
from bayesrun.model.conditions import Conditions, plain_elements
from bayesrun.model.expressions.values import known_count
from bayesrun.model.expressions.written import arguments
from bayesrun.model.inputs import Cells
from bayesrun.model.laws import Law, Problem
from bayesrun.model.series import LONG, Series
from bayesrun.model.variables import Chained, Element, RandomVariable, Run, reading
from bayesrun.planner.routes import is_long_chain
from bayesrun.posteriors.base import EXACT, Estimate, Posterior
from bayesrun.queries.functions.runs import long_run, unknown_part, whole_run
from bayesrun.queries.packed import Assignment, Draws
from bayesrun.queries.question import Context, Question, Result, plain
from bayesrun.queries.rows.sinks import Rows
from bayesrun.queries.scope import QueryScope
from bayesrun.syntax import nodes as ast

_NUMBERS_AT_ONCE, _ROWS_AT_ONCE = 1 << 22, 1 << 16


def _likeliest(scope: QueryScope, node: ast.Call) -> Question:
    everything = node.function == "mpe"
    if everything:
        arguments(node, (), 0, conditions=True)
        variables = [variable for variable in scope.model.variables if variable.role == "node" or variable.finite]
        if all(variable.finite for variable in variables) and sum(v.size for v in variables) > LONG * len(variables):
            return scope.finish(_Paths([whole_run(scope.model, v) for v in variables], True).question(), (), node.given)
        elements = [place for variable in variables for place in scope.model.elements_of(variable)]
    else:
        if not node.arguments or node.named:
            raise ModelError(
                "`map` needs the variables whose states are wanted", hint="as in `map(A, B)`; for all, use `mpe()`"
            )
        runs = list(filter(None, (long_run(scope.value(argument)) for argument in node.arguments)))
        if len({run.variable for run in runs}) == len(node.arguments):
            return scope.finish(_Paths(runs, False).question(), (), node.given)
        elements = list(dict.fromkeys(place for argument in node.arguments for place in _elements(scope, argument)))
    if not elements:
        raise ModelError(
            "this model has no discrete variables", hint="for the peak of the parameters' density, ask for `mode()`"
        )
    names = {place: place[0].element_name(place[1]) for place in elements}
    endless = [place for place in elements if not place[0].finite]

    def run(context: Context) -> Result:
        known = context.whole().conditions.known
        for place in endless:
            if place not in known:
                hint = "name the discrete variables in `map(...)`, or ask for `mode(x)`"
                raise ModelError(f"`{names[place]}` has no list of states to choose from", hint=hint)
        wanted = [place for place in elements if place not in known]
        found = context.on_network(lambda network: network.likeliest(wanted))
        states, log = found or context.ask(reading(wanted), lambda posterior, _: posterior.likeliest(wanted))
        held = {place: state + place[0].lowest for place, state in zip(wanted, states, strict=True)}
        if not everything:
            held = {place: held[place] if place in held else known[place] for place in elements}
        positions = [int(value - place[0].lowest) for place, value in held.items()]
        return _result([names[place] for place in held], [place[0].outcomes for place in held], positions, log, held)

    return scope.finish(Question(run, None, () if everything else tuple(reading(elements))), (), node.given)


def _result(
    names: Sequence[str],
    states: Sequence[tuple[str, ...]],
    positions: Any,
    log: Estimate,
    held: Mapping[Element, float],
) -> Result:
    errors = None
    if log.mcse is not None:
        errors = {"probability": plain(log.mcse * math.exp(log.value)), "log_probability": plain(log.mcse)}
    content = Assignment(names, states, positions, log.value)
    return Result(content, log.method, "assignment", errors, log.notes, Conditions(held))


class _Findings(Series):
    """A long assignment, should it be used as a condition."""

    def __init__(self, runs: Sequence[Run], states: Sequence[Positions]) -> None:
        self._runs, self._states = runs, states

    @cached_property
    def arrays(self) -> dict[RandomVariable, Floats]:  # type: ignore[override]
        arrays = {run.variable: np.full(run.variable.size, np.nan) for run in self._runs}
        for run, states in zip(self._runs, self._states, strict=True):
            arrays[run.variable][run.positions] = states + run.variable.lowest
        return arrays


class _Paths:
    """As for any `map` or `mpe`, but in arrays. The answer about `everything` leaves out what is known."""

    def __init__(self, runs: Sequence[Run], everything: bool) -> None:
        self._runs, self._everything = runs, everything
        self._joined = lru_cache(maxsize=1)(_joined)  # the same object each time, by which a plan is known

    def question(self) -> Question:
        return Question(self._run, None, () if self._everything else tuple(a for run in self._runs for a in run.arrays))

    def _run(self, context: Context) -> Result:
        conditions = context.whole().conditions
        parts = [unknown_part(run, conditions) for run in self._runs]
        wanted, arrays = self._joined(*(run for run, _ in parts if run))
        found, log = context.ask(arrays, lambda posterior, _: posterior.likeliest(wanted))
        shown, states, rest = [], [], np.asarray(found, np.intp)
        for whole, (run, known) in zip(self._runs, parts, strict=True):
            own, rest = rest[: len(run)], rest[len(run) :]
            if known is not None and not self._everything:
                known[known < 0] = own
                run, own = whole, known
            if run:
                shown.append(run)
                states.append(own)
        if len(shown) == 1:
            return _result(shown[0].names, [shown[0].variable.outcomes], states[0], log, _Findings(shown, states))
        names, outcomes = Chained(run.names for run in shown), Chained([r.variable.outcomes] * len(r) for r in shown)
        return _result(names, outcomes, np.concatenate([rest, *states]), log, _Findings(shown, states))


def _joined(*runs: Run) -> tuple[Sequence[Element], Sequence[Array]]:
    return Chained(runs), [array for run in runs for array in run.arrays]


def _elements(scope: QueryScope, node: ast.Expression) -> list[Element]:
    value = scope.value(node)
    places = [place for place, exists in zip(plain_elements(value), value.present().ravel(), strict=True) if exists]
    if not all(place and place[0].finite and place[0].role != "predictive" for place in places):
        raise ModelError(
            f"`{node.span.text}` is not a discrete variable", node.span, "for any other quantity, ask for `mode(x)`"
        )
    return [place for place in places if place]


def _sample(scope: QueryScope, node: ast.Call) -> Question:
    size = arguments(node, ("n",), 1, conditions=True)["n"]
    with located(size.span):
        count = known_count(scope.value(size), "the number of draws", 1)
    runs = list(filter(len, (whole_run(scope.model, variable) for variable in scope.model.variables)))
    if not runs:
        raise ModelError("this model has no variables to draw", hint="declare some with `prior` or `node`")
    elements = Chained(runs)

    def draw(context: Context, rows: int, rng: np.random.Generator) -> tuple[np.ndarray, str]:
        found = context.on_network(lambda network: network.draw_states(scope.model.elements, rows, rng))
        if found is not None:
            return found

        leaves = _leaves_of_chain(context)
        asked = [run for run in runs if all(law.variable is not run.variable for law in leaves)]

        def ask(posterior: Posterior, xs: Sequence[Array]) -> tuple[np.ndarray, str]:
            values, method = posterior.draw(rows, rng)
            parts = {
                run.variable: np.broadcast_to(
                    evaluate(x, {v: values[v] for v in x.expr.sources if isinstance(v, RandomVariable)}),
                    (rows, *x.shape),
                )
                for run, x in zip(asked, xs, strict=True)
            }
            if leaves:
                parts |= _drawn_from(leaves, runs, parts, context.whole().conditions, rng)
            return np.hstack([parts[run.variable] - run.variable.lowest for run in runs]), method

        return context.ask([array for run in asked for array in run.arrays], ask)

    def parts(context: Context, at_once: int, methods: list[str]) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(context.settings.seed)
        for start in range(0, count, at_once):
            settings = (
                context.settings._replace(seed=context.settings.seed + start)
                if context.on_network(bool)
                else context.settings
            )
            draws, method = draw(context._replace(settings=settings), min(at_once, count - start), rng)
            methods.append(method)
            context.settings.budget.report("Drawing", min(count, start + at_once), count)
            yield draws

    def run(context: Context) -> Result:
        at_once, methods = min(max(1, _NUMBERS_AT_ONCE // len(elements)), _ROWS_AT_ONCE), list[str]()
        value: Draws | None = None
        if context.sink is not None:
            names = list(Chained(run.names for run in runs))
            context.sink(
                Rows(
                    {
                        name: _cells(place[0], column)
                        for name, place, column in zip(names, elements, draws.T, strict=True)
                    }
                )
                for draws in parts(context, at_once, methods)
            )
        else:
            context.settings.budget.require(
                2 * count * len(elements), "these draws", hint="write them to a file with --output"
            )
            (draws,) = parts(context, count, methods)
            value = Draws([(run.names, run.variable.states, run.variable.lowest) for run in runs], draws)
        method = "forward" if methods[0] in EXACT else methods[0]
        return Result(value, method, "rows", count**-0.5, detail=count)

    return scope.finish(Question(run), (), node.given)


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
QUERIES = {"mpe": _likeliest, "map": _likeliest, "sample": _sample}
