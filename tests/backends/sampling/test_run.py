"""Sampling whole models, against closed forms and quadrature; and the answers that must be withheld."""

import sys
import time

import numpy as np
import pytest
from problems import Lowered
from scipy import stats
from scipy.special import log_ndtr, logsumexp

from bayesrun.backends.sampling.export import to_datatree, write_draws
from bayesrun.backends.sampling.run import Prepared, sample
from bayesrun.errors import BayesError, Declined, InferenceError, WithheldError
from bayesrun.limits import Budget
from bayesrun.posteriors.base import Settings

Y, SE = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
SCHOOLS = """prior mu ~ Normal(0, sd = 5)
    prior tau ~ HalfCauchy(scale = 5)
    prior theta[j in 1..8] ~ Normal(mu, sd = tau)
    data y = {}; data se = {}
    likelihood y ~ Normal(theta, sd = se)
    node new ~ Normal(mu, sd = 1)"""
NORMAL = "prior m ~ Normal(0, sd = 2)\ndata y = [1, 2, 4]\nlikelihood y ~ Normal(m, sd = 1)"
SQUARE = "data y = 4\nprior a ~ Normal({}, sd = 1)\nlikelihood y ~ Normal(a^2, sd = 0.05)"
REDUNDANT = "data y = [1.2, 0.3, 2.2]\nprior a, b ~ Flat()\nlikelihood y ~ Normal(a + b, sd = 1)"


def means(text, *quantities, **settings):
    model = Lowered(text)
    posterior = sample(Prepared(model.problem), Settings(**settings))
    return [posterior.expectation(model[quantity]) for quantity in quantities]


def agrees(estimate, expected):
    return np.all(np.abs(estimate.value - expected) <= 4 * estimate.mcse + 1e-12)


@pytest.mark.parametrize("se", [SE, SE / 100, SE * np.tile([1, 0.01], 4) * 3], ids=["weak", "strong", "mixed"])
def test_a_hierarchy_with_data_of_any_strength(se):
    tau = np.exp(np.linspace(-12, 7, 1500))
    heights = np.array([stats.multivariate_normal.logpdf(Y, cov=25 + np.diag(se**2 + t**2)) for t in tau])
    heights += stats.halfcauchy.logpdf(tau, scale=5) + np.log(tau)
    weights, precision = np.exp(heights - logsumexp(heights)), 1 / (se**2 + tau[:, None] ** 2)
    mu = weights @ (precision @ Y / (1 / 25 + precision.sum(axis=1)))
    model = Lowered(SCHOOLS.format(Y.tolist(), se.tolist()))
    posterior = sample(Prepared(model.problem), Settings())
    assert agrees(posterior.expectation(model["log(tau)"]), weights @ np.log(tau))
    assert agrees(posterior.expectation(model["new"]), mu)
    assert agrees(posterior.log_evidence(), logsumexp(heights) + np.log(19 / 1499))
    assert posterior.statistics["n_steps"].mean() < 20


def test_a_random_walk_against_its_normal_marginal():
    y, steps = np.round(np.sin(np.arange(30) ** 2) + np.arange(30) / 8, 2), np.arange(30)
    q = np.linspace(0.002, 2, 500)
    heights = [
        stats.multivariate_normal.logpdf(y, cov=1 + s**2 * np.minimum.outer(steps, steps) + np.eye(30)) for s in q
    ]
    weights = np.exp(heights - q**2 / 2)
    text = f"""prior q ~ HalfNormal(sd = 1)\nnode x[1] ~ Normal(0, sd = 1)
        node x[t in 2..30] ~ Normal(x[t - 1], sd = q)
        data y = {y.tolist()}\nlikelihood y ~ Normal(x, sd = 1)"""
    assert agrees(*means(text, "q"), weights @ q / weights.sum())


