"""Families of real vectors and of positive definite matrices."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesrun.algebra.arrays import at, matrix_function
from bayesrun.algebra.build import ONE, ZERO, absolute, counter, elements, lgamma, lift, log, log1p, number, sqrt, total
from bayesrun.algebra.evaluate import Values, evaluate
from bayesrun.algebra.graph import Array, Axis, Constant, Expr, Variable
from bayesrun.algebra.operations import MATRIX, Floats
from bayesrun.distributions.base import INFINITY, NEVER, Requirement, Support, below
from bayesrun.distributions.continuous import LOG_2, LOG_2PI, LOG_PI
from bayesrun.distributions.family import REAL_LINE, Multivariate, Twin, log_beta, log_rising
from bayesrun.distributions.signature import COUNT, LOCATIONS, POSITIVE, SCALE_MATRIX, Signature
from bayesrun.errors import Declined, ModelError
from bayesrun.limits import current_budget


class Factored:
    """A positive definite matrix A = L L', through its Cholesky factor."""

    def __init__(self, matrix: Array) -> None:
        self.size, self.matrix = matrix.shape[0], matrix
        self.lower = matrix_function("cholesky", matrix)

    @cached_property
    def _whitener(self) -> Array:
        return matrix_function("invert_lower", self.lower)

    @property
    def singular(self) -> bool:
        """Whether it is known, and has no inverse worth computing."""
        k = Axis(self.size)
        pivots = at(self.lower, k, k) ** 2 / at(self.matrix, k, k)
        return isinstance(pivots, Constant) and not (pivots.values > 1e-15 * self.size).all()

    @property
    def log_determinant(self) -> Expr:
        k = Axis(self.size)
        return 2 * total(log(at(self.lower, k, k)), k)

    @property
    def inverse(self) -> Array:
        i, j, k = (Axis(self.size) for _ in range(3))
        return Array(total(at(self._whitener, k, i) * at(self._whitener, k, j), k), (i, j))

    def quadratic(self, x: Array, centre: Array, inverse: bool) -> Expr:
        """d' A d, or d' A^-1 d, for d = x - centre."""
        i, j = Axis(self.size), Axis(self.size)
        weights = at(self._whitener, i, j) if inverse else at(self.lower, j, i)
        return total(total(weights * (at(x, j) - at(centre, j)), j) ** 2, i)


def square_root(matrices: Any) -> Any:
    """R with R R' = A, where A may be singular. NaN where A is no covariance matrix."""
    root = MATRIX["cholesky"](matrices)
    scales = np.sqrt(np.diagonal(matrices, axis1=-2, axis2=-1))
    singular = ~(np.diagonal(root, axis1=-2, axis2=-1) > 1e-7 * scales).all(-1) & np.isfinite(matrices).all((-2, -1))
    if singular.any():
        scales = np.where(scales > 0, scales, 1.0)[singular][..., None]
        values, vectors = np.linalg.eigh(matrices[singular] / scales / scales.mT)
        values = np.where((values > -1e-9) & (values < 1e-14 * values[..., -1:]), 0.0, values)
        root[singular] = scales * vectors * np.sqrt(values)[..., None, :]
    return root


def _correlated(rng: np.random.Generator, size: tuple[int, ...], covariance: Any) -> Any:
    root, noise = square_root(covariance), rng.standard_normal((*size, covariance.shape[-1]))
    if root.size == root.shape[-1] ** 2:
        return noise @ root.reshape(root.shape[-2:]).T
    return (root @ noise[..., None])[..., 0]


