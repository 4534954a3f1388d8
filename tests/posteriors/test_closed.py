import math
import subprocess
import sys

import numpy as np
import pytest
from distribution_cases import UNIVARIATE, family, label, log_density_of
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

from bayesrun.algebra.arrays import constant
from bayesrun.algebra.build import lift
from bayesrun.algebra.graph import Array
from bayesrun.distributions.mixtures import Choice, Mixture, ZeroInflated
from bayesrun.distributions.wrappers import Relabelled
from bayesrun.errors import InferenceError
from bayesrun.posteriors.base import Form
from bayesrun.posteriors.closed import marginal_of, marginals_of
from bayesrun.posteriors.finite import Finite
from bayesrun.posteriors.forms import frozen, source

approx = pytest.approx


def marginal(name, **arguments):
    return marginal_of(family(name, **arguments))


def mixture(weights, *components):
    return marginal_of(Mixture(constant(weights), components))


@pytest.mark.parametrize("case", UNIVARIATE, ids=label)
def test_a_family_agrees_with_scipy(case):
    name, arguments, twin = case
    found, levels = marginal(name, **arguments), np.array([0.975, 0.025, 0.51])
    assert (found.method, found.form.family) == ("conjugate", name)
    for each in found.quantile(levels).value, frozen(found.form).ppf(levels):
        np.testing.assert_allclose(each, twin.ppf(levels), 1e-9)
    np.testing.assert_allclose([found.mean().value, found.sd().value], [twin.mean(), twin.std()], 1e-12)
    assert bool(found.sd().notes) != np.isfinite(twin.std())
    region = found.hdi(0.8).value
    if found.discrete:
        masses = np.sort(twin.pmf(np.arange(-5, 999)))[::-1]
        np.testing.assert_allclose(np.sort(twin.pmf(region))[::-1], masses[: np.searchsorted(masses.cumsum(), 0.8) + 1])
    else:
        starts = np.linspace(0, 0.2, 2001)
        assert np.diff(twin.cdf(region)) == approx(0.8, 1e-9)
        assert np.diff(region) <= np.min(twin.ppf(starts + 0.8) - twin.ppf(starts)) * (1 + 1e-9)


@pytest.mark.parametrize("case", [case for case in UNIVARIATE if "lower" not in case[1]], ids=label)
def test_a_truncated_family_agrees_with_direct_integration(case):
    name, arguments, twin = case
    low, high = twin.ppf([0.2, 0.93])
    found = marginal(name, **arguments, lower=low, upper=high)
    if found.discrete:
        x = np.arange(low, high + 1)
        mass, mean, square = (np.sum(twin.pmf(x) * x**power) for power in range(3))
    else:
        bend = [twin.median()]
        mass, mean, square = (
            integrate.quad(lambda x, k=k: twin.pdf(x) * x**k, low, high, points=bend)[0] for k in range(3)
        )
        assert found.cdf(found.quantile(0.3).value).value == approx(0.3, 1e-10)
    assert found.mean().value == approx(mean / mass, 1e-9)
    assert found.sd().value == approx(math.sqrt(square / mass - (mean / mass) ** 2), 1e-8)
    assert found.pdf(high).value == approx(np.exp(log_density_of(twin, high)) / mass, 1e-9)
    assert found.quantile([0, 1]).value.tolist() == [low, high]


def test_far_tails():
    assert marginal("Normal", mean=0, sd=1).log_between(12, 13) == approx(-75.410676, 1e-8)
    high = marginal("Normal", mean=0, sd=1, lower=44, upper=45)
    assert (high.mean().value - 44, high.pdf(44.05).value) == approx((0.022703855, 4.8717611), 2e-8)
    low = marginal("Normal", mean=3, sd=0.02, upper=2)
    assert (2 - low.mean().value, low.sd().value) == approx((0.00039968064, 0.00039952131), 2e-8)
    exact = (2 * 900 + 900**2 + 2 * 900 + 6) / (900**2 + 2 * 900 + 2)
    assert marginal("Gamma", shape=3, rate=1, lower=900).mean().value - 900 == approx(exact, 1e-10)
    counts = np.arange(500, 520)
    masses = np.exp(stats.poisson(2).logpmf(counts) - stats.poisson(2).logpmf(500))
    assert marginal("Poisson", rate=2, lower=500).mean().value - 500 == approx(
        (counts - 500) @ masses / masses.sum(), 1e-9
    )


def test_a_thin_slice_of_a_wide_distribution_is_flat():
    found = marginal("Normal", mean=0, sd=1e12, lower=0, upper=1)
    assert (found.mean().value, found.sd().value, found.pdf(0.3).value) == approx((0.5, 12**-0.5, 1), 1e-10)


