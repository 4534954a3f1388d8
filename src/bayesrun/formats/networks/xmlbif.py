"""XMLBIF 0.3 (Cozman), as JavaBayes, Weka, pgmpy and aGrUM write it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from bayesrun.errors import Source
from bayesrun.formats.networks.assembly import Assembly, unsupported
from bayesrun.formats.networks.elements import PLAIN_TEXT, escape, parse_xml
from bayesrun.formats.networks.names import restore_names, with_identifiers
from bayesrun.formats.networks.writing import full_table, require_tables, row_texts
from bayesrun.model.inputs import Network, NodeKind

ENDINGS = (".xml", ".bifxml", ".xmlbif")
_KINDS: dict[str, NodeKind] = {"nature": "chance", "discrete": "chance", "decision": "decision", "utility": "utility"}


def read(source: Source) -> Network:
    network = parse_xml(source, "bif", "XMLBIF").one("network")
    network.allow("name", "property", "variable", "definition")
    assembly = Assembly(source)
    for variable in network.all("variable"):
        name = variable.one("name").text
        if (kind := variable.attributes.get("type", "nature").lower()) not in _KINDS:
            raise unsupported(f"the {kind} node `{name}`", variable.span)
        variable.allow("name", "outcome", "property")
        assembly.add_node(_KINDS[kind], name, tuple(outcome.text for outcome in variable.all("outcome")), variable.span)
    for definition in network.all("definition"):
        definition.allow("for", "given", "table", "property")
        child, parents = definition.one("for"), [given.text for given in definition.all("given")]
        if child.text in assembly.others:
            assembly.link(child.text, parents, child.span, partial(definition.numbers, "table"))
        else:
            numbers = definition.numbers("table")
            assembly.add_table(assembly.family(child.text, parents, child.span), numbers)
    return restore_names(assembly.finish(" ".join(name.text for name in network.all("name"))), source)


def write(network: Network) -> Iterator[str]:
    require_tables(network, "XMLBIF", decisions=True)
    nodes, remark = with_identifiers(network.nodes, PLAIN_TEXT, PLAIN_TEXT)
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<BIF VERSION="0.3">\n<NETWORK>'
    yield f"<NAME>{escape(network.name) or 'unknown'}</NAME>"
    for node in nodes:
        kind = "nature" if node.kind == "chance" else node.kind
        yield f'<VARIABLE TYPE="{kind}">\n  <NAME>{escape(node.name)}</NAME>'
        yield from (f"  <OUTCOME>{escape(state)}</OUTCOME>" for state in node.states or ("0",))
        yield "</VARIABLE>"
    for node in nodes:
        yield f"<DEFINITION>\n  <FOR>{escape(node.name)}</FOR>"
        yield from (f"  <GIVEN>{escape(parent)}</GIVEN>" for parent in node.parents)
        if node.kind != "decision":
            yield "  <TABLE>"
            yield from (f"    {row}" for row in row_texts(full_table(node)))
            yield "  </TABLE>"
        yield "</DEFINITION>"
    yield "</NETWORK>\n</BIF>"
    if remark:
        yield f"<!-- {remark} -->"
