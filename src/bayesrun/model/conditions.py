"""Lower what is observed or assumed: findings, other events, soft evidence and interventions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from itertools import filterfalse, repeat
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.arrays import element, positions_of, unravel
from bayesrun.algebra.build import ZERO, counter, reduce, total, where
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Apply, Array, Axis, Constant, Expr, Positions, Select, Take, Variable, walk
from bayesrun.algebra.rewrite import substitute, transform
from bayesrun.errors import Impossible, ModelError, Span, located
from bayesrun.model.expressions.labels import number_text
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.expressions.values import Value, counting, in_order_of, in_states, matched, numeric, shape_text
from bayesrun.model.expressions.written import arguments
from bayesrun.model.laws import Law
from bayesrun.model.ranges import varies_continuously
from bayesrun.model.series import LONG, Series
from bayesrun.model.statements.regions import binds, region_of, unbound
from bayesrun.model.variables import Element, RandomVariable
from bayesrun.syntax import nodes as ast


class Event(NamedTuple):
    """An equation between continuous quantities has probability zero, so its `law` is used in place of its test."""

    test: Expr
    text: str
    law: Law | None = None


class Soft(NamedTuple):
    element: Element
    weights: tuple[float, ...]


class Conditions(NamedTuple):
    """`findings` and `interventions` give what elements hold: a number, or the position of a state."""

    findings: Mapping[Element, float] = {}
    events: tuple[Event, ...] = ()
    soft: tuple[Soft, ...] = ()
    interventions: Mapping[Element, float] = {}

    def __bool__(self) -> bool:
        return any(self)

    def __add__(self, other: Conditions) -> Conditions:  # type: ignore[override]
        if not self or not other:
            return self or other
        events = [*self.events, *other.events]
        findings = _together(self.findings, other.findings)
        for target, value in other.interventions.items():
            if self.interventions.get(target, value) != value:
                raise ModelError(f"`{target[0].element_name(target[1])}` is set to two values", hint="remove one `do`")
        return Conditions(
            findings, tuple(events), self.soft + other.soft, {**self.interventions, **other.interventions}
        )

    @property
    def known(self) -> Mapping[Element, float]:
        """What is observed or set. Long series of findings are not copied unless they must be."""
        return {**self.findings, **self.interventions} if self.interventions else self.findings

    def key(self) -> object:
        tests = tuple((event.test, event.law) for event in self.events)
        findings = self.findings if isinstance(self.findings, Series) else frozenset(self.findings.items())
        return findings, tests, self.soft, frozenset(self.interventions.items())


NO_CONDITIONS = Conditions()


def _together(first: Mapping[Element, float], second: Mapping[Element, float]) -> Mapping[Element, float]:
    if not first or not second:
        return first or second
    if (isinstance(first, Series) or isinstance(second, Series)) and (both := Series.joined(first, second)):
        return both
    findings = dict(first)
    for finding in second.items():
        if findings.setdefault(*finding) != finding[1]:
            raise Impossible([finding_text(finding[0], findings[finding[0]]), finding_text(*finding)])
    return findings


def finding_text(target: Element, value: float) -> str:
    variable, position = target
    states = variable.states or ()
    shown = states[int(value)] if value % 1 == 0 and 0 <= value < len(states) else number_text(value)
    return f"{variable.element_name(position)} = {shown}"


def plain_element(expr: Expr) -> Element | None:
    """The element that an expression with no axes simply is."""
    if isinstance(expr, Take) and isinstance(expr.source, RandomVariable) and isinstance(expr.position, Constant):
        return expr.source, int(float(expr.position))
    return None


def plain_read(value: Value) -> tuple[RandomVariable, Positions] | None:
    """The variable that a value is simply part of, and its position for each place."""
    read = value.expr
    if isinstance(read, Take) and isinstance(read.source, RandomVariable) and isinstance(read.position, Constant):
        return read.source, positions_of(read.position, value.dims)
    return None


def plain_elements(value: Value) -> list[Element | None]:
    """For each place of a value, in row-major order, the element that it simply is."""
    if read := plain_read(value):
        return list(zip(repeat(read[0]), read[1].tolist()))
    return [plain_element(element(value.array, position)) for position in range(math.prod(value.shape))]


def lower_conditions(scope: Scope, nodes: Iterable[ast.Expression]) -> Conditions:
    result, pending = Conditions(), list(nodes)[::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Binary) and node.operator == "and":
            pending += node.right, node.left
            continue
        with located(node.span):
            result += _lower(scope, node)
    return result


def _is_equation(node: ast.Expression) -> bool:
    return isinstance(node, ast.Comparison) and node.operators in (("=",), ("==",))


def _lower(scope: Scope, node: ast.Expression) -> Conditions:
    if isinstance(node, ast.Call) and node.function == "do":
        result = Conditions()
        for setting in node.arguments or (node,):
            found = _findings(scope, setting) if _is_equation(setting) else None
            if found is None:
                raise ModelError("`do` sets variables to constants", setting.span, "as in `do(Sprinkler = yes)`")
            result += Conditions(interventions=found)
        return result
    if isinstance(node, ast.Call) and node.function == "soft":
        return Conditions(soft=(_soft(scope, node),))
    if _is_equation(node) and (found := _findings(scope, node)) is not None:
        return Conditions(found)
    if _is_equation(node) and (event := _linear_equation(scope, node)) is not None:
        return Conditions(events=(event,))
    return Conditions(events=(lower_event(scope, node, as_evidence=True),))


def _linear_equation(scope: Scope, node: ast.Expression) -> Event | None:
    """Places that are compared with NA are left out."""
    assert isinstance(node, ast.Comparison)
    left, right = _sides(scope, node)
    if left.states is not None or right.states is not None or not varies_continuously(left.expr - right.expr):
        return None
    if any(isinstance(part, Select) and right.expr in part.options for part in walk(left.expr)):
        return None  # That value has a probability of its own, so this is an ordinary event.
    from bayesrun.algebra.affine import affine
    from bayesrun.distributions.exactly import Exactly

    if not left.dims or not left.random:
        left, right = (right, left) if right.dims or not left.random else (left, right)
    with located(node.span):
        left, right = _fitted(left, right)
    gap = where(left.mask & right.mask, left.expr - right.expr, math.nan)
    unknowns = {source for source in gap.sources if isinstance(source, RandomVariable)}
    if affine(gap, {variable for variable in unknowns if not variable.finite}) is None:
        return None
    anywhere = {source: np.ones((1, source.size)) for source in gap.sources if isinstance(source, Variable)}
    plate, indices = unravel(left.dims, np.flatnonzero(~np.isnan(evaluate(Array(gap, left.dims), anywhere))))
    law = Law(node.span.text, plate, Array(ZERO), Exactly(substitute(gap, indices)), node.span)
    return Event(total(law.distribution.expressions()[0] ** 2, plate) <= 0, node.span.text, law)


def lower_event(scope: Scope, node: ast.Expression, as_evidence: bool = False) -> Event:
    """An array of tests is the event that all hold, leaving out those against NA."""
    value = scope.condition(node)
    test = -reduce("max", -value.filled(1), *value.dims) if value.dims else value.expr
    parts = walk(test)
    if any(isinstance(part, Constant) and part.extent.has_gaps for part in parts):
        raise ModelError("this condition involves a missing value (NA)", node.span, "leave that part out")
    denied = {part.children[0] for part in parts if _applies(part, "not")}
    if as_evidence and any(_applies(part, "eq") and part not in denied and _is_too_fine(part) for part in parts):
        raise ModelError(
            "a continuous expression cannot be observed to have an exact value",
            node.span,
            "observe the variable itself, or an interval such as `2.9 < x + y < 3.1`",
        )
    return Event(test, node.span.text)


def _applies(node: Expr, *operations: str) -> bool:
    return isinstance(node, Apply) and node.operation in operations


def _is_too_fine(equation: Expr) -> bool:
    """Whether it has probability zero: it is continuous, and no `if`, `min` or `max` holds it at just that value."""
    gap = equation.children[0] - equation.children[1]
    for node in walk(gap):
        choices = node.options if isinstance(node, Select) and node.index.sources else ()
        for level in filterfalse(varies_continuously, node.children if _applies(node, "min", "max") else choices):
            if not isinstance(held := transform(gap, {node: level}.get), Constant) or not held.values.all():
                return False
    return varies_continuously(gap)


def _findings(scope: Scope, node: ast.Expression) -> Mapping[Element, float] | None:
    """`X = x`, if one side is elements of variables and the other is constant."""
    assert isinstance(node, ast.Comparison)
    (left, right), (target, given) = node.operands, _sides(scope, node)
    if given.random:
        target, given, left = given, target, right
    with located(right.span):
        return findings_of(target, given, left.span.text)


def _sides(scope: Scope, node: ast.Comparison) -> tuple[Value, Value]:
    """With any binders of the left side as leading dims."""
    left, right = node.operands
    if binds(left):
        scope = region_of(scope, left).scope
    target, given = scope.sides(unbound(left), right)
    if scope.axes:
        target, given = (
            v._replace(dims=(*scope.axes, *v.dims), labels=counting([a.size for a in (*scope.axes, *v.dims)]))
            for v in (target, given)
        )
    return target, given


def _fitted(target: Value, given: Value) -> tuple[Value, Value]:
    """Over the same dims. What is given may stop short of the target's end."""
    if (
        given.dims
        and len(given.dims) == len(target.dims)
        and isinstance(target.labels[0], range)
        and given.shape[0] < target.shape[0]
    ):
        first = Axis(given.shape[0])
        labels = (target.labels[0][: first.size], *target.labels[1:])
        target = target.moved({target.dims[0]: counter(first)}, (first, *target.dims[1:]), labels)
    return target, matched(given, target) if given.dims else given


