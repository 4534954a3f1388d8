"""Random variables that a query makes for itself: `predictive(y)`, or a distribution written in place."""

from __future__ import annotations

from bayesrun.algebra.graph import Array, Axis
from bayesrun.errors import ModelError, did_you_mean, listing, located
from bayesrun.model.declarations import observed_name
from bayesrun.model.expressions.values import Record, Thing, Value, from_variable
from bayesrun.model.statements.checks import missing_arguments
from bayesrun.model.statements.distributions import Lowering, is_distribution
from bayesrun.model.statements.prediction import Prediction
from bayesrun.model.statements.unknowns import flat_law, widen
from bayesrun.model.variables import RandomVariable
from bayesrun.queries.scope import QueryScope
from bayesrun.syntax import nodes as ast


def new_variable(scope: QueryScope, node: ast.Call) -> Value | None:
    """The same prediction, written twice in a query, is the same draw. Each distribution is a draw of its own."""
    if is_distribution(node):
        return _drawn_from(scope, node)
    if node.function != "predictive":
        return None
    if len(node.arguments) != 1 or node.given:
        raise ModelError(
            "`predictive` takes what a likelihood is on", hint="as in `predictive(y)` or `predictive(d.y, d = new)`"
        )
    (target,) = node.arguments
    whole = ast.Call(node.span, "predictive", (target.base,), node.named) if isinstance(target, ast.Index) else node
    key = ast.Index(node.span, whole, ()) if isinstance(target, ast.Index) else whole
    if key not in scope.shared.drawn:
        scope.shared.drawn[key] = _predicted(scope, whole, isinstance(target, ast.Index))
    value = scope.shared.drawn[key]
    return scope.subscripted(value, target.indices, whole.span.text) if isinstance(target, ast.Index) else value


def _drawn_from(scope: QueryScope, node: ast.Call) -> Value:
    lowering = Lowering()
    lowered = lowering.result(lowering.lower(scope, node))
    distribution, rows = lowered.distribution, (*scope.axes, *lowered.rows.dims)
    domain = (*(range(1, axis.size + 1) for axis in scope.axes), *lowered.domain)
    variable = RandomVariable(node.span.text, domain, role="predictive", span=node.span)
    if not variable.size:
        raise ModelError("this distribution has an empty argument", hint="give it at least one value")
    widen(variable, distribution)
    event = tuple(map(Axis, distribution.shape))
    value = from_variable(variable).over((*rows, *event))
    scope.shared.laws.append(flat_law(variable.name, rows, Array(value.expr, event), distribution, node.span))
    return value._replace(dims=value.dims[len(scope.axes) :], labels=lowered.domain)


def _replacement(scope: QueryScope, named: ast.Named) -> Thing:
    """A labelled array in place of a table gives its columns."""
    if isinstance(named.value, ast.Labelled) and isinstance(scope.names.resolve(named.name), Record):
        columns = {
            label.text: scope.value(item) for label, item in zip(named.value.labels, named.value.items, strict=True)
        }
        return Record(named.name, tuple(columns), columns.__getitem__)
    return scope.lower(named.value)


def _predicted(scope: QueryScope, node: ast.Call, each_row: bool) -> Value:
    names, (target,) = scope.model.names, node.arguments
    name, known = observed_name(target), names.declarations.likelihoods
    if name not in known:
        listed = f"there are likelihoods on {listing(map('`{}`'.format, known))}" if known else "this model has none"
        raise ModelError(
            f"`{name}` has no likelihood to predict from", target.span, did_you_mean(name, known) or listed
        )
    data = [statement.name.name for statement in names.declarations.statements if isinstance(statement, ast.Data)]
    replaced: dict[str, Thing] = {}
    for named in node.named:
        with located(named.span):
            if named.name not in data:
                hint = did_you_mean(named.name, data) or "only what a `data` statement declares can be replaced"
                raise ModelError(f"`{named.name}` is not data", hint=hint)
            if isinstance(named.value, ast.String):
                raise ModelError(
                    "a query cannot open a file", hint=f"declare it first: `data new = {named.value.span.text}`"
                )
            replaced[named.name] = _replacement(scope, named)
    prediction = Prediction(names, replaced, name, scope.shared.grown)
    value = prediction.predict(each_row)
    laws = prediction.laws()
    for fault in missing_arguments(scope.model, laws):
        raise fault
    scope.shared.laws += laws
    scope.shared.notes += prediction.notes
    return value
