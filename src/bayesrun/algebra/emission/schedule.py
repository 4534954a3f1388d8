"""Groups the nodes of a graph into as few loops as their dependencies allow.

A node is computed once, in a loop over just its own axes, so whatever does not change along an axis is hoisted out of
it. A value that another loop needs goes there through memory.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache as once
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesrun.algebra.build import counter, elements, row_major, total
from bayesrun.algebra.derivatives import Adjoint, Term
from bayesrun.algebra.emission.memory import loop_order
from bayesrun.algebra.graph import (
    Axis,
    Call,
    Constant,
    Expr,
    Recurrence,
    Reduce,
    Source,
    Take,
    Variable,
    in_order,
    shape_of,
    walk,
)
from bayesrun.errors import Declined

Item: TypeAlias = Expr | Term | Source
Axes: TypeAlias = tuple[Axis, ...]
_COPIES = 4


class Nest(NamedTuple):
    """Loops over `axes` around `items`, which are in an order in which they can be computed."""

    axes: Axes
    items: list[Expr | Term]


class Schedule(NamedTuple):
    """A source among the `steps` is finished there. `stored` holds the nodes that outlive their nest."""

    steps: list[Nest | Source]
    stored: set[Expr]


def schedule(*roots: Item) -> Schedule:
    needs = once(_needs)
    order = in_order(roots, needs)
    users: dict[Item, list[Item]] = {item: [] for item in order}
    for item in order:
        for needed in needs(item):
            users[needed].append(item)
    steps, home = _place_early(order, users, {item: len(needs(item)) for item in order})

    stored: set[Expr] = set()
    for item in reversed(order):
        if isinstance(item, Expr) and item in home and item.axes:
            first = min(home[user] for user in users[item])
            step = steps[first]
            if isinstance(step, Nest) and step.axes == item.axes and not isinstance(item, Reduce):
                home[item] = first  # as late as can be, which may spare a trip through memory
            if any(home[user] != home[item] for user in users[item]):
                stored.add(item)
    for item in order:
        if item in home and not isinstance(item, Source) and isinstance(step := steps[home[item]], Nest):
            step.items.append(item)
    return Schedule([step for step in steps if not isinstance(step, Nest) or step.items], stored)


def is_leaf(item: Item) -> bool:
    """Whether it is simply read from memory wherever it is needed."""
    return isinstance(item, Constant) or (isinstance(item, Take) and isinstance(item.position, Constant))


def _place_early(
    order: list[Item], users: dict[Item, list[Item]], waiting: dict[Item, int]
) -> tuple[list[Nest | Source], dict[Item, int]]:
    """Run the shortest loop that has work ready, so that by the time a long loop runs it can do the most."""
    steps: list[Nest | Source] = []
    home: dict[Item, int] = {}
    ready: dict[Axes | None, list[Item]] = defaultdict(list)

    def release(items: Sequence[Item]) -> None:
        for item in items:
            waiting[item] -= 1
            if waiting[item] <= 0:
                ready[_domain(item)].append(item)

    release([item for item in order if not waiting[item]])
    while ready:
        axes = min(ready, key=lambda axes: -1 if axes is None else math.prod(shape_of(axes)))
        later: list[Item] = []
        while axes in ready:
            for item in ready.pop(axes):
                if not is_leaf(item):
                    home[item] = len(steps)
                if isinstance(item, Source):
                    steps.append(item)
                for user in users[item]:
                    if axes is None or (_domain(user) == axes and not isinstance(item, Reduce)):
                        release([user])
                    else:
                        later.append(user)
        if axes is not None:
            steps.append(Nest(axes, []))
        release(later)
    if any(count > 0 for count in waiting.values()):
        raise Declined("a recursive definition passes its own earlier values through a matrix function")
    return steps, home


def _domain(item: Item) -> Axes | None:
    if isinstance(item, Source) or is_leaf(item):
        return None
    return item.position.axes if isinstance(item, Term) else item.body.axes if isinstance(item, Reduce) else item.axes


def _staggered(term: Term) -> Term:
    """Additions to one element wait for each other, so where rows come in runs they take turns among some copies."""
    position = term.position
    if not isinstance(position, Constant) or position.values.size < 16 * _COPIES:
        return term
    along = loop_order(position.axes)[-1]
    rows = np.moveaxis(position.values, position.axes.index(along), 0)
    low, count = rows.min(), int(np.ptp(rows)) + 1
    if len(rows) <= _COPIES or rows.size < _COPIES * count or (rows[2:] == rows[:-2]).mean() < 0.5:
        return term
    copies, turn, element = Adjoint(Variable("copies", _COPIES * count)), Axis(_COPIES), Axis(count)
    turns = Constant(np.arange(along.size) % _COPIES, (along,))
    copies.terms.append(Term(copies, position - low + count * turns, term.value))
    return Term(term.target, counter(element) + low, total(elements(copies, (turn, element)), turn))


def _needs(item: Item) -> Sequence[Item]:
    match item:
        case Take():
            return item.source, item.position
        case Expr():
            return item.children
        case Term():
            return item.position, item.value
        case Call(argument=(argument, dims)):
            return [Term(item, row_major(dims), argument)]
        case Recurrence():
            steps = [node for node in walk(*item.inputs) if item in node.sources]
            inputs = [*item.inputs, *(child for node in steps for child in node.children)]
            others = [node.source for node in steps if isinstance(node, Take) and node.source is not item]
            return [*(node for node in inputs if item not in node.sources), *others]
        case Adjoint():
            return [
                item.of,
                *map(_staggered, item.terms),
                *(part for links in item.links for link in links for part in _needs(link)),
            ]
    return ()
