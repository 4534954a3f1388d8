"""Lower `table` and `factor` statements."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Sequence
from itertools import chain, count, product
from typing import Literal

import numpy as np

from bayesrun.algebra import arrays
from bayesrun.algebra.build import flat_position, log, lookup, total
from bayesrun.algebra.graph import Array, Constant, Expr, Positions, Take
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.distributions.mixtures import Choice
from bayesrun.errors import BayesError, ModelError, listing, located, try_each
from bayesrun.model.expressions.indexing import first_where
from bayesrun.model.expressions.labels import match_state, truth_values
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.expressions.values import (
    BOOL,
    Value,
    as_text,
    from_numbers,
    in_order_of,
    no_such_state,
    shape_text,
    stacked,
)
from bayesrun.model.expressions.written import plain_numbers
from bayesrun.model.laws import Potential
from bayesrun.model.networks import Column, TableFactor, over_positions
from bayesrun.model.statements.distributions import Lowered, Lowering, is_distribution
from bayesrun.model.statements.regions import Region, unbound
from bayesrun.model.variables import RandomVariable
from bayesrun.syntax import nodes as ast

# A row this close to summing to 1 is rescaled, with a note unless it is closer than the second.
_RESCALED, _UNREMARKED = 0.005 + 1e-12, 1e-6
_ROUNDING = 1e-14  # is left alone, so that a saved table reads back digit for digit
_RESCALING = "line {}: the row sums to {:.8g}, and was rescaled to 1"


class Lookup:
    """Which of a statement's rows applies to each combination of some discrete values."""

    def __init__(self, region: Region, keys: Sequence[ast.Expression], rows: Sequence[ast.Row], width: int) -> None:
        self.region, self._written = region, keys
        self.keys = [self._key(region.scope, key) for key in keys]
        self.states = [key.states or () for key in self.keys]
        shape = tuple(map(len, self.states))
        hint = "use fewer parents, add nodes in between, or use `NoisyOr`"
        region.scope.names.budget.require(math.prod(shape) * (width + 1), "this table", region.span, hint)
        if type(rows) is ast.PlainRows and len(rows) == math.prod(shape):
            found = list(map(dict(zip(rows.keys, count())).get, product(*self.states)))
            if None not in found:
                self.which: Positions = np.array(found).reshape(shape)
                return
        self.which = np.full(shape, -1)
        try_each(lambda at: self._claim(rows[at], at), range(len(rows)))
        if (self.which < 0).any():
            missing = np.argwhere(self.which < 0)
            shown = (", ".join(states[i] for states, i in zip(self.states, at, strict=True)) for at in missing[:4])
            more = f", and {len(missing) - 4} more" if len(missing) > 4 else ""
            message = (
                f"no row covers {listing(map('`{}`'.format, shown), 'or')}{more}" if keys else "this table is empty"
            )
            raise ModelError(message, region.span, "add a row for it; `*` matches any state")

    def _key(self, scope: Scope, node: ast.Expression) -> Value:
        with located(node.span):
            value = as_text(scope.value(unbound(node)))
            if not value.states:
                raise ModelError(f"`{node.span.text}` is missing (NA)", hint="a table depends on values that are known")
            if value.dims:
                raise ModelError(
                    f"`{node.span.text}` is {shape_text(value.shape)}", hint="list its elements one by one"
                )
            return value

    def _claim(self, row: ast.Row, position: int) -> None:
        names = [key.span.text for key in self._written]
        if len(row.keys) != len(self.keys):
            hint = (
                f"start it with a state for each of {listing(names)}, then `:`"
                if self.keys
                else "without parents after `|`, give just the probabilities, in the order of the states"
            )
            raise ModelError(
                f"this row has {len(row.keys)} states before its colon, not {len(self.keys)}", row.span, hint
            )
        index: list[int | slice] = []
        for key, value, states, name in zip(row.keys, self.keys, self.states, names, strict=True):
            if isinstance(key, ast.Star):
                index.append(slice(None))
            elif key.text in states:
                index.append(states.index(key.text))
            elif truth_values(states) and key.text in (*BOOL, "0", "1"):
                index.append(match_state(key.text, states) or 0)
            elif value.random:
                with located(key.span):
                    raise no_such_state(key.text, states, name)
            else:
                return  # Data need not hold every value that the table allows for.
        covered = self.which[(*index, ...)]
        if not (covered < 0).any():
            raise ModelError("this row can never match: earlier rows cover it", row.span, "the first matching row wins")
        covered[covered < 0] = position

    def row(self) -> Expr:
        return lookup(self.which.astype(np.float64), flat_position([key.expr for key in self.keys], self.which.shape))

    def columns(self) -> list[Column] | None:
        """The keys, if all are plain elements of nodes."""
        columns = []
        for key in self.keys:
            read = key.expr
            if not isinstance(read, Take) or not isinstance(read.position, Constant):
                return None
            if not isinstance(read.source, RandomVariable) or read.source.states != key.states:
                return None
            columns.append(Column(read.source, self.region.positions(read.position)))
        return columns


