import math
from contextlib import suppress

import numpy as np
import pytest
from scipy import integrate, signal, stats

from bayesrun.algebra.build import elements, lift, log, maximum, take, total
from bayesrun.algebra.graph import Array, Axis
from bayesrun.errors import HeavyTailError, InferenceError, WithheldError
from bayesrun.model.variables import RandomVariable, Range
from bayesrun.posteriors.base import Settings
from bayesrun.posteriors.sampled.draws import Batch, Draws

approx = pytest.approx


def variable(size=1, bounds=Range()):  # noqa: B008
    made = RandomVariable("x", (range(size),))
    made.range = bounds
    return made


X = variable()
x = take(X, 0)


def chains(rng, length, memory=0.6):
    """Four autoregressive chains, each standard Normal."""
    noise = rng.standard_normal((4, length + 200, 1)) * math.sqrt(1 - memory**2)
    return signal.lfilter([1], [1, -memory], noise, 1)[:, 200:]


def growing(make, size, most=1 << 18, unknown=X, markov=False, **settings):
    """Draws that double on request."""

    def extend():
        nonlocal size
        size *= 2
        return Batch({unknown: make(size)}) if size <= most else None

    return Draws(
        {unknown: make(size)}, "nuts" if markov else "forward", Settings(**settings), markov=markov, extend=extend
    )


def independent(twin, seed=0, **options):
    rng = np.random.default_rng(seed)
    return growing(lambda size: twin.rvs((1, size, 1), random_state=rng) * 1.0, 4000, **options)


def standard_normal(kind, rng):
    if kind == "weighted":
        points = 0.5 + 1.5 * rng.standard_normal((1, 3000, 1))
        log_weights = (stats.norm.logpdf(points) - stats.norm(0.5, 1.5).logpdf(points))[..., 0]
        return Draws({X: points}, "importance", Settings(), log_weights=log_weights)
    points = chains(rng, 750) if kind == "markov" else rng.standard_normal((1, 3000, 1))
    return Draws({X: points}, "nuts", Settings(draws=3000), markov=kind == "markov")


@pytest.mark.parametrize("kind", ["independent", "weighted", "markov"])
def test_errors_are_the_size_that_they_claim(kind):
    rng, scores = np.random.default_rng(3), []
    for _ in range(40):
        posterior = standard_normal(kind, rng)
        found = posterior.marginal(x)
        pairs = [
            (found.mean(), 0),
            (found.sd(), 1),
            (found.quantile([0.9]), stats.norm.ppf(0.9)),
            (found.cdf(-1), stats.norm.cdf(-1)),
            (found.pdf(0.5), stats.norm.pdf(0.5)),
            (found.mode(), 0),
            (found.hdi(0.8), stats.norm.interval(0.8)),
            (posterior.covariance(x, x + x * x / 9), 1),
        ]
        scores.append([np.ravel((estimate.value - truth) / estimate.mcse)[0] for estimate, truth in pairs])
    spread = np.sqrt(np.mean(np.square(scores), 0))
    assert (spread < 1.45).all(), spread
    assert (spread > [0.65] * 4 + [0.35] * 3 + [0.65]).all(), spread


def test_a_density_that_peaks_at_its_bound():
    found = independent(stats.expon()).marginal(x)
    assert found.pdf([-0.5, 0.02, 1]).value == approx([0, 0.98, math.exp(-1)], abs=0.1)
    assert found.mode().value < 0.01
    assert found.hdi(0.9).value == approx([0, math.log(10)], abs=0.1)


def test_counts():
    count = variable(1, Range(0, 5, True))
    found = independent(stats.binom(5, 0.25), unknown=count).marginal(take(count, 0))
    assert found.discrete
    assert (found.mode().value, found.quantile(0.5).value, found.hdi(0.8).value.tolist()) == (1, 1, [0, 1, 2])
    assert found.pdf(2).value == approx(stats.binom(5, 0.25).pmf(2), abs=0.025)


def test_quantities_that_never_vary():
    shares, axis = variable(3), Axis(3)
    points = np.random.default_rng(0).dirichlet([1, 1, 1], (4, 500))
    posterior = Draws({shares: points}, "nuts", Settings(), markov=True)
    for quantity in total(elements(shares, [axis]), axis), lift(1):
        found = posterior.marginal(quantity)
        for estimate, value in (found.mean(), 1), (found.sd(), 0), (found.quantile(0.3), 1), (found.mode(), 1):
            assert (estimate.value, estimate.mcse) == (approx(value), 0)


def test_a_table_is_run_down_to_its_limit_and_unseen_cells_keep_an_error():
    table = independent(stats.norm()).table([x > 0, x > 9], [2, 2])
    assert table.value == approx(np.array([[0.5, 0], [0.5, 0]]), abs=0.015)
    assert 0 < table.mcse.min() < table.mcse.max() <= 0.005


def test_slow_chains_are_extended_or_withheld():
    def slow(**options):
        rng = np.random.default_rng(0)
        return growing(lambda size: chains(rng, size, 0.97), 250, markov=True, **options)

    assert slow().marginal(x).mean().mcse < 0.055
    with pytest.raises(WithheldError, match=r"R-hat|independent"):
        slow(most=500).marginal(x).mean()
    assert slow(most=500, unchecked=True).marginal(x).mean().notes


def test_chains_stuck_apart_are_withheld_even_with_a_set_number_of_draws():
    points = np.repeat([0.0, 0, 1, 1], 500).reshape(4, 500, 1)
    with pytest.raises(WithheldError, match="disagree"):
        Draws({X: points}, "gibbs", Settings(draws=2000), markov=True).table([x], [2])


