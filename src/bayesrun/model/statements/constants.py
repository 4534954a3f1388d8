"""The numeric constants in a model's priors, and the laws that follow when one of them is changed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.build import take
from bayesrun.algebra.rewrite import Replacement
from bayesrun.distributions.registry import FAMILIES, bind
from bayesrun.errors import BayesError
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.expressions.values import Value
from bayesrun.model.laws import Law
from bayesrun.model.model import Model
from bayesrun.model.statements.unknowns import Unknown
from bayesrun.model.variables import element_names
from bayesrun.syntax import nodes as ast


class PriorConstant(NamedTuple):
    """One number of `node`, a largest constant part of an argument. `direction` is 1 at its place, and 0 elsewhere."""

    statement: ast.Prior | ast.Nodes
    node: ast.Expression
    argument: str
    value: float
    direction: np.ndarray

    def laws(self, model: Model, step: float) -> dict[Law, Law]:
        """What each law becomes, over the same variables, when `step` is added to the constant."""
        span = self.node.span
        moved = ast.Binary(span, "+", self.node, _literal(self.node, step * self.direction))
        changed = _replaced(self.statement, self.node, moved)
        laws: dict[Law, Law] = {}
        for name, old in model.names.unknowns.items():
            definitions = model.names.declarations.names[name]
            if isinstance(definitions, list) and any(own is self.statement for own, _ in definitions):
                definitions = [(changed if own is self.statement else own, target) for own, target in definitions]
                new = Unknown(name, definitions, Scope(model.names), model.names.declarations.tables.get(name, []), [])
                same = Replacement({new.variable: partial(take, old.variable)})
                laws.update(zip(old.laws(), (law.map(same) for law in new.laws()), strict=True))
        return laws


def prior_constants(model: Model) -> list[PriorConstant]:
    """Those of the `prior` statements, or if there are none, of the nodes' distributions."""
    statements = model.names.declarations.statements
    chosen: list[ast.Prior | ast.Nodes] = [own for own in statements if isinstance(own, ast.Prior)]
    chosen = chosen or [own for own in statements if isinstance(own, ast.Nodes)]
    return [
        PriorConstant(
            statement, node, name, float(numbers.flat[at]), np.eye(1, numbers.size, at).reshape(numbers.shape)
        )
        for statement in chosen
        if statement.distribution is not None
        for node, argument, value in _parts(Scope(model.names), statement.distribution, "")
        if (numbers := value.known()) is not None
        for at, name in enumerate(element_names(argument, value.labels))
        if np.isfinite(numbers.flat[at])
    ]


def _parts(scope: Scope, node: ast.Expression, argument: str) -> Iterator[tuple[ast.Expression, str, Value]]:
    """Counts, probabilities that sum to 1 and symmetric matrices cannot change a little, one number at a time."""
    if isinstance(node, ast.Call) and node.function in FAMILIES:
        parameters = bind(node.function, len(node.arguments), [named.name for named in node.named])
        for parameter, own in zip(parameters, [*node.arguments, *(named.value for named in node.named)], strict=True):
            if parameter.structure in (None, "increasing"):
                yield from _parts(scope, own, parameter.name)
        return
    try:
        value = scope.value(node) if argument else None
    except BayesError:  # it uses a binder
        value = None
    if value is not None and not value.random:
        yield from [(node, argument, value)] * (value.states is None)
        return
    inner: tuple[ast.Expression, ...] = ()
    match node:
        case ast.Binary():
            inner = node.left, node.right
        case ast.Unary(operand=only) | ast.Comprehension(body=only):
            inner = (only,)
        case ast.Conditional():
            inner = node.then, node.otherwise
        case ast.Call(arguments=items) | ast.List(items=items) | ast.Labelled(items=items):
            inner = items
    for own in inner:
        yield from _parts(scope, own, argument)


def _literal(beside: ast.Node, numbers: np.ndarray) -> ast.Expression:
    if np.ndim(numbers):
        return ast.List(beside.span, tuple(_literal(beside, row) for row in numbers))
    return ast.Number(beside.span, float(numbers))


def _replaced(tree: Any, old: ast.Node, new: ast.Node) -> Any:
    if tree is old:
        return new
    if isinstance(tree, ast.Node):
        return type(tree)(*(_replaced(getattr(tree, field), old, new) for field in tree.__match_args__))
    return tuple(_replaced(item, old, new) for item in tree) if type(tree) is tuple else tree
