"""`elicit`: solve for the constants that make some statements about the prior hold."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.errors import BayesError, InferenceError, LimitError, ModelError, listing, located, raise_all
from bayesrun.limits import Budget
from bayesrun.model.declarations import Declarations
from bayesrun.model.inputs import DataValue
from bayesrun.model.statements.build import build
from bayesrun.planner.planner import planner_for
from bayesrun.planner.situation import Situation
from bayesrun.posteriors.base import EXACT, Settings
from bayesrun.queries.question import Context, numbers_of
from bayesrun.queries.statement import lower_query
from bayesrun.syntax import nodes as ast

_GUESSES = (1.0, 2.0, 0.5, 10.0, 0.1, 100.0, -1.0, 1e4, 1e-3, 1e6)
_MOST_GUESSES, _MOST_STARTS, _MOST_STEPS = 400, 3, 50
_TOLERANCE, _STEP = 1e-7, 1e-6
# A search that comes this near to a known solution is on its way there.
_SAME_ROOT = 0.02
_Values: TypeAlias = dict[str, float]


def elicit(
    declarations: Declarations, data: Mapping[str, DataValue | ast.Expression], budget: Budget
) -> tuple[Declarations, list[str]]:
    """The declarations with a value for each elicited name, and a note of those values."""
    raise_all(declarations.faults)
    statements = [own for own in declarations.statements if isinstance(own, ast.Elicit)]
    system = _System(declarations, data, budget, [name for own in statements for name in own.names], [])
    values = system.first_guess(statements)
    for statement in statements:
        with located(statement.span):
            values = system.solve([statement], values)
    if len(statements) > 1 and not np.abs(system.misfit(statements, values)).max() < _TOLERANCE:
        with located(statements[0].span):  # a later one has upset an earlier one
            system.notes.clear()
            values = system.solve(statements, values)
    return system.filled(values), [f"elicited {_stated(values)}", *system.notes]


def _sides(equation: ast.Expression) -> tuple[ast.Expression, ...]:
    if not isinstance(equation, ast.Comparison) or equation.operators not in (("=",), ("==",)):
        raise ModelError("this is not an equation", equation.span, "write it like `P(mu < 10) = 0.95`")
    return equation.operands


class _End(NamedTuple):
    """Where a search stopped. Unless it is `isolated`, the values nearby fit as well."""

    misfit: float
    isolated: bool
    values: _Values

    @property
    def solved(self) -> bool:
        return self.isolated and self.misfit < _TOLERANCE


class _System(NamedTuple):
    declarations: Declarations
    data: Mapping[str, DataValue | ast.Expression]
    budget: Budget
    names: Sequence[ast.Name]
    notes: list[str]

    def filled(self, values: Mapping[str, float]) -> Declarations:
        lets = {name: ast.Let(name.span, name, ast.Number(name.span, values[name.name])) for name in self.names}
        return self.declarations.redefined({name.name: [(let, name)] for name, let in lets.items()})

    def sides(self, statements: Sequence[ast.Elicit], values: Mapping[str, float]) -> list[tuple[float, float, bool]]:
        """Both sides of each equation, and whether they are probabilities."""
        model, faults = build(self.filled(values), self.data, self.budget)
        raise_all(faults)
        context = Context(planner_for(model), Settings(budget=self.budget), Situation(prior=True))
        found = []
        for equation in (own for statement in statements for own in statement.equations):
            numbers = []
            for side in _sides(equation):
                query = lower_query(model, ast.Query(side.span, None, side), {})
                if query.question.shape is None:
                    hint = "ask about it, as in `P(x < 3)`, `E(x)` or `quantile(x, 0.9)`"
                    raise ModelError(f"`{side.span.text}` is not a number", side.span, hint)
                if (result := query.run(context)).method not in EXACT:
                    hint = "make a statement about fewer variables, or about their means"
                    raise LimitError(
                        f"`{side.span.text}` cannot be found exactly, which solving needs", side.span, hint
                    )
                numbers.append(numbers_of(result.value))
            if numbers[0].shape != numbers[1].shape:
                raise ModelError("the two sides of this equation differ in shape", equation.span, "give one for each")
            chance = any(isinstance(side, ast.Call) and side.function == "P" for side in _sides(equation))
            found += [
                (left, right, chance) for left, right in zip(*(own.ravel().tolist() for own in numbers), strict=True)
            ]
        return found

    def misfit(self, statements: Sequence[ast.Elicit], values: Mapping[str, float], logs: bool = False) -> Floats:
        """NaN where the values make no model."""
        if self.budget.expired:
            raise LimitError("the time limit ran out while eliciting", hint="raise --max-time")
        with suppress(BayesError):
            return np.array([_distance(*sides, logs) for sides in self.sides(statements, values)])
        return np.full(sum(len(statement.names) for statement in statements), math.nan)

    def first_guess(self, statements: Sequence[ast.Elicit]) -> _Values:
        """Any values that make a model. If none do, the fault is not theirs."""
        faults: list[BayesError] = []
        for guess in itertools.islice(_guesses(len(self.names), _GUESSES), _MOST_GUESSES // 4):
            values = {name.name: value for name, value in zip(self.names, guess, strict=True)}
            try:
                counts = [len(self.sides([statement], values)) for statement in statements]
            except LimitError:
                raise
            except BayesError as error:
                faults.append(error)
                continue
            for statement, count in zip(statements, counts, strict=True):
                if count != len(statement.names):
                    message = "there must be as many equations as names, and there are "
                    hint = "separate the equations with commas"
                    raise ModelError(f"{message}{count} for {len(statement.names)}", statement.span, hint)
            return values
        raise faults[0]

    def search(
        self, statements: Sequence[ast.Elicit], values: _Values, logs: bool, found_already: Sequence[_Values] = ()
    ) -> _End | None:
        """From some values. In logs, a search crosses orders of magnitude easily, but cannot change sign."""
        from scipy.optimize import least_squares

        names = _names(statements)

        def at(point: Floats) -> _Values:
            return values | dict(zip(names, (np.exp(point) if logs else point).tolist(), strict=True))

        @cache
        def remembered(*point: float) -> Floats:
            return self.misfit(statements, at(np.array(point)), logs)

        def misfit(point: Floats) -> Floats:
            return remembered(*point)

        def scales(point: Floats) -> Floats:
            return np.where(logs or np.abs(point) < _STEP, 1, np.abs(point))

        def slopes(point: Floats) -> Floats:
            if any(_alike(at(point), root) for root in found_already):
                raise ValueError
            here, steps = misfit(point), _STEP * scales(point)
            return np.array([misfit(point + step) - here for step in np.diag(steps)]).T / steps

        start = np.array([values[name] for name in names])
        try:
            with np.errstate(all="ignore"):
                start = np.log(start) if logs else start
                found = least_squares(misfit, start, slopes, xtol=1e-12, gtol=1e-13, max_nfev=_MOST_STEPS)
            rank = np.linalg.matrix_rank(np.asarray(found.jac) * scales(found.x), 10 * _STEP)
        except ValueError:  # it started, or took a difference, outside the valid range, or is at a known root
            return None
        return _End(float(np.abs(found.fun).max()), bool(rank == len(names)), at(found.x))

    def solve(self, statements: Sequence[ast.Elicit], values: _Values) -> _Values:
        names, ends = _names(statements), []
        mentioned = [number for statement in statements for number in _numbers(statement.equations) if number > 1]
        guesses = _guesses(len(names), list(dict.fromkeys([1.0, *mentioned[:4], *_GUESSES])))
        points = dict.fromkeys([tuple(map(values.__getitem__, names)), *itertools.islice(guesses, _MOST_GUESSES)])
        starts = (values | dict(zip(names, point, strict=True)) for point in points)
        valid = (start for start in starts if np.isfinite(self.misfit(statements, start)).all())
        for start in itertools.islice(valid, _MOST_STARTS):
            for end in filter(None, (self.search(statements, start, logs) for logs in (False, True))):
                if end.solved:
                    return self._among_rivals(statements, end.values)
                ends.append(end)
        quoted = listing(map("`{}`".format, names))
        if any(end.misfit < _TOLERANCE for end in ends):
            hint = "make statements that each say something different, and that depend on the names"
            raise InferenceError(f"these equations do not settle {quoted}", hint=hint)
        hint = "check that the statements agree with each other and with the prior's family"
        if ends:
            closest = self.sides(statements, min(ends, key=lambda end: end.misfit).values)
            hint += f"; the closest gave {listing(f'{left:.4g} for {right:.4g}' for left, right, _ in closest)}"
        raise InferenceError(f"no solution for {quoted} was found that makes these equations hold", hint=hint)

    def _among_rivals(self, statements: Sequence[ast.Elicit], first: _Values) -> _Values:
        """A mean and a quantile often fit two Betas or Gammas. The one meant is not the spike with a tiny shape."""
        names, roots = _names(statements), [first]
        for factor in (100, 0.01):
            end = self.search(statements, first | {name: factor * first[name] for name in names}, True, roots)
            roots += [end.values] if end and end.solved else []
        *others, chosen = sorted(roots, key=lambda root: min(root[name] for name in names))
        for other in others:
            self.notes.append(f"{_stated({name: other[name] for name in names})} would also fit, and was passed over")
        return chosen


def _alike(values: _Values, others: _Values) -> bool:
    return all(math.isclose(value, others[name], rel_tol=_SAME_ROOT) for name, value in values.items())


def _names(statements: Sequence[ast.Elicit]) -> list[str]:
    return [name.name for statement in statements for name in statement.names]


def _stated(values: Mapping[str, float]) -> str:
    return listing(f"{name} = {value:.6g}" for name, value in values.items())


def _distance(left: float, right: float, chance: bool, logs: bool) -> float:
    """Probabilities are compared as normal quantiles, on which scale most problems are nearly linear."""
    if not chance and logs and right:
        return math.log(left / right) if left / right > 0 else math.nan
    if not chance:
        return math.asinh((left - right) / (abs(right) or 1))
    possible = 0 < min(left, right) <= max(left, right) < 1
    return NormalDist().inv_cdf(left) - NormalDist().inv_cdf(right) if possible else math.nan


def _guesses(count: int, values: Sequence[float]) -> Iterator[tuple[float, ...]]:
    """Combinations of the values, those of the earliest first."""
    for last, newest in enumerate(values):
        yield from (guess for guess in itertools.product(values[: last + 1], repeat=count) if newest in guess)


def _numbers(tree: object) -> Iterator[float]:
    if isinstance(tree, ast.Number):
        yield tree.value
    elif isinstance(tree, ast.Node) or type(tree) is tuple:
        for part in tree if isinstance(tree, tuple) else vars(tree).values():
            yield from _numbers(part)
