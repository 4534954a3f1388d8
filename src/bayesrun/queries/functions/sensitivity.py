"""`sensitivity(...)`: how fast an answer changes with each entry of the tables, or each constant of the priors."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrun.algebra.graph import Array
from bayesrun.algebra.operations import Floats
from bayesrun.errors import InferenceError, ModelError, listing
from bayesrun.limits import collector_paused
from bayesrun.model.expressions.written import arguments
from bayesrun.model.variables import Element
from bayesrun.queries.question import Context, Question, Result
from bayesrun.queries.scope import QueryScope
from bayesrun.syntax import nodes as ast

if TYPE_CHECKING:
    from bayesrun.backends.factor_graph.posterior import NetworkPosterior

_ROUNDING = 1e-13


def _sensitivity(scope: QueryScope, node: ast.Call) -> Question:
    asked = arguments(node, ("x",), 1, conditions=True)["x"]
    question, diagram = scope.question(asked), scope.model.diagram
    if question.shape != ():
        hint = "as in `sensitivity(P(Rain = yes))` or `sensitivity(E(mu))`"
        raise ModelError("`sensitivity` takes a query whose answer is one number", asked.span, hint)
    if not all(variable.finite and variable.role == "node" for variable in scope.model.variables):
        from bayesrun.queries.functions.robustness import by_constants

        return scope.finish(by_constants(scope, asked), (), node.given)
    if not isinstance(asked, ast.Call) or asked.function not in ("P", "E", "expected_utility"):
        message = "on a network, `sensitivity` takes `P(...)`, `E(...)` or `expected_utility()`"
        raise ModelError(message, asked.span, "ask for the sensitivity of each part")
    informed = asked.function == "expected_utility"
    terms = list(map(Array, diagram.utilities.values())) if diagram and informed else question.targets
    found = Question(lambda context: _by_entries(context, terms, informed), None, question.targets)
    return scope.finish(found, terms, (*asked.given, *node.given))


def _by_entries(context: Context, terms: Sequence[Array], informed: bool) -> Result:
    """Of the mean of the sum of `terms`. Decisions are `informed` if they take account of all the conditions."""
    settings, planner, terms = context.settings, context.planner, list(map(context.filled, terms))
    if settings.method not in (None, "elimination", "junction_tree"):
        raise InferenceError(f"`{settings.method}` cannot give derivatives", hint="leave the method out")
    situation, diagram = planner.settled(context.whole()), planner.model.diagram
    if diagram is not None:
        from bayesrun.planner.decisions import DecidingPlanner

        assert isinstance(planner, DecidingPlanner)
        planner = planner.optimal(situation, settings) if informed else planner.acting(situation, terms, settings)[0]
    entries = partial(_entries, terms=terms, decisions=diagram.known if diagram else ())
    if found := planner.on_network(situation, entries, settings, context.trace):
        return found._replace(notes=found.notes + ("the decisions are made as they are now",) * bool(diagram))
    raise InferenceError(
        "the derivatives by table entries need a plain network, small enough for exact inference",
        hint="leave `predictive` and long chains out",
    )


@collector_paused()
def _entries(network: NetworkPosterior, terms: Sequence[Array], decisions: Collection[Element]) -> Result:
    from bayesrun.backends.factor_graph.derivatives import derivatives, in_proportion
    from bayesrun.backends.factor_graph.graph import Factor

    network.log_evidence()  # names the findings, if they conflict
    grounding, quantities = network.tabulate([term.expr for term in terms])
    budget, count = network.settings.budget, len(grounding.elements)
    partials: dict[int, Floats] = {}
    for scope, values in quantities:
        if not np.isfinite(values).all():
            raise InferenceError("this is infinite or undefined for some states", hint="look for 0 / 0, or log(0)")
        found = derivatives(grounding.exact, Factor(scope, values), network.evidence, network.extra, budget)
        partials.update({at: table + partials.get(at, 0) for at, table in found.items()})
    chances = {number for number, element in enumerate(grounding.elements) if element not in decisions}
    own = {
        at: factor for at, factor in enumerate(grounding.factors) if factor.conditional and factor.scope[-1] in chances
    }
    tables = {at: factor for at, factor in own.items() if max(factor.scope) < count}
    budget.require(50 * sum(factor.table.size for factor in tables.values()), "a list of every entry")
    names = list(map(grounding.name, range(count)))
    states = [variable.outcomes for variable, _ in grounding.elements]
    records: list[dict[str, Any]] = []
    sizes = []
    for at, ((*parents, child), table, _, _) in tables.items():
        slopes = np.zeros(table.shape)
        if at in partials:
            slopes = in_proportion(table, partials[at])
            slopes[np.abs(slopes) <= _ROUNDING * np.abs(partials[at]).max(axis=-1, keepdims=True)] = 0
        rows = _rows([names[parent] for parent in parents], [states[parent] for parent in parents])
        cells = zip(
            itertools.product(rows, states[child]), table.ravel().tolist(), slopes.ravel().tolist(), strict=True
        )
        name = names[child]
        records += [
            {"node": name, "state": state, "given": given, "value": value, "derivative": slope}
            for (given, state), value, slope in cells
        ]
        sizes.append(np.abs(slopes).ravel())
    # In single precision, the two entries of a row tie, and so keep their order.
    order = np.argsort(-np.concatenate([[], *sizes]).astype(np.float32), kind="stable").tolist()
    large = [f"`{names[factor.scope[-1]]}`" for at, factor in own.items() if at not in tables]
    notes = (f"the entries of {listing(large)} are left out, since no full table is made for them",) if large else ()
    return Result(list(map(records.__getitem__, order)), "junction_tree", "records", notes=notes)


def _rows(names: Sequence[str], states: Sequence[Sequence[str]]) -> list[dict[str, str]]:
    rows: list[dict[str, str]] = [{}]
    for name, own in zip(names, states, strict=True):
        rows = [{**row, name: state} for row in rows for state in own]
    return rows


QUERIES = {"sensitivity": _sensitivity}
