"""Each model must come out in the family that the textbooks give, with the same joint density as it went in."""

import pytest
from conjugate_models import assert_same_density, problem_of, unknowns_left

from bayesrun.backends.conjugate import factors, rows
from bayesrun.backends.conjugate.normal import squares
from bayesrun.backends.conjugate.update import marginalise, update
from bayesrun.limits import Budget

BETA, GAMMA = "prior p ~ Beta(2, 3); ", "prior r ~ Gamma(2, rate = 3); "
S2 = "prior s2 ~ InverseGamma(3, scale = 2); "
AB = "prior a, b ~ Normal(1, sd = 3); "
ROWS_OF_Y = "likelihood Y[i in 1..24, *] ~ MultivariateNormal"

CONJUGATE = [
    (BETA + "likelihood flips ~ Bernoulli(p)", "Beta"),
    (BETA + "likelihood flips ~ Bernoulli(1 - p)", "Beta"),
    (BETA + "likelihood flips ~ Bernoulli(if h == 1 then p else if h == 2 then 1 - p else 0.3)", "Beta"),
    (BETA + "likelihood flips ~ Bernoulli(p * (h == 1) + (1 - p) * (h != 1))", "Beta"),
    (BETA + "likelihood h ~ Categorical([p / 2, p / 2, 1 - p])", "Beta"),
    (BETA + "likelihood h ~ Categorical([p^2, 2 * p * (1 - p), (1 - p)^2])", "Beta"),
    (BETA + "likelihood counts ~ Binomial(counts + h, p); likelihood g ~ Geometric(p)", "Beta"),
    (BETA + "likelihood counts ~ NegativeBinomial(r = 2.5, p = p)", "Beta"),
    ("prior p ~ Uniform(0, 1); likelihood flips ~ Bernoulli(p)", "Beta"),
    ("prior p ~ Uniform(0.2, 0.6); likelihood flips ~ Bernoulli(p)", "Truncated"),
    ("prior p ~ Jeffreys(); likelihood flips ~ Bernoulli(1 - p)", "Beta"),
    ("prior p, q ~ Beta(2, 2); likelihood flips ~ Bernoulli(if x > 1 then p else q)", "Beta Beta"),
    ("prior p[k in 1..6] ~ Beta(k, 2); likelihood flips ~ Bernoulli(p[g])", "Beta"),
    ("prior p[1] ~ Uniform(0, 1); prior p[k in 2..3] ~ Beta(k, 2); likelihood flips ~ Bernoulli(p[h])", "Beta Beta"),
    (BETA + "potential 3 * log(p) + 2 * log(2 - 2 * p)", "Beta"),
    ("prior p ~ Dirichlet([1, 2, 3]); likelihood h ~ Categorical(p)", "Dirichlet"),
    ("prior p ~ Dirichlet([1, 2, 3]); data n = [4, 0, 2]; likelihood n ~ Multinomial(6, p)", "Dirichlet"),
    ("prior p[k in 1..5] ~ Dirichlet([1, k, 3]); likelihood h[i in 1..24] ~ Categorical(p[g[i]])", "Dirichlet"),
    (GAMMA + "likelihood counts ~ Poisson(r * w)", "Gamma"),
    (GAMMA + "likelihood counts ~ Poisson(log_rate = log(r) + log(w))", "Gamma"),
    (GAMMA + "likelihood t ~ Exponential(scale = 1 / r)", "Gamma"),
    (GAMMA + "likelihood t ~ Censored(Exponential(rate = r), right = flips == 1)", "Gamma"),
    (GAMMA + "likelihood t ~ Gamma(w, rate = r)", "Gamma"),
    (GAMMA + "likelihood t ~ Pareto(r, scale = 0.01)", "Gamma"),
    (GAMMA + "likelihood t ~ Weibull(2, scale = 1 / sqrt(r))", "Gamma"),
    (GAMMA + "likelihood t ~ Exponential(rate = r, lower = 0.01)", "Gamma"),
    (GAMMA + "likelihood y ~ Normal(x, sd = w / sqrt(r))", "Gamma"),
    ("prior r ~ Gamma(2, rate = 3, lower = 1, upper = 4); likelihood counts ~ Poisson(r)", "Truncated"),
    ("prior r[k in 1..5] ~ Jeffreys(); likelihood counts ~ Poisson(r[g] * w)", "Gamma"),
    ("prior r ~ Flat(lower = 0); likelihood counts ~ Poisson(r)", "Gamma"),
    (S2 + "likelihood y ~ Laplace(3, scale = s2)", "InverseGamma"),
    (S2 + "likelihood t ~ Gamma(2, scale = s2)", "InverseGamma"),
    (S2 + "likelihood t ~ HalfNormal(sd = sqrt(s2))", "InverseGamma"),
    ("prior top ~ Pareto(2, scale = 1); likelihood t ~ Uniform(0, top)", "Pareto"),
    ("prior top[k in 1..3] ~ Pareto(2, scale = 1); likelihood t ~ Uniform(0, 2 * top[h])", "Pareto"),
    ("prior m ~ Normal(1, sd = 2); likelihood y ~ Normal(m, sd = w)", "Normal"),
    ("prior m ~ Normal(1, sd = 2); likelihood t ~ LogNormal(m, sdlog = 2)", "Normal"),
    ("prior m ~ HalfNormal(sd = 2); likelihood y ~ Normal(m * x, sd = 3)", "Truncated"),
    ("prior m ~ Exponential(rate = 2); likelihood y ~ Normal(m, sd = 3)", "Truncated"),
    ("prior m ~ Flat(); potential 3 * m - m^2", "Normal"),
    ("prior m, v ~ Jeffreys(); likelihood y ~ Normal(m, var = v)", "InverseGamma Normal"),
    ("prior m, s ~ Jeffreys(); likelihood y ~ Normal(m, sd = s)", "GeneralisedGamma Normal"),
    (GAMMA + "prior m ~ Normal(0, precision = 2 * r); likelihood y ~ Normal(m, sd = r^-0.5)", "Gamma Normal"),
    (AB + "likelihood y ~ Normal(a + b * x, sd = w); likelihood t ~ Normal(b, sd = 1)", "MultivariateNormal"),
    (AB + "likelihood y ~ Normal(if x > 1 then a else b, sd = 2)", "MultivariateNormal"),
    (AB + "likelihood y[i in 1..24] ~ Normal([0, a, b][h[i]] + a * x[i], sd = 2)", "MultivariateNormal"),
    (
        "prior b[k in 1..3] ~ Flat(); " + S2 + "likelihood y ~ Normal(X @ b, var = s2 * w)",
        "InverseGamma MultivariateNormal",
    ),
    (
        S2 + "prior b ~ MultivariateNormal([1, 2], cov = s2 * V); likelihood y ~ Normal(Y @ b, var = s2)",
        "InverseGamma MultivariateNormal",
    ),
    (S2 + "prior a[k in 1..6] ~ Normal(k, var = s2); likelihood y ~ Normal(a[g], var = s2)", "InverseGamma Normal"),
    (
        "prior a[k in 1..3], b[k in 1..3], v[k in 1..3] ~ Jeffreys()\n"
        "likelihood y ~ Normal(a[h] + b[h] * x, var = v[h])",
        "InverseGamma MultivariateNormal",
    ),
    (
        "prior a, b, u, v ~ Jeffreys(); likelihood y ~ Normal(if x > 1 then a else b, var = if x > 1 then u else v)",
        "InverseGamma InverseGamma Normal Normal",
    ),
    (AB + "prior c[k in 1..5] ~ Normal(a, sd = 1); likelihood y ~ Normal(c[g] + b * x, sd = w)", "MultivariateNormal"),
    (
        AB + "prior c[k in 1..90] ~ Normal(a, sd = 1); likelihood y ~ Normal(c[g] + b * x, sd = w)",
        "MultivariateNormal Normal",
    ),
    (
        "prior c[k in 1..5], d[k in 1..3] ~ Normal(0, sd = 1); likelihood y ~ Normal(c[g] + d[h], sd = 1)",
        "MultivariateNormal",
    ),
    (
        "node z[1] ~ Normal(0, sd = 1); node z[k in 2..24] ~ Normal(z[k - 1], sd = 1)\n"
        "likelihood y ~ Normal(z, sd = w)",
        "MultivariateNormal",
    ),
    ("prior m ~ MultivariateNormal([1, 2], precision = V); " + ROWS_OF_Y + "(m, cov = V)", "MultivariateNormal"),
    (
        "data Z = [[1, NA], [2, 3], [NA, 1]]; prior m[k in 1..2] ~ Normal(0, sd = 2)\n"
        "likelihood Z[i in 1..3, *] ~ MultivariateNormal(m, cov = V)",
        "MultivariateNormal",
    ),
    ("prior S ~ InverseWishart(4, scale = V); " + ROWS_OF_Y + "([1, 0], cov = S * w[i])", "InverseWishart"),
    (
        "prior S ~ Wishart(4, scale = V); prior m ~ MultivariateNormal([1, 2], precision = 3 * S); "
        + ROWS_OF_Y
        + "(m, precision = S)",
        "MultivariateNormal Wishart",
    ),
    (
        "prior (m, S) ~ NormalInverseWishart(mean = [1, 2], count = 2, df = 4, scale = V); "
        + ROWS_OF_Y
        + "(m, cov = S)",
        "InverseWishart MultivariateNormal",
    ),
    (
        "prior S ~ InverseWishart(4, scale = V); prior m[k in 1..2] ~ Flat(); " + ROWS_OF_Y + "(m, cov = S)",
        "InverseWishart MultivariateNormal",
    ),
    (
        "prior S[k in 1..3] ~ InverseWishart(4, scale = V)\n"
        "prior m[k in 1..3] ~ MultivariateNormal([0, 0], cov = S[k]); " + ROWS_OF_Y + "(m[h[i]], cov = S[h[i]])",
        "InverseWishart MultivariateNormal",
    ),
]

