"""Modes and maximum likelihood, against closed forms and SciPy."""

import numpy as np
import pytest
from problems import Lowered
from scipy import integrate, optimize, stats

import bayesrun
from bayesrun.backends.sampling.optimise import Optimiser
from bayesrun.errors import InferenceError
from bayesrun.posteriors.base import Settings

Y = np.array([1.0, 2.0, 4.0, 9.0, 3.5])
DATA = f"data y = {Y.tolist()}\n"


def best(text, with_prior=True):
    values, _ = Optimiser(Lowered(DATA + text).problem, Settings(), "mode" if with_prior else "mle").maximise()
    return {variable.name: value.squeeze().tolist() for variable, value in values.items()}


@pytest.mark.parametrize(
    ("text", "with_prior", "expected"),
    [
        (
            "prior m ~ Normal(9, sd = 0.1)\nprior s ~ Gamma(9, rate = 1)\nlikelihood y ~ Normal(m, sd = s)",
            False,
            {"m": 3.9, "s": Y.std()},
        ),
        (
            "prior m ~ Flat()\nprior s ~ Flat(lower = 0)\nlikelihood 1e9 * y ~ Normal(m, sd = s)",
            True,
            {"m": 3.9e9, "s": 1e9 * Y.std()},
        ),
        (
            "prior m ~ Flat()\nprior s ~ Flat(lower = 0)\nlikelihood y / 1e9 ~ Normal(m, sd = s)",
            True,
            {"m": 3.9e-9, "s": Y.std() / 1e9},
        ),
        ("prior p ~ Beta(3, 2)\ndata k = 4\nlikelihood k ~ Binomial(10, p)", True, {"p": 6 / 13}),
        ("prior p ~ Beta(3, 2)\ndata k = 0\nlikelihood k ~ Binomial(10, p)", False, {"p": 0}),
        ("prior m ~ Normal(0, sd = 1, upper = 2)\nlikelihood y ~ Normal(m, sd = 1)", True, {"m": 2}),
        ("prior t ~ Exponential(rate = 1)\nlikelihood y ~ Uniform(0, t)", False, {"t": 9}),
        (
            "prior w ~ Dirichlet(ones(4))\ndata k = [3, 1, 0, 0]\nlikelihood k ~ Multinomial(4, w)",
            False,
            {"w": [0.75, 0.25, 0, 0]},
        ),
        ("prior m ~ Flat()\nlikelihood y ~ Laplace(m, scale = 1)", True, {"m": 3.5}),
        (
            "prior b[j in 1..5] ~ Laplace(0, scale = 0.4)\nlikelihood y ~ Normal(b, sd = 1)",
            True,
            {"b": np.maximum(Y - 2.5, 0)},
        ),
        (
            "prior k ~ DiscreteUniform(1, 4)\nprior a, b ~ Flat()\n"
            "likelihood y[t in 1..5] ~ Normal(if t <= k then a else b, sd = 1)",
            False,
            {"k": 2, "a": 1.5, "b": 5.5},
        ),
        ("prior n ~ Poisson(100.5)\nnode k ~ Bernoulli(0.5)", True, {"n": 100}),
        (
            "prior m ~ Flat()\nprior t ~ Flat(lower = 0)\nnode u[j in 1..5] ~ Normal(m, sd = t)\n"
            "likelihood y ~ Normal(u, sd = 1)",
            False,
            {"m": 3.9, "t": (Y.var() - 1) ** 0.5},
        ),
        ("prior m ~ Normal(0, sd = 1)\ndata x = [1, NA, 5]\nlikelihood x ~ Normal(m, sd = 1)", True, {"m": 2}),
    ],
    ids=[
        "mle",
        "huge",
        "tiny",
        "no jacobian",
        "edge",
        "bound",
        "support",
        "empty cells",
        "median",
        "lasso",
        "change point",
        "count",
        "hidden normal",
        "missing",
    ],
)
def test_closed_forms(text, with_prior, expected):
    found = best(text, with_prior)
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert found[name] == pytest.approx(value, rel=1e-6, abs=1e-9 * np.abs(value).max() + 1e-18)


def test_the_best_of_many_maxima():
    text = """let x = [i / 5 for i in 1..40]\nprior f ~ Uniform(0, 12)\nprior phase ~ Uniform(-3.2, 3.2)
        let wave = sin(7.3 * x + 1)\nlikelihood wave ~ Normal(sin(f * x + phase), sd = 0.2)"""
    assert best(text) == pytest.approx({"f": 7.3, "phase": 1})


def test_least_absolute_deviations():
    x = np.array([0.3, 1.1, 2.9, 3.2, 4.7])
    lines = (np.polyfit(x[[i, j]], Y[[i, j]], 1) for i in range(5) for j in range(i))
    b, a = min(lines, key=lambda line: np.abs(Y - np.polyval(line, x)).sum())
    found = best(f"prior a, b ~ Flat()\nlikelihood y ~ Laplace(a + b * {x.tolist()}, scale = 1)")
    assert found == pytest.approx({"a": a, "b": b}, rel=1e-6)


