"""The closed marginals of a problem, where its evidence and the method asked for allow them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from bayesrun.algebra.arrays import unravel
from bayesrun.algebra.build import ZERO, elements, number
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Apply, Array, Expr
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import substitute
from bayesrun.algebra.terms import simplify
from bayesrun.backends.integration.elements import Elements
from bayesrun.backends.integration.formulas.closed import ClosedForms
from bayesrun.backends.integration.formulas.linear import Linear
from bayesrun.backends.integration.quadrature import Quadrature
from bayesrun.backends.integration.scalars.ground import Ground
from bayesrun.distributions.base import ceil
from bayesrun.distributions.multivariate import MultivariateNormal, MultivariateStudentT
from bayesrun.distributions.positive import InverseGamma
from bayesrun.errors import Declined
from bayesrun.model.laws import Law, Problem
from bayesrun.model.variables import RandomVariable
from bayesrun.posteriors.base import MOST_INTEGRATED
from bayesrun.posteriors.closed import marginal_of, marginals_of
from bayesrun.posteriors.exact import Exact
from bayesrun.posteriors.finite import Finite

# How many elements of an array are worked out one at a time: with no evidence, and with some.
_MOST_SINGLY, _MOST_WHOLE = (400, 24), (400, MOST_INTEGRATED)


class Forms:
    """`apply` says whether the laws can be taken at their word."""

    def __init__(self, problem: Problem, method: str | None) -> None:
        self.linear = Linear(Elements(part for law in problem.laws if not law.observed for part in _as_normal(law)))
        self.quadrature, self.closed = Quadrature(problem, self.linear), ClosedForms(self.linear)
        self.apply, self._method = not problem.has_evidence and method != "quadrature", method
        self._found: dict[Expr, Exact | None] = {}

    def ground(self, x: Expr, partner: Expr = ZERO) -> Ground:
        """For quadrature."""
        if self._method == "conjugate":
            raise Declined("it has no closed form")
        return self.quadrature.ground(x, partner)

    def marginal(self, x: Expr) -> Exact | None:
        if x not in self._found:
            self._found[x] = self._marginal(x)
        return self._found[x]

    def _marginal(self, x: Expr) -> Exact | None:
        if (value := number(x)) is not None:
            return _certain(value)
        if not self.apply:
            return None
        if (d := self.closed.find(x)) is None:
            try:
                model = self.quadrature.ground(x)
            except Declined:
                return None
            if (value := number(simplify(model.target))) is not None:
                return _certain(value)
            d = model.closed(model.target)
        return marginal_of(d) if d else None

    def marginals(self, x: Array) -> list[Exact | None]:
        """Those that whole groups of elements share a formula for, in row-major order."""
        count = math.prod(x.shape)
        found: list[Exact | None] = [None] * count
        groups, offsets = np.zeros(count, np.intp), None
        if form := self.linear.form(x):
            (offsets, entries), groups = form, groups - 1
            groups[entries.outputs] = self.linear.elements.owners(entries.ids)
        for group in np.unique(groups):
            places = np.flatnonzero(groups == group)
            axis, indices = unravel(x.dims, places)
            some: Sequence[Exact] = ()
            if offsets is not None and group < 0:
                some = [_certain(value) for value in offsets[places].tolist()]
            elif self.apply and (d := self.closed.find(substitute(x.expr, indices))):
                some = marginals_of(d, axis)
            for place, marginal in zip(places.tolist(), some, strict=False):
                found[place] = marginal
        return found

    def event(self, x: Array) -> Floats | None:
        """The probabilities that comparisons are false and true, if the gap between their sides has a closed form."""
        if not (isinstance(test := x.expr, Apply) and test.operation in ("lt", "le") and self.apply):
            return None
        left, right = test.children
        flipped = not left.sources
        left, right = (right, left) if flipped else (left - right, ZERO) if right.sources else (left, right)
        d = self.closed.find(left)
        if d is None or d.support.kind == "mixed":
            return None
        at = ceil(right) - 1 if d.discrete and (test.operation == "lt") != flipped else right
        above = np.exp(evaluate(Array(d.log_survival(at), x.dims), {})[0])
        below = 1 - above if np.all(above < 0.5) else np.exp(evaluate(Array(d.log_cdf(at), x.dims), {})[0])
        return np.array([below, above] if flipped else [above, below])

    def require_few(self, count: int, whole: bool = False) -> None:
        """`whole` is for each element's distribution, which takes far more integrals than a mean."""
        if count > (_MOST_WHOLE if whole else _MOST_SINGLY)[self.quadrature.weighted]:
            raise Declined("it has too many elements to integrate one by one")


def _as_normal(law: Law) -> list[Law]:
    """A multivariate Student t is a Normal whose scale has a law of its own."""
    if not isinstance(d := law.distribution, MultivariateStudentT):
        return [law]
    variable = RandomVariable(f"the scale of {law.name}", (range(law.plate.size),))
    scale = Array(elements(variable, [law.plate] if law.plate.size > 1 else []))
    normal = MultivariateNormal(mean=d.array("loc"), cov=Array(scale.expr * d["scale"], d.array("scale").dims))
    return [
        Law(law.name, law.plate, scale, InverseGamma(shape=d["df"] / 2, scale=d["df"] / 2), law.span),
        Law(law.name, law.plate, law.value, normal, law.span),
    ]


def _certain(value: float) -> Exact:
    return Finite([value], [1.0], "conjugate")
