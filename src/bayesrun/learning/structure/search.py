"""Find the graph: exactly where that is affordable, and by structural EM where the cases have gaps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesrun.learning.cases import Cases, Family, Setting, keep_going
from bayesrun.learning.structure.optimum import optimum
from bayesrun.learning.structure.scores import Rules, Score, Scores, parents_of
from bayesrun.learning.structure.tabu import tabu_search
from bayesrun.learning.tables import estimates
from bayesrun.learning.tables.estimates import Prior
from bayesrun.native.kernels import Floats

_RESTARTS, _HIDDEN_STARTS = 30, 10
_SECONDS_FOR_OPTIMUM, _SECONDS_EACH_ROUND = 15.0, 0.2  # as judged from the size of the problem, never by the clock
_MOST_ROUNDS = 20
_COMPLETED_CASES, _MOST_COPIES = 40_000, 20
_WEAK = 4  # an arc whose gain is within so many times its penalty may owe it to the filled gaps
_MOST_TRIALS = 30


class Found(NamedTuple):
    """Arcs by child and parent, how they were found, and any statistics of their families that EM has reached."""

    arcs: np.ndarray
    how: str
    statistics: Sequence[Floats] = ()


class Search(NamedTuple):
    """`learned` lists the nodes whose families are to be found."""

    setting: Setting
    learned: Sequence[int]
    rules: Rules
    score: Score
    restarts: int | None
    seed: int

    def families(self, arcs: np.ndarray) -> list[Family]:
        return [self.setting.cases.family(child, parents_of(arcs[child])) for child in self.learned]

    def run(self) -> Found:
        cases, rules = self.setting.cases, self.rules
        searched = (rules.optional | rules.required).any(axis=0) | rules.optional.any(axis=1)
        if cases.incomplete()[searched].any():
            return _StructuralEm(self).run()
        return self.among(cases._replace(states=np.maximum(cases.states, 0)), rules.required, _SECONDS_FOR_OPTIMUM)[0]

    def among(self, complete: Cases, start: np.ndarray, seconds: float) -> tuple[Found, Scores]:
        scores, budget = Scores(complete, self.score, self.rules), self.setting.budget
        if (arcs := optimum(scores, seconds, budget)) is not None:
            return Found(arcs, f"no graph has a better {self.score.name}"), scores
        restarts = max(_RESTARTS, complete.nodes // 2) if self.restarts is None else self.restarts
        arcs = tabu_search(scores, start, restarts, np.random.default_rng(self.seed), budget)
        return Found(arcs, f"the best {self.score.name} that tabu search found, with {restarts} restarts"), scores


class _Candidate(NamedTuple):
    """`merit` is the penalised likelihood of what was observed. `completed` has the gaps drawn under this graph."""

    arcs: np.ndarray
    merit: float
    statistics: list[Floats]
    completed: Cases


class _StructuralEm:
    """Search in cases whose gaps are drawn under the latest network, and fit the result by EM (Friedman, 1997).

    Drawn cells echo the arcs that they were drawn under, so graphs are compared by the observed cells alone, and in
    the end the weakest arcs are tried without.
    """

    def __init__(self, search: Search) -> None:
        self.search, self.cases = search, search.setting.cases
        self.rng, self.penalty = np.random.default_rng(search.seed), search.score.penalty(self.cases)
        weights, gaps = self.cases.weights, self.cases.gaps()
        each = min(_COMPLETED_CASES / weights.sum(), _MOST_COPIES)
        self.copies = np.where(gaps.any(axis=0), np.ceil(weights * each), 1).astype(np.int64)
        self.hidden = self.cases.hidden()

    def run(self) -> Found:
        search, seen = self.search, set[bytes]()
        best = latest = self._fitted(self._first_graph(), None)
        while latest.arcs.tobytes() not in seen and len(seen) < _MOST_ROUNDS:
            seen.add(latest.arcs.tobytes())
            keep_going(search.setting.budget, "Rounds of structural EM", len(seen))
            found, _ = search.among(latest.completed, latest.arcs, _SECONDS_EACH_ROUND)
            latest = self._fitted(found.arcs, latest.completed)
            if latest.merit <= best.merit + self.penalty / 10:
                latest = self._pruned(best)
            best = latest
        name = "AIC" if search.score.name == "AIC" else "BIC"
        return Found(best.arcs, f"the best {name} that structural EM found", best.statistics)

    def _first_graph(self) -> np.ndarray:
        """A hidden node that explains nothing would never come to, so it begins as a parent of all that it may."""
        rules = self.search.rules
        arcs = rules.required.copy()
        for node in np.flatnonzero(self.hidden & ~arcs.any(axis=0)):
            arcs[:, node] = rules.optional[:, node] & ~self.hidden & (arcs.sum(axis=1) < rules.most_parents)
            above = np.flatnonzero(arcs[node]).tolist()
            for ancestor in above:
                arcs[ancestor, node] = False
                above += [other for other in parents_of(arcs[ancestor]) if other not in above]
        return arcs

    def _parameters(self, family: Family) -> int:
        cases = self.cases
        own = family.regressors.shape[1] + 2 if cases.is_gaussian(family) else int(cases.sizes[family.children[0]]) - 1
        return own * math.prod(cases.shape(family.keys[0]))

    def _fitted(self, arcs: np.ndarray, completed: Cases | None) -> _Candidate:
        from bayesrun.learning.tables.em import ROUGH, Em
        from bayesrun.learning.tables.expectation import Expectation

        families = self.search.families(arcs)
        em = Em(Expectation(self.search.setting, families), Prior(1, spread=True), self.search.setting.budget)
        point = em.start(em.smoothed([estimates.statistics(completed or self.cases, family) for family in families]))
        if completed is None and self.hidden[arcs.any(axis=0)].any():
            point = em.best(em.random(self.rng) for _ in range(_HIDDEN_STARTS))
        point, _ = em.climb(point, ROUGH * 10)
        merit = point.log_likelihood - self.penalty * sum(map(self._parameters, families))
        completed = em.expectation.completed(point.tables, self.copies, self.rng)[0].grouped()
        return _Candidate(arcs, merit, em.estimator.split(point.statistics), completed)

    def _pruned(self, best: _Candidate) -> _Candidate:
        scores, weak = Scores(best.completed, self.search.score, self.search.rules), []
        for child, parent in np.argwhere(best.arcs & scores.rules.optional).tolist():
            parents = parents_of(best.arcs[child])
            whole, less = (self.cases.family(child, own) for own in (parents, sorted({*parents} - {parent})))
            saved = self._parameters(whole) - self._parameters(less)
            weak.append((-scores.around(child, parents)[1][parent] / (self.penalty * saved), child, parent))
        for strength, child, parent in sorted(weak)[:_MOST_TRIALS]:
            if strength < _WEAK:
                arcs = best.arcs.copy()
                arcs[child, parent] = False
                best = max(best, self._fitted(arcs, best.completed), key=lambda candidate: candidate.merit)
        return best
