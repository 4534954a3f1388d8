"""What can only be settled or checked once every statement has been lowered."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Set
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
    Positions,
    Source,
    Take,
    Variable,
    walk,
    walk_sources,
)
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.reads import uses
from bayesrun.algebra.rewrite import substitute, transform
from bayesrun.distributions.base import Distribution
from bayesrun.errors import BayesError, DataError, ModelError, Span, raise_all
from bayesrun.model.expressions.indexing import first_where
from bayesrun.model.graphs.dependencies import Dependencies, only_looks_back, parents_first
from bayesrun.model.graphs.digraph import Digraph
from bayesrun.model.laws import Law
from bayesrun.model.model import Model
from bayesrun.model.networks import TableLaw
from bayesrun.model.ranges import range_of, range_of_support
from bayesrun.model.statements.distributions import innermost
from bayesrun.model.statements.regions import each_once, first_overlap, taken_by
from bayesrun.model.variables import RandomVariable, Range

_ENOUGH_ROWS, _ENOUGH_CASES = 2000, 10_000


def complete(model: Model) -> None:
    joined: set[Source] = {column.variable for factor in model.factors for column in factor.columns}
    joined.update(source for potential in model.potentials for source in potential.term.sources)
    joined -= {*model.free, *(law.variable for law in model.laws if law.variable)}
    model.free += [variable for variable in model.variables if variable in joined and variable.states]
    model.laws, tangled = parents_first(model.laws)
    raise_all(
        [*_coverage(model), *(_cycles(model) if tangled and not only_looks_back(model.laws) else ()), *_gaps(model)]
    )
    if any(innermost(law.distribution).name == "Jeffreys" for law in _symbolic(model)):
        from bayesrun.model.statements.jeffreys import resolve_jeffreys

        model.laws = resolve_jeffreys(model.laws)
        for law in _symbolic(model):
            if law.variable and law.variable.role == "prior" and law.variable.size == law.positions.size:
                law.variable.range = range_of_support(law.distribution)
    _settle_ranges(model)
    raise_all([*_forbidden_values(model), *_sums(model), *(_edges(model) if model.edges else ())])


def _symbolic(model: Model) -> list[Law]:
    return [law for law in model.laws if not isinstance(law, TableLaw)]


def _coverage(model: Model) -> Iterator[BayesError]:
    """Every element has one law, unless its variable has none at all, and every observation has one at most."""
    claims: dict[str, list[tuple[RandomVariable, Positions | slice, Span | None]]] = {}
    for law in model.laws:
        if law.variable and law.variable.role != "missing":
            claims.setdefault(law.name, []).append((law.variable, law.defined, law.span))
    for law, data, positions in model.observations:
        claims.setdefault(law.name, []).append(
            (data, slice(0, data.size) if positions is None else positions, law.span)
        )
    for own in claims.values():
        variable, parts = own[0][0], [part for _, part, _ in own]
        if each_once(parts, variable.size):
            continue
        if overlap := first_overlap(parts, variable.size):
            message = f"`{variable.element_name(overlap[0])}` is given a distribution twice"
            yield ModelError(message, own[overlap[2]][2], "define each element once")
        elif variable.role != "missing":
            taken = taken_by(parts, variable.size)
            wanted = np.arange(variable.size) if (existing := model.existing(variable)) is None else existing
            for position in wanted[~taken[wanted]][:1].tolist():
                message = f"`{variable.element_name(position)}` has no table or distribution"
                yield ModelError(message, variable.span, f"other elements of `{variable.name}` have; check the ranges")


def cycle_error(names: list[str], span: Span | None) -> ModelError:
    shown = names if len(names) <= 10 else [*names[:6], "...", *names[-3:]]
    return ModelError(
        f"there is a cycle: {' -> '.join([*shown, names[0]])}", span, "a variable cannot be its own ancestor"
    )


def _cycles(model: Model) -> Iterator[BayesError]:
    graph = Dependencies(model.variables, model.laws)
    cycle = [graph.element(node) for node in graph.graph.order()[1] if node < graph.elements]
    if cycle:
        variable, position = cycle[0]
        span = next(law.span for law in model.laws if law.variable is variable and position in law.positions)
        yield cycle_error([variable.element_name(position) for variable, position in cycle], span)


def _edges(model: Model) -> Iterator[BayesError]:
    structure = model.structure
    yield from structure.disagreements()
    names = list(structure.parents)
    numbers = {name: number for number, name in enumerate(names)}
    arcs = [(numbers[child], numbers[parent]) for child in names for parent in sorted(structure.parents[child])]
    graph = Digraph(len(names))
    children, parents = np.array(arcs, np.intp).reshape(-1, 2).T
    graph.connect(children, slice(None), parents)
    if cycle := [names[number] for number in graph.order()[1]]:
        yield cycle_error(cycle, next((e.span for e in model.edges if {e.tail, e.head} <= set(cycle)), None))


def _gaps(model: Model) -> Iterator[BayesError]:
    """NA has no place among the arguments of a distribution, or in a potential."""
    latent = (law for law in _symbolic(model) if law.variable and law.variable.role != "missing")
    yield from missing_arguments(model, [*(seen.law for seen in model.observations), *latent])
    for potential in model.potentials:
        if (row := _first_gap(potential.term, potential.plate)) is not None:
            yield _gap_error(model, row, potential.plate.size, "", potential.span)


def missing_arguments(model: Model, laws: Iterable[Law]) -> Iterator[BayesError]:
    for law in laws:
        for expr in law.distribution.expressions():
            if (row := _first_gap(expr, law.plate)) is not None:
                yield _gap_error(model, row, law.plate.size, law.name, law.span)
                break


def _first_gap(expr: Expr, plate: Axis) -> int | None:
    tainted: set[Expr] = set()
    for node in walk(expr):
        own = isinstance(node, Constant) and node.extent.has_gaps
        if own or not tainted.isdisjoint(node.children):
            tainted.add(node)
    for node, used in uses(expr, tainted.__contains__) if tainted else ():
        if isinstance(node, Constant):
            gaps = Constant(np.isnan(node.values), node.axes)
            if (row := first_where(gaps & used, counter(plate))) is not None:
                return int(row)
    return None


def _gap_error(model: Model, row: int, rows: int, response: str, span: Span | None) -> BayesError:
    hint = "fill it in, leave the row out, or give that column a likelihood of its own"
    for exact in (True, False):
        for name, (value, table) in model.names.columns.items():
            numbers = value.known()
            if name != response and numbers is not None and numbers.ndim and (len(numbers) == rows or not exact):
                gaps = np.flatnonzero(np.isnan(numbers).reshape(len(numbers), -1).any(axis=1))
                if row in gaps if exact else len(gaps) and span and name.rpartition(".")[2] in span.text:
                    at = row if exact else int(gaps[0])
                    place = f"row {at + 1}" if table is None else table.place(at)
                    return DataError(f"the predictor `{name}` is missing in {place}", span, hint)
    place = f" in row {row + 1}" if rows > 1 else ""
    return DataError(
        f"an argument here is missing or undefined{place}", span, "look for NA, or the log or root of a negative number"
    )


def _settle_ranges(model: Model) -> None:
    """A range that feeds its own bounds and keeps growing, as a random walk's does, is unbounded."""
    growing = True
    while growing:
        growing = False
        for law in _symbolic(model):
            variable = law.variable
            if variable and variable.states is None and variable.range:
                known, (low, high, whole) = variable.range, range_of_support(law.distribution).union(variable.range)
                variable.range = Range(
                    low if low == known.low else -math.inf, high if high == known.high else math.inf, whole
                )
                growing |= variable.range != known


