"""Lower what stands to the right of `~`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesrun.algebra.build import ONE, ZERO, number, where
from bayesrun.algebra.graph import Array, Axis, Constant, Expr
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.mixtures import Choice, Mixture, ZeroInflated
from bayesrun.distributions.registry import FAMILIES, bind, make
from bayesrun.distributions.wrappers import Censored, Ordered, Relabelled
from bayesrun.errors import ModelError, did_you_mean, listing, located
from bayesrun.model.expressions.indexing import label_texts
from bayesrun.model.expressions.labels import as_number, truth_values
from bayesrun.model.expressions.scope import Scope, labels_taken
from bayesrun.model.expressions.values import Value, counting, in_order_of, matched, shape_text, state_numbers
from bayesrun.model.expressions.written import arguments
from bayesrun.model.ranges import range_of_support
from bayesrun.model.statements.data import with_gaps
from bayesrun.model.variables import Labels
from bayesrun.syntax import nodes as ast

CATEGORIES = ("Categorical", "OrderedLogistic")


class Lowered(NamedTuple):
    """Array arguments make one distribution for each element of `rows`. `labels` are those of its vector arguments."""

    distribution: Distribution
    rows: Value
    labels: Labels | None = None

    @property
    def domain(self) -> tuple[Labels, ...]:
        """Of all the rows' draws together."""
        shape = self.distribution.shape
        own = [self.labels if self.labels and len(self.labels) == len(plain) else plain for plain in counting(shape)]
        return (*self.rows.labels, *own)


def is_distribution(node: ast.Expression) -> bool:
    if isinstance(node, ast.Conditional):
        return is_distribution(node.then) or is_distribution(node.otherwise)
    return isinstance(node, ast.Call) and (node.function in FAMILIES or node.function in WRAPPERS)


def innermost(distribution: Distribution) -> Distribution:
    parts = distribution.parts()
    return innermost(parts[0]) if parts else distribution


