"""Gibbs steps for a full conditional with no closed form, taken for many elements and chains at once."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from bayesrun.algebra.evaluate import Evaluator
from bayesrun.algebra.graph import Array, Positions, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.reads import reads
from bayesrun.backends.sampling.nuts.trajectory import OUTSIDE
from bayesrun.errors import Declined
from bayesrun.model.laws import Law
from bayesrun.model.variables import RandomVariable, Range

# For each variable, its values in each chain.
State: TypeAlias = dict[Variable, Floats]

_MOST_STATES = 1000
_MOST_TURNS = 100
_MOST_WIDTHS = 30


class Move(ABC):
    """Updates some elements of a variable. Each row of each density reads at most one of them, its owner."""

    method: str

    def __init__(self, variable: RandomVariable, positions: Positions, owned: list[tuple[Array, Positions]]) -> None:
        self.variable, self.positions, self._owned = variable, positions, owned
        self.range = variable.range or Range()

    @abstractmethod
    def apply(self, state: State, rng: np.random.Generator, warming: bool) -> None: ...

    def log_density(self, state: State, x: Floats) -> Floats:
        """Of each element's full conditional at `x`, whose leading dimensions end with the chains."""
        batch, count = math.prod(x.shape[:-1]), x.shape[-1]
        repeats = batch // x.shape[-2]
        values = {variable: np.tile(rows, (repeats, 1)) for variable, rows in state.items()}
        values[self.variable][:, self.positions] = x.reshape(batch, count)
        evaluator, sums = Evaluator(values), np.zeros(batch * (count + 1))
        for density, owner in self._owned:
            rows = np.broadcast_to(evaluator.array(density), (batch, len(owner)))
            sums += np.bincount((np.arange(batch)[:, None] * (count + 1) + owner).ravel(), rows.ravel(), len(sums))
        result = sums.reshape(batch, count + 1)[:, :count].reshape(x.shape)
        return np.where(result > OUTSIDE, result, -np.inf)


class Enumeration(Move):
    method = "computed for each of its values"

    def apply(self, state: State, rng: np.random.Generator, warming: bool) -> None:
        choices = np.arange(self.range.low, self.range.high + 1)
        shape = (len(choices), len(state[self.variable]), len(self.positions))
        scores = self.log_density(state, np.broadcast_to(choices[:, None, None], shape))
        # Until the chain has found values that the evidence allows, it wanders.
        scores = np.where(np.isfinite(scores).any(axis=0), scores, 0)
        state[self.variable][:, self.positions] = choices[np.argmax(scores + rng.gumbel(size=shape), axis=0)]


class Slice(Move):
    """Stepping out and shrinking, from Neal (2003), Slice sampling. A count is the whole part of a real number."""

    method = "drawn by slice sampling"
    _width: Floats | float = 1.0

    def apply(self, state: State, rng: np.random.Generator, warming: bool) -> None:
        whole = self.range.whole
        old = state[self.variable][:, self.positions]
        start = old + rng.random(old.shape) if whole else old

        def density(x: Floats) -> Floats:
            return self.log_density(state, np.floor(x) if whole else x)

        level = density(start) - rng.standard_exponential(old.shape)
        low = start - self._width * rng.random(old.shape)
        ends, outwards = np.stack([low, low + self._width]), np.array([-1.0, 1.0])[:, None, None]
        left = rng.integers(_MOST_WIDTHS, size=old.shape)
        allowed = np.stack([left, _MOST_WIDTHS - 1 - left])
        while (growing := (allowed > 0) & (density(ends) > level)).any():
            ends, allowed = ends + growing * outwards * self._width, np.where(growing, allowed - 1, 0)
        new, searching = start, np.ones(old.shape, np.bool_)
        for _ in range(_MOST_TURNS):
            trial = ends[0] + (ends[1] - ends[0]) * rng.random(old.shape)
            # From an impossible point any other is as good.
            found = searching & (density(trial) >= level)
            new, searching = np.where(found, trial, new), searching & ~found
            if not searching.any():
                break
            ends = np.where([trial < start, trial >= start], trial, ends)
        if warming:
            self._width = 0.9 * self._width + 0.3 * np.abs(new - start).mean(axis=0)
        state[self.variable][:, self.positions] = np.floor(new) if whole else new


def moves_of(variable: RandomVariable, laws: Sequence[Law], densities: Sequence[Array]) -> list[Move]:
    """Moves that cover the elements that `laws` define: all at once, by turns along a chain, or one at a time."""
    if any(law.distribution.support.kind not in ("real", "integer", "ordered") for law in laws):
        raise Declined(f"the full conditional of `{variable}` has no closed form, and its elements cannot move alone")
    positions = np.sort(np.concatenate([law.slots[variable][law.slots[variable] >= 0] for law in laws]))
    reach = variable.range or Range()
    few = reach.finite and reach.high - reach.low < _MOST_STATES
    densities = [density for density in densities if variable in density.expr.sources]
    for turns in (1, 2, 3, len(positions)):
        if turns > _MOST_TURNS:
            break
        moves: list[Move] = []
        for group in (positions[first::turns] for first in range(turns)):
            owners = [_owners(density, variable, group) for density in densities]
            owned = [(density, owner) for density, owner in zip(densities, owners, strict=True) if owner is not None]
            if len(owned) == len(densities):
                moves.append((Enumeration if few else Slice)(variable, group, owned))
        if len(moves) == turns:
            return moves
    raise Declined(f"the {len(positions)} elements of `{variable}` depend on each other too closely")


def _owners(density: Array, variable: Variable, group: Positions) -> Positions | None:
    """For each row, which of the group it reads, or the group's length for none. None if a row reads several."""
    (plate,) = density.dims
    if len(group) == 1:
        return np.zeros(plate.size, np.intp)
    index = np.full(variable.size, len(group))
    index[group] = np.arange(len(group))
    least, most = np.full(plate.size, len(group)), np.full(plate.size, -1)
    for source, rows, positions in reads(density.expr, plate):
        if variable not in source.sources:
            continue
        if source is not variable or positions is None:
            return None
        members = index[positions]
        inside = members < len(group)
        if rows is not None:
            np.minimum.at(least, rows[inside], members[inside])
            np.maximum.at(most, rows[inside], members[inside])
        elif inside.any():
            least, most = np.minimum(least, members[inside].min()), np.maximum(most, members[inside].max())
    return None if np.any(least < most) else least
