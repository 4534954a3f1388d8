"""Hugin's NET language (HUGIN API reference manual, "The NET Language"), also written by bnlearn, SamIam and GeNIe."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from bayesrun.errors import DataError, Source, Span
from bayesrun.formats.networks.assembly import Assembly, parse_numbers, require_room, unsupported
from bayesrun.formats.networks.names import restore_names, with_identifiers
from bayesrun.formats.networks.writing import full_table, require_tables, row_texts
from bayesrun.model.inputs import Network, NodeKind

ENDINGS = (".net",)
_KEYWORDS = "net|class|node|discrete|continuous|decision|utility|function|instance|temporal|potential|data|states"
_IDENTIFIER = rf"(?!(?:{_KEYWORDS}|experience)$)[A-Za-z_][A-Za-z0-9_]*"
_LABEL = r"[ !#-\[\]-~]+"
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_COMMENT = re.compile(rf"({_STRING})|%[^\n]*+", re.DOTALL)
_HEADING = re.compile(r'\s*+([^{}";=]++)\{')
_ATTRIBUTE = re.compile(rf'\s*+(\w++)\s*+=((?:[^;"{{}}]++|{_STRING})*+);', re.DOTALL)
_CLOSE = re.compile(r"\s*+\}")
_NODE = re.compile(r"(?:discrete\s+)?(node|decision|utility)\s+([^\s()|]+)")
_KINDS: dict[str, NodeKind] = {"node": "chance", "decision": "decision", "utility": "utility"}
_POTENTIAL = re.compile(r"potential\s*\(([^|()]*)(?:\|([^|()]*))?\)")
_ESCAPES = {"n": "\n", "t": "\t"}

_Attributes = dict[str, tuple[str, Span]]


def read(source: Source) -> Network:
    assembly, title, potentials = Assembly(source), "", []
    for heading, span, attributes in _blocks(source):
        if node := _NODE.fullmatch(heading):
            assembly.add_node(_KINDS[node[1]], node[2], _states(attributes), span)
        elif potential := _POTENTIAL.fullmatch(heading):
            potentials.append((potential[1].split(), (potential[2] or "").replace(",", " ").split(), span, attributes))
        elif heading == "net":
            title = " ".join(_items(attributes, "name"))
        elif re.match(r"(continuous|decision|utility|function|discrete|instance|temporal)\b", heading):
            raise unsupported(f"`{heading}`", span)
        else:
            raise DataError("expected `net`, `node` or `potential`", span)
    for children, parents, span, attributes in potentials:
        if len(children) != 1:
            raise unsupported("a potential that is not for exactly one node", span)
        if _items(attributes, "model_data"):
            raise unsupported(
                f"the expressions that generate the table of `{children[0]}`", attributes["model_data"][1]
            )
        numbers = partial(parse_numbers, _items(attributes, "data"), attributes.get("data", ("", span))[1])
        if children[0] in assembly.others:
            assembly.link(children[0], parents, span, numbers)
            continue
        family = assembly.family(children[0], parents, span)
        if "data" in attributes:
            assembly.add_table(family, numbers())
        else:
            require_room(family)
            assembly.add_table(family, [1.0] * math.prod(family.shape))
            assembly.notes.append(f"`{family.name}` has no data in `{source.name}`, so it is uniform, as in Hugin")
    return restore_names(assembly.finish(title, weights=True), source)


def _blocks(source: Source) -> Iterator[tuple[str, Span, _Attributes]]:
    """Each `heading { name = value; ... }`. One `class` may stand round them all, and then hold attributes too."""
    text = _COMMENT.sub(lambda found: found[1] or " " * len(found[0]), source.text).rstrip()
    position, in_class = 0, False

    def expected(what: str) -> DataError:
        at = len(text) - len(text[position:].lstrip())
        return DataError(
            f"expected {what}", Span(source, at, at + 1), None if "}" in text[at:] else "the file may be cut short"
        )

    while position < len(text) or in_class:
        if in_class and (passed := _ATTRIBUTE.match(text, position) or _CLOSE.match(text, position)):
            position, in_class = passed.end(), passed.re is _ATTRIBUTE
            continue
        if not (opening := _HEADING.match(text, position)):
            raise expected("`net`, `node` or `potential`")
        heading, position = opening[1].strip(), opening.end()
        span = Span(source, opening.start(1), opening.start(1) + len(heading))
        if re.match(r"class\s", heading):
            if opening.start():
                raise unsupported("a file of several classes", span)
            in_class = True
            continue
        attributes: _Attributes = {}
        while attribute := _ATTRIBUTE.match(text, position):
            place, position = Span(source, *attribute.span(1)), attribute.end()
            if attribute[1] in attributes and attribute[1] in ("data", "states"):
                raise DataError(f"`{attribute[1]}` is given twice", place)
            if "=" in attribute[2] and attribute[1] != "model_data" and "=" in re.sub(_STRING, "", attribute[2]):
                raise DataError(f"expected `;` after the value of `{attribute[1]}`", place)
            attributes[attribute[1]] = attribute[2], place
        if not (close := _CLOSE.match(text, position)):
            raise expected("`name = value;` or `}`")
        position = close.end()
        yield heading, span, attributes


def _items(attributes: _Attributes, name: str) -> list[str]:
    """The strings or words of an attribute's value, without its brackets."""
    value = attributes[name][0] if name in attributes else ""
    if '"' not in value:
        return value.replace("(", " ").replace(")", " ").split()
    return [
        re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), item[1:-1]) if item[0] == '"' else item
        for item in re.findall(rf'{_STRING}|[^\s()"]+', value, re.DOTALL)
    ]


def _states(attributes: _Attributes) -> tuple[str, ...]:
    """Hugin leaves the labels of truth values, numbers and intervals empty if their values say it all."""
    labels, values, subtype = (_items(attributes, name) for name in ("states", "state_values", "subtype"))
    if subtype == ["boolean"]:
        values = ["false", "true"]
    elif subtype == ["interval"]:
        values = [f"{low} - {high}" for low, high in pairwise(values)]
    if labels and len(values) != len(labels):
        values = list(map(str, range(len(labels))))
    return tuple(label or value for label, value in zip(labels or values, values, strict=True))


def write(network: Network) -> Iterator[str]:
    require_tables(network, "a Hugin file", decisions=True)
    nodes, remark = with_identifiers(network.nodes, _IDENTIFIER, _LABEL)
    yield "net\n{\n}"
    for node, own in zip(nodes, network.nodes, strict=True):
        states = " ".join(f'"{state}"' for state in node.states)
        label = own.name if re.fullmatch(_LABEL, own.name) else node.name
        yield f'{"node" if node.kind == "chance" else node.kind} {node.name}\n{{\n  label = "{label}";'
        yield f"  states = ( {states} );\n}}" if states else "}"
    for node in nodes:
        yield f"potential ( {node.name}{' | ' * bool(node.parents)}{' '.join(node.parents)} )\n{{"
        if node.kind == "decision":
            yield "}"
            continue
        table = full_table(node)[..., 0] if node.kind == "utility" and node.parents else full_table(node)
        yield "  data ="
        # A bracket for each axis opens every so many rows.
        runs = [math.prod(table.shape[axis:-1]) for axis in range(table.ndim)]
        for at, row in enumerate(row_texts(table)):
            opening, closing = (sum(edge % run == 0 for run in runs) for edge in (at, at + 1))
            yield f"    {'(' * opening:>{table.ndim}} {row} {')' * closing}{';' * (at + 1 == runs[0])}"
        yield "}"
    if remark:
        yield f"% {remark}"
