"""Findings given as Python values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from bayesrun.algebra.build import take
from bayesrun.errors import ModelError, did_you_mean, listing
from bayesrun.model.conditions import Conditions, findings_of
from bayesrun.model.expressions.values import Value, from_cells, from_text, from_variable
from bayesrun.model.inputs import Cells
from bayesrun.model.model import Model
from bayesrun.model.series import Series, held_by
from bayesrun.model.variables import Element


def conditions_from(model: Model, given: Mapping[str, Any]) -> Conditions:
    """Each key is a variable, or one element as answers name it."""
    if not hasattr(given, "items"):
        raise ModelError(
            "`given` is not a mapping", hint='write `given={"X": "yes"}`, or put `given X = yes` in the query'
        )
    findings: dict[Element, float] = {}
    others = []
    for name, value in given.items():
        if type(value) is str and (place := model.by_name.get(name)) and value in (states := place[0].states or ()):
            findings[place] = states.index(value)
        elif value is not None:
            others.append(Conditions(_findings(model, name, value)))
    return sum(others, Conditions(findings))


def _findings(model: Model, name: str, value: Any) -> Mapping[Element, float]:
    if isinstance(value, str):
        return findings_of(_target(model, name), from_text(value), name) or {}
    unknown = model.names.unknowns.get(name)
    target, cells = None if unknown else _target(model, name), _cells(value, name)
    if unknown and unknown.is_plain and (held := held_by(unknown.variable, cells)) is not None:
        return Series({unknown.variable: held})
    return findings_of(target or _target(model, name), from_cells(cells), name) or {}


def _target(model: Model, name: str) -> Value:
    if name not in model.names.variables and name in model.by_name:
        variable, position = model.by_name[name]
        return Value(take(variable, position), states=variable.states)
    variables = model.names.variables
    if name not in variables:
        hint = did_you_mean(str(name), [*variables, *model.by_name]) or f"they are {listing(variables)}"
        raise ModelError(f"`{name}` in `given` is not a variable of the model", hint=hint)
    unknown = model.names.unknowns[name]
    return from_variable(variables[name])._replace(mask=unknown.value.mask)


def _cells(value: Any, name: str) -> Cells:
    from bayesrun.formats.values import from_python

    cells = None if hasattr(value, "__fspath__") or isinstance(value, Mapping) else from_python(value, name)
    if not isinstance(cells, Cells):
        raise ModelError(
            f"what is given for `{name}` is not a state, a number or a list of them", hint="use `score` for a table"
        )
    return cells
