"""Long parts of a discrete node, which queries handle as arrays and never an element at a time."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from bayesrun.algebra.build import ONE
from bayesrun.algebra.graph import Positions
from bayesrun.model.conditions import Conditions, plain_read
from bayesrun.model.expressions.values import Value
from bayesrun.model.model import Model
from bayesrun.model.series import LONG, Series
from bayesrun.model.variables import RandomVariable, Run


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
