"""One run over many machines."""

import shutil
import subprocess
import sys

import pytest

from tests.project import until
from tests.servers import FakeServer, Response, free_port

pytestmark = pytest.mark.slow

TEST = """
    import pytest

    @pytest.mark.modeleval("quiz.eval.toml")
    def test_digit(item, reply, record):
        if item.id == "q3":
            record("rare", True)
        assert reply.text.isdigit()
    """


def run_shards(project, count, model="b.jsonl"):
    for number in range(1, count + 1):
        shard = f"{number}/{count}"
        result = project.run(model, "--modeleval-shard", shard, baseline="base", out=f"s{number}")
        assert (result.ret, project.verdict(f"s{number}")) == (0, "shard")
        result.stdout.fnmatch_lines(["This is one shard*"])
    return [f"s{number}" for number in range(1, count + 1)]


@pytest.mark.parametrize(("items", "count"), [(40, 3), (4, 6)])
def test_merged_shards_equal_the_whole_run(project, items, count):
    project.suite(n=items, category=lambda i: "ab"[i % 2])
    project.write("evals/test_quiz.py", TEST)
    project.baseline(project.replies("a.jsonl"))
    assert project.run(project.replies("b.jsonl", range(12)), baseline="base", out="whole").ret == 1
    status, printed = project.cli("merge", *reversed(run_shards(project, count)), "--out", "merged")
    assert status == 1
    assert "FAILED quiz::correct" in printed
    assert project.content("merged") == project.content("whole")
    assert project.run("b.jsonl", baseline="merged").ret == 0


def test_gaps_overlaps_and_unlike_settings_are_refused(project):
    project.suite()
    project.baseline(project.replies("a.jsonl"))
    run_shards(project, 2, "a.jsonl")
    project.run("a.jsonl", "--modeleval-shard", "1/2", baseline="base", out="again")
    project.run("a.jsonl", "--modeleval-shard", "2/3", baseline="base", out="third")
    project.run("a.jsonl", "--modeleval-shard", "2/2", out="alone")
    project.run(project.replies("b.jsonl", [1]), "--modeleval-shard", "2/2", baseline="base", out="other")
    for shards, message in (
        (["s1"], "shard 2/2 is missing"),
        (["s1", "s1", "s2"], "named twice"),
        (["s1", "s2", "again"], "are both shard 1/2"),
        (["s1", "third"], "different ways"),
        (["s1", "other"], "subject.model.hash"),
        (["s1", "alone"], "baseline"),
        (["s1", "base"], "not that of a finished shard"),
    ):
        status, printed = project.cli("merge", *shards, "--out", "merged")
        assert (status, message in printed) == (4, True), printed
    assert not (project.path / "merged").exists()
    assert "modeleval merge" in project.refused("a.jsonl", baseline="s1")


def test_a_remote_worker_scores_an_endpoints_replies(project, tmp_path):
    project.suite(n=10)
    project.write("pytest.ini", "[pytest]\ntestpaths = evals")
    there = shutil.copytree(project.path, tmp_path / "there")
    address = f"127.0.0.1:{free_port()}"
    log = project.path / "gateway.log"
    command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    with log.open("w") as output, subprocess.Popen(command, stdout=output) as gateway, FakeServer() as server:
        try:
            project.baseline(server.model)
            until(lambda: "Entering Accept loop" in log.read_text())
            result = project.run(
                server.model,
                "--baseline=base",
                "--dist=load",
                "--tx",
                f"socket={address}//chdir={there}",
                out="far",
                paths=(),
            )
        finally:
            gateway.kill()
        assert result.ret == 0
        assert project.content("far") == project.content(
            project.baseline(server.model, out="near", baseline="base")
        )


