"""`mpe` and `map`: the likeliest joint states."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from bayesrun.algebra.graph import Array, Positions
from bayesrun.algebra.operations import Floats
from bayesrun.errors import ModelError
from bayesrun.model.conditions import Conditions, plain_elements
from bayesrun.model.expressions.written import arguments
from bayesrun.model.series import LONG, Series
from bayesrun.model.variables import Chained, Element, RandomVariable, Run, reading
from bayesrun.posteriors.base import Estimate
from bayesrun.queries.packed import Assignment
from bayesrun.queries.quantities import long_run, unknown_part, whole_run
from bayesrun.queries.question import Context, Question, Result, plain
from bayesrun.queries.scope import QueryScope
from bayesrun.syntax import nodes as ast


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


REBINDABLE = True
QUERIES = {"mpe": _likeliest, "map": _likeliest}