HYPER = "prior m ~ Normal(0, sd = 5); prior tau, s ~ HalfNormal(sd = 1); "
# Each with the unknowns that are left when all that can be is integrated out.
NOT_CONJUGATE = [
    (BETA + "likelihood flips ~ Bernoulli(0.1 + 0.8 * p)", "p"),
    (BETA + "likelihood flips ~ Bernoulli(p^2)", "p"),
    (BETA + "likelihood counts ~ Poisson(p)", "p"),
    (GAMMA + "likelihood counts ~ Poisson(r + 1)", "r"),
    (GAMMA + "likelihood counts + 1 ~ Poisson(r, lower = 1)", "r"),
    (GAMMA + "likelihood t ~ Gamma(r, rate = 1)", "r"),
    (GAMMA + "likelihood t ~ Censored(Exponential(rate = r), left = flips == 1)", "r"),
    (GAMMA + "likelihood y ~ Normal(0, var = r)", "r"),
    ("prior p ~ Dirichlet([1, 2, 3]); likelihood flips ~ Bernoulli(p[1])", "p"),
    (AB + "likelihood flips ~ Bernoulli(logit = a + b * h)", "a b"),
    (AB + "likelihood counts ~ Poisson(log_rate = a + b * h)", "a b"),
    (AB + "likelihood y ~ Normal(a * b, sd = 1)", "a"),
    (AB + "likelihood y ~ Normal(a * exp(b * h), sd = 1)", "b"),
    (AB + "likelihood t ~ Normal(a, sd = exp(b), lower = 0)", "a b"),
    (AB + "likelihood y ~ Normal(a, sd = exp(b * x / 9))", "b"),
    (AB + S2 + "likelihood y ~ Normal(a + b * x, var = s2)", "s2"),
    (AB + S2 + "likelihood y ~ Normal(a + b * x, var = s2 + w)", "s2"),
    ("prior a, b ~ Flat(); prior s ~ HalfCauchy(scale = 1); likelihood y ~ Normal(a + b * x, sd = s)", "s"),
    (HYPER + "prior b[k in 1..3] ~ Normal(0, sd = tau); likelihood y ~ Normal(m + X @ b, sd = s)", "s tau"),
    (HYPER + "prior c[k in 1..24] ~ Normal(m, sd = tau); likelihood y ~ Normal(c, sd = w)", "tau"),
    (HYPER + "prior c[k in 1..24] ~ Normal(0, sd = 1); likelihood y ~ Normal(m + tau * c, sd = w)", "tau"),
    (HYPER + AB + "prior c[k in 1..6] ~ Normal(m, sd = tau); likelihood y ~ Normal(c[g] + b * x, sd = s)", "s tau"),
    (
        HYPER + "prior c[k in 1..5], d[k in 1..5] ~ Normal(m, sd = tau)\n"
        "likelihood y ~ Normal(c[g] + d[g] * x, sd = s)",
        "s tau",
    ),
    (
        HYPER
        + "prior c[k in 1..5], d[k in 1..3] ~ Normal(0, sd = tau); likelihood y ~ Normal(m + c[g] + d[h], sd = s)",
        "s tau",
    ),
    (
        GAMMA + S2 + "let K[i in 1..24, j in 1..24] = r * exp(-(x[i] - x[j])^2 / s2) + 0.01 * (i == j)\n"
        "prior f ~ MultivariateNormal(zeros(24), cov = K); likelihood y ~ Normal(f, sd = 1)",
        "r s2",
    ),
    (
        "prior m[k in 1..3] ~ Normal(0, sd = 1); prior s[k in 1..3] ~ HalfNormal(sd = 1)\n"
        "likelihood y ~ Normal(m[h], sd = s[h])",
        "s",
    ),
    ("prior a, b ~ Gamma(2, rate = 1); prior p[k in 1..5] ~ Beta(a, b); likelihood flips ~ Bernoulli(p[g])", "a b"),
    (GAMMA + AB + "prior u[k in 1..5] ~ Gamma(r, rate = r); likelihood counts ~ Poisson(u[g] * exp(b * x))", "b r"),
    (
        "prior last ~ DiscreteUniform(1, 24); prior u, v ~ Exponential(rate = 1)\n"
        "likelihood counts[i in 1..24] ~ Poisson(if i <= last then u else v)",
        "last",
    ),
    (
        "prior m[k in 1..2] ~ Normal(0, sd = 5); node z[i in 1..24] ~ Categorical([0.5, 0.5])\n"
        "likelihood y ~ Normal(m[z], sd = 1)",
        "m z",
    ),
]


