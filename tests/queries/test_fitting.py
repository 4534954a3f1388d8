"""Elicitation, classical estimators, leave-one-out scores and the comparison of models."""

import numpy as np
import pytest
from commands import ROOT, command, json_command
from scipy import stats

import bayesrun
from bayesrun.distributions.estimators import Sample, unbiased
from bayesrun.posteriors.sampled.pareto import smoothed

Y = np.array([2.1, 3.4, 1.2, 5.6, 2.8, 4.0, 3.1, 0.9, 14.0])


def elicited(text, names):
    return bayesrun.loads(text).query(f"[{names}]").value


def test_elicited_priors_meet_their_statements():
    m, s = elicited("elicit m, s where P(x < 9e5) = 0.1, P(x < 2e6) = 0.99; prior x ~ Normal(m, sd = s)", "m, s")
    assert stats.norm(m, s).cdf([9e5, 2e6]) == pytest.approx([0.1, 0.99])
    a, r = elicited("elicit a, r where interval(x, 0.9) = [0.002, 0.007]; prior x ~ Gamma(a, rate = r)", "a, r")
    assert stats.gamma(a, scale=1 / r).interval(0.9) == pytest.approx((0.002, 0.007))
    assert elicited("elicit l, u where E(x) = -5, P(x < 0) = 0.75; prior x ~ Uniform(l, u)", "l, u") == pytest.approx(
        [-15, 5]
    )


@pytest.mark.parametrize("rate", [1e-3, 1e-5, 1e-8])
def test_rare_events_are_elicited(rate):
    a, b = elicited(f"elicit a, b where E(p) = {rate}, quantile(p, 0.95) = {3 * rate}; prior p ~ Beta(a, b)", "a, b")
    assert (a / (a + b) / rate, stats.beta(a, b).cdf(3 * rate)) == pytest.approx((1, 0.95))
    assert a > 0.9  # and not the other solution, near 0.02


def test_a_second_solution_is_named():
    model = bayesrun.loads("elicit a, b where E(p) = 0.01, quantile(p, 0.95) = 0.03; prior p ~ Beta(a, b)")
    assert model.query("a").value > 0.9 and model.notes[1].startswith("a = 0.020")


def test_elicitation_from_the_prior_predictive_ignores_the_data():
    a, b = bayesrun.run(ROOT / "examples" / "expert.bayes")[0].value
    assert (a / (a + b), stats.betabinom(100, a, b).sf(20)) == pytest.approx((0.1, 0.05))


def test_statements_that_depend_on_each_other_are_solved_together():
    text = "elicit m where P(x < 5) = 0.9; elicit s where P(x < 1) = 0.2; prior x ~ Normal(m, sd = s)"
    assert stats.norm(*elicited(text, "m, s")).cdf([5, 1]) == pytest.approx([0.9, 0.2])


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("elicit s where P(x < -1) = 0.7", "no solution for `s`"),
        ("elicit s where P(x < 0) = 0.5", "do not settle `s`"),
        ("elicit s, t where P(x < 1) = 0.7", "as many equations as names"),
        ("elicit s where P(x < 1) > 0.7", "not an equation"),
        ("elicit s where x = 1", "`x` is not a number"),
    ],
)
def test_elicitation_refusals(statement, words):
    with pytest.raises(bayesrun.BayesError, match=words) as caught:
        bayesrun.loads(f"prior x ~ Normal(0, sd = s)\n{statement}")
    assert caught.value.line == 2


def estimate(family, y):
    return bayesrun.loads("data y", {"y": y}).query(f"estimate({family}, y)").value


TWINS = {
    "Normal": lambda mean, sd: stats.norm(mean, sd),
    "Gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "InverseGamma": lambda shape, scale: stats.invgamma(shape, scale=scale),
    "LogNormal": lambda meanlog, sdlog: stats.lognorm(sdlog, scale=np.exp(meanlog)),
    "Weibull": lambda shape, scale: stats.weibull_min(shape, scale=scale),
    "Pareto": lambda shape, scale: stats.pareto(shape, scale=scale),
    "Laplace": lambda loc, scale: stats.laplace(loc, scale),
    "Logistic": lambda loc, scale: stats.logistic(loc, scale),
    "StudentT": lambda df, loc, scale: stats.t(df, loc, scale),
    "Uniform": lambda lower, upper: stats.uniform(lower, upper - lower + 1e-12),
    "Beta": lambda a, b: stats.beta(a, b),
    "NegativeBinomial": lambda r, p: stats.nbinom(r, p),
    "BetaBinomial(n = 15)": lambda n, a, b: stats.betabinom(round(n), a, b),
}


