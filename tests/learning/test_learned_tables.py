import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from learned_models import ask, coins, learned, with_gaps
from scipy import optimize, special, stats

import bayesrun
from bayesrun.learning.cases import Cases, Setting
from bayesrun.learning.tables import estimates
from bayesrun.learning.tables.em import Em
from bayesrun.learning.tables.expectation import Expectation
from bayesrun.limits import Budget

WEATHER = {"Rain": ["no", "no", "no", "yes", "yes"], "Wet": ["no", "no", "yes", "yes", "yes"]}


def maximum(log_likelihood, start):
    return optimize.minimize(lambda x: -log_likelihood(x), start, method="BFGS", options={"gtol": 1e-7}).x


@pytest.mark.parametrize(
    ("options", "chance"),
    [
        ("", 1.25 / 3.5),
        ("with prior = none", 1 / 3),
        ("with prior = dirichlet(2)", 3 / 7),
        ("with prior = bdeu(8)", 3 / 7),
    ],
)
def test_a_table_is_the_posterior_mean(options, chance):
    model = learned(f"edge Rain -> Wet\nlearn nodes, tables from cases {options}", **WEATHER)
    assert ask(model, "P(Wet = yes | Rain = no)") == pytest.approx(chance)


def test_weights_count_cases_and_are_no_node():
    text = "edge Rain -> Wet\nlearn nodes, tables from cases with prior = none, weights = cases.n"
    model = learned(text, **WEATHER, n=[1, 0, 2.5, 1, 1])
    assert list(model.variables) == ["Rain", "Wet"]
    assert ask(model, "P(Wet = yes | Rain = no)") == pytest.approx(2.5 / 3.5)


def test_a_declared_table_stays_and_informs_the_gaps():
    text = """node Ill, Test: {no, yes}
        table Test | Ill { no: 0.9, 0.1; yes: 0.2, 0.8 }
        learn tables from cases with prior = none, weights = cases.n"""
    model = learned(text, Test=["no", "yes"], n=[69, 31])
    assert ask(model, "P(Test = yes | Ill = yes)") == pytest.approx(0.8)
    assert ask(model, "P(Ill = yes)") == pytest.approx((0.31 - 0.1) / 0.7, abs=1e-5)
    text = text.replace("Ill, Test: {no, yes}", "Ill: bool; node Test: bool ~ Bernoulli(0.1 + 0.7 * Ill)")
    model = learned(text.replace("table Test", "#"), Test=[False, True], n=[69, 31])
    assert ask(model, "P(Ill = true)") == pytest.approx(0.3, abs=1e-5)


def test_columns_become_nodes_by_their_kind():
    rows = np.arange(30)
    model = learned(
        "node grade\nlet cases.old = cases.age > 50\nlearn nodes, tables from cases",
        id=rows, name=[f"p{row}" for row in rows], Grade=rows % 3 * 5, age=rows + 40, empty=[None] * 30, one=[2.5] * 30,
    )  # fmt: skip
    assert model.variables == {"grade": ("0", "5", "10"), "age": None, "one": ("2.5",), "old": ("false", "true")}
    assert "`id` and `name`" in model.notes[0] and "`empty`" in model.notes[1]


def test_what_no_case_shows_is_uniform_and_noted():
    text = "node Rain: {no, yes, hail}; node Mud: bool\nedge Rain -> Wet -> Mud\nlearn nodes, tables from cases"
    model = learned(text + " with prior = none", **WEATHER)
    assert ask(model, "P(Wet = yes | do(Rain = hail))") == ask(model, "P(Mud = true)") == pytest.approx(0.5)
    assert any("Rain = hail" in note for note in model.notes) and any("`Mud`" in note for note in model.notes)


