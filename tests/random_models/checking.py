"""Answer a random model by each method and in other words, and compare every number with the oracle's."""

import itertools
import json
import math
import re
import signal
import time
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from random_models import chains, networks, parametric
from random_models.cases import AtLeast, Near, Unsure

import bayesrun
from bayesrun.errors import HeavyTailError, WithheldError
from bayesrun.posteriors.base import METHODS, MONTE_CARLO

# The kinds that are slow to answer are the rarer.
KINDS = [
    chains.tracking,
    *[networks.discrete] * 13,
    *[parametric.conjugate] * 9,
    *[networks.hybrid] * 8,
    *[chains.hidden_markov] * 7,
    *[chains.state_space] * 4,
    *[parametric.nonconjugate, parametric.forward] * 3,
    *[parametric.hierarchical] * 2,
]
_PATIENCE, _MOST_ERRORS = 20, 5


class Fault(NamedTuple):
    kind: str
    seed: int
    method: str
    query: str
    detail: str


class Hang(BaseException):
    pass


@contextmanager
def _patience():
    def give_up(*_):
        raise Hang

    before = signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, _PATIENCE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def kind_of(seed):
    return KINDS[seed % len(KINDS)]


def case_of(seed):
    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        while True:
            try:
                if (case := kind_of(seed)(rng)).queries:
                    return case
            except (Unsure, OverflowError):
                pass


def _numbers(truth, value, error, names):
    """Each true number, with the answer's value and standard error for it."""
    if not isinstance(truth, dict):
        yield truth, value, error
        return
    for key, part in truth.items():
        key = re.sub(r"\$(\w+)", lambda found: names[found[1]], key) if isinstance(key, str) else key
        yield from _numbers(part, value[key], error.get(key) if isinstance(error, dict) else None, names)


class Checker:
    """Every model meets each method that may serve it, but only one in `chains_every` meets Markov chains."""

    def __init__(self, chains_every=1):
        self.chains_every, self.faults, self.scores = chains_every, [], []
        self.models, self.answers, self.unanswered, self.seconds = Counter(), Counter(), Counter(), Counter()

    def check(self, seed):
        """The faults of one model."""
        started, kind, known = time.process_time(), kind_of(seed).__name__, len(self.faults)
        case = case_of(seed)
        self.seconds[kind, "oracle"] += time.process_time() - started
        self.models[kind] += 1
        quick = "enumeration" in case.methods or (seed // len(KINDS) + seed) % self.chains_every == 0
        methods = [method for method in case.methods if quick or method not in ("nuts", "gibbs")]
        for rng, labels in ((None, ["default", *methods]), (np.random.default_rng(seed), ["reworded"])):
            text, queries, names = case.written(rng)
            with self._noting(seed, "loading", ""):
                model, chosen = bayesrun.loads(text), {}
                asked = list(zip(queries, (query.truth for query in case.queries), strict=True))
                for label, (query, truth) in itertools.product(labels, asked[:: 2 if rng else 1]):
                    if chosen.get(query) != label:
                        started = time.process_time()
                        with self._noting(seed, label, query, truth):
                            chosen.setdefault(query, self._ask(model, seed, label, query, truth, names))
                        self.seconds[kind, label] += time.process_time() - started
        if kind_of(seed).__module__ == chains.__name__ or seed % 7 == 0:
            self._rebind(seed, case)
        return self.faults[known:]

    def _rebind(self, seed, case):
        """A model that has answered about other data must forget them."""
        text, (query, *_), names = case.written()
        if found := re.search(r"^data y = (.*)", text, re.MULTILINE):
            y, started = np.array(json.loads(found[1].replace("NA", "NaN")), float), time.process_time()
            other, seen = y.copy(), ~np.isnan(y) | (seed % 3 == 0)
            other[seen] = np.roll(y[seen], 1)
            with self._noting(seed, "rebound", query, case.queries[0].truth):
                try:
                    (model := bayesrun.loads(text, {"y": other})).query(query, threads=1)
                except bayesrun.BayesError:
                    return
                self._ask(model.with_data(y=y), seed, "rebound", query, case.queries[0].truth, names)
            self.seconds[kind_of(seed).__name__, "rebound"] += time.process_time() - started

    def _ask(self, model, seed, label, query, truth, names):
        options = {"method": label, "max_time": 3} if label in METHODS else {}
        options |= {"draws": 1000 if label == "gibbs" else 4000} if label in MONTE_CARLO and label != "nuts" else {}
        answer = model.query(query, seed=seed, threads=1, **options)
        self.answers[kind_of(seed).__name__, answer.method if label == "default" else label, label == "default"] += 1
        for wanted, value, error in _numbers(truth, answer.value, answer.mcse, names):
            if value is None and label in METHODS and answer.notes and not answer.exact:
                self.unanswered[label, "withheld"] += 1
            elif fault := self._judge(answer.exact, wanted, value, error):
                detail = f"{answer.method} gave {value} ± {error}, not {wanted and wanted.value}"
                self.faults.append(Fault(fault, seed, label, query, detail))
                break
        return answer.method if label == "default" else None

    @contextmanager
    def _noting(self, seed, label, query, truth=None):
        """A method that was asked for may decline or withhold. The default may only withhold a doubtful moment."""
        try:
            with _patience(), warnings.catch_warnings(action="error"):
                yield
        except bayesrun.BayesError as error:
            withheld = isinstance(error, WithheldError)
            declined = re.search("cannot answer|no estimate|time limit", error.message)
            if (label in METHODS and (withheld or declined)) or (
                isinstance(error, HeavyTailError) and isinstance(truth, AtLeast)
            ):
                self.unanswered[label, "withheld" if withheld else "declined"] += 1
            else:
                self.faults.append(Fault("withheld" if withheld else "refused", seed, label, query, error.message))
        except Hang:
            self.faults.append(Fault("hang", seed, label, query, f"over {_PATIENCE} s"))
        except Exception:
            self.faults.append(Fault("traceback", seed, label, query, traceback.format_exc(-1)))

    def _judge(self, exact, truth, value, error):
        if isinstance(truth, AtLeast):
            return None if value in (None, "inf") or float(value) >= truth.value else "finite moment"
        if not isinstance(truth, Near) or value is None:
            # Draws say nothing about a condition that none of them met.
            return None if truth is value or (value is None and not exact and truth.probability) else "misplaced NA"
        gap, slack = abs(float(value) - truth.value), 1e-6 * max(abs(truth.value), truth.scale)
        if exact or gap <= slack:
            return None if gap <= slack else "wrong exact answer"
        error = math.inf if error is None else float(error)
        if 0 < error < math.inf and not (truth.probability and min(truth.value, 1 - truth.value) < 0.01):
            self.scores.append(gap / error)
        # A few draws more or less of a rare event are many of its estimated errors.
        return None if gap <= _MOST_ERRORS * error + 1e-3 * truth.probability else "outside its error"
