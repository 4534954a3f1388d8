import time

import numba
import numpy as np
import pytest
from scipy import special

from bayesrun.backends.sampling.nuts.sampler import Sampler
from bayesrun.backends.sampling.nuts.trajectory import OUTSIDE, advance
from bayesrun.limits import Budget
from bayesrun.posteriors.sampled import diagnostics

compiled = numba.cfunc("float64(CPointer(float64), CPointer(float64), CPointer(float64))", error_model="numpy")


@compiled
def normal(x, gradient, data):
    size, total = int(data[0]), 0.0
    for row in range(size):
        slope = 0.0
        for column in range(size):
            slope -= data[1 + row * size + column] * x[column]
        gradient[row] = slope
        total += slope * x[row] / 2
    return total


@compiled
def log_gamma(x, gradient, data):
    total = 0.0
    for at in range(int(data[0])):
        gradient[at] = data[1 + at] - np.exp(x[at])
        total += data[1 + at] * x[at] - np.exp(x[at])
    return total


@compiled
def half_normal(x, gradient, data):
    gradient[0] = -x[0]
    return -(x[0] ** 2) / 2 if x[0] > 0 else data[1]


@compiled
def funnel(x, gradient, data):
    """Neal's: x[0] ~ Normal(0, sd = 2) is the log variance of the rest."""
    precision, squares = np.exp(-x[0]), x[1] ** 2 + x[2] ** 2
    gradient[0] = -x[0] / 4 - 1 + squares * precision / 2
    gradient[1], gradient[2] = -x[1] * precision, -x[2] * precision
    return -(x[0] ** 2) / 8 - x[0] - squares * precision / 2


class Target:
    def __init__(self, function, dimension, numbers=()):
        self.address, self.dimension, self.numbers = function.address, dimension, np.append(dimension, numbers) * 1.0

    def context(self):
        return self.numbers


def warmed(target, start=0.5, seed=1, **limits):
    starts = start + np.random.default_rng(seed).uniform(-0.4, 0.4, (4, target.dimension))
    sampler = Sampler(target, starts, seed, Budget(**limits))
    sampler.warm_up()
    return sampler


def assert_mean(values, expected):
    assert (np.abs(values.mean(axis=(0, 1)) - expected) < 4.5 * diagnostics.mcse_mean(values)).all()


@pytest.mark.parametrize(("size", "rank"), [(1, 1), (3, 3), (25, 25), (150, 2)])
def test_badly_scaled_and_correlated_normals_take_few_steps_from_a_far_start(size, rank):
    random = np.random.default_rng(size)
    factors, scales = random.normal(size=(size, rank)), 10 ** random.uniform(-3, 3, size)
    covariance = (factors @ factors.T + (1e-4 if rank == size else 1) * np.eye(size)) * np.outer(scales, scales)
    draws = warmed(Target(normal, size, np.linalg.inv(covariance)), start=20).sample(1000)
    white = draws.positions @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    assert_mean(white, 0)
    assert_mean(white**2, 1)
    assert diagnostics.checks(white).bulk.min() > 1200
    assert draws.statistics["n_steps"].mean() < 20 and draws.divergences == 0


def test_skewed_densities_have_their_moments_in_a_long_run():
    shapes = np.array([0.7, 2.0, 30.0])
    draws = warmed(Target(log_gamma, 3, shapes)).sample(100_000)
    assert_mean(draws.positions, special.digamma(shapes))
    assert_mean((draws.positions - special.digamma(shapes)) ** 2, special.polygamma(1, shapes))
    assert draws.statistics["lp"] == pytest.approx((shapes * draws.positions - np.exp(draws.positions)).sum(axis=2))
    assert_mean(draws.statistics["energy"] + draws.statistics["lp"], 3 / 2)


@pytest.mark.parametrize("beyond", [np.nan, -np.inf, OUTSIDE])
def test_a_wall_is_never_crossed_and_is_a_divergence_unless_declared(beyond):
    draws = warmed(Target(half_normal, 1, [beyond])).sample(5000)
    assert (draws.divergences == 0) == (beyond == OUTSIDE) and draws.positions.min() > 0
    assert_mean(draws.positions, np.sqrt(2 / np.pi))


def test_split_steps_reach_the_neck_of_a_funnel_without_bias():
    sampler = warmed(Target(funnel, 3))
    draws = sampler.sample(4000).followed_by(sampler.sample(30_000))
    assert sampler.met_funnel and (draws.statistics["parts"] >= 16).mean() > 0.04
    assert_mean(draws.positions[..., 0], 0)
    assert_mean(draws.positions[..., 0] < -6, special.ndtr(-3))
    assert draws.divergences < 5


def test_a_funnel_is_told_from_a_steep_wall():
    assert warmed(Target(funnel, 3)).sample(4000).in_funnel
    walled = warmed(Target(log_gamma, 2, [0.3, 0.3])).sample(4000)
    assert walled.statistics["parts"].max() >= 4 and not walled.in_funnel


def test_leaps_make_draws_of_a_skewed_density_nearly_independent():
    draws = warmed(Target(log_gamma, 1, [1.5])).sample(25_000)
    assert draws.statistics["leaps"].mean() > 1 and diagnostics.checks(draws.positions).bulk > 75_000
    for level in (-4, -1, 0.5, 1.8):
        assert_mean(draws.positions < level, special.gammainc(1.5, np.exp(level)))


def test_in_many_dimensions_the_log_density_mixes_as_well():
    shapes = np.full(2000, 50.0)
    draws = warmed(Target(log_gamma, 2000, shapes), start=4).sample(250)
    assert diagnostics.ess_mean(draws.statistics["lp"]) > 25 * draws.statistics["n_steps"].mean()
    assert_mean(((draws.positions - special.digamma(50)) ** 2).mean(axis=2), special.polygamma(1, 50))


def test_retuning_reaches_a_higher_acceptance():
    sampler = warmed(Target(log_gamma, 5, np.ones(5)))
    sampler.retune(0.98)
    assert sampler.sample(1000).statistics["acceptance_rate"].mean() == pytest.approx(0.98, abs=0.015)


def test_draws_depend_on_the_seed_but_not_on_threads_or_pauses():
    target = Target(log_gamma, 3, [1, 2, 3])
    whole, paused = warmed(target, threads=1).sample(250), warmed(target, threads=3, deadline=time.monotonic() + 1e6)
    assert np.array_equal(whole.positions, paused.sample(30).followed_by(paused.sample(220)).positions)
    assert not np.array_equal(whole.positions, warmed(target, seed=2).sample(250).positions)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("precision", [[[0, 0], [0, 0]], [[1, 1], [1, 1]], [[-1, 0], [0, 1]]])
def test_an_improper_density_gives_chains_that_disagree_and_no_crash(precision):
    sampler = warmed(Target(normal, 2, precision))
    assert not (diagnostics.checks(sampler.sample(100).positions).rhat < 1.01).all()


def test_past_the_deadline_there_are_no_draws():
    assert warmed(Target(log_gamma, 1, [1]), deadline=0).sample(100).length == 0


def test_the_kernel_stays_within_its_arrays_and_can_be_cached(monkeypatch):
    target = Target(normal, 2, [[2, 1.9], [1.9, 2]])
    sampler, twin = warmed(target), warmed(target)
    sampler.steps[:] = twin.steps[:] = 0.05
    expected = sampler.sample(2).positions
    assert type(advance)(advance.function).cached
    monkeypatch.setattr(type(advance), "__call__", type(advance).interpreted)
    assert twin.sample(2).positions == pytest.approx(expected)
