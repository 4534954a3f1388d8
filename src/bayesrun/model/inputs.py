"""What files and callers hand to the model: tables, plain arrays and networks. `formats` makes them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from bayesrun.errors import Span
from bayesrun.syntax.nodes import Program


class Cells(NamedTuple):
    """An array of constants, of any shape.

    Numbers and truth values are floats, NaN where missing. Text is held as positions in the sorted `texts`, also as
    floats. `labels` names the elements of the first axis. `doubt` is set on text that is mostly numbers, and says
    which cell is not one. `spellings` is set on numbers written like codes (`01`, `02`), and gives the text of each
    distinct value in increasing order.
    """

    values: NDArray[np.float64]
    kind: Literal["number", "truth", "text"] = "number"
    texts: tuple[str, ...] = ()
    labels: tuple[str, ...] | None = None
    doubt: str | None = None
    spellings: tuple[str, ...] = ()


class DataTable(ABC):
    """Named columns of one length, converted when first asked for. `notes` say what reading left out."""

    name: str
    columns: tuple[str, ...]
    unnamed: tuple[str, ...] = ()  # Those of `columns` that had an empty heading, as row names do.
    notes: tuple[str, ...] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def column(self, name: str) -> Cells: ...

    @abstractmethod
    def states(self, name: str, states: Sequence[str]) -> NDArray[np.int32]:
        """Each cell's position in `states`, -1 where missing. A cell that is no state is an error naming its row."""

    @abstractmethod
    def place(self, row: int) -> str:
        """Where a row (counted from 0) is, in words: `row 12 of radon.csv`."""

    @abstractmethod
    def select(self, rows: NDArray[np.intp] | None, columns: Sequence[str] | None) -> DataTable: ...

    @abstractmethod
    def batches(self) -> Iterator[DataTable]:
        """The rows in order, in parts of bounded size. A large file is never held whole."""

    @abstractmethod
    def sections(self) -> Iterator[DataTable]:
        """Runs of `batches` to send to other processes. Those of Parquet files hold only where their rows are."""

    @abstractmethod
    def to_arrow(self) -> Any:
        """The cells as they were given, as a `pyarrow.Table`."""

    @abstractmethod
    def to_typed_arrow(self) -> Any:
        """The same, but the columns of a text file have the kind that their cells spell."""


# A JSON object, or a dict from Python, is a record of fields.
DataValue: TypeAlias = "Cells | DataTable | dict[str, DataValue]"


class NoisyMax(NamedTuple):
    """Each parent, and the leak, draws a state; the node takes the earliest-listed state that any of them drew.

    `effects[i][s]` is what parent i draws from when it is in its state s.
    """

    effects: tuple[NDArray[np.float64], ...]
    leak: NDArray[np.float64]


class LinearGaussian(NamedTuple):
    """A Normal for each combination of discrete parents. `slopes` has one more axis, for the continuous parents."""

    intercepts: NDArray[np.float64]
    slopes: NDArray[np.float64]
    sds: NDArray[np.float64]


# A decision has no table, and its parents are what it knows. A utility has no states, and one number in each row.
NodeKind: TypeAlias = Literal["chance", "decision", "utility"]


class NetworkNode(NamedTuple):
    """`table` has an axis for each parent and then the node's own. Its rows sum to 1. It is None under factors.

    A continuous node, which only `.bayes` text can hold, has a `gaussian` instead, and its discrete parents first.
    """

    name: str
    states: tuple[str, ...]
    parents: tuple[str, ...] = ()
    table: NDArray[np.float64] | NoisyMax | None = None
    span: Span | None = None
    kind: NodeKind = "chance"
    gaussian: LinearGaussian | None = None


class NetworkFactor(NamedTuple):
    variables: tuple[str, ...]
    table: NDArray[np.float64]
    span: Span | None = None


class Network(NamedTuple):
    """A discrete network as the interchange formats hold it: names are distinct, parents exist, and no arcs cycle."""

    name: str
    nodes: tuple[NetworkNode, ...]
    factors: tuple[NetworkFactor, ...] = ()
    notes: tuple[str, ...] = ()


class Loader(Protocol):
    """Opens the files that one `.bayes` text names."""

    def data(self, path: str) -> DataValue: ...

    def declarations(self, path: str) -> tuple[Program | Network, str, Loader]:
        """What the file declares, its resolved path, and the loader for the files that it names in turn."""


def unused(name: str, taken: Container[str]) -> str:
    """A heading for a column, with as many final `_` as it takes to differ from the others."""
    return unused(f"{name}_", taken) if name in taken else name


def making_way(given: Collection[str], added: Collection[str]) -> dict[str, str]:
    """New headings for those of some rows' own columns that an answer's would replace."""
    return {name: unused(name, {*given, *added}) for name in given if name in added}


def beside(given: Mapping[str, Any], added: Mapping[str, Any]) -> dict[str, Any]:
    moved = making_way(given, added)
    return {**{moved.get(name, name): column for name, column in given.items()}, **added}
