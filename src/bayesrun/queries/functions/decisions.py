"""Queries about decisions: what to do, what that is worth, and what more knowledge would add."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesrun.algebra.graph import Array
from bayesrun.algebra.reads import reads
from bayesrun.errors import InferenceError, ModelError
from bayesrun.model.conditions import plain_element
from bayesrun.model.expressions.values import Value
from bayesrun.model.expressions.written import arguments
from bayesrun.model.variables import name_of
from bayesrun.planner.decisions import DecidingPlanner
from bayesrun.planner.strategies import Clue, Strategy
from bayesrun.posteriors.base import Estimate, combine
from bayesrun.queries.decisions import Options
from bayesrun.queries.functions.information import candidates, ranked
from bayesrun.queries.question import Context, Question, Result, from_estimate, plain
from bayesrun.queries.scope import QueryScope
from bayesrun.syntax import nodes as ast


def _arguments(scope: QueryScope, node: ast.Call, *names: str) -> dict[str, ast.Expression]:
    given = arguments(node, names, len(names), conditions=True)
    if scope.model.diagram is None or not scope.model.diagram.utilities:
        raise ModelError(f"`{node.function}` needs a utility", hint="add `decision` and `utility` statements")
    return given


def _planner(context: Context) -> DecidingPlanner:
    assert isinstance(context.planner, DecidingPlanner)
    return context.planner


def _best(context: Context, clue: Clue | None = None) -> Strategy:
    planner = _planner(context)
    return planner.strategist.best(planner.settled(context.whole()), context.settings, context.trace, clue)


def _expected_utility(scope: QueryScope, node: ast.Call) -> Question:
    _arguments(scope, node)
    return scope.finish(Question(lambda context: from_estimate(_best(context).worth), ()), (), node.given)


def _policy(scope: QueryScope, node: ast.Call) -> Question:
    _arguments(scope, node)

    def run(context: Context) -> Result:
        strategy, rules, options = _best(context), dict[str, list[dict[str, Any]]](), {}
        for decision, policy in strategy.policies().items():
            context.settings.budget.require(30 * policy.options.size, f"the policy of `{name_of(decision)}`")
            names, states = list(map(name_of, policy.given)), [variable.outcomes for variable, _ in policy.given]
            possible, own = strategy.possible(policy.given), decision[0].outcomes
            rules[name_of(decision)] = [
                {"given": dict(zip(names, map(tuple.__getitem__, states, row), strict=True)), "choose": own[choice]}
                for row, choice in zip(np.argwhere(possible).tolist(), policy.choices[possible].tolist(), strict=True)
            ]
            options[name_of(decision)] = Options(own, policy.options[possible].tolist())
        worth = strategy.worth
        return Result(rules, worth.method, "policy", plain(worth.mcse), worth.notes, options)

    return scope.finish(Question(run), (), node.given)


def _information_value(scope: QueryScope, node: ast.Call) -> Question:
    clues, listed = candidates(scope, _arguments(scope, node, "x")["x"], discrete=False)

    def run(context: Context) -> Result:
        before = _best(context).worth
        return ranked({name: _gain(context, before, name, clue) for name, clue in clues.items()}, listed)

    return scope.finish(Question(run, None if listed else ()), [clue.array for clue in clues.values()], node.given)


def _gain(context: Context, before: Estimate, name: str, clue: Value) -> Estimate:
    planner, expr = _planner(context), context.filled(clue.array).expr
    situation, order = planner.settled(context.whole()), list(planner.diagram.known)
    wanted = (read for own in (reads(expr), *(law.reads() for law in situation.laws)) for read in own)
    stage = 1 + max(map(order.index, planner.strategist.open_behind(wanted, situation.conditions)), default=-1)
    if stage == len(order):
        return Estimate(0.0, "graph", notes=(f"`{name}` cannot be known in time to change any decision",))
    if clue.states:
        after = _best(context, Clue(expr, len(clue.states), stage)).worth
    elif not stage and (best := planner.strategist.knowing(plain_element(expr), situation)) is not None:
        after = context.ask([Array(best)], lambda posterior, xs: posterior.expectation(xs[0]))
    else:
        raise InferenceError(
            f"`{name}` has no list of states, and is not all that is uncertain in the utilities",
            hint=f"ask about an event, or about `cut({name}, [edges])`",
        )
    both = combine([before, after])
    gain = float(both.value[1] - both.value[0])
    if both.mcse is not None:
        return both._replace(value=max(gain, 0.0), mcse=float(both.mcse.sum()))
    return both._replace(value=gain if gain > 1e-12 * np.abs(both.value).max() else 0.0)


QUERIES = {"policy": _policy, "expected_utility": _expected_utility, "information_value": _information_value}
