"""The samplers that each method may use on a problem, from the cheapest to the strongest."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from bayesrun.backends.factor_graph.approximate.collapsing import collapse, core_order
from bayesrun.backends.factor_graph.approximate.conditioning import Conditioned
from bayesrun.backends.factor_graph.approximate.gibbs import Gibbs
from bayesrun.backends.factor_graph.approximate.proposals import informed_proposal
from bayesrun.backends.factor_graph.approximate.sequential import Sequential, batch_width
from bayesrun.backends.factor_graph.approximate.tally import Layout
from bayesrun.backends.factor_graph.approximate.trust import Sampler
from bayesrun.backends.factor_graph.approximate.weighted import Weighted
from bayesrun.errors import Declined
from bayesrun.native.kernels import Ints32
from bayesrun.native.random import stream
from bayesrun.posteriors.base import Settings


class Effort(NamedTuple):
    """Numbers of entries: in all tables summed out beforehand, in one of them, in a proposal, in a block's table."""

    whole: int
    table: int
    proposal: int
    block: int


EFFORTS = (Effort(1 << 24, 1 << 11, 1 << 18, 1 << 4), Effort(1 << 26, 1 << 14, 1 << 22, 1 << 7))
_BYTES_AN_ENTRY = 64  # with working copies


class Samplers:
    def __init__(self, problem: Conditioned, layout: Layout, settings: Settings) -> None:
        self._problem, self._layout, self._settings = problem, layout, settings
        room = settings.budget.memory // _BYTES_AN_ENTRY
        self._efforts = [Effort(*(min(entries, room) for entries in effort)) for effort in EFFORTS]
        self._collapses: dict[Effort, Conditioned] = {}
        self._audits = 0

    def __iter__(self) -> Iterator[Sampler]:
        problem, method = self._problem, self._settings.method
        if method in ("forward", "rejection", "likelihood_weighting"):
            yield self._ancestral(method)
            return
        if method not in (None, "importance", "gibbs"):
            raise Declined(f"`{method}` is not a way to draw from a network")
        if method == "gibbs" and not self._layout.groups and problem.core and self._collapsed(self._efforts[0]).core:
            raise Declined("Gibbs sampling does not estimate the probability of the evidence")
        if method is None and problem.directed:
            yield self._ancestral("likelihood_weighting" if problem.findings else "forward")
        for effort in self._efforts:
            collapsed = self._collapsed(effort)
            if not collapsed.core:
                notes = ("one block held every variable, so the draws are independent",) if method == "gibbs" else ()
                exact = Sequential(problem.sizes, {}, collapsed.tail, ())
                yield Weighted(
                    method or "importance", exact, collapsed.constant, self._layout, self._settings, None, notes
                )
                return
            if method != "gibbs":
                yield from self._importance(collapsed, effort)
            if method != "importance" and self._layout.groups:
                yield Gibbs(collapsed, effort.block, self._layout, self._settings)

    def _ancestral(self, method: str) -> Sampler:
        problem = self._problem
        if not problem.directed:
            raise Declined("it draws each variable given its parents, and some variables here have only factors")
        if method == "forward" and problem.findings:
            raise Declined("forward sampling cannot take evidence into account")
        sequence = Sequential(problem.sizes, {}, problem.priors + problem.tail, problem.findings)
        witnesses = self._witnesses if method == "likelihood_weighting" and problem.findings else None
        return Weighted(method, sequence, problem.constant, self._layout, self._settings, witnesses)

    def _importance(self, collapsed: Conditioned, effort: Effort) -> Iterator[Sampler]:
        def sampler(problem: Conditioned, order: list[int]) -> Sampler:
            proposal = informed_proposal(problem, order, effort.proposal // len(order), self._settings.budget)
            return Weighted("importance", proposal, problem.constant, self._layout, self._settings, self._witnesses)

        if self._problem.directed:
            yield sampler(self._problem, self._problem.core[::-1])
        limit = effort.proposal // len(collapsed.core)
        yield sampler(collapsed, list(core_order(collapsed, limit)))

    def _collapsed(self, effort: Effort) -> Conditioned:
        if effort not in self._collapses:
            self._collapses[effort] = collapse(self._problem, effort.whole, effort.table)
        return self._collapses[effort]

    def _witnesses(self, count: int) -> Iterator[Ints32]:
        collapsed = self._collapsed(self._efforts[0])
        if collapsed.core:
            yield from self._chains.witnesses(count)
            return
        exact, width = Sequential(collapsed.sizes, {}, collapsed.tail, ()), batch_width(collapsed.sizes)
        self._audits += 1
        for done in range(0, count, width):
            yield exact.draw(min(width, count - done), stream(self._settings.seed, 3, self._audits, done)).states

    @cached_property
    def _chains(self) -> Gibbs:
        effort = self._efforts[0]
        return Gibbs(self._collapsed(effort), effort.block, self._layout, self._settings)
