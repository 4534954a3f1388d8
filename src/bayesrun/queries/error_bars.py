"""The posterior of a numeric answer: the same question, asked of many draws of the learned tables."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np

from bayesrun.algebra.build import take
from bayesrun.algebra.graph import Array, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import Replacement
from bayesrun.errors import InferenceError, LimitError, ModelError, WithheldError
from bayesrun.model.expressions.values import Value
from bayesrun.model.laws import Law
from bayesrun.model.model import Model
from bayesrun.model.networks import Column, TableLaw
from bayesrun.model.variables import RandomVariable
from bayesrun.planner.planner import planner_for
from bayesrun.posteriors.base import EXACT
from bayesrun.posteriors.sampled.draws import Batch, Draws
from bayesrun.queries.question import Answered, Context, Uncertain, numbers_of

_DRAWS, _CHAINS, _MOST_DRAWS = 2000, 2, 64_000
_DRAWS_AT_ONCE, _ENTRIES_AT_ONCE = 250, 1 << 20


def _nothing_learned(text: str) -> ModelError:
    return ModelError(
        f"`{text}` is one exact number, with no spread, because no table of this model is learned",
        hint="error bars come from `learn tables`; or ask about a random variable",
    )


def uncertain(model: Model, value: Value) -> Value:
    """A value made of answers, as a random variable."""
    answers = sorted((source for source in value.expr.sources if isinstance(source, Answered)), key=repr)
    if model.learned is None:
        raise _nothing_learned(answers[0].name)
    twins = {answer: Uncertain(answer) for answer in answers}
    replace = Replacement({answer: partial(take, twin) for answer, twin in twins.items()})
    return value._replace(expr=replace(value.expr))


def over_tables(context: Context, targets: Sequence[Array]) -> Draws:
    sources = {source for target in targets for source in target.expr.sources}
    answers = [source for source in sources if isinstance(source, Uncertain)]
    model, settings = context.planner.model, context.settings
    if (learned := model.learned) is None:
        raise _nothing_learned(answers[0].name)
    if len(answers) < len(sources):
        raise ModelError("an answer's error bars cannot be asked for beside a variable", hint="use two queries")
    method, wanted = "gibbs" if learned.markov else "forward", settings.draws or _DRAWS
    if context.trace is not None:
        context.trace.chose(method, "error bars come from drawing the learned tables", f"{wanted:,} exact answers")
    chains = [
        learned.draws(np.random.default_rng([settings.seed, at])) for at in range(_CHAINS if learned.markov else 1)
    ]
    inner = context._replace(settings=settings._replace(draws=None), trace=None, sink=None)
    found: list[list[list[Floats]]] = [[] for _ in chains]
    entries = sum(np.asarray(law.table).size for law in learned.laws if isinstance(law, TableLaw))
    at_once = min(_ENTRIES_AT_ONCE // max(entries, 1) + 1, _DRAWS_AT_ONCE)

    def more() -> Batch | None:
        done = len(found[0]) * len(chains)
        if done >= (settings.draws or _MOST_DRAWS):
            return None
        for chain, rows in zip(chains, found, strict=True):
            fresh = islice(chain, -(-(done or wanted) // len(chains)))
            while draws := list(islice(fresh, at_once)):
                for row in _side_by_side(inner, answers, draws) or (_alone(inner, answers, laws) for laws in draws):
                    rows.append(row)
                    settings.budget.report("Drawing tables", sum(map(len, found)), None)
                    if settings.budget.expired:
                        raise WithheldError(
                            "the time ran out while drawing the learned tables", hint="raise --max-time"
                        )
        values: dict[Variable, Floats] = {
            answer: np.array([[row[at] for row in rows] for rows in found]) for at, answer in enumerate(answers)
        }
        return Batch(values)

    first = more()
    assert first is not None
    return Draws(first.values, method, settings, markov=learned.markov, extend=more)


def _variant(model: Model, laws: Sequence[Law]) -> Model:
    """The model with these laws in place of the learned ones."""
    assert model.learned is not None
    drawn = dict(zip(model.learned.laws, laws, strict=True))
    variant = model.with_laws([drawn.get(law, law) for law in model.laws])
    variant.learned = None
    return variant


def _alone(context: Context, answers: Sequence[Uncertain], laws: Sequence[Law]) -> list[Floats]:
    own = context._replace(planner=planner_for(_variant(context.planner.model, laws)))
    results = [answer.question.run(own) for answer in answers]
    if any(result.method not in EXACT for result in results) and not context.settings.budget.expired:
        raise InferenceError("error bars need an answer that can be found exactly", hint="simplify the query")
    return [numbers_of(result.value).ravel() for result in results]


def _side_by_side(context: Context, answers: Sequence[Uncertain], draws: Sequence[list[Law]]) -> list[list[Floats]]:
    """On a network, one more parent of the learned nodes says which draw they follow, and each row observes it."""
    model, which = context.planner.model, RandomVariable("draw", (), tuple(map(str, range(len(draws)))))
    tables = [[law for law in own if isinstance(law, TableLaw)] for own in zip(*draws, strict=True)]
    if model.diagram or context.settings.method or not all(tables):
        return []
    laws = []
    for each in tables:
        first, stacked = each[0], np.array([law.table for law in each])
        laws.append(
            TableLaw(first.child, [Column(which, 0 * first.child.positions), *first.given], stacked, first.span)
        )
    variant = _variant(model, laws)
    variant.variables, variant.free, variant.elements = (
        [*model.variables, which],
        [which],
        [*model.elements, (which, 0)],
    )
    own, columns = context._replace(planner=planner_for(variant)), []
    with suppress(LimitError):  # each draw by itself needs less room
        for answer in answers:
            if not (rows := answer.question.for_rows and answer.question.for_rows(own, [(which, 0)])):
                return []
            columns.append(rows.score(np.arange(len(draws), dtype=np.int32)[:, None]))
        return [list(row) for row in zip(*columns, strict=True)] if np.isfinite(np.hstack(columns)).all() else []
    return []
