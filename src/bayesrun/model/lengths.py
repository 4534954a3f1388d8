"""Whether a model with shorter data is just the first steps of the same model with longer data.

That is so if the length only ends the ranges of a first index, as in `X[t in 2..T]` or `X[t in 2..T + 5]`, and what
grows with it is read only at `t`, at `t - 3` or at `3`, or step by step as a whole. Nothing else can tell the length.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from bayesrun.model.expressions.functions import ELEMENTWISE
from bayesrun.model.statements.distributions import is_distribution
from bayesrun.model.statements.mentions import children, mentions
from bayesrun.syntax import nodes as ast


class Growth:
    """`ranks` has the number of axes of some data: arrays of one length, and numbers that are that length.

    The model is a part of every longer one from the length `least` on, which may be infinite.
    """

    def __init__(self, statements: Sequence[ast.Statement], ranks: Mapping[str, int]) -> None:
        self._ranks, self._lengths = ranks, {name for name, rank in ranks.items() if not rank}
        # For each name that grows, how many steps it has beyond the data.
        self.beyond: dict[str, float] = {name: 0 for name, rank in ranks.items() if rank}
        self._random: set[str] = set()
        rest = []
        for statement in statements:
            match statement:
                case ast.Let(target=ast.Name(name=name), value=value) if self._beyond(value) == 0:
                    self._lengths.add(name)
                case ast.Data(name=ast.Name(name=name)) if name in ranks:
                    pass
                case _:
                    rest.append(statement)
        for statement in rest:
            for target in () if isinstance(statement, ast.Likelihood) else _targets(statement):
                match target:
                    case ast.Index(base=ast.Name(name=name), indices=(ast.Binder(values=ast.Binary(right=end)), *_)):
                        if (beyond := self._beyond(end)) is not None:
                            self.beyond.setdefault(name, beyond)
                            self._random.update([] if isinstance(statement, ast.Let) else [name])
        self.least = max(map(self._least_for, rest), default=1)

    def _beyond(self, node: ast.Expression) -> float | None:
        """By how much an expression exceeds the length, if it plainly does."""
        match node:
            case ast.Name(name=name) if name in self._lengths:
                return 0
            case ast.Call(function="length", arguments=(ast.Name(name=name),), named=()):
                return 0 if self._ranks.get(name) == 1 else None
            case ast.Call(function="size", arguments=(ast.Name(name=name), ast.Number(value=1))):
                return 0 if self._ranks.get(name) else None
            case ast.Binary(operator="+", left=left, right=ast.Number(value=more)) if self._beyond(left) == 0:
                return more
        return None

    def _least_for(self, statement: ast.Statement) -> float:
        match statement:
            case ast.Likelihood(observed=ast.Name(name=name)) if self._ranks.get(name):
                return self.needs(statement.distribution, whole=True)
            case ast.Observe(conditions=conditions):
                return self.needs([node for node in conditions if not self._is_series(node)])
        match _targets(statement):
            case [ast.Index(base=ast.Name(name=name), indices=(ast.Binder(name=time), *_)), *_] if name in self.beyond:
                return self.needs(statement, time)
        return self.needs(statement)

    def _is_series(self, node: ast.Expression) -> bool:
        match node:
            case ast.Comparison(operators=("=",) | ("==",), operands=(ast.Name(name=left), ast.Name(name=right))):
                return self.beyond.get(left) == 0 and bool(self._ranks.get(right))
        return False

    def needs(self, node: object, time: str | None = None, whole: bool = False) -> float:
        """The least length from which syntax means the same at each `time`. If `whole`, its first axis may grow."""
        match node:
            case ast.Name(name=name) if name in self._lengths or name in self.beyond:
                return 1 if whole and name in self._random else math.inf
            case ast.Index(base=ast.Name(name=name), indices=(first, *rest)) if name in self.beyond:
                ragged = any(isinstance(index, ast.Binder) and time in mentions(index) for index in rest)
                return math.inf if ragged else max(self._step(name, first, time, whole), self.needs(rest, time))
            case ast.Index(base=base, indices=(first, *rest)):
                return max(self.needs(first, time, whole), self.needs([base, rest], time))
            case ast.Binder(name=name) if name == time:
                return math.inf
        whole = whole and _is_elementwise(node)
        try:
            return max([self.needs(child, time, whole) for child in children(node)], default=1)
        except RecursionError:
            return math.inf

    def _step(self, name: str, index: ast.Expression, time: str | None, whole: bool) -> float:
        match index:
            case ast.Number(value=step):
                return step
            case ast.Star() if whole and name in self._random:
                return 1
            case ast.Name(name=own) | ast.Binary(operator="-", left=ast.Name(name=own), right=ast.Number()):
                return 1 if own == time else math.inf
            case ast.Binder(name=own, values=ast.Binary(operator="..", left=ast.Number(value=first), right=end)):
                if own == time and isinstance(end, ast.Number):
                    return end.value
                return first if own == time and self._beyond(end) == self.beyond[name] else math.inf
        return math.inf


def _targets(statement: ast.Statement) -> Sequence[ast.Expression]:
    match statement:
        case ast.Nodes(targets=targets) | ast.Prior(targets=targets):
            return targets
        case ast.Let(target=target) | ast.Table(target=target) | ast.Likelihood(observed=target):
            return [target]
    return []


def _is_elementwise(node: object) -> bool:
    match node:
        case ast.Call(function=function):
            return function in ELEMENTWISE or is_distribution(node)
        case ast.Binary(operator=operator):
            return operator not in ("@", "..")
        case ast.Comparison(operators=operators):
            return "in" not in operators
    return isinstance(node, ast.Unary | ast.Conditional | ast.Named | tuple)
