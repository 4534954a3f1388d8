"""`to_frame` for every kind of answer, against values worked out by hand."""

import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from commands import ROOT

import bayesrun

NETWORK = """
node A, probability: {no, yes}
table A { 0.75, 0.25 }
table probability | A { no: 1, 0; yes: 0.5, 0.5 }
data rows
"""
NORMALS = """
prior x[i in 1..2] ~ Normal(i, sd = 2)
prior wild ~ Cauchy(0, scale = 1)
node Coin: bool ~ Bernoulli(0.25)
data y = [1, 3]
"""
HALF = 2 * 1.959963985
ROWS = pa.table({"probability": ["no", "yes", None]})


def ask(text, query, **options):
    return bayesrun.loads(text, {"rows": ROWS} if text is NETWORK else None).query(query, **options)


@pytest.mark.parametrize(
    ("text", "query", "expected"),
    [
        (NETWORK, "P(A = yes)", {"value": [0.25]}),
        (NETWORK, "P(A)", {"A": ["no", "yes"], "probability": [0.75, 0.25]}),
        (
            NETWORK,
            "P(probability | A)",
            {"A": ["no", "no", "yes", "yes"], "probability": ["no", "yes"] * 2, "probability_": [1, 0, 0.5, 0.5]},
        ),
        (
            NETWORK,
            "posterior()",
            {
                "variable": ["A", "A", "probability", "probability"],
                "state": ["no", "yes"] * 2,
                "probability": [0.75, 0.25, 0.875, 0.125],
            },
        ),
        (NETWORK, "mpe()", {"variable": ["A", "probability"], "state": ["no", "no"]}),
        (NETWORK, "children(A)", {"variable": ["probability"]}),
        (NETWORK, "parents(A)", {"variable": []}),
        (NETWORK, "edges()", {"from": ["A"], "to": ["probability"]}),
        (NETWORK, "independent(A, probability)", {"holds": [False]}),
        (NORMALS, "cut(y, [2])", {"element": [1, 2], "state": ["<= 2", "> 2"]}),
        (
            NETWORK,
            "P(A = yes) given each rows",
            {"probability": ["no", "yes", None], "P(A = yes)": [1 / 7, 1, 0.25]},
        ),
        (
            NETWORK,
            "P(A) given each rows with method = enumeration",
            {"probability": ["no", "yes", None], "P(A = no)": [6 / 7, 0, 0.75], "P(A = yes)": [1 / 7, 1, 0.25]},
        ),
        (NETWORK, "sample(2) given probability = yes", {"A": ["yes"] * 2, "probability": ["yes"] * 2}),
        (
            NETWORK,
            "explain(P(A = yes | probability = yes))",
            {"finding": ["probability = yes"], "without": [0.25], "change": [0.75]},
        ),
        (NORMALS, "E(x)", {"element": [1, 2], "value": [1, 2]}),
        (NORMALS, "Cov(x, x)", {"row": [1, 1, 2, 2], "column": [1, 2, 1, 2], "value": [4, 0, 0, 4]}),
        (NORMALS, "interval(x[1], 0.95)", {"low": [1 - HALF], "high": [1 + HALF]}),
        (NORMALS, "hdi(x, 0.95)", {"element": [1, 2], "low": [1 - HALF, 2 - HALF], "high": [1 + HALF, 2 + HALF]}),
        (NORMALS, "x[2]", {"mean": [2], "sd": [2], "median": [2], "low": [2 - HALF], "high": [2 + HALF]}),
        (NORMALS, "E(wild^2)", {"value": [math.inf]}),
        (
            NORMALS,
            "posterior(x)",
            {
                "variable": ["x[1]", "x[2]"],
                "mean": [1, 2],
                "sd": [2, 2],
                "median": [1, 2],
                "low": [1 - HALF, 2 - HALF],
                "high": [1 + HALF, 2 + HALF],
            },
        ),
        (
            NORMALS,
            "posterior(x[1], Coin)",
            {
                "variable": ["x[1]", "Coin", "Coin"],
                "mean": [1, None, None],
                "sd": [2, None, None],
                "median": [1, None, None],
                "low": [1 - HALF, None, None],
                "high": [1 + HALF, None, None],
                "state": [None, "false", "true"],
                "probability": [None, 0.75, 0.25],
            },
        ),
        (
            NORMALS,
            "estimate(Poisson, y)",
            {"estimator": ["moments", "mle", "unbiased"], "parameter": ["rate"] * 3, "value": [2, 2, 2]},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_each_kind_of_answer(text, query, expected):
    answer = ask(text, query)
    for own in answer, pickle.loads(pickle.dumps(answer)):
        found = own.to_frame("pyarrow").to_pydict()
        assert list(found) == list(expected)
        assert found == {name: pytest.approx(cells, abs=1e-6) for name, cells in expected.items()}


def test_a_policy_has_a_column_for_each_thing_known():
    text = """
    node Rain: bool ~ Bernoulli(0.5)
    decision Coat: bool | Rain
    utility Comfort = if Coat == Rain then 1 else 0
    """
    assert ask(text, "policy()").to_frame("pyarrow").to_pydict() == {
        "decision": ["Coat"] * 2,
        "Rain": ["false", "true"],
        "choose": ["false", "true"],
    }


def test_a_sampled_answer_has_its_errors():
    answer = ask(NETWORK, "P(A)", method="forward")
    assert answer.to_frame()["mcse"].tolist() == list(answer.mcse.values())
    answer = ask(NORMALS, "posterior(x)", method="forward")
    assert answer.to_frame()["mcse"].tolist() == [own["mean"] for own in answer.mcse.values()]


def test_the_libraries():
    answer = ask(NETWORK, "P(A)")
    assert isinstance(answer.to_frame(), pd.DataFrame) and isinstance(answer.to_frame("polars"), pl.DataFrame)
    with pytest.raises(bayesrun.BayesError, match="choose pandas, polars or pyarrow"):
        answer.to_frame("excel")


@pytest.mark.parametrize("name", ["ab_test", "diagnosis", "sprinkler", "spf", "waits", "wildcatter"])
def test_the_answers_of_a_file_stack(name):
    answers = bayesrun.run(ROOT / "examples" / f"{name}.bayes")
    frame = answers.to_frame()
    assert list(frame.columns[:3]) == ["query", "method", "exact"]
    assert list(frame["query"]) == [own.name or own.query for own in answers for _ in range(len(own.to_frame()))]
    assert not any(isinstance(cell, dict | list | np.ndarray) for cell in frame.to_numpy().ravel())


def test_an_array_keeps_its_labels():
    model = bayesrun.loads('let m = {north: 1, south: 4}\nprior a[r in ["north", "south"]] ~ Normal(m[r], sd = 1)')
    assert model.query("E(a)").to_frame().to_dict("list") == {"element": ["north", "south"], "value": [1, 4]}
    assert list(model.query("interval(a, 0.5)").to_frame()["element"]) == ["north", "south"]
    assert "south" in model.query("P(a > 3)")._repr_html_()
    assert np.asarray(model.query("E(a)")).tolist() == [1, 4]
