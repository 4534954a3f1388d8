import math

import pytest

import bayesrun

SIZE = "node u ~ Normal(0, sd = 1); "


@pytest.mark.parametrize(
    ("text", "query", "expected"),
    [
        ("node k ~ Bernoulli(1e-7)", "E(u + 1e9 * k * abs(u))", 100 * math.sqrt(2 / math.pi)),
        ("node k ~ Bernoulli(1e-7)", "E(1e9 * k * u | u > 0)", 100 * math.sqrt(2 / math.pi)),
        ("node k[i in 1..5] ~ Poisson(1e-8)", "E(u + 1e9 * max(k))", 50),
        ("node j, k ~ Bernoulli(1e-4)", "E(u + abs(u) * j * k * 1e9)", 10 * math.sqrt(2 / math.pi)),
        ("node k ~ Categorical([0.5, 0.499999, 0.000001])", "E(u + 1e7 * (k == 3))", 10),
        ("node k ~ ZeroInflated(0.999999, Exponential(scale = 1e7))", "E(u + k)", 10),
        ("node k ~ Bernoulli(1e-6); node v ~ Normal(u, sd = if k then 1e4 else 1)", "Var(v)", 102 - 1e-6),
    ],
)
def test_a_rare_outcome_counts_in_a_moment(text, query, expected):
    answer = bayesrun.loads(SIZE + text).query(query, method="forward")
    assert abs(answer.value - expected) < 4 * answer.mcse < 0.4 * expected


@pytest.mark.parametrize("gate", ["prod(f)", "(u > 5)"])
def test_a_loss_behind_a_gate_that_no_draw_opens_is_withheld(gate):
    model = bayesrun.loads(SIZE + "node f[i in 1..4] ~ Bernoulli(0.01)")
    with pytest.raises(bayesrun.WithheldError, match="too improbable"):
        model.query(f"E(max(u, 1e9 * {gate}))", method="forward")
    slight = model.query(f"E(u + 3 * {gate})", method="forward")
    assert abs(slight.value) < 4 * slight.mcse < 0.03


def test_a_threshold_far_from_every_draw_changes_nothing():
    sd = bayesrun.loads(SIZE).query("SD(if u > -500 and u < 900 then 1000 + u else 0)", method="forward")
    assert abs(sd.value - 1) < 4 * sd.mcse < 0.02
