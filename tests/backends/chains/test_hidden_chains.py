"""Hidden chains, against enumeration of every path."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, norm, poisson

import bayesrun
from bayesrun.backends.chains.chain import Chain
from bayesrun.errors import BayesError, Impossible
from bayesrun.native.tiering import tiering
from bayesrun.planner import routes
from bayesrun.queries.functions import validation


@pytest.fixture(autouse=True, scope="module")
def short_chains_run_as_loops():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(routes, "_LONG_CHAIN", 2)
        patch.setattr(routes.Routes, "_network", lambda *_: pytest.fail("the chain was unrolled"))
        yield


def paths(*sizes):
    return np.array(list(itertools.product(*map(range, sizes))))


def marginals(states, logs, size):
    weights = np.exp(logs - logsumexp(logs))
    return np.array([np.bincount(column, weights, size) for column in states.T])


def tables(answer):
    return np.array([list(table.values()) for table in answer.value.values()])


def check(model, name, states, steps, size):
    """`steps` has the log weight of each path at each time, counting only what descends from no later time."""
    logs = steps.sum(axis=1)
    assert model.query("log_evidence()").value == pytest.approx(logsumexp(logs), rel=1e-10)
    assert tables(model.query(f"P({name})")) == pytest.approx(marginals(states, logs, size), abs=1e-8)
    so_far = [marginals(states, steps[:, : t + 1].sum(axis=1), size)[t] for t in range(states.shape[1])]
    assert tables(model.query(f"filter({name})")) == pytest.approx(np.array(so_far), abs=1e-8)


SECOND_ORDER = """
data y; data first; data second; data move; data slope
node Z[t in 1..6]: 1..3
table Z[1] { first[1], first[2], first[3] }
table Z[2] | Z[1] { *: Categorical(second[Z[1], *]) }
table Z[t in 3..6] | Z[t - 2], Z[t - 1] { *, *: Categorical(move[Z[t - 2], Z[t - 1], *]) }
data before
likelihood y[t in 1..6] ~ Normal(slope[Z[t]] * before[t], sd = 0.5)
"""


def second_order(seed, sharp=1.0):
    rng = np.random.default_rng(seed)
    first, second, move = (rng.dirichlet(np.ones(3), shape) for shape in ((), 3, (3, 3)))
    move[rng.random((3, 3, 3)) < 0.2] = 0
    move[..., 0] += move.sum(-1) == 0
    move /= move.sum(-1, keepdims=True)
    y, before, slope = sharp * rng.normal(size=6), rng.normal(size=6), rng.normal(size=3)
    y[rng.random(6) < 0.25] = np.nan
    data = {"y": y, "first": first, "second": second, "move": move, "slope": slope, "before": before}
    z = paths(*[3] * 6)
    with np.errstate(divide="ignore"):
        moves = [first[z[:, 0]], second[z[:, 0], z[:, 1]], *(move[tuple(z[:, t - 2 : t + 1].T)] for t in range(2, 6))]
        steps = np.log(moves).T + np.nan_to_num(norm.logpdf(y, slope[z] * before, 0.5))
    return bayesrun.loads(SECOND_ORDER, data), z, steps


@settings(max_examples=8, phases=[Phase.generate], deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([1.0, 300.0]))
def test_second_order_chain_with_gaps_zeros_and_outliers(seed, sharp):
    model, z, steps = second_order(seed, sharp)
    check(model, "Z", z, steps, 3)
    logs, best = steps.sum(axis=1), model.query("map(Z)").value
    found = (z + 1 == [int(state) for state in best["assignment"].values()]).all(axis=1)
    assert logs[found] == pytest.approx(logs.max())
    assert best["log_probability"] == pytest.approx(logs.max() - logsumexp(logs), abs=1e-8)


@pytest.mark.parametrize("compiled", [False, True])
def test_questions_across_times(compiled, monkeypatch):
    monkeypatch.setattr(tiering, "prefers_machine_code", lambda *_: compiled)
    model, z, steps = second_order(3)
    check(model, "Z", z, steps, 3)
    weights = np.exp(steps.sum(axis=1) - logsumexp(steps.sum(axis=1)))
    assert model.query("P(Z[1] == Z[6])").value == pytest.approx(weights @ (z[:, 0] == z[:, 5]))
    assert model.query("P(Z = 2)").value == pytest.approx(weights @ (z == 1))
    assert model.query("E(sum(Z == 2))").value == pytest.approx(weights @ (z == 1).sum(axis=1))
    assert model.query("Cov(Z[2], Z[5])").value == pytest.approx(np.cov(z.T, aweights=weights, ddof=0)[1, 4])
    given_one = weights * (z[:, 3] == 0)
    assert model.query("E(Z | Z[4] = 1)").value == pytest.approx(1 + given_one @ z / given_one.sum())
    assert model.query("map(Z)").value["probability"] == pytest.approx(weights.max())


COUPLED = """
node A[t in 1..4], B[t in 1..4], Seen[t in 1..4]: bool
table A[1] { 0.3 }
table A[t in 2..4] | A[t - 1], B[t - 1] { false, false: 0.1; false, true: 0.4; true, false: 0.6; true, true: 0.95 }
table B[t in 1..4] | A[t] { false: 0.2; true: 0.7 }
table Seen[t in 1..4] | B[t] { false: 0.1; true: 0.8 }
observe Seen = [true, NA, false, true]
"""


def coupled():
    def log(p, value):
        return np.log(np.where(value, p, 1 - p))

    a, b = np.split(paths(*[2] * 8), 2, axis=1)
    rising = np.column_stack([np.full(256, 0.3), np.array([[0.1, 0.4], [0.6, 0.95]])[a[:, :3], b[:, :3]]])
    seen = log(np.array([0.1, 0.8])[b], [1, 0, 0, 1]) * [1, 0, 1, 1]
    return a, b, log(rising, a) + log(np.array([0.2, 0.7])[a], b) + seen


def test_several_nodes_a_step():
    a, b, steps = coupled()
    check(bayesrun.loads(COUPLED), "A", a, steps, 2)
    check(bayesrun.loads(COUPLED), "B", b, steps, 2)


def test_sampled_paths_have_the_joint_distribution():
    a, b, steps = coupled()
    weights = np.exp(steps.sum(axis=1) - logsumexp(steps.sum(axis=1)))
    draws = {
        name: np.array(column) == "true" for name, column in bayesrun.loads(COUPLED).query("sample(4000)").value.items()
    }
    assert (draws["A[1]"] & draws["B[4]"]).mean() == pytest.approx(weights @ (a[:, 0] & b[:, 3]), abs=0.03)
    assert (draws["A[2]"] == draws["A[3]"]).mean() == pytest.approx(weights @ (a[:, 1] == a[:, 2]), abs=0.03)


@pytest.mark.parametrize("seen", ["likelihood y ~ %s", "node Y[t in 1..4] ~ %s\nobserve Y = y"])
def test_sampled_paths_fill_in_continuous_gaps(seen, monkeypatch):
    monkeypatch.setattr(routes.Routes, "_sample", lambda *_: pytest.fail("a sampler was started"))
    data = {"y": [0.3, None, 2, 1], "start": [0.5, 0.5], "move": [[0.9, 0.1], [0.3, 0.7]], "emit": [0, 2]}
    name, each = ("Y", "Z[t]") if "node" in seen else ("y", "Z")
    model = bayesrun.loads(PLAIN.partition("likelihood")[0] + seen % f"Normal(emit[{each}], sd = 0.5)", data)
    logs = np.nan_to_num(norm.logpdf(np.array(data["y"], float)[:, None], [0, 2], 0.5))
    z, prior, readings = brute_force(data["start"], np.array(data["move"]), logs)
    draws = {column: np.array(own) for column, own in model.query("sample(4000)").value.items()}
    assert (draws["Z[2]"] == 2).mean() == pytest.approx(marginals(z, prior + readings.sum(1), 2)[1, 1], abs=0.03)
    assert (draws[f"{name}[2]"] - 2 * (draws["Z[2]"] - 1)).std() == pytest.approx(0.5, abs=0.03)
    assert (draws.get("Y[3]", np.array(2)) == 2).all()


def two_state(y, start=(0.5, 0.5), move=((0.9, 0.1), (0.2, 0.8))):
    """The plain forward pass: the filtered chances, and the log evidence."""
    belief, found, total = np.array(start), [], 0.0
    for value in y:
        belief = belief * norm.pdf(value, [-1, 1])
        total, belief = total + math.log(belief.sum()), belief / belief.sum()
        found.append(belief)
        belief = belief @ move
    return np.array(found), total


@pytest.mark.parametrize("layout", ["ragged", "long"])
def test_many_sequences_of_different_lengths(layout):
    lengths, rng = [3, 7, 1, 5], np.random.default_rng(0)
    sequences = [rng.normal(size=n) for n in lengths]
    if layout == "ragged":
        text = """
        data n; data y
        node Z[s in 1..4, t in 1..n[s]]: 1..2
        table Z[s in 1..4, 1] { 0.5, 0.5 }
        table Z[s in 1..4, t in 2..n[s]] | Z[s, t - 1] { 1: 0.9, 0.1; 2: 0.2, 0.8 }
        likelihood y[s in 1..4, t in 1..n[s]] ~ Normal(2 * Z[s, t] - 3, sd = 1)
        """
        data = {"n": lengths, "y": np.array([np.pad(own, (0, 7 - len(own))) for own in sequences])}
    else:
        text = """
        data new; data y
        let move = [[0.9, 0.1], [0.2, 0.8]]
        node Z[1] ~ Categorical([0.5, 0.5])
        node Z[i in 2..16] ~ Categorical(if new[i] then [0.5, 0.5] else move[Z[i - 1], *])
        likelihood y ~ Normal(2 * Z - 3, sd = 1)
        """
        data = {"new": np.concatenate([np.arange(n) == 0 for n in lengths]), "y": np.concatenate(sequences)}
    model, expected = bayesrun.loads(text, data), [two_state(own) for own in sequences]
    assert model.query("log_evidence()").value == pytest.approx(sum(total for _, total in expected))
    filtered = [own["2"] if "2" in own else own["mean"] - 1 for own in model.query("filter(Z)").value.values()]
    assert filtered == pytest.approx(np.concatenate([found for found, _ in expected])[:, 1])


def test_a_state_that_underflows_is_still_found_later():
    text = """
    data y
    node Z[t in 1..900]: {a, b}
    table Z[1] { 0.5, 0.5 }
    table Z[t in 2..900] | Z[t - 1] { a: 1, 0; b: 0, 1 }
    let level = {a: -1, b: 1}
    likelihood y[t in 1..900] ~ Normal(level[Z[t]], sd = 0.5)
    """
    y = np.repeat([-1.0, 1.0], 450)
    y[0] += 0.125
    assert bayesrun.loads(text, {"y": y}).query("P(Z[450] = b)").value == pytest.approx(1 / (1 + math.exp(-1)))


FUSE = """
data lamp
node Blown[t in 1..1200], Lit[t in 1..1200]: bool
table Blown[1] { 0.1 }
table Blown[t in 2..1200] | Blown[t - 1] { false: 0.01; true: 1 }
table Lit[t in 1..1200] | Blown[t] { false: 1; true: 0 }
observe Lit = lamp
"""


def test_a_long_observed_array_and_its_smallest_conflict():
    lamp = np.full(1100, np.nan)
    lamp[:700], lamp[703] = 1, 0
    model = bayesrun.loads(FUSE, {"lamp": lamp})
    assert model.query("P(Blown[701] = true)").value == pytest.approx(0.01 / (1 - 0.99**4))
    best = model.query("map(Blown | Blown[3] = false)").value
    assert list(best["assignment"].values()) == ["false"] * 700 + ["true"] * 500
    assert best["probability"] == pytest.approx(0.01 / (1 - 0.99**4))
    with pytest.raises(Impossible) as raised:
        model.query("P(Blown[701] = true | Lit[1150] = true)")
    assert sorted(raised.value.conflict) == ["Lit[1150] = true", "Lit[704] = false"]


@pytest.mark.parametrize("query", ["filter(Seen[1] and A[2])", "filter(3)", "filter(A, B)"])
def test_only_a_chain_can_be_filtered(query):
    with pytest.raises(BayesError):
        bayesrun.loads(COUPLED).query(query)


def brute_force(start, move, logs):
    """The log weight of each path, without and with each row's emissions `logs`."""
    z = paths(*[len(start)] * len(logs))
    with np.errstate(divide="ignore"):
        prior = np.log(start)[z[:, 0]] + np.log(move)[z[:, :-1], z[:, 1:]].sum(axis=1)
    return z, prior, logs[np.arange(len(logs)), z]


