import numpy as np
import pytest
from scipy import stats

from bayesrun.posteriors.panels import CERTIFIED, ERROR, SIZE, VALUE, adapt_smooth


def test_the_trapezoid_rule_leaves_kinks_jumps_and_far_bumps_to_panels():
    bell, points = stats.norm.pdf, np.zeros(5, int)
    integrands = [
        lambda z: bell(z) * z**2,
        lambda z: bell(z) * np.abs(z - 0.3),
        lambda z: bell(z) * (z > 0.3),
        lambda z: bell(z, 12),
        lambda z: bell(z, 0.1, 0.05),
    ]

    def f(owners, scores):
        np.add.at(points, owners, 1)
        sums = np.zeros((len(owners), 4))
        sums[:, VALUE] = sums[:, SIZE] = np.choose(owners, [each(scores) for each in integrands])
        return sums

    totals = adapt_smooth(f, len(integrands), lambda sizes: sizes)
    kinked = 2 * bell(0.3) + 0.3 * (2 * stats.norm.cdf(0.3) - 1)
    assert totals[:, VALUE] == pytest.approx([1, kinked, stats.norm.sf(0.3), 1, 1], rel=1e-7)
    assert (totals[:, ERROR] < CERTIFIED).all()
    assert points[0] < 80
