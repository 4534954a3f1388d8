"""New values for data that are only ever observed, put into a model without lowering it again.

That is so of an array that is named only on the left of likelihoods, in `observe X = y`, and in `length` and `size`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.build import ONE, where
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Positions, shape_of
from bayesrun.algebra.operations import Floats
from bayesrun.model.conditions import Conditions
from bayesrun.model.expressions.values import BOOL, counting
from bayesrun.model.inputs import Cells, DataValue
from bayesrun.model.laws import Law
from bayesrun.model.model import Model
from bayesrun.model.series import Series, held_by, rows_at, values_of
from bayesrun.model.statements.likelihoods import Observation
from bayesrun.model.statements.regions import base_of
from bayesrun.model.variables import RandomVariable
from bayesrun.syntax import nodes as ast

_MOST_CODES = 4096


def uses(node: object) -> Iterator[ast.Name | ast.Call]:
    """Every call in a piece of syntax, and every name of which more is wanted than its shape."""
    pending = [node]
    for item in pending:
        if isinstance(item, ast.Name | ast.Call):
            yield item
        if isinstance(item, ast.Call) and item.function in ("length", "size") and item.arguments:
            pending += item.arguments[isinstance(item.arguments[0], ast.Name) :], item.named, item.given
        elif isinstance(item, ast.Node):
            pending += vars(item).values()
        elif isinstance(item, tuple | list):
            pending += item


class _Likelihood(NamedTuple):
    """`law` is that of the rows with no gaps. It `held` the data at `places`, or with none the whole in order."""

    observation: Observation
    law: Law
    places: Positions | None
    held: Floats
    allowed: set[tuple[float, float]]  # ranges of whole numbers that every row is known to allow

    def values(self, data: Floats) -> Floats:
        return rows_at(data.ravel(), self.places).reshape(-1, *self.held.shape[1:])

    def allows(self, values: Floats) -> bool:
        """Whether they are finite, and the distribution could give them."""
        distribution, plate, dims = self.law.distribution, self.law.plate, self.law.value.dims
        if distribution.normal:
            return bool(np.count_nonzero(np.isfinite(values)) == values.size)
        low, high = ends = values.item(values.argmin()), values.item(values.argmax())  # or NaN
        if ends not in self.allowed and high - low < _MOST_CODES and self._rows_are_alike():
            codes = np.arange(low, high + 1)
            if self._could_give(codes, Axis(len(codes))) and len(self.allowed) < _MOST_CODES:
                self.allowed.add(ends)
        if ends in self.allowed:
            return not np.count_nonzero(np.floor(values) != values)
        return high - low < np.inf and self._could_give(
            np.concatenate([values, self.held[len(values) :]]), plate, *dims
        )

    def allows_but_for_gaps(self, values: Floats) -> bool:
        return self.allows(np.where(np.isnan(values), self.held[: len(values)], values))

    def _rows_are_alike(self) -> bool:
        law = self.law
        varying = any(law.plate in expr.axes and not expr.sources for expr in law.distribution.expressions())
        return law.distribution.discrete and not (varying or law.value.dims)

    def _could_give(self, values: Floats, *axes: Axis) -> bool:
        outside = self.law.distribution.outside(Array(Constant(values, axes), axes[1:]), provably=True)
        return isinstance(outside, Constant) and not outside.values.any()


class _Input(NamedTuple):
    """What new values must be like, and where they go. Under a likelihood, the elements in `gaps` are variables."""

    shape: tuple[int, ...]
    manner: tuple[object, ...]  # all that there is to their `Cells` but the values
    gaps: np.ndarray | None
    likelihoods: list[_Likelihood]
    variables: list[RandomVariable]
    spare: bool  # whether a likelihood may leave out some elements, which would still be variables if they were gaps

    def fits(self, cells: DataValue, partly: bool) -> bool:
        if (
            not isinstance(cells, Cells)
            or cells[1:] != self.manner
            or cells.values.shape[partly:] != self.shape[partly:]
        ):
            return False
        if self.gaps is not None and self.likelihoods:
            return np.array_equal(np.isnan(cells.values), self.gaps)
        return partly or not (self.spare and np.isnan(cells.values).any())


class Rebinding:
    """A model and new `data`, which give new `values` to some of its laws, and change what it has `observed`.

    Where there are `sizes`, the data only partly fill the model: they may have gaps and lack their last rows, and some
    variables have only so many elements. Then all but `values`, which include the findings, is as the model has it.
    """

    def __init__(
        self,
        base: Model,
        inputs: Mapping[str, _Input],
        data: Mapping[str, Cells],
        sizes: Mapping[RandomVariable, int] | None = None,
    ) -> None:
        self._base, self._inputs, self.data, self.sizes = base, inputs, data, sizes
        self.values: dict[Law | RandomVariable, Floats] = {}
        self.observed: Conditions = base.observed

    @staticmethod
    def of(model: Model) -> Rebinding:
        """With no new data yet."""
        return Rebinding(model, dict(_inputs(model)), {})

    def length(self, names: Iterable[str]) -> int | None:
        """That of the model's own data, if they can all be replaced."""
        found = [self._inputs.get(name) for name in names]
        return found[0].shape[0] if found[0] and all(found) else None

    @property
    def has_gaps(self) -> bool:
        return any(np.isnan(cells.values).any() for cells in self.data.values())

    @property
    def stale(self) -> list[str]:
        """The names of the data, and of any variables whose findings are only among the `values`."""
        return [*self.data, *(own.name for own in self.values if isinstance(own, RandomVariable))]

    def with_data(self, data: Mapping[str, Any], sizes: Mapping[RandomVariable, int] | None = None) -> Rebinding | None:
        """None unless the model would be the same in all else. Whatever is wrong with the data is left to that."""
        new, partly = Rebinding(self._base, self._inputs, data, sizes), sizes is not None
        for name, cells in data.items():
            if (own := self._inputs.get(name)) is None or not own.fits(cells, partly):
                return None
            for likelihood in own.likelihoods:
                new.values[likelihood.law] = values = likelihood.values(cells.values)
                if not (likelihood.allows(values) or (partly and likelihood.allows_but_for_gaps(values))):
                    return None
            for variable in own.variables:
                if (held := held_by(variable, cells, own.shape)) is None:
                    return None
                if partly:
                    new.values[variable] = held
                else:
                    findings = Series({**Series.of(new.observed.findings).arrays, variable: held})
                    new.observed = new.observed._replace(findings=findings)
        return new

    @property
    def planned(self) -> dict[Law | RandomVariable, Floats]:
        """The `values` as `model` has them."""
        findings = Series.of(self.observed.findings).arrays
        return {own: values_of(self.laws[own]) if isinstance(own, Law) else findings[own] for own in self.values}

    @cached_property
    def laws(self) -> dict[Law, Law]:
        """What takes the place of each law in `values`."""
        return {
            law: _holding(law, Constant(own, (law.plate, *law.value.dims))) if self.sizes is None else law
            for law, own in self.values.items()
            if isinstance(law, Law)
        }

    @cached_property
    def model(self) -> Model:
        """Its `names` still stand for the old data, so it serves only queries that do not use those."""
        if self.sizes is not None:
            return self._base
        model = self._base.with_laws([self.laws.get(law, law) for law in self._base.laws])
        renewed = {
            own.observation.law: self.laws.get(own.observation.law) or _with_gaps(own.observation, cells.values)
            for name, cells in self.data.items()
            for own in self._inputs[name].likelihoods
        }
        model.observed = self.observed
        model.observations = [seen._replace(law=renewed.get(seen.law, seen.law)) for seen in model.observations]
        return model


