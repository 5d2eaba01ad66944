from collections import Counter
from dataclasses import replace

import pytest

from pytest_modeleval.labels.judge_check.check import check
from pytest_modeleval.labels.judge_check.judged_metric import judged_metrics
from pytest_modeleval.labels.judge_check.sampling import draw
from pytest_modeleval.labels.store import read_labels
from pytest_modeleval.records import Row, Score
from tests.labels.judged_runs import JUDGE, judged_run, label, labelled, stored
from tests.made_runs import loaded

VERDICTS = [True] * 120 + [False] * 80
UNREADABLE = Score(None, error="no verdict")


def record(run, folder):
    return labelled(run, folder).manifest.suites["quiz"].metrics["correct"]


def checked(run, folder):
    return check(judged_metrics(run.compared())[0], read_labels(folder))


def values(results):
    return [scores["correct"].value for scores in results.scores.values()]


def test_a_judge_is_unchecked_until_50_labels(tmp_path):
    run = judged_run(VERDICTS)
    assert "`modeleval review RUN --metric quiz::correct`" in record(run, tmp_path).unchecked
    label(run, tmp_path, stop_after=49)
    assert "labelled 49 of its verdicts" in record(run, tmp_path).unchecked
    label(run, tmp_path, stop_after=49, rater="second")
    assert "labelled 49 of its verdicts" in record(run, tmp_path).unchecked
    label(run, tmp_path, stop_after=50)
    found = record(run, tmp_path)
    assert found.unchecked is None
    assert "kappa 1.0000" in found.note
    assert "Corrected for its mistakes: 60.0%" in found.note


def test_a_judge_that_people_contradict_is_unchecked(tmp_path):
    run = judged_run(VERDICTS)
    label(run, tmp_path, lambda case: int(case.key.id) % 2 == 0)
    assert "its kappa with human labels is" in record(run, tmp_path).unchecked


def test_agreeing_on_one_verdict_shows_nothing(tmp_path):
    run = judged_run([True] * 200)
    label(run, tmp_path)
    assert "one verdict" in record(run, tmp_path).unchecked


def test_labels_by_a_model_neither_check_nor_stand_in(tmp_path):
    run = judged_run(VERDICTS)
    label(run, tmp_path, count=None, human=False)
    assert "200 replies labelled by a model" in record(run, tmp_path).unchecked


def test_the_check_holds_for_the_next_checkpoint_and_the_next_release(tmp_path):
    label(judged_run(VERDICTS), tmp_path)
    moved = JUDGE.model_copy(update={"name": "elsewhere/small", "device": "cuda", "engine": "new"})
    later = judged_run(
        [True] * 50 + [False] * 150, model="later", metric={"fingerprint": "g", "judge": moved}
    )
    assert "Corrected for its mistakes: 25.0%" in record(later, tmp_path).note


@pytest.mark.parametrize(
    "change",
    [
        {"judge": JUDGE.model_copy(update={"hash": "cd34"})},
        {"options": {"rubric": "It is polite."}},
        {"tools": "judge prompt 000000000000"},
    ],
)
def test_the_check_belongs_to_one_judge_rubric_and_prompt(tmp_path, change):
    label(judged_run(VERDICTS), tmp_path)
    assert (
        "another judge, prompt or rubric" in record(judged_run(VERDICTS, metric=change), tmp_path).unchecked
    )


def test_the_check_of_ones_own_scorer_lasts_while_its_code_does(tmp_path):
    label(judged_run(VERDICTS, metric={"scorer": "mine"}), tmp_path)
    assert record(judged_run(VERDICTS, metric={"scorer": "mine"}), tmp_path).unchecked is None
    assert record(judged_run(VERDICTS, metric={"scorer": "mine", "fingerprint": "g"}), tmp_path).unchecked


@pytest.mark.parametrize(("options", "column"), [({}, "rubric"), ({"rubric": "It is {{ Tone }}."}, "tone")])
def test_a_rubric_in_the_data_is_part_of_the_check(tmp_path, options, column):
    def with_row(**row):
        run = judged_run(VERDICTS, metric={"options": options})
        return replace(
            run, items={"quiz": {i: replace(v, row=Row(row)) for i, v in run.items["quiz"].items()}}
        )

    label(with_row(**{column: "kind"}), tmp_path)
    assert record(with_row(**{column: "kind"}, source="new"), tmp_path).unchecked is None
    assert "since changed" in record(with_row(**{column: "brief"}), tmp_path).unchecked


