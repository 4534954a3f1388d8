"""Move the nodes of quadrature to where the evidence puts the mass.

The variables that the evidence depends on are rewritten in terms of new ones, centred on the posterior's peaks and
scaled by their widths. Priors, Jacobians and the new variables' own densities all go into the weight, so the integral
is unchanged whether or not the fit is good.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.build import ONE, ZERO, exp, flat_position, inv_logit, log, lookup, number, softplus, where
from bayesrun.algebra.evaluate import Values
from bayesrun.algebra.graph import Apply, Array, Call, Constant, Expr, Positions, Source, Take, Variable, walk
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.terms import add_up
from bayesrun.backends.integration.numeric.existence import divergence, tame
from bayesrun.backends.integration.numeric.nested import Sketch, cost_of
from bayesrun.backends.integration.numeric.peaks import MOST_STARTS, Peaks, find_peaks
from bayesrun.backends.integration.numeric.surface import Surface
from bayesrun.backends.integration.scalars.ground import Ground, at_scores, compute, pick, put, value_of
from bayesrun.backends.integration.scalars.solving import KINKS, solve
from bayesrun.backends.integration.scalars.stretched import Stretched
from bayesrun.distributions.base import NEVER, Distribution, Support
from bayesrun.distributions.counts import DiscreteUniform
from bayesrun.errors import Declined, InferenceError
from bayesrun.model.ranges import misused, range_of_support
from bayesrun.model.variables import RandomVariable, Range

_MOST_WORK = 40_000_000
_USUAL_POINTS, _MOST_SPIKES = 170, 32
# The points that a surface takes, as a rule and at most, and the cost of a density at each that makes one worth while.
_FITTED_POINTS, _MOST_FITTED, _WORTH_FITTING = 4000, 60_000, 600
# A fit cannot follow a kink, and might miss a narrow component of a mixture.
_MIXING = frozenset({"logaddexp", "logsumexp"})
_UNFIT = _MIXING | KINKS
# In logs: the prior tail at which a count is cut off, and how far its posterior must have fallen by then.
_NEGLIGIBLE, _SPENT = -200.0, 60.0
# By the number of dimensions: the points along each of the grid that the search for peaks starts from, within the
# prior and on each side of it; and how soon the nodes spread out, which costs panels but reaches heavier tails.
_GRID = (1, 0), (301, 60), (25, 5)
_BEND = 0, 1.3, 2.0


class Proposal(NamedTuple):
    """`values` gives the old continuous variables. The weight is the true one less `log_height`."""

    laws: dict[Variable, Distribution]
    values: dict[Variable, Expr]
    log_weight: Expr
    peaks: tuple[Expr, ...]
    log_height: float
    sketch: Sketch | None = None

    def applied(self, model: Ground) -> Ground:
        rest = {v: law for v, law in model.laws.items() if v not in self.laws and v not in self.values}
        moved = Ground(self.laws | rest, model.target, self.log_weight, model.condition, model.partner, self.peaks)
        return moved.map(put(self.values))


def propose(model: Ground) -> Proposal:
    try:
        return _propose(model, _NEGLIGIBLE)
    except _CutShort:
        return _propose(model, 25 * _NEGLIGIBLE)


class _CutShort(Declined):
    pass


def _propose(model: Ground, negligible: float) -> Proposal:
    # Scales come first, so that each width of a funnel gets its own nodes.
    laws = {variable: model.laws[variable] for variable in model.weighed()}
    order = sorted(laws, key=lambda v: (len(model.ancestry([v])), range_of_support(laws[v]).low == -math.inf))
    continuous = {variable: laws[variable] for variable in order if not laws[variable].discrete}
    ranges = {variable: _reach(law, negligible) for variable, law in laws.items() if law.discrete}
    sizes = [high - low + 1 for low, high, _ in ranges.values()]
    density = model.log_weight + add_up(_log_prior(variable, law) for variable, law in laws.items())
    fitted = _is_fitted(density, len(continuous), math.prod(sizes))
    if not all(law.proper for law in laws.values()):
        require_proper(model)

    free: list[Variable] = [RandomVariable(f"u{place}") for place in range(len(continuous))]
    values, log_slope = _unconstrained(continuous, free)
    spikes, density = _spikes(density), put(values)(density) + log_slope
    height = density + put(values)(log(model.condition if model.condition.sources <= laws.keys() else ONE))
    shape, cases = list(map(int, sizes)), int(math.prod(sizes))
    indices = np.indices(shape, np.float64).reshape(len(shape), cases, 1)
    states: Values = {variable: index + ranges[variable].low for variable, index in zip(ranges, indices, strict=True)}

    def log_density(case: Positions, points: Floats) -> Floats:
        found = compute(height, pick(states, case) | {u: points[:, [k]] for k, u in enumerate(free)}, len(case))
        return np.where(np.isnan(found), -np.inf, found)

    with np.errstate(all="ignore"):
        # A surface shows any second peak that is too near the first for the grid to.
        peaks = find_peaks(log_density, _grid(continuous, states, cases, spikes), 3 if fitted else MOST_STARTS)
    for place, variable in enumerate(ranges):
        last = peaks.heights.reshape(shape).take(-1, place).max()
        if ranges[variable].high < range_of_support(laws[variable]).high and last > peaks.log_mass - _SPENT:
            raise _CutShort("the evidence points far into the tail of a count")
    case = flat_position([value_of(variable) - limits.low for variable, limits in ranges.items()], shape)
    uniform = {variable: DiscreteUniform(lower=low, upper=high) for variable, (low, high, _) in ranges.items()}
    centred = _centred(Proposal({**uniform}, values, density + math.log(cases), (), 0.0), free, case, peaks)
    return _sketched(centred, cost_of(density)) if fitted else centred


def _is_fitted(density: Expr, dimensions: int, cases: float) -> bool:
    """Whether a surface should stand in for the density. Raises Declined if quadrature cannot serve either way."""
    if dimensions > 2:
        raise Declined(f"the evidence depends on {dimensions} continuous unknowns, and quadrature takes two")
    nodes, cost = list(walk(density)), cost_of(density)
    operations = {getattr(node, "operation", "") for node in nodes}
    dear = cost > _WORTH_FITTING or any(isinstance(node, Take) and isinstance(node.source, Call) for node in nodes)
    fitted = dear and dimensions == 2 and cases == 1 and operations.isdisjoint(_UNFIT)
    if cost * (_FITTED_POINTS if fitted else cases * _USUAL_POINTS**dimensions) > _MOST_WORK:
        raise Declined("quadrature would take too long")
    if operations & {"sin", "cos"}:
        raise Declined("a periodic likelihood may have more peaks than a search can find")
    return fitted


@np.errstate(all="ignore")
def _sketched(proposal: Proposal, cost: float) -> Proposal:
    """The surface is of the posterior itself, which is smoother than the weight."""
    scores = {variable: law for variable, law in proposal.laws.items() if isinstance(law, Stretched)}
    (first, second), spread = scores, add_up(law.density(value_of(z)) for z, law in scores.items())
    whole, most_points = proposal.log_weight + spread, min(_MOST_FITTED, _MOST_WORK / cost)
    try:
        surface = Surface(lambda x, y: compute(whole, {first: x[:, None], second: y[:, None]}, len(x)), most_points)
    except Declined:
        if cost * _USUAL_POINTS**2 > _MOST_WORK:
            raise
        return proposal

    def sketch(values: Values) -> tuple[Floats, Floats]:
        heights, errors = surface(values[first][:, 0], values[second][:, 0])
        return heights - compute(spread, values, len(heights)), errors

    return proposal._replace(sketch=sketch)


def _reach(law: Distribution, negligible: float) -> Range:
    """The values of a count, up to where its prior is negligible if it has no end."""
    whole = range_of_support(law)
    if whole.high < math.inf or law.sources:
        return whole
    return whole._replace(high=law.quantile(negligible, upper=True).item())


def _log_prior(variable: Variable, law: Distribution) -> Expr:
    """A continuous variable is kept inside its support by its transform."""
    density = (law.guarded_log_density if law.discrete else law.log_density)(Array(value_of(variable)))
    return where(misused(law, set()), NEVER, density)


def require_proper(model: Ground) -> None:
    laws = {variable: model.laws[variable] for variable in model.weighed()}
    if model.condition.sources <= laws.keys() and divergence(Ground(laws, ONE, model.log_weight, model.condition), 0):
        raise InferenceError(
            "the posterior is improper: its density does not fall fast enough to integrate",
            hint="give the variables proper priors, or more data",
        )


def _centred(plain: Proposal, free: list[Variable], case: Expr, peaks: Peaks) -> Proposal:
    """Shift and scale the unbounded variables, for each case of the discrete ones."""
    scores = [RandomVariable(f"z{place}") for place in range(len(free))]
    spread = Stretched(_BEND[len(free)])
    lines = {
        u: lookup(peaks.centres[:, k], case)
        + add_up(lookup(peaks.roots[:, k, j], case) * value_of(z) for j, z in enumerate(scores[: k + 1]))
        for k, u in enumerate(free)
    }
    rewrite = put(lines)
    log_volume = lookup(np.log(np.diagonal(peaks.roots, axis1=1, axis2=2)).sum(1), case)
    log_weight = rewrite(plain.log_weight) + log_volume - add_up(spread.density(value_of(z)) for z in scores)
    marks = (
        lines[u] - lookup(peaks.places[:, peak, k], case)
        for peak in range(peaks.places.shape[1])
        for k, u in enumerate(free)
    )
    return Proposal(
        plain.laws | dict.fromkeys(scores, spread),
        {variable: rewrite(value) for variable, value in plain.values.items()},
        log_weight - peaks.log_mass,
        tuple(marks),
        peaks.log_mass,
    )


def _unconstrained(laws: dict[Variable, Distribution], free: list[Variable]) -> tuple[dict[Variable, Expr], Expr]:
    """Each variable in terms of unbounded ones, and the log of the Jacobian."""
    values, log_slopes = dict[Variable, Expr](), []
    for (variable, law), unbounded in zip(laws.items(), free, strict=True):
        values[variable], log_slope = _constrained(value_of(unbounded), law.map(put(values)).support)
        log_slopes.append(log_slope)
    return values, add_up(log_slopes)


def _constrained(u: Expr, support: Support) -> tuple[Expr, Expr]:
    """A value inside the support for any `u`, and the log of its slope: NaN once the value rounds to a bound."""
    _, lower, upper = support
    if number(lower) == -math.inf and number(upper) == math.inf:
        return u, ZERO
    if number(upper) == math.inf:
        value, log_slope = lower + exp(u), u
    elif number(lower) == -math.inf:
        value, log_slope = upper - exp(u), u
    else:
        value, log_slope = lower + (upper - lower) * inv_logit(u), log(upper - lower) - softplus(u) - softplus(-u)
    return value, log_slope + _inside(value, lower, upper)


def _inside(value: Expr, lower: Expr, upper: Expr) -> Expr:
    """Zero strictly between the bounds, and NaN at them. It is written with no comparison, so as to cut no range."""
    gaps = [
        gap for gap, bound in ((value - lower, lower), (upper - value, upper)) if abs(number(bound) or 0) < math.inf
    ]
    return add_up(gap / gap - 1 for gap in gaps)


def _spikes(density: Expr) -> dict[Source, Floats]:
    """Where one component of a mixture meets a datum. It may be so narrow that nothing nearby points to it."""
    found: dict[Source, list[Floats]] = {}
    mixed = (node for node in walk(density) if getattr(node, "operation", "") in _MIXING)
    for node in walk(*mixed):
        if isinstance(node, Apply) and node.operation in ("pow", "abs", "softplus") and len(node.sources) == 1:
            (variable,) = node.sources
            roots = (root for root in solve(node.children[0], variable) or () if isinstance(root, Constant))
            found.setdefault(variable, []).extend(root.values.ravel() for root in roots)
    places = {variable: np.unique(np.concatenate([[], *own])) for variable, own in found.items()}
    return {variable: x[np.isfinite(x)][:: 1 + len(x) // _MOST_SPIKES] for variable, x in places.items()}


def _grid(laws: dict[Variable, Distribution], states: Values, cases: int, spikes: dict[Source, Floats]) -> Floats:
    """For `find_peaks`: the priors' quantiles, and points ever further beyond them, in unbounded coordinates."""
    within, beyond = _GRID[len(laws)]
    reach = np.geomspace(1, 1000, beyond + 1)[1:]
    extra = max((len(spikes.get(variable, ())) for variable in laws), default=0)
    scores = np.concatenate([np.full(beyond, -7), np.linspace(-7, 7, within), np.full(beyond + extra, 7)]) + 0.013
    stretches = np.concatenate([reach[::-1], np.ones(within), reach, np.ones(extra)])
    shape = (cases, *[len(scores)] * len(laws))
    case, *places = np.indices(shape).reshape(len(shape), -1)
    values, points = pick(states, case), np.empty((len(case), len(laws)))
    for k, (variable, law) in enumerate(laws.items()):
        own, guide = scores[places[k]], law if law.proper else tame(law)
        low, high = (compute(bound, values, len(own)) for bound in law.support[1:])
        x = at_scores(guide, values, own) if guide.sources else at_scores(guide, {}, scores)[places[k]]
        if len(marks := spikes.get(variable, np.empty(0))):
            x = np.where(places[k] < len(scores) - extra, x, marks[places[k] % len(marks)])
        left, right = np.log(x - low), np.log(high - x)
        u = np.where(np.isinf(low), np.where(np.isinf(high), x, right), np.where(np.isinf(high), left, left - right))
        # A vague prior has most of its quantiles at its bound.
        u = np.where(np.isfinite(u), u, 3 * own + 10)
        centre = np.sort(u)[len(u) // 2]
        points[:, k], values[variable] = centre + (u - centre) * stretches[places[k]], x[:, None]
    points = points.reshape(*shape, len(laws))
    for k in range(len(laws) if extra else 0):
        points[..., k].sort(axis=1 + k)
    return points
