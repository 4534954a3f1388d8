import math

import numpy as np
import pytest
from distribution_cases import apply_to, family, log_densities
from scipy import stats

import bayesrun
from bayesrun.algebra.arrays import constant, stack
from bayesrun.algebra.build import ZERO, lift, take
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Axis, Constant, Variable
from bayesrun.distributions.mixtures import Choice, Mixture, ZeroInflated
from bayesrun.distributions.registry import FAMILIES
from bayesrun.distributions.truncation import Truncated
from bayesrun.distributions.wrappers import Censored, Ordered, Relabelled
from bayesrun.errors import Declined, ModelError

approx = pytest.approx
THETA = Variable("theta", 1)
theta = take(THETA, 0)


def given(expr, *thetas):
    return evaluate(Array(expr), {THETA: np.array(thetas, float)[:, None]})


def draws(distribution, values=None, count=20_000, plate=None):
    return distribution.draw(np.random.default_rng(1), values or {}, count, plate or Axis(1))


def test_a_bound_that_depends_on_a_parameter_is_normalised():
    distribution = family("Normal", mean=0, sd=1, lower=Array(theta), upper=45)
    found = given(distribution.guarded_log_density(constant(44.5)), -1, 44, 44.7)
    assert found == approx([*stats.truncnorm([-1, 44], 45).logpdf(44.5), -np.inf])
    x = draws(distribution, {THETA: np.tile([[-1.0], [44]], (2000, 1))}, 4000)[:, 0]
    for part, low in (x[::2], -1), (x[1::2], 44):
        assert stats.kstest(part, stats.truncnorm(low, 45).cdf).pvalue > 1e-3


@pytest.mark.parametrize(("lower", "upper"), [(2, 5), (1.2, 5.9)])
def test_both_bounds_of_a_count_are_inclusive(lower, upper):
    distribution, masses = (
        family("Binomial", n=9, p=0.35, lower=lower, upper=upper),
        stats.binom(9, 0.35).pmf(range(2, 6)),
    )
    expected = np.array([0, 0, *masses / masses.sum(), 0])
    assert np.exp(log_densities(distribution, np.arange(7))) == approx(expected)
    assert np.exp(apply_to(distribution.log_survival, np.arange(7) + 0.5)) == approx(1 - expected.cumsum())
    assert np.bincount(draws(distribution).ravel().astype(int), minlength=7) / 20_000 == approx(expected, abs=0.01)


def test_bounds_that_cut_nothing_are_dropped():
    assert not isinstance(family("Gamma", shape=2, rate=1, lower=0, upper=math.inf), Truncated)


def test_improper_densities_are_never_normalised():
    assert [family("Flat", **bounds).proper for bounds in ({}, {"lower": 0}, {"lower": 0, "upper": 5})] == [0, 0, 1]
    bounded = family("Flat", lower=0, upper=Array(theta))
    assert given(bounded.guarded_log_density(constant(1)), 5, 0.5).tolist() == [0, -np.inf]
    with pytest.raises(Declined, match="improper"):
        draws(family("Flat"))


@pytest.mark.parametrize(
    ("role", "ratio"), [("location", 1), ("scale", 1 / 4), ("rate", 1 / 2), ("probability", math.sqrt(0.09 / 0.24))]
)
def test_jeffreys_priors(role, ratio):
    low, high, beyond = log_densities(family("Jeffreys", upper=0.5).resolve(role), [0.1, 0.4, 0.6])
    assert (math.exp(high - low), beyond) == approx((ratio, -np.inf))


def test_a_mixture_of_different_supports():
    parts = [family("Uniform", lower=0, upper=1), family("Pareto", shape=3, scale=2)]
    mixture = Mixture(stack([Array(theta), Array(1 - theta)]), parts)
    found = [given(mixture.guarded_log_density(constant(x)), 0.25).item() for x in (0.5, 1.5, 4)]
    assert np.exp(found) == approx([0.25, 0, 0.75 * 3 * 8 / 4**4])
    assert (draws(mixture, {THETA: np.array([[0.25]])}) < 1).mean() == approx(0.25, abs=0.01)
    assert float(given(mixture.tails()[1].rate, 0.25)[0]) == 3


def test_zero_inflation():
    counts = ZeroInflated(lift(0.3), family("Poisson", rate=2))
    assert np.exp(log_densities(counts, [0, 1, 0.5])) == approx([0.3 + 0.7 * math.exp(-2), 1.4 * math.exp(-2), 0])
    amounts = ZeroInflated(lift(0.3), family("LogNormal", meanlog=0, sdlog=1))
    assert amounts.support.kind == "mixed"
    assert np.exp(log_densities(amounts, [0, 1, -1])) == approx([0.3, 0.7 * stats.norm.pdf(0), 0])


