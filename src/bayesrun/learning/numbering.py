"""A model's nodes as the numbers that learning works with, and its cases and edges in those terms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Constant, Take
from bayesrun.errors import DataError, ModelError, listing
from bayesrun.learning.cases import Cases, Family
from bayesrun.learning.columns import Spreadsheet
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.laws import Law
from bayesrun.model.model import Model
from bayesrun.model.networks import Column
from bayesrun.model.series import Series
from bayesrun.model.statements.build import edge_scope
from bayesrun.model.statements.regions import unbound
from bayesrun.model.variables import Element, RandomVariable
from bayesrun.native.kernels import Floats, Ints
from bayesrun.queries.rows.each import match_names
from bayesrun.syntax import nodes as ast


class Units(NamedTuple):
    """What each node's numbers had taken from them, and were then divided by."""

    centres: Floats
    scales: Floats


class Numbering:
    """Discrete nodes come first. Both kinds go by name, so that nothing depends on the order of the columns."""

    def __init__(self, model: Model) -> None:
        self.model = model
        nodes = (variable for variable in model.variables if variable.role == "node")
        self.variables = sorted(nodes, key=lambda variable: (variable.states is None, variable.name))
        lengths = np.array([variable.size for variable in self.variables], np.int64)
        self.first = dict(zip(self.variables, (lengths.cumsum() - lengths).tolist(), strict=True))
        self.owner = np.repeat(np.arange(len(lengths)), lengths)
        counts = [len(variable.states) for variable in self.variables if variable.states]
        self.sizes = np.repeat(np.array(counts, np.int64), lengths[: len(counts)])
        self.lawless = np.zeros(len(self.owner), bool)
        self.decisions = [own for own in self.variables if own.name in model.names.declarations.decisions]
        for variable in (own for own in self.variables if own not in self.decisions):
            existing = model.existing(variable)
            self.lawless[self.of(variable)[slice(None) if existing is None else existing]] = True
        self.laws = [law for law in model.laws if law.variable in self.first]
        for law in self.laws:
            self.lawless[self.defined_by(law)] = False

    def of(self, variable: RandomVariable) -> Ints:
        return np.arange(self.first[variable], self.first[variable] + variable.size)

    def variable(self, node: int) -> RandomVariable:
        return self.variables[int(self.owner[node])]

    def name(self, node: int) -> str:
        variable = self.variable(node)
        return variable.element_name(node - self.first[variable])

    def column(self, nodes: Ints) -> Column:
        variable = self.variable(nodes[0])
        return Column(variable, nodes - self.first[variable])

    def defined_by(self, law: Law) -> Ints:
        assert law.variable is not None
        return np.asarray(self.first[law.variable] + law.positions[law.positions >= 0])

    def read_by(self, law: Law) -> Ints:
        parts = [np.empty(0, np.int64)]
        for read in law.reads():
            if isinstance(read.source, RandomVariable) and read.source in self.first:
                parts.append(self.of(read.source)[slice(None) if read.positions is None else read.positions].ravel())
        return np.concatenate(parts)

    def along_index(self) -> Ints:
        """The discrete nodes, early elements of every array first and single nodes last."""
        places = [np.arange(1, variable.size + 1) / variable.size for variable in self.variables if variable.states]
        return np.argsort(np.concatenate([[], *places]), kind="stable")

    def arcs(self, tail: ast.Expression, head: ast.Expression) -> Ints | None:
        """A row of (child, parent) for each arc between the two ends of an edge, or None unless both are nodes."""
        scope = edge_scope(Scope(self.model.names), tail, head)
        heads, tails = self._named(scope, unbound(head)), self._named(scope, unbound(tail))
        if heads is None or tails is None:
            return None
        pairs = np.stack(np.broadcast_arrays(heads[:, :, None], tails[:, None, :]), axis=-1).reshape(-1, 2)
        found: Ints = pairs.compress((pairs[:, 0] >= 0) & (pairs[:, 1] >= 0), axis=0)
        return found

    def _named(self, scope: Scope, node: ast.Expression) -> Ints | None:
        """For each place of the scope, the nodes that an expression names; -1 for one that does not exist."""
        value = scope.value(node)
        read, dims = value.expr, (*scope.axes, *value.dims)
        if not isinstance(read, Take) or not isinstance(read.position, Constant) or read.source not in self.first:
            return None
        assert isinstance(read.source, RandomVariable)
        positions, exists = (evaluate(Array(expr, dims), {}) for expr in (read.position, value.mask))
        nodes = np.where(exists, self.first[read.source] + positions, -1).astype(np.int64)
        return nodes.reshape(-1, max(int(np.prod(value.shape)), 1))

    def families(self, arcs: Ints) -> Iterator[Family]:
        """Of the nodes with no law. Elements of one array share a table if their parents are of the same arrays."""
        heads, tails = arcs.T
        firsts = np.sort(np.unique(heads * len(self.owner) + tails, return_index=True)[1])
        heads, tails = heads[firsts], tails[firsts]
        bounds = np.r_[0, np.bincount(heads, minlength=len(self.owner)).cumsum()]
        tails = np.append(tails[np.argsort(heads, kind="stable")], -1)
        for variable in self.variables:
            children = self.of(variable)[self.lawless[self.of(variable)]]
            places = bounds[children, None] + np.arange((bounds[children + 1] - bounds[children]).max(initial=0))
            parents = tails[np.where(places < bounds[children + 1, None], places, -1)]
            while len(children):
                arrays = np.where(parents < 0, -1, self.owner[parents])
                alike, first = (arrays == arrays[0]).all(axis=1), parents[0]
                own, discrete = parents[alike], first < len(self.sizes)
                yield Family(children[alike], own[:, discrete & (first >= 0)], own[:, ~discrete])
                children, parents = children[~alike], parents[~alike]

    def cases(self, source: Spreadsheet | None) -> tuple[Cases, Units]:
        rows, discrete = 1 if source is None else len(source.weights), len(self.sizes)
        self.model.names.budget.require(rows * len(self.owner), "the cases")
        states = np.full((discrete, rows), -1, np.int16 if self.sizes.max(initial=0) < 1 << 14 else np.int32)
        numbers = np.full((len(self.owner) - discrete, rows), np.nan)
        if source is None:
            cells = self._observed()
            states[:, 0], numbers[:, 0] = np.nan_to_num(cells[:discrete], nan=-1), cells[discrete:]
        else:
            gaps = {}
            for heading, (variable, position) in self._columns(source).items():
                node = self.first[variable] + position
                if variable.states:
                    states[node] = source.states(heading, variable.states)
                else:
                    numbers[node - discrete] = source.numbers(heading)
                empty = states[node] < 0 if variable.states else np.isnan(numbers[node - discrete])
                gaps[heading] = int(np.count_nonzero(empty))
            self.model.notes += [*source.notes(gaps), *self._parameters_left()]
        states[self.sizes == 1] = 0
        cases = Cases(self.sizes, states, numbers, np.ones(1) if source is None else source.weights).grouped()
        return cases, self._standardise(cases)

    def _observed(self) -> Floats:
        observed, cells = self.model.observed, np.full(len(self.owner), np.nan)
        if observed.events or observed.soft or observed.interventions:
            hint = "move the other conditions to the queries, after `given`"
            raise ModelError("tables can be learned only from observations such as `X = x`", hint=hint)
        findings = Series.of(observed.findings).arrays
        for variable, held in findings.items():
            if variable in self.first:
                cells[self.of(variable)] = held
        others = [law for law in self.model.laws if law.variable not in self.first]
        if any(law.observed or law.variable in findings for law in others):
            for law in (law for law in others if np.isnan(cells[self.read_by(law)]).any()):
                message = f"`{law.name}` bears on nodes that are not observed, and only nodes can be learned from"
                raise ModelError(message, law.span, "declare it with `node` and an `edge`, and `observe` it")
        if np.isnan(cells).all():
            raise ModelError("nothing is observed, so there is nothing to learn from", hint="add `from` and a table")
        return cells

    def _parameters_left(self) -> Iterator[str]:
        parents = {parent for law in self.laws for parent in law.parents}
        if names := [own.name for own in self.model.variables if own in parents and own.role != "node"]:
            yield f"the cases teach only the tables that are learned, and say nothing of {_quoted(names)}"

    def _columns(self, source: Spreadsheet) -> dict[str, Element]:
        named = match_names(self.model.by_name, source.record.fields, source.name)
        nodes = {heading: place for heading, place in named.items() if place[0] in self.first}
        if not nodes.keys() & source.headings:
            hint = f"write `learn nodes, ...`, or name nodes after its columns: {_quoted(source.headings)}"
            raise DataError(f"no column of {source.name} is named like a node", hint=hint)
        note = f"columns of {source.name} that match no node are not used: "
        unused = [heading for heading in source.headings if heading not in nodes]
        self.model.notes += [note + _quoted(unused)] * bool(unused)
        return {heading: place for heading, place in nodes.items() if heading in source.headings}

    def _standardise(self, cases: Cases) -> Units:
        units = Units(np.zeros(cases.nodes), np.ones(cases.nodes))
        for variable in self.variables:
            if not variable.states:
                nodes = self.of(variable)
                lines = cases.numbers[nodes - cases.discrete]
                if len(seen := lines[~np.isnan(lines)]):
                    centre, scale = seen.mean(), seen.std() or 1.0
                    units.centres[nodes], units.scales[nodes] = centre, scale
                    cases.numbers[nodes - cases.discrete] = (lines - centre) / scale
        return units


def _quoted(names: Sequence[str]) -> str:
    return listing(map("`{}`".format, names))