def _with_gaps(observation: Observation, data: Floats) -> Law:
    law = observation.law
    axes = (law.plate, *law.value.dims)
    values = data.take(observation.places()).reshape(shape_of(axes))
    return _holding(law, where(Constant(np.isnan(values), axes), law.value.expr, Constant(np.nan_to_num(values), axes)))


def _holding(law: Law, expr: Expr) -> Law:
    return Law(law.name, law.plate, Array(expr, law.value.dims), law.distribution, law.span)


def _inputs(model: Model) -> Iterator[tuple[str, _Input]]:
    declarations = model.names.declarations
    statements = declarations.statements
    if model.diagram or any(isinstance(statement, ast.Learn | ast.Elicit) for statement in statements):
        return
    everywhere, observed = _mentions(statements), _observed(model)
    for name, (value, table) in model.names.columns.items():
        data, stated = value.known(), declarations.likelihoods.get(name, [])
        if table is not None or data is None or value.states not in (None, BOOL) or value.mask is not ONE:
            continue
        plain = value.dims and value.labels == counting(value.shape)
        named = all(isinstance(base_of(statement.observed), ast.Name) for statement in stated)
        if plain and named and everywhere[name] == 1 + len(stated) + len(observed[name]):
            found = [_likelihood(model, seen, data) for seen in model.observations if seen.law.name == name]
            if len(likelihoods := [own for own in found if own]) == len(stated):
                manner = Cells(data, "truth" if value.states else "number")[1:]
                gaps, spare = np.isnan(data), any(own.places is not None for own in likelihoods)
                yield name, _Input(data.shape, manner, gaps if gaps.any() else None, likelihoods, observed[name], spare)


def _mentions(nodes: object) -> Counter[str]:
    return Counter(use.name for use in uses(nodes) if isinstance(use, ast.Name))


def _observed(model: Model) -> defaultdict[str, list[RandomVariable]]:
    """For each `y`, every `X` in an `observe X = y` that no other condition can be about."""
    statements, found = model.names.declarations.statements, defaultdict(list)
    conditions = [node for each in statements if isinstance(each, ast.Observe) for node in each.conditions]
    aliased = _mentions([conditions, [each for each in statements if isinstance(each, ast.Let)]])
    for node in conditions:
        match node:
            case ast.Comparison(operators=("=",) | ("==",), operands=(ast.Name(name=left), ast.Name(name=right))):
                unknown = model.names.unknowns.get(left)
                if unknown and unknown.is_plain and aliased[left] == 1 and right not in (unknown.variable.states or ()):
                    found[right].append(unknown.variable)
    return found


def _likelihood(model: Model, observation: Observation, data: Floats) -> _Likelihood | None:
    """None unless one law simply holds the rows that are not missing."""
    laws = [law for law in model.laws if law.span is observation.law.span and law.observed]
    if len(laws) != 1 or laws[0].variable is not None:
        return None
    law, places = laws[0], observation.positions
    if places is not None and np.array_equal(places, np.arange(data.size)):
        places = None
    if observation.law.variable is not None:
        places = observation.places()
        places = places[~np.isnan(data.take(places)).any(axis=1)]
    held = values_of(law)
    same = np.array_equal(held.ravel(), rows_at(data.ravel(), places).ravel())
    return _Likelihood(observation, law, places, held, set()) if same else None
