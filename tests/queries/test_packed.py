"""Answers as arrays hold what their values hold."""

import pickle

import numpy as np
import pytest

import bayesrun
from bayesrun.queries import quantities
from bayesrun.queries.functions import assignments

CHAIN = """
data y
node Z[1] ~ Categorical([0.5, 0.3, 0.2])
node Z[t in 2..600] ~ Categorical([[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0.1, 0.2, 0.7]][Z[t - 1], *])
likelihood y ~ Normal(Z, sd = 0.7)
"""
STATISTICS = ("mean", "sd", "median")


def chain():
    return bayesrun.loads(CHAIN, {"y": 2 + np.sin(np.arange(600) / 5)})


@pytest.mark.parametrize("given", ["", " | Z[2] = 3, Z[600] = 1"])
def test_tables_and_paths_equal_those_made_an_element_at_a_time(given, monkeypatch):
    tables, path = (chain().query(f"{name}(Z{given})") for name in ("P", "map"))
    monkeypatch.setattr(quantities, "LONG", 1000)
    slow_tables, slow_path = (chain().query(f"{name}(Z{given})") for name in ("P", "map"))
    assert list(tables.value) == list(slow_tables.value)
    assert tables.value["Z[7]"] == pytest.approx(slow_tables.value["Z[7]"])
    assert tables.to_numpy() == pytest.approx(slow_tables.to_numpy())
    assert path.value == slow_path.value
    assert (path.to_numpy() + 1).tolist() == list(map(int, slow_path.value["assignment"].values()))


def test_summaries_equal_those_of_single_elements():
    model = chain()
    whole = model.query("posterior(Z * Z - 4 * Z)")
    for step in 1, 17, 30, 600:
        single = model.query(f"posterior(Z[{step}] * Z[{step}] - 4 * Z[{step}])")
        assert whole.to_numpy()[step - 1] == pytest.approx(single.to_numpy())
        assert single.to_numpy().tolist() == [*map(single.value.get, STATISTICS), *single.value["interval"]]
        assert whole.value[f"(Z * Z - 4 * Z)[{step}]"]["interval"] == single.value["interval"]


def test_a_long_path_is_a_condition():
    text = CHAIN + "query best = map(Z)\nquery E(Z | best)"
    best, held = bayesrun.loads(text, {"y": 2 + np.sin(np.arange(600) / 5)}).run()
    assert held.to_numpy() == pytest.approx(best.to_numpy() + 1)


@pytest.mark.parametrize("query", ["P(Z)", "map(Z)", "E(Z)", "posterior(Z[5..300])"])
def test_arrays_are_read_only_and_survive_pickling(query):
    answer = chain().query(query)
    with pytest.raises(ValueError, match="read-only"):
        answer.to_numpy()[0] = 0
    assert pickle.loads(pickle.dumps(answer)).value == answer.value


def test_small_answers():
    model = bayesrun.loads("node A, B: bool\ntable A { 0.25 }\ntable B | A { true: 1; false: 0.5 }")
    assert model.query("P(A = true)").to_numpy().shape == ()
    assert model.query("P(B | A)").to_numpy().tolist() == [[0.5, 0.5], [0, 1]]
    assert model.query("mpe() given B = false").to_numpy().tolist() == [0]
    with pytest.raises(TypeError, match="not one array"):
        model.query("edges()").to_numpy()


PAIR = """
node A[t in 1..150]: {low, high}; node B[t in 1..150] ~ Binomial(2, if A[t] == low then 0.2 else 0.7)
table A[1] { 0.4, 0.6 }
table A[t in 2..150] | A[t - 1] { low: 0.9, 0.1; high: 0.3, 0.7 }
observe B = [2, 2, NA, 0, 0, 1]
"""


@pytest.mark.parametrize("query", ["mpe()", "map(B, A)", "mpe() given A[9] = high"])
def test_paths_of_several_nodes_equal_those_made_an_element_at_a_time(query, monkeypatch):
    found = bayesrun.loads(PAIR).query(query).value
    for module in quantities, assignments:
        monkeypatch.setattr(module, "LONG", 1000)
    expected = bayesrun.loads(PAIR).query(query).value
    assert list(found["assignment"].items()) == list(expected["assignment"].items())
    assert found["log_probability"] == pytest.approx(expected["log_probability"])


def test_draws_have_a_row_each():
    answer = bayesrun.loads(PAIR).query("sample(3)")
    assert answer.to_numpy().shape == (3, 300)
    assert answer.value["A[7]"] == [("low", "high")[int(state)] for state in answer.to_numpy()[:, 6]]
    assert answer.value["B[1]"] == [2, 2, 2] == answer.to_numpy()[:, 150].tolist()
