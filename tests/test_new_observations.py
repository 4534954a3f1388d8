"""A model that is given new observations answers, and refuses, just as one loaded with them does."""

# ruff: noqa: B023
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import bayesrun
from bayesrun import evaluator, rebound
from bayesrun.errors import BayesError
from bayesrun.model import conditions, series
from bayesrun.planner import reduction, routes
from bayesrun.queries import quantities

STEPS = 7
CHAIN = """
data y
let T = length(y)
node Z[1] ~ Categorical([0.3, 0.7])
node Z[t in 2..T] ~ Categorical([[0.8, 0.2], [0, 1]][Z[t - 1], *])
let emit = [[0.5, 0.3, 0.2], [0, 0.4, 0.6]]
"""
SEEN = "node Y[t in 1..T] ~ Categorical(emit[Z[t], *])\n"
NAMED = "node Y[t in 1..T]: 1..3\ntable Y[t in 1..T] | Z[t] { *: Categorical(emit[Z[t], *]) }\n"
EMISSIONS = [
    "likelihood y ~ Normal(Z, sd = 1)",
    "likelihood y ~ Poisson(Z)",
    "likelihood y ~ Gamma(3, rate = Z)",
    "likelihood y[t in 1..T] ~ Categorical(emit[Z[t], *])",
    "likelihood y[t in 1..T] ~ Binomial(t + 2, Z[t] / 3)",
    "likelihood y[t in 2..T] ~ Poisson(Z[t] + 2 * Z[t - 1])",
    "likelihood y[1] ~ Normal(Z[1], sd = 2)\nlikelihood y[t in 2..T] ~ Poisson(Z[t])",
    "likelihood y[t in 1..3] ~ Poisson(Z[t])\nlikelihood y[t in 4..T] ~ Poisson(2)",
    SEEN + "observe Y = y",
    NAMED + "observe Y = y",
    NAMED + "observe Y = y, Z[3] = 2",
    # Here the values also feed something else.
    "likelihood y[t in 2..T] ~ Normal(Z[t] * y[t - 1], sd = 1)",
    "likelihood y ~ Normal(Z - mean(y), sd = 1)",
    "let centre = y[1]\nlikelihood y ~ Normal(Z + centre, sd = 1)",
    "likelihood log(y) ~ Normal(Z, sd = 1)",
    "likelihood y ~ Normal(Z, sd = 1)\npotential Z[2] * y[2]",
    SEEN + "observe Y = y\nlet first = Y[1]\nobserve first = 2",
    SEEN + "observe Y = y\ndata w = [0.3]\nlikelihood w ~ Normal(Y[2] * Z[2], sd = 1)",
]
QUERIES = [
    *("P(Z)", "map(Z)", "filter(Z)", "log_evidence()", "E(Z | Z[2] = 1)", "posterior()", "P(Z[2] == Z[5])"),
    *("E(Z[1] * y[2])", "E(predictive(y[2]))", "E(Y)", "E(Z | do(Z[3] = 1))"),
]


@pytest.fixture(autouse=True, scope="module")
def short_chains_count_as_long():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(routes, "_LONG_CHAIN", 2)
        for module in series, conditions, quantities, rebound:
            patch.setattr(module, "LONG", 2)
        yield


def flat(value):
    if isinstance(value, dict):
        return [part for key, entry in value.items() for part in (key, *flat(entry))]
    return [part for entry in value for part in flat(entry)] if isinstance(value, list) else [value]


def outcome(ask):
    try:
        answer = ask()
        return [answer.method, *flat(answer.value)]
    except BayesError as error:
        return [type(error).__name__, error.message]


@st.composite
def observations(draw):
    """Some that are mostly alike, with a gap in common, and each perhaps with a flaw of its own."""
    gap, found = draw(st.sampled_from([None, None, 3, STEPS - 1])), []
    for _ in range(4):
        y = np.array(draw(st.lists(st.integers(1, 3), min_size=STEPS, max_size=STEPS)), float)
        y[:] = y if draw(st.booleans()) else np.sort(y)
        if gap:
            y[gap] = np.nan
        flaw = draw(st.sampled_from([*[None] * 12, "longer", np.nan, np.inf, -1, 0, 2.5, 4, 60])) if found else None
        if flaw == "longer":
            y = np.append(y, 2)
        elif flaw is not None:
            y[draw(st.integers(0, STEPS - 1))] = flaw
        found.append(y)
    return found