@pytest.fixture(params=["short", "long"], autouse=True)
def plates(request, monkeypatch):
    """Long plates take another path, on which data are held back and read in chunks."""
    if request.param == "long":
        monkeypatch.setattr(factors, "EAGER_ROWS", 1)
        monkeypatch.setattr(rows, "CHUNK", 7)
        monkeypatch.setattr(squares, "CHUNK", 7)


@pytest.mark.parametrize(("text", "families"), CONJUGATE)
def test_conjugate_models_are_absorbed(text, families):
    problem = problem_of(text)
    updated = update(problem, Budget())
    assert not updated.problem.has_evidence, updated.reasons
    assert " ".join(sorted(law.distribution.name for law in updated.problem.laws)) == families
    assert_same_density(problem, updated)
    assert any("posterior" in line for line in updated.steps())


@pytest.mark.parametrize(("text", "left"), NOT_CONJUGATE)
def test_other_models_keep_their_density(text, left):
    problem = problem_of(text)
    updated = update(problem, Budget())
    assert updated.problem.has_evidence
    assert updated.reasons
    assert_same_density(problem, updated)
    smaller = marginalise(problem, Budget())
    assert unknowns_left(smaller.problem) == left
    assert_same_density(problem, smaller)
    assert all(isinstance(line, str) for line in smaller.steps())
