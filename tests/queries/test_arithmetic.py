"""Answers used inside other queries."""

import pytest

import bayesrun

LABELLED = """
let v = {b: 1, a: 0}
prior x[g in ["a", "b"]] ~ Normal({a: 5, b: 7}[g], sd = {a: 1, b: 3}[g])
prior z[t in 0..2] ~ Normal(10 * t, sd = 1)
query m = E(x)
"""
PAIR = """
node A: {lo, hi} ~ Categorical([0.2, 0.8])
node B: {lo, hi}
table B | A { lo: 0.5, 0.5; hi: 0.25, 0.75 }
node C: {lo, hi}
table C | B { lo: 0.1, 0.9; hi: 0.6, 0.4 }
query a = P(A = lo)
"""


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("sum(E(x) * v)", 7),
        ("sum(m * v)", 7),
        ("sum(prior(Var(x)) * v)", 9),
        ("sum(P(x > 7) * v)", 0.5),
        ("sum(quantile(x, 0.5) * v)", 7),
        ("v @ Cov(x) @ v", 9),
        ('E(x)["b"]', 7),
        ("E(z)[1]", 10),
        ('sum(interval(x)["a"])', 10),
    ],
)
def test_an_answer_keeps_the_labels_of_its_array(query, expected):
    assert float(bayesrun.loads(f"{LABELLED}query {query}").run()[-1]) == pytest.approx(expected)


@pytest.mark.parametrize("query", ["a given B = lo", "1 * a given B = lo"])
def test_an_earlier_answer_says_that_later_conditions_do_not_change_it(query):
    answer = bayesrun.loads(f"{PAIR}query {query}").run()[-1]
    assert float(answer) == pytest.approx(0.2)
    assert "`a` is the answer as it was first asked" in answer.notes[0]


def test_an_earlier_answer_keeps_what_the_caller_gave(tmp_path):
    first, second = bayesrun.loads(PAIR + "query 3 * a").report(tmp_path / "page.html", given={"B": "lo"})
    assert (float(first), float(second), second.notes) == (pytest.approx(1 / 3), pytest.approx(1), ())


def test_given_after_a_question_of_independence_is_its_bar():
    model = bayesrun.loads(PAIR)
    assert [model.query(f"independent(A, C) {more}").value for more in ("", "given B")] == [False, True]


def test_a_bare_variable_outside_a_table_says_how_it_is_read():
    model = bayesrun.loads("node A: bool ~ Bernoulli(0.3); node x ~ Normal(A, sd = 1); let high = x > 1")
    assert "`A` is taken to be true" in model.query("E(x | A)").notes[0]
    assert [model.query(text).notes for text in ("E(x | A = true)", "P(x > 0 | A)", "E(A | high)")] == [()] * 3


def test_an_array_equals_a_labelled_one_as_one_event():
    model = bayesrun.loads('node X[g in ["a", "b"]]: bool ~ Bernoulli({a: 0.1, b: 0.8}[g])')
    assert float(model.query("P(X = {b: true, a: false})")) == pytest.approx(0.72)
