"""From near a maximum to the maximum itself, or to the reason why there is none."""

from __future__ import annotations

from functools import partial

import numpy as np

from bayesrun.algebra.emission.density import Density
from bayesrun.algebra.graph import Positions
from bayesrun.algebra.operations import Floats
from bayesrun.backends.sampling.nuts.trajectory import OUTSIDE
from bayesrun.backends.sampling.search.ascent import climb
from bayesrun.backends.sampling.search.peaks import Function, Peak, curvature, peak_at
from bayesrun.backends.sampling.space.space import Space
from bayesrun.errors import InferenceError, LimitError
from bayesrun.limits import Budget

_ROUNDS = 80
_LEVEL = 1e-7  # a change in the log density that counts as none
_BRIEF = 1e5
_NEAR_BOUND = 36.0  # a free coordinate this large gives a value within rounding of a bound
_AT_BOUND = 800.0  # a free coordinate this large gives a bound exactly
_AS_FACTORS = "as rotations of a factor model's do"


def summit(
    space: Space, position: Floats, what: str, budget: Budget, factors: bool = False, surveyed: bool = False
) -> tuple[Floats, tuple[str, ...]]:
    """With hidden `factors`, which can be rotated, any one of a ridge of equally good loadings will do.

    If it is `surveyed`, the density is known not to rise again far from a sharp peak.
    """
    budget.require(6 * space.dimension**2, f"the curvature of the {what}")
    corner = _corner(space, position, budget) if space.rounding in space.log_density.sources else None
    peak = _sharp_peak(space.density, position) if corner is None else None
    if peak and (surveyed or not _at_bounds(space, peak.position, peak.height, peak.scales, what).any()):
        return peak.position, ()
    position, scales = _scaled_climb(space, space.density, position if corner is None else corner, budget)
    pinned = _at_bounds(space, position, space.density(position)[0], scales, what)
    position[pinned] = np.sign(position[pinned]) * np.maximum(np.abs(position[pinned]), _NEAR_BOUND)
    free, notes = np.flatnonzero(~pinned), list[str]()
    inner = partial(_holding_the_rest, space.density, position.copy(), free)
    point, culprit = _polished(inner, position[free], budget) if len(free) else (position[free], None)
    if culprit is not None:
        block = space.block_at(blamed := int(free[culprit]))
        if corner is not None:
            point = corner[free]
        elif factors and block.free.size > 1 and (ridge := _on_ridge(inner, position[free], budget)) is not None:
            point, notes = ridge, [f"other values of `{block.law.name}` fit equally well, {_AS_FACTORS}"]
        elif space.problem.conditions and _against_wall(space, position):
            message = f"the highest point of the {what} is on the edge of a condition, where it cannot be located"
            raise InferenceError(message, hint="write the condition as `lower =` or `upper =` on one prior")
        else:
            raise _no_maximum(space, blamed, f"the {what} has no single highest point")
    position[free] = point
    exact = np.where(pinned, np.sign(position) * _AT_BOUND, position)
    names = dict.fromkeys(space.block_at(at).law.name for at in np.flatnonzero(pinned).tolist())
    notes += (f"the best value of `{name}` is at the edge of its range" for name in names)
    return exact if np.isfinite(_values(space, exact[None])).all() else position, tuple(notes)


def _holding_the_rest(density: Function, position: Floats, free: Positions, point: Floats) -> tuple[float, Floats]:
    position[free] = point
    height, slope = density(position)
    return height, slope[free]


def _sharp_peak(density: Density, position: Floats) -> Peak | None:
    """The usual case: so near a plain maximum that Newton's method gets there at once, on one measure of curvature."""
    if (peak := peak_at(density, position, rough=True) or peak_at(density, position)) is None:
        return None
    step = peak.step
    for _ in range(4):
        height, slope = density(position := position + step)
        before, step = step, peak.root @ (slope @ peak.root)
        change, last = (_changes(own, position, peak).max() for own in (step, before))
        if not (height > peak.height - _LEVEL and change < 0.01 * last + 1e-12):
            break
        if change * change <= 1e-10 * last:
            return peak._replace(position=position + step, height=height)
    return None


def _changes(step: Floats, position: Floats, peak: Peak) -> Floats:
    return np.asarray(np.abs(step) / (np.abs(position) + np.minimum(peak.scales, 1)))


def _scaled_climb(space: Space, density: Density, position: Floats, budget: Budget) -> tuple[Floats, Floats]:
    """A coordinate on a far larger scale than the rest does not move until its scale is known. Also gives those."""
    bounded = np.concatenate([np.full(block.free.size, block.bounded) for block in space.blocks])
    for _ in range(4):
        with np.errstate(all="ignore"):
            variances = 1 / np.abs(np.diag(curvature(density, position)))
        variances = np.where((variances > 0) & (variances < np.where(bounded, 1, 1e60)), variances, 1.0)
        before = density(position)[0]
        position = climb(density, position[None], 10_000, budget, variances, brief=space.cost < _BRIEF)[0][0]
        for at in np.flatnonzero(bounded & (variances == 1)).tolist():
            position[at] = _across_plateau(density, position, at)
        if density(position)[0] - before <= 1e-13 * abs(before):
            break
    return position, np.sqrt(variances)


