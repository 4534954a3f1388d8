"""Series long enough for their stages to share covariances, against dense algebra."""

import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
from dense_gaussians import conditioned, state_space
from scipy.optimize import minimize

import bayesrun
from bayesrun.algebra.emission.density import compile_density
from bayesrun.backends.gaussian.collapse import collapse
from bayesrun.backends.gaussian.passes import filtering, gradient
from bayesrun.backends.sampling import optimise
from bayesrun.limits import Budget
from bayesrun.model.laws import Problem

STEPS = 130
SEASONS = np.array([[1, 1, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, -1, -1, -1], [0, 0, 1, 0, 0], [0, 0, 0, 1, 0]], float)
TURN = 0.6 * np.linalg.qr(np.random.default_rng(0).normal(size=(11, 11)))[0]
LOADINGS = np.array([[1, 0], [0.5, -1], [2, 0.3]])
AS_VECTORS = """
node x[1, *] ~ MultivariateNormal(zeros({size}), cov = 4 * identity({size}))
node x[t in 2..size(y, 1), *] ~ MultivariateNormal(({A}) @ x[t - 1], cov = {Q})
likelihood y[t in 1..size(y, 1), j in 1..size(y, 2)] ~ Normal(dot(({C})[j], x[t]) + p[4] * u[t], var = {R})
"""
# The text of each model, and its A, Q, C and R for some parameters.
MODELS = {
    "trend and seasons": (
        AS_VECTORS.format(
            size=5, A=SEASONS.tolist(), Q="diag([p[1], p[2] / 10, 0.1, 0, 0])", C=[[1, 0, 1, 0, 0]], R="p[3]"
        ),
        lambda p: (SEASONS, np.diag([p[0], p[1] / 10, 0.1, 0, 0]), [[1, 0, 1, 0, 0]], [[p[2]]]),
    ),
    "eleven dimensions": (
        AS_VECTORS.format(size=11, A=f"p[1] * {TURN.tolist()}", Q="p[2] * identity(11)", C=[[1] * 11], R="p[3]"),
        lambda p: (p[0] * TURN, p[1] * np.eye(11), np.ones((1, 11)), [[p[2]]]),
    ),
    "a parameter where there is no noise": (
        AS_VECTORS.format(size=2, A="[[p[1], 0], [p[2], 0.3]]", Q="[[1, 0], [0, 0]]", C=[[1, 1]], R="p[3]"),
        lambda p: ([[p[0], 0], [p[1], 0.3]], [[1, 0], [0, 0]], [[1, 1]], [[p[2]]]),
    ),
    "factors, element by element": (
        f"""
        let W = {LOADINGS.tolist()}
        node x[1, k in 1..2] ~ Normal(0, var = 4)
        node x[t in 2..size(y, 1), k in 1..2] ~ Normal(p[k] * x[t - 1, k], var = k)
        likelihood y[t in 1..size(y, 1), j in 1..3] ~ Normal(p[j] * dot(W[j], x[t]) + p[4] * u[t], var = j * p[3])
        """,
        lambda p: (np.diag(p[:2]), np.diag([1, 2]), p[:3, None] * LOADINGS, np.diag([1, 2, 3]) * p[2]),
    ),
}
GAPS = {
    "none": lambda steps: steps < 0,
    "now and then, and a forecast": lambda steps: (steps % 45 == 44) | (steps > STEPS - 6),
    "weekends": lambda steps: steps % 7 > 4,
}
POINT = np.array([0.5, 0.3, 0.7, 0.4])


def likelihood_of(text, data):
    model = bayesrun.loads(text, data)._evaluator.model
    parameters = next(variable for variable in model.variables if variable.name == "p")
    collapsed = collapse(Problem(tuple(model.laws)), Budget(), {parameters})
    return compile_density(collapsed.problem.potentials[0].log_density(), [parameters]), collapsed.likelihood


