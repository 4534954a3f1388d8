"""A model with new observations, which borrows the lowered queries and the plans of one that it is like.

With the same shapes and gaps, that is the model that it came from. A chain that meets another length or new gaps
borrows from a roomy model, whose stand-in data are at least as long and have no gaps.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bayesrun.errors import BayesError
from bayesrun.evaluator import Evaluator
from bayesrun.model.inputs import Cells, DataValue
from bayesrun.model.laws import Problem
from bayesrun.model.lengths import Growth
from bayesrun.model.model import Model
from bayesrun.model.rebinding import Rebinding, uses
from bayesrun.model.series import LONG
from bayesrun.planner.planner import Planner
from bayesrun.planner.plans import Unplanned, cached
from bayesrun.planner.rewrites import is_chain
from bayesrun.planner.routes import gaussian_method
from bayesrun.posteriors.base import Settings
from bayesrun.queries.functions import handler
from bayesrun.queries.packed import Packed
from bayesrun.queries.question import Context, Result
from bayesrun.queries.reply import Reply
from bayesrun.queries.scope import QueryScope
from bayesrun.queries.statement import Query, names_used
from bayesrun.syntax import nodes as ast
from bayesrun.syntax.parser import parse_query

# Queries that learn nothing about the data but from the planner, by how many arguments they have.
_OF_NONE, _OF_ONE = ("log_evidence", "mpe"), ("P", "posterior", "filter", "map", "E", "Var", "SD")
_LEAST_ROOM, _LONGEST_GAUSSIAN = 256, 1 << 14  # steps


class Lender:
    """Gives a model new data."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator, self._rebinding = evaluator, Rebinding.of(evaluator.model)
        self._longest = _longest_part(evaluator.model)
        self._growth = cache(lambda ranks: Growth(evaluator.declarations.statements, dict(ranks)))
        self._roomy: dict[object, _Roomy] = {}
        self._lock = threading.Lock()

    @cached_property
    def needs(self) -> tuple[frozenset[str] | None, bool]:
        return _needs_of(self.evaluator.declarations.queries)

    def with_data(self, data: Mapping[str, DataValue]) -> Evaluator:
        rebinding = self._rebinding.with_data(data)
        # A short model is planned as a network, which keeps no plans.
        long = rebinding is not None and any(len(cells.values) > LONG for cells in rebinding.data.values())
        part = self._part(data) if self._longest and not long else None
        return self.built(data) if rebinding is None and part is None else Rebound(self, data, rebinding, part)

    def built(self, data: Mapping[str, DataValue]) -> Evaluator:
        return Evaluator(self.evaluator.declarations, {**self.evaluator.data, **data}, self.evaluator.budget)

    def _part(self, data: Mapping[str, Any]) -> _Part | None:
        """None unless the data are arrays of one length that are only observed, and numbers that are that length."""
        arrays, lengths = {}, set()
        for name, cells in data.items():
            if not isinstance(cells, Cells):
                return None
            if cells.values.ndim:
                arrays[name] = cells
            lengths.add(len(cells.values) if cells.values.ndim else cells.values.item())
        ranks = tuple([(name, cells.values.ndim) for name, cells in data.items()])
        if len(lengths) != 1 or not arrays or not (own := self._rebinding.length(arrays)):
            return None
        if (length := int(*lengths)) > self._longest:
            return None
        if length >= self._growth(ranks).least:
            room = max(_LEAST_ROOM, 1 << (length - 1).bit_length())
            room += room == own  # A model that holds at two lengths has no shape that fits only by chance.
        elif (room := length) != own:
            return None
        try:
            roomy = self._roomy.get((ranks, room)) or self._with_room(data, ranks, room)
        except BayesError:
            return None
        return roomy.part(arrays, length, room - length)

    def _with_room(self, data: Mapping[str, Any], ranks: object, room: int) -> _Roomy:
        with self._lock, self.evaluator.budget.in_force():
            stand_ins = {name: _stand_in(cells, room) for name, cells in data.items()}
            return cached(self._roomy, (ranks, room), lambda: _Roomy(self.built(stand_ins), self._growth(ranks)))


def _longest_part(model: Model) -> float:
    """Up to what length a roomy model is worth making. A Gaussian chain saves only what does not grow with that."""
    if not is_chain(model.laws):
        return 0
    if all(variable.finite or variable.role == "missing" for variable in model.variables):
        return math.inf
    return _LONGEST_GAUSSIAN if gaussian_method(Problem(tuple(model.laws))) else 0


def _stand_in(cells: Cells, room: int) -> Cells:
    if not cells.values.ndim:
        return cells._replace(values=np.array(float(room)))
    rows = cells.values.reshape(len(cells.values), -1)
    rows = np.where(np.isnan(rows), np.nan_to_num(np.fmax.reduce(rows), nan=1), rows)
    return cells._replace(values=np.resize(rows, (room, *cells.values.shape[1:])))