@pytest.mark.parametrize("emissions", EMISSIONS)
@settings(max_examples=4, phases=[Phase.generate], deadline=None, derandomize=True)
@given(observations(), st.permutations(QUERIES))
def test_new_data_equal_a_fresh_load(emissions, ys, queries):
    try:
        model = bayesrun.loads(CHAIN + emissions, {"y": ys[0]})
    except BayesError:
        return
    for y in ys[1:]:
        for query in queries[:2]:
            fresh = outcome(lambda: bayesrun.loads(CHAIN + emissions, {"y": y}).query(query))
            assert outcome(lambda: model.with_data(y=y).query(query)) == pytest.approx(fresh)


@pytest.mark.parametrize("nodes", [SEEN, NAMED, SEEN + "data w = [0.3]\nlikelihood w ~ Normal(Y[2] * Z[2], sd = 1)"])
@settings(max_examples=8, phases=[Phase.generate], deadline=None, derandomize=True)
@given(observations(), st.sampled_from(["P(Z)", "map(Z)", "filter(Z)", "log_evidence()", "E(Y + Z)"]))
def test_new_findings_equal_those_on_a_fresh_load(nodes, ys, query):
    model = bayesrun.loads(CHAIN + nodes, {"y": ys[0]})
    for y in ys:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(series, "LONG", 100)  # so that the findings are read the slow way
            fresh = outcome(lambda: bayesrun.loads(CHAIN + nodes, {"y": ys[0]}).query(query, {"Y": y}))
        assert outcome(lambda: model.query(query, {"Y": y})) == pytest.approx(fresh)


@pytest.mark.parametrize("emissions", [EMISSIONS[at] for at in (0, 1, 2, 3, 5, 6, 8, 9, 10)])
@pytest.mark.parametrize("gap", [3, np.nan])
def test_new_data_need_no_new_plan(emissions, gap, monkeypatch):
    text, queries = CHAIN + emissions, ["P(Z)", "map(Z)", "filter(Z)", "log_evidence()", "P(Z == 2)"]
    old, new = [1, 2, 2, gap, 3, 2, 3], [2, 1, 3, gap, 2, 2, 2]
    fresh, model = bayesrun.loads(text, {"y": new}), bayesrun.loads(text, {"y": old}).with_data(y=old)
    expected = [outcome(lambda: (model.query(query), fresh.query(query))[1]) for query in queries]
    monkeypatch.setattr(evaluator, "build", None)
    monkeypatch.setattr(reduction, "Reduction", None)
    for query, own in zip(queries, expected, strict=True):
        assert outcome(lambda: model.with_data(y=new).query(query)) == pytest.approx(own)


def test_two_arrays_replaced_in_turn():
    text = CHAIN + "data x; data s\nlikelihood y ~ Normal(Z, sd = s)\nlikelihood x ~ Poisson(Z)\nquery E(Z)"
    data = {"y": np.ones(STEPS), "x": np.zeros(STEPS), "s": 1}
    model, rng = bayesrun.loads(text, data), np.random.default_rng(0)
    for name in "yxyxsyx":
        data[name] = 2 if name == "s" else rng.integers(4, size=STEPS)
        model, fresh = model.with_data(**{name: data[name]}), bayesrun.loads(text, data)
        for answer in model.query("E(Z)"), model.run()[0], pickle.loads(pickle.dumps(model)).query("E(Z)"):
            assert answer.value == pytest.approx(fresh.run()[0].value)


def test_answers_outlive_the_callers_array_and_later_calls():
    model, y = bayesrun.loads(CHAIN + EMISSIONS[0], {"y": np.ones(STEPS)}), np.arange(STEPS) / 3
    expected = bayesrun.loads(CHAIN + EMISSIONS[0], {"y": y}).query("map(Z)").value
    model.with_data(y=y + 1).query("map(Z)")
    answer = model.with_data(y=y).query("map(Z)")
    y[:] = 5
    model.with_data(y=y).query("map(Z)")
    assert flat(answer.value) == pytest.approx(flat(expected))


