"""Metrics that are functions of summed counts, and the gates that scorers declare."""

from dataclasses import replace
from importlib.metadata import EntryPoint

import numpy as np
import pytest

from pytest_modeleval.extensions import FORMULAS
from pytest_modeleval.records import Score
from pytest_modeleval.reports.terminal import summary
from pytest_modeleval.stats.formula import Formula
from pytest_modeleval.stats.paired import mcnemar
from tests.made_runs import decision_of, flips, joined, made_run, report_of, with_terms

PER_BYTE = Formula(lambda sums: sums["nats"] / sums["bytes"], label="nats a byte")
EXPONENT = Formula(
    lambda sums: np.exp(sums["nats"] / sums["tokens"]),
    relative=True,
    beside=lambda sums: {"texts": sums["#texts"]},
    needs_equal="tokens",
    otherwise=PER_BYTE,
)
METRIC = {"formula": "exponent", "lower_is_better": True, "allows": {"relative_tolerance": 0.01}}
TOKENS = np.arange(10, 50)


@pytest.fixture(autouse=True)
def formula(monkeypatch):
    entry = EntryPoint("exponent", "tests.gates.test_counts:EXPONENT", FORMULAS.group)
    monkeypatch.setitem(FORMULAS._entries, "exponent", [entry])


def texts(extra=0.0, split=1):
    """Longer texts are easier, so a mean of the texts' own figures would be wrong."""
    nats = TOKENS * (3 - TOKENS / 50 + extra)
    return [
        Score(a / n, counts={"nats": a, "tokens": n * split, "bytes": 4 * n, "#texts": 1})
        for a, n in zip(nats.tolist(), TOKENS.tolist(), strict=True)
    ]


def test_the_metric_is_of_the_sums_and_its_change_is_in_percent():
    run = made_run(texts(np.log(1.05)), texts(), metric=METRIC)
    report = report_of(run)
    expected = 1.05 * np.exp((TOKENS * (3 - TOKENS / 50)).sum() / TOKENS.sum())
    assert (report.metrics[0].estimate.value, report.verdict) == (pytest.approx(expected), "fail")
    text = "\n".join(summary(decision_of(run)))
    assert all(
        part in text for part in ("+5.0% [+5.0, +5.0]", "the tolerance of 1.0%", "texts 40 (baseline: 40)")
    )


def test_a_few_texts_that_are_all_far_worse_are_a_collapse():
    assert (
        report_of(made_run(texts(0.3)[:5], texts()[:5], metric=METRIC)).metrics[0].change.verdict
        == "inconclusive"
    )


def test_unlike_tokens_are_compared_by_the_other_formula():
    (row,) = report_of(made_run(texts(split=2), texts(), metric=METRIC)).metrics
    assert (row.stands_in, row.change.delta, row.change.verdict) == ("nats a byte", 0, "no detectable change")


def test_a_scorer_s_tolerance_holds_until_the_user_gives_another():
    run = made_run(texts(0.005), texts(), metric=METRIC)
    assert report_of(run).metrics[0].change.verdict == "worse, within tolerance"
    assert report_of(with_terms(run, tolerance=0.0)).verdict == "pass"
    assert report_of(with_terms(run, relative_tolerance=0.001)).verdict == "fail"


@pytest.mark.parametrize(
    ("gates", "verdict"),
    [
        ([], "ungated"),
        ([{"tolerance": 0.1}], "fail"),
        ([{"advisory": False}], "fail"),
        ([{"above": 0.1}], "pass"),
    ],
)
def test_an_advisory_scorer_is_gated_only_as_the_suite_says(gates, verdict):
    run = made_run(*flips(20, 0, 20), metric={"allows": {"advisory": True}}, gates=gates)
    assert report_of(with_terms(run, tolerance=0.01)).verdict == verdict


def test_a_measure_whose_values_happen_to_be_one_is_not_pooled():
    tokens = made_run([1] * 12, [1] * 12, name="usage", metric={"spread": True, "lower_is_better": True})
    assert report_of(joined(made_run(*flips(1, 0, 11)), tokens)).whole is None


def test_a_score_without_its_counts_is_an_error():
    assert (
        report_of(made_run([*texts(), replace(texts()[0], counts=None)], metric=METRIC)).verdict
        == "incomplete"
    )


@pytest.mark.parametrize(("down", "up"), [(9, 2), (800, 740)])
def test_a_formula_that_is_a_plain_mean_has_mcnemar_s_test(down, up):
    after, before = (
        [Score(right, counts={"quiz|sum": right, "quiz|of": 1, "quiz|documents": 1}) for right in side]
        for side in flips(down, up, 50, 50)
    )
    found = report_of(made_run(after, before, metric={"formula": "lm_eval_rate"})).metrics[0].change
    assert (found.p_worse, found.p_better) == pytest.approx(mcnemar(down, up))
