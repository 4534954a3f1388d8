"""GeNIe and SMILE's XDSL."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from bayesrun.errors import DataError, Source, did_you_mean
from bayesrun.formats.networks.assembly import (
    Assembly,
    Family,
    agrum_note,
    find,
    parents_first,
    parse_numbers,
    require_room,
    unsupported,
    wrong_count,
)
from bayesrun.formats.networks.elements import Element, escape, parse_xml
from bayesrun.formats.networks.names import identifier, restore_names, with_identifiers
from bayesrun.formats.networks.writing import full_table, require_tables, row_texts
from bayesrun.model.inputs import Network, NetworkNode, NodeKind, NoisyMax

ENDINGS = (".xdsl",)
_IDENTIFIER = r"[A-Za-z][A-Za-z0-9_]*"
_KINDS: dict[str, NodeKind] = {
    "cpt": "chance",
    "deterministic": "chance",
    "noisymax": "chance",
    "decision": "decision",
    "utility": "utility",
}


def read(source: Source) -> Network:
    root = parse_xml(source, "smile", "XDSL")
    assembly, nodes = Assembly(source), [node for node in root.one("nodes").children if node.tag != "mau"]
    for temporal in root.all("dynamic"):
        raise unsupported("a dynamic network; unroll it in GeNIe first", temporal.span)
    for node in nodes:
        name = node.attributes.get("id", "")
        if node.tag not in _KINDS:
            raise unsupported(f"the {node.tag} node `{name}`", node.span)
        states = tuple(state.attributes.get("id", "") for state in node.all("state"))
        assembly.add_node(_KINDS[node.tag], name, states, node.span)
    weights = _utility_weights(root.one("nodes"))
    authors = [genie.attributes.get("app", "") for part in root.all("extensions") for genie in part.all("genie")]
    if is_agrum := any(author.startswith("aGrUM") for author in authors):
        assembly.notes.append(agrum_note(source))
    for node in nodes:
        name, parents = node.attributes["id"], _parents(node)[:: -1 if is_agrum else 1]
        if name in assembly.others:
            assembly.link(name, parents, node.span, partial(_utilities, node, weights.get(name, 1.0)))
            continue
        family = assembly.family(name, parents, node.span)
        if node.tag == "noisymax":
            assembly.add_noisy_max(family, _noisy_rows(node, family))
        elif node.tag == "deterministic":
            assembly.add_table(family, _certain_rows(node, family, assembly.states[family.name]))
        else:
            assembly.add_table(family, node.numbers("probabilities"))
    return restore_names(assembly.finish(root.attributes.get("id", "")), source)


def _parents(node: Element) -> list[str]:
    return [parent for listed in node.all("parents") for parent in listed.text.split()]


def _utilities(node: Element, weight: float) -> list[float]:
    return [weight * number for number in node.numbers("utilities")]


def _utility_weights(nodes: Element) -> dict[str, float]:
    """A `<mau>` node is a weighted sum of utilities, or of others like it that come before it."""
    weights: dict[str, float] = {}
    earlier = {node.attributes.get("id") for node in (*nodes.all("utility"), *nodes.all("mau"))}
    for node in reversed(nodes.all("mau")):
        name, parents = node.attributes.get("id", ""), _parents(node)
        earlier.discard(name)
        if node.all("expression") or not earlier.issuperset(parents):
            raise unsupported(f"`{name}`, which is not a weighted sum of utilities", node.span)
        if len(own := node.numbers("weights")) != len(parents):
            raise wrong_count(name, len(own), [len(parents)], node.span)
        for parent, weight in zip(parents, own, strict=True):
            weights[parent] = weights.get(parent, 0.0) + weight * weights.get(name, 1.0)
    return weights


def _certain_rows(node: Element, family: Family, states: Sequence[str]) -> list[float]:
    require_room(family)
    name, listed = family.name, node.one("resultingstates")
    results = listed.text.split()
    if len(results) != (needed := math.prod(family.shape[:-1])):
        raise DataError(f"`{name}` has {len(results)} resulting states, but needs {needed}", listed.span)
    for result in results:
        if result not in states:
            message = f"`{result}` is not a state of `{name}`"
            raise DataError(message, find(result, listed.span), did_you_mean(result, states))
    return [float(state == result) for result in results for state in states]


def _noisy_rows(node: Element, family: Family) -> list[list[float]]:
    """The file lists each parent's rows in the order of `<strengths>`. These are in the order of its states."""
    name, parameters = family.name, node.one("parameters")
    *sizes, width = family.shape
    numbers = parse_numbers(parameters.text.split(), parameters.span)
    if len(numbers) != (sum(sizes) + 1) * width:
        raise wrong_count(name, len(numbers), (sum(sizes) + 1, width), parameters.span)
    strengths = node.one("strengths").text.split() if sizes else []
    listed = [numbers[start : start + width] for start in range(0, len(numbers), width)]
    rows: list[list[float]] = []
    for size in sizes:
        start = len(rows)
        order = strengths[start : start + size]
        if len(strengths) != sum(sizes) or set(order) != set(map(str, range(size))):
            message = f"the strengths of `{name}` must list each state of each parent once, counting from 0"
            raise DataError(message, node.one("strengths").span)
        rows += [listed[start + order.index(str(state))] for state in range(size)]
    return [*rows, listed[-1]]


