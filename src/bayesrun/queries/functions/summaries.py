"""Queries whose answers are numbers: moments, quantiles, densities, modes and the evidence."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bayesrun.algebra.arrays import element
from bayesrun.algebra.build import ONE, where
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Expr
from bayesrun.algebra.operations import Floats
from bayesrun.errors import InferenceError, LimitError, ModelError, located
from bayesrun.limits import current_budget
from bayesrun.model.expressions.values import Value, from_variable, in_states, numeric, state_numbers
from bayesrun.model.expressions.written import arguments
from bayesrun.model.ranges import varies_continuously
from bayesrun.posteriors.base import Estimate, Marginal, Posterior, combine
from bayesrun.queries.question import Context, Question, Result, from_estimate, numbers_question, plain
from bayesrun.queries.rows.scorers import evidence_for_rows, means_for_rows
from bayesrun.queries.scope import QueryScope, is_random
from bayesrun.syntax import nodes as ast

Handler = Callable[[QueryScope, ast.Call], Question]


def _array(value: Value) -> Array:
    """With an element that does not exist as 0; `_masked` then takes its answer out."""
    return Array(where(value.mask, value.expr, 0), value.dims)


def _masked(estimate: Estimate, value: Value) -> Estimate:
    if value.mask is ONE or (present := value.present()).all():
        return estimate
    present = present.reshape(present.shape + (1,) * (np.ndim(estimate.value) - present.ndim))
    return estimate._replace(value=np.where(present, estimate.value, np.nan))


def _moment(compute: Callable[[Posterior, Array], Estimate]) -> Handler:
    def handler(scope: QueryScope, node: ast.Call) -> Question:
        x = scope.spread(scope.number(arguments(node, ("x",), 1, conditions=True)["x"]), node.function != "E")
        targets = [_array(x)]

        def find(context: Context) -> Estimate:
            return _masked(context.ask(targets, lambda posterior, xs: compute(posterior, xs[0])), x)

        for_rows = partial(means_for_rows, x.expr) if node.function == "E" and not x.dims else None
        return scope.finish(
            numbers_question(find, x.labels, (x.array,))._replace(for_rows=for_rows), [x.array], node.given
        )

    return handler


def _sd(posterior: Posterior, x: Array) -> Estimate:
    variance = posterior.variance(x)
    sd = np.sqrt(variance.value)
    with np.errstate(invalid="ignore", divide="ignore"):
        error = variance.mcse
        return variance._replace(value=sd, mcse=None if error is None else np.where(sd > 0, error / 2 / sd, error**0.5))


def _pairwise(correlation: bool) -> Handler:
    def handler(scope: QueryScope, node: ast.Call) -> Question:
        given = arguments(node, ("x", "y"), 1, conditions=True)
        x, y = (scope.spread(scope.number(given.get(name, given["x"]))) for name in ("x", "y"))
        shape = (*x.shape, *y.shape)
        current_budget().require(30 * math.prod(shape), "this matrix")

        def entry(posterior: Posterior, a: Expr, b: Expr) -> Estimate:
            if current_budget().expired and shape:
                raise LimitError("the time ran out while filling in the matrix", hint="raise --max-time")
            return posterior.covariance(a, b)

        def ask(posterior: Posterior, xs: Sequence[Array]) -> Estimate:
            first, second = ([element(array, at) for at in range(math.prod(array.shape))] for array in xs)
            found = combine([entry(posterior, a, b) for a in first for b in second], shape)
            if not correlation:
                return found
            spreads = [_sd(posterior, array) for array in xs]
            scale = np.multiply.outer(*(spread.value for spread in spreads))
            with np.errstate(invalid="ignore", divide="ignore"):
                value = np.clip(found.value / np.where(np.isfinite(scale), scale, np.nan), -1, 1)
                notes = ("a correlation needs two finite, positive variances",) * bool(np.isnan(value).any())
                return Estimate(
                    value, found.method, None if found.mcse is None else found.mcse / scale, found.notes + notes
                )

        arrays = (_array(x), _array(y))
        question = numbers_question(lambda context: context.ask(arrays, ask), (*x.labels, *y.labels), arrays)
        return scope.finish(question, arrays, node.given)

    return handler


def _of_marginal(
    compute: Callable[[Marginal, Floats], Estimate],
    parameter: str | None = None,
    default: float | None = None,
    extra: tuple[int, ...] = (),
) -> Handler:
    """A query about each element's own distribution. Its `parameter` may be an array; `extra` is one answer's shape."""

    def handler(scope: QueryScope, node: ast.Call) -> Question:
        x, at, states = _quantity_and_point(scope, node, parameter, default)
        shape = (*x.shape, *at.shape, *extra)

        def run(context: Context) -> Result:
            point = _checked(node.function, parameter, evaluate(context.filled(at.array), {})[0])
            marginals = context.ask(
                [_array(x)], lambda posterior, xs: [(m, compute(m, point)) for m in posterior.marginals(xs[0])]
            )
            found = [estimate for _, estimate in marginals]
            if node.function == "hdi" and any(marginal.discrete for marginal, _ in marginals):
                return _sets(found, x.shape, states)
            result = from_estimate(_masked(combine(found, shape), x), x.labels)
            if states and node.function == "mode":
                named = np.array(states, object)[result.numbers.astype(np.intp), ...]
                return result._replace(content=named.tolist(), kind="plain")
            return result

        sets = (states and node.function != "pdf") or (node.function == "hdi" and not varies_continuously(x.expr))
        question = Question(run, None if sets else shape, (x.array,), labels=(*x.labels, *at.labels))
        return scope.finish(question, [x.array, at.array], node.given)

    return handler


def _quantity_and_point(
    scope: QueryScope, node: ast.Call, parameter: str | None, default: float | None
) -> tuple[Value, Value, tuple[str, ...] | None]:
    """As numbers. If those are positions among states that are not numbers themselves, also the states."""
    parameters = ("x", parameter) if parameter else ("x",)
    given = arguments(node, parameters, len(parameters) - (default is not None), conditions=True)
    x, point = scope.spread(scope.value(given["x"])), given.get(parameter or "", ast.Number(node.span, default or 0.0))
    by_name = x.states and state_numbers(x.states) is None and node.function in ("mode", "hdi", "pdf")
    states = x.states if by_name else None
    at = scope.value(point, states or ())
    with located(given["x"].span):
        x = x.holding(x.expr) if states else numeric(x)
    with located(point.span):
        at = at.holding(in_states(at, states)) if states and parameter == "at" else numeric(at)
        if parameter == "at" and x.dims and at.dims:
            hint = f"`{node.function}` is of one element at a time: give one point, or index the variable"
            raise ModelError("there is no joint density or CDF of an array", hint=hint)
        if is_random(at):
            raise ModelError(f"`{parameter}` must be a constant", hint="for a random threshold, ask for `P(x < y)`")
        if not at.random:
            _checked(node.function, parameter, evaluate(at.array, {})[0])
    return x, at, states


def _checked(function: str, parameter: str | None, numbers: Floats) -> Floats:
    if np.isnan(numbers).any():
        raise ModelError(f"`{parameter}` is missing (NA)", hint="give a number")
    if parameter == "p" and not ((numbers >= 0) & (numbers <= 1)).all():
        raise ModelError("a quantile's probability lies between 0 and 1", hint="write 0.95 for 95%")
    if parameter == "mass" and (numbers.ndim or not 0 < numbers < 1):
        raise ModelError(f"the mass of `{function}` is one number between 0 and 1", hint="write 0.95 for 95%")
    return numbers


def _sets(found: Sequence[Estimate], shape: tuple[int, ...], labels: tuple[str, ...] | None) -> Result:
    members = np.empty(len(found), object)
    for at, estimate in enumerate(found):
        members[at] = [labels[int(value)] for value in estimate.value] if labels else plain(estimate.value)
    worst = [own._replace(value=0, mcse=None if own.mcse is None else np.max(own.mcse)) for own in found]
    whole = combine(worst, shape)
    return Result(members.reshape(shape).tolist(), whole.method, "plain", plain(whole.mcse), whole.notes)


def _mode(scope: QueryScope, node: ast.Call) -> Question:
    return _of_marginal(lambda marginal, _: marginal.mode())(scope, node) if node.arguments else _optimum(scope, node)


def _optimum(scope: QueryScope, node: ast.Call) -> Question:
    arguments(node, (), 0, conditions=True)
    model = scope.model
    parameters = [variable for variable in model.variables if variable.role == "prior"]
    if not parameters:
        raise ModelError(
            f"`{node.function}()` needs a `prior` variable", hint="for the likeliest states of nodes, ask for `mpe()`"
        )
    targets = [
        from_variable(variable).array
        if model.existing(variable) is None
        else _array(model.names.unknowns[variable.name].value)
        for variable in parameters
    ]

    def run(context: Context) -> Result:
        from bayesrun.backends.sampling.optimise import Optimiser

        if context.settings.method not in (None, "optimization"):
            raise InferenceError(f"`{context.settings.method}` cannot find an optimum", hint="leave the method out")
        if context.trace is not None:
            context.trace.chose("optimization", "the query asks for a maximum")
        fixed, (values, notes) = context.planner.solve(
            context.whole(), targets, context.settings, (Optimiser, node.function), lambda own, xs: (xs, own.maximise())
        )
        point = {variable: np.reshape(numbers, (1, -1)) for variable, numbers in values.items()}
        found: dict[str, Any] = {}
        for variable, target in zip(parameters, fixed, strict=True):
            numbers = evaluate(target, point).ravel()
            found.update({variable.element_name(at): plain(numbers[at]) for _, at in model.elements_of(variable)})
        return Result(found, "optimization", "several", notes=tuple(notes))

    return scope.finish(Question(run), (), node.given)


def marginal_likelihood(context: Context) -> Estimate:
    """Its log, for the user. The planner's is of the density as written, which is all that a ratio of two needs."""
    model, situation = context.planner.model, context.whole()
    for law in model.laws:
        bounded = law.variables if law.distribution.arbitrary_scale and law.distribution.proper else ()
        if any((own, at) not in situation.conditions.interventions for own in bounded for at in range(own.size)):
            message = f"there is no marginal likelihood, because the prior of `{law.name}` is improper"
            raise InferenceError(message, law.span, "bounds do not rescale it to total 1; use `Uniform`, say")
    found = context.planner.log_evidence(situation, context.settings, context.trace)
    note = "the evidence includes a `potential` or `factor` as written, not rescaled to total 1"
    return found._replace(notes=(*found.notes, note)) if model.potentials else found


