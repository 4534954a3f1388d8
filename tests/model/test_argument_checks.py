import pytest

import bayesrun


@pytest.mark.parametrize(
    ("text", "bounds"),
    [
        ("prior p ~ Gamma(2, rate = 1); node A: {a, b}; table A { p, 1 - p }", "upper = 1"),
        ("prior p ~ Normal(0.9, sd = 1); node A: bool; table A { p }", "lower = 0, upper = 1"),
        (
            "prior p ~ Beta(2, 1); node A, B: bool; table B { 0.5 }; table A | B { true: 2 * p; false: 0.1 }",
            "upper = 0.5",
        ),
        ("prior p ~ Beta(2, 1); node A ~ Bernoulli(p / 0.8)", "upper = 0.8"),
        ("prior p ~ Normal(1, sd = 1); node A ~ Poisson(p + 0.5)", "lower = -0.5"),
        ("prior p ~ Exponential(rate = 1); node A ~ Poisson(3 - 2 * p)", "upper = 1.5"),
    ],
)
def test_a_prior_may_not_take_an_argument_out_of_its_range(text, bounds):
    with pytest.raises(bayesrun.ModelError) as caught:
        bayesrun.loads(text)
    assert f"`{bounds}`" in caught.value.hint


@pytest.mark.parametrize(
    ("text", "mean"),
    [
        ("prior p ~ Uniform(0, 0.7); node A ~ Bernoulli(p + 0.3)", 0.65),
        ("prior p ~ Uniform(0.1, 0.4); node A ~ Bernoulli((p - 0.1) / 0.3)", 0.5),
        ("prior p ~ Uniform(0, 2); node A ~ Bernoulli(if p < 1 then p else 1)", 0.75),
        ("prior p ~ Uniform(0, 2); node A ~ Bernoulli(min(p, 1))", 0.75),
    ],
)
def test_one_that_stays_inside_is_answered(text, mean):
    assert bayesrun.loads(text).query("E(A)").value == pytest.approx(mean)


@pytest.mark.filterwarnings("error")
def test_an_infinite_factor_gives_no_bounds():
    assert bayesrun.loads("prior p ~ Beta(1, 1); node A ~ Bernoulli(p / inf)").query("E(A)").value == 0


def test_several_unknowns_may_not_often_take_it_out_together():
    text = "prior a, b ~ Uniform(0, %s); node A: bool ~ Bernoulli(a + b); query P(A = true)"
    assert bayesrun.loads(text % 0.5).run()[0].value == pytest.approx(0.5)
    with pytest.raises(bayesrun.InferenceError, match="out of its range"):
        bayesrun.loads(text % 0.9).run()
