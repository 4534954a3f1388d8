"""The E step: what the gaps in the cases are expected to hold, under some tables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesrun.backends.chains.counts import ChainCounts
from bayesrun.backends.factor_graph.gaps import Gaps, Uses
from bayesrun.errors import Declined
from bayesrun.learning.cases import Cases, Family, Setting
from bayesrun.learning.tables.blocks import Conditioned, blocks_of
from bayesrun.native.kernels import Floats, Ints

_LEAST_LOG_RATIO = -300.0  # so that a number far from the likeliest line is never impossible


class Expectation:
    """Tables and statistics are listed as `families` are. Serves one thread."""

    def __init__(self, setting: Setting, families: Sequence[Family]) -> None:
        cases, self._declared, order, self.budget = self.setting = setting
        self.cases, self.families, self._blocks = cases, families, blocks_of(cases, families, self.budget)
        self._discrete = [at for at, family in enumerate(families) if not cases.is_gaussian(family)]
        uses, self._starts = [], [0]
        for family in (*(families[at] for at in self._discrete), *(family for family, _ in self._declared)):
            uses.append(Uses(family.members, np.full(len(family.children), self._starts[-1])))
            self._starts.append(self._starts[-1] + math.prod(cases.shape(family.members[0])))
        for block in self._blocks:
            stride = len(block.keys) * block.size
            uses.append(Uses(block.keys, self._starts[-1] + np.arange(0, stride, block.size), stride))
            self._starts.append(self._starts[-1] + stride * len(cases.weights))
        self._layout = cases.sizes, uses, cases.states, cases.weights, order

    @cached_property
    def _gaps(self) -> Gaps:
        return Gaps(*self._layout, self.budget)

    @cached_property
    def _counter(self) -> ChainCounts | Gaps:
        try:
            return ChainCounts(*self._layout)
        except Declined:
            return self._gaps

    def _packed(self, tables: Sequence[Floats]) -> tuple[Floats, list[Conditioned], Floats]:
        """All the factors end to end, the blocks, and the log of what each case's likelihoods were divided by."""
        parts = [*(tables[at] for at in self._discrete), *(table for _, table in self._declared)]
        found, shift = [block.condition(tables) for block in self._blocks], np.zeros(len(self.cases.weights))
        for block, conditioned in zip(self._blocks, found, strict=True):
            logs = np.where(self._allowed(block.keys), conditioned.logs, -np.inf)
            peak = logs.max(axis=0)
            parts.append(np.exp(np.maximum(logs - peak, _LEAST_LOG_RATIO)).T)
            shift += peak.reshape(len(shift), -1).sum(axis=1)
        return np.concatenate([part.ravel() for part in parts]), found, shift

    def _allowed(self, keys: Ints) -> np.ndarray:
        """Whether each combination of some keys agrees with each sample's cells."""
        allowed = np.ones((1, len(keys) * len(self.cases.weights)), bool)
        for nodes in keys.T:
            cells = self.cases.states[nodes].T.ravel()
            own = (cells < 0) | (cells == np.arange(self.cases.sizes[nodes[0]])[:, None])
            allowed = (allowed[:, None] & own).reshape(-1, len(cells))
        return allowed

    def statistics(self, tables: Sequence[Floats]) -> tuple[float, list[Floats]]:
        """The log likelihood, and the expected statistics."""
        packed, found, shift = self._packed(tables)
        logs, counts = self._counter.counts(packed)
        parts = [counts[start:end] for start, end in zip(self._starts, self._starts[1:], strict=False)]
        expected = {at: part.reshape(tables[at].shape) for at, part in zip(self._discrete, parts, strict=False)}
        for block, conditioned, part in zip(self._blocks, found, parts[len(parts) - len(found) :], strict=True):
            expected.update(block.statistics(conditioned, part.reshape(-1, block.size).T, tables))
        return float(((logs + shift) * self.cases.weights).sum()), [expected[at] for at in range(len(tables))]

    def completed(self, tables: Sequence[Floats], copies: Ints, rng: np.random.Generator) -> Cases:
        """Copies of each case, which share its weight, with the gaps drawn."""
        cases = self.cases
        self.budget.require(2.0 * copies.sum() * cases.nodes, "the cases with their gaps filled in")
        packed, found, _ = self._packed(tables)
        origins = np.repeat(np.arange(len(copies)), copies)
        states = self._gaps.draw(packed, copies, rng)
        completed = Cases(cases.sizes, states, cases.numbers[:, origins], (cases.weights / copies)[origins])
        for block, conditioned in zip(self._blocks, found, strict=True):
            block.fill(conditioned, completed, origins, rng)
        return completed
