"""`explain(P(...))`: what each finding does to a probability, and the path by which it does it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bayesrun.algebra.graph import Expr
from bayesrun.errors import ModelError, listing
from bayesrun.model.conditions import Conditions, finding_text
from bayesrun.model.expressions.written import arguments
from bayesrun.model.graphs.separation import open_path
from bayesrun.model.model import Model
from bayesrun.model.variables import RandomVariable, name_of
from bayesrun.queries.quantities import elements_read
from bayesrun.queries.question import Context, Question, Result, resting_on
from bayesrun.queries.scope import QueryScope
from bayesrun.syntax import nodes as ast

_NEGLIGIBLE = 1e-12
_MOST_TOLD, _MOST_PATHS = 5, 3
_MEET = ["->", "<-"]


class _Finding(NamedTuple):
    """`others` is the evidence without it."""

    text: str
    nodes: list[str]
    others: Conditions


def _unconditional(scope: QueryScope, node: ast.Expression) -> tuple[Question, ast.Call]:
    """The question that `P(event | ...)` asks with its conditions left out."""
    if isinstance(node, ast.Call) and node.function == "P":
        question = scope.question(ast.Call(node.span, "P", node.arguments, node.named))
        if question.shape == () == scope.question(node).shape:
            return question, node
    raise ModelError(
        "`explain` takes the probability of one event", node.span, "as in `explain(P(Rain = yes | Wet = yes))`"
    )


def _nodes(exprs: Iterable[Expr]) -> list[str]:
    return list(
        dict.fromkeys(own.element_name(at) for own, at in elements_read(exprs) if isinstance(own, RandomVariable))
    )


def _findings(whole: Conditions) -> Iterator[_Finding]:
    for element, value in whole.findings.items():
        others = {other: state for other, state in whole.findings.items() if other != element}
        yield _Finding(finding_text(element, value), [name_of(element)], whole._replace(findings=others))
    for at, event in enumerate(whole.events):
        events = whole.events[:at] + whole.events[at + 1 :]
        yield _Finding(event.text, _nodes([event.test]), whole._replace(events=events))
    for at, (element, weights) in enumerate(whole.soft):
        text, soft = f"soft({name_of(element)}, {list(weights)})", whole.soft[:at] + whole.soft[at + 1 :]
        yield _Finding(text, [name_of(element)], whole._replace(soft=soft))


def _explain(scope: QueryScope, node: ast.Call) -> Question:
    question, asked = _unconditional(scope, arguments(node, ("x",), 1, conditions=True)["x"])
    event = ", ".join(argument.span.text for argument in asked.arguments)

    def run(context: Context) -> Result:
        situation = context.planner.settled(context.whole())._replace(complete=True)
        whole = situation.conditions
        context.settings.budget.require(20 * len(whole.findings) ** 2, "an explanation of so many findings")

        def given(conditions: Conditions) -> Result:
            return question.run(context._replace(situation=situation._replace(conditions=conditions), trace=None))

        answer, before = question.run(context), given(Conditions(interventions=whole.interventions))
        withdrawn = [(finding, given(finding.others)) for finding in _findings(whole)]
        withdrawn.sort(key=lambda pair: -round(abs(answer.value - pair[1].value), 12))
        records, errors = [], []
        for finding, without in withdrawn:
            change = answer.value - without.value
            change = change if abs(change) > _NEGLIGIBLE * answer.value else 0.0
            records.append({"finding": finding.text, "without": without.value, "change": change})
            errors.append({"without": without.mcse or 0.0, "change": (without.mcse or 0.0) + (answer.mcse or 0.0)})
        story = _Story(scope.model, _nodes(target.expr for target in question.targets))
        sentences = [f"The probability of {event} is {answer.value:.4g}; with no findings it is {before.value:.4g}."]
        for (finding, without), record, error in zip(withdrawn[:_MOST_TOLD], records, errors, strict=False):
            change = record["change"] if abs(record["change"]) > 2 * error["change"] else 0.0
            sentences.append(story.sentence(finding, change, without.value - before.value))
        sentences += ["The data of a likelihood are not findings, and are never withdrawn."] * bool(
            scope.model.observations
        )
        results = [answer, before, *(without for _, without in withdrawn)]
        sampled = any(result.mcse is not None for result in results)
        return resting_on(Result(records, "graph", "records", errors if sampled else None, detail=sentences), results)

    return scope.finish(Question(run, None, question.targets), (), (*asked.given, *node.given))


class _Story(NamedTuple):
    model: Model
    targets: Sequence[str]

    def sentence(self, finding: _Finding, change: float, others_effect: float) -> str:
        """A finding explains away when it works through a common effect, against the rest of the evidence."""
        paths = list(itertools.islice(self._paths(finding), _MOST_PATHS))
        if not change:
            return f"{finding.text} makes no difference{'' if paths else ': every path from it is blocked'}."
        effect = f"{finding.text} {'raises' if change > 0 else 'lowers'} it by {abs(change):.4g}"
        routes = [" ".join(path) for path in paths if len(path) > 1]
        colliders = {path[at] for path in paths for at in range(2, len(path) - 1) if path[at - 1 : at + 2 : 2] == _MEET}
        away = f": it explains away {listing(sorted(colliders))}" if colliders and change * others_effect < 0 else ""
        return f"{effect}, along {listing(routes)}{away}." if routes else f"{effect}."

    def _paths(self, finding: _Finding) -> Iterator[list[str]]:
        """The shortest open path that starts with each of the finding's arcs."""
        graph, others = self.model.structure, finding.others
        set_by_hand = list(map(name_of, others.interventions))
        fixed = {*map(name_of, others.findings), *(graph.parents.keys() - self.model.by_name.keys())}  # and the data
        hinted = [*_nodes(event.test for event in others.events), *(name_of(element) for element, _ in others.soft)]
        sources = [name for name in finding.nodes if name in graph.parents]
        closed = {(other, name) for name in set_by_hand for other in (*graph.parents[name], *graph.children[name])}
        while path := open_path(graph, sources, self.targets, fixed, graph.parents.keys() & hinted, closed):
            yield path
            if len(path) == 1:
                return
            closed.add((path[0], path[2]))


QUERIES = {"explain": _explain}
