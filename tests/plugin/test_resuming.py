"""Replies of a model that may have changed are reused only on request."""

import shlex

import pytest

pytestmark = pytest.mark.slow

SERVED = """
    import pathlib, echo

    def say(messages):
        weights = pathlib.Path("weights").read_text()
        if weights.endswith("flaky") and "say 30" in messages[-1]["content"]:
            raise OSError("offline")
        return echo.right(messages) if weights.startswith("good") else echo.wrong(messages)
    """
MODEL = "py:served:say"


@pytest.fixture(autouse=True)
def served(project):
    project.suite()
    project.write("served.py", SERVED)
    project.write("weights", "good, flaky")


def test_new_weights_do_not_pass_on_the_old_replies(project):
    project.baseline(project.replies("a.jsonl"))
    assert project.run(MODEL, baseline="base", out="new").ret == 1
    project.write("weights", "bad")
    message = project.refused(MODEL, baseline="base", out="new")
    assert "--modeleval-resume" in message
    assert "--modeleval-fresh" in message
    assert len(project.calls()) == 39
    assert project.run(MODEL, "--modeleval-fresh", baseline="base", out="new").ret == 1
    assert (project.metric("new")["k"], project.read("new/manifest.json")["reused"]) == (0, 0)


@pytest.mark.parametrize("role", ["--baseline", "--modeleval-judge"])
def test_the_baseline_and_the_judge_may_have_changed_too(project, role):
    if role == "--modeleval-judge":
        project.suite('[metrics.kind]\nscorer = "judge"\nrubric = "Is it kind?"')
    arguments = (project.replies("a.jsonl"), role, MODEL)
    project.run(*arguments, out="new")
    assert f"{MODEL} may have changed" in project.refused(*arguments, out="new")


def test_the_printed_command_resumes_and_counts_what_it_reused(project):
    last = next(line for line in project.run(MODEL, "--modeleval-fresh").outlines if "To resume" in line)
    project.write("weights", "good")
    assert project.pytester.runpytest_inprocess(*shlex.split(last.partition(": pytest ")[2])).ret == 0
    (folder,) = (project.path / "runs").iterdir()
    assert (project.read(f"{folder}/manifest.json")["reused"], len(project.calls())) == (39, 40)


@pytest.mark.parametrize("revision", [(), ("--modeleval-revision", "1")])
def test_replies_that_were_dropped_stay_dropped_for_a_later_resume(project, revision):
    project.run(MODEL, *revision, out="new")
    (project.path / "weights").unlink()
    assert project.run(MODEL, *revision, "--modeleval-fresh", out="new").ret == 1
    project.write("weights", "bad")
    assert project.metric(project.baseline(MODEL, *revision, "--modeleval-resume", out="new"))["k"] == 0


@pytest.mark.parametrize("arguments", [(), ("--modeleval-fresh", "--modeleval-out", "new")])
def test_resuming_needs_a_folder_and_its_replies(project, arguments):
    assert "--modeleval-resume needs" in project.refused(MODEL, "--modeleval-resume", *arguments)