def _across_plateau(density: Density, position: Floats, at: int) -> float:
    """Near a bound, a log or a logit has so little effect that a climb halts. Go on the way that it slopes."""
    (height, slope), here, moved = density(position), position[at], position.copy()

    def gain(there: float) -> float:
        moved[at] = there
        return density(moved)[0] - height

    way = np.sign(slope[at])
    if not way or way * here >= _NEAR_BOUND:
        return float(here)
    edge = way * (abs(here) + _NEAR_BOUND)
    if -_LEVEL < gain(edge) < 1e-3 and not gain(-edge) > -1e-3:
        return float(edge)
    best, most = here, _LEVEL
    for there in np.clip(here, -_NEAR_BOUND, _NEAR_BOUND) + way * np.arange(2, 2 * _NEAR_BOUND, 2):
        if not (gained := gain(there)) > most - 2 * _LEVEL:
            break
        best, most = (there, gained) if gained > most else (best, most)
    return float(best)


def _values(space: Space, positions: Floats) -> Floats:
    return np.hstack([space.values(variable, positions) for variable in space.continuous])


def _at_bounds(space: Space, position: Floats, height: float, scales: Floats, what: str) -> np.ndarray:
    """The coordinates that can go on outwards with no effect on the density or on any value."""
    pinned = np.zeros(len(position), bool)
    for at, here in enumerate(position.tolist()):
        pushed = position.copy()
        pushed[at] = 2 * here + np.copysign(10 * max(scales[at], 1), here)
        gain = space.density(pushed)[0] - height
        if np.isnan(gain) and abs(here) > 100:
            # The value would underflow, so judge by the way that it came.
            gain = height - space.density(np.where(pushed == position, position, position / 2))[0]
        if gain > 1e-3:
            raise _no_maximum(space, at, f"the {what} has no maximum: it keeps rising")
        if gain > -_LEVEL or (np.isnan(gain) and abs(here) > 100):
            there, here = _values(space, np.array([pushed, position]))
            pinned[at] = gain > -_LEVEL and np.allclose(there, here, 1e-5, 1e-5)
            if not pinned[at]:
                raise _no_maximum(space, at, f"the {what} has no single highest point")
    return pinned


def _polished(density: Function, point: Floats, budget: Budget) -> tuple[Floats, int | None]:
    """Newton's method. Where it fails, also the coordinate that is most to blame."""
    for _ in range(_ROUNDS):
        if budget.expired:
            raise LimitError("the time limit came before the maximum was found", hint="raise --max-time")
        peak = peak_at(density, point)
        if peak is None:
            matrix = np.nan_to_num(curvature(density, point))
            units = np.where(np.diag(matrix) > 0, np.abs(np.diag(matrix)), 1) ** -0.5
            return point, int(np.argmax(np.abs(np.linalg.eigh(matrix * units * units[:, None]).eigenvectors[:, 0])))
        moved = point + peak.step
        if not density(moved)[0] >= peak.height - 1e-13 * (1 + abs(peak.height)):
            moved = _swept(density, point, np.abs(peak.step))
        change = _changes(moved - point, point, peak)
        point = moved
        if change.max() < 1e-9:
            return point, None
    return point, None if change.max() < 1e-7 else int(np.argmax(change))


def _on_ridge(density: Function, point: Floats, budget: Budget) -> Floats | None:
    """Climb on a weak tether to the last point, until that no longer moves."""
    stiffness = 1e-3 * np.abs(np.diag(curvature(density, point)))

    def tethered(anchor: Floats, at: Floats) -> tuple[float, Floats]:
        height, slope = density(at)
        return height - 0.5 * float(stiffness @ (at - anchor) ** 2), slope - stiffness * (at - anchor)

    for _ in range(_ROUNDS):
        before, (point, culprit) = point, _polished(partial(tethered, point), point, budget)
        if culprit is not None:
            break
        if stiffness @ (point - before) ** 2 < 1e-15:
            return point
    return None


def _swept(density: Function, start: Floats, reaches: Floats) -> Floats:
    """Bisect on the sign of each derivative in turn. Unlike Newton's method, this finds a kink such as a lasso's."""
    point = start.copy()
    for at, reach in enumerate(reaches):
        low, height, slope = point[at], *density(point)
        sign, high, reach = np.sign(slope[at]), None, reach + 1e-12
        for _ in range(100):
            point[at] = low + sign * reach if high is None else (low + high) / 2
            if point[at] in (low, high):
                break
            there, slope = density(point)
            if sign * slope[at] > 0 and there >= height - _LEVEL:
                low, reach = point[at], 2 * reach
            else:
                high = point[at]
        point[at] = low
    return point


def _corner(space: Space, position: Floats, budget: Budget) -> Floats | None:
    """Follow the maximum as the kinks of `abs` are rounded less and less. None unless it is single, and settles."""
    single = False
    for rounding in 10.0 ** np.arange(1, -14, -0.5):
        density = space.density.given({space.rounding: np.array([rounding])})
        before, position = position, _scaled_climb(space, density, position, budget)[0]
        single = single or peak_at(density, position) is not None
    return position if single and np.allclose(before, position, 1e-7, 1e-9) else None


def _against_wall(space: Space, position: Floats) -> bool:
    steps = np.diag(1e-5 * (1 + np.abs(position)))
    return any(space.density(position + step)[0] == OUTSIDE for step in (*steps, *-steps))


def _no_maximum(space: Space, coordinate: int, problem: str) -> InferenceError:
    law = space.block_at(coordinate).law
    hint = "the data may not identify it, or may be fitted perfectly; try a proper prior, or ask for `posterior()`"
    for block in space.blocks:
        if block.law.plate.size > 1 and block.law.parents and (law is block.law or law.variable in block.law.parents):
            hint = f"declare `{block.law.name}` with `node` to integrate it out, rather than maximise over it"
    return InferenceError(f"{problem} as `{law.name}` varies", law.span, hint)
