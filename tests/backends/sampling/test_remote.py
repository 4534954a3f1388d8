"""Components and modes that the chains never visit, against quadrature."""

from contextlib import suppress

import numpy as np
import pytest
from scipy import stats

import bayesrun
from bayesrun.errors import HeavyTailError

WEAK = "\ndata y = 0; likelihood y ~ Cauchy(x / 5000, scale = 1)"


def far_mean(chance, twin):
    """The component's part in the mean. Around 0 the likelihood is flat."""
    return chance * twin.expect(lambda x: x / (1 + (x / 5000) ** 2), lb=twin.ppf(1e-9), ub=twin.isf(1e-9))


@pytest.mark.parametrize(
    ("prior", "twin"),
    [
        ("prior x ~ Mixture([0.9999, 0.0001], [Normal(0, sd = 1), Normal(1000, sd = 1)])", stats.norm(1000)),
        ("prior x ~ Mixture([0.9999, 0.0001], [Normal(0, sd = 1), Normal(1000, sd = 0.05)])", stats.norm(1000, 0.05)),
        ("prior x ~ Mixture([0.9999, 0.0001], [Normal(0, sd = 1), Normal(900, sd = 500)])", stats.norm(900, 500)),
        ("node z ~ Bernoulli(0.0001); node x ~ Normal(if z then 1000 else 0, sd = 1)", stats.norm(1000)),
    ],
    ids=["far", "far and narrow", "wide", "labelled"],
)
def test_a_rare_component_widens_the_mean_and_withholds_the_sd(prior, twin):
    model = bayesrun.loads(prior + WEAK)
    mean = model.query("E(x)", method="nuts")
    assert abs(mean.value - far_mean(1e-4, twin)) < 2 * mean.mcse < 1.5
    with pytest.raises(HeavyTailError):
        model.query("SD(x)", method="nuts")
    assert model.query("quantile(x, 0.5)", method="nuts").value == pytest.approx(0, abs=0.1)


def test_a_component_that_the_data_rule_out_changes_nothing():
    prior = "prior x ~ Mixture([0.9999, 0.0001], [Normal(0, sd = 1), Normal(1000, sd = 1)])"
    sd = bayesrun.loads(prior + "\ndata y = 0; likelihood y ~ Normal(x, sd = 1)").query("SD(x)", method="nuts")
    assert abs(sd.value - 0.5**0.5) < 4 * sd.mcse < 0.06


def test_a_dropped_mode_counts_in_the_error():
    model = bayesrun.loads("data y = 4; prior a ~ Normal(2, sd = 1); likelihood y ~ Normal(a^2, sd = 0.05)")
    a = np.linspace(-3, 3, 60_001)
    weights = stats.norm.pdf(a, 2) * stats.norm.pdf(4, a**2, 0.05)
    mean = model.query("E(a)", method="nuts")
    assert abs(mean.value - np.average(a, weights=weights)) < 2 * mean.mcse < 0.004
    with pytest.raises(HeavyTailError, match="too improbable"):
        model.query("SD(a)", method="nuts")


def test_a_narrow_state_is_found_although_the_wide_one_draws_every_climb():
    """It holds 21% of the mass, by Bayes' rule on the two normal marginals of `y`."""
    model = bayesrun.loads("""node z ~ Bernoulli(0.69)
        node u ~ Normal(if z then -5.67 else -1.15, sd = if z then 0.517 else 0.01)
        node x; table x | z { 0: Normal(-4.8 + 0.039 * u, sd = 2.88); 1: Normal(-6.53 + 0.23 * u, sd = 2.15) }
        data y = -8.03
        likelihood y ~ Normal(if z then -16.36 - 1.04 * x else -5.34 + 0.259 * x, sd = if z then 1.77 else 0.01)""")
    for seed in 1, 2, 3:
        with suppress(bayesrun.WithheldError):
            assert model.query("E(z)", method="nuts", seed=seed).value == pytest.approx(0.79, abs=0.1)


def test_a_far_forecast_owes_its_variance_to_explosive_coefficients():
    """The coefficient is Normal(0.9, sd = 0.02): above 1 once in millions, but then raised to the power 600."""
    model = bayesrun.loads("""prior a ~ Flat(); data y = 0.9; likelihood y ~ Normal(a, sd = 0.02)
        node x[1] ~ Normal(0, sd = 1); node x[t in 2..300] ~ Normal(a * x[t - 1], sd = 1)""")
    near = model.query("Var(x[3])", method="nuts")
    assert near.value == pytest.approx(1 + stats.norm(0.9, 0.02).expect(lambda a: a**2 + a**4), abs=4 * near.mcse)
    with pytest.raises(HeavyTailError):
        model.query("Var(x[300])", method="nuts")
