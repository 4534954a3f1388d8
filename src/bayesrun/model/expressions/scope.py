"""Lower expressions of the syntax tree to values."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Protocol, Self

import numpy as np

from bayesrun.algebra.build import ONE, ZERO, apply, counter, lift, minimum, number, where
from bayesrun.algebra.graph import Axis, Constant, Expr, shape_of
from bayesrun.errors import BayesError, ModelError, did_you_mean, listing, located
from bayesrun.limits import Budget
from bayesrun.model.expressions.comparisons import compare
from bayesrun.model.expressions.functions import FUNCTIONS, Function, matmul
from bayesrun.model.expressions.indexing import Subscript, field, index, label_texts, part_of_table
from bayesrun.model.expressions.labels import match_state
from bayesrun.model.expressions.values import (
    BOOL,
    Record,
    Thing,
    Value,
    as_value,
    common_states,
    counting,
    from_numbers,
    from_text,
    no_such_state,
    numeric,
    require_array,
    stacked,
    together,
    truth,
)
from bayesrun.model.expressions.written import arguments, distinct_labels, plain_numbers
from bayesrun.syntax import nodes as ast

CONSTANTS = {
    "true": Value(ONE, states=BOOL),
    "false": Value(ZERO, states=BOOL),
    "NA": Value(Constant(math.nan)),
    "inf": Value(Constant(math.inf)),
    "pi": Value(Constant(math.pi)),
}
_SPELT_OTHERWISE = {
    "median": "for a random quantity, write `quantile(x, 0.5)`",
    "round": "write `floor(x + 0.5)`",
    "ceil": "write `-floor(-x)`",
    "pow": "write `x^y`",
    "ln": "write `log(x)`",
}
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow"}


class Unsettled(Exception):
    """A variable's distribution needs a name that is itself waiting for that variable."""


class Names(Protocol):
    """The declarations that a scope looks names up in."""

    budget: Budget
    notes: list[str]

    def __contains__(self, name: str) -> bool: ...

    def resolve(self, name: str) -> Thing: ...

    def known_names(self) -> Iterable[str]: ...


