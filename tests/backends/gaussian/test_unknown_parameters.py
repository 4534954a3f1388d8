"""Parameters of linear Gaussian models, with the hidden variables integrated out."""

import numpy as np
import pytest
from dense_gaussians import conditioned, state_space
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, norm

import bayesrun
from bayesrun.algebra.emission.density import compile_density
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array
from bayesrun.backends.gaussian.collapse import collapse
from bayesrun.limits import Budget
from bayesrun.model.laws import Problem

NOISES = {
    "[[p[3], 0.1], [0.1, 1]]": lambda p: [[p[2], 0.1], [0.1, 1]],
    "[[p[3], 0], [0, 0]]": lambda p: [[p[2], 0], [0, 0]],
    "p[3] * [[2, 0], [0, 0]]": lambda p: [[2 * p[2], 0], [0, 0]],
}


@pytest.mark.parametrize("noise", NOISES)
def test_the_likelihood_and_its_gradient(noise):
    y = np.random.default_rng(0).normal(size=(90, 2))
    y[3], y[5, 0] = np.nan, np.nan
    model = bayesrun.loads(
        f"""
        data y
        prior p[k in 1..6] ~ Uniform(0.1, 0.9)
        node x[1, *] ~ MultivariateNormal([0, 0], cov = identity(2))
        node x[t in 2..90, *] ~ MultivariateNormal([[p[1], -p[2]], [1, 0]] @ x[t - 1], cov = {noise})
        let C = [[1, 0], [p[4], 1]]
        likelihood y[t in 1..90, *] ~ MultivariateNormal(p[6] + C @ x[t], cov = [[1, p[5]], [p[5], 2]])
        """,
        {"y": y},
    )._evaluator.model
    seen, parameters = np.flatnonzero(~np.isnan(y.ravel())), model.variables[0]

    def dense(p):
        arrays = [[p[0], -p[1]], [1, 0]], NOISES[noise](p), [[1, 0], [p[3], 1]], [[1, p[4]], [p[4], 2]]
        cov = state_space(90, np.eye(2), *map(np.array, arrays))[np.ix_(180 + seen, 180 + seen)]
        return multivariate_normal.logpdf(y.ravel()[seen] - p[5], cov=cov)

    (potential,) = collapse(Problem(tuple(model.laws)), Budget(), {parameters}).problem.potentials
    point = np.array([0.5, 0.3, 0.7, 0.4, 0.6, 0.2])
    value, gradient = compile_density(potential.log_density(), [parameters])(point)
    assert value == pytest.approx(dense(point), rel=1e-10)
    assert evaluate(Array(potential.log_density()), {parameters: point[None]}) == pytest.approx(value)
    assert gradient == pytest.approx([(dense(point + h) - dense(point - h)) / 2e-5 for h in 1e-5 * np.eye(6)], rel=1e-6)


LEVEL = """
data y
prior q, r ~ HalfNormal(sd = 2)
node x[1] ~ Normal(0, sd = 10)
node x[t in 2..40] ~ Normal(x[t - 1], sd = q)
likelihood y ~ Normal(x, sd = r)
"""


def local_level():
    rng = np.random.default_rng(1)
    y = rng.normal(size=40).cumsum() + rng.normal(size=40)

    def dense(q, r):
        states = 100 + q**2 * np.minimum.outer(np.arange(40), np.arange(40))
        cov = np.block([[states, states], [states, states + r**2 * np.eye(40)]])
        return conditioned(np.zeros(80), cov, 40 + np.arange(40), y)

    return bayesrun.loads(LEVEL, {"y": y}), dense


def test_maximum_likelihood_of_a_local_level():
    model, dense = local_level()
    best = minimize(lambda p: -dense(*p)[2], [1, 1], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-12}).x
    assert list(model.query("mle()").value.values()) == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("method", [None, "nuts"])
def test_the_posterior_of_parameters_and_states(method):
    model, dense = local_level()
    grid = [(q, r) for q in np.arange(0.05, 2.5, 0.1) for r in np.arange(0.05, 2.5, 0.1)]
    found = [dense(q, r) for q, r in grid]
    logs = np.array([log for *_, log in found]) - np.square(grid).sum(axis=1) / 8
    weights = np.exp(logs - logsumexp(logs))
    for query, values in ("E(q)", np.array(grid)[:, 0]), ("E(x[20])", [mean[19] for mean, *_ in found]):
        answer = model.query(query, method=method)
        assert answer.value == pytest.approx(weights @ values, abs=4 * (answer.mcse or 5e-4))


