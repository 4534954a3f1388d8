"""Read an answer's value, which is as in the JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal


def sort_of(entry: Any) -> Literal["number", "summary", "form", "table"]:
    """What an entry of an answer about several quantities is. A form is their joint distribution."""
    if not isinstance(entry, dict):
        return "number"
    if isinstance(entry.get("interval"), list):
        return "summary"
    return "form" if isinstance(entry.get("parameters"), dict) else "table"


def by_sort(value: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The summaries, the tables and the numbers."""
    return [
        {name: own for name, own in value.items() if sort_of(own) == sort} for sort in ("summary", "table", "number")
    ]


def table_cells(value: Any, error: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    """The states, the probability and its error, for each cell."""
    if not isinstance(value, dict):
        yield keys, value, error
        return
    for key, item in value.items():
        yield from table_cells(item, error.get(key) if isinstance(error, dict) else None, (*keys, key))


def equations(named: Mapping[str, Any], separator: str = ", ") -> str:
    return separator.join(f"{name} = {value}" for name, value in named.items())
