import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from bayesrun.native.kernels import Kernel
from bayesrun.posteriors.sampled import diagnostics

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import arviz

if hasattr(arviz, "Numba"):  # before version 1
    arviz.Numba.disable_numba()

PAIRS = [
    (lambda x: diagnostics.checks(x).rhat, arviz.rhat),
    (lambda x: diagnostics.checks(x).bulk, arviz.ess),
    (lambda x: diagnostics.checks(x).tail, lambda x: arviz.ess(x, method="tail", prob=(0.05, 0.95))),
    (diagnostics.ess_mean, lambda x: arviz.ess(x, method="mean")),
    (diagnostics.mcse_mean, arviz.mcse),
]


@given(st.integers(0, 999), st.integers(2, 4), st.sampled_from([7, 10, 53, 400]), st.sampled_from([-0.7, 0, 0.6, 0.99]))
def test_every_diagnostic_equals_that_of_arviz(seed, chains, length, memory):
    series = lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=(3, chains, length)))
    draws = np.stack([series[0], np.exp(series[1] / 4) + np.arange(chains)[:, None], np.round(2 * series[2])], axis=-1)
    for ours, theirs in PAIRS:
        assert ours(draws) == pytest.approx([np.asarray(theirs(draws[..., k])).item() for k in range(3)], rel=1e-7)


@pytest.mark.parametrize("level", [-2.5, 0, 0.8, 3])
def test_two_valued_draws_agree_with_arviz_without_being_ranked(level):
    series = lfilter([1], [1, -0.6], np.random.default_rng(1).normal(size=(4, 301)))
    draws = np.where(series > level, 7.0, -2.0)
    assert diagnostics.checks(draws) == pytest.approx([float(theirs(draws)) for _, theirs in PAIRS[:3]], rel=1e-7)


def test_shapes_constants_and_gaps():
    draws = np.random.default_rng(0).normal(size=(4, 1000, 20, 3))
    draws[..., 0, 0], draws[0, 0, 0, 1] = 0.5, np.nan
    for ours, _ in PAIRS:
        values = ours(draws)
        assert values.shape == (20, 3)
        assert np.isnan(values[0, 1]) and np.isnan(ours(draws[:, :3])).all()
        assert values[-1, -1] == pytest.approx(ours(draws[..., -1, -1]))
    assert diagnostics.checks(draws).bulk[0, 0] == 4000
    assert diagnostics.mcse_mean(draws)[0, 0] == 0


def test_chains_stuck_apart_fail_and_tiny_scales_change_nothing():
    assert diagnostics.checks(np.repeat([[0.0], [1.0]], 100, axis=1)).rhat > 10
    walk = np.random.default_rng(0).normal(size=(4, 200)).cumsum(axis=1)
    assert diagnostics.ess_mean(walk * 1e-30) == pytest.approx(diagnostics.ess_mean(walk))


def test_chains_with_a_long_memory_agree_with_arviz():
    draws = np.random.default_rng(2).normal(size=(4, 3000)).cumsum(axis=1)
    assert diagnostics.checks(draws) == pytest.approx([float(theirs(draws)) for _, theirs in PAIRS[:3]], rel=1e-7)


@pytest.mark.parametrize("length", [4, 5, 6, 41])
def test_the_kernels_stay_within_their_arrays(length, monkeypatch):
    draws = np.random.default_rng(length).normal(size=(2, length, 3))
    draws[0, 0, 0], draws[..., 1] = np.nan, np.where(draws[..., 1] > -0.5, np.inf, 0)
    expected = np.array(diagnostics.checks(draws))
    monkeypatch.setattr(Kernel, "__call__", Kernel.interpreted)
    assert np.array(diagnostics.checks(draws)) == pytest.approx(expected, nan_ok=True)
