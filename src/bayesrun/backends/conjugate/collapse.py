"""Replace the rows of a likelihood by sufficient statistics, whatever the priors are."""

from __future__ import annotations

import math

from bayesrun.algebra.build import counter, flat_position
from bayesrun.algebra.graph import Apply, Axis, Constant, Expr, Reduce, shape_of, walk
from bayesrun.algebra.terms import Term, release
from bayesrun.backends.conjugate.factors import Factor, Setting
from bayesrun.backends.conjugate.normal.squares import Square, compress
from bayesrun.backends.conjugate.rows import is_finite, over, scatter
from bayesrun.model.laws import Potential
from bayesrun.model.repeats import alike_rows


def collapse(source: Factor, setting: Setting) -> list[Factor] | None:
    """The same density in at most half the rows, or None."""
    if source.defines or source.bounded_by or source.plate.size < 2 or source.may_misuse():
        return None
    terms = source.terms(source.reads, setting.positive)
    # The normal form is silent where the density is undefined, as it is when a product in a logarithm turns negative.
    if _magnitudes(*(term.monomial for term in terms)) - _magnitudes(source.density):
        return None
    potentials = []
    for term in sorted(terms, key=lambda term: -len(list(walk(term.monomial)))):
        fewer = _fewer_rows(term, source.plate, setting)
        if fewer is None:
            return None
        potentials += fewer
    return [source.remnant(potential) for potential in potentials]


def _magnitudes(*exprs: Expr) -> set[frozenset[object]]:
    return {node.sources for node in walk(*exprs) if isinstance(node, Apply) and node.operation == "abs"}


def _fewer_rows(term: Term, plate: Axis, setting: Setting) -> list[Potential] | None:
    if not term.powers:
        return [Potential(plate, term.coefficient)] if is_finite(term.coefficient, plate) else None
    for base, power in term.powers:
        if power == 2 and isinstance(base, Apply | Reduce) and base.operation in ("add", "sub", "sum"):
            others = Term(term.coefficient, tuple(pair for pair in term.powers if pair[0] is not base))
            squares = compress(Square.of((plate, *term.summed), others.coefficient * others.monomial, base), setting)
            if squares is not None:
                return [square.potential for square in squares]
    members, group = alike_rows([release(term.monomial)], plate)
    if 2 * len(members) > plate.size:
        return None
    shape = (len(members), *shape_of(term.summed))
    place = flat_position(
        [Constant(group, (plate,)) if len(members) > 1 else Constant(0), *map(counter, term.summed)], shape
    )
    sums = scatter(term.coefficient, place, (plate, *term.summed), math.prod(shape)).reshape(shape[0], -1)
    kept = sums.any(axis=1)
    if not kept.any():
        return []
    axis = Axis(int(kept.sum()))
    read = Term(Constant(1), tuple((release(atom), power) for atom, power in term.powers))
    read = read.substitute({plate: over(members[kept], axis)})
    return [Potential(axis, Term(over(sums[kept], axis, *term.summed), read.powers, term.summed).expr)]
