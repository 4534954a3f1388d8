"""What a query is about: values, the names of their elements, and long runs of them that stay arrays."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.arrays import unravel
from bayesrun.algebra.build import ONE
from bayesrun.algebra.evaluate import Values, evaluate
from bayesrun.algebra.graph import Array, Expr, Positions, Source, Take
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.reads import reads
from bayesrun.algebra.rewrite import substitute
from bayesrun.model.conditions import Conditions, plain_elements, plain_read
from bayesrun.model.expressions.values import BOOL, Value
from bayesrun.model.laws import Law
from bayesrun.model.model import Model
from bayesrun.model.series import LONG, Series
from bayesrun.model.variables import ElementNames, RandomVariable, Run
from bayesrun.syntax import nodes as ast


def is_event(value: Value) -> bool:
    """True or false by a test, and not as the state of a node."""
    return value.states == BOOL and not isinstance(value.expr, Take)


def elements_read(exprs: Iterable[Expr]) -> Iterator[tuple[Source, int]]:
    for source, _, positions in (read for expr in exprs for read in reads(expr)):
        yield from zip(repeat(source), range(source.size) if positions is None else positions.ravel().tolist())


def observed_values(law: Law) -> Floats:
    """A row for each of the law's, with NaN in the gaps."""
    gaps: Values = {variable: np.full((1, variable.size), np.nan) for variable in law.variables}
    return evaluate(Array(law.value.expr, (law.plate, *law.value.dims)), gaps).reshape(
        law.plate.size, math.prod(law.value.shape)
    )


def names_of(node: ast.Expression, value: Value) -> Sequence[str]:
    """What each element of a quantity is called: by its own name, if it is simply part of a variable."""
    if isinstance(node, ast.Index):
        if read := plain_read(value):
            return Run(*read).names
        places = plain_elements(value)
        if all(places):
            return [place[0].element_name(place[1]) for place in places if place]
    from bayesrun.syntax.printer import to_source

    text = node.name if isinstance(node, ast.Name) else to_source(node)
    bracketed = value.dims and isinstance(node, ast.Binary | ast.Unary | ast.Comparison | ast.Conditional)
    return ElementNames(f"({text})" if bracketed else text, value.labels)


class Quantity(NamedTuple):
    """The elements of a value that exist, as one flat array."""

    names: Sequence[str]
    value: Value
    flat: Array

    @classmethod
    def of(cls, names: Sequence[str], value: Value, wanted: np.ndarray | None = None) -> Quantity:
        if wanted is None and value.mask is not ONE:
            wanted = np.flatnonzero(value.present())
        if wanted is None or len(wanted) == len(names):
            wanted = None
        else:
            names = names[wanted] if isinstance(names, ElementNames) else [names[at] for at in wanted.tolist()]
        axis, indices = unravel(value.dims, wanted)
        return cls(names, value, Array(substitute(value.expr, indices), (axis,)))


def long_run(value: Value) -> Run | None:
    """The elements of a value that is a long part of one discrete node, in order."""
    read = plain_read(value) if math.prod(value.shape) > LONG else None
    if read is None or not read[0].finite or read[0].role == "predictive":
        return None
    positions = read[1] if value.mask is ONE else read[1][value.present().ravel() == 1]
    return Run(read[0], positions) if (positions[1:] > positions[:-1]).all() else None


def whole_run(model: Model, variable: RandomVariable) -> Run:
    existing = model.existing(variable)
    return Run(variable, np.arange(variable.size) if existing is None else existing)


def unknown_part(run: Run, conditions: Conditions) -> tuple[Run, Positions | None]:
    """The elements that are neither observed nor set. If any are, also each element's state, or -1 for none."""
    variable = run.variable
    series = (Series.of(known).arrays for known in (conditions.findings, conditions.interventions) if known)
    held = [arrays[variable][run.positions] for arrays in series if variable in arrays]
    if not held:
        return run, None
    states = np.nan_to_num(np.fmax.reduce(held) - variable.lowest, nan=-1).astype(np.intp)
    return _part(run, (states < 0).tobytes()), states


@lru_cache(maxsize=4)
def _part(run: Run, chosen: bytes) -> Run:
    """The same object each time, by which a plan is known."""
    return Run(run.variable, run.positions[np.frombuffer(chosen, bool)])