@pytest.mark.parametrize(("options", "lost"), [("", 2), ("with prior = none", 0)])
def test_a_gaussian_node_is_a_regression_for_each_state(options, lost):
    rng = np.random.default_rng(0)
    group, x = coins(rng, 0.5, 60), 1e9 + rng.normal(size=60)
    y = 5 + (x - 1e9) * (1 + group) + rng.normal(size=60)
    model = learned(f"edge G, X -> Y\nlearn nodes, tables from cases {options}", G=group, X=x, Y=y)
    line, squares, *_ = np.polyfit(x[group == 1] - 1e9, y[group == 1], 1, full=True)
    assert ask(model, "E(Y | G = 1, X = 1e9 + 2)") == pytest.approx(np.polyval(line, 2), abs=1e-5)
    assert ask(model, "Var(Y | G = 1, X = 1e9)") == pytest.approx(squares[0] / (group.sum() - lost))


@pytest.mark.parametrize("imagined", [0, 1.5])
def test_em_agrees_with_direct_optimisation(imagined):
    rng = np.random.default_rng(1)
    a, b = coins(rng, 0.4, 200), coins(rng, 0.6, 200)
    cases = with_gaps(rng, 0.3, A=a, B=b, C=coins(rng, 0.2 + 0.3 * a + 0.3 * b))
    fits = [(own[:, None] != [1, 0]) * 1.0 for own in cases.values()]

    def objective(x):
        p = np.stack([special.expit(-x), special.expit(x)], axis=1)
        rows = np.einsum("ra,rb,rc,a,b,abc->r", *fits, p[0], p[1], p[2:].reshape(2, 2, 2))
        return np.log(rows).sum() + imagined * np.log(p).sum()

    prior = f"dirichlet({imagined})" if imagined else "none"
    model = learned(f"edge A, B -> C\nlearn nodes, tables from cases with prior = {prior}", **cases)
    queries = ["P(A = 1)", "P(B = 1)", *(f"P(C = 1 | A = {a}, B = {b})" for a in (0, 1) for b in (0, 1))]
    assert [ask(model, query) for query in queries] == pytest.approx(
        special.expit(maximum(objective, np.zeros(6))), abs=1e-4
    )
    assert model.notes[1].startswith("EM converged")


def test_em_with_gaps_among_states_and_numbers_agrees_with_direct_optimisation():
    rng = np.random.default_rng(2)
    g = coins(rng, 0.4, 150)
    x = 10 + 3 * g + rng.normal(size=150)
    cases = with_gaps(rng, 0.25, G=g, X=x, Y=2 * x + rng.normal(size=150))
    g, x, y = cases.values()

    def log_likelihood(p):
        total, (a, b), (sx, sy) = 0, p[3:5], np.exp(p[5:7])
        for state in 0, 1:
            mean, sd = p[1 + state], np.exp(p[7]) if state else sx
            of_y = np.where(
                np.isnan(x), stats.norm.pdf(y, a + b * mean, np.hypot(b * sd, sy)), stats.norm.pdf(y, a + b * x, sy)
            )
            density = np.nan_to_num(stats.norm.pdf(x, mean, sd), nan=1) * np.nan_to_num(of_y, nan=1)
            total = total + special.expit(p[0] * (2 * state - 1)) * (g != 1 - state) * density
        return np.log(total).sum()

    best = maximum(log_likelihood, [0, 10, 13, 0, 2, 0, 0, 0])
    model = learned("edge G -> X -> Y\nlearn nodes, tables from cases with prior = none", **cases)
    found = [
        ask(model, query) for query in ("P(G = 1)", "E(X | G = 0)", "SD(X | G = 1)", "E(Y | X = 11)", "SD(Y | X = 11)")
    ]
    assert found == pytest.approx(
        [special.expit(best[0]), best[1], np.exp(best[7]), best[3] + 11 * best[4], np.exp(best[6])], abs=1e-3
    )
    assert f"{log_likelihood(best):.6g}" in model.notes[1]


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([0, 1]))
def test_em_never_lowers_its_objective(seed, imagined):
    rng = np.random.default_rng(seed)
    states = np.where(rng.random((4, 80)) < [[1], [0.3], [0.3], [0.3]], -1, rng.integers(0, 2, (4, 80)))
    numbers = np.where(rng.random((2, 80)) < 0.3, np.nan, rng.normal(size=(2, 80)))
    cases = Cases(np.full(4, 2), states, numbers, rng.random(80) + 1)
    families = [cases.family(*own) for own in enumerate([(), (0,), (0, 1), (0, 2), (1,), (2, 4)])]
    em = Em(Expectation(Setting(cases, [], np.arange(4), Budget()), families), estimates.Prior(imagined), Budget())
    start = em.start(em.random(rng))
    objectives = [start.objective, *(point.objective for point in itertools.islice(em.cycles(start), 8))]
    assert np.diff(objectives).min() > -1e-9 and objectives[-1] > objectives[0]


