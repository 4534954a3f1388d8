"""Blocks of variables that are jointly Gaussian given the rest."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from bayesrun.algebra.build import number, select, take
from bayesrun.algebra.graph import Axis, Expr, Positions
from bayesrun.backends.conjugate.factors import Factor, Setting, names, priors_of
from bayesrun.backends.conjugate.normal.squares import Square, gaussian_part
from bayesrun.backends.conjugate.rows import over
from bayesrun.errors import BayesError, Declined
from bayesrun.model.laws import Potential
from bayesrun.model.variables import RandomVariable

Readers = Mapping[RandomVariable, list[Factor]]


class Block:
    """Variables, and every factor that reads them as squares. The elements that they define are numbered from 0."""

    def __init__(self, variables: Sequence[RandomVariable], readers: Readers, setting: Setting) -> None:
        self.variables = list(variables)
        self.factors = list(dict.fromkeys(factor for variable in variables for factor in readers[variable]))
        self.priors = priors_of(variables, self.factors)
        self.squares: list[tuple[Factor, Square]] = []
        self.rests: list[Factor] = []
        for factor in self.factors:
            squares, rest = gaussian_part(factor, set(variables), setting)
            self.squares += [(factor, square) for square in squares]
            self.rests.append(factor.remnant(Potential(factor.plate, rest)))

    @cached_property
    def _defined(self) -> list[Positions]:
        laws = [prior.law for prior in self.priors if prior.law]
        slots = [np.concatenate([law.slots[v].ravel() for law in laws if v in law.slots]) for v in self.variables]
        return [np.sort(positions[positions >= 0]) for positions in slots]

    @cached_property
    def owner(self) -> Positions:
        """For each element, which of the variables it belongs to."""
        return np.repeat(np.arange(len(self.variables)), list(map(len, self._defined)))

    @cached_property
    def position(self) -> Positions:
        return np.concatenate(self._defined)

    @property
    def size(self) -> int:
        return len(self.owner)

    def numbering(self, variable: object) -> Positions:
        """The number of the element at each position of a variable, and 0 where there is none."""
        which = next(index for index, own in enumerate(self.variables) if own is variable)
        numbers = np.zeros(self.variables[which].size, np.intp)
        numbers[self._defined[which]] = np.flatnonzero(self.owner == which)
        return numbers

    def read(self, elements: Positions, plate: Axis, dim: Axis) -> Expr:
        """Elements of shape (plate, dim), each of whose columns belongs to one variable."""
        owners, which = np.unique(self.owner[elements[0]], return_inverse=True)
        options = []
        for option, owner in enumerate(owners):
            columns = np.flatnonzero(which == option)
            own = self.position[elements]
            if len(columns) == 1:
                position = over(own[:, columns], plate)
            else:
                position = over(np.where(which == option, own, own[:, columns[:1]]), plate, dim)
            options.append(take(self.variables[owner], position))
        return select(over(which, dim), options)

    def singular(self, setting: Setting) -> BayesError:
        """What it means that the squares leave some direction free."""
        if all(factor.origin.law and factor.proper for factor in self.factors):
            return Declined(f"the data tell too little about {names(self.variables)} for the arithmetic")
        return setting.improper(self.priors, "there are too few rows to determine it, or the predictors are collinear")

    def name(self, elements: Positions) -> str:
        return ", ".join(self.variables[owner].name for owner in dict.fromkeys(self.owner[elements].tolist()))


def gaussian_blocks(readers: Readers, setting: Setting) -> Iterator[Block]:
    """Connected blocks that can be integrated out whole, since nothing outside them descends from them but data."""

    def gaussian(variables: Sequence[RandomVariable], factors: Sequence[Factor]) -> bool:
        try:
            for factor in dict.fromkeys(factors):
                gaussian_part(factor, set(variables), setting)
        except Declined:
            return False
        return True

    lines = [variable for variable in readers if is_unbounded(variable, readers)]
    lines = [variable for variable in lines if gaussian([variable], priors_of([variable], readers[variable]))]
    for group in _connected(_closed(lines, readers), readers):
        try:
            yield Block(group, readers, setting)
        except Declined:
            chosen = able = [variable for variable in group if gaussian([variable], readers[variable])]
            if not gaussian(able, [factor for variable in able for factor in readers[variable]]):
                chosen = []
                for variable in sorted(able, key=lambda variable: variable.size)[::-1]:
                    if gaussian([*chosen, variable], readers[variable]):
                        chosen.append(variable)
            for part in _connected(_closed([variable for variable in group if variable in chosen], readers), readers):
                yield Block(part, readers, setting)


def is_unbounded(variable: RandomVariable, readers: Readers) -> bool:
    supports = (prior.law.distribution.support for prior in priors_of([variable], readers[variable]) if prior.law)
    return all((kind, number(lower), number(upper)) == ("real", -math.inf, math.inf) for kind, lower, upper in supports)


def _closed(variables: list[RandomVariable], readers: Readers) -> list[RandomVariable]:
    while True:
        members = set(variables)
        kept = [v for v in variables if all(members.issuperset(factor.defines) for factor in readers[v])]
        if len(kept) == len(variables):
            return kept
        variables = kept


def _connected(variables: list[RandomVariable], readers: Readers) -> Iterator[list[RandomVariable]]:
    order = {variable: index for index, variable in enumerate(variables)}
    unseen = set(variables)
    for start in variables:
        if start in unseen:
            unseen.remove(start)
            group = [start]
            for variable in group:
                for factor in readers[variable]:
                    linked = [other for other in factor.reads if isinstance(other, RandomVariable) and other in unseen]
                    unseen.difference_update(linked)
                    group += linked
            yield sorted(group, key=order.__getitem__)
