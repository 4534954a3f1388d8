"""A timeline that is made by repetition is the one that sorting every row gives."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from bayesrun.backends.chains.links import Links, Numbering
from bayesrun.backends.chains.repeats import Repeats
from bayesrun.backends.chains.timeline import Timeline
from bayesrun.model.variables import RandomVariable

FIELDS = ("terms", "order", "patterns", "parts", "seen", "places", "counts")


def term(reads, defines):
    rows = len((reads or defines)[0])
    return Links(*(np.array(own, np.int32).reshape(len(own), rows).T for own in (reads, defines)))


def model(steps, width, lag, readings, forecast, shared, flaw):
    """A chain of vectors, a second node at each step, and some readings of that. Without a lag, steps are apart."""
    variables = [
        RandomVariable(name, (range(size),)) for name, size in zip("xus", (steps * width, steps, 1), strict=True)
    ]
    x, u, slope = (
        np.arange(steps * width).reshape(steps, width).T,
        steps * width + np.arange(steps),
        steps * (width + 1),
    )
    read = np.repeat(u[: steps - forecast], readings)
    if flaw == "gap":
        read = np.delete(read, steps // 3)
    links = [
        term([], [[slope]]),
        *([term([], list(x[:, :lag]))] if lag else []),
        term([*(x[0, back : steps - lag + back] for back in range(lag))], list(x[:, lag:])),
        term([x[-1], *[np.full(steps, slope)] * shared], [u]),
        term([read], []),
        *([term([[u[{"early": 5, "late": steps - 2}[flaw]]]], [])] if flaw in ("early", "late") else []),
    ]
    return links, [None] * len(links), Numbering(variables), None


@settings(max_examples=40, phases=[Phase.generate], deadline=None, derandomize=True)
@given(
    st.tuples(
        *(st.integers(*ends) for ends in ((5100, 5400), (1, 3), (0, 3), (1, 3), (0, 20), (0, 1))),
        st.sampled_from([None, None, "early", "late", "gap"]),
    ),
    st.sampled_from([1, 4, 7]),
    st.booleans(),
)
def test_repetition_changes_nothing(shape, batch, apart):
    arguments = (*model(*shape), batch, 100, apart and not shape[5])
    found = Timeline(*arguments)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Repeats, "of", lambda *_: None)
        expected = Timeline(*arguments)
    for field in FIELDS:
        assert np.array_equal(getattr(found, field), getattr(expected, field)), field
    assert [*map(found.pattern, range(len(found.starts)))] == [*map(expected.pattern, range(len(expected.starts)))]


@pytest.mark.parametrize("batch", [1, 7])
def test_only_a_short_chain_is_sorted(batch, monkeypatch):
    lengths, divide = [], Timeline._divide
    monkeypatch.setattr(Timeline, "_divide", lambda *own: lengths.append(len(own[2]) / 3) or divide(*own))
    assert len(Timeline(*model(50_000, 2, 2, 1, 3, 1, None), batch, 100).order) == 150_000 - 2
    assert max(lengths) < 1300
