"""How a pairwise metric, and one with bounds, are gated."""

import pytest

from benchmarks.false_alarms import Design, simulate
from pytest_modeleval.records import Score
from pytest_modeleval.reports.notes import unconfirmed_drops
from pytest_modeleval.reports.tables import score_cell
from tests.made_runs import GRADE, PAIRWISE, flips, made_run, report_of

BY_ORDER = Score(0, counts={"order_changed": 1})
REAL_TIE = Score(0, counts={"order_changed": 0})


def preferring(values, **fields):
    ties = [[0] * len(value) if isinstance(value, list) else 0 for value in values]
    return report_of(made_run(values, ties, metric=PAIRWISE, **fields))


@pytest.mark.parametrize(
    ("lost", "won", "tied", "verdict"),
    [
        (6, 0, 100, "fail"),
        (5, 0, 1, "pass"),
        (5, 0, 0, "ungated"),
        # A rate that fell so far would be a collapse.
        (7, 1, 0, "pass"),
        (0, 3, 30, "pass"),
        (0, 0, 30, "pass"),
    ],
)
def test_the_sign_test_alone_decides(lost, won, tied, verdict):
    report = preferring([-1] * lost + [1] * won + [0] * tied)
    assert report.verdict == verdict
    assert report.metrics[0].change.moves.values.sum() == pytest.approx(won - lost)


def test_it_joins_no_pool_so_its_wins_excuse_nothing():
    after, before = flips(lost=4, right=36)
    other_after, other_before = flips(right=4, lost=4, wrong=32)
    values = {"a": after, "b": other_after[::-1], "better": [1] * 40}
    baselines = {"a": before, "b": other_before[::-1], "better": [0] * 40}
    report = report_of(made_run(values, baselines, records={"better": PAIRWISE}))
    assert [pool.metrics for pool in report.pools] == [("quiz::a", "quiz::b")]
    assert report.whole.verdict == "worse"


def test_trials_and_clusters_are_no_more_evidence():
    assert preferring([[-1] * 5] * 5 + [[0] * 5]).metrics[0].change.p_worse == 1 / 32
    clusters = [f"c{number // 5}" for number in range(30)]
    assert preferring([-1] * 25 + [0] * 5, clusters=clusters).metrics[0].change.p_worse == 1 / 32


def test_with_no_baseline_its_categories_say_that_they_need_one():
    report = report_of(made_run([None] * 4, metric=PAIRWISE, categories=["billing", "travel"] * 2))
    assert [score_cell(row) for row in report.metrics] == ["needs a baseline"] * 3


def test_a_category_can_fail_while_the_whole_is_level():
    report = preferring([-1] * 12 + [1] * 12, categories=["billing"] * 12 + ["travel"] * 12)
    assert report.verdict == "fail"
    assert "category 'billing'" in report.gates[0].finding


@pytest.mark.parametrize(
    ("gate", "verdict"),
    [
        ({"tolerance": 0.1}, "pass"),
        ({"tolerance": 0.09}, "fail"),
        ({"tolerance": 0.1, "trust_judge": True, "reason": "day one"}, "pass"),
    ],
)
def test_a_tolerance_is_a_share_of_the_items(gate, verdict):
    assert preferring([-1] * 10 + [0] * 90, gates=[gate]).verdict == verdict


@pytest.mark.parametrize(("won", "lost", "verdict"), [(30, 10, "pass"), (22, 18, "fail")])
def test_above_zero_asks_for_a_better_model(won, lost, verdict):
    assert preferring([1] * won + [-1] * lost, gates=[{"above": 0.0}]).verdict == verdict


@pytest.mark.parametrize(
    ("by_order", "real_ties", "equal", "learnt_nothing"),
    [(10, 0, 0, True), (9, 0, 50, False), (10, 0, 500, True), (18, 2, 0, False), (19, 2, 0, True)],
)
def test_a_judge_has_learnt_nothing_past_90_percent_of_ten_pairs(by_order, real_ties, equal, learnt_nothing):
    [gate] = preferring([BY_ORDER] * by_order + [REAL_TIE] * real_ties + [0] * equal).gates
    assert (not gate.passed, "learnt nothing" in gate.finding) == (learnt_nothing, learnt_nothing)


def test_trials_that_repeat_a_pair_are_no_more_evidence_against_the_judge():
    report = preferring([[BY_ORDER] * 5] * 2 + [[0] * 5] * 20)
    assert (report.verdict, report.metrics[0].head_to_head.judged) == ("pass", 2)


def test_marks_are_measured_on_their_own_scale():
    at_the_floor = report_of(made_run([1] * 20, [1] * 20, metric=GRADE))
    assert at_the_floor.verdict == "ungated"
    # Two marks are half of the way from 5 to 1.
    [row] = report_of(made_run([3] * 4, [5] * 4, metric=GRADE)).metrics
    assert (row.change.scale, row.change.verdict) == (4, "inconclusive")
    assert row.change.before.interval.low < row.change.before.interval.high == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    "design",
    [
        Design(1, 1, 12, values="preference"),
        Design(1, 1, 100, values="preference"),
        Design(1, 2, 30, trials=3, cluster=5, values="preference"),
        Design(1, 1, 40, values="preference", baselines=3),
    ],
)
def test_an_equally_good_model_fails_at_most_5_percent_of_runs(design):
    assert simulate(design, runs=200)["fails"] <= 0.05


def test_a_model_that_is_plainly_worse_on_a_tenth_of_the_items_is_found():
    assert simulate(Design(1, 1, 1000, values="preference", drop=0.1), runs=10)["fails"] >= 0.9


def test_a_failed_gate_counts_pairs_and_gives_the_baseline_no_value():
    values = [-1] * 18 + [1] + [0]
    counted = "The baseline's reply was preferred in 18 of 20 pairs, and this model's in 1."
    assert preferring(values).gates[0].finding == counted
    assert preferring(values, gates=[{"tolerance": 0.1}]).gates[0].finding == (
        f"{counted} That is a net loss of 0.85 a pair, past the tolerance of 0.1."
    )
    [warning] = unconfirmed_drops(preferring([-1] * 7 + [1]))
    assert warning.startswith("Unconfirmed: quiz::correct is behind. The baseline's reply was preferred in 7")
