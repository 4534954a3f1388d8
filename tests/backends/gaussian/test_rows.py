"""Rows scored side by side on a hybrid network, against SciPy and against a query for each row."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import bayesrun
from bayesrun.queries.rows import scoring

MODEL = """
node K: {a, b, c} ~ Categorical([0.2, 0.3, 0.5])
node J: bool
table J | K { a: 0.1; b: 0; c: 0.7 }
node Sign: bool
table Sign | J { true: 0.8; false: 0.3 }
let m = {a: 0, b: 1, c: 3}
node X ~ Normal(1e6 + m[K], sd = 1 + J)
node H ~ Normal(X - 1e6, sd = 0.5)
node Y ~ Normal(2 * H - m[K], sd = 2)
node W ~ Normal(if J then H else -H, sd = 1)
node Twin ~ Normal(Y, sd = 1e-7)
"""


@pytest.fixture
def rows():
    drawn = pd.DataFrame(bayesrun.loads(MODEL).query("sample(40)").value)
    return drawn.mask(np.random.default_rng(1).random(drawn.shape) < 0.3)


def one_at_a_time(model, query, rows):
    answers = [model.query(query, given=row).to_numpy() for row in rows.to_dict("records")]
    return np.reshape(answers, (len(rows), -1))


@pytest.mark.parametrize("observed", ["", "observe W = 1.5", "observe do(H = 2)"])
@pytest.mark.parametrize(
    "query", ["P(K)", "P(K, J)", "P(J | K)", "P(K = c)", "E(H)", "E(3 * H + m[K] + J)", "E(m[K])", "log_evidence()"]
)
def test_rows_agree_with_their_own_queries(query, observed, rows, monkeypatch):
    model, rows = bayesrun.loads(MODEL + observed), rows[["Sign", "X", "Y"]]
    monkeypatch.setattr(scoring, "OneByOne", None)
    scored = model.score(query, rows=rows).iloc[:, 3:].to_numpy()
    assert scored == pytest.approx(one_at_a_time(model, query, rows), rel=1e-7, abs=1e-9)


@pytest.mark.parametrize(
    ("query", "columns", "observed"),
    [
        ("P(K)", ["Y", "Twin"], ""),
        ("P(H > 1)", ["X", "Y"], ""),
        ("E(H)", ["Y", "J"], "observe Sign = true"),
        ("log_evidence()", ["Y", "Twin"], ""),
    ],
)
def test_awkward_questions_are_answered_too(query, columns, observed, rows):
    model, rows = bayesrun.loads(MODEL + observed), rows[columns][:8]
    scored = model.score(query, rows=rows).iloc[:, 2:].to_numpy()
    assert scored == pytest.approx(one_at_a_time(model, query, rows), rel=1e-6)


def numbers_in(summary):
    form = summary["parameters"] or {"mean": np.nan, "sd": np.nan}
    return [*form.values(), summary["mean"], summary["sd"], summary["median"], *summary["interval"]]


@pytest.mark.parametrize("observed", ["", "observe W = 1.5"])
@pytest.mark.parametrize("query", ["posterior(H)", "posterior(2 * X - H)"])
def test_summaries_agree_with_their_own_queries(query, observed, rows, monkeypatch):
    rows = rows[["K", "J", "Y"]]
    model = bayesrun.loads(f"{MODEL}{observed}\ndata rows\nquery {query} given each rows", {"rows": rows})
    monkeypatch.setattr(scoring, "OneByOne", None)
    singly = [model.query(query, given=row).value for row in rows.to_dict("records")]
    together, scored = model.run()[0].value, model.score(query, rows)
    assert {own["family"] for own in singly} == {"Normal", None}
    assert [own["family"] for own in together] == [own["family"] for own in singly]
    assert list(scored["family"] == "Normal") == [own["family"] == "Normal" for own in singly]
    expected = pytest.approx(np.array(list(map(numbers_in, singly))), rel=1e-9, abs=1e-8, nan_ok=True)
    assert np.array(list(map(numbers_in, together))) == expected
    assert scored.iloc[:, 4:].to_numpy() == expected


@pytest.mark.parametrize("method", [None, "gaussian"], ids=["together", "one by one"])
def test_a_summary_with_no_closed_form_has_no_columns_for_one(method, rows):
    scored = bayesrun.loads(MODEL).score("posterior(H)", rows[["Y"]][:3], method=method)
    assert list(scored) == ["Y", "mean", "sd", "median", "interval[1]", "interval[2]"]


def test_the_evidence_of_rows_agrees_with_scipy():
    model = bayesrun.loads("node K: bool ~ Bernoulli(0.3)\nnode X ~ Normal(2 * K, sd = 3)")
    scored = model.score("log_evidence()", {"K": [True, None, False], "X": [1.0, 90.0, None]})["answer"]
    far = np.logaddexp(np.log(0.3) + norm.logpdf(90, 2, 3), np.log(0.7) + norm.logpdf(90, 0, 3))
    assert scored == pytest.approx([np.log(0.3) + norm.logpdf(1, 2, 3), far, np.log(0.7)], rel=1e-12)


def test_a_classifier_agrees_with_scipy_far_into_the_tails():
    model = bayesrun.loads("node K: bool ~ Bernoulli(0.3)\nnode X ~ Normal(2 * K, sd = 1)")
    x = np.array([-60.0, 0.5, 3.0, 100.0])
    odds = np.log(0.3 / 0.7) + norm.logpdf(x, 2) - norm.logpdf(x, 0)
    scored = model.score("P(K = true)", rows=pd.DataFrame({"X": x})).iloc[:, 1].to_numpy()
    assert scored == pytest.approx(1 / (1 + np.exp(-odds)), rel=1e-9, abs=0)


def test_an_impossible_row_is_marked():
    rows = pd.DataFrame({"K": ["b", "a"], "J": [True, True], "Y": [1.0, 2.0]})
    answer = bayesrun.loads(MODEL + "data rows\nquery E(H) given each rows", {"rows": rows}).run()[0]
    assert answer.value[0] is None and answer.value[1] > 0
    assert (answer.method, answer.exact) == ("gaussian", True)
    assert "1 row is impossible" in answer.notes[0]