@pytest.mark.parametrize("gaps", GAPS)
@pytest.mark.parametrize("name", MODELS)
def test_smoothing_and_the_gradient(name, gaps):
    (text, arrays), rng = MODELS[name], np.random.default_rng(1)
    size, width = np.shape(arrays(POINT)[2])[::-1]
    y, u = rng.normal(size=(STEPS, width)), rng.normal(size=STEPS)
    y[GAPS[gaps](np.arange(STEPS)), 0] = np.nan
    seen, n = np.flatnonzero(~np.isnan(y.ravel())), STEPS * size

    def dense(p):
        move, noise, read, error = map(np.array, arrays(p))
        return state_space(STEPS, 4 * np.eye(size), move, noise, read, error), (y - p[3] * u[:, None]).ravel()[seen]

    def dense_log(p):
        prior, rest = dense(p)
        cov = prior[np.ix_(n + seen, n + seen)]
        return -(np.linalg.slogdet(2 * np.pi * cov)[1] + rest @ np.linalg.solve(cov, rest)) / 2

    prior, rest = dense(POINT)
    mean, cov, log = conditioned(np.zeros(len(prior)), prior, n + seen, rest)
    # The first data are others, so that these arrive by rebinding.
    model = bayesrun.loads(f"data y; data u; let p = {POINT.tolist()}\n{text}", {"y": y + 1, "u": u})
    for own in y + 2, y:
        rebound = model.with_data(y=own)
        found = [rebound.query(query).to_numpy() for query in ("E(x)", "Var(x)", "Var(sum(x))", "log_evidence()")]
    assert found[0].ravel() == pytest.approx(mean[:n], abs=1e-7)
    assert found[1].ravel() == pytest.approx(np.diag(cov)[:n], rel=1e-6)
    assert found[2:] == pytest.approx([cov[:n, :n].sum(), log], rel=1e-6)

    density, _ = likelihood_of(f"data y; data u; prior p[k in 1..4] ~ Uniform(0.1, 0.9)\n{text}", {"y": y, "u": u})
    value, slope = density(POINT)
    direction = rng.normal(size=4)
    expected = (dense_log(POINT + 1e-4 * direction) - dense_log(POINT - 1e-4 * direction)) / 2e-4
    assert (value, slope @ direction) == pytest.approx((log, expected), rel=1e-5)


def test_the_gradient_stays_inside_its_arrays():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=(45, 3)), "u": rng.normal(size=45)}
    text = f"data y; data u; prior p[k in 1..4] ~ Uniform(0.1, 0.9)\n{MODELS['factors, element by element'][0]}"
    likelihood = likelihood_of(text, data)[1]
    point, found = rng.uniform(0.3, 0.7, likelihood.argument.shape), []
    for run in (lambda kernel: kernel), (lambda kernel: kernel.interpreted):
        work, values, slopes = np.full(likelihood.work, np.nan), point.copy(), np.ones(len(point))
        run(filtering.forward)(values, *likelihood.inputs, work)
        run(gradient.backward)(slopes, *likelihood.inputs, work)
        found.append(np.append(values, slopes))
    assert found[0] == pytest.approx(found[1])


def test_many_sequences_of_different_lengths():
    rng = np.random.default_rng(2)
    y, lengths = rng.normal(size=(30, 12)), rng.integers(1, 13, 30)
    y[np.arange(12) >= lengths[:, None]] = np.nan
    text = """
    data y
    node x[s in 1..30, 1] ~ Normal(0, var = 4)
    node x[s in 1..30, t in 2..12] ~ Normal(p[1] * x[s, t - 1], var = p[2])
    likelihood y ~ Normal(x, var = p[3])
    """

    def dense(p):
        prior = state_space(12, *(np.array([[number]], float) for number in (4, p[0], p[1], 1, p[2])))
        return [conditioned(np.zeros(24), prior, 12 + np.arange(n), own[:n]) for own, n in zip(y, lengths, strict=True)]

    model = bayesrun.loads(f"let p = [0.5, 0.3, 0.7]\n{text}", {"y": y})
    assert model.query("E(x)").to_numpy() == pytest.approx(np.array([mean[:12] for mean, *_ in dense(POINT)]))
    assert model.query("Var(x)").to_numpy() == pytest.approx(np.array([np.diag(c)[:12] for _, c, _ in dense(POINT)]))
    slope = likelihood_of(f"prior p[k in 1..3] ~ Uniform(0.1, 0.9)\n{text}", {"y": y})[0](POINT[:3])[1]
    logs = np.array([[sum(log for *_, log in dense(POINT[:3] + s * h)) for s in (1, -1)] for h in 1e-5 * np.eye(3)])
    assert slope == pytest.approx(logs @ [1, -1] / 2e-5, rel=1e-6)