PLAIN = """
data y; data start; data move; data emit
node Z[1] ~ Categorical(start)
node Z[t in 2..length(y)] ~ Categorical(move[Z[t - 1], *])
likelihood y[t in 1..length(y)] ~ %s
"""


@pytest.mark.parametrize("compiled", [False, True])
@settings(max_examples=20, phases=[Phase.generate], deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([2, 3, 6, 9, 17]), st.sampled_from([1.0, 30.0, 1e3]), st.booleans())
def test_few_and_many_states_with_zeros_and_outliers(compiled, seed, size, spread, sparse):
    rng, length = np.random.default_rng(seed), {2: 9, 3: 7, 6: 5, 9: 4, 17: 3}[size]
    start, move = rng.dirichlet(np.ones(size)), rng.dirichlet(np.ones(size), size)
    move = np.triu(move) if sparse else move
    move /= move.sum(axis=1, keepdims=True)
    y, emit = spread * rng.normal(size=length), rng.normal(size=size)
    z, prior, seen = brute_force(start, move, norm.logpdf(y[:, None], emit, 0.3))
    logs = prior + seen.sum(axis=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiering, "prefers_machine_code", lambda *_: compiled)
        model = bayesrun.loads(
            PLAIN % "Normal(emit[Z[t]], sd = 0.3)", {"y": y, "start": start, "move": move, "emit": emit}
        )
        assert model.query("P(Z)").to_numpy() == pytest.approx(marginals(z, logs, size), rel=1e-6, abs=1e-200)
        assert model.query("log_evidence()").value == pytest.approx(logsumexp(logs), rel=1e-12)
        assert model.query("map(Z)").to_numpy().tolist() == z[logs.argmax()].tolist()


