"""A trusted judge that tells no replies apart passes no gate."""

import pytest

from pytest_modeleval.records import Reply
from tests.made_runs import GRADE, PAIRWISE, made_run, report_of

TRUSTED = {"trusted": "Its judge is trusted, not checked."}


def judged(after, before=None, *, metric, differing=30, **fields):
    """The report on a run whose first `differing` replies are not the baseline's."""
    run = made_run(after, before, metric=metric, **fields)
    for key in list(run.results.replies)[:differing]:
        run.results.replies[key] = Reply("another reply")
    return report_of(run)


@pytest.mark.parametrize(("kind", "verdict"), [(PAIRWISE, 0), (GRADE, 4), ({}, True)])
def test_one_verdict_for_all_is_not_gated_until_the_judge_is_checked(kind, verdict):
    report = judged([verdict] * 30, [verdict] * 30, metric=kind | TRUSTED)
    assert (report.verdict, report.exit_status) == ("ungated", 0)
    assert "might pass any model" in report.skipped[0].why
    assert judged([verdict] * 30, [verdict] * 30, metric=kind).verdict == "pass"


@pytest.mark.parametrize(
    ("kind", "after", "before"),
    [
        (PAIRWISE, [0] * 29 + [1], [0] * 30),
        (PAIRWISE, [1] * 30, [0] * 30),
        (GRADE, [3, 5] * 15, [3, 5] * 15),
        (GRADE, [5] * 30, [5] * 29 + [4]),
    ],
)
def test_a_judge_that_told_any_replies_apart_can_pass_a_model(kind, after, before):
    assert judged(after, before, metric=kind | TRUSTED).verdict == "pass"


@pytest.mark.parametrize(("differing", "verdict"), [(0, "pass"), (3, "pass"), (4, "ungated")])
def test_a_pass_that_needs_no_judge_stands(differing, verdict):
    assert judged([5] * 30, [5] * 30, metric=GRADE | TRUSTED, differing=differing).verdict == verdict


def test_the_whole_run_does_not_pass_in_place_of_its_metrics():
    marks = {"clear": [4] * 30, "kind": [5] * 30}
    assert judged(marks, marks, metric=GRADE | TRUSTED).verdict == "ungated"
    marks["kind"] = [4, 5] * 15
    passed = [gate.name for gate in judged(marks, marks, metric=GRADE | TRUSTED).gates]
    assert passed == ["whole run", "quiz::kind"]


@pytest.mark.parametrize("before", [None, [5] * 30])
def test_a_limit_on_the_run_alone_is_not_passed_either(before):
    report = judged([5] * 30, before, metric=GRADE | TRUSTED, gates=[{"above": 3.5}], differing=0)
    assert [gate.name for gate in report.skipped] == ["quiz::correct above 3.5"]


def test_a_limit_on_losses_rests_on_the_judge_from_the_first_reply_that_differs():
    def skipped(differing):
        fields = {"metric": PAIRWISE | TRUSTED, "gates": [{"max_count": 0}], "differing": differing}
        return len(judged([0] * 30, [0] * 30, **fields).skipped)

    assert (skipped(0), skipped(1)) == (0, 1)


def test_a_gate_that_it_fails_still_fails():
    assert judged([2] * 30, metric=GRADE | TRUSTED, gates=[{"above": 3.5}]).verdict == "fail"
