"""Conjugate updates of a variable whose elements are independent given everything else."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.arrays import at
from bayesrun.algebra.build import ZERO, total
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Positions, Take
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.algebra.terms import add_up, release
from bayesrun.backends.conjugate.elementwise.kernels import DIRICHLET, PARETO, Kernel, recognise
from bayesrun.backends.conjugate.elementwise.statistics import Part, Reading, coefficients, narrow, read
from bayesrun.backends.conjugate.factors import Absorption, Factor, Setting, priors_of
from bayesrun.backends.conjugate.rows import gather, numbers, over
from bayesrun.backends.conjugate.working import derivation
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.continuous import Normal
from bayesrun.distributions.family import Family
from bayesrun.distributions.improper import Unnormalised
from bayesrun.distributions.truncation import truncate
from bayesrun.errors import Declined
from bayesrun.model.laws import Law, Potential
from bayesrun.model.variables import RandomVariable


class _Elements(NamedTuple):
    """The positions of a variable that its priors define, and the bounds of every position along `axis`."""

    axis: Axis
    defined: Positions
    lower: Floats
    upper: Floats


class _Solution(NamedTuple):
    """A family with its arguments along the elements, and what is left of the factors given the posterior laws."""

    make: Callable[..., Distribution]
    arguments: dict[str, Expr]
    leftover: Callable[[Sequence[Law]], list[Factor]]
    working: Callable[[], list[tuple[str, str]]]


def absorb_elementwise(
    variable: RandomVariable, factors: Sequence[Factor], setting: Setting, conditional: bool
) -> Absorption:
    """`factors` are all that read the variable. Only if `conditional` may the result depend on other unknowns."""
    priors = priors_of([variable], factors)
    elements = _elements(variable, priors, factors)
    readings = [read(factor, variable, setting) for factor in factors]
    parts = [part for reading in readings for part in reading.parts]
    if not conditional:
        for reading in readings:
            if any(expr.sources for part in reading.parts for expr in (part.coefficient, *part.line)):
                raise Declined(f"{reading.factor.title} ties `{variable}` to other unknowns")
    if any(factor.may_misuse(variable) for factor in factors):
        raise Declined(f"`{variable}` can take an argument out of its range")
    statistics = {part.statistic for part in parts}
    if 2.0 in statistics and statistics <= {1.0, 2.0}:
        solution = _complete_square(readings, priors, elements, setting)
    elif all(part.plain for part in parts):
        solution = _exponential_family(readings, priors, elements, setting)
    else:
        raise Declined(f"no family has the form that the density takes in `{variable}`")
    laws = [_posterior(prior.law, solution, elements) for prior in priors if prior.law]
    return Absorption(
        laws, lambda: solution.leftover(laws), lambda: derivation.section([variable], factors, solution.working(), laws)
    )


def _elements(variable: RandomVariable, priors: Sequence[Factor], factors: Sequence[Factor]) -> _Elements:
    lower, upper = np.full(variable.size, -math.inf), np.full(variable.size, math.inf)
    laws = [prior.law for prior in priors if prior.law]
    for prior, law in zip(priors, laws, strict=True):
        support, dims = law.distribution.support, (law.plate, *law.value.dims)
        simple = support.kind == "simplex" or (support.kind == "real" and not law.value.dims)
        if not simple or support.kind != laws[0].distribution.support.kind or not isinstance(law.value.expr, Take):
            raise Declined(f"{prior.title} has no conjugate update")
        if prior.bounded_by:
            raise Declined(f"the bounds of {prior.title} are unknown")
        lower[law.positions], upper[law.positions] = numbers(support.lower, dims), numbers(support.upper, dims)
    for factor in factors:
        narrow(factor, variable, lower, upper)
    defined = np.concatenate([law.positions.ravel() for law in laws])
    if not np.all(lower[defined] < upper[defined]):
        raise Declined(f"the data leave no room for `{variable}`")
    return _Elements(Axis(variable.size), defined, lower, upper)


def _parts(readings: Sequence[Reading], factors: Sequence[Factor], among: bool) -> list[Part]:
    return [part for reading in readings if (reading.factor in factors) == among for part in reading.parts]


def _exponential_family(
    readings: Sequence[Reading], priors: Sequence[Factor], elements: _Elements, setting: Setting
) -> _Solution:
    before, data = (coefficients(_parts(readings, priors, among), elements.axis) for among in (True, False))
    after = {*before, *data}
    assert priors[0].law is not None
    if priors[0].law.value.dims:
        kernel = DIRICHLET if after <= {"log"} else None
    else:
        kernel = recognise(after, elements.lower[elements.defined], elements.upper[elements.defined])
    if kernel is None:
        raise Declined(f"no family has the form that the density takes in `{priors[0].defines[0]}`")
    changes = {}
    for name, statistic, base, divisor, _ in kernel.hyperparameters:
        start = _as_given(priors, kernel, name, elements.axis, (base + before.get(statistic, ZERO)) / divisor)
        changes[name] = start, data.get(statistic, ZERO) / divisor
    arguments = {name: start + gain for name, (start, gain) in changes.items()}
    _check(kernel, arguments, elements, readings, priors, setting)
    if kernel is PARETO:
        arguments["scale"] = over(elements.lower, elements.axis)
    shown = derivation.Shown(priors[0].defines[0], elements.axis, elements.defined)

    def leftover(laws: Sequence[Law]) -> list[Factor]:
        whole = np.all(((elements.lower == 0) & (elements.upper == kernel.upper))[elements.defined])
        normalised = all(prior.law and not isinstance(prior.law.distribution, Unnormalised) for prior in priors)
        if kernel.log_ratio is None or not (whole and normalised):
            if any(start.sources for start, _ in changes.values()):
                raise Declined(f"the integral over `{shown.variable}` would lose its accuracy")
            return _rests(readings) + _normalisers(laws, priors, setting)
        ratios = []
        for prior, law in zip(priors, laws, strict=True):
            own = ([_at(part, law, elements) for part in change] for change in changes.values())
            ratios.append(prior.remnant(Potential(law.plate, kernel.log_ratio(law.value.dims, *own))))
        return _rests([reading for reading in readings if reading.factor not in priors]) + ratios

    return _Solution(kernel.make, arguments, leftover, lambda: derivation.natural_update(shown, kernel, data, changes))


def _as_given(priors: Sequence[Factor], kernel: Kernel, name: str, element: Axis, derived: Expr) -> Expr:
    """A prior's own argument where it has one, since a tiny `a` does not survive in the exponent `a - 1`."""
    law = priors[0].law
    if len(priors) > 1 or law is None or type(law.distribution) is not kernel.make:
        return derived
    assert isinstance(law.distribution, Family) and isinstance(law.value.expr, Take)
    argument = at(law.distribution.array(name), *law.value.dims)
    return gather(argument, law.value.expr.position, (law.plate, *law.value.dims), element)


