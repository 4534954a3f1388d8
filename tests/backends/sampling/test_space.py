"""Transforms and their Jacobians, against determinants by finite differences."""

import numpy as np
import pytest
from problems import Lowered

from bayesrun.algebra.build import total
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array
from bayesrun.backends.sampling.ancestry import split
from bayesrun.backends.sampling.preparation import spaces
from bayesrun.backends.sampling.search.starts import find_start
from bayesrun.backends.sampling.space.space import Space
from bayesrun.limits import Budget

HYPER = "prior m ~ Normal(0, sd = 1)\nprior s ~ Exponential(rate = 1)\n"
MODELS = {
    "bounds": "prior a ~ Flat(upper = 2)\nprior b ~ Uniform(a, 3)\nprior c ~ Beta(2, 3)\nprior d ~ Gamma(2, rate = c)",
    "bounds by row": "prior a[i in 1..3] ~ Normal(0, sd = 1, lower = [-inf, 0, 1][i], upper = [2, inf, 4][i])",
    "pieces": "prior a[1] ~ Beta(2, 2)\nprior a[i in 2..3] ~ Exponential(rate = a[1])",
    "bound by the element before": "prior a[1] ~ Uniform(0, 1)\nprior a[i in 2..4] ~ Uniform(0, a[i - 1])",
    "ordered": "prior a[k in 1..3] ~ Ordered(Normal(k, sd = 1))",
    "ordered above": "prior a[k in 1..3] ~ Ordered(Normal(k, sd = 1, lower = -1))",
    "ordered within": "prior a[k in 1..3] ~ Ordered(Uniform([0, -1, 1][k], [5, 2, 3][k]))",
    "simplexes": "prior a[k in 1..2] ~ Dirichlet([0.5, 2, 1, 3])",
    "covariance": "prior a ~ InverseWishart(5, scale = identity(3))",
    "correlation": "prior a ~ LKJ(4, 2)",
    "hierarchy": HYPER + "prior a[j in 1..3] ~ Normal(m, sd = s)\nprior b[j in 1..3] ~ StudentT(3, a[j], scale = s)",
    "log-normal hierarchy": HYPER + "prior a[j in 1..3] ~ LogNormal(m, sdlog = s)",
    "truncated hierarchy": HYPER
    + "prior a[j in 1..3] ~ Normal(m, sd = s, lower = [-inf, 0, 1][j], upper = [2, inf, 4][j])",
    "random walks": HYPER
    + """node a[1] ~ Normal(m, sd = 1)\nnode b[1] ~ Normal(0, sd = 1)
        node a[t in 2..4] ~ Normal(a[t - 1] + b[t - 1], sd = s)
        node b[t in 2..4] ~ Laplace(a[t] / 2, scale = s)""",
    "measured": HYPER
    + """node a[1] ~ Normal(0, sd = 1)\nnode a[t in 2..4] ~ Normal(a[t - 1], sd = 1)
        data y = [1, 2, 0]\nlikelihood y ~ Normal(2 * a[[4, 1, 2]] + m, sd = s)""",
    "normal vectors": HYPER + "prior a[j in 1..2] ~ MultivariateNormal([m, 1], cov = [[1 + s, s], [s, 1 + s]])",
    "gaps": "prior m ~ Normal(0, sd = 1)\ndata y = [[1, NA], [NA, 2], [0, 1]]\n"
    "likelihood y[i in 1..3] ~ MultivariateNormal([m, m], cov = [[2, 1], [1, 2]])",
    "inequalities": HYPER + "prior a ~ Normal(0, sd = 1)\nobserve 2 * a - m > s, m < 1",
}


def coordinates(space, position):
    """The elements that the usual density of each law is with respect to."""
    parts = []
    for block in space.blocks:
        law, kind = block.law, block.law.distribution.support.kind
        own = law.positions[..., :-1] if kind == "simplex" else law.positions
        if kind in ("covariance", "correlation"):
            own = own[(..., *np.tril_indices(own.shape[-1], -(kind == "correlation")))]
        parts.append(space.values(law.variable, position[None])[0, own[own >= 0]])
    return np.concatenate(parts)


@pytest.mark.parametrize("name", MODELS)
def test_density_is_the_models_times_the_jacobian(name):
    problem, rng = Lowered(MODELS[name]).problem, np.random.default_rng(3)
    space = Space(problem, "whitened")
    for numbers in space.tuning.values():
        numbers[:] = rng.uniform(0, 2, numbers.size)
    for position in rng.uniform(-1.5, 1.5, (3, space.dimension)):
        steps = 1e-6 * np.eye(space.dimension)
        jacobian = [(coordinates(space, position + h) - coordinates(space, position - h)) / 2e-6 for h in steps]
        values = {variable: space.values(variable, position[None]) for variable in space.continuous}
        joint = sum(total(law.distribution.guarded_log_density(law.value), law.plate) for law in problem.laws)
        height, slope = space.density(position)
        assert height == pytest.approx(evaluate(Array(joint), values)[0] + np.linalg.slogdet(jacobian)[1], abs=1e-5)
        expected = [(space.density(position + h)[0] - space.density(position - h)[0]) / 2e-6 for h in steps]
        assert slope == pytest.approx(expected, rel=1e-4, abs=1e-5)


def test_weights_and_probabilities_too_small_for_floats_keep_their_density():
    space = Space(Lowered("prior w ~ Dirichlet([0.001, 0.001])\nprior p ~ Beta(0.001, 0.001)").problem, "declared")
    assert space.density(np.array([-3000.0, 3000.0]))[1] == pytest.approx([0.001, -0.001])


def test_recentring_keeps_the_values():
    space = Space(
        Lowered(MODELS["hierarchy"] + "\ndata y = [1, 2, 3]\nlikelihood y ~ Normal(b, sd = 0.1)").problem, "adapted"
    )
    points = np.random.default_rng(1).normal(size=(50, space.dimension))
    slopes = np.array([space.density(point)[1] for point in points])
    new, moved = space.refitted([(block, points, slopes) for block in space.recentred], points)
    assert not np.allclose(moved, points)
    for variable in space.continuous:
        assert new.values(variable, moved) == pytest.approx(space.values(variable, points))


def test_only_the_ancestors_of_evidence_are_kept():
    text = HYPER + "prior a[j in 1..4] ~ Normal(m, sd = 1)\ndata y = [1, 2]\nlikelihood y ~ Normal(a[[1, 3]], sd = 1)"
    core, rest = split(Lowered(text).problem)
    assert {law.name: law.positions.tolist() for law in core.laws if law.variable} == {"m": [0], "a": [0, 2]}
    assert {law.name: law.positions.tolist() for law in rest} == {"s": [0], "a": [1, 3]}


@pytest.mark.parametrize("seed", range(3))
def test_every_chain_starts_near_the_answer_however_many_groups_there_are(seed):
    rng = np.random.default_rng(seed)
    counts = rng.binomial(100, 1 / (1 + np.exp(-rng.normal(-0.5, 0.8, 3000))))
    text = f"""data y = {counts.tolist()}
        prior mu ~ Normal(0, sd = 2); prior tau ~ HalfNormal(sd = 1); prior a[g in 1..3000] ~ Normal(mu, sd = tau)
        likelihood y ~ Binomial(100, logit = a)"""
    start = find_start(*next(spaces(Lowered(text).problem, "whitened", rng)), rng, Budget())
    (tau,) = (variable for variable in start.space.continuous if variable.name == "tau")
    assert start.space.values(tau, start.positions) == pytest.approx(0.8, abs=0.06)