def lower_table(
    region: Region, table: ast.Table, states: tuple[str, ...] | None, notes: list[str]
) -> Lowered | tuple[list[Column], Floats]:
    """A table's distribution or, where it is all numbers and its parents are nodes, those parents and numbers."""
    try:
        return _lower_table(region, table, states, notes)
    except BayesError as error:
        if re.search(r"\b0,[0-9]", text := table.span.text) and not re.search(r"\.[0-9]", text):
            error.hint = "write decimals with a point: `0,5` is two numbers"
        raise


def _lower_table(
    region: Region, table: ast.Table, states: tuple[str, ...] | None, notes: list[str]
) -> Lowered | tuple[list[Column], Floats]:
    found = Lookup(region, table.parents, table.rows, len(states or ()))
    columns = found.columns()
    if columns is not None and (numbers := _plain_probabilities(table.rows, states, notes)) is not None:
        return columns, numbers.take(found.which, 0)
    scope, name = region.scope, table.target.span.text
    drawn = [len(row.entries) == 1 and _names_a_distribution(row.entries[0]) for row in table.rows]
    if states is None and not all(drawn):
        raise ModelError(
            f"`{name}` has no states for these probabilities", region.span, f"declare them: `node {name}: {{a, b}}`"
        )

    def probabilities(row: ast.Row) -> Value:
        with located(row.span):
            return _probabilities(scope, row, states or (), notes)

    written = (row for row, is_drawn in zip(table.rows, drawn, strict=True) if not is_drawn)
    rows = try_each(probabilities, written)
    lowering = Lowering()
    if any(drawn):
        options = [
            lowering.lower(scope, row.entries[0], states) if is_drawn else over_positions(rows.pop(0).array)
            for row, is_drawn in zip(table.rows, drawn, strict=True)
        ]
        if len({option.shape for option in options}) > 1:
            raise ModelError(
                "the distributions in this table differ in shape", region.span, "give every row the same shape"
            )
        return lowering.result(Choice(found.row(), options) if len(options) > 1 else options[0])
    whole = stacked(rows)
    if columns is not None and (numbers := whole.known()) is not None:
        return columns, numbers[found.which]
    return lowering.result(over_positions(Array(substitute(whole.expr, {whole.dims[0]: found.row()}), whole.dims[1:])))


def _plain_probabilities(rows: Sequence[ast.Row], states: tuple[str, ...] | None, notes: list[str]) -> Floats | None:
    """The usual table, of written numbers with no fault, needs no expressions."""
    if type(rows) is not ast.PlainRows:
        return None
    written = [(1 - own[0], *own) if len(own) == 1 else own for own in rows.numbers] if states == BOOL else rows.numbers
    sums = list(map(sum, written))
    worst = max(max(sums) - 1, 1 - min(sums))
    if set(map(len, written)) != {len(states or ())} or min(chain(*written)) < 0 or worst > _RESCALED:
        return None
    if worst > _UNREMARKED:
        line, start = rows.span.line, rows.span.start
        for row, own in zip(rows, sums, strict=True):
            line, start = line + row.span.source.text.count("\n", start, row.span.start), row.span.start
            notes += [_RESCALING.format(line, own)] * (abs(own - 1) > _UNREMARKED)
    divisors: Floats = np.array([1.0 if abs(own - 1) < _ROUNDING else own for own in sums])
    return np.array(written, np.float64) / divisors[:, None]


