"""Checking a judge whose verdicts are marks, or wins and losses. And trusting one that is not checked."""

import json
from dataclasses import replace

import pytest
from sklearn.metrics import cohen_kappa_score

from pytest_modeleval.errors import Misuse
from pytest_modeleval.gates.verdict import decide_run
from pytest_modeleval.labels.applying import with_labels
from pytest_modeleval.labels.judge_check.check import check
from pytest_modeleval.labels.judge_check.judged_metric import judged_metrics
from pytest_modeleval.labels.review import command as review
from pytest_modeleval.labels.store import label_files, read_labels
from pytest_modeleval.records import Identity, Reply, Score
from tests.labels.judged_runs import command, graded_run, judged_run, label, preferred_run, stored

TRUST = {"trust_judge": True, "reason": "day one"}
MARKS = [1, 2, 3, 4, 5] * 12


def checked(run, folder):
    return check(judged_metrics(run.compared())[0], read_labels(folder))


def decided(run, folder):
    return decide_run(with_labels(run.compared(), folder))


def one_off(case):
    return case.verdict + (1 if case.verdict < 3 else -1)


def test_marks_that_are_all_near_pass_by_weighted_kappa(tmp_path):
    label(graded_run(MARKS, model="earlier"), tmp_path, one_off)
    result = checked(graded_run(MARKS), tmp_path)
    by_people = [mark + (1 if mark < 3 else -1) for mark in MARKS]
    assert result.agreement.rate.value == 0
    assert result.agreement.kappa.value == pytest.approx(
        cohen_kappa_score(by_people, MARKS, weights="quadratic")
    )
    assert result.problem is None
    assert "weighted kappa 0.6" in result.summary


def test_the_sample_holds_each_mark_and_its_weights_undo_that(tmp_path):
    marks = [5] * 940 + [1, 2, 3] * 20

    def truth(case):
        return 4 if case.verdict == 5 else case.verdict

    run = graded_run(marks)
    label(run, tmp_path, truth, count=80)
    result = checked(run, tmp_path)
    assert result.agreement.table.counts.sum(axis=0).tolist() == [20, 20, 20, 0, 20]
    of_the_whole_run = cohen_kappa_score([min(mark, 4) for mark in marks], marks, weights="quadratic")
    assert result.agreement.kappa.value == pytest.approx(of_the_whole_run)


def test_where_raters_differ_the_mark_farther_from_the_judges_counts(tmp_path):
    run = graded_run([2, 4])
    label(run, tmp_path, lambda _: 2)
    label(run, tmp_path, lambda _: 5, rater="second")
    result = checked(run, tmp_path)
    assert sorted((pair.judged, pair.reference) for pair in result.pairs) == [("2", "5"), ("4", "2")]
    assert result.stand_ins is None
    label(run, tmp_path, lambda _: 3, rater="third")
    assert list(checked(run, tmp_path).stand_ins.values()) == [3, 3]


def test_a_judge_whose_marks_have_all_risen_has_changed(tmp_path):
    endpoint = {"judge": Identity(name="http://localhost/v1#big", backend="endpoint")}
    label(graded_run(MARKS, model="earlier", metric=endpoint), tmp_path)
    for earlier, has_changed in (([3] * 10, True), ([3, 5] * 5, False)):
        before = [Score(4, overturns=mark) for mark in earlier] + [4] * 50
        summary = checked(graded_run(MARKS, before, metric=endpoint), tmp_path).summary
        assert ("changed behind its name" in summary) is has_changed


def test_a_checked_preference_gates_other_pairs(tmp_path):
    label(preferred_run([1, -1, 0] * 20, model="earlier"), tmp_path)
    decision = decide_run(with_labels(preferred_run([-1] * 15 + [0] * 45), tmp_path))
    assert [gate.finding for gate in decision.gates] == [
        "The baseline's reply was preferred in 15 of 60 pairs, and this model's in 0."
    ]


def test_a_label_of_a_pair_says_nothing_of_another_baseline(tmp_path):
    compared = preferred_run([1] * 8)
    label(compared, tmp_path, lambda _: -1)
    assert decide_run(with_labels(compared, tmp_path)).reports[0].metrics[0].change.lost == 8
    for key in compared.baselines[0].results.replies:
        compared.baselines[0].results.replies[key] = Reply("another")
    assert "not checked" in decide_run(with_labels(compared, tmp_path)).gates[0].finding


def test_equal_replies_go_to_no_rater_and_flatter_no_judge(tmp_path):
    compared = preferred_run([1] * 5 + [0] * 60)
    for key in list(compared.run.results.replies)[5:]:
        compared.run.results.replies[key] = compared.baselines[0].results.replies[key]
    label(compared, tmp_path)
    assert len([line for line in read_labels(tmp_path) if line.kind == "verdict"]) == 5
    assert decide_run(with_labels(compared, tmp_path)).verdict == "pass"


def test_labels_replace_a_judge_that_learnt_nothing_until_they_are_withdrawn(tmp_path):
    compared = preferred_run([Score(0, counts={"order_changed": 1})] * 12, gates=[TRUST])
    label(compared, tmp_path, lambda _: 1)
    labelled = with_labels(compared, tmp_path)
    assert decide_run(labelled).verdict == "pass"
    assert "learnt nothing" in decide_run(with_labels(labelled, tmp_path / "none")).gates[0].finding


