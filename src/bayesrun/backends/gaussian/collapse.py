"""Integrate hidden Normal variables out of a problem, given its other unknowns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Set
from typing import NamedTuple

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.evaluate import Values, evaluate
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Positions, Source, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import Replacement
from bayesrun.backends.gaussian.equations import Equation, equation_of
from bayesrun.backends.gaussian.likelihood import Likelihood
from bayesrun.backends.gaussian.pooling import pooled_system
from bayesrun.backends.gaussian.system import System
from bayesrun.distributions.base import INFINITY, NEVER, Distribution, Support
from bayesrun.errors import Declined, listing
from bayesrun.limits import Budget
from bayesrun.model.laws import Law, Potential, Problem
from bayesrun.model.variables import RandomVariable

_MOST_CLASSES = 64


class Collapsed(NamedTuple):
    """`problem` no longer has the hidden variables, and `law` gives them back."""

    problem: Problem
    law: Law

    @property
    def likelihood(self) -> Likelihood:
        assert isinstance(self.law.distribution, Smoothed)
        return self.law.distribution.likelihood


def collapse(problem: Problem, budget: Budget, keep: Set[Source] = frozenset()) -> Collapsed:
    equations = _block(problem, keep)
    own = {equation.law for equation in equations}
    labels = {p for law in own for p in law.parents if isinstance(p, RandomVariable) and p.finite and p.size > 1}
    if len(labels) > 1:
        raise Declined("several discrete arrays switch the Normal variables")
    system, potentials = (System(equations, budget, apart=True), []) if labels else pooled_system(equations, budget)
    whole, plate = Likelihood(system), Axis(system.parts)
    if labels:
        potentials += _by_class(system, labels.pop())
    else:
        potentials.append(Potential(plate, whole.of_parts(b.counter(plate)), equations[0].law.span))
    laws = tuple(law for law in problem.laws if law not in own)
    return Collapsed(Problem(laws, (*problem.potentials, *potentials), problem.conditions), _conditional(whole))


def _block(problem: Problem, keep: Set[Source]) -> list[Equation]:
    """The equations of as many Normal variables as can be found that only such equations read."""
    hidden: set[Source] = {variable for variable in problem.variables if not variable.finite and variable not in keep}
    for expr in (*problem.conditions, *(potential.term for potential in problem.potentials)):
        hidden -= expr.sources
    while hidden:
        equations, before = [], len(hidden)
        for law in problem.laws:
            if not law.plate.size or not (involved := hidden.intersection((*law.variables, *law.parents))):
                continue
            if not law.distribution.normal or law.summary or not hidden.issuperset(law.variables):
                hidden -= involved
                continue
            try:
                equations.append(equation_of(law, hidden))
            except Declined:
                # In a product, the smaller variable is more likely the parameter.
                hidden.remove(min(hidden & law.parents, key=lambda v: (v.size, repr(v))))
        if len(hidden) == before:
            return equations
    raise Declined("no hidden variable is linear and Normal given the others")


def _by_class(system: System, label: RandomVariable) -> Iterator[Potential]:
    """As in a mixture, each independent part of the system depends on one element of `label`. Try each class on all."""
    rows = [_labels_read(equation.law, label) for equation in system.equations]
    read, parts = np.concatenate(rows), system.parts_of_rows()
    elements = np.full(system.parts, -1)
    elements[parts[read >= 0]] = read[read >= 0]
    if (elements[parts] != read)[read >= 0].any() or len(label.outcomes) > _MOST_CLASSES:
        raise Declined(f"integrating out the Normal variables would tie the elements of `{label.name}` together")
    for value in label.lowest + np.arange(len(label.outcomes), dtype=float):
        fix = Replacement({label: lambda _, value=value: b.lift(value)})
        equations = [equation_of(each.law.map(fix), set(system.variables)) for each in system.equations]
        one = Likelihood(System(equations, system.budget, apart=True))
        owners = np.empty(one.system.parts, np.intp)
        owners[one.system.parts_of_rows()] = elements[parts]
        if len(switched := np.flatnonzero(owners >= 0)):
            plate = Axis(len(switched))
            chosen = b.equal(b.take(label, Constant(owners[switched], (plate,))), value)
            yield Potential(plate, b.where(chosen, one.of_parts(Constant(switched, (plate,))), 0))
        if value == label.lowest and len(others := np.flatnonzero(owners < 0)):
            yield Potential(plate := Axis(len(others)), one.of_parts(Constant(others, (plate,))))


def _labels_read(law: Law, label: RandomVariable) -> Positions:
    """The one element of `label` that each row reads, or -1."""
    found, several = (
        np.full(law.plate.size, -1),
        Declined(f"`{law.name}` depends on several elements of `{label.name}`"),
    )
    for source, rows, positions in law.reads():
        if label in source.sources:
            if source is not label or positions is None or (rows is None and np.ptp(positions)):
                raise several
            at, read = (slice(None), positions[0]) if rows is None else (rows, positions)
            before, found[at] = found[at].copy(), read
            if ((found[at] != read) | ((before >= 0) & (before != read))).any():
                raise several
    return found


def _conditional(likelihood: Likelihood) -> Law:
    system = likelihood.system
    own = [
        (law.variable, law.positions[law.positions >= 0]) for law in (e.law for e in system.equations) if law.variable
    ]
    sizes = [len(positions) for _, positions in own]
    axis, which = Axis(sum(sizes)), np.repeat([system.variables.index(variable) for variable, _ in own], sizes)
    positions = np.concatenate([positions for _, positions in own])
    options = [b.take(v, Constant(positions * (which == n), (axis,))) for n, v in enumerate(system.variables)]
    places = np.concatenate([system.places(variable, positions) for variable, positions in own])
    value = Array(b.select(Constant(which, (axis,)), options), (axis,))
    name = listing([variable.name for variable in system.variables], most=3)
    return Law(name, Axis(1), value, Smoothed(likelihood, likelihood.argument, places), system.equations[0].law.span)


class Smoothed(Distribution):
    """The hidden variables given the evidence and the parameters. It can only be drawn from."""

    name = "Smoothed"

    def __init__(self, likelihood: Likelihood, argument: Array, places: Positions) -> None:
        self.likelihood, self._argument, self._places = likelihood, argument, places
        self.shape = (len(places),)

    @property
    def support(self) -> Support:
        return Support("real", NEVER, INFINITY)

    def expressions(self) -> tuple[Expr, ...]:
        return (self._argument.expr,)

    def map(self, rewrite: Callable[[Expr], Expr]) -> Distribution:
        return Smoothed(self.likelihood, Array(rewrite(self._argument.expr), self._argument.dims), self._places)

    def log_density(self, value: Array) -> Expr:
        raise Declined("the hidden states have too many dimensions to integrate over")

    def draw(self, rng: np.random.Generator, values: Values, batch: int, plate: Axis) -> Floats:
        needed = {v: values[v] for v in self._argument.expr.sources if isinstance(v, Variable)}
        arguments = evaluate(self._argument, needed)
        solutions = (self.likelihood.solution(argument[None], batch) for argument in arguments)
        draws = [solution.draw(batch // len(arguments), rng)[:, self._places] for solution in solutions]
        return np.concatenate(draws)[:, None]
