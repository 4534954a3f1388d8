"""Comparisons of numbers and of states."""

from __future__ import annotations

from bayesrun.algebra.build import ZERO, equal, reduce
from bayesrun.errors import ModelError
from bayesrun.model.expressions.values import BOOL, Value, in_states, numeric, state_numbers, together
from bayesrun.model.ranges import varies_continuously


def compare(operator: str, left: Value, right: Value, names: tuple[str, str]) -> Value:
    """`names` are the two sides as written."""
    if operator == "in":
        return _member(left, right, names)
    if operator in ("=", "==", "!="):
        frame, (first, second) = together(*_comparable(left, right, names))
        return frame.holding(~equal(first, second) if operator == "!=" else equal(first, second), BOOL)
    frame, (first, second) = together(numeric(left), numeric(right))
    if operator[0] == ">":
        first, second = second, first
    return frame.holding(first <= second if operator[1:] else first < second, BOOL)


def _comparable(left: Value, right: Value, names: tuple[str, str]) -> tuple[Value, Value]:
    """Both sides as numbers, or as positions in the same states."""
    owner, other, name = left, right, names[0]
    if left.states is None or (
        right.states is not None and (right.random, right.dims != ()) > (left.random, left.dims != ())
    ):
        owner, other, name = right, left, names[1]
    if owner.states is None:
        return left, right
    if other.states is None and (other.random or not owner.random) and state_numbers(owner.states) is not None:
        return numeric(left), numeric(right)
    if owner.doubt or (other.states is None and varies_continuously(other.expr)):
        numeric(owner)
    # A constant that a variable can never equal is a slip of the pen. One that no row of data holds is just false.
    positions = other.holding(in_states(other, owner.states, name, strict=owner.random and not other.random))
    return (owner, positions) if owner is left else (positions, owner)


def _member(item: Value, options: Value, names: tuple[str, str]) -> Value:
    if varies_continuously(item.expr):
        raise ModelError(
            f"`in` lists values, and `{names[0]}` is continuous, so it never equals any of them",
            hint=f"for an interval write `a < {names[0]} < b`",
        )
    if 0 in options.shape:
        return item.holding(ZERO, BOOL)
    options = options.fresh()
    # With their dims hidden, the two sides combine as every item against every option.
    first, second = _comparable(item._replace(dims=(), labels=()), options._replace(dims=(), labels=()), names)
    return item.holding(reduce("max", equal(first.expr, second.expr) & options.mask, *options.dims), BOOL)
