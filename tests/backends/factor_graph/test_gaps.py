import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesrun.backends.factor_graph.gaps import Gaps, Uses
from bayesrun.limits import Budget
from bayesrun.native.tiering import tiering


def problem(seed, variables=6, rows=4):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 4, variables)
    scopes = [np.r_[rng.choice(at, min(at, 2), replace=False), at] for at in range(variables)]
    starts = np.cumsum([0, *(sizes[scope].prod() for scope in scopes)])
    cells = np.where(rng.random((variables, rows)) < 0.6, -1, rng.integers(0, sizes[:, None], (variables, rows)))
    uses = [Uses(scope[None], np.array([start])) for scope, start in zip(scopes, starts, strict=False)]
    return sizes, uses, cells, rng.random(rows) + 0.5, rng.random(starts[-1]) + 0.01


def completions(sizes, uses, cells, tables):
    """Each way to fill in a row, with the entries that it uses and their product."""
    for states in itertools.product(*(range(n) if cell < 0 else [cell] for n, cell in zip(sizes, cells, strict=True))):
        at = [u.starts[0] + np.ravel_multi_index(np.take(states, u.scopes[0]), sizes[u.scopes[0]]) for u in uses]
        yield states, at, tables[at].prod()


@pytest.mark.parametrize("compiled", [False, True])
@settings(max_examples=15, derandomize=True, deadline=None)
@given(seed=st.integers(0, 10**6))
def test_counts_are_those_of_listing_every_completion(compiled, seed):
    sizes, uses, cells, weights, tables = problem(seed)
    gaps = Gaps(sizes, uses, cells, weights, np.arange(len(sizes)), Budget())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiering, "prefers_machine_code", lambda *_: compiled)
        logs, counts = gaps.counts(tables)
    expected = np.zeros(len(tables))
    for row, weight, log in zip(cells.T, weights, logs, strict=True):
        ways = list(completions(sizes, uses, row, tables))
        total = sum(chance for *_, chance in ways)
        assert log == pytest.approx(np.log(total))
        for _, at, chance in ways:
            expected[at] += weight * chance / total
    assert counts == pytest.approx(expected)


def test_draws_follow_the_posterior_of_the_gaps():
    sizes, uses, cells, weights, tables = problem(3, variables=4, rows=1)
    gaps = Gaps(sizes, uses, cells, weights, np.arange(4), Budget())
    drawn, counts = gaps.draw(tables, np.array([20_000]), np.random.default_rng(0))
    assert counts == pytest.approx(gaps.counts(tables)[1], abs=0.02)
    ways = list(completions(sizes, uses, cells[:, 0], tables))
    assert len(ways) > 4
    for states, _, chance in ways:
        assert (states == drawn.T).all(axis=1).mean() == pytest.approx(chance / sum(way[2] for way in ways), abs=0.012)


def test_a_clique_wider_than_the_first_scratch_space_is_summed():
    table = np.random.default_rng(0).random(3**8)
    uses = [Uses(np.arange(8)[None], np.array([0]))]
    logs, counts = Gaps(np.full(8, 3), uses, np.full((8, 1), -1), np.ones(1), np.arange(8), Budget()).counts(table)
    assert (logs[0], counts) == (pytest.approx(np.log(table.sum())), pytest.approx(table / table.sum()))


def test_thousands_of_small_factors_do_not_underflow():
    uses = [Uses(np.zeros((3000, 1), int), np.zeros(3000, int))]
    gaps = Gaps(np.array([2]), uses, np.array([[-1, 0]]), np.ones(2), np.arange(1), Budget())
    assert gaps.counts(np.full(2, 1e-3))[0] == pytest.approx(3000 * np.log(1e-3) + np.log([2, 1]))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("through_a_copy", [False, True])
def test_a_state_that_some_evidence_makes_too_faint_for_floats_is_restored_by_the_rest(compiled, through_a_copy):
    against, favouring = np.zeros((400, 1), int), np.full((401, 1), int(through_a_copy))
    uses = [
        Uses(against, np.zeros(400, int)),
        Uses(favouring, np.full(401, 2)),
        Uses(np.array([[0, 1]]), np.array([4])),
    ]
    gaps = Gaps(np.array([2, 2]), uses, np.full((2, 1), -1), np.ones(1), np.arange(2), Budget())
    tables = np.array([0.9, 0.09, 0.09, 0.9, 1, 0, 0, 1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiering, "prefers_machine_code", lambda *_: compiled)
        logs, counts = gaps.counts(tables)
        drawn, _ = gaps.draw(tables, np.array([2000]), np.random.default_rng(0))
    assert logs == pytest.approx([400 * np.log(0.081) + np.log(0.99)])
    assert counts[4:] == pytest.approx([1 / 11, 0, 0, 10 / 11])
    assert drawn.mean() == pytest.approx(10 / 11, abs=0.03)


def test_logs_give_the_same_counts():
    sizes, uses, cells, weights, tables = problem(5)
    gaps = Gaps(sizes, uses, cells, weights, np.arange(len(sizes)), Budget())
    for found, expected in zip(gaps.counts(np.log(tables), in_logs=True), gaps.counts(tables), strict=True):
        assert found == pytest.approx(expected)