class Lowering:
    """Lowers the distributions of one statement, whose array arguments must all have the same rows.

    A `censored` of False leaves out `Censored`, as predictions do. `ordered_along` is the axis for `Ordered`.
    `observed` is a likelihood's left side.
    """

    def __init__(
        self, censored: bool = True, ordered_along: Axis | None = None, observed: ast.Expression | None = None
    ) -> None:
        self.censored, self.ordered_along, self.observed = censored, ordered_along, observed
        self.rows = Value(ONE)
        self.labels: Labels | None = None

    def result(self, distribution: Distribution) -> Lowered:
        return Lowered(distribution, self.rows, self.labels)

    def lower(self, scope: Scope, node: ast.Expression, states: tuple[str, ...] | None = None) -> Distribution:
        """With `states`, the distribution of the position of a node's state."""
        with located(node.span, "check its arguments against the table of distributions in the manual"):
            if isinstance(node, ast.Conditional):
                test = self._argument(scope.condition, node.condition, 0).expr
                if (settled := number(test)) in (0, 1):
                    return self.lower(scope, node.then if settled else node.otherwise, states)
                branches = ((~test, node.otherwise), (test, node.then))
                return Choice(test, [self.lower(scope.branch(on), part, states) for on, part in branches])
            if not isinstance(node, ast.Call) or not is_distribution(node):
                name = node.function if isinstance(node, ast.Call) else node.span.text
                hint = f"write `{name}(...)`" if name in FAMILIES else did_you_mean(name, [*FAMILIES, *WRAPPERS])
                raise ModelError(
                    f"`{name}` is not a distribution", hint=hint or f"they are {listing(sorted(FAMILIES), most=50)}"
                )
            if node.given:
                raise ModelError("a distribution takes no `|`", node.given[0].span, "give its parameters as arguments")
            if node.function in WRAPPERS and (bounds := [n for n in node.named if n.name in ("lower", "upper")]):
                hint = "truncate the distributions inside it, which keeps their weights as they are"
                raise ModelError(f"`{node.function}` cannot be truncated as a whole", bounds[0].span, hint)
            distribution = WRAPPERS.get(node.function, Lowering._family)(self, scope, node)
            return distribution if states is None else self._over_states(distribution, states)

    def _argument(self, lower: Callable[[ast.Expression], Value], node: ast.Expression, own: int) -> Array:
        """An argument's `own` last dims. Any before them are rows."""
        value = lower(node)
        lead = len(value.dims) - own
        if lead < 0:
            wanted = "a vector" if own == 1 else "a matrix"
            raise ModelError(f"{wanted} is needed here, not {shape_text(value.shape)}", node.span, "check its indices")
        if value.mask is not ONE:
            raise ModelError("some elements of this array are not defined", node.span, "select the ones that are")
        if not value.dims:
            return value.array
        value = value.fresh()
        rows = value._replace(dims=value.dims[:lead], labels=value.labels[:lead])
        if lead and not self.rows.dims:
            self.rows = rows.holding(ONE)
        elif lead:
            with located(node.span):
                rows = matched(rows, self.rows)
            self.rows = self.rows._replace(labels=rows.labels)
        array = Array(rows.expr, value.dims[lead:])
        for dim, labels in zip(array.dims, value.labels[lead:], strict=True):
            if self.labels is None and labels != range(1, dim.size + 1):
                self.labels = labels
            elif self.labels is not None and len(self.labels) == dim.size:
                array = Array(in_order_of((self.labels,), Value(array.expr, (dim,), (labels,))).expr, array.dims)
        return array

    def _family(self, scope: Scope, node: ast.Call) -> Distribution:
        parameters = bind(node.function, len(node.arguments), [named.name for named in node.named])
        nodes = [*node.arguments, *(named.value for named in node.named)]
        given = {
            parameter.name: self._argument(
                scope.condition if parameter.name == "causes" else scope.number, argument, parameter.ndim
            )
            for parameter, argument in zip(parameters, nodes, strict=True)
        }
        return make(node.function, given)

    def _mixture(self, scope: Scope, node: ast.Call) -> Distribution:
        given = arguments(node, ("weights", "components"), 2)
        outer, self.labels = self.labels, None  # The weights' labels are those of components, not of what is drawn.
        weights, listed = self._argument(scope.number, given["weights"], 1), given["components"]
        labels, self.labels = self.labels, outer
        if isinstance(listed, ast.List):
            components = [self.lower(scope, item) for item in listed.items]
        elif isinstance(listed, ast.Comprehension) and len(listed.binders) == 1:
            (binder,) = listed.binders
            values = scope.binder_values(binder.values)
            if isinstance(labels, tuple) and values.shape == weights.shape == (len(labels),):
                values = in_order_of((labels,), values._replace(labels=(labels_taken(values),)))
            picks = (values.moved({values.dims[0]: Constant(at)}, (), ()) for at in range(values.shape[0]))
            components = [self.lower(scope.bind(binder.name, pick), listed.body) for pick in picks]
        else:
            raise ModelError(
                "a mixture needs a list of distributions", listed.span, "as in `[D1, D2]` or `[D for k in 1..K]`"
            )
        if len(components) != weights.shape[0]:
            message = f"this mixture has {weights.shape[0]} weights and {len(components)} components"
            raise ModelError(message, hint="give one weight for each component")
        return Mixture(weights, components)

    def _zero_inflated(self, scope: Scope, node: ast.Call) -> Distribution:
        given = arguments(node, ("p_zero", "distribution"), 2)
        return ZeroInflated(
            self._argument(scope.number, given["p_zero"], 0).expr, self.lower(scope, given["distribution"])
        )

    def _censored(self, scope: Scope, node: ast.Call) -> Distribution:
        given = arguments(node, ("distribution", "right", "left"), 1)
        if len(node.arguments) > 1 or len(given) == 1:
            raise ModelError(
                "`Censored` needs `right =` or `left =`", hint="each is true for the rows that are censored"
            )
        inner = self.lower(scope, given["distribution"])
        if not self.censored:
            return inner
        return Censored(
            inner, *(self._flag(scope, given[side]) if side in given else ZERO for side in ("right", "left"))
        )

    def _flag(self, scope: Scope, node: ast.Expression) -> Expr:
        """It may be missing where the value itself is."""
        flag = self._argument(scope.condition, node, 0).expr
        if self.observed is None or not (isinstance(flag, Constant) and flag.extent.has_gaps):
            return flag
        values = with_gaps(self._argument(scope.number, self.observed, 0).expr)
        return where(Constant(np.isnan(values.values), values.axes), 0, flag)

    def _ordered(self, scope: Scope, node: ast.Call) -> Distribution:
        axis, self.ordered_along = self.ordered_along, None
        if axis is None:
            raise ModelError(
                "`Ordered` goes around the whole distribution of an indexed prior",
                hint="as in `prior mu[k in 1..3] ~ Ordered(Normal(0, sd = 5))`",
            )
        return Ordered(self.lower(scope, arguments(node, ("distribution",), 1)["distribution"]), axis)

    def _over_states(self, distribution: Distribution, states: tuple[str, ...]) -> Distribution:
        name, listed = innermost(distribution).name, listing(states)
        if distribution.shape or not distribution.discrete:
            raise ModelError(
                f"a node with states cannot have a {name} distribution", hint="remove its states, or use a table"
            )
        low, high, _ = range_of_support(distribution)
        if name in CATEGORIES:
            return Relabelled(distribution, self.categories(innermost(distribution), states, complete=True))
        if name in ("Bernoulli", "NoisyOr"):
            if (meanings := truth_values(states)) is None:
                raise ModelError(f"{name} needs the states no/yes, false/true or 0/1, not {listed}", hint="use a table")
            return Relabelled(distribution, np.array(meanings, dtype=np.float64))
        numbers = state_numbers(states)
        if numbers is None or not 0 <= high - low < len(states) or set(range(int(low), int(high) + 1)) - set(numbers):
            raise ModelError(
                f"this {name} takes values from {low:g} to {high:g}, and the node's states are {listed}",
                hint="list every value as a state, truncate with `lower =` and `upper =`, or remove the states",
            )
        return Relabelled(distribution, np.array(numbers, dtype=np.float64))

    def require_numbered(self, distribution: Distribution, hint: str) -> None:
        """Categories are 1, 2, ... in order. Other numbers as their labels would seem to be what is drawn."""
        if innermost(distribution).name in CATEGORIES and isinstance(self.labels, tuple):
            texts = label_texts(self.labels)
            if None not in (numbers := list(map(as_number, texts))) and numbers != list(range(1, len(texts) + 1)):
                message = f"these categories are labelled {listing(texts)}, but are drawn as 1 to {len(texts)}"
                raise ModelError(message, hint=hint)

    def categories(self, distribution: Distribution, states: tuple[str, ...], complete: bool) -> np.ndarray:
        """The category, from 1, that each state stands for: by label if the probabilities have any, else in order."""
        count = int(range_of_support(distribution).high)
        labels = label_texts(self.labels) if isinstance(self.labels, tuple) and len(self.labels) == count else states
        if len(labels) != count or not set(states) <= set(labels) or (complete and len(states) != count):
            described = f"{count} categories" if labels is states else f"the categories {listing(labels)}"
            raise ModelError(
                f"this has {described}, for the states {listing(states)}", hint="give one probability for each state"
            )
        return np.array([labels.index(state) + 1.0 for state in states])


WRAPPERS: dict[str, Callable[[Lowering, Scope, ast.Call], Distribution]] = {
    "Mixture": Lowering._mixture,
    "ZeroInflated": Lowering._zero_inflated,
    "Censored": Lowering._censored,
    "Ordered": Lowering._ordered,
}
