"""What is drawn on the axes is compared with SciPy, ArviZ and figures worked out by hand."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from commands import ROOT
from scipy import integrate, stats

import bayesrun
from bayesrun.output.pictures.answers import pictures_of
from bayesrun.output.pictures.chains import diagnosis, rank_counts

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning:bayesrun", "error::RuntimeWarning")

COIN = "data k = 7\nprior p ~ Beta(2, 3)\nlikelihood k ~ Binomial(20, p)"
COUNTS = [3, 5, 2, 8, 4, 0, 1, 7, 3, 3, 4, 6]


@pytest.fixture(autouse=True)
def no_screen():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def example(name):
    return bayesrun.load(ROOT / "examples" / f"{name}.bayes")


def drawn(ax, label):
    (artist,) = (own for own in (*ax.get_children(), *ax.containers) if own.get_label() == label)
    return artist


def curve(ax, label):
    return np.array(drawn(ax, label).get_data())[:, 1:-1]


def shaded(ax, label):
    return drawn(ax, label).get_paths()[0].vertices


def area(outline):
    x, y = outline.T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def texts(ax):
    return [own.get_text() for own in ax.texts]


def test_a_posterior_is_drawn_against_its_prior():
    ax, posterior = bayesrun.loads(COIN).query("p").plot(), stats.beta(9, 16)
    for label, truth in ("posterior", posterior), ("prior", stats.beta(2, 3)):
        x, y = curve(ax, label)
        assert y == pytest.approx(truth.pdf(x))
    ends = shaded(ax, "95% interval")[:, 0]
    assert [ends.min(), ends.max()] == pytest.approx(posterior.interval(0.95))
    assert drawn(ax, "median").get_xdata()[0] == pytest.approx(posterior.median())


@pytest.mark.parametrize(
    "query", ["P(p > 0.4)", "P(0.4 > p)", "P(0.3 < p <= 0.5)", "P(0.5 > p > 0.3)", "P(3 * p > p + 0.7)", "cdf(p, 0.3)"]
)
def test_the_shaded_area_is_the_probability(query):
    answer = bayesrun.loads(COIN).query(query)
    assert area(answer.plot().collections[0].get_paths()[0].vertices) == pytest.approx(float(answer), abs=0.005)


def test_conditions_and_interventions_reach_the_picture():
    model = bayesrun.loads("node a ~ Normal(0, sd = 1)\nnode b ~ Normal(a, sd = 1)\nnode c ~ Normal(b, sd = 1)")
    ax = model.query("posterior(b | do(a = 3))", given={"c": 5}).plot()
    for label, truth in ("posterior", stats.norm(4, 0.5**0.5)), ("prior", stats.norm(3, 1)):
        x, y = curve(ax, label)
        assert y == pytest.approx(truth.pdf(x))


def test_a_strict_inequality_leaves_out_its_own_count():
    ax = bayesrun.loads("node k ~ Poisson(3)").query("P(2 < k <= 5)").plot()
    assert [bar.get_height() for bar in drawn(ax, "the event")] == pytest.approx(stats.poisson(3).pmf([3, 4, 5]))


def pins(ax):
    return {own.get_position()[0]: own.get_text() for own in ax.texts}


def test_values_between_whole_numbers_keep_their_mass():
    ax = bayesrun.loads("node k ~ Binomial(2, 0.4)").query("k / 2").plot()
    assert pins(ax) == {0: "36%", 0.5: "48%", 1: "16%"}


@pytest.mark.parametrize("method", [None, "forward"])
def test_a_point_mass_is_a_pin_beside_the_density(method):
    ax = bayesrun.loads("node x ~ Uniform(-5, 5)").query("P(min(max(x, 0), 3) >= 3)", method=method).plot()
    assert pins(ax) == {0: "50%", 3: "20%"}
    assert [line.get_markerfacecolor() == "white" for line in ax.lines[-2:]] == [True, False]
    assert drawn(ax, "distribution").get_ydata() == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("method", [None, "forward"])
def test_a_narrow_peak_keeps_its_mass(method):
    model = bayesrun.loads("node x ~ Mixture([0.5, 0.5], [Normal(100, sd = 2), Normal(5000, sd = 500)])")
    ax = model.query("P(x < 1000)", method=method).plot()
    assert area(shaded(ax, "the event")) == pytest.approx(0.5, abs=0.02)


def test_a_heavy_tail_is_drawn_on_a_log_scale():
    ax = bayesrun.loads("node x ~ LogNormal(10, sdlog = 2)").query("P(x > 5e6)").plot()
    x, y = curve(ax, "distribution")
    assert (ax.get_xscale(), shaded(ax, "the event")[:, 0].min()) == ("log", pytest.approx(5e6))
    assert y == pytest.approx(stats.norm(10, 2).pdf(np.log(x)))


def test_a_posterior_by_quadrature_is_drawn_from_its_own_points():
    y = np.array([1.2, 0.3, 2.9, 1.7, 4.0, 2.2])
    text = "data y\nprior m ~ Cauchy(0, scale = 2)\nprior s ~ HalfNormal(sd = 2)\nlikelihood y ~ Logistic(m, scale = s)"
    answer = bayesrun.loads(text, {"y": y}).query("E(s)", method="quadrature")
    m, s = np.meshgrid(np.linspace(-8, 12, 500), np.linspace(0.02, 8, 500))
    joint = (
        stats.cauchy(0, 2).pdf(m) * stats.norm(0, 2).pdf(s) * stats.logistic(m[..., None], s[..., None]).pdf(y).prod(2)
    )
    truth = joint.sum(1) / integrate.trapezoid(joint.sum(1), s[:, 0])
    x, found = drawn(answer.plot(), "posterior").get_data()
    assert found == pytest.approx(np.interp(x, s[:, 0], truth), abs=0.06 * truth.max())


def test_an_improper_prior_is_left_out_with_the_reason():
    ((chart, caption),) = pictures_of(example("seedlings").query("b"))
    assert chart.prior is None
    assert caption == "The prior is left out: it is improper."


def test_a_forest_has_each_interval_beside_its_name():
    ax = example("ab_test").query("posterior(rate)").plot()
    assert [label.get_text() for label in ax.get_yticklabels()] == ['rate["A"]', 'rate["B"]']
    segments = np.array(drawn(ax, "95% interval").get_segments())
    assert pytest.approx(np.array(stats.beta([43, 58], [959, 924]).interval(0.95))) == segments[..., 0].T
    assert segments[:, 0, 1].tolist() == [0, 1]
    assert drawn(ax, "prior 95%").get_segments()[0][:, 0] == pytest.approx([0.025, 0.975])


def test_a_long_array_is_put_in_order_and_its_extremes_named():
    means = np.random.default_rng(0).permutation(1000)
    whole, ends = bayesrun.loads("data m\nprior x[i in 1..1000] ~ Normal(m[i], sd = 1)", {"m": means}).query("x").plot()
    assert drawn(whole, "median").get_ydata() == pytest.approx(np.arange(1000))
    assert ends.get_yticklabels()[0].get_text() == f"x[{means.argmax() + 1}]"


def test_a_chain_is_a_band_over_its_own_steps_with_its_data():
    model = bayesrun.loads("""
        data y = [1, NA, 3]
        node x[0] ~ Normal(0, sd = 1)
        node x[t in 1..5] ~ Normal(x[t - 1], sd = 1)
        likelihood y[t in 1..3] ~ Normal(x[t], sd = 1)""")
    ax = model.query("prior(x)").plot()
    band = shaded(ax, "95% interval")
    assert [band[band[:, 0] == t, 1].max() for t in range(6)] == pytest.approx(1.959964 * np.sqrt(np.arange(1, 7)))
    np.testing.assert_array_equal(drawn(ax, "data").get_ydata(), [np.nan, 1, np.nan, 3, np.nan, np.nan])


def test_states_over_time_are_stacked():
    top, _ = example("leaks").query("prior(Rust)").plot().patches
    assert top.get_data().values == pytest.approx(1 - 0.8 * 0.9 ** np.arange(6))


def test_bars_show_the_probability_before_the_evidence():
    ax = example("sprinkler").query("P(Rain | Cloudy = yes)").plot()
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([0.2, 0.8])
    assert drawn(ax, "before the evidence").get_xdata() == pytest.approx([0.5, 0.5])
    assert texts(ax) == ["0.2000", "0.8000"]


def test_a_tornado_has_one_bar_for_each_free_number():
    model = bayesrun.loads("node A, B: bool\ntable A { 0.3 }\ntable B | A { true: 0.9; false: 0.1 }")
    ax = model.query("sensitivity(P(B = true))").plot()
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([-0.8, -0.7, -0.3])
    assert texts(ax)[1::2] == ["P(A = false)", "P(B = false | A = false)", "P(B = false | A = true)"]


def test_a_policy_marks_the_best_choice():
    test, _ = (chart for chart, _ in pictures_of(example("wildcatter").query("policy()")))
    assert (test.labels, test.values.tolist(), test.chosen) == (["false", "true"], pytest.approx([20, 22.5]), [0, 1])


def test_the_graph_has_marginals_and_evidence():
    words = texts(example("sprinkler").plot(given={"Cloudy": "yes"}))
    assert words[words.index("Cloudy") + 1] == "= yes"
    assert words[words.index("Rain") :][:5] == ["Rain", "no", "20%", "yes", "80%"]


def test_a_check_shows_the_range_of_replicates():
    ax = bayesrun.loads(COIN).plot(kind="checks")
    ((low, _), (high, _)), truth = drawn(ax, "95% range").get_segments()[0], stats.betabinom(20, 9, 16)
    assert [low, high] == pytest.approx(truth.interval(0.95), abs=1)
    assert drawn(ax, "data").get_xdata() == [7]


def test_a_check_shows_data_that_the_model_cannot_give():
    y = np.repeat([0, 10], 100)
    model = bayesrun.loads("data y\nprior r ~ Gamma(1, rate = 1)\nlikelihood y ~ Poisson(r)", {"y": y})
    ax = model.plot(kind="checks")
    assert drawn(ax, "data").get_ydata()[:11].tolist() == np.bincount(y).tolist()
    assert drawn(ax, "replicates: median").get_data().values[:11] == pytest.approx(
        200 * stats.poisson(5).pmf(range(11)), abs=2
    )


def sampled_model():
    return bayesrun.loads("data y\nprior r ~ LogNormal(0, sdlog = 1)\nlikelihood y ~ Poisson(r)", {"y": COUNTS})


def test_diagnostics_are_those_of_the_answers_own_chains():
    import arviz

    model = sampled_model()
    found = diagnosis(model.query("r", method="nuts"))
    draws = model.draws(method="nuts").posterior["r"].to_numpy()
    assert found.blocks[1].rows[1][:3] == ["r", f"{arviz.rhat(draws):.3f}", f"{arviz.ess(draws):,.0f}"]
    bins = (stats.rankdata(draws).reshape(draws.shape) - 1) * 20 // draws.size
    assert found.pictures[0].chart.counts == pytest.approx(
        np.array([np.bincount(own) for own in bins.astype(int)]), abs=4
    )


def test_ranks_show_a_stray_chain_but_not_ties():
    draws = np.random.default_rng(0).normal(size=(4, 1000))
    assert rank_counts(draws + np.array([[9], [0], [0], [0]]))[0].tolist() == [0] * 15 + [200] * 5
    assert abs(rank_counts(1.0 * (draws > 0)) - 50).max() < 25


def test_pictures_start_no_sampler_and_change_no_answer(tmp_path):
    model = sampled_model()
    with pytest.raises(bayesrun.BayesError, match="no query has"):
        model.plot(kind="checks", method="nuts")
    model.report(tmp_path / "out.html", "r", method="nuts")
    assert model.query("exp(r)", method="nuts").value == sampled_model().query("exp(r)", method="nuts").value


def test_no_check_is_drawn_from_chains_that_disagree():
    model = bayesrun.loads("data y = 4\nprior a ~ Normal(0, sd = 3)\nlikelihood y ~ Normal(a^2, sd = 0.01)")
    with pytest.raises(bayesrun.WithheldError):
        model.query("a", method="nuts", draws=400)
    with pytest.raises(bayesrun.BayesError, match="no check of `y`: the chains"):
        model.plot(kind="checks", method="nuts", draws=400)


def test_a_title_does_not_cover_the_key():
    ax = bayesrun.loads(COIN).query("p").plot()
    title = ax.set_title("A title that is as wide as the axes are")
    ax.figure.canvas.draw()
    assert not title.get_window_extent().overlaps(ax.get_legend().get_window_extent())


def test_it_draws_on_the_axes_that_it_is_given():
    answer, (_, axes) = example("spf").query("posterior(mu, sigma2)"), plt.subplots(1, 3)
    assert answer.plot(ax=axes[0]) is axes[0]
    assert [label.get_text() for label in axes[0].get_yticklabels()] == ["mu", "sigma2"]
    assert [ax.get_xlabel() for ax in answer.plot(ax=axes[1:])] == ["mu", "sigma2"]
    assert len(plt.get_fignums()) == 1
    with pytest.raises(bayesrun.BayesError, match="2 pictures"):
        example("wildcatter").query("policy()").plot(ax=axes[0])


def test_a_files_answers_are_drawn_under_their_queries():
    titles = [ax.get_title() for ax in example("sprinkler").run().plot()]
    assert titles == ["P(Rain | WetGrass = yes)", "P(Rain | WetGrass = yes, Sprinkler = yes)"]


def test_an_answer_with_no_picture_is_drawn_as_text():
    assert "22.5" in texts(example("wildcatter").query("expected_utility()").plot())[0]


def test_an_unpickled_answer_is_drawn_from_its_numbers():
    ax = pickle.loads(pickle.dumps(bayesrun.loads(COIN).query("p"))).plot()
    assert drawn(ax, "95% interval").get_segments()[0][:, 0] == pytest.approx(stats.beta(9, 16).interval(0.95))


def test_dollars_start_no_formula():
    model = bayesrun.loads("""
        node `$a^$`[t in 1..4]: {"$x^$", "_Ж"}
        table `$a^$`[1] { 0.5, 0.5 }
        table `$a^$`[t in 2..4] | `$a^$`[t - 1] { *: 0.3, 0.7 }""")
    for ax in (
        model.plot(),
        *(model.query(f"{own}(`$a^$`{at})").plot() for own, at in (("P", ""), ("P", "[1]"), ("map", ""))),
    ):
        ax.figure.canvas.draw()  # which raises on `$x^$` as a formula
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$x^$", "_Ж"]
