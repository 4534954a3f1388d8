"""Gaussian families as the discrete nodes see them: a likelihood for each case and each combination of their keys."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.learning.cases import Cases, Family
from bayesrun.limits import Budget
from bayesrun.native.kernels import Floats, Ints


class Conditioned(NamedTuple):
    """Arrays have any combination of keys first. A sample is one use of the block in one case."""

    log_likelihoods: Floats  # of each sample's observed numbers, less the greatest that its cells allow
    log_peaks: Floats  # those greatest
    means: Floats  # each sample, with its gaps at their expected values
    covariances: Floats  # of the gaps, for each pattern of them


class Block:
    """Gaussian families, by their place among those, that are tied together by gaps in their numbers."""

    def __init__(self, cases: Cases, families: Mapping[int, Family], budget: Budget) -> None:
        self.families, members = families, np.hstack([family.members for family in families.values()])
        _, firsts = np.unique(members[0], return_index=True)
        self.keys, self.nodes = np.split(members[:, firsts], [int((members[0, firsts] < cases.discrete).sum())], axis=1)
        self.shape = cases.shape(self.keys[0])
        self.size, width = math.prod(self.shape), self.nodes.shape[1]
        numbers = cases.numbers[self.nodes - cases.discrete].transpose(2, 0, 1).reshape(-1, width)
        budget.require(self.size * numbers.size * (width + 4), "filling in the empty cells of continuous nodes")
        self._gaps, self._numbers = np.isnan(numbers), np.nan_to_num(numbers)
        packed = np.packbits(self._gaps, axis=1)
        patterns = packed.view(np.dtype((np.void, packed.shape[1]))).ravel()
        _, firsts, self._pattern_of = np.unique(patterns, return_index=True, return_inverse=True)
        self._patterns = self._gaps[firsts]
        grid = np.indices(self.shape).reshape(len(self.shape), self.size)
        cells = cases.states[self.keys].transpose(1, 2, 0).reshape(len(self.shape), 1, len(numbers))
        self._allowed = ((cells < 0) | (cells == grid[..., None])).all(axis=0)
        self._rows: dict[int, Ints] = {}  # of each family's table, for each combination of the block's keys
        self._places: dict[int, Ints] = {}  # of its regressors and child among the block's nodes
        for at, family in families.items():
            self._rows[at] = np.zeros(self.size, np.int64)
            for key in family.keys[0]:
                self._rows[at] = self._rows[at] * cases.sizes[key] + grid[np.searchsorted(self.keys[0], key)]
            self._places[at] = np.searchsorted(self.nodes[0], family.members[0, family.keys.shape[1] :])

    def condition(self, tables: Sequence[Floats]) -> Conditioned:
        """Each family's standardised residual is linear in the nodes, so the gaps follow by least squares."""
        width, count = self.nodes.shape[1], len(self.families)
        slopes, shifts = np.zeros((self.size, width, count)), np.zeros((self.size, 1, count))
        logs = -0.5 * math.log(2 * math.pi) * (count - self._gaps.sum(axis=1)) + np.zeros((self.size, 1))
        for column, (at, places) in enumerate(self._places.items()):
            lines = tables[at].reshape(-1, len(places) + 1)[self._rows[at]]
            sd = lines[:, -1:]
            slopes[:, places, column] = np.hstack([-lines[:, 1:-1], np.ones_like(sd)]) / sd
            shifts[:, :, column] = lines[:, :1] / sd
            logs -= np.log(sd)
        both = self._patterns[:, :, None] & self._patterns[:, None, :]
        precisions = np.where(both, (slopes @ slopes.transpose(0, 2, 1))[:, None], np.eye(width))
        covariances = np.linalg.inv(precisions) * both
        means = np.broadcast_to(self._numbers, (self.size, *self._numbers.shape))
        if both.any():
            pull = (means @ slopes - shifts) @ slopes.transpose(0, 2, 1)
            means = means - np.einsum("ksij,ksj->ksi", covariances[:, self._pattern_of], pull)
            logs -= 0.5 * np.linalg.slogdet(precisions)[1][:, self._pattern_of]
        logs = np.where(self._allowed, logs - 0.5 * ((means @ slopes - shifts) ** 2).sum(axis=-1), -np.inf)
        peaks = logs.max(axis=0)
        return Conditioned(logs - peaks, peaks, means, covariances)

    def statistics(self, found: Conditioned, counts: Floats, tables: Sequence[Floats]) -> Iterator[tuple[int, Floats]]:
        """Each family's expected moments, given the expected `counts` of each combination and sample."""
        extended = np.concatenate([np.ones((*counts.shape, 1)), found.means], axis=-1)
        sums = (extended * counts[..., None]).transpose(0, 2, 1) @ extended
        by_pattern = [np.bincount(self._pattern_of, line, len(self._patterns)) for line in counts]
        sums[:, 1:, 1:] += np.einsum("kp,kpij->kij", np.array(by_pattern), found.covariances)
        for at, places in self._places.items():
            own, shape = np.r_[0, places + 1], tables[at].shape
            gathered = np.zeros((math.prod(shape[:-1]), len(own), len(own)))
            np.add.at(gathered, self._rows[at], sums[:, own[:, None], own])
            yield at, gathered.reshape(*shape, len(own))

    def measured(self, counts: Floats) -> Iterator[tuple[int, Floats]]:
        """For each family and combination of its keys, the expected count of cases in which its child is no gap."""
        for at, places in self._places.items():
            yield at, np.bincount(self._rows[at], (counts * ~self._gaps[:, places[-1]]).sum(axis=1)).astype(np.float64)

    def fill(self, found: Conditioned, completed: Cases, origins: Ints, rng: np.random.Generator) -> None:
        """Draw the numbers that `completed` lacks. Its cases are copies of those at `origins`, with states drawn."""
        if self._patterns.any():
            uses, width = self.nodes.shape
            combination, sample = completed.combination(self.keys), origins * uses + np.arange(uses)[:, None]
            roots = np.linalg.cholesky(found.covariances + np.eye(width) * ~self._patterns[:, None, :])
            noise = rng.standard_normal((*sample.shape, width)) * self._gaps[sample]
            noise = np.einsum("ucij,ucj->uci", roots[combination, self._pattern_of[sample]], noise)
            drawn = found.means[combination, sample] + noise
            completed.numbers[self.nodes - completed.discrete] = drawn.transpose(0, 2, 1)


def blocks_of(cases: Cases, families: Sequence[Family], budget: Budget) -> list[Block]:
    open_ = cases.incomplete()
    groups: list[tuple[set[int], dict[int, Family]]] = []
    for at, family in enumerate(families):
        own = family.members[0, family.keys.shape[1] :]
        ties, joined = set(own[open_[own]].tolist()), {at: family}
        for group in [group for group in groups if group[0] & ties]:
            groups.remove(group)
            ties, joined = ties | group[0], {**group[1], **joined}
        groups.append((ties, joined))
    return [Block(cases, joined, budget) for _, joined in groups]
