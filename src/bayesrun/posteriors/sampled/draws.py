"""A posterior known through Monte Carlo draws."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.arrays import stack, unravel
from bayesrun.algebra.build import ZERO, counter, equal, take
from bayesrun.algebra.evaluate import Values, evaluate
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.errors import InferenceError, WithheldError
from bayesrun.model.laws import Problem
from bayesrun.model.variables import Element, reading, runs_of
from bayesrun.posteriors.base import Estimate, Marginal, Posterior, Settings, reusing
from bayesrun.posteriors.sampled.diagnostics import converged
from bayesrun.posteriors.sampled.marginal import SampledMarginal
from bayesrun.posteriors.sampled.quantities import Quantities
from bayesrun.posteriors.sampled.sample import Doubt, Sample

_QUANTITIES_AT_ONCE = 250  # rows of a power of two would compete for the same lines of the processor's cache
_KEPT = 3  # samples: of some quantities, and of their conditional means and spreads


class Batch(NamedTuple):
    """Each variable's draws, with shape (chains, draws, size). Only the variables that a question needs are read."""

    values: Values
    log_weights: Floats | None = None

    def at(self, quantities: Array) -> Floats:
        """With shape (chains, draws, quantities). They must read some variable."""
        read = {source: self.values[source] for source in quantities.expr.sources if isinstance(source, Variable)}
        chains, length, _ = next(iter(read.values())).shape
        flat = {variable: draws.reshape(chains * length, -1) for variable, draws in read.items()}
        return evaluate(quantities, flat).reshape(chains, length, -1)


