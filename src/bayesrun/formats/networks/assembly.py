"""What every reader does once it has found the variables and their numbers: check them, and make a Network."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayesrun.errors import DataError, Source, Span, did_you_mean, listing
from bayesrun.limits import current_budget
from bayesrun.model.inputs import Network, NetworkNode, NodeKind, NoisyMax

ROW_TOLERANCE = 0.005
_WORTH_A_NOTE = 1e-6
_ROUNDING = 1e-14  # A row this close to 1 is left alone, so that saving and loading changes no digit.
MOST_AXES = 63


def parse_numbers(words: Sequence[str], span: Span) -> list[float]:
    rest = iter(words)
    try:
        return list(map(float, rest))
    except ValueError:
        word = words[~len(list(rest))]
    raise DataError(f"expected a number, but found `{word[:40]}`", find(word, span))


def find(text: str, after: Span) -> Span:
    """Where `text` next appears from the start of `after`, or else `after` itself."""
    at = after.source.text.find(text, after.start)
    return Span(after.source, at, at + len(text)) if at >= 0 else after


def first_repeat(names: Iterable[str]) -> str:
    return next(name for name, count in Counter(names).items() if count > 1)


class Family(NamedTuple):
    """Whose table some numbers are. A noisy-max has a row for each state of each parent, and then the leak's."""

    name: str
    parents: tuple[str, ...]
    shape: tuple[int, ...]
    span: Span
    is_noisy: bool = False


class Assembly:
    """Collects variables, and then tables, in which the node's own state varies fastest and then its last parent's.

    The numbers of a whole file are checked and rescaled together: NumPy calls for each table would take longer
    than reading does.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.states: dict[str, tuple[str, ...]] = {}
        self.notes: list[str] = []
        self._sizes: dict[str, int] = {}
        self._declared: dict[str, Span] = {}
        self._families: dict[str, Family] = {}
        self._numbers: list[ArrayLike] = []
        self._widths: NDArray[np.intp] | None = None
        self.others: dict[str, NetworkNode] = {}  # the decisions and utilities

    def add_variable(self, name: str, states: tuple[str, ...], span: Span) -> None:
        if name in self.states:
            raise DataError(f"`{name}` is declared twice", span, f"it is also on line {self._declared[name].line}")
        if not name:
            raise DataError("a variable has no name", span)
        if not states:
            raise DataError(f"`{name}` has no states", span)
        if len(set(states)) < len(states):
            raise DataError(f"`{name}` has the state `{first_repeat(states)}` twice", span)
        self.states[name], self._sizes[name], self._declared[name] = states, len(states), span

    def add_node(self, kind: NodeKind, name: str, states: tuple[str, ...], span: Span) -> None:
        """A variable of an influence diagram. Whatever states a file gives a utility mean nothing."""
        self.add_variable(name, ("",) if kind == "utility" else states, span)
        if kind != "chance":
            self.others[name] = NetworkNode(name, () if kind == "utility" else states, span=span, kind=kind)

    def link(self, name: str, parents: Sequence[str], span: Span, numbers: Callable[[], list[float]]) -> None:
        """Say what a decision knows, or what a utility depends on. Only a utility's `numbers` are read."""
        family, node = self.family(name, parents, span), self.others[name]
        del self._families[name]
        if node.parents or node.table is not None:
            raise DataError(f"`{name}` is defined twice", span, "delete one of its definitions")
        table = None if node.kind == "decision" else np.array(numbers())
        if table is not None:
            if table.size != math.prod(family.shape):
                raise wrong_count(name, table.size, family.shape[:-1] or (1,), span)
            if not np.isfinite(table).all() or len(family.shape) > MOST_AXES:
                raise DataError(f"the utility `{name}` is not a table of finite numbers", span, "correct the file")
            table = table.reshape(family.shape)
        self.others[name] = node._replace(parents=family.parents, table=table)

    def family(self, name: str, parents: Sequence[str], span: Span) -> Family:
        """Declare a node's table. Their numbers follow in the same order."""
        names = (*parents, name)
        try:
            shape = tuple(map(self._sizes.__getitem__, names))
        except KeyError as error:
            unknown = error.args[0]
            raise DataError(f"`{unknown}` is not declared", span, did_you_mean(unknown, self.states)) from None
        if name in self._families:
            raise DataError(f"`{name}` has a second table", span)
        if parents and len(set(names)) < len(names):
            raise DataError(f"`{first_repeat(names)}` appears twice in the table of `{name}`", span)
        family = self._families[name] = Family(name, names[:-1], shape, span)
        return family

    def add_table(self, family: Family, numbers: Sequence[float] | NDArray[np.float64]) -> None:
        if len(numbers) != math.prod(family.shape):
            raise wrong_count(family.name, len(numbers), family.shape, family.span)
        self._numbers.append(numbers)

    def add_all_tables(self, numbers: NDArray[np.float64]) -> None:
        self._numbers = [numbers]

    def add_noisy_max(self, family: Family, rows: list[list[float]]) -> None:
        if not all(map(any, rows)):
            raise DataError(f"a row of the noisy-max `{family.name}` is all zeros", family.span)
        self._families[family.name] = family._replace(shape=(len(rows), family.shape[-1]), is_noisy=True)
        self._numbers += rows

    def finish(self, title: str, weights: bool = False) -> Network:
        """With `weights`, a row may have any positive sum."""
        if not self.states:
            raise DataError(f"`{self.source.name}` declares no variables", Span(self.source, 0, 0))
        built = {name: node for name, node in self.others.items() if node.states or node.table is not None}
        if len(self._families) + len(built) < len(self.states):
            name = next(name for name in self.states if name not in self._families and name not in built)
            raise DataError(f"`{name}` has no table", self._declared[name], "the file may be cut short")
        numbers, has_zero_rows = self._rescaled(weights) if self._families else (np.empty(0), False)
        stop = 0
        for name, parents, shape, span, is_noisy in self._families.values():
            if len(shape) > MOST_AXES:
                raise DataError(f"`{name}` has {len(parents)} parents, and a table can have {MOST_AXES - 1}", span)
            start, stop = stop, stop + math.prod(shape)
            rows = numbers[start:stop].reshape(shape)
            table = self._noisy_max(rows, parents) if is_noisy else rows
            built[name] = NetworkNode(name, self.states[name], parents, table, span)
        nodes = tuple(map(built.__getitem__, self.states))
        for node in nodes if self.others else ():
            for utility in (parent for parent in node.parents if not built[parent].states):
                raise DataError(f"`{node.name}` depends on the utility `{utility}`", node.span, "remove that arc")
        ordered = parents_first(nodes)
        if has_zero_rows:
            from bayesrun.formats.networks.zero_rows import fill_zero_rows

            self.notes.append(fill_zero_rows(ordered))
        return Network(title, nodes, notes=tuple(self.notes))

    def _noisy_max(self, rows: NDArray[np.float64], parents: Sequence[str]) -> NoisyMax:
        *effects, (leak,) = np.split(rows, list(accumulate(self._sizes[parent] for parent in parents)))
        return NoisyMax(tuple(effects), leak)

    def _rescaled(self, weights: bool) -> tuple[NDArray[np.float64], bool]:
        numbers = np.concatenate(self._numbers, dtype=np.float64)
        if not (numbers.min() >= 0 and numbers.max() < 1e300):
            at = int(np.argmin((numbers >= 0) & (numbers < 1e300)))
            row, span = self._row_at(at)
            raise DataError(f"{row} holds {numbers[at]:g}, which is not a probability", span)
        widths = self.row_widths()
        starts = widths.cumsum() - widths
        sums = np.add.reduceat(numbers, starts)
        zero = sums == 0
        sums[zero] = 1
        errors = np.abs(sums - 1)
        worst = int(errors.argmax())
        if errors[worst] > _WORTH_A_NOTE + _ROUNDING and not weights:
            row, span = self._row_at(int(starts[worst]))
            if errors[worst] > ROW_TOLERANCE + _ROUNDING:
                raise DataError(f"{row} sums to {sums[worst]:.6g}, not 1", span)
            self.notes.append(
                f"rows in `{self.source.name}` were rescaled to sum to 1; at worst, {row} summed to {sums[worst]:.8g}"
            )
        if errors[worst] > _ROUNDING:
            sums[errors <= _ROUNDING] = 1
            numbers /= sums.repeat(widths)
        return numbers, bool(zero.any())

    def _row_at(self, position: int) -> tuple[str, Span]:
        for family in self._families.values():
            if position < math.prod(family.shape):
                break
            position -= math.prod(family.shape)
        if family.is_noisy:
            return f"a row of the noisy-max `{family.name}`", family.span
        states, row = [], position // family.shape[-1]
        for parent in reversed(family.parents):
            row, at = divmod(row, self._sizes[parent])
            states.append(self.states[parent][at])
        return describe_row(family.name, family.parents, states[::-1]), family.span

    def row_widths(self) -> NDArray[np.intp]:
        """The length of every row of every table, once all are declared."""
        if self._widths is None:
            shapes = [family.shape for family in self._families.values()]
            self._widths = np.array([shape[-1] for shape in shapes]).repeat([math.prod(shape[:-1]) for shape in shapes])
        return self._widths


