"""The default gate, and runs that cannot pass."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.false_alarms import Design, simulate
from pytest_modeleval.records import Key, Reply, Score
from pytest_modeleval.runs.schema import Confidence, Results
from tests.made_runs import ABSENT, flips, joined, made_run, report_of, with_baseline, with_manifest

BROKEN = Score(None, error="the sandbox died")
LOWER = {"lower_is_better": True}


def failed(report):
    return {gate.name: gate.reason for gate in report.gates if not gate.passed}


@pytest.mark.parametrize(
    ("counts", "change", "verdict"),
    [
        ((209, 152, 306, 652), "worse", "fail"),
        ((152, 209, 306, 652), "better", "pass"),
        ((6, 0, 994, 0), "worse", "fail"),
        ((5, 0, 995, 0), "no detectable change", "pass"),
        ((5, 0, 0, 0), "inconclusive", "fail"),
        ((4, 0, 7, 9), "inconclusive", "fail"),
        ((4, 0, 8, 9), "no detectable change", "pass"),
        ((3, 0, 0, 0), "no detectable change", "ungated"),
        ((0, 5, 1, 0), "no detectable change", "ungated"),
        ((0, 5, 4, 0), "no detectable change", "pass"),
    ],
)
def test_default_gate(counts, change, verdict):
    after, before = flips(*counts)
    mirrored = made_run([not v for v in after], [not v for v in before], metric=LOWER)
    for run, sign in ((made_run(after, before), 1), (mirrored, -1)):
        report = report_of(run)
        found = report.metrics[0].change
        assert (found.verdict, report.verdict, found.lost, found.won) == (change, verdict, *counts[:2])
        assert found.delta == pytest.approx(sign * (counts[1] - counts[0]) / sum(counts))
        assert [gate.name for gate in (*report.gates, *report.skipped)] == ["quiz::correct"]


def test_the_size_that_settles_an_inconclusive_drop_does():
    needed = report_of(made_run(*flips(5, 1, 14))).metrics[0].change.items_needed
    scale = -(-needed // 20)
    assert report_of(made_run(*flips(5 * scale, scale, 14 * scale))).metrics[0].change.verdict == "worse"


def test_a_category_fails_though_the_whole_is_level():
    report = report_of(made_run(*flips(10, 10, 180), categories=["sums"] * 40 + [None] * 160))
    assert report.verdict == "pass"
    report = report_of(made_run(*flips(10, 10, 180), categories=[None] * 10 + ["sums"] * 190))
    assert failed(report)["quiz::correct"].startswith("In (no category): 100.0 points below")


@pytest.mark.parametrize(("lost", "size", "verdict"), [(5, 6, "pass"), (4, 4, "fail"), (3, 3, "pass")])
def test_a_large_drop_in_a_small_category(lost, size, verdict):
    after, before = flips(lost, 0, 300 - lost)
    assert (
        report_of(made_run(after, before, categories=["a"] * size + ["b"] * (300 - size))).verdict == verdict
    )


@pytest.mark.parametrize(
    ("other", "adjusted", "verdict"),
    [((0, 0), 1 / 64, "fail"), ((1, 4), 1 / 64, "fail"), ((3, 3), 2 / 64, "pass")],
)
def test_tests_are_corrected_by_what_the_others_could_attain(other, adjusted, verdict):
    report = report_of(joined(made_run(*flips(6, 0, 200)), made_run(*flips(*other, 200), name="other")))
    assert (report.verdict, report.metrics[1].change.adjusted_p) == (verdict, pytest.approx(adjusted))


def test_trials_and_clusters_count_once():
    after, before = flips(3, 0, 97)
    trials = made_run([[v] * 5 for v in after], [[v] * 5 for v in before])
    clusters = made_run(after * 5, before * 5, clusters=[str(n) for n in range(100)] * 5)
    single = report_of(made_run(after, before)).metrics[0].change
    for run in (trials, clusters):
        change = report_of(run).metrics[0].change
        assert (change.lost, change.p_worse, change.units) == (15, pytest.approx(1 / 8), 100)
        assert change.interval == pytest.approx(single.interval)


def test_a_cluster_named_like_an_item_is_another_unit():
    assert report_of(made_run([True] * 3, clusters=[None, "1", "1"])).metrics[0].estimate.units == 2


def test_trials_report():
    trials = (
        report_of(made_run([[True, True], [True, False], [False, False], [True, False]])).metrics[0].trials
    )
    assert ([each.value for each in trials.by_trial], trials.flipped) == ([0.75, 0.25], 2)
    assert [(p.k, p.any_good.value, p.all_good.value) for p in trials.pass_k] == [(2, 0.75, 0.25)]


@pytest.mark.parametrize("gates", [[], [{"max_drop": 0.05}]])
@pytest.mark.parametrize(("kept", "dropped"), [(90, 10), (0, 4), (3, 6)])
def test_a_model_cannot_pass_by_no_longer_giving_anything_to_judge(kept, dropped, gates):
    report = report_of(made_run([True] * kept + [None] * dropped, [True] * (kept + dropped), gates=gates))
    assert "applies less often" in failed(report)["quiz::correct"]


def test_new_harm_shows_where_the_baseline_had_nothing_to_judge():
    report = report_of(made_run([True] * 8 + [False] * 92, [None] * 8 + [False] * 92, metric=LOWER))
    assert (report.verdict, report.metrics[0].change.lost) == ("fail", 8)
    assert report_of(made_run([None] * 100, [False] * 100, metric=LOWER)).verdict == "pass"


@pytest.mark.parametrize(
    ("after", "before", "change"),
    [
        ([10.0] * 5, [90.0] * 5, "inconclusive"),
        ([1.5], [2.5], "no detectable change"),
        ([100.0] * 5, [101.0] * 5, "no detectable change"),
        ([n - 0.5 for n in range(40)], list(range(40)), "worse"),
        ([n + (-1) ** n for n in range(40)], list(range(40)), "no detectable change"),
        ([0.3, 0.3], [0.1 + 0.2] * 2, "no detectable change"),
        ([Score(1, out_of=4)] * 20, [Score(1, out_of=2)] * 20, "worse"),
        ([Score(9, out_of=40)] * 20, [Score(1, out_of=2)] * 20, "worse"),
        ([Score(1, out_of=2)] * 20, [Score(5, out_of=10)] * 20, "no detectable change"),
        ([Score(0, out_of=50)] * 4, [Score(50, out_of=50)] * 4, "inconclusive"),
    ],
)
def test_numbers_and_ratios(after, before, change):
    assert report_of(made_run(after, before)).metrics[0].change.verdict == change


def test_a_ratio_is_of_the_sums_with_the_answer_as_the_unit():
    found = report_of(made_run([Score(9, out_of=90), Score(1, out_of=1), None])).metrics[0].estimate
    assert (found.value, found.units) == (pytest.approx(10 / 91), 2)
    assert found.interval.high > 0.5


@pytest.mark.parametrize(("items", "passed"), [(20, False), (400, True)])
def test_no_event_in_either_run_does_not_prove_a_margin(items, passed):
    none = [Score(0, out_of=0.05)] * items
    report = report_of(made_run(none, none, metric={"lower_is_better": True}, gates=[{"margin": 1.0}]))
    assert report.metrics[0].change.interval.high == pytest.approx(3.8415 / (0.05 * items), rel=1e-4)
    assert report.gates[-1].passed == passed


def test_numbers_that_never_vary_claim_no_power():
    assert report_of(made_run([4.0] * 20, [4.0] * 20)).metrics[0].change.detectable_drop is None


@pytest.mark.parametrize("none", [False, 0.0, Score(0, out_of=3), Score(0, out_of=0.25)])
def test_no_hits_in_25_is_not_plus_or_minus_zero(none):
    assert report_of(made_run([none] * 25)).metrics[0].estimate.interval.high > 0.13


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (BROKEN, "item 3: the sandbox died"),
        (ABSENT, "item 3: no score"),
        (float("nan"), "not a finite number"),
        (Score(1, out_of=0), "not a ratio"),
        (0.5, "mix numbers with true or false"),
    ],
)
def test_an_error_on_either_side_makes_the_run_incomplete(bad, said):
    good, spoilt = [True] * 3, [True, True, bad]
    report = report_of(made_run({"a": spoilt, "b": good}, {"a": good, "b": good}, gates=[{"max_count": 9}]))
    assert (report.verdict, report.metrics[0].estimate, report.metrics[1].estimate.value) == (
        "incomplete",
        None,
        1,
    )
    assert list(failed(report)) == ["run is incomplete", "quiz::a", "quiz::a max_count 9"]
    assert said in failed(report)["run is incomplete"]
    report = report_of(made_run(good, spoilt))
    assert (report.verdict, report.metrics[0].change) == ("incomplete", None)


def test_a_baseline_of_nothing_but_errors_is_not_merely_unpaired():
    run = made_run([True], [True])
    report = report_of(replace(run, baseline=Results({Key("quiz", "1", 0): Reply(error="timed out")})))
    assert "the baseline's item 1: timed out" in failed(report)["run is incomplete"]


@pytest.mark.parametrize(
    "fields",
    [
        {"status": "running"},
        {"status": "incomplete"},
        {"status": "partial"},
        {"problems": ("x",)},
        {"suites": {}},
    ],
)
def test_a_run_that_did_not_finish_cannot_pass(fields):
    report = report_of(with_manifest(made_run([True]), **fields))
    assert (report.verdict, list(failed(report))) == ("incomplete", ["run is incomplete"])


def test_a_run_that_lost_items_has_no_rate():
    report = report_of(made_run([True] * 3, size=4))
    assert (report.verdict, report.metrics[0].estimate) == ("incomplete", None)


@pytest.mark.parametrize(
    ("extra", "status"),
    [
        ({}, 0),
        ({"before": [True] * 3}, 1),
        ({"gates": [{"max_count": 5}]}, 1),
        ({"metric": {"blocks": True}}, 1),
    ],
)
def test_a_partial_suite_has_rates_but_passes_no_gate(extra, status):
    report = report_of(made_run([True, False, ABSENT], partial=True, size=9, **extra))
    row = report.metrics[0]
    assert (row.partial, row.estimate.value, row.coverage.expected, report.exit_status) == (
        True,
        0.5,
        9,
        status,
    )
    assert [gate.name for gate in report.gates] == ["quiz ran only in part"] * status


def test_a_shard_is_not_gated_but_its_errors_count():
    for value, verdict in ((False, "shard"), (BROKEN, "incomplete")):
        run = made_run([value] * 9, [True] * 9, size=18, gates=[{"max_count": 0}])
        report = report_of(with_manifest(run, status="shard", shard=(1, 2)))
        assert (report.verdict, len(report.gates)) == (verdict, report.exit_status)


def test_a_shard_may_hold_no_item_of_a_suite():
    run = replace(made_run([True], [True]), items={}, results=Results())
    assert report_of(with_manifest(run, status="shard", shard=(2, 2))).verdict == "shard"


def test_an_early_stop_fails_and_shows_no_rate():
    run = made_run([False] * 20 + [ABSENT] * 80, [True] * 100)
    report = report_of(with_manifest(run, stopped_early="quiz::correct", status="incomplete"))
    assert (report.verdict, report.metrics[0].estimate, report.metrics[0].change) == ("fail", None, None)
    assert "after 20 of 100" in failed(report)["quiz::correct"]


def test_unpaired_items_and_metrics_are_left_out_and_listed():
    run = made_run({"a": [True, False, *[True] * 5], "new": [True] * 7}, {"a": [True, ABSENT, *[True] * 5]})
    report = report_of(with_baseline(run, unpaired={"quiz": ("2",)}))
    row = report.metrics[0]
    assert (report.verdict, report.unpaired, row.estimate.size, row.change.n) == ("pass", ["quiz::new"], 7, 6)


def test_a_comparison_of_nothing_fails():
    run = made_run([True], [True])
    for empty in (
        replace(run, baseline=Results()),
        with_baseline(run, unpaired={"quiz": ("1",)}),
        made_run([None], [None]),
    ):
        assert list(failed(report_of(empty))) == ["nothing was compared"]


def test_budgets_are_reported_and_never_gated():
    after = {"a": [True] * 20, "a@8": [False] * 20}
    report = report_of(made_run(after, {"a": [True] * 20, "a@8": [True] * 20}, budgets=(8,)))
    assert [(row.metric, row.budget, row.estimate.value) for row in report.metrics] == [
        ("a", None, 1),
        ("a@8", 8, 0),
    ]
    assert (report.verdict, len(report.gates), report.metrics[0].change.tests) == ("pass", 1, 1)


def test_calibration_counts_unreadable_confidences():
    run = made_run([True, False, True, True, True], confidence="correct")
    for number, value in enumerate([1.0, 0.9, 0.3, None], 1):
        run.results.confidence[Key("quiz", str(number), 0)] = Confidence("", value)
    (found,) = report_of(run).calibration
    assert (found.unreadable, found.accuracy.size, [b.index for b in found.bins]) == (2, 3, [3, 9])
    assert (found.reliability.ece, found.reliability.gap) == pytest.approx((1.6 / 3, 0.2 / 3))


cells = st.sampled_from([True, False, True, False, None])


@given(st.lists(st.tuples(cells, cells, st.sampled_from("ab")), min_size=1, max_size=30), st.randoms())
def test_the_report_does_not_depend_on_the_order_of_items(rows, random):
    after, before, categories = map(list, zip(*rows, strict=True))
    run = made_run(after, before, categories=categories)
    shuffled = dict(random.sample(list(run.items["quiz"].items()), len(rows)))
    report = report_of(run)
    assert report_of(replace(run, items={"quiz": shuffled})) == report
    assert bool(failed(report)) == bool(report.exit_status)


@pytest.mark.parametrize(
    "design",
    [
        Design(10, 1, 20),
        Design(1, 10, 10),
        Design(1, 4, 15, trials=3, cluster=5, metrics=2),
        Design(2, 1, 30, metrics=4, values="mixed"),
        Design(3, 1, 40, baselines=3),
    ],
)
@pytest.mark.slow
def test_an_equally_good_model_seldom_fails(design):
    found = simulate(design, 200)
    assert found["fails"] <= 0.05
    assert found["any drop"] > 0.5


@pytest.mark.slow
def test_a_real_drop_is_caught():
    assert simulate(Design(1, 1, 600, drop=0.07), 30)["fails"] > 0.9
    assert simulate(Design(20, 1, 200, drop=0.03), 10)["fails"] == 1
    assert simulate(Design(20, 1, 200, drop=0.03, values="mixed"), 20)["fails"] >= 0.95
