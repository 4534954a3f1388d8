import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import bayesrun

MODEL = bayesrun.loads("""
prior z, w ~ Normal(0, sd = 1)
prior u, v ~ Uniform(0, 1)
prior sharp ~ Normal(0.001, sd = 0.000001)
prior c ~ Cauchy(0, scale = 1)
prior t ~ StudentT(1000000, 0, scale = 0.001)
prior r ~ Gamma(5, rate = 4)
prior vague ~ Gamma(0.001, rate = 0.001)
node wait ~ Exponential(rate = r)
prior wide ~ HalfCauchy(scale = 1)
node spread ~ Normal(0, sd = wide)
prior a, b ~ Poisson(30)
prior n ~ Poisson(4)
node some ~ BetaBinomial(n, 2, 3)
prior zeros ~ ZeroInflated(0.3, LogNormal(0, sdlog = 1))
prior two ~ Mixture([0.3, 0.7], [Normal(-50, sd = 1), Gamma(2, rate = 1)])
prior arm[j in 1..5] ~ Beta(j, 3)
""")
NORMAL = stats.norm()


def quad(f, low, high):
    return integrate.quad(f, low, high, epsabs=0, epsrel=1e-11)[0]


def best_arm(x):
    return stats.beta.pdf(x, 5, 3) * stats.beta.cdf(x, [1, 2, 3, 4], 3).prod()


@pytest.mark.parametrize(
    ("quantity", "twin"),
    [
        ("u + v", stats.triang(0.5, 0, 2)),
        ("(z + 1)^2", stats.ncx2(1, 1)),
        ("z^2 + w^2", stats.chi2(2)),
        ("max(z, w)", stats.skewnorm(1)),
        ("wait", stats.lomax(5, scale=4)),
        ("a - b", stats.skellam(30, 30)),
        ("log(r)", stats.loggamma(5, -math.log(4))),
        ("z / sqrt(r * 0.8)", stats.t(10)),
    ],
)
def test_summaries_agree_with_the_named_distribution(quantity, twin):
    answer = MODEL.query(f"posterior({quantity})")
    assert answer.exact
    found = [answer.value["mean"], answer.value["sd"], answer.value["median"], *answer.value["interval"]]
    assert found == pytest.approx([twin.mean(), twin.std(), twin.median(), *twin.interval(0.95)], rel=1e-6, abs=1e-9)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("quantile(z / w, 0.9)", stats.cauchy.ppf(0.9)),
        ("hdi(wait, 0.9)", [0, stats.lomax(5, scale=4).ppf(0.9)]),
        ("hdi(u + v, 0.75)", [0.5, 1.5]),
        ("hdi(z, 0.95) given z > 0", [0, NORMAL.ppf(0.975)]),
        ("hdi(a - b, 0.1)", [-1, 0]),
        ("mode(exp(z) + 1)", 1 + math.exp(-1)),
        ("pdf(u + sharp, 0.5)", 1),
        ("pdf(z * w, 0.7)", special.k0(0.7) / math.pi),
        ("P(abs(u - sharp) < 0.0001)", 2e-4),
        ("P(z^2 - 2 * z + 1 < 1e-8)", NORMAL.cdf(1.0001) - NORMAL.cdf(0.9999)),
        ("P(1 < z < 1 + 2^-40)", NORMAL.pdf(1) * 2**-40),
        ("P(sin(50 * z) > 0.5)", 1 / 3),
        ("P(z > 20 and w > 20)", NORMAL.sf(20) ** 2),
        ("P(z + u > 30)", quad(lambda x: NORMAL.sf(30 - x), 0, 1)),
        ("P(z > 0 and w > 0 and u > 0.5 and v > 0.5 and c > 0)", 1 / 32),
        ("P(arm[5] = max(arm))", quad(best_arm, 0, 1)),
        ("P(a = b)", stats.skellam.pmf(0, 30, 30)),
        ("P(some <= 1)", sum(stats.poisson.pmf(n, 4) * stats.betabinom.cdf(1, n, 2, 3) for n in range(60))),
        ("P(zeros < 1)", 0.65),
        ("E(two^2)", 0.3 * 2501 + 0.7 * 6),
        ("E(2^n)", math.exp(4)),
        ("E(log(abs(z)))", -(np.euler_gamma + math.log(2)) / 2),
        ("E(exp(z^2 / 2.5))", math.sqrt(5)),
        ("E(z | z > 25)", stats.truncnorm(25, np.inf).mean()),
        ("E(z | z > w)", 1 / math.sqrt(math.pi)),
        ("Corr(z, exp(z))", 1 / math.sqrt(math.e - 1)),
        ("Var(sqrt(u) + sqrt(v) + z^3 + w^3)", 2 / 18 + 30),
        ("E(vague) with method = quadrature", 1),
    ],
)
def test_exact_values(query, expected):
    answer = MODEL.query(query)
    assert answer.exact
    np.testing.assert_allclose(answer.value, expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("E(exp(t))", math.inf),
        ("E(1 / u)", math.inf),
        ("E(1 / (u - 1))", -math.inf),
        ("E(exp(z^2 / 2))", math.inf),
        ("E(exp(wait))", math.inf),
        ("SD(1 / sqrt(u))", math.inf),
        ("E(1 / z)", None),
        ("E(z / (w + 3))", None),
        ("E(z * c)", None),
        ("E(spread)", None),
    ],
)
def test_a_moment_that_does_not_exist_is_no_number(query, expected):
    answer = MODEL.query(query)
    assert answer.exact
    assert answer.value in (expected, str(expected))


