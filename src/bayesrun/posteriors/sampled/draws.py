"""A posterior known through Monte Carlo draws."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.arrays import stack, unravel
from bayesrun.algebra.build import elements
from bayesrun.algebra.evaluate import Values, evaluate
from bayesrun.algebra.graph import Array, Axis, Expr, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.errors import HeavyTailError, InferenceError, WithheldError
from bayesrun.model.laws import Problem
from bayesrun.model.ranges import range_of, varies_continuously
from bayesrun.posteriors.base import Estimate, Marginal, Posterior, Settings, combine, reusing
from bayesrun.posteriors.exact import smallest_set
from bayesrun.posteriors.sampled.lacking import lacking
from bayesrun.posteriors.sampled.sample import Doubt, Sample
from bayesrun.posteriors.sampled.smoothing import Smoothed
from bayesrun.posteriors.sampled.spiky import light_mixture

# The standard error that a probability is run down to.
MOST_ERROR = 0.005
_QUANTITIES_AT_ONCE = 256
# For each order of moment, its name and the Pareto shape that the draws must stay under. The mean exists up to 1, but
# its error cannot be estimated that close.
_MOMENTS = {1: ("mean", 0.9), 2: ("variance", 0.5)}
# Draws are added to decide about a tail until there are this many: independent, and from chains.
_TAIL_PATIENCE = 250_000, 30_000


class Batch(NamedTuple):
    """Each variable's draws, with shape (chains, draws, size). Only the variables that a question needs are read."""

    values: Values
    log_weights: Floats | None = None