def test_a_maximum_on_a_curved_condition_is_refused():
    with pytest.raises(InferenceError, match="edge of a condition"):
        best("prior a, b ~ Normal(2, sd = 1)\nobserve a^2 + 4 * b^2 < 1")


def test_group_effects_declared_as_priors_get_a_hint():
    text = "prior s ~ HalfNormal(sd = 1)\nprior u[j in 1..5] ~ Normal(0, sd = s)\nlikelihood y ~ Normal(u, sd = 1)"
    with pytest.raises(InferenceError, match="declare `u` with `node`"):
        best(text, with_prior=False)


def test_labels_are_summed_out():
    found = best("prior m ~ Flat()\nnode z[i in 1..5] ~ Bernoulli(0.3)\nlikelihood y ~ Normal(m + 6 * z, sd = 1)")
    expected = optimize.minimize_scalar(
        lambda m: -np.log(0.7 * stats.norm.pdf(Y - m) + 0.3 * stats.norm.pdf(Y - m - 6)).sum(), (2, 3), tol=1e-12
    )
    assert found == {"m": pytest.approx(expected.x, rel=1e-6)}


def test_random_effects_are_integrated_out():
    counts, e = np.array([0, 3, 9, 1, 22]), np.linspace(-10, 10, 4001)
    found = best(f"""prior m ~ Flat()\nprior t ~ Flat(lower = 0)\nnode u[j in 1..5] ~ Normal(m, sd = t)
        data k = {counts.tolist()}\nlikelihood k ~ Poisson(log_rate = u)""")

    def loss(x):
        joint = stats.poisson.pmf(counts[:, None], np.exp(x[0] + x[1] * e)) * stats.norm.pdf(e)
        return -np.log(integrate.trapezoid(joint, e)).sum()

    expected = optimize.minimize(loss, [1, 1], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-15}).x
    assert [found["m"], found["t"]] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "prior a, b ~ Flat()\nlikelihood y ~ Normal(a + b, sd = 1)",
        "prior a, b ~ Flat()\ndata k = [0, 0, 0, 1, 0]\nlikelihood k ~ Bernoulli(logit = a + b * y)",
        "prior a ~ Flat()\ndata k = 0\nlikelihood k ~ Poisson(log_rate = a)",
        "prior s ~ Flat(lower = 0)\nlikelihood y ~ Normal(y, sd = s)",
        "prior s ~ Gamma(0.5, rate = 1)",
        "prior s ~ HalfNormal(sd = 1)\nprior u[j in 1..5] ~ Normal(0, sd = s)\nlikelihood y ~ Normal(u, sd = 5)",
    ],
    ids=["ridge", "separation", "asymptote", "perfect fit", "pole", "funnel"],
)
def test_no_maximum_is_an_error_at_the_prior(text):
    with pytest.raises(InferenceError, match=r"no maximum|no single highest point") as caught:
        best(text)
    assert caught.value.line in (2, 3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("prior m ~ Normal(0, sd = 10); node x ~ Normal(m, sd = 1); observe 1 < x < 2", 1.5),
        ("prior r ~ Gamma(1, rate = 1); node x, w ~ Exponential(rate = r); observe x = 1, w > 2", 1 / 3),
        (
            "prior r ~ Gamma(1, rate = 1); node L[i in 1..5] ~ Exponential(rate = r);"
            "observe L[1..2] = [1, 2], L[3..5] > 4",
            2 / 15,
        ),
    ],
)
def test_a_node_that_is_known_to_lie_in_an_interval(text, expected):
    assert list(bayesrun.loads(text).query("mle()").value.values()) == pytest.approx([expected])


@pytest.mark.parametrize(
    "evidence", ["observe abs(x) > 3", "data y = true; likelihood y ~ Bernoulli(0.1 + 0.8 * (x > 3))"]
)
def test_a_jump_in_a_hidden_node_is_not_ignored(evidence):
    model = bayesrun.loads(f"prior m ~ Normal(0, sd = 10); node w, x ~ Normal(m, sd = 1); observe w = 1; {evidence}")
    with pytest.raises(InferenceError, match="accurately"):
        model.query("mle()")


@pytest.mark.parametrize("seed", range(3))
def test_a_frequency_among_a_thousand_peaks(seed):
    rng = np.random.default_rng(seed)
    t = rng.uniform(0, 100, 60)
    y = 1.5 * np.sin(73 * t) + rng.normal(size=60)
    text = "data t; data y; prior f ~ Uniform(0, 100); likelihood y ~ Normal(1.5 * sin(f * t), sd = 1)"
    assert bayesrun.loads(text, {"t": t, "y": y}).query("mle()").value["f"] == pytest.approx(73, abs=0.01)
