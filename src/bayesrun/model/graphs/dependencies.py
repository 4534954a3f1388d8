"""Which elements depend on which, so that cycles and relevance are judged element by element."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bayesrun.algebra.arrays import flatten
from bayesrun.algebra.build import ZERO, where
from bayesrun.algebra.graph import Call, Constant, Positions, Recurrence, Source, Take, in_order
from bayesrun.algebra.reads import Read, reads, uses
from bayesrun.algebra.rewrite import substitute
from bayesrun.model.graphs.digraph import Digraph
from bayesrun.model.laws import Law
from bayesrun.model.variables import Element, RandomVariable


def parents_first(laws: Sequence[Law], ignoring_own: bool = False) -> tuple[list[Law], bool]:
    """The laws in the order of their variables, and whether any variable depends on itself."""
    defining: dict[Source, list[int]] = {}
    for number, law in enumerate(laws):
        for variable in law.variables:
            defining.setdefault(variable, []).append(number)
    others = (law.parents - {law.variable} if ignoring_own else law.parents for law in laws)
    needs = [sorted([number for parent in parents for number in defining.get(parent, ())]) for parents in others]
    ranks = {number: rank for rank, number in enumerate(in_order(range(len(laws)), needs.__getitem__))}
    tangled = any(ranks[parent] >= rank for number, rank in ranks.items() for parent in needs[number])
    return [laws[number] for number in ranks], tangled


def only_looks_back(laws: Sequence[Law]) -> bool:
    """A quick proof that there is no cycle: all that comes back to a variable is a read of its earlier elements."""
    own = (law for law in laws if law.variable in law.parents)
    return all(map(_reads_earlier_elements, own)) and not parents_first(laws, ignoring_own=True)[1]


def _reads_earlier_elements(law: Law) -> bool:
    if not isinstance(value := law.value.expr, Take):
        return False
    first = substitute(value.position, dict.fromkeys(law.value.dims, ZERO))
    margins = [value.position - first + 1] if law.value.dims else []
    for expr in law.distribution.expressions():
        for node, used in uses(expr, lambda node: value.source in node.sources):
            if isinstance(node, Take) and value.source in node.source.sources:
                if node.source is not value.source:
                    return False
                margins.append(where(used, first - node.position, 1))
    return all(isinstance(margin, Constant) and margin.extent.low > 0 for margin in margins)


class Dependencies:
    """A graph with a node for each element of the variables, and others for the computations between them.

    Backends compute a `cumsum` whole, so each of its elements depends on all its terms, unless the graph is `causal`.
    """

    has_sums = False  # whether that has made a difference so far

    def __init__(self, variables: Iterable[RandomVariable], laws: Iterable[Law], causal: bool = False) -> None:
        self._graph, self.variables, self._causal = Digraph(), list(variables), causal
        self._nodes: dict[Source, Positions] = {variable: self._graph.add(variable.size) for variable in self.variables}
        self.elements = self._graph.size
        self._unconnected, self._lock = [law for law in laws if law.variable is not None], threading.RLock()
        self.defined = np.zeros(self.elements, bool)
        for law in self._unconnected:
            assert law.variable is not None
            self.of(law.variable, self.defined)[law.defined] = True

    def of(self, variable: Source, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """A view of the flags of one variable's elements."""
        first = self._nodes[variable][0] if variable.size else 0
        return flags[first : first + variable.size]

    @property
    def graph(self) -> Digraph:
        self._connect_laws()
        return self._graph

    def _connect_laws(self) -> None:
        """The arcs wait until they are needed, which for a question about the whole of a chain is never."""
        with self._lock:
            laws, self._unconnected = self._unconnected, []
            for law in laws:
                assert law.variable is not None
                self._add(law, law.variable)

    def _add(self, law: Law, variable: RandomVariable) -> None:
        if law.positions.ndim == 1 and not law.observed:
            own = self._nodes[variable][law.positions]
        else:
            places, own = law.positions.reshape(law.plate.size, -1), self._graph.add(law.plate.size)
            rows, columns = np.nonzero(places >= 0)
            self._graph.connect(self._nodes[variable][places[rows, columns]], slice(None), own[rows])
        self.connect(own, law.reads())

    def connect(self, children: Positions, found: Iterable[Read]) -> None:
        for read in found:
            nodes = self.nodes(read.source)
            if read.positions is None:
                self._graph.connect(children if read.rows is None else children[read.rows], None, nodes)
            else:
                self._graph.connect(children, read.rows, nodes[read.positions])

    def nodes(self, source: Source) -> Positions:
        if source not in self._nodes:
            if isinstance(source, Recurrence):
                self._nodes[source] = own = self.graph.add(source.size)
                for piece in source.pieces:
                    self.connect(own[piece.positions], reads(piece.body, piece.axis))
            elif self._causal and isinstance(source, Call) and source.function == "cumsum":
                self._nodes[source] = own = self.graph.add(source.size)
                self.has_sums = True
                terms, (axis,) = flatten(source.argument)
                self.connect(own, reads(terms, axis))
                rows = own.reshape(source.argument.shape)
                self._graph.connect(rows[..., 1:].ravel(), slice(None), rows[..., :-1].ravel())
            else:
                whole = self.graph.add(1)
                self._nodes[source] = np.broadcast_to(whole, source.size)
                self.connect(whole, (read for expr in source.inputs for read in reads(expr)))
        return self._nodes[source]

    def ancestry(self, wanted: Iterable[Read]) -> NDArray[np.bool_]:
        """For each element, whether it is read or is an ancestor of one that is."""
        reached, pending, seen = np.zeros(self.elements, bool), list(wanted), set()
        computed = []
        for read in pending:
            at = slice(None) if read.positions is None else read.positions
            if isinstance(read.source, RandomVariable) and read.source in self._nodes:
                self.of(read.source, reached)[at] = True
                continue
            self._connect_laws()
            if read.source in self._nodes:
                computed.append(self._nodes[read.source][at])
            elif read.source not in seen:
                seen.add(read.source)
                pending += [inner for expr in read.source.inputs for inner in reads(expr)]
        if reached.all():
            return reached
        roots = np.zeros(self.graph.size, bool)
        roots[: self.elements] = reached
        for nodes in computed:
            roots[nodes] = True
        return self.graph.ancestry(roots)[: self.elements]

    @cached_property
    def _starts(self) -> Positions:
        return np.cumsum([0, *(variable.size for variable in self.variables)])

    def element(self, node: int) -> Element:
        at = int(np.searchsorted(self._starts, node, side="right")) - 1
        return self.variables[at], node - int(self._starts[at])

    def parents(self, node: int) -> set[int]:
        """The elements that a node depends on with no other element between."""
        found, pending = set(), self.graph.parents(node)
        for parent in pending:
            if parent not in found:
                found.add(parent)
                if parent >= self.elements:
                    pending += self.graph.parents(parent)
        return {parent for parent in found if parent < self.elements}
