"""Blocked Gibbs sampling in many chains, whose disagreement gives both the errors and the check that they mixed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from bayesrun.backends.factor_graph.approximate import trust
from bayesrun.backends.factor_graph.approximate.blocks import Sweep
from bayesrun.backends.factor_graph.approximate.conditioning import Conditioned
from bayesrun.backends.factor_graph.approximate.sequential import Batch, Sequential, batch_width
from bayesrun.backends.factor_graph.approximate.tally import Layout, Tally
from bayesrun.backends.factor_graph.approximate.trust import Outcome, Sampler, in_parallel
from bayesrun.native.kernels import Floats, Ints, Ints32
from bayesrun.native.random import stream
from bayesrun.posteriors.base import Settings
from bayesrun.posteriors.sampled.diagnostics import MOST_RHAT
from bayesrun.posteriors.sampled.sample import MOST_ERROR

T = TypeVar("T")

CHAINS = 16
_HALVES = 2 * CHAINS
_SHORTEST_HALF = 128  # R-hat means little on less
_WARM_UP = 32
# The power and the penalty for zeros at each stage of a chain's cooling from a uniformly random start.
_COOLING = ((0.0, 0.0), (0.25, 1.0), (0.5, 2.0), (0.75, 3.0), (1.0, 5.0), (1.0, 8.0), (1.0, 16.0), (1.0, 1e4))
_COOLING_SWEEPS = (2, 8, 32, 128)  # at each stage, in successive attempts to reach a possible state


class Half:
    """The sums over half of one chain's draws, of each indicator and of the log density."""

    def __init__(self, layout: Layout) -> None:
        self.tally = Tally(layout)
        self._origin = self._first = self._second = 0.0

    def add(self, states: Ints32, logs: Floats) -> None:
        self._origin = self._origin if self.tally.draws else logs[0]
        self._first += (logs - self._origin).sum()
        self._second += ((logs - self._origin) ** 2).sum()
        self.tally.add(states, np.zeros(len(logs)))

    def moments(self) -> tuple[Floats, Floats]:
        shares, mean, square = self.tally.shares, self._first / self.tally.draws, self._second / self.tally.draws
        return np.append(shares, self._origin + mean), np.append(shares * (1 - shares), square - mean**2)


