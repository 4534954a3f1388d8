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
        ("node k ~ Categorical([0.5, 0.499999, 0.000001])", "E(u + 1e7 * (k == 3))", 10),
        ("node k ~ ZeroInflated(0.999999, Exponential(scale = 1e7))", "E(u + k)", 10),
        ("node k ~ Bernoulli(1e-6); node v ~ Normal(u, sd = if k then 1e4 else 1)", "Var(v)", 102 - 1e-6),
    ],
)
def test_a_rare_outcome_counts_in_a_moment(text, query, expected):
    answer = bayesrun.loads(SIZE + text).query(query, method="forward")
    assert abs(answer.value - expected) < 4 * answer.mcse < 0.4 * expected
