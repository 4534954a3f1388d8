import itertools

import numpy as np
import pytest
from learned_models import ask, coins, learned, with_gaps
from scipy import stats

import bayesrun
from bayesrun.learning.cases import Cases, Setting
from bayesrun.learning.tables.estimates import Prior
from bayesrun.learning.tables.fit import Fit
from bayesrun.limits import Budget

LEARN = "edge A -> B\nlearn nodes, tables from cases with prior = dirichlet(1), weights = cases.n"
COUNTS = {"A": [0, 0, 1, 1], "B": [0, 1, 0, 1], "n": [9, 3, 2, 6]}


def near(answer, expected):
    return (np.abs(np.subtract(answer.value, expected)) < 4 * np.array(answer.mcse)).all() and not answer.exact


def test_an_entry_of_a_table_has_its_beta_posterior():
    model, beta = learned(LEARN, **COUNTS), stats.beta(7, 3)
    assert near(model.query("interval(P(B = 1 | A = 1), 0.9)", draws=500), beta.ppf([0.05, 0.95]))
    assert near(model.query("SD(P(B = 1)) given A = 1", draws=500), beta.std())
    assert near(model.query("P(P(B = 1 | A = 1) > 0.4)"), beta.sf(0.4))
    assert ask(model, "posterior(P(B = 1 | A = 1))", draws=500)["median"] == pytest.approx(beta.median(), abs=0.02)


def test_answers_in_one_expression_share_each_draw():
    model = learned(f"{LEARN}\nquery p = P(B = 1)\nquery SD(p + P(B = 0)) with draws = 500", **COUNTS)
    assert model.run()[1].value == pytest.approx(0, abs=1e-12)


def test_with_gaps_the_spread_is_that_of_the_true_posterior():
    model = learned(LEARN, A=[0, 0, 1, 1, None, None], B=[0, 1, 0, 1, 0, 1], n=[9, 3, 2, 6, 10, 20])
    a, b0, b1 = np.meshgrid(*[(np.arange(100) + 0.5) / 100] * 3, sparse=True)
    b = (1 - a) * b0 + a * b1
    density = (1 - a) ** 12 * a**8 * (1 - b0) ** 9 * b0**3 * (1 - b1) ** 2 * b1**6 * (1 - b) ** 10 * b**20
    mean, square = ((density * b0**power).sum() / density.sum() for power in (1, 2))
    assert near(model.query("SD(P(B = 1 | A = 0))"), np.sqrt(square - mean**2))


def test_a_gaussian_mean_has_its_t_interval():
    x = np.random.default_rng(0).normal(50, 5, 8)
    answer = learned("learn nodes, tables from cases", X=x).query("interval(E(X), 0.8)", draws=500)
    assert near(answer, stats.t(7, x.mean(), stats.sem(x)).interval(0.8))


@pytest.mark.parametrize("share", [0, 0.4])
def test_ninety_percent_intervals_cover_the_truth_nine_times_in_ten(share):
    """Straight from the tables' draws, since so many queries would be slow."""
    rng, covered = np.random.default_rng(0), []

    def cause_given_effect(a, b):
        return a[..., 1] * b[..., 1, 1] / (a * b[..., 1]).sum(axis=-1)

    for _ in range(100):
        a, b = rng.dirichlet([1, 1]), rng.dirichlet([1, 1], 2)
        cause = coins(rng, a[1], 60)
        cells = np.nan_to_num(list(with_gaps(rng, share, A=cause, B=coins(rng, b[cause, 1])).values()), nan=-1)
        cases = Cases(np.array([2, 2]), cells.astype(np.int32), np.empty((0, 60)), np.ones(60)).grouped()
        families = [cases.family(0, ()), cases.family(1, (0,))]
        fit = Fit(Setting(cases, [], np.arange(2), Budget()), families, Prior(1), None, 1)
        drawn = cause_given_effect(*map(np.array, zip(*itertools.islice(fit.draws(rng), 100), strict=True)))
        covered.append(0.05 < (drawn < cause_given_effect(a, b)).mean() < 0.95)
    assert np.mean(covered) == pytest.approx(0.9, abs=0.07)


@pytest.mark.parametrize("query", ["interval(P(A = true), 0.9)", "SD(P(A = true))", "hdi(1 - P(A = true))"])
def test_without_learned_tables_there_are_no_error_bars(query):
    with pytest.raises(bayesrun.BayesError, match="no table of this model is learned"):
        bayesrun.loads("node A: bool; table A { 0.3 }").query(query)


def test_maximum_likelihood_has_no_error_bars():
    with pytest.raises(bayesrun.BayesError, match="no posterior"):
        learned(LEARN.replace("dirichlet(1)", "none"), **COUNTS).query("interval(P(B = 1))")


@pytest.mark.parametrize("asked", ["P(A = 1 | B = 1) - P(B = 1 | do(A = 0))", "log_evidence(| B = 1)"])
def test_draws_side_by_side_give_what_they_give_one_by_one(asked):
    model = learned(LEARN, **COUNTS)
    together, alone = (
        model.query(f"interval({asked})", method=method, draws=300, unchecked=True).value
        for method in (None, "elimination")
    )
    assert together == pytest.approx(alone) and together[0] < together[1]
