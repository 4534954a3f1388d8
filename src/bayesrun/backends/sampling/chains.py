"""Chains that are retuned, re-centred and lengthened until they can be trusted, or until nothing is left to try."""

from __future__ import annotations

import math

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.backends.sampling.nuts.sampler import Paths, Sampler
from bayesrun.backends.sampling.preparation import generator, spaces
from bayesrun.backends.sampling.search.guesses import usable
from bayesrun.backends.sampling.search.starts import CHAINS, DROPPED, NEGLIGIBLE, Start, find_start
from bayesrun.backends.sampling.space.blocks import Block, can_whiten
from bayesrun.posteriors.base import Settings
from bayesrun.posteriors.sampled.diagnostics import LEAST_EFFECTIVE, converged, ess_mean

_ACCEPTANCES = (0.95, 0.98, 0.995, 0.999)
_PILOT, _SETTLING = 100, 20
_FAR = 30.0  # a log or a logit this large is near the limits of floating point
_HARD_STEPS = 24  # trajectories this long are worth a better form
# A chain visits the neck of a funnel seldom and for long, so a short run overrates itself: it needs this much more.
_IN_FUNNEL = 4
_LONGEST = 32_000
# Effort is counted in gradients, not seconds, so that a busy machine gives the same answer.
_MOST_GRADIENTS = 2e7
_MOST_OPERATIONS = 1.5e12


