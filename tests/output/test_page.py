"""The report says what the run found, faults included, and notebooks show the same tables."""

import html
import re

import pytest
from commands import ROOT, command, process

import bayesrun

EXAMPLES = ROOT / "examples"
WITHOUT_MATPLOTLIB = "sys.modules['matplotlib'] = None"


def words(page):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page)).split())


def report(folder, *arguments):
    status, printed = command(*arguments, "--report", folder / "out.html")
    return status, printed, words((folder / "out.html").read_text("utf-8"))


def test_it_holds_the_answers_the_source_and_the_settings(tmp_path):
    arguments = EXAMPLES / "launch.bayes", "--seed", 7, "--set", "visits={A: 900, B: 980}"
    status, printed, page = report(tmp_path, *arguments)
    assert (status, printed) == (0, command(*arguments)[1] + f"\nwrote {tmp_path / 'out.html'}\n")
    assert all(figure in page for figure in re.findall(r"\d+\.\d+", printed.partition("wrote")[0]))
    assert f"visits set to {{A: 900, B: 980}} · seed 7 · bayesrun {bayesrun.__version__}" in page
    assert "decision Launch" in page
    assert "likelihood sales" in page  # from the file that it imports


def test_the_same_seed_gives_the_same_bytes_in_any_process(tmp_path, monkeypatch):
    pages = []
    for salt in "12":
        monkeypatch.setenv("PYTHONHASHSEED", salt)
        assert process(EXAMPLES / "launch.bayes", "--report", tmp_path / "out.html").returncode == 0
        pages.append((tmp_path / "out.html").read_bytes())
    assert pages[0] == pages[1]
    assert len(ids := re.findall(rb' id="([^"]*)"', pages[0])) == len(set(ids))


def test_a_network_is_shown_given_what_its_queries_share(tmp_path):
    bayesrun.load(EXAMPLES / "sprinkler.bayes").save(tmp_path / "net.bif")
    queries = "-q", "P(Rain | Cloudy = yes, WetGrass = yes)", "-q", "P(WetGrass) given Cloudy = yes"
    page = report(tmp_path, tmp_path / "net.bif", *queries)[2]
    assert "Cloudy = yes Sprinkler no 90% yes 10% Rain no 20% yes 80%" in page
    assert "Distributions are given Cloudy = yes ." in page


def test_a_comparison_has_both_models(tmp_path):
    (tmp_path / "fair.bayes").write_text("data k = 2\nlikelihood k ~ Binomial(3, 0.5)")
    (tmp_path / "any.bayes").write_text("data k = 2\nprior p ~ Beta(1, 1)\nlikelihood k ~ Binomial(3, p)")
    page = report(tmp_path, tmp_path / "fair.bayes", tmp_path / "any.bayes", "--compare")[2]
    assert re.search(r"Bayes factor against the likeliest.*0\.6667", page)  # a quarter against three eighths
    assert page.count("likelihood k") == 2


def test_faults_and_withheld_answers_keep_their_places(tmp_path):
    (tmp_path / "m.bayes").write_text("""
        node A: bool ~ Bernoulli(0)
        node x ~ Cauchy(0, scale = 1)
        query P(x > 0 | A = true)
        query E(x * sin(x)) with method = forward
        query P(x > 1)""")
    status, _, page = report(tmp_path, tmp_path / "m.bayes")
    assert status == 1
    assert re.search(
        r"An answer was withheld.*had an error.*error The evidence is impossible.* withheld .* 0\.25 ", page
    )


def test_a_model_that_cannot_be_read_replaces_an_old_report(tmp_path):
    report(tmp_path, EXAMPLES / "sprinkler.bayes")
    (tmp_path / "m.bayes").write_text("prior x ~ Normal(0, 1)")
    status, _, page = report(tmp_path, tmp_path / "m.bayes")
    assert status == 1
    assert "m.bayes, line 1" in page
    assert "Rain" not in page


def test_python_raises_a_fault_once_the_page_is_written(tmp_path):
    model = bayesrun.load(EXAMPLES / "sprinkler.bayes")
    assert float(model.report(tmp_path / "a.html", "P(Rain = yes)", given={"Cloudy": "yes"})[0]) == pytest.approx(0.8)
    assert "given Cloudy = yes" in words((tmp_path / "a.html").read_text("utf-8"))
    with pytest.raises(bayesrun.InferenceError):
        model.report(tmp_path / "b.html", "P(Cloudy | Rain = no, Sprinkler = no, WetGrass = yes)", "P(Rain)")
    assert "1 answer, exact" in words((tmp_path / "b.html").read_text("utf-8"))


def test_a_slip_replaces_no_model(tmp_path):
    (tmp_path / "mine.bayes").write_text("precious")
    status, printed = command("--report", tmp_path / "mine.bayes", EXAMPLES / "sprinkler.bayes")
    assert (status, (tmp_path / "mine.bayes").read_text()) == (1, "precious")
    assert "end its name in .html" in printed
    assert command(EXAMPLES / "sprinkler.bayes", "--report", tmp_path / "no" / "out.html")[0] == 1
    assert command(EXAMPLES / "sprinkler.bayes", "--check", "--report", tmp_path / "out.html")[0] == 2
    assert [path.name for path in tmp_path.iterdir()] == ["mine.bayes"]


def test_a_missing_extra_is_one_line(tmp_path):
    run = process(EXAMPLES / "spf.bayes", "--report", tmp_path / "out.html", before=WITHOUT_MATPLOTLIB)
    assert (run.returncode, run.stdout) == (1, "")
    assert run.stderr == "error: pictures need Matplotlib: pip install 'bayesrun[plot]'\n"


def test_a_plain_run_loads_none_of_this():
    check = "import atexit; atexit.register(lambda: print([m for m in sys.modules if 'pictures' in m or 'matpl' in m]))"
    assert process(EXAMPLES / "sprinkler.bayes", before=check).stdout.endswith("[]\n")


def test_notebooks_need_no_extra():
    model = """m = bayesrun.loads('node A: {"<b>", c} ~ Categorical([0.25, 0.75])')"""
    show = f"{model}; print(m._repr_html_(), m.run()._repr_html_())"
    printed = process("--version", before=f"{WITHOUT_MATPLOTLIB}\nimport bayesrun\n{show}").stdout
    assert "A unknown <b> or c" in words(printed)
    assert "A <b> 0.2500 c 0.7500" in words(printed)
    assert "width:75.0%" in printed


def test_numbers_about_an_array_are_named():
    cell = bayesrun.loads('prior r[k in ["A", "B"]] ~ Beta(1, 3)').query("E(r)")._repr_html_()
    assert "A 0.25 B 0.25" in words(cell)


def test_a_long_answer_is_cut_short_in_a_notebook():
    cell = bayesrun.loads("prior x[i in 1..500] ~ Normal(i, sd = 1)").query("x")._repr_html_()
    assert "and 480 more" in cell
    assert len(cell) < 20_000
