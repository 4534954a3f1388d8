"""Queries whose answers are joint states: the likeliest, and random draws."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Positions
from bayesrun.algebra.operations import Floats
from bayesrun.errors import ModelError, located
from bayesrun.model.conditions import Conditions, plain_elements
from bayesrun.model.inputs import Cells
from bayesrun.model.series import Series
from bayesrun.model.values import known_count
from bayesrun.model.variables import Element, RandomVariable, Run, reading
from bayesrun.model.written import arguments
from bayesrun.posteriors.base import EXACT, Estimate, Posterior
from bayesrun.queries.packed import Assignment
from bayesrun.queries.question import Context, Question, Result, plain
from bayesrun.queries.runs import long_run, unknown_part
from bayesrun.queries.scope import QueryScope
from bayesrun.queries.sinks import Rows
from bayesrun.syntax import nodes as ast

_DRAWS_AT_ONCE = 1 << 22  # numbers


def _likeliest(scope: QueryScope, node: ast.Call) -> Question:
    everything = node.function == "mpe"
    if everything:
        arguments(node, (), 0, conditions=True)
        elements = [place for place in scope.model.elements if place[0].role == "node" or place[0].finite]
    else:
        if not node.arguments or node.named:
            raise ModelError(
                "`map` needs the variables whose states are wanted", hint="as in `map(A, B)`; for all, use `mpe()`"
            )
        if len(node.arguments) == 1 and (path := long_run(scope.value(node.arguments[0]))):
            return scope.finish(Question(partial(_likeliest_path, path), None, path.arrays), (), node.given)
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


class _Path(Series):
    """A long assignment as findings, should it be used as a condition."""

    def __init__(self, run: Run, positions: Positions) -> None:
        self._run, self._positions = run, positions

    @cached_property
    def arrays(self) -> dict[RandomVariable, Floats]:  # type: ignore[override]
        held = np.full(self._run.variable.size, np.nan)
        held[self._run.positions] = self._positions + self._run.variable.lowest
        return {self._run.variable: held}


def _likeliest_path(path: Run, context: Context) -> Result:
    """As for any `map`, but in arrays."""
    wanted, known = unknown_part(path, context.whole().conditions)
    states, log = context.ask(wanted.arrays, lambda posterior, _: posterior.likeliest(wanted))
    positions = np.asarray(states, np.intp)
    if known is not None:
        known[known < 0] = positions
        positions = known
    return _result(path.names, [path.variable.outcomes], positions, log, _Path(path, positions))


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
    elements = scope.model.elements
    names = [variable.element_name(position) for variable, position in elements]

    def draw(context: Context, rows: int, rng: np.random.Generator) -> tuple[np.ndarray, str]:
        found = context.on_network(lambda network: network.draw_states(elements, rows, rng))
        if found is not None:
            return found

        def ask(posterior: Posterior, xs: Sequence[Array]) -> tuple[np.ndarray, str]:
            values, method = posterior.draw(rows, rng)
            parts = [
                np.broadcast_to(
                    evaluate(x, {v: values[v] for v in x.expr.sources if isinstance(v, RandomVariable)}),
                    (rows, *x.shape),
                )
                for x in xs
            ]
            return np.concatenate(parts, axis=1) - [variable.lowest for variable, _ in elements], method

        return context.ask(reading(elements), ask)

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
        at_once, methods = max(1, _DRAWS_AT_ONCE // max(1, len(elements))), list[str]()
        value: dict[str, list[Any]] | None = None
        if context.sink is not None:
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
            value = {name: _listed(place[0], own) for name, place, own in zip(names, elements, draws.T, strict=True)}
        method = "forward" if methods[0] in EXACT else methods[0]
        return Result(value, method, "rows", count**-0.5, detail=count)

    return scope.finish(Question(run), (), node.given)


def _cells(variable: RandomVariable, column: np.ndarray) -> Cells:
    if variable.states:
        return Cells(column.astype(np.float64), "text", variable.states)
    return Cells(column + float(variable.lowest))


def _listed(variable: RandomVariable, column: np.ndarray) -> list[Any]:
    if not variable.states:
        return list(plain(column + variable.lowest))
    listed: list[Any] = np.array(variable.states, object).take(column.astype(np.intp, copy=False)).tolist()
    return listed


QUERIES = {"mpe": _likeliest, "map": _likeliest, "sample": _sample}
