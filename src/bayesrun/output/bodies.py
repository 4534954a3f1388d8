"""What each kind of answer says, as blocks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from bayesrun.output.blocks import QUIET, Block, Grid, Words, sentence
from bayesrun.output.numbers import number, probability, with_error
from bayesrun.output.values import by_sort, equations, table_cells
from bayesrun.posteriors.base import MONTE_CARLO, Form
from bayesrun.queries.packed import Draws
from bayesrun.queries.question import Result
from bayesrun.queries.reply import Reply

_MOST_ROWS, _MOST_RULES, _LONGEST_FORM = 20, 64, 320


def title(answer: Reply) -> str:
    return f"{answer.name} = {answer.query}" if answer.name else answer.query


def standing(answer: Reply) -> str:
    """The method, and how far to trust it."""
    trust = "exact" if answer.exact else "Monte Carlo" if answer.method in MONTE_CARLO else "approximate"
    return f"{answer.method}, {trust}" if answer.method != "graph" or answer.result.kind != "numbers" else trust


def blocks(answer: Reply, most: int = 1000, shown: int = _MOST_ROWS) -> list[Block]:
    """Of an array with more than `most` entries, only the first `shown`."""
    result = answer.result
    if answer.written_to:
        return [sentence(f"{result.detail:,} rows written to {answer.written_to}")]
    if result.kind == "records" or result.table:  # which say for themselves what they leave out
        return _BODIES[result.kind](result)
    if isinstance(result.content, Draws):
        result = result._replace(content=result.content.fewer(_MOST_ROWS))
    result, left_out = result.abridged(most, shown)
    if result.kind == "several" and isinstance(result.content, dict) and len(result.content) > most:
        left_out = len(result.content) - shown - isinstance(result.detail, Form)
        result = result._replace(content=dict(itertools.islice(result.content.items(), shown)), detail=None)
    rest = [sentence(f"and {left_out:,} more; --json gives them all", QUIET)] if left_out else []
    return [*_BODIES[result.kind](result), *rest]


def _inline(value: Any, error: Any = None) -> str:
    if isinstance(value, list):
        errors = error if isinstance(error, list) and len(error) == len(value) else [None] * len(value)
        return f"[{', '.join(map(_inline, value, errors))}]"
    if isinstance(value, dict):
        return equations({key: _inline(item) for key, item in value.items()})
    return with_error(value, error)


def _numbers(result: Result) -> list[Block]:
    value, error = result.value, result.mcse
    if not isinstance(value, list) or not value:
        return [sentence(_inline(value, error))]
    errors = error if isinstance(error, list) else [None] * len(value)
    if result.labels and result.labels[0] != range(1, len(result.labels[0]) + 1):
        from bayesrun.model.expressions.indexing import label_texts

        names = label_texts(result.labels[0][: len(value)])
        return [Grid(list(zip(names, map(_inline, value, errors), strict=True)), "<>", header=False)]
    if not isinstance(value[0], list):
        finite = [item for item in value if isinstance(item, float)]
        spread = max(finite) - min(finite) if len(value) == len(finite) == 2 else None
        cells = [with_error(item, own, spread) for item, own in zip(value, errors, strict=True)]
        cells[0], cells[-1] = "[" + cells[0], ("[" if len(cells) == 1 else "") + cells[-1] + "]"
        return [Words(cells)]
    rows = [list(map(_inline, row, own or [None] * len(row))) for row, own in zip(value, errors, strict=True)]
    return [Grid(rows, ">" * len(rows[0]), header=False)] if rows[0] else [sentence(_inline(value))]


def _probabilities(value: Any, error: Any, names: Sequence[str] = ()) -> list[Block]:
    """A row for each cell. A state that repeats the one above it is left blank."""
    rows, shares = [[*names, ""]] if len(names) > 1 else [], []

    def add(table: dict[str, Any], errors: Any, lead: list[str]) -> None:
        for state, inner in table.items():
            own = errors.get(state) if isinstance(errors, dict) else None
            if isinstance(inner, dict):
                add(inner, own, [*lead, state])
            else:
                rows.append([*lead, state, probability(inner, own)])
                shares.append(inner)
            lead = [""] * len(lead)

    add(value, error, [])
    return [Grid(rows, "<" * len(rows[0]), len(names) > 1, shares=shares)]


def _table(result: Result) -> list[Block]:
    value, names = result.value, result.detail[0]
    if len(value) <= 2 * _MOST_ROWS or result.mcse or 0 not in value.values():
        return _probabilities(value, result.mcse, names)
    possible = {state: share for state, share in value.items() if share}
    return [*_probabilities(possible, None), sentence("every other value has probability 0", QUIET)]


def _form(form: Form, summaries: Iterable[dict[str, Any]]) -> str:
    """Six digits, or as many as it takes to place each quantity to a thousandth of its interval."""
    from bayesrun.posteriors.forms import source

    ends = (own["interval"] for own in summaries if all(isinstance(end, float) for end in own["interval"]))
    ratios = [max(abs(low), abs(high)) / (high - low) for low, high in ends if high > low]
    return source(form, min(17, max(6, 4 + math.ceil(math.log10(max(ratios, default=1))))))


def _form_in(value: dict[str, Any]) -> str:
    if not value["family"]:
        return ""
    parameters = {name: np.array(own, dtype=np.float64) for name, own in value["parameters"].items()}
    return _form(Form(value["family"], parameters), [value])


def _statistics(value: dict[str, Any], error: Any) -> list[str]:
    error = error if isinstance(error, dict) else {}
    low, high = value["interval"]
    spread = high - low if isinstance(low, float) and isinstance(high, float) else None
    low_error, high_error = error.get("interval", (None, None))
    return [
        with_error(value["mean"], error.get("mean"), spread),
        number(value["sd"], error.get("sd")),
        number(value["median"], error.get("median"), spread),
        number(low, low_error, spread),
        number(high, high_error, spread),
    ]


def _summary(result: Result) -> list[Block]:
    mean, sd, median, low, high = _statistics(result.value, result.mcse)
    figures = [("  mean ", QUIET), (mean, "")]
    for label, text in ("sd", sd), ("median", median), ("95% interval", f"[{low}, {high}]"):
        figures += (f"   {label} ", QUIET), (text, "")
    form = _form_in(result.value)
    return [*([sentence(form)] if form else []), figures]


def _several(result: Result) -> list[Block]:
    errors = result.mcse if isinstance(result.mcse, dict) else {}
    summaries, tables, numbers = by_sort(result.value)
    single = [[name, with_error(own, errors.get(name))] for name, own in numbers.items()]
    lines: list[Block] = []
    if summaries:
        rows = [[name, *_statistics(own, errors.get(name)), _form_in(own)] for name, own in summaries.items()]
        lines.append(Grid([["", "mean", "sd", "median", "2.5%", "97.5%", ""], *rows], "<>>>>><"))
    if isinstance(result.detail, Form) and len(text := _form(result.detail, summaries.values())) < _LONGEST_FORM:
        lines.append([("  jointly ", QUIET), (text, "")])
    lines += _probabilities(tables, errors) if tables else []
    return [*lines, *([Grid(single, "<>", header=False)] if single else [])] or [sentence("every variable is observed")]


def _assignment(result: Result) -> list[Block]:
    value, errors = result.value, result.mcse or {}
    chance = with_error(value["probability"], errors.get("probability"))
    chance = chance if value["probability"] else f"exp({number(value['log_probability'])})"
    states = [Grid(list(value["assignment"].items()), "<<", header=False)] if value["assignment"] else []
    return [*states, [("  probability ", QUIET), (chance, "")]]


def _rows(result: Result) -> list[Block]:
    if isinstance(result.content, Draws | dict):
        header = list(result.value)
        rows = [
            list(map(number, row)) for row in itertools.islice(zip(*result.value.values(), strict=True), _MOST_ROWS)
        ]
    else:
        cells = [{", ".join(keys): own for keys, own, _ in table_cells(row, None)} for row in result.first(_MOST_ROWS)]
        header = list(dict.fromkeys(key for row in cells for key, own in row.items() if own is not None)) or [""]
        rows = [[_inline(row.get(key)) for key in header] for row in cells]
    numbered = [["row", *header], *([str(at), *row] for at, row in enumerate(rows, 1))]
    more = result.detail - len(rows)
    rest = [sentence(f"and {more:,} more rows; --output FILE writes them all", QUIET)] if more else []
    return [Grid(numbered, ">" + "<" * len(header), numbered=True), *rest]


def _prose(text: str) -> Words:
    return Words(text.split(" "), " ")


def _rest(count: int, shown: int, what: str) -> list[Block]:
    return [_prose(f"and {count - shown:,} more {what}; --json gives them all")] if count > shown else []


def _policy(result: Result) -> list[Block]:
    found: list[Block] = []
    for decision, rules in result.value.items():
        states, utilities = result.detail[decision]
        rows = [[decision, "", *(f"utility if {state}" for state in states)]]
        for rule, own in zip(rules[:_MOST_RULES], utilities, strict=False):
            condition = f"if {equations(rule['given'], ' and ')}" if rule["given"] else "always"
            rows.append([condition, f"choose {rule['choose']}", *(number(utility, result.mcse) for utility in own)])
        found += _prose(""), Grid(rows, "<<" + ">" * len(states)), *_rest(len(rules), _MOST_RULES, "rules")
    return found[1:] or [_prose("there is no decision left to make")]


def _records(result: Result) -> list[Block]:
    """`detail` has any sentences to follow them."""
    after = [*_rest(len(result.content), _MOST_ROWS, "rows"), *map(_prose, result.detail or ())]
    if not (records := result.first(_MOST_ROWS)):
        return after
    rows = [[key.replace("_", " ") for key in records[0]]]
    for record, errors in zip(records, result.mcse or itertools.repeat({}), strict=False):
        rows.append([_inline(record[key], errors.get(key)) for key in record])
    return [Grid(rows, "".join("<" if isinstance(own, str | dict) else ">" for own in records[0].values())), *after]


def _estimates(result: Result) -> list[Block]:
    rows = [[name, "none" if own is None else _inline(own)] for name, own in result.value.items()]
    return [Grid([["estimator", "parameters"], *rows], "<<")]


_BODIES: dict[str, Callable[[Result], list[Block]]] = {
    "numbers": _numbers,
    "table": _table,
    "summary": _summary,
    "several": _several,
    "assignment": _assignment,
    "rows": _rows,
    "names": lambda result: [Words(result.value or ["there is no such set" if result.value is None else "none"])],
    "edges": lambda result: [sentence(" -> ".join(pair)) for pair in result.value] or [sentence("none")],
    "policy": _policy,
    "records": _records,
    "estimates": _estimates,
    "lines": lambda result: [sentence(line) for line in result.value or ["none"]],
    "plain": lambda result: [
        sentence(_inline(result.value)),
        *([sentence(result.detail, QUIET)] if result.detail else []),
    ],
}
