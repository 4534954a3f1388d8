"""The E step: what the gaps in the cases are expected to hold, under some tables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise

import numpy as np

from bayesrun.backends.chains.counts import ChainCounts
from bayesrun.backends.factor_graph.gaps import Gaps, Uses
from bayesrun.errors import Declined
from bayesrun.learning.cases import Cases, Family, Setting
from bayesrun.learning.tables.blocks import Block, Conditioned, blocks_of
from bayesrun.learning.tables.estimates import Parts, statistics
from bayesrun.native.kernels import Floats, Ints


class Expectation:
    """The discrete `families` come first. Serves one thread."""

    def __init__(self, setting: Setting, families: Sequence[Family]) -> None:
        cases, self._declared, order, self.budget = self.setting = setting
        self.cases, self.families, self._gaussian = cases, families, list(filter(cases.is_gaussian, families))
        self._blocks, uses, self._starts = blocks_of(cases, self._gaussian, self.budget), [], [0]
        for family in (*families[: len(families) - len(self._gaussian)], *(family for family, _ in self._declared)):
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

    def _packed(self, tables: Parts) -> tuple[Floats, list[Conditioned]]:
        """All the factors end to end, and the blocks."""
        found = [block.condition(tables.gaussian) for block in self._blocks]
        parts = tables.discrete, *(table for _, table in self._declared), *(own.likelihoods.T for own in found)
        return np.concatenate([part.ravel() for part in parts]), found

    def statistics(self, tables: Parts) -> tuple[float, Parts]:
        """The log likelihood, and the expected statistics."""
        packed, found = self._packed(tables)
        (logs, counts), moments = self._counter.counts(packed), dict[int, Floats]()
        for block, own, shares in zip(self._blocks, found, self._of_blocks(counts), strict=True):
            moments.update(block.statistics(own, shares, tables.gaussian))
            logs = logs + own.log_peaks.reshape(len(logs), -1).sum(axis=1)
        expected = Parts(counts[: len(tables.discrete)], [moments[at] for at in sorted(moments)])
        return float((logs * self.cases.weights).sum()), expected

    def measured(self, tables: Parts) -> list[Floats]:
        """As `Block.measured`, for each Gaussian family."""
        shares = self._of_blocks(self._counter.counts(self._packed(tables)[0])[1]) if self._blocks else []
        return [own for _, own in sorted(chain(*map(Block.measured, self._blocks, shares)))]

    def _of_blocks(self, counts: Floats) -> list[Floats]:
        places = zip(self._blocks, pairwise(self._starts[~len(self._blocks) :]), strict=True)
        return [counts[start:end].reshape(-1, block.size).T for block, (start, end) in places]

    def completed(self, tables: Parts, copies: Ints, rng: np.random.Generator) -> tuple[Cases, Parts]:
        """Copies of each case, which share its weight, with the gaps drawn, and their statistics."""
        cases = self.cases
        self.budget.require(2.0 * copies.sum() * cases.nodes, "the cases with their gaps filled in")
        packed, found = self._packed(tables)
        origins = np.repeat(np.arange(len(copies)), copies)
        states, counts = self._gaps.draw(packed, copies, rng)
        completed = Cases(cases.sizes, states, cases.numbers[:, origins], (cases.weights / copies)[origins])
        for block, conditioned in zip(self._blocks, found, strict=True):
            block.fill(conditioned, completed, origins, rng)
        moments = [statistics(completed, family) for family in self._gaussian]
        return completed, Parts(counts[: len(tables.discrete)], moments)