class _Roomy:
    """The model for stand-in data."""

    def __init__(self, evaluator: Evaluator, growth: Growth) -> None:
        self.evaluator, self._growth, self._rebinding = evaluator, growth, Rebinding.of(evaluator.model)
        growing = (variable for variable in evaluator.model.variables if variable.name in growth.beyond)
        self._widths = {variable: math.prod(variable.shape[1:]) for variable in growing}
        self._steps = WeakKeyDictionary[object, tuple[float, int]]()

    def part(self, arrays: Mapping[str, Cells], length: int, cut: int) -> _Part | None:
        sizes = {variable: variable.size - cut * width for variable, width in self._widths.items()}
        rebinding = self._rebinding.with_data(arrays, sizes)
        return _Part(self, rebinding, self.evaluator.planner.rebound(rebinding), length, cut) if rebinding else None

    def steps(self, query: Query) -> tuple[float, int]:
        """The least length at which a query means the same, and the steps of its answer if that grows."""
        if (found := self._steps.get(query.shared)) is None:
            call, needs, steps = query.node.expression, self._growth.needs, 0
            assert isinstance(call, ast.Call)
            least = max(needs(call.arguments, whole=True), needs((call.given, query.node.given, query.node.options)))
            if call.function == "mpe":
                only, *others = self.evaluator.model.variables
                least, steps = math.inf if others or only not in self._widths else least, only.size
            elif needs(call.arguments) > least:
                steps = QueryScope(query.shared).value(call.arguments[0]).shape[0]
            self._steps[query.shared] = found = least, steps
        return found


class _Part(NamedTuple):
    """Data that fill a roomy model but for their gaps, and for the last steps, which are `cut`."""

    roomy: _Roomy
    rebinding: Rebinding
    planner: Planner
    length: int
    cut: int

    def serves(self, names: frozenset[str] | None) -> bool:
        return names is not None and names.isdisjoint(self.rebinding.stale)

    def trimmed(self, query: Query, result: Result) -> Result:
        if query.node.expression.function == "mpe" and self.rebinding.has_gaps:  # type: ignore[attr-defined]
            raise Unplanned  # since they would be part of the answer
        if not self.cut:
            return result
        least, steps = self.roomy.steps(query)
        if least > self.length:
            raise Unplanned
        if not steps:
            return result
        whole, labels = result.content, result.labels
        width, rest = divmod(len(whole), steps)
        if rest or not isinstance(whole, Packed) or (content := whole.head(width * (steps - self.cut))) is None:
            raise Unplanned
        return result._replace(content=content, detail=None, labels=labels and (labels[0][: -self.cut], *labels[1:]))


class Rebound(Evaluator):
    """It is built from its declarations only for what it cannot borrow."""

    def __init__(
        self, lender: Lender, data: Mapping[str, DataValue], rebinding: Rebinding | None, part: _Part | None
    ) -> None:
        self._lender, self._new, self._part, origin = lender, data, part, lender.evaluator
        self.declarations, self.budget, self._seed = origin.declarations, origin.budget, origin._seed
        self.data, self._planner = {**origin.data, **data}, origin.planner.rebound(rebinding) if rebinding else None

    @cached_property
    def _built(self) -> Evaluator:
        with self.budget.in_force():
            return self._lender.built(self._new)

    model = property(lambda self: self._built.model)
    planner = property(lambda self: self._built.planner)

    def with_data(self, data: Mapping[str, DataValue]) -> Evaluator:
        return self._lender.with_data({**self._new, **data})

    def ask(self, text: str, settings: Settings, given: Mapping[str, Any] | None) -> Reply:  # type: ignore[override]
        names, plain = _needs(text)
        if (part := self._part) and given is None and plain and part.serves(names):
            with suppress(BayesError, Unplanned):
                reply = part.roomy.evaluator.ask(text, settings, None, part.planner)
                return self._own(part, reply, text, settings)
        if self._may_borrow(names):
            return self._lender.evaluator.ask(text, settings, given, self._planner)
        return self._built.ask(text, settings, given)

    def run(self, settings: Settings) -> tuple[list[Reply], Sequence[str]]:  # type: ignore[override]
        names, plain = self._lender.needs
        if (part := self._part) and plain and part.serves(names):
            with suppress(BayesError, Unplanned):
                replies, notes = part.roomy.evaluator.run(settings, part.planner)
                return [self._own(part, reply, at, settings) for at, reply in enumerate(replies)], notes
        if self._may_borrow(names):
            return self._lender.evaluator.run(settings, self._planner)
        return self._built.run(settings)

    def _may_borrow(self, names: frozenset[str] | None) -> bool:
        return self._planner is not None and names is not None and names.isdisjoint(self._new)

    def _own(self, part: _Part, reply: Reply, asked: str | int, settings: Settings) -> Reply:
        """`asked` is the query's text, or its place in the file."""

        def origin() -> tuple[Query, Context]:
            return self.query(asked) if isinstance(asked, str) else self.queries[asked], self.context(settings)

        assert reply.origin is not None
        return Reply(reply.node, part.trimmed(reply.origin()[0], reply.result), None, origin)


def _needs_of(nodes: Sequence[ast.Query]) -> tuple[frozenset[str] | None, bool]:
    """The names that some queries read, if they may be borrowed at all, and whether a roomy model may answer them."""
    used = [names for node in nodes if (names := names_used(node)) is not None]
    names = frozenset[str]().union(*used) if nodes and len(used) == len(nodes) else None
    return names, names is not None and all(_is_plain(node) and node.name not in names for node in nodes)


def _is_plain(node: ast.Query) -> bool:
    call = node.expression
    if not isinstance(call, ast.Call) or call.named or len(call.arguments) > 1:
        return False
    queries = sum(isinstance(use, ast.Call) and handler(use.function) is not None for use in uses(node))
    return queries == 1 and call.function in (_OF_ONE if call.arguments else _OF_NONE)


@lru_cache(maxsize=2048)
def _needs(text: str) -> tuple[frozenset[str] | None, bool]:
    return _needs_of([parse_query(text, "<query>")])