def test_a_failed_ordinary_test_fails_the_merged_run(project):
    project.suite()
    project.baseline("py:echo:right", "--modeleval-revision", "1")
    project.write("evals/test_plain.py", "import os\ndef test_plain(): assert os.path.exists('s2')")
    for number in "12":
        shard = ("--modeleval-revision", "1", "--modeleval-shard", f"{number}/2")
        project.run("py:echo:right", *shard, out=f"s{number}")
    status, printed = project.cli("merge", "s2", "s1", "--out", "merged")
    manifest = project.read("merged/manifest.json")
    assert (manifest["failed_tests"], manifest["reused"]) == (["evals/test_plain.py::test_plain"], 40)
    assert (status, "test_plain" in printed) == (1, True)


def test_shards_agree_on_what_a_server_does_not_take_whichever_items_they_hold(project):
    def no_seed(body):
        return Response({"error": "unknown field"}, 400) if "seed" in body else "0"

    project.suite(n=1)
    with FakeServer(no_seed, sees_probes=True) as server:
        for number in (1, 2):
            project.baseline(server.model, f"--modeleval-shard={number}/2", out=f"s{number}")
    assert project.cli("merge", "s1", "s2", "--out", "merged")[0] == 0
    assert project.read("merged/manifest.json")["subject"]["model"]["unsent"] == ["seed"]


@pytest.fixture
def two_runs_of_one_function(project):
    project.suite()
    project.write(
        "bot.py", "import pathlib, echo\ndef say(m): return pathlib.Path('dress').read_text() + echo.right(m)"
    )
    for run, dress in (("good", ""), ("bad", "not ")):
        project.write("dress", dress)
        project.baseline("py:bot:say", out=run)


@pytest.mark.parametrize(("role", "said"), [("baseline", "its baseline"), ("model", "its replayed run")])
def test_two_runs_behind_one_name_are_not_merged(project, two_runs_of_one_function, role, said):
    runs = {"model": "good", "baseline": "bad", role: "current"}
    for out, shard, run in (("s1", 1, "good"), ("s2", 2, "bad"), ("alike", 2, "good")):
        shutil.rmtree(project.path / "current", ignore_errors=True)
        shutil.copytree(project.path / run, project.path / "current")
        project.baseline(runs["model"], f"--modeleval-shard={shard}/2", baseline=runs["baseline"], out=out)
    status, printed = project.cli("merge", "s1", "s2", "--out", "merged")
    assert (status, f"{said} is not the one that s1 had" in printed) == (4, True)
    assert project.cli("merge", "s1", "alike", "--out", "merged")[0] == 0


def test_shards_of_two_versions_of_a_pipeline_are_not_merged(project):
    project.suite('pipeline = "wrap:ask"', n=8)
    project.write("evals/wrap.py", "from words import END\ndef ask(q, model): return model(q.prompt + END)")
    for out, shard, end in (("s1", 1, ""), ("alike", 2, ""), ("s2", 2, " please")):
        project.write("words.py", f"END = {end!r}")
        project.baseline("py:echo:right", f"--modeleval-shard={shard}/2", out=out)
    status, printed = project.cli("merge", "s1", "s2", "--out", "merged")
    assert (status, "code of wrap:ask" in printed) == (4, True)
    assert project.cli("merge", "s1", "alike", "--out", "merged")[0] == 0


@pytest.mark.parametrize(("still_right", "verdict"), [((), "incomplete"), ((0,), "ungated")])
@pytest.mark.parametrize("count", [2, 6])
def test_a_baseline_at_the_floor_is_judged_on_the_whole_run(project, still_right, verdict, count):
    project.suite(n=10)
    project.baseline(project.replies("b.jsonl", n=10))
    project.suite(n=10, answer=lambda i: str(i) if i in still_right else "broken")
    project.run("b.jsonl", baseline="base", out="whole")
    project.cli("merge", *run_shards(project, count), "--out", "merged")
    project.cli("compare", "base", project.baseline("b.jsonl", out="alone"), "--out", "compared")
    assert [project.verdict(run) for run in ("whole", "merged", "compared")] == [verdict] * 3
