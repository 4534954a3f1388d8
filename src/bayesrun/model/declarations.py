"""A program's statements with those that it imports, sorted by what they define."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TypeAlias

from bayesrun.errors import BayesError, LimitError, ModelError, Span, located, raise_all
from bayesrun.model.inputs import DataValue, Loader, Network, NetworkNode
from bayesrun.model.statements.regions import key_of
from bayesrun.syntax import nodes as ast

MAX_IMPORT_DEPTH = 64

# A statement that defines (part of) a name, with the left side that concerns that name.
Definition: TypeAlias = tuple[ast.Data | ast.Let | ast.Prior | ast.Nodes, ast.Expression]


class Declarations:
    """Everything that is read from disk, so that a model can be built again with other data, or in another process."""

    span: Span | None = None  # of the root, unless that is a network file

    def __init__(self, root: ast.Program | Network, loader: Loader, path: str | None = None) -> None:
        self.statements: list[ast.Statement] = []
        self.networks: list[Network] = []
        self.names: dict[str, list[Definition] | NetworkNode] = {}
        self.tables: dict[str, list[ast.Table]] = {}
        self.likelihoods: dict[str, list[ast.Likelihood]] = {}
        self.decisions: dict[str, Span | None] = {}
        self.utilities: dict[str, Span | None] = {}
        self.queries = [s for s in root.statements if isinstance(s, ast.Query)] if isinstance(root, ast.Program) else []
        self.span = root.span if isinstance(root, ast.Program) else None
        self.faults: list[BayesError] = []
        self._loaders: dict[str, Loader] = {}
        self._files: dict[str, DataValue] = {}
        self._imported: set[str] = set()
        unreadable: list[BayesError] = []
        self._add(root, loader, (path,) if path else (), unreadable)
        # Without an import's names, every use of them would be reported too.
        raise_all(unreadable)

    @property
    def title(self) -> str:
        """The name of the file that it came from, or of the network."""
        return self.span.source.name if self.span else next((own.name for own in self.networks), "")

    def file(self, name: str, path: str) -> DataValue:
        """The file that `data name = "path"` names."""
        if name not in self._files:
            self._files[name] = self._loaders[name].data(path)
        return self._files[name]

    def redefined(self, names: Mapping[str, list[Definition]]) -> Declarations:
        other = copy.copy(self)
        other.names = {**self.names, **names}
        return other

    def _add(
        self, part: ast.Program | Network, loader: Loader, chain: tuple[str, ...], unreadable: list[BayesError]
    ) -> None:
        if isinstance(part, Network):
            self.networks.append(part)
            for node in part.nodes:
                if self.names.setdefault(node.name, node) is not node:
                    self._clash(node.name, node.span)
                elif node.kind != "chance":
                    (self.decisions if node.kind == "decision" else self.utilities)[node.name] = node.span
            return
        for statement in part.statements:
            if isinstance(statement, ast.Import):
                try:
                    with located(statement.path.span):
                        self._import(statement.path.value, loader, chain, unreadable)
                except BayesError as error:
                    unreadable.append(error)
            elif not isinstance(statement, ast.Query):
                self.statements.append(statement)
                self._sort(statement, loader)

    def _import(self, path: str, loader: Loader, chain: tuple[str, ...], unreadable: list[BayesError]) -> None:
        if len(chain) > MAX_IMPORT_DEPTH:
            raise LimitError(
                f"imports are nested more than {MAX_IMPORT_DEPTH} deep", hint="import the files side by side"
            )
        part, resolved, inner = loader.declarations(path)
        if resolved in chain:
            raise ModelError(f"`{path}` ends up importing itself", hint="move what both files need into a third")
        if resolved not in self._imported:
            self._imported.add(resolved)
            self._add(part, inner, (*chain, resolved), unreadable)

    def _sort(self, statement: ast.Statement, loader: Loader) -> None:
        match statement:
            case ast.Data():
                self._loaders[statement.name.name] = loader
                self._define(statement, statement.name)
            case ast.Let():
                self._define(statement, statement.target)
            case ast.Prior() | ast.Nodes():
                for target in statement.targets:
                    self._define(statement, target)
            case ast.Decision(span=span):
                for target in statement.targets:
                    self._define(ast.Nodes(span, statement.targets, statement.states, None), target)
                    self.decisions[key_of(target) or target.span.text] = span
            case ast.Utility(span=span, target=target):
                value = statement.value or ast.Tabled(span, statement.parents, statement.rows)
                self._define(ast.Let(span, target, value), target)
                self.utilities[key_of(target) or target.span.text] = span
            case ast.Elicit():
                for name in statement.names:  # each is given its value before a model is built
                    self._define(ast.Let(name.span, name, ast.Number(name.span, 1.0)), name)
            case ast.Table():
                self.tables.setdefault(key_of(statement.target) or "", []).append(statement)
            case ast.Likelihood():
                self.likelihoods.setdefault(observed_name(statement.observed), []).append(statement)

    def _define(self, statement: ast.Data | ast.Let | ast.Prior | ast.Nodes, target: ast.Expression) -> None:
        name = key_of(target) or target.span.text
        earlier = self.names.setdefault(name, [])
        if isinstance(earlier, NetworkNode) or (
            earlier and not all(isinstance(t, ast.Index) for t in (earlier[0][1], target))
        ):
            self._clash(name, target.span)
        else:
            earlier.append((statement, target))

    def _clash(self, name: str, span: Span | None) -> None:
        earlier = self.names[name]
        first = earlier.span if isinstance(earlier, NetworkNode) else earlier[0][1].span
        place = "an imported file" if first is None else f"line {first.line}"
        if first and span and first.source.name != span.source.name:
            place += f" of {first.source.name}"
        self.faults.append(
            ModelError(f"`{name}` is defined twice", span, f"it is first defined on {place}; rename one")
        )


def observed_name(observed: ast.Expression) -> str:
    """What a likelihood is known by: the name or column that it is on, or else its whole left side."""
    if (key := key_of(observed)) is not None:
        return key
    from bayesrun.syntax.printer import to_source

    return to_source(observed.base if isinstance(observed, ast.Index) else observed)
