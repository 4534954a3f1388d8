"""The posterior of a network: exact while the cost allows, and sampled beyond that."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, NoReturn, TypeVar

import numpy as np

from bayesrun.algebra.graph import Expr, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.backends.factor_graph.elimination.cost import TooCostly
from bayesrun.backends.factor_graph.exact import Exact
from bayesrun.backends.factor_graph.graph import Evidence, Factor
from bayesrun.backends.factor_graph.grounding import Grounding
from bayesrun.backends.factor_graph.potentials import Table, extent
from bayesrun.backends.trace import Trace
from bayesrun.errors import Declined, Impossible, InferenceError
from bayesrun.limits import current_budget
from bayesrun.model.conditions import Conditions, finding_text, plain_element
from bayesrun.model.variables import Element
from bayesrun.posteriors.base import Estimate, Marginal, Posterior, Settings, covariance_from

if TYPE_CHECKING:
    from bayesrun.algebra.evaluate import Values
    from bayesrun.backends.factor_graph.approximate.run import Approximation

T = TypeVar("T")
APPROXIMATE = ("forward", "rejection", "likelihood_weighting", "importance", "gibbs", "loopy", "variational")


class NetworkPosterior(Posterior):
    def __init__(
        self, grounding: Grounding, conditions: Conditions, settings: Settings, trace: Trace | None = None
    ) -> None:
        self.grounding, self.settings, self.trace = grounding, settings, trace
        self.evidence: dict[int, int] = {}
        self.extra: list[Factor] = []
        self._texts: list[str] = []
        self._notes: tuple[str, ...] = ()
        for element, value in conditions.interventions.items():
            self._intervene(element, value)
        for element, value in conditions.findings.items():
            number, state = grounding.numbers[element], self._state(element, value)
            if self.evidence.setdefault(number, state) != state:
                raise Impossible(
                    [finding_text(element, value), f"do({finding_text(element, conditions.interventions[element])})"]
                )
        for element, weights in conditions.soft:
            self.extra.append(Factor((grounding.numbers[element],), np.array(weights)))
            self._texts.append(f"soft({element[0].element_name(element[1])}, {list(weights)})")
        for event in conditions.events:
            self.grounding, ((scope, values),) = self.tabulate([event.test])
            self.extra.append(Factor(scope, (values == 1).astype(np.float64)))
            self._texts.append(event.text)

    @staticmethod
    def _state(element: Element, value: float) -> int:
        bounds = element[0].range
        assert bounds is not None
        if not bounds.low <= value <= bounds.high or value % 1:
            raise Impossible([finding_text(element, value)])
        return int(value - bounds.low)

    def _intervene(self, element: Element, value: float) -> None:
        self.grounding = grounding = self.grounding.extended()
        number = grounding.numbers[element]
        self.evidence[number] = state = self._state(element, value)
        grounding.factors = [f for f in grounding.factors if not (f.conditional and f.scope[-1] == number)]
        grounding.factors.append(
            Factor((number,), (np.arange(grounding.sizes[number]) == state).astype(np.float64), True)
        )

    def tabulate(self, exprs: Sequence[Expr]) -> tuple[Grounding, list[Table]]:
        """Each expression as a table, in a grounding that has any helper variables that they need."""
        grounding, tables = self.grounding, []
        for expr in exprs:
            element = plain_element(expr)
            if element and element[0].states:
                tables.append(Table((grounding.numbers[element],), np.arange(float(len(element[0].states)))))
            else:
                grounding = grounding.extended() if grounding is self.grounding else grounding
                tables.append(grounding.table_of(expr))
        return (self.grounding if len(grounding.sizes) == len(self.grounding.sizes) else grounding), tables

    def _either(
        self,
        grounding: Grounding,
        targets: Sequence[int] | None,
        task: str,
        exactly: Callable[[], T],
        sampled: Callable[[], T],
    ) -> T:
        """The one place that chooses between exact and approximate inference."""
        method = self.settings.method
        if self.trace is not None:
            self._explain(grounding, targets, task, self.trace)
        if method in APPROXIMATE:
            return sampled()
        try:
            return exactly()
        except TooCostly as error:
            if method is not None:
                raise
            self._notes = (f"sampled, because {error.message}",)
            return sampled()

    def _explain(self, grounding: Grounding, targets: Sequence[int] | None, task: str, trace: Trace) -> None:
        from bayesrun.backends.factor_graph import narration

        method = self.settings.method
        if method in APPROXIMATE:
            trace.chose(method, "it was asked for")
            return
        task = "enumeration" if method == "enumeration" else task
        plan = grounding.exact.plan(targets, self.evidence, task, extra=self.extra, budget=self.settings.budget)
        if narration.record_choice(plan, task, self.settings, trace):
            trace.steps += narration.steps(plan, task, list(map(self._finding, self.evidence)), grounding.name)

    def _finding(self, number: int) -> str:
        return f"{self.grounding.name(number)} = {self.grounding.elements[number][0].outcomes[self.evidence[number]]}"

    def _impossible(self) -> NoReturn:
        try:
            numbers, places = self.grounding.exact.conflict(self.evidence, self.extra, budget=self.settings.budget)
        except ValueError:  # only a sampler could show it
            numbers, places = list(self.evidence), list(range(len(self.extra)))
        raise Impossible([*map(self._finding, numbers), *(self._texts[place] for place in places)])

    def _approximate(self, grounding: Grounding, groups: Sequence[tuple[int, ...]]) -> Approximation:
        from bayesrun.backends.factor_graph.approximate.run import approximate

        found = approximate(grounding.exact.graph, groups, self.evidence, self.extra, self.settings)
        if found.log_z == -math.inf:
            self._impossible()
        return found._replace(notes=(*self._notes, *found.notes))

    def _joint(self, grounding: Grounding, targets: Sequence[int]) -> tuple[float, Floats, str]:
        method = self.settings.method or "elimination"
        log_z, table = grounding.exact.joint(
            targets, self.evidence, method, extra=self.extra, budget=self.settings.budget
        )
        if log_z == -math.inf:
            self._impossible()
        return log_z, table, method

    def _cells(self, indices: Sequence[Expr], sizes: Sequence[int]) -> tuple[Grounding, list[int], np.ndarray]:
        """The variables that indices depend on, and the cell of the answer that each of their joint states falls in."""
        grounding, tables = self.tabulate(indices)
        targets = list(dict.fromkeys(number for scope, _ in tables for number in scope))
        self.settings.budget.require(3 * extent(grounding.sizes, targets), "this table")
        cells = np.zeros([grounding.sizes[number] for number in targets])
        for table, size in zip(tables, sizes, strict=True):
            cells = cells * size + table.over(targets)
        return grounding, targets, cells

    def table(self, indices: Sequence[Expr], sizes: Sequence[int]) -> Estimate:
        plain = [plain_element(index) for index in indices]
        own_sizes = [element and len(element[0].states or ()) for element in plain]
        if own_sizes == list(sizes) and len(set(plain)) == len(plain):
            numbers = [self.grounding.numbers[element] for element in plain if element]
            return self._distribution(self.grounding, numbers, None, tuple(sizes))
        return self._distribution(*self._cells(indices, sizes), tuple(sizes))

    def _distribution(
        self, grounding: Grounding, targets: list[int], cells: np.ndarray | None, shape: tuple[int, ...]
    ) -> Estimate:
        def collect(table: Floats, at: np.ndarray | None) -> Floats:
            return table if at is None else _collect(table.reshape(1, -1), at, shape)[0]

        def exactly() -> Estimate:
            _, table, method = self._joint(grounding, targets)
            return Estimate(collect(table, cells), method)

        def sampled() -> Estimate:
            larger, group, at = grounding, tuple(targets), cells
            if cells is not None and self.settings.method not in ("loopy", "variational"):
                larger = grounding.extended()  # A variable for the answer itself gets its own standard errors.
                number, at = larger.add_function(group, cells)
                group = (number,)
            found = self._approximate(larger, [group])
            errors = None if found.errors is None else collect(found.errors[0], at)
            return Estimate(collect(found.tables[0], at), found.method, errors, found.notes)

        return self._either(grounding, targets, "joint", exactly, sampled)

    def state_tables(self, elements: Sequence[Element]) -> Estimate:
        grounding, method = self.grounding, self.settings.method
        targets = list(map(grounding.numbers.__getitem__, elements))

        def exactly() -> Estimate:
            if targets and (method in ("enumeration", "elimination") or (len(targets) == 1 and method is None)):
                tables = [self._joint(grounding, [target])[1] for target in targets]
                return Estimate(np.concatenate(tables), method or "elimination")
            log_z, flat = grounding.exact.marginals(
                targets, self.evidence, extra=self.extra, budget=self.settings.budget
            )
            if log_z == -math.inf:
                self._impossible()
            return Estimate(flat, "junction_tree")

        def sampled() -> Estimate:
            found = self._approximate(grounding, [(target,) for target in targets])
            errors = None if found.errors is None else np.concatenate([[], *found.errors])
            return Estimate(np.concatenate([[], *found.tables]), found.method, errors, found.notes)

        return self._either(grounding, targets, "marginals" if len(targets) > 1 else "joint", exactly, sampled)

    def marginal(self, x: Expr) -> Marginal:
        from bayesrun.posteriors.finite import Finite

        grounding, ((scope, values),) = self.tabulate([x])
        distinct, cells = np.unique(values, return_inverse=True)
        table = self._distribution(grounding, list(scope), cells.reshape(values.shape), distinct.shape)
        possible = ~np.isnan(distinct)
        if table.value[~possible].any():
            raise _undefined()
        errors = None if table.mcse is None else table.mcse[possible]
        return Finite(distinct[possible], table.value[possible], table.method, errors, table.notes)

    def covariance(self, x: Expr, y: Expr) -> Estimate:
        return covariance_from(lambda part: self.marginal(part).mean(), x, y)

    def log_evidence(self) -> Estimate:
        def exactly() -> Estimate:
            log_z, _, method = self._joint(self.grounding, ())
            return Estimate(log_z, method)

        def sampled() -> Estimate:
            found = self._approximate(self.grounding, [])
            if found.log_z is None:
                raise Declined("it gives no estimate of the evidence")
            return Estimate(found.log_z, found.method, found.log_z_error, found.notes)

        return self._either(self.grounding, (), "joint", exactly, sampled)

    def likeliest(self, elements: Sequence[Element]) -> tuple[list[int], Estimate]:
        grounding, method = self.grounding, self.settings.method
        if method in APPROXIMATE:
            raise Declined("it estimates probabilities, and does not search for the likeliest states")
        if method == "enumeration":
            return super().likeliest(elements)
        targets = list(map(grounding.numbers.__getitem__, elements))
        everything = len({*targets, *self.evidence}) == len(grounding.sizes)
        if self.trace is not None:
            self._explain(grounding, None if everything else targets, "most_probable", self.trace)
        try:
            states, log_weight = grounding.exact.most_probable(
                None if everything else targets, self.evidence, extra=self.extra, budget=self.settings.budget
            )
        except TooCostly as error:
            error.hint = "name fewer variables in `map(...)`, or raise the limits with --max-memory and --max-time"
            raise
        log_z, _, method = self._joint(grounding, ())
        chosen = [states[target] for target in targets] if everything else states
        return chosen, Estimate(min(log_weight - log_z, 0.0), method)

    def draw_states(self, elements: Sequence[Element], count: int, rng: np.random.Generator) -> tuple[np.ndarray, str]:
        """A row for each draw, of positions among the elements' outcomes."""
        grounding = self.grounding
        targets = list(map(grounding.numbers.__getitem__, elements))

        def exactly() -> tuple[np.ndarray, str]:
            self._joint(grounding, ())
            return grounding.exact.sample(
                count, rng, targets, self.evidence, extra=self.extra, budget=self.settings.budget
            ), "forward"

        def sampled() -> tuple[np.ndarray, str]:
            from bayesrun.backends.factor_graph.approximate.run import draw

            return draw(grounding.exact.graph, targets, count, self.evidence, self.extra, self.settings)

        return self._either(grounding, targets, "sample", exactly, sampled)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Values, str]:
        states, method = self.draw_states(self.grounding.elements, count, rng)
        values: dict[Variable, Floats] = {}
        for column, (variable, position) in enumerate(self.grounding.elements):
            if variable not in values:
                values[variable] = np.zeros((count, variable.size))
            values[variable][:, position] = states[:, column] + variable.lowest
        return values, method

    def scorer(
        self,
        indices: Sequence[Expr],
        sizes: Sequence[int],
        columns: Sequence[Element],
        separately: bool,
        logs: bool = False,
    ) -> Callable[[np.ndarray], Floats]:
        if separately:
            grounding, cells = self.grounding, None
            targets = [grounding.numbers[plain_element(index)] for index in indices]  # type: ignore[index]
        else:
            grounding, targets, cells = self._cells(indices, sizes)
        numbers = [grounding.numbers[column] for column in columns]
        log_z, _, _ = self._joint(grounding, ())
        shape, before = tuple(sizes), log_z if logs else None
        return Scorer(grounding.exact, self.evidence, self.extra, targets, numbers, cells, shape, before).tables


