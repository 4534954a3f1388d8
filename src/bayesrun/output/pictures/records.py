"""Pictures of ranked records and policies: tornadoes, the weight of findings, and models side by side."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.output.numbers import number, with_error
from bayesrun.output.pictures.arrays import MOST_ROWS
from bayesrun.output.pictures.charts import Bars, Forest, Spread
from bayesrun.output.pictures.style import Picture
from bayesrun.queries.question import Result, numbers_of

_MOST_BARS = 12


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


def _conditions(given: Mapping[str, str]) -> str:
    return ", ".join(f"{name} = {state}" for name, state in given.items())


def record_pictures(result: Result) -> Iterator[Picture]:
    records = result.value[: 4 * _MOST_BARS]
    errors = result.mcse or [{}] * len(records)
    if not records:
        return
    if "model" in records[0]:
        yield from _comparison(records)
        return
    if "finding" in records[0]:
        measure, name, caption = "change", "change that the finding makes", "Each is judged with the others kept."
        rows = {record["finding"]: at for at, record in enumerate(records)}
    else:
        measure, name = "derivative", "change in the answer for each unit"
        rows, caption = {}, "How fast the answer moves as each number rises."
        for at, record in enumerate(records):
            if not (at and _mirrors(record, records[at - 1]) and at - 1 in rows.values()):
                rows[_parameter(record) + "\u200b" * (_parameter(record) in rows) * at] = at
    values = numbers_of([records[at][measure] for at in rows.values()])
    labels = [label.rstrip("\u200b") for label in rows]
    yield ranked_picture(name, labels, values, [errors[at].get(measure) for at in rows.values()], caption)


def _mirrors(record: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether two entries are all of one row of a table, so that one says the same as the other."""
    same_row = "node" in record and all(record[key] == other[key] for key in ("node", "given"))
    return same_row and bool(
        np.allclose([record["value"], record["derivative"]], [1 - other["value"], -other["derivative"]])
    )


def _parameter(record: dict[str, Any]) -> str:
    if "node" not in record:
        return f"line {record['line']}: {record['argument']} = {number(record['value'])}"
    return f"{record['node']} = {record['state']}" + f"\0if {_conditions(record['given'])}" * bool(record["given"])


def _comparison(records: list[dict[str, Any]]) -> Iterator[Picture]:
    names = [record["model"] for record in records]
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
            "expected utility",
            [
                f"{decision} = {state}" + f"\0if {_conditions(rule['given'])}" * bool(rule["given"])
                for _, rule, state, _ in cells
            ],
            numbers_of([utility for *_, utility in cells]),
            [number(utility, result.mcse) for *_, utility in cells],
            chosen=[state == rule["choose"] for _, rule, state, _ in cells],
            groups=[at for at, *_ in cells],
        )
        more = f" These are the first {len(shown)} of {len(rules):,} rules." * (len(shown) < len(rules))
        yield Picture(bars, f"The best choice of `{decision}` is in blue.{more}")