def test_threads_share_plans():
    model, ys = (
        bayesrun.loads(CHAIN + EMISSIONS[0], {"y": np.ones(STEPS)}),
        np.random.default_rng(0).random((12, STEPS)),
    )
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda y: model.with_data(y=y).query("E(Z)").value, ys))
    for y, own in zip(ys, found, strict=True):
        assert own == pytest.approx(bayesrun.loads(CHAIN + EMISSIONS[0], {"y": y}).query("E(Z)").value)


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("prior mu ~ Normal(0, sd = 3)\nlikelihood y ~ Normal(mu, sd = 1)", "posterior(mu)"),
        ("prior p ~ Beta(1, 1)\nlikelihood y ~ Binomial(9, p)", "mle()"),
        ("prior r ~ Jeffreys()\nlikelihood y ~ Poisson(r)", "loo()"),
        (
            "node x[1] ~ Normal(0, sd = 3)\nnode x[t in 2..4] ~ Normal(x[t - 1], sd = 1)\n"
            "likelihood y ~ Normal(x, sd = 1)",
            "E(x)",
        ),
    ],
)
def test_other_kinds_of_model(text, query):
    model = bayesrun.loads("data y = [1, 2, NA, 4]\n" + text)
    for y in [3, 1, None, 2], [5, 0, None, 7], [0, 0, None, 0], [1, 2, 3, 4]:
        fresh = outcome(lambda: bayesrun.loads("data y\n" + text, {"y": y}).query(query))
        assert outcome(lambda: model.with_data(y=y).query(query)) == pytest.approx(fresh)


GROWING = [
    *(CHAIN + emissions for emissions in EMISSIONS),
    CHAIN.replace("2..T]", "2..T + 3]") + EMISSIONS[3],
    CHAIN + "node W[t in 1..T] ~ Bernoulli(Z[t] / 3)\nlikelihood y ~ Normal(Z + W, sd = 1)",
    CHAIN + "node S ~ Bernoulli(0.4)\nlikelihood y ~ Poisson(if S then Z else 2)",
    CHAIN + "let level[t in 1..T] = sin(t)\nlikelihood y[t in 1..T] ~ Normal(Z[t] * level[t], sd = 1)",
    # Here a shorter model is not the start of a longer one.
    CHAIN + "likelihood y[t in 1..T] ~ Poisson(Z[t] + t / T)",
    CHAIN + "likelihood y[t in 1..T] ~ Poisson(Z[T + 1 - t])",
    CHAIN + "likelihood y ~ Poisson(Z + length(Z))",
    CHAIN + "likelihood y ~ Poisson(Z + sum(1 for t in 1..T))",
    CHAIN + "let level[t in 1..T] = t\nlikelihood y ~ Poisson(Z + mean(level))",
    CHAIN + "likelihood y[t in 1..T] ~ Poisson(Z[t] + sum(Z[t] for t in 1..6))",
    CHAIN + "likelihood y[t in 1..T - 1] ~ Poisson(Z[t + 1])",
    CHAIN + "likelihood y ~ Poisson(Z + Z[6])",
    CHAIN + "likelihood y ~ Poisson(Z)\nobserve Z[T] = 2",
    CHAIN + "likelihood y ~ Poisson(Z + ones(7))",
    CHAIN + "let x = ones(300)\nlikelihood y ~ Poisson(Z)\nlikelihood x[t in 1..T] ~ Poisson(Z[t])",
    CHAIN.replace("0.3, 0.7", "1 / T, 1 - 1 / T") + EMISSIONS[0],
]
ABOUT_STEPS = ["P(Z)", "map(Z)", "filter(Z)", "log_evidence()", "E(Z)", "P(Z = 2)", "SD(exp(Z))", "posterior(Z)"]


@pytest.mark.parametrize("text", GROWING, ids=range(len(GROWING)))
def test_other_lengths_and_gaps_equal_a_fresh_load(text):
    rng = np.random.default_rng(len(text))
    model = bayesrun.loads(text, {"y": np.full(STEPS, 2)})
    others = ["P(Z[6])", "E(Z | Z[2] = 1)", "E(sum(Z))", "P(Z[T])", "E(Z * length(y))", "mpe()", "E(Y)", "map(Z[2])"]
    for length, gaps in (5, 0), (STEPS, 0.3), (9, 0.3):
        y = np.where(rng.random(length) < gaps, np.nan, np.sort(rng.integers(1, 4, length)))
        for query in map(str, (*rng.choice(ABOUT_STEPS, 2, False), rng.choice(others))):
            fresh = outcome(lambda: bayesrun.loads(text, {"y": y}).query(query))
            assert outcome(lambda: model.with_data(y=y).query(query)) == pytest.approx(fresh), query


