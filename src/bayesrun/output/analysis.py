"""Policies, ranked records and estimates, as sentences and grids of text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from bayesrun.output.blocks import Grid
from bayesrun.output.numbers import number, with_error
from bayesrun.queries.question import Result

_MOST_RECORDS, _MOST_RULES = 20, 64


def _rest(count: int, shown: int, what: str) -> Iterator[str]:
    if count > shown:
        yield f"and {count - shown:,} more {what}; --json gives them all"


def _policy(result: Result) -> Iterator[Grid | str]:
    for at, (decision, rules) in enumerate(result.value.items()):
        yield from [""] * bool(at)
        states, utilities = result.detail[decision]
        rows = [[decision, "", *(f"utility if {state}" for state in states)]]
        for rule, own in zip(rules[:_MOST_RULES], utilities, strict=False):
            condition = " and ".join(f"{name} = {state}" for name, state in rule["given"].items())
            numbers = (number(utility, result.mcse) for utility in own)
            rows.append([f"if {condition}" if condition else "always", f"choose {rule['choose']}", *numbers])
        yield Grid(rows, "<<" + ">" * len(states))
        yield from _rest(len(rules), _MOST_RULES, "rules")
    if not result.value:
        yield "there is no decision left to make"


def _cell(value: Any, error: Any = None) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} = {_cell(own)}" for name, own in value.items())
    return f"[{', '.join(map(_cell, value))}]" if isinstance(value, list) else with_error(value, error)


def _records(result: Result) -> Iterator[Grid | str]:
    """`detail` has any sentences to follow them."""
    if records := result.value[:_MOST_RECORDS]:
        errors = result.mcse or [{}] * len(records)
        rows = [
            [_cell(record[key], own.get(key)) for key in record] for record, own in zip(records, errors, strict=False)
        ]
        aligned = "".join("<" if isinstance(value, str | dict) else ">" for value in records[0].values())
        yield Grid([[key.replace("_", " ") for key in records[0]], *rows], aligned)
    yield from _rest(len(result.value), _MOST_RECORDS, "rows")
    yield from result.detail or ()


def _estimates(result: Result) -> Iterator[Grid | str]:
    rows = [[name, "none" if own is None else _cell(own)] for name, own in result.value.items()]
    yield Grid([["estimator", "parameters"], *rows], "<<")


BLOCKS: dict[str, Callable[[Result], Iterator[Grid | str]]] = {
    "policy": _policy,
    "records": _records,
    "estimates": _estimates,
}