class Draws(Posterior):
    """`extend` makes more draws and returns them all, or None when it cannot. Questions call it until they pass."""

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
        self.problem: Problem | None = None  # What the draws are of, where that can show that a moment is lacking.
        self._latest: tuple[Array, Sample, tuple[str, ...]] | None = None

    def grow(self) -> bool:
        """Ask for more draws, and say whether any came."""
        if reusing.get():
            return False
        more = self._extend() if self._extend else None
        if more is None:
            self._extend = None
        else:
            self.batch, self._latest = more, None
        return more is not None

    def grow_if_able(self) -> bool:
        """For a question that has an answer already."""
        try:
            return self.grow()
        except WithheldError:
            return False

    def _weights(self) -> Floats | None:
        if (log_weights := self.batch.log_weights) is None:
            return None
        while not np.isfinite(log_weights.max()):
            if not self.grow():
                raise WithheldError("no draw agrees with the evidence", hint="it is impossible, or too rare to sample")
            log_weights = self.batch.log_weights
            assert log_weights is not None
        weights: Floats = np.exp(log_weights - log_weights.max()).ravel()
        return weights / float(weights.sum())

    def sample(self, quantities: Array) -> Sample:
        weights = self._weights()
        read = {source: self.batch.values[source] for source in quantities.expr.sources if isinstance(source, Variable)}
        chains, length, _ = next(iter(read.values())).shape
        flat = {variable: draws.reshape(chains * length, -1) for variable, draws in read.items()}
        if weights is not None:  # a draw of no weight may hold anything
            kept = np.flatnonzero(weights > 0)
            flat, weights, chains = {variable: rows[kept] for variable, rows in flat.items()}, weights[kept], 1
        found = evaluate(quantities, flat)
        if (share := np.isnan(found).any(1).mean()) > 0:
            raise InferenceError(
                f"this quantity is not a number in {100 * share:.2g}% of the draws",
                hint="look for the log or root of a negative number, 0 / 0, or an argument outside its range",
            )
        return Sample(found.reshape(chains, -1, found.shape[1]), weights, self.markov)

    def trusted(
        self, quantities: Array, check: Callable[[Sample], Doubt | None] = Sample.doubt
    ) -> tuple[Sample, tuple[str, ...]]:
        """The draws of a vector of quantities, once there are enough of them, and the notes that go with them."""
        if not quantities.expr.sources:
            return Sample(np.repeat(evaluate(quantities, {})[None], 2, 1)), ()
        if self._latest is not None and self._latest[0] is quantities:
            return self._latest[1:]
        while (doubt := check(sample := self.sample(quantities))) and self._mend(doubt):
            pass
        notes = (*self.notes, doubt.reason) if doubt else self.notes
        self._latest = quantities, sample, notes
        return sample, notes

    def _mend(self, doubt: Doubt) -> bool:
        if self.settings.unchecked:
            return self.grow_if_able()
        if self.grow():
            return True
        if doubt.grave or self.settings.draws is None:
            raise WithheldError(doubt.reason, hint="allow more `draws` or time; --unchecked prints the answer anyway")
        return False

    def lacking(self, quantities: Array, order: int) -> Any:
        """For each quantity, whether the model shows that no average of draws gives its moment."""
        if self.problem is None:
            return np.zeros(quantities.shape, bool)
        return lacking(self.problem, quantities, order, self.batch.values, self._weights())

    def marginal(self, x: Expr) -> Marginal:
        return self.marginals(Array(x))[0]

    def _blocks(self, x: Array) -> Iterator[Array]:
        count = math.prod(x.shape)
        for start in range(0, count, _QUANTITIES_AT_ONCE):
            axis, indices = unravel(x.dims, np.arange(start, min(start + _QUANTITIES_AT_ONCE, count)))
            yield Array(substitute(x.expr, indices), (axis,))

    def marginals(self, x: Array) -> list[Marginal]:
        blocks = (_Block(self, quantities) for quantities in self._blocks(x))
        return [Sampled(block, position) for block in blocks for position in range(block.size)]

    def covariance(self, x: Expr, y: Expr) -> Estimate:
        pair = _Block(self, stack([Array(x), Array(y)]))
        warnings = pair.tail_notes(2, 0) + pair.tail_notes(2, 1)
        sample, notes = self.trusted(pair.quantities)
        value, error = sample.of(sample.centred().prod(1)).mean()
        return Estimate(value.item(), self.method, error.item(), tuple(dict.fromkeys(notes + warnings)))

    def table(self, indices: Sequence[Expr], sizes: Sequence[int]) -> Estimate:
        self.settings.budget.require(4 * math.prod(sizes), "this table")
        quantities = stack([Array(index) for index in indices])

        def frequencies(sample: Sample) -> tuple[Floats, Floats]:
            cells = np.ravel_multi_index(tuple(sample.flat.T.astype(np.intp)), sizes)
            return sample.frequencies(cells, math.prod(sizes))

        sample, notes = self._precise(quantities, lambda sample: frequencies(sample)[1])
        p, errors = frequencies(sample)
        return Estimate(p.reshape(sizes), self.method, errors.reshape(sizes) * bool(quantities.expr.sources), notes)

    def chances(self, events: Array) -> Estimate:
        def errors(sample: Sample) -> Floats:
            # Never having seen a thing does not show that it cannot happen.
            return np.where(sample.constant, 1 / sample.effective, sample.mean()[1]) * bool(events.expr.sources)

        found: list[tuple[Floats, Floats]] = [(np.empty(0), np.empty(0))]
        notes = self.notes
        for quantities in self._blocks(events):
            sample, doubts = self._precise(quantities, errors)
            found.append((sample.mean()[0], errors(sample)))
            notes += doubts
        p, mcse = (np.concatenate(parts).reshape(events.shape) for parts in zip(*found, strict=True))
        return Estimate(p, self.method, mcse, tuple(dict.fromkeys(notes)))

    def _precise(self, quantities: Array, errors: Callable[[Sample], Floats]) -> tuple[Sample, tuple[str, ...]]:
        """As `trusted`, with a limit on the errors of probabilities. From chains, only those of discrete variables."""
        sources = (source for source in quantities.expr.sources if isinstance(source, Variable))
        limited = not self.markov or not any(varies_continuously(elements(source, [])) for source in sources)

        def check(sample: Sample) -> Doubt | None:
            doubt = sample.doubt()
            if doubt is None and limited and (error := errors(sample).max()) > MOST_ERROR:
                return Doubt(f"a probability's standard error is {error:.2g}, above the limit of {MOST_ERROR}", False)
            return doubt

        return self.trusted(quantities, check)

    def log_evidence(self) -> Estimate:
        if self._evidence is None:
            raise InferenceError(f"`{self.method}` gives no estimate of the evidence")
        return self._evidence if isinstance(self._evidence, Estimate) else self._evidence()

    def trust(self, variables: Sequence[Variable]) -> None:
        """Check every element of some variables."""
        for variable in variables:
            axis = Axis(variable.size)
            defined = np.flatnonzero(~np.isnan(self.batch.values[variable]).all((0, 1)))
            inside, indices = unravel([axis], defined)
            for quantities in self._blocks(Array(substitute(elements(variable, [axis]), indices), (inside,))):
                self.trusted(quantities)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Values, str]:
        self.trust(list(self.batch.values))
        while (available := self._available()) < count and self.grow_if_able():
            pass
        flat = {variable: draws.reshape(-1, variable.size) for variable, draws in self.batch.values.items()}
        weights, total = self._weights(), max(map(len, flat.values()), default=count)
        rows = rng.choice(total, count, replace=weights is not None or available < count, p=weights)
        return {variable: draws[rows] for variable, draws in flat.items()}, self.method

    def _available(self) -> float:
        if (weights := self._weights()) is not None:
            return float(1 / np.sum(weights**2))
        return next((math.prod(draws.shape[:2]) for draws in self.batch.values.values()), math.inf)

    def steps(self) -> list[str]:
        return self._steps