@pytest.mark.parametrize(
    ("twin", "moments"),
    [
        (stats.cauchy(), 0),
        (stats.pareto(0.8), 0),
        (stats.t(1.7), 1),
        (stats.t(4), 2),
        (stats.lognorm(1), 2),
        (stats.gamma(0.05), 2),
        (stats.bernoulli(0.003), 2),
        (stats.nbinom(0.3, 0.02), 2),
    ],
)
def test_a_moment_is_withheld_only_where_it_may_not_exist(twin, moments):
    for seed in range(5):
        found = independent(twin, seed).marginal(x)
        for order, ask in enumerate([found.mean, found.sd], 1):
            if order <= moments:
                assert abs(ask().value - [twin.mean(), twin.std()][order - 1]) < 4 * ask().mcse
            else:
                with pytest.raises(HeavyTailError):
                    ask()
        assert found.quantile(0.5).value == approx(twin.median(), abs=5 * found.quantile(0.5).mcse + 1e-9)


@pytest.mark.parametrize(
    ("make", "truth"),
    [
        (lambda rng: rng.geometric(rng.beta(2.63, 4.81, 4000)), 6.976466),
        (lambda rng: rng.standard_t(2.6, 4000), math.sqrt(2.6 / 0.6)),
        (lambda rng: rng.random(4000) < 0.48, math.sqrt(0.48 * 0.52)),
    ],
    ids=["beta-geometric", "Student", "nearly fair coin"],
)
def test_an_sd_that_is_given_lies_within_its_errors(make, truth):
    rng, scores = np.random.default_rng(1), []
    for _ in range(300):
        with suppress(HeavyTailError):
            found = Draws({X: make(rng).reshape(1, -1, 1) * 1.0}, "forward", Settings(draws=4000)).marginal(x).sd()
            scores.append(abs(found.value - truth) / found.mcse)
    assert len(scores) > 60 and np.mean(np.array(scores) > 2) < 0.07


def test_a_far_quantile_needs_draws_beyond_it():
    found = independent(stats.norm()).marginal(x).quantile(0.9999)
    assert found.value == approx(stats.norm.ppf(0.9999), abs=3 * found.mcse) and found.mcse < 0.15
    for level in 0, 1e-7, 1:
        with pytest.raises(WithheldError, match="beyond the quantile"):
            independent(stats.norm()).marginal(x).quantile(level)
    coin = variable(1, Range(0, 1, True))
    assert independent(stats.bernoulli(0.5), unknown=coin).marginal(take(coin, 0)).quantile(1).value == 1


def test_a_loss_that_no_draw_incurs_keeps_an_error():
    layer = independent(stats.norm()).marginal(maximum(x - 6, 0))
    assert layer.mean().mcse > 0 and layer.pdf(1).mcse > 0 and layer.cdf(0).mcse > 0
    assert layer.hdi(0.95).value.tolist() == [0, 0]


def test_the_spread_of_the_eight_schools_has_its_moments():
    y, sigma = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    tau = np.linspace(0, 80, 400)
    likelihoods = [stats.multivariate_normal(cov=np.diag(sigma**2 + each**2) + 25).pdf(y) for each in tau]
    density = stats.halfcauchy(scale=5).pdf(tau) * likelihoods
    levels = integrate.cumulative_trapezoid(density, initial=0) / np.trapezoid(density)
    for seed in range(10):
        points = np.interp(stats.norm.cdf(chains(np.random.default_rng(seed), 1000, 0.4)), levels, tau)
        found = Draws({X: points}, "nuts", Settings(), markov=True).marginal(x)
        assert (found.mean().value, found.sd().value) == approx((3.6, 3.2), abs=0.3)


def test_a_bounded_quantity_has_every_moment():
    share = variable(1, Range(0, 1))
    assert independent(stats.beta(0.001, 5), unknown=share, most=0).marginal(take(share, 0)).sd().value < 0.03


def test_unchecked_gives_a_doubtful_moment_with_a_note():
    assert "may not exist" in independent(stats.cauchy(), unchecked=True, most=0).marginal(x).mean().notes[0]


def test_an_undefined_quantity_is_an_error():
    with pytest.raises(InferenceError, match="not a number"):
        independent(stats.norm()).marginal(log(x)).quantile(0.9)


def test_draws_of_no_weight_are_ignored():
    points = np.random.default_rng(0).standard_normal((1, 4000, 1))
    posterior = Draws({X: points}, "rejection", Settings(), log_weights=np.where(points[..., 0] > 0, 0, -np.inf))
    assert posterior.marginal(log(x)).quantile(0.5).value == approx(math.log(0.6745), abs=0.08)
    assert (posterior.draw(50, np.random.default_rng(0))[0][X] > 0).all()
    with pytest.raises(WithheldError, match="no draw"):
        Draws({X: points}, "rejection", Settings(), log_weights=np.full((1, 4000), -np.inf)).marginal(x).mean()


def test_degenerate_weights_are_withheld():
    points = np.random.default_rng(0).standard_normal((1, 20_000, 1))
    with pytest.raises(WithheldError):
        Draws({X: points}, "importance", Settings(draws=20_000), log_weights=6 * points[..., 0]).marginal(x).mean()


def test_arrays_keep_their_shape_across_blocks():
    grid, dims = variable(600), (Axis(20), Axis(30))
    points = np.random.default_rng(0).standard_normal((1, 1000, 600)) + np.arange(600)
    found = Draws({grid: points}, "forward", Settings()).expectation(Array(elements(grid, dims), dims))
    assert found.value == approx(points.mean(1).reshape(20, 30))
    assert found.mcse == approx(stats.sem(points, 1).reshape(20, 30))


def test_joint_draws_are_distinct_where_more_can_be_made():
    values, method = independent(stats.norm()).draw(9000, np.random.default_rng(0))
    assert (len(np.unique(values[X])), method) == (9000, "forward")
