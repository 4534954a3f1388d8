"""The `%%bayes` magic in a real IPython shell, and the example notebook in a real kernel."""

import nbformat
import pandas as pd
import pytest
from commands import ROOT
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from nbclient import NotebookClient

COIN = "data flips\nprior p ~ Beta(1, 1)\nlikelihood flips ~ Bernoulli(p)\n"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance(user_ns={"flips": [1, 1, 0]}, colors="nocolor")
    shell.display_formatter.active_types = shell.display_formatter.format_types
    shell.run_cell("%load_ext bayesrun")
    yield shell
    shell.history_manager.end_session()
    InteractiveShell.clear_instance()


def run(shell, cell):
    """Whether it went well, what it printed, and the HTML that it showed."""
    with capture_output() as captured:
        result = shell.run_cell(cell)
    return result.success, captured.stdout + captured.stderr, "".join(o.data["text/html"] for o in captured.outputs)


def test_data_come_from_the_notebook_and_results_go_back(shell):
    success, printed, shown = run(shell, f"%%bayes found --model coin\n{COIN}query mean = E(p)")
    assert (success, printed) == (True, "") and "E(p)" in shown
    assert float(shell.user_ns["found"]["mean"]) == pytest.approx(3 / 5)
    assert float(shell.user_ns["coin"].with_data(flips=[0]).query("E(p)")) == pytest.approx(1 / 3)


def test_a_written_value_is_replaced_only_on_request(shell, tmp_path):
    (tmp_path / "d.csv").write_text("y\n1\n2\n")
    shell.user_ns.update(n=100, d=pd.DataFrame({"y": [5, 5]}))
    cell = 'data n = 1; data d = "d.csv"\nquery n + sum(d.y)'
    for options, total in ("", 4), ("--data n", 103), ("--data n=flips_count --data d", 13):
        shell.user_ns["flips_count"] = 3
        assert run(shell, f"%%bayes found --quiet {options}\n{cell}") == (True, "", "")
        assert float(shell.user_ns["found"][0]) == total


def test_a_model_alone_is_shown_and_not_run(shell):
    success, _, shown = run(shell, f"%%bayes --model coin\n{COIN}")
    assert success and shown and "posterior()" not in shown


def test_faults_are_located_and_have_no_traceback(shell):
    success, printed, _ = run(shell, "%%bayes found\ndata flps\nprior p ~ Beta(1, 1)")
    assert not success and shell.user_ns["found"] is None
    assert printed.splitlines() == [
        "<cell>:2:6: error: the notebook has no variable `flps`",
        "  2 | data flps",
        "    |      ^^^^",
        "  hint: did you mean `flips`?",
    ]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%bayes\nprior p ~ Normal(0, 1", "<cell>:2:"),
        ("%%bayes --sed 1\nnode A", "unrecognized arguments"),
        ("%%bayes 'open\nnode A", "no closing quotation"),
        ("%%bayes a.b\nnode A", "`a.b` is not a Python name"),
        ("%%bayes --data flips=print\ndata flips", "<cell>:2:6: error"),
        ("%%bayes --data other=flips\nnode A: bool ~ Bernoulli(0.5)", "`other`"),
        (f"%%bayes --method magic\n{COIN}", "there is no method `magic`"),
    ],
)
def test_other_faults(shell, cell, message):
    success, printed, _ = run(shell, cell)
    assert not success and message in printed and "Traceback" not in printed


def test_one_query_that_fails_does_not_hide_the_rest(shell):
    success, printed, shown = run(shell, f"%%bayes\n{COIN}query E(p) with method = kalman\nquery SD(p)")
    assert not success and "`kalman` cannot answer" in printed and "SD(p)" in shown


def test_the_example_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "examples" / "tour.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": ROOT / "examples"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output for output in outputs if output.output_type == "stream"] == []
    assert sum("text/html" in output.get("data", ()) for output in outputs) >= 5
    assert any("image/png" in output.get("data", ()) for output in outputs)