def test_a_hidden_class_finds_a_mixture_of_gaussians():
    rng = np.random.default_rng(3)
    low, high = rng.normal(0, 1, 70), rng.normal(20, 2, 30)
    model = learned("node Z: {a, b}\nedge Z -> X\nlearn nodes, tables from cases with prior = none", X=np.r_[low, high])
    found = sorted([ask(model, q) for q in (f"E(X | Z = {z})", f"SD(X | Z = {z})", f"P(Z = {z})")] for z in "ab")
    assert np.array(found) == pytest.approx(np.array([[low.mean(), low.std(), 0.7], [high.mean(), high.std(), 0.3]]))


@pytest.mark.parametrize("gaussian", [False, True])
def test_baum_welch_reaches_the_maximum_of_the_forward_algorithm(gaussian):
    rng = np.random.default_rng(4)
    hidden = np.cumsum(rng.random(150) < 0.1) % 2
    seen = 3 * hidden + rng.normal(size=150) if gaussian else coins(rng, 0.1 + 0.8 * hidden) * 1.0
    seen[[5, 70]] = np.nan

    def log_likelihood(x):
        stay, belief, total = special.expit(x[:2]), np.array([1.0, 0]), 0
        emitted = (
            stats.norm.pdf(seen[:, None], x[2:4], np.exp(x[4:]))
            if gaussian
            else abs(special.expit(-x[2:4]) - seen[:, None])
        )
        for chances in np.nan_to_num(emitted, nan=1):
            belief = belief * chances
            total, belief = total + np.log(belief.sum()), belief / belief.sum()
            belief = belief * stay + (belief * (1 - stay))[::-1]
        return total

    best = maximum(log_likelihood, [2, 2, 0, 3, 0, 0] if gaussian else [2, 2, -2, 2])
    text = f"""data y; node Z[t in 1..150]: {{a, b}}; node Y[t in 1..150]{"" if gaussian else ": 0..1"}
        table Z[1] {{ 1, 0 }}
        edge Z[t - 1] -> Z[t in 2..150]; edge Z[t] -> Y[t in 1..150]
        observe Y = y; learn tables with prior = none"""
    model = bayesrun.loads(text, data={"y": seen})
    for step in 2, 100:
        stays = ask(model, f"prior(P(Z[{step + 1}] = b | Z[{step}] = b))")
        assert stays == pytest.approx(special.expit(best[1]), abs=1e-3)


@pytest.mark.parametrize("ending", ["bayes", "bif", "xdsl", "net", "xml"])
def test_a_learned_network_is_saved(tmp_path, ending):
    learned("edge Rain -> Wet\nlearn nodes, tables from cases", **WEATHER).save(tmp_path / f"out.{ending}")
    assert ask(bayesrun.load(tmp_path / f"out.{ending}"), "P(Wet = yes | Rain = no)") == pytest.approx(1.25 / 3.5)


