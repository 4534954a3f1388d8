"""The Bayesian Interchange Format (Cozman, version 0.15), as JavaBayes, bnlearn, pgmpy and aGrUM write it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from bayesrun.errors import DataError, Source, Span, did_you_mean
from bayesrun.formats.networks.assembly import (
    Assembly,
    Family,
    describe_row,
    find,
    parse_numbers,
    require_room,
    wrong_count,
)
from bayesrun.formats.networks.bif_tidy import read_tidy_tables
from bayesrun.formats.networks.names import identifier, restore_names, with_identifiers
from bayesrun.formats.networks.writing import full_table, require_tables, row_texts
from bayesrun.model.inputs import Network

ENDINGS = (".bif",)
# What every tool can read. This reader takes much more.
_IDENTIFIER = r"(?!(?:network|variable|probability|property|type|discrete|default|table)$)[A-Za-z_][A-Za-z0-9_-]*"
_QUOTED = r'"[^"\n]*+"'
_PROPERTY = r'property\b(?:[^;"]++|"[^"]*+")*+;'
_INSIDE = rf'(?:[^{{}}"]++|{_QUOTED})*+'
_BLOCK = re.compile(
    rf"""\s*+(?:
        variable\b\s*+(?P<variable>{_QUOTED}|[^\s{{}}"]++)\s*+\{{\s*+(?:{_PROPERTY}\s*+)*+
            type\s++discrete\s*+\[\s*+(?P<count>[0-9]{{1,9}})\s*+\]\s*+\{{(?P<states>{_INSIDE})\}}[\s;]*+
            (?:{_PROPERTY}\s*+)*+\}}
      | probability\s*+\((?P<family>{_INSIDE})\{{
      | network\b(?P<network>{_INSIDE})\{{\s*+(?:{_PROPERTY}\s*+)*+\}}
    );?""",
    re.VERBOSE,
)
# These are compiled only if a file needs them.
_COMMENT = rf'({_QUOTED})|(?<![^\s;,{{}}()0-9"])//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)'
_WORD = rf'{_QUOTED}|[^\s,"]++'
_ENTRY = rf"""\s*+(?:(?P<end>\}};?)|{_PROPERTY}|;
    |(?:(?P<keyword>table|default)\b|\((?P<states>(?:[^;"\n]|{_QUOTED}|\n)*?)\)(?=[^();]*+;)|(?=[0-9.]))
     (?P<numbers>[^;{{}}()]*+)(?:;|(?=\}})))"""


def read(source: Source) -> Network:
    text = source.text
    if "/" in text and ("//" in text or "/*" in text):
        text = re.sub(_COMMENT, lambda found: found[1] or " " * len(found[0]), text)
    assembly, title, position = Assembly(source), "", 0
    known_states: dict[str, tuple[str, ...]] = {}
    headings, bodies = [], []
    while block := _BLOCK.match(text, position):
        name, count, listed, heading, network = block.groups()
        position = block.end()
        if name:
            span = Span(source, block.start(1), block.end(1))
            if len(states := known_states.get(listed) or known_states.setdefault(listed, _names(listed))) != int(count):
                states = tuple(listed.replace(",", " ").split())
                if len(states) != int(count) or '"' in listed:
                    raise DataError(f"`{name}` should have {count} states, but lists {len(_names(listed))}", span)
            assembly.add_variable(name.strip('"'), states, span)
        elif heading is not None:
            start, position = position, text.find("}", position) + 1
            body = text[start : position - 1]
            if not position or "{" in body or '"' in body:
                position = max(entry.end() for entry in _entries(source, text, start))
            headings.append((heading, Span(source, block.start(4), block.end(4)), start))
            bodies.append(body)
        else:
            title = network.strip().strip('"')
    if text[position:].strip():
        raise _unexpected(source, text, position)

    families = [_family(heading, span, assembly) for heading, span, _ in headings]
    if (numbers := read_tidy_tables(families, bodies, assembly)) is not None:
        assembly.add_all_tables(numbers)
    else:
        for family, (_, _, start) in zip(families, headings, strict=True):
            assembly.add_table(family, _any_rows(family, assembly.states, text, start))
    return restore_names(assembly.finish(title), source)


def write(network: Network) -> Iterator[str]:
    require_tables(network, "BIF")
    nodes, remark = with_identifiers(network.nodes, _IDENTIFIER, f"{_IDENTIFIER}|0|-?[1-9][0-9]{{0,8}}")
    states = {node.name: node.states for node in nodes}
    yield f"network {identifier(network.name or 'unknown', _IDENTIFIER, 'n')} {{\n}}"
    for node in nodes:
        yield f"variable {node.name} {{\n  type discrete [ {len(node.states)} ] {{ {', '.join(node.states)} }};\n}}"
    for node in nodes:
        yield f"probability ( {node.name}{' | ' * bool(node.parents)}{', '.join(node.parents)} ) {{"
        keys = product(*(states[parent] for parent in node.parents))
        for key, row in zip(keys, row_texts(full_table(node), ", "), strict=True):
            yield f"  ({', '.join(key)}) {row};" if key else f"  table {row};"
        yield "}"
    if remark:
        yield f"// {remark}"


def _names(listed: str) -> tuple[str, ...]:
    """Names that are quoted, or separated by commas, or else by spaces."""
    if '"' in listed:
        return tuple(word.strip('"') for word in re.findall(_WORD, listed))
    return tuple(filter(None, map(str.strip, listed.split(","))) if "," in listed else listed.split())


def _family(heading: str, span: Span, assembly: Assembly) -> Family:
    names: Sequence[str]
    listed, closed, rest = heading.rpartition(")")
    if '"' in listed:
        names = _names(re.sub(rf"({_QUOTED})|\|", lambda found: found[1] or " ", listed))
    else:
        names = listed.replace("|", " ").replace(",", " ").split()
    if not names or not closed or rest.strip():
        raise DataError("expected `probability ( child | parents ) {`", span)
    return assembly.family(names[0], names[1:], span)


def _entries(source: Source, text: str, position: int) -> Iterator[re.Match[str]]:
    """The entries of the table that starts at `position`, and last its closing brace."""
    pattern = re.compile(_ENTRY, re.VERBOSE)
    while entry := pattern.match(text, position):
        yield entry
        if entry["end"]:
            return
        position = entry.end()
    if "}" not in text[position:]:
        end = len(text.rstrip())
        raise DataError("the file ends in the middle of a table", Span(source, end, end), "it may be cut short")
    span = _next_word(source, text, position)
    raise DataError("expected a row, `table`, `default` or `}`", span, "a row looks like `(yes, no) 0.2, 0.8;`")


def _any_rows(family: Family, states: Mapping[str, tuple[str, ...]], text: str, start: int) -> list[float]:
    """The numbers of a table in any dialect. This is also what finds the fault in a bad one."""
    require_room(family)
    child, parents, shape, span, _ = family
    axes = [states[parent] for parent in parents]
    rows: dict[tuple[str, ...], list[float]] = {}
    whole = default = None
    for entry in _entries(span.source, text, start):
        if entry["numbers"] is None:
            continue
        place = _next_word(span.source, text, entry.start())
        numbers = parse_numbers(entry["numbers"].replace(",", " ").split(), place)
        if entry["states"] is None and entry["keyword"] != "default":
            if len(numbers) != math.prod(shape):
                raise wrong_count(child, len(numbers), shape, place)
            repeated, whole = whole is not None or bool(rows), numbers
        elif len(numbers) != shape[-1]:
            raise DataError(f"`{child}` has {shape[-1]} states, but this row has {len(numbers)} numbers", place)
        elif entry["keyword"]:
            repeated, default = default is not None, numbers
        else:
            key = _row_key(entry["states"], parents, axes, place)
            repeated, rows[key] = key in rows or whole is not None, numbers
        if repeated:
            raise DataError(f"the table of `{child}` already has these probabilities", place)
    if whole is not None:
        # In a flat table the child changes slowest.
        flat: list[float] = np.reshape(whole, (shape[-1], -1)).T.ravel().tolist()
        return flat
    numbers = []
    for key in product(*axes):
        if (row := rows.get(key, default)) is None:
            raise DataError(f"{describe_row(child, parents, key)} is missing", span)
        numbers += row
    return numbers


def _row_key(listed: str, parents: Sequence[str], axes: Sequence[tuple[str, ...]], span: Span) -> tuple[str, ...]:
    key = _names(listed if len(parents) != 1 else listed + ",")
    if len(key) != len(parents):
        raise DataError(f"this row names {len(key)} states, but the table has {len(parents)} parents", span)
    for state, parent, states in zip(key, parents, axes, strict=True):
        if state not in states:
            raise DataError(f"`{state}` is not a state of `{parent}`", find(state, span), did_you_mean(state, states))
    return key


def _next_word(source: Source, text: str, position: int) -> Span:
    word = re.compile(r"\S+").search(text, position)
    return Span(source, *word.span()) if word else Span(source, position, position)


def _unexpected(source: Source, text: str, position: int) -> DataError:
    span = _next_word(source, text, position)
    if span.text.startswith("<"):
        return DataError("this is XML, not BIF", span, "if it is XMLBIF, end its name in `.xml`")
    if span.text == "variable":
        hint = "only discrete variables can be read, written as `variable Rain { type discrete [ 2 ] { no, yes }; }`"
        return DataError("cannot read this variable", span, hint)
    return DataError("expected a whole `network`, `variable` or `probability` block", span)
