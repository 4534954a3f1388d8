"""The scalar and matrix operations of the expression graph, as NumPy computes them. True is 1 and false is 0."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
SLACK = 2.0**40


def _imported(module: str, name: str) -> Callable[..., Any]:
    return lambda *arguments: getattr(import_module(module), name)(*arguments)


_scipy, _far_tail = partial(_imported, "scipy.special"), partial(_imported, "bayesrun.algebra.tails")


def _lgamma(x: Floats) -> Any:
    if x.size <= 1000 and np.all((x > 0) & (x < 1e300)):  # spares most runs the import of SciPy
        return np.reshape(list(map(math.lgamma, x.ravel().tolist())), x.shape)
    return _scipy("gammaln")(x)


def _log_phi(x: Floats) -> Any:
    if x.size == 1 and abs(z := x.item()) < 30:  # likewise
        tail = math.erfc(abs(z) / math.sqrt(2)) / 2
        return np.full(x.shape, math.log(tail) if z < 0 else math.log1p(-tail))
    return _scipy("log_ndtr")(x)


def _test(compare: Callable[..., Any]) -> Callable[..., Any]:
    """A comparison that is missing where an operand is."""
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, b))


SCALAR: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "pow": np.power,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "floor": np.floor,
    "sin": np.sin,
    "cos": np.cos,
    "atan": np.arctan,
    "tanh": np.tanh,
    "min": np.minimum,
    "max": np.maximum,
    "lt": _test(np.less),
    "le": _test(np.less_equal),
    "eq": _test(np.equal),
    "and": np.minimum,
    "or": np.maximum,
    "not": lambda x: 1 - x,
    "inv_logit": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),  # four times as quick as `logaddexp`
    "logaddexp": np.logaddexp,
    # log(1 - exp(x)) for x <= 0
    "log1mexp": lambda x: np.where(x > -math.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x))),
    # x * y, but 0 wherever x is, even if y is infinite: a count times a log probability
    "weigh": lambda x, y: np.where(x == 0, 0.0, x * y),
    "finite_or_zero": lambda x: np.where(np.isfinite(x), x, 0.0),  # a shift for numerical range: it has no derivative
    # Likewise a factor: 1, or for a number far from 1 the power of 2 that brings it to between 2 and 4
    "rescaler": lambda x: np.where((x < 1 / SLACK) | (x > SLACK), np.ldexp(1.0, 2 - np.frexp(x)[1]), 1.0),
    "lgamma": _lgamma,
    "digamma": _scipy("digamma"),
    "Phi": _scipy("ndtr"),
    "log_Phi": _log_phi,
    "probit": _scipy("ndtri"),
    # Logs of the regularised incomplete functions P(a, x), Q(a, x) and I(a, b, x)
    "log_gamma_lower": _far_tail("log_gamma_lower"),
    "log_gamma_upper": _far_tail("log_gamma_upper"),
    "log_beta_lower": _far_tail("log_beta_lower"),
}
TESTS = frozenset({"lt", "le", "eq", "and", "or", "not"})


def _logsumexp(x: Floats, axis: int) -> Any:
    peak = np.max(x, axis, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0.0)
    return np.log(np.sum(np.exp(x - peak), axis)) + np.squeeze(peak, axis)


REDUCTIONS: dict[str, Callable[[Floats, int], Any]] = {
    "sum": np.sum,
    "prod": np.prod,
    "max": lambda x, axis: np.max(x, axis, initial=-np.inf),
    "logsumexp": _logsumexp,
}


def _cholesky(matrices: Floats) -> Any:
    """NaN for a matrix that is not positive definite."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return np.full_like(matrices, np.nan) if matrices.ndim == 2 else np.stack(list(map(_cholesky, matrices)))


def _invert_lower(matrices: Floats) -> Any:
    size = matrices.shape[-1]
    inverse = np.zeros_like(matrices)
    for row, unit in enumerate(np.eye(size)):
        known = (matrices[..., row : row + 1, :row] @ inverse[..., :row, :])[..., 0, :]
        inverse[..., row, :] = (unit - known) / matrices[..., row, row, None]
    return inverse


# Each keeps its argument's shape, and works on the last axis (cumsum) or the last two.
MATRIX: dict[str, Callable[[Floats], Any]] = {
    "cholesky": _cholesky,
    "invert_lower": _invert_lower,
    "cumsum": lambda x: np.cumsum(x, -1),
    "table": lambda x: x,  # computed once for each element, however often and wherever it is read
}