def test_gaussian_nodes_are_saved_as_text(tmp_path):
    rng = np.random.default_rng(5)
    x = rng.normal(size=40)
    columns = {"G": coins(rng, 0.5, 40), "log x": x, "Y": rng.normal(-x)}
    model = learned("edge G, `log x` -> Y\nlearn nodes, tables from cases", **columns)
    model.save(tmp_path / "out.bayes")
    for query in "E(Y | G = 1, `log x` = 2)", "SD(Y | G = 0)":
        assert ask(bayesrun.load(tmp_path / "out.bayes"), query) == pytest.approx(ask(model, query))


def test_a_learned_model_is_pickled_and_given_other_data():
    model = pickle.loads(pickle.dumps(learned("learn nodes, tables from cases with prior = none", **WEATHER)))
    assert ask(model, "P(Rain = yes)") == pytest.approx(0.4)
    assert ask(model.with_data(cases=pd.DataFrame({"Sun": ["a", "b"]})), "P(Sun)") == {"a": 0.5, "b": 0.5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node Rain: {no, maybe}; learn tables from cases", "`yes` in column `Rain`, row 4"),
        ("learn nodes, tabels from cases", "`tabels` is not something"),
        ("learn nodes, tables from cases; learn tables from cases", "learned twice"),
        ("learn tables from cases", "no column of"),
        ("learn nodes from 3", "`3` is not a table"),
        ("learn nodes, tables", "only tables can be learned from `observe`"),
        ("node A: bool; learn tables", "nothing is observed"),
        ("learn nodes, tables from cases with prior = flat", "not a prior"),
        ("learn nodes, tables from cases with prior = bdeu(0)", "must be positive"),
        ("learn nodes, tables from cases with score = bic", "is for learning edges"),
        ("learn nodes, tables from cases with colour = 1", "no option `colour`"),
        ("learn nodes, tables from cases with weights = -cases.X", "the weight of row 1"),
        ("learn nodes, tables from cases with weights = [1, 2]", "a number for each row"),
        ("learn nodes, edges from cases with forbid = [Rain, Wet]", "pairs"),
        ("learn nodes, edges from cases with forbid = [[Rain, Wat]]", "`Wat` is not a node"),
        ("learn nodes, edges from cases with score = bdeu(1)", "discrete nodes only"),
        ("edge Rain -> Wet; learn nodes, edges from cases with forbid = [[Rain, Wet]]", "declared and forbidden"),
        ("edge Rain -> Wet; learn nodes, edges from cases with max_parents = 0", "more parents than"),
        ("edge Rain -> Wet -> Rain; learn nodes, edges from cases", "there is a cycle"),
        ("edge Rain -> Rain; learn nodes, tables from cases", "there is a cycle"),
        ("edge Rain -- Wet; learn nodes, tables from cases", "must be directed"),
        ("edge X -> Wet; learn nodes, tables from cases", "`Wet` is discrete"),
        ("node H; edge H -> X; learn nodes, tables from cases", "neither states nor any data"),
        ("node H: bool; node X ~ Normal(H, sd = 1); learn tables from cases", "EM cannot use it"),
        ('let cases.Gene = if cases.X > 1 then "Aa" else "AA"; learn nodes from cases', "two ways"),
    ],
)
def test_a_fault_is_located_and_has_a_hint(text, message):
    with pytest.raises(bayesrun.BayesError, match=message) as caught:
        learned(text, **WEATHER, X=[0.5, 1.5, 2.25, 0.1, 3])
    assert caught.value.line == 2 and caught.value.hint


def test_a_decision_is_a_parent_with_no_table_of_its_own():
    text = "decision Treat: bool; utility U = Well - 0.1 * Treat; edge Treat -> Well\nlearn nodes, tables from cases"
    treated, well = [True, True, False, False], [1, 1, 1, 0]
    assert ask(learned(text + " with prior = none", Treat=treated, Well=well), "expected_utility()") == pytest.approx(
        0.9
    )
    with pytest.raises(bayesrun.BayesError, match="which some cases do not record"):
        learned(text, Treat=[*treated[:3], None], Well=well)


