"""How fast an expression can grow, and its size in logs, where that would overflow a float."""

from __future__ import annotations

from bayesrun.algebra.build import absolute, exp, log, number
from bayesrun.algebra.graph import Apply, Expr, walk
from bayesrun.algebra.rewrite import rebuild, transform
from bayesrun.algebra.terms import simplify


def _applied(x: Expr) -> list[tuple[str, Expr]]:
    """Each operation on something unknown, with its last operand."""
    return [(node.operation, node.children[-1]) for node in walk(x) if isinstance(node, Apply) and node.sources]


def is_exponential(x: Expr) -> bool:
    return any(name in ("exp", "expm1") or (name == "pow" and last.sources) for name, last in _applied(x))


def is_wild(x: Expr) -> bool:
    """Whether it can outgrow every polynomial, or has a pole."""
    poles = (last.sources if name == "div" else name == "pow" and (number(last) or 0) < 0 for name, last in _applied(x))
    return is_exponential(x) or any(poles)


def log_size(x: Expr) -> Expr:
    """log|x|, with the logs of exponentials cancelled."""

    def as_exponential(node: Expr, children: list[Expr]) -> Expr:
        if isinstance(node, Apply) and node.operation == "pow" and (number(children[0]) or 0) > 0:
            return exp(children[1] * log(children[0]))
        return rebuild(node, children)

    return simplify(log(absolute(transform(x, lambda node: None if node.sources else node, as_exponential))))
