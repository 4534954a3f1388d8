"""A short run of `check_random_models.py`."""

import pytest
from random_models.cases import Near
from random_models.checking import KINDS, Checker, case_of, kind_of

# A stiff Gaussian block, truncated likelihoods with parameters far beyond the bounds, and a bounded prediction.
ONCE_WRONG = 6491, 7694, 9846, 10294


@pytest.mark.parametrize("seed", [*range(len(KINDS)), *ONCE_WRONG], ids=lambda seed: f"{kind_of(seed).__name__}-{seed}")
def test_every_method_and_wording_agrees_with_the_oracle(seed):
    assert Checker(chains_every=25).check(seed) == []


def test_a_wrong_answer_is_noticed(monkeypatch):
    case = case_of(1)
    case.queries[:] = [case.queries[0]._replace(text="P($N0 = s0 or $N0 != s0)", truth=Near(1 - 1e-5))]
    monkeypatch.setattr("random_models.checking.case_of", lambda _: case)
    assert "wrong exact answer" in {fault.kind for fault in Checker().check(1)}
