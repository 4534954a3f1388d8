"""A question that is not linear is still a function of a few linear sums, whose joint distribution is known."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from bayesrun.algebra import build as b
from bayesrun.algebra.arrays import element, stack
from bayesrun.algebra.graph import Apply, Array, Axis, Expr, Source, shape_of
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import Replacement, transform
from bayesrun.backends.conjugate.update import Update
from bayesrun.backends.gaussian.cases import Cases
from bayesrun.backends.gaussian.sums import Linear
from bayesrun.backends.integration.posterior import integrate
from bayesrun.distributions.continuous import Normal
from bayesrun.distributions.multivariate import MultivariateNormal
from bayesrun.errors import Declined
from bayesrun.model.laws import Law, Problem
from bayesrun.model.networks import Column, TableLaw
from bayesrun.model.variables import RandomVariable
from bayesrun.posteriors.base import Posterior, Settings

_MOST_SUMS = 200


def in_terms_of_sums(
    xs: Sequence[Array], linear: Linear, cases: Cases, settings: Settings
) -> tuple[Posterior, list[Array]]:
    """The posterior of the case and of the sums in `xs`, and `xs` in terms of those."""
    found = RandomVariable("a sum", (range(_MOST_SUMS),))
    exprs, sums = _find_sums(xs, linear, found)
    means, covariances = linear.means(sums, cases), linear.covariances(sums, cases)
    laws, case = list[Law](), b.ZERO
    if len(cases.weights) > 1:
        variable = RandomVariable("the case", states=tuple(map(str, range(len(cases.weights)))))
        laws.append(TableLaw(Column(variable), (), cases.weights, None))
        case = b.take(variable, 0)

    def known(table: Floats, position: Expr) -> Expr:
        return b.lookup(table, case * table.shape[1] + position)

    readers: dict[Source, Callable[[Expr], Expr]] = {v: partial(known, table) for v, table in cases.values.items()}
    readers[found] = partial(known, means)
    if covariances.any():
        laws.append(law := _law_of_sums(case, means, covariances))
        readers[found] = partial(b.take, law.variables[0])
    # A method that was asked for by name promises an exact answer.
    settings, replace = settings._replace(method="quadrature" if settings.method else None), Replacement(readers)
    posterior = integrate(Update(Problem(tuple(laws))), settings)
    return posterior, [Array(replace(expr), x.dims) for expr, x in zip(exprs, xs, strict=True)]


def _find_sums(xs: Sequence[Array], linear: Linear, found: RandomVariable) -> tuple[list[Expr], Array]:
    """`xs` with an element of `found` in place of each sum, and the sums."""
    sums, places, normals = list[Array](), dict[Expr, Expr](), linear.normals

    def read(node: Expr) -> Expr:
        if node not in places:
            count = math.prod(shape_of(node.axes))
            if len(sums) + count > _MOST_SUMS:
                raise Declined("it is not linear, and involves many Normal variables")
            places[node] = len(sums) + b.flat_position([b.counter(axis) for axis in node.axes], shape_of(node.axes))
            sums.extend(Array(element(Array(node, node.axes), at)) for at in range(count))
        return b.take(found, places[node])

    def settle(node: Expr) -> Expr | None:
        if normals.isdisjoint(node.sources):
            return node
        if linear.is_normal(node):
            return read(node)
        if isinstance(node, Apply) and all(not normals.isdisjoint(side.sources) for side in node.children):
            gap = linear.gap(Array(node, node.axes))
            return None if gap is None else b.apply(node.operation, read(gap.expr), 0)
        return None

    exprs = [transform(x.expr, settle) for x in xs]
    if any(not normals.isdisjoint(expr.sources) for expr in exprs):
        raise Declined("it is not a function of a few linear sums")
    return exprs, stack(sums)


def _law_of_sums(case: Expr, means: Floats, covariances: Floats) -> Law:
    def in_case(table: Floats) -> Array:
        dims = tuple(map(Axis, table.shape[1:]))
        return Array(b.lookup(table, b.flat_position([case, *map(b.counter, dims)], table.shape)), dims)

    if (count := means.shape[1]) > 1:
        own, dims = RandomVariable("a sum", (range(count),)), (Axis(count),)
        normal = MultivariateNormal(mean=in_case(means), cov=in_case(covariances))
        return Law(own.name, Axis(1), Array(b.elements(own, dims), dims), normal)
    if not covariances.all():
        raise Declined("it is not linear, and is certain in some cases but not in others")
    value = Array(b.take(RandomVariable("a sum"), 0))
    return Law("a sum", Axis(1), value, Normal(mean=in_case(means[:, 0]), var=in_case(covariances[:, 0, 0])))
