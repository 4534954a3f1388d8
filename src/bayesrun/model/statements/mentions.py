"""Which names a piece of syntax uses, before anything is lowered."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from bayesrun.model.statements.regions import key_of
from bayesrun.syntax import nodes as ast


def children(node: object) -> Sequence[object]:
    if isinstance(node, ast.Node):
        return [value for field, value in vars(node).items() if field != "span"]
    return node if isinstance(node, tuple | list) else ()


def parts(node: object, skip: Callable[[ast.Call], bool] | None = None) -> Iterator[ast.Node]:
    """Every node of a piece of syntax, or of a tuple of them, outside the calls to `skip`."""
    pending = [node]
    for item in pending:
        if not (skip and isinstance(item, ast.Call) and skip(item)):
            if isinstance(item, ast.Node):
                yield item
            pending += children(item)


def mentions(node: object, skip: Callable[[ast.Call], bool] | None = None) -> set[str]:
    """The names and columns among those parts."""
    return {key for part in parts(node, skip) if isinstance(part, ast.Name | ast.Field) and (key := key_of(part))}


def dependents(names: set[str], uses: Mapping[str, set[str]]) -> set[str]:
    """`names`, and all that use them, directly or not."""
    while more := {name for name, used in uses.items() if name not in names and used & names}:
        names = names | more
    return names
