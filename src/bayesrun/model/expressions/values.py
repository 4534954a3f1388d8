"""What an expression stands for once its names are resolved, and the conversions between kinds of value."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesrun.algebra import arrays
from bayesrun.algebra.build import ONE, ZERO, elements, lookup, where
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, shape_of
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.errors import DataError, LimitError, ModelError, did_you_mean, listing
from bayesrun.limits import current_budget
from bayesrun.model.expressions.labels import as_number, match_state, number_text, truth_values
from bayesrun.model.inputs import Cells, DataTable
from bayesrun.model.ranges import range_of
from bayesrun.model.summaries import Summary
from bayesrun.model.variables import Labels, RandomVariable

_MOST_AXES = 32  # NumPy allows 64, and backends add their own.
BOOL = ("false", "true")


class Value(NamedTuple):
    """A number or an array, constant or random. Axes of `expr` that are not `dims` belong to enclosing binders.

    With `states` it is text or a node, and holds positions in them. Where `mask` is 0 there is no such element.
    `doubt` says why a column that looks like numbers is text.
    """

    expr: Expr
    dims: tuple[Axis, ...] = ()
    labels: tuple[Labels, ...] = ()
    states: tuple[str, ...] | None = None
    mask: Expr = ONE
    doubt: str | None = None

    @property
    def array(self) -> Array:
        return Array(self.expr, self.dims)

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.dims)

    @property
    def random(self) -> bool:
        return bool(self.expr.sources)

    def known(self) -> Floats | None:
        return arrays.known(self.array)

    def filled(self, filler: float) -> Expr:
        """With `filler` where there is no such element."""
        return where(self.mask, self.expr, filler)

    def present(self) -> Floats:
        """Whether each element exists."""
        return evaluate(Array(self.mask, self.dims), {}).reshape(self.shape)

    def holding(self, expr: Expr, states: tuple[str, ...] | None = None) -> Value:
        """Another value of the same shape."""
        return Value(expr, self.dims, self.labels, states, self.mask)

    def over(self, dims: Sequence[Axis]) -> Value:
        return self.moved(dict(zip(self.dims, dims, strict=True)), tuple(dims), self.labels)

    def fresh(self) -> Value:
        """Over axes that nothing else uses."""
        return self.over([Axis(dim.size) for dim in self.dims]) if self.dims else self

    def moved(self, indices: dict[Axis, Expr | Axis], dims: tuple[Axis, ...], labels: tuple[Labels, ...]) -> Value:
        expr, mask = substitute(self.expr, indices), substitute(self.mask, indices)
        return Value(expr, dims, labels, self.states, mask, self.doubt)


class Record(NamedTuple):
    """A table, or an object of named fields."""

    name: str
    fields: tuple[str, ...]
    get: Callable[[str], Thing]
    table: DataTable | None = None


Thing: TypeAlias = "Value | Record | Summary"


def counting(shape: Sequence[int]) -> tuple[Labels, ...]:
    return tuple([range(1, size + 1) for size in shape])


def from_array(array: Array, states: tuple[str, ...] | None = None) -> Value:
    return Value(array.expr, array.dims, counting(array.shape), states)


def from_numbers(numbers: object) -> Value:
    return from_array(arrays.constant(numbers))


def from_text(text: str) -> Value:
    return Value(ZERO, states=(text,))


def from_cells(cells: Cells) -> Value:
    states = {"number": None, "truth": BOOL, "text": cells.texts}[cells.kind]
    (expr, dims), labels = arrays.constant(cells.values), counting(np.shape(cells.values))
    return Value(expr, dims, labels if cells.labels is None else (cells.labels, *labels[1:]), states, ONE, cells.doubt)


def from_variable(variable: RandomVariable) -> Value:
    dims = tuple(map(Axis, variable.shape))
    return Value(elements(variable, dims), dims, variable.domain, variable.states)


def shape_text(shape: Sequence[int]) -> str:
    if len(shape) == 1:
        return f"an array of {shape[0]}"
    return f"a {' × '.join(map(str, shape))} array" if shape else "a single value"


def translated(positions: Expr, meanings: Sequence[float] | Floats) -> Expr:
    """`meanings[positions]`, missing where the position is."""
    table = np.asarray(meanings, dtype=np.float64)
    if np.array_equal(table, np.arange(len(table))):
        return positions
    if isinstance(positions, Constant):
        codes = np.nan_to_num(positions.values, nan=len(table)).astype(np.intp)
        return Constant(np.append(table, np.nan)[codes], positions.axes)
    return lookup(table, positions)


def state_numbers(states: Sequence[str]) -> list[float] | None:
    """What each state counts as in arithmetic, if all are numbers or truth values."""
    numbers = [number for state in states if (number := as_number(state)) is not None]
    if len(numbers) == len(states):
        return numbers
    for pair in (BOOL, ("no", "yes")):
        if all(state.casefold() in pair for state in states):
            return [pair.index(state.casefold()) for state in states]
    return None


def numeric(value: Value) -> Value:
    if value.states is None:
        return value
    numbers = state_numbers(value.states)
    if numbers is None:
        if value.doubt:
            raise DataError(value.doubt, hint="correct the cell, or leave it empty if the value is missing")
        raise ModelError(
            f"a number is needed here, and this is text: {listing(map('`{}`'.format, value.states), 'or', 4)}",
            hint="compare it with a state, as in `X == a`, or use it to index a labelled array such as `{a: 1, b: 2}`",
        )
    return value.holding(translated(value.expr, numbers))


def truth(value: Value) -> Value:
    """As a condition: a test, a no/yes node, or numbers that are all 0 or 1."""
    if value.states == BOOL:
        return value
    if value.states is None:
        low, high, whole = range_of(value.expr)
        sound = whole and low >= 0 and high <= 1
    else:
        sound = truth_values(value.states) is not None or set(state_numbers(value.states) or [2]) <= {0, 1}
    if not sound:
        states = f": its states are {listing(value.states)}" if value.states else ""
        raise ModelError(f"this is not true or false{states}", hint="compare it with something, as in `x == 1`")
    return value.holding(numeric(value).expr, BOOL)


def no_such_state(text: str, states: Sequence[str], owner: str | None = None) -> ModelError:
    written = (
        f"`{state}`" if state.isidentifier() or as_number(state) is not None else f'`"{state}"`' for state in states
    )
    hint = (text.isidentifier() and did_you_mean(text, states)) or f"the states are {listing(written)}"
    return ModelError(f"`{text}` is not a state of {f'`{owner}`' if owner else 'this variable'}", hint=hint)


def as_text(value: Value) -> Value:
    """With numbers turned into states, where they are few or known."""
    if value.states is not None:
        return value
    if isinstance(value.expr, Constant):
        numbers = value.expr.values
        distinct = np.unique(numbers[~np.isnan(numbers)])
        positions = np.where(np.isnan(numbers), np.nan, np.searchsorted(distinct, numbers))
        return value.holding(Constant(positions, value.expr.axes), tuple(map(number_text, distinct.tolist())))
    low, high, whole = range_of(value.expr)
    if not whole or high - low >= 1 << 20:
        raise ModelError(
            f"this has {'too many values to list' if whole else 'a continuous range, not states'}",
            hint="make it discrete with `cut(x, [edges])`, or compare it with a number",
        )
    return value.holding(value.expr - low, tuple(map(str, range(int(low), int(high) + 1))))


def in_states(value: Value, states: tuple[str, ...], owner: str | None = None, strict: bool = True) -> Expr:
    """The position of each element among `states`. One that is no state is an error, or else -1."""
    value = as_text(value)
    assert value.states is not None
    if value.states == states:
        return value.expr
    found = [match_state(text, states) for text in value.states]
    result = translated(value.expr, [-1 if position is None else position for position in found])
    if strict and None in found:
        used = range(len(found))
        if isinstance(value.expr, Constant):
            shown = value.filled(np.nan)
            assert isinstance(shown, Constant)
            used = np.unique(shown.values[~np.isnan(shown.values)]).astype(int).tolist()
        for position in used:
            if found[position] is None:
                raise no_such_state(value.states[position], states, owner)
    return result


def common_states(values: Sequence[Value]) -> list[Value]:
    """Values that can stand side by side in one array: all numbers, or all in one list of states."""
    stated = [value.states for value in values if value.states is not None]
    if not stated or (len(stated) == len(values) and len(set(stated)) == 1):
        return list(values)
    if len(stated) == len(values) and all(map(truth_values, stated)):
        return [truth(value) for value in values]
    plain = [value.expr for value in values if value.states is None]
    only_gaps = all(isinstance(expr, Constant) and np.isnan(expr.values).all() for expr in plain)
    if not only_gaps and all(state_numbers(states) is not None for states in stated):
        return [numeric(value) for value in values]
    texts = [as_text(value) for value in values]
    union = tuple(dict.fromkeys(state for value in texts for state in value.states or ()))
    position = {state: index for index, state in enumerate(union)}
    return [value.holding(translated(value.expr, [position[s] for s in value.states or ()]), union) for value in texts]


def matched(value: Value, target: Value) -> Value:
    """`value` over the dims of a target of the same shape, with labelled axes put in the target's order."""
    if value.shape != target.shape:
        raise ModelError(
            f"the shapes do not match: {shape_text(target.shape)} and {shape_text(value.shape)}",
            hint="arrays combine element by element, so they need one shape; index them, or use `@` for a product",
        )
    indices: dict[Axis, Expr | Axis] = dict(zip(value.dims, target.dims, strict=True))
    labels = list(target.labels)
    for slot, (own, wanted) in enumerate(zip(value.labels, target.labels, strict=True)):
        if isinstance(wanted, range):
            labels[slot] = own if wanted.start == 1 else wanted
        elif not isinstance(own, range) and own != wanted:
            position = {label: index for index, label in enumerate(own)}
            if position.keys() != set(wanted):
                raise ModelError(
                    f"the labels do not match: {listing(map(str, wanted))}, against {listing(map(str, own))}",
                    hint="labelled arrays are matched by label, so both need the same ones",
                )
            indices[value.dims[slot]] = Constant([position[label] for label in wanted], (target.dims[slot],))
    return value.moved(indices, target.dims, tuple(labels))


