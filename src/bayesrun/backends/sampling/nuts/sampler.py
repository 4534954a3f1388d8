"""Chains that warm up together and then draw for as long as they are asked to."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bayesrun.backends.sampling.nuts import metric
from bayesrun.backends.sampling.nuts.leaps import fit_proposal
from bayesrun.backends.sampling.nuts.legs import Leg, Target, run_leg
from bayesrun.backends.sampling.nuts.trajectory import MOST_HOPS, STATISTICS, Manner, advance
from bayesrun.limits import Budget
from bayesrun.native.kernels import Floats, Ints
from bayesrun.native.random import stream
from bayesrun.native.tasks import spread

# Early windows only have to find the scales and the bulk of the posterior, which short trajectories can do.
_EARLY_WINDOWS = [(length, Manner(0.7, 0, depth, 1)) for length, depth in ((6, 3), (10, 4), (14, 6))]
_MOST_REPEATS = 30
_WINDOW, _LONGEST_WINDOW = 40, 160
_EASY_STEPS = 7  # times the fourth root of the dimension: below that, a better metric has little to gain
_CURVED = 1.7  # a posterior this much wider than its metric is far from normal
_BRIEF = 2e-3  # seconds of work that are not worth handing to other threads
_FEW, _MANY = 12, 100  # dimensions: leaps may help up to the first, and short trajectories from the second
_ALIKE = 0.15  # a correlation between successive draws that is more than chance
_FINEST = 16  # parts in every step of a few trajectories, once a funnel has been met
_LEAPS, _LEAST_ACCEPTED = 3, 0.3


class Paths(NamedTuple):
    """`positions` has shape (chains, draws, dimension), and each of `trajectory.STATISTICS` (chains, draws)."""

    positions: Floats
    statistics: dict[str, Floats]

    @property
    def length(self) -> int:
        return int(self.positions.shape[1])

    @property
    def divergences(self) -> int:
        return int(self.statistics["diverging"].sum())

    @property
    def in_funnel(self) -> bool:
        """Whether a chain stayed where steps must be quartered. It would bounce straight back from a steep wall."""
        split = self.statistics["parts"] >= 4
        return bool(np.count_nonzero(split[:, 1:] & split[:, :-1]) >= max(3, np.count_nonzero(split) / 8))

    def followed_by(self, more: Paths) -> Paths:
        return Paths(
            np.concatenate([self.positions, more.positions], axis=1),
            {name: np.hstack([values, more.statistics[name]]) for name, values in self.statistics.items()},
        )


class Sampler:
    """One chain for each row of `starts`, at each of which the density and its gradient must be finite.

    `scales` is a first guess at the posterior's standard deviations. `hops` are coordinates that may have several peaks
    near 0. At the budget's deadline every method returns early with what it has. Otherwise the results depend on the
    seed alone.
    """

    def __init__(
        self,
        target: Target,
        starts: Floats,
        seed: int,
        budget: Budget,
        scales: Floats | None = None,
        hops: Ints | None = None,
        pace: float = math.inf,
    ) -> None:
        self._hops = np.empty(0, np.int64) if hops is None else hops
        chains, size = len(starts), target.dimension
        self.metric = metric.diagonal(np.ones(size) if scales is None else np.array(scales, dtype=float))
        self.steps = np.full(chains, size**-0.25)
        self.gradient_count, self.met_funnel = 0, False
        self._width = 1.0  # the most by which the draws spread wider than the metric expects
        self._target, self._budget, self._manner = target, budget, Manner(0.0)
        self.positions = np.array(starts, dtype=float)
        self._random = [stream(seed, chain) for chain in range(chains)]
        self._pace = pace  # seconds for a draw of every chain: it decides where work is done, and nothing else

    def warm_up(self) -> None:
        """Find the bulk of the posterior, a metric and a step: in 120 draws a chain, or more where that is hard."""
        for length, manner in _EARLY_WINDOWS:
            for _ in range(_MOST_REPEATS):
                if not _climbing(self._learn(length, manner), self._target.dimension):
                    break
        draws = self._learn(_WINDOW, Manner(most_depth=8))
        easy = _EASY_STEPS * self._target.dimension**0.25
        while 0 < draws.length < _LONGEST_WINDOW and (
            draws.statistics["n_steps"].mean() > easy or self._width > _CURVED
        ):
            draws = self._learn(2 * draws.length, Manner())
        last = self._tune_step(max(draws.length // 2, 50), 0.95 if self._width > _CURVED else 0.8)
        if self._budget.expired:
            return
        if self._target.dimension <= _FEW and _likeness(last.positions) > _ALIKE:
            self._try_leaps(draws.followed_by(last).positions)
        elif self._target.dimension >= _MANY and self._width <= _CURVED and _likeness(last.positions) < _ALIKE:
            self._stop_at_a_quarter_turn()

    def retune(self, acceptance: float, length: int = 200) -> None:
        """Learn the metric again from `length` draws a chain, and then a step for this rate of acceptance."""
        self._learn(length, Manner(acceptance, self._least_depth()))
        self._tune_step(length // 2, acceptance)

    def sample(self, length: int) -> Paths:
        """The next `length` draws of each chain."""
        self._budget.require(len(self.steps) * length * self._target.dimension, "the draws")
        draws = self._run("sampling", length, self._manner)[0]
        if not self.met_funnel and draws.in_funnel:
            self.met_funnel = True
            self._manner = self._usual_manner()
        return draws

    def _usual_manner(self) -> Manner:
        """Steps that are split as needed often cannot be reversed, so only finer trajectories enter a neck freely.

        Leaps are left out: they would mix the bulk so well as to hide how slowly a neck is explored.
        """
        return Manner(0.0, self._least_depth(), finest=_FINEST if self.met_funnel else 1)

    def _try_leaps(self, positions: Floats) -> None:
        proposal = fit_proposal(positions.reshape(-1, self._target.dimension))
        if len(proposal):
            manner = self._manner._replace(leaps=_LEAPS, proposal=proposal)
            accepted = self._run("warming up", 20, manner)[0].statistics["leaps"]
            if accepted.sum() > _LEAST_ACCEPTED * _LEAPS * accepted.size:
                self._manner = manner

    def _stop_at_a_quarter_turn(self) -> None:
        """In many dimensions NUTS swings to the far side of a normal posterior, where the log density is as it was.

        A draw comes from about the middle of a trajectory, so one of half a turn makes every quantity forget its past.
        """
        depth = math.ceil(math.log2(2.4 / self.steps.min()))
        if 0 < depth < self._manner.most_depth:
            self.steps = np.minimum(self.steps, math.pi / 2**depth)
            self._manner = self._manner._replace(most_depth=depth)

    def _least_depth(self) -> int:
        """In a curved posterior the narrow directions turn a trajectory back before it has crossed the wide ones."""
        if self._width <= _CURVED:
            return 0
        return round(math.log2(np.clip(4 * self._width / self.steps.max(), 1, 128)))

    def _learn(self, length: int, manner: Manner) -> Paths:
        draws, gradients = self._run("warming up", length, manner)
        if draws.length == length:
            correlated = len(self.steps) * length > 50
            before, self.metric = self.metric, metric.estimate(draws.positions, gradients, self.metric, correlated)
            with np.errstate(all="ignore"):
                ratios = draws.positions.var(axis=1).mean(axis=0) / metric.variances(self.metric)
            self._width = math.sqrt(np.nan_to_num(ratios).max())
            # A step shrinks much faster than it grows, so it starts long under a metric that is really new.
            if not np.array_equal(before.scales, self.metric.scales):
                self.steps = np.maximum(np.minimum(4 * self.steps, 1.0), 0.25 * self._target.dimension**-0.25)
        return draws

    def _tune_step(self, length: int, acceptance: float) -> Paths:
        draws, _ = self._run("warming up", length, Manner(acceptance))
        if draws.length == length:
            own = np.log(draws.statistics["step_size"][:, length // 2 :]).mean(axis=1)
            # Chains share a step, unless one is somewhere that needs a far different one.
            self.steps = np.exp(np.clip(own.mean(), own - 0.7, own + 0.7))
        self._manner = self._usual_manner()
        return draws

    def _run(self, task: str, length: int, manner: Manner) -> tuple[Paths, Floats]:
        (chains, size), budget, done = self.positions.shape, self._budget, 0
        positions, records = np.empty((chains, length, size)), np.empty((chains, length, len(STATISTICS)))
        gradients = np.empty((chains, length if manner.acceptance else 0, size))

        def report(count: int) -> None:
            budget.report(task, chains * done + count, chains * length)

        advance.load()  # on this thread, where Ctrl-C can reach the compiler
        # Under a deadline chains take turns, so that all have draws when it comes.
        turn = 100 if budget.deadline < math.inf and not manner.acceptance else length
        while done < length:
            wanted = least = min(turn, length - done)
            states = zip(self.positions.copy(), self._random, self.steps.tolist(), strict=True)
            legs, seconds = [Leg(*state, self.metric, manner, wanted, self._hops) for state in states], 0.0
            runs = spread(run_leg, self._target, legs, budget, report, brief=self._pace * wanted < _BRIEF)
            for chain, run in enumerate(runs):
                self.positions[chain], self._random[chain], self.steps[chain] = run.position, run.random, run.step
                for whole, part in (positions, run.positions), (gradients, run.gradients), (records, run.records):
                    whole[chain, done : done + len(part)] = part
                least, seconds = min(least, len(run.positions)), seconds + run.seconds
            done, self._pace = done + least, seconds / wanted
            if least < wanted:
                break
        statistics = {name: records[:, :done, column] for column, name in enumerate(STATISTICS)}
        self.gradient_count += (
            int(statistics["n_steps"].sum()) + (manner.leaps + min(len(self._hops), MOST_HOPS)) * chains * done
        )
        return Paths(positions[:, :done], statistics), gradients


def _climbing(draws: Paths, dimension: int) -> bool:
    """Whether some chain's log density rose by more than it would wander in the bulk of the posterior."""
    log_density = draws.statistics["lp"]
    return draws.length > 0 and bool((log_density[:, -1] - log_density[:, 0]).max() > 4 + 3 * math.sqrt(dimension))


@np.errstate(all="ignore")
def _likeness(positions: Floats) -> float:
    """The highest correlation of a coordinate with its own last value."""
    centred = positions - positions.mean(axis=(0, 1))
    lagged = np.einsum("cni,cni->i", centred[:, 1:], centred[:, :-1])
    return float((lagged / np.einsum("cni,cni->i", centred, centred)).max())
