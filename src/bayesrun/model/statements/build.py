"""Declarations and data in, a checked Model out, or every independent fault at once."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import product

import numpy as np

from bayesrun.algebra.arrays import unravel
from bayesrun.algebra.rewrite import substitute
from bayesrun.errors import BayesError, DataError, ModelError, Span, did_you_mean
from bayesrun.limits import Budget, collector_paused
from bayesrun.model.conditions import lower_conditions
from bayesrun.model.declarations import Declarations
from bayesrun.model.expressions.indexing import field
from bayesrun.model.expressions.scope import Scope, Unsettled
from bayesrun.model.expressions.values import Record
from bayesrun.model.inputs import DataValue, Network
from bayesrun.model.laws import Potential
from bayesrun.model.model import Model
from bayesrun.model.networks import Column, TableFactor, TableLaw
from bayesrun.model.statements.namespace import Namespace, too_long_a_chain
from bayesrun.model.statements.regions import base_of, binds, key_of, region_of, unbound
from bayesrun.syntax import nodes as ast

# The 200 levels of nesting that the language allows, and names defined by way of each other, take this many frames.
_FRAMES = 20_000


@contextmanager
def lowering(span: Span | None) -> Iterator[None]:
    """Around one statement, so that whatever goes wrong is a fault with a place."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _FRAMES))
    try:
        with np.errstate(all="ignore"):
            yield
    except (BayesError, Unsettled, RecursionError) as error:
        raise _as_fault(error, span) from None


def _as_fault(error: BayesError | Unsettled | RecursionError, span: Span | None) -> BayesError:
    if isinstance(error, Unsettled):
        return ModelError("this is needed to declare itself", span, "use constants as indices and states")
    if isinstance(error, RecursionError):
        return too_long_a_chain(span)
    for fault in error.faults:
        fault.span = fault.span or span
    return error


def build(
    declarations: Declarations,
    supplied: Mapping[str, DataValue | ast.Expression],
    budget: Budget,
    learn: Callable[[Model, list[ast.Edges]], None] | None = None,
) -> tuple[Model, list[BayesError]]:
    """With any faults, the model holds only what could be lowered, and serves only to check queries.

    `learn` adds what the statements leave open. The edges are left to it, since most of them become laws.
    """
    statements = declarations.statements
    with collector_paused():
        model = Model(Namespace(declarations, supplied, budget))
        faults = [*declarations.faults, *_unexpected_data(declarations, supplied)]
        faults += _add_all(model, [s for s in statements if not (learn and isinstance(s, ast.Edges))])
    if faults:
        return model, sorted(faults, key=lambda fault: fault.span.start if fault.span else -1)
    try:
        if learn:
            learn(model, [statement for statement in statements if isinstance(statement, ast.Edges)])
        # A network's reader has checked it already.
        if len(declarations.networks) > 1 or any(not isinstance(s, ast.Data | ast.Observe) for s in statements):
            from bayesrun.model.statements.checks import complete

            complete(model)
        if declarations.decisions or declarations.utilities:
            from bayesrun.model.decisions import Diagram

            model.diagram = Diagram(model)
    except BayesError as error:
        return model, [error]
    return model, []


def _add_all(model: Model, statements: list[ast.Statement]) -> list[BayesError]:
    names, faults = model.names, []
    for network in names.declarations.networks:
        _add_network(model, network)
    with lowering(None):
        for statement in statements:
            try:
                _add_statement(model, statement)
            except (BayesError, Unsettled, RecursionError) as error:
                faults.append(_as_fault(error, statement.span))
    missing = (law.variable for law in model.laws if law.variable and law.variable.role == "missing")
    declared = (names.variables[name] for name in names.declarations.names if name in names.variables)
    model.variables = [*declared, *dict.fromkeys(missing)]
    model.notes += dict.fromkeys(names.notes)
    return faults


def _unexpected_data(declarations: Declarations, supplied: Mapping[str, object]) -> Iterator[BayesError]:
    declared = [statement.name.name for statement in declarations.statements if isinstance(statement, ast.Data)]
    for name in supplied:
        if name not in declared:
            hint = (
                did_you_mean(name, declared)
                or f"only what a `data` statement declares can be supplied: add `data {name}`"
            )
            yield DataError(f"the model has no data called `{name}`", hint=hint)