def in_order_of(labels: tuple[Labels, ...], value: Value) -> Value:
    """Over its own dims, with labelled axes put in the order of `labels`."""
    return matched(value, Value(ONE, value.dims, labels))


def together(*values: Value) -> tuple[Value, list[Expr]]:
    """The common shape of operands, as a value to fill with `holding`, and each operand over its dims."""
    frame, mask, exprs = next((value for value in values if value.dims), values[0]), ONE, []
    for value in values:
        if value.dims and value is not frame:
            value = matched(value, frame)
            frame = frame._replace(labels=value.labels)
        exprs.append(value.expr)
        mask = mask if value.mask is mask else mask & value.mask
    return frame if mask is frame.mask else frame._replace(mask=mask), exprs


def require_array(shape: Sequence[int], what: str) -> None:
    if len(shape) > _MOST_AXES:
        raise LimitError(f"{what} would have more than {_MOST_AXES} axes", hint="use fewer indices")
    current_budget().require(math.prod(shape), what)


def stacked(items: Sequence[Value], labels: Labels | None = None) -> Value:
    """Values of one shape, along a new first dimension."""
    if not items:
        return from_numbers(np.empty(0))
    first = items[0]
    for item in items:
        if item.shape != first.shape:
            raise ModelError(
                f"the items of this array differ in shape: {shape_text(first.shape)}, then {shape_text(item.shape)}",
                hint="give every row the same length, with `NA` for a missing value",
            )
    require_array((len(items), *first.shape), "this array")
    parts = [matched(item, first) if item.dims else item for item in common_states(items)]
    constants = [values for part in parts if (values := part.known()) is not None]
    whole = arrays.constant(constants) if len(constants) == len(parts) else arrays.stack([p.array for p in parts])
    mask = ONE
    if any(part.mask is not ONE for part in parts):
        mask = arrays.at(arrays.stack([Array(part.mask, part.dims) for part in parts]), *whole.dims)
    return Value(whole.expr, whole.dims, (labels or range(1, len(items) + 1), *first.labels), parts[0].states, mask)


def as_value(thing: Thing) -> Value | None:
    """A table with one column serves as that column, and an object of like fields as a labelled array."""
    if not isinstance(thing, Record):
        return thing if isinstance(thing, Value) else None
    if thing.table is not None:
        return as_value(thing.get(thing.fields[0])) if len(thing.fields) == 1 else None
    items = [item for field in thing.fields if (item := as_value(thing.get(field))) is not None]
    alike = len(items) == len(thing.fields) and len({item.shape for item in items}) == 1
    return stacked(items, thing.fields) if alike else None


def known_number(value: Value, what: str) -> float:
    numbers = numeric(value).known()
    if numbers is None or numbers.ndim or np.isnan(numbers):
        found = "random" if value.random else shape_text(value.shape) if value.dims else "not one known number"
        raise ModelError(f"{what} must be a single constant, and this is {found}", hint="give a number")
    return float(numbers)


def known_count(value: Value, what: str, least: int = 0) -> int:
    number = known_number(value, what)
    if not least <= number < np.inf or number != int(number):
        raise ModelError(f"{what} must be a whole number, {least} or more, not {number:g}", hint="give a whole number")
    return int(number)