def _check(
    kernel: Kernel,
    arguments: dict[str, Expr],
    elements: _Elements,
    readings: Sequence[Reading],
    priors: Sequence[Factor],
    setting: Setting,
) -> None:
    """Refuse hyperparameters outside the family, which at an end that no bound cuts off mean infinite mass."""
    lower, upper = elements.lower[elements.defined], elements.upper[elements.defined]
    surely_proper = all(reading.factor.origin.law and reading.factor.origin.proper for reading in readings)
    outside = kernel is PARETO and bool(np.any(lower == 0))
    for hyperparameter in kernel.hyperparameters:
        expr = arguments[hyperparameter.name]
        if expr.sources and all(prior.proper for prior in priors):
            continue
        values = setting.probe(expr, (elements.axis,))[elements.defined]
        outside |= not np.all((values > 0) & (values < math.inf))
        reached = (lower == hyperparameter.end) | (upper == hyperparameter.end)
        # With no rate the power of x decides, and it may be enough.
        rateless = isinstance(hyperparameter.statistic, float)
        diverges = reached & (values < 0 if rateless else values <= 0)
        if rateless and not arguments["shape"].sources:
            diverges |= reached & (values == 0) & (numbers(arguments["shape"], (elements.axis,))[elements.defined] >= 0)
        if kernel is PARETO:
            diverges |= (lower == 0) & (values >= 0)
        if np.any(diverges) and not expr.sources and not surely_proper:
            where = priors[0].defines[0].element_name(int(elements.defined[np.argmax(diverges)]))
            raise setting.improper(priors, f"the data are too few or too alike to leave `{where}` a finite mass")
    if outside:
        raise Declined(f"the posterior of `{priors[0].defines[0]}` lies outside the conjugate family")


