"""Gibbs sampling: each block is drawn in turn from its distribution given all the others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from bayesrun.algebra.build import total
from bayesrun.algebra.evaluate import Evaluator, evaluate
from bayesrun.algebra.graph import Array, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.backends.conjugate.conditionals import full_conditionals
from bayesrun.backends.conjugate.update import marginalise
from bayesrun.backends.integration.ancestral import extend
from bayesrun.backends.sampling.ancestry import split
from bayesrun.backends.sampling.gibbs.moves import Move, State, moves_of
from bayesrun.backends.sampling.nuts.trajectory import OUTSIDE
from bayesrun.backends.sampling.search.starts import CHAINS
from bayesrun.backends.sampling.terms import lawless, of_law
from bayesrun.errors import Declined, WithheldError
from bayesrun.model.laws import Law, Problem
from bayesrun.native.threads import serial_blas
from bayesrun.posteriors.base import Settings
from bayesrun.posteriors.sampled.diagnostics import converged
from bayesrun.posteriors.sampled.draws import Batch, Draws

_WARM_UP, _FIRST_SWEEPS, _MOST_SWEEPS = 300, 1000, 32_000


def gibbs(problem: Problem, settings: Settings) -> Draws:
    """`problem` should be as the user wrote it, since integrating out a block may spoil the others' conjugacy."""
    chains = _Chains(problem, settings)
    chains.run(_WARM_UP, warming=True)
    chains.run(math.ceil(settings.draws / CHAINS) if settings.draws else _FIRST_SWEEPS)
    while settings.draws is None and not chains.settled():
        if not chains.double():
            if settings.unchecked:
                break
            message = "the Gibbs chains did not agree on the log density within their budget"
            raise WithheldError(message, hint="leave out `method`, since NUTS copes better with correlated unknowns")

    def more() -> Batch | None:
        return chains.batch() if chains.double() else None

    return Draws(chains.batch().values, "gibbs", settings, markov=True, extend=more, steps=chains.steps)


class _Chains:
    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.budget, self.rng = settings.budget, np.random.default_rng(settings.seed)
        collapsed = marginalise(problem, self.budget, keep=set(problem.variables))
        problem, self.descendants = split(collapsed.problem)
        conditionals = full_conditionals(problem, self.budget)
        self.closed = [law for conditional in conditionals for law in conditional.laws]
        terms = [*(of_law(law, guarded=True) for law in problem.laws), *lawless(problem)]
        self.densities = [Array(term.write(lambda expr: expr, set()), (term.plate,)) for term in terms]
        self.steps = [*collapsed.steps(), *(line for conditional in conditionals for line in conditional.steps())]
        self.moves: list[Move] = []
        for variable in problem.variables:
            if not any(variable in law.variables for law in self.closed):
                moves = moves_of(variable, [law for law in problem.laws if variable in law.variables], self.densities)
                self.steps.append(
                    f"The full conditional of `{variable}` has no closed form, so it is {moves[0].method}"
                )
                self.moves += moves
        self.state = self._possible_start(problem.laws)
        self.kept: State = {variable: np.empty((CHAINS, 0, variable.size)) for variable in self.state}
        self.sweeps = 0

    def _possible_start(self, laws: Sequence[Law]) -> State:
        """Look further afield for each chain that starts where the density is zero."""
        state = _start(laws, self.rng, 2.0)
        for reach in np.geomspace(2, 1e6, 100):
            impossible = np.broadcast_to(~(self._log_density(state) > OUTSIDE), CHAINS)
            if not impossible.any():
                return state
            for variable, values in _start(laws, self.rng, reach).items():
                state[variable][impossible] = values[impossible]
        return _start(laws, self.rng, 2.0)  # the moves themselves may yet find a way in

    def run(self, sweeps: int, warming: bool = False) -> None:
        size = sum(variable.size for variable in self.state)
        self.budget.require(2 * CHAINS * (self.sweeps + sweeps) * size, "the draws", hint="ask for fewer `draws`")
        drawn = {variable: np.empty((CHAINS, sweeps, variable.size)) for variable in self.state}
        for sweep in range(sweeps):
            if self.budget.expired:
                if not self.sweeps:
                    raise WithheldError("time ran out before the Gibbs chains had run", hint="raise --max-time")
                sweeps = sweep
                break
            for law in self.closed:
                with serial_blas() if law.value.dims else nullcontext():  # its threads only slow small matrices down
                    _assign(self.state, law, law.distribution.draw(self.rng, self.state, CHAINS, law.plate))
            for move in self.moves:
                move.apply(self.state, self.rng, warming)
            for variable, values in self.state.items():
                drawn[variable][:, sweep] = values
            self.budget.report("gibbs", sweep + 1, sweeps)
        if not warming:
            self.kept = {variable: np.hstack([old, drawn[variable][:, :sweeps]]) for variable, old in self.kept.items()}
            self.sweeps += sweeps
        elif not np.all(self._log_density(self.state) > OUTSIDE):
            raise Declined("the Gibbs chains found no values that the evidence allows")

    def double(self) -> bool:
        if self.budget.expired or 2 * self.sweeps > _MOST_SWEEPS:
            return False
        self.run(self.sweeps)
        return True

    def settled(self) -> bool:
        if not self.state:
            return True
        log_density = self._log_density(self._flat()).reshape(CHAINS, -1)
        return np.ptp(log_density) <= 1e-12 * np.abs(log_density).max() or converged(log_density)

    def batch(self) -> Batch:
        values = extend(self.descendants, self._flat(), CHAINS * self.sweeps, self.rng)
        return Batch({variable: rows.reshape(CHAINS, self.sweeps, -1) for variable, rows in values.items()})

    def _flat(self) -> State:
        return {variable: values.reshape(-1, variable.size) for variable, values in self.kept.items()}

    def _log_density(self, values: State) -> Floats:
        return sum((evaluate(Array(total(expr, *dims)), values) for expr, dims in self.densities), np.zeros(1))


def _assign(state: State, law: Law, draws: Floats) -> None:
    for variable, slots in law.slots.items():
        state[variable][:, slots[slots >= 0]] = draws[:, slots >= 0]


def _start(laws: Sequence[Law], rng: np.random.Generator, reach: float) -> State:
    """Scattered values inside the supports. A vague prior's own draws would be too wild for numbers."""
    state: dict[Variable, Floats] = {v: np.zeros((CHAINS, v.size)) for law in laws for v in law.variables}
    for law in laws:
        if not law.variables:
            continue
        kind, *bounds = law.distribution.support
        if kind in ("real", "ordered"):
            dims = (law.plate, *law.value.dims)
            lower, upper = (Evaluator(state).array(Array(bound, dims)) for bound in bounds)
            free = rng.uniform(-reach, reach, (CHAINS, law.plate.size, *law.value.shape))
            with np.errstate(all="ignore"):
                inside = [lower + (upper - lower) / (1 + np.exp(-free)), lower + np.exp(free), upper - np.exp(free)]
            cases = [np.isfinite(lower) & np.isfinite(upper), np.isfinite(lower), np.isfinite(upper)]
            values = np.select(cases, inside, free)
            _assign(state, law, np.sort(values) if kind == "ordered" else values)
        else:
            _assign(state, law, law.distribution.draw(rng, state, CHAINS, law.plate))
    return state
