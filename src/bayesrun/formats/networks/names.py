"""Names that a format cannot hold: stand-ins are written, and a closing comment says what they stand for."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from bayesrun.errors import DataError, Source, Span
from bayesrun.model.inputs import Network, NetworkNode
from bayesrun.syntax.words import normalised

_MARK = "bayesrun names: "


def identifier(text: str, pattern: str, prefix: str) -> str:
    """`text` if it matches `pattern`, and otherwise something like it that does."""
    if re.fullmatch(pattern, text):
        return text
    from unicodedata import normalize

    plain = re.sub(r"[^A-Za-z0-9]+", "_", re.sub("[\u0300-\u036f]", "", normalize("NFKD", text))).strip("_")
    return plain if plain and re.fullmatch(pattern, plain) else f"{prefix}_{plain}"


def _identifiers(texts: Sequence[str], pattern: str, prefix: str) -> tuple[str, ...]:
    taken, chosen = set(texts), []
    for position, text in enumerate(texts, 1):
        stand_in = identifier(text, pattern, prefix)
        while stand_in != text and stand_in in taken:
            stand_in += f"_{position}"
        taken.add(stand_in)
        chosen.append(stand_in)
    return tuple(chosen)


def with_identifiers(nodes: Sequence[NetworkNode], name: str, state: str) -> tuple[list[NetworkNode], str | None]:
    """The nodes under names and states that match two patterns, and the comment that restores their own."""
    names = _identifiers([node.name for node in nodes], name, "n")
    return with_stand_ins(nodes, names, [_identifiers(node.states, state, "s") for node in nodes])


def with_stand_ins(
    nodes: Sequence[NetworkNode], names: Sequence[str], states: Sequence[tuple[str, ...]]
) -> tuple[list[NetworkNode], str | None]:
    import json

    new_name = {node.name: name for node, name in zip(nodes, names, strict=True)}
    renamed = [
        node._replace(name=new_name[node.name], states=labels, parents=tuple(map(new_name.__getitem__, node.parents)))
        for node, labels in zip(nodes, states, strict=True)
    ]
    changes = {
        new.name: [old.name, {mine: own for mine, own in zip(new.states, old.states, strict=True) if mine != own}]
        for old, new in zip(nodes, renamed, strict=True)
        if (old.name, old.states) != (new.name, new.states)
    }
    # Nothing in the comment may end it, or look like markup to a careless reader.
    text = re.sub(r"(?<=-)-|[<>&*\x7f]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(changes))
    return renamed, _MARK + text if changes else None


def restore_names(network: Network, source: Source) -> Network:
    """Names are also composed, as those in a model are."""
    at = source.text.rfind(_MARK + '{"')
    if at < 0 and source.text.isascii():
        return network
    import json

    span = Span(source, at, at + len(_MARK))
    damaged = DataError("the comment that lists this network's own names is damaged", span, "delete the comment")
    try:
        changes: Mapping[str, tuple[str, Mapping[str, str]]] = (
            json.JSONDecoder().raw_decode(source.text, span.end)[0] if at >= 0 else {}
        )
        names = {node.name: changes.get(node.name, (node.name, {}))[0] for node in network.nodes}
        if len(set(map(normalised, names.values()))) == len(names):
            names = {written: normalised(name) for written, name in names.items()}
        nodes = tuple(
            node._replace(
                name=names[node.name],
                states=tuple(changes.get(node.name, ("", {}))[1].get(state, state) for state in node.states),
                parents=tuple(names[parent] for parent in node.parents),
            )
            for node in network.nodes
        )
        for texts in list(names.values()), *(node.states for node in nodes):
            "".join(texts).encode()
            if len(set(texts)) < len(texts):
                raise damaged
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise damaged from None
    factors = tuple(
        factor._replace(variables=tuple(names[name] for name in factor.variables)) for factor in network.factors
    )
    return network._replace(nodes=nodes, factors=factors)
