"""Every exact method against a brute-force sum, with the kernels interpreted and compiled."""

import itertools
import math
import pickle
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from factor_graphs import log_joint, log_marginal, random_factor, random_problem
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import binom

from bayesrun.backends.factor_graph import scoring
from bayesrun.backends.factor_graph.elimination.cost import TooCostly
from bayesrun.backends.factor_graph.exact import Exact
from bayesrun.backends.factor_graph.graph import Factor, FactorGraph
from bayesrun.errors import InferenceError
from bayesrun.limits import Budget
from bayesrun.native.tiering import tiering

seeds = st.integers(0, 2**32)


@pytest.fixture(scope="class", params=[False, True], ids=["interpreted", "compiled"])
def either_tier(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiering, "prefers_machine_code", lambda *_: request.param)
        yield


def assert_posterior(log_z, table, logs, targets):
    """Small entries must be right too, so the comparison is relative."""
    assert log_z == pytest.approx(logsumexp(logs), abs=1e-9)
    with np.errstate(invalid="ignore"):
        expected = np.exp(log_marginal(logs, targets) - logsumexp(logs))
    assert table.shape == expected.shape
    np.testing.assert_allclose(table, expected, rtol=1e-9, atol=1e-300)


def check_marginals(graph, extra, evidence, targets):
    (log_z, flat), logs = Exact(graph).marginals(targets, evidence, extra=extra), log_joint(graph, extra, evidence)
    assert log_z == pytest.approx(logsumexp(logs), abs=1e-9)
    for target in range(len(graph.sizes)) if targets is None else targets:
        table, flat = np.split(flat, [graph.sizes[target]])
        assert_posterior(log_z, table, logs, [target])
    assert not len(flat)


def check_most_probable(graph, extra, evidence, targets):
    states, log_weight = Exact(graph).most_probable(targets, evidence, extra=extra)
    logs = log_joint(graph, extra, evidence)
    logs = logs if targets is None else log_marginal(logs, targets)
    assert log_weight == pytest.approx(logs.max(), abs=1e-9)
    assert logs[tuple(states)] == pytest.approx(log_weight, abs=1e-9) if logs.max() > -np.inf else states == []