@pytest.mark.parametrize(
    ("name", "arguments", "at", "expected"),
    [
        ("Poisson", {"rate": 1e12}, 1e12, stats.norm.pdf(0) / 1e6),
        ("Gamma", {"shape": 1e12, "rate": 1e12}, 1, stats.norm.pdf(0) * 1e6),
        ("StudentT", {"df": 1e13, "loc": 0, "scale": 1}, 2, stats.norm.pdf(2)),
        ("Binomial", {"n": 1e12, "p": 2e-12}, 3, stats.poisson(2).pmf(3)),
        ("NegativeBinomial", {"mean": 2, "dispersion": 1e12}, 3, stats.poisson(2).pmf(3)),
    ],
)
def test_vast_counts_and_shapes_reach_their_limits(name, arguments, at, expected):
    assert marginal(name, **arguments).pdf(at).value == approx(expected, 5e-7, 0)


def test_counts_too_many_to_sum():
    assert marginal("Geometric", p=1e-9, lower=5e8).mean().value == approx(1.5e9, 1e-7)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("Cauchy", {"loc": 0, "lower": 0}, [math.inf, math.inf]),
        ("Cauchy", {"loc": 0, "upper": 3}, [-math.inf, math.inf]),
        ("StudentT", {"df": 2, "loc": 0, "lower": 0}, [2**0.5, math.inf]),
        ("Pareto", {"shape": 2.1, "lower": 2}, [2 * 2.1 / 1.1, 2 / 1.1 * 21**0.5]),
        ("InverseGamma", {"shape": 0.5}, [math.inf, math.inf]),
    ],
)
def test_heavy_tails(name, arguments, expected):
    found = marginal(name, scale=1, **arguments)
    assert [found.mean().value, found.sd().value] == approx(expected, 1e-8)


@pytest.mark.parametrize(
    ("name", "arguments", "mode", "region"),
    [
        ("Beta", {"a": 12, "b": 1}, 1, [0.1 ** (1 / 12), 1]),
        ("Gamma", {"shape": 0.5, "rate": 3}, 0, [0, stats.gamma(0.5, scale=1 / 3).ppf(0.9)]),
        ("Beta", {"a": 0.6, "b": 0.3}, 1, [stats.beta(0.6, 0.3).ppf(0.1), 1]),
        ("Beta", {"a": 0.5, "b": 0.5, "lower": 0.3}, 1, None),
        ("Uniform", {"lower": 0, "upper": 10}, 5, [0.5, 9.5]),
        ("Normal", {"mean": 0, "sd": 1, "lower": 1}, 1, [1, stats.truncnorm(1, np.inf).ppf(0.9)]),
        ("Normal", {"mean": 0, "sd": 1}, 0, stats.norm.interval(0.9)),
        ("Binomial", {"n": 4, "p": 1}, 4, [4]),
    ],
)
def test_peaks_at_an_edge(name, arguments, mode, region):
    found = marginal(name, **arguments)
    assert found.mode().value == mode
    assert region is None or found.hdi(0.9).value == approx(region, 1e-11)


def test_a_mixture_with_two_peaks():
    found = mixture([0.3, 0.7], family("Normal", mean=0, sd=1), family("Normal", mean=6, sd=1, lower=4))
    parts = stats.norm(), stats.truncnorm(-2, np.inf, 6)
    assert found.mean().value == approx(0.7 * parts[1].mean(), 1e-11)
    assert found.sd().value ** 2 == approx(0.3 + 0.7 * parts[1].moment(2) - found.mean().value ** 2, 1e-10)
    assert found.mode().value == approx(6, 1e-7)
    median = optimize.brentq(lambda x: 0.3 * parts[0].cdf(x) + 0.7 * parts[1].cdf(x) - 0.5, 0, 9, xtol=1e-14)
    assert found.quantile(0.5).value == approx(median, 1e-12)
    assert found.hdi(0.5).value.mean() == approx(6, 1e-5)


def test_a_spike_too_light_for_any_grid_is_still_the_mode():
    found = mixture([1e-5, 1 - 1e-5], family("Normal", mean=0.77, sd=1e-8), family("Normal", mean=0, sd=1))
    assert found.mode().value == approx(0.77)


def test_zero_inflation():
    counts = marginal_of(ZeroInflated(lift(0.3), family("Poisson", rate=4)))
    assert (counts.pdf(0).value, counts.mean().value) == approx((0.3 + 0.7 * math.exp(-4), 2.8))
    assert counts.hdi(0.5).value.tolist() == [0, 3, 4]
    amounts = marginal_of(ZeroInflated(lift(0.3), family("Exponential", rate=2)))
    assert amounts.quantile([0.2, 0.65]).value == approx([0, math.log(2) / 2])
    assert amounts.hdi(0.65).value == approx([0, math.log(2) / 2])
    assert (amounts.pdf(0).value, amounts.mode().value) == approx((0.3, 0))
    slab = marginal_of(ZeroInflated(lift(0.4), family("Normal", mean=3, sd=1)))
    assert slab.hdi(0.7).value == approx([0, stats.norm(3).ppf(0.5 + stats.norm(3).cdf(0))], abs=1e-9)