class MultivariateNormal(Multivariate):
    signature = Signature(
        "mean; cov",
        "mean; precision",
        mean=LOCATIONS,
        cov=SCALE_MATRIX._replace(structure="semidefinite"),
        precision=SCALE_MATRIX,
    )
    support = REAL_LINE
    root: Array | None = None  # R with R R' = cov, where whoever made it knows one: then no draw needs a factoring

    @cached_property
    def _spread(self) -> Factored:
        return Factored(self.arguments.get("cov") or self.arguments["precision"])

    def check(self) -> None:
        self.same_sizes(*self.arguments)

    def derive(self, name: str) -> Array:
        return self._spread.inverse

    def log_density(self, value: Array) -> Expr:
        if self._spread.singular:
            raise Declined("a `MultivariateNormal` whose `cov` is singular has no density")
        is_cov, log_determinant = "cov" in self.arguments, self._spread.log_determinant
        distance = self._spread.quadratic(value, self.array("mean"), inverse=is_cov)
        return -0.5 * (distance + (log_determinant if is_cov else -log_determinant) + self.shape[0] * LOG_2PI)

    def map(self, rewrite: Callable[[Expr], Expr]) -> Self:
        mapped = super().map(rewrite)
        mapped.root = self.root and Array(rewrite(self.root.expr), self.root.dims)
        return mapped

    def draw(self, rng: np.random.Generator, values: Values, batch: int, plate: Axis) -> Floats:
        if self.root is None or plate.size > 1 or any(plate in expr.axes for expr in self.expressions()):
            return super().draw(rng, values, batch, plate)
        noise, drawn = self._from_noise
        return evaluate(drawn, {**values, noise: rng.standard_normal((batch, noise.size))})[:, None].copy()

    @cached_property
    def _from_noise(self) -> tuple[Variable, Array]:
        assert self.root is not None
        (root, (dim, inner)), noise = self.root, Variable("noise", self.root.shape[1])
        return noise, Array(at(self.array("mean"), dim) + total(root * elements(noise, [inner]), inner), (dim,))

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], mean: Any, cov: Any) -> Any:
        return mean + _correlated(rng, size, cov)

    def twin(self, mean: Any, cov: Any) -> Twin:
        return "multivariate_normal", {"mean": mean, "cov": cov, "allow_singular": True}


class MultivariateStudentT(Multivariate):
    signature = Signature("df, loc; scale", df=POSITIVE, loc=LOCATIONS, scale=SCALE_MATRIX)
    support = REAL_LINE

    def check(self) -> None:
        self.same_sizes("loc", "scale")

    def log_density(self, value: Array) -> Expr:
        df, (size,), scale = self["df"], self.shape, Factored(self.array("scale"))
        constant = log_rising(df / 2, lift(size / 2)) - size / 2 * LOG_2PI
        distance = scale.quadratic(value, self.array("loc"), inverse=True)
        return constant - scale.log_determinant / 2 - (df + size) / 2 * log1p(distance / df)

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], df: Any, loc: Any, scale: Any) -> Any:
        return loc + _correlated(rng, size, scale) * np.sqrt(df / 2 / rng.standard_gamma(df / 2, size))[..., None]

    def twin(self, df: Any, loc: Any, scale: Any) -> Twin:
        return "multivariate_t", {"loc": loc, "shape": scale, "df": df, "allow_singular": True}


class Definite(Multivariate):
    """A family of symmetric positive definite matrices."""

    def violations(self, value: Array) -> Iterator[Expr]:
        i, j = value.dims
        size = sqrt(absolute(at(value, i, i) * at(value, j, j)))
        yield below(1e-7 * size, absolute(value.expr - at(value, j, i)))
        if isinstance(pivots := at(Factored(value).lower, i, i), Constant):
            failed = Constant(np.isnan(pivots.values), pivots.axes)
            yield below(ZERO, failed + total(0 * value.expr, i, j))  # a matrix with a gap is not refused


