"""What an earlier release wrote still opens, whole. The files in `stored/` are never regenerated."""

import pickle
from pathlib import Path

import pytest

import bayesrun

STORED = Path(__file__).parent / "stored"
FIRST = STORED / "0.1.0"


def unpickled(name):
    return pickle.loads((FIRST / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("path", sorted(FIRST.glob("network.*")), ids=lambda path: path.suffix)
def test_a_network_keeps_its_names_and_numbers(path):
    model = unpickled("network") if path.suffix == ".pickle" else bayesrun.load(path)
    assert model.variables == {"Wind speed": ("calm", "gale force"), "Größe": ("1", "2", "3")}
    assert float(model.query("P(`Wind speed` = calm | Größe = 3)")) == pytest.approx(0.15 / 0.35)


@pytest.mark.parametrize("path", sorted(FIRST.glob("diagram.*")), ids=lambda path: path.suffix)
def test_a_diagram_keeps_its_utilities(path):
    assert float(bayesrun.load(path).query("expected_utility()")) == pytest.approx(0.7 * 8 + 0.3 * 7)


def test_a_learned_regression_keeps_its_line():
    assert float(bayesrun.load(FIRST / "regression.bayes").query("E(y | x = 10)")) == pytest.approx(20)


def test_a_pickled_model_keeps_its_data():
    model = unpickled("coin")
    assert model.run()["rate"].value["parameters"] == {"a": 4, "b": 3}
    assert float(model.with_data(k=1).query("E(p)")) == pytest.approx(4 / 6)


def test_pickled_answers_keep_their_values():
    coin = unpickled("coin_answers")
    assert coin["rate"].distribution.mean() == float(coin[1]) == pytest.approx(4 / 7)
    assert coin[2].value["1 - p"]["mean"] == pytest.approx(3 / 7)
    table, marginals, best, drawn, slopes = unpickled("network_answers")
    assert table.value == marginals.value["Größe"] == pytest.approx({"1": 0.4, "2": 0.25, "3": 0.35})
    assert best.value["assignment"] == {"Wind speed": "calm", "Größe": "1"}
    assert len(drawn.value["Größe"]) == 3
    assert slopes.value[0]["derivative"] == pytest.approx(0.75)
    assert (table.exact, table.query, table.mcse) == (True, "P(Größe)", None)


def test_a_pickled_policy_keeps_its_rules_and_what_each_option_is_worth():
    policy = unpickled("policy")
    assert policy.value == {"Coat": [{"given": {}, "choose": "true"}]}
    assert "7.7" in policy._repr_html_()


def roughly(value):
    if isinstance(value, dict):
        return {key: roughly(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(roughly, value))
    return pytest.approx(value, rel=1e-5) if isinstance(value, float) else value


@pytest.mark.parametrize("path", sorted((STORED / "0.2.0").glob("*.pickle")), ids=lambda path: path.stem)
def test_a_pickled_run_keeps_its_answers_and_its_model_gives_them_again(path):
    model, answers, values = pickle.loads(path.read_bytes())
    assert [answer.value for answer in answers] == values
    assert all(answer.query in repr(answer) and answer._repr_html_() for answer in answers)
    for old, new in zip(answers, model.run(), strict=True):
        assert new.query == old.query
        if old.exact and not old.query.startswith("sample"):
            assert new.value == roughly(old.value)
