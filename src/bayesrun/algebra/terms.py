"""A normal form in some variables: a sum of coefficients times powers of atoms.

It undoes spelling, so that `log(1 / sqrt(tau))` and `-log(tau) / 2` read the same. A power of a sum is never multiplied
out: the sum is an atom, and `(y - mu)^2` keeps its accuracy.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple, TypeAlias

from bayesrun.algebra.build import ONE, ZERO, absolute, exp, log, number, select, take, total, weigh
from bayesrun.algebra.graph import Apply, Array, Axis, Call, Constant, Expr, Reduce, Select, Source, Take
from bayesrun.algebra.rewrite import call, rebuild, substitute, transform

Powers: TypeAlias = tuple[tuple[Expr, float], ...]

_MOST_TERMS = 256
_MOST_INDICES = 4
# The power of a factor of its argument that each matrix function passes on.
_HOMOGENEOUS = {"cholesky": 0.5, "invert_lower": -1.0, "cumsum": 1.0}


class Term(NamedTuple):
    """`coefficient` times each atom to its power, summed over `summed`. It is 0 wherever the coefficient is.

    Only the atoms depend on the variables. Nothing outside the term uses its summed axes.
    """

    coefficient: Expr
    powers: Powers = ()
    summed: tuple[Axis, ...] = ()

    @property
    def monomial(self) -> Expr:
        result: Expr = ONE
        for atom, power in self.powers:
            result = result * atom**power
        return result

    @property
    def expr(self) -> Expr:
        if not self.powers:
            return self.coefficient
        product = (
            self.coefficient * self.monomial if self.coefficient.sources else weigh(self.coefficient, self.monomial)
        )
        return total(product, *self.summed)

    def substitute(self, indices: dict[Axis, Expr | Axis], summed: tuple[Axis, ...] = ()) -> Term:
        powers = tuple((substitute(atom, indices), power) for atom, power in self.powers)
        return Term(substitute(self.coefficient, indices), powers, summed)


def expand(expr: Expr, variables: Set[Source], positive: Set[Source] = frozenset()) -> list[Term]:
    """`expr` as a sum of unlike terms, wherever it is defined. The variables in `positive` are never negative."""
    try:
        return _Normaliser(variables, positive).terms(expr)
    except RecursionError:
        return [_opaque(expr)]


def factor(expr: Expr, variables: Set[Source], positive: Set[Source] = frozenset()) -> Term:
    """`expr` as one term, in which any sum is an atom."""
    try:
        return _Normaliser(variables, positive).product(expr)
    except RecursionError:
        return _opaque(expr)


def simplify(expr: Expr, positive: Set[Source] = frozenset()) -> Expr:
    return add_up(term.expr for term in expand(expr, expr.sources, positive))


def add_up(parts: Iterable[Expr]) -> Expr:
    return sum(parts, start=ZERO)


def _opaque(node: Expr) -> Term:
    return Term(ONE, ((node, 1.0),))


def _weighed(weight: Expr, value: Expr) -> Expr:
    return weight * value if math.isfinite(number(value) or math.nan) else weigh(weight, value)


def _is_zero(expr: Expr) -> bool:
    return isinstance(expr, Constant) and not expr.values.any()


def _collect(terms: Iterable[Term]) -> list[Term]:
    like: dict[object, Term] = {}
    for term in terms:
        key = frozenset(term.powers), term.summed
        like[key] = term._replace(coefficient=like[key].coefficient + term.coefficient) if key in like else term
    return [term for term in like.values() if not _is_zero(term.coefficient)]


def _merge(powers: Iterable[tuple[Expr, float]]) -> Powers:
    merged: dict[Expr, float] = {}
    for atom, power in powers:
        if isinstance(atom, Apply) and atom.operation == "abs" and power % 2 == 0:
            atom = atom.children[0]
        merged[atom] = merged.get(atom, 0.0) + power
    # Rounding lets a cube root cubed be the atom itself.
    whole = {atom: round(power, 0) if abs(power - round(power, 0)) < 1e-14 else power for atom, power in merged.items()}
    return tuple((atom, power) for atom, power in whole.items() if power)


def _times(left: Term, right: Term) -> Term:
    coefficient = left.coefficient * right.coefficient
    return Term(coefficient, _merge(left.powers + right.powers), left.summed + right.summed)


def _is_sum(node: Expr) -> bool:
    return isinstance(node, Apply | Reduce) and node.operation in ("add", "sub", "sum", "log", "log1p", "weigh")


class _Normaliser:
    def __init__(self, variables: Set[Source], positive: Set[Source]) -> None:
        self._variables, self._positive = variables, positive
        self._terms: dict[Expr, list[Term]] = {}
        self._products: dict[Expr, Term] = {}

    def _free(self, node: Expr) -> bool:
        return self._variables.isdisjoint(node.sources)

    def terms(self, node: Expr) -> list[Term]:
        if self._free(node):
            return [] if number(node) == 0 else [Term(node)]
        if node not in self._terms:
            self._terms[node] = _collect(self._sum(node) if _is_sum(node) else self._distribute(self.product(node)))
        return self._terms[node]

    def product(self, node: Expr) -> Term:
        if self._free(node):
            return Term(node)
        if node not in self._products:
            found = self._product(node)
            self._products[node] = _opaque(node) if found is None else found
        return self._products[node]

    def _sum(self, node: Expr) -> list[Term]:
        match node:
            case Apply(operation="add" | "sub"):
                return self._chain(node)
            case Apply(operation="weigh", children=(weight, value)):
                if not self._free(weight):
                    return self.terms(weight * value)
                return [term._replace(coefficient=_weighed(weight, term.coefficient)) for term in self.terms(value)]
            case Reduce(axis=axis, body=body):
                return [self._summed(term, axis) for term in self.terms(body)]
        return self._logarithm(node)

    def _chain(self, node: Expr) -> list[Term]:
        """A long sum leans left, and is read in one pass."""
        parts = []
        while isinstance(node, Apply) and node.operation in ("add", "sub") and not self._free(node):
            terms = self.terms(node.children[1])
            parts.append(terms if node.operation == "add" else [_times(Term(-ONE), term) for term in terms])
            node = node.children[0]
        return [term for terms in (self.terms(node), *reversed(parts)) for term in terms]

    def _summed(self, term: Term, axis: Axis) -> Term:
        if all(axis not in atom.axes for atom, _ in term.powers):
            return term._replace(coefficient=total(term.coefficient, axis))
        own = Axis(axis.size)
        return term.substitute({axis: own}, (own, *term.summed))

    def _distribute(self, product: Term) -> list[Term]:
        """Multiply out the sums that stand to the first power, and the choices."""
        for atom, _ in product.powers:
            if isinstance(atom, Select) and self._free(atom.index):
                cases = self._cases(product.monomial, atom.index, len(atom.options))
                return [_times(Term(product.coefficient), term) for term in cases]
        sums = [atom for atom, power in product.powers if power == 1 and _is_sum(atom)]
        terms = [product._replace(powers=tuple(pair for pair in product.powers if pair[0] not in sums))]
        for atom in sums:
            parts = self.terms(atom)
            if len(terms) > 1 and len(terms) * len(parts) > _MOST_TERMS:
                return [product]
            terms = [_times(term, part) for term in terms for part in parts]
        return terms

    def _cases(self, node: Expr, index: Expr, count: int) -> list[Term]:
        """The terms of `node` for each value of an index, with coefficients that are 0 for its other values."""
        shapes: dict[object, Term] = {}
        coefficients: dict[object, list[Expr]] = {}
        for case in range(count):
            for term in self.terms(self._chosen(node, index, case)):
                key = frozenset(term.powers), term.summed
                shapes[key] = term
                coefficients.setdefault(key, [ZERO] * count)[case] = term.coefficient
        return [term._replace(coefficient=select(index, coefficients[key])) for key, term in shapes.items()]

    def _chosen(self, root: Expr, index: Expr, case: int) -> Expr:
        def settle(node: Expr) -> Expr | None:
            if self._free(node) or not isinstance(node, Apply | Select):
                return node
            if isinstance(node, Select) and node.index is index and case < len(node.options):
                return self._chosen(node.options[case], index, case)
            return None

        return transform(root, settle)

    def _choices(self, root: Expr) -> dict[Expr, int]:
        """The known indices that choose among parts of `root`, outside any reduction, and how many options each has."""
        found: dict[Expr, int] = {}

        def note(node: Expr) -> Expr | None:
            if self._free(node) or not isinstance(node, Apply | Select):
                return node
            if isinstance(node, Select) and self._free(node.index):
                found[node.index] = min(len(node.options), found.get(node.index, len(node.options)))
            return None

        transform(root, note, lambda node, _: node)
        return found

    def _logarithm(self, node: Expr) -> list[Term]:
        assert isinstance(node, Apply)
        argument = node.children[0] if node.operation == "log" else 1 + node.children[0]
        choices = self._choices(argument)
        if 0 < len(choices) <= _MOST_INDICES:
            return self._cases(node, *next(iter(choices.items())))
        product = self.product(argument)
        if product.powers == ((argument, 1.0),):
            return [_opaque(node)]
        product = self._unsigned(product)
        terms = [Term(log(product.coefficient))]
        for atom, power in product.powers:
            terms += [_times(Term(Constant(power)), term) for term in self.terms(log(atom))]
        return terms

    def _unsigned(self, term: Term) -> Term:
        """The same term, known not to be negative, with no factor that is."""
        if len(term.powers) == 1 and term.powers[0][1] % 2 and (number(term.coefficient) or 0) > 0:
            return term
        return term if all(self._never_negative(atom) for atom, _ in term.powers) else self._magnitude(term)

    def _magnitude(self, term: Term) -> Term:
        powers = tuple((atom if self._never_negative(atom) else absolute(atom), power) for atom, power in term.powers)
        return Term(absolute(term.coefficient), powers)

    def _never_negative(self, atom: Expr) -> bool:
        if isinstance(atom, Take):
            return atom.source in self._positive
        if isinstance(atom, Select):
            return all(map(self._never_negative, atom.options))
        if isinstance(atom, Constant):
            return not (atom.values < 0).any()
        return isinstance(atom, Apply) and atom.operation in ("abs", "exp", "inv_logit", "softplus", "Phi")

    def _power(self, base: Term, exponent: float) -> Term:
        if exponent % 1:
            base = self._unsigned(base)
        return Term(base.coefficient**exponent, _merge((atom, power * exponent) for atom, power in base.powers))

    def _product(self, node: Expr) -> Term | None:
        match node:
            case Apply(operation="mul", children=(left, right)):
                return _times(self.product(left), self.product(right))
            case Apply(operation="div", children=(left, right)):
                above, below = self.product(left), self.product(right)
                inverted = tuple((atom, -power) for atom, power in below.powers)
                return Term(above.coefficient / below.coefficient, _merge(above.powers + inverted))
            case Apply(operation="neg", children=(inner,)):
                return _times(Term(-ONE), self.product(inner))
            case Apply(operation="sqrt", children=(inner,)):
                return self._power(self.product(inner), 0.5)
            case Apply(operation="pow", children=(inner, exponent)) if (power := number(exponent)) is not None:
                return self._power(self.product(inner), power)
            case Apply(operation="abs", children=(inner,)):
                magnitude = self._magnitude(self.product(inner))
                return magnitude._replace(powers=_merge(magnitude.powers))
            case Apply(operation="exp", children=(inner,)):
                return self._exponential(self.terms(inner))
            case Take(source=Call() as source) if self._free(node.position) and len(source.sources) == 1:
                return self._matrix_element(source, node.position)
            case Reduce(operation="sum", axis=axis, body=body):
                inside = self.product(body)
                outside = tuple(pair for pair in inside.powers if axis not in pair[0].axes)
                if outside:
                    rest = inside._replace(powers=tuple(pair for pair in inside.powers if pair not in outside))
                    return _times(Term(ONE, outside), self.product(total(rest.coefficient * rest.monomial, axis)))
        if _is_sum(node):
            terms = self.terms(node) or [Term(ZERO)]
            if len(terms) == 1 and not terms[0].summed:
                return terms[0]
        return None

    def _exponential(self, terms: Sequence[Term]) -> Term | None:
        """The exponential of a sum of logarithms."""
        result = Term(ONE)
        for term in terms:
            match term.powers, number(term.coefficient), term.summed:
                case (), _, _:
                    result = _times(result, Term(exp(term.coefficient)))
                case ((Apply(operation="log", children=(inner,)), 1.0),), float(power), ():
                    result = _times(result, self._power(self.product(inner), power))
                case _:
                    return None
        return result

    def _matrix_element(self, source: Call, position: Expr) -> Term | None:
        """Take a scale out of a matrix function, as in `cholesky(s2 * V)`."""
        if not isinstance(source.function, str) or source.function not in _HOMOGENEOUS:
            return None
        inside = self.product(source.argument.expr)
        if any(atom.axes for atom, _ in inside.powers):
            return None
        inside = self._unsigned(inside) if source.function == "cholesky" else inside
        known = take(call(source.function, Array(inside.coefficient, source.argument.dims)), position)
        return _times(Term(known), self._power(Term(ONE, inside.powers), _HOMOGENEOUS[source.function]))


def hold(expr: Expr, axis: Axis) -> Expr:
    """The same expression, but arithmetic on its data along `axis` waits for `release`, and may never be done."""

    def settle(node: Expr) -> Expr | None:
        if axis not in node.axes or isinstance(node, Take):
            return node
        return Apply("add", (node, ZERO)) if isinstance(node, Constant) else None

    return transform(expr, settle)


def release(expr: Expr) -> Expr:
    """Do the arithmetic that `hold` put off."""

    def compute(node: Expr, children: list[Expr]) -> Expr:
        held = isinstance(node, Apply) and node.operation == "add"
        return children[0] + children[1] if held else rebuild(node, children)

    return transform(expr, lambda node: None if node.children else node, compute)
