"""The terminal summary, the Markdown and the job summary of a run with several baselines."""

from pathlib import Path

import pytest

from pytest_modeleval.evaluation.saving import save_new_run
from pytest_modeleval.gates.verdict import decide_run
from pytest_modeleval.records import Key, Reply
from pytest_modeleval.reports import github, markdown
from pytest_modeleval.reports.terminal import summary
from pytest_modeleval.runs.schema import Confidence
from tests.made_runs import against_all, flips, made_run

AFTER = [[False, False]] * 20 + [[True, False]] * 10 + [[True, True]] * 30
PERFECT = [[True, True]] * 60


def with_trials_and_calibration(before):
    run = made_run(AFTER, before, confidence="correct")
    run.results.confidence.update(dict.fromkeys(run.results.replies, Confidence("80", 0.8)))
    run.results.replies[Key("quiz", "1", 0)] = Reply("cut", "length")
    return run


@pytest.fixture
def decision():
    """It passes against base1 and base3, and fails against base2, which also had replies cut off."""
    runs = [with_trials_and_calibration(before) for before in (AFTER, PERFECT, AFTER)]
    runs[1].baseline.replies[Key("quiz", "2", 0)] = Reply("cut", "length")
    return decide_run(against_all(runs))


@pytest.mark.parametrize("verbose", [False, True])
def test_the_terminal_says_once_what_does_not_depend_on_the_baseline(decision, verbose):
    by_baseline, _, shared = "\n".join(summary(decision, verbose=verbose)).partition(
        "-- for all baselines --"
    )
    for text in ("quiz::correct by trial", "calibration: ECE"):
        assert (by_baseline.count(text), shared.count(text)) == (0, 1)
    assert by_baseline.count("cut off by the token limit") == 3


def test_the_markdown_leads_with_what_failed_and_says_the_rest_once(decision):
    text = markdown.render(decision)
    assert "| base2 | fail | 1 of 1 |\n| base1 | pass | 0 of 1 |\n| base3 | pass | 0 of 1 |" in text
    assert [line for line in text.splitlines() if line.startswith("##") and "Item" not in line] == [
        "## Failed gates",
        "### Why quiz::correct vs base2 failed",
        "## Settings",
        "## Results vs base2",
        "## Results vs base1",
        "## Results vs base3",
        "## Results for all baselines",
        "### Trials of quiz::correct",
        "### Calibration of quiz::correct",
        "## Passed gates",
        "## Lost in quiz::correct vs base2",
    ]
    assert text.count("calibration: ECE") == 1


def test_a_job_summary_that_is_cut_keeps_the_baseline_that_failed(tmp_path, monkeypatch):
    after, before = flips(lost=20, right=20)
    unmoved = {f"metric{number}": after for number in range(30)}
    runs = [made_run({"correct": after, **unmoved}, {"correct": was, **unmoved}) for was in (after, before)]
    save_new_run(against_all(runs), tmp_path / "run")
    monkeypatch.setattr(github, "SUMMARY_BYTES", 2000)
    text = github.notice(tmp_path / "run", 1, Path()).summary
    assert text.endswith(github.CUT)
    assert "| quiz::correct vs base2 | FAILED |" in text
    assert "| 20/0 |" in text.partition("## Results vs base2")[2]
    assert "vs base1" not in text


def test_an_unconfirmed_drop_stands_at_the_top_and_names_its_baseline():
    after, before = flips(lost=4, right=16)
    decision = decide_run(against_all([made_run(after, after), made_run(after, before)]))
    warning = "Unconfirmed: quiz::correct vs base2 is 20.0 points below"
    assert summary(decision)[0].startswith(warning)
    assert warning in markdown.render(decision).partition("## Settings")[0]
