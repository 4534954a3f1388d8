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

# Outside logs, a Gaussian likelihood is raised to this, so that a number far from the likeliest line stays possible.
_LEAST_LOG, _UNFELT = -300.0, 1e-14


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

    def _conditioned(self, tables: Parts) -> list[Conditioned]:
        return [block.condition(tables.gaussian) for block in self._blocks]

    def _packed(self, tables: Parts, found: Sequence[Conditioned], in_logs: bool) -> Floats:
        """All the factors end to end."""
        chances = [tables.discrete, *(table for _, table in self._declared)]
        logs = [own.log_likelihoods.T for own in found]
        with np.errstate(divide="ignore"):
            if in_logs:
                parts = [*map(np.log, chances), *logs]
            else:
                parts = [*chances, *(np.exp(np.maximum(own, _LEAST_LOG)) for own in logs)]
        return np.concatenate([part.ravel() for part in parts])

    def _counts(self, tables: Parts, found: Sequence[Conditioned]) -> tuple[Floats, Floats]:
        """Raising a likelihood did no harm if it is given no weight even so."""
        logs, counts = self._counter.counts(self._packed(tables, found, in_logs=False))
        for own, shares in zip(found, self._of_blocks(counts), strict=True):
            if shares.max(where=own.log_likelihoods < _LEAST_LOG, initial=0) > _UNFELT * self.cases.weights.min():
                return self._gaps.counts(self._packed(tables, found, in_logs=True), in_logs=True)
        return logs, counts

    def statistics(self, tables: Parts) -> tuple[float, Parts]:
        """The log likelihood, and the expected statistics."""
        found = self._conditioned(tables)
        (logs, counts), moments = self._counts(tables, found), dict[int, Floats]()
        for block, own, shares in zip(self._blocks, found, self._of_blocks(counts), strict=True):
            moments.update(block.statistics(own, shares, tables.gaussian))
            logs = logs + own.log_peaks.reshape(len(logs), -1).sum(axis=1)
        expected = Parts(counts[: len(tables.discrete)], [moments[at] for at in sorted(moments)])
        return float((logs * self.cases.weights).sum()), expected

    def measured(self, tables: Parts) -> list[Floats]:
        """As `Block.measured`, for each Gaussian family."""
        shares = self._of_blocks(self._counts(tables, self._conditioned(tables))[1]) if self._blocks else []
        return [own for _, own in sorted(chain(*map(Block.measured, self._blocks, shares)))]

    def _of_blocks(self, counts: Floats) -> list[Floats]:
        places = zip(self._blocks, pairwise(self._starts[~len(self._blocks) :]), strict=True)
        return [counts[start:end].reshape(-1, block.size).T for block, (start, end) in places]

    def completed(self, tables: Parts, copies: Ints, rng: np.random.Generator) -> tuple[Cases, Parts]:
        """Copies of each case, which share its weight, with the gaps drawn, and their statistics."""
        cases = self.cases
        self.budget.require(2.0 * copies.sum() * cases.nodes, "the cases with their gaps filled in")
        found, origins = self._conditioned(tables), np.repeat(np.arange(len(copies)), copies)
        in_logs = any(np.any((own.log_likelihoods < _LEAST_LOG) & np.isfinite(own.log_likelihoods)) for own in found)
        states, counts = self._gaps.draw(self._packed(tables, found, in_logs), copies, rng, in_logs)
        completed = Cases(cases.sizes, states, cases.numbers[:, origins], (cases.weights / copies)[origins])
        for block, conditioned in zip(self._blocks, found, strict=True):
            block.fill(conditioned, completed, origins, rng)
        moments = [statistics(completed, family) for family in self._gaussian]
        return completed, Parts(counts[: len(tables.discrete)], moments)