def test_impossible_conditions_are_named():
    with pytest.raises(bayesrun.BayesError, match="impossible: `u > 2` cannot"):
        MODEL.query("E(u | u > 2, v > 0.5)")


def test_an_improper_prior_needs_evidence():
    model = bayesrun.loads("prior x ~ Flat()")
    assert model.query("E(x | 0 < x < 2)").value == pytest.approx(1)
    for query in ("E(x)", "E(x | x > 0)"):
        with pytest.raises(bayesrun.BayesError, match="improper"):
            model.query(query)


def test_a_method_that_is_asked_for_serves_or_says_why_not():
    for method in ("conjugate", "quadrature", "forward"):
        answer = MODEL.query("E(r)", method=method)
        assert answer.method == method
        assert answer.value == pytest.approx(1.25, abs=4 * (answer.mcse or 1e-9))
    with pytest.raises(bayesrun.BayesError, match="no closed form"):
        MODEL.query("E(tanh(r))", method="conjugate")


SOURCES = {
    "Normal(1, sd = 2)": stats.norm(1, 2),
    "Gamma(0.7, rate = 3)": stats.gamma(0.7, scale=1 / 3),
    "Beta(30, 2)": stats.beta(30, 2),
    "StudentT(3, 0, scale = 0.1)": stats.t(3, 0, 0.1),
    "Uniform(-1, 4)": stats.uniform(-1, 5),
    "Poisson(2.5)": stats.poisson(2.5),
}
FORMULAS = {
    "x - 3 * y": lambda x, y: x - 3 * y,
    "x * (y + 0.1)": lambda x, y: x * (y + 0.1),
    "x / (y + 0.1)": lambda x, y: x / (y + 0.1),
    "x^2 - abs(y) + x": lambda x, y: x**2 - abs(y) + x,
    "min(x, y^3) + tanh(x)": lambda x, y: np.minimum(x, y**3) + np.tanh(x),
    "if x > y then x else -y": lambda x, y: np.where(x > y, x, -y),
}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(*(st.sampled_from(list(names)) for names in (SOURCES, SOURCES, FORMULAS)), st.floats(0.1, 0.9))
def test_events_agree_with_simulation(first, second, formula, level):
    rng, count = np.random.default_rng(1), 200_000
    draws = FORMULAS[formula](*(SOURCES[name].rvs(count, random_state=rng) * 1.0 for name in (first, second)))
    at = round(float(np.quantile(draws, level)), 4) + 1e-5
    answer = bayesrun.loads(f"prior x ~ {first}\nprior y ~ {second}").query(f"P(({formula}) < {at!r})")
    assert answer.exact
    assert answer.value == pytest.approx(np.mean(draws < at), abs=4.5 * 0.5 / math.sqrt(count))


def test_the_mode_of_a_layer_that_is_hardly_ever_reached_is_its_floor():
    model = bayesrun.loads("node X ~ Pareto(1.1, scale = 1e3)")
    assert model.query("mode(min(max(X - 1e9, 0), 1e6))").value == 0
