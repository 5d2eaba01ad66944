import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.inter_rater import cohens_kappa

from pytest_modeleval.stats import agreement
from pytest_modeleval.stats.agreement import called_yes, confusion, corrected_rate, kappa
from pytest_modeleval.stats.intervals import wilson


def table_of(counts, weight_by_verdict=None):
    size = len(counts)
    reference, judged = np.divmod(np.repeat(np.arange(size**2), np.ravel(counts)), size)
    return confusion(reference, judged, size, weight_by_verdict and np.array(weight_by_verdict)[judged])


def test_worked_values(public_data):
    worked = json.loads((public_data.parent / "worked-values.json").read_text())
    for case in worked["kappa"]:
        assert kappa(table_of(case["table"])).value == pytest.approx(case["kappa"], abs=1e-6)
    for case in worked["rogan_gladen"]:
        expected = case.pop("corrected")
        assert agreement.rogan_gladen(**case) == pytest.approx(expected, abs=1e-6)


@given(st.lists(st.integers(1, 30), min_size=9, max_size=9))
def test_kappa_equals_statsmodels(cells):
    counts = np.reshape(cells, (3, 3))
    assert float(agreement.cohen_kappa(counts)) == pytest.approx(cohens_kappa(counts).kappa)


def test_kappas_interval_is_near_the_large_sample_one():
    expected = cohens_kappa(np.array([[400, 80], [60, 460]]))
    found = kappa(table_of([[400, 80], [60, 460]]))
    assert found.interval == pytest.approx((expected.kappa_low, expected.kappa_upp), abs=0.005)


@pytest.mark.parametrize("counts", [[[25, 0], [0, 25]], [[48, 0], [2, 0]]])
def test_an_empty_cell_does_not_collapse_the_interval(counts):
    low, high = kappa(table_of(counts)).interval
    assert high - low > 0.05


def test_one_class_has_no_kappa():
    assert kappa(table_of([[60, 0], [0, 0]])) is None
    assert called_yes(table_of([[60, 0], [0, 0]]), 1) is None


@pytest.mark.parametrize(
    ("counts", "enough"),
    [([[20, 5], [5, 20]], True), ([[20, 6], [5, 20]], False), ([[25, 0], [0, 24]], False)],
)
def test_the_bar_is_kappa_06_on_50_labels(counts, enough):
    assert agreement.is_enough(kappa(table_of(counts))) is enough


def test_even_weights_give_wilson():
    table = table_of([[68, 2], [2, 78]], [3.0, 3.0])
    assert called_yes(table, 0) == (pytest.approx(68 / 70), wilson(68, 70), 70)
    assert called_yes(table, 1) == (pytest.approx(2 / 80), wilson(2, 80), 80)


def test_a_weight_counts_as_that_many_replies():
    sample, whole = table_of([[20, 5], [5, 20]], [1.0, 8.0]), table_of([[20, 40], [5, 160]])
    assert kappa(sample).value == pytest.approx(kappa(whole).value)
    assert called_yes(sample, 0).value == pytest.approx(1 / 3)


def test_intervals_cover_the_truth_when_one_verdict_is_rare(monkeypatch):
    monkeypatch.setattr(agreement, "RESAMPLES", 1000)
    rng, flagged, right, missed = np.random.default_rng(0), 0.05, 0.9, 0.03
    rate = flagged * right + (1 - flagged) * missed
    truth = [flagged * right / rate, rate, kappa(table_of([[450, 285], [50, 9215]])).value]
    covered = []
    for _ in range(300):
        yes, a, b = rng.binomial(1000, flagged), rng.binomial(30, right), rng.binomial(30, missed)
        table = table_of([[a, b], [30 - a, 30 - b]], [float(yes), 1000.0 - yes])
        corrected = corrected_rate(table, (np.arange(1000) < yes) * 1.0, np.ones(1000)).figure
        found = zip((called_yes(table, 0), corrected, kappa(table)), truth, strict=True)
        covered.append([f.interval.low <= value <= f.interval.high for f, value in found])
    assert np.mean(covered, axis=0).min() >= 0.92


def test_the_corrected_rate_says_when_it_is_clipped():
    table = table_of([[68, 2], [2, 78]])
    usual, low = (corrected_rate(table, (np.arange(150) < k) * 1.0, np.ones(150)) for k in (118, 1))
    assert (usual.figure.value, usual.clipped) == (pytest.approx(0.8047799), False)
    assert (low.figure.value, low.clipped) == (0, True)
    assert low.figure.interval.high > 0


def test_a_judge_no_better_than_chance_has_no_corrected_rate():
    assert corrected_rate(table_of([[10, 15], [15, 10]]), np.ones(9), np.ones(9)) is None
