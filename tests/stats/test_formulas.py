"""The formulas against scipy, statsmodels, enumeration and their own properties."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from pytest_modeleval.gates.correction import Correction, Possible
from pytest_modeleval.stats import paired, sizing
from pytest_modeleval.stats.calibration import reliability
from pytest_modeleval.stats.intervals import Z, clustered_wilson, newcombe, tango, wilson
from pytest_modeleval.stats.paired import attainable, mcnemar, sign_flip, t_test_past
from pytest_modeleval.stats.pass_at_k import all_of, any_of
from pytest_modeleval.stats.resampling import bootstrap_ratio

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


@given(rates)
def test_mcnemar_is_the_binomial_test(rate):
    down, n = rate
    assert mcnemar(down, n - down).lower == pytest.approx(
        stats.binomtest(down, n, alternative="greater").pvalue
    )
    assert mcnemar(down, n - down).upper == pytest.approx(stats.binomtest(down, n, alternative="less").pvalue)


def test_the_exact_tests_hold_on_thousands_of_changed_items():
    assert mcnemar(31000, 29000).lower == pytest.approx(stats.binom.sf(30999, 60000, 0.5), rel=1e-9, abs=0)
    moves = np.repeat([-1.0, 1, -2, 2], [3100, 2900, 1000, 990])
    twos = np.arange(1991)
    expected = stats.binom.pmf(twos, 1990, 0.5) @ stats.binom.cdf(2900 + 2 * (990 - twos), 6000, 0.5)
    assert sign_flip(moves).lower == pytest.approx(expected, rel=1e-8)
    assert sign_flip(-np.abs(moves)) == pytest.approx((0, 1))


@given(st.lists(st.integers(-6, 6), max_size=9))
def test_sign_flip_is_the_count_over_every_choice_of_signs(moves):
    totals = np.array([np.dot(signs, moves) for signs in product((-1, 1), repeat=len(moves))])
    expected = (np.mean(totals <= sum(moves)), np.mean(totals >= sum(moves)))
    assert sign_flip(np.array(moves, float)) == pytest.approx(expected)
    assert sign_flip(np.array(moves) / 10) == pytest.approx(expected)


@given(st.lists(st.floats(-100, 100).map(lambda move: round(move, 6)), max_size=9))
def test_sign_flip_of_any_numbers_is_the_count_to_within_their_rounding(moves):
    totals = np.array([np.dot(signs, moves) for signs in product((-1, 1), repeat=len(moves))])
    slack = len(moves) * max(map(abs, moves), default=0) / 100 + 1e-9
    lower = sign_flip(np.array(moves)).lower
    assert (
        np.mean(totals <= sum(moves) - slack) - 1e-9 <= lower <= np.mean(totals <= sum(moves) + slack) + 1e-9
    )


def test_many_tiny_gains_do_not_outvote_real_losses():
    moves = np.array([-1.0] * 12 + [1e-6] * 500)
    assert sign_flip(moves).lower == pytest.approx(0.5**12)


@pytest.mark.parametrize("largest", [3, 200])
@pytest.mark.parametrize("shift", [0, 0.05, 0.3, -0.1])
def test_the_saddlepoint_is_near_the_convolution_far_into_the_tail(largest, shift, monkeypatch):
    moves = (np.random.default_rng(3).uniform(-1 - shift, 1 - shift, 1000) * largest).round()
    moves[:3] = -10 * largest
    monkeypatch.setattr(paired, "MOST_WORK", np.inf)
    exact = sign_flip(moves)
    monkeypatch.setattr(paired, "MOST_WORK", 0)
    assert sign_flip(moves) != exact
    assert sign_flip(moves) == pytest.approx(exact, rel=0.03, abs=0)


def test_the_test_against_a_tolerance_is_students():
    drops = np.random.default_rng(0).normal(0.3, 1, 40)
    expected = stats.ttest_1samp(drops, 0.05, alternative="greater").pvalue
    assert t_test_past(drops.mean(), 0.05, stats.sem(drops), 40) == pytest.approx(expected)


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


@given(st.lists(st.lists(st.integers(-3, 3), max_size=6), min_size=1, max_size=4))
def test_the_correction_adds_what_each_test_can_attain(groups):
    tests = [np.array(moves, float) for moves in groups]
    possible = [
        {sign_flip(moves * np.array(signs)).lower for signs in product((-1, 1), repeat=len(moves))}
        for moves in tests
    ]
    p_values = [sign_flip(moves).lower for moves in tests]
    expected = [
        min(1, 2 * p + sum(max((q for q in each if q <= p * (1 + 1e-9)), default=0) for each in possible))
        for p in p_values
    ]
    listed = [Possible(0, attainable(moves)) for moves in tests]
    # Two more tests can give any p, and one can give none that is so small.
    correction = Correction([*listed, Possible(0), Possible(0), Possible(1.1)])
    assert list(map(correction.adjusted, p_values)) == pytest.approx(expected)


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


@given(st.lists(st.booleans(), min_size=1, max_size=7), st.integers(1, 7))
def test_pass_k_is_the_mean_over_subsets(trials, k):
    k, good = min(k, len(trials)), np.array([float(sum(trials))])
    assert any_of(good, len(trials), k)[0] == pytest.approx(
        np.mean([any(c) for c in combinations(trials, k)])
    )
    assert all_of(good, len(trials), k)[0] == pytest.approx(
        np.mean([all(c) for c in combinations(trials, k)])
    )


def test_calibration_errors_in_different_bins_do_not_cancel():
    found = reliability(np.array([1.0, 0.9, 0.3, 0.3]), np.array([1.0, 0, 1, 1]))
    assert (found.ece, found.gap) == pytest.approx((0.5 * 0.45 + 0.5 * 0.7, 0.625 - 0.75))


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
