"""The pictures of a model as a whole, in the light of the queries that were put to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from bayesrun.algebra.graph import Array
from bayesrun.errors import BayesError, listing
from bayesrun.model.conditions import Conditions, finding_text
from bayesrun.model.expressions.values import from_variable
from bayesrun.model.series import Series
from bayesrun.model.variables import RandomVariable
from bayesrun.output.charts.graph import MOST_IN_FULL, Graph, Link, Node
from bayesrun.output.charts.style import Picture
from bayesrun.output.numbers import number
from bayesrun.output.outline import bulk, outline
from bayesrun.output.pictures.diagram import links, nodes
from bayesrun.output.pictures.inquiry import Inquiry, looking, modest, reason, roughly, shared_context
from bayesrun.output.pictures.tables import as_counts
from bayesrun.posteriors.base import Posterior
from bayesrun.queries.question import Context
from bayesrun.queries.reply import Reply

_NEAR, _MOST_NODES, _MOST_NAMED, _MOST_SKETCHES = 14, 2500, 6, 24


def overview(context: Context, answers: Sequence[Reply] = ()) -> list[Picture]:
    """The graph, given what the answers all suppose. A large one comes after the part that they are about."""
    model = context.planner.model
    with looking():
        context, asked = shared_context(context, answers), set[str]()
        for answer in answers:
            with suppress(BayesError):
                inquiry = answer.origin and Inquiry(*answer.origin())
                if inquiry and (inquiry.call is None or inquiry.call.arguments):
                    asked |= {name for subject in inquiry.subjects for name in subject.variables}
        conditions = context.planner.settled(context.whole()).conditions
    bare, joins = nodes(model, conditions, asked), links(model)
    if not bare:
        return [Picture(None)]
    filled, gaps = _with_marginals(context, bare)
    key = " ".join([*_key(filled, joins, conditions), *gaps])
    if len(filled) <= MOST_IN_FULL:
        return [Picture(Graph(filled, joins), key)]
    part = _near(filled, joins)
    marked = any(own.asked or own.seen for own in filled)
    which = "nearest to the queries and the evidence" if marked else "near its start"
    near = Picture(Graph(*part), f"The {len(part[0])} of its {len(filled):,} nodes that are {which}. {key}")
    if len(filled) > _MOST_NODES:
        return [near, Picture(None, f"It is not drawn, since it has more than {_MOST_NODES:,} nodes.")]
    columns = " Under each name, a column for each state shows how likely it is." * any(own.chances for own in filled)
    return [near, Picture(Graph(filled, joins), f"{len(filled):,} nodes and {len(joins):,} edges.{columns}")]


def _key(nodes: Sequence[Node], links: Sequence[Link], conditions: Conditions) -> list[str]:
    """A sentence for each convention that the graph uses."""
    kinds = {*(node.kind for node in nodes), *(link.kind for link in links)}
    curves = any(node.sketch is not None for node in nodes)
    used = {
        "Shaded nodes are observed or set.": any(node.seen for node in nodes),
        "Those outlined in blue are asked about.": any(node.asked for node in nodes),
        "A curve is a node's distribution, with its 95% interval beneath.": curves,
        "A frame repeats its nodes as many times as its corner says.": any(node.plate for node in nodes),
        "Rectangles are decisions, and diamonds utilities.": "decision" in kinds or "utility" in kinds,
        "Probabilities assume the best policy.": any(own.kind == "decision" and own.chances for own in nodes),
        "Dashed arrows into a decision say what it knows.": "informs" in kinds,
        "Dashed arrows come from an earlier step.": "lagged" in kinds or any(own.tail == own.head for own in links),
        "Black squares are factors.": "factor" in kinds,
    }
    shows = curves or any(node.chances for node in nodes)
    given = [f"Distributions are given {in_words(conditions)}."] if conditions and shows else []
    return [*given, *(sentence for sentence, applies in used.items() if applies)]


def in_words(conditions: Conditions) -> str:
    findings, events, soft, interventions = conditions
    texts = [
        *(f"do({finding_text(*own)})" for own in islice(interventions.items(), _MOST_NAMED)),
        *(event.text for event in events),
        *(finding_text(*own) for own in islice(findings.items(), _MOST_NAMED)),
        *(f"soft({own.element[0].name})" for own in soft),
    ][:_MOST_NAMED]
    more = sum(map(len, conditions)) - len(texts)
    return listing([*map("`{}`".format, texts), *[f"{more:,} more"] * bool(more)])


def _near(nodes: Sequence[Node], links: Sequence[Link]) -> tuple[list[Node], list[Link]]:
    neighbours: dict[str, list[str]] = {}
    for tail, head, _ in links:
        neighbours.setdefault(tail, []).append(head)
        neighbours.setdefault(head, []).insert(0, tail)
    first = [*(node.name for node in nodes if node.asked), *(node.name for node in nodes if node.seen)]
    kept = dict.fromkeys(first[:_NEAR] or [nodes[0].name])
    pending = list(kept)
    while pending and len(kept) < _NEAR:  # A neighbour for each in turn, so that no hub takes all the room.
        name = pending.pop(0)
        if (other := next((own for own in neighbours.get(name, ()) if own not in kept), None)) is not None:
            kept[other] = None
            pending += [name, other]
    return [node for node in nodes if node.name in kept], [own for own in links if {own.tail, own.head} <= kept.keys()]


def _with_marginals(context: Context, bare: list[Node]) -> tuple[list[Node], list[str]]:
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
