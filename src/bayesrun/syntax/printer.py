"""Syntax trees to text that reads back as the same tree, with no brackets to spare."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from bayesrun.syntax import nodes as ast
from bayesrun.syntax.nodes import Expression, Node, number_text
from bayesrun.syntax.words import normalised

# How tightly each kind of expression binds.
_IF, _OR, _AND, _NOT, _COMPARISON, _RANGE, _SUM, _PRODUCT, _SIGN, _POWER, _VALUE = range(11)
# An operator's own level, and the least that its left and right sides need to go without brackets.
_BINARY = {
    "or": (_OR, _OR, _AND),
    "and": (_AND, _AND, _NOT),
    "..": (_RANGE, _SUM, _SUM),
    **dict.fromkeys("+-", (_SUM, _SUM, _PRODUCT)),
    **dict.fromkeys("*/@", (_PRODUCT, _PRODUCT, _SIGN)),
    "^": (_POWER, _VALUE, _SIGN),
}
_RESERVED = frozenset({"if", "not", "and", "or", "in", "given", "with"})

# Text is built from these with a stack, not by recursion, as a long sum is a very deep tree.
Piece = str | Node | Sequence["Piece"]


def to_source(node: Node) -> str:
    written: list[str] = []
    pending: list[Piece] = [node]
    while pending:
        piece = pending.pop()
        if isinstance(piece, str):
            written.append(piece)
        elif isinstance(piece, Expression):
            pending.append(_expression(piece))
        elif isinstance(piece, Node):
            pending.append(_statement(piece) if isinstance(piece, ast.Statement) else _part(piece))
        else:
            pending.extend(reversed(piece))
    return "".join(written)


def name_source(name: str) -> str:
    """A variable, column or function, in backticks if it needs them."""
    return name if _is_plain(name) else _quoted(name, "`")


def label_source(text: str) -> str:
    """A state or key, in quotes if it needs them. The result also serves on the right of `X =`."""
    is_number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?", text) and number_text(float(text)) == text
    return text if is_number or (_is_plain(text) and text != "NA") else _quoted(text, '"')


def _is_plain(word: str) -> bool:
    return word.isidentifier() and word not in _RESERVED and normalised(word) == word


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark


def _joined(items: Iterable[Piece], separator: str = ", ") -> list[Piece]:
    return [piece for item in items for piece in (separator, item)][1:]


def _clause(opening: str, content: Node | Sequence[Piece] | None) -> Piece:
    return [opening, content if isinstance(content, Node) else _joined(content)] if content else ""


def _level(node: Node) -> int:
    match node:
        case ast.Binary():
            return _BINARY[node.operator][0]
        case ast.Unary():
            return _NOT if node.operator == "not" else _SIGN
        case ast.Comparison():
            return _COMPARISON
        case ast.Conditional():
            return _IF
    return _VALUE


def _at(level: int, node: Node) -> Piece:
    return node if _level(node) >= level else ["(", node, ")"]


def _unnamed(node: Expression) -> Piece:
    """`node`, in a place where beginning with `name =` would name an argument or a query."""
    first = node
    while isinstance(first, ast.Binary) and _level(first.left) >= _level(first):
        first = first.left
    names = isinstance(first, ast.Comparison) and first.operators[0] == "=" and isinstance(first.operands[0], ast.Name)
    return ["(", node, ")"] if names else node


def _call(node: ast.Call) -> Piece:
    function = name_source(node.function)
    takes_events = function in ("P", "do") and not node.named
    if function in ("P", "do") and node.named:
        function = _quoted(function, "`")

    def argument(value: Expression) -> Piece:
        return value if takes_events else _unnamed(value)

    match node.arguments, node.named:
        case (ast.Comprehension(_, body, binders),), ():
            inside: Piece = [argument(body), _clause(" for ", binders)]
        case _:
            inside = _joined([*map(argument, node.arguments), *node.named])
    return [function, "(", inside, _clause(" | " if inside else "| ", node.given), ")"]


def _expression(node: Expression) -> Piece:
    match node:
        case ast.Number():
            return number_text(node.value)
        case ast.Name():
            return name_source(node.name)
        case ast.String():
            return _quoted(node.value, '"')
        case ast.Star():
            return "*"
        case ast.Unary(_, operator, operand):
            return ["not " if operator == "not" else "-", _at(_level(node), operand)]
        case ast.Binary(_, operator, left, right):
            _, left_level, right_level = _BINARY[operator]
            spaced = operator if operator in ("..", "^") else f" {operator} "
            return [_at(left_level, left), spaced, _at(right_level, right)]
        case ast.Comparison(_, operators, operands):
            return _chain([_at(_RANGE, operand) for operand in operands], operators)
        case ast.Conditional(_, condition, then, otherwise):
            return ["if ", condition, " then ", then, " else ", otherwise]
        case ast.Call():
            return _call(node)
        case ast.Index(_, base, indices):
            return [_at(_VALUE, base), "[", _joined(indices), "]"]
        case ast.Field(_, base, name):
            return [["(", base, ")"] if isinstance(base, ast.Number) else _at(_VALUE, base), ".", name_source(name)]
        case ast.List(_, items):
            return ["[", _joined(items), "]"]
        case ast.Labelled(_, labels, items):
            return ["{", _joined([label, ": ", item] for label, item in zip(labels, items, strict=True)), "}"]
        case ast.Binder(_, name, values):
            return [name_source(name), " in ", _at(_RANGE, values)]
        case ast.Comprehension(_, body, binders):
            return ["[", body, _clause(" for ", binders), "]"]
    raise TypeError(type(node))


def _chain(items: Sequence[Piece], links: Sequence[str]) -> Piece:
    return [items[0], *([f" {link} ", item] for link, item in zip(links, items[1:], strict=True))]


def _part(node: Node) -> Piece:
    match node:
        case ast.Named(_, name, value):
            return [name_source(name), " = ", value]
        case ast.Label():
            return label_source(node.text)
        case ast.States(_, labels):
            return ["{", _joined(labels), "}"]
        case ast.Row(_, keys, entries):
            return [_joined(keys), ": " if keys else "", _joined(entries)]
        case ast.Program(_, statements):
            return [[statement, "\n"] for statement in statements]
    raise TypeError(type(node))


def _rows(rows: Sequence[ast.Row]) -> Piece:
    return [" { ", rows[0], " }"] if len(rows) == 1 else [" {", [["\n  ", row] for row in rows], "\n}"]


def _statement(node: ast.Statement) -> Piece:
    match node:
        case ast.Data(_, name, value):
            return ["data ", name, _clause(" = ", value)]
        case ast.Let(_, target, value):
            return ["let ", target, " = ", value]
        case ast.Prior(_, targets, distribution, joint):
            return ["prior ", ["(", _joined(targets), ")"] if joint else _joined(targets), " ~ ", distribution]
        case ast.Likelihood(_, observed, distribution):
            return ["likelihood ", observed, " ~ ", distribution]
        case ast.Nodes(_, targets, states, distribution):
            space: Piece = [": ", _at(_RANGE, states)] if states else ""
            return ["node ", _joined(targets), space, _clause(" ~ ", distribution)]
        case ast.Edges(_, groups, arrows):
            return ["edge ", _chain([_joined(group) for group in groups], arrows)]
        case ast.Table(_, target, parents, rows):
            return ["table ", target, _clause(" | ", parents), _rows(rows)]
        case ast.Factor(_, variables, rows):
            return ["factor ", _joined(variables), _rows(rows)]
        case ast.Potential(_, value):
            return ["potential ", value]
        case ast.Observe(_, conditions):
            return ["observe ", _joined(conditions)]
        case ast.Import(_, path):
            return ["import ", path]
        case ast.Learn(_, parts, source, options):
            return ["learn ", _joined(parts), _clause(" from ", source), _clause(" with ", options)]
        case ast.Elicit(_, names, equations):
            return ["elicit ", _joined(names), " where ", _joined(equations)]
        case ast.Decision(_, targets, choices, known):
            return ["decision ", _joined(targets), ": ", _at(_RANGE, choices), _clause(" | ", known)]
        case ast.Utility(_, target, value, parents, rows):
            return ["utility ", target, _clause(" = ", value) or [_clause(" | ", parents), _rows(rows)]]
        case ast.Query(_, title, expression, given, each, options):
            asked: Piece = _unnamed(expression) if title is None else [name_source(title), " = ", expression]
            evidence: list[Piece] = [*given, ["each ", each]] if each else [*given]
            return ["query ", asked, _clause(" given ", evidence), _clause(" with ", options)]
    raise TypeError(type(node))