def _log_evidence(scope: QueryScope, node: ast.Call) -> Question:
    arguments(node, (), 0, conditions=True)

    def run(context: Context) -> Result:
        found = from_estimate(marginal_likelihood(context))
        if scope.model.learned and not found.value:
            note = "the cases learned from are not evidence; add `given each` and their table to score them"
            return found._replace(notes=(*found.notes, note))
        return found

    return scope.finish(Question(run, (), (), evidence_for_rows), (), node.given)


def _equal_tails(marginal: Marginal, mass: Floats) -> Estimate:
    return marginal.quantile(np.array([1 - mass, 1 + mass]) / 2)


REBINDABLE = True
QUERIES: dict[str, Handler] = {
    "E": _moment(lambda posterior, x: posterior.expectation(x)),
    "Var": _moment(lambda posterior, x: posterior.variance(x)),
    "SD": _moment(_sd),
    "Cov": _pairwise(correlation=False),
    "Corr": _pairwise(correlation=True),
    "quantile": _of_marginal(lambda marginal, p: marginal.quantile(p), "p"),
    "interval": _of_marginal(_equal_tails, "mass", 0.95, (2,)),
    "hdi": _of_marginal(lambda marginal, mass: marginal.hdi(float(mass)), "mass", 0.95, (2,)),
    "pdf": _of_marginal(lambda marginal, at: marginal.pdf(at), "at"),
    "cdf": _of_marginal(lambda marginal, at: marginal.cdf(at), "at"),
    "mode": _mode,
    "mle": _optimum,
    "log_evidence": _log_evidence,
}
