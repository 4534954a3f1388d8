import numpy as np
import pytest
from scipy import special, stats

import bayesrun
from bayesrun.backends.gaussian.likelihood import Likelihood


def midpoints(low, high, count):
    return low + (np.arange(count) + 0.5) * (high - low) / count


def log_likelihood(family, y, *parameters):
    return sum(family.logpdf(value, *parameters) for value in y)


OUTLYING = [20.1, 20.3, 19.8, 20, 19.9]
# The model, the range that holds its mass, and its log density.
ONE_UNKNOWN = {
    "two narrow peaks": (
        "data y = [100, 100.1]; prior x ~ Normal(1, sd = 10); likelihood y ~ Normal(x^2, sd = 0.1)",
        (-11, 11),
        lambda x: stats.norm.logpdf(x, 1, 10) + log_likelihood(stats.norm, [100, 100.1], x**2, 0.1),
    ),
    "a peak far beyond the prior's": (
        f"data y = {OUTLYING}; prior x ~ Normal(0, sd = 1); likelihood y ~ StudentT(12, x, scale = 0.1)",
        (-10, 25),
        lambda x: stats.norm.logpdf(x) + log_likelihood(stats.t, OUTLYING, 12, x, 0.1),
    ),
    "a peak at a wall": (
        "data y = [3, 4]; prior x ~ Uniform(0, 10); likelihood y ~ Pareto(2, scale = x)",
        (0, 3),
        lambda x: np.log(0.1) + log_likelihood(stats.pareto, [3, 4], 2, 0, x),
    ),
    "kinks": (
        "data y = [1, 3, 2.5]; prior x ~ Normal(0, sd = 10); likelihood y ~ Laplace(x, scale = 1)",
        (-10, 15),
        lambda x: stats.norm.logpdf(x, 0, 10) + log_likelihood(stats.laplace, [1, 3, 2.5], x),
    ),
    "a rate that must not be negative": (
        "data y = [0, 3]; data d = [-1, 1]; prior x ~ Uniform(-3, 3); likelihood y ~ Poisson(1 + x * d)",
        (-1, 1),
        lambda x: -np.log(6) + stats.poisson.logpmf(0, 1 - x) + stats.poisson.logpmf(3, 1 + x),
    ),
    "far from the origin": (
        "data y = [1e6, 1000001]; prior x ~ Normal(0, sd = 1e7); likelihood y ~ Logistic(x, scale = 0.1)",
        (1e6 - 5, 1e6 + 6),
        lambda x: stats.norm.logpdf(x, 0, 1e7) + log_likelihood(stats.logistic, [1e6, 1e6 + 1], x, 0.1),
    ),
}


@pytest.mark.parametrize("name", ONE_UNKNOWN)
def test_one_unknown_agrees_with_a_fine_grid(name):
    text, (low, high), log_density = ONE_UNKNOWN[name]
    x, step = midpoints(low, high, 200_000), (high - low) / 200_000
    heights = log_density(x)
    weights, model = special.softmax(heights), bayesrun.loads(text)
    sd = np.sqrt(weights @ (x - weights @ x) ** 2)
    expected = {
        "log_evidence()": (special.logsumexp(heights) + np.log(step), 1e-6),
        "E(x)": (weights @ x, 1e-6 * sd),
        "SD(x)": (sd, 1e-6 * sd),
        "quantile(x, 0.2)": (np.interp(0.2, np.cumsum(weights), x + step / 2), 1e-5 * sd),
    }
    for query, (value, tolerance) in expected.items():
        assert model.query(query, method="quadrature").value == pytest.approx(value, abs=tolerance), query


def test_two_unknowns_agree_with_a_fine_grid():
    model = bayesrun.loads("""
    data dose = [-0.86, -0.3, -0.05, 0.73]
    data deaths = [0, 1, 3, 5]
    prior a, b ~ Flat()
    likelihood deaths ~ Binomial(5, logit = a + b * dose)
    """)
    a, b = np.meshgrid(midpoints(-10, 30, 400), midpoints(-10, 140, 500))
    pairs = zip([-0.86, -0.3, -0.05, 0.73], [0, 1, 3, 5], strict=True)
    weights = special.softmax(sum(k * (a + b * x) - 5 * np.logaddexp(0, a + b * x) for x, k in pairs))
    mean_a, mean_b = (weights * a).sum(), (weights * b).sum()
    for query, expected in ("E(a)", mean_a), ("Cov(a, b)", (weights * (a - mean_a) * (b - mean_b)).sum()):
        assert model.query(query, method="quadrature").value == pytest.approx(expected, rel=1e-6)
    upper = model.query("quantile(a, 0.9)", method="quadrature").value
    assert upper == pytest.approx(np.interp(0.9, np.cumsum(weights.sum(0)), a[0] + 0.05), abs=2e-3)
    assert model.query(f"P(a > {upper!r})", method="quadrature").value == pytest.approx(0.1, rel=1e-6)


