"""`sensitivity(...)`: how fast an answer changes with each entry of the tables, or each constant of the priors."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrun.algebra.graph import Array
from bayesrun.algebra.operations import Floats
from bayesrun.errors import InferenceError, ModelError, listing
from bayesrun.model.expressions.written import arguments
from bayesrun.model.variables import Element, name_of
from bayesrun.queries.packed import Packed, plain
from bayesrun.queries.question import Context, Question, Result
from bayesrun.queries.scope import QueryScope
from bayesrun.syntax import nodes as ast

if TYPE_CHECKING:
    from bayesrun.backends.factor_graph.posterior import NetworkPosterior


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


def _entries(network: NetworkPosterior, terms: Sequence[Array], decisions: Collection[Element]) -> Result:
    from bayesrun.backends.factor_graph.derivatives import slopes

    network.log_evidence()  # names the findings, if they conflict
    grounding, quantities = network.tabulate([term.expr for term in terms])
    if not all(np.isfinite(values).all() for _, values in quantities):
        raise InferenceError("this is infinite or undefined for some states", hint="look for 0 / 0, or log(0)")
    budget, elements = network.settings.budget, grounding.elements
    found = slopes(grounding.exact, quantities, network.evidence, network.extra, budget)
    names, scopes, values, derivatives, large = list(map(name_of, elements)), [], [], [], []
    for place, (scope, table, conditional, _) in enumerate(grounding.factors):
        if not conditional or scope[-1] >= len(elements) or elements[scope[-1]] in decisions:
            continue
        if max(scope) >= len(elements):
            large.append(f"`{names[scope[-1]]}`")
            continue
        scopes.append(scope)
        values.append(table.ravel())
        derivatives.append(found[place].ravel() if place in found else np.zeros(table.size))
    budget.require(50 * sum(map(len, values)), "a list of every entry")
    numbers = np.array([np.concatenate([[], *own]) for own in (values, derivatives)]).T
    entries = Entries(names, [variable.outcomes for variable, _ in elements], scopes, numbers)
    notes = (f"the entries of {listing(large)} are left out, since no full table is made for them",) if large else ()
    return Result(entries, "junction_tree", "records", notes=notes)


class Entries(Packed):
    """The value of each entry of some tables and the derivative by it, largest first. `numbers` go table by table."""

    def __init__(
        self, names: Sequence[str], states: Sequence[Sequence[str]], scopes: Sequence[Sequence[int]], numbers: Floats
    ) -> None:
        self._names, self._states, self._scopes = names, states, scopes
        # In single precision, the two entries of a row tie, and so keep their order.
        self._order = np.argsort(-np.abs(numbers[:, 1].clip(-1e38, 1e38)).astype(np.float32), kind="stable")
        self.array = numbers.take(self._order, axis=0)

    def first(self, count: int) -> list[dict[str, Any]]:
        cells: list[tuple[str, dict[str, str], str]] = []
        for *parents, child in self._scopes:
            rows: list[dict[str, str]] = [{}]
            for parent in parents:
                rows = [{**row, self._names[parent]: state} for row in rows for state in self._states[parent]]
            cells += product([self._names[child]], rows, self._states[child])
        chosen = zip(map(cells.__getitem__, self._order[:count].tolist()), *plain(self.array[:count].T), strict=True)
        return [
            {"node": node, "state": state, "given": given, "value": value, "derivative": slope}
            for (node, given, state), value, slope in chosen
        ]


QUERIES = {"sensitivity": _sensitivity}
