"""Textbook models at their extremes, against values worked out by hand or integrated by SciPy."""

import itertools
import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import bayesrun
from bayesrun.errors import WithheldError


def mass(log_density, *points):
    panels = itertools.pairwise(points)
    return sum(integrate.quad(lambda x: math.exp(log_density(x)), *ends, epsabs=0, epsrel=1e-10)[0] for ends in panels)


def spike_evidence():
    return 0.001 * stats.norm.pdf(2.3456) + 0.999 * stats.norm.pdf(2.3456, 0, 5)


def second_bump():
    def log_density(m):
        return stats.norm.logpdf(m, 0, 20) + stats.t.logpdf(0, 20, m, 0.1)

    return mass(lambda m: log_density(m) + m, 100, 380, 700) / mass(log_density, -9, -1, 0, 1, 9)


def between_bounds():
    def log_density(a):
        return stats.truncnorm.logpdf([1.5, 3.3, -1, 4], -8 * a**0.5, 7 * a**0.5, 0, a**-0.5).sum() - 42 * a

    return mass(lambda a: log_density(a) + math.log(a), 0, 0.1, 1) / mass(log_density, 0, 0.1, 1)


def rare_successes():
    return math.log(mass(lambda u: stats.norm.logpdf(u, -30) + stats.poisson.logpmf(2, 1e13 * math.exp(u)), -45, -25))


SPIKE = """data y = 2.3456; prior m ~ Normal(0, sd = 1)
    likelihood y ~ Mixture([0.001, 0.999], [Normal(m, sd = 1e-5), Normal(0, sd = 5)])"""
BUMP = "data y = 0; prior m ~ Normal(0, sd = 20); likelihood y ~ StudentT(20, m, scale = 0.1)"
NEARLY_NORMAL = "data y = [1, 2]; prior m ~ Normal(0, sd = 1); likelihood y ~ StudentT(1e13, m, scale = 1)"
RARE = "data k = 2; prior p ~ LogNormal(-30, sdlog = 1, upper = 1); likelihood k ~ Binomial(1e13, p)"
NONE = "data k = 0; prior p ~ Beta(0.5, 0.5); likelihood k ~ Binomial(1e15, p)"
VAGUE = """data y = summary(n = 13, mean = 1.998, var = 0.525); prior mu ~ Normal(0, var = {})
    prior tau ~ Gamma(0.001, rate = 0.001); likelihood y ~ Normal(mu, precision = tau)"""
COUNT = "prior r ~ Normal(0, sd = 60, lower = 0); node x ~ NegativeBinomial(r = r, p = 0.2)"
STIFF = """node x[1] ~ Normal(0, sd = 1e6); node x[t in 2..4] ~ Normal(x[t - 1] - 270, sd = q)
    prior q ~ Uniform(0, 1e-3)
    data y = [112000, 112100, 112500, 109100]; likelihood y ~ Normal(x, sd = 1520)"""
BOUNDED = """prior a ~ Exponential(rate = 42); data y = [1.5, 3.3, -1, 4]
    likelihood y ~ Normal(0, precision = a, lower = -8, upper = 7)"""
FAINT = """node A: {a, b, c}; node B, C: bool; table A { 1, 1e-200, 0 }
    table B | A { a: 0; b: 1e-200; c: 0.5 }; table C | B { true: 0.3; false: 0.9 }"""