def test_vague_priors_do_not_pass_for_heavy_tails():
    model = bayesrun.loads("""
    data y = summary(n = 13, mean = 1.998, var = 0.525)
    prior mu ~ Normal(0, var = 1000000)
    prior tau ~ Gamma(0.001, rate = 0.001)
    likelihood y ~ Normal(mu, precision = tau)
    """)
    # The prior of the mean is as good as flat.
    assert model.query("E(mu)", method="quadrature").value == pytest.approx(1.998, rel=1e-6)
    assert model.query("E(tau)", method="quadrature").value == pytest.approx(6.001 / 3.151, rel=1e-6)


def test_a_heavy_tail_that_the_evidence_leaves_has_no_mean():
    model = bayesrun.loads("data y = [3]; prior m ~ Flat(); likelihood y ~ Cauchy(m, scale = 2)")
    found = model.query("posterior(m)", method="quadrature").value
    assert found["mean"] is None
    assert found["interval"] == pytest.approx(stats.cauchy(3, 2).interval(0.95))


def test_a_discrete_unknown_is_summed_beside_a_continuous_one():
    model = bayesrun.loads("""
    data k = 9
    node fair: bool ~ Bernoulli(0.5)
    prior q ~ Beta(1, 1)
    likelihood k ~ Binomial(10, if fair then 0.5 else q)
    """)
    chance = (10 / 1024) / (10 / 1024 + 1 / 11)
    assert model.query("P(fair = true)", method="quadrature").value == pytest.approx(chance)
    assert model.query("E(q)", method="quadrature").value == pytest.approx(chance / 2 + (1 - chance) * 10 / 12)


def test_a_count_with_no_end_is_summed():
    model = bayesrun.loads("prior n ~ Poisson(10); data y = 4; likelihood y ~ Binomial(n, 0.3)")
    assert model.query("E(n)", method="quadrature").value == pytest.approx(4 + 7)


@pytest.mark.parametrize(
    "text",
    [
        "data y = [0, 0]; prior b ~ Flat(); likelihood y ~ Poisson(exp(b))",
        "data x = [-1, 1]; data y = [0, 1]; prior a, b ~ Flat(); likelihood y ~ Bernoulli(logit = a + b * x)",
    ],
)
def test_an_improper_posterior_is_refused(text):
    with pytest.raises(bayesrun.BayesError, match="improper"):
        bayesrun.loads(text).query("E(b)")


def test_three_unknowns_are_declined():
    model = bayesrun.loads(
        "data y = [1, 2]; prior a, b, c ~ Gamma(2, rate = 1); likelihood y ~ StudentT(a, b, scale = c)"
    )
    with pytest.raises(bayesrun.BayesError, match="3 continuous unknowns"):
        model.query("E(a)", method="quadrature")


