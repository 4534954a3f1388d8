"""`filter(X)`: what was known about each step of a chain at the time."""

from __future__ import annotations

import numpy as np

from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Constant, Take
from bayesrun.errors import Declined, LimitError, ModelError
from bayesrun.model.expressions.written import arguments
from bayesrun.model.variables import RandomVariable
from bayesrun.planner.filtering import Filter, Timing
from bayesrun.queries.functions.posterior import each_of, posterior_of
from bayesrun.queries.quantities import Quantity, names_of
from bayesrun.queries.question import Context, Question, Result, joined
from bayesrun.queries.scope import QueryScope
from bayesrun.syntax import nodes as ast


def _filter(scope: QueryScope, node: ast.Call) -> Question:
    target = arguments(node, ("x",), 1, conditions=True)["x"]
    value = scope.value(target)
    read = value.expr
    variable = read.source if isinstance(read, Take) and isinstance(read.position, Constant) else None
    if not isinstance(variable, RandomVariable) or not variable.domain or variable not in scope.model.variables:
        hint = "name a node that is indexed by time, as in `filter(X)` or `filter(X[5])`"
        raise ModelError(f"`{target.span.text}` is not a chain, or part of one", target.span, hint)
    if variable.role == "missing":
        hint = "filter the hidden state that it depends on, or ask for its `posterior`"
        raise ModelError(f"`{target.span.text}` is a gap in the data, and not a chain", target.span, hint)
    positions = evaluate(Array(read.children[0], value.dims), {}).astype(np.intp).ravel()
    whole = posterior_of([(target, value)])

    def run(context: Context) -> Result:
        planner = Filter(context.planner, context.whole(), variable)
        try:
            result = whole.run(context._replace(planner=planner))
        except Declined:
            result = time_by_time(context, planner.timing)
        return result if result.kind != "several" else result._replace(detail=None)

    def time_by_time(context: Context, chain: Timing) -> Result:
        def at(time: int) -> Context:
            planner, situation = chain.until(time)
            return context._replace(planner=planner, situation=situation, fill=None)

        times, budget = chain.times[positions], context.settings.budget
        if not value.dims:
            return whole.run(at(times[0]))
        names, present, results = names_of(target, value), value.present().ravel() == 1, []
        for done, time in enumerate(moments := np.unique(times[present]).tolist()):
            if budget.expired:
                raise LimitError("the time limit was reached while filtering", hint="filter fewer steps at once")
            results.append(each_of(at(time), Quantity.of(names, value, np.flatnonzero(present & (times == time)))))
            budget.report("Filtering", done + 1, len(moments))
        found = joined(results)
        return found._replace(content={name: found.value[name] for name in names if name in found.value})

    return scope.finish(Question(run, None, whole.targets), [value.array], node.given)


REBINDABLE = True
QUERIES = {"filter": _filter}