def _leaves(distribution: Distribution) -> Iterator[Distribution]:
    yield distribution
    for part in distribution.parts():
        yield from _leaves(part)


def _forbidden_values(model: Model) -> Iterator[BayesError]:
    """A variable used as it stands, or scaled, where part of its own range is not allowed."""
    defining: dict[Source | None, list[Law]] = {}
    for law in _symbolic(model):
        defining.setdefault(law.variable, []).append(law)
    for law in _symbolic(model):
        for argument, expr, low, high in law.distribution.requirements():
            read = _unscaled(expr) if (low, high) == (0, math.inf) else expr
            if not isinstance(read, Take) or not isinstance(read.position, Constant):
                continue
            for prior in defining.get(read.source, ()):
                support, reach = prior.distribution.support, range_of_support(prior.distribution)
                below = reach.low < low and not support.lower.sources
                above = reach.high > high and not support.upper.sources
                if (
                    (below or above)
                    and support.kind == "real"
                    and np.isin(read.position.positions, prior.positions).any()
                ):
                    bounds = ", ".join([f"lower = {low:g}"] * below + [f"upper = {high:g}"] * above)
                    yield ModelError(
                        f"`{prior.name}` can be {f'below {low:g}' if below else f'above {high:g}'}, "
                        f"and is used as `{argument}` on line {law.span.line if law.span else '?'}",
                        prior.span,
                        f"add `{bounds}` to its distribution",
                    )


def _unscaled(expr: Expr) -> Expr:
    """Without roots and constant factors, which leave its sign alone."""
    while isinstance(expr, Apply) and expr.operation in ("mul", "div", "sqrt"):
        random = [child for child in expr.children if child.sources]
        if len(random) != 1 or any(range_of(child).low < 0 for child in expr.children if not child.sources):
            break
        expr = random[0]
    return expr


def _sums(model: Model) -> Iterator[BayesError]:
    """Probabilities that mention parameters must sum to 1 whatever those are, so try some."""
    simplices = {law.variable for law in _symbolic(model) if law.distribution.support.kind == "simplex"}
    for law in _symbolic(model):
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
    return isinstance(node, Take) and isinstance(node.source, RandomVariable) and node.source.finite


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