@pytest.mark.parametrize(
    ("inner", "expected"),
    [
        (family("Poisson", rate=3), [stats.poisson(3).pmf(2), stats.poisson(3).sf(1), stats.poisson(3).cdf(2)]),
        (family("Exponential", rate=1), [math.exp(-2), math.exp(-2), 1 - math.exp(-2)]),
    ],
)
def test_censoring_includes_the_value_recorded(inner, expected):
    rows = (Axis(3),)
    censored = Censored(inner, Constant([0, 1, 0], rows), Constant([0, 0, 1], rows))
    assert np.exp(censored.log_density(constant(2)).values) == approx(expected)
    assert censored.outside(constant(-1)).values.tolist() == [1, 0, 1]


def test_ordered_elements():
    axis = Axis(2)
    alike = Ordered(family("Normal", mean=0, sd=1), axis)
    assert float(alike.log_density(constant([0, 1]))) == approx(math.log(2) + stats.norm.logpdf([0, 1]).sum())
    assert float(alike.guarded_log_density(constant([1, 0]))) == -np.inf
    assert draws(alike).mean((0, 1)) == approx(np.array([-1, 1]) / math.sqrt(math.pi), abs=0.02)
    unlike = Ordered(family("Normal", mean=Array(Constant([1, 0], (axis,))), sd=1), axis)
    gaps = np.diff(draws(unlike, count=4000)).ravel()
    assert stats.kstest(gaps, stats.truncnorm(0.5**0.5, np.inf, -1, 2**0.5).cdf).pvalue > 1e-3


def test_a_table_of_distributions():
    choice = Choice(theta, [family("Normal", mean=0, sd=1), family("Exponential", rate=2)])
    assert given(choice.log_density(constant(-1)), 0, 1) == approx([stats.norm.logpdf(1), -np.inf])
    assert choice.outside(constant(-1), provably=True) is ZERO
    x = draws(choice, {THETA: np.tile([[0.0], [1]], (10_000, 1))})
    assert (x[::2].mean(), x[1::2].mean()) == approx((0, 0.5), abs=0.03)


def test_states_stand_for_values():
    states = Relabelled(family("Binomial", n=2, p=0.1), np.array([2.0, 7, 0, 1]))
    assert np.exp(log_densities(states, np.arange(4))) == approx([0.01, 0, 0.81, 0.18])
    assert np.bincount(draws(states).ravel().astype(int)) / 20_000 == approx([0.01, 0, 0.81, 0.18], abs=0.01)


def test_each_row_of_a_plate_has_its_own_arguments():
    rows = constant([[0.9, 0.1], [0.2, 0.8]])
    x = draws(family("Categorical", p=Array(rows.expr, rows.dims[1:])), plate=rows.dims[0])
    assert x.mean(0) == approx([1.1, 1.8], abs=0.01)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda d: Mixture(constant([0.5, 0.5]), [d]), "2 weights for 1"),
        (lambda d: Mixture(constant([0.5, 0.9]), [d, d]), "sum to 1"),
        (lambda d: Mixture(constant([0.5, 0.5]), [d, family("Flat")]), "improper"),
        (lambda d: ZeroInflated(lift(2), d), "between 0 and 1"),
        (lambda d: Censored(d, lift(1), lift(1)), "both true"),
        (lambda d: Censored(d, lift(2), ZERO), "true or false"),
        (lambda d: Ordered(d, Axis(2)), "continuous"),
        (lambda d: Choice(theta, [d, family("Dirichlet", alpha=[1, 1])]), "shape"),
    ],
)
def test_refusals(build, words):
    with pytest.raises(ModelError, match=words):
        build(family("Poisson", rate=1))


@pytest.mark.parametrize("gap", [-3, 1, 12])
def test_ordered_is_normalised_where_its_arguments_are_known(gap):
    axis, value = Axis(2), np.array([0.2, 0.7])
    ordered = Ordered(FAMILIES["Normal"](mean=Constant([gap, 0], (axis,)), sd=1), axis)
    expected = stats.norm([gap, 0]).logpdf(value).sum() - stats.norm.logcdf(-gap / np.sqrt(2))
    assert float(ordered.log_density(constant(value))) == pytest.approx(expected, abs=2e-3)


def test_ordered_with_unknown_arguments_weighs_them_with_or_without_data():
    model = bayesrun.loads("prior s ~ Uniform(0, 3); prior m[k in 1..2] ~ Ordered(Normal(-s * k, sd = 1))")
    answer, s = model.query("E(s)"), np.arange(0.0005, 3, 0.001)
    assert abs(answer.value - np.average(s, weights=stats.norm.cdf(-s / np.sqrt(2)))) < 4 * answer.mcse
    with pytest.raises(bayesrun.BayesError, match="not normalised"):
        model.query("log_evidence()")