class Gibbs(Sampler):
    method = "gibbs"

    def __init__(self, problem: Conditioned, limit: int, layout: Layout, settings: Settings) -> None:
        self._sweep = Sweep(problem, limit)
        self._rest = Sequential(problem.sizes, {}, problem.tail, problem.factors)
        self._settings, self._asked = settings, layout.length
        # Every variable is watched: chains trapped apart bias an answer even when it varies little between them.
        self._layout = Layout(problem.sizes, [*layout.groups, *((variable,) for variable in problem.core)])
        self._states = np.zeros((CHAINS, len(problem.sizes)), dtype=np.int32)
        self._random = [stream(settings.seed, 2, chain) for chain in range(CHAINS)]
        self._cost, self._width = self._sweep.cost + self._rest.cost, batch_width(problem.sizes)
        self._possible = np.zeros(CHAINS, dtype=bool)
        self._attempts = iter(_COOLING_SWEEPS)
        self._length = max(-(-(settings.draws or 0) // _HALVES), _SHORTEST_HALF)
        self._warm_up = max(self._length // 4, _WARM_UP)
        self._halves = [Half(self._layout) for _ in range(_HALVES)]
        self._thin, self._sweeps = 1, [0] * CHAINS

    def estimate(self, patience: float) -> Outcome:
        outcome = Outcome(None, doubt="time ran out before the chains had finished")
        self._start(CHAINS)
        if self._settings.budget.expired:
            return outcome
        if not self._possible.all():
            return Outcome(None, doubt="a chain found no state that agrees with the evidence, which may be impossible")
        while True:
            self._each_chain(self._round, self._warm_up + 2 * (self._length - self._halves[0].tally.draws))
            if min(half.tally.draws for half in self._halves) < self._length:
                return outcome
            outcome, self._warm_up = self._judge(), 0
            if not outcome.doubt or self._settings.draws or self._settings.budget.expired or outcome.work > patience:
                return outcome

    def draw(self, targets: Sequence[int], out: Ints32) -> None:
        """Chains take turns, and skip enough sweeps for their draws to be nearly independent."""

        def fill(chain: int, stop: Ints) -> int:
            columns, done = out[:, chain::CHAINS], 0
            for states, _ in self._batches(chain, columns.shape[1], self._thin, stop):
                columns[:, done : done + states.shape[1]] = states[list(targets)]
                done += states.shape[1]
            return done

        done = sum(self._each_chain(fill, -(-out.shape[1] // CHAINS) * self._thin))
        if done < out.shape[1]:
            raise trust.out_of_time(done, out.shape[1])

    def witnesses(self, count: int) -> Iterator[Ints32]:
        """Up to `count` draws, unchecked, from the chains that have found a possible state."""
        self._start(CHAINS // 2)
        chains = np.flatnonzero(self._possible).tolist()
        length = min(count // max(len(chains), 1) + 1, self._width, 2 * _SHORTEST_HALF)

        def run(chain: int, stop: Ints) -> list[Batch]:
            if chain not in chains:
                return []
            self._advance(chain, self._sweep.values, _WARM_UP, stop)
            return list(self._batches(chain, length, 1, stop))

        for batches in self._each_chain(run, _WARM_UP + length):
            yield from (batch.states for batch in batches)

    def _start(self, needed: int) -> None:
        while self._possible.sum() < needed and (sweeps := next(self._attempts, 0)):
            for stage in _COOLING:
                self._cool(self._sweep.softened(*stage), sweeps)
            self._possible = self._rest.weigh(np.ascontiguousarray(self._states.T)) > -np.inf

    def _cool(self, values: Floats, sweeps: int) -> None:
        self._each_chain(lambda at, stop: self._advance(at, values, 0 if self._possible[at] else sweeps, stop), sweeps)

    def _each_chain(self, task: Callable[[int, Ints], T], sweeps: int) -> list[T]:
        budget, total = self._settings.budget, sum(self._sweeps) + CHAINS * sweeps

        def report() -> None:
            budget.report(self.method, sum(self._sweeps), total)

        results = in_parallel(task, CHAINS, CHAINS * sweeps * self._cost, budget, report)
        report()
        return results

    def _advance(self, chain: int, values: Floats, sweeps: int, stop: Ints) -> None:
        self._sweep.run(values, self._states[chain], 1, sweeps, self._random[chain], stop)
        self._sweeps[chain] += sweeps

    def _batches(self, chain: int, count: int, thin: int, stop: Ints) -> Iterator[Batch]:
        """Complete draws, with their log densities in place of weights."""
        state, random = self._states[chain].copy(), self._random[chain]
        for done in range(0, count, self._width):
            states = self._sweep.run(self._sweep.values, state, min(self._width, count - done), thin, random, stop)
            if not states.size:
                return
            self._states[chain] = state
            self._sweeps[chain] += thin * states.shape[1]
            yield self._rest.complete(states, random)

    def _round(self, chain: int, stop: Ints) -> None:
        self._advance(chain, self._sweep.values, self._warm_up, stop)
        for half in self._halves[2 * chain : 2 * chain + 2]:
            for batch in self._batches(chain, self._length - half.tally.draws, 1, stop):
                half.add(*batch)

    def _judge(self) -> Outcome:
        """Split R-hat (Gelman et al., 2013). Ranks would change nothing for an indicator."""
        length, given, draws = self._length, self._settings.draws, self._length * _HALVES
        means, variances = np.array([half.moments() for half in self._halves]).swapaxes(0, 1)
        within = variances.mean(axis=0) * length / (length - 1) + 1e-12
        between = means.var(axis=0, ddof=1)
        rhat = math.sqrt((length - 1) / length + (between / within).max())
        effective = _HALVES / max((between / (within + between)).max(), 1 / length)
        # The spread of so few means is itself noisy, so it never counts as less than independent draws would give.
        spread = np.maximum(between, within / length)[: self._asked]
        errors = np.sqrt(spread / _HALVES + trust.unseen_variance(1 / effective))
        error = float(errors.max(initial=0))

        doubt, largest = None, trust.BASIC_RHAT if given else MOST_RHAT
        if rhat >= largest:  # which leaves an effective size of over 1,500, or 300 when the draws are given
            doubt = f"the chains still disagreed after {draws:,} draws: R-hat was {rhat:.4g}, not below {largest}"
        elif not given and error > MOST_ERROR:
            doubt = f"the standard error was still {error:.2g} after {draws:,} draws, above {MOST_ERROR}"
        growth = max((rhat**2 - 1) / (largest**2 - 1), (error / MOST_ERROR) ** 2, 1.5)
        if rhat >= trust.BASIC_RHAT:  # all so far was warm-up
            self._halves = [Half(self._layout) for _ in range(_HALVES)]
        self._thin = math.ceil(draws / effective)
        self._length = length if given else int(length * min(growth, 4))
        work = math.inf if given else draws * min(growth, 1000) * self._cost
        return Outcome(means.mean(axis=0)[: self._asked], errors, draws=draws, doubt=doubt, work=work)
