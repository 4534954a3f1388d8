"""Why chains could not be trusted, in plain words, and the line at fault."""

from __future__ import annotations

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.backends.sampling.chains import Chains
from bayesrun.backends.sampling.space.blocks import Block
from bayesrun.backends.sampling.space.space import Space
from bayesrun.backends.sampling.summation.thresholds import compared
from bayesrun.distributions.mixtures import Mixture
from bayesrun.errors import WithheldError, listing
from bayesrun.posteriors.sampled import diagnostics
from bayesrun.posteriors.sampled.sample import MOST_RHAT

_UNCHECKED = "; --unchecked prints the answer anyway"


def withheld(chains: Chains) -> WithheldError:
    space, draws = chains.space, chains.draws
    if chains.settings.budget.expired or draws.length < 8:
        return WithheldError("the time limit came before the sampler had passed its checks", hint="raise --max-time")
    positions = draws.positions
    checks = diagnostics.checks(positions)
    rhat = np.nan_to_num(checks.rhat, nan=np.inf, posinf=np.inf)
    own = np.max([diagnostics.rhat(chain[None]) for chain in positions], axis=0)

    def fault(message: str, scores: Floats, hint: str) -> WithheldError:
        block = space.block_at(int(np.argmax(np.nan_to_num(scores))))
        return WithheldError(message.replace("{}", f"`{block.law.name}`"), block.law.span, hint + _UNCHECKED)

    means, spreads = positions.mean(axis=1), positions.std(axis=1)
    with np.errstate(all="ignore"):
        apart = np.ptp(means, axis=0) / spreads.max(axis=0)
    separate = (apart > 4) & (own < 1.1)
    if adrift := _adrift(space, positions, (rhat > 1.1) & ~separate):
        names = listing(f"`{block.law.name}`" for block in adrift)
        return WithheldError(
            f"the posterior appears to be improper: the data do not identify {names}, and neither does the prior",
            adrift[0].law.span,
            "give it a proper prior, or remove a parameter that others make redundant" + _UNCHECKED,
        )
    for block in chains.pressed():
        message = (
            f"the posterior appears to be improper: its density keeps rising as `{block.law.name}` nears its bound"
        )
        hint = "look for tied data or a perfect fit, and choose a prior that vanishes at the bound"
        return WithheldError(message, block.law.span, hint + _UNCHECKED)
    for variable in compared(space.problem):
        if variable in space.continuous and not separate.any():
            message = (
                f"the sampler cannot follow the density where it jumps, as a comparison of `{variable.name}` flips"
            )
            return WithheldError(
                message, variable.span, "make it discrete, or soften the step with `inv_logit`" + _UNCHECKED
            )
    for block in space.blocks:
        place = space.places[block.free]
        mixed = block.spiked or isinstance(block.law.distribution, Mixture)
        if mixed and ((rhat >= MOST_RHAT) & ~separate)[place].any():
            message = f"the chains seldom move between the components of the mixture that `{block.law.name}` follows"
            hint = "bring the components closer, or use a prior with no separate spike, such as a horseshoe"
            return WithheldError(message, block.law.span, hint + _UNCHECKED)
    if separate.any() and draws.divergences < 0.05 * draws.length:
        hint = (
            "if the modes are relabellings of one another, use `Ordered`; otherwise choose one with a prior or a bound"
        )
        return fault("the chains settled in different modes, which disagree about {}", apart * separate, hint)
    if draws.divergences:
        diverged = draws.statistics["diverging"] > 0
        shift = np.abs(positions[diverged].mean(axis=0) - means.mean(axis=0)) / (spreads.mean(axis=0) + 1e-300)
        message = f"the sampler still diverged in {draws.divergences:,} of {diverged.size:,} draws after retuning"
        hint = "a more informative prior usually helps, above all one that keeps a scale away from 0 and infinity"
        return fault(message + ", so it cannot reach all of the posterior of {}", shift, hint)
    effective = np.nan_to_num(np.minimum(checks.bulk, checks.tail))
    if chains.met_funnel:
        message = "the posterior of {} has a narrow neck, which the chains visited too seldom to measure"
        return fault(
            message, -effective, "write a hierarchy with `~` or in its non-centred form, or keep its scale from 0"
        )
    worst = int(np.argmin(effective))
    figures = f"R-hat is {rhat[worst]:.3f} and the effective sample size {effective[worst]:.0f}"
    hint = "give it a more informative prior, or remove a parameter that others make redundant"
    return fault(f"the chains did not mix, and {{}} may be barely identified: its {figures}", -effective, hint)


def _adrift(space: Space, positions: Floats, unsettled: np.ndarray) -> list[Block]:
    """The blocks with improper priors that went as far as floating point allows, or failing that, never settled."""
    improper = [block for block in space.blocks if not block.law.distribution.proper]
    spreads = {block.free: np.ptp(positions[..., space.places[block.free]], axis=(0, 1)).max() for block in improper}
    far = [block for block in improper if spreads[block.free] > (100 if block.bounded else 1e9)]
    lost = [block for block in improper if unsettled[space.places[block.free]].any()]
    # Rounding in those that have run away upsets the others too.
    widest = max((spreads[block.free] for block in lost), default=0)
    return far or [block for block in lost if spreads[block.free] > 1e-4 * widest]
