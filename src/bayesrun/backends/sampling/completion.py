"""Draws of every variable, from draws of the free coordinates. Each is made when it is first asked for."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from bayesrun.algebra.graph import Array, Expr, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.backends.sampling.averaging import averaged
from bayesrun.backends.sampling.preparation import generator
from bayesrun.backends.sampling.space.space import Space
from bayesrun.backends.sampling.summation.recovery import recover
from bayesrun.model.laws import Law
from bayesrun.posteriors.base import Settings
from bayesrun.posteriors.sampled.draws import Draws


class Completed(Draws):
    """Draws whose values are a `Completion`."""

    def averaged(self, quantities: Array) -> tuple[Expr, Expr]:
        values = self.batch.values
        assert isinstance(values, Completion)
        return averaged(quantities, values.space.steps, values.descendants)


class Completion(Mapping[Variable, Floats]):
    """`positions` has shape (chains, draws, dimension), and each value (chains, draws, size)."""

    def __init__(self, space: Space, positions: Floats, descendants: Sequence[Law], settings: Settings) -> None:
        self.space, self.descendants, self._settings = space, descendants, settings
        self._waiting = list(descendants)
        self._shape = positions.shape[:2]
        self._positions = positions.reshape(self._shape[0] * self._shape[1], space.dimension)
        self._variables = dict.fromkeys([*space.problem.variables, *(v for law in descendants for v in law.variables)])
        self._values: dict[Variable, Floats] = {}
        self._lock = threading.Lock()

    def __getitem__(self, variable: Variable) -> Floats:
        if variable not in self._variables:
            raise KeyError(variable)
        with self._lock:
            self._draw_forward(variable)
            return self._made(variable).reshape(*self._shape, variable.size)

    def __contains__(self, variable: object) -> bool:
        return variable in self._variables

    def __iter__(self) -> Iterator[Variable]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def _made(self, variable: Variable) -> Floats:
        if variable not in self._values:
            self._require(variable)
            space = self.space
            drawn = self._labels[variable] if variable in space.discrete else space.values(variable, self._positions)
            self._values[variable] = space.blanked(variable, drawn)
        return self._values[variable]

    def _require(self, variable: Variable) -> None:
        self._settings.budget.require(len(self._positions) * variable.size, f"the draws of `{variable.name}`")

    @cached_property
    def _labels(self) -> dict[Variable, Floats]:
        values: dict[Variable, Floats] = {variable: self._made(variable) for variable in self.space.continuous}
        return recover(self.space.steps, values, len(self._positions), generator(self._settings.seed, "labels"))

    def _draw_forward(self, variable: Variable) -> None:
        wanted, laws = {variable}, list[Law]()
        while more := [law for law in self._waiting if law not in laws and not wanted.isdisjoint(law.variables)]:
            laws += more
            wanted.update(v for law in more for v in (*law.variables, *law.parents) if isinstance(v, Variable))
        if laws:
            from bayesrun.backends.integration.ancestral import extend

            for each in wanted:
                self._require(each)
            sampled = self.space.problem.variables
            known = {each: self._made(each) for each in wanted if each in self._values or each in sampled}
            rng = generator(self._settings.seed, f"{len(self._waiting)} from {variable.name}")
            self._values |= extend([law for law in self._waiting if law in laws], known, len(self._positions), rng)
            self._waiting = [law for law in self._waiting if law not in laws]
