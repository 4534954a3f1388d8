"""The whole of a model in another form: a network to save, or draws for ArviZ."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bayesrun.algebra.build import where
from bayesrun.algebra.graph import Array
from bayesrun.backends.factor_graph.grounding import Grounding
from bayesrun.errors import Declined, ModelError
from bayesrun.formats.disk import extension
from bayesrun.formats.networks import write_network
from bayesrun.model.expressions.values import Value, from_variable
from bayesrun.model.inputs import Network, NetworkFactor, NetworkNode, NoisyMax
from bayesrun.model.model import Model
from bayesrun.model.networks import GaussianLaw, TableLaw
from bayesrun.model.variables import name_of
from bayesrun.posteriors.base import Posterior
from bayesrun.queries.question import Context


def save_network(model: Model, path: str | os.PathLike[str]) -> None:
    networks = model.names.declarations.networks
    name = networks[0].name if networks else Path(path).name.partition(".")[0]
    export = {".dot": as_graph, ".bayes": as_text_network}.get(extension(Path(path)), as_network)
    write_network(export(model, name), path)


def save_draws(context: Context, path: str) -> None:
    from bayesrun.backends.sampling.export import write_draws

    write_draws(as_draws(context), path)


def as_graph(model: Model, name: str) -> Network:
    """Only the nodes and edges, which any model has."""
    graph = model.structure
    states = {label: variable.states or () for label, (variable, _) in model.by_name.items()}
    nodes = (NetworkNode(node, states.get(node, ()), tuple(sorted(parents))) for node, parents in graph.parents.items())
    factors = (
        NetworkFactor(tuple(sorted(clique)), np.ones([1] * len(clique))) for clique in graph.cliques if len(clique) > 1
    )
    if model.diagram is None:
        return Network(name, tuple(nodes), tuple(factors))
    decisions = set(map(name_of, model.diagram.known))
    drawn = [node._replace(kind="decision") if node.name in decisions else node for node in nodes]
    for label, utility in model.diagram.utilities.items():
        drawn.append(NetworkNode(label, (), tuple(map(name_of, model.diagram.read_by(utility))), kind="utility"))
    return Network(name, tuple(drawn), tuple(factors))


def as_text_network(model: Model, name: str) -> Network:
    """As `as_network`, but learned Gaussian nodes may stand beside tables of numbers."""
    laws = [law for law in model.laws if isinstance(law, TableLaw | GaussianLaw)]
    if len(laws) < len(model.laws) or model.diagram or not any(isinstance(law, GaussianLaw) for law in laws):
        return as_network(model, name)
    nodes = {}
    for law in laws:
        table, gaussian = (law.table, None) if isinstance(law, TableLaw) else (None, law.gaussian)
        for row in range(len(law.child.positions)):
            own, *parents = (variable.element_name(at[row]) for variable, at in (law.child, *law.given))
            states = law.child.variable.states or ()
            nodes[own] = NetworkNode(own, states, tuple(parents), table, law.span, gaussian=gaussian)
    return Network(name, tuple(nodes[own] for own in model.by_name))


def _grounded(model: Model) -> tuple[Grounding, dict[int, tuple[tuple[int, ...], Any]]]:
    """As full tables however large, but for noisy-max nodes, which are returned with their parents by number."""
    grounding, noisy = Grounding(model.elements), {}
    grounding.comfortable = math.inf
    for law in model.laws:
        if isinstance(law, TableLaw) and isinstance(law.table, NoisyMax):
            *parents, child = (grounding.numbers[column.variable, 0] for column in (*law.given, law.child))
            noisy[child] = tuple(parents), law.table
        else:
            grounding.add_law(law)
    for factor in model.factors:
        grounding.add_factor(factor)
    for potential in model.potentials:
        grounding.add_potential(potential)
    return grounding, noisy


def as_network(model: Model, name: str) -> Network:
    """Every element as a node with a table of numbers."""
    for variable in model.variables:
        if not variable.finite:
            if variable.range is None and not model.laws:
                return as_graph(model, name)
            raise ModelError(
                f"`{variable.name}` has no list of states, and a network file holds only discrete nodes",
                variable.span,
                "a `.dot` file can hold any model's graph, and a `.bayes` file a learned network with Gaussian nodes",
            )
    if not model.laws and not model.free and not model.diagram:
        return as_graph(model, name)
    for seen in model.observations:
        raise ModelError("a network file cannot hold a likelihood", seen.law.span, "make it a node, and `observe` it")
    names, diagram = list(model.by_name), model.diagram
    try:
        grounding, tables = _grounded(model)
        utilities = {label: grounding.table_of(own) for label, own in (diagram.utilities if diagram else {}).items()}
    except Declined as declined:
        message = f"the model cannot be saved as tables, because {declined.message}"
        raise ModelError(message, hint="keep it as `.bayes` text") from None
    factors = []
    for scope, table, conditional, logarithmic in grounding.factors:
        if conditional:
            tables[scope[-1]] = scope[:-1], table
        else:
            factors.append(NetworkFactor(tuple(names[at] for at in scope), np.exp(table) if logarithmic else table))
    nodes = []
    for number, (variable, position) in enumerate(model.elements):
        if diagram and (variable, position) in diagram.known:
            known = tuple(dict.fromkeys(map(name_of, diagram.known[variable, position])))
            nodes.append(NetworkNode(names[number], variable.outcomes, known, kind="decision"))
            continue
        if number not in tables and variable not in model.free:
            raise ModelError(
                f"`{names[number]}` has no table to save", variable.span, "give it one, or save the graph as `.dot`"
            )
        given, table = tables.get(number, ((), None))
        nodes.append(NetworkNode(names[number], variable.outcomes, tuple(names[at] for at in given), table))
    for label, (scope, values) in utilities.items():
        nodes.append(NetworkNode(label, (), tuple(names[at] for at in scope), values[..., None], kind="utility"))
    return Network(name, tuple(nodes), tuple(factors))


def as_draws(context: Context) -> Any:
    """Every unobserved variable, and every `let` that is random, as an xarray DataTree."""
    from bayesrun.backends.sampling.export import to_datatree

    model = context.planner.model
    values = {
        variable.name: from_variable(variable) for variable in model.variables if model.existing(variable) is None
    }
    for name in model.names.declarations.names:
        if name not in values and isinstance(value := model.names.resolve(name), Value) and value.random:
            values[name] = value
    if not values:
        raise ModelError("this model has no random variables to draw", hint="declare some with `prior` or `node`")

    def ask(posterior: Posterior, arrays: Sequence[Array]) -> Any:
        quantities = {name: (array, value.labels) for (name, value), array in zip(values.items(), arrays, strict=True)}
        return to_datatree(posterior, quantities, context.settings)

    context = context._replace(settings=context.settings._replace(bulky=frozenset(model.variables)))
    return context.ask([Array(where(value.mask, value.expr, math.nan), value.dims) for value in values.values()], ask)
