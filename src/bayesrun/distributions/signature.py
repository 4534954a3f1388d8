"""The ways to spell a family's arguments, and the values that each may take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias

import numpy as np

from bayesrun.algebra.alignment import align
from bayesrun.algebra.graph import Array, Constant
from bayesrun.algebra.operations import Floats
from bayesrun.errors import ModelError, did_you_mean, listing

# The part that a parameter plays in a likelihood, which decides its Jeffreys prior.
Role: TypeAlias = Literal["location", "scale", "probability", "rate"]
_SHAPES = ("a number", "a vector", "a matrix")
_SUM_TOLERANCE = 0.005


class Parameter(NamedTuple):
    """An argument's range, whose ends are excluded where `ends` has a round bracket, and the `words` for it."""

    words: str
    lower: float = -math.inf
    upper: float = math.inf
    ends: str = "()"
    role: Role | None = None
    ndim: int = 0
    structure: Literal["whole", "simplex", "increasing", "definite", "semidefinite"] | None = None
    name: str = ""

    def allows(self, x: Floats | float) -> Any:
        above = x > self.lower if self.ends[0] == "(" else x >= self.lower
        return above & (x < self.upper if self.ends[1] == ")" else x <= self.upper)

    def checked(self, family: str, argument: Array) -> Array:
        """The argument, or an error if its shape or known values are wrong. A near-simplex is rescaled."""
        subject = f"`{self.name}` of `{family}`"
        if len(argument.dims) != self.ndim:
            given = _SHAPES[len(argument.dims)] if len(argument.dims) < 3 else f"of shape {list(argument.shape)}"
            raise ModelError(f"{subject} must be {_SHAPES[self.ndim]}, but is {given}")
        if len(set(argument.shape)) > 1:
            raise ModelError(f"{subject} must be square, but has shape {list(argument.shape)}")
        if 0 in argument.shape:
            raise ModelError(f"{subject} is empty")
        expr = argument.expr
        if not isinstance(expr, Constant) or not expr.values.size:
            return argument
        x, (low, high, whole, has_gaps) = expr.values, expr.extent
        if has_gaps or not (self.allows(low) and self.allows(high)):
            _refuse(f"{subject} must be {self.words}, but is", x, self.allows(x), not self.ndim)
        if self.structure == "whole" and not whole:
            _refuse(f"{subject} must be {self.words}, but is", x, np.floor(x) == x, not self.ndim)
        if not self.ndim:
            return argument
        rows = tuple(axis for axis in expr.axes if axis not in argument.dims)
        x = align(x, expr.axes, (*rows, *argument.dims))
        x = np.broadcast_to(x, (*x.shape[: len(rows)], *argument.shape))
        if self.structure == "simplex":
            sums = x.sum(-1)
            if not (near := np.abs(sums - 1) <= _SUM_TOLERANCE + 1e-12).all():
                _refuse(f"{subject} must sum to 1, but sums to", sums, near, True)
            if np.abs(sums - 1).max() > 1e-14:
                return Array(Constant(x / sums[..., None], (*rows, *argument.dims)), argument.dims)
        elif self.structure == "increasing" and not (np.diff(x) > 0).all():
            raise ModelError(f"{subject} must be in increasing order")
        elif self.ndim == 2:
            _check_definite(subject, x, self.structure == "semidefinite")
        return argument


def _refuse(message: str, values: Floats, good: np.ndarray, by_row: bool) -> NoReturn:
    place = int(np.argmin(good))
    value = float(values.flat[place])
    row = f" in row {place + 1}" if by_row and values.ndim == 1 and values.size > 1 else ""
    hint = "fill in or leave out the missing values" if math.isnan(value) else None
    raise ModelError(f"{message} {'NA' if math.isnan(value) else format(value, '.12g')}{row}", hint=hint)