@pytest.mark.parametrize(
    ("text", "quantity", "expected"),
    [
        ("prior t ~ Pareto(2, scale = 1)\ndata y = [3, 900, 5, 7]\nlikelihood y ~ Uniform(0, t)", "t", 1080),
        ("prior a, b ~ Normal(0, sd = 1)\nobserve a + b > 8", "a", stats.truncnorm.mean(8 / 2**0.5, np.inf) / 2**0.5),
        ("prior a, b ~ Normal(0, sd = 1)\nobserve a^2 + b^2 < 1", "a^2 + b^2", stats.truncexpon.mean(0.5, scale=2)),
        ("prior a ~ Flat()\npotential if a > 1 then -a else -inf", "a", 2),
        ("prior a, b ~ Uniform(0, 1)\ndata y = 0\nlikelihood y ~ Poisson(a - b)", "a < b", 0),
        (
            "prior w ~ Dirichlet([0.01, 0.01, 0.01])\ndata y = [3, 0, 1]\nlikelihood y ~ Multinomial(4, w)",
            "w[1]",
            3.01 / 4.03,
        ),
        ("prior n ~ Poisson(500)\ndata y = 3\nlikelihood y ~ Binomial(n, 0.01)", "n", 498),
        ("prior r ~ Gamma(5, rate = 0.1)\nnode n ~ Poisson(r)\ndata y = 30\nlikelihood y ~ Binomial(n, 0.4)", "n", 72),
        ("prior p ~ Beta(1, 1)\nnode z[i in 1..2] ~ Bernoulli(p)\nobserve z[1] + z[2] > 0", "z[1]", 0.75),
        (SQUARE.format(4), "a > 0", 1),
    ],
    ids=["support", "far", "disc", "potential", "rate", "sparse", "count", "thinned", "labels", "negligible mode"],
)
def test_closed_forms(text, quantity, expected):
    assert agrees(*means(text, quantity), expected)


def test_a_change_point_in_continuous_time():
    x, y, times = np.arange(1, 7), np.array([0.1, -0.3, 0.2, 1.1, 2.2, 1.7]), np.linspace(0.005, 11.995, 1200)
    same = [(x < time)[:, None] == (x < time) for time in times]
    weights = [stats.multivariate_normal.pdf(y, cov=9 * each + np.eye(6) / 4) for each in same] * stats.norm.pdf(
        times, 6
    )
    text = f"""data y = {y.tolist()}\nprior c ~ Normal(6, sd = 1)\nprior a, b ~ Normal(0, sd = 3)
        likelihood y[t in 1..6] ~ Normal(if t < c then a else b, sd = 0.5)"""
    assert agrees(*means(text, "c"), weights @ times / weights.sum())


def test_a_mixture_far_from_its_vague_prior():
    text = """let y = [100 + 20 * (i - 3 * floor(i / 3)) + 3 * sin(i * i) for i in 1..45]
        prior mu[k in 1..3] ~ Ordered(Normal(0, sd = 1000))
        prior s[k in 1..3] ~ HalfCauchy(scale = 5)
        likelihood y ~ Mixture(ones(3) / 3, [Normal(mu[k], sd = s[k]) for k in 1..3])"""
    assert means(text, "mu")[0].value == pytest.approx([100, 120, 140], abs=2)


def test_a_truncated_hierarchy_enters_its_funnel():
    log_tau, mu = np.meshgrid(np.linspace(-8, 6, 300), np.linspace(-25, 25, 200))
    tau = np.exp(log_tau)
    heights = log_tau - mu**2 / 50 - np.log1p(tau**2 / 25) - 8 * log_ndtr(mu / tau)
    for y, se in zip(Y, SE, strict=True):
        score = (mu / tau**2 + y / se**2) / np.hypot(1 / tau, 1 / se)
        heights += stats.norm.logpdf(y, mu, np.hypot(se, tau)) + log_ndtr(score)
    text = SCHOOLS.format(Y.tolist(), SE.tolist()).replace("sd = tau", "sd = tau, lower = 0")
    assert agrees(*means(text, "log(tau)", draws=20_000), np.sum(np.exp(heights - logsumexp(heights)) * log_tau))


