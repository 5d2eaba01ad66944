"""An endpoint or a function can change behind its name. Nothing that it said before may hide that."""

import pytest

from tests.labels.judged_runs import label
from tests.made_runs import loaded

pytestmark = pytest.mark.slow

APP = """
    import pathlib, echo

    def say(messages):
        answer = echo.right(messages)
        return answer if pathlib.Path("prompt").read_text() == "good" else "no"
    """
MODEL = "py:app:say"


@pytest.fixture
def app(project):
    project.suite(n=12)
    project.write("app.py", APP)
    project.write("prompt", "good")
    project.write("pyproject.toml", '[tool.modeleval]\nrevision = "prod"')
    project.baseline(MODEL)
    return project


def test_a_model_with_its_baselines_name_and_revision_is_asked_afresh(app):
    assert app.run(MODEL, baseline="base").ret == 0
    app.write("prompt", "broken")
    assert app.run(MODEL, baseline="base", out="run").ret == 1
    assert (app.metric("run")["k"], app.read("run/manifest.json")["reused"]) == (0, 0)
    assert app.metric(app.baseline(MODEL, out="next"))["k"] == 0


def test_so_is_one_whose_baseline_is_run_alongside(app):
    app.write("prompt", "broken")
    app.run(MODEL, baseline=MODEL, out="run")
    assert (app.metric("run")["k"], app.metric("run")["change"]["won"]) == (0, 0)


def test_another_revision_than_the_baselines_is_still_cached(app):
    for _ in range(2):
        assert app.run(MODEL, "--modeleval-revision=2", "--modeleval-vary=revision", baseline="base").ret == 0
    assert len(app.calls()) == 2 * 12


BENCH = """
    import pathlib, re

    def judge(messages):
        quality = int(re.search(r"quality (\\d)", messages[0]["content"])[1])
        return "VERDICT: " + ("yes" if quality >= int(pathlib.Path("bar").read_text()) else "no")
    """
JUDGE = "--modeleval-judge=py:bench:judge"


def graded(project, name, good, fair):
    """Of 100 replies, `good` pass a strict judge, and `fair` more pass a lenient one."""
    qualities = [2] * good + [1] * fair + [0] * (100 - good - fair)
    project.rows(name, [{"id": f"q{i}", "output": f"{name} quality {q}"} for i, q in enumerate(qualities)])
    return name


def check_a_strict_judge(project):
    project.suite('[metrics.correct]\nscorer = "judge"\nrubric = "It is good."', n=100)
    project.write("bench.py", BENCH)
    project.write("bar", "2")
    project.baseline(graded(project, "a.jsonl", 60, 30), JUDGE)
    label(loaded(project.path / "base"), project.path / "labels")


def unchecked(project, run):
    return project.read(f"{run}/manifest.json")["suites"]["quiz"]["metrics"]["correct"]["unchecked"]


@pytest.mark.parametrize("defaults", ["", 'judge-revision = "prod"'])
def test_a_judge_that_turned_lenient_grades_both_runs_again(project, defaults):
    project.write("pyproject.toml", f"[tool.modeleval]\n{defaults}")
    check_a_strict_judge(project)
    project.write("bar", "1")
    assert project.run(graded(project, "b.jsonl", 30, 30), JUDGE, baseline="base", out="run").ret == 1
    assert project.metric("run")["change"]["lost"] == 30
    assert "changed behind its name" in unchecked(project, "run")
    assert project.cli("compare", "base", "run", "--out", "compared")[0] == 1
    assert project.metric("compared")["change"]["lost"] == 30


def test_a_judge_that_has_not_changed_stays_checked(project):
    check_a_strict_judge(project)
    assert project.run(graded(project, "b.jsonl", 60, 0), JUDGE, baseline="base", out="run").ret == 0
    assert project.cli("compare", "base", "run")[0] == 0


def test_a_judge_that_passes_everything_is_not_checked_though_no_labelled_reply_is_in_the_run(project):
    check_a_strict_judge(project)
    project.baseline(graded(project, "later.jsonl", 60, 30), JUDGE, out="later")
    project.write("bar", "0")
    assert project.run(graded(project, "b.jsonl", 0, 0), JUDGE, baseline="later", out="run").ret == 1
    assert "changed behind its name" in unchecked(project, "run")


def test_a_few_flipped_verdicts_do_not_end_the_check(project):
    check_a_strict_judge(project)
    project.baseline(graded(project, "later.jsonl", 60, 5), JUDGE, out="later")
    project.write("bar", "1")
    assert project.run(graded(project, "b.jsonl", 60, 5), JUDGE, baseline="later").ret == 0


def test_compare_refuses_verdicts_from_different_times_unless_a_revision_vouches(project):
    check_a_strict_judge(project)
    project.write("bar", "1")
    project.baseline(graded(project, "b.jsonl", 30, 30), JUDGE, out="apart")
    status, printed = project.cli("compare", "base", "apart")
    assert (status, "--model apart --baseline base --modeleval-judge py:bench:judge" in printed) == (4, True)
    for name in "ab":
        project.baseline(f"{name}.jsonl", JUDGE, "--modeleval-judge-revision=1", out=name)
    assert project.cli("compare", "a", "b", "--out", "compared")[0] == 1
    assert project.metric("compared")["change"]["lost"] == 30