def _check_definite(subject: str, matrices: Floats, singular: bool) -> None:
    scales = np.sqrt(np.abs(np.diagonal(matrices, axis1=-2, axis2=-1)))
    scales = np.where(scales > 0, scales, 1.0)
    unit = matrices / scales[..., None] / scales[..., None, :]
    if np.abs(unit - unit.mT).max() > 1e-7:
        raise ModelError(f"{subject} must be symmetric")
    if np.linalg.eigvalsh(unit).min() <= (-1e-9 if singular else 1e-15):
        raise ModelError(
            f"{subject} must be positive {'semi-' if singular else ''}definite",
            hint="the diagonal must be positive, and the correlations that it implies must be possible together",
        )


REAL = Parameter("a finite number")
LOCATION = REAL._replace(role="location")
BOUND = Parameter("a number", ends="[]")
POSITIVE = Parameter("positive and finite", 0)
SCALE = POSITIVE._replace(role="scale")
PROBABILITY = Parameter("between 0 and 1", 0, 1, "[]", "probability")
SUCCESS = Parameter("above 0 and at most 1", 0, 1, "(]", "probability")
INTEGER = Parameter("a whole number", structure="whole")
COUNT = Parameter("a whole number, 0 or more", 0, ends="[)", structure="whole")
SIMPLEX = PROBABILITY._replace(ndim=1, structure="simplex")
LOCATIONS = LOCATION._replace(ndim=1)
SCALE_MATRIX = REAL._replace(role="scale", ndim=2, structure="definite")


class Signature:
    """Spellings such as `"mean; sd"`, where only names before the `;` may be positional. The first is the standard."""

    def __init__(self, *spellings: str, **parameters: Parameter) -> None:
        self.spellings = [tuple(spelling.replace(";", " ").replace(",", " ").split()) for spelling in spellings]
        self.standard = self.spellings[0]
        self.positional = tuple(spellings[0].partition(";")[0].replace(",", " ").split())
        self.parameters = {name: parameter._replace(name=name) for name, parameter in parameters.items()}

    def bind(self, family: str, positional: int, named: Sequence[str], extra: Sequence[str] = ()) -> list[Parameter]:
        """The parameter that each argument stands for. `extra` names bounds that go with any spelling."""
        known = {name: BOUND._replace(name=name) for name in extra} | self.parameters
        usage = self._usage(family)
        for name in named:
            if name not in known:
                guess = did_you_mean(name, known)
                raise ModelError(f"`{family}` has no argument `{name}`", hint=f"{guess} {usage}" if guess else usage)
        given = [*self.positional[:positional], *named]
        if repeated := [name for name in given if given.count(name) > 1]:
            raise ModelError(f"`{repeated[0]}` of `{family}` is given twice", hint=usage)
        own = [name for name in given if name not in extra]
        fitting = [names for names in self.spellings if set(own) <= set(names)]
        if not fitting:
            shared = set(self.standard).intersection(*self.spellings)
            clash = listing(f"`{name}`" for name in own if name not in shared)
            raise ModelError(f"`{family}` cannot take {clash} together", hint=usage)
        gaps = [[name for name in names if name not in own] for names in fitting]
        if (unnamed := positional - len(self.positional)) > 0:
            if unnamed > max(map(len, gaps)):
                raise ModelError(f"`{family}` is given too many arguments", hint=usage)
            options = listing(dict.fromkeys(f"`{gap[0]} =`" for gap in gaps if gap), "or")
            raise ModelError(
                f"argument {len(self.positional) + 1} of `{family}` must be named, as books differ on what it means",
                hint=f"put {options} before it" if unnamed == 1 else usage,
            )
        if all(gaps):
            fewest = min(map(len, gaps))
            wanted = (listing(f"`{name}`" for name in gap) for gap in gaps if len(gap) == fewest)
            raise ModelError(f"`{family}` needs {listing(wanted, 'or')}", hint=usage)
        return [known[name] for name in given]

    @cache  # noqa: B019 (signatures last as long as their classes)
    def _usage(self, family: str) -> str:
        spelt = ((name if name in self.positional else f"{name} = ..." for name in names) for names in self.spellings)
        return "write " + listing((f"`{family}({', '.join(names)})`" for names in spelt), "or")
