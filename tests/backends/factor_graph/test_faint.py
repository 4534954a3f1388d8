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
