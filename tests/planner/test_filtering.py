"""Filtering keeps each piece of evidence that does not descend from a later time, however it was written."""

import pytest

import bayesrun
from bayesrun.errors import ModelError

SWITCH = """
node Z[1]: bool ~ Bernoulli(0.5)
node Z[t in 2..3]: bool ~ Bernoulli(if Z[t - 1] then 0.8 else 0.2)
node O[t in 1..3]: bool ~ Bernoulli(if Z[t] then 0.9 else 0.1)
"""
WALK = "data y = [1, 2, 30]\nnode x[1] ~ Normal(0, sd = 1)\nnode x[t in 2..3] ~ Normal(x[t - 1], sd = 1)\n"
STEPS = "data y = [1, 2, 30]\nnode e[t in 1..3] ~ Normal(0, sd = 1)\nlikelihood y ~ Normal(x, sd = 1)\n"


@pytest.mark.parametrize(
    ("given", "chance"),
    [
        ("O[1..3] != false", 0.9),
        ("O[1] and O[3]", 0.9),
        ("not (O[1] = false or O[3] = false)", 0.9),
        ("O[1] or O[3]", 0.5),
        ("sum(O) > 1", 0.5),
    ],
)
def test_conditions_are_taken_a_piece_at_a_time(given, chance):
    model = bayesrun.loads(SWITCH)
    assert model.query(f"filter(Z[1]) given {given}").value["true"] == pytest.approx(chance)
    assert model.query(f"filter(Z) given {given}").value["Z[1]"]["true"] == pytest.approx(chance)


@pytest.mark.parametrize("term", ["-sum((y - x)^2) / 2", "-0.5 * (y - x)^2", "-(1 - x[1])^2 / 2 - (2 - x[2])^2 / 2"])
def test_a_potential_is_taken_a_term_at_a_time(term):
    found = bayesrun.loads(WALK + f"potential {term}").query("filter(x[1])")
    assert (found.value["mean"], found.value["sd"]) == pytest.approx((0.5, 0.5**0.5), abs=1e-5 if found.exact else 0.05)


@pytest.mark.parametrize("sums", ["let x = cumsum(e)", "let x[1] = e[1]\nlet x[t in 2..3] = x[t - 1] + e[t]"])
def test_a_running_sum_descends_only_from_its_terms_so_far(sums):
    model = bayesrun.loads(STEPS + sums)
    assert [model.query(f"filter(e[{t}])").value["mean"] for t in (1, 2)] == pytest.approx([0.5, 1.5 / 2.5])


def test_a_gap_is_not_a_chain():
    with pytest.raises(ModelError, match="gap in the data"):
        bayesrun.loads(WALK.replace("2, 30", "NA, 30") + "likelihood y ~ Normal(x, sd = 1)").query("filter(y[2])")