def test_a_funnel_that_no_rewrite_sees_gets_a_longer_run():
    model = Lowered("prior v ~ Normal(0, sd = 1.5)\nprior x ~ Uniform(-1e6, 1e6)\npotential -v - x^2 / exp(2 * v) / 2")
    posterior = sample(Prepared(model.problem), Settings())
    assert posterior.statistics["lp"].shape[1] >= 4000 and not posterior.statistics["leaps"][:, -1000:].any()
    assert agrees(posterior.expectation(model["v"]), 0)
    assert agrees(posterior.expectation(model["v < -3"]), stats.norm.cdf(-2))


def test_a_chain_that_reads_itself_through_a_recursive_let():
    text = """let m[1] = 0\nlet m[t in 2..3] = m[t - 1] + x[t - 1]\nnode x[t in 1..3] ~ Normal(m[t], sd = 1)
        data y = 7\nlikelihood y ~ Normal(x[3], sd = 1)"""
    assert agrees(*means(text, "x"), [2, 3, 6])


def test_noise_that_may_vanish():
    """As `s` shrinks the hidden values are pinned to the data."""
    y, s = np.round(np.sin(np.arange(40) ** 2), 2), np.exp(np.linspace(-12, 2, 2000))
    heights = stats.norm.logpdf(y[:, None], 0, np.hypot(0.7, s)).sum(axis=0) - s**2 / 2 + np.log(s)
    text = f"""prior s ~ HalfNormal(sd = 1)\nnode x[i in 1..40] ~ Normal(0, sd = 0.7)
        data y = {y.tolist()}\nlikelihood y ~ Normal(x, sd = s)"""
    assert agrees(*means(text, "log(s)"), np.exp(heights - logsumexp(heights)) @ np.log(s))


def test_a_negligible_mode_is_noted():
    assert "negligible mass" in means(SQUARE.format(3), "a")[0].notes[0]


def test_two_modes_withhold_only_what_they_disagree_about():
    assert means(SQUARE.format(0), "a^2")[0].value == pytest.approx(4, abs=0.01)
    with pytest.raises(WithheldError, match=r"different modes.*`a`") as caught:
        means(SQUARE.format(0), "a")
    assert caught.value.line == 2


@pytest.mark.parametrize(
    "text",
    [REDUNDANT, "data y = [0, 1]\nprior a, b ~ Flat()\nlikelihood y ~ Bernoulli(logit = a + b * [-1, 1])"],
    ids=["redundant", "separated"],
)
def test_an_improper_posterior_is_withheld_whatever_is_asked(text):
    with pytest.raises(WithheldError, match="improper") as caught:
        means(text, "a + b > 0")
    assert caught.value.line == 2


@pytest.mark.parametrize(
    "prior",
    [
        "node z ~ Bernoulli(0.085)\nnode x ~ Normal(if z then -1.93 else 2.47, sd = if z then 0.6 else 0.3)",
        "node z ~ Bernoulli(0.3)\nnode x ~ Normal(if z then -40 else 1, sd = 1)",
        "prior x ~ Mixture([0.7, 0.3], [Normal(1, sd = 1), Normal(-40, sd = 1)])",
    ],
    ids=["emptied in warm-up", "far state", "far component"],
)
def test_a_lesser_mode_is_not_lost(prior):
    with pytest.raises(WithheldError, match="different modes"):
        means(f"{prior}\ndata y = 0\nlikelihood y ~ Cauchy(x / 50, scale = 1)", "x < 0", seed=2)


def test_a_density_that_rises_until_rounding_ends_it_is_improper():
    with pytest.raises(WithheldError, match=r"improper.*`s` nears its bound"):
        means("data y = [5, 5, 5, 5]\nprior s ~ Exponential(rate = 1)\nlikelihood y ~ Cauchy(5, scale = s)", "s")


def test_a_proper_posterior_may_lie_very_near_a_bound():
    assert agrees(*means("prior s ~ LogNormal(meanlog = -200, sdlog = 1)\npotential -s", "log(s)"), -200)


def test_only_the_redundant_parameters_are_named():
    text = REDUNDANT.replace("a, b", "a, b, c").replace("a + b", "a + b + c * [-1, 0, 2]")
    with pytest.raises(WithheldError, match="identify `a` and `b`,"):
        means(text, "c")


def test_unchecked_answers_and_says_what_is_wrong():
    assert "improper" in means(REDUNDANT, "a > 0", unchecked=True)[0].notes[0]