class Scorer(NamedTuple):
    """From rows of states of `columns` (-1 if unobserved) to their tables, NaN for an impossible row.

    It can be sent to another process. With no `cells`, a row's tables are the marginals of the targets, end to end.
    Given the `log_z` of the evidence, they are the log probabilities of the row together with each cell, which keep
    their digits however small they are.
    """

    exact: Exact
    evidence: Evidence
    extra: Sequence[Factor]
    targets: Sequence[int]
    columns: Sequence[int]
    cells: np.ndarray | None
    sizes: tuple[int, ...]
    log_z: float | None

    def tables(self, rows: np.ndarray) -> Floats:
        cells, logs = self.cells, self.log_z is not None
        log_z, tables = self.exact.score(
            self.targets,
            self.columns,
            rows,
            self.evidence,
            separately=cells is None,
            logs=logs,
            extra=self.extra,
            budget=current_budget(),
        )
        if cells is not None:
            tables = _collect(
                tables.reshape(len(rows), cells.size), cells, self.sizes, np.logaddexp if logs else np.add
            )
        tables[log_z == -math.inf] = math.nan
        return tables - self.log_z if self.log_z else tables


def _undefined() -> Exception:
    return InferenceError(
        "this is undefined for some states that are possible", hint="look for NA, 0 / 0, or an index out of range"
    )


def _collect(tables: Floats, cells: np.ndarray, shape: tuple[int, ...], add: np.ufunc = np.add) -> Floats:
    """Add each row's entries into the cells that they fall in."""
    flat, size = cells.ravel(), math.prod(shape)
    if flat.size == size and (flat == np.arange(size)).all():
        return tables.reshape(len(tables), *shape)
    defined = (flat >= 0) & (flat < size)
    if (tables[:, ~defined] > add.identity).any():
        raise _undefined()
    result = np.full((size, len(tables)), add.identity, np.float64)
    add.at(result, flat[defined].astype(np.intp), tables.T[defined])
    return result.T.reshape(len(tables), *shape)
