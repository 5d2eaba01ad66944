import os
import shutil
from pathlib import Path

import pytest

from pytest_modeleval.runs.store import load_finished_run


def files(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in Path(folder).iterdir()}


def store_two_runs(project):
    project.suite()
    project.baseline(project.replies("a.jsonl", wrong=[1]), out="runs/base")
    project.baseline(project.replies("b.jsonl"), baseline="runs/base", out="runs/next")


@pytest.fixture
def team(project):
    project.once(store_two_runs)
    return project


def test_the_run_becomes_the_baseline_without_its_own(team):
    team.write("runs/base/NOTES.md", "ours")
    before, old = files("runs/next"), files("runs/base")
    assert team.cli("promote", "runs/next")[0] == 0
    new = files("runs/base")
    assert (files("runs/next"), new.keys(), new["items.jsonl"]) == (before, old.keys(), old["items.jsonl"])
    assert len(set(new["outputs.jsonl"].splitlines()) - set(old["outputs.jsonl"].splitlines())) == 1
    team.baseline("b.jsonl", baseline="runs/base", out="again")
    assert team.metric("again")["change"]["baseline"]["k"] == 40


@pytest.mark.parametrize(("metric", "kept"), [("exact", False), ("latency", True), ("own", True)])
def test_times_stay_only_where_a_metric_may_read_them(project, metric, kept):
    project.suite(f'[metrics]\nm = "{metric}"', n=3)
    project.write("conftest.py", "from pytest_modeleval import scorer\n@scorer\ndef own(text): return True")
    project.baseline("py:echo:right", out="first")
    project.write("pyproject.toml", '[tool.modeleval]\nbaseline = "evals/base"')
    assert project.cli("promote", "first")[0] == 0
    assert ["seconds" in row for row in project.read("evals/base/outputs.jsonl")] == [kept] * 3


def test_a_failed_run_needs_a_reason_which_is_stored(team):
    team.run(team.replies("c.jsonl", wrong=range(20)), baseline="runs/base", out="bad")
    for words in ([], ["--reason", " "]):
        status, said = team.cli("promote", "bad", *words)
        assert (status, "failed quiz::correct" in said) == (4, True)
    assert team.cli("promote", "bad", "--reason", "half the size")[0] == 0
    assert team.read("runs/base/manifest.json")["promoted"] == "half the size"


def test_what_would_weaken_the_gate_or_lose_files_is_refused(team):
    team.run("b.jsonl", "-k", "q1", out="part")
    team.suite(name="other")
    team.baseline("b.jsonl", paths=["evals/other.eval.toml"], out="other")
    team.write("site/manifest.json", "{}")
    before = files("runs/base"), files("evals"), files("site")
    for words, cause in [
        (["part"], "'partial'"),
        (["other"], "did not run evals/quiz.eval.toml"),
        (["evals"], "not a stored run"),
        (["runs/base"], "would replace"),
        (["runs/next", "--to", "evals"], "not a stored run"),
        (["runs/next", "--to", "a.jsonl"], "not a stored run"),
        (["runs/next", "--to", "site"], "not the manifest of a run"),
    ]:
        status, said = team.cli("promote", *words)
        assert (status, cause in said) == (4, True), said
    assert (files("runs/base"), files("evals"), files("site")) == before


def test_a_crash_at_any_step_leaves_the_old_baseline_or_the_new(team, monkeypatch):
    """A copy of the folder before each change to it is what a kill there would leave."""
    old, new = (load_finished_run(Path(name)).manifest.id for name in ("runs/base", "runs/next"))
    states = []

    def copying(change):
        def changed(*args, **keys):
            states.append(shutil.copytree("runs/base", Path("states", str(len(states)))))
            return change(*args, **keys)

        return changed

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, copying(getattr(os, name)))
        assert team.cli("promote", "runs/next")[0] == 0
    found = [load_finished_run(state).manifest.id for state in states]
    turn = found.index(new)
    assert (set(found[:turn]), set(found[turn:])) == ({old}, {new})
    for state in (states[turn - 1], states[turn], states[turn + 4]):
        assert team.cli("promote", "runs/next", "--to", state)[0] == 0
        assert files(state) == files("runs/base")


@pytest.mark.parametrize("baseline", [None, "bad.jsonl"])
@pytest.mark.parametrize("items", [40, 39, 41])
def test_a_run_that_would_fail_against_the_baseline_needs_a_reason(team, baseline, items):
    team.suite(n=items)
    team.run(team.replies("bad.jsonl", wrong=range(40), n=items), baseline=baseline, out="bad")
    before = files("runs/base")
    status, said = team.cli("promote", "bad")
    assert (status, "it fails quiz::correct" in said, files("runs/base")) == (4, True, before)
    assert team.cli("promote", "bad", "--reason", "on purpose")[0] == 0


def test_a_run_is_held_against_the_baseline_that_is_there_now(team):
    team.baseline(team.replies("c.jsonl", wrong=range(20)), out="runs/weak")
    team.baseline("c.jsonl", baseline="runs/weak", out="level")
    assert team.cli("promote", "runs/next", "--to", "runs/weak")[0] == 0
    assert team.cli("promote", "level", "--to", "runs/weak")[0] == 4


def test_another_revision_or_seed_does_not_excuse_a_drop(project):
    project.suite()
    project.baseline("py:echo:right", "--modeleval-revision=1", out="runs/base")
    project.baseline("py:echo:wrong", "--modeleval-revision=2", "--modeleval-seed=1", out="bad")
    assert project.cli("promote", "bad")[0] == 4


def test_a_run_that_would_pass_or_is_of_other_questions_needs_no_reason(team):
    team.baseline(team.replies("c.jsonl", wrong=range(10)), out="lower")
    team.write("pyproject.toml", "[tool.modeleval]\ntolerance = 0.3")
    status, said = team.cli("promote", "lower")
    assert (status, "compared" in said) == (0, False)
    team.suite(prompt=lambda i: f"spell {i}", answer="other")
    team.baseline("c.jsonl", out="other")
    status, said = team.cli("promote", "other")
    assert (status, "could not be compared" in said) == (0, True)


def test_a_changed_test_does_not_excuse_a_drop(project):
    project.suite("[metrics]")
    test = 'import pytest\n@pytest.mark.modeleval("quiz.eval.toml")\ndef test_it(reply): assert reply.text'
    project.write("evals/test_quiz.py", test)
    project.baseline(project.replies("a.jsonl"), out="runs/base")
    project.write("evals/test_quiz.py", test + ".isdigit()")
    project.baseline(project.replies("b.jsonl", range(40)), out="bad")
    status, said = project.cli("promote", "bad")
    assert (status, "--model bad --baseline runs/base" in said) == (4, True)
    assert project.cli("promote", project.baseline("a.jsonl", out="same"))[0] == 0


def test_a_sampled_run_comes_with_a_way_to_an_unbiased_baseline(project):
    project.suite()
    assert "seed" not in project.cli("promote", project.baseline("py:echo:right", out="greedy"))[1]
    project.suite("[decoding]\ntemperature = 1.0\nseed = 4")
    status, said = project.cli("promote", project.baseline("py:echo:right", out="best"))
    assert (status, "best of several" in said, "another seed (--modeleval-seed 5" in said) == (0, True, True)
    project.baseline("py:echo:right", "--modeleval-seed", 5, baseline="none", out="again")
    assert project.cli("promote", "again")[0] == 0
    project.write("pyproject.toml", "[tool.modeleval]\nseed = 5")
    project.baseline("py:echo:right", baseline="runs/base", out="next")