EXACT = [
    (SPIKE, "E(m)", lambda: 0.001 * stats.norm.pdf(2.3456) * 2.3456 / spike_evidence()),
    (SPIKE, "log_evidence()", lambda: math.log(spike_evidence())),
    (BUMP, "E(exp(m))", second_bump),
    (VAGUE.format(300), "E(exp(mu))", lambda: 1.0000853e33),  # by a dense grid over mu, with tau integrated out
    (STIFF, "SD(x[1])", lambda: (760**-2 + 1e-12) ** -0.5),
    (BOUNDED, "E(a)", between_bounds),
    (NEARLY_NORMAL, "log_evidence()", lambda: stats.multivariate_normal.logpdf([1, 2], cov=[[2, 1], [1, 2]])),
    (RARE, "log_evidence()", rare_successes),
    (NONE, "log_evidence()", lambda: -math.log(math.pi * 1e15) / 2),
    (COUNT, "Var(x)", lambda: 20 * stats.halfnorm.mean(0, 60) + 16 * stats.halfnorm.var(0, 60)),
    ("node x ~ Normal(0, sd = 1)", "E(exp(0.49 * x^2))", lambda: 50**0.5),
    ("node x ~ Poisson(3)", "E(10^x)", lambda: math.exp(27)),
    ("node x ~ Poisson(3)", "SD(2^x)", lambda: (math.exp(9) - math.exp(6)) ** 0.5),
    ("node x ~ Geometric(0.5)", "E(1.9^x)", lambda: 10),
    ("node x ~ Geometric(0.5)", "E(2^x)", lambda: math.inf),
    ("node x ~ Poisson(3e7)", "SD(log(x))", lambda: 3e7**-0.5),
    ("node x ~ Weibull(1e7, scale = 1)", "SD(x)", lambda: math.pi / 6**0.5 * 1e-7),
    ("node x ~ Gamma(1e12, rate = 1e12)", "SD(sqrt(x))", lambda: 5e-7),
    ("node x ~ Beta(1e14, 1e14)", "P(x < 0.4999999999999975)", lambda: 0.5),
    ("node x ~ Beta(2e7, 5e9)", "P(x < 0.00398)", lambda: special.betainc(2e7, 5e9, 0.00398)),
    ("node x[i in 1..200] ~ Uniform(0, 1)", "E(prod(x))", lambda: 2.0**-200),
    ("node x[i in 1..60] ~ Uniform(0, 2)", "Var(prod(x))", lambda: (4 / 3) ** 60 - 1),
    (
        "node x ~ LogNormal(0, sdlog = 30)",
        "E(min(x, 1e300))",
        lambda: math.exp(450) * special.ndtr(np.log(1e300) / 30 - 30) + 1e300 * special.ndtr(-np.log(1e300) / 30),
    ),
]


@pytest.mark.parametrize(("model", "query", "truth"), EXACT, ids=[query for _, query, _ in EXACT])
def test_the_answer_is_exact(model, query, truth):
    answer = bayesrun.loads(model).query(query)
    assert answer.exact
    assert float(answer) == pytest.approx(truth(), rel=1e-6, abs=0)


def test_a_mean_too_large_for_a_float_says_how_large_it_is():
    answer = bayesrun.loads(VAGUE.format(1e6)).query("E(exp(mu))")
    assert answer.value == "inf"
    assert "10^217071" in answer.notes[0]  # by the same grid


@pytest.mark.parametrize("method", ["elimination", "enumeration"])
def test_a_table_has_a_row_for_every_possible_state_however_improbable(method):
    table = bayesrun.loads(FAINT).query("P(C | B, A)", method=method).value["true"]
    assert [table[state]["true"] for state in "abc"] == [None, pytest.approx(0.3), None]


def test_quadrature_keeps_a_small_probability_given_an_improbable_event():
    model = bayesrun.loads("node x ~ Exponential(rate = 1); observe x > 400")
    assert model.query("P(x > 800)", method="quadrature").value == pytest.approx(math.exp(-400), rel=1e-6, abs=0)


def test_tied_data_can_make_a_posterior_improper_under_a_proper_prior():
    tied = "data y = [5, 5, 5, 5]; prior s ~ Exponential(rate = 1); likelihood y ~ Cauchy(5, scale = s)"
    with pytest.raises(bayesrun.BayesError, match="improper"):
        bayesrun.loads(tied).query("E(s)")


@pytest.mark.parametrize(
    ("model", "query"),
    [
        ("prior a, b ~ Gamma(0.001, rate = 1)", "P(a > b)"),
        ("node x[i in 1..200] ~ Uniform(0, 1)", "E(prod(x)) with method = forward, draws = 4000"),
        (
            "node x ~ Mixture([1 - 1e-12, 1e-12], [Normal(0, sd = 1), Cauchy(0, scale = 1)])",
            "E(x) with method = forward",
        ),
    ],
)
def test_what_floats_or_draws_cannot_give_is_withheld(model, query):
    with pytest.raises(WithheldError):
        bayesrun.loads(model).query(query)


def test_a_state_that_was_never_drawn_leaves_an_error_on_the_mean():
    model = bayesrun.loads("node z ~ Bernoulli(1e-6); node x ~ Normal(z, sd = 1); observe x > -9")
    answer = model.query("E(3 * z)", method="forward")
    assert answer.value == pytest.approx(3e-6, abs=4 * answer.mcse)
    answer = model.query("log_evidence() given x < 5", method="forward", draws=4000)
    assert answer.value == pytest.approx(-stats.norm.sf(5), abs=answer.mcse)
    answer = model.query("SD(3 * z)", method="forward")
    assert answer.value == pytest.approx(3e-3, abs=4 * answer.mcse)