@pytest.mark.parametrize("spelling", ["each", "cov", "precision"])
def test_vectors_of_normal_emissions(spelling):
    rng, start, move = np.random.default_rng(1), [0.5, 0.5], np.array([[0.9, 0.1], [0.3, 0.7]])
    emit, roots = rng.normal(size=(2, 3)), rng.normal(size=(2, 3, 3)) * (np.eye(3) if spelling == "each" else 1)
    covs = roots @ roots.swapaxes(1, 2) + np.eye(3)
    text = PLAIN.replace("length(y)", "6").partition("likelihood")[0] + "data spread\nlikelihood "
    if spelling == "each":
        text += "y[t in 1..6, d in 1..3] ~ Normal(emit[Z[t], d], var = spread[Z[t], d, d])"
    else:
        text += f"y[t in 1..6, *] ~ MultivariateNormal(emit[Z[t], *], {spelling} = spread[Z[t], *, *])"
    spread = np.linalg.inv(covs) if spelling == "precision" else covs
    model = bayesrun.loads(text, {"y": np.zeros((6, 3)), "start": start, "move": move, "emit": emit, "spread": spread})
    for y in rng.normal(size=(2, 6, 3)):
        densities = [multivariate_normal.logpdf(y, *own) for own in zip(emit, covs, strict=True)]
        _, prior, seen = brute_force(start, move, np.column_stack(densities))
        assert model.with_data(y=y).query("log_evidence()").value == pytest.approx(logsumexp(prior + seen.sum(1)))


