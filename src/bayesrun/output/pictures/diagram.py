"""A model as nodes and links, with an array as one node on a plate, and what is known about each."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from bayesrun.algebra.graph import Array, Source
from bayesrun.errors import BayesError, listing
from bayesrun.model.conditions import Conditions
from bayesrun.model.laws import Law
from bayesrun.model.model import Model
from bayesrun.model.networks import GaussianLaw, TableLaw
from bayesrun.model.series import Series
from bayesrun.model.values import from_variable
from bayesrun.model.variables import RandomVariable
from bayesrun.output.numbers import number
from bayesrun.output.pictures.densities import sketch
from bayesrun.output.pictures.graph import Link, Node
from bayesrun.output.pictures.inquiry import looking, modest, reason, roughly
from bayesrun.output.pictures.tables import as_counts
from bayesrun.posteriors.base import Posterior
from bayesrun.queries.question import Context

_MOST_SKETCHES = 24


def _names(sources: Iterable[Source]) -> list[str]:
    return sorted({source.name for source in sources if isinstance(source, RandomVariable)})


def _lagged(law: Law) -> set[str]:
    """The parents that a law reads only at earlier steps."""
    child, lags = law.variable, dict[str, bool]()
    if child is None or not child.domain or not isinstance(own := child.domain[0], range):
        return set()
    steps = law.positions.reshape(law.plate.size, -1).max(1, initial=0) // (child.size // len(own)) + own.start
    for parent, rows, positions in law.reads():
        if isinstance(parent, RandomVariable) and parent.domain and isinstance(along := parent.domain[0], range):
            earlier = positions is not None and (rows is not None or law.plate.size == 1) and along.stop >= own.stop - 1
            if earlier and positions is not None:
                gaps = steps[0 if rows is None else rows] - (positions // (parent.size // len(along)) + along.start)
                earlier = bool((gaps > 0).all()) and (parent is child or gaps.max() <= 3)
            lags[parent.name] = lags.get(parent.name, True) and earlier
    return {name for name, earlier in lags.items() if earlier}


def links(model: Model) -> list[Link]:
    found: dict[Link, None] = {}
    for law in [
        *(law for law in model.laws if law.variable and law.variable.role != "missing"),
        *(seen.law for seen in model.observations),
    ]:
        head = law.variable.name if law.variable and law.variable.role != "missing" else law.name
        lagged = _lagged(law)
        found |= {Link(tail, head, "lagged" if tail in lagged else "causes"): None for tail in _names(law.parents)}
    with_laws, known = {law.name for law in model.laws}, {variable.name for variable in model.variables}
    decisions = model.names.declarations.decisions
    for edge in model.edges:
        tail, head = (name if name in known else name.partition("[")[0] for name in edge[:2])
        if not edge.directed or head not in with_laws:
            found[
                Link(tail, head, "undirected" if not edge.directed else "informs" if head in decisions else "causes")
            ] = None
    for at, joined in enumerate(_factors(model)):
        pairs = [joined] if len(joined) == 2 else [[name, _factor_name(at)] for name in joined]
        found |= {Link(tail, head, "undirected"): None for tail, head in pairs}
    for name, term in model.diagram.utilities.items() if model.diagram else ():
        head = name if name in model.names.declarations.utilities else name.partition("[")[0]
        found |= {Link(tail, head): None for tail in _names(term.sources)}
    return [link for link in found if link.kind != "lagged" or link._replace(kind="causes") not in found]


def _factors(model: Model) -> list[list[str]]:
    """The variables that each factor or potential joins, where there are several."""
    tables = (_names(column.variable for column in factor.columns) for factor in model.factors)
    return [names for names in (*tables, *(_names(own.term.sources) for own in model.potentials)) if len(names) > 1]


def _factor_name(at: int) -> str:
    return f"`{at}"  # No name in a model has a backtick.


def timely(model: Model) -> set[str]:
    """The arrays that run along a chain, and those that follow from them."""
    arrays = {
        variable.name for variable in (*model.variables, *(seen.data for seen in model.observations)) if variable.domain
    }
    found = [link for link in links(model) if link.head in arrays] if arrays else []
    names = {name for link in found if link.kind == "lagged" or link.tail == link.head for name in link[:2]}
    while more := {link.head for link in found if link.tail in names} - names:
        names |= more
    return names


def nodes(model: Model, conditions: Conditions, asked: Collection[str] = ()) -> list[Node]:
    """With what is observed, and the family of each distribution, but no inference."""
    declarations, families = model.names.declarations, dict[str, dict[str, None]]()
    for law in model.laws:
        if not isinstance(law, TableLaw):
            name = "Normal" if isinstance(law, GaussianLaw) else law.distribution.name
            families.setdefault(law.name, {}).update({} if name in ("Relabelled", "Choice") else {name: None})
    known, done = Series.of(conditions.known).arrays, {variable for variable, _ in conditions.interventions}
    soft, found = {own.element[0] for own in conditions.soft}, []
    for variable in model.variables:
        if variable.role == "missing":
            continue
        remark = ", ".join(families.get(variable.name, ()))
        if variable in known:
            count, value = np.count_nonzero(~np.isnan(known[variable])), known[variable][0]
            verb = "set" if variable in done else "observed"
            if variable.domain:
                remark = f"{count:,} of {variable.size:,} {verb}" if count < variable.size else verb
            else:
                remark = "set to " if variable in done else "= "
                remark += variable.states[int(value)] if variable.states else number(float(value))
        kind = "decision" if variable.name in declarations.decisions else "chance"
        remark = "soft evidence" if variable in soft else remark
        found.append(
            Node(
                variable.name,
                kind,
                variable.domain,
                remark,
                variable in known or variable in soft,
                variable.name in asked,
            )
        )
    for name, seen in {seen.law.name: seen for seen in model.observations}.items():
        plate = (range(int(seen.law.summary.rows)),) if seen.law.summary else seen.data.domain
        found.append(Node(name, "chance", plate, ", ".join(families.get(name, ())), True))
    found += (Node(_factor_name(at), "factor") for at, joined in enumerate(_factors(model)) if len(joined) > 2)
    return [*found, *(Node(name, "utility") for name in declarations.utilities)]


def with_marginals(context: Context, bare: list[Node]) -> tuple[list[Node], list[str]]:
    """The nodes with the distribution of each that is single and unobserved, and a sentence for each gap."""
    model, by_name = context.planner.model, {node.name: node for node in bare}
    known = Series.of(context.whole().conditions.known).arrays
    single = [own for own in model.variables if own.range and not (own.domain or own.role == "missing" or own in known)]
    lacking: dict[str, list[str]] = {}
    with looking():
        if stated := [own for own in single if own.states]:
            with suppress(BayesError):
                for own, chances in _network_tables(context, stated):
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
    elements = [(variable, 0) for variable in variables]
    settings = context.settings._replace(method="junction_tree", budget=modest(context.settings.budget))
    if (
        found := context._replace(settings=settings).on_network(lambda network: network.state_tables(elements))
    ) is not None:
        rest = iter(found.value.tolist())
        yield from ((variable, [next(rest) for _ in variable.outcomes]) for variable in list(variables))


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
        ends = map(number, (float(low), float(high)), doubts.tolist())
        shape = sketch(marginal)
        return node._replace(
            remark="≈ " * (errors is not None) + " to ".join(ends),
            sketch=shape.heights if shape and shape.heights.any() else None,
        )

    return context.ask([from_variable(variable).array], roughly(filled))
