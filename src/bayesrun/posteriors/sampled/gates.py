"""Conditions inside a quantity that no draw changed, such as a threshold never crossed or a gate never opened."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from bayesrun.algebra.graph import Apply, Array, Expr, walk
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import transform
from bayesrun.model.ranges import range_of
from bayesrun.posteriors.sampled.sample import Sample

_MOST_GATES, _NEAREST = 8, 30


def unchanged_gates(quantities: Array, sample: Callable[[Array], Sample]) -> Iterator[tuple[Array, Floats]]:
    """For each, what turning it would add to a vector of quantities, and a generous chance that it turns."""
    expr, dims = quantities
    inner = (node for node in walk(expr) if node is not expr and node.sources and {*node.axes} <= {*dims})
    unchanged: dict[Expr, np.ndarray] = {}
    for gate in [node for node in inner if range_of(node) == (0, 1, True)][:_MOST_GATES]:
        unchanged[gate] = own = (drawn := sample(Array(gate, dims))).constant
        for child in gate.children:  # which has been counted already
            own = own & ~unchanged.get(child, np.False_)
        if own.any():
            chance = own / drawn.worth
            if isinstance(gate, Apply) and gate.operation in ("lt", "le", "eq"):
                chance *= _fading(np.abs(sample(Array(gate.children[0] - gate.children[1], dims)).flat))
            yield Array(_turned(expr, gate) - expr, dims), chance


@np.errstate(all="ignore")
def _fading(margins: Floats) -> Floats:
    """How much rarer a comparison is to turn than to come as near as it did, if its margin has a cubic tail."""
    nearest = np.sort(margins, axis=0)[:_NEAREST]
    scale = np.maximum(nearest.mean(axis=0) - nearest[0], margins.std(axis=0) / 2)
    return np.where(scale > 0, (1 + nearest[0] / scale / 3) ** -3, 1.0)


def _turned(expr: Expr, gate: Expr) -> Expr:
    return transform(expr, lambda node: 1 - gate if node is gate else None)