def test_each_row_left_out_where_some_states_cannot_give_it():
    start, move = [0.6, 0.4, 0], np.array([[0.7, 0.3, 0], [0, 0.5, 0.5], [0.2, 0, 0.8]])
    emit, y = np.array([[0.9, 0.1, 0], [0.3, 0.3, 0.4], [0, 0.2, 0.8]]), np.array([1, 3, 3, 1, 2, 3])
    with np.errstate(divide="ignore"):
        _, prior, seen = brute_force(start, move, np.log(emit.T[y - 1]))
    each = [logsumexp(prior + seen.sum(1)) - logsumexp(prior + np.delete(seen, t, 1).sum(1)) for t in range(6)]
    model = bayesrun.loads(PLAIN % "Categorical(emit[Z[t], *])", {"y": y, "start": start, "move": move, "emit": emit})
    assert model.query("loo()").value == pytest.approx({"elpd": sum(each), "se": np.std(each) * 6**0.5})


def test_rows_left_out_that_share_a_step_and_read_the_one_before(monkeypatch):
    text = PLAIN % "Normal(emit[Z[t]], sd = 1)" + "data x\nlikelihood x[t in 2..5] ~ Poisson(Z[t] + t * Z[t - 1])"
    data = {
        "y": [0.1, 40, None, -1, 2],
        "x": [0, 3, 9, 4, 7],
        "start": [0.5, 0.5],
        "move": [[0.9, 0.1], [0.3, 0.7]],
        "emit": [0, 1],
    }
    with monkeypatch.context() as patch:
        patch.setattr(validation, "_by_refitting", lambda *_: pytest.fail("the chain was solved again for each row"))
        found = bayesrun.loads(text, data).query("loo() given Z[4] = 2").value
    monkeypatch.setattr(validation, "_at_once", lambda *_: None)
    assert found == pytest.approx(bayesrun.loads(text, data).query("loo() given Z[4] = 2").value)