def test_states_are_averaged_exactly_over_two_parameters():
    rng = np.random.default_rng(1)
    y = rng.normal(size=250).cumsum() + rng.normal(size=250)
    model = bayesrun.loads(LEVEL.replace("sd = 10", "sd = q").replace("40", "250"), {"y": y})
    # Along the axes of a random walk's covariance, the states are independent.
    scales, axes = np.linalg.eigh(np.minimum.outer(np.arange(250), np.arange(250)) + 1)
    grid = np.array([(q, r) for q in np.arange(0.01, 2.5, 0.02) for r in np.arange(0.01, 2.5, 0.02)])
    signal, noise, two = grid[:, :1] ** 2 * scales, grid[:, 1:] ** 2, axes[18:20]
    logs = -(np.log(signal + noise) + (y @ axes) ** 2 / (signal + noise)).sum(axis=1) / 2
    means = signal / (signal + noise) * (y @ axes) @ two.T
    covs = np.tensordot(signal * noise / (signal + noise), two * two[:, None], (1, 2))
    weights = softmax(logs - np.square(grid).sum(axis=1) / 8)
    mean = weights @ means
    cov = np.tensordot(weights, covs, 1) + (means - mean).T * weights @ (means - mean)
    rise = norm.cdf(means @ [-1, 1] / np.sqrt(covs @ [-1, 1] @ [-1, 1]))
    expected = {
        "E(x[19..20])": mean,
        "Var(x[19..20])": np.diag(cov),
        "Cov(x[19], x[20])": cov[0, 1],
        "E(q * x[20])": weights @ (grid[:, 0] * means[:, 1]),
        "P(x[20] > x[19])": weights @ rise,
    }
    for query, value in expected.items():
        answer = model.query(query)
        assert (answer.method, answer.value) == ("quadrature", pytest.approx(value, rel=1e-6))
    summary = model.query("posterior(x)").value["x[20]"]
    below = norm.cdf(np.array([summary["median"], *summary["interval"]])[:, None], means[:, 1], covs[:, 1, 1] ** 0.5)
    assert below @ weights == pytest.approx([0.5, 0.025, 0.975], rel=1e-6)


def test_a_variance_that_does_not_exist_is_not_averaged():
    text = LEVEL.replace("HalfNormal(sd = 2)", "HalfCauchy(scale = 2)")
    model = bayesrun.loads(text, {"y": [1, 2] + 38 * [None]})
    with pytest.raises(bayesrun.BayesError, match="cannot average"):
        model.query("Var(x[40])", method="quadrature")


def test_a_forecast_that_improbable_slopes_would_blow_up_is_not_averaged():
    rng = np.random.default_rng(0)
    y = lfilter([1], [1, -0.9], rng.normal(size=1000)) + 0.5 * rng.normal(size=1000)
    text = """
    data y
    prior a ~ Normal(0, sd = 0.5)
    node x[1] ~ Normal(0, sd = 2)
    node x[t in 2..1700] ~ Normal(a * x[t - 1], sd = 1)
    likelihood y[t in 1..1000] ~ Normal(x[t], sd = 0.5)
    """
    model = bayesrun.loads(text, {"y": y})
    assert model.query("SD(x[1020])", method="quadrature").value == pytest.approx(0.19**-0.5, rel=0.15)
    for query in "SD(x[1700])", "E(x[5] / a)":
        with pytest.raises(bayesrun.BayesError, match="cannot average"):
            model.query(query, method="quadrature")


def test_probabilistic_pca_finds_the_discarded_eigenvalues():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(80, 2)) @ rng.normal(size=(2, 5)) + 0.5 * rng.normal(size=(80, 5))
    text = """
    data y
    prior W[j in 1..5, k in 1..2] ~ Normal(0, sd = 5)
    prior noise ~ Exponential(rate = 1)
    node z[i in 1..80, k in 1..2] ~ Normal(0, sd = 1)
    likelihood y[i in 1..80, j in 1..5] ~ Normal(dot(W[j], z[i]), var = noise)
    """
    expected = np.linalg.eigvalsh(y.T @ y / 80)[:3].mean()
    assert bayesrun.loads(text, {"y": y}).query("mle()").value["noise"] == pytest.approx(expected, rel=1e-5)


