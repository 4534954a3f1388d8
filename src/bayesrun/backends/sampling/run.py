"""Answer a problem by sampling: the way in for the planner."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.backends.sampling.ancestry import split
from bayesrun.backends.sampling.causes import withheld
from bayesrun.backends.sampling.chains import Chains
from bayesrun.backends.sampling.completion import Completed, Completion
from bayesrun.backends.sampling.preparation import fits_window, generator, misuses, space_for, widening, with_each_state
from bayesrun.backends.sampling.remote import beyond_draws, dropped_modes
from bayesrun.backends.sampling.search.starts import CHAINS, Start, find_start
from bayesrun.backends.sampling.space.space import Space
from bayesrun.backends.sampling.summation.thresholds import by_intervals
from bayesrun.errors import listing
from bayesrun.model.laws import Law, Problem
from bayesrun.posteriors.base import Estimate, Posterior, Settings
from bayesrun.posteriors.sampled.diagnostics import converged
from bayesrun.posteriors.sampled.draws import Batch

_USUAL_DRAWS, _MOST_DRAWS = 4000, 1 << 20


class Prepared:
    """The part of the work that runs with any seed can share: above all, the compiled density."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @cached_property
    def parts(self) -> tuple[Space, tuple[Law, ...]]:
        """What is sampled, and the laws that are drawn forward from it."""
        core, descendants = split(self.problem)
        core, within = by_intervals(core)
        return space_for(core, "whitened"), (*within, *descendants)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return misuses(self.parts[0], generator(0, "misuses"))

    def describe(self) -> list[str]:
        """What `sample` would do."""
        return _plan(*self.parts)


def sample(prepared: Prepared, settings: Settings) -> Posterior:
    if settings.method == "gibbs":
        from bayesrun.backends.sampling.gibbs.chains import gibbs

        return gibbs(prepared.problem, settings)
    first, descendants = prepared.parts
    rng = generator(settings.seed, "starts")
    for space, guesses in widening(first, rng):
        start = find_start(space, with_each_state(space, guesses, settings.budget), rng, settings.budget)
        if not fits_window(start.space, start.positions, rng):
            continue
        start = start._replace(notes=start.notes + prepared.notes)
        if not space.dimension:
            return _independent(space, descendants, settings)
        if settings.method == "variational":
            return _approximated(start, descendants, settings)
        chains = Chains(start, settings)
        if not chains.draws.length or fits_window(
            chains.space, chains.draws.positions.reshape(-1, space.dimension), rng
        ):
            break
    return Sampled(chains, descendants)


