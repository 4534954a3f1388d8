"""Summing out discrete unknowns, against enumeration."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import Lowered
from scipy.special import logsumexp

import bayesrun
from bayesrun.algebra.build import log, total
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array
from bayesrun.backends.sampling.space.space import Space
from bayesrun.backends.sampling.summation.recovery import recover
from bayesrun.errors import Declined

COMMON = "prior a, b ~ Normal(0, sd = 1)\ndata y = [0.3, -1.2, 2.0, 0.7, 1.5, -0.4]\n"
CHAIN = "node z[1] ~ Bernoulli(0.3)\nnode z[t in 2..6] ~ Bernoulli(logit = a + 2 * z[t - 1])\n"
MODELS = {
    "labels": "node z[i in 1..6] ~ Categorical(logits = [0, a, b])\nlikelihood y ~ Normal([a, b, 1][z], sd = 1)",
    "change point": """prior k ~ DiscreteUniform(1, 6)
        likelihood y[t in 1..6] ~ Normal(if t <= k then a else b, sd = 1)""",
    "uneven groups": """data g = [1, 3, 3, 1, 3, 2]
        node z[j in 1..4] ~ Bernoulli(logit = a)
        likelihood y ~ Normal(b * z[g], sd = 1)""",
    "nested": """data g = [1, 2, 2, 1, 2, 2]
        node c ~ Bernoulli(0.4)
        node z[j in 1..2] ~ Bernoulli(logit = a + c)
        node w[i in 1..6] ~ Bernoulli(logit = z[g[i]] - c)
        likelihood y ~ Normal(b * w, sd = 1)""",
    "crossed": """data g = [1, 2, 3, 1, 2, 3]; data h = [1, 1, 1, 2, 2, 2]
        node z[j in 1..3] ~ Bernoulli(logit = a)
        node w[j in 1..2] ~ Binomial(2, logit = b)
        likelihood y ~ Normal(z[g] * w[h], sd = 1)""",
    "inclusion": """node z[j in 1..3] ~ Bernoulli(logit = a)
        likelihood y[i in 1..6] ~ Normal(sum(b * z[j] * sin(i * j) for j in 1..3), sd = 1)""",
    "chain": CHAIN + "likelihood y ~ Normal(b * z, sd = 1)",
    "partly seen chain": CHAIN + "likelihood y ~ Normal(b * z, sd = 1)\nobserve z[3] = 1",
    "chain with a condition": CHAIN + "likelihood y ~ Normal(b * z, sd = 1)\nobserve z[2] + z[5] > 0",
    "chain and a class": CHAIN + "node c ~ Bernoulli(0.4)\nlikelihood y ~ Normal(b * z + c, sd = 1)",
    "one-way chain": """node z[1] ~ Categorical([1, 0, 0])
        let move = [[inv_logit(a), 1 - inv_logit(a), 0], [0, 0.5, 0.5], [0, 0, 1]]
        node z[t in 2..6] ~ Categorical(move[z[t - 1]])
        likelihood y ~ Normal(b * z, sd = 1)""",
    "second order": """node z[t in 1..2] ~ Bernoulli(0.3)
        node z[t in 3..6] ~ Bernoulli(logit = a + 2 * z[t - 1] - z[t - 2])
        likelihood y ~ Normal(b * z, sd = 1)""",
    "two sequences with classes": """node c[s in 1..2] ~ Bernoulli(0.4)
        node z[s in 1..2, t in 1..1] ~ Bernoulli(0.3)
        node z[s in 1..2, t in 2..3] ~ Bernoulli(logit = a + 2 * z[s, t - 1] * c[s])
        likelihood y[i in 1..6] ~ Normal(b * z[1 + floor((i - 1) / 3), i - 3 * floor((i - 1) / 3)], sd = 1)""",
    "coupled chains": CHAIN
    + """node w[1] ~ Bernoulli(0.6)
        node w[t in 2..6] ~ Bernoulli(logit = b * w[t - 1] - z[t - 1])
        likelihood y ~ Normal(z - 2 * w, sd = 1)""",
    "tree": """node z[1] ~ Bernoulli(0.3)
        node z[t in 2..6] ~ Bernoulli(logit = a + 2 * z[floor(t / 2)])
        likelihood y ~ Normal(b * z, sd = 1)""",
    "recursion": """prior k ~ DiscreteUniform(1, 6)
        let m[1] = a
        let m[t in 2..6] = m[t - 1] / 2 + (if t > k then b else 0)
        likelihood y ~ Normal(m, sd = 1)""",
    "bound": "prior n ~ DiscreteUniform(1, 5)\nnode k ~ Binomial(n, logit = a)\nlikelihood y ~ Normal(b * k, sd = n)",
    "index by a label": """node z[j in 1..3] ~ Bernoulli(logit = a)
        node c ~ Categorical([0.2, 0.3, 0.5])
        likelihood y ~ Normal(b * z[c], sd = 1)""",
    "covariance by label": """data x = [[1, 2], [0, -1], [3, 1]]
        let S = [[[1, 0.5], [0.5, 2]], [[exp(b), 0], [0, 1]]]
        node z[i in 1..3] ~ Categorical(logits = [0, a])
        likelihood x[i in 1..3] ~ MultivariateNormal([a, b], cov = S[z[i]])""",
    "network": """node A, B, C, D: bool
        table A { inv_logit(a) }
        table B | A { true: inv_logit(b); false: 0 }
        table C | A { true: 0.2; false: inv_logit(a + b) }
        table D | B, C { false, false: 0; *, *: inv_logit(a) }
        observe D = true""",
}


def enumerated(problem, space, position):
    """Every joint state of the discrete elements, and the log density of each."""
    parts = [part for step in space.steps for part in step.bucket.unknown.parts]
    columns = [(part, element) for part in parts for element in part.elements]
    states = np.array(list(itertools.product(*(part.low + np.arange(part.states) for part, _ in columns))))
    values = {variable: space.values(variable, position[None]) for variable in space.continuous}
    values |= {part.variable: np.zeros((len(states), part.variable.size)) for part in parts}
    for (part, element), column in zip(columns, states.T, strict=True):
        values[part.variable][:, element] = column
    joint = sum(total(law.distribution.guarded_log_density(law.value), law.plate) for law in problem.laws)
    return columns, states, evaluate(Array(joint + sum(map(log, problem.conditions), 0.0)), values)


@pytest.mark.parametrize("name", MODELS)
def test_sum_gradient_and_recovery_match_enumeration(name):
    problem = Lowered(COMMON + MODELS[name]).problem
    space, position = Space(problem, "declared"), np.array([0.4, -0.9])
    columns, states, heights = enumerated(problem, space, position)
    value, gradient = space.density(position)
    assert value == pytest.approx(logsumexp(heights), abs=1e-9)
    for slope, step in zip(gradient, 1e-6 * np.eye(2), strict=True):
        ahead, behind = (logsumexp(enumerated(problem, space, position + sign * step)[2]) for sign in (1, -1))
        assert slope == pytest.approx((ahead - behind) / 2e-6, abs=1e-6)

    count = 12_000
    values = {variable: space.values(variable, np.tile(position, (count, 1))) for variable in space.continuous}
    drawn = recover(space.steps, values, count, np.random.default_rng(1))
    found = np.array([drawn[part.variable][:, element] for part, element in columns]).T
    weights = np.exp(heights - logsumexp(heights))
    products, sampled = (np.einsum("ni,nj->nij", each, each) for each in (states, found))
    mean = np.tensordot(weights, products, 1)
    error = np.sqrt(np.tensordot(weights, (products - mean) ** 2, 1) / count)
    assert (np.abs(sampled.mean(axis=0) - mean) <= 4.5 * error + 1e-9).all()


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=6, max_size=6))
def test_any_pattern_of_pairs(pairs):
    first, second = map(list, zip(*pairs, strict=True))
    text = f"node z[j in 1..5] ~ Bernoulli(logit = a)\nlikelihood y ~ Normal(z[{first}] - b * z[{second}], sd = 1)"
    problem = Lowered(COMMON + text).problem
    space, position = Space(problem, "declared"), np.array([0.4, -0.9])
    values = {free: position[None, place] for free, place in space.places.items()}
    expected = logsumexp(enumerated(problem, space, position)[2])
    assert evaluate(Array(space.log_density), values)[0] == pytest.approx(expected, abs=1e-9)


def test_a_long_chain_keeps_a_state_that_is_briefly_improbable():
    """Going back through the ones, state 2 falls far below 1e-308, yet the best path is in it throughout."""
    y = [40] * 3 + [0] * 2
    text = f"""prior a ~ Normal(0, sd = 1)\ndata y = {y}
        node z[1] ~ Bernoulli(0.5)
        node z[t in 2..5] ~ Bernoulli(if z[t - 1] == 1 then 1 else 0.5)
        likelihood y ~ Normal(a + 40 * z, sd = 1)"""
    problem = Lowered(text).problem
    space, position = Space(problem, "declared"), np.zeros(1)
    assert space.density(position)[0] == pytest.approx(logsumexp(enumerated(problem, space, position)[2]))


def test_a_plate_that_is_coupled_is_declined_at_its_line():
    text = "prior a ~ Beta(1, 1)\nnode z[i in 1..300] ~ Bernoulli(a)\ndata y = 3\nlikelihood y ~ Normal(sum(z), sd = 1)"
    with pytest.raises(Declined, match="`z`") as caught:
        Space(Lowered(text).problem, "declared")
    assert caught.value.line == 4


def test_the_chances_of_many_labels_at_once():
    y = np.linspace(-3, 3, 300)
    text = """data y; prior w ~ Beta(2, 2); node z[i in 1..300] ~ Bernoulli(w)
        likelihood y ~ Normal(if z then 1 else -1, sd = 1)"""
    w = np.linspace(0, 1, 401)[1:-1, None]
    ones, zeros = w * np.exp(y), (1 - w) * np.exp(-y)
    weights = np.exp(np.log(ones + zeros).sum(axis=1) + np.log(w * (1 - w))[:, 0])
    answer = bayesrun.loads(text, {"y": y}).query("P(z == 1)", method="nuts")
    assert max(answer.mcse) <= 0.005
    assert np.all(np.abs(answer.value - weights @ (ones / (ones + zeros)) / weights.sum()) < 5 * np.array(answer.mcse))
