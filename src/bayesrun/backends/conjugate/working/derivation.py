"""The working of each update, as a textbook shows it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from bayesrun.algebra.build import number
from bayesrun.algebra.graph import Axis, Expr, Positions
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.backends.conjugate.elementwise.kernels import PARETO, Kernel, Statistic
from bayesrun.backends.conjugate.factors import Factor, by_name, names
from bayesrun.backends.conjugate.rows import over
from bayesrun.backends.conjugate.working.notation import figures, law_text, text, tidy
from bayesrun.model.laws import Law
from bayesrun.model.variables import RandomVariable

if TYPE_CHECKING:
    from bayesrun.backends.conjugate.normal.blocks import Block
    from bayesrun.backends.conjugate.normal.design import Design

# Lines, each with a heading.
Working: TypeAlias = list[tuple[str, str]]


class Shown(NamedTuple):
    """A variable, and which positions along `axis` hold its elements."""

    variable: RandomVariable
    axis: Axis
    defined: Positions

    def text(self, expr: Expr, tightness: int = 0) -> str:
        return text(tidy(substitute(expr, {self.axis: over(self.defined, Axis(len(self.defined)))})), tightness)

    def sum(self, left: Expr, right: Expr) -> str:
        value = number(right)
        step = f"- {figures(-value)}" if value is not None and value < 0 else f"+ {self.text(right, 3)}"
        result = "" if (left + right).sources else f" = {self.text(left + right)}"
        return f"{self.text(left)} {step}{result}"


def section(
    block: Sequence[RandomVariable], factors: Sequence[Factor], working: Working, posteriors: Sequence[Law]
) -> list[str]:
    read = {source for factor in factors for source in factor.reads}
    given = {source for law in posteriors for source in law.parents} if posteriors else read
    others = by_name(given.difference(block))
    origins = dict.fromkeys(factor.origin for factor in factors if factor.law or factor.origin.evidence)
    lines = sorted((_factor(origin, block) for origin in origins), key=lambda line: line[0] != "prior")
    if gone := {source for origin in origins for source in origin.reads} - read:
        lines.append(("likelihood", f"with {names(by_name(gone))} integrated out"))
    lines += [*working, *(("posterior", law_text(law, tidy)) for law in posteriors)]
    headings = ["" if index and lines[index - 1][0] == heading else heading for index, (heading, _) in enumerate(lines)]
    title = f"Conjugate update of {names(block)}" + (f", given {names(others)}" if others else "")
    return [title, *(f"  {heading:<12}{words}" for heading, (_, words) in zip(headings, lines, strict=True))]


def _factor(factor: Factor, block: Sequence[RandomVariable]) -> tuple[str, str]:
    law = factor.law
    if law is None:
        return "potential", text(factor.density)
    if not factor.evidence:
        own = any(variable in block for variable in factor.defines)
        return "prior" if own else "likelihood", law_text(law)
    if law.summary:
        rows, mean, squares = law.summary
        spread = "" if squares is None else f" and squared deviations {figures(squares)}"
        return "likelihood", f"{law_text(law)}, {rows:,} rows with mean {figures(mean)}{spread}"
    return "likelihood", law_text(law) + (f", {law.plate.size:,} rows" if law.plate.size > 1 else "")


def natural_update(
    shown: Shown, kernel: Kernel, data: Mapping[Statistic, Expr], changes: Mapping[str, tuple[Expr, Expr]]
) -> Working:
    name = shown.variable.name
    pieces = []
    for statistic, coefficient in sorted(data.items(), key=lambda item: (isinstance(item[0], float), str(item[0]))):
        if isinstance(statistic, str):
            pieces.append(f"{name if statistic == 'log' else f'(1 - {name})'}^{shown.text(coefficient, 5)}")
        else:
            power = name if abs(statistic) == 1 else f"{name}^{figures(abs(statistic))}"
            pieces.append(f"exp({shown.text(coefficient, 4)} {'*' if statistic > 0 else '/'} {power})")
    working = [("statistics", "the likelihood is proportional to " + (" * ".join(pieces) or "1"))]
    working += [("update", f"{parameter} = {shown.sum(*change)}") for parameter, change in changes.items()]
    if kernel is PARETO:
        working.append(("update", "scale = the least value that both the prior and the data allow"))
    return working


def precision_update(shown: Shown, before: tuple[Expr, Expr], data: tuple[Expr, Expr]) -> Working:
    return [
        ("update", f"precision = {shown.sum(before[0], data[0])}"),
        ("update", f"precision * mean = {shown.sum(before[1], data[1])}"),
    ]


def least_squares(block: Block, rows: Design, residual: Floats) -> Working:
    unit = rows.scales.expr(rows.scale[rows.row[:1]], Axis(1))
    times = f" * {text(unit, 4)}".replace(" * 1 / ", " / ") if unit.sources else ""
    separate = np.bincount(rows.row).max() == 1
    working = _weighted_means(block, rows, times) if separate else _normal_equations()
    if np.any(rows.scale):
        working.append(("update", f"sum of squares left = {figures(residual[np.unique(rows.scale)])}"))
    return working


def _weighted_means(block: Block, rows: Design, times: str) -> Working:
    """Where each row bears on one element, its posterior mean weighs the prior's against the data's."""
    precisions, means = [], []
    for chosen in (rows.from_prior[rows.row], ~rows.from_prior[rows.row]):
        column, value = rows.column[chosen], rows.value[chosen]
        precisions.append(np.bincount(column, value**2, block.size))
        pull = np.bincount(column, -value * rows.offset[rows.row[chosen]], block.size)
        means.append(np.divide(pull, precisions[-1], out=np.zeros(block.size), where=precisions[-1] > 0))
    precision = precisions[0] + precisions[1]
    mean = (precisions[0] * means[0] + precisions[1] * means[1]) / precision
    added, summed = " + ".join(map(figures, precisions)), figures(precision)
    weighed = " + ".join(f"{figures(p)} * {figures(m)}" for p, m in zip(precisions, means, strict=True))
    return [
        (
            "statistics",
            f"the data give the estimate {figures(means[1])}, with precision {figures(precisions[1])}{times}",
        ),
        ("update", f"precision = {f'({added})' if times else added}{times} = {summed}{times}"),
        ("update", f"mean = ({weighed}) / {summed} = {figures(mean)}"),
    ]


def _normal_equations() -> Working:
    return [
        ("update", "precision = prior precision + X' W X, for predictors X and weights W = 1 / variance"),
        ("update", "mean = precision^-1 (prior precision * prior mean + X' W y)"),
    ]


def weighted_section(block: Block) -> list[str]:
    result = ("posterior", f"({block.name(np.arange(block.size))}) ~ MultivariateNormal(mean, precision)")
    return section(block.variables, block.factors, [*_normal_equations(), result], [])


def wishart_update(spelling: str, df: Floats, gained: Positions, squares: Floats, counts: Floats) -> Working:
    scale = "scale = prior scale + S" if spelling == "cov" else "scale = (prior scale^-1 + S)^-1"
    about = figures(squares[0] if len(squares) == 1 else squares)
    centring = [
        ("update", f"count = prior count + rows = {figures(counts)}"),
        ("update", "mean = (prior count * prior mean + sum of the rows) / count"),
    ]
    return [
        ("statistics", f"S = {about}, the squares and products of the deviations from the mean"),
        *(centring if counts.size else ()),
        ("update", f"df = {figures(df)} + {figures(gained)} = {figures(df + gained)}"),
        ("update", scale),
    ]
