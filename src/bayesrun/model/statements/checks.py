"""What can only be settled or checked once every statement has been lowered."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from bayesrun.algebra.build import counter
from bayesrun.algebra.graph import (
    Axis,
    Constant,
    Expr,
    Positions,
    Source,
    walk,
)
from bayesrun.algebra.reads import uses
from bayesrun.errors import BayesError, DataError, ModelError, Span, raise_all
from bayesrun.model.expressions.indexing import first_where
from bayesrun.model.graphs.dependencies import Dependencies, only_looks_back, parents_first
from bayesrun.model.graphs.digraph import Digraph
from bayesrun.model.laws import Law
from bayesrun.model.model import Model
from bayesrun.model.networks import TableLaw
from bayesrun.model.ranges import range_of_support
from bayesrun.model.statements.argument_checks import forbidden_values, wrong_sums
from bayesrun.model.statements.distributions import innermost
from bayesrun.model.statements.regions import each_once, first_overlap, taken_by
from bayesrun.model.variables import RandomVariable, Range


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
    laws = _symbolic(model)
    raise_all([*forbidden_values(laws), *wrong_sums(laws), *(_edges(model) if model.edges else ())])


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
