"""Lower `likelihood` statements."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesrun.algebra.arrays import positions_of
from bayesrun.algebra.build import ONE
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Axis, Constant, Positions, Take
from bayesrun.algebra.rewrite import substitute
from bayesrun.distributions.categorical import Multinomial
from bayesrun.distributions.wrappers import Censored
from bayesrun.errors import DataError, ModelError, located
from bayesrun.model.declarations import observed_name
from bayesrun.model.expressions.labels import number_text
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.expressions.values import (
    Value,
    from_variable,
    matched,
    numeric,
    shape_text,
    state_numbers,
    translated,
)
from bayesrun.model.laws import Law, Summary
from bayesrun.model.partial_rows import split_counts
from bayesrun.model.statements.data import with_gaps, with_unknown_gaps
from bayesrun.model.statements.distributions import CATEGORIES, Lowered, Lowering, innermost
from bayesrun.model.statements.namespace import Namespace
from bayesrun.model.statements.regions import Region, base_of, binds, region_of, unbound
from bayesrun.model.statements.unknowns import flat_law, widen
from bayesrun.model.variables import RandomVariable
from bayesrun.syntax import nodes as ast


class Observation(NamedTuple):
    """A likelihood as written: a `law` over all its rows, and which element of `data` each place of its value is.

    `positions` is None where the law runs through the whole of the data in order.
    """

    law: Law
    data: RandomVariable
    positions: Positions | None

    def places(self) -> Positions:
        whole = np.arange(self.data.size) if self.positions is None else self.positions
        return whole.reshape(self.law.plate.size, -1) if whole.size else whole.reshape(0, 1)

    def split(self) -> list[Law]:
        """The rows that are observed, partly observed and missing, as separate laws."""
        law = self.law
        if law.variable is None or not law.plate.size:
            return [law] if law.plate.size else []
        gaps = (law.positions >= 0).reshape(law.plate.size, -1)
        kinds = gaps.any(axis=1).astype(int) + gaps.all(axis=1)
        laws = [law.restrict(np.flatnonzero(kinds == kind)) for kind in np.unique(kinds)]
        if kinds.max() == 2 and isinstance(laws[-1].distribution, Censored):
            last = laws.pop()
            laws.append(Law(last.name, last.plate, last.value, last.distribution.inner, last.span))  # type: ignore[attr-defined]
        if isinstance(law.distribution, Multinomial):
            return [part for own in laws for part in (split_counts(own) if own.observed and own.variables else [own])]
        return laws


def lower_likelihood(names: Namespace, statement: ast.Likelihood) -> Observation:
    target, name = statement.observed, observed_name(statement.observed)
    scope = Scope(names)
    region = region_of(scope, target) if binds(target) else Region(scope, (), target.span)
    whole = scope.lower(base_of(target))
    lowering = Lowering(observed=unbound(target))
    lowered = lowering.result(lowering.lower(region.scope, statement.distribution))
    if isinstance(whole, Summary) and not isinstance(target, ast.Index):
        return _summarised(name, whole, lowered, statement)
    with located(target.span):
        data = _numbers(scope.value(base_of(target)), lowering, lowered, name)
        if any(not isinstance(source, RandomVariable) or source.role != "missing" for source in data.expr.sources):
            hint = "a likelihood is for data; to say what a node was seen to be, use `observe`"
            raise ModelError(f"`{target.span.text}` is random", hint=hint)
        if (filled := with_unknown_gaps(name, data, statement.span)) is not data:
            data = names.filled.setdefault(base_of(target), filled)
        labelled = RandomVariable(name, data.labels, role="missing", span=statement.span)
        place = None
        if isinstance(indexed := unbound(target), ast.Index):
            data = region.scope.subscripted(data, indexed.indices, name)
            place = region.scope.subscripted(from_variable(labelled), indexed.indices, name)
        elif any(not isinstance(labels, range) for labels in data.labels):
            place = from_variable(labelled)
        if data.mask is not ONE:
            raise ModelError(f"some elements of `{name}` are not defined", hint="select the ones that are")
        frame = _frame(data, lowered, target.span.text)
    lead = len(frame.dims) - len(lowered.distribution.shape)
    axes, event = (*region.axes, *frame.dims[:lead]), frame.dims[lead:]
    value = Array(matched(data, frame).expr if data.dims else data.expr, event)
    law = flat_law(name, axes, value, lowered.distribution, statement.span)
    positions = None
    if place is not None:
        read = matched(place, frame).expr
        assert isinstance(read, Take)
        positions = positions_of(read.position, (*axes, *event))
    if law.variable is not None:
        widen(law.variable, law.distribution)
    observation = Observation(law, labelled, positions)
    _check_support(names, observation, statement)
    return observation


def _numbers(data: Value, lowering: Lowering, lowered: Lowered, name: str) -> Value:
    """Text counts as the category of its label."""
    family = innermost(lowered.distribution)
    if data.states is None:
        lowering.require_numbered(family, f"give the probabilities of 1, 2, ... with no labels, or make `{name}` text")
    if data.states is None or family.name not in CATEGORIES or data.doubt:
        return numeric(data)
    if not isinstance(lowered.labels, tuple):
        if state_numbers(data.states) is not None:
            return numeric(data)
        hint = f"label the probabilities, as in `Dirichlet([1 for c in levels({name})])`"
        if family.name == "OrderedLogistic":
            hint = f"number them from the lowest, as in `let rank = {{low: 1, high: 2}}[{name}]`, and use that"
        raise ModelError(f"`{name}` is text, and these categories are numbered", hint=hint)
    return data.holding(translated(data.expr, lowering.categories(family, data.states, complete=False)))


def _frame(data: Value, lowered: Lowered, text: str) -> Value:
    """The dims that the data and the distribution share: rows, then those of one draw."""
    own = lowered.distribution.shape
    lead = len(data.dims) - len(own)
    rows = lowered.rows if lowered.rows.dims else Value(ONE, tuple(map(Axis, data.shape[:lead])), data.labels[:lead])
    if lead < 0 or data.shape != (*rows.shape, *own):
        raise ModelError(
            f"`{text}` is {shape_text(data.shape)}, "
            f"and its distribution gives {shape_text((*lowered.rows.shape, *own))}",
            hint="each argument must be a single value or have one for each observation",
        )
    labels = (*rows.labels, *lowered.domain[len(lowered.rows.dims) :])
    return Value(ONE, (*rows.dims, *map(Axis, own)), labels)


def _summarised(name: str, summary: Summary, lowered: Lowered, statement: ast.Likelihood) -> Observation:
    if lowered.domain:
        message = f"`{name}` is only a `summary`, so its rows must share one distribution of a single number"
        raise ModelError(message, statement.distribution.span, "give the rows themselves")
    support = lowered.distribution.support
    outside = (Constant(summary.mean) < support.lower) | (Constant(summary.mean) > support.upper)
    if outside.scalar:
        message = f"the mean of `{name}` is {summary.mean:g}, which {innermost(lowered.distribution).name} cannot give"
        raise DataError(message, statement.observed.span, "check the summary")
    if lowered.distribution.discrete and abs((count := summary.rows * summary.mean) - round(count)) > 1e-6:
        message = f"the counts in `{name}` would sum to {count:g}"
        raise DataError(message, statement.observed.span, "give the summary's `sum =` in place of `mean =`")
    law = Law(name, Axis(1), Array(Constant(summary.mean)), lowered.distribution, statement.span, summary)
    law.log_density()  # refuses a likelihood that needs more than the summary gives
    return Observation(law, RandomVariable(name, role="missing"), None)


def _check_support(names: Namespace, observation: Observation, statement: ast.Likelihood) -> None:
    law = observation.law
    value = Array(with_gaps(law.value.expr), law.value.dims)
    outside = law.distribution.outside(value, provably=True)
    assert isinstance(outside, Constant)
    if not law.plate.size or not (outside.values == 1).any():
        return
    row = int(np.argmax(outside.values == 1))
    shown = evaluate(Array(substitute(value.expr, {law.plate: Constant(row)}), value.dims), {})[0]
    text = "[" + ", ".join(map(number_text, shown.ravel().tolist())) + "]" if shown.ndim else number_text(float(shown))
    position = int(observation.places()[row, 0])
    _, table = names.columns.get(law.name, (None, None))
    element = f"row {row + 1} of `{law.name}`" if shown.ndim else f"`{observation.data.element_name(position)}`"
    raise DataError(
        f"{element if table is None else f'`{law.name}` in {table.place(position)}'} is {text}, "
        f"which {innermost(law.distribution).name} cannot give",
        statement.observed.span,
        "correct the value, or choose a distribution that allows it",
    )
