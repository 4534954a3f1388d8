"""Gibbs means must lie within their own standard errors of a sum over a grid."""

import numpy as np
import pytest
from conjugate_models import DATA, problem_of
from scipy import special, stats

from bayesrun.algebra.build import take
from bayesrun.backends.sampling.gibbs.chains import gibbs
from bayesrun.errors import Declined, WithheldError
from bayesrun.limits import Budget
from bayesrun.posteriors.base import Settings

Y, X, COUNTS = DATA["y"], DATA["x"], DATA["counts"]


def element(problem, name, position=0):
    return take(next(variable for variable in problem.variables if variable.name == name), position)


def assert_mean(posterior, quantity, values, log_weights):
    estimate = posterior.marginal(quantity).mean()
    assert estimate.method == "gibbs"
    assert abs(estimate.value - np.sum(values * special.softmax(log_weights))) < 4 * estimate.mcse


def test_independent_priors_on_a_mean_and_a_precision():
    problem = problem_of(
        "prior m ~ Normal(0, sd = 1); prior r ~ Gamma(2, rate = 1); likelihood y ~ Normal(m, precision = r)"
    )
    m, r = np.meshgrid(np.linspace(-2, 6, 200), np.linspace(0.001, 2, 300))
    weights = stats.norm.logpdf(m) + stats.gamma.logpdf(r, 2) + sum(stats.norm.logpdf(y, m, r**-0.5) for y in Y)
    posterior = gibbs(problem, Settings())
    assert_mean(posterior, element(problem, "m"), m, weights)
    assert_mean(posterior, element(problem, "r"), r, weights)
    steps = "\n".join(posterior.steps())
    assert "`m`, given `r`" in steps
    assert "r ~ Gamma(shape = 14" in steps
    assert "precision = 1 + 24 * r" in steps


def test_a_scale_with_no_closed_conditional_is_sliced():
    problem = problem_of(
        "prior m ~ Normal(0, sd = 5); prior tau ~ HalfCauchy(scale = 2); prior c[k in 1..24] ~ Normal(m, sd = tau)\n"
        "likelihood y ~ Normal(c, sd = 0.5); node new ~ Normal(m, sd = tau)"
    )
    m, tau = np.meshgrid(np.linspace(-1, 7, 200), np.linspace(0.01, 6, 300))
    weights = stats.norm.logpdf(m, 0, 5) + stats.cauchy.logpdf(tau, 0, 2)
    weights += sum(stats.norm.logpdf(y, m, np.hypot(tau, 0.5)) for y in Y)
    posterior = gibbs(problem, Settings(draws=2000))
    assert_mean(posterior, element(problem, "tau"), tau, weights)
    assert_mean(posterior, element(problem, "new"), m, weights)


def test_a_change_point_is_enumerated():
    problem = problem_of(
        "prior last ~ DiscreteUniform(1, 24); prior u, v ~ Exponential(rate = 1)\n"
        "likelihood counts[i in 1..24] ~ Poisson(if i <= last then u else v)"
    )
    last, early = np.arange(1, 25), np.cumsum(COUNTS)
    parts = ((early, last), (COUNTS.sum() - early, 24 - last))
    weights = sum(special.gammaln(1 + total) - (1 + total) * np.log(1 + rows) for total, rows in parts)
    assert_mean(gibbs(problem, Settings(draws=2000)), element(problem, "last"), last, weights)


def test_elements_move_together_when_no_row_reads_two():
    problem = problem_of("prior a[k in 1..3] ~ Normal(0, sd = 1); likelihood counts ~ Poisson(log_rate = a[h])")
    a = np.linspace(-3, 4, 500)
    weights = stats.norm.logpdf(a) + sum(stats.poisson.logpmf(count, np.exp(a)) for count in COUNTS[DATA["h"] == 2])
    assert_mean(gibbs(problem, Settings(draws=2000)), element(problem, "a", 1), a, weights)


def test_conditions_restrict_the_draws():
    problem = problem_of("prior m ~ Flat(); likelihood y ~ Normal(m, sd = 5)")
    m = np.linspace(5, 12, 5000)
    posterior = gibbs(problem._replace(conditions=(element(problem, "m") > 5,)), Settings(draws=2000))
    assert_mean(posterior, element(problem, "m"), m, stats.norm.logpdf(m, Y.mean(), 5 / np.sqrt(24)))


def test_a_simplex_with_no_closed_conditional_is_declined():
    with pytest.raises(Declined, match="`p`"):
        gibbs(problem_of("prior p ~ Dirichlet([1, 1, 1]); likelihood flips ~ Bernoulli(p[1])"), Settings())


def test_an_answer_is_withheld_when_time_runs_out():
    problem = problem_of("prior m ~ Cauchy(0, scale = 1); likelihood y ~ Normal(m, sd = 1)")
    with pytest.raises(WithheldError, match="time"):
        gibbs(problem, Settings(budget=Budget(deadline=0)))