@pytest.mark.parametrize("size", [2, 5, 20])
def test_a_long_chain_agrees_with_hmmlearn(size):
    hmm, rng = pytest.importorskip("hmmlearn.hmm"), np.random.default_rng(size)
    peer = hmm.PoissonHMM(size)
    peer.startprob_, peer.transmat_ = rng.dirichlet(np.ones(size)), rng.dirichlet(np.ones(size), size)
    peer.lambdas_, ys = rng.gamma(4, size=(size, 1)), rng.poisson([[3], [4], [40]], (3, 700))
    data = {"y": ys[0], "start": peer.startprob_, "move": peer.transmat_, "emit": peer.lambdas_[:, 0]}
    model = bayesrun.loads(PLAIN % "Poisson(emit[Z[t]])", data)
    for y in ys if size == 2 else ys[:1]:
        own, (log_weight, _) = model.with_data(y=y), peer.decode(y[:, None])
        assert own.query("P(Z)").to_numpy() == pytest.approx(peer.predict_proba(y[:, None]), abs=1e-9)
        path = own.query("mpe()").to_numpy()  # counts make ties, so it need not be the peer's
        moves = np.log([peer.startprob_[path[0]], *peer.transmat_[path[:-1], path[1:]]])
        assert moves.sum() + poisson.logpmf(y, peer.lambdas_[path, 0]).sum() == pytest.approx(log_weight, rel=1e-12)
        assert own.query("mpe()").value["log_probability"] == pytest.approx(log_weight - peer.score(y[:, None]))


@pytest.mark.parametrize("size", [2, 3, 7, 12])
@pytest.mark.parametrize("returns", [False, True])
def test_a_left_to_right_chain_takes_logs_only_if_an_earlier_state_recovers(size, returns, monkeypatch):
    rng, move = np.random.default_rng(size), 0.99 * np.eye(size) + 0.01 * np.eye(size, k=1)
    move[-1, -1], emit, start = 1, 3.0 * np.arange(size), np.eye(size)[0]
    y = rng.normal(np.r_[np.repeat(emit, 200), np.zeros(400 * size * returns)])
    seen = norm.logpdf(y[:, None], emit)
    with np.errstate(divide="ignore"):
        ahead, behind, moves = [np.log(start) + seen[0]], [np.zeros(size)], np.log(move)
    for first, last in zip(seen[1:], seen[:0:-1], strict=True):
        ahead.append(np.logaddexp.reduce(ahead[-1][:, None] + moves) + first)
        behind.append(np.logaddexp.reduce(moves + last + behind[-1], axis=1))
    model = bayesrun.loads(PLAIN % "Normal(emit[Z[t]], sd = 1)", {"y": y, "start": start, "move": move, "emit": emit})
    with monkeypatch.context() as patch:
        if not returns:
            patch.setattr(Chain, "_in_logs", None)
        for query, logs in ("P(Z)", np.add(ahead, behind[::-1])), ("filter(Z)", ahead):
            found, chances = model.query(query).to_numpy(), softmax(logs, axis=1)
            expected = chances if query == "P(Z)" else chances @ np.arange(1, size + 1)
            assert (found if query == "P(Z)" else found[:, 0]) == pytest.approx(expected, rel=1e-6, abs=1e-199)
        assert model.query("log_evidence()").value == pytest.approx(logsumexp(ahead[-1]), rel=1e-12)
    smoothed = softmax(np.add(ahead, behind[::-1]), axis=1)[:, 0]
    at = int(np.abs(smoothed - 1e-280).argmin() if returns else np.flatnonzero(smoothed > 1e-280)[-1])
    assert model.query(f"P(Z[{at + 1}] = 1)").value == pytest.approx(smoothed[at], rel=1e-6, abs=0)


def test_a_small_probability_whose_forward_message_underflows():
    data = {"y": [-4.0, 2.25, -0.5], "start": [0.5, 0.5], "move": [[1, 1e-180], [0, 1]], "emit": [-1, 1]}
    logs = norm.logpdf(np.array(data["y"])[:, None], data["emit"], 0.1)
    z, prior, seen = brute_force(data["start"], np.array(data["move"]), logs)
    found = bayesrun.loads(PLAIN % "Normal(emit[Z[t]], sd = 0.1)", data).query("P(Z)").to_numpy()
    assert found == pytest.approx(marginals(z, prior + seen.sum(axis=1), 2), rel=1e-9, abs=0)
