"""Random arguments that their distributions provably cannot take."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Set
from typing import TypeGuard

import numpy as np

from bayesrun.algebra.build import counter, total
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import (
    Apply,
    Array,
    Axis,
    Constant,
    Expr,
    Select,
    Source,
    Take,
    Variable,
    walk,
    walk_sources,
)
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute, transform
from bayesrun.distributions.base import Distribution
from bayesrun.errors import BayesError, ModelError
from bayesrun.model.laws import Law
from bayesrun.model.ranges import range_of, range_of_support
from bayesrun.model.variables import RandomVariable, Range

_ENOUGH_ROWS, _ENOUGH_CASES = 2000, 10_000
_ROUNDING = 1e-9


def _leaves(distribution: Distribution) -> Iterator[Distribution]:
    yield distribution
    for part in distribution.parts():
        yield from _leaves(part)


def forbidden_values(laws: list[Law]) -> Iterator[BayesError]:
    """A variable that is used where part of its own range is not allowed."""
    defining: dict[Source | None, list[Law]] = {}
    for law in laws:
        defining.setdefault(law.variable, []).append(law)
    for law in laws:
        for use, read, low, high in _bounded_reads(law):
            for prior in defining.get(read.source, ()):
                support, reach = prior.distribution.support, range_of_support(prior.distribution)
                below = reach.low < low - _ROUNDING * abs(low) and not support.lower.sources
                above = reach.high > high + _ROUNDING * abs(high) and not support.upper.sources
                if (below or above) and support.kind == "real" and _overlaps(read, prior):
                    bounds = ", ".join([f"lower = {low:.10g}"] * below + [f"upper = {high:.10g}"] * above)
                    yield ModelError(
                        f"`{prior.name}` can be {f'below {low:g}' if below else f'above {high:g}'}, "
                        f"and is used {use} on line {law.span.line if law.span else '?'}",
                        prior.span,
                        f"add `{bounds}` to its distribution",
                    )


def _overlaps(read: Take, law: Law) -> bool:
    return isinstance(read.position, Constant) and bool(np.isin(read.position.positions, law.positions).any())


def _bounded_reads(law: Law) -> Iterator[tuple[str, Take, float, float]]:
    """Under a likelihood, arithmetic on a parameter only puts a wall in its way, as for a rate `a + b * x`."""
    is_latent = law.variable is not None and law.variable.role != "missing"
    for argument, expr, least, most in law.distribution.requirements():
        if isinstance(plain := _unscaled(expr) if (least, most) == (0, math.inf) else expr, Take):
            yield f"as `{argument}`", plain, least, most
        elif is_latent and expr.sources:
            for part, low, high in _allowed(plain, least, most):
                if isinstance(part, Take) and getattr(part.source, "role", None) == "prior":
                    yield f"in `{argument}`", part, float(low), float(high)


def _allowed(expr: Expr, low: float, high: float) -> Iterator[tuple[Expr, float, float]]:
    """The parts of an expression that is shifted, scaled or picked from a table, each with the bounds left to it."""
    if isinstance(expr, Select) and all(map(_is_finite, expr.index.sources)):
        for option in expr.options:
            yield from _allowed(option, low, high)
    elif isinstance(expr, Apply) and expr.operation == "neg":
        yield from _allowed(expr.children[0], 0 - high, 0 - low)
    elif isinstance(expr, Apply) and expr.operation in ("add", "sub", "mul", "div"):
        left, right = expr.children
        if not math.isfinite(left.scalar or right.scalar or 0):
            return
        if right.scalar:
            undo = {"add": np.subtract, "sub": np.add, "mul": np.divide, "div": np.multiply}[expr.operation]
            yield from _allowed(left, *sorted(undo([low, high], right.scalar) + 0))
        elif left.scalar and expr.operation == "sub":
            yield from _allowed(right, left.scalar - high, left.scalar - low)
        elif left.scalar and expr.operation != "div":
            undo = np.subtract if expr.operation == "add" else np.divide
            yield from _allowed(right, *sorted(undo([low, high], left.scalar) + 0))
    else:
        yield expr, low, high


def _unscaled(expr: Expr) -> Expr:
    """Without roots and constant factors, which leave its sign alone."""
    while isinstance(expr, Apply) and expr.operation in ("mul", "div", "sqrt"):
        random = [child for child in expr.children if child.sources]
        if len(random) != 1 or any(range_of(child).low < 0 for child in expr.children if not child.sources):
            break
        expr = random[0]
    return expr


def wrong_sums(laws: list[Law]) -> Iterator[BayesError]:
    """Probabilities that mention parameters must sum to 1 whatever those are, so try some."""
    simplices = {law.variable for law in laws if law.distribution.support.kind == "simplex"}
    for law in laws:
        for part in _leaves(law.distribution):
            chances = getattr(part, "weights", None) or getattr(part, "arguments", {}).get("p")
            if chances is not None and chances.dims and chances.expr.sources:
                sums = total(_some_cases(chances.expr, law.plate), *chances.dims)
                unknowns = [source for source in sums.sources if isinstance(source, RandomVariable)]
                found = evaluate(Array(sums, sums.axes), dict(_plausible(unknowns, simplices)))
                if (np.abs(found - 1) > 0.005 + 1e-12).any():
                    hint = "write the last as 1 minus the others, or give them a Dirichlet prior"
                    yield ModelError("these probabilities do not always sum to 1", law.span, hint)


def _some_cases(expr: Expr, plate: Axis) -> Expr:
    """On enough of its rows, and with an axis over every outcome in place of a finite variable that is read once."""
    cases: float = 1 if _rows_are_alike(expr, plate) else plate.size
    if cases > _ENOUGH_ROWS:
        return expr
    reads = Counter(node.source for node in walk_sources(expr) if isinstance(node, Take))
    outcomes: dict[Expr, Expr] = {}
    for node in walk(expr):
        if _reads_finite(node) and reads[node.source] == 1 and set(node.axes) <= {plate}:
            low, high, _ = range_of(node)
            if (cases := cases * (high - low + 1)) <= _ENOUGH_CASES:
                outcomes[node] = counter(Axis(int(high - low + 1))) + low
    return substitute(transform(expr, outcomes.get), {plate: counter(Axis(min(plate.size, _ENOUGH_ROWS)))})


def _reads_finite(node: Expr) -> TypeGuard[Take]:
    return isinstance(node, Take) and _is_finite(node.source)


def _is_finite(source: Source) -> bool:
    return isinstance(source, RandomVariable) and source.finite


def _rows_are_alike(expr: Expr, plate: Axis) -> bool:
    """Whether they differ only in which elements of discrete variables they read, as the steps of a chain do."""
    return not any(
        isinstance(child, Constant) and plate in child.axes
        for node in walk(expr)
        if not _reads_finite(node)
        for child in node.children
    )


def _plausible(variables: list[RandomVariable], simplices: Set[object]) -> Iterator[tuple[Variable, Floats]]:
    for seed, variable in enumerate(sorted(variables, key=str)):
        low, high, whole = variable.range or Range()
        low = low if low > -math.inf else min(high - 1, 0)
        high = min(high, low + 100) + 1 if whole else min(high, low + 1)
        count = 1 if whole and variable.size > _ENOUGH_ROWS else 4
        values = np.random.default_rng(seed).uniform(low, high, (count, *variable.shape))
        values = values / values.sum(axis=-1, keepdims=True) if variable in simplices else values
        yield variable, (np.floor(values) if whole else values).reshape(count, -1)