def test_a_mixture_of_factor_analysers_reaches_the_maximum():
    rng = np.random.default_rng(2)
    classes = rng.integers(2, size=60)
    y = 4 * classes[:, None] + rng.normal(size=(60, 1)) * np.array([[1, 2, 0], [0, -1, 2]])[classes]
    y += 0.4 * rng.normal(size=y.shape)
    text = """
    data y
    prior share ~ Beta(1, 1)
    prior centre[c in 1..2, j in 1..3], W[c in 1..2, j in 1..3] ~ Normal(0, sd = 5)
    prior noise ~ Exponential(rate = 1)
    node Q[i in 1..60] ~ Categorical([share, 1 - share])
    node z[i in 1..60] ~ Normal(0, sd = 1)
    likelihood y[i in 1..60, j in 1..3] ~ Normal(centre[Q[i], j] + W[Q[i], j] * z[i], var = noise)
    """

    def loss(p):
        centres, loadings = p[1:13].reshape(2, 2, 3)
        covs = [np.outer(own, own) + p[13] * np.eye(3) for own in loadings]
        logs = [multivariate_normal.logpdf(y, *own) for own in zip(centres, covs, strict=True)]
        return -logsumexp(logs, axis=0, b=[[p[0]], [1 - p[0]]]).sum()

    found = np.array(list(bayesrun.loads(text, {"y": y}).query("mle()").value.values()))
    truth, bounds = [0.5, 0, 0, 0, 4, 4, 4, 1, 2, 0, 0, -1, 2, 0.16], [(0.1, 0.9), *[(None, None)] * 12, (0.01, 5)]
    assert loss(found) == pytest.approx(minimize(loss, truth, bounds=bounds).fun, abs=1e-4)


def test_a_mixture_of_factor_analysers_with_many_rows():
    y, loadings = 2 * np.random.default_rng(5).normal(size=(40, 3)), np.array([[1, 2, 0], [0, -1, 2]])
    text = """
    data y; data W
    node Q[i in 1..40] ~ Categorical([0.5, 0.5])
    node z[i in 1..40] ~ Normal(0, sd = 1)
    likelihood y[i in 1..40, j in 1..3] ~ Normal(W[Q[i], j] * z[i], var = 1)
    """
    model = bayesrun.loads(text, {"y": y, "W": loadings})
    joint = np.array([multivariate_normal.pdf(y, cov=np.outer(own, own) + np.eye(3)) / 2 for own in loadings])
    assert model.query("log_evidence()").value == pytest.approx(np.log(joint.sum(axis=0)).sum())
    answer = model.query("E(z[1])")
    assert answer.value == pytest.approx(joint[:, 0] @ loadings @ y[0] / 6 / joint[:, 0].sum(), abs=4 * answer.mcse)


def test_a_moving_average_observed_without_noise():
    shocks = np.random.default_rng(3).normal(size=81)
    y = 2 + shocks[1:] + 0.6 * shocks[:-1]
    text = """
    data y
    prior level ~ Normal(0, sd = 10)
    prior share ~ Uniform(-1, 1)
    prior s ~ HalfNormal(sd = 3)
    node x[1, *] ~ MultivariateNormal([0, 0], cov = s^2 * identity(2))
    node x[t in 2..81, *] ~ MultivariateNormal([level + share * x[t - 1, 2], 0], cov = s^2 * [[1, 1], [1, 1]])
    observe x[2..81, 1] = y
    """

    def loss(p):
        cov = (1 + p[1] ** 2) * np.eye(80) + p[1] * (np.eye(80, k=1) + np.eye(80, k=-1))
        return -multivariate_normal.logpdf(y - p[0], cov=p[2] ** 2 * cov)

    best = minimize(loss, [2, 0.5, 1], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-12}).x
    assert list(bayesrun.loads(text, {"y": y}).query("mle()").value.values()) == pytest.approx(best, abs=1e-5)
