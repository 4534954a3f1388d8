"""The syntax tree. Nodes are frozen, and equal when they say the same thing, wherever they stand."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, dataclass_transform

from bayesrun.errors import Span


@dataclass_transform(frozen_default=True)
class _Record:
    """A frozen record of its annotated fields. Forty dataclasses would add 30 ms to every run."""

    __match_args__: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        cls.__match_args__ += tuple(cls.__annotations__)  # type: ignore[misc]

    def __init__(self, *values: Any) -> None:
        # With no `__dict__` until one is asked for, there is a third less for the garbage collector to search.
        for name, value in zip(self.__match_args__, values):  # noqa: B905
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("syntax nodes are frozen")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Record) and type(other) is type(self) and _flattened(other) == _flattened(self)

    def __hash__(self) -> int:
        return hash(_flattened(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (_flattened(self, with_spans=True),)

    def __repr__(self) -> str:
        texts: list[str] = []
        for item in reversed(_flattened(self)):
            if isinstance(item, _Branch):
                inside = ", ".join(texts.pop() for _ in range(item.size))
                texts.append(f"[{inside}]" if item.kind is tuple else f"{item.kind.__name__}({inside})")
            else:
                texts.append(repr(item))
        return texts[0]


class _Branch(NamedTuple):
    kind: type
    size: int


def _flattened(root: _Record, with_spans: bool = False) -> tuple[Any, ...]:
    """A tree's branches and leaves in prefix order. A long sum is too deep to compare or pickle by recursion."""
    flat: list[Any] = []
    pending: list[Any] = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, _Record):
            children = [getattr(item, name) for name in item.__match_args__ if with_spans or name != "span"]
        elif type(item) is tuple or (type(item) is PlainRows and not with_spans):
            children = list(item := tuple(item))
        else:
            flat.append(item)
            continue
        flat.append(_Branch(type(item), len(children)))
        pending += reversed(children)
    return tuple(flat)


def _rebuilt(flat: tuple[Any, ...]) -> Any:
    built: list[Any] = []
    for item in reversed(flat):
        if isinstance(item, _Branch):
            children = [built.pop() for _ in range(item.size)]
            item = tuple(children) if item.kind is tuple else item.kind(*children)
        built.append(item)
    return built[0]


class Node(_Record):
    span: Span


class Expression(Node):
    pass


class Number(Expression):
    """Never negative: `-1` is a `Unary`."""

    value: float


class String(Expression):
    value: str


class Name(Expression):
    """Also `true`, `false`, `NA`, `inf` and `pi`."""

    name: str


class Star(Expression):
    """A whole axis in an index, or any state in a table row."""


class Unary(Expression):
    operator: Literal["-", "not"]
    operand: Expression


class Binary(Expression):
    """`operator` is one of `or and .. + - * / @ ^`."""

    operator: str
    left: Expression
    right: Expression


class Comparison(Expression):
    """A chain such as `a < b <= c`. Operators are `= == != < <= > >= in`, as written."""

    operators: tuple[str, ...]
    operands: tuple[Expression, ...]


class Conditional(Expression):
    condition: Expression
    then: Expression
    otherwise: Expression


class Named(Node):
    """`name = value`, as an argument or an option."""

    name: str
    value: Expression


class Call(Expression):
    """`function(arguments, named | given)`."""

    function: str
    arguments: tuple[Expression, ...]
    named: tuple[Named, ...] = ()
    given: tuple[Expression, ...] = ()


class Index(Expression):
    base: Expression
    indices: tuple[Expression, ...]


class Field(Expression):
    base: Expression
    name: str


class List(Expression):
    items: tuple[Expression, ...]


class Label(Node):
    """A state or key, by its text: `yes`, `"very small"`, `-1`. Numbers are spelt as `number_text` spells them."""

    text: str


class Labelled(Expression):
    labels: tuple[Label, ...]
    items: tuple[Expression, ...]


class Binder(Expression):
    """`name in values`, in a comprehension or among the indices of what a statement defines."""

    name: str
    values: Expression


class Comprehension(Expression):
    """`[body for binders]`, or the same without brackets as a call's only argument."""

    body: Expression
    binders: tuple[Binder, ...]


class Statement(Node):
    """What a statement defines is a `Name` or a `Field`, or an `Index` of one, whose indices may be `Binder`s."""


class Data(Statement):
    name: Name
    value: Expression | None


class Let(Statement):
    target: Expression
    value: Expression


class Prior(Statement):
    targets: tuple[Expression, ...]
    distribution: Expression
    joint: bool = False


class Likelihood(Statement):
    """`observed` is any expression; where it is an `Index`, its indices may be `Binder`s."""

    observed: Expression
    distribution: Expression


class States(Node):
    """`{a, b, c}`."""

    labels: tuple[Label, ...]


class Nodes(Statement):
    """`states` is a list of labels, or an expression such as `bool` or `1..6`."""

    targets: tuple[Expression, ...]
    states: States | Expression | None
    distribution: Expression | None


class Edges(Statement):
    """`A, B -> C -> D` has the groups `(A, B), (C,), (D,)` and two arrows, each `->` or `--`."""

    groups: tuple[tuple[Expression, ...], ...]
    arrows: tuple[str, ...]


class Row(Node):
    """`keys: entries`. A table with no parents has one row with no keys."""

    keys: tuple[Label | Star, ...]
    entries: tuple[Expression, ...]


class PlainRows(Sequence[Row]):
    """Rows in which every entry is a number, by their values. A key of None is `*`. Nodes are made only on demand."""

    def __init__(self, span: Span, keys: list[tuple[str | None, ...]], numbers: list[tuple[float, ...]]) -> None:
        self.span, self.keys, self.numbers = span, keys, numbers

    @cached_property
    def _rows(self) -> tuple[Row, ...]:
        from bayesrun.syntax.builders import row_nodes

        return row_nodes(self.span)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, at: Any) -> Any:
        return self._rows[at]


class Table(Statement):
    target: Expression
    parents: tuple[Expression, ...]
    rows: Sequence[Row]


class Factor(Statement):
    variables: tuple[Expression, ...]
    rows: Sequence[Row]


class Potential(Statement):
    value: Expression


class Observe(Statement):
    conditions: tuple[Expression, ...]


class Import(Statement):
    path: String


class Learn(Statement):
    parts: tuple[Name, ...]
    source: Expression | None
    options: tuple[Named, ...]


class Elicit(Statement):
    names: tuple[Name, ...]
    equations: tuple[Expression, ...]


class Decision(Statement):
    targets: tuple[Expression, ...]
    states: States | Expression
    known: tuple[Expression, ...]


class Utility(Statement):
    """Either `value`, or `parents` and `rows`."""

    target: Expression
    value: Expression | None
    parents: tuple[Expression, ...]
    rows: Sequence[Row]


class Tabled(Expression):
    """The rows of a `utility`, as the number that they give for the states of `parents`."""

    parents: tuple[Expression, ...]
    rows: Sequence[Row]


class Query(Statement):
    """`query name = expression given conditions, each rows with options`."""

    name: str | None
    expression: Expression
    given: tuple[Expression, ...] = ()
    each: Expression | None = None
    options: tuple[Named, ...] = ()


class Program(Node):
    statements: tuple[Statement, ...]


def number_text(value: float) -> str:
    """A number as a label: `1.0` is `1`."""
    return str(int(value)) if abs(value) < 1e15 and value == int(value) else repr(float(value))
