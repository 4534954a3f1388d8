"""The pictures of a model as a whole, in the light of the queries that were put to it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from bayesrun.errors import BayesError, listing
from bayesrun.model.conditions import Conditions, finding_text
from bayesrun.output.charts.graph import MOST_IN_FULL, Graph, Link, Node
from bayesrun.output.charts.style import Picture
from bayesrun.output.pictures.diagram import links, nodes
from bayesrun.output.pictures.inquiry import Inquiry, looking, shared_context
from bayesrun.output.pictures.marginals import with_marginals
from bayesrun.queries.question import Context
from bayesrun.queries.reply import Reply

_NEAR, _MOST_NODES, _MOST_NAMED = 14, 2500, 6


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
    filled, gaps = with_marginals(context, bare)
    key = " ".join([*_key(filled, joins, conditions), *gaps])
    if len(filled) <= MOST_IN_FULL:
        return [Picture(Graph(filled, joins), key)]
    part = _near(filled, joins)
    which = (
        "nearest to the queries and the evidence" if any(own.asked or own.seen for own in filled) else "near its start"
    )
    near = Picture(Graph(*part), f"The {len(part[0])} of its {len(filled):,} nodes that are {which}. {key}")
    if len(filled) > _MOST_NODES:
        return [near, Picture(None, f"It is not drawn, since it has more than {_MOST_NODES:,} nodes.")]
    columns = " Under each name, a column for each state shows how likely it is." * any(own.chances for own in filled)
    return [near, Picture(Graph(filled, joins), f"{len(filled):,} nodes and {len(joins):,} edges.{columns}")]


def _key(nodes: Sequence[Node], links: Sequence[Link], conditions: Conditions) -> list[str]:
    """A sentence for each convention that the graph uses."""
    kinds = {*(node.kind for node in nodes), *(link.kind for link in links)}
    used = {
        "Shaded nodes are observed or set.": any(node.seen for node in nodes),
        "Those outlined in blue are asked about.": any(node.asked for node in nodes),
        "A curve is a node's distribution, with its 95% interval beneath.": any(
            node.sketch is not None for node in nodes
        ),
        "A frame repeats its nodes as many times as its corner says.": any(node.plate for node in nodes),
        "Rectangles are decisions, and diamonds utilities.": "decision" in kinds or "utility" in kinds,
        "Probabilities assume the best policy.": any(own.kind == "decision" and own.chances for own in nodes),
        "Dashed arrows into a decision say what it knows.": "informs" in kinds,
        "Dashed arrows come from an earlier step.": "lagged" in kinds or any(own.tail == own.head for own in links),
        "Black squares are factors.": "factor" in kinds,
    }
    shows = any(node.chances or node.sketch is not None for node in nodes)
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
