"""Select elements of an array, or rows and columns of a table, by label."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.alignment import spread
from bayesrun.algebra.arrays import known
from bayesrun.algebra.build import ONE, counter, where
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Recurrence, Take, ordered, shape_of, walk
from bayesrun.errors import ModelError, did_you_mean, listing
from bayesrun.model.expressions.labels import match_state, number_text
from bayesrun.model.expressions.values import (
    BOOL,
    Record,
    Thing,
    Value,
    as_text,
    counting,
    in_states,
    matched,
    numeric,
    shape_text,
    state_numbers,
)
from bayesrun.model.ranges import range_of
from bayesrun.model.variables import Labels


class Subscript(NamedTuple):
    """One index. Ranges and lists are `crossed` with the other indices; other arrays pair up, element by element."""

    value: Value
    crossed: bool


def label_texts(labels: Labels) -> tuple[str, ...]:
    return tuple(label if isinstance(label, str) else number_text(label) for label in labels)


def first_where(fault: Expr, shown: Expr) -> float | None:
    """The value of the constant `shown` at the first place where the constant `fault` is true."""
    assert isinstance(fault, Constant) and isinstance(shown, Constant)
    axes = ordered((*fault.axes, *shown.axes))
    if fault.extent.high < 1 or 0 in shape_of(axes):
        return None
    return float(spread(shown.values, shown.axes, axes)[spread(fault.values == 1, fault.axes, axes)][0])


def index(base: Value, subscripts: Sequence[Subscript | None], name: str, active: Expr, guarded: bool = False) -> Value:
    """`base[subscripts]`, where None is `*`. Only the places where `active` is true need to exist.

    A random index that can miss is an error, unless it is `guarded`; where it then misses, the value is NaN.
    """
    if len(subscripts) > len(base.dims):
        raise ModelError(
            f"`{name}` is {shape_text(base.shape)}, so it cannot take {len(subscripts)} "
            + ("index" if len(subscripts) == 1 else "indices"),
            hint="give one index for each axis",
        )
    indices: dict[Axis, Expr | Axis] = {}
    dims: list[Axis] = []
    labels: list[Labels] = []
    mask, paired = ONE, None
    whole = {dim for dim, subscript in zip(base.dims, [*subscripts, *[None] * len(base.dims)]) if subscript is None}  # noqa: B905
    for slot, (dim, own) in enumerate(zip(base.dims, base.labels, strict=True)):
        subscript = subscripts[slot] if slot < len(subscripts) else None
        if subscript is None:
            dims.append(dim)
            labels.append(own)
            continue
        value = subscript.value
        if value.states == BOOL and value.dims and not (len(own) == 2 and _is_truth_labelled(own)):
            value = _chosen(value, Value(ONE, (dim,), (own,)), name)
            indices[dim] = value.expr
        else:
            if paired is not None and value.dims and not subscript.crossed:
                value = matched(value, paired)
            elif not (whole | set(dims)).isdisjoint(value.dims):
                value = value.fresh()
            if value.dims and not subscript.crossed:
                paired = value
            indices[dim] = _positions(value, own, name, active & value.mask, guarded)
        mask = mask & value.mask
        labels += [label for axis, label in zip(value.dims, value.labels, strict=True) if axis not in dims]
        dims += [axis for axis in value.dims if axis not in dims]
    result = base.moved(indices, tuple(dims), tuple(labels))
    if base.mask is not ONE and not whole and not result.mask.sources:
        if first_where(~result.mask & mask & active, ONE) is not None:
            raise ModelError(f"no statement defines this element of `{name}`", hint="check the ranges of its indices")
        return result._replace(mask=mask)
    return result._replace(mask=mask if result.mask.sources else mask & result.mask)


def _is_truth_labelled(labels: Labels) -> bool:
    return labels == range(2) or (
        not isinstance(labels, range) and set(state_numbers(label_texts(labels)) or ()) == {0, 1}
    )


def _chosen(flags: Value, along: Value, name: str) -> Value:
    """The positions where a true/false array is true. One that varies with a binder gives the most, with a mask."""
    test = matched(flags, along).expr
    if not isinstance(test, Constant) or test.extent.has_gaps:
        raise ModelError(
            f"a true/false index into `{name}` must be constant, with nothing missing",
            hint="multiply by the condition instead, as in `sum(x * (z == 1))`",
        )
    binders, (own,) = tuple(axis for axis in test.axes if axis not in along.dims), along.labels
    truths = np.asarray(known(Array(test, (*binders, *along.dims)))) == 1
    counts = truths.sum(axis=-1)
    axis = Axis(int(counts.max(initial=0)))
    positions = np.argsort(~truths, axis=-1, kind="stable")[..., : axis.size]
    labels = range(1, axis.size + 1) if binders or isinstance(own, range) else tuple(own[at] for at in positions)
    mask = counter(axis) < Constant(counts, binders) if binders else ONE
    return Value(Constant(positions, (*binders, axis)), (axis,), (labels,), mask=mask)


def _positions(value: Value, labels: Labels, name: str, active: Expr, guarded: bool) -> Expr:
    """Where each element of `value` stands among `labels`."""
    if isinstance(labels, range) and (value.states is None or state_numbers(value.states) is not None):
        numbers = numeric(value).expr
        position = numbers - labels.start
        if isinstance(position, Constant):
            if position.extent.within(len(labels)):
                return position
            at = position.values
            wrong = Constant(~((at >= 0) & (at < len(labels)) & (at == np.floor(at))), position.axes)
            if (bad := first_where(wrong & active, numbers)) is not None:
                raise _no_such_element(name, "NA" if np.isnan(bad) else number_text(bad), labels)
            return where(wrong, 0, position) if len(labels) else position
        low, high, whole = range_of(numbers)
        if not whole:
            raise ModelError(f"an index into `{name}` must be discrete", hint="use `floor`, `cut` or `if`")
        if labels.start <= low and high < labels.stop:
            return position
        # The bounds are reached for certain only by one variable, shifted or scaled alike in every row.
        reads = [node for node in walk(numbers) if isinstance(node, Take) and not node.position.sources]
        varying = {node for node in walk(numbers) if isinstance(node, Constant) and node.axes}
        certain = len(reads) == 1 and varying <= {reads[0].position} and not isinstance(reads[0].source, Recurrence)
        if certain and not guarded:
            reached = number_text(low if low < labels.start else high)
            raise _no_such_element(name, reached, labels, ", which this index can reach")
        return where((position >= 0) & (position < len(labels)), position, np.nan)
    texts, value = label_texts(labels), as_text(value)
    assert value.states is not None
    position = in_states(value, texts, strict=False)
    if isinstance(position, Constant):
        wrong = Constant(~(position.values >= 0), position.axes)
        if (bad := first_where(wrong & active, value.expr)) is not None:
            raise _no_such_element(name, "NA" if np.isnan(bad) else value.states[int(bad)], labels)
        return where(wrong, 0, position)
    for state in value.states:
        if not guarded and match_state(state, texts) is None:
            raise _no_such_element(name, state, labels, ", which this index can reach")
    return where(position >= 0, position, np.nan) if guarded else position


def _no_such_element(name: str, text: str, labels: Labels, remark: str = "") -> ModelError:
    if text == "NA":
        return ModelError(f"an index into `{name}` is missing (NA)", hint="fill in or leave out the rows with gaps")
    hint: str | None = (
        f"its indices run from {labels.start} to {labels.stop - 1}" if isinstance(labels, range) else None
    )
    if hint is None:
        hint = did_you_mean(text, label_texts(labels)) or f"its labels are {listing(label_texts(labels))}"
    elif not text.lstrip("-")[:1].isdigit():
        hint += f"; to index by state, label it: `{{{text}: ..., ...}}`"
    return ModelError(f"`{name}` has no element {text}{remark}", hint=hint if len(labels) else "it is empty")


def field(record: Record, name: str) -> Thing:
    """A column or field, whatever its letter case where only one can be meant."""
    matches = [name] if name in record.fields else [own for own in record.fields if own.casefold() == name.casefold()]
    if len(matches) != 1:
        kind = "field" if record.table is None else "column"
        hint = did_you_mean(name, record.fields) or f"it has {listing(map('`{}`'.format, record.fields))}"
        raise ModelError(f"`{record.name}` has no {kind} `{name}`", hint=hint)
    return record.get(matches[0])


def part_of_table(record: Record, subscript: Value, name: str) -> Record:
    """Some columns of a table, by name, or some rows, by number or condition."""
    table, numbers = record.table, subscript.known()
    assert table is not None
    if numbers is None or numbers.ndim != 1:
        raise ModelError(
            "a table is indexed by a list of column names, or by a constant condition on its rows",
            hint='as in `cases[["a", "b"]]` or `cases[cases.age > 65]`; one column is `cases.a`',
        )
    if subscript.states not in (None, BOOL):
        columns = tuple(subscript.states[int(code)] for code in numbers)
        for column in columns:
            field(record, column)
        stored = [column for column in columns if column in table.columns]
        return Record(name, columns, lambda column: field(record, column), table.select(None, stored))
    axis = Axis(len(table))
    everything = Value(counter(axis), (axis,), counting([axis.size]))
    rows = index(everything, [Subscript(subscript, True)], record.name, ONE)
    positions = rows.known()
    assert positions is not None

    def get(column: str) -> Thing:
        whole = record.get(column)
        assert isinstance(whole, Value)
        return whole.moved({whole.dims[0]: rows.expr}, rows.dims, counting(rows.shape))

    return Record(name, record.fields, get, table.select(positions.astype(np.intp), None))