def test_one_observation_does_not_make_a_gaussian():
    text = "node x[t in 1..5]; edge x[t - 1] -> x[t in 2..5]; observe x = [1, 3, 2, 5, 4]; learn tables"
    with pytest.raises(bayesrun.BayesError, match=r"`x\[1\]` is Gaussian and needs at least 2 cases"):
        bayesrun.loads(text)
    model = bayesrun.loads(text + "; table x[1] { Normal(0, sd = 1) }")
    assert ask(model, "prior(E(x[2]))") == pytest.approx(np.polyfit([1, 3, 2, 5], [3, 2, 5, 4], 1)[1])


@pytest.mark.parametrize("many", [1e3, 1e6])
@pytest.mark.parametrize("empty", ["A", "B"])
def test_a_few_whole_cases_settle_what_many_others_say_nothing_about(many, empty):
    columns = {"A": [*"nnyy", "y", "n"], "B": [*"nyny", "y", "n"], "w": [3, 1, 1, 9, 10 * many, 4 * many]}
    columns[empty][4:] = None, None
    model = learned("edge A -> B\nlearn nodes, tables from cases with weights = cases.w, prior = none", **columns)
    assert [ask(model, f"P(B = y | A = {state})") for state in "yn"] == pytest.approx([0.9, 0.25], abs=5e-4)
    assert "EM converged" in model.notes[-1]


def test_a_few_measurements_settle_a_regression_among_many_empty_cells():
    x, y = np.array([0.5, 1, 2, 3, 5, 0.5, 4]), np.array([1.5, 1, 4, 3.5, 7, np.nan, np.nan])
    text = "edge X -> Y\nlearn nodes, tables from cases with weights = cases.w, prior = none"
    model = learned(text, X=x, Y=y, w=[1] * 5 + [1e5] * 2)
    assert ask(model, "E(Y | X = 9)") == pytest.approx(np.polyval(np.polyfit(x[:5], y[:5], 1), 9), abs=1e-3)


def test_a_likelihood_that_bears_on_a_hidden_node_is_not_passed_over():
    text = "node A[i in 1..3]: bool; observe A = [true, false]; data y = 5; learn tables"
    assert ask(bayesrun.loads(f"{text}; likelihood y ~ Normal(A[2], sd = 1)"), "P(A[3] = true)") == pytest.approx(0.5)
    with pytest.raises(bayesrun.BayesError, match="`y` bears on nodes that are not observed"):
        bayesrun.loads(f"{text}; likelihood y ~ Normal(A[3], sd = 1)")


def test_cases_that_lack_a_gaussian_node_leave_its_spread_as_it_was():
    rng = np.random.default_rng(0)
    group, x = np.r_[np.arange(12) % 2, np.ones(100)], rng.normal(size=112)
    y = np.where(np.arange(112) < 12, x + rng.normal(size=112), np.nan)
    whole, every = (
        learned("edge G, X -> Y\nlearn nodes, tables from cases", G=group[:n], X=x[:n], Y=y[:n]) for n in (12, 112)
    )
    for query in "SD(Y | X = 0, G = 0)", "SD(Y | X = 0, G = 1)":
        assert ask(every, query) == pytest.approx(ask(whole, query), rel=1e-3)


def test_a_gap_goes_to_the_likelier_state_when_two_far_numbers_disagree():
    # In the last case, X favours `a` by e^500 and Y favours `b` by e^600.
    near = [-0.5, 1.5, 9.5, 11.5]
    cases = {"Z": ["a", "a", "b", "b", None], "X": [*near, -44.5], "Y": [*near, 65.5], "Odd": [0, 0, 0, 0, 1]}
    text = "edge Z -> X, Y, Odd\nlearn nodes, tables from cases with prior = none, weights = cases.n"
    model = learned(text, **cases, n=[1e9] * 4 + [1])
    assert ask(model, "P(Z = b | Odd = 1)") == pytest.approx(1)
