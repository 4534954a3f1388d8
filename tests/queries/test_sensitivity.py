"""Derivatives against finite differences and formulas; explanations and information against brute force."""

import math
import pickle

import numpy as np
import pytest
from commands import ROOT, command
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesrun

SIZES = (2, 3, 2, 3, 2, 2)


def random_tables(rng):
    tables = []
    for child, size in enumerate(SIZES):
        parents = rng.permutation(child)[: rng.integers(3)].tolist()
        weights = rng.choice([0, 1, 2, 5.0], (*(SIZES[parent] for parent in parents), size))
        weights[..., 0] += weights.sum(axis=-1) == 0
        tables.append(([*parents, child], weights / weights.sum(axis=-1, keepdims=True)))
    return tables


def source(tables):
    lines = []
    for (*parents, child), table in tables:
        rows = (
            f"{', '.join(map(str, key))}{': ' * bool(key)}{str(table[key].tolist())[1:-1]}"
            for key in np.ndindex(table.shape[:-1])
        )
        given = " | " * bool(parents) + ", ".join(f"X{parent}" for parent in parents)
        lines += f"node X{child}: 0..{SIZES[child] - 1}", f"table X{child}{given} {{ {'; '.join(rows)} }}"
    return "\n".join(lines)


def joint(tables):
    return np.einsum(*(part for scope, table in tables for part in (table, scope)), range(len(SIZES)))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_derivatives_agree_with_finite_differences(seed):
    rng = np.random.default_rng(seed)
    tables, x, (a, b, c, d) = random_tables(rng), np.indices(SIZES), rng.integers(6, size=4)
    weights = (x[c] == 0) * np.where(x[d] == 0, 0.3, 0.9)
    assume((joint(tables) * weights).any())
    event = (x[a] == 0) | (x[b] == 1)
    soft = [0.3] + [0.9] * (SIZES[d] - 1)
    found = (
        bayesrun.loads(source(tables))
        .query(f"sensitivity(P(X{a} = 0 or X{b} = 1 | X{c} = 0, soft(X{d}, {soft})))")
        .value
    )
    assert len(found) == sum(table.size for _, table in tables)
    assert np.diff([abs(entry["derivative"]) for entry in found]).max() < 1e-6
    for entry in found:
        child, state = int(entry["node"][1]), int(entry["state"])
        scope, table = tables[child]
        key = tuple(int(entry["given"][f"X{parent}"]) for parent in scope[:-1])
        own = np.arange(SIZES[child]) == state
        rest = table[key] * ~own if (table[key] * ~own).any() else 1.0 * ~own
        answers = []
        for step in (1e-7, -1e-7):
            moved = table.copy()
            moved[key] += step * (own - rest / rest.sum())
            whole = joint([*tables[:child], (scope, moved), *tables[child + 1 :]]) * weights
            answers.append(whole[event].sum() / whole.sum())
        assert entry["value"] == pytest.approx(table[(*key, state)])
        assert entry["derivative"] == pytest.approx((answers[0] - answers[1]) / 2e-7, rel=1e-5, abs=1e-7)


def test_a_thousand_findings_do_not_underflow():
    text = """node C: bool; table C { 0.3 }; node F[i in 1..1000]: bool
    table F[i in 1..1000] | C { true: 0.1; false: 0.1 }
    observe F = [true for i in 1..1000]"""
    found = bayesrun.loads(text).query("sensitivity(P(C = true))").value
    slopes = {
        (entry["node"], entry["given"].get("C")): entry["derivative"] for entry in found if entry["state"] == "true"
    }
    assert (slopes["C", None], slopes["F[7]", "true"]) == pytest.approx((1, 0.3 * 0.7 / 0.1))


NORMAL = "data y = [1, 4]; prior mu ~ Normal(1 + 1, var = 3); likelihood y ~ Normal(mu, sd = 1)"


