"""Fitted tables as the laws of a model."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from bayesrun.errors import DataError, ModelError, listing
from bayesrun.learning.cases import Cases, Family, Setting
from bayesrun.learning.declared import declared_tables, informed
from bayesrun.learning.numbering import Numbering, Units
from bayesrun.learning.statement import Request
from bayesrun.learning.tables import estimates
from bayesrun.learning.tables.estimates import NO_CASES, Estimator
from bayesrun.learning.tables.fit import Fit
from bayesrun.model.inputs import LinearGaussian
from bayesrun.model.laws import Law
from bayesrun.model.networks import Column, GaussianLaw, TableLaw
from bayesrun.model.variables import Range
from bayesrun.native.kernels import Floats

_NOTHING_SEEN = 1e-9  # expected cases


class LearnedTables:
    """`laws` are the estimates. `start` has statistics for EM to begin from, for each of `families`."""

    def __init__(
        self,
        numbering: Numbering,
        cases: Cases,
        units: Units,
        families: Sequence[Family],
        request: Request,
        start: Sequence[Floats],
    ) -> None:
        self._numbering, self._cases, self._units, self._request = numbering, cases, units, request
        budget, known = numbering.model.names.budget, informed(numbering, cases, families)
        gaps = cases.gaps()
        for family in families:
            self._check(family, gaps)
        # EM would leave any numbers at all in a table that no case bears on.
        fitted = [family for family in families if known[family.children[0]]]
        self._blank = [family for family in families if not known[family.children[0]]]
        self._families = [*fitted, *self._blank]
        start = [own for family, own in zip(families, start, strict=False) if known[family.children[0]]]
        setting = Setting(cases, [*declared_tables(numbering, cases, known)], numbering.along_index(), budget)
        self._fit = Fit(setting, fitted, request.prior, request.restarts, request.seed, start)
        self.markov, self._unseen = self._fit.convergence is not None, Estimator(cases, self._blank, request.prior)
        self._columns = [list(map(numbering.column, family.members.T)) for family in self._families]
        self.laws = self._laws(self._fit.tables + self._unseen.split(self._unseen.tables(NO_CASES)))

    def _name(self, family: Family) -> str:
        own = self._numbering.variable(family.children[0])
        return f"`{own.name if len(family.children) > 1 else self._numbering.name(family.children[0])}`"

    def _check(self, family: Family, gaps: np.ndarray) -> None:
        cases, numbering, name = self._cases, self._numbering, self._name(family)
        variable, width = numbering.variable(family.children[0]), family.regressors.shape[1] + 2
        entries = math.prod(cases.shape(family.keys[0])) * (len(variable.states) if variable.states else width**2)
        numbering.model.names.budget.require(8 * entries, f"the table of {name}", hint="give it fewer parents")
        for parent in family.keys[0]:
            if numbering.variable(parent) in numbering.decisions and gaps[parent].any():
                message = f"{name} depends on the decision `{numbering.name(parent)}`, which some cases do not record"
                raise DataError(message, hint="give it a column with no empty cells")
        if variable.states:
            for parent in family.regressors[0]:
                raise ModelError(
                    f"{name} is discrete, so it cannot be learned from `{numbering.name(parent)}`, which has no states",
                    hint="reverse the edge, or make the parent discrete with `cut`",
                )
            return
        if gaps[numbering.of(variable)].all():
            hint = f"list the states of a hidden node, as in `node {variable.name}: {{a, b}}`"
            raise ModelError(f"{name} has neither states nor any data", variable.span, hint)
        if (seen := (~gaps[family.children] * cases.weights).sum()) < width:
            message = f"{name} is Gaussian and needs at least {width} cases, but has {seen:g}"
            raise DataError(message, hint="give it fewer parents, a table of its own, or states")
        indexed = [len(family.children) > 1 or numbering.variable(node).size > 1 for node in family.regressors[0]]
        if gaps[family.regressors[:, np.array(indexed, bool)]].any():
            raise ModelError(
                f"{name} is learned along an index, and a continuous parent of it has gaps",
                hint="give its coefficients priors, and ask for their posterior",
            )

    def _laws(self, tables: Sequence[Floats]) -> list[Law]:
        return list(map(self._law, self._families, self._columns, tables))

    def _law(self, family: Family, columns: Sequence[Column], table: Floats) -> Law:
        (*given, child), span = columns, self._request.span
        if not self._cases.is_gaussian(family):
            return TableLaw(child, given, table, span)
        (centres, scales), own, regressors = self._units, family.children[0], family.regressors[0]
        slopes = table[..., 1:-1] * scales[own] / scales[regressors]
        intercepts = centres[own] + scales[own] * table[..., 0] - slopes @ centres[regressors]
        child.variable.range = Range()
        return GaussianLaw(child, given, LinearGaussian(intercepts, slopes, table[..., -1] * scales[own]), span)

    def draws(self, rng: np.random.Generator) -> Iterator[list[Law]]:
        if not self._request.prior.cases and any(isinstance(law, TableLaw) for law in self.laws):
            hint = "learn the tables with `prior = bdeu(1)`, the default"
            raise ModelError("tables learned with `prior = none` have no posterior to give error bars", hint=hint)
        for tables in self._fit.draws(rng):
            yield self._laws(tables + self._unseen.split(self._unseen.draw(NO_CASES, rng)) if self._blank else tables)

    def notes(self) -> Iterator[str]:
        cases, fit = self._cases, self._fit
        if (em := fit.convergence) is not None:
            seen = (~np.isnan(cases.numbers) * cases.weights).sum(axis=1)
            log_likelihood = em.log_likelihood - seen @ np.log(self._units.scales[cases.discrete :])
            outcome = "converged" if em.converged else "had not converged when it stopped"
            starts = f", the best of {em.starts} starts" if em.starts > 1 else ""
            yield f"EM {outcome} after {em.steps:,} steps, at a log likelihood of {log_likelihood:.6g}{starts}"
        observed = np.bincount(self._numbering.owner, ~cases.hidden())
        owners = {self._numbering.owner[family.children[0]] for family in fit.families}
        if unseen := [f"`{self._numbering.variables[at].name}`" for at in sorted(owners) if not observed[at]]:
            yield f"nodes with no data are hidden, so their states could be in any order: {listing(unseen)}"
        if self._blank:
            yield f"no case bears on these nodes, so their tables are uniform: {listing(map(self._name, self._blank))}"
        for family, own, table in zip(fit.families, fit.statistics, fit.tables, strict=True):
            yield from self._shortfalls(family, own, table)

    def _shortfalls(self, family: Family, statistics: Floats, table: Floats) -> Iterator[str]:
        if self._cases.is_gaussian(family):
            if (table[..., -1] ** 2 < 2 * estimates.LEAST_VARIANCE).any():
                yield f"{self._name(family)} is fixed by its parents in some cases, and is given a tiny sd there"
            if estimates.is_collinear(statistics):
                parents = listing(f"`{self._numbering.variable(node).name}`" for node in family.regressors[0])
                yield (
                    f"the slopes of {self._name(family)} on {parents} are not identified, since a parent is constant "
                    "or follows from the others; answers that vary it alone are arbitrary"
                )
            lacking, remedy = estimates.is_thin(statistics), "too few cases have {}, so {} follows all cases there"
        else:
            lacking = (statistics.sum(axis=-1) < _NOTHING_SEEN) & (not self._request.prior.cases)
            remedy = "no case has {}, so {} is uniform there"
        if family.keys.size and len(places := np.argwhere(lacking)):
            keys = [self._numbering.variable(node) for node in family.keys[0]]
            states = ", ".join(f"{key.name} = {key.outcomes[at]}" for key, at in zip(keys, places[0], strict=True))
            more = f" (or {len(places) - 1} other combinations)" if len(places) > 1 else ""
            yield remedy.format(f"`{states}`{more}", self._name(family))
