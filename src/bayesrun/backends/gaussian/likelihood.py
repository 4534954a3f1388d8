"""The likelihood of a linear Gaussian system as an expression in its parameters, with the states integrated out."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesrun.algebra import build as b
from bayesrun.algebra.arrays import flatten, known, matrix_function
from bayesrun.algebra.evaluate import Evaluator
from bayesrun.algebra.graph import Apply, Array, Axis, Constant, Expr, Routine, Variable, walk_sources
from bayesrun.algebra.rewrite import call, substitute
from bayesrun.algebra.terms import factor
from bayesrun.backends.gaussian.equations import Equation, lower_root
from bayesrun.backends.gaussian.passes import filtering, gradient
from bayesrun.backends.gaussian.passes.layout import GRADIENT, plan_of
from bayesrun.backends.gaussian.solution import Solution
from bayesrun.backends.gaussian.system import System
from bayesrun.errors import Declined
from bayesrun.model.laws import Law
from bayesrun.model.variables import RandomVariable
from bayesrun.native.kernels import Floats

_MARGIN = 20
_SCALING = {"add", "mul", "div", "sqrt", "pow"}


class Likelihood(Routine):
    """Takes the system's free numbers, and leaves the log likelihood of each of its independent parts."""

    name = "kalman"
    kernels = filtering.forward, gradient.backward

    def __init__(self, system: System) -> None:
        self.system, self._numbers = system, system.tables.numbers()
        plan = np.append(system.plan, np.zeros(len(system.plan) % 2, np.int32))
        plan_of(plan).sizes[GRADIENT] = gradient.work_size(system.room)
        self.inputs, self.operations = (plan, self._numbers), system.cost
        self.work = system.state + gradient.work_size(system.room)
        # Covariances that settle need few records. Where they unexpectedly do not, the likelihood is NaN: a wall that
        # no maximum or chain passes its checks against.
        spare = system.budget.memory // (8 * system.budget.threads) - self.work
        records = system.room_for_records(for_gradient=True)
        if spare < min(records, _MARGIN * system.likely_records):
            raise Declined("the Kalman filter would not fit in memory")
        self.work += min(records, spare)
        arrays = [
            _root(equation) if array is equation.spread else array
            for equation, array, _ in system.tables.arrays()
            if array.expr.sources
        ]
        self.argument = _joined(arrays, system.width)
        if system.flats and np.isfinite((example := self.solution(_example(self.argument)[None])).log_evidences).all():
            example.require_proper()

    def holds(self, laws: Iterable[Law]) -> bool:
        """Whether the values of these laws reach compiled code as its `inputs`."""
        return self.system.tables.free > 0 and self.system.holds(laws)

    def inputs_for(self, values: Mapping[Law, Floats]) -> tuple[NDArray[Any], ...]:
        return self.inputs[0], self.system.tables.with_observed(self._numbers, values)

    @cached_property
    def has_only_scales(self) -> bool:
        """Whether the parameters are positive, only multiply and add to fixed spreads, and move no mean."""
        equations = self.system.equations
        if any(array.expr.sources for each in equations for array in (each.offset, *each.slopes)):
            return False
        spreads = [equation.spread.expr for equation in equations]
        steps = {node.operation for node in walk_sources(*spreads) if isinstance(node, Apply)}
        parameters = self.argument.expr.sources
        return steps <= _SCALING and all(
            isinstance(v, RandomVariable) and v.range and v.range.low >= 0 for v in parameters
        )

    def solution(self, arguments: Floats, repeats: int = 1) -> Solution:
        return Solution(self.system, self._numbers, arguments, repeats)

    def __call__(self, arguments: Floats) -> Floats:
        return np.pad(self.solution(arguments).log_evidences, [(0, 0), (0, self.system.width - self.system.parts)])

    def of_parts(self, parts: Expr) -> Expr:
        return b.take(call(self, self.argument), parts)


def _joined(arrays: list[Array], size: int) -> Array:
    """The arrays end to end, and then zeros."""
    axis, start, options, which = Axis(size), 0, [b.ZERO], np.zeros(size)
    for array in map(flatten, arrays):
        (count,) = array.shape
        if count == 1:
            options.append(substitute(array.expr, {array.dims[0]: b.ZERO}))
        else:
            options.append(
                b.take(call("table", array), Constant((np.arange(size) - start).clip(0, count - 1), (axis,)))
            )
        which[start : start + count], start = len(options) - 1, start + count
    return Array(b.select(Constant(which, (axis,)), options), (axis,))


def _example(array: Array) -> Floats:
    """At values with no special pattern, which show what is zero by its structure."""
    rng, values = np.random.default_rng(0), dict[Variable, Floats]()
    for v in sorted(array.expr.sources, key=repr):
        if isinstance(v, RandomVariable) and v.finite:
            values[v] = np.full((1, v.size), v.lowest)
        elif isinstance(v, Variable):
            values[v] = rng.uniform(0.3, 0.7, (1, v.size))
    return np.broadcast_to(Evaluator(values).array(array)[0], array.shape)


def _root(equation: Equation) -> Array:
    """A covariance may be singular if it is a multiple of a constant, or if some of its variances are always zero."""
    expr, dims = equation.spread
    if not equation.is_matrix:
        return Array(b.where(expr > 0, expr, math.nan), dims)
    _, column, own = dims
    term = factor(expr, expr.sources)
    shape = known(Array(term.coefficient, dims))
    if shape is not None and not term.summed and {column, own}.isdisjoint(term.monomial.axes):
        return Array(b.sqrt(term.monomial) * _constant(lower_root(shape), dims), dims)
    example = _example(equation.spread)
    padding = _constant(np.eye(own.size) * (example == 0), dims)
    if (np.diagonal(lower_root(example + np.eye(own.size) * (example == 0)), axis1=1, axis2=2) == 0).any():
        raise Declined(f"the covariance of `{equation.law.name}` is singular in a way that depends on parameters")
    return Array(matrix_function("cholesky", Array(expr + padding, (own, column))).expr - padding, dims)


def _constant(values: Floats, dims: tuple[Axis, ...]) -> Expr:
    return Constant(values[0], dims[1:]) if len(values) == 1 else Constant(values, dims)
