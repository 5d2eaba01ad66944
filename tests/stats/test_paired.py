"""The paired tests against scipy, enumeration and their own properties."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pytest_modeleval.gates.correction import Correction, Possible
from pytest_modeleval.stats import paired
from pytest_modeleval.stats.paired import attainable, mcnemar, sign_flip, t_test_past

counts = st.integers(0, 500)
rates = st.tuples(counts, counts).filter(any).map(lambda pair: (pair[0], sum(pair)))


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