def _complete_square(
    readings: Sequence[Reading], priors: Sequence[Factor], elements: _Elements, setting: Setting
) -> _Solution:
    axis = elements.axis

    def sums(parts: Sequence[Part]) -> tuple[Expr, Expr]:
        """The precision, and the precision times the mean."""
        precision, information = [], []
        for statistic, coefficient, (offset, slope, position), axes in parts:
            if statistic == 2:
                precision.append(gather(-2 * coefficient * slope**2, position, axes, axis))
                coefficient = 2 * coefficient * slope * offset
            information.append(gather(coefficient, position, axes, axis))
        return add_up(precision), add_up(information)

    before, data = (sums(_parts(readings, priors, among)) for among in (True, False))
    # A row that does not use the variable may still read, with a slope of 0, an element that nothing defines.
    undefined = ~np.isin(np.arange(axis.size), elements.defined)
    precision = before[0] + data[0] + (over(undefined, axis) if undefined.any() else ZERO)
    mean = (before[1] + data[1]) / precision
    if not precision.sources or not all(prior.proper for prior in priors):
        values = setting.probe(precision, (axis,))[elements.defined]
        if not np.all((values > 0) & (values < math.inf)):
            raise Declined(f"some of `{priors[0].defines[0]}` has no Normal posterior")

    def at_the_mean(part: Part) -> Potential:
        line = part.line.offset + part.line.slope * substitute(mean, {axis: release(part.line.position)})
        assert isinstance(part.statistic, float)
        return Potential(part.axes[0], total(part.coefficient * line**part.statistic, *part.axes[1:]))

    def leftover(laws: Sequence[Law]) -> list[Factor]:
        squares = [reading.factor.remnant(at_the_mean(part)) for reading in readings for part in reading.parts]
        return _rests(readings) + squares + _normalisers(laws, priors, setting)

    shown = derivation.Shown(priors[0].defines[0], axis, elements.defined)
    return _Solution(
        Normal,
        {"mean": mean, "var": 1 / precision},
        leftover,
        lambda: derivation.precision_update(shown, before, data),
    )


def _posterior(prior: Law, solution: _Solution, elements: _Elements) -> Law:
    dims = prior.value.dims
    distribution = solution.make(
        **{name: Array(_at(value, prior, elements), dims) for name, value in solution.arguments.items()}
    )
    if not dims:
        bounds = (_plainest(ends[prior.positions], prior.plate) for ends in (elements.lower, elements.upper))
        distribution = truncate(distribution, *bounds)
    return Law(prior.name, prior.plate, prior.value, distribution, prior.span)


def _at(values: Expr, law: Law, elements: _Elements) -> Expr:
    return substitute(values, {elements.axis: over(law.positions, law.plate, *law.value.dims)})


def _plainest(values: Floats, plate: Axis) -> Constant:
    return Constant(values[0]) if np.all(values == values[0]) else over(values, plate)


def _rests(readings: Sequence[Reading]) -> list[Factor]:
    return [reading.factor.remnant(Potential(reading.factor.plate, reading.rest)) for reading in readings]


def _normalisers(laws: Sequence[Law], priors: Sequence[Factor], setting: Setting) -> list[Factor]:
    """What each kernel integrates to: the inverse of the part of its law's density that is free of the variable."""
    integrals = []
    for prior, law in zip(priors, laws, strict=True):
        free = (term.coefficient for term in Factor(law).terms(law.variables, setting.positive) if not term.powers)
        integrals.append(prior.remnant(Potential(law.plate, -add_up(free))))
    return integrals
