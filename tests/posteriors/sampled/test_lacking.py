from contextlib import suppress

import pytest

import bayesrun
from bayesrun.errors import HeavyTailError

DATA = "data y = [1.2, 3.4, 0.8, 2.2, 5.1, 1.9, 2.5, 1.1]; prior m ~ Normal(0, sd = 5); "
STUDENT = "prior s ~ Exponential(rate = 1); likelihood y ~ StudentT(nu, m, scale = s); "
LOG_NORMAL = "likelihood y ~ LogNormal(m, sdlog = s); "
VAGUE = """data y = summary(n = 13, mean = 1.998, var = 0.525); prior mu ~ Normal(0, var = {})
    prior tau ~ Gamma(0.001, rate = 0.001); likelihood y ~ Normal(mu, precision = tau)"""
COUNTS = """data y = [0, 9, 2, 30, 1, 0, 4, 17, 55, 3, 0, 0, 8, 21, 1, 2, 70, 5]; prior m ~ Gamma(2, rate = 0.1)
    likelihood y ~ NegativeBinomial(mean = m, dispersion = phi); prior phi ~ """


@pytest.mark.parametrize(
    ("model", "has_mean"),
    [
        (STUDENT + "prior nu ~ Gamma(2, rate = 0.1)", False),
        (STUDENT + "prior nu ~ Gamma(2, rate = 0.1, lower = 5)", True),
        (LOG_NORMAL + "prior s ~ Exponential(rate = 1)", False),
        (LOG_NORMAL + "prior s ~ HalfNormal(sd = 0.3)", True),
    ],
)
def test_a_prediction_has_a_mean_only_if_the_priors_allow_one(model, has_mean):
    summary = bayesrun.loads(DATA + model).query("predictive(y)", method="nuts").value
    assert (summary["mean"] is not None) == has_mean
    assert 1.5 < summary["median"] < 2.6


@pytest.mark.parametrize(
    ("model", "query"),
    [
        (VAGUE.format(1e6), "E(exp(mu))"),  # 10^217071, from where mu is near a million
        (VAGUE.format(100), "SD(exp(mu))"),  # 10^28
        (VAGUE.format(100), "E(1 / mu)"),  # a pole, ten standard deviations away
        (COUNTS + "HalfCauchy(scale = 5)", "E(phi)"),  # the likelihood levels off at the Poisson's
    ],
)
def test_a_moment_that_comes_from_where_no_draw_goes_is_withheld(model, query):
    with pytest.raises(HeavyTailError, match="no draws reach"):
        bayesrun.loads(model).query(query, method="nuts")


def test_a_moment_that_owes_nothing_to_far_regions_is_given():
    answer = bayesrun.loads(VAGUE.format(100)).query("E(exp(mu))", method="nuts")
    assert answer.value == pytest.approx(7.548361, abs=4 * answer.mcse)  # by a dense grid over mu


def test_a_likelihood_that_levels_off_under_a_flat_prior_is_improper_however_well_the_chains_settle():
    with pytest.raises(bayesrun.BayesError, match="improper"):
        bayesrun.loads(COUNTS + "Flat(lower = 0)").query("E(m)", method="nuts")


@pytest.mark.parametrize(
    ("family", "query", "truth"),
    [("StudentT(2.6, 0, scale = 1)", "SD(x)", (2.6 / 0.6) ** 0.5), ("Pareto(1.4, scale = 1)", "E(x)", 3.5)],
)
def test_errors_cover_a_moment_whose_terms_have_no_variance(family, query, truth):
    model, misses = bayesrun.loads(f"node x ~ {family}"), []
    for seed in range(40):
        with suppress(bayesrun.WithheldError):
            answer = model.query(query, method="forward", seed=seed)
            misses.append(abs(answer.value - truth) > 2 * answer.mcse)
    assert len(misses) > 30 and sum(misses) <= 4