def test_a_long_trend_with_a_vast_prior_and_minute_noise():
    rng = np.random.default_rng(3)
    y = 1000 + 2 * np.arange(300) + 1e-4 * rng.normal(size=300)
    text = """
    data y
    node x[1, *] ~ MultivariateNormal([0, 0], cov = 1e12 * identity(2))
    node x[t in 2..300, *] ~ MultivariateNormal([[1, 1], [0, p[1]]] @ x[t - 1], cov = 1e-9 * p[2] * identity(2))
    likelihood y[t in 1..300] ~ Normal(x[t, 1], var = 1e-8 * p[3])
    """

    def textbook(p):
        """The covariance filter and the smoother of Rauch, Tung and Striebel, in 80 digits."""
        move, unit = np.array([[1, 1], [0, p[0]]]), np.eye(2, dtype=int)
        mean, cov, log, steps = np.array([0, 0]), Decimal(10**12) * unit, 0, []
        for value in map(Decimal, y):
            error, variance = value - mean[0], cov[0, 0] + p[2] / 10**8
            log -= (variance.ln() + error**2 / variance) / 2
            before = mean + cov[0] * error / variance, cov - np.outer(cov[0], cov[0]) / variance
            mean, cov = move @ before[0], move @ before[1] @ move.T + p[1] / 10**9 * unit
            steps.append((*before, mean, cov))
        smoothed = []
        for filtered, spread, predicted, (top, bottom) in reversed(steps):
            inverse = np.array([[bottom[1], -top[1]], [-bottom[0], top[0]]]) / (top[0] * bottom[1] - top[1] * bottom[0])
            gain = spread @ move.T @ inverse
            mean, cov = filtered + gain @ (mean - predicted), spread + gain @ (cov - [top, bottom]) @ gain.T
            smoothed.append((mean, np.diag(cov)))
        return log, np.array(smoothed[::-1], float)

    with localcontext(prec=80):
        point, steps = np.full(3, Decimal(1)), np.eye(3, dtype=int) * Decimal("1e-20")
        log, smoothed = textbook(point)
        slopes = [float((textbook(point + step)[0] - log) * 10**20) for step in steps]
    model = bayesrun.loads(f"let p = [1, 1, 1]\n{text}", {"y": y})
    assert model.query("E(x)").to_numpy() == pytest.approx(smoothed[:, 0], abs=1e-10)
    assert model.query("Var(x)").to_numpy() == pytest.approx(smoothed[:, 1], rel=1e-7, abs=0)
    value, slope = likelihood_of(f"prior p[k in 1..3] ~ Uniform(0.1, 2)\n{text}", {"y": y})[0](np.ones(3))
    assert value == pytest.approx(float(log) - 150 * np.log(2 * np.pi), rel=1e-8)
    assert slope == pytest.approx(slopes, rel=1e-5)


LEVEL = """
data y
prior q, r ~ Exponential(rate = 1)
node x[1] ~ Normal(0, sd = 10)
node x[t in 2..length(y)] ~ Normal(x[t - 1], var = q)
likelihood y ~ Normal(x, var = r)
"""


def level_loss(y):
    def loss(logs):
        (q, r), mean, variance, total = np.exp(logs).tolist(), 0, 100, 0
        for value in y.tolist():
            total += math.log(variance + r) + (value - mean) ** 2 / (variance + r)
            mean, variance = mean + variance / (variance + r) * (value - mean), variance * r / (variance + r) + q
        return total / 2

    return loss


@pytest.mark.parametrize("query", ["posterior(x)", "filter(x)", "log_evidence()"])
def test_series_of_other_lengths_and_gaps(query):
    rng, text = np.random.default_rng(8), LEVEL.replace("prior q, r ~ Exponential(rate = 1)", "let q = 0.5; let r = 2")
    model = bayesrun.loads(text, {"y": rng.normal(size=300)})
    for steps in 400, 290, 350, 500:
        y = np.where(rng.random(steps) < 0.1, np.nan, rng.normal(size=steps))
        found, expected = (
            own.query(query).to_numpy() for own in (model.with_data(y=y), bayesrun.loads(text, {"y": y}))
        )
        assert found == pytest.approx(expected)


