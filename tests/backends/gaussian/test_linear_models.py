"""Linear Gaussian networks and chains, against dense algebra."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from dense_gaussians import conditioned, state_space
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import multivariate_normal, norm

import bayesrun
from bayesrun.errors import BayesError, Impossible
from bayesrun.native.tiering import tiering


def moments(answer):
    return np.array([(own["mean"], own["sd"]) for name, own in answer.value.items() if name != "joint"]).T


@settings(max_examples=8, phases=[Phase.generate], deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_random_hybrid_networks(seed):
    rng, n = np.random.default_rng(seed), 7
    slopes = np.tril(rng.normal(size=(2, n, n)) * (rng.random((n, n)) < 0.5), -1).round(2)
    offsets, sds = rng.normal(size=(2, n)).round(2), rng.uniform(0.3, 2, (2, n)).round(2)
    switches, seen, values = rng.integers(2, size=n), rng.permutation(n)[:2], rng.normal(size=2).round(2)
    lines = ["node S0: bool ~ Bernoulli(0.3)", "node S1: bool ~ Bernoulli(if S0 then 0.8 else 0.4)"]
    for i in range(n):
        means = [" + ".join([str(offsets[s, i]), *(f"{slopes[s, i, j]} * X{j}" for j in range(i))]) for s in (0, 1)]
        rows = (f"{state}: Normal({means[s]}, sd = {sds[s, i]})" for s, state in enumerate(("false", "true")))
        lines += [f"node X{i}", f"table X{i} | S{switches[i]} {{ {'; '.join(rows)} }}"]
    model = bayesrun.loads("\n".join([*lines, *(f"observe X{i} = {v}" for i, v in zip(seen, values, strict=True))]))
    cases = []
    for states in itertools.product((0, 1), repeat=2):
        at = np.array(states)[switches], np.arange(n)
        solve = np.linalg.inv(np.eye(n) - slopes[at])
        mean, cov, log = conditioned(solve @ offsets[at], solve * sds[at] ** 2 @ solve.T, seen, values)
        cases.append(([[0.42, 0.28], [0.06, 0.24]][states[0]][states[1]] * np.exp(log), mean, cov))
    weights, means, covs = map(np.array, zip(*cases, strict=True))
    assert model.query("log_evidence()").value == pytest.approx(np.log(weights.sum()))
    weights /= weights.sum()
    a, b = np.setdiff1d(np.arange(n), seen)[-2:]
    gaps, sd = means - weights @ means, np.sqrt(covs[:, a, a] + covs[:, b, b] - 2 * covs[:, a, b])
    inside = norm.cdf(1, means[:, b], covs[:, b, b] ** 0.5) - norm.cdf(0, means[:, b], covs[:, b, b] ** 0.5)
    for query, expected in {
        "P(S0 = true)": weights[2:].sum(),
        f"E(X{a})": weights @ means[:, a],
        f"E(X{a} * S1)": weights[1::2] @ means[1::2, a],
        f"Cov(X{a}, X{b})": weights @ (covs[:, a, b] + gaps[:, a] * gaps[:, b]),
        f"P(X{a} - X{b} > 25)": weights @ norm.sf(25, means[:, a] - means[:, b], sd),
        f"P(0 < X{b} < 1, S0 = true)": weights[2:] @ inside[2:],
        f"cdf(X{b}, quantile(X{b}, 0.2))": 0.2,
    }.items():
        answer = model.query(query, method="gaussian")
        assert (answer.value, answer.method) == (pytest.approx(expected, rel=1e-6, abs=1e-200), "gaussian"), query


VECTOR = """
data y; data A; data Q; data C; data R
let T = size(y, 1)
node x[1, *] ~ MultivariateNormal(zeros(3), cov = 4 * identity(3))
node x[t in 2..T, *] ~ MultivariateNormal(A @ x[t - 1], cov = Q)
likelihood y[t in 1..T, *] ~ MultivariateNormal(C @ x[t], cov = R)
"""


@pytest.mark.parametrize(("steps", "rank", "compiled"), [(7, 3, False), (7, 1, False), (150, 3, True), (150, 1, True)])
def test_vector_state_space_with_gaps_and_singular_noise(steps, rank, compiled, monkeypatch):
    monkeypatch.setattr(tiering, "prefers_machine_code", lambda *_: compiled)
    rng = np.random.default_rng(rank)
    root, y = rng.normal(size=(3, rank)), rng.normal(size=(steps, 2))
    data = {"A": 0.4 * rng.normal(size=(3, 3)), "Q": root @ root.T, "C": rng.normal(size=(2, 3))}
    data["R"] = np.array([[1, 0.6], [0.6, 2]])
    y[2], y[4, 0], y[5, 1] = np.nan, np.nan, np.nan
    model, prior = bayesrun.loads(VECTOR, {"y": y, **data}), state_space(steps, 4 * np.eye(3), *data.values())
    seen, n = np.flatnonzero(~np.isnan(y.ravel())), 3 * steps
    mean, cov, log = conditioned(np.zeros(len(prior)), prior, n + seen, y.ravel()[seen])
    assert (answer := model.query("log_evidence()")).value == pytest.approx(log) and answer.method == "kalman"
    assert moments(model.query("posterior(x)")) == pytest.approx(np.array([mean[:n], np.diag(cov)[:n] ** 0.5]))
    assert model.query("E(y[5, 1])").value == pytest.approx(mean[n + 8])
    assert model.query("Cov(x[2, 1], x[6, 3])").value == pytest.approx(cov[3, 17])
    assert model.query("Var(sum(x))").value == pytest.approx(cov[:n, :n].sum())
    pairs = np.diag(cov)[0:n:3] + np.diag(cov)[1:n:3] + 2 * np.diag(cov, 1)[0:n:3]
    assert model.query("Var(x[*, 1] + x[*, 2])").value == pytest.approx(pairs)
    assert model.query("E(exp(x[3, 1]))").value == pytest.approx(np.exp(mean[6] + cov[6, 6] / 2))
    filtered = moments(model.query("filter(x)"))
    for t in (0, 2, 4, steps - 2):
        early = seen[seen < 2 * t + 2]
        mean_then, cov_then, _ = conditioned(np.zeros(len(prior)), prior, n + early, y.ravel()[early])
        expected = np.array([mean_then, np.abs(np.diag(cov_then)) ** 0.5])[:, 3 * t : 3 * t + 3]
        assert filtered[:, 3 * t : 3 * t + 3] == pytest.approx(expected)
    if steps < 10:
        draws = model.query("sample(600)").value
        difference = np.subtract(draws["x[2, 1]"], draws["x[3, 2]"])
        sd = np.sqrt(cov[3, 3] + cov[7, 7] - 2 * cov[3, 7])
        assert (difference.mean(), difference.std()) == pytest.approx((mean[3] - mean[7], sd), abs=0.15 * sd)


def test_a_vast_prior_with_minute_noise():
    y = [1000.0001, 1001.9998, 1004.0002, 1005.9999, 1008.0003]
    model = bayesrun.loads(f"""
    data y = {y}
    node x[1, *] ~ MultivariateNormal([0, 0], cov = 1e12 * identity(2))
    node x[t in 2..5, *] ~ MultivariateNormal([[1, 1], [0, 1]] @ x[t - 1], cov = 1e-9 * identity(2))
    likelihood y[t in 1..5] ~ Normal(x[t, 1], var = 1e-8)
    """)

    def exact(values):
        return np.vectorize(Fraction, otypes=[object])(np.array(values, float))

    arrays = 1e12 * np.eye(2), [[1, 1], [0, 1]], 1e-9 * np.eye(2), [[1, 0]], [[1e-8]]
    cov, mean = state_space(5, *map(exact, arrays)), exact(np.zeros(15))
    for at, value in enumerate(exact(y), 10):
        gain = cov[at] / cov[at, at]
        mean, cov = mean + gain * (value - mean[at]), cov - np.outer(gain, cov[at])
    found = moments(model.query("posterior(x)"))
    assert found[0] == pytest.approx(mean[:10].astype(float), abs=1e-9)
    assert found[1] == pytest.approx(np.diag(cov)[:10].astype(float) ** 0.5, rel=1e-6)


def test_autoregression_observed_with_gaps_and_forecast():
    model = bayesrun.loads("""
    node x[t in 1..2] ~ Normal(0, sd = 2)
    node x[t in 3..9] ~ Normal(1 + sum([0.5, -0.3][k] * x[t - k] for k in 1..2), sd = 0.7)
    observe x = [0.3, NA, 1.2, NA, NA, 2.0]
    """)
    solve = np.linalg.inv(np.eye(9) - (0.5 * np.eye(9, k=-1) - 0.3 * np.eye(9, k=-2)) * (np.arange(9) > 1)[:, None])
    prior = solve @ (np.arange(9) > 1), solve * np.where(np.arange(9) > 1, 0.49, 4) @ solve.T
    mean, cov, log = conditioned(*prior, [0, 2, 5], [0.3, 1.2, 2.0])
    assert model.query("E(x)").value == pytest.approx(mean)
    assert model.query("Var(x)").value == pytest.approx(np.diag(cov), abs=1e-12)
    assert model.query("log_evidence()").value == pytest.approx(log)
    filtered = moments(model.query("filter(x)"))[0]
    assert filtered[[1, 4]] == pytest.approx([0, conditioned(*prior, [0, 2], [0.3, 1.2])[0][4]])


def test_filtering_keeps_later_evidence_that_does_not_descend_from_the_chain():
    model = bayesrun.loads("""
    data y = [1, 2, 4]; data speed = [0.5, 3, 1]
    node v[1], x[1] ~ Normal(0, sd = 1)
    node v[t in 2..3] ~ Normal(v[t - 1], sd = 1)
    node x[t in 2..3] ~ Normal(x[t - 1] + v[t - 1], sd = 1)
    likelihood y ~ Normal(x, sd = 1)
    likelihood speed ~ Normal(v, sd = 1)
    """)
    expected = model.with_data(y=[1, 2, np.nan]).query("E(x[2])").value
    assert model.query("filter(x)").value["x[2]"]["mean"] == pytest.approx(expected)
    assert model.query("filter(x[2])").value["mean"] == pytest.approx(expected)


def test_a_short_switching_system_is_a_mixture_even_when_filtered():
    model = bayesrun.loads("""
    data y = [0.1, 0.3, 2.5, 2.4]
    node Jump[t in 1..4]: bool ~ Bernoulli(0.2)
    node x[1] ~ Normal(0, sd = if Jump[1] then 2 else 0.3)
    node x[t in 2..4] ~ Normal(x[t - 1], sd = if Jump[t] then 2 else 0.3)
    likelihood y ~ Normal(x, sd = 0.5)
    """)
    y, jumps = np.array([0.1, 0.3, 2.5, 2.4]), np.array(list(itertools.product((0, 1), repeat=4)))

    def given_first(count):
        found = []
        for own in jumps:
            variances = np.where(own, 4, 0.09).cumsum()
            states = np.minimum.outer(variances, variances)
            cov = np.block([[states, states], [states, states + 0.25 * np.eye(4)]])
            mean, _, log = conditioned(np.zeros(8), cov, 4 + np.arange(count), y[:count])
            found.append((np.exp(log) * np.where(own, 0.2, 0.8).prod(), mean[:4]))
        weights, means = map(np.array, zip(*found, strict=True))
        return weights @ means / weights.sum(), weights @ jumps / weights.sum()

    assert model.query("P(Jump = true)").value == pytest.approx(given_first(4)[1])
    assert moments(model.query("filter(x)"))[0] == pytest.approx([given_first(t + 1)[0][t] for t in range(4)])
    filtered = [own["true"] for own in model.query("filter(Jump)").value.values()]
    assert filtered == pytest.approx([given_first(t + 1)[1][t] for t in range(4)])


def test_a_network_of_many_nodes_is_solved_at_once():
    lines = ["node X0 ~ Normal(0, sd = 1)", *(f"node X{i} ~ Normal(X{i - 1}, sd = 1)" for i in range(1, 60))]
    answer, steps = bayesrun.loads("\n".join([*lines, "observe X59 = 6"])).query("posterior()"), np.arange(1, 60)
    assert moments(answer) == pytest.approx(np.array([steps / 10, np.sqrt(steps * (60 - steps) / 60)]))
    assert answer.method == "gaussian"


def test_sequences_that_share_a_drift():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(4, 12)).cumsum(axis=0)
    text = """
    data y
    node drift ~ Normal(0, sd = 2)
    node x[1, s in 1..12] ~ Normal(0, sd = 1)
    node x[t in 2..4, s in 1..12] ~ Normal(x[t - 1, s] + drift, sd = 1)
    likelihood y ~ Normal(x, sd = 1)
    """
    times = np.repeat(np.arange(4), 12)
    cov = (
        np.kron(np.minimum.outer(np.arange(4), np.arange(4)) + 1, np.eye(12)) + 4 * np.outer(times, times) + np.eye(48)
    )
    model = bayesrun.loads(text, {"y": y})
    assert model.query("log_evidence()").value == pytest.approx(multivariate_normal.logpdf(y.ravel(), cov=cov))
    assert model.query("E(drift)").value == pytest.approx(4 * times @ np.linalg.solve(cov, y.ravel()))


SUMS = """
node a ~ Normal(1, sd = 1)
node b ~ Normal(a, sd = 2)
node c ~ Normal(0, sd = 3)
node u ~ Uniform(0, 1)
let total = a + b + c
"""


def test_observing_linear_combinations():
    model = bayesrun.loads(SUMS)
    assert model.query("E(a | total = 5)").value == pytest.approx(1 + 2 / 17 * 3)
    assert model.query("Var(total | total = 5)").value == pytest.approx(0, abs=1e-20)
    assert model.query("log_evidence() given total = 5").value == pytest.approx(norm.logpdf(5, 2, 17**0.5))
    assert model.query("E(c | total = 5, a + b = 2, 2 * c = 6)").value == pytest.approx(3)
    assert model.query("E(b | a = c, do(a = 4))").value == pytest.approx(4)
    with pytest.raises(Impossible):
        model.query("E(a | total = 5, a + b = 2, 2 * c = 7)")
    with pytest.raises(Impossible):
        model.query("E(c | a = 1, b = 2, a + b = 4)")
    for query in ("E(a | a * b = 1)", "E(u | u + u * c = 1)", "E(a | total = 5) with method = gibbs"):
        with pytest.raises(BayesError, match="exact value"):
            model.query(query)


def test_a_point_mass_outweighs_a_density_only_where_it_lies():
    model = bayesrun.loads("""
    node Scale: bool ~ Bernoulli(0.5)
    node x ~ Normal(0, sd = 1)
    let reading = 2 + Scale * x
    """)
    assert model.query("P(Scale = true | reading = 2)").value == 0
    assert model.query("P(Scale = true | reading = 3)").value == 1


def test_spreads_whose_squares_underflow():
    model = bayesrun.loads(
        "node a ~ Normal(1, sd = 1e-200)\nnode b ~ Normal(a, sd = 1e-200)\nnode c ~ Normal(b, sd = 1)"
    )
    assert model.query("E(c | b = 1)").value == model.query("E(a | b = 1)").value == 1


@pytest.mark.parametrize("keyword", ["node", "prior"])
def test_evidence_on_a_singular_vector(keyword):
    model = bayesrun.loads(f"{keyword} x[*] ~ MultivariateNormal([0, 1], cov = [[1, 2], [2, 4]])")
    assert model.query("E(x | x[1] = 2)").value == pytest.approx([2, 5])
    assert model.query("E(x | x = [2, 5])").value == [2, 5]
    with pytest.raises(Impossible):
        model.query("E(x | x = [2, 3])")
    with pytest.raises(BayesError, match="cannot be filtered"):
        model.query("filter(x)")


def test_a_method_that_cannot_serve_says_why():
    with pytest.raises(BayesError, match="`u` is not Normal"):
        bayesrun.loads(SUMS).query("E(u + a) with method = gaussian")
    with pytest.raises(BayesError, match="every variable is discrete"):
        bayesrun.loads("node A: bool ~ Bernoulli(0.2)").query("P(A) with method = kalman")


def test_a_measurement_can_outweigh_findings_that_underflow():
    text = "node Y: {a, b}; table Y { 0.5, 0.5 }; node G; table G | Y { a: Normal(0, sd = 1); b: Normal(100, sd = 1) }"
    text += "".join(f"; node {n}: bool; table {n} | Y {{ a: 1e-200; b: 0.5 }}; observe {n} = true" for n in "STU")
    model = bayesrun.loads(text)
    assert model.query("P(Y = a | G = 0)").value == pytest.approx(1)
    assert model.score("P(Y = a)", rows={"G": [0.0, 100.0]})["P(Y = a)"] == pytest.approx([1, 0])


CROSSED = """
data i; data j; data y
node a[k in 1..40] ~ Normal(0, sd = s)
node b[k in 1..35] ~ Normal(0, sd = 1)
likelihood y ~ Normal(mu + a[i] + b[j], sd = r)
"""


def test_crossed_effects_with_many_rows():
    rng = np.random.default_rng(0)
    i, j = rng.integers(40, size=700), rng.integers(35, size=700)
    design = np.hstack([np.eye(40)[i], np.eye(35)[j]])
    y = 50 + design @ rng.normal(size=75) + rng.normal(size=700)

    def dense(mu, s, r):
        scaled = design * np.repeat([s, 1], [40, 35]) / r
        inner, rest = np.eye(75) + scaled.T @ scaled, (y - mu) / r
        scores = np.linalg.solve(inner, rest @ scaled)
        twice = np.linalg.slogdet(inner)[1] + rest @ rest - rest @ scaled @ scores + 700 * np.log(2 * np.pi * r**2)
        return s * scores[:40], -twice / 2

    data = {"i": i + 1, "j": j + 1, "y": y + 1}
    model = bayesrun.loads("let mu = 50; let s = 2; let r = 0.9" + CROSSED, data)
    for own in y + 2, y:
        found = [model.with_data(y=own).query(query).value for query in ("E(a)", "log_evidence()")]
    assert np.hstack(found) == pytest.approx(np.hstack(dense(50, 2, 0.9)))
    best = minimize(lambda p: -dense(*p)[1], [50, 1, 1], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-10})
    model = bayesrun.loads("prior mu ~ Normal(0, sd = 100); prior s, r ~ HalfNormal(sd = 2)" + CROSSED, data | {"y": y})
    assert list(model.query("mle()").value.values()) == pytest.approx(best.x, abs=1e-5)
