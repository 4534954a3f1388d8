"""Exact `loo()` against the ratio of two evidences, each from its own model."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import bayesrun
from bayesrun.cli import main
from bayesrun.queries.functions.reweighting import Rows

RNG = np.random.default_rng(0)
X, GROUP = RNG.uniform(0.5, 2, 8), np.array([1, 2, 1, 2, 1, 2, 2, 3])
REAL, COUNT = RNG.gamma(3, 1, 8), RNG.integers(0, 6, 8)
CONJUGATE = {
    "a mean": ("prior m ~ Normal(0, sd = 3); likelihood y ~ Normal(m + x, sd = x)", REAL),
    "a regression": (
        "prior v ~ InverseGamma(2, scale = 3); prior a, b ~ Normal(0, var = 4 * v);"
        "likelihood y ~ Normal(a + b * x, var = v / x)",
        REAL,
    ),
    "logs": (
        "prior (m, t) ~ NormalGamma(mean = 0, count = 1, shape = 2, rate = 1);"
        "likelihood y ~ LogNormal(m, varlog = 1 / t)",
        REAL,
    ),
    "a hierarchy": (
        "prior m ~ Normal(0, sd = 3); prior a[j in 1..3] ~ Normal(m, sd = 1);"
        "likelihood y ~ Normal(a[g], precision = 2)",
        REAL,
    ),
    "a spread": ("prior v ~ InverseGamma(2, scale = 3); likelihood y ~ Normal(x, sd = sqrt(v))", REAL),
    "exposures": ("prior r[j in 1..3] ~ Gamma(2, rate = 1); likelihood y ~ Poisson(r[g] * x)", COUNT),
    "trials": ("prior p[j in 1..3] ~ Beta(2, 3); likelihood y ~ Binomial(5 + g, 1 - p[g])", COUNT),
    "categories": ("prior p ~ Dirichlet([1, 2, 3, 1, 1, 1]); likelihood y ~ Categorical(p)", COUNT + 1),
    "lifetimes": (
        "prior r ~ Gamma(2, rate = 1); likelihood y ~ Censored(Exponential(rate = r), right = x > 1.5)",
        REAL,
    ),
}


def by_refitting(text, y):
    def evidence(rows):
        data = {"y": y[rows], "x": X[rows], "g": GROUP[rows]}
        return bayesrun.loads("data y; data x; data g;" + text, data).query("log_evidence()").value

    terms = np.array([evidence(np.arange(8)) - evidence(np.delete(np.arange(8), row)) for row in range(8)])
    return {"elpd": terms.sum(), "se": np.sqrt(8 * terms.var())}


def loo(text, y, query="loo()"):
    return bayesrun.loads("data y; data x; data g;" + text, {"y": y, "x": X, "g": GROUP}).query(query)


@pytest.mark.parametrize("name", CONJUGATE)
def test_a_conjugate_model_needs_no_new_fit(name, monkeypatch):
    monkeypatch.delattr(Rows, "without")
    answer = loo(*CONJUGATE[name])
    assert answer.method == "conjugate"
    assert answer.value == pytest.approx(by_refitting(*CONJUGATE[name]), rel=1e-9)


@pytest.mark.parametrize(
    ("text", "y"),
    [
        ("prior a[j in 1..3] ~ Normal(0, sd = 1e7); likelihood y ~ Normal(a[g], sd = 1)", REAL),
        ("prior r[j in 1..3] ~ Gamma(1e-9, rate = 1e-9); likelihood y ~ Poisson(r[g] * x)", COUNT + 1),
        ("prior top ~ Pareto(2, scale = 1); likelihood y ~ Uniform(0, top)", REAL),
        ("prior r ~ Gamma(2, rate = 1, upper = 2); likelihood y ~ Poisson(r * x)", COUNT),
    ],
)
def test_a_row_that_holds_the_posterior_up_keeps_its_digits(text, y):
    assert loo(text, y).value == pytest.approx(by_refitting(text, y), rel=1e-8)


def test_a_finding_is_evidence_too():
    text = "prior m ~ Normal(0, sd = 3); prior b ~ Normal(0, sd = 1); likelihood y ~ Normal(m + b * x, sd = 1)"
    fixed = by_refitting("prior m ~ Normal(0, sd = 3); likelihood y ~ Normal(m + 2 * x, sd = 1)", REAL)
    assert loo(text, REAL, "loo() given b = 2").value == pytest.approx(fixed)


def test_an_improper_prior_is_no_obstacle():
    others = (REAL.sum() - REAL) / 7
    answer = loo("prior m ~ Flat(); likelihood y ~ Normal(m, sd = 1)", REAL)
    assert answer.value["elpd"] == pytest.approx(stats.norm(others, np.sqrt(8 / 7)).logpdf(REAL).sum())


def left_out_of_normal(y, cov, rows):
    def density(kept):
        kept = kept & ~np.isnan(y)
        return stats.multivariate_normal(cov=cov[np.ix_(kept, kept)]).logpdf(y[kept])

    return sum(density(rows >= 0) - density(rows != row) for row in np.unique(rows))


def test_a_gaussian_chain_takes_one_pass(monkeypatch):
    monkeypatch.delattr(Rows, "without")
    text = (
        "node s[1] ~ Normal(0, sd = 1); node s[t in 2..8] ~ Normal(s[t - 1], sd = 1); likelihood y ~ Normal(s, sd = x)"
    )
    y, times = np.where(np.arange(8) == 3, np.nan, REAL), np.arange(1, 9)
    expected = left_out_of_normal(y, np.minimum.outer(times, times) + np.diag(X**2), times)
    assert loo(text, y).value["elpd"] == pytest.approx(expected)


GAPPY = np.array([[1, 2], [np.nan, 0.5], [2, np.nan], [np.nan, np.nan], [0.3, 1], [np.nan, 3]])
VECTORS = """data y; data S; prior m ~ MultivariateNormal([0, 0], cov = 4 * S)
likelihood y ~ MultivariateNormal(m, cov = S)"""
NOISE = np.array([[1, 0.6], [0.6, 2]])


@pytest.mark.parametrize("method", [None, "nuts"])
def test_a_row_with_gaps_is_left_out_whole(method):
    text = VECTORS
    answer = bayesrun.loads(text, {"y": GAPPY, "S": NOISE}).query("loo()", method=method)
    expected = left_out_of_normal(GAPPY.ravel(), np.kron(4 + np.eye(6), NOISE), np.arange(6).repeat(2))
    assert answer.exact == (method is None)
    assert abs(answer.value["elpd"] - expected) < (4 * answer.mcse["elpd"] if method else 1e-9)


def test_gaps_that_other_data_depend_on():
    text = VECTORS + "; data z = 4; likelihood z ~ Normal(y[2, 1], sd = 100)"
    answer = bayesrun.loads(text, {"y": GAPPY, "S": NOISE}).query("loo()")
    expected = left_out_of_normal(GAPPY.ravel(), np.kron(4 + np.eye(6), NOISE), np.arange(6).repeat(2))
    assert abs(answer.value["elpd"] - expected - stats.norm(0, 100).logpdf(4)) < 4 * answer.mcse["elpd"] + 0.002


def test_counts_with_gaps_are_pooled():
    model = bayesrun.loads("data y = [3, NA, NA]; prior p ~ Dirichlet([1, 1, 1]); likelihood y ~ Multinomial(10, p)")
    for query, expected in ("E(p[1])", 4 / 13), ("E(y[2])", 3.5):
        answer = model.query(query)
        assert abs(answer.value - expected) < 4 * (answer.mcse or 1e-9)
    chance = special.comb(10, 3) * special.beta(4, 9) / special.beta(1, 2)
    assert model.query("log_evidence()").value == pytest.approx(np.log(chance), abs=0.05)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_point_whose_weights_only_just_pass_is_fitted_again(seed):
    """With one row, leaving it out leaves the prior, and the answer is the evidence."""
    expected = integrate.quad(lambda s: stats.halfnorm.pdf(s) * stats.norm.pdf(3, 1, (4 + s * s) ** 0.5), 0, 9)[0]
    text = "data y = [3]; prior m ~ Normal(1, sd = 2); prior s ~ HalfNormal(sd = 1); likelihood y ~ Normal(m, sd = s)"
    answer = bayesrun.loads(text).query("loo()", method="nuts", seed=seed)
    assert answer.value["elpd"] == pytest.approx(np.log(expected), abs=4 * answer.mcse["elpd"])


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ("likelihood y ~ Censored(Normal(m, sd = 1), right = y > 1)", "do not model the same data"),
        ("likelihood y ~ MultivariateNormal([m, m], cov = identity(2))", "rows of different sizes"),
        ("likelihood y ~ Normal(m, sd = 1); potential -m^2", "includes a `potential`"),
    ],
)
def test_a_comparison_of_unlike_things_says_so(other, words, tmp_path, capsys):
    for name, likelihood in ("a", "likelihood y ~ Normal(m, sd = 1)"), ("b", other):
        (tmp_path / f"{name}.bayes").write_text(f"data y = [1, 2]; prior m ~ Normal(0, sd = 1); {likelihood}")
    main([str(tmp_path / "a.bayes"), str(tmp_path / "b.bayes"), "--compare", "--json"])
    assert words in capsys.readouterr().out


def test_a_posterior_that_is_improper_only_without_a_value_says_so():
    model = bayesrun.loads("data y = [1]; prior a ~ Flat(); likelihood y ~ Normal(a, sd = 1)")
    with pytest.raises(bayesrun.InferenceError, match="when `loo` leaves out one value of `y`"):
        model.query("loo()")


def test_evidence_says_that_it_includes_a_potential():
    model = bayesrun.loads(
        "data y = [1]; prior m ~ Normal(0, sd = 1); potential -m^2; likelihood y ~ Normal(m, sd = 1)"
    )
    assert "includes a `potential`" in model.query("log_evidence()").notes[0]
