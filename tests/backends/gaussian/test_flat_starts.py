"""`Flat()` first states, against generalised least squares."""

import numpy as np
import pytest
from dense_gaussians import state_space
from scipy.linalg import block_diag
from scipy.optimize import minimize

import bayesrun

STEPS = 36
TURN = np.array([[np.cos(np.pi / 2), 1], [-1, np.cos(np.pi / 2)]])
SEASONS = [[1, 1, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, -1, -1, -1], [0, 0, 1, 0, 0], [0, 0, 0, 1, 0]]
# The moves, the shares of the noise, what is read, and the share of the error in that.
MODELS = {
    "level": ([[1]], [1], [[1]], 1),
    "seasons": (SEASONS, [1, 0.1, 0.3, 0, 0], [[1, 0, 1, 0, 0]], 1),
    "a quarter turn": (TURN, [1, 1], [[1, 0]], 1),
    "three readings of two levels": (np.eye(2), [1, 0.5], [[0.3, 0.7], [0.9, 2.1], [1, -1]], 1),
    "a trend seen exactly": ([[1, 1], [0, 1]], [1, 0.2], [[1, 0]], 0),
}
TEXT = """
data y; data A; data Q; data C
let T = size(y, 1); let D = size(A, 1)
node start[k in 1..D] ~ Flat()
node x[1, *] ~ MultivariateNormal(start, cov = identity(D))
node x[t in 2..T, *] ~ MultivariateNormal(A @ x[t - 1], cov = q * diag(Q))
"""
READINGS = {
    1: "likelihood y[t in 1..T, j in 1..size(y, 2)] ~ Normal(dot(C[j], x[t]), var = r)",
    0: "node z[t in 1..T, *] ~ MultivariateNormal(C @ x[t], cov = [[0 * r]]); observe z = y",
}


def dense(name, y, q, r):
    """The means and variances of the states, and the log likelihood up to a constant."""
    move, shares, read, error = map(np.array, MODELS[name])
    size, seen, values = len(move), np.flatnonzero(~np.isnan(y)), y[~np.isnan(y)]
    cov = state_space(len(y), np.zeros((size, size)), move, q * np.diag(shares), read, r * error * np.eye(len(read)))
    powers = np.array([np.linalg.matrix_power(move, t) for t in range(len(y))])
    design, n = (read @ powers).reshape(-1, size)[seen], len(y) * size
    whole = np.block([[cov[np.ix_(n + seen, n + seen)], design], [design.T, np.zeros((size, size))]])
    cross = np.vstack([cov[n + seen, :n], powers.reshape(n, size).T])
    weights, padded = np.linalg.solve(whole, cross), np.append(values, np.zeros(size))
    log = -(np.linalg.slogdet(whole)[1] + padded @ np.linalg.solve(whole, padded)) / 2
    return padded @ weights, np.diag(cov)[:n] - (weights * cross).sum(axis=0), log


def load(name, y, spreads):
    move, shares, read, error = MODELS[name]
    return bayesrun.loads(f"{spreads}\n{TEXT}{READINGS[error]}", {"y": y, "A": move, "Q": shares, "C": read})


def series(name, gaps=(0, 2, 3, 30)):
    rng = np.random.default_rng(0)
    read = np.array(MODELS[name][2])
    y = (1000 + rng.normal(size=(STEPS, read.shape[1])).cumsum(axis=0)) @ read.T + 2 * rng.normal(
        size=(STEPS, len(read))
    )
    y[list(gaps), -1] = np.nan
    return y


@pytest.mark.parametrize("gaps", [(), (0, 2, 3, 30), range(20)])
@pytest.mark.parametrize("name", MODELS)
def test_smoothing(name, gaps):
    y = series(name, gaps)
    (means, variances, _), model = dense(name, y, 0.5, 2), load(name, y, "let q = 0.5; let r = 2")
    assert model.query("E(x)").method == "kalman"
    assert model.query("E(x)").to_numpy().ravel() == pytest.approx(means, abs=1e-6)
    assert model.query("Var(x)").to_numpy().ravel() == pytest.approx(variances, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("name", ["level", "seasons", "three readings of two levels"])
def test_maximum_likelihood(name):
    y = series(name)
    options = {"xatol": 1e-6, "fatol": 1e-9}
    best = minimize(lambda u: -dense(name, y, *np.exp(u))[2], [0, 1], method="Nelder-Mead", options=options).x
    found = load(name, y, "prior q, r ~ Exponential(rate = 1)").query("mle()").value
    assert list(found.values()) == pytest.approx(np.exp(best), rel=1e-4)


def test_filtering_knows_nothing_of_a_slope_at_first():
    y = series("seasons", ())
    found = load("seasons", y, "let q = 0.5; let r = 2").query("filter(x)").value
    assert (found["x[1, 2]"]["mean"], found["x[1, 2]"]["sd"], found["x[1, 2]"]["family"]) == (None, "inf", None)
    means, variances, _ = dense("seasons", y[:5], 0.5, 2)
    assert (found["x[5, 2]"]["mean"], found["x[5, 2]"]["sd"] ** 2) == pytest.approx((means[-4], variances[-4]))


def test_what_is_improper_is_refused():
    y = series("three readings of two levels", range(STEPS))
    for spreads, query in ("let q = 1; let r = 1", "E(x)"), ("prior q, r ~ Exponential(rate = 1)", "mle()"):
        with pytest.raises(bayesrun.BayesError, match="improper"):
            load("three readings of two levels", y, spreads).query(query)
    for spreads in "let q = 1; let r = 1", "prior q, r ~ Exponential(rate = 1)":
        with pytest.raises(bayesrun.BayesError, match="no marginal likelihood"):
            load("level", series("level"), spreads).query("log_evidence()")


@pytest.mark.parametrize("unit", [1e-14, 1e-6, 1e6, 1e14])
def test_a_regressor_in_any_units(unit):
    u, y = np.random.default_rng(1).normal(size=(2, 20))
    text = """
    data u; data y
    node b ~ Flat(); node x[1] ~ Flat(); node x[t in 2..20] ~ Normal(x[t - 1], sd = 1)
    likelihood y ~ Normal(x + b * u, sd = 1)
    """
    design = np.vstack([np.column_stack([u, np.eye(20)]), np.diff(np.eye(21)[1:], axis=0)])
    expected = np.linalg.lstsq(design, np.append(y, np.zeros(19)))[0][0]
    assert unit * bayesrun.loads(text, {"u": unit * u, "y": y}).query("E(b)").value == pytest.approx(expected)


def test_slow_waves_that_first_look_alike_are_not_filtered():
    """Nine days barely tell four yearly harmonics from a level, and the filter would lose its digits."""
    turns = ([[np.cos(a), np.sin(a)], [-np.sin(a), np.cos(a)]] for a in 2 * np.pi * np.arange(1, 5) / 365)
    data = {"y": np.ones((STEPS, 1)), "A": block_diag(1, *turns), "Q": np.ones(9), "C": [[1, *4 * [1, 0]]]}
    with pytest.raises(bayesrun.BayesError, match="too faintly"):
        bayesrun.loads(f"let q = 1; let r = 1\n{TEXT}{READINGS[1]}", data).query("E(x)", method="kalman")
