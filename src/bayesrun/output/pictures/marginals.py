"""The distributions that a graph shows inside its nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from bayesrun.algebra.graph import Array
from bayesrun.errors import BayesError, listing
from bayesrun.model.expressions.values import from_variable
from bayesrun.model.series import Series
from bayesrun.model.variables import RandomVariable
from bayesrun.output.charts.graph import Node
from bayesrun.output.numbers import number
from bayesrun.output.outline import bulk, outline
from bayesrun.output.pictures.inquiry import looking, modest, reason, roughly
from bayesrun.output.pictures.tables import as_counts
from bayesrun.posteriors.base import Posterior
from bayesrun.queries.question import Context

_MOST_SKETCHES = 24


def with_marginals(context: Context, bare: list[Node]) -> tuple[list[Node], list[str]]:
    """The nodes with the distribution of each that is single and unobserved, and a sentence for each gap."""
    model, by_name = context.planner.model, {node.name: node for node in bare}
    known = Series.of(context.whole().conditions.known).arrays
    single = [own for own in model.variables if own.range and not (own.domain or own.role == "missing" or own in known)]
    lacking: dict[str, list[str]] = {}
    with looking():
        with suppress(BayesError):
            for own, chances in _network_tables(context, [own for own in single if own.states]):
                by_name[own.name] = _with_chances(by_name[own.name], own, chances)
                single.remove(own)
        if len(single) > _MOST_SKETCHES:
            return list(by_name.values()), ["The distributions are left out: there are too many to find quickly."]
        for variable in single:
            try:
                by_name[variable.name] = _with_marginal(context, variable, by_name[variable.name])
            except BayesError as error:
                lacking.setdefault(reason(error), []).append(f"`{variable.name}`")
    gaps = [f"No distribution is drawn for {listing(names, most=4)}: {why}." for why, names in lacking.items()]
    return list(by_name.values()), gaps


def _network_tables(context: Context, variables: list[RandomVariable]) -> Iterator[tuple[RandomVariable, list[float]]]:
    """In one exact pass, if the model is a network and that fits in modest memory."""
    if not (elements := [(variable, 0) for variable in variables]):
        return
    settings = context.settings._replace(method="junction_tree", budget=modest(context.settings.budget))
    found = context._replace(settings=settings).on_network(lambda network: network.state_tables(elements))
    if found is not None:
        rest = iter(found.value.tolist())
        yield from ((variable, [next(rest) for _ in variable.outcomes]) for variable in variables)


def _with_chances(node: Node, variable: RandomVariable, chances: list[float]) -> Node:
    if as_counts(states := variable.outcomes) is None:
        return node._replace(chances=list(zip(states, chances, strict=True)), remark=node.remark * node.seen)
    low, high = np.searchsorted(np.cumsum(chances), [0.025, 0.975])
    return node._replace(sketch=np.array(chances), remark=f"{states[low]} to {states[high]}")


def _with_marginal(context: Context, variable: RandomVariable, node: Node) -> Node:
    def filled(posterior: Posterior, xs: Sequence[Array]) -> Node:
        if variable.states:
            chances = posterior.table([xs[0].expr], [len(variable.states)]).value.tolist()
            return _with_chances(node, variable, chances)
        marginal = posterior.marginal(xs[0].expr)
        (low, high), _, errors, _ = marginal.quantile(np.array([0.025, 0.975]))
        doubts = np.fmax((high - low) / 40, np.zeros(2) if errors is None else 2 * errors) * (not marginal.discrete)
        if low * high > 0:  # so that an end near zero is not rounded to it
            doubts = np.fmin(doubts, np.abs([low, high]) / 2)
        ends = map(number, (float(low), float(high)), doubts.tolist())
        shape = outline(marginal, bulk(marginal), 32)
        return node._replace(
            remark="≈ " * (errors is not None) + " to ".join(ends),
            sketch=shape.lumped() if shape and shape.lumped().any() else None,
        )

    return context.ask([from_variable(variable).array], roughly(filled))
