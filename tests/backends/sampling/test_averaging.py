"""Conditional moments in place of draws, against quadrature over the one parameter."""

import tracemalloc

import numpy as np
import pytest
from scipy import special, stats

import bayesrun

Y, GRID = np.array([-0.4, 0.3, 1.1, 2.6, 3.2]), np.linspace(-8, 10, 2001)
MIXTURE = f"""data y = {Y.tolist()}; prior m ~ Normal(2, sd = 1); node z[i in 1..5] ~ Bernoulli(0.4)
    likelihood y ~ Normal(m * z, sd = 1)"""
NORMAL = "prior m ~ Normal(0, sd = 1); data y = 1; likelihood y ~ Normal(m, sd = 1)\n"  # Normal(1 / 2, var = 1 / 2)


def agrees(answer, expected):
    return np.all(np.abs(np.subtract(answer.value, expected)) <= 4 * np.array(answer.mcse))


def test_the_chances_of_labels():
    on, off = 0.4 * stats.norm.pdf(Y, GRID[:, None]), 0.6 * stats.norm.pdf(Y)
    weights = special.softmax(np.log(on + off).sum(axis=1) + stats.norm.logpdf(GRID, 2))
    chances, model = on / (on + off), bayesrun.loads(MIXTURE)
    expected = weights @ chances
    answer = model.query("P(z == 1)", method="nuts", draws=4000)
    assert agrees(answer, expected) and np.all(answer.mcse < 0.7 * np.sqrt(expected * (1 - expected) / 4000))
    assert agrees(model.query("P(z[3] = 1)", method="nuts"), expected[2])
    assert agrees(
        model.query("Var(m * z[3])", method="nuts"),
        weights @ (GRID**2 * chances[:, 2]) - (weights @ (GRID * chances[:, 2])) ** 2,
    )
    assert agrees(model.query("E(z[2] * z[3])", method="nuts"), weights @ (chances[:, 1] * chances[:, 2]))
    tables = model.query("P(z)", method="nuts").value
    assert [table["1"] for table in tables.values()] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("laws", "query", "expected"),
    [
        ("node k ~ Bernoulli(1e-6); node v ~ Normal(m + 1e7 * k, sd = 1)", "E(v)", 10.5),
        ("node v ~ Mixture([0.99999, 0.00001], [Normal(m, sd = 1), Normal(m, sd = 1e4)])", "Var(v)", 1001.49999),
        ("node v ~ Poisson(log_rate = m)", "Var(2 * v)", 4 * (np.exp(0.75) + np.exp(2) - np.exp(1.5))),
        ("node u ~ Normal(m, sd = 1); node v ~ Normal(u, sd = 1)", "Var(v - u + m)", 1.5),
        ("node u ~ Normal(m, sd = 1); node v ~ Normal(u, sd = 1)", "E(u * v^2)", 0.5 + 0.5**3 + 3 * 0.5 * 1.5),
        ("node v[1] ~ Normal(m, sd = 1); node v[t in 2..3] ~ Normal(v[t - 1], sd = 1)", "E(v[1] * v[3])", 1.75),
    ],
    ids=["rare parent", "rare component", "total variance", "linked", "held by a child", "chain"],
)
def test_what_is_drawn_forward(laws, query, expected):
    assert agrees(bayesrun.loads(NORMAL + laws).query(query, method="nuts"), expected)


def test_a_prediction_whose_argument_leaves_its_range_has_no_mean():
    with pytest.raises(bayesrun.BayesError, match="not a number"):
        bayesrun.loads(NORMAL + "node v ~ Bernoulli(2 * inv_logit(m))").query("E(v)", method="nuts")


def test_a_mean_does_not_exist_where_the_spread_has_none():
    model = bayesrun.loads(NORMAL + "node s ~ Pareto(0.7, scale = 1); node v ~ Normal(m, sd = s)")
    with pytest.raises(bayesrun.WithheldError, match="may not exist"):
        model.query("E(v)", method="nuts")


def test_predictions_are_never_all_held_at_once():
    model = bayesrun.loads(NORMAL + "node v[i in 1..4000] ~ Bernoulli(probit = m + i / 4000)")
    model.query("E(m * v[1])", method="nuts")
    tracemalloc.start()
    answer = model.query("E(v)", method="nuts")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert agrees(answer, stats.norm.cdf((0.5 + np.arange(1, 4001) / 4000) / 1.5**0.5))
    assert peak < 8 * 4000 * 4000 / 2