@pytest.mark.parametrize("text", [GROWING[at] for at in (0, 1, 2, 3, 4, 5, 8, 9, len(EMISSIONS))])
def test_other_lengths_and_gaps_need_no_new_plan(text, monkeypatch):
    model, y = bayesrun.loads(text, {"y": np.full(STEPS, 2)}), [1, 2, np.nan, 2, 3, np.nan, 3, 2, 2, np.nan]
    fresh, earlier = bayesrun.loads(text, {"y": y}), model.with_data(y=[2, 2, 3])
    expected = [outcome(lambda: (earlier.query(query), fresh.query(query))[1]) for query in ABOUT_STEPS]
    monkeypatch.setattr(evaluator, "build", None)
    monkeypatch.setattr(reduction, "Reduction", None)
    for query, own in zip(ABOUT_STEPS, expected, strict=True):
        assert outcome(lambda: model.with_data(y=y).query(query)) == pytest.approx(own), query


def test_the_explanation_of_another_length_includes_its_gaps(monkeypatch):
    text, ys = CHAIN + EMISSIONS[3], ([1, 2, 3, 3], [1, 1, 2, 3, 3], [1, np.nan, 3])
    model, fresh = bayesrun.loads(text, {"y": np.ones(STEPS)}), [bayesrun.loads(text, {"y": y}) for y in ys]
    for y, own in zip(ys, fresh, strict=True):
        with monkeypatch.context() as patch:
            if y is ys[1]:
                patch.setattr(evaluator, "build", None)
            found = outcome(lambda: model.with_data(y=y).query("mpe()"))
        assert found == pytest.approx(outcome(lambda: own.query("mpe()")))


@pytest.mark.parametrize("flaw", [np.inf, -1, 2.5, 4, 1])
def test_bad_values_of_another_length_are_refused_alike(flaw):
    y = [1, np.nan, 2, flaw]
    for text in CHAIN + EMISSIONS[3], (CHAIN + EMISSIONS[3]).replace("0.3, 0.7", "0, 1"):
        model = bayesrun.loads(text, {"y": np.full(STEPS, 2)})
        model.with_data(y=[2, 2]).query("P(Z)")
        fresh = outcome(lambda: bayesrun.loads(text, {"y": y}).query("P(Z)"))
        assert outcome(lambda: model.with_data(y=y).query("P(Z)")) == pytest.approx(fresh)


@pytest.mark.parametrize(
    "seen",
    [
        "likelihood y[t in 1..T, d in 1..2] ~ Normal(d * Z[t], sd = 1)",
        "likelihood y[t in 1..T, *] ~ MultivariateNormal([Z[t], 0], cov = [[1, 0.5], [0.5, 1]])",
    ],
)
def test_rows_of_another_length_with_a_count_of_their_own(seen, monkeypatch):
    text, rng = (
        CHAIN.replace("let T = length(y)", "data T") + seen + "\nquery E(Z); query map(Z)",
        np.random.default_rng(0),
    )
    model, y = bayesrun.loads(text, {"y": np.ones((STEPS, 2)), "T": STEPS}), rng.normal(size=(12, 2))
    model.with_data(y=y[:4], T=4).run()
    y[5] = np.nan
    fresh = bayesrun.loads(text, {"y": y, "T": 12}).run()
    with monkeypatch.context() as patch:
        patch.setattr(evaluator, "build", None)
        answers = model.with_data(y=y, T=12).run()
    for answer, own in zip(answers, fresh, strict=True):
        assert flat(pickle.loads(pickle.dumps(answer)).value) == pytest.approx(flat(own.value))
        assert answer.to_frame().shape == own.to_frame().shape


@pytest.mark.parametrize("start", ["Normal(0, sd = 10)", "Flat()"])
@pytest.mark.parametrize("query", ["E(x)", "posterior(x)", "filter(x)", "log_evidence()", "E(exp(x / 9))"])
def test_a_gaussian_chain_of_another_length_equals_a_fresh_load(start, query):
    text = f"data y\nnode x[1] ~ {start}\nnode x[t in 2..length(y)] ~ Normal(x[t - 1], sd = 0.3)\n"
    text, y = text + "likelihood y ~ Normal(x, sd = 1)", [0.3, np.nan, -1, 2]
    fresh, model = outcome(lambda: bayesrun.loads(text, {"y": y}).query(query)), bayesrun.loads(text, {"y": [1, 2, 3]})
    assert outcome(lambda: model.with_data(y=y).query(query)) == pytest.approx(fresh)