class Chains:
    draws: Paths

    def __init__(self, start: Start, settings: Settings) -> None:
        self.space, self.notes, self.settings = start.space, start.notes, settings
        self.start, self.steps = start, list[str]()
        self._origin = np.abs(start.positions).max(axis=0)
        self._samplers: list[Sampler] = []
        self._acceptance, self._higher_acceptances = 0.0, list(_ACCEPTANCES)
        self._may_centre_vectors = any(block.complete and can_whiten(block.law) for block in self.space.blocks)
        self._regroupings = 0
        self._judged: tuple[Paths, bool] | None = None
        # A costly model starts short, and grows by less.
        cost = self.space.cost
        self._usual, self._growth = (1000, 2.0) if cost < 2e5 else (500 if cost < 2e6 else 300, 1.5)
        self._length = max(self._usual, math.ceil((settings.draws or 0) / CHAINS))
        self._begin(start.positions, start.scales)
        if (
            self.draws.length == _PILOT
            and not self._regroup()
            and self.draws.statistics["n_steps"].mean() > _HARD_STEPS
        ):
            self._reshape()
        self._fill()
        # A funnel that is left may bias every answer, even those that pass their own checks.
        if (self.space.recentred or self._may_centre_vectors) and self.draws.length >= _PILOT and self._sluggish:
            self._improve()
        self._settle()

    @property
    def sound(self) -> bool:
        """What must hold whatever the question is. Under an improper prior, only settling shows a proper posterior."""
        draws = self.draws
        if draws.length < _PILOT or draws.divergences:
            return False
        if self._judged is None or self._judged[0] is not draws:
            places = (self.space.places[block.free] for block in self.space.blocks if not block.law.distribution.proper)
            heights = draws.statistics["lp"][..., None]
            if self.met_funnel:
                ample = draws.length >= _IN_FUNNEL * self._usual and converged(heights, _IN_FUNNEL * LEAST_EFFECTIVE)
                passed = ample and converged(draws.positions)
            else:
                passed = converged(np.concatenate([heights, *(draws.positions[..., at] for at in places)], axis=2))
            self._judged = draws, passed and not self.pressed()
        return self._judged[1]

    @property
    def met_funnel(self) -> bool:
        return self._sampler.met_funnel

    def pressed(self) -> list[Block]:
        """The blocks that only rounding keeps from their bounds: the density is still rising where it ends."""
        space, positions = self.space, self.draws.positions
        some = positions[:, :: -(-self.draws.length // 10)].reshape(-1, space.dimension)
        far = (np.abs(some) > _FAR).mean(axis=0) > 0.5
        blocks = [block for block in space.blocks if far[space.places[block.free]].any() and block.bounded]
        if not blocks:
            return []
        outward = far & (np.mean([space.density(point)[1] * point > 0 for point in some], axis=0) > 0.9)
        return [block for block in blocks if outward[space.places[block.free]].any()]

    def go_on(self) -> bool:
        """Make better draws than the present ones. False if there is no way to."""
        improved = self._improve()
        if improved:
            self._settle()
        return improved

    def _settle(self) -> None:
        while not self.sound and self._improve():
            pass
        if self.settings.unchecked and self.draws.length < self._length:
            self.draws = self.draws.followed_by(self._sampler.sample(self._length - self.draws.length))

    def _improve(self) -> bool:
        """Try the next remedy. False if there is none, or no budget for it."""
        space, budget = self.space, self.settings.budget
        spent = sum(sampler.gradient_count for sampler in self._samplers)
        if budget.expired or spent > min(_MOST_GRADIENTS, _MOST_OPERATIONS / space.cost):
            return False
        if (np.abs(self.draws.positions[:, -1]) > 1e30 * (1 + self._origin)).any() or self.pressed():  # run away
            return False
        if not (self._regroup() or ((self.draws.divergences or self._sluggish) and self._retune())):
            longest = min(_LONGEST, budget.memory // (8 * 4 * CHAINS * space.dimension))
            if self.draws.divergences or self._growth * self._length > longest:
                return False
            self._length = 2 * round(self._growth * self._length / 2)
            self.steps.append(f"Lengthened the chains to {self._length:,} draws each")
        self._fill()
        return True

    @property
    def _sluggish(self) -> bool:
        """Whether chains wander slowly even about their own centres, which a longer run would be slow to cure."""
        return not self._acceptance and self._efficiency() < 0.03

    def _efficiency(self) -> float:
        """Effective draws for each draw, in the worst of a few coordinates from every block."""
        places = self.space.places.values()
        some = [at for place in places for at in range(place.start, place.stop, 1 + (place.stop - place.start) // 8)]
        positions = self.draws.positions[..., some]
        effective = ess_mean(positions - positions.mean(axis=1, keepdims=True))
        return float(np.nan_to_num(effective).min()) / (CHAINS * self.draws.length)

    def _fill(self) -> None:
        """Draw up to the length wanted, but stop soon after a divergence, since these draws will not be kept."""
        while self.draws.length < self._length and not (self.draws.divergences or self.settings.budget.expired):
            count = min(self._length - self.draws.length, max(2 * self.draws.length, 1000))
            self.draws = self.draws.followed_by(self._sampler.sample(count))

    def _begin(self, positions: Floats, scales: Floats) -> None:
        """Warm up afresh, and make a few draws."""
        seed = (self.settings.seed << 8) + len(self._samplers)
        space, pace = self.space, 1e-7 * self.space.cost  # some dozens of gradients, at a nanosecond an operation
        self._sampler = Sampler(space.density, positions, seed, self.settings.budget, scales, space.spikes, pace)
        self._samplers.append(self._sampler)
        self._sampler.warm_up()
        if self._acceptance:
            self._sampler.retune(self._acceptance)
        self._pilot()

    def _pilot(self) -> None:
        """Tuning tries long steps, which can empty a mode for good. The chains would then agree, and be wrong."""
        sampler, start = self._sampler, self.start
        if self.space is start.space and not self._regroupings and (chains := start.deserted(sampler.positions)):
            sampler.positions[chains] = start.positions[chains]
            sampler.sample(_SETTLING)
        self.draws = sampler.sample(_PILOT)

    def _retune(self) -> bool:
        if not self._higher_acceptances:
            return False
        self._acceptance = self._higher_acceptances.pop(0)
        if len(self._higher_acceptances) < 2 or not self._reshape():
            self._sampler.retune(self._acceptance)
            self._pilot()
        self.steps.append(f"Retuned for an acceptance rate of {self._acceptance}")
        return True

    def _reshape(self) -> bool:
        """Whether the chains have begun again in another form."""
        return (self._may_centre_vectors and self._centre_vectors()) or self._recentre()

    def _recentre(self) -> bool:
        if not self.space.recentred or self.draws.length < _PILOT:
            return False
        positions = self.draws.positions
        most = min(250, max(25, 250_000 // self.space.dimension))  # from each chain, to bound the memory
        points = positions[:, :: -(-positions.shape[1] // most)].reshape(-1, self.space.dimension)
        slopes = np.array([self.space.density(point)[1] for point in points])
        space, starts = self.space.refitted(
            [(block, points, slopes) for block in self.space.recentred], positions[:, -1]
        )
        if not all(usable(space, start) for start in starts):
            return False
        scales = self._sampler.metric.scales.copy()
        for block in space.recentred:
            scales[space.places[block.free]] = 1
        self.space = space
        self._begin(starts, scales)
        self.steps.append("Centred each hierarchical element again, by how firmly the draws show that the data hold it")
        return True

    def _centre_vectors(self) -> bool:
        """Normal vectors are whitened at first, but strong data may suit them better as they were declared."""
        self._may_centre_vectors = False
        before, whitened = self._merit(), (self.space, self._sampler, self.draws)
        rng = generator(self.settings.seed, "centred")
        found = next(spaces(self.space.problem, "adapted", rng, window=self.space.window))
        start = find_start(*found, rng, self.settings.budget)
        self.space = start.space
        self._begin(start.positions, start.scales)
        # Centred vectors may have a funnel, so they must be clearly better.
        if self._merit() <= 3 * before:
            self.space, self._sampler, self.draws = whitened
            return False
        self.steps.append("Centred the normal vectors, which proved quicker")
        return True

    def _merit(self) -> float:
        if self.draws.length < _PILOT:
            return 0.0
        steps, diverging = (self.draws.statistics[name].mean() for name in ("n_steps", "diverging"))
        return float(self._efficiency() / steps / (1 + 1000 * diverging))

    def _regroup(self) -> bool:
        """Move any chain that is stuck in a mode of negligible mass to where the others are."""
        stray = _stray(self.draws)
        if not stray.any() or self._regroupings == 3:
            return False
        self._regroupings += 1
        kept = self.draws.positions[~stray].reshape(-1, self.space.dimension)
        self._begin(kept[np.linspace(0, len(kept) - 1, CHAINS + 1)[1:].astype(int)], self._sampler.metric.scales)
        self.notes = tuple(dict.fromkeys((*self.notes, DROPPED)))
        self.steps.append("Moved the chains that were stuck in a mode of negligible mass")
        return True


def _stray(draws: Paths) -> np.ndarray:
    """A chain's log mass is about its mean log density plus the entropy of a normal with its spread."""
    heights, positions = draws.statistics["lp"], draws.positions
    height, spread = heights.mean(axis=1), heights.std(axis=1)
    if np.ptp(height) <= 3 * spread.min():
        return np.zeros(CHAINS, bool)
    with np.errstate(all="ignore"):
        entropy = np.array([np.log(chain.std(axis=0)).sum() for chain in positions])
        if 10 * positions.shape[2] < draws.length:
            entropy += [np.linalg.slogdet(np.atleast_2d(np.corrcoef(chain.T))).logabsdet / 2 for chain in positions]
    mass = np.nan_to_num(height + entropy, nan=-np.inf)
    best = int(np.argmax(mass))
    margin = NEGLIGIBLE - math.sqrt(positions.shape[2])
    return np.asarray((mass < mass[best] + margin) & (height < height[best] - 3 * spread[best]))
