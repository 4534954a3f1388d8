"""A model as nodes and links, with an array as one node on a plate."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

from bayesrun.algebra.graph import Source
from bayesrun.model.conditions import Conditions
from bayesrun.model.laws import Law
from bayesrun.model.model import Model
from bayesrun.model.networks import GaussianLaw, TableLaw
from bayesrun.model.series import Series
from bayesrun.model.variables import RandomVariable
from bayesrun.output.charts.graph import Kind, Link, Node
from bayesrun.output.numbers import number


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
    defining = [(law.variable.name, law) for law in model.laws if law.variable and law.variable.role != "missing"]
    for head, law in [*defining, *((seen.law.name, seen.law) for seen in model.observations)]:
        lagged = _lagged(law)
        found |= {Link(tail, head, "lagged" if tail in lagged else "causes"): None for tail in _names(law.parents)}
    with_laws, known = {law.name for law in model.laws}, {variable.name for variable in model.variables}
    decisions = model.names.declarations.decisions
    for edge in model.edges:
        tail, head = (name if name in known else name.partition("[")[0] for name in edge[:2])
        if not edge.directed:
            found[Link(tail, head, "undirected")] = None
        elif head not in with_laws:
            found[Link(tail, head, "informs" if head in decisions else "causes")] = None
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
    return f"\n{at}"  # No name in a model has a line break.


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
        kind: Kind = "decision" if variable.name in declarations.decisions else "chance"
        remark = "soft evidence" if variable in soft else remark
        shaded = variable in known or variable in soft
        found.append(Node(variable.name, kind, variable.domain, remark, shaded, variable.name in asked))
    for name, seen in {seen.law.name: seen for seen in model.observations}.items():
        plate = (range(int(seen.law.summary.rows)),) if seen.law.summary else seen.data.domain
        found.append(Node(name, "chance", plate, ", ".join(families.get(name, ())), True))
    found += (Node(_factor_name(at), "factor") for at, joined in enumerate(_factors(model)) if len(joined) > 2)
    return [*found, *(Node(name, "utility") for name in declarations.utilities)]
