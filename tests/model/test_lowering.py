"""Small programs whose values can be worked out by hand."""

import math

import numpy as np
import pytest

import bayesrun
from bayesrun.errors import BayesError

RAGGED = "let L[i in 1..2, j in 1..i] = 10 * i + j; let M[1] = L[1]; let M[2] = L[2]"
WALK = "data y = [1, 2, 30]; node e[t in 1..3] ~ Normal(0, sd = 1); likelihood y ~ Normal(cumsum(e), sd = 1)"
START = "let move = {}; let Z[1] = 1; node Z[t in 2..4] ~ Categorical(move[Z[t - 1], *])"
WIDER = """let move = [[0.5, 0.5, 0], [0.2, 0.3, 0.5]]
    node Z[1] ~ Categorical([0.5, 0.5]); node Z[t in 2..{}] ~ Categorical(move[Z[t - 1], *])"""
CAPPED = "node L ~ Exponential(rate = 1); let pay = min(max(L - 1, 0), 9)"


@pytest.mark.parametrize(
    ("text", "query", "value"),
    [
        (RAGGED, "sum([L[1], L[2]])", 54),
        (RAGGED, "sum(M)", 54),
        (RAGGED, "sum(diag(L[1]))", 11),
        (RAGGED, "size(L)", [2, 2]),
        (RAGGED + "; node x[i in 1..2] ~ Normal(0, sd = 1); observe x = L[1]", "E(x[2])", 0),
        ("", "[sum([1..i, 1..i]) for i in 1..3]", [2, 6, 12]),
        ("", "[size(1..i, 1) for i in 1..3]", [1, 2, 3]),
        ("", "sum(diag({a: {b: 0, a: 1}, b: {b: 100, a: 0}}))", 101),
        (WALK, "independent(y[1], e[2])", True),
        (WALK, "independent(y[2], e[2])", False),
        ("let u[1] = {b: 1, a: 10}; let u[t in 2..3] = {a: 100, b: 1000} + u[t - 1]", 'u[2, "a"]', 110),
        ("prior p[1] ~ Dirichlet({a: 1, b: 3}); prior p[2] ~ Dirichlet({b: 1, a: 9})", 'E(p[2, "a"])', 0.9),
        (
            """node z[1] ~ MultivariateNormal({a: 1, b: 10}, cov = identity(2))
            node z[t in 2..3] ~ MultivariateNormal({b: 100, a: 1000} + z[t - 1], cov = identity(2))""",
            'E(z[3, "a"])',
            2001,
        ),
        (START.format([[0.9, 0.1], [0.3, 0.7]]), "E(Z[4])", 1.196),
        (WIDER.format(2), "independent(Z[1], Z[2])", False),
        ("", "size(zeros(m = 2, n = 3))", [3, 2]),
        (
            'let m = {a: 0, b: 10}; node x ~ Mixture({b: 0.9, a: 0.1}, [Normal(m[k], sd = 1) for k in ["a", "b"]])',
            "E(x)",
            9,
        ),
        ("node X: {0, 100, 1000} ~ Categorical({100: 0.3, 0: 0.5, 1000: 0.2})", "E(X)", 230),
        ("node x ~ ZeroInflated(0.3, LogNormal(0, sdlog = 1))", "E(x | x != 0)", math.exp(0.5)),
        (CAPPED, "E(L | pay = 9)", 11),
        (
            """data t = [2, 3, NA, 5]; data c = [0, 1, NA, 0]; prior r ~ Gamma(2, rate = 1)
            likelihood t ~ Censored(Exponential(rate = r), right = c == 1)""",
            "E(r)",
            4 / 11,
        ),
    ],
)
def test_values(text, query, value):
    assert bayesrun.loads(text).query(query).value == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("node X ~ Categorical({0: 0.5, 100: 0.5})", "drawn as 1 to 2"),
        ("data y = [2, 1]; prior p ~ Dirichlet({2: 1, 1: 1}); likelihood y ~ Categorical(p)", "drawn as 1 to 2"),
        (RAGGED + "; let g[1] = L[1]; let g[t in 2..3] = g[t - 1] + 1", "not defined"),
        (START.format([[0.8, 0.1, 0.1], [0.3, 0.3, 0.4]]), "missing or undefined"),
        (WIDER.format(3), "has no element 3"),
        (CAPPED + "; observe pay = 5", "cannot be observed to have an exact value"),
        ("node x ~ Mixture([1], [Normal(0, sd = 1)], lower = 1)", "cannot be truncated as a whole"),
        ("node x[t in 1..9] ~ Normal(if t < 9 then x[t + 1] else x[8], sd = 1)", "there is a cycle"),
        (
            "data t = [2, 3]; prior r ~ Gamma(2, rate = 1); likelihood t ~ Censored(Poisson(r), right = [true, NA])",
            "NA in row 2",
        ),
    ],
)
def test_refusals(text, words):
    with pytest.raises(BayesError, match=words):
        bayesrun.loads(text)


