"""The moments and quantiles of a vector of sampled quantities, with errors that allow for what the draws miss."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesrun.algebra.build import ZERO, sqrt, take
from bayesrun.algebra.graph import Apply, Array, Expr, Variable, walk
from bayesrun.algebra.operations import TESTS, Floats
from bayesrun.errors import HeavyTailError, InferenceError
from bayesrun.model.ranges import range_of, varies_continuously
from bayesrun.posteriors.base import Estimate
from bayesrun.posteriors.sampled.gates import unchanged_gates
from bayesrun.posteriors.sampled.lacking import lacking, light_mixture
from bayesrun.posteriors.sampled.sample import MOST_ERROR, Doubt, Sample

if TYPE_CHECKING:
    from bayesrun.posteriors.sampled.draws import Draws

# For each order of moment, its name and the Pareto shape that the draws must stay under. The mean exists up to 1, but
# its error cannot be estimated that close.
_MOMENTS = {1: ("mean", 0.9), 2: ("variance", 0.5)}
# Draws are added to decide about a tail until there are this many: independent, and from chains.
_TAIL_PATIENCE = 250_000, 30_000
# A quantile that leaves less than this share to one side needs so many draws there.
_FAR_OUT, _LEAST_BEYOND = 0.00099, 10


class Moments(NamedTuple):
    """Means or variances. `hidden` is the part of each error that the spread of the draws does not show.

    `doubts` has the reasons to withhold some of them, by position.
    """

    values: Floats
    errors: Floats
    hidden: Floats
    notes: tuple[str, ...]
    doubts: dict[int, str]


class Quantities:
    """What is asked of one is computed for all, once."""

    def __init__(self, draws: Draws, array: Array) -> None:
        self.draws, self.array, self.size = draws, array, array.shape[0]
        self._quantiles: dict[float, tuple[Floats, Floats, tuple[str, ...]]] = {}
        self._moments: dict[int, Moments] = {}

    @cached_property
    def width(self) -> float:
        low, high, _ = range_of(self.array.expr)
        return high - low

    @cached_property
    def discrete(self) -> bool:
        return range_of(self.array.expr).whole or not varies_continuously(self.array.expr)

    def quantile(self, p: float, position: int) -> Estimate:
        if p not in self._quantiles:
            sample, notes = self.draws.trusted(self.array, lambda own: own.doubt() or self._beyond_reach(own, p))
            self._quantiles[p] = (*sample.quantile(p), notes)
        values, errors, notes = self._quantiles[p]
        return Estimate(float(values[position]), self.draws.method, float(errors[position]), notes)

    def _beyond_reach(self, sample: Sample, p: float) -> Doubt | None:
        """No more draws are needed where they have reached the end of the range already."""
        share = min(p, 1 - p)
        if share >= _FAR_OUT or (beyond := share * sample.effective.min()) >= _LEAST_BEYOND:
            return None
        if np.all(sample.quantile(p)[0] == range_of(self.array.expr)[p > 0.5]):
            return None
        return Doubt(f"too few draws lie beyond the quantile at {p:.12g}: {_LEAST_BEYOND} are needed", beyond < 2)

    def imprecision(self, errors: Floats) -> Doubt | None:
        """The limit on the errors of probabilities. From chains, it holds only for those of discrete variables."""
        exempt = self.draws.markov and any(varies_continuously(take(own, 0)) for own in self.array.expr.sources)
        if exempt or errors.max() <= MOST_ERROR:
            return None
        return Doubt(f"a probability's standard error is {errors.max():.2g}, above the limit of {MOST_ERROR}", False)

    def chances(self) -> Moments:
        return self._measured(1, lambda sample: self.imprecision(sample.mean()[1]))

    def moments(self, order: int) -> Moments:
        if order not in self._moments:
            self._moments[order] = self._measured(order)
        return self._moments[order]

    def moment(self, order: int, position: int) -> Estimate:
        """A mean or a variance. It is withheld unless the draws can vouch for it; or if checks are off, noted."""
        values, errors, _, notes, doubts = self.moments(order)
        if doubt := doubts.get(position):
            if not self.draws.settings.unchecked:
                raise HeavyTailError(doubt, hint="ask for `quantile` or `interval`, which always exist")
            notes += (doubt,)
        return Estimate(float(values[position]), self.draws.method, float(errors[position]), notes)

    @np.errstate(all="ignore")
    def _measured(self, order: int, check: Callable[[Sample], Doubt | None] = lambda _: None) -> Moments:
        parts, name = self._parts(order), _MOMENTS[order][0]
        means, spreads, notes, heavy, beyond = self._settled(parts, order, check)
        values, errors = mean, error = means.mean()
        missed = self._unvisited(parts, order, mean) + self._behind_gates(parts[0], order)
        hidden = beyond + missed
        if order == 2:
            values, errors = means.of(means.centred() ** 2 + spreads**2).mean()
            hidden += 4 * error**2  # a nearly fair coin's squares hardly vary, but its variance moves with its mean
        if parts[0].expr.sources and (self.discrete or (not errors.all() and _branches(self.array.expr))):
            # Never having seen another value does not show that there is none.
            width = self.width if self.width < math.inf else 1
            hidden += ((errors == 0) | (self.discrete and width == 1)) * width**order / means.worth
        signed = parts[0] is not self.array and range_of(self.array.expr).low < 0
        few = (errors > values / 2) & (values > 0) & (not (self.discrete or signed))
        lacks = self._lacking(order)
        swamped = missed > values if order == 2 else (missed > 10 * error * means.worth**0.5) & (error > 0)
        reasons = {  # the last that applies is given
            f"a few draws make up nearly all of the {name}": few.any() and few & (means.flat.min(0) > 0),
            f"most of the {name} may come from outcomes too improbable to be drawn": swamped,
            f"the draws have so heavy a tail that the {name} may not exist": heavy,
            f"the {name} may not exist, since the model allows extreme values that no draws reach": lacks,
        }
        doubts = {position: reason for reason, flags in reasons.items() for position in np.flatnonzero(flags).tolist()}
        return Moments(values, np.hypot(errors, hidden), hidden, notes, doubts)

    def _parts(self, order: int) -> tuple[Array, Array]:
        """Their conditional means and, where those matter, standard deviations. Failing that, themselves and 0."""
        (mean, variance), dims = self.draws.averaged(self.array), self.array.dims
        if mean is not self.array.expr:
            parts = Array(mean, dims), Array(sqrt(variance) if order == 2 or self.width == math.inf else ZERO, dims)
            with suppress(InferenceError):
                if all(np.isfinite(self.draws.sample(part).flat.sum()) for part in parts):
                    return parts
        return self.array, Array(ZERO, dims)

    def _settled(
        self, parts: tuple[Array, Array], order: int, check: Callable[[Sample], Doubt | None]
    ) -> tuple[Sample, Floats, tuple[str, ...], Any, Floats]:
        """The means, spreads and notes; which tails are too heavy; and what may lie beyond the draws in the others.

        Draws are added while they might clear a tail.
        """
        draws, limit, heavy = self.draws, _MOMENTS[order][1], np.ones(self.size, bool)
        light = self.width < math.inf or (draws.problem is not None and light_mixture(draws.problem, self.array))
        while True:
            means, spreads, notes = self._trusted(parts, check)
            low, high, beyond = np.zeros((3, self.size)) if light else means.tails(order, limit, spreads)
            heavy &= high >= limit
            unclear = (heavy & (low < 2 * limit)).any()
            if not unclear or means.size >= _TAIL_PATIENCE[means.markov] or not draws.grow_if_able():
                return means, spreads, notes, heavy, beyond

    def _trusted(
        self, parts: tuple[Array, Array], check: Callable[[Sample], Doubt | None]
    ) -> tuple[Sample, Floats, tuple[str, ...]]:
        """The means and spreads at the same draws, and their notes."""
        _, notes = self.draws.trusted(parts[0], lambda own: self._doubt(parts[0], own) or check(own))
        notes += self.draws.trusted(parts[1], partial(self._doubt, parts[1]))[1]
        means, spreads = map(self.draws.sample, parts)
        if not parts[1].expr.sources:
            return means, spreads.flat[:1], notes
        if not parts[0].expr.sources:
            means = spreads.of(np.broadcast_to(means.flat[0], spreads.flat.shape))
        return means, spreads.flat, tuple(dict.fromkeys(notes))

    def _doubt(self, part: Array, sample: Sample) -> Doubt | None:
        """Many conditional moments are smooth functions of a few parameters, and it is enough that those pass."""
        inputs = [source for source in part.expr.sources if isinstance(source, Variable)]
        if part is not self.array and sample.markov and sum(variable.size for variable in inputs) < self.size:
            parameters = np.concatenate([self.draws.batch.values[variable] for variable in inputs], axis=2)
            sample.vouched_for_by(sample.of(parameters[..., ~np.isnan(parameters[0, 0])]))
        return sample.doubt()

    def _unvisited(self, parts: tuple[Array, Array], order: int, mean: Floats) -> Floats:
        """How much the regions that the draws miss would change each moment."""
        change = np.zeros(self.size)
        for batch in self.draws.unvisited():
            for part, centre in zip(parts[:order], (mean, 0), strict=False):
                if part.expr.sources and batch.log_weights is not None:
                    change += np.nansum(np.exp(batch.log_weights.T) * (batch.at(part)[0] - centre) ** order, axis=0)
        return np.abs(change)

    def _behind_gates(self, part: Array, order: int) -> Floats:
        """Likewise, for the conditions that no draw changed."""
        change = np.zeros(self.size)
        with suppress(InferenceError):  # a condition that is not a number, in a branch that is not taken
            for steps, chance in unchanged_gates(part, self.draws.sample) if self.width > 1 else ():
                change += np.nan_to_num(chance * np.abs((self.draws.batch.at(steps) ** order).mean((0, 1))), posinf=0)
        return change

    def _lacking(self, order: int) -> Any:
        draws = self.draws
        if self.width < math.inf or draws.problem is None:
            return False
        return lacking(draws.problem, self.array, order, draws.batch.values, draws.weights())


def _branches(expr: Expr) -> bool:
    """Whether it may be flat over a whole region, and yet vary beyond."""
    return any(isinstance(node, Apply) and node.operation in (*TESTS, "max", "min", "floor") for node in walk(expr))