def test_new_observations_are_fitted_without_compiling_again(monkeypatch):
    rng = np.random.default_rng(4)
    series = [sd * rng.normal(size=400).cumsum() + rng.normal(size=400) for sd in (1, 0.5, 3)]
    model = bayesrun.loads(LEVEL, {"y": series[0]})
    model.with_data(y=series[1]).query("mle()")
    monkeypatch.setattr(optimise, "space_for", None)
    for y in series:
        best = minimize(level_loss(y), [0, 0], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12}).x
        assert list(model.with_data(y=y).query("mle()").value.values()) == pytest.approx(np.exp(best), rel=1e-5)


@pytest.mark.parametrize("height", [2, 2.4, 3])
def test_the_higher_of_two_maxima_is_found(height):
    """A wave can pass for a level that moves fast, or for noise around one that moves slowly."""
    rng = np.random.default_rng(5)
    y = height * np.sin(np.arange(400) * 0.9) + 0.15 * rng.normal(size=400).cumsum() + rng.normal(size=400)
    loss = level_loss(y)
    maxima = [minimize(loss, start, method="Nelder-Mead") for start in ([-5, 1], [1, -1])]
    assert abs(maxima[0].x[0] - maxima[1].x[0]) > 2
    found = np.array(list(bayesrun.loads(LEVEL, {"y": y}).query("mle()").value.values()))
    assert loss(np.log(found + 1e-300)) == pytest.approx(min(own.fun for own in maxima), abs=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_no_ratio_of_two_variances_is_better(seed):
    """A smooth trend may follow a wave or pass through it, and those maxima lie far apart."""
    rng, t = np.random.default_rng(seed), np.arange(250)
    y = (
        rng.normal(size=250)
        + rng.uniform(0.5, 3) * np.sin(t * rng.uniform(0.2, 1))
        + 0.01 * rng.normal(size=250).cumsum()
    )
    text = """
    data y
    prior q, r ~ Exponential(rate = 1)
    node x[t in 1..2] ~ Flat()
    node x[t in 3..250] ~ Normal(2 * x[t - 1] - x[t - 2], var = q)
    likelihood y ~ Normal(x, var = r)
    """
    # The second differences have covariance q + r D D'.
    differences = np.diff(np.eye(250), 2, axis=0)
    scales, axes = np.linalg.eigh(differences @ differences.T)
    squares = (differences @ y @ axes) ** 2

    def log(variances):
        return -(np.log(variances) + squares / variances).sum(axis=-1) / 2

    shapes = np.geomspace(1e-12, 1e6, 400)[:, None] + scales
    found = bayesrun.loads(text, {"y": y}).query("mle()").value
    assert log(found["q"] + found["r"] * scales) > log(shapes * (squares / shapes).mean(1, keepdims=True)).max() - 1e-6


@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_a_variance_that_is_best_at_zero_whatever_the_units(scale):
    y = scale * (-1.0) ** np.arange(400) * np.random.default_rng(6).uniform(0.5, 1.5, 400)
    answer = bayesrun.loads(LEVEL.replace("sd = 10", f"sd = {1e4 * scale}"), {"y": y}).query("mle()")
    assert answer.value == {"q": 0, "r": pytest.approx(y.var(ddof=1), rel=1e-6)}
    assert answer.notes == ("the best value of `q` is at the edge of its range",)


def test_room_is_needed_only_until_the_covariances_settle():
    rng = np.random.default_rng(7)
    noise, walk = rng.normal(size=20_000), rng.normal(size=20_000).cumsum()

    def fit(y, **limit):
        return bayesrun.loads(LEVEL, {"y": y}, **limit).query("mle()", threads=1).value

    assert fit(walk + noise, max_memory="4M") == pytest.approx(fit(walk + noise))
    # These are best explained by a level that never moves, whose variance never settles.
    still = np.abs(noise) * (-1.0) ** np.arange(len(noise))
    with pytest.raises(bayesrun.BayesError):
        fit(still, max_memory="4M")