@pytest.mark.usefixtures("either_tier")
class TestAgainstBruteForce:
    @pytest.mark.parametrize("method", ["elimination", "junction_tree", "enumeration"])
    @given(seed=seeds)
    def test_joint(self, method, seed):
        graph, extra, evidence, targets = random_problem(seed)
        log_z, table = Exact(graph).joint(targets, evidence, method, extra=extra)
        assert_posterior(log_z, table, log_joint(graph, extra, evidence), targets)

    @given(seeds, st.booleans())
    def test_marginals(self, seed, everything):
        graph, extra, evidence, targets = random_problem(seed)
        check_marginals(graph, extra, evidence, None if everything else targets)

    @given(seeds, st.booleans())
    def test_most_probable(self, seed, everything):
        graph, extra, evidence, targets = random_problem(seed)
        check_most_probable(graph, extra, evidence, None if everything else targets)

    @pytest.mark.parametrize("seed", range(6))
    def test_tables_large_enough_for_vectors_and_transposing(self, seed):
        rng = np.random.default_rng(seed)
        sizes = rng.permutation([2, 3, 3, 4, 5, 7, 9]).tolist()
        scopes = [tuple(rng.permutation(7)[: rng.integers(2, 6)].tolist()) for _ in range(6)]
        graph = FactorGraph(sizes, [random_factor(rng, sizes, scope) for scope in scopes])
        check_marginals(graph, [], {}, None)
        check_most_probable(graph, [], {}, None if seed % 2 else (5, 0, 3))

    @given(seeds)
    def test_draws_follow_the_posterior(self, seed):
        graph, extra, evidence, targets = random_problem(seed, most_variables=5, most_states=3)
        logs, n = log_joint(graph, extra, evidence), 600
        if logs.max() == -np.inf:
            with pytest.raises(InferenceError):
                Exact(graph).sample(n, np.random.default_rng(seed), targets, evidence, extra=extra)
            return
        draws = Exact(graph).sample(n, np.random.default_rng(seed), targets, evidence, extra=extra)
        expected = np.minimum(np.exp(log_marginal(logs, targets) - logsumexp(logs)), 1)
        assert draws.shape == (n, len(targets))
        for states in np.ndindex(expected.shape):
            low, high = binom.interval(1 - 1e-8, n, expected[states])
            assert low <= (draws == states).all(axis=1).sum() <= high

    @pytest.mark.parametrize("seconds_alone", [1e-12, 1e3], ids=["one by one", "side by side"])
    @given(seed=seeds, separately=st.booleans())
    def test_rows_with_gaps(self, seconds_alone, seed, separately):
        graph, extra, evidence, targets = random_problem(seed, most_variables=5)
        rng = np.random.default_rng(seed)
        columns = rng.permutation(len(graph.sizes))[: rng.integers(5)].tolist()
        rows = rng.integers(-1, [graph.sizes[c] for c in columns], (rng.choice([1, 7, 37]), len(columns)), np.int32)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(scoring, "_SECONDS_PER_CALL", 0)
            patch.setattr(scoring.Scoring, "_trial", lambda *_: (seconds_alone, scoring.Cost(0, 0, 0)))
            log_z, tables = Exact(graph).score(targets, columns, rows, evidence, separately=separately, extra=extra)
        base, offsets = log_joint(graph, extra, evidence), np.cumsum([0, *(graph.sizes[t] for t in targets)])
        for at in {0, len(rows) // 2, len(rows) - 1}:
            findings = {column: cell for column, cell in zip(columns, rows[at], strict=True) if cell >= 0}
            logs = base + log_joint(FactorGraph(graph.sizes, []), [], findings)
            for target, start, end in zip(targets, offsets, offsets[1:], strict=False) if separately else ():
                assert_posterior(log_z[at], tables[at, start:end], logs, [target])
            if not separately:
                assert_posterior(log_z[at], tables[at], logs, targets)

    @pytest.mark.parametrize("first", [True, False])
    def test_opposed_findings_lose_neither_class(self, first):
        word = np.array([[0.1, 0.9], [0.9, 0.1]])
        factors = [Factor((0,), np.full(2, 0.5), True), *(Factor((0, i), word, True) for i in range(1, 802))]
        evidence = {i: int((i <= 400) == first) for i in range(1, 802)}
        log_z, table = Exact(FactorGraph([2] * 802, factors)).joint([0], evidence)
        assert table[0] == pytest.approx(0.1 if first else 0.9)
        assert log_z == pytest.approx(400 * math.log(0.09) + math.log(0.5))


def test_conflicts_are_smallest():
    checked = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        sizes = [2] * 7
        scopes = [tuple(rng.permutation(7)[:3].tolist()) for _ in range(6)]
        graph = FactorGraph(sizes, [random_factor(rng, sizes, scope, zeros=0.3) for scope in scopes[1:]])
        evidence, extra = dict(enumerate(rng.integers(2, size=7).tolist())), [random_factor(rng, sizes, scopes[0])]

        def impossible(conditions, graph=graph, evidence=evidence, extra=extra):
            findings = {variable: evidence[variable] for variable in conditions if variable < 7}
            return log_joint(graph, extra if 7 in conditions else [], findings).max() == -np.inf

        if impossible(range(8)):
            variables, places = Exact(graph).conflict(evidence, extra)
            found, checked = variables + [7] * len(places), checked + 1
            assert impossible(found)
            assert not found or not any(map(impossible, itertools.combinations(range(8), len(found) - 1)))
    assert checked > 50


STICKY = np.array([[0.9, 0.1], [0.1, 0.9]])


def chain(length):
    links = [Factor((i, i + 1), STICKY, True) for i in range(length - 1)]
    return FactorGraph([2] * length, [Factor((0,), np.full(2, 0.5), True), *links])


def grid(side):
    cells = np.arange(side * side).reshape(side, side)
    pairs = [*zip(cells[1:].flat, cells[:-1].flat, strict=True), *zip(cells.T[1:].flat, cells.T[:-1].flat, strict=True)]
    return FactorGraph([2] * side * side, [Factor((int(a), int(b)), STICKY) for a, b in pairs])


def test_a_long_chain():
    length = 100_001
    log_z, flat = Exact(chain(length)).marginals(None, {i: i // 2 % 2 for i in range(0, length, 2)})
    assert log_z == pytest.approx(math.log(0.5) + 50_000 * math.log(0.18), rel=1e-10)
    np.testing.assert_allclose(flat.reshape(-1, 2)[1::2], 0.5)


def test_a_star_with_many_hidden_arms():
    arms = 20_000
    factors = [Factor((0,), np.array([0.3, 0.7]), True), *(Factor((0, i), STICKY, True) for i in range(1, arms + 1))]
    _, flat = Exact(FactorGraph([2] * (arms + 1), factors)).marginals(None, {})
    np.testing.assert_allclose(flat[2::2], 0.34)


def test_a_state_far_below_the_smallest_float_can_still_win():
    factors = [Factor((0,), np.array([0.0, -2000.0]), logarithmic=True), Factor((0, 1), np.eye(2), True)]
    extra = [Factor((1,), np.array([-2001.0, 0.0]), logarithmic=True)]
    log_z, table = Exact(FactorGraph([2, 2], factors)).joint([1], {}, extra=extra)
    assert (log_z, table[1]) == pytest.approx((-2000 + math.log1p(1 / math.e), 1 / (1 + 1 / math.e)))


def test_a_grid_is_swept_at_its_own_width():
    assert max(map(len, Exact(grid(22)).plan([], {}).cliques)) <= 24


def symptoms(causes):
    """Every pair of causes has a symptom, so one junction tree has a clique of all the causes."""
    rng, pairs = np.random.default_rng(0), list(itertools.combinations(range(causes), 2))
    sizes, scopes = [2] * (causes + len(pairs)), [(*pair, causes + at) for at, pair in enumerate(pairs)]
    priors = [random_factor(rng, sizes, (cause,), True, 0) for cause in range(causes)]
    return FactorGraph(sizes, priors + [random_factor(rng, sizes, scope, True, 0) for scope in scopes])


def test_barren_variables_do_not_make_all_marginals_too_wide():
    exact, evidence = Exact(symptoms(45)), {45: 1, 400: 0}
    total, flat = exact.marginals(None, evidence)
    for target in range(0, len(flat) // 2, 15):
        log_z, table = exact.joint([target], evidence)
        assert (total, *flat[2 * target : 2 * target + 2]) == pytest.approx((log_z, *table))
    assert not exact.plan(None, evidence, "marginals").cost.objection(Budget())


def test_barren_variables_do_not_make_draws_too_wide():
    exact, evidence = Exact(symptoms(45)), {45: 1, 400: 0}
    draws = exact.sample(4000, np.random.default_rng(0), None, evidence)
    np.testing.assert_allclose(draws.mean(axis=0), exact.marginals(None, evidence)[1][1::2], atol=0.04)


def test_a_small_job_loads_no_compiler():
    script = """
import sys, numpy
from bayesrun.backends.factor_graph.exact import Exact, Factor, FactorGraph
print(Exact(FactorGraph([2], [Factor((0,), numpy.array([1.0, 3.0]))])).marginals(None, {})[1])
print({"numba", "llvmlite"} & set(sys.modules))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["[0.25", "0.75]", "set()"]


def test_a_plan_lists_its_order_and_cliques():
    plan = Exact(chain(6)).plan([3], {0: 1})
    assert (plan.order, plan.cliques) == ((1, 2), ((1, 2), (2, 3)))
    assert plan.cost.largest_table == 4


@pytest.mark.parametrize(
    ("side", "budget", "method", "message"),
    [
        (40, Budget(), "elimination", "more than"),
        (12, Budget(memory=10_000), "elimination", "memory"),
        (3, Budget(deadline=time.monotonic() - 1), "elimination", "time limit"),
        (6, Budget(), "enumeration", "would"),
    ],
)
def test_costly_work_is_refused(side, budget, method, message):
    with pytest.raises(TooCostly, match=message) as caught:
        Exact(grid(side)).joint([0], {}, method, budget=budget)
    assert pickle.loads(pickle.dumps(caught.value)).cost == caught.value.cost


@pytest.mark.parametrize(
    ("targets", "evidence"), [([0, 0], {}), ([-1], {}), ([0], {3: 0}), ([0], {1: 2}), ([0], {1: -1})]
)
def test_numbers_outside_the_graph_never_reach_the_tables(targets, evidence):
    with pytest.raises(ValueError, match="those of the graph"):
        Exact(chain(3)).joint(targets, evidence)


@pytest.mark.parametrize("entry", [-0.5, math.inf, math.nan])
def test_an_entry_that_is_no_weight_is_refused(entry):
    with pytest.raises(InferenceError, match="negative, infinite or not a number"):
        Exact(chain(2)).joint([0], {}, extra=[Factor((1,), np.array([1, entry]))])


@pytest.mark.parametrize("factor", [Factor((1, 1), STICKY), Factor((0, 9), STICKY), Factor((0,), STICKY)])
def test_a_malformed_factor_never_reaches_the_kernels(factor):
    with pytest.raises(ValueError, match="scope"):
        Exact(chain(2)).joint([0], {}, extra=[factor])


def test_a_graph_of_nothing():
    exact = Exact(FactorGraph([], []))
    assert exact.joint([], {}) == exact.joint([], {}, "enumeration") == (0, 1)
    assert exact.most_probable(None, {}) == ([], 0)
    assert exact.sample(3, np.random.default_rng(0), None, {}).shape == (3, 0)


def test_rows_do_not_depend_on_the_thread_count():
    exact, rows = Exact(grid(6)), np.random.default_rng(0).integers(-1, 2, (5000, 12), np.int32)
    one, many = (exact.score([20], range(12), rows, {}, budget=Budget(threads=threads)) for threads in (1, 3))
    assert np.array_equal(one[0], many[0])
    assert np.array_equal(one[1], many[1])


def test_one_engine_serves_many_threads_and_survives_pickling():
    exact, answers = pickle.loads(pickle.dumps(Exact(chain(30)))), {}

    def ask(distance):
        answers[distance] = [exact.joint([distance], {0: 0})[1][0] for _ in range(50)]

    threads = [threading.Thread(target=ask, args=[distance]) for distance in range(1, 6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert answers == {d: pytest.approx([0.5 + 0.5 * 0.8**d] * 50) for d in range(1, 6)}
