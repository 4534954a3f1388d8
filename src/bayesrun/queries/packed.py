"""Answers about arrays, kept as arrays. Their lists and dicts, as in the JSON, are made only when asked for."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import repeat
from typing import Any, SupportsFloat

import numpy as np

from bayesrun.errors import HeavyTailError
from bayesrun.limits import collector_paused
from bayesrun.posteriors.base import Estimate, Form, Marginal
from bayesrun.posteriors.marginals import Marginals

_POINTS = np.array([0.5, 0.025, 0.975])
_AT_ONCE = 128  # dicts, so that they stay in the processor's cache
_STATISTICS = ("mean", "sd", "median", "interval")


def plain(numbers: Any) -> Any:
    """A number or an array as strict JSON holds it."""
    if numbers is None:
        return None
    if isinstance(numbers, float) and math.isfinite(numbers):
        return float(numbers) + 0.0
    array = np.array(numbers, dtype=np.float64)
    array += 0.0  # which makes -0.0 plain 0.0
    if np.isfinite(array).all():
        return array.tolist()
    mixed = array.astype(object)
    mixed[np.isnan(array)], mixed[array == np.inf], mixed[array == -np.inf] = None, "inf", "-inf"
    return mixed.tolist()


class Packed(ABC):
    """Unless a subclass says otherwise, `array` has a row for each entry of the answer."""

    array: np.ndarray

    def __len__(self) -> int:
        return len(self.array)

    @cached_property
    def value(self) -> Any:
        with collector_paused():
            return self.first(len(self))

    @abstractmethod
    def first(self, count: int) -> Any:
        """The value, with only so many of its entries."""

    def head(self, count: int) -> Packed | None:
        """The answer about only the first elements, if it is about elements."""
        return None


class Numbers(Packed):
    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def head(self, count: int) -> Packed:
        return Numbers(self.array[:count])

    def first(self, count: int) -> Any:
        return plain(self.array[:count])


class Tables(Packed):
    """The probability of each state of each element."""

    def __init__(self, names: Sequence[str], states: tuple[str, ...], array: np.ndarray) -> None:
        self.names, self.states, self.array = names, states, array

    def head(self, count: int) -> Packed:
        return Tables(self.names[:count], self.states, self.array[:count])

    def first(self, count: int) -> Any:
        """Copying a dict and filling it in is twice as quick as making one."""
        array = self.array[:count]
        tables = list(map(dict.copy, repeat(dict.fromkeys(self.states), len(array))))
        for start in range(0, len(array), _AT_ONCE):
            some = tables[start : start + _AT_ONCE]
            for state, chances in zip(self.states, array[start : start + _AT_ONCE].T.tolist(), strict=True):
                for table, chance in zip(some, chances, strict=True):
                    table[state] = chance
        return dict(zip(self.names[:count], tables, strict=True))


class Summaries(Packed):
    """The mean, sd, median and ends of the 95% interval of each element."""

    def __init__(self, names: Sequence[str], marginals: Marginals) -> None:
        self.names, self._marginals = names, marginals

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def array(self) -> np.ndarray:  # type: ignore[override]
        return self._marginals.summaries(_POINTS)[: len(self)]

    def head(self, count: int) -> Packed:
        return Summaries(self.names[:count], self._marginals)

    def first(self, count: int) -> Any:
        normal, columns = self._marginals.are_normal()[:count].tolist(), map(plain, self.array[:count].T)
        return {
            name: {
                "family": "Normal" if is_normal else None,
                "parameters": {"mean": mean, "sd": sd} if is_normal else None,
                "mean": mean,
                "sd": sd,
                "median": median,
                "interval": [low, high],
            }
            for name, is_normal, mean, sd, median, low, high in zip(self.names[:count], normal, *columns, strict=False)
        }


class Assignment(Packed):
    """The position of each element's state among its `states`, of which there may be one list for all."""

    def __init__(
        self, names: Sequence[str], states: Sequence[tuple[str, ...]], positions: Any, log_chance: SupportsFloat
    ) -> None:
        self.names, self.states, self.array, self._log_chance = names, states, np.asarray(positions), log_chance

    def __reduce__(self) -> tuple[Any, ...]:
        return Assignment, (self.names, self.states, self.array, float(self._log_chance))

    def head(self, count: int) -> Packed:
        return Assignment(self.names[:count], self.states, self.array[:count], self._log_chance)

    def first(self, count: int) -> Any:
        positions, log = self.array[:count], float(self._log_chance)
        if len(self.states) == 1:
            chosen = np.array(self.states[0], object).take(positions.astype(np.intp, copy=False)).tolist()
        else:
            chosen = map(tuple.__getitem__, self.states, positions.tolist())
        assignment = dict(zip(self.names[:count], chosen, strict=True))
        return {"assignment": assignment, "probability": math.exp(log), "log_probability": log}


