"""A model with new observations, which borrows the lowered queries and the plans of the model that it came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from bayesrun.evaluator import Evaluator
from bayesrun.model.inputs import DataValue
from bayesrun.model.rebinding import Rebinding
from bayesrun.posteriors.base import Settings
from bayesrun.queries.reply import Reply
from bayesrun.queries.statement import names_used
from bayesrun.syntax.parser import parse_query


class Lender:
    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator, self._rebinding = evaluator, Rebinding.of(evaluator.model)

    def with_data(self, data: Mapping[str, DataValue]) -> Evaluator:
        if (rebinding := self._rebinding.with_data(data)) is not None:
            return Rebound(self, rebinding)
        return Evaluator(self.evaluator.declarations, {**self.evaluator.data, **data}, self.evaluator.budget)


class Rebound(Evaluator):
    """It is built from its declarations only for what it cannot borrow."""

    def __init__(self, lender: Lender, rebinding: Rebinding) -> None:
        self._lender, self._rebinding, origin = lender, rebinding, lender.evaluator
        self.declarations, self.budget, self._seed = origin.declarations, origin.budget, origin._seed
        self.data, self._planner = {**origin.data, **rebinding.data}, origin.planner.rebound(rebinding)

    @cached_property
    def _built(self) -> Evaluator:
        return Evaluator(self.declarations, self.data, self.budget)

    model = property(lambda self: self._built.model)
    planner = property(lambda self: self._built.planner)

    def with_data(self, data: Mapping[str, DataValue]) -> Evaluator:
        return self._lender.with_data({**self._rebinding.data, **data})

    def ask(self, text: str, settings: Settings, given: Mapping[str, Any] | None) -> Reply:  # type: ignore[override]
        if self._may_borrow(_names_used(text)):
            return self._lender.evaluator.ask(text, settings, given, self._planner)
        return self._built.ask(text, settings, given)

    def run(self, settings: Settings) -> tuple[list[Reply], Sequence[str]]:  # type: ignore[override]
        if all(map(self._may_borrow, map(names_used, self.declarations.queries))):
            return self._lender.evaluator.run(settings, self._planner)
        return self._built.run(settings)

    def _may_borrow(self, names: frozenset[str] | None) -> bool:
        return names is not None and names.isdisjoint(self._rebinding.data)


@lru_cache(maxsize=2048)
def _names_used(text: str) -> frozenset[str] | None:
    return names_used(parse_query(text, "<query>"))
