"""The format of the UAI inference competitions: `BAYES` and `MARKOV`, with the last variable of a scope fastest."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from bayesrun.errors import DataError, Source, Span
from bayesrun.formats.disk import stem
from bayesrun.formats.networks.assembly import (
    MOST_AXES,
    ROW_TOLERANCE,
    Assembly,
    agrum_note,
    first_repeat,
    parse_numbers,
)
from bayesrun.formats.networks.names import restore_names, with_stand_ins
from bayesrun.formats.networks.writing import full_table, require_tables, row_texts
from bayesrun.limits import current_budget
from bayesrun.model.inputs import Network, NetworkFactor, NetworkNode

ENDINGS = (".uai",)
_COMMENT = re.compile(r"#[^\n]*+|^c(?:[ \t][^\n]*+)?$", re.MULTILINE)
_WORD = re.compile(r"\s*+(\S*+)")
_AGRUM_SCOPE = re.compile(r"[0-9]   # ")


class _Words:
    def __init__(self, source: Source) -> None:
        self.source, self.position = source, 0
        self.text = _COMMENT.sub(lambda found: " " * len(found[0]), source.text)

    def next(self) -> Span:
        found = _WORD.match(self.text, self.position)
        assert found
        self.position = found.end()
        return Span(self.source, *found.span(1))

    def integer(self, what: str, low: int, high: int) -> tuple[int, Span]:
        span = self.next()
        word = span.text
        if not (word.isdecimal() and len(word) < 19 and low <= int(word) <= high):
            found, hint = (f"`{word[:40]}`", None) if word else ("the end of the file", "it may be cut short")
            raise DataError(f"expected {what}, but found {found}", span, hint)
        return int(word), span

    def numbers(self, count: int, span: Span) -> list[float]:
        length = 24 * count  # A guess, so that a table is split off without copying the rest of the file.
        while len(words := self.text[self.position : self.position + length].split(None, count)) <= count:
            if self.position + length >= len(self.text):
                break
            length *= 2
        if len(words) < count:
            raise DataError(
                f"the file ends after {len(words)} of this table's {count} numbers", span, "it may be cut short"
            )
        self.position = min(self.position + length, len(self.text)) - sum(map(len, words[count:]))
        return parse_numbers(words[:count], span)


def read(source: Source) -> Network:
    words, most = _Words(source), len(source.text)
    start = words.next()
    if (kind := start.text.upper()) not in ("BAYES", "MARKOV"):
        raise DataError("expected `BAYES` or `MARKOV`", start)
    nodes, all_states = [], 0
    budget = current_budget()
    for index in range(words.integer("the number of variables", 1, most)[0]):
        size, span = words.integer(f"the number of states of `V{index}`", 1, 10**18)
        all_states += size
        budget.require(100 * all_states, "the states of this file's variables", span, "check the number of states")
        nodes.append(NetworkNode(f"V{index}", tuple(map(str, range(size))), span=span))
    scopes = [_scope(words, nodes) for _ in range(words.integer("the number of tables", 0, most)[0])]
    if "# nbr Factors" in source.text and any(len(scope) > 1 for scope in scopes):
        message = "this Markov network was written by aGrUM, whose tables do not follow the order of their scopes"
        raise DataError(message, start, "write it with another tool, or as `factor` statements")
    # Only aGrUM ends every scope with the node's name in a comment.
    is_agrum = kind == "BAYES" and len(_AGRUM_SCOPE.findall(source.text)) == len(scopes)
    factors = [_factor(words, scope[-2::-1] + scope[-1:] if is_agrum else scope) for scope in scopes]
    if (rest := words.next()).text:
        raise DataError("expected the end of the file after the last table", rest)

    title, notes = stem(Path(source.name)), []
    if kind == "BAYES" and _are_conditionals(factors, nodes):
        assembly = Assembly(source)
        for node in nodes:
            assembly.add_variable(node.name, node.states, node.span or start)
        for (*parents, child), table, place in factors:
            assembly.add_table(assembly.family(child, parents, place or start), table.ravel())
        if is_agrum:
            assembly.notes.append(agrum_note(source))
        return restore_names(assembly.finish(title), source)
    if kind == "BAYES":
        notes.append(
            f"the tables of `{source.name}` are not one distribution for each node, so they are taken as factors"
        )
    # A constant becomes a factor on the first variable, and a variable that no factor mentions gets one of ones.
    factors = [
        factor if factor.variables else NetworkFactor(("V0",), np.full(len(nodes[0].states), factor.table), factor.span)
        for factor in factors
    ]
    used = {name for factor in factors for name in factor.variables}
    factors += [
        NetworkFactor((node.name,), np.ones(len(node.states)), node.span) for node in nodes if node.name not in used
    ]
    return restore_names(Network(title, tuple(nodes), tuple(factors), tuple(notes)), source)


def _scope(words: _Words, nodes: Sequence[NetworkNode]) -> list[NetworkNode]:
    size, span = words.integer(f"the number of variables in a table, at most {MOST_AXES}", 0, MOST_AXES)
    last = len(nodes) - 1
    scope = [nodes[words.integer(f"a variable from 0 to {last}", 0, last)[0]] for _ in range(size)]
    if len({node.name for node in scope}) < size:
        raise DataError(f"`{first_repeat(node.name for node in scope)}` appears twice in this table", span)
    return scope


def _factor(words: _Words, scope: Sequence[NetworkNode]) -> NetworkFactor:
    shape = [len(node.states) for node in scope]
    size = math.prod(shape)
    span = words.integer(f"{size}, the size of the next table", size, size)[1]
    numbers = np.array(words.numbers(size, span))
    if not (valid := np.isfinite(numbers) & (numbers >= 0)).all():
        raise DataError(f"this table holds {numbers[valid.argmin()]:g}, but weights are finite and not negative", span)
    return NetworkFactor(tuple(node.name for node in scope), numbers.reshape(shape), span)


def _are_conditionals(factors: Sequence[NetworkFactor], nodes: Sequence[NetworkNode]) -> bool:
    children = {factor.variables[-1] for factor in factors if factor.variables}
    return len(children) == len(factors) == len(nodes) and all(
        factor.table.max() < 2 and np.abs(factor.table.sum(axis=-1) - 1).max() <= ROW_TOLERANCE for factor in factors
    )


def write(network: Network) -> Iterator[str]:
    if not network.factors or any(node.kind != "chance" for node in network.nodes):
        require_tables(network._replace(factors=()), "UAI")
    nodes = network.nodes
    index = {node.name: at for at, node in enumerate(nodes)}
    factors = [NetworkFactor((*node.parents, node.name), full_table(node)) for node in nodes if node.table is not None]
    factors += network.factors
    yield "MARKOV" if network.factors else "BAYES"
    yield f"{len(nodes)}\n{' '.join(str(len(node.states)) for node in nodes)}\n{len(factors)}"
    for factor in factors:
        yield " ".join(map(str, [len(factor.variables), *(index[name] for name in factor.variables)]))
    for factor in factors:
        yield f"\n{factor.table.size}"
        yield from row_texts(np.atleast_1d(factor.table))
    numbered = [tuple(map(str, range(len(node.states)))) for node in nodes]
    if remark := with_stand_ins(nodes, [f"V{at}" for at in range(len(nodes))], numbered)[1]:
        yield f"\n# {remark}"