def test_a_deadline_that_has_passed():
    with pytest.raises(WithheldError, match="time limit"):
        means(NORMAL, "m", budget=Budget(deadline=time.monotonic()))


def test_impossible_data_are_blamed():
    with pytest.raises(InferenceError, match="possible") as caught:
        means("prior t ~ Uniform(0, 1)\ndata y = 3\nlikelihood y ~ Uniform(0, t)", "t")
    assert caught.value.line == 3


def test_data_that_no_state_allows():
    with pytest.raises(InferenceError, match="possible") as caught:
        means("prior p ~ Beta(1, 1)\nnode n ~ Bernoulli(p)\ndata k = 31\nlikelihood k ~ Binomial(n, p)", "p")
    assert caught.value.line == 4


def test_an_argument_that_leaves_its_range_is_noted():
    (found,) = means("prior p ~ Beta(1, 1)\ndata y = 1\nlikelihood y ~ Bernoulli(2 * p)", "p")
    assert agrees(found, 1 / 3)
    assert "on line 3 can leave its range" in found.notes[0]


def test_a_count_with_no_end_is_declined():
    with pytest.raises(Declined, match="`n`"):
        means("prior n ~ Geometric(1e-7)\ndata y = 3\nlikelihood y ~ Normal(1 / (1 + n), sd = 5)", "n")


def test_the_seed_decides_and_the_threads_do_not():
    text = SCHOOLS.format(Y.tolist(), SE.tolist())
    one, three, other = (
        means(text, "new", seed=seed, budget=Budget(threads=threads))[0].value
        for seed, threads in ((1, 1), (1, 3), (2, 1))
    )
    assert one == three != other


def test_variational_is_exact_for_a_normal_posterior():
    model = Lowered("prior a, b ~ Normal(0, sd = 1)\ndata y = 3\nlikelihood y ~ Normal(a + b, sd = 0.5)")
    posterior = sample(Prepared(model.problem), Settings("variational"))
    assert posterior.expectation(model["a"]).value == pytest.approx(3 / 2.25, abs=0.01)
    assert posterior.covariance(model["a"].expr, model["b"].expr).value == pytest.approx(-1 / 2.25, abs=0.01)
    assert posterior.log_evidence().value == pytest.approx(stats.norm.logpdf(3, scale=1.5), abs=1e-4)


def test_variational_moves_away_from_the_mode():
    """The best normal for the log of a Gamma(a, 1) has variance 1 / a and mean log(a) - 1 / 2a."""
    (found,) = means("prior g ~ Flat(lower = 0)\npotential 2 * log(g) - g", "log(g)", method="variational")
    assert found.value == pytest.approx(np.log(3) - 1 / 6, abs=0.01)
    assert "fit converged" in found.notes[0]


def test_describe():
    plan = " ".join(Prepared(Lowered(SCHOOLS.format(Y.tolist(), SE.tolist())).problem).describe())
    assert "10 unconstrained dimensions" in plan
    assert "Draw `new` forward" in plan


def test_draws_open_in_arviz(tmp_path):
    arviz = pytest.importorskip("arviz")
    model, settings = Lowered(SCHOOLS.format(Y.tolist(), SE.tolist())), Settings(draws=400)
    quantities = {"mu": (model["mu"], ()), "theta": (model["theta"], ("ABCDEFGH",))}
    made = to_datatree(sample(Prepared(model.problem), settings), quantities, settings)
    assert "theta[C]" in arviz.summary(arviz.from_datatree(made) if arviz.__version__ < "1" else made).index
    write_draws(made, tmp_path / "draws.nc")
    tree = arviz.from_netcdf(tmp_path / "draws.nc")
    assert tree.posterior["theta"].sel(theta_dim_0="C").shape == (4, 100)
    assert tree.sample_stats["diverging"].dtype == bool
    assert float(arviz.summary(tree).loc["mu", "mean"]) == pytest.approx(4.4, abs=0.7)


def test_draws_without_xarray(monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(BayesError, match="pip install"):
        to_datatree(None, {}, Settings())
