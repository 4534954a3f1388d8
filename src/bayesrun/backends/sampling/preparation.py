"""From a problem to a density and the places to start exploring it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.evaluate import Evaluator
from bayesrun.algebra.operations import Floats
from bayesrun.backends.sampling.nuts.trajectory import OUTSIDE
from bayesrun.backends.sampling.search.ascent import climb
from bayesrun.backends.sampling.search.guesses import scatter, usable
from bayesrun.backends.sampling.space.assembly import Tangled
from bayesrun.backends.sampling.space.blocks import Form
from bayesrun.backends.sampling.space.space import FIRST_WINDOW, Goal, Space
from bayesrun.backends.sampling.summation.recovery import recover
from bayesrun.errors import Declined, InferenceError
from bayesrun.limits import Budget
from bayesrun.model.laws import Problem
from bayesrun.model.ranges import misused

_LAST_WINDOW, _MOST_STATES = 1 << 16, 32


def generator(seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed % (1 << 64), *purpose.encode()])


def space_for(problem: Problem, form: Form, window: int = FIRST_WINDOW, goal: Goal = "sample") -> Space:
    try:
        return Space(problem, form, window, goal)
    except Tangled:
        return Space(problem, "declared", window, goal)


def spaces(
    problem: Problem, form: Form, rng: np.random.Generator, goal: Goal = "sample", window: int = FIRST_WINDOW
) -> Iterator[tuple[Space, Floats]]:
    return widening(space_for(problem, form, window, goal), rng, goal)


def widening(space: Space, rng: np.random.Generator, goal: Goal = "sample") -> Iterator[tuple[Space, Floats]]:
    """A space and scattered positions in it. Each one after the first sums unbounded counts over more values."""
    while True:
        window = space.window
        count = (15 if space.cost < 1e5 else 9 if space.cost < 1e6 else 4) * (1 if goal == "sample" else 2)
        guesses = scatter(space, count, rng)
        if len(guesses):
            yield space, guesses
        if not space.cut or (window >= _LAST_WINDOW and not len(guesses)):
            raise _impossible(space, rng)
        if window >= _LAST_WINDOW:
            variable = space.cut[0].variable
            message = f"`{variable.name}` is a count that may be above {window:,}, which is too many values to sum over"
            raise Declined(message, variable.span, "bound it with `upper =`, or make it continuous")
        space = space_for(space.problem, space.form, 4 * window, goal)


def with_each_state(space: Space, guesses: Floats, budget: Budget) -> Floats:
    """More guesses: where climbs end while labels keep their states. Otherwise the widest state draws every climb."""
    found, states = [*guesses], itertools.product(*(range(favour.size) for favour in space.favours))
    for chosen, guess in zip(itertools.islice(states, _MOST_STATES * bool(space.favours)), itertools.cycle(guesses)):
        only = {v: np.where(np.arange(v.size) == k, 0, -np.inf) for v, k in zip(space.favours, chosen, strict=True)}
        found += [end for end in climb(space.density.given(only), guess[None], 200, budget)[0] if usable(space, end)]
    return np.array(found)


def fits_window(space: Space, positions: Floats, rng: np.random.Generator) -> bool:
    """Whether the counts that were cut short stay well away from the cut."""
    if not space.cut:
        return True
    positions = positions[rng.integers(len(positions), size=400)]
    counts = recover(space.steps, space.all_values(positions), len(positions), rng)
    return all(counts[part.variable][:, part.elements].max() < part.low + part.states / 2 for part in space.cut)


def misuses(space: Space, rng: np.random.Generator) -> tuple[str, ...]:
    """A note for each law with an argument that its parents' priors can put out of range."""
    smooth = (law for law in space.problem.laws if space.discrete.isdisjoint(law.parents))
    walls = {law: wall for law in smooth if (wall := misused(law.distribution, {law.plate})).sources}
    if not walls or space.cost > 1e6:
        return ()
    evaluator = Evaluator(space.all_values(rng.uniform(-4, 4, (32, space.dimension))))
    crossed = (law for law, wall in walls.items() if (evaluator(wall) == 1).any())
    places = (f"`{law.name}`" + (f" on line {law.span.line}" if law.span else "") for law in crossed)
    effect = "and the values that would make it do so are given no probability"
    return tuple(f"an argument of the distribution of {place} can leave its range, {effect}" for place in places)


def _impossible(space: Space, rng: np.random.Generator) -> InferenceError:
    """Blame the first term that is impossible at every one of some positions."""
    positions = rng.uniform(-2, 2, (8, space.dimension))
    evaluator = Evaluator(space.all_values(positions))
    span = next((law.span for law in space.problem.laws if law.observed), None)
    for term in space.terms:
        if all(space.discrete.isdisjoint(expr.sources) for expr in term.inputs):
            heights = evaluator(b.total(term.write(lambda expr: expr, set()), term.plate))
            if not ((heights > OUTSIDE) & (heights < np.inf)).any():
                span = term.span
                break
    return InferenceError(
        "no values of the unknowns were found under which the data and conditions are possible",
        span,
        "check that the data lie within what the distributions allow, and that the conditions can all hold",
    )