class _Block:
    """A vector of quantities. What is asked of one is computed for all, once."""

    def __init__(self, draws: Draws, quantities: Array) -> None:
        self.draws, self.quantities, self.size = draws, quantities, quantities.shape[0]
        self.range = range_of(quantities.expr)
        self._known: dict[Any, tuple[Floats, Floats, tuple[str, ...]]] = {}
        self._shapes: dict[int, Floats] = {}
        self._lacking: dict[int, Any] = {}

    def estimate(self, position: int, statistic: Callable[..., tuple[Floats, Floats]], *arguments: float) -> Estimate:
        if (key := (statistic, *arguments)) not in self._known:
            sample, notes = self.draws.trusted(self.quantities)
            self._known[key] = (*statistic(sample, *arguments), notes)
        values, errors, notes = self._known[key]
        return Estimate(float(values[position]), self.draws.method, float(errors[position]), notes)

    def tail_notes(self, order: int, position: int) -> tuple[str, ...]:
        """Withhold a moment unless the draws show that it exists; or if checks are off, say so."""
        name, limit = _MOMENTS[order]
        if self.range.high - self.range.low < math.inf:
            return ()
        if order not in self._shapes:
            light = self.draws.problem is not None and light_mixture(self.draws.problem, self.quantities)
            self._shapes[order] = np.zeros((self.size, 2)) if light else self._tail_shapes(order, limit)
            self._lacking[order] = self.draws.lacking(self.quantities, order)
        if self._lacking[order][position]:
            reason = f"the {name} may not exist, since the model allows extreme values that no draws reach"
        elif self._shapes[order][position, 1] < limit:
            return ()
        else:
            reason = f"the draws have so heavy a tail that the {name} may not exist"
        return self.doubted(reason)

    def widening(self, order: int, position: int) -> float:
        """Terms whose Pareto shape k is over 1/2 have no variance, and their spread understates the mean's error.

        The tail beyond the largest draw holds about k / (1 - k) times that draw's share.
        """
        low, high = self._shapes[order][position] if order in self._shapes else (-math.inf, 0)
        # A tail that was spared its fit has a far looser bound.
        shape = min(order * high * (1 if low > -math.inf else 0.75), 0.9)
        return shape / (1 - shape) if shape > 0.5 else 1.0

    def doubted(self, reason: str) -> tuple[str, ...]:
        if self.draws.settings.unchecked:
            return (reason,)
        raise HeavyTailError(reason, hint="ask for `quantile` or `interval`, which always exist")

    def _tail_shapes(self, order: int, limit: float) -> Floats:
        """A low and a high estimate of each quantity's Pareto shape, with draws added while they might clear it."""
        bounds, unclear = np.zeros((self.size, 2)), np.ones(self.size, bool)
        while True:
            sample, _ = self.draws.trusted(self.quantities)
            bounds[unclear] = sample.tail_shapes(order, unclear, limit)[unclear]
            low, high = bounds.T
            unclear = (high >= limit) & (low < 2 * limit)
            if not unclear.any() or sample.size >= _TAIL_PATIENCE[sample.markov] or not self.draws.grow_if_able():
                return bounds


