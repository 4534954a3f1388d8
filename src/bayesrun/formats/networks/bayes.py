"""A network written as a `.bayes` program."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from bayesrun.errors import DataError
from bayesrun.formats.networks.writing import full_table, row_texts
from bayesrun.model.inputs import LinearGaussian, Network
from bayesrun.syntax.printer import label_source, name_source

ENDINGS = (".bayes",)


def _normals(gaussian: LinearGaussian, regressors: list[str]) -> Iterator[str]:
    for key in product(*map(range, gaussian.sds.shape)):
        slopes = zip(gaussian.slopes[key].tolist(), regressors, strict=True)
        terms = "".join(f" {'-' if slope < 0 else '+'} {abs(slope)!r} * {name}" for slope, name in slopes)
        yield f"Normal({float(gaussian.intercepts[key])!r}{terms}, sd = {float(gaussian.sds[key])!r})"


def write(network: Network) -> Iterator[str]:
    for node in network.nodes:
        if any("\n" in text or "\r" in text for text in (node.name, *node.states)):
            message = f"{node.name!r} has a line break in its name or a state, which `.bayes` text cannot hold"
            raise DataError(message, node.span, "save it in another format")
    names = {node.name: name_source(node.name) for node in network.nodes}
    labels = {node.name: [label_source(state) for state in node.states] for node in network.nodes}

    def block(opening: str, keyed_by: tuple[str, ...], rows: Iterator[str]) -> Iterator[str]:
        listed = ", ".join(names[name] for name in keyed_by)
        yield f"\n{opening} {listed} {{"
        for key, row in zip(product(*(labels[name] for name in keyed_by)), rows, strict=True):
            yield f"  {', '.join(key)}: {row}"
        yield "}"

    for node in network.nodes:
        declared = names[node.name] + (f": {{{', '.join(labels[node.name])}}}" if node.states else "")
        if node.kind == "decision":
            yield f"decision {declared}{' | ' * bool(node.parents)}{', '.join(map(names.__getitem__, node.parents))}"
        elif node.kind == "chance":
            yield f"node {declared}"
    for node in (node for node in network.nodes if node.kind != "decision"):
        opening = f"{'table' if node.kind == 'chance' else node.kind} {names[node.name]}"
        if node.gaussian is not None:
            keys = node.parents[: node.gaussian.sds.ndim]
            normals = _normals(node.gaussian, [names[parent] for parent in node.parents[len(keys) :]])
            yield from block(f"{opening} |", keys, normals) if keys else [f"\n{opening} {{ {next(normals)} }}"]
        elif node.table is None:
            yield from (f"edge {names[parent]} -> {names[node.name]}" for parent in node.parents)
        elif node.parents:
            yield from block(f"{opening} |", node.parents, row_texts(full_table(node), ", "))
        else:
            yield f"\n{opening} {{ {next(row_texts(full_table(node), ', '))} }}"
    for factor in network.factors:
        yield from block("factor", factor.variables, row_texts(factor.table.reshape(-1, 1)))
