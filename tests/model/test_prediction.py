"""A prediction for new rows uses what was fitted, however the model says it."""

import numpy as np
import pytest

import bayesrun

ROWS = {"g": ["a", "a", "b", "b", "b"], "k": [2, 2, 5, 5, 5], "x": [1.0, 2, 3, 6, 4], "y": [1.1, 2.3, 2.7, 6.4, 3.9]}
NEW = {"g": ["b", "A new one"], "k": [5, 1], "x": [10.0, 7]}
X, Y, IN_B = np.array(ROWS["x"]), np.array(ROWS["y"]), np.array([0, 0, 1, 1, 1])


def predicted(text, new=NEW):
    return (
        bayesrun.loads(f"data d; data new; {text}", {"d": ROWS, "new": new}).query("E(predictive(d.y, d = new))").value
    )


def ridge(*columns, precision=1):
    design = np.column_stack(columns)
    return np.linalg.solve(design.T @ design + precision * np.eye(len(columns)), design.T @ Y)


@pytest.mark.parametrize("column", ["g", "k"])
def test_a_reference_level_stays_the_fitted_one(column):
    text = f"prior b ~ Normal(0, sd = 1); likelihood d.y ~ Normal(b * (d.{column} != levels(d.{column})[1]), sd = 1)"
    assert predicted(text) == pytest.approx([ridge(IN_B)[0]] * 2)


@pytest.mark.parametrize("keyword", ["prior", "node"])
@pytest.mark.parametrize("column", ["g", "k"])
def test_a_seen_group_keeps_its_effect_and_a_new_one_has_the_prior(keyword, column):
    text = f"""let groups = levels(d.{column}); {keyword} a[c in groups] ~ Normal(0, sd = 1)
        likelihood d.y ~ Normal(a[d.{column}], sd = 1)"""
    assert predicted(text) == pytest.approx([Y[2:].sum() / 4, 0])


def test_an_unseen_label_is_one_group_throughout_a_query_and_is_noted():
    model = bayesrun.loads(
        "data d; prior a[c in levels(d.g)] ~ Normal(0, sd = 3); likelihood d.y ~ Normal(a[d.g], sd = 1)", {"d": ROWS}
    )
    contrast = 'Var(predictive(d.y, d = {g: ["z", "B"]})[2] - predictive(d.y, d = {g: ["%s"]})[1])'
    same, other = model.query(contrast % "B"), model.query(contrast % "C")
    assert (same.value, other.value) == pytest.approx((2, 20))
    assert "`B`" in same.notes[0]


def test_a_group_with_a_table_keeps_its_state():
    text = """node High[c in levels(d.g)]: bool; table High[c in levels(d.g)] { 0.25 }
        likelihood d.y ~ Normal(4 * High[d.g], sd = 3)"""
    odds = np.exp(((Y[2:] ** 2).sum() - ((Y[2:] - 4) ** 2).sum()) / 18) / 3
    assert predicted(text) == pytest.approx([4 * odds / (1 + odds), 1])


def test_a_node_for_each_row_is_drawn_afresh():
    text = "node e[i in 1..length(d.x)] ~ Normal(d.x[i], sd = 1); likelihood d.y ~ Normal(e, sd = 1)"
    assert predicted(text) == pytest.approx(NEW["x"])


@pytest.mark.parametrize("keyword", ["prior", "node"])
def test_the_response_need_not_be_among_the_new_rows(keyword):
    text = f"""{keyword} b ~ Normal(0, sd = sd(d.y))
        likelihood d.y[i in 1..length(d.y)] ~ Normal(b * d.x[i], sd = 1)"""
    assert predicted(text) == pytest.approx(ridge(X, precision=1 / Y.var(ddof=1)) * NEW["x"])


def test_group_means_keep_their_fitted_values():
    text = """let centre[c in levels(d.g)] = mean(d.x[d.g == c]); prior b ~ Normal(0, sd = 1)
        likelihood d.y ~ Normal(b * (d.x - centre[d.g]), sd = 1)"""
    slope = ridge(X - np.where(IN_B, X[2:].mean(), 1.5))[0]
    assert predicted(text, {"g": ["b", "a"], "x": [10, 7]}) == pytest.approx(slope * np.array([10 - X[2:].mean(), 5.5]))
    with pytest.raises(bayesrun.BayesError, match="missing"):
        predicted(text)


def test_a_group_mean_found_through_a_row_is_ambiguous():
    text = """prior b ~ Normal(0, sd = 1)
        likelihood d.y[i in 1..length(d.y)] ~ Normal(b * mean(d.x[d.g == d.g[i]]), sd = 1)"""
    with pytest.raises(bayesrun.BayesError, match="fitted rows or the new ones"):
        predicted(text)


def test_centring_a_random_array_keeps_the_fitted_centre():
    text = "prior b ~ Normal(0, sd = 1); let line = b * d.x; likelihood d.y ~ Normal(line - mean(line), sd = 1)"
    assert predicted(text) == pytest.approx(ridge(X - X.mean()) * (NEW["x"] - X.mean()))
    text = "prior a[c in levels(d.g)] ~ Normal(0, sd = 1); likelihood d.y ~ Normal(a[d.g] - mean(a), sd = 1)"
    effects = ridge(0.5 - IN_B, IN_B - 0.5)
    assert predicted(text) == pytest.approx([effects[1], 0] - effects.mean())


@pytest.mark.parametrize(
    "matrix", ["standardize(transpose([d.x, d.k]), axis = 1) @ [1, 0]", "standardize([d.x, d.k], axis = 2)[1]"]
)
def test_a_matrix_made_of_columns_keeps_their_fitted_centres(matrix):
    text = f"prior b ~ Normal(0, sd = 1); likelihood d.y ~ Normal(b * ({matrix}), sd = 1)"
    scaled = [(x - X.mean()) / X.std(ddof=1) for x in (X, NEW["x"])]
    assert predicted(text) == pytest.approx(ridge(scaled[0]) * scaled[1])


def test_an_average_across_a_row_is_that_of_the_new_row():
    text = "prior b ~ Normal(0, sd = 1); likelihood d.y ~ Normal(b * mean([d.x, d.k], axis = 1), sd = 1)"
    assert predicted(text) == pytest.approx(ridge((X + ROWS["k"]) / 2) * [7.5, 4])


def test_fewer_rows_do_not_inherit_the_effects_of_the_first_ones():
    with pytest.raises(bayesrun.BayesError, match="fitted for each row"):
        predicted("prior u[i in 1..length(d.x)] ~ Normal(0, sd = 1); likelihood d.y ~ Normal(u, sd = 1)")


def test_a_condition_may_vary_with_a_binder():
    model = bayesrun.loads("data d", {"d": ROWS})
    assert model.query("[length(d.x[d.g == c]) for c in levels(d.g)]").value == [2, 3]
    assert model.query("[d.x[d.k == k][2] for k in [5, 2]]").value == [6, 2]
    assert model.query("[max(-d.x[d.x > t]) for t in 0..3]").value == [-1, -2, -3, -4]
    with pytest.raises(bayesrun.BayesError):
        model.query("[d.x[d.k == k][3] for k in [5, 2]]")