class Wishart(Definite):
    signature = Signature("df; scale", df=POSITIVE, scale=SCALE_MATRIX)
    support = Support("covariance", NEVER, INFINITY)

    def check(self) -> None:
        check_degrees(self.name, self["df"], self.shape[0])

    def requirements(self) -> Iterator[Requirement]:
        yield Requirement("df", self["df"], self.shape[0] - 1, np.inf)

    def log_density(self, value: Array) -> Expr:
        x, scale = Factored(value), Factored(self.array("scale"))
        determinants = (self["df"] - x.size - 1) * x.log_determinant - self["df"] * scale.log_determinant
        return self._normalised(determinants, scale.inverse, value)

    def _normalised(self, determinants: Expr, left: Array, right: Array) -> Expr:
        df, size = self["df"], self.shape[0]
        i, j = Axis(size), Axis(size)
        log_gamma = size * (size - 1) / 4 * LOG_PI + total(lgamma((df - counter(i)) / 2), i)
        return (determinants - total(at(left, i, j) * at(right, i, j), i, j)) / 2 - (df * size / 2 * LOG_2 + log_gamma)

    def _bartlett(self, rng: np.random.Generator, size: tuple[int, ...], df: Any) -> Any:
        """The Cholesky factor of a Wishart matrix with unit scale."""
        k = np.arange(self.shape[0])
        factor = np.tril(rng.standard_normal((*size, *self.shape)), -1)
        shapes = (df[..., None] - k) / 2
        gammas = rng.standard_gamma(np.maximum(shapes, 0), (*size, len(k)))
        factor[..., k, k] = np.where(shapes > 0, np.sqrt(2 * gammas), np.nan)
        return factor

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], df: Any, scale: Any) -> Any:
        root = square_root(scale) @ self._bartlett(rng, size, df)
        return root @ root.mT

    def twin(self, df: Any, scale: Any) -> Twin:
        return "wishart", {"df": df, "scale": scale}


def check_degrees(family: str, df: Expr, size: int) -> None:
    if not df.sources and number(below(df, lift(size - 1), inclusive=True)) != 0:
        raise ModelError(f"`df` of `{family}` must be more than {size - 1} for a {size} by {size} matrix")


class InverseWishart(Wishart):
    signature = Wishart.signature

    def log_density(self, value: Array) -> Expr:
        x, scale = Factored(value), Factored(self.array("scale"))
        determinants = self["df"] * scale.log_determinant - (self["df"] + x.size + 1) * x.log_determinant
        return self._normalised(determinants, scale.matrix, x.inverse)

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], df: Any, scale: Any) -> Any:
        root = square_root(scale) @ MATRIX["invert_lower"](self._bartlett(rng, size, df)).mT
        return root @ root.mT

    def twin(self, df: Any, scale: Any) -> Twin:
        return "invwishart", {"df": df, "scale": scale}


class LKJ(Definite):
    """Correlation matrices, with density in proportion to det^(eta - 1): Lewandowski, Kurowicka and Joe (2009)."""

    signature = Signature("size, eta", size=COUNT._replace(words="a whole number, 1 or more", lower=1), eta=POSITIVE)
    support = Support("correlation", -ONE, ONE)

    @cached_property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        size = number(self["size"])
        if size is None:
            raise ModelError("`size` of `LKJ` must be one known number")
        return int(size), int(size)

    def check(self) -> None:
        current_budget().require(float(self.shape[0]) ** 2, "this correlation matrix", hint="make `size` smaller")

    def violations(self, value: Array) -> Iterator[Expr]:
        yield from super().violations(value)
        yield below(lift(1e-7), absolute(at(value, value.dims[0], value.dims[0]) - 1))

    def log_density(self, value: Array) -> Expr:
        level = Axis(self.shape[0] - 1)
        pairs = counter(level) + 1
        shape = self["eta"] + (pairs - 1) / 2
        constant = total(pairs * ((2 * shape - 1) * LOG_2 + log_beta(shape, shape)), level)
        return (self["eta"] - 1) * Factored(value).log_determinant - constant

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], _: Any, eta: Any) -> Any:
        count = self.shape[0]
        shapes = np.maximum(eta[..., None, None] + (count - 2 - np.arange(count)) / 2, 1e-300)
        partial = np.tril(2 * rng.beta(shapes, shapes, (*size, count, count)) - 1, -1) + np.eye(count)
        partial[..., 1:] *= np.cumprod(np.sqrt(1 - partial[..., :-1] ** 2), -1)
        return np.where(np.eye(count) == 1, 1.0, partial @ partial.mT)
