"""Independent weighted draws: forward sampling, rejection, likelihood weighting and importance sampling.

Weights that look sound can hide a region that the proposal has never reached. So unless a bound rules that out, the
proposal is audited with witnesses, posterior draws made another way. Those that would outweigh every draw so far
measure the mass that is missing, and what they would change is added to the errors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesrun.backends.factor_graph.approximate import trust
from bayesrun.backends.factor_graph.approximate.sequential import Batch, Sequential, batch_width
from bayesrun.backends.factor_graph.approximate.tally import Layout, Tally
from bayesrun.backends.factor_graph.approximate.trust import Outcome, Sampler, in_parallel
from bayesrun.native.kernels import Floats, Ints, Ints32
from bayesrun.native.random import stream
from bayesrun.posteriors.base import Settings
from bayesrun.posteriors.sampled.diagnostics import LEAST_EFFECTIVE
from bayesrun.posteriors.sampled.sample import MOST_ERROR

Witnesses: TypeAlias = Callable[[int], Iterable[Ints32]]

_LANES = 16  # fixed, so that the order of sums does not depend on the number of threads
_FIRST_DRAWS = 4096
_GROWTH = 16  # the most by which one round multiplies the draws
_ROUNDING = 1e-7  # log weights this close are equal


class Audit(NamedTuple):
    """The mass found missing, the bias in each entry, the mass that could still hide, and draws to cure it."""

    missing: float = 0.0
    bias: Floats | float = 0.0
    hidden: float = 0.0
    draws: float = 0.0


class Weighted(Sampler):
    def __init__(
        self,
        method: str,
        sequence: Sequential,
        constant: float,
        layout: Layout,
        settings: Settings,
        witnesses: Witnesses | None = None,
        notes: tuple[str, ...] = (),
    ) -> None:
        """Without `witnesses`, the weights must all be 1, or be turned into 0 and 1 by rejection."""
        self.method, self._sequence, self._constant, self._settings = method, sequence, constant, settings
        self._witnesses, self._notes = witnesses, notes
        self._equal = witnesses is None and method != "rejection"
        self._tally, self._batches = Tally(layout), 0
        self._width, self._cost = batch_width(sequence.sizes), sequence.cost + 2 * len(layout.groups)
        self._wanted: float = settings.draws or _FIRST_DRAWS

    def estimate(self, patience: float) -> Outcome:
        while True:
            self._sample(int(min(self._wanted, self._settings.draws or max(_GROWTH * self._tally.draws, _FIRST_DRAWS))))
            outcome = self._judge(Audit())
            if outcome.values is not None and (not outcome.doubt or self._settings.unchecked):
                outcome = self._judge(self._audit())
            if not outcome.doubt or self._settings.draws or self._settings.budget.expired or outcome.work > patience:
                return outcome

    def draw(self, targets: Sequence[int], out: Ints32) -> None:
        """Rejection against the heaviest weight seen, above which the checks have shown there is little mass."""
        tally, budget, rows = self._tally, self._settings.budget, np.array(targets, dtype=np.int64)
        rate = 1.0 if self._equal else tally.total / tally.draws
        shares = [out[:, start : start + self._width] for start in range(0, out.shape[1], self._width)]
        done = [0] * len(shares)

        def fill(at: int, stop: Ints) -> None:
            share, number = shares[at], self._batches + at
            while (missing := share.shape[1] - done[at]) and not stop[0]:
                states, log_weights = self._batch(number, min(math.ceil(missing / rate), self._width))
                if not self._equal:
                    states = states[:, self._accepts(number, log_weights - tally.top)][:, :missing]
                share[:, done[at] : done[at] + states.shape[1]] = states[rows]
                done[at] += states.shape[1]
                number += len(shares)

        def report() -> None:
            budget.report(self.method, sum(done), out.shape[1])

        in_parallel(fill, len(shares), out.shape[1] / rate * self._cost, budget, report)
        if sum(done) < out.shape[1]:
            raise trust.out_of_time(sum(done), out.shape[1])

    def _batch(self, number: int, count: int) -> Batch:
        batch = self._sequence.draw(count, stream(self._settings.seed, 0, number))
        if self.method == "rejection":
            kept = self._accepts(~number, batch.log_weights - self._sequence.ceiling)
            return batch._replace(log_weights=np.where(kept, self._sequence.ceiling, -np.inf))
        return batch

    def _accepts(self, number: int, log_chances: Floats) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
        generator = np.random.default_rng(stream(self._settings.seed, 1, number))
        return generator.standard_exponential(len(log_chances)) >= -log_chances

    def _sample(self, total: int) -> None:
        """Bring the number of draws up to `total`."""
        before, budget = self._tally.draws, self._settings.budget
        starts = range(before, total, self._width)
        lanes = [Tally(self._tally.layout) for _ in starts[:_LANES]]

        def work(lane: int, stop: Ints) -> None:
            for number in range(lane, len(starts), _LANES):
                if stop[0] and number:
                    return
                lanes[lane].add(*self._batch(self._batches + number, min(self._width, total - starts[number])))

        def report() -> None:
            budget.report(self.method, before + sum(lane.draws for lane in lanes), total)

        in_parallel(work, len(lanes), (total - before) * self._cost, budget, report)
        report()
        self._batches += len(starts)
        for lane in lanes:
            self._tally.absorb(lane)

    def _audit(self) -> Audit:
        tally = self._tally
        if self._witnesses is None:
            return Audit()
        # A region unseen in n draws has a chance of about 1/n, and no weight in it exceeds the ceiling.
        bound = math.exp(min(self._sequence.ceiling - tally.top - math.log(tally.total), 0))
        wanted = max(int(16 * math.sqrt(tally.effective)), 1024)
        if bound * wanted <= 1 or tally.top >= self._sequence.ceiling - _ROUNDING:
            return Audit(hidden=bound)
        heavy, weights = Tally(tally.layout), [np.zeros(0)]
        for states in self._witnesses(wanted):
            weights.append(self._sequence.weigh(states) - tally.top)
            heavy.add(states, np.where(weights[-1] > _ROUNDING, 0.0, -np.inf))
        if not heavy.draws:
            return Audit(missing=1.0, hidden=bound, draws=math.inf)
        missing, ordered = heavy.total / heavy.draws, np.sort(np.concatenate(weights))
        reach = math.exp(min(ordered[int((1 - MOST_ERROR) * len(ordered))], 200)) * tally.draws / tally.total
        bias = missing * (heavy.shares - tally.shares) if missing else 0.0
        return Audit(missing, bias, min(bound, 1 / heavy.draws), 4 * reach)

    def _judge(self, audit: Audit) -> Outcome:
        tally, given = self._tally, self._settings.draws
        draws, effective = tally.draws, tally.effective
        if not effective:
            self._wanted = _GROWTH * draws
            cause = f"none of {draws:,} draws agreed with the evidence, which may be impossible"
            return Outcome(None, doubt=cause, work=self._cost * draws * 1e4)

        # The delta method for a ratio of weighted sums.
        shares, squares = tally.shares, tally.entries[:, 1]
        spread = (squares * (1 - shares) ** 2 + np.maximum(tally.powers[1] - squares, 0) * shares**2) / tally.total**2
        unseen = trust.unseen_variance(max(1 / effective, audit.hidden))
        errors = np.minimum(np.sqrt(spread + unseen + audit.bias**2), 0.5)
        log_z = self._constant + tally.top + math.log(tally.total / draws)
        log_z_error = 0.0 if self._equal else math.sqrt(abs(1 / effective - 1 / draws) + unseen + audit.missing**2)
        error = float(errors.max()) if len(errors) else log_z_error

        doubt, growth = None, max(1.1 * (error / MOST_ERROR) ** 2, 1.25)
        least = min(trust.BASIC_EFFECTIVE, given / 2) if given else LEAST_EFFECTIVE
        if given and draws < given:
            doubt = f"time ran out after {draws:,} of {given:,} draws"
        elif effective < least:
            doubt = f"{draws:,} draws were worth only {effective:.0f} of equal weight, and {least:.0f} are needed"
            growth = max(growth, 2500 / effective)
        elif audit.missing > (10 if given else 1) * MOST_ERROR:
            doubt = f"{draws:,} draws never reached states that may hold {audit.missing:.1%} of the probability"
            growth = max(audit.draws / draws, 2)
        elif not given and error > MOST_ERROR:
            doubt = f"the standard error was still {error:.2g} after {draws:,} draws, above {MOST_ERROR}"
        elif not given and tally.powers[1] ** 2 < 10 * tally.powers[2] and tally.total < 1000:
            doubt, growth = f"a few of the {draws:,} draws carry so much weight that the error is uncertain", 2
        self._wanted = given or draws * growth
        work = math.inf if given else self._wanted * self._cost
        return Outcome(shares, errors, log_z, log_z_error, draws, self._notes, doubt, work)