@pytest.mark.parametrize("family", TWINS)
def test_moments_match_and_likelihoods_peak(family):
    y = Y / 15 if family == "Beta" else Y.round() if "Binomial" in family else Y
    found, twin = estimate(family, y), TWINS[family]
    assert twin(**found["moments"]).stats() == pytest.approx((y.mean(), y.var()))

    def height(parameters):
        return (twin(**parameters).logpmf if "Binomial" in family else twin(**parameters).logpdf)(y).sum()

    best = found["mle"]
    for name, step in ((name, step) for name in best for step in (0.9999, 1.0001)):
        assert height(best | {name: best[name] * step}) <= height(best) > -np.inf


@pytest.mark.parametrize(
    ("family", "known", "twin", "truth"),
    [
        ("Normal", {}, stats.norm(1, 2), {"mean": 1, "var": 4}),
        ("LogNormal", {}, stats.lognorm(2), {"meanlog": 0, "varlog": 4}),
        ("Gamma", {"shape": 2}, stats.gamma(2, scale=0.25), {"rate": 4}),
        ("InverseGamma", {"shape": 2}, stats.invgamma(2, scale=3), {"scale": 3}),
        ("NegativeBinomial", {"r": 2}, stats.nbinom(2, 0.3), {"p": 0.3}),
        ("Uniform", {}, stats.uniform(1, 4), {"lower": 1, "upper": 5}),
        ("Uniform", {"lower": 1}, stats.uniform(1, 4), {"upper": 5}),
        ("Pareto", {}, stats.pareto(3, scale=2), {"shape": 3, "scale": 2}),
        ("Pareto", {"scale": 2}, stats.pareto(3, scale=2), {"shape": 3}),
        ("HalfNormal", {}, stats.halfnorm(scale=2), {"sd": 2}),
    ],
)
def test_unbiased_estimators_are(family, known, twin, truth):
    found = [unbiased(family, Sample.of(rows), known) for rows in twin.rvs((3000, 6), random_state=1)]
    for name, value in truth.items():
        estimates = [own[name] for own in found]
        assert abs(np.mean(estimates) - value) < 4 * stats.sem(estimates)


@pytest.mark.parametrize("shape", [0.02, 5, 900, 1100])
def test_the_gamma_shape_at_any_size(shape):
    y = stats.gamma(shape).rvs(50, random_state=1)
    assert estimate("Gamma", y)["mle"]["shape"] == pytest.approx(stats.gamma.fit(y, floc=0)[0])


def test_values_close_together_give_the_gamma_its_normal_limit():
    found = estimate("Gamma", 1e8 + Y)
    assert found["mle"] == pytest.approx(found["moments"], rel=1e-6)


def test_estimates_of_vectors_gaps_and_what_has_none():
    rows = np.array([[1, 2, 3], [2, 5, 2], [0, 1, 5], [3, 3, 0], [4, 0, 0.0]])
    assert estimate("Multinomial", rows)["mle"]["p"] == pytest.approx(rows.sum(0) / rows.sum())
    assert np.allclose(estimate("MultivariateNormal", rows)["unbiased"]["cov"], np.cov(rows.T))
    assert estimate("Poisson", [1, np.nan, 4])["mle"] == {"rate": 2.5}
    assert estimate("Categorical", ["a", "b", "a", "a"])["mle"] == {"p": {"a": 0.75, "b": 0.25}}
    assert estimate("Cauchy", Y)["moments"] is None
    assert estimate("NegativeBinomial", [2, 3, 2, 3]) == dict.fromkeys(("moments", "mle", "unbiased"))
    with pytest.raises(bayesrun.BayesError, match=r"Beta cannot give the value 2\.1"):
        estimate("Beta", Y)