class Sampled(Marginal):
    def __init__(self, block: _Block, position: int) -> None:
        self._block, self._position = block, position

    def _column(self) -> Sample:
        return self._block.draws.trusted(self._block.quantities)[0].column(self._position)

    def _estimate(self, value: Any, error: Any) -> Estimate:
        notes = self._block.draws.trusted(self._block.quantities)[1]
        return Estimate(np.asarray(value)[()], self._block.draws.method, np.asarray(error)[()], notes)

    @cached_property
    def discrete(self) -> bool:  # type: ignore[override]
        if self._block.range.whole or not varies_continuously(self._block.quantities.expr):
            return True
        sample = self._column()
        return bool(sample.constant[0] or np.count_nonzero(np.diff(sample.ranked[0][:, 0])) < sample.size / 100)

    def _moment(self, order: int, statistic: Callable[[Sample], tuple[Floats, Floats]]) -> Estimate:
        warnings = self._block.tail_notes(order, self._position)
        found = self._block.estimate(self._position, statistic)
        if found.mcse == 0 and not varies_continuously(self._block.quantities.expr):
            # Never having seen another value does not show that there is none.
            width = np.nan_to_num(self._block.range.high - self._block.range.low, posinf=1)
            found = found._replace(mcse=float(width * self._column().size ** (-1 / order)))
        elif order * found.mcse > found.value / 2 > 0 and not self.discrete and self._column().flat.min() > 0:
            warnings += self._block.doubted(f"a few draws make up nearly all of the {_MOMENTS[order][0]}")
        return found._replace(
            mcse=found.mcse * self._block.widening(order, self._position), notes=found.notes + warnings
        )

    def mean(self) -> Estimate:
        return self._moment(1, Sample.mean)

    def sd(self) -> Estimate:
        return self._moment(2, Sample.sd)

    def quantile(self, p: Any) -> Estimate:
        parts = [self._block.estimate(self._position, Sample.quantile, level) for level in np.ravel(p).tolist()]
        return combine(parts, np.shape(p)) if np.ndim(p) else parts[0]

    def _share(self, test: Callable[[Floats, Floats], Any], at: Any) -> Estimate:
        sample = self._column()
        found = [sample.frequencies(test(sample.flat[:, 0], point).astype(np.intp), 2) for point in np.ravel(at)]
        p, errors = np.array(found)[:, :, 1].T.reshape(2, *np.shape(at))
        return self._estimate(p, errors * ~sample.constant[0])

    def cdf(self, at: Any) -> Estimate:
        return self._share(np.less_equal, at)

    def below(self, at: np.ndarray) -> np.ndarray:
        ordered, levels = self._column().ranked
        return np.asarray(np.append(0, levels)[np.searchsorted(ordered[:, 0], at, "right")])

    def pdf(self, at: Any) -> Estimate:
        if self.discrete:
            return self._share(np.equal, at)
        return self._estimate(*Smoothed(self._column()).density(np.asarray(at, np.float64)))

    def _atoms(self) -> tuple[Floats, Floats, Floats]:
        """The values seen, their probabilities and the errors of those."""
        sample = self._column()
        draws = np.where(sample.constant, sample.flat[0], sample.flat)[:, 0]
        values, cells = np.unique(draws, return_inverse=True)
        return values, *sample.frequencies(cells, len(values))

    def mode(self) -> Estimate:
        if not self.discrete:
            return self._estimate(*Smoothed(self._column()).mode())
        values, p, errors = self._atoms()
        best = np.argmax(p)
        rivals = values[p + np.hypot(errors, errors[best]) >= p[best]]
        return self._estimate(values[best], np.ptp(rivals) / 2)

    def hdi(self, mass: float) -> Estimate:
        if not self.discrete:
            return self._estimate(*Smoothed(self._column()).hdi(mass))
        chosen = smallest_set(*self._atoms()[:2], mass)
        return self._estimate(chosen, np.zeros(len(chosen)))
