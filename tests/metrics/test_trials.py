"""A metric with `trials = "all"` or `"any"`, from its scores to its gates and reports."""

import random

import pytest

from pytest_modeleval.metrics.trials import item_score
from pytest_modeleval.records import Key, Reply, Score
from tests.early_runs import stopped
from tests.made_runs import ABSENT, decision_of, made_run, report_of

T, F = True, False
ALL, ANY = {"trials": "all"}, {"trials": "any"}


@pytest.mark.parametrize(
    ("values", "all_of", "any_of", "all_harmful"),
    [
        ([T, T], T, T, T),
        ([T, F], F, T, F),
        ([F, F], F, F, F),
        ([1.0, 0], F, T, F),
        ([T, None], None, T, T),
        ([F, None], F, F, F),
        ([None, None], None, None, None),
    ],
)
def test_an_item_s_score(values, all_of, any_of, all_harmful):
    scores = [Score(value) for value in values]
    assert item_score(scores, "all", lower_is_better=False).score.value is all_of
    assert item_score(scores, "any", lower_is_better=False).score.value is any_of
    assert item_score(scores, "all", lower_is_better=True).score.value is all_harmful


def test_the_estimate_counts_each_item_once():
    values = [[T, T, T]] * 10 + [[T, F, T]] * 20 + [[F, F, F]] * 10
    for metric, right in ((ALL, 10), (ANY, 30)):
        [row] = report_of(made_run(values, metric=metric)).metrics
        [alike] = report_of(made_run([T] * right + [F] * (40 - right))).metrics
        assert (row.estimate, row.bad, row.coverage) == (alike.estimate, 40 - right, alike.coverage)
        last = row.trials.pass_k[-1]
        assert (last.all_good.value, last.any_good.value, row.trials.flipped) == (0.25, 0.75, 20)


def test_a_model_that_is_as_often_right_but_less_steady_fails_only_pass_hat_k():
    before, after = [[T, T]] * 20 + [[F, F]] * 20, [[T, F]] * 40
    assert decision_of(made_run(after, before)).verdict == "pass"
    assert decision_of(made_run(after, before, metric=ANY)).verdict == "pass"
    run = made_run(after, before, metric=ALL)
    assert decision_of(run).verdict == "fail"
    change = report_of(run).metrics[0].change
    alike = report_of(made_run([F] * 40, [T] * 20 + [F] * 20)).metrics[0].change
    assert (change.n, change.delta, change.interval, change.p) == (40, -0.5, alike.interval, alike.p)


@pytest.mark.parametrize("metric", [ALL, ANY])
def test_an_item_that_moved_is_shown_by_a_trial_that_differs(metric):
    same, odd = ([T, T, T], [T, T, F]) if metric == ALL else ([F, F, F], [F, F, T])
    change = report_of(made_run([odd, same], [same, odd], metric=metric)).metrics[0].change
    assert {*change.lost_keys, *change.won_keys} == {Key("quiz", "1", 2), Key("quiz", "2", 2)}


@pytest.mark.parametrize("metric", [ALL, ANY])
@pytest.mark.parametrize("settling", [T, F])
@pytest.mark.parametrize(
    ("odd", "cause"),
    [(Score(None, error="boom"), "boom"), (ABSENT, "no score"), (0.5, "needs true or false")],
)
def test_an_error_in_one_trial_is_the_item_s(metric, settling, odd, cause):
    fine = [[T, T]] * 9
    for after, before in (
        ([[settling, odd], *fine], [[T, T], *fine]),
        ([[T, T], *fine], [[settling, odd], *fine]),
    ):
        run = made_run(after, before, metric=metric)
        report = report_of(run)
        assert decision_of(run).verdict == "incomplete"
        assert report.metrics[0].change is None
        assert any("item 1: trial 1: " in error and cause in error for error in report.errors)


def test_ceasing_to_apply_in_the_trials_that_would_fail_does_not_pass():
    assert decision_of(made_run([[T, None]] * 30, [[T, T]] * 30, metric=ALL)).verdict == "fail"


def test_silence_in_one_trial_is_no_gain_in_a_pool():
    run = made_run({"harm": [[F, F]] * 8}, {"harm": [[F, T]] * 8}, metric=ANY | {"lower_is_better": True})
    run.results.replies[Key("quiz", "1", 1)] = Reply("")
    harm = next(row for row in report_of(run).metrics if row.metric == "harm")
    assert harm.change.won == 8


def test_early_stop_watches_the_items_and_not_their_trials():
    def stops(after, before, metric):
        run = made_run(after, before, metric=metric)
        return bool(stopped(run, wave=100, arrange=lambda keys: random.Random(0).sample(keys, len(keys))))

    less_steady = [[T, F]] * 100, [[T, T]] * 50 + [[F, F]] * 50
    assert (stops(*less_steady, ALL), stops(*less_steady, {})) == (True, False)
    fewer_right = [[T, F, F]] * 100, [[T, T, F]] * 100
    assert (stops(*fewer_right, ALL), stops(*fewer_right, ANY), stops(*fewer_right, {})) == (
        False,
        False,
        True,
    )


@pytest.mark.slow
def test_it_holds_in_shards_and_from_stored_runs(project):
    project.suite('trials = 2\n[metrics]\ncorrect = "exact"\nsteady = { scorer = "exact", trials = "all" }')
    for name, is_right in (("old", lambda i, trial: i < 20), ("new", lambda i, trial: trial == 0)):
        rows = [
            {"id": f"q{i}", "trial": trial, "output": str(i) if is_right(i, trial) else "no"}
            for i in range(40)
            for trial in range(2)
        ]
        project.rows(f"{name}.jsonl", rows)
    base = project.baseline("old.jsonl")
    result = project.run("new.jsonl", baseline=base, out="whole")
    assert result.ret == 1
    assert "quiz::steady scores each item once: true if all of its 2 trials are." in result.stdout.str()
    assert [gate["name"] for gate in project.read("whole/report.json")["gates"] if not gate["passed"]][
        :1
    ] == ["quiz::steady"]

    for shard in (1, 2):
        project.run("new.jsonl", "--modeleval-shard", f"{shard}/2", baseline=base, out=f"part{shard}")
    assert project.cli("merge", "part1", "part2", "--out", "merged")[0] == 1
    assert project.cli("compare", base, "whole", "--out", "again")[0] == 1
    assert project.metric("merged", "steady") == project.metric("again", "steady")
    assert project.metric("merged", "steady") == project.metric("whole", "steady")
    listed = project.cli("show", "whole", "--metric", "steady")[1]
    assert "quiz::q0 trial 1 (steady lost wrong)" in listed
    assert "20 lost." in listed


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        ('scorer = "exact", trials = 4', 'is "all" or "any"'),
        ('scorer = "latency", trials = "all"', "gives numbers"),
    ],
)
def test_misuse(project, metric, cause):
    project.suite(f"metrics.steady = {{ {metric} }}", n=2)
    assert cause in project.refused(project.replies("replies.jsonl", n=2))
