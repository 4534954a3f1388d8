"""The graph alone, for Graphviz."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

from bayesrun.errors import DataError, Source
from bayesrun.model.inputs import Network

ENDINGS = (".dot",)
_SHAPES = {"chance": "", "decision": " [shape=box]", "utility": " [shape=diamond]"}


def read(source: Source) -> Network:
    raise DataError(f"`{source.name}` is a drawing, which holds no tables", hint="import the network that it shows")


def write(network: Network) -> Iterator[str]:
    yield f"digraph {_quoted(network.name)} {{"
    for node in network.nodes:
        yield f"  {_quoted(node.name)}{_SHAPES[node.kind]};"
    for node in network.nodes:
        yield from (f"  {_quoted(parent)} -> {_quoted(node.name)};" for parent in node.parents)
    pairs = (pair for factor in network.factors for pair in combinations(sorted(factor.variables), 2))
    for one, other in dict.fromkeys(pairs):
        yield f"  {_quoted(one)} -> {_quoted(other)} [dir=none];"
    yield "}"


def _quoted(text: str) -> str:
    """Graphviz reads backslashes and HTML entities in the text that it draws."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("&", "&amp;")
    return f'"{escaped}"'
