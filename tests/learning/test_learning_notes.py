import numpy as np
import pytest
from commands import json_command
from learned_models import ask, learned

ALL = "learn nodes, edges, tables from cases"


def noted(model, text):
    return any(text in note for note in model.notes)


def test_collinear_parents_are_noted():
    x, w, y = np.random.default_rng(0).normal(size=(3, 50))
    text, note = "edge X, W -> Y\nlearn nodes, tables from cases", "slopes of `Y` on `X` and `W` are not identified"
    assert noted(learned(text, X=x, W=2 * x + 1, Y=y), note)
    assert not noted(learned(text, X=x, W=w, Y=y), "not identified")


def test_what_is_read_as_a_gap_and_what_is_not_is_noted():
    model = learned(ALL, Region=["NA", "EU", "US", "NA"], Size=["N/A", "big", "small", "big"], X=[0.5, None, 1.5, 4.2])
    assert noted(model, "are gaps: 2 in `Region` and 1 in `X`")
    assert noted(model, "`N/A` in column `Size` is read as a state")


def test_weights_that_are_proportions_are_noted():
    text = f"{ALL} with weights = cases.n"
    assert noted(learned(text, A=list("aabb"), n=[0.1, 0.2, 0.3, 0.4]), "the weights add up to 1,")
    assert not noted(learned(text, A=list("aabb"), n=[1, 2, 3, 4]), "the weights")


def test_the_log_evidence_says_how_to_score_the_cases():
    model = learned(f"{ALL} with prior = none", A=list("aaab"))
    assert "given each" in model.query("log_evidence()").notes[0]
    assert not model.query("log_evidence() given A = a").notes
    assert sum(ask(model, "log_evidence() given each cases")) == pytest.approx(np.log(0.75**3 * 0.25))


def test_the_seed_of_the_command_serves_a_statement_that_gives_none(tmp_path):
    (tmp_path / "cases.csv").write_text("A\na\na\nb\n")

    def answer(option, *flags):
        text = 'data cases = "cases.csv"; node H: bool; edge H -> A\nlearn nodes, tables from cases with restarts = 0'
        (tmp_path / "model.bayes").write_text(f"{text}, prior = none{option}\nquery P(A = a | H = true)")
        return json_command(tmp_path / "model.bayes", *flags)[1]["answers"][0]["value"]

    assert answer("", "--seed", 5) == answer(", seed = 5") == answer(", seed = 5", "--seed", 6) != answer("")


def test_a_parameter_that_the_cases_do_not_update_is_noted():
    text = "node A, B: bool; edge A -> B; prior p ~ Beta(1, 1); table A { p }; learn tables from cases"
    assert any("say nothing of `p`" in note for note in learned(text, A=[True, True], B=[True, False]).notes)