def test_the_same_words_after_other_steps_are_another_reply(tmp_path):
    def after_calling(tool):
        run = judged_run([True])
        [key] = run.results.replies
        steps = [
            {"role": "user", "content": "question 1"},
            {"role": "assistant", "content": "", "tool_calls": [{"name": tool, "arguments": {}}]},
            {"role": "tool", "content": "ok"},
            {"role": "assistant", "content": "Refunded."},
        ]
        run.results.replies[key] = Reply("Refunded.", transcript=steps)
        return run

    label(after_calling("refund"), tmp_path)
    assert checked(after_calling("refund"), tmp_path).stand_ins
    assert checked(after_calling("look_up"), tmp_path).stand_ins is None

    # A run from before judges saw the steps keeps the labels that it was given without them.
    without_steps = judged_run([True])
    without_steps.results.replies.update(dict.fromkeys(without_steps.results.replies, Reply("Refunded.")))
    label(without_steps, tmp_path)
    old = after_calling("look_up")
    assert checked(replace(old, manifest=old.manifest.model_copy(update={"format": 2})), tmp_path).stand_ins


# Trust.


def test_labels_that_all_give_the_judges_one_mark_neither_check_it_nor_end_the_trust(tmp_path):
    label(graded_run([5] * 60, model="earlier"), tmp_path)
    [gate] = decided(graded_run(MARKS, MARKS, gates=[TRUST]), tmp_path).gates
    assert "trusted, not checked. Reason" in gate.finding


def test_trust_ends_when_people_find_the_judge_wanting(tmp_path):
    run = graded_run(MARKS, MARKS, gates=[TRUST])
    earlier = graded_run(MARKS, model="earlier")
    label(earlier, tmp_path, lambda case: 6 - case.verdict, stop_after=49)
    [gate] = decided(run, tmp_path).gates
    assert gate.passed
    assert "trusted, not checked (49 of 50 labels). Reason: day one." in gate.finding

    label(earlier, tmp_path, lambda case: 6 - case.verdict)
    [gate] = decided(run, tmp_path).gates
    assert not gate.passed
    assert "trust_judge does not hold" in gate.finding


def test_a_checked_judge_is_no_longer_called_trusted(tmp_path):
    trusted = with_labels(graded_run(MARKS, MARKS, gates=[TRUST]).compared(), tmp_path)
    label(graded_run(MARKS, model="earlier"), tmp_path)
    record = with_labels(trusted, tmp_path).run.manifest.suites["quiz"].metrics["correct"]
    assert (record.trusted, record.unchecked) == (None, None)


def test_trust_is_for_one_metric_and_loosens_nothing_else(tmp_path):
    right, wrong = [True] * 10, [False] * 10
    run = judged_run({"a": wrong, "b": right}, {"a": right, "b": right}, gates=[TRUST])
    findings = {gate.name: gate.finding for gate in decided(run, tmp_path).gates if not gate.passed}
    assert "100.0 points below the baseline" in findings["quiz::a"]
    assert "not checked: people have labelled 0" in findings["quiz::b"]


# Importing.


def imported(run, verdicts, tmp_path):
    rows = "".join(f"{number},{verdict}\n" for number, verdict in enumerate(verdicts, 1))
    (tmp_path / "table.csv").write_text(f"id,verdict\n{rows}")
    command(review, stored(run, tmp_path / "run"), "--import", tmp_path / "table.csv", "--rater", "first")
    return [line.value for line in read_labels(tmp_path / "labels") if line.kind == "verdict"]


@pytest.mark.parametrize(
    ("run", "written", "values"),
    [
        (graded_run([3] * 3), ["1", "1.0", ""], [1, 1]),
        (preferred_run([0] * 4), ["Won", "tie", "LOST", "worse"], [1, 0, -1, -1]),
    ],
)
def test_marks_and_outcomes_are_imported(tmp_path, monkeypatch, run, written, values):
    monkeypatch.chdir(tmp_path)
    stored_values = imported(run, written, tmp_path)
    assert [(value, type(value)) for value in stored_values] == [(value, int) for value in values]
    [file] = label_files(tmp_path / "labels")
    assert {json.loads(line)["format"] for line in file.read_text().splitlines()} == {2}


@pytest.mark.parametrize(
    ("run", "written"),
    [(graded_run([3]), "6"), (graded_run([3]), "3.5"), (graded_run([3]), "yes"), (preferred_run([0]), "1")],
)
def test_a_label_off_the_scale_is_refused(tmp_path, monkeypatch, run, written):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Misuse, match=f"line 2: verdict = '{written}'"):
        imported(run, [written], tmp_path)
    assert not (tmp_path / "labels").exists()


def test_a_run_with_nothing_to_label_does_not_ask_for_its_labels(tmp_path):
    [metric] = judged_metrics(judged_run([None] * 3).compared())
    problem = check(metric, []).problem
    assert "label another run" in problem
    assert "to go" not in problem