@pytest.mark.parametrize("row", range(30))
def test_every_row_that_a_state_can_choose_must_sum_to_one(row):
    move = np.full((30, 2), 0.5)
    move[row, 0] = 0.9
    with pytest.raises(BayesError, match="do not always sum to 1"):
        bayesrun.loads("data move; node A ~ DiscreteUniform(1, 30); node B ~ Categorical(move[A, *])", {"move": move})


@pytest.mark.parametrize(
    "rows",
    [
        "a: 0.25, 0.75; b: 0.5, 0.5",
        "\n b: 0.5,\n 0.5 # even\n\n a: 0.25\n",
        "\n a: 0.333, 0.666\n # none\n b: 0.5, 0.501",
        "a: 0.25; *: 0.5",
        "a: 1.25; b: 0.5",
        "a: -0.25, 1.25; b: 0.5, 0.4",
        "a: 0.5, 0.5; a: 0.5, 0.5",
        "a: 0.5, 0.5; b: 0.2, 0.3, 0.5",
        "a: 0.5, 0.5; b²: 0.5, 0.5",
        "a: 0.5, 0.5; b: 1e999, 0.5",
    ],
)
def test_a_table_of_plain_numbers_is_read_as_any_other(rows):
    def outcome(rows):
        try:
            model = bayesrun.loads(f"node A: {{a, b}}; node B: bool; table A {{ 0.3, 0.7 }}\ntable B | A {{ {rows}\n}}")
            return pytest.approx(float(model.query("P(B = true)"))), model.notes
        except BayesError as error:
            return [(fault.line, fault.column, fault.message) for fault in error.faults]

    assert outcome(rows.replace(": 0.5", ":  0.5")) == outcome(rows.replace(": 0.5", ": +0.5"))


def test_a_running_sum_of_normals_is_filtered_exactly():
    answer, means = bayesrun.loads(WALK).query("filter(e)"), []
    for time in 1, 2, 3:
        sums = np.tri(time)
        means.append(np.linalg.solve(np.eye(time) + sums.T @ sums, sums.T @ [1, 2, 30][:time])[-1])
    assert answer.exact
    assert [summary["mean"] for summary in answer.value.values()] == pytest.approx(means)


def test_a_recursion_through_its_own_values_as_indices_and_sums():
    text = """let next = [3, 1, 2]; let s[1] = 1; let s[t in 2..6] = next[floor(s[t - 1])]
        let v[1] = [1, 2]; let v[t in 2..4] = [[0, 1], [2, 1]] @ v[t - 1] / sum(v[t - 1])"""
    model, vector = bayesrun.loads(text), np.array([1.0, 2.0])
    for _ in range(3):
        vector = np.array([[0, 1], [2, 1]]) @ vector / vector.sum()
    assert model.query("s").value == [1, 3, 2, 1, 3, 2]
    assert model.query("v[4]").value == pytest.approx(vector)