def write(network: Network) -> Iterator[str]:
    require_tables(network, "XDSL", decisions=True)
    ordered = parents_first(network.nodes)  # SMILE wants parents before their children.
    nodes, remark = with_identifiers(ordered, _IDENTIFIER, _IDENTIFIER)
    yield '<?xml version="1.0" encoding="UTF-8"?>'
    yield f'<smile version="1.0" id="{identifier(network.name or "unknown", _IDENTIFIER, "n")}">\n  <nodes>'
    for node in nodes:
        yield from _node_lines(node)
    yield f'  </nodes>\n  <extensions>\n    <genie version="1.0" app="bayesrun" name="{escape(network.name)}">'
    depths: dict[str, int] = {}
    widths = [0] * len(nodes)
    for node, own in zip(nodes, ordered, strict=True):
        depth = depths[node.name] = max((depths[parent] + 1 for parent in node.parents), default=0)
        left, top = 20 + 140 * widths[depth], 20 + 100 * depth
        widths[depth] += 1
        yield f'      <node id="{node.name}">\n        <name>{escape(own.name) or node.name}</name>'
        yield '        <interior color="e5f6f7" />\n        <outline color="000080" />'
        yield '        <font color="000000" name="Arial" size="8" />'
        yield f"        <position>{left} {top} {left + 110} {top + 50}</position>\n      </node>"
    yield "    </genie>\n  </extensions>\n</smile>"
    if remark:
        yield f"<!-- {remark} -->"


def _node_lines(node: NetworkNode) -> Iterator[str]:
    orders = _strength_orders(node.table) if isinstance(node.table, NoisyMax) else None
    tag = "noisymax" if orders else "cpt" if node.kind == "chance" else node.kind
    yield f'    <{tag} id="{node.name}">'
    yield from (f'      <state id="{state}" />' for state in node.states)
    if node.parents:
        yield f"      <parents>{' '.join(node.parents)}</parents>"
    if orders and isinstance(node.table, NoisyMax):
        rows = [effect[order] for effect, order in zip(node.table.effects, orders, strict=True)]
        yield f"      <strengths>{' '.join(str(state) for order in orders for state in order)}</strengths>"
        yield f"      <parameters>{' '.join(row_texts(np.vstack([*rows, node.table.leak])))}</parameters>"
    elif node.kind != "decision":
        listed = "utilities" if node.kind == "utility" else "probabilities"
        yield f"      <{listed}>{' '.join(row_texts(full_table(node)))}</{listed}>"
    yield f"    </{tag}>"


def _strength_orders(table: NoisyMax) -> list[list[int]] | None:
    """Each parent's states, ending in one that has no effect. GeNIe has no noisy-max for a parent without one."""
    idle = [[not row[:-1].any() for row in effect] for effect in table.effects]
    return [sorted(range(len(flags)), key=flags.__getitem__) for flags in idle] if all(map(any, idle)) else None
