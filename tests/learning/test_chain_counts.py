import numpy as np
import pytest

from bayesrun.backends.chains.counts import ChainCounts
from bayesrun.backends.factor_graph.gaps import Gaps, Uses
from bayesrun.errors import Declined
from bayesrun.limits import Budget


def hidden_chain(rng, steps, states, lag=1):
    """States driven by an observed input, with symbols. The tables need not sum to 1."""
    z, u, y = np.arange(3 * steps).reshape(3, steps)
    sizes = np.repeat([states, 2, 3], steps)
    cells = np.r_[np.full(steps, -1), rng.integers(2, size=steps), rng.integers(3, size=steps)].astype(np.int32)
    scopes = [z[:1, None], u[:, None], np.c_[z[:-lag], u[lag:], z[lag:]], np.c_[z, y]]
    starts = np.cumsum([0, *(sizes[own[0]].prod() for own in scopes)])
    uses = [Uses(own, np.full(len(own), start)) for own, start in zip(scopes, starts, strict=False)]
    return (sizes, uses, cells[:, None], np.array([2.0]), np.c_[u, z, y].ravel()), rng.random(starts[-1])


@pytest.mark.parametrize(("steps", "states"), [(504, 2), (1501, 2), (3003, 3), (505, 6)])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("seen", [[], [0, 1, 2]])
def test_counts_along_a_chain_are_those_of_elimination(steps, states, zeros, seen):
    layout, tables = hidden_chain(np.random.default_rng(steps), steps, states)
    layout[2][seen] = 1
    if zeros:
        tables[[0, states + 2, -1 - 3 * (states - 1)]] = 0
    (log, counts), expected = ChainCounts(*layout).counts(tables), Gaps(*layout, Budget()).counts(tables)
    assert np.isfinite(log) and log == pytest.approx(expected[0], rel=1e-10)
    assert counts == pytest.approx(expected[1], rel=1e-8, abs=1e-9)


def test_sequences_of_different_lengths_are_one_chain():
    rng, (z, y) = np.random.default_rng(0), np.arange(2 * 40 * 30).reshape(2, 40, 30)
    exists = np.arange(30) < rng.integers(1, 31, (40, 1))
    cells = np.r_[np.full(z.size, -1), np.where(exists, rng.integers(3, size=z.shape), -1).ravel()].astype(np.int32)
    scopes = [z[:, :1], np.stack([z[:, :-1], z[:, 1:]], -1)[exists[:, 1:]], np.stack([z, y], -1)[exists]]
    uses = [Uses(own, np.full(len(own), start)) for own, start in zip(scopes, [0, 2, 6], strict=True)]
    layout = np.repeat([2, 3], z.size), uses, cells[:, None], np.ones(1), np.stack([z, y], -1).ravel()
    tables = rng.random(12)
    (log, counts), expected = ChainCounts(*layout).counts(tables), Gaps(*layout, Budget()).counts(tables)
    assert log == pytest.approx(expected[0]) and counts == pytest.approx(expected[1])


def test_a_path_that_is_all_but_ruled_out_until_the_end_is_counted():
    z = np.arange(600)
    uses = [Uses(np.c_[z[:-1], z[1:]], np.zeros(599, int)), Uses(z[-1:, None], np.array([4]))]
    chain = ChainCounts(np.full(600, 2), uses, np.full((600, 1), -1, np.int32), np.ones(1), z)
    log, counts = chain.counts(np.array([1, 0, 0, 1e-5, 0, 1]))
    assert log == pytest.approx(599 * np.log(1e-5)) and counts == pytest.approx([0, 0, 0, 599, 0, 1])


@pytest.mark.parametrize(("lag", "seen"), [(2, []), (1, [300])])
def test_a_chain_that_reaches_further_back_or_is_broken_is_declined(lag, seen):
    layout, _ = hidden_chain(np.random.default_rng(0), 600, 2, lag)
    layout[2][seen] = 1
    with pytest.raises(Declined):
        ChainCounts(*layout)
