"""The one form that every program and imported network is lowered to."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from bayesrun.model.conditions import Conditions
from bayesrun.model.laws import Law, Potential
from bayesrun.model.networks import TableFactor
from bayesrun.model.statements.namespace import Namespace
from bayesrun.model.variables import Element, RandomVariable

if TYPE_CHECKING:
    from bayesrun.algebra.graph import Positions
    from bayesrun.model.decisions import Diagram
    from bayesrun.model.graphs.structure import Edge, Structure
    from bayesrun.model.statements.likelihoods import Observation


class Learned(Protocol):
    """The laws that `learn` estimated. Draws of them from their posterior are independent unless `markov`."""

    laws: list[Law]
    markov: bool

    def draws(self, rng: np.random.Generator) -> Iterator[list[Law]]: ...


class Model:
    """Random variables, their joint density, and what was observed. Nothing changes once `build` has returned it.

    `free` nodes have no law: only factors and potentials weigh their states.
    """

    def __init__(self, names: Namespace) -> None:
        self.names = names
        self.variables: list[RandomVariable] = []
        self.laws: list[Law] = []
        self.observations: list[Observation] = []
        self.potentials: list[Potential] = []
        self.factors: list[TableFactor] = []
        self.free: list[RandomVariable] = []
        self.edges: list[Edge] = []
        self.observed = Conditions()
        self.learned: Learned | None = None
        self.diagram: Diagram | None = None
        self.notes: list[str] = []

    def with_laws(self, laws: list[Law]) -> Model:
        """A variant over the same variables, for a planner of its own."""
        other = copy.copy(self)
        other.laws = laws
        return other

    def existing(self, variable: RandomVariable) -> Positions | None:
        """The positions of a variable that statements define, or None if that is all of them."""
        if variable.role == "missing":
            positions = [np.arange(variable.size)[law.defined] for law in self.laws if law.variable is variable]
            return np.sort(np.concatenate([np.empty(0, np.intp), *positions]))
        unknown = self.names.unknowns.get(variable.name)
        return None if unknown is None else unknown.existing

    def elements_of(self, variable: RandomVariable) -> list[Element]:
        existing = self.existing(variable)
        return [(variable, position) for position in (range(variable.size) if existing is None else existing.tolist())]

    @cached_property
    def elements(self) -> list[Element]:
        return [element for variable in self.variables for element in self.elements_of(variable)]

    @cached_property
    def by_name(self) -> dict[str, Element]:
        return {variable.element_name(position): (variable, position) for variable, position in self.elements}

    @cached_property
    def structure(self) -> Structure:
        from bayesrun.model.graphs.structure import Structure

        return Structure(
            [(variable, self.existing(variable)) for variable in self.variables],
            self.laws,
            [(seen.law, seen.data, seen.places()) for seen in self.observations],
            [*self.factors, *self.potentials],
            self.edges,
        )
