"""Answers as tidy data frames: a row for each number or finding, with no index and nothing nested."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np

from bayesrun.errors import BayesError, listing
from bayesrun.model.inputs import unused
from bayesrun.model.variables import Labels
from bayesrun.output.values import equations, sort_of, table_cells
from bayesrun.queries.packed import Summaries, Tables, unpacked
from bayesrun.queries.question import Result
from bayesrun.queries.reply import Reply
from bayesrun.syntax import nodes as ast

Columns: TypeAlias = dict[str, Any]
_LIBRARIES = ("pandas", "polars", "pyarrow")
_SUMMARY = ("mean", "sd", "median", "low", "high")
_NUMERIC = {*_SUMMARY, "value", "probability", "mcse"}


def answer_frame(answer: Reply, library: str) -> Any:
    return _native(_arrow(_columns(answer)), library)


def answers_frame(answers: Sequence[Reply], library: str) -> Any:
    """One answer under another, with the columns that any of them has."""
    import pyarrow as pa

    parts = []
    for answer in answers:
        result = answer.result
        cells = result.kind == "table" and _states(", ".join(result.detail[0]), result.value, result.mcse)
        part = _arrow(_from_rows(cells) if cells else _columns(answer))
        about = {"query": answer.name or answer.query, "method": answer.method, "exact": answer.exact}
        for at, (name, cell) in enumerate(about.items()):
            part = part.add_column(at, unused(name, part.column_names), pa.repeat(cell, len(part)))
        parts.append(part)
    return _native(_stacked(parts), library)


def _stacked(parts: Sequence[Any]) -> Any:
    """A column that holds numbers in one part and text in another is text."""
    import pyarrow as pa

    from bayesrun.formats.tables.arrays import is_number

    kinds: dict[str, set[Any]] = {}
    for field in (field for part in parts for field in part.schema):
        kinds.setdefault(field.name, set()).add(field.type)
    common = {
        name: next(iter(own)) if len(own) == 1 else pa.float64() if all(map(is_number, own)) else pa.large_string()
        for name, own in kinds.items()
    }
    alike = [part.cast(pa.schema((name, common[name]) for name in part.column_names)) for part in parts]
    return pa.concat_tables(alike, promote_options="default") if alike else pa.table({})


def _arrow(columns: Columns) -> Any:
    import pyarrow as pa

    from bayesrun.formats.tables.frames import to_arrow_column

    return pa.table({name: to_arrow_column(column, name) for name, column in columns.items()})


def _native(table: Any, library: str) -> Any:
    if library not in _LIBRARIES:
        raise BayesError(f"there is no frame library `{library}`", hint=f"choose {listing(_LIBRARIES, 'or')}")
    if find_spec(library) is None:
        raise BayesError(f"`{library}` is not installed", hint=f'pip install {library}, or call `to_frame("pyarrow")`')
    import narwhals as nw

    return nw.from_arrow(table, backend=nw.Implementation.from_string(library)).to_native()  # type: ignore[arg-type]


def _columns(answer: Reply) -> Columns:
    result = answer.result
    if result.kind == "numbers":
        asked = answer.node.expression
        return _numbers(result, isinstance(asked, ast.Call) and asked.function in ("interval", "hdi"))
    return _KINDS[result.kind](result)


def _from_rows(rows: Iterable[Columns], *headings: str) -> Columns:
    """`headings` are there even if no row has them. There is no `mcse` where all the numbers are exact."""
    rows = list(rows)
    names = dict.fromkeys([*headings, *(name for row in rows for name in row)])
    columns = {name: [row.get(name) for row in rows] for name in sorted(names, key=lambda name: name == "mcse")}
    if all(error is None for error in columns.get("mcse", ())):
        columns.pop("mcse", None)
    return {name: np.array(cells, float) if _are_numbers(name, cells) else cells for name, cells in columns.items()}


def _are_numbers(name: str, cells: Sequence[Any]) -> bool:
    return name in _NUMERIC and all(cell in (None, "inf", "-inf") or isinstance(cell, int | float) for cell in cells)


def _axes(count: int) -> list[str]:
    return {1: ["element"], 2: ["row", "column"]}.get(count, [f"axis_{at + 1}" for at in range(count)])


def _indices(shape: tuple[int, ...], labels: Sequence[Labels]) -> Columns:
    """An axis with no labels counts from 1."""
    labels = [*labels, *(range(1, size + 1) for size in shape[len(labels) :])]
    places = (np.array(own)[at.ravel()] for own, at in zip(labels, np.indices(shape), strict=True))
    return dict(zip(_axes(len(shape)), places, strict=True))


def _numbers(result: Result, are_intervals: bool) -> Columns:
    numbers = result.numbers
    errors = None if result.mcse is None else np.broadcast_to(np.array(result.mcse, float), numbers.shape)
    if are_intervals and numbers.shape[-1:] == (2,):
        columns = _indices(numbers.shape[:-1], result.labels)
        columns |= dict(zip(("low", "high"), numbers.reshape(-1, 2).T, strict=True))
        return columns if errors is None else columns | {"mcse": errors.max(axis=-1).ravel()}
    columns = _indices(numbers.shape, result.labels) | {"value": numbers.ravel()}
    return columns if errors is None else columns | {"mcse": errors.ravel()}


def _table(result: Result) -> Columns:
    keys, shares, errors = zip(*table_cells(result.value, result.mcse), strict=True)
    columns: Columns = {}
    for name, states in zip(result.detail[0], zip(*keys, strict=True), strict=True):
        columns[unused(name, columns)] = states
    columns[unused("probability", columns)] = np.array(shares, float)
    return columns if result.mcse is None else columns | {unused("mcse", columns): np.array(errors, float)}


def _states(name: str, table: Any, errors: Any) -> Iterator[Columns]:
    for keys, share, error in table_cells(table, errors):
        yield {"variable": name, "state": ", ".join(keys), "probability": share, "mcse": error}


def _summary(value: dict[str, Any], errors: Any) -> Columns:
    return dict(zip(_SUMMARY, unpacked(value), strict=True)) | {"mcse": errors and errors["mean"]}


def _several(result: Result) -> Columns:
    content = result.content
    if isinstance(content, Summaries):
        return {"variable": list(content.names), **dict(zip(_SUMMARY, content.array.T, strict=True))}
    if isinstance(content, Tables) and result.mcse is None:
        names = [name for name in content.names for _ in content.states]
        return {"variable": names, "state": content.states * len(content), "probability": content.array.ravel()}
    rows: list[Columns] = []
    for name, own in result.value.items():
        errors = result.mcse.get(name) if isinstance(result.mcse, dict) else None
        if (sort := sort_of(own)) == "number":
            rows.append({"variable": name, "value": own, "mcse": errors})
        elif sort == "summary":
            rows.append({"variable": name, **_summary(own, errors)})
        elif sort == "table":
            rows += _states(name, own, errors)
    return _from_rows(rows, "variable")


def _assignment(result: Result) -> Columns:
    states = result.value["assignment"]
    return {"variable": list(states), "state": list(states.values())}


def _rows(result: Result) -> Columns:
    if result.table is not None:
        return result.table()
    if isinstance(result.value, dict):
        return result.value
    raise BayesError("these rows were not kept", hint="ask the query again")


def _plain(result: Result) -> Columns:
    """States, truth values or the members of sets, however they are nested."""

    def cells(value: Any, place: tuple[int, ...]) -> Iterator[Columns]:
        if isinstance(value, list):
            yield from (row for at, own in enumerate(value, 1) for row in cells(own, (*place, at)))
        else:
            name = "holds" if isinstance(value, bool) else "state" if isinstance(value, str) else "value"
            yield dict(zip(_axes(len(place)), place, strict=True)) | ({} if value is None else {name: value})

    return _from_rows(cells(result.value, ()))


def _policy(result: Result) -> Columns:
    rules = [(decision, rule) for decision, own in result.value.items() for rule in own]
    known = dict.fromkeys(name for _, rule in rules for name in rule["given"])
    return {
        unused("decision", known): [decision for decision, _ in rules],
        **{name: [rule["given"].get(name) for _, rule in rules] for name in known},
        unused("choose", known): [rule["choose"] for _, rule in rules],
    }


def _records(result: Result) -> Columns:
    def cell(value: Any) -> Any:
        if isinstance(value, dict):
            return equations(value)
        return str(value) if isinstance(value, list) else float(value) if value in ("inf", "-inf") else value

    pairs = zip(result.value, result.mcse or [{}] * len(result.value), strict=True)
    return _from_rows(
        {name: cell(own) for name, own in record.items()} | {f"{name}_mcse": own for name, own in errors.items()}
        for record, errors in pairs
    )


def _estimates(result: Result) -> Columns:
    from bayesrun.queries.rows.scoring import flattened

    rows = (
        {"estimator": estimator, "parameter": parameter, "value": value}
        for estimator, found in result.value.items()
        for parameter, value in flattened(found or {}, "")
    )
    return _from_rows(rows, "estimator", "parameter", "value")


_KINDS: dict[str, Callable[[Result], Columns]] = {
    "table": _table,
    "summary": lambda result: _from_rows([_summary(result.value, result.mcse)]),
    "several": _several,
    "assignment": _assignment,
    "names": lambda result: {"variable": result.value or []},
    "edges": lambda result: _from_rows(({"from": tail, "to": head} for tail, head in result.value), "from", "to"),
    "lines": lambda result: {"statement": result.value},
    "rows": _rows,
    "plain": _plain,
    "policy": _policy,
    "records": _records,
    "estimates": _estimates,
}
