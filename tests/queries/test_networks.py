"""Queries on random networks, through every method that serves them, against brute force."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from networks import RandomNetwork, networks

import bayesrun

EXACT = [None, "enumeration", "elimination", "junction_tree"]


def marginal(joint, *kept):
    table = np.einsum(joint, range(joint.ndim), kept)
    return table / table.sum()


def numbers(value):
    return np.array([numbers(item) for item in value.values()] if isinstance(value, dict) else value, dtype=float)


def likely_state(joint, at):
    return int(marginal(joint, at).argmax())


@pytest.mark.parametrize("method", EXACT)
@given(network=networks())
def test_exact_methods_agree_with_brute_force(network, method):
    model, joint, state = bayesrun.loads(network.text), network.joint(), network.states
    last = len(network.names) - 1
    seen = likely_state(joint, last)
    evidence, posterior = {f"N{last}": f"s{seen}"}, joint * (state(last) == seen)

    def ask(text):
        answer = model.query(text, given=evidence, method=method)
        assert answer.exact
        assert method in (None, answer.method)
        return answer.value

    everything = ask("posterior()")
    for at in range(last):
        assert numbers(everything[f"N{at}"]) == pytest.approx(marginal(posterior, at))
    assert numbers(ask("P(N2, N0)")) == pytest.approx(marginal(posterior, 2, 0))
    with np.errstate(invalid="ignore"):
        pair = marginal(posterior, 1, 2)
        assert numbers(ask("P(N2 | N1)")) == pytest.approx(pair / pair.sum(1, keepdims=True), nan_ok=True)
    event = (state(0) == 0) | ((state(1) != 1) & (state(2) == state(0)))
    assert ask("P(N0 = s0 or N1 != s1 and N2 = N0)") == pytest.approx(posterior[event].sum() / posterior.sum())
    assert ask("log_evidence()") == pytest.approx(np.log(posterior.sum()), abs=1e-12)
    best = ask("mpe()")
    chosen = tuple(int({**best["assignment"], **evidence}[name][1:]) for name in network.names)
    assert [best["probability"], posterior[chosen] / posterior.sum()] == pytest.approx(
        [marginal(posterior, *range(last)).max()] * 2
    )
    assert ask("map(N0, N2)")["probability"] == pytest.approx(marginal(posterior, 0, 2).max())


@given(networks(zeros=False))
def test_interventions_soft_evidence_and_events_combine(network):
    state, weights = network.states, network.rng.random(network.sizes[3])
    joint = network.joint(do={1: 0}) * weights[state(3)] * ((state(0) == 1) | (state(2) == 0))
    text = f"P(N2) given do(N1 = s0), soft(N3, {weights.tolist()}), N0 = s1 or N2 = s0"
    # An unrelated continuous parameter sends the same question through the general planner.
    for extra in ("", "\nprior unrelated ~ Normal(0, sd = 1)"):
        assert numbers(bayesrun.loads(network.text + extra).query(text).value) == pytest.approx(marginal(joint, 2))


@given(networks())
def test_impossible_evidence_names_a_smallest_conflict(network):
    joint = network.joint()
    zeros = np.argwhere(joint == 0)
    if not len(zeros):
        return
    case = zeros[0].tolist()

    def possible(nodes):
        return joint[tuple(case[at] if at in nodes else slice(None) for at in range(joint.ndim))].sum() > 0

    with pytest.raises(bayesrun.InferenceError) as raised:
        bayesrun.loads(network.text).query("log_evidence()", given={f"N{at}": f"s{s}" for at, s in enumerate(case)})
    named = [int(finding[1]) for finding in raised.value.conflict]
    assert not possible(named)
    assert all(possible(fewer) for fewer in itertools.combinations(range(joint.ndim), len(named) - 1))


@given(networks())
def test_scored_rows_equal_single_queries(network):
    model, joint, rng = bayesrun.loads(network.text), network.joint(), network.rng
    columns = range(1, len(network.names))
    cases = [{at: rng.integers(network.sizes[at]) for at in columns if rng.random() < 0.5} for _ in range(6)]
    rows = {f"N{at}": [f"s{case[at]}" if at in case else None for case in cases] for at in columns}
    expected = []
    for case in cases:
        kept = joint * np.all([network.states(at) == s for at, s in case.items()], axis=0)
        expected.append(kept[0].sum() / kept.sum() if kept.sum() else np.nan)
    for method in (None, "enumeration"):
        scored = model.score("P(N0)", rows=rows, method=method)
        assert np.array(scored["P(N0 = s0)"], dtype=float) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("method", ["rejection", "likelihood_weighting", "importance", "gibbs"])
def test_monte_carlo_methods_land_within_their_errors(method):
    network = RandomNetwork(5, 6, zeros=False)
    model, text = bayesrun.loads(network.text), "P(N0 = s0 or N2 = s1 | N5 = s0) - P(N1 = s0 | N5 = s0)"
    answer = model.query(text, method=method)
    assert (answer.method, answer.exact) == (method, False)
    assert 0 < answer.mcse <= 0.01
    assert abs(answer.value - model.query(text).value) < 4 * answer.mcse


def test_samples_follow_the_posterior():
    network = RandomNetwork(3, 5, zeros=False)
    draws = bayesrun.loads(network.text).query("sample(20000)", given={"N4": "s1"}).value
    expected = marginal(network.joint() * (network.states(4) == 1), 0, 2)[0, 1]
    assert set(draws["N4"]) == {"s1"}
    share = np.mean((np.array(draws["N0"]) == "s0") & (np.array(draws["N2"]) == "s1"))
    assert share == pytest.approx(expected, abs=4 * np.sqrt(expected / 20000))


@pytest.mark.parametrize("ending", [".bayes", ".bif", ".net", ".xml", ".xdsl", ".uai"])
def test_a_saved_model_gives_the_same_answers(ending, tmp_path):
    model = bayesrun.loads(
        """
        node Cause[i in 1..3]: bool ~ Bernoulli(i / 7)
        node Effect: {yes, no} ~ NoisyOr(Cause, [0.5, 0.6, 0.7], leak = 0.1)
        """
    )
    model.save(tmp_path / f"saved{ending}")
    before, after = (
        m.query("posterior()", given={"Effect": "yes"}).value
        for m in (model, bayesrun.load(tmp_path / f"saved{ending}"))
    )
    assert after.keys() == before.keys()
    assert numbers(after) == pytest.approx(numbers(before), rel=1e-14)


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("node A ~ Bernoulli(1e-12)", "1e9 + A"),
        ("node A[1] ~ Bernoulli(1e-12); node A[t in 2..300] ~ Bernoulli(0.2 + 0.5 * A[t - 1])", "1e9 + A[1]"),
        ("node A ~ Bernoulli(1e-12); node X ~ Normal(1e9 + A, sd = 1e-12)", "X"),
    ],
)
def test_a_spread_as_small_as_the_rounding_of_the_mean_keeps_its_digits(text, x):
    model = bayesrun.loads(text)
    assert model.query(f"Var({x})").value == pytest.approx(1e-12, rel=1e-6, abs=0)
    assert model.query(f"Cov({x}, 2 * ({x}))").value == pytest.approx(2e-12, rel=1e-6, abs=0)
