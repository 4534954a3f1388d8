"""Queries that the graph answers, with no numbers. They ignore `observe` and the data."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from bayesrun.errors import ModelError, listing
from bayesrun.model.expressions.written import arguments
from bayesrun.model.graphs.separation import back_door_set, boundary, open_path, reachable
from bayesrun.model.graphs.structure import Structure, node_names
from bayesrun.queries.question import Context, Kind, Question, Result
from bayesrun.queries.scope import QueryScope
from bayesrun.syntax import nodes as ast

Handler = Callable[[QueryScope, ast.Call], Question]


def _nodes(scope: QueryScope, *listed: ast.Expression) -> list[str]:
    names: list[str] = []
    for node in listed:
        if isinstance(node, ast.List):
            names += _nodes(scope, *node.items)
        elif isinstance(node, ast.Call):
            hint = "name them, without `do` or `soft`"
            raise ModelError("a query about the graph takes only variables", node.span, hint)
        elif isinstance(node, ast.Comparison):
            hint = f"write just `{node.operands[0].span.text}`"
            raise ModelError("the graph knows variables, not their values", node.span, hint)
        elif found := [name for name in chain(*node_names(scope, node)) if name in scope.model.structure.parents]:
            names += found
        else:
            raise ModelError(f"`{node.span.text}` is not a variable of the graph", node.span, "name a node or a prior")
    return list(dict.fromkeys(names))


def _answer(compute: Callable[[], Any], kind: Kind, detail: Any = None) -> Question:
    def run(context: Context) -> Result:
        if context.situation.conditions:
            raise ModelError(
                "a query about the graph takes no evidence", hint="to condition, write `independent(X, Y | Z)`"
            )
        if context.trace is not None:
            context.trace.chose("graph", "the answer depends only on the graph")
        return Result(compute(), "graph", kind, detail=detail)

    return Question(run)


def _independent(scope: QueryScope, node: ast.Call) -> Question:
    given = arguments(node, ("x", "y"), 2, conditions=True)
    xs, ys, zs = _nodes(scope, given["x"]), _nodes(scope, given["y"]), _nodes(scope, *node.given)
    path = open_path(scope.model.structure, xs, set(ys), zs)
    return _answer(lambda: path is None, "plain", path and f"open path: {' '.join(path)}")


def _relatives(find: Callable[[Structure, list[str]], set[str]]) -> Handler:
    def handler(scope: QueryScope, node: ast.Call) -> Question:
        names = _nodes(scope, arguments(node, ("x",), 1)["x"])
        return _answer(lambda: sorted(find(scope.model.structure, names) - set(names)), "names")

    return handler


def _next_to(arcs: dict[str, set[str]], names: Sequence[str]) -> set[str]:
    return {other for name in names for other in arcs[name]}


def _blanket(graph: Structure, names: list[str]) -> set[str]:
    children = _next_to(graph.children, names)
    return children | _next_to(graph.parents, [*names, *children]) | _next_to(graph.neighbours, names)


def _order(graph: Structure) -> list[str]:
    """Parents first, and otherwise as declared."""
    rank = {name: at for at, name in enumerate(graph.parents)}
    waiting = {name: len(parents) for name, parents in graph.parents.items()}
    ready, order = [(rank[name], name) for name, count in waiting.items() if not count], []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for child in graph.children[order[-1]]:
            waiting[child] -= 1
            if not waiting[child]:
                heapq.heappush(ready, (rank[child], child))
    return order


def _whole(compute: Callable[[Structure], Any], kind: Kind) -> Handler:
    def handler(scope: QueryScope, node: ast.Call) -> Question:
        arguments(node, (), 0)
        return _answer(lambda: compute(scope.model.structure), kind)

    return handler


def _edges(graph: Structure) -> list[list[str]]:
    arcs = [[parent, child] for child, parents in graph.parents.items() for parent in parents]
    lines = [[one, other] for one, others in graph.neighbours.items() for other in others if one < other]
    return sorted(arcs + lines)


def _factorization(graph: Structure) -> str:
    def term(name: str) -> str:
        return f"P({name}{' | ' * bool(graph.parents[name])}{', '.join(sorted(graph.parents[name]))})"

    own = [
        name for name in _order(graph) if name in graph.specified or graph.parents[name] or not graph.neighbours[name]
    ]
    cliques = dict.fromkeys(f"φ({', '.join(sorted(clique))})" for clique in graph.cliques if clique)
    return " ".join([*map(term, own), *cliques, *["/ Z"] * bool(cliques)])


def _ordering(scope: QueryScope, node: ast.Expression) -> list[str]:
    names = _nodes(scope, node)
    if isinstance(node, ast.List) and len(names) < len(node.items):
        raise ModelError("a variable is listed twice in this ordering", node.span, "list each once")
    return names


def _minimal_edges(scope: QueryScope, node: ast.Call) -> Question:
    graph, names = scope.model.structure, _ordering(scope, arguments(node, ("ordering",), 1)["ordering"])
    return _answer(
        lambda: sorted([p, name] for at, name in enumerate(names) for p in boundary(graph, name, names[:at])), "edges"
    )


def _independencies(scope: QueryScope, node: ast.Call) -> Question:
    graph, given = scope.model.structure, arguments(node, ("ordering",), 0)
    names = _ordering(scope, given["ordering"]) if given else _order(graph)

    def statements() -> list[str]:
        found = []
        for at, name in enumerate(names):
            others = names[:at] if given else sorted(graph.parents.keys() - {name} - reachable(graph.children, [name]))
            shield = boundary(graph, name, others) if given or graph.cliques else graph.parents[name]
            if rest := sorted(set(others) - set(shield)):
                found.append(f"{name} ⊥ {', '.join(rest)}{' | ' * bool(shield)}{', '.join(sorted(shield))}")
        return found

    return _answer(statements, "lines")


def _adjustment(scope: QueryScope, node: ast.Call) -> Question:
    given = arguments(node, ("x", "y"), 2)
    causes, effects = _nodes(scope, given["x"]), _nodes(scope, given["y"])
    if both := set(causes) & set(effects):
        raise ModelError(
            f"{listing(sorted(both))} cannot be both cause and effect", hint="write `adjustment(cause, effect)`"
        )
    return _answer(lambda: back_door_set(scope.model.structure, causes, effects), "names")


QUERIES: dict[str, Handler] = {
    "independent": _independent,
    "parents": _relatives(lambda graph, names: _next_to(graph.parents, names)),
    "children": _relatives(lambda graph, names: _next_to(graph.children, names)),
    "ancestors": _relatives(lambda graph, names: reachable(graph.parents, names)),
    "descendants": _relatives(lambda graph, names: reachable(graph.children, names)),
    "nondescendants": _relatives(lambda graph, names: graph.parents.keys() - reachable(graph.children, names)),
    "blanket": _relatives(_blanket),
    "order": _whole(_order, "names"),
    "edges": _whole(_edges, "edges"),
    "factorization": _whole(_factorization, "plain"),
    "minimal_edges": _minimal_edges,
    "independencies": _independencies,
    "adjustment": _adjustment,
}
