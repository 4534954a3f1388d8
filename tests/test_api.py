import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from commands import ROOT
from scipy import stats

import bayesrun

COIN = "data flips\nprior p ~ Beta(1, 1)\nlikelihood flips ~ Bernoulli(p)\nquery chance = E(p)"


@pytest.fixture(scope="module")
def sprinkler():
    return bayesrun.load(ROOT / "examples" / "sprinkler.bayes")


def test_new_data_make_a_new_model():
    flips = np.array([1, 1, 0])
    model = bayesrun.loads(COIN, data={"flips": flips})
    flips[:] = 0
    assert model.with_data(flips=[0, None]).run()["chance"].value == pytest.approx(1 / 3)
    assert float(model.run()[0]) == pytest.approx(3 / 5)
    assert model.query("posterior(p)").distribution.cdf(0.3) == pytest.approx(stats.beta(3, 2).cdf(0.3))


def test_models_answers_and_faults_survive_pickling(sprinkler):
    model = pickle.loads(pickle.dumps(bayesrun.loads(COIN, data={"flips": pd.Series([True, True, False])})))
    assert pickle.loads(pickle.dumps(model.query("posterior(p)"))).distribution.mean() == pytest.approx(0.6)
    with pytest.raises(bayesrun.InferenceError) as raised:
        sprinkler.query("P(Cloudy)", given={"WetGrass": "yes", "Rain": "no", "Sprinkler": "no"})
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_threads_can_share_a_model(sprinkler):
    def ask(at):
        return sprinkler.query("P(Rain = yes)", given={"Cloudy": ["no", "yes"][at % 2]}).value

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(400))) == pytest.approx([0.2, 0.8] * 200)


@pytest.mark.parametrize(("value", "expected"), [("yes", 0.8), (True, 0.8), (0, 0.2), (None, 0.5), (math.nan, 0.5)])
def test_given_takes_python_values(sprinkler, value, expected):
    assert sprinkler.query("P(Rain = yes)", given={"Cloudy": value}).value == pytest.approx(expected)


@pytest.mark.parametrize(("given", "word"), [({"Clody": "yes"}, "`Cloudy`"), ({"Cloudy": "maybe"}, "`maybe`")])
def test_a_slip_in_given_is_refused(sprinkler, given, word):
    with pytest.raises(bayesrun.ModelError, match=word):
        sprinkler.query("P(Rain)", given=given)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_score_returns_the_kind_of_table_that_it_was_given(sprinkler, make):
    rows = make({"cloudy": ["yes", None, "no"], "Rain": ["no", "no", "no"]})
    scored = sprinkler.score("P(Rain)", rows=rows)
    assert type(scored) is type(rows)
    assert np.asarray(scored["P(Rain = yes)"]) == pytest.approx([0.8, 0.5, 0.2])


def test_text_reads_only_its_folder(tmp_path):
    (tmp_path / "inside").mkdir()
    (tmp_path / "inside" / "y.csv").write_text("y\n1\n3\n")
    (tmp_path / "secret.csv").write_text("y\n1\n")
    model = bayesrun.loads('data d = "y.csv"', folder=tmp_path / "inside")
    assert model.query("mean(d.y)").value == 2
    with pytest.raises(bayesrun.DataError, match="outside"):
        bayesrun.loads('data d = "../secret.csv"', folder=tmp_path / "inside")
    with pytest.raises(bayesrun.DataError, match="may not read"):
        bayesrun.loads(f'data d = "{tmp_path / "secret.csv"}"')


def test_faults_carry_their_places():
    with pytest.raises(bayesrun.BayesError) as raised:
        bayesrun.loads("let a = 1\nlet b = aa + 1\nlet c = [1, 2] + [1]")
    assert [(fault.line, fault.column) for fault in raised.value.faults] == [(2, 9), (3, 9)]
    assert raised.value.hint == "did you mean `a`?"


def test_long_sums_and_chains_of_names_do_not_overflow_the_stack():
    assert bayesrun.loads("let a = " + " + ".join(["1"] * 3000)).query("a").value == 3000
    chain = "\n".join(f"let x{at} = x{at + 1} + 1" for at in range(500))
    assert bayesrun.loads(chain + "\nlet x500 = 0").query("x0").value == 500


def test_given_takes_a_row_of_a_frame(sprinkler):
    assert sprinkler.query("P(Rain = yes)", given=pd.Series({"Cloudy": "yes"})).value == pytest.approx(0.8)


def test_a_label_that_no_row_has_gets_a_note():
    assert "`treat`" in bayesrun.loads('data g = ["ctl", "trt"]\nlet treated = g == "treat"').notes[0]


@pytest.mark.parametrize("kind", ["pandas", "columns", "records", "file"])
def test_scoring_keeps_a_column_that_is_named_like_an_answer(kind, tmp_path):
    import pandas as pd

    model, frame = (
        bayesrun.loads("node A ~ Normal(0, sd = 1); node mean ~ Normal(A, sd = 1)"),
        pd.DataFrame({"mean": [4.0]}),
    )
    if kind == "file":
        model.score("posterior(A)", rows=frame, output=tmp_path / "out.csv")
        scored = pd.read_csv(tmp_path / "out.csv")
    else:
        rows = {"pandas": frame, "columns": frame.to_dict("list"), "records": frame.to_dict("records")}[kind]
        scored = pd.DataFrame(model.score("posterior(A)", rows=rows))
    assert (scored["mean_"][0], scored["mean"][0]) == pytest.approx((4, 2))