class Draws(Posterior):
    """`extend` makes more draws and returns them all, or None when it cannot. Questions call it until they pass."""

    problem: Problem | None = None  # what the draws are of, where that can show that a moment is lacking

    def __init__(
        self,
        values: Values,
        method: str,
        settings: Settings,
        *,
        log_weights: Floats | None = None,
        markov: bool = False,
        evidence: Estimate | Callable[[], Estimate] | None = None,
        extend: Callable[[], Batch | None] | None = None,
        notes: Sequence[str] = (),
        steps: Sequence[str] = (),
    ) -> None:
        self.batch, self.method, self.settings = Batch(values, log_weights), method, settings
        self.markov, self.notes = markov, tuple(notes)
        self._evidence, self._extend, self._steps = evidence, extend, list(steps)
        self._latest: dict[Array, Sample] = {}

    def averaged(self, quantities: Array) -> tuple[Expr, Expr]:
        """Their means and variances given fewer of the variables, where the others can be averaged over exactly."""
        return quantities.expr, ZERO

    def unvisited(self) -> Sequence[Batch]:
        """Points in regions that the draws are known to miss, each weighted by about the probability around it."""
        return ()

    def grow(self) -> bool:
        """Ask for more draws, and say whether any came."""
        if reusing.get():
            return False
        more = self._extend() if self._extend else None
        if more is None:
            self._extend = None
        else:
            self.batch, self._latest = more, {}
        return more is not None

    def grow_if_able(self) -> bool:
        """For a question that has an answer already."""
        try:
            return self.grow()
        except WithheldError:
            return False

    def weights(self) -> Floats | None:
        while (log_weights := self.batch.log_weights) is not None:
            if np.isfinite(log_weights.max()):
                weights: Floats = np.exp(log_weights - log_weights.max()).ravel()
                return weights / float(weights.sum())
            if not self.grow():
                raise WithheldError("no draw agrees with the evidence", hint="it is impossible, or too rare to sample")
        return None

    def sample(self, quantities: Array) -> Sample:
        if not quantities.expr.sources:
            return Sample(np.repeat(evaluate(quantities, {})[None], 2, 1))
        if quantities not in self._latest:
            weights, found = self.weights(), self.batch.at(quantities)
            if weights is not None:  # a draw of no weight may hold anything
                found, weights = found.reshape(1, len(weights), -1)[:, weights > 0], weights[weights > 0]
            if np.isnan(found.min()):
                raise InferenceError(
                    f"this quantity is not a number in {100 * np.isnan(found).any(2).mean():.2g}% of the draws",
                    hint="look for the log or root of a negative number, 0 / 0, or an argument outside its range",
                )
            self._latest = dict([*self._latest.items(), (quantities, Sample(found, weights, self.markov))][-_KEPT:])
        return self._latest[quantities]

    def trusted(
        self, quantities: Array, check: Callable[[Sample], Doubt | None] = Sample.doubt
    ) -> tuple[Sample, tuple[str, ...]]:
        """The draws of a vector of quantities, once there are enough of them, and the notes that go with them."""
        if not quantities.expr.sources:
            return self.sample(quantities), ()
        while (doubt := check(sample := self.sample(quantities))) and self._mend(doubt):
            pass
        return sample, (*self.notes, doubt.reason) if doubt else self.notes

    def _mend(self, doubt: Doubt) -> bool:
        if self.settings.unchecked:
            return self.grow_if_able()
        if self.grow():
            return True
        if doubt.grave or self.settings.draws is None:
            raise WithheldError(doubt.reason, hint="allow more `draws` or time; --unchecked prints the answer anyway")
        return False

    def trust(self, variables: Sequence[Variable]) -> None:
        """Check every element of some variables. An element that no law defines is NaN throughout."""
        for variable in variables:
            if self.markov and converged(self.batch.values[variable]):
                continue
            defined = np.flatnonzero(~np.isnan(np.fmax.reduce(self.batch.values[variable], (0, 1))))
            axis = Axis(len(defined))
            for block in self._blocks(Array(take(variable, Constant(defined, (axis,))), (axis,))):
                self.trusted(block.array)

    def _blocks(self, x: Array) -> Iterator[Quantities]:
        count = math.prod(x.shape)
        for start in range(0, count, _QUANTITIES_AT_ONCE):
            axis, indices = unravel(x.dims, np.arange(start, min(start + _QUANTITIES_AT_ONCE, count)))
            yield Quantities(self, Array(substitute(x.expr, indices), (axis,)))

    def marginal(self, x: Expr) -> Marginal:
        return self.marginals(Array(x))[0]

    def marginals(self, x: Array) -> list[Marginal]:
        return [SampledMarginal(block, position) for block in self._blocks(x) for position in range(block.size)]

    def covariance(self, x: Expr, y: Expr) -> Estimate:
        pair = Quantities(self, stack([Array(x), Array(y)]))
        warnings = pair.moment(2, 0).notes + pair.moment(2, 1).notes
        sample, notes = self.trusted(pair.array)
        value, error = sample.of(sample.centred().prod(1)).mean()
        error = np.hypot(error, np.sqrt(pair.moments(2).hidden).prod())
        return Estimate(value.item(), self.method, error.item(), tuple(dict.fromkeys(notes + warnings)))

    def chances(self, events: Array) -> Estimate:
        return self._chances([events], events.shape)

    def _chances(self, events: Sequence[Array], shape: tuple[int, ...]) -> Estimate:
        found = [block.chances() for array in events for block in self._blocks(array)]
        p, errors = (np.concatenate([[], *(own[field] for own in found)]).reshape(shape) for field in (0, 1))
        return Estimate(p, self.method, errors, tuple(dict.fromkeys(note for own in found for note in own.notes)))

    def _cells(self, index: Array, size: int) -> Array | None:
        """Whether an index takes each of its values, if the chances of that can be averaged."""
        cells = Array(equal(index.expr, counter(axis := Axis(size))), (*index.dims, axis))
        return None if self.averaged(cells)[0] is cells.expr else cells

    def table(self, indices: Sequence[Expr], sizes: Sequence[int]) -> Estimate:
        self.settings.budget.require(4 * math.prod(sizes), "this table")
        if len(sizes) == 1 and sizes[0] <= _QUANTITIES_AT_ONCE and (cells := self._cells(Array(indices[0]), sizes[0])):
            return self.chances(cells)
        block = Quantities(self, stack([Array(index) for index in indices]))

        def frequencies(sample: Sample) -> tuple[Floats, Floats]:
            places = np.ravel_multi_index(tuple(sample.flat.T.astype(np.intp)), sizes)
            return sample.frequencies(places, math.prod(sizes))

        sample, notes = self.trusted(block.array, lambda own: own.doubt() or block.imprecision(frequencies(own)[1]))
        p, errors = frequencies(sample)
        return Estimate(p.reshape(sizes), self.method, errors.reshape(sizes) * bool(block.array.expr.sources), notes)

    def state_tables(self, elements: Sequence[Element]) -> Estimate:
        runs = zip(runs_of(elements), reading(elements), strict=True)
        cells = [self._cells(Array(x - own.lowest, dims), len(own.outcomes)) for (own, _), (x, dims) in runs]
        return self._chances([*filter(None, cells)], (-1,)) if all(cells) else super().state_tables(elements)

    def log_evidence(self) -> Estimate:
        if self._evidence is None:
            raise InferenceError(f"`{self.method}` gives no estimate of the evidence")
        return self._evidence if isinstance(self._evidence, Estimate) else self._evidence()

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Values, str]:
        self.trust(list(self.batch.values))
        while (available := self._available()) < count and self.grow_if_able():
            pass
        flat = {variable: draws.reshape(-1, variable.size) for variable, draws in self.batch.values.items()}
        weights, total = self.weights(), max(map(len, flat.values()), default=count)
        rows = rng.choice(total, count, replace=weights is not None or available < count, p=weights)
        return {variable: draws[rows] for variable, draws in flat.items()}, self.method

    def _available(self) -> float:
        if (weights := self.weights()) is not None:
            return float(1 / np.sum(weights**2))
        return next((math.prod(draws.shape[:2]) for draws in self.batch.values.values()), math.inf)

    def steps(self) -> list[str]:
        return self._steps
