import numpy as np
import pytest
from problems import Lowered
from scipy import stats
from scipy.special import logsumexp

from bayesrun.backends.sampling.space.space import Space
from bayesrun.model.repeats import counted

RANDOM = np.random.default_rng(0)
Y, GROUP, X = RANDOM.poisson(2, 3000), RANDOM.integers(3, size=3000), RANDOM.integers(2, size=(3000, 2))
DATA = f"data y = {Y.tolist()}; data g = {(GROUP + 1).tolist()}; data X = {X.tolist()}\nprior b[k in 1..2] ~ Flat()\n"


def test_repeated_rows_are_computed_once_and_count_in_full():
    text = "node z[k in 1..3] ~ Bernoulli(0.3)\nlikelihood y ~ Poisson(log_rate = 0.01 * z[g] + X @ b)"
    problem, b = Lowered(DATA + text).problem, np.array([0.2, 0.5])
    short, counts = counted(problem.laws[-1])
    assert short.plate.size < 200 and counts.values.sum() == 3000
    logs = [np.bincount(GROUP, stats.poisson.logpmf(Y, np.exp(0.01 * z + X @ b))) for z in (0, 1)]
    expected = logsumexp(logs, axis=0, b=[[0.7], [0.3]]).sum()
    assert Space(problem, "declared").density(b)[0] == pytest.approx(expected, rel=1e-12)


def test_rows_that_read_different_unknowns_are_not_alike():
    text = "prior e[i in 1..3000] ~ Normal(0, sd = 1)\nlikelihood y ~ Poisson(log_rate = e + X @ b)"
    assert counted(Lowered(DATA + text).problem.laws[-1]) is None