class Draws(Packed):
    """A row of `array` for each draw, and an entry for each of its columns: a number, or the position of a state.

    `blocks` has, for each variable, the names and states of its columns, and what to add to them.
    """

    def __init__(self, blocks: Sequence[tuple[Sequence[str], tuple[str, ...] | None, float]], held: np.ndarray) -> None:
        self._blocks, self._held = blocks, held

    def __len__(self) -> int:
        return int(self._held.shape[1])

    def fewer(self, draws: int) -> Draws:
        return Draws(self._blocks, self._held[:draws])

    @cached_property
    def array(self) -> np.ndarray:  # type: ignore[override]
        counts = [len(names) for names, _, _ in self._blocks]
        return np.asarray(self._held + np.repeat([lowest for _, _, lowest in self._blocks], counts))

    def first(self, count: int) -> Any:
        value: dict[str, Any] = {}
        for names, states, lowest in self._blocks:
            columns = self._held.T[len(value) : min(count, len(value) + len(names))]
            if states:
                listed = np.array(states, object).take(columns.astype(np.intp, copy=False)).tolist()
            else:
                listed = plain(columns + lowest)
            value.update(zip(names[: len(columns)], listed, strict=True))
        return value


def form_value(form: Form | None) -> dict[str, Any]:
    if form is None:
        return {"family": None, "parameters": None}
    return {"family": form.family, "parameters": {name: plain(value) for name, value in form.parameters.items()}}


def _statistics(mean: Any, sd: Any, median: Any, *interval: Any) -> dict[str, Any]:
    return dict(zip(_STATISTICS, (mean, sd, median, list(interval)), strict=True))


def summarised(marginal: Marginal) -> tuple[dict[str, Any], dict[str, Any] | None, Sequence[Estimate]]:
    """A summary, its errors and its parts. A moment that draws cannot vouch for is left out: the quantiles stand."""
    points = marginal.quantile(_POINTS)
    moments = []
    for moment in (marginal.mean, marginal.sd):
        try:
            moments.append(moment())
        except HeavyTailError as withheld:
            moments.append(Estimate(math.nan, points.method, math.nan, (withheld.message,)))

    def arrange(mean: Any, sd: Any, quantiles: Any) -> dict[str, Any]:
        return _statistics(*plain([mean, sd, *quantiles]))

    parts, errors = (*moments, points), None
    if any(part.mcse is not None for part in parts):
        errors = arrange(*(np.zeros_like(part.value) if part.mcse is None else part.mcse for part in parts))
    return form_value(marginal.form) | arrange(*(part.value for part in parts)), errors, parts


def unpacked(value: Any) -> Any:
    """The numbers of a value as in the JSON, as nested lists."""
    if isinstance(value, list):
        return list(map(unpacked, value))
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("interval"), list):
        return [*map(value.get, _STATISTICS[:-1]), *value["interval"]]
    joint = isinstance(value.get("joint"), dict) and value["joint"].keys() == {"family", "parameters"}
    return [unpacked(entry) for name, entry in value.items() if not (joint and name == "joint")]