def require_room(family: Family) -> None:
    """For a table that is about to be filled in, and so is not bounded by the size of its file."""
    room = 8 * min(math.prod(family.shape), 10**300)  # A list and several arrays hold each number on its way.
    current_budget().require(room, f"the table of `{family.name}`", family.span, "give it fewer parents")


def describe_row(name: str, parents: Sequence[str], states: Sequence[str]) -> str:
    given = listing(f"`{parent}` = `{state}`" for parent, state in zip(parents, states, strict=True))
    return f"the row of `{name}` for {given}" if parents else f"the table of `{name}`"


def wrong_count(name: str, count: int, shape: Sequence[int], span: Span) -> DataError:
    needed = " x ".join(map(str, shape))
    return DataError(f"the table of `{name}` has {count} numbers, but needs {needed}", span)


def parents_first(nodes: Sequence[NetworkNode]) -> list[NetworkNode]:
    """The nodes in a topological order that is their own order if that is one. A cycle is an error."""
    by_name = {node.name: node for node in nodes}
    done: dict[str, NetworkNode] = {}
    for node in nodes:
        if all(map(done.__contains__, node.parents)):
            done[node.name] = node
            continue
        path = {node.name: iter(node.parents)}
        while path:
            name = next(reversed(path))
            for parent in path[name]:
                if parent in path:
                    names = list(path)
                    cycle = " -> ".join(f"`{member}`" for member in [parent, *reversed(names[names.index(parent) :])])
                    raise DataError(f"the arcs form a cycle: {cycle}", by_name[name].span)
                if parent not in done:
                    path[parent] = iter(by_name[parent].parents)
                    break
            else:
                done[name] = by_name[name]
                del path[name]
    return list(done.values())


def agrum_note(source: Source) -> str:
    """In XDSL and UAI files aGrUM 1.17 to 3.3 departs from the format, and varies the first parent fastest."""
    return f"`{source.name}` was written by aGrUM, so its tables are read in aGrUM's order, the first parent fastest"


def unsupported(what: str, span: Span) -> DataError:
    hint = "a network file may hold only discrete chance nodes with tables; write any others in a `.bayes` file"
    return DataError(f"cannot import {what}", span, hint)
