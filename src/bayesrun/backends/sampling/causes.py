"""Why chains could not be trusted, in plain words, and the line at fault."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.backends.sampling.chains import Chains
from bayesrun.backends.sampling.space.blocks import Block
from bayesrun.backends.sampling.space.space import Space
from bayesrun.backends.sampling.summation.thresholds import compared
from bayesrun.distributions.mixtures import Mixture
from bayesrun.errors import WithheldError, listing
from bayesrun.model.laws import Law
from bayesrun.model.variables import RandomVariable
from bayesrun.posteriors.sampled.diagnostics import MOST_RHAT, checks

_IMPROPER = "the posterior appears to be improper: "
_REDUNDANT = "remove a parameter that others make redundant"


def withheld(chains: Chains) -> WithheldError:
    if chains.settings.budget.expired or chains.draws.length < 8:
        return WithheldError("the time limit came before the sampler had passed its checks", hint="raise --max-time")
    culprit, message, hint = next(_causes(chains))
    hint += "; --unchecked prints the answer anyway"
    return WithheldError(message.replace("{}", f"`{culprit.name}`"), culprit.span, hint)


def _causes(chains: Chains) -> Iterator[tuple[Law | RandomVariable, str, str]]:
    """What is at fault, a message with a place for its name, and a hint. The most telling come first."""
    space, draws, positions = chains.space, chains.draws, chains.draws.positions
    rhat, bulk, tail = checks(positions)
    rhat, effective = np.nan_to_num(rhat, nan=np.inf, posinf=np.inf), np.nan_to_num(np.minimum(bulk, tail))
    means, spreads = positions.mean(axis=1), positions.std(axis=1)
    with np.errstate(all="ignore"):
        apart = np.ptp(means, axis=0) / spreads.max(axis=0)
    separate = (apart > 4) & (np.max([checks(chain[None]).rhat for chain in positions], axis=0) < 1.1)

    def worst(scores: Floats) -> Law:
        return space.block_at(int(np.argmax(np.nan_to_num(scores)))).law

    if adrift := _adrift(space, positions, (rhat > 1.1) & ~separate):
        names = listing(f"`{block.law.name}`" for block in adrift)
        message = f"{_IMPROPER}the data do not identify {names}, and neither does the prior"
        yield adrift[0].law, message, f"give it a proper prior, or {_REDUNDANT}"
    for block in chains.pressed():
        hint = "look for tied data or a perfect fit, and choose a prior that vanishes at the bound"
        yield block.law, _IMPROPER + "its density keeps rising as {} nears its bound", hint
    for variable in compared(space.problem):
        if variable in space.continuous and not separate.any():
            message = "the sampler cannot follow the density where it jumps, as a comparison of {} flips"
            yield variable, message, "make it discrete, or soften the step with `inv_logit`"
    for block in space.blocks:
        mixed = block.spiked or isinstance(block.law.distribution, Mixture)
        if mixed and ((rhat >= MOST_RHAT) & ~separate)[space.places[block.free]].any():
            hint = "bring the components closer, or use a prior with no separate spike, such as a horseshoe"
            yield block.law, "the chains seldom move between the components of the mixture that {} follows", hint
    if separate.any() and draws.divergences < 0.05 * draws.length:
        hint = (
            "if the modes are relabellings of one another, use `Ordered`; otherwise choose one with a prior or a bound"
        )
        yield worst(apart * separate), "the chains settled in different modes, which disagree about {}", hint
    if draws.divergences:
        diverged = draws.statistics["diverging"] > 0
        shift = np.abs(positions[diverged].mean(axis=0) - means.mean(axis=0)) / (spreads.mean(axis=0) + 1e-300)
        message = f"the sampler still diverged in {draws.divergences:,} of {diverged.size:,} draws after retuning"
        hint = "a more informative prior usually helps, above all one that keeps a scale away from 0 and infinity"
        yield worst(shift), message + ", so it cannot reach all of the posterior of {}", hint
    if chains.met_funnel:
        hint = "write a hierarchy with `~` or in its non-centred form, or keep its scale from 0"
        yield (
            worst(-effective),
            "the posterior of {} has a narrow neck, which the chains visited too seldom to measure",
            hint,
        )
    figures = f"R-hat is {rhat[np.argmin(effective)]:.3f} and the effective sample size {effective.min():.0f}"
    message = "the chains did not mix, and {} may be barely identified: its " + figures
    yield worst(-effective), message, f"give it a more informative prior, or {_REDUNDANT}"


def _adrift(space: Space, positions: Floats, unsettled: np.ndarray) -> list[Block]:
    """The blocks with improper priors that went as far as floating point allows, or failing that, never settled."""
    improper = [block for block in space.blocks if not block.law.distribution.proper]
    spreads = {block.free: np.ptp(positions[..., space.places[block.free]], axis=(0, 1)).max() for block in improper}
    far = [block for block in improper if spreads[block.free] > (100 if block.bounded else 1e9)]
    lost = [block for block in improper if unsettled[space.places[block.free]].any()]
    # Rounding in those that have run away upsets the others too.
    widest = max((spreads[block.free] for block in lost), default=0)
    return far or [block for block in lost if spreads[block.free] > 1e-4 * widest]
