"""Pictures of ranked records and policies: tornadoes, the weight of findings, and models side by side."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.output.charts.basic import Bars, Forest, Spread
from bayesrun.output.charts.style import Picture
from bayesrun.output.numbers import number, with_error
from bayesrun.output.pictures.arrays import MOST_ROWS
from bayesrun.output.values import equations
from bayesrun.queries.question import Result, numbers_of

_MOST_BARS = 10
_MEASURES = {
    "change": ("change in the probability", "What each finding adds, given the others."),
    "derivative": ("derivative of the answer", "How fast the answer moves as each number rises."),
}


def ranked_picture(
    name: str, labels: Sequence[str], values: Floats, errors: Sequence[Any], caption: str = ""
) -> Picture:
    """The first few of some values that are in order of size."""
    shown = values[:_MOST_BARS]
    figures = [
        with_error(value if np.isfinite(value) else None, own)
        for value, own in zip(shown.tolist(), errors, strict=False)
    ]
    more = f" The largest {len(shown)} are drawn." * (len(values) > len(shown))
    return Picture(Bars(name, labels[:_MOST_BARS], shown, figures), (caption + more).strip())


def record_pictures(result: Result) -> Iterator[Picture]:
    records = result.first(4 * _MOST_BARS)
    if records and "model" in records[0]:
        yield from _comparison(records)
    elif records:
        places, labels = list[int](), []
        for at, record in enumerate(records):
            if not (places and _mirrors(record, records[places[-1]])):
                places.append(at)
                labels.append(record.get("finding") or _parameter(record))
        measure = "change" if "change" in records[0] else "derivative"
        errors = [result.mcse[at].get(measure) if result.mcse else None for at in places]
        name, caption = _MEASURES[measure]
        yield ranked_picture(name, labels, numbers_of([records[at][measure] for at in places]), errors, caption)


def _mirrors(record: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether two entries are all of one row of a table, so that one says the same as the other."""
    same_row = "node" in record and all(record[key] == other[key] for key in ("node", "given"))
    return same_row and bool(
        np.allclose([record["value"], record["derivative"]], [1 - other["value"], -other["derivative"]])
    )


def _parameter(record: dict[str, Any]) -> str:
    if "node" not in record:
        return f"line {record['line']}: {record['argument']} = {number(record['value'])}"
    given = f" | {equations(record['given'])}" * bool(record["given"])
    return f"P({record['node']} = {record['state']}{given})"


def _comparison(records: list[dict[str, Any]]) -> Iterator[Picture]:
    names = [Path(record["model"]).name for record in records]
    names = names if len(set(names)) == len(names) else [record["model"] for record in records]
    difference, error, factors = (
        numbers_of([record[key] for record in records]) for key in ("difference", "difference_se", "bayes_factor")
    )
    if np.isfinite(difference).any():
        spread = Spread(difference - 2 * error, difference, difference + 2 * error, "± 2 standard errors", "estimate")
        caption = "How well each model predicts a row that it has not seen. Further right is better."
        yield Picture(Forest("elpd, less that of the best", names, spread), caption)
    if np.isfinite(factors).any():
        figures = [number(record["bayes_factor"]) for record in records]
        caption = "How likely each model makes the data. This depends strongly on the priors."
        yield Picture(Bars("Bayes factor against the likeliest", names, factors, figures, whole=1), caption)


def policy_pictures(result: Result) -> Iterator[Picture]:
    for decision, rules in result.value.items():
        states, utilities = result.detail[decision]
        shown = rules[: max(1, MOST_ROWS // 2 // len(states))]
        cells = [
            (at, rule, state, utility)
            for at, rule in enumerate(shown)
            for state, utility in zip(states, utilities[at], strict=True)
        ]
        bars = Bars(
            f"expected utility of each choice of {decision}",
            [state for _, _, state, _ in cells],
            numbers_of([utility for *_, utility in cells]),
            [number(utility, result.mcse) for *_, utility in cells],
            chosen=[state == rule["choose"] for _, rule, state, _ in cells],
            headings=[
                f"if {equations(rule['given'])}" if rule["given"] and state == states[0] else ""
                for _, rule, state, _ in cells
            ],
        )
        more = f" These are the first {len(shown)} of {len(rules):,} rules." * (len(shown) < len(rules))
        yield Picture(bars, f"The best choice is in blue.{more}")
