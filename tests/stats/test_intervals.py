"""Closed-form intervals against statsmodels, a fitted model and their own properties."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from pytest_modeleval.stats.intervals import Z, clustered_wilson, newcombe, tango, wilson

counts = st.integers(0, 500)
rates = st.tuples(counts, counts).filter(any).map(lambda pair: (pair[0], sum(pair)))


@given(rates)
def test_wilson_is_statsmodels(rate):
    assert wilson(*rate) == pytest.approx(proportion_confint(*rate, method="wilson"), abs=1e-12)


@given(rates, rates)
def test_newcombe_is_statsmodels(a, b):
    found = newcombe(a[0] / a[1], wilson(*a), b[0] / b[1], wilson(*b))
    assert found == pytest.approx(confint_proportions_2indep(*b, *a, method="newcomb"), abs=1e-9)


def test_no_items_is_no_rate_and_no_hits_is_not_certainty():
    with pytest.raises(ValueError, match="not a rate"):
        wilson(0, 0)
    assert wilson(0, 25) == pytest.approx((0, 0.1332), abs=1e-4)


@given(rates)
def test_repeating_each_item_adds_no_certainty(rate):
    hits = (np.arange(rate[1]) < rate[0]).astype(float)
    assert clustered_wilson(hits, np.ones(rate[1])) == pytest.approx(wilson(*rate))
    low, high = clustered_wilson(4 * hits, np.full(rate[1], 4.0))
    assert high - low == pytest.approx(np.ptp(wilson(*rate)))


@given(counts, counts, st.integers(1, 500))
def test_tango_holds_the_estimate_and_mirrors(down, up, same):
    n = down + up + same
    low, high = tango(down, up, n)
    assert -1 <= low < (up - down) / n < high <= 1
    assert tango(up, down, n) == pytest.approx((-high, -low))


@pytest.mark.parametrize(("down", "up", "n"), [(9, 2, 40), (209, 152, 1319), (1, 7, 12)])
def test_tango_is_the_score_interval_of_a_numerically_fitted_model(down, up, n):
    for d, sign in zip(tango(down, up, n), (1, -1), strict=True):
        q = optimize.minimize_scalar(
            lambda q, d=d: -(down * np.log(q) + up * np.log(q + d) + (n - down - up) * np.log(1 - 2 * q - d)),
            bounds=(max(0, -d), (1 - d) / 2),
            options={"xatol": 1e-10},
        ).x
        assert (up - down - n * d) / np.sqrt(n * (2 * q + d * (1 - d))) == pytest.approx(sign * Z, rel=1e-5)