def test_states_and_tables():
    assert marginal_of(Relabelled(family("Bernoulli", p=0.8), np.array([1.0, 0]))).mean().value == approx(0.2)
    chosen = marginal_of(Choice(lift(1), [family("Normal", mean=0, sd=1), family("Gamma", shape=2, rate=1, lower=1)]))
    assert (chosen.mean().value, chosen.mode().value) == approx((2.5, 1))


def test_improper_priors():
    assert marginal("Flat", lower=1, upper=3).form == Form("Uniform", {"lower": 1, "upper": 3})
    bounded = marginal_of(family("Jeffreys", lower=1, upper=100).resolve("scale"))
    assert (bounded.quantile(0.5).value, bounded.mean().value) == approx((10, 99 / math.log(100)))
    with pytest.raises(InferenceError, match="improper"):
        marginal("Flat", lower=0)


@pytest.mark.parametrize(
    ("name", "fixed"),
    [("Gamma", {"shape": 2}), ("Poisson", {}), ("Poisson", {"lower": 1}), ("Exponential", {"upper": 2})],
)
def test_rows_together_match_rows_apart(name, fixed):
    rates = constant(np.linspace(0.5, 9, 2100))
    together = marginals_of(family(name, rate=Array(rates.expr), **fixed), *rates.dims)
    for row in 0, 1234, 2099:
        alone = marginal(name, rate=rates.expr.values[row], **fixed)
        assert together[row].form == alone.form
        for ask in (lambda m: m.mean(), lambda m: m.sd(), lambda m: m.quantile([0.9, 0.1]), lambda m: m.hdi(0.5)):
            assert ask(together[row]).value == approx(ask(alone).value, 1e-10)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(-4, 4), st.integers(1, 9)), min_size=1, max_size=8))
def test_a_finite_table_is_like_its_own_listing(pairs):
    values, counts = np.array(pairs).T
    listed, found = np.repeat(values, counts), Finite(values, counts / counts.sum(), "enumeration")
    assert (found.mean().value, found.sd().value) == approx((listed.mean(), listed.std()))
    levels = np.array([0, 0.25, 0.5, 0.75, 1])
    assert found.quantile(levels).value.tolist() == np.quantile(listed, levels, method="inverted_cdf").tolist()
    assert (found.cdf(0).value, found.pdf(1).value) == approx(((listed <= 0).mean(), (listed == 1).mean()))
    assert found.mode().value == stats.mode(listed).mode


def test_a_sampled_table_passes_its_error_on():
    p = np.array([0.2, 0.5, 0.3])
    found = Finite([0, 1, 5], p, "forward", np.sqrt(p * (1 - p) / 400))
    assert found.mean().mcse == approx(found.sd().value / 20)
    assert found.cdf(1).mcse == approx(math.sqrt(0.21 / 400))
    assert found.quantile([0.5, 0.69]).mcse.tolist() == [0, 2]


def test_moments_by_quadrature_meet_singular_ends_heavy_tails_and_vast_counts():
    spike = marginal("Gamma", shape=0.05, rate=1, upper=2)
    assert spike.mean().value == approx(0.05 * stats.gamma.cdf(2, 1.05) / stats.gamma.cdf(2, 0.05), 1e-8)
    heavy, twin = marginal("Pareto", shape=2.2, scale=1, lower=3), stats.pareto(2.2, scale=3)
    assert (heavy.mean().value, heavy.sd().value) == approx((twin.mean(), twin.std()), 1e-7)
    vast, twin = marginal("Geometric", p=1e-6, lower=5), stats.geom(1e-6, loc=4)
    assert (vast.mean().value, vast.sd().value) == approx((twin.mean(), twin.std()), 1e-6)


def test_rounding_stops_short_of_an_invalid_form():
    assert source(Form("Uniform", {"lower": 1.00001, "upper": 1.00012}), 4) == "Uniform(lower = 1, upper = 1.0001)"
    assert source(Form("Binomial", {"n": 123456.0, "p": 1e-7 / 3}), 4) == "Binomial(n = 123456, p = 3.333e-08)"


def test_summaries_import_no_more_of_scipy_than_they_need():
    program = """
import sys
from bayesrun.posteriors.closed import marginal_of
from bayesrun.distributions.registry import FAMILIES as F
for made, unwanted in (F["Normal"](mean=0, sd=1), "scipy"), (F["Beta"](a=2, b=3), "scipy.stats"):
    m = marginal_of(made)
    m.mean(), m.sd(), m.quantile([0.025, 0.5]), m.pdf([0.5, 0.6]), m.hdi(0.9), m.cdf(0.3), m.form
    assert unwanted not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_value_never_drawn_leaves_an_error():
    found = Finite([0, 1000], [1, 0], "forward", [1e-4, 1e-4])
    assert found.mean().mcse == pytest.approx(0.1) and found.sd().mcse == pytest.approx(10)
    assert found.pdf(1000).mcse == found.cdf(0).mcse == pytest.approx(1e-4)
    assert Finite([0, 1000], [1, 0], "forward", [0, 0]).mean().mcse == 0
