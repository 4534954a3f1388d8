"""The model as a graph of named nodes, for questions that need no numbers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.graph import Positions
from bayesrun.algebra.reads import reads
from bayesrun.errors import ModelError, Span
from bayesrun.model.conditions import plain_elements
from bayesrun.model.declarations import observed_name
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.expressions.values import counting, from_variable
from bayesrun.model.graphs.dependencies import Dependencies
from bayesrun.model.laws import Law, Potential
from bayesrun.model.networks import TableFactor
from bayesrun.model.statements.namespace import Namespace
from bayesrun.model.statements.regions import base_of
from bayesrun.model.variables import RandomVariable, element_names
from bayesrun.syntax import nodes as ast


class Edge(NamedTuple):
    tail: str
    head: str
    directed: bool
    span: Span


class Structure:
    """Each element and each observation is a node. `cliques` are the sets of nodes joined without direction."""

    def __init__(
        self,
        variables: Sequence[tuple[RandomVariable, Positions | None]],
        laws: Iterable[Law],
        observations: Iterable[tuple[Law, RandomVariable, Positions]],
        factors: Iterable[TableFactor | Potential],
        edges: Iterable[Edge],
    ) -> None:
        """Each variable comes with the positions that exist, or None for all."""
        observations = list(observations)
        everything = dict.fromkeys([*(variable for variable, _ in variables), *(data for _, data, _ in observations)])
        graph = Dependencies(everything, laws, causal=True)
        names = [name for variable in everything for name in element_names(variable.name, variable.domain)]
        exists = [graph.nodes(variable)[slice(None) if at is None else at] for variable, at in variables]
        for law, data, places in observations:
            rows = graph.graph.add(law.plate.size)
            graph.connect(rows, law.reads())
            exists.append(graph.nodes(data)[places.ravel()])
            graph.graph.connect(exists[-1], slice(None), np.repeat(rows, places.shape[1]))
        joints = [joint for factor in factors for joint in _joints(graph, factor)]
        self.parents: dict[str, set[str]] = {}
        self.specified: set[str] = set()
        for node in np.concatenate([np.empty(0, np.intp), *exists]).tolist():
            self.parents.setdefault(names[node], set()).update(names[parent] for parent in graph.parents(node))
            if graph.defined[node] or graph.element(node)[0].role == "missing":
                self.specified.add(names[node])
        self.cliques = [{names[node] for node in graph.parents(joint)} for joint in joints]
        self.edges = list(edges)
        for edge in self.edges:
            if not edge.directed:
                self.cliques.append({edge.tail, edge.head})
            elif edge.head not in self.specified:
                self.parents[edge.head].add(edge.tail)
        self.children: dict[str, set[str]] = {name: set() for name in self.parents}
        self.neighbours: dict[str, set[str]] = {name: set() for name in self.parents}
        for child, parents in self.parents.items():
            for parent in parents:
                self.children[parent].add(child)
        for first, second in (pair for clique in self.cliques for pair in combinations(clique, 2)):
            self.neighbours[first].add(second)
            self.neighbours[second].add(first)

    def disagreements(self) -> Iterator[ModelError]:
        """Where edges point at a node that has a table or distribution, they must be its parents."""
        arriving: dict[str, dict[str, Span]] = {}
        for edge in self.edges:
            if edge.directed and edge.head in self.specified:
                arriving.setdefault(edge.head, {})[edge.tail] = edge.span
        for head, tails in arriving.items():
            for tail in tails.keys() - self.parents[head]:
                message = f"there is an edge from `{tail}` to `{head}`, whose distribution does not mention it"
                yield ModelError(message, tails[tail], f"add `{tail}` to its parents, or remove the edge")
            for parent in sorted(self.parents[head] - tails.keys()):
                message = f"`{head}` depends on `{parent}`, but its edges leave that out"
                yield ModelError(message, next(iter(tails.values())), f"add `edge {parent} -> {head}`")


def _joints(graph: Dependencies, factor: TableFactor | Potential) -> list[int]:
    """A new node for each row of a factor, whose parents are what that row joins."""
    if isinstance(factor, Potential):
        rows = graph.graph.add(factor.plate.size)
        graph.connect(rows, reads(factor.term, factor.plate))
    else:
        rows = graph.graph.add(len(factor.columns[0].positions) if factor.columns else 0)
        for column in factor.columns:
            graph.graph.connect(rows, slice(None), graph.nodes(column.variable)[column.positions])
    joints: list[int] = rows.tolist()
    return joints


def node_names(scope: Scope, node: ast.Expression) -> list[list[str]]:
    """The graph's nodes that an expression names, for each place of the scope."""
    assert isinstance(scope.names, Namespace)
    value, name = scope.value(node), observed_name(node)
    if name in scope.names.declarations.likelihoods:
        value = from_variable(RandomVariable(name, scope.value(base_of(node)).labels))
        value = scope.subscripted(value, node.indices, name) if isinstance(node, ast.Index) else value
    dims = (*scope.axes, *value.dims)
    whole = value._replace(dims=dims, labels=counting([dim.size for dim in dims]))
    places, present = plain_elements(whole), whole.present().ravel()
    if not value.random or (not value.dims and None in places) or not any(places):
        raise ModelError(
            f"`{node.span.text}` is not a variable of the graph", node.span, "name a node, a prior or observed data"
        )
    size = max(1, len(places) // max(1, math.prod(axis.size for axis in scope.axes)))
    found = [
        place[0].element_name(place[1]) if place and exists else None
        for place, exists in zip(places, present, strict=True)
    ]
    return [[name for name in found[start : start + size] if name] for start in range(0, len(found), size)]
