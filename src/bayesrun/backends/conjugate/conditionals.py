"""Full conditionals, found as conjugate updates are, with the laws of a block's children standing in for data."""

from __future__ import annotations

from contextlib import suppress

from bayesrun.backends.conjugate.elementwise.absorb import absorb_elementwise
from bayesrun.backends.conjugate.factors import Absorption, Setting
from bayesrun.backends.conjugate.network import factors_of, readers_of, setting_of
from bayesrun.backends.conjugate.normal.blocks import Block, Readers, gaussian_blocks, is_unbounded
from bayesrun.backends.conjugate.normal.weighted import absorb_weighted
from bayesrun.errors import Declined
from bayesrun.limits import Budget
from bayesrun.model.laws import Problem
from bayesrun.model.variables import RandomVariable

_LARGEST_BLOCK = 64


def full_conditionals(problem: Problem, budget: Budget) -> list[Absorption]:
    """For the variables that have one in closed form. Gaussian ones go together where they can, to mix faster."""
    setting = setting_of(problem, budget)
    barred = setting.discrete.union(*(condition.sources for condition in problem.conditions))
    readers = readers_of(factors_of(problem))
    readers = {variable: factors for variable, factors in readers.items() if variable not in barred}
    found: list[Absorption] = []
    for block in list(gaussian_blocks(readers, setting)):
        if len(block.variables) > 1 and block.size <= _LARGEST_BLOCK:
            with suppress(Declined):
                found.append(absorb_weighted(block, setting))
                readers = {
                    variable: factors for variable, factors in readers.items() if variable not in block.variables
                }
    for variable in readers:
        with suppress(Declined):
            found.append(_alone(variable, readers, setting))
    return found


def _alone(variable: RandomVariable, readers: Readers, setting: Setting) -> Absorption:
    try:
        return absorb_elementwise(variable, readers[variable], setting, conditional=True)
    except Declined:
        if variable.size > _LARGEST_BLOCK or not is_unbounded(variable, readers):
            raise
    return absorb_weighted(Block([variable], readers, setting), setting)
