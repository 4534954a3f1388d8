"""Absorb evidence into priors, one block of variables at a time.

A step takes every factor that reads a block, and rewrites their product as the block's posterior laws times a leftover
that is free of it. Nothing observed reads the block after that, so its parents may be next: a Normal-inverse-gamma
update is the mean given the variance, and then the variance.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence, Set
from functools import partial
from typing import NamedTuple

from bayesrun.algebra.graph import Array, Source
from bayesrun.algebra.terms import release
from bayesrun.backends.conjugate.collapse import collapse
from bayesrun.backends.conjugate.elementwise.absorb import absorb_elementwise
from bayesrun.backends.conjugate.factors import Absorption, Factor, names
from bayesrun.backends.conjugate.joint import joint_form
from bayesrun.backends.conjugate.network import bearing, factors_of, readers_of, setting_of
from bayesrun.backends.conjugate.normal.blocks import Block, Readers, gaussian_blocks
from bayesrun.backends.conjugate.normal.least_squares import absorb_gaussian
from bayesrun.backends.conjugate.normal.weighted import absorb_weighted
from bayesrun.backends.conjugate.normal.wishart import absorb_wishart, wishart_block
from bayesrun.backends.conjugate.rows import grand_total
from bayesrun.distributions.truncation import Truncated
from bayesrun.errors import Declined, InferenceError
from bayesrun.limits import Budget
from bayesrun.model.graphs.dependencies import parents_first
from bayesrun.model.laws import Potential, Problem
from bayesrun.model.variables import RandomVariable
from bayesrun.posteriors.base import Form

# A dense block is integrated out if that leaves few unknowns, or if it costs little at each evaluation.
_FEW_UNKNOWNS = 4
_DENSE_WORK = {True: 2_000_000, False: 20_000}
# Integrating out one number ties together all that it depends on.
_MOST_TIED = 64
# Each Gaussian array that is integrated out trebles the expressions for the next one in its block.
_MOST_ARRAYS = 3


class Update:
    """A problem with the same posterior as the one given, and less evidence.

    `reasons` say why some evidence has no conjugate update, each worded to follow "because".
    """

    def __init__(
        self,
        problem: Problem,
        reasons: tuple[str, ...] = (),
        removed: Sequence[Factor] = (),
        constants: Sequence[Callable[[], list[Factor]]] = (),
        working: Sequence[Callable[[], list[str]]] = (),
    ) -> None:
        self.problem, self.reasons = problem, reasons
        self._removed, self._constants, self._working = removed, constants, working

    def log_evidence(self) -> float:
        """The log of the constant taken out. Adding the log of what `problem` integrates to gives the whole."""
        for factor in (*self._removed, *map(Factor, self.problem.laws)):
            if not factor.proper:
                whose = names(factor.defines) if factor.defines or not factor.law else f"`{factor.law.name}`"
                message = f"there is no marginal likelihood, because the prior of {whose} is improper"
                raise InferenceError(message, factor.span, "give it a proper prior")
            if factor.law and factor.law.distribution.log_total() is None:
                message = f"there is no marginal likelihood, because {factor.title} is not normalised"
                raise InferenceError(message, factor.span, "give its elements one distribution, or known arguments")
            if not factor.normalised:
                message = f"{factor.title} has a constant factor that its `summary` does not give"
                raise InferenceError(message, factor.span, "the marginal likelihood needs the rows themselves")
        return math.fsum(grand_total(part.density, part.plate) for parts in self._constants for part in parts())

    def steps(self) -> list[str]:
        return [line for lines in self._working for line in lines()]

    def joint_form(self, xs: Sequence[Array]) -> Form | None:
        return None if self.problem.has_evidence else joint_form(self.problem.laws, xs)


def update(problem: Problem, budget: Budget) -> Update:
    """Absorb the evidence that is conjugate. Anything else passes through."""
    elimination = _Elimination(problem, budget)
    elimination.absorb(elimination.closed_forms)
    reasons = elimination.explain()
    elimination.collapse(remnants_only=True)
    return elimination.result(reasons)


def marginalise(problem: Problem, budget: Budget, keep: Set[Source] = frozenset()) -> Update:
    """As `update`, and then collapse rows, and integrate out the blocks that are conjugate given the other unknowns.

    Such a block is left as laws that no evidence reads, so only the ancestors of the evidence need be sampled. The
    laws of the variables in `keep` are left as they are.
    """
    elimination = _Elimination(problem, budget, keep)
    elimination.absorb(elimination.closed_forms)
    reasons = elimination.explain()
    elimination.collapse(remnants_only=False)
    elimination.absorb(elimination.conditionals)
    return elimination.result(reasons)


class _Step(NamedTuple):
    block: Sequence[RandomVariable]
    factors: Sequence[Factor]
    attempt: Callable[[], Absorption]


class _Elimination:
    def __init__(self, problem: Problem, budget: Budget, keep: Set[Source] = frozenset()) -> None:
        self.problem, self.setting = problem, setting_of(problem, budget)
        self.kept = self.setting.discrete.union(keep)
        self.factors = factors_of(problem)
        self.reasons: dict[RandomVariable, str] = {}
        self.removed: list[Factor] = []
        self.constants: list[Callable[[], list[Factor]]] = []
        self.working: list[Callable[[], list[str]]] = []

    def absorb(self, steps: Callable[[Readers], Iterator[_Step]]) -> None:
        tried: set[tuple[object, ...]] = set()
        while True:
            readers = readers_of(bearing(self.factors))
            replaced: dict[Factor, list[Factor]] = {}
            for step in steps({v: factors for v, factors in readers.items() if v not in self.kept}):
                key = (step.attempt.func, *step.block, *step.factors)  # type: ignore[attr-defined]
                if key in tried or not replaced.keys().isdisjoint(step.factors):
                    continue
                tried.add(key)
                try:
                    new = self._record(step, step.attempt())
                except Declined as reason:
                    for variable in step.block:
                        self.reasons.setdefault(variable, reason.message)
                else:
                    replaced |= {factor: [] for factor in step.factors} | {step.factors[0]: new}
            if not replaced:
                return
            self._replace(replaced)

    def _record(self, step: _Step, absorption: Absorption) -> list[Factor]:
        new = [Factor(law) for law in absorption.laws]
        if all(factor.reads.issubset(step.block) for factor in step.factors):
            self.constants.append(absorption.leftover)
        else:
            new += self._unknown(absorption.leftover())
        self.working.append(absorption.steps)
        return new

    def _unknown(self, factors: list[Factor]) -> list[Factor]:
        """Set the constant ones aside."""
        constants = [factor for factor in factors if not factor.reads]
        self.constants.append(lambda: constants)
        return [factor for factor in factors if factor.reads]

    def _replace(self, replaced: dict[Factor, list[Factor]]) -> None:
        self.removed += replaced
        self.factors = [new for factor in self.factors for new in replaced.get(factor, [factor])]

    def closed_forms(self, readers: Readers) -> Iterator[_Step]:
        for variable in readers:
            if found := wishart_block(variable, readers):
                yield _Step(*found, partial(absorb_wishart, *found, self.setting))
        for block in gaussian_blocks(readers, self.setting):
            yield _Step(block.variables, block.factors, partial(absorb_gaussian, block, self.setting))
        for variable, factors in _leaves(readers):
            yield _Step([variable], factors, partial(absorb_elementwise, variable, factors, self.setting, False))

    def conditionals(self, readers: Readers) -> Iterator[_Step]:
        """The largest first, since taking out one block may spoil another."""
        leaves = sorted(_leaves(readers), key=lambda leaf: -leaf[0].size)
        steps = [_Step([variable], factors, partial(self._given, variable, factors)) for variable, factors in leaves]
        blocks = list(gaussian_blocks(readers, self.setting))
        crowded = {
            v for block in blocks if sum(v.size > 1 for v in block.variables) > _MOST_ARRAYS for v in block.variables
        }
        yield from (step for step in steps if step.block[0].size > 1 and step.block[0] not in crowded)
        for block in blocks:
            if block.size > 1:
                yield _Step(block.variables, block.factors, partial(self._dense, block))
        # A block that was too costly whole would cost more still one number at a time.
        sizes = {variable: block.size for block in blocks for variable in block.variables}
        yield from (step for step in steps if sizes.get(step.block[0]) == 1)
        yield from (step for step in steps if step.block[0] not in sizes)

    def _given(self, variable: RandomVariable, factors: Sequence[Factor]) -> Absorption:
        tied = self._tied([variable], factors)
        if variable.size == 1 and tied > _MOST_TIED:
            raise Declined(f"integrating out `{variable}` would tie {tied} unknowns together")
        absorption = absorb_elementwise(variable, factors, self.setting, conditional=True)
        if any(isinstance(law.distribution, Truncated) and law.parents for law in absorption.laws):
            raise Declined(f"`{variable}` is truncated")
        return absorption

    def _dense(self, block: Block) -> Absorption:
        rows = sum(square.axis.size for _, square in block.squares)
        if rows * block.size**2 > _DENSE_WORK[self._tied(block.variables, block.factors) <= _FEW_UNKNOWNS]:
            raise Declined(f"integrating out {names(block.variables)} would cost more than it saves")
        return absorb_weighted(block, self.setting)

    def _tied(self, block: Sequence[RandomVariable], factors: Sequence[Factor]) -> int:
        """How many other unknowns the factors read. Discrete arrays must stay apart, to be summed out."""
        others = {source for factor in factors for source in factor.reads}.difference(block)
        if any(source.size > 1 for source in others & self.setting.discrete):
            raise Declined(f"integrating out {names(block)} would tie discrete unknowns together")
        return sum(source.size for source in others)

    def collapse(self, remnants_only: bool) -> None:
        replaced = {}
        for factor in self.factors:
            if factor.evidence and factor.reads and not (remnants_only and factor.origin is factor):
                try:
                    fewer = collapse(factor, self.setting)
                except Declined:
                    continue
                if fewer is not None:
                    replaced[factor] = self._unknown(fewer)
                    if factor.law:
                        self.working.append(partial(_collapsed, factor, replaced[factor]))
        self._replace(replaced)

    def result(self, reasons: tuple[str, ...]) -> Update:
        active = bearing(self.factors)
        for factor in self.factors:
            if not (factor.proper or self.setting.conditioned or factor in active):
                raise self.setting.improper([factor], "its prior is improper, and no data bear on it")
        potentials = [
            Potential(factor.plate, release(factor.source.term), factor.span)
            for factor in self.factors
            if isinstance(factor.source, Potential)
        ]
        laws, _ = parents_first([factor.law for factor in self.factors if factor.law])
        problem = Problem(tuple(laws), tuple(potentials), self.problem.conditions)
        return Update(problem, reasons, self.removed, self.constants, self.working)

    def explain(self) -> tuple[str, ...]:
        """Why evidence still bears on some variables."""
        left = list(readers_of(bearing(self.factors)))
        reasons = [self.reasons[variable] for variable in left if variable in self.reasons]
        if discrete := [variable for variable in left if variable in self.setting.discrete]:
            reasons.append(f"the evidence bears on the discrete {names(discrete)}")
        elif left and not reasons:
            reasons.append(f"{names(left)} cannot be updated one at a time")
        return tuple(dict.fromkeys(reasons))


def _leaves(readers: Readers) -> list[tuple[RandomVariable, list[Factor]]]:
    """The variables that no other unknown on the way to the data depends on."""
    return [
        (variable, factors)
        for variable, factors in readers.items()
        if all(not factor.defines or (factor.defines == (variable,) and not factor.evidence) for factor in factors)
    ]


def _collapsed(factor: Factor, parts: Sequence[Factor]) -> list[str]:
    terms = sum(part.plate.size for part in parts)
    return [f"Sufficient statistics reduce the {factor.plate.size:,} rows of {factor.title} to {terms:,} terms"]