def findings_of(target: Value, given: Value, name: str) -> Mapping[Element, float] | None:
    if given.random or not target.random:
        return None
    target, given = _fitted(target, given)
    held = numeric(given).expr if target.states is None else in_states(given, target.states, name)
    numbers = evaluate(Array(where(target.mask & given.mask, held, math.nan), target.dims), {}).ravel()
    if len(numbers) > LONG and not np.isinf(numbers).any() and (read := plain_read(target)):
        values = np.full(read[0].size, np.nan)
        values[read[1]] = numbers
        if np.array_equal(values[read[1]], numbers, equal_nan=True):
            return Series({read[0]: values})
    found: dict[Element, float] = {}
    for place, number in zip(plain_elements(target), numbers.tolist(), strict=True):
        if number == number:
            if place is None or found.setdefault(place, number) != number:
                return None
            if math.isinf(number):
                raise ModelError(f"`{name}` cannot be infinite", hint="give a finite value")
    return found


def _soft(scope: Scope, node: ast.Call) -> Soft:
    given = arguments(node, ("x", "weights"), 2)
    target, weights = scope.value(given["x"]), scope.number(given["weights"])
    place = None if target.dims else plain_element(target.expr)
    if place is None or target.states is None:
        raise ModelError("soft evidence is on one node with states", given["x"].span, "as in `soft(X, [0.2, 0.8])`")
    span: Span = given["weights"].span
    if weights.shape != (len(target.states),):
        message = f"this needs a weight for each of {len(target.states)} states, and is {shape_text(weights.shape)}"
        raise ModelError(message, span, "each is the likelihood of the evidence under that state")
    with located(span):
        numbers = in_order_of((target.states,), weights).known()
    if numbers is None or not ((numbers >= 0) & np.isfinite(numbers)).all():
        raise ModelError("these weights must be constants, none negative", span, "they are likelihoods")
    return Soft(place, tuple(numbers.tolist()))
