"""Answers that depend on probabilities too small for floats."""

import numpy as np
import pytest

import bayesrun

TAIL = "node X: bool; table X | Y { a: 0.3; b: 0.8; c: 0.5 }; node Y: {a, b, c}; table Y { 0.5, 0.5, 0 }"
SIGNS = "; ".join(f"node {name}: bool; table {name} | Y {{ a: 1e-200; *: 0.5 }}" for name in "STU")


@pytest.mark.parametrize(
    ("signs", "rows"),
    [
        (SIGNS, {name: [True, False] for name in "STU"}),
        ("node S; table S | Y { a: Normal(0, sd = 1); *: Normal(100, sd = 1) }", {"S": [100.0, 50.0]}),
    ],
)
def test_each_row_has_an_answer_for_every_possible_state_however_improbable(signs, rows):
    model = bayesrun.loads(f"{TAIL}; {signs}; data rows", {"rows": rows})
    expected = {"a": pytest.approx(0.3), "b": pytest.approx(0.8), "c": None}
    assert model.query("P(X = true | Y) given each rows").value == [expected] * 2


def test_a_row_that_names_the_state_after_the_bar_rules_out_the_others():
    rows = {"Y": ["b", None], **{name: [True, True] for name in "STU"}}
    scored = bayesrun.loads(f"{TAIL}; {SIGNS}").score("P(X = true | Y)", rows)
    found = np.array([column for name, column in scored.items() if name not in rows], float)
    np.testing.assert_allclose(found.T, [[np.nan, 0.8, np.nan], [0.3, 0.8, np.nan]])


def test_a_measurement_can_outweigh_findings_of_the_same_row():
    measured = "node G; table G | Y { a: Normal(0, sd = 1); *: Normal(100, sd = 1) }"
    rows = {"G": [0.0], **{name: [True] for name in "STU"}}
    assert bayesrun.loads(f"{TAIL}; {SIGNS}; {measured}").score("P(X = true)", rows)["P(X = true)"] == [
        pytest.approx(0.3)
    ]


FAINT = f"{TAIL}; {SIGNS}; observe S = true, T = true, U = true"
CANCELLED = f"{FAINT}; " + "; ".join(
    f"node {name}: bool; table {name} | Y {{ b: 1e-200; *: 0.5 }}; observe {name} = true" for name in "ABC"
)


def test_findings_that_cancel_leave_the_expected_utility_as_it_was():
    guess = "decision D: bool | X; utility Pay = if D = X then 1 + (Y = a) else 0"
    assert bayesrun.loads(f"{CANCELLED}; {guess}").query("expected_utility()").value == pytest.approx(1.5)


def test_a_policy_has_a_rule_for_every_possible_state_however_improbable():
    rules = bayesrun.loads(f"{FAINT}; decision D: bool | Y; utility Pay = D = X").query("policy()").value["D"]
    assert {rule["given"]["Y"]: rule["choose"] for rule in rules} == {"a": "false", "b": "true"}


def test_findings_that_cancel_have_their_derivatives():
    entries = bayesrun.loads(CANCELLED).query("sensitivity(P(X = true))").value
    slopes = {(entry["node"], entry["state"], entry["given"].get("Y")): entry["derivative"] for entry in entries}
    assert slopes["A", "true", "b"] == pytest.approx((0.8 - 0.3) * 0.25 / 1e-200)
    assert slopes["X", "true", "a"] == pytest.approx(0.5)


def test_a_derivative_too_large_for_floats_is_infinite():
    text = "node A, B, C: bool; table A { 1e-200 }; table B | A { true: 1e-200; false: 0 }"
    text += "; table C | A { true: 0.7; *: 0.1 }"
    first, second, *rest = bayesrun.loads(text).query("sensitivity(P(C = true | B = true))").value
    assert [(own["state"], own["derivative"]) for own in (first, second)] == [("false", "inf"), ("true", "-inf")]
    assert sorted(own["derivative"] for own in rest if own["derivative"]) == pytest.approx([-1, 1])


def test_a_vast_derivative_does_not_hide_the_others_of_its_row():
    text = "node A: {a, b, c}; table A { 1e-30, 0.5, 0.5 }; node B: bool; table B | A { a: 1; b: 2e-30; c: 0 }"
    entries = bayesrun.loads(text).query("sensitivity(P(A = a | B = true))").value
    assert [own["derivative"] for own in entries if own["state"] == "b"] == [pytest.approx(-1)]