def _names_a_distribution(node: ast.Expression) -> bool:
    """Also a misspelt one, so that it is reported as such."""
    return is_distribution(node) or (
        isinstance(node, ast.Call) and node.function[0].isupper() and node.function != "Phi"
    )


def _entries(scope: Scope, row: ast.Row) -> Value:
    numbers = plain_numbers(row.entries)
    if numbers is not None:
        return from_numbers(numbers)
    values = [scope.number(entry) for entry in row.entries]
    return values[0] if len(values) == 1 and values[0].dims else stacked(values)


def _probabilities(scope: Scope, row: ast.Row, states: tuple[str, ...], notes: list[str]) -> Value:
    entries = _entries(scope, row)
    if entries.shape == (1,) and states == BOOL:
        chance = arrays.element(entries.array, 0)
        entries = stacked([Value(1 - chance), Value(chance)])
        _check_range(chance, 1, "a probability")
    if entries.shape != (len(states),):
        found = entries.shape[0] if len(entries.dims) == 1 else shape_text(entries.shape)
        message = f"this row needs {len(states)} probabilities, and has {found}"
        raise ModelError(message, hint=f"give one for each of {listing(states)}, in that order")
    if not isinstance(entries.labels[0], range):
        entries = in_order_of((states,), entries)
    if entries.random:
        return entries
    _check_range(entries.expr, 1 + _RESCALED, "a probability")
    sums = total(entries.expr, *entries.dims)
    assert isinstance(sums, Constant)
    worst = float(sums.values.flat[np.abs(sums.values - 1).argmax()]) if sums.values.size else 1.0
    if abs(worst - 1) > _RESCALED:
        raise ModelError(
            f"this row sums to {worst:.6g}, not 1", hint="a row gives the probability of each of the node's own states"
        )
    if abs(worst - 1) > _UNREMARKED:
        notes.append(_RESCALING.format(row.span.line, worst))
    return entries if abs(worst - 1) < _ROUNDING else entries.holding(entries.expr / sums)


def _check_range(entries: Expr, most: float, what: str) -> None:
    if isinstance(entries, Constant) and not ((entries.values >= 0) & (entries.values <= most)).all():
        bad = first_where(Constant(~((entries.values >= 0) & (entries.values <= most)), entries.axes), entries)
        hint = "it must lie between 0 and 1" if most < 2 else "it must be finite, and 0 or more"
        raise ModelError(f"{what} cannot be {'NA' if bad != bad else f'{bad:g}'}", hint=hint)


def _singles(scope: Scope, rows: Sequence[ast.Row], statement: Literal["utility", "factor"]) -> Value:
    """The one number of each row."""
    if type(rows) is ast.PlainRows and all(
        len(own) == 1 and (own[0] >= 0 or statement == "utility") for own in rows.numbers
    ):
        return from_numbers([own[0] for own in rows.numbers])
    values = []
    for row in rows:
        with located(row.span):
            if (entries := _entries(scope, row)).shape != (1,):
                raise ModelError(
                    f"a row of a {statement} has one number", hint="write a row for each combination of states"
                )
            values.append(Value(arrays.element(entries.array, 0)))
            if statement == "factor":
                _check_range(values[-1].expr, sys.float_info.max, "a factor's value")
    return stacked(values)


def lower_utility(scope: Scope, node: ast.Tabled) -> Value:
    found = Lookup(Region(scope, (), node.span), node.parents, node.rows, 1)
    return Value(arrays.at(_singles(scope, node.rows, "utility").array, found.row()))


def lower_factor(region: Region, factor: ast.Factor) -> TableFactor | Potential:
    found = Lookup(region, factor.variables, factor.rows, 1)
    whole, columns = _singles(region.scope, factor.rows, "factor"), found.columns()
    if columns is not None and (numbers := whole.known()) is not None:
        return TableFactor(columns, numbers[found.which], factor.span)
    plate, indices = arrays.unravel(region.axes)
    return Potential(plate, substitute(log(arrays.at(whole.array, found.row())), indices), factor.span)
