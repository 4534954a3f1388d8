"""Expressions over replaced data, in which summaries of the rows keep the values that they were fitted with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bayesrun.algebra.build import ONE, number
from bayesrun.errors import ModelError
from bayesrun.model.expressions.functions import Function
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.expressions.values import BOOL, Value, common_states, from_numbers, numeric
from bayesrun.model.expressions.written import arguments
from bayesrun.model.statements.mentions import parts
from bayesrun.syntax import nodes as ast

if TYPE_CHECKING:
    from bayesrun.model.statements.prediction import Prediction


class NewRows(Scope):
    """A number that could mean either the fitted rows or the new ones is refused."""

    names: Prediction

    def _fitted(self) -> Scope:
        fitted = Scope(self.names.fitted)
        fitted.bound, fitted.active, fitted.axes = self.bound, self.active, self.axes
        return fitted

    def _is_rows(self, value: Value) -> bool:
        return bool(value.dims) and value.dims[0] in self.names.rows

    def apply(self, node: ast.Call, function: Function, values: dict[str, Value]) -> Value:
        argument = arguments(node, function.parameters, function.required).get("x")
        if argument is None or not self.names.rests_on_rows(argument):
            return super().apply(node, function, values)
        if node.function == "levels":
            return _joined(self._fitted().value(node), function.compute(**values))
        if node.function in ("length", "size") and self._is_rows(values["x"]) and values["x"].mask is not ONE:
            raise _ambiguous(node)
        if not function.fitted or "y" in values or not self._spans_rows(argument, values["x"], values.get("axis")):
            return super().apply(node, function, values)
        if node.function in ("sum", "prod"):
            if values["x"].random:  # as in a linear predictor
                return super().apply(node, function, values)
            raise _ambiguous(node)
        if node.function in ("standardize", "cut"):
            return function.compute(**values, basis=self._fitted().value(argument))
        return self._fitted().value(node)

    def _spans_rows(self, argument: ast.Expression, x: Value, axis: Value | None) -> bool:
        if axis is None:
            return self._is_rows(x) or (x.known() is not None and not isinstance(argument, ast.List))
        rows = [slot for slot, dim in enumerate(x.dims, 1) if dim in self.names.rows]
        if not rows and x.known() is not None:  # A matrix that was put together has axes of its own.
            lengths = {dim.size for dim in self.names.rows}
            rows = [slot for slot, size in enumerate(x.shape, 1) if size in lengths]
            if len(rows) > 1:
                before = self._fitted().value(argument).shape
                rows = [slot for slot in rows if before[slot - 1] != x.shape[slot - 1]]
            if len(rows) != 1:
                raise _ambiguous(argument)
        return number(axis.expr) in rows

    def subscripted(self, base: Value, indices: Sequence[ast.Expression], name: str) -> Value:
        """The rows that a condition picks are rows too. It may not look at any one row, which could be old or new."""
        chosen, first = super().subscripted(base, indices, name), indices[0]
        if self._is_rows(base) and self.names.rests_on_rows(first) and (flags := self.value(first)).states == BOOL:
            for part in parts(first) if flags.dims and flags.known() is None else ():
                if isinstance(part, ast.Index) and self.names.rests_on_rows(part):
                    raise _ambiguous(part)
            self.names.rows.update(chosen.dims[:1] if flags.dims else ())
        return chosen

    def combine(self, node: ast.Binary, left: Value, right: Value) -> Value:
        for side, own, other in ((node.left, left, right), (node.right, right, left)):
            single = None if own.dims else number(own.expr)
            varies = other.dims or other.random or other.expr.axes
            if single is not None and varies and self.names.rests_on_rows(side):
                before = number(numeric(self._fitted().value(side)).expr)
                if before is not None and before != single:
                    raise _ambiguous(side)
        return super().combine(node, left, right)


def _joined(fitted: Value, new: Value) -> Value:
    """The fitted levels in their places, and then those that only the new rows have."""
    fitted, new = common_states([fitted, new])
    before, after = np.asarray(fitted.known()), np.asarray(new.known())
    return from_numbers(np.concatenate([before, after[~np.isin(after, before)]]))._replace(states=fitted.states)


def _ambiguous(node: ast.Expression) -> ModelError:
    return ModelError(
        f"it is unclear whether `{node.span.text}` means the fitted rows or the new ones",
        node.span,
        "give the number as data of its own; `mean`, `sd`, `min` and `max` keep their fitted values",
    )
