"""The bootstrap against scipy's."""

import numpy as np
import pytest
from scipy import stats

from pytest_modeleval.stats.resampling import bootstrap_ratio


@pytest.mark.parametrize(("units", "digits"), [(40, 5), (600, 0), (600, 5)])
def test_bootstrap_is_near_scipys_on_skewed_values(units, digits):
    rng = np.random.default_rng(1)
    sums, sizes = rng.lognormal(size=units).round(digits), rng.integers(1, 2 + digits, units).astype(float)
    expected = stats.bootstrap(
        (sums, sizes),
        lambda a, b, axis: a.sum(axis) / b.sum(axis),
        paired=True,
        method="percentile",
        random_state=rng,
    ).confidence_interval
    assert bootstrap_ratio(sums, sizes) == pytest.approx(expected, abs=0.04 * np.ptp(expected))
    assert bootstrap_ratio(sums, sizes) == bootstrap_ratio(sums, sizes)
