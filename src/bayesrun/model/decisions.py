"""A model's decisions, in the order in which they are made, and the utilities that judge them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from bayesrun.algebra.arrays import element
from bayesrun.algebra.build import take
from bayesrun.algebra.graph import Expr, in_order
from bayesrun.algebra.reads import Read, reads
from bayesrun.errors import ModelError, located
from bayesrun.model.expressions.values import Value, numeric
from bayesrun.model.graphs.dependencies import Dependencies
from bayesrun.model.model import Model
from bayesrun.model.variables import Element, element_names, name_of


class Diagram:
    """`known` has what each decision is told, earliest decision first. Each also remembers all that came before.

    A decision is a node with no law: the planner gives it one, a policy, when a query needs it.
    """

    def __init__(self, model: Model) -> None:
        declarations = model.names.declarations
        self.utilities = dict(pair for name in declarations.utilities for pair in _terms(model, name))
        self._graph = Dependencies(model.variables, model.laws)
        variables = (model.names.variables[name] for name in declarations.decisions)
        told: dict[Element, list[Element]] = {own: [] for variable in variables for own in model.elements_of(variable)}
        for law in model.laws:
            if law.name in declarations.decisions:
                raise ModelError(f"`{law.name}` is a decision, so it has no distribution", law.span, "remove this")
        by_name = {name_of(decision): own for decision, own in told.items()}
        for edge in model.edges:
            if edge.directed and edge.head in by_name and edge.tail in model.by_name:
                by_name[edge.head].append(model.by_name[edge.tail])
        self.known = told
        self.known = {decision: told[decision] for decision in self._order()}

    def behind(self, wanted: Iterable[Read]) -> list[Element]:
        """The decisions that are read, or that can affect what is."""
        reached = self._graph.ancestry(wanted)
        return [(variable, at) for variable, at in self.known if reached[self._graph.nodes(variable)[at]]]

    def read_by(self, utility: Expr) -> list[Element]:
        reached = Dependencies(self._graph.variables, ()).ancestry(reads(utility))
        return list(map(self._graph.element, np.flatnonzero(reached).tolist()))

    def _order(self) -> list[Element]:
        earlier = {
            decision: self.behind(read for own in told for read in reads(take(*own)))
            for decision, told in self.known.items()
        }
        order = in_order(earlier, earlier.__getitem__)  # the model's edges are known to have no cycle
        for first, second in pairwise(order):
            if first not in earlier[second]:
                one, other = name_of(first), name_of(second)
                raise ModelError(
                    f"nothing says whether the decision `{one}` or `{other}` is made first",
                    second[0].span,
                    f"let the later one know the earlier, after its `|` or with `edge {one} -> {other}`",
                )
        return order


def _terms(model: Model, name: str) -> Iterator[tuple[str, Expr]]:
    with located(model.names.declarations.utilities[name]):
        thing = model.names.resolve(name)
        if not isinstance(thing, Value):
            raise ModelError(f"the utility `{name}` is not a number", hint="give a number for each outcome")
        value = numeric(thing)
    names = element_names(name, value.labels)
    for at in np.flatnonzero(value.present()).tolist():
        yield names[at], element(value.array, at)
