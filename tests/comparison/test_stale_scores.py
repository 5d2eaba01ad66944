"""Stored scores are put side by side only while they still hold."""

import json
import shutil

import pytest

pytestmark = pytest.mark.slow

BANNED = {
    "file": 'pathlib.Path("banned.txt").read_text()',
    "variable": 'os.environ["BANNED"]',
}
SCORER = """
    import os, pathlib
    from pytest_modeleval import scorer

    @scorer({traits})
    def clean(text): return text != {banned}
    """
TEST = """
    import os, pathlib, pytest

    BANNED = {banned}

    @pytest.mark.modeleval("quiz.eval.toml")
    def test_clean(reply, record):
        {check}

    def test_ordinary():
        pathlib.Path("ordinary-test-ran").touch()
    """
COMMANDS = ["compare base new", "compare base new --unpaired", "history base new", "size --runs base new"]


def ban(project, monkeypatch, word):
    project.write("banned.txt", word)
    monkeypatch.setenv("BANNED", word)


def write_metric(project, kind, source="file"):
    if kind in ("scorer", "costly"):
        project.suite('[metrics]\nclean = "clean"', n=20)
        project.write(
            "conftest.py", SCORER.format(traits=f"costly={kind == 'costly'}", banned=BANNED[source])
        )
    else:
        project.suite("[metrics]", n=20)
        check = "assert reply.text != BANNED" if kind == "test" else 'record("fine", reply.text != BANNED)'
        project.write("evals/test_quiz.py", TEST.format(banned=BANNED[source], check=check))
    project.replies("good.jsonl", n=20)
    project.replies("rude.jsonl", range(10), n=20)


def move_runs_away(project, monkeypatch, tmp_path, *runs):
    for run in runs:
        shutil.copytree(project.path / run, tmp_path / run)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("scorer", "file"),
        ("scorer", "variable"),
        ("costly", "file"),
        ("test", "file"),
        ("recorded", "variable"),
    ],
)
def test_scores_from_before_an_edit_are_refused(project, monkeypatch, kind, source):
    write_metric(project, kind, source)
    ban(project, monkeypatch, "never")
    project.baseline("rude.jsonl", out="new")
    ban(project, monkeypatch, "no")
    project.baseline("good.jsonl")
    assert project.run("new", baseline="base").ret == 1
    for command in COMMANDS if (kind, source) == ("scorer", "file") else COMMANDS[:1]:
        status, printed = project.cli(*command.split())
        assert (status, "was stored as True in new, and scores False today" in printed) == (4, True), printed


@pytest.mark.parametrize("kind", ["scorer", "recorded"])
def test_scores_that_hold_give_the_figures_of_pytest(project, monkeypatch, kind):
    write_metric(project, kind)
    ban(project, monkeypatch, "no")
    project.baseline("good.jsonl")
    project.baseline("rude.jsonl", out="new")
    project.run("new", baseline="base", out="gated")
    (project.path / "ordinary-test-ran").unlink(missing_ok=True)
    project.write("pyproject.toml", '[tool.modeleval]\nmodel = "py:echo:right"')
    project.write("pytest.ini", "[pytest]\naddopts = -p xdist -n 2 -x -k q1 --junitxml=junit.xml")
    monkeypatch.chdir(project.path / "evals")
    status, printed = project.cli("compare", "../base", "../new", "--json")
    assert (status, json.loads(printed)["metrics"]) == (1, project.read("gated/report.json")["metrics"])
    left_behind = {path.name for path in project.path.iterdir()}
    assert not left_behind & {"junit.xml", "runs", "calls.txt", "ordinary-test-ran"}


def test_away_from_the_project_a_run_must_hold_its_baselines_scores(project, monkeypatch, tmp_path):
    write_metric(project, "test")
    ban(project, monkeypatch, "no")
    project.baseline("good.jsonl")
    project.baseline("rude.jsonl", out="alone")
    project.run("rude.jsonl", baseline="base", out="gated")
    move_runs_away(project, monkeypatch, tmp_path, "base", "alone", "gated")
    assert project.cli("compare", "base", "gated")[0] == 1
    status, printed = project.cli("compare", "base", "alone")
    assert (status, "there is no evals/test_quiz.py" in printed) == (4, True)