def test_labels_already_given_check_a_new_judge(tmp_path):
    label(judged_run(VERDICTS), tmp_path)
    other = judged_run([not v for v in VERDICTS], metric={"judge": JUDGE.model_copy(update={"hash": "cd34"})})
    label(other, tmp_path, stop_after=0)
    assert checked(other, tmp_path).agreement.kappa.value < -0.9


def test_the_sample_spreads_over_verdicts_and_categories():
    run = judged_run([True] * 940 + [False] * 60, categories=["rare"] * 3 + ["common"] * 997)
    (metric,) = judged_metrics(run.compared())
    cases, _ = draw(metric, 60, 0)
    strata = Counter((case.item.category, case.verdict) for case in cases)
    assert strata == {("common", True): 29, ("rare", True): 1, ("common", False): 30}
    assert cases == draw(metric, 60, 0)[0] != draw(metric, 60, 1)[0]
    assert len({case.verdict for case in cases[::2]}) == 2


def test_weights_recover_the_whole_runs_figures(tmp_path):
    # The judge is wrong on all of the category "hard", and right elsewhere.
    categories = ["hard"] * 90 + ["easy"] * 910
    run = judged_run([False] * 950 + [True] * 50, categories=categories)
    label(run, tmp_path, lambda case: case.verdict or case.item.category == "hard")
    found = checked(run, tmp_path)
    assert found.agreement.table.counts.tolist() == [[50, 5], [0, 45]]
    assert found.agreement.catch.value == pytest.approx(50 / 140)
    assert found.corrected.figure.value == pytest.approx(0.14)
    # Unweighted, kappa would be 0.9, and the judge would pass.
    assert found.agreement.kappa.value == pytest.approx(0.4886, abs=1e-4)
    assert not found.can_gate


def test_the_latest_label_counts_and_a_split_counts_against_the_judge(tmp_path):
    run = judged_run(VERDICTS)
    label(run, tmp_path, lambda case: not case.verdict)
    label(run, tmp_path)
    assert checked(run, tmp_path).agreement.kappa.value == 1
    label(run, tmp_path, lambda case: not case.verdict, stop_after=7, rater="second")
    found = checked(run, tmp_path)
    assert sum(pair.reference != pair.judged for pair in found.pairs) == 7


def test_labels_replace_scores_only_when_the_baseline_has_them_too(tmp_path):
    run = judged_run([True, UNREADABLE, False], [True, True, UNREADABLE])
    label(replace(run, baseline=None), tmp_path, lambda case: case.key.id != "1", count=None)
    assert "(3 to go)" in record(run, tmp_path).unchecked
    assert labelled(run, tmp_path).results == run.results
    label(run, tmp_path, lambda case: case.key.id != "1", count=None)
    after = labelled(run, tmp_path)
    assert values(after.results) == values(after.baseline) == [False, True, True]
    assert not any(scores["correct"].error for scores in after.results.scores.values())
    assert record(run, tmp_path).unchecked is None
    assert "Human labels stand in" in record(run, tmp_path).note
    assert record(judged_run([True, True, False], model="later"), tmp_path).unchecked


def test_a_stored_run_does_not_check_people_against_themselves(tmp_path):
    run, labels = judged_run([*VERDICTS, UNREADABLE]), tmp_path / "labels"
    label(run, labels, lambda case: int(case.key.id) % 2 == 0, count=None)
    again = loaded(stored(labelled(run, labels), tmp_path / "run"))
    label(again, labels, lambda case: int(case.key.id) % 2 == 0)
    assert checked(again, labels).agreement.kappa.value == pytest.approx(0)
    assert labelled(again, labels).results == again.results
    without = labelled(again, tmp_path / "none")
    assert values(without.results) == [*VERDICTS, None]
    assert without.manifest.suites["quiz"].metrics["correct"].note is None


def test_a_reply_that_reads_like_a_label_is_not_one(tmp_path):
    score = Score(False, "human label (judge: yes)")
    run = loaded(stored(judged_run([score]), tmp_path / "run"))
    assert [found["correct"] for found in labelled(run, tmp_path).results.scores.values()] == [score]


def test_a_judge_that_gives_numbers_is_never_gated(tmp_path):
    assert "gives numbers" in record(judged_run([0.5, 0.7]), tmp_path).unchecked
