"""Build a model that has `learn` statements: its nodes first, then its edges, then its tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from bayesrun.errors import BayesError, ModelError, located, raise_all
from bayesrun.learning.columns import with_nodes
from bayesrun.learning.network import LearnedTables
from bayesrun.learning.numbering import Numbering
from bayesrun.learning.statement import Request, lower_requests
from bayesrun.limits import Budget
from bayesrun.model.declarations import Declarations
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.graphs.digraph import Digraph
from bayesrun.model.graphs.structure import Edge
from bayesrun.model.inputs import DataValue
from bayesrun.model.model import Model
from bayesrun.model.statements.build import add_edges, build, edge_ends, lowering
from bayesrun.model.statements.checks import cycle_error
from bayesrun.model.statements.namespace import Namespace
from bayesrun.model.statements.regions import key_of
from bayesrun.native.kernels import Floats, Ints
from bayesrun.syntax import nodes as ast


def build_learned(
    declarations: Declarations, data: Mapping[str, DataValue | ast.Expression], budget: Budget, seed: int
) -> tuple[Model, list[BayesError]]:
    """As `build`."""
    raise_all(declarations.faults)
    statements = [statement for statement in declarations.statements if isinstance(statement, ast.Learn)]
    with lowering(statements[0].span):
        requests, notes = lower_requests(Scope(Namespace(declarations, data, budget)), statements, seed), list[str]()
    for request in sorted(requests, key=lambda request: "nodes" not in request.parts):
        if request.source is not None:
            with located(request.span):
                declarations = with_nodes(declarations, request.source, "nodes" in request.parts, request.span, notes)
    return build(declarations, data, budget, partial(_learn, requests, notes))


def _learn(requests: Sequence[Request], notes: list[str], model: Model, edges: Sequence[ast.Edges]) -> None:
    model.notes += notes
    numbering = Numbering(model)
    arcs = _declared_arcs(numbering, edges, any("tables" in request.parts for request in requests))
    for request in requests:
        if request.parts != ("nodes",):
            with located(request.span):
                arcs = _serve(request, numbering, arcs)
    model.notes = list(dict.fromkeys(model.notes))


def _serve(request: Request, numbering: Numbering, arcs: Ints) -> Ints:
    """Returns the arcs, with any that were learned."""
    model, start = numbering.model, list[Floats]()
    if model.factors or model.potentials or model.free:
        raise ModelError(
            "a model with factors or potentials cannot be learned", hint="`learn` is for directed networks"
        )
    cases, units = numbering.cases(request.source)
    if not numbering.lawless.any():
        model.notes.append("every node has a table or a distribution already, so nothing is learned")
        return arcs
    if "edges" in request.parts:
        from bayesrun.learning.edges import learn_edges

        found = learn_edges(numbering, cases, arcs, request)
        arcs, start = np.argwhere(found.arcs), list(found.statistics)
        if "tables" not in request.parts:
            model.edges += [Edge(numbering.name(tail), numbering.name(head), True, request.span) for head, tail in arcs]
    if "tables" in request.parts:
        model.learned = learned = LearnedTables(numbering, cases, units, [*numbering.families(arcs)], request, start)
        model.laws += learned.laws
        model.notes += learned.notes()
    return arcs


def _declared_arcs(numbering: Numbering, edges: Sequence[ast.Edges], become_laws: bool) -> Ints:
    """A row of (child, parent) for each arc into a node with no law. The model keeps those that become no law."""
    parts = [np.empty((0, 2), np.int64)]
    for tail, head, directed in (ends for statement in edges for ends in edge_ends(statement)):
        with lowering(head.span):
            arcs, variable = numbering.arcs(tail, head), numbering.model.names.variables.get(key_of(head) or "")
            learned = variable in numbering.first and numbering.lawless[numbering.of(variable)].any()
            if learned and (arcs is None or not directed):
                raise ModelError(
                    f"`{head.span.text}` is learned, so its edges must be directed and come from nodes",
                    hint="write `edge A -> B`, where `A` is declared with `node` or is a column",
                )
            if arcs is not None:
                parts.append(arcs.compress(numbering.lawless[arcs[:, 0]], axis=0))
            if arcs is None or not become_laws or len(parts[-1]) < len(arcs):
                add_edges(numbering.model, tail, head, directed)
    arcs, graph = np.concatenate(parts), Digraph(len(numbering.owner))
    graph.connect(arcs[:, 0], np.arange(len(arcs)), arcs[:, 1])
    for law in numbering.laws:
        if len(own := numbering.defined_by(law)) == 1:
            graph.connect(own, None, numbering.read_by(law))
    if cycle := [numbering.name(node) for node in graph.order()[1] if node < len(numbering.owner)]:
        raise cycle_error(cycle, edges[0].span if edges else None)
    return arcs