@pytest.mark.parametrize("kind", ["scorer", "test"])
def test_shards_that_saw_different_variables_are_not_merged(project, monkeypatch, kind):
    write_metric(project, kind, "variable")
    ban(project, monkeypatch, "no")
    project.baseline("good.jsonl")
    for out, shard, word in (("s1", 1, "no"), ("lenient", 2, "never"), ("s2", 2, "no")):
        ban(project, monkeypatch, word)
        project.baseline("rude.jsonl", f"--modeleval-shard={shard}/2", baseline="base", out=out)
    status, printed = project.cli("merge", "s1", "lenient", "--out", "merged")
    assert (status, "stored as True in lenient" in printed) == (4, True)
    assert project.cli("merge", "s1", "s2", "--out", "merged")[0] == 1


def test_a_built_in_scorer_reads_its_file_as_it_is_today(project):
    project.suite('[metrics]\nclean = { scorer = "refusal", phrases = "words.txt", lower_is_better = true }')
    project.write("evals/words.txt", "never")
    project.baseline(project.replies("good.jsonl"))
    project.baseline(project.replies("rude.jsonl", range(20)), out="new")
    project.write("evals/words.txt", "no")
    assert project.run("new", baseline="base", out="gated").ret == 1
    status, printed = project.cli("compare", "base", "new", "--json")
    assert (status, json.loads(printed)["metrics"]) == (1, project.read("gated/report.json")["metrics"])


def test_a_judge_with_no_revision_must_have_judged_both_runs_at_one_time(project):
    project.write("bench.py", "import pathlib\ndef judge(m): return pathlib.Path('verdict').read_text()")
    project.write("verdict", "VERDICT: no")
    project.suite('[metrics]\ncorrect = { scorer = "judge", rubric = "It is right." }', n=5)
    for suffix, words in (("", []), ("-pinned", ["--modeleval-judge-revision=1"])):
        project.baseline("py:echo:right", "--modeleval-judge=py:bench:judge", *words, out=f"base{suffix}")
        project.baseline("py:echo:wrong", "--modeleval-judge=py:bench:judge", *words, out=f"new{suffix}")
    status, printed = project.cli("compare", "base", "new")
    assert (status, "Its judge states no revision" in printed) == (4, True)
    assert project.cli("compare", "base-pinned", "new-pinned")[0] != 4

    project.write("verdict", "VERDICT: yes")
    project.run("new", "--modeleval-judge=py:bench:judge", "--modeleval-fresh", baseline="base", out="gated")
    printed = project.cli("compare", "base", "gated", "--json")[1]
    assert json.loads(printed)["metrics"][0]["change"]["won"] == 0


def test_a_scorer_that_reads_the_baselines_reply_is_run_again_too(project, monkeypatch):
    write_metric(project, "scorer")
    scorer = SCORER.format(traits="", banned=BANNED["variable"])
    project.write(
        "conftest.py",
        scorer.replace("(text): return", "(text, *, baseline): return text == baseline.text or"),
    )
    ban(project, monkeypatch, "never")
    project.baseline("good.jsonl")
    project.baseline("rude.jsonl", baseline="base", out="new")
    assert project.cli("compare", "base", "new")[0] == 0
    ban(project, monkeypatch, "no")
    status, printed = project.cli("compare", "base", "new")
    assert (status, "was stored as True in new" in printed) == (4, True)


def test_compare_does_not_pass_a_metric_that_has_stopped_applying(project):
    metrics = '[metrics]\ncorrect = "exact"\nkept = "keeps_constraints"'
    project.suite(metrics, rules=[{"turn": 1, "scorer": "regex", "pattern": "[0-9]"}])
    project.baseline(project.replies("a.jsonl"))
    project.suite(metrics, rules=[])
    project.baseline("a.jsonl", out="new")
    status, printed = project.cli("compare", "base", "new")
    assert (status, "quiz::kept applied to the baseline's replies" in printed) == (1, True)