@pytest.mark.parametrize("method", [None, "forward", "nuts"])
def test_loo_agrees_with_refitting(method):
    """The last point is far enough out to need fitting again."""
    y = np.array([2.1, 3.4, 2.1, 5.6, 2.8, 11])
    model = bayesrun.loads("data y; prior mu ~ Normal(0, sd = 10); likelihood y ~ Normal(mu, sd = 2)", {"y": y})
    variance = 1 / (1 / 100 + 5 / 4)
    terms = stats.norm(variance * (y.sum() - y) / 4, np.sqrt(variance + 4)).logpdf(y)
    answer = model.query("loo()", method=method)
    assert answer.exact == (method is None)
    assert abs(answer.value["elpd"] - terms.sum()) < (4 * answer.mcse["elpd"] if method else 1e-9)
    assert answer.value["se"] == pytest.approx(np.sqrt(6 * terms.var()), rel=0.05 if method else 1e-9)


def test_loo_fits_again_where_a_point_has_its_own_parameter():
    y = np.array([1.0, -2.0, 3.0])
    text = "data y; prior t[i in 1..3] ~ Normal(0, sd = 3); likelihood y ~ Normal(t, sd = 0.5)"
    answer = bayesrun.loads(text, {"y": y}).query("loo() with method = nuts")
    assert "fitted again" in answer.notes[-1]
    assert abs(answer.value["elpd"] - stats.norm(0, np.hypot(3, 0.5)).logpdf(y).sum()) < 4 * answer.mcse["elpd"]


@pytest.mark.filterwarnings("ignore")
def test_smoothing_and_loo_agree_with_arviz():
    arviz = pytest.importorskip("arviz")
    ratios = np.random.default_rng(0).standard_exponential(4000) * 0.6
    if first_api := arviz.__version__ < "1":
        logs, shape = arviz.psislw(ratios.copy())
    else:
        logs, shape = pytest.importorskip("arviz_stats.base").array_stats.psislw(-ratios)
    weights, own_shape = smoothed(ratios)
    assert own_shape == pytest.approx(shape, abs=0.01)
    assert weights == pytest.approx(np.exp(logs), rel=0.02)

    model = bayesrun.loads(
        "data y; prior mu ~ Normal(0, sd = 5); prior s ~ HalfNormal(sd = 3); likelihood y ~ StudentT(4, mu, scale = s)",
        {"y": Y},
    )
    draws = {name: model.draws(draws=8000, seed=2)["posterior"][name].values for name in ("mu", "s")}
    densities = stats.t(4, draws["mu"][..., None], draws["s"][..., None]).logpdf(Y)
    groups = {"posterior": draws, "log_likelihood": {"y": densities}}
    theirs = arviz.loo(arviz.from_dict(**groups) if first_api else arviz.from_dict(groups))
    # From version 1, ArviZ divides the variance of the terms by n - 1.
    elpd, se = (theirs.elpd_loo, theirs.se) if first_api else (theirs.elpd, theirs.se * (1 - 1 / len(Y)) ** 0.5)
    assert model.query("loo()").value == pytest.approx({"elpd": elpd, "se": se}, abs=0.25)


def test_compare(tmp_path):
    for name, prior in (("flat", "1, 1"), ("fair", "20, 20")):
        (tmp_path / f"{name}.bayes").write_text(
            f"data y = [1, 1, 1, 0, 1, 1]; prior p ~ Beta({prior}); likelihood y ~ Bernoulli(p)"
        )
    status, report = json_command(tmp_path / "fair.bayes", "--compare", tmp_path / "flat.bayes")
    flat, fair = report["answers"][0]["value"]
    assert status == 0 and flat["model"].endswith("flat.bayes")
    assert fair["bayes_factor"] == pytest.approx(stats.betabinom(6, 20, 20).pmf(5) * 7)
    assert flat["elpd"] == pytest.approx(5 * np.log(5 / 7) + np.log(1 / 7))
    assert fair["difference"] == pytest.approx(5 * np.log(24 / 45) + np.log(20 / 45) - flat["elpd"])
    (tmp_path / "dense.bayes").write_text(
        "data y = [1, 1, 1, 0, 1, 1]; prior m ~ Normal(0, sd = 1); likelihood y ~ Normal(m, sd = 1)"
    )
    assert "others densities" in command(tmp_path / "fair.bayes", tmp_path / "dense.bayes", "--compare")[1]
    status, printed = command(tmp_path / "fair.bayes", ROOT / "examples" / "waits.bayes", "--compare")
    assert status == 1 and "do not model the same data" in printed
    assert command(tmp_path / "fair.bayes", "--compare")[0] == command(*tmp_path.iterdir())[0] == 2
