"""The posterior of a numeric answer: the same question, asked of many draws of the learned tables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np

from bayesrun.algebra.build import take
from bayesrun.algebra.graph import Array, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import Replacement
from bayesrun.errors import InferenceError, ModelError, WithheldError
from bayesrun.model.expressions.values import Value
from bayesrun.model.laws import Law
from bayesrun.model.model import Model
from bayesrun.planner.planner import planner_for
from bayesrun.posteriors.base import EXACT
from bayesrun.posteriors.sampled.draws import Batch, Draws
from bayesrun.queries.question import Answered, Context, Uncertain, numbers_of

_DRAWS, _CHAINS, _MOST_DRAWS = 2000, 2, 64_000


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

    def answered(laws: list[Law]) -> list[Floats]:
        drawn = dict(zip(learned.laws, laws, strict=True))
        variant = model.with_laws([drawn.get(law, law) for law in model.laws])
        variant.learned = None
        own = inner._replace(planner=planner_for(variant))
        results = [answer.question.run(own) for answer in answers]
        if any(result.method not in EXACT for result in results):
            raise InferenceError("error bars need an answer that can be found exactly", hint="simplify the query")
        settings.budget.report("Drawing tables", sum(map(len, found)), None)
        if settings.budget.expired:
            raise WithheldError("the time ran out while drawing the learned tables", hint="raise --max-time")
        return [numbers_of(result.value).ravel() for result in results]

    def more() -> Batch | None:
        done = len(found[0]) * len(chains)
        if done >= (settings.draws or _MOST_DRAWS):
            return None
        for chain, rows in zip(chains, found, strict=True):
            rows.extend(map(answered, islice(chain, -(-(done or wanted) // len(chains)))))
        values: dict[Variable, Floats] = {
            answer: np.array([[row[at] for row in rows] for rows in found]) for at, answer in enumerate(answers)
        }
        return Batch(values)

    first = more()
    assert first is not None
    return Draws(first.values, method, settings, markov=learned.markov, extend=more)