class Scope:
    """Declarations, the binders in force, and the places (`active`) for which the expression is wanted."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.bound: dict[str, Value] = {}
        self.active: Expr = ONE
        self.axes: tuple[Axis, ...] = ()
        self.guarded = False  # by a random condition, which may keep an index within its range

    def within(self, active: Expr) -> Self:
        inner = object.__new__(type(self))
        vars(inner).update(vars(self), active=self.active & active)
        return inner

    def branch(self, test: Expr) -> Self:
        """For what is used only where `test` holds. That narrows `active` only if it is known for each place."""
        inner = self.within(test if not test.sources and set(test.axes) <= set(self.axes) else ONE)
        inner.guarded = self.guarded or bool(test.sources)
        return inner

    def bind(self, name: str, values: Value) -> Self:
        """With `name` running over a one-dimensional array, whose dim becomes an axis of the scope."""
        inner = self.within(values.mask)
        inner.bound = {**self.bound, name: Value(values.expr, states=values.states)}
        inner.axes = (*self.axes, *values.dims)
        require_array(shape_of(inner.axes), "these indices")
        return inner

    def binder_values(self, node: ast.Expression) -> Value:
        values = self.value(node)
        if len(values.dims) != 1:
            raise ModelError("a binder runs over a range or a list", node.span, "as in `i in 1..n`")
        return values.fresh()

    def value(self, node: ast.Expression, states: Sequence[str] = ()) -> Value:
        """A bare name that is one of `states` means that state."""
        thing = self.lower(node, states)
        if (value := as_value(thing)) is not None:
            return value
        raise self.not_a_value(thing, node)

    def not_a_value(self, thing: Thing, node: ast.Expression) -> BayesError:
        text = node.span.text
        if not isinstance(thing, Record):
            return ModelError(
                f"`{text}` is a summary, so its rows are not known", node.span, "give the rows themselves"
            )
        hint = f"pick one of its parts, as in `{text}.{thing.fields[0]}`" if thing.fields else None
        return ModelError(
            f"`{text}` is {'an object' if thing.table is None else 'a table'}, not a value", node.span, hint
        )

    def number(self, node: ast.Expression) -> Value:
        with located(node.span):
            return numeric(self.value(node))

    def condition(self, node: ast.Expression) -> Value:
        with located(node.span):
            return truth(self.value(node))

    def lower(self, node: ast.Expression, states: Sequence[str] = ()) -> Thing:
        try:
            return self._lower(node, states)
        except BayesError as error:
            error.span = error.span or node.span
            raise

    def _lower(self, node: ast.Expression, states: Sequence[str]) -> Thing:
        match node:
            case ast.Name(name=name):
                return from_text(name) if name in states and states != BOOL else self.name(name, states)
            case ast.Number(value=literal):
                return Value(lift(literal))
            case ast.String(value=text):
                return from_text(text)
            case ast.Call():
                return self.call(node)
            case ast.Comparison():
                return self._comparison(node)
            case ast.Binary():
                return self._binary(node)
            case ast.Unary(operator="-"):
                operand = self.number(node.operand)
                return operand.holding(-operand.expr)
            case ast.Unary():
                operand = self.condition(node.operand)
                return operand.holding(~operand.expr, BOOL)
            case ast.Conditional():
                return self._conditional(node, states)
            case ast.Index():
                return self._index(node)
            case ast.Field():
                base = self.lower(node.base)
                if not isinstance(base, Record):
                    raise ModelError(
                        f"`{node.base.span.text}` is not a table, so it has no column `{node.name}`",
                        hint="an array is indexed with `[...]`",
                    )
                return field(base, node.name)
            case ast.List(items=items):
                numbers = plain_numbers(items)
                return (
                    stacked([self.value(item, states) for item in items]) if numbers is None else from_numbers(numbers)
                )
            case ast.Labelled():
                return stacked([self.value(item, states) for item in node.items], distinct_labels(node.labels))
            case ast.Comprehension():
                return self._comprehension(node, states)
            case ast.Tabled():
                from bayesrun.model.statements.tables import lower_utility

                return lower_utility(self, node)
        raise ModelError(f"`{node.span.text}` cannot stand here", hint="it belongs among the indices of an array")

    def name(self, name: str, states: Sequence[str] = ()) -> Thing:
        if name in self.bound:
            return self.bound[name]
        if name in self.names:
            return self.names.resolve(name)
        if name in CONSTANTS:
            return CONSTANTS[name]
        known = [*self.bound, *self.names.known_names(), *CONSTANTS]
        if states and (did_you_mean(name, states) or not did_you_mean(name, known)):
            raise no_such_state(name, states)
        hint = did_you_mean(name, known) or "declare it with `data`, `let`, `prior` or `node`"
        raise ModelError(
            f"`{name}` is not declared",
            hint=f"`{name}` is a function: write `{name}(...)`" if name in FUNCTIONS else hint,
        )

    def _binary(self, node: ast.Binary) -> Value:
        spine = [node]  # A long sum leans left, and is too deep for recursion.
        while isinstance(spine[-1].left, ast.Binary):
            spine.append(spine[-1].left)
        result = self.value(spine[-1].left)
        for step in reversed(spine):
            convert = truth if step.operator in ("and", "or") else numeric
            with located(step.left.span):
                left = convert(result)
            with located(step.right.span):
                right = convert(self.value(step.right))
            with located(step.span):
                result = self.combine(step, left, right)
        return result

    def combine(self, node: ast.Binary, left: Value, right: Value) -> Value:
        operator = node.operator
        if operator == "..":
            return self._range(left, right)
        if operator == "@":
            self.names.budget.require(math.prod((*left.shape[:-1], *right.shape[1:])), "this product")
            return matmul(left, right)
        frame, operands = together(left, right)
        return frame.holding(apply(_ARITHMETIC.get(operator, operator), *operands), left.states)

    def _range(self, first: Value, last: Value) -> Value:
        """Ends that vary with a binder give the longest such range, with a mask for the part that each one uses."""
        for end in (first, last):
            if not isinstance(end.expr, Constant) or end.dims or not (end.expr.extent.finite and end.expr.extent.whole):
                raise ModelError("the ends of a range must be constant whole numbers", hint="as in `1..n`")
        lengths = last.expr - first.expr + 1
        lengths = where(self.active, lengths, 0) if lengths.axes else lengths
        assert isinstance(lengths, Constant)
        longest = int(max(lengths.extent.high, 0))
        self.names.budget.require(longest * math.prod(shape_of(lengths.axes)), "this range")
        axis = Axis(longest)
        values = first.expr + counter(axis)
        if lengths.extent.low == longest or not longest:
            return Value(values, (axis,), counting([longest]))
        return Value(minimum(values, last.expr), (axis,), counting([longest]), mask=values <= last.expr)

    def sides(self, left: ast.Expression, right: ast.Expression) -> tuple[Value, Value]:
        """The two sides of a comparison, each reading bare names as the other's states."""
        if isinstance(left, ast.Name) and not self.declares(left.name) and not isinstance(right, ast.List):
            if isinstance(right, ast.Name) and not self.declares(right.name):
                self.value(left)
            second = self.value(right)
            return self.value(left, second.states or ()), second
        first = self.value(left)
        truths = ("no", "yes") if first.states is None and first.random else ()
        return first, self.value(right, first.states or [word for word in truths if not self.declares(word)])

    def declares(self, name: str) -> bool:
        return name in self.bound or name in self.names or name in CONSTANTS

    def _comparison(self, node: ast.Comparison) -> Value:
        result = CONSTANTS["true"]
        for operator, left, right in zip(node.operators, node.operands, node.operands[1:], strict=False):
            first, second = self.sides(left, right)
            test = compare(operator, first, second, (left.span.text, right.span.text))
            if isinstance(right, ast.String) and first.dims and match_state(right.value, first.states or ()) is None:
                self.names.notes.append(f"line {node.span.line}: no row of `{left.span.text}` is `{right.value}`")
            frame, (before, after) = together(result, test)
            result = frame.holding(before & after, BOOL)
        return result

    def _conditional(self, node: ast.Conditional, states: Sequence[str]) -> Value:
        test = self.condition(node.condition)
        if not test.dims and (settled := number(test.expr)) in (0, 1):
            return self.value(node.then if settled else node.otherwise, states)
        then = self.branch(test.expr).value(node.then, states)
        otherwise = self.branch(~test.expr).value(node.otherwise, states or then.states or ())
        then, otherwise = common_states([then, otherwise])
        frame, operands = together(test, then, otherwise)
        return frame.holding(where(*operands), then.states)

    def _index(self, node: ast.Index) -> Thing:
        base, name = self.lower(node.base), node.base.span.text
        if isinstance(base, Record) and base.table is not None and len(node.indices) == 1:
            return part_of_table(base, self.value(node.indices[0], base.fields), node.span.text)
        if (value := as_value(base)) is None:
            raise self.not_a_value(base, node.base)
        return self.subscripted(value, node.indices, name)

    def subscripted(self, base: Value, indices: Sequence[ast.Expression], name: str) -> Value:
        subscripts: list[Subscript | None] = []
        for slot, node in enumerate(indices):
            if isinstance(node, ast.Star):
                subscripts.append(None)
                continue
            labels = base.labels[slot] if slot < len(base.labels) else range(0)
            bare = (
                () if isinstance(labels, range) else [text for text in label_texts(labels) if not self.declares(text)]
            )
            crossed = isinstance(node, ast.List) or (isinstance(node, ast.Binary) and node.operator == "..")
            subscripts.append(Subscript(self.value(node, bare), crossed))
        return index(base, subscripts, name, self.active, self.guarded)

    def _comprehension(self, node: ast.Comprehension, states: Sequence[str]) -> Value:
        inner, ranges = self, []
        for binder in node.binders:
            with located(binder.span):
                ranges.append(inner.binder_values(binder.values))
                inner = inner.bind(binder.name, ranges[-1])
        body = inner.value(node.body, states)
        mask = body.mask
        for values in ranges:
            mask = mask & values.mask
        dims = tuple(values.dims[0] for values in ranges)
        labels = tuple(labels_taken(values) for values in ranges)
        return Value(body.expr, (*dims, *body.dims), (*labels, *body.labels), body.states, mask)

    def call(self, node: ast.Call) -> Thing:
        function = FUNCTIONS.get(node.function)
        if function is None:
            raise self.unknown_function(node.function)
        given = arguments(node, function.parameters, function.required)
        values = {name: self.value(argument) for name, argument in given.items()}
        return self.apply(node, function, values)

    def apply(self, node: ast.Call, function: Function, values: dict[str, Value]) -> Value:
        return function.compute(**values)

    def unknown_function(self, name: str, others: Iterable[str] = ()) -> BayesError:
        from bayesrun.distributions.registry import FAMILIES

        if name in FAMILIES:
            return ModelError(
                f"`{name}` is a distribution, not a value", hint=f"name a variable: `prior x ~ {name}(...)`"
            )
        hint = _SPELT_OTHERWISE.get(name) or did_you_mean(name, [*FUNCTIONS, *FAMILIES, *others])
        if name in self.names:
            hint = f"to index it, use square brackets: `{name}[...]`"
        return ModelError(
            f"there is no function `{name}`", hint=hint or f"the functions are {listing(FUNCTIONS, most=50)}"
        )


def labels_taken(values: Value) -> range | tuple[str, ...]:
    """A comprehension over distinct texts is labelled by them; any other counts from 1."""
    codes = values.known()
    if values.states is not None and codes is not None and len(np.unique(codes[~np.isnan(codes)])) == len(codes):
        return tuple(values.states[int(code)] for code in codes)
    return range(1, values.shape[0] + 1)
