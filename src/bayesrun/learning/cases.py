"""Cases as plain arrays, and the families of nodes whose tables are learned from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.errors import LimitError
from bayesrun.limits import Budget
from bayesrun.native.kernels import Floats, Ints, Ints32

_LEADING_KEYS = 3  # so few numbers tell most cases apart, and the others need only sort the ties


class Family(NamedTuple):
    """Nodes that share one table, each with a row of its discrete parents (`keys`) and of its continuous ones."""

    children: Ints
    keys: Ints
    regressors: Ints

    @property
    def parents(self) -> Ints:
        return np.hstack([self.keys, self.regressors])

    @property
    def members(self) -> Ints:
        return np.column_stack([self.keys, self.regressors, self.children])


class Cases(NamedTuple):
    """Nodes are numbered, the discrete ones first. Each has a line of `states` (-1 for a gap) or of `numbers` (NaN).

    Numbers are standardised. A column of both is one case, which counts `weights` times.
    """

    sizes: Ints
    states: Ints32
    numbers: Floats
    weights: Floats

    @property
    def discrete(self) -> int:
        return len(self.sizes)

    @property
    def nodes(self) -> int:
        return len(self.sizes) + len(self.numbers)

    def gaps(self) -> np.ndarray:
        return np.vstack([self.states < 0, np.isnan(self.numbers)])

    def incomplete(self) -> np.ndarray:
        """Whether each node has any gap."""
        return np.asarray(self.gaps().any(axis=1))

    def hidden(self) -> np.ndarray:
        """Whether each node has nothing but gaps."""
        return np.asarray(self.gaps().all(axis=1))

    def family(self, child: int, parents: Sequence[int]) -> Family:
        line = np.array([parents], np.int64)
        return Family(np.array([child]), line[:, line[0] < self.discrete], line[:, line[0] >= self.discrete])

    def is_gaussian(self, family: Family) -> bool:
        return bool(family.children[0] >= self.discrete)

    def shape(self, nodes: Ints) -> tuple[int, ...]:
        return tuple(self.sizes[nodes].tolist())

    def combination(self, scopes: Ints) -> Ints:
        """For each row of `scopes` and each case, the position of its states in a table over those nodes."""
        position = np.zeros((len(scopes), len(self.weights)), np.int64)
        for nodes in scopes.T:
            position *= self.sizes[nodes[0]]
            position += self.states[nodes]
        return position

    def grouped(self) -> Cases:
        """Identical cases as one, in an order that does not depend on the order that they came in."""
        if len(self.weights) == 1:
            return self
        keys, room = [np.zeros(len(self.weights), np.int64)], 1 << 62
        for line, size in zip(self.states, self.sizes.tolist(), strict=True):
            if room <= size:
                keys, room = [*keys, np.zeros_like(keys[0])], 1 << 62
            keys[-1] *= size + 1
            keys[-1] += line + 1
            room //= size + 1
        keys += [np.fmin(line, np.inf).view(np.int64) for line in self.numbers]
        order = np.lexsort(keys[-_LEADING_KEYS:])
        if len(keys) > _LEADING_KEYS or np.ptp(self.weights):
            tied = _repeats(keys[-_LEADING_KEYS:], order)
            tied = np.flatnonzero(np.bincount(np.r_[tied, tied - 1]))
            order[tied] = order[tied][np.lexsort([key[order[tied]] for key in (self.weights, *keys)])]
        order = order[self.weights[order] > 0]
        starts = np.delete(np.arange(len(order)), _repeats(keys, order))
        states, numbers = self.states.take(order[starts], axis=1), self.numbers.take(order[starts], axis=1)
        return Cases(self.sizes, states, numbers, np.add.reduceat(self.weights[order], starts))


def _repeats(keys: Sequence[Ints], order: Ints) -> Ints:
    """The places in `order` at which every key is as it was at the place before."""
    places = np.arange(1, len(order))
    for key in reversed(keys):
        places = places[key[order[places]] == key[order[places - 1]]]
    return places


class Setting(NamedTuple):
    """The cases, the `declared` tables that bear on their gaps, and the discrete nodes in order along their index."""

    cases: Cases
    declared: Sequence[tuple[Family, Floats]]
    order: Ints
    budget: Budget


def keep_going(budget: Budget, task: str, done: int, total: int | None = None) -> None:
    """Report progress. Learning that is cut short would give another network, so the deadline is a fault."""
    budget.report(task, done, total)
    if budget.expired:
        raise LimitError("the time ran out while learning", hint="raise --max-time, or lower `restarts`")
