"""A question about no elements has an empty answer, whichever backend the variable belongs to."""

import pytest

import bayesrun

MODELS = {
    "kalman": "node x[1] ~ Normal(0, sd = 1); node x[t in 2..4] ~ Normal(x[t - 1], sd = 1); observe x[4] = 1",
    "network": "node x[t in 1..4]: 1..3 ~ Categorical([0.2, 0.3, 0.5])",
    "conjugate": "prior x[t in 1..4] ~ Gamma(2, rate = 1); likelihood [1, 0, 2, 5] ~ Poisson(x)",
}


@pytest.mark.parametrize("query", ["E(x[3..2])", "SD(x[3..2])", "P(x[3..2] > 1)", "interval(x[3..2], 0.5)"])
@pytest.mark.parametrize("kind", MODELS)
def test_the_answer_is_empty(kind, query):
    assert bayesrun.loads(MODELS[kind]).query(query).value == []
