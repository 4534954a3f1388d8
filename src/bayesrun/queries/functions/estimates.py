"""`estimate(Family, y)`: the method of moments, maximum likelihood and unbiased estimators. No prior comes into it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from bayesrun.algebra.arrays import constant
from bayesrun.algebra.arrays import known as known_numbers
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Axis, Constant
from bayesrun.distributions import estimators
from bayesrun.distributions.estimators import Parameters, Sample
from bayesrun.distributions.family import Family, Univariate
from bayesrun.distributions.improper import Flat
from bayesrun.distributions.registry import FAMILIES
from bayesrun.errors import DataError, InferenceError, ModelError, did_you_mean, listing, located
from bayesrun.model.expressions.values import Value, from_variable, numeric
from bayesrun.model.expressions.written import arguments
from bayesrun.model.laws import Law, Problem, Summary
from bayesrun.model.statements.unknowns import widen
from bayesrun.model.variables import RandomVariable
from bayesrun.posteriors.base import Settings
from bayesrun.queries.question import Context, Question, Result, plain
from bayesrun.queries.scope import QueryScope
from bayesrun.syntax import nodes as ast

_OF_VECTORS = ("Multinomial", "Dirichlet", "MultivariateNormal")
_UNSUITED = ("Flat", "Jeffreys", "NoisyOr", "OrderedLogistic")


class _Fit:
    """A family, some of whose parameters are `known`, and the data to estimate the `free` ones from."""

    def __init__(self, family: type[Family], known: Parameters, sample: Sample, summary: Summary | None) -> None:
        self.family, self.known, self.sample, self.summary = family, known, sample, summary
        spellings = [names for names in family.signature.spellings if set(known) <= set(names)]
        if not spellings:
            raise ModelError(f"`{family.name}` cannot take {listing(known)} together", hint="leave one out")
        self.free = [name for name in spellings[0] if name not in known]
        if not self.free:
            raise ModelError("there is no parameter left to estimate", hint="leave out those that are not known")
        if "n" in self.free:
            hint = f"give it: `estimate({family.name}(n = 10), y)`"
            raise ModelError("the number of trials `n` must be known", hint=hint)
        self.plate = Axis(1 if summary else sample.size)

    def law(self, free: dict[str, Array]) -> Law:
        given = {}
        for name, value in self.known.items():
            by_row = np.ndim(value) > self.family.signature.parameters[name].ndim
            given[name] = Array(Constant(value, (self.plate,))) if by_row else constant(value)
        rows = np.array([self.sample.mean]) if self.summary else self.sample.rows
        dims = tuple(map(Axis, rows.shape[1:]))
        value = Array(Constant(rows, (self.plate, *dims)), dims)
        return Law("the data", self.plate, value, self.family(**given, **free), summary=self.summary)

    def inside(self) -> Parameters:
        """Some values that the free parameters may take."""
        found = {}
        for name in self.free:
            own = self.family.signature.parameters[name]
            value = {"lower": np.min(self.sample.rows) - 1, "upper": np.max(self.sample.rows) + 1}.get(name, 0.5)
            size = np.shape(self.sample.mean) or (max(int(np.nanmax([*np.ravel(self.sample.rows), 1])), 1),)[: own.ndim]
            found[name] = (
                np.eye(*size) if own.ndim == 2 else np.full(size[: own.ndim], 1e-300 if name == "scale" else value)
            )
        return found

    def check(self) -> None:
        law = self.law({name: constant(value) for name, value in self.inside().items()})
        outside = known_numbers(Array(law.distribution.outside(law.value, provably=True), (self.plate,)))
        if outside is not None and outside.any() and not self.summary:
            shown = self.sample.rows[int(outside.argmax())].tolist()
            raise DataError(f"{self.family.name} cannot give the value {shown}", hint="choose a family that allows it")

    def by_formula(self, formula: Callable[[str, Sample, Parameters], Parameters | None]) -> Parameters | None:
        with np.errstate(all="ignore"):
            return formula(self.family.name, self.sample, self.known)

    def by_search(self, settings: Settings) -> Parameters:
        from bayesrun.backends.sampling.optimise import Optimiser

        laws, free = [], {}
        for name in self.free:
            own = self.family.signature.parameters[name]
            if own.ndim == 2:
                raise InferenceError(f"there is no formula for `{name}` here", hint="give `cov`, or nothing")
            shape = np.shape(self.sample.mean)[: own.ndim]
            variable = RandomVariable(name, tuple(range(1, size + 1) for size in shape), role="prior")
            prior, free[name] = (
                Flat(lower=Constant(own.lower), upper=Constant(own.upper)),
                from_variable(variable).array,
            )
            widen(variable, prior)
            laws.append(Law(name, (*free[name].dims, Axis(1))[0], Array(free[name].expr), prior))
        found, _ = Optimiser(Problem((*laws, self.law(free))), settings, "mle").maximise()
        return {variable.name: values.reshape(free[variable.name].shape) for variable, values in found.items()}

    def by_matching(self, start: Parameters) -> Parameters | None:
        """Solve for the mean and then the variance, passing over a mean that the free parameters do not affect."""
        from scipy.optimize import root

        ranges = [self.family.signature.parameters[name] for name in self.free]
        positive = np.array([own.lower == 0 for own in ranges])

        def at(point: Any) -> Parameters:
            return dict(zip(self.free, np.where(positive, np.exp(point), point), strict=True))

        def misfit(point: Any, first: int = 0) -> Any:
            moments = self.law({name: constant(value) for name, value in at(point).items()}).distribution.moments()
            numbers = [known_numbers(Array(moment, (self.plate,))) for moment in moments or ()]
            mean, variance = [math.nan if own is None else own.mean() for own in numbers] or [math.nan] * 2
            scale = np.sqrt(self.sample.variance + self.sample.mean**2)
            second = self.sample.variance + (self.sample.mean - mean) ** 2
            return np.array([(mean - self.sample.mean) / scale, np.log(variance / second)])[first : first + len(point)]

        if any(own.ndim for own in ranges):
            return None
        with np.errstate(all="ignore"):
            near = np.array([float(start.get(name, 0.5)) for name in self.free])
            for point in (np.where(positive, np.log(own), near) for own in (near, 3 * near + 3)):
                first = int(len(point) == 1 and misfit(point)[0] == misfit(point + 0.1)[0])
                found = root(misfit, point, (first,), tol=1e-13)
                if np.abs(found.fun).max() < 1e-9:
                    return at(found.x)
        return None

    def shown(self, found: Parameters | None) -> dict[str, Any] | None:
        """None unless every estimate is a value that its parameter may take, or the limit of one."""
        if found is None:
            return None
        signature = self.family.signature
        for name, value in found.items():
            own = signature.parameters[name]
            if not (own.allows(np.asarray(value)) | (own.role == "rate" and value == 0)).all():
                return None
        whole = {**{name: value for name, value in self.known.items() if name != "n" or not np.ndim(value)}, **found}
        return {name: plain(whole[name]) for name in signature.parameters if name in whole}

    def run(self, context: Context) -> Result:
        if context.trace is not None:
            context.trace.chose("optimization", "the query asks for estimates")
        best, notes = self.by_formula(estimators.by_likelihood), []
        if best is None:
            try:
                best = self.by_search(context.settings)
            except (InferenceError, ModelError) as error:
                notes.append(f"there is no maximum likelihood estimate: {error.message}")
        matched = self.by_formula(estimators.by_moments) or self.by_matching(best or {})
        found = {"moments": matched, "mle": best, "unbiased": self.by_formula(estimators.unbiased)}
        value = {name: self.shown(own) for name, own in found.items()}
        if failed := [name for name in found if found[name] is not None and value[name] is None]:
            cause = "a summary does not give" if self.summary else "no valid parameters come from these data by"
            notes.append(f"{cause} {listing(map('`{}`'.format, failed), 'or')}")
        return Result(value, "optimization", "estimates", notes=tuple(notes))


def _family(scope: QueryScope, node: ast.Expression) -> tuple[type[Family], Parameters]:
    call = node if isinstance(node, ast.Call) else ast.Call(node.span, node.span.text, ())
    family = FAMILIES.get(call.function)
    if family is None:
        hint = did_you_mean(call.function, FAMILIES) or "write `estimate(Gamma, y)` or `estimate(Gamma(shape = 2), y)`"
        raise ModelError(f"there is no distribution `{call.function}`", node.span, hint)
    if family.name in _UNSUITED or not (issubclass(family, Univariate) or family.name in (*_OF_VECTORS, "Categorical")):
        hint = "give its parameters priors, and ask for `mle()`"
        raise ModelError(f"there are no estimators for `{family.name}`", node.span, hint)
    signature, known = family.signature, {}
    if len(call.arguments) > len(signature.positional):
        raise ModelError("name the parameters that are known", node.span, "as in `Gamma(shape = 2)`")
    names = [*signature.positional[: len(call.arguments)], *(named.name for named in call.named)]
    for name, own in zip(names, [*call.arguments, *(named.value for named in call.named)], strict=True):
        if name not in signature.parameters or name in known:
            hint = f"give each of {listing(signature.parameters, 'or')} once at most"
            raise ModelError(f"`{family.name}` cannot take `{name}` here", own.span, hint)
        value, parameter = scope.number(own), signature.parameters[name]
        if (numbers := value.known()) is None:
            raise ModelError(f"`{name}` must be a constant", own.span, "leave it out to estimate it")
        with located(own.span):
            parameter.checked(family.name, Array(value.expr) if name == "n" and numbers.ndim == 1 else value.array)
        known[name] = numbers
    return family, known


def _recorded(data: Value) -> np.ndarray | None:
    """With NA for the gaps, which a likelihood makes into unknowns."""
    gaps = [own for own in data.expr.sources if isinstance(own, RandomVariable) and own.role == "missing"]
    if len(gaps) < len(data.expr.sources):
        return None
    numbers = evaluate(data.array, {gap: np.full((1, gap.size), math.nan) for gap in gaps})[0]
    return np.where(data.present(), numbers, math.nan)


def _summarised(summary: Summary, family: type[Family], known: Parameters) -> Sample:
    if family.name in (*_OF_VECTORS, "Categorical") or np.ndim(known.get("n", 0)):
        raise ModelError("a summary is not enough for this family", hint="give the rows themselves")
    variance = np.float64(math.nan if summary.squares is None else summary.squares / summary.rows)
    return Sample(summary.rows, np.float64(summary.mean), variance, np.float64(math.nan))


def _of_rows(rows: np.ndarray | None, family: type[Family], known: Parameters) -> tuple[Sample, Parameters]:
    """Without the rows that have gaps; and what is known, with the numbers of trials of the rest."""
    if rows is None or rows.ndim != 1 + (family.name in _OF_VECTORS):
        shape = "a matrix, with a row for each observation" if family.name in _OF_VECTORS else "a list of numbers"
        raise ModelError(f"`estimate` needs data here: {shape}", hint="for a random variable, use `posterior`")
    kept = ~np.isnan(rows).any(axis=tuple(range(1, rows.ndim)))
    if not kept.any() or np.isinf(rows).any():
        raise DataError("there are no values to estimate from, or one is infinite", hint="check the data")
    if np.ndim(known.get("n", 0)):
        if known["n"].shape != kept.shape:
            raise ModelError("`n` and the data differ in length", hint="give one `n`, or one for each row")
        known = {**known, "n": known["n"][kept]}
    elif family.name == "Multinomial" and "n" not in known:
        totals = rows[kept].sum(axis=1)
        known = {**known, "n": totals if np.ptp(totals) else totals[0]}
    return Sample.of(rows[kept]), known


def _estimate(scope: QueryScope, node: ast.Call) -> Question:
    given = arguments(node, ("family", "y"), 2)
    family, known = _family(scope, given["family"])
    data, labels = scope.lower(given["y"]), None
    with located(given["y"].span):
        if isinstance(data, Summary):
            sample = _summarised(data, family, known)
        else:
            value = scope.value(given["y"])
            labels = value.states if family.name == "Categorical" else None
            rows = _recorded(value.holding(value.expr + 1) if labels else numeric(value))
            sample, known = _of_rows(rows, family, known)
    fit = _Fit(family, known, sample, data if isinstance(data, Summary) else None)
    with located(given["y"].span):
        fit.check()
    return Question(fit.run if labels is None else lambda context: _labelled(fit.run(context), labels))


def _labelled(result: Result, labels: Sequence[str]) -> Result:
    shares = {name: {"p": dict(zip_longest(labels, own["p"], fillvalue=0.0))} for name, own in result.value.items()}
    return result._replace(content=shares)


QUERIES = {"estimate": _estimate}