@pytest.mark.parametrize("drift", [0.5, 0.01])
def test_a_costly_likelihood_is_computed_once_for_all_questions(drift, monkeypatch):
    """With little drift, the posterior of its log has a long tail."""
    rng = np.random.default_rng(1)
    y = np.cumsum(rng.normal(0, drift, 200)) + rng.normal(0, 1, 200)
    model = bayesrun.loads(
        """
        data y
        prior q, r ~ HalfNormal(sd = 2)
        node x[1] ~ Normal(0, sd = 10)
        node x[t in 2..200] ~ Normal(x[t - 1], sd = q)
        likelihood y ~ Normal(x, sd = r)
        """,
        {"y": y},
    )
    nodes, rule = np.polynomial.legendre.leggauss(200)
    q, r = np.meshgrid(0.6 + 0.6 * nodes, 1.1 + 0.7 * nodes)
    mean, variance, heights = 0, 100, stats.halfnorm.logpdf(q, 0, 2) + stats.halfnorm.logpdf(r, 0, 2)
    for value in y:
        spread = variance + r**2
        heights -= (np.log(2 * np.pi * spread) + (value - mean) ** 2 / spread) / 2
        mean, variance = mean + variance / spread * (value - mean), variance * r**2 / spread + q**2
    heights += np.log(0.6 * 0.7 * np.outer(rule, rule))
    weights, passes, compute = special.softmax(heights), [], Likelihood.__call__
    monkeypatch.setattr(Likelihood, "__call__", lambda own, batch: passes.append(len(batch)) or compute(own, batch))
    expected = {
        "log_evidence()": special.logsumexp(heights),
        "E(q)": (weights * q).sum(),
        "E(q * r)": (weights * q * r).sum(),
        "Var(r)": (weights * (r - (weights * r).sum()) ** 2).sum(),
    }
    for query, value in expected.items():
        assert model.query(query).value == pytest.approx(value, rel=1e-6), query
    assert model.query(f"P(r < {model.query('quantile(r, 0.3)').value!r})").value == pytest.approx(0.3, rel=1e-6)
    assert sum(passes) < 10_000


def test_an_event_beyond_the_fitted_surface_keeps_its_digits():
    y = np.random.default_rng(2).gamma(3, 1, 150)
    text = (
        "data y; prior k ~ LogNormal(0, sdlog = 1); prior s ~ HalfNormal(sd = 5); likelihood y ~ Weibull(k, scale = s)"
    )
    model = bayesrun.loads(text, {"y": y})
    nodes, rule = np.polynomial.legendre.leggauss(120)

    def log_mass(low, high):
        k, s = np.meshgrid(low + (high - low) * (nodes + 1) / 2, 3.5 + 2.5 * nodes)
        priors = stats.lognorm.logpdf(k, 1) + stats.halfnorm.logpdf(s, 0, 5)
        areas = (high - low) * np.outer(rule, rule)
        return special.logsumexp(priors + log_likelihood(stats.weibull_min, y, k, 0, s), b=areas)

    chance = np.exp(log_mass(3.5, 4.5) - log_mass(0.8, 3.5))
    assert chance < 1e-20
    assert model.query("P(k > 3.5)", method="quadrature").value == pytest.approx(chance, rel=1e-6, abs=0)


def test_bounds_do_not_normalise_a_flat_prior():
    model = bayesrun.loads("""
    data y = [1, 2]
    prior a ~ Flat(lower = 0, upper = 5)
    prior b ~ Flat(lower = 0, upper = a)
    likelihood y ~ Normal(b, sd = 1)
    """)
    b = midpoints(0, 5, 20_000)
    heights = (5 - b) * np.exp(log_likelihood(stats.norm, [1, 2], b))
    assert model.query("E(b)").value == pytest.approx(heights @ b / heights.sum(), rel=1e-6)
    with pytest.raises(bayesrun.InferenceError, match="the prior of `a` is improper"):
        model.query("log_evidence()")
    assert model.query("prior(E(a))").value == pytest.approx(10 / 3)


def test_quantiles_follow_a_ridge_that_runs_to_a_bound():
    y = np.cumsum(np.random.default_rng(1).normal(size=1000))
    text = """data y; prior q, r ~ HalfNormal(sd = 2); node x[1] ~ Normal(0, sd = 10)
        node x[t in 2..1000] ~ Normal(x[t - 1], sd = q); likelihood y ~ Normal(x, sd = r)"""
    found = bayesrun.loads(text, {"y": y}).query("interval(r)")
    q, r = midpoints(0.7, 1.2, 100)[:, None], midpoints(0, 0.6, 600)
    mean, variance, logs = 0.0, 100.0, -(q**2 + r**2) / 8
    for value in y:
        spread = variance + r**2
        logs = logs - (np.log(spread) + (value - mean) ** 2 / spread) / 2
        mean, variance = mean + variance / spread * (value - mean), variance * r**2 / spread + q**2
    below = np.cumsum(np.exp(logs - logs.max()).sum(axis=0))
    assert found.method == "quadrature"
    assert found.value == pytest.approx(np.interp([0.025, 0.975], below / below[-1], r + 0.0005), abs=2e-5)
