import numpy as np
import pytest

import bayesrun
from bayesrun.backends.integration import quadrature
from bayesrun.backends.sampling.space import space

SCHOOLS = """data y = [28, 8, -3, 7, -1, 1, 18, 12]; data se = [15, 10, 16, 11, 9, 11, 10, 18]
    prior mu ~ Normal(0, sd = 5)
    prior tau ~ HalfCauchy(scale = 5)
    prior theta[j in 1..8] ~ Normal(mu, sd = tau)
    likelihood y ~ Normal(theta, sd = se)"""


def test_an_array_that_needs_chains_spares_the_quadrature_but_only_in_its_own_query(monkeypatch):
    model = bayesrun.loads(SCHOOLS)
    with monkeypatch.context() as patch:
        patch.setattr(quadrature, "propose", lambda _: pytest.fail("quadrature was tried"))
        sampled = model.query("posterior(mu, theta)")
    exact = model.query("E(mu)")
    assert (sampled.method, exact.method) == ("nuts", "quadrature")
    assert sampled.value["mu"]["mean"] == pytest.approx(exact.value, abs=4 * sampled.mcse["mu"]["mean"])


def test_seeds_share_the_compiled_density_and_nothing_else(monkeypatch):
    model, expected = bayesrun.loads(SCHOOLS), bayesrun.loads(SCHOOLS).draws(seed=2).posterior["theta"]
    first = model.draws(seed=1).posterior["theta"]
    monkeypatch.setattr(space, "compile_density", lambda *_: pytest.fail("it was compiled again"))
    second = model.draws(seed=2).posterior["theta"]
    assert np.array_equal(second, expected) and not np.array_equal(second, first)