@pytest.mark.parametrize("method", ["conjugate", "nuts"])
def test_derivatives_by_the_priors_constants(method):
    """The posterior mean is (m + 5 v) / (1 + 2 v)."""
    answer = bayesrun.loads(NORMAL).query("sensitivity(E(mu))", method=method)
    assert [(own["line"], own["argument"], own["value"]) for own in answer.value] == [(1, "mean", 2), (1, "var", 3)]
    for own, error, truth in zip(answer.value, answer.mcse or [{"derivative": 1e-9}] * 2, (1 / 7, 1 / 49), strict=True):
        assert abs(own["derivative"] - truth) < 4 * error["derivative"]


def test_constants_inside_arguments_and_vectors():
    model = bayesrun.loads("prior p ~ Dirichlet([1, 3]); prior x[i in 1..2] ~ Normal(i * 5 * p[1], sd = 1)")
    slopes = {own["argument"]: own["derivative"] for own in model.query("sensitivity(E(x[2]))").value}
    assert slopes == pytest.approx({"alpha[1]": 30 / 16, "alpha[2]": -10 / 16, "mean": 0.5, "sd": 0}, abs=1e-6)


def test_mutual_information_is_ranked():
    tables = [
        (scope, (table + 0.1) / (1 + 0.1 * table.shape[-1])) for scope, table in random_tables(np.random.default_rng(5))
    ]
    found = bayesrun.loads(source(tables)).query("mutual_information(X0, [X1, X2, X3, X4, X5])").value
    assert list(found.values()) == sorted(found.values(), reverse=True) and max(found.values()) > 0.01
    for name, bits in found.items():
        pair = np.einsum(joint(tables), range(6), [0, int(name[1])])
        entropies = [stats.entropy(own) / math.log(2) for own in (pair.sum(0), pair.sum(1), pair.ravel())]
        assert bits == pytest.approx(entropies[0] + entropies[1] - entropies[2], abs=1e-12)


def test_explain_withdraws_what_the_model_observes_too():
    model = bayesrun.load(ROOT / "examples" / "diagnosis.bayes")
    plain = bayesrun.load(ROOT / "examples" / "sprinkler.bayes")
    texts = {"WetGrass = yes", "Sprinkler != no", "soft(Cloudy, [0.2, 0.7])"}
    found = model.query("explain(P(Rain = yes | Sprinkler != no)) given soft(Cloudy, [0.2, 0.7])").value
    assert {own["finding"] for own in found} == texts
    whole = plain.query(f"P(Rain = yes | {', '.join(texts)})").value
    for own in found:
        without = plain.query(f"P(Rain = yes | {', '.join(texts - {own['finding']})})").value
        assert (own["without"], own["change"]) == pytest.approx((without, whole - without))


def test_explain_tells_paths_blocks_and_explaining_away():
    def told(query):
        return " ".join(command(ROOT / "examples" / "sprinkler.bayes", "-q", f"explain({query})")[1].split())

    assert "Sprinkler -> WetGrass <- Rain: it explains away WetGrass" in told(
        "P(Rain = yes | WetGrass = yes, Sprinkler = yes)"
    )
    assert "Sprinkler = yes makes no difference: every path" in told("P(Rain = yes | Cloudy = yes, Sprinkler = yes)")


def test_the_array_of_a_sensitivity_has_the_numbers_of_its_records():
    answer = bayesrun.loads(source(random_tables(np.random.default_rng(0)))).query("sensitivity(E(X3))")
    assert answer.to_numpy().tolist() == [[entry["value"], entry["derivative"]] for entry in answer.value]
    assert pickle.loads(pickle.dumps(answer)).value == answer.value


@pytest.mark.parametrize(("centre", "unit"), [(0, 1), (1e6, 1), (0, 1e-9), (0, 1e12)])
def test_a_derivative_does_not_depend_on_the_origin_or_the_unit(centre, unit):
    model = bayesrun.loads(
        f"data y = {centre} + {unit} * [1, 3, 2, 6]; prior m ~ Normal({centre}, sd = {unit})\n"
        f"likelihood y ~ Normal(m, sd = {unit}); query sensitivity(P(m > {centre} + 2.4 * {unit}))"
    )
    slopes = {record["argument"]: record["derivative"] for record in model.run()[0].value}
    assert slopes["mean"] * unit == pytest.approx((5 / (2 * np.pi)) ** 0.5 / 5, rel=1e-6)