def _add_network(model: Model, network: Network) -> None:
    columns = {node.name: Column(model.names.variables[node.name]) for node in network.nodes if node.kind != "utility"}
    for node in network.nodes:
        if node.kind == "utility":
            continue
        if node.kind == "decision":
            from bayesrun.model.graphs.structure import Edge

            assert node.span is not None
            model.edges += [Edge(parent, node.name, True, node.span) for parent in node.parents]
        elif node.table is None:
            model.free.append(columns[node.name].variable)
        else:
            model.laws.append(
                TableLaw(columns[node.name], [columns[name] for name in node.parents], node.table, node.span)
            )
    for factor in network.factors:
        model.factors.append(TableFactor([columns[name] for name in factor.variables], factor.table, factor.span))
    model.notes += network.notes


def _add_statement(model: Model, statement: ast.Statement) -> None:
    names, scope = model.names, Scope(model.names)
    match statement:
        case ast.Data(name=target) | ast.Let(target=target) | ast.Utility(target=target):
            _declare(model, target)
        case ast.Nodes() | ast.Prior() | ast.Decision():
            for target in statement.targets:
                _declare(model, target)
                for known in statement.known if isinstance(statement, ast.Decision) else ():
                    add_edges(model, known, target, True)
        case ast.Table(target=target):
            scope.lower(base_of(target))
            if key_of(target) not in names.unknowns:
                imported = key_of(target) in names.variables
                problem = "already has a table, in the file that is imported" if imported else "is not a node"
                hint = "change it there" if imported else "declare it with `node`"
                raise ModelError(f"`{base_of(target).span.text}` {problem}", target.span, hint)
        case ast.Likelihood():
            from bayesrun.model.statements.likelihoods import lower_likelihood

            model.observations.append(lower_likelihood(names, statement))
            model.laws += model.observations[-1].split()
        case ast.Factor():
            from bayesrun.model.statements.tables import lower_factor

            factor = lower_factor(region_of(scope, *statement.variables), statement)
            model.potentials.append(factor) if isinstance(factor, Potential) else model.factors.append(factor)
        case ast.Potential():
            value = scope.number(statement.value)
            plate, indices = unravel(value.dims)
            if plate.size:
                term = substitute(value.filled(0), indices)
                model.potentials.append(Potential(plate, term, statement.span))
        case ast.Observe():
            model.observed += lower_conditions(scope, statement.conditions)
        case ast.Edges():
            for ends in edge_ends(statement):
                add_edges(model, *ends)


def _declare(model: Model, target: ast.Expression) -> None:
    names, name = model.names, key_of(target) or target.span.text
    definitions = names.declarations.names[name]
    if not isinstance(definitions, list) or definitions[0][1].span != target.span:
        return
    if isinstance(base := base_of(target), ast.Field):
        table = Scope(names).lower(base.base)
        if not isinstance(table, Record):
            raise ModelError(f"`{base.base.span.text}` is not a table", base.span, "only a table can be given a column")
        field(table, base.name)
    names.resolve(name)
    if name in names.unknowns:
        model.laws += names.unknowns[name].laws()


def edge_ends(statement: ast.Edges) -> Iterator[tuple[ast.Expression, ast.Expression, bool]]:
    """Each tail and head, and whether the edge between them is directed."""
    for tails, heads, arrow in zip(statement.groups, statement.groups[1:], statement.arrows, strict=False):
        yield from product(tails, heads, [arrow == "->"])


def edge_scope(scope: Scope, tail: ast.Expression, head: ast.Expression) -> Scope:
    return region_of(scope, *list(filter(binds, (tail, head))) or [base_of(tail)]).scope


def add_edges(model: Model, tail: ast.Expression, head: ast.Expression, directed: bool) -> None:
    from bayesrun.model.graphs.structure import Edge, node_names

    scope = edge_scope(Scope(model.names), tail, head)
    tails, heads = (node_names(scope, unbound(end)) for end in (tail, head))
    for own_tails, own_heads in zip(tails, heads, strict=True):
        model.edges += [Edge(start, end, directed, head.span) for start, end in product(own_tails, own_heads)]
