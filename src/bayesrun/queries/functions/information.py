"""`mutual_information`, and the ranking of candidates for what to find out next."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from bayesrun.algebra.arrays import element
from bayesrun.errors import ModelError, located
from bayesrun.model.expressions.values import Value, as_text
from bayesrun.model.expressions.written import arguments
from bayesrun.model.ranges import range_of
from bayesrun.posteriors.base import Estimate, combine
from bayesrun.queries.quantities import names_of
from bayesrun.queries.question import Context, Question, Result, from_estimate, plain
from bayesrun.queries.scope import QueryScope, is_random
from bayesrun.syntax import nodes as ast


def candidates(scope: QueryScope, node: ast.Expression, discrete: bool = True) -> tuple[dict[str, Value], bool]:
    """Quantities by name, and whether they were given as a list or an array."""
    found, listed = {}, isinstance(node, ast.List)
    for item in node.items if isinstance(node, ast.List) else (node,):
        with located(item.span):
            value = scope.value(item)
            value = as_text(value) if discrete or range_of(value.expr).finite else value
            if not is_random(value):
                raise ModelError(f"`{item.span.text}` is already known", hint="name a random variable")
        listed |= bool(value.dims)
        names = names_of(item, value)
        for at in np.flatnonzero(value.present()).tolist():
            found[names[at]] = Value(element(value.array, at), states=value.states)
    if not found:
        raise ModelError("there is nothing in this list", node.span, "name at least one variable")
    return found, listed


def ranked(scores: Mapping[str, Estimate], listed: bool) -> Result:
    """One number, or for a list an object with the largest first."""
    if not listed:
        return from_estimate(next(iter(scores.values())))
    names = sorted(scores, key=lambda name: -scores[name].value)
    whole = combine([scores[name] for name in names])
    errors = None if whole.mcse is None else dict(zip(names, plain(whole.mcse), strict=True))
    return Result(dict(zip(names, plain(whole.value), strict=True)), whole.method, "several", errors, whole.notes)


def _mutual_information(scope: QueryScope, node: ast.Call) -> Question:
    given = arguments(node, ("x", "y"), 2, conditions=True)
    (targets, targets_listed), (tests, listed) = (candidates(scope, given[name]) for name in ("x", "y"))
    if targets_listed:
        if listed:
            raise ModelError("only one side can be a list", node.span, "write `mutual_information(Disease, [A, B])`")
        targets, tests, listed = tests, targets, True
    (target,) = targets.values()

    def shared_with(context: Context, test: Value) -> Estimate:
        sizes = [len(own.states or ()) for own in (target, test)]
        return _bits(context.ask([target.array, test.array], lambda own, xs: own.table([x.expr for x in xs], sizes)))

    def run(context: Context) -> Result:
        return ranked({name: shared_with(context, test) for name, test in tests.items()}, listed)

    arrays = [own.array for own in (target, *tests.values())]
    return scope.finish(Question(run, None if listed else (), (target.array,)), arrays, node.given)


def _bits(table: Estimate) -> Estimate:
    joint = table.value
    with np.errstate(divide="ignore", invalid="ignore"):
        pointwise = np.where(joint > 0, np.log2(joint / joint.sum(axis=0) / joint.sum(axis=1, keepdims=True)), 0)
    bits = float((joint * pointwise).sum())
    if table.mcse is None:
        return table._replace(value=bits if bits > 1e-15 else 0.0)
    # The second-order term is all the error that there is near independence.
    curvature = table.mcse**2 / np.where(joint > 0, joint, np.inf)
    return table._replace(value=max(bits, 0.0), mcse=float((np.abs(pointwise) * table.mcse + curvature).sum()))


QUERIES = {"mutual_information": _mutual_information}
