"""Spike-and-slab priors, against a sum over which coefficients are in the slab."""

import itertools

import numpy as np
import pytest
from problems import Lowered
from scipy import stats
from scipy.special import betaln, logsumexp

import bayesrun
from bayesrun.backends.sampling.space.space import Space
from bayesrun.errors import WithheldError

RANDOM = np.random.default_rng(1)
X = RANDOM.normal(size=(60, 4)) + 0.5 * RANDOM.normal(size=(60, 1))
Y = X @ [1, -0.35, 0.2, 0] + RANDOM.normal(size=60)
MIXTURE = "prior b[j in 1..4] ~ Mixture([w, 1 - w], [Normal(0, sd = {1}), Normal(0, sd = {0})])"
INDICATORS = "prior g[j in 1..4] ~ Bernoulli(w)\nprior b[j in 1..4] ~ Normal(0, sd = if g[j] then {1} else {0})"
PRIORS = {
    "mixture": (0.001, 2, MIXTURE),
    "vague slab": (0.001, 100, MIXTURE),
    "wide spike": (1, 20, MIXTURE),
    "indicators": (0.03, 2, INDICATORS),
    "exact zeros": (0, 2, "prior b[j in 1..4] ~ ZeroInflated(1 - w, Normal(0, sd = {1}))"),
}


@pytest.mark.parametrize("name", PRIORS)
def test_variable_selection(name):
    spike, width, prior = PRIORS[name]
    logs, means = [], []
    for slab in map(np.array, itertools.product([0, 1], repeat=4)):
        variances = np.where(slab, width, spike) ** 2
        spread = X * variances @ X.T + np.eye(60)
        logs.append(stats.multivariate_normal.logpdf(Y, cov=spread) + betaln(1 + slab.sum(), 5 - slab.sum()))
        means.append([*variances * (X.T @ np.linalg.solve(spread, Y)), (1 + slab.sum()) / 6])
    expected = np.exp(logs - logsumexp(logs)) @ means
    text = f"data X; data y\nprior w ~ Beta(1, 1)\n{prior.format(spike, width)}\nlikelihood y ~ Normal(X @ b, sd = 1)"
    model = bayesrun.loads(text, {"X": X, "y": Y})
    for query, right in ("E(b)", expected[:4]), ("E(w)", expected[4]), ("log_evidence()", logsumexp(logs)):
        answer = model.query(query, method="nuts")
        # A slab with a chance of one in thousands may go unseen.
        assert np.all(np.abs(np.subtract(answer.value, right)) < 4 * np.array(answer.mcse) + 2e-4), query


@pytest.mark.parametrize("share", [0.02, 0.7])
def test_the_coordinates_give_back_the_prior(share):
    text = f"prior b ~ Mixture([{share}, {1 - share}], [Normal(0.3, sd = 0.05), Laplace(0, scale = 1)])"
    space = Space(Lowered(text).problem, "whitened")
    grid = np.array([*itertools.product(np.arange(-25, 25, 0.01), np.arange(-5, 5, 0.4))])
    masses = np.exp([space.density(point)[0] for point in grid]) * 0.01 * 0.4
    values = space.values(space.continuous[0], grid)[:, 0]
    expected = [1, share * 0.3, share * (0.09 + 0.0025) + (1 - share) * 2]
    assert [masses @ values**power for power in range(3)] == pytest.approx(expected, abs=3e-3)


def test_a_slab_with_no_mean_still_has_its_mean_withheld():
    text = """prior b ~ Mixture([0.5, 0.5], [Normal(0, sd = 0.01), Cauchy(0, scale = 1)])
        data y = 1; likelihood y ~ Bernoulli(logit = b)"""
    with pytest.raises(WithheldError, match="may not exist"):
        bayesrun.loads(text).query("E(b)", method="nuts")