class Sampled(Completed):
    """Draws from chains that have passed the checks on the whole posterior. A question may ask for more."""

    def __init__(self, chains: Chains, descendants: Sequence[Law]) -> None:
        self._chains, self._descendants, self.settings = chains, descendants, chains.settings
        values = self._accept().values
        super().__init__(
            values, "nuts", chains.settings, markov=True, evidence=self._bridge, extend=self._more, notes=self.notes
        )

    def _accept(self) -> Batch:
        chains, settings = self._chains, self.settings
        self.notes = chains.notes
        if not chains.sound:
            cause = withheld(chains)
            if not settings.unchecked or chains.draws.length < 8:
                raise cause
            self.notes += (cause.message,)
        self._space, self._draws = chains.space, chains.draws
        self._unvisited: list[Batch] | None = None
        # The checks may need more draws than were asked for, and then those are taken at even steps.
        length = chains.draws.length
        wanted = min(length, math.ceil(settings.draws / CHAINS)) if settings.draws else length
        kept = slice(0, wanted * (length // wanted), length // wanted)
        self.statistics = {name: values[:, kept] for name, values in chains.draws.statistics.items()}
        return Batch(Completion(chains.space, chains.draws.positions[:, kept], self._descendants, settings))

    def _more(self) -> Batch | None:
        chains = self._chains
        if self.settings.draws and converged(chains.draws.positions):
            return None
        if chains.go_on():
            return self._accept()
        if self.settings.unchecked or converged(chains.draws.positions):  # the question knows best what it lacks
            return None
        raise withheld(chains)

    def unvisited(self) -> Sequence[Batch]:
        if self._unvisited is None:
            start, space, settings = self._chains.start, self._space, self.settings
            draws, rng = self._draws.positions.reshape(-1, space.dimension), generator(settings.seed, "remote")
            # A long chain raises its coefficients to so high a power that the edge of their posterior may count most.
            laws = self.problem.laws if self.problem else ()
            chained = any(law.variable in law.parents and not law.distribution.discrete for law in laws)
            regions = (start.space, *dropped_modes(start)), (space, *beyond_draws(space, draws, chained, rng))
            self._unvisited = [
                Batch(Completion(own, points[None], self._descendants, settings), np.log(masses)[None])
                for own, points, masses in regions
                if len(points)
            ]
        return self._unvisited

    def _bridge(self) -> Estimate:
        from bayesrun.backends.sampling.bridge import bridge

        while not (converged(self._draws.positions) or self.settings.unchecked) and self.grow():
            pass
        rng = generator(self.settings.seed, "bridge")
        value, error = bridge(self._space.density, self._draws.positions, self._draws.statistics["lp"], rng)
        return Estimate(value, "nuts", error, self.notes)

    def steps(self) -> list[str]:
        length, divergences = self._draws.length, self._draws.divergences
        draws = f"Kept {length:,} draws from each of {CHAINS} chains, with {divergences} divergences"
        return [*_plan(self._space, self._descendants), *self._chains.steps, draws]


def _independent(space: Space, descendants: Sequence[Law], settings: Settings) -> Posterior:
    """With no continuous unknown above the evidence, every draw is exact."""
    counts = [settings.draws or _USUAL_DRAWS]

    def values() -> Completion:
        return Completion(space, np.empty((1, counts[-1], 0)), descendants, settings)

    def more() -> Batch | None:
        if settings.draws or counts[-1] >= _MOST_DRAWS or settings.budget.expired:
            return None
        counts.append(2 * counts[-1])
        return Batch(values())

    evidence = Estimate(space.constant, "elimination")
    method = settings.method or "forward"
    return Completed(values(), method, settings, evidence=evidence, extend=more, steps=_plan(space, descendants))


def _approximated(start: Start, descendants: Sequence[Law], settings: Settings) -> Posterior:
    from bayesrun.backends.sampling.variational import fit, scores_for

    space, rng = start.space, generator(settings.seed, "variational")
    found = fit(start, rng, settings.budget)
    note = "the variational fit converged" if found.converged else "the variational fit did not converge"
    kind = "full-rank" if found.root.ndim == 2 else "mean-field"
    count = settings.draws or (20_000 if space.dimension < 200 else _USUAL_DRAWS)
    positions: Floats = found.at(rng.permutation(scores_for(space.dimension, count, rng)))[None, :count]

    return Completed(
        Completion(space, positions, descendants, settings),
        "variational",
        settings._replace(draws=count),
        evidence=Estimate(found.bound, "variational", None, ("this is a lower bound on the log evidence",)),
        notes=(*start.notes, f"{note}; it is a {kind} normal approximation, whose own error is not measured"),
        steps=[
            *_plan(space, descendants, "Fit a normal distribution to"),
            f"The lower bound reached {found.bound:.6g}",
        ],
    )


def _plan(space: Space, descendants: Sequence[Law], verb: str = "Sample") -> list[str]:
    def names(items: Sequence[str]) -> str:
        return listing(f"`{name}`" for name in dict.fromkeys(items))

    lines = []
    for chained, how in (False, "exactly"), (True, "by a pass along each chain"):
        buckets = [step.bucket for step in space.steps if bool(step.bucket.before) == chained]
        if summed := [part.variable.name for bucket in buckets for part in bucket.unknown.parts]:
            lines.append(f"Sum out {names(summed)} {how}, and draw from their conditionals afterwards")
    if spiked := [block.law.name for block in space.blocks if block.spiked]:
        lines.append(f"Stretch the spike of {names(spiked)}, so that chains can enter and leave it")
    if recentred := [k.law.name for k in space.blocks if k.centring or (k.complete and not k.spiked)]:
        lines.append(f"Write {names(recentred)} between the centred and non-centred forms, as the data suggest")
    if space.dimension:
        size = f"{space.dimension:,} unconstrained dimension{'s' * (space.dimension > 1)}"
        cost = f"about {space.cost:,} operations for each evaluation"
        lines.append(f"{verb} {names([block.law.name for block in space.blocks])} in {size}, at {cost}")
    if descendants:
        lines.append(f"Draw {names([law.name for law in descendants])} forward, since no evidence depends on them")
    return lines
