"""Each size against the interval or the test that it is for."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pytest_modeleval.stats import sizing
from pytest_modeleval.stats.intervals import Z, wilson
from pytest_modeleval.stats.paired import mcnemar


@given(st.floats(0.001, 0.9), st.integers(0, 50))
def test_fewest_items_is_the_first_size_that_passes(bound, hits):
    n = sizing.fewest_items_below(bound, hits)
    assert wilson(hits, n).high < bound
    assert n == 1 or wilson(hits, n - 1).high >= bound


@given(st.floats(0, 1), st.floats(0.002, 0.3))
def test_items_for_half_width_is_the_first_size_that_is_narrow_enough(rate, half):
    n = sizing.items_for_half_width(rate, half)
    assert np.ptp(wilson(rate * n, n)) / 2 <= half < np.ptp(wilson(rate * (n - 1), n - 1)) / 2


@given(st.floats(0.005, 0.9), st.floats(0, 1), st.integers(1, 30))
def test_items_for_drop_inverts_the_detectable_drop(drop, churn, tests):
    n = sizing.items_for_drop(drop, churn, tests)
    assert sizing.detectable_drop(churn * n, n, tests) <= drop
    assert sizing.detectable_drop(churn * (n - 1), n - 1, tests) > drop


@pytest.mark.parametrize(("bound", "rate"), [(0.1, 0.05), (0.5, 0.48), (0.2, 0.0)])
def test_first_likely_size_is_the_first_of_a_plain_scan(bound, rate):
    n = np.arange(1, 6000)
    most = np.ceil(n * bound - Z * np.sqrt(n * bound * (1 - bound))) - 1
    assert sizing.first_likely_below(bound, rate) == n[stats.binom.cdf(most, n, rate) >= 0.8][0]


def test_resampled_size_has_the_promised_power():
    gains = np.repeat([-1.0, 1, 0], [10, 5, 85])
    for found in (sizing.resampled_units_for_drop(gains), sizing.resampled_units_for_drop(abs(gains), 0.05)):
        drawn = np.random.default_rng(5).multinomial(found, [0.1, 0.05, 0.85], 3000)
        assert np.mean([mcnemar(lost, won).lower <= 0.025 for lost, won, _ in drawn]) == pytest.approx(
            0.8, abs=0.03
        )
    assert sizing.resampled_units_for_drop(-gains) is None
    assert sizing.resampled_units_for_drop(gains, 0.2) is None
