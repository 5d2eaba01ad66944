"""Whatever breaks, no run passes that should not, nothing hangs, and nothing stored is harmed."""

import errno
import os
import signal
import sqlite3

import psutil
import pytest

from tests.project import until

pytestmark = pytest.mark.slow

DYING = """
    import os, pathlib, echo

    def say(messages):
        if messages[-1]["content"] == "say 30" and not pathlib.Path("mended").exists():
            os._exit(9)
        return echo.right(messages)
    """
ONE_AT_A_TIME = ("--modeleval-concurrency", "1")


def gone(pids):
    return not any(psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie" for pid in pids)


@pytest.mark.parametrize("workers", [(), ("-n", "2")])
def test_a_crashed_host_leaves_an_incomplete_run_that_resumes(project, workers):
    project.suite()
    project.write("dying.py", DYING)
    result = project.run("py:dying:say", *ONE_AT_A_TIME, *workers, out="run")
    assert (result.ret, project.verdict("run")) == (1, "incomplete")
    result.stdout.fnmatch_lines(["*the model host died with status 9*"])
    assert "unfinished run of another model" in project.refused("py:echo:right", out="run")
    project.write("mended", "")
    assert project.run("py:dying:say", "--modeleval-resume", out="run").ret == 0
    assert project.metric("run")["k"] == len(project.calls()) == 40


def test_a_failed_call_is_an_error_and_is_not_cached(project):
    project.suite()
    project.write("dying.py", DYING.replace("os._exit(9)", "raise OSError('offline')"))
    assert project.run("py:dying:say", "--modeleval-revision", "1", out="run").ret == 1
    assert [row["id"] for row in project.read("run/outputs.jsonl") if "offline" in row.get("error", "")] == [
        "q30"
    ]
    project.write("mended", "")
    assert project.metric(project.baseline("py:dying:say", "--modeleval-revision", "1"))["k"] == 40
    assert len(project.calls()) == 40


def test_a_crashed_worker_makes_the_run_incomplete(project):
    project.suite()
    project.write(
        "conftest.py",
        """
        import os
        from pytest_modeleval import scorer

        @scorer
        def fatal(text):
            return text != "7" or os._exit(1)
        """,
    )
    project.suite('scorer = "fatal"')
    assert project.run(project.replies("a.jsonl"), "-n", "2", out="run").ret == 1
    assert project.verdict("run") == "incomplete"


def test_a_module_that_cannot_be_collected_leaves_no_finished_run(project):
    project.suite()
    project.write("evals/test_broken.py", "import absent")
    assert project.run(project.replies("a.jsonl"), "--continue-on-collection-errors", out="run").ret == 1
    assert project.verdict("run") == "incomplete"


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 2), (signal.SIGKILL, -9)])
def test_an_interrupted_run_leaves_no_process_and_resumes(project, how, status):
    project.suite(n=100)
    with project.start("py:echo:slow", *ONE_AT_A_TIME, out="run") as process:
        until(lambda: len(project.calls()) > 10)
        children = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        assert "another run is writing there" in project.refused("py:echo:slow", out="run")
        os.kill(process.pid, how)
        printed, _ = process.communicate(timeout=60)
    assert (process.returncode, "--modeleval-resume" in printed) == (status, how == signal.SIGINT)
    until(lambda: gone(children), 10)
    assert "run" in project.refused("py:echo:slow", baseline="run")
    project.baseline("py:echo:slow", "--modeleval-resume", out="run")
    assert len(project.calls()) <= 101
    assert project.content("run") == project.content(project.baseline("py:echo:slow"))


def test_a_full_disk_is_no_pass(project, monkeypatch):
    project.suite()
    project.baseline(project.replies("a.jsonl"))
    syncs = []

    def fill_up(descriptor):
        syncs.append(descriptor)
        if len(syncs) > 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        result = project.run("a.jsonl", baseline="base", out="new")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*could not be stored in new: No space left on device*"])
    assert "has not finished" in project.refused("a.jsonl", baseline="new")
    assert project.run("a.jsonl", baseline="base", out="new").ret == 0


def test_the_cache_is_keyed_by_all_that_changes_a_reply(project):
    def new_calls(keys, *args):
        project.suite(keys, n=2)
        before = len(project.calls())
        assert project.run("py:echo:right", *args).ret == 0
        return len(project.calls()) - before

    stated = ("--modeleval-revision", "1")
    assert [new_calls(""), new_calls("")] == [2, 2]
    assert [new_calls("", *stated), new_calls("", *stated)] == [2, 0]
    assert new_calls("", "--modeleval-revision", "2") == 2
    assert new_calls("", *stated, "--modeleval-fresh") == 2
    assert new_calls("trials = 2", *stated) == 2
    assert new_calls("[decoding]\nmax_new_tokens = 5", *stated) == 2
    assert new_calls("system = 'Hush.'", *stated) == 2


@pytest.mark.parametrize("damage", ["header", "value", "folder"])
def test_a_damaged_cache_costs_only_time(project, cache_folder, damage):
    project.suite()
    project.baseline("py:echo:right", "--modeleval-revision", "1")
    file = cache_folder / "replies.sqlite"
    if damage == "value":
        with sqlite3.connect(file) as db:
            db.execute("""UPDATE entries SET value = CAST('{"output": "no"}' AS BLOB)""")
        db.close()
    elif damage == "header":
        file.write_bytes(b"junk" * 100 + file.read_bytes()[400:])
    else:
        file.unlink()
        file.mkdir()
    project.baseline("py:echo:right", "--modeleval-revision", "1", out="again")
    assert project.content("again") == project.content("base")


def test_two_runs_share_the_cache(project):
    project.suite(n=150)
    runs = [project.start("py:echo:right", "--modeleval-revision", "1", out=name) for name in "ab"]
    for process in runs:
        process.communicate(timeout=120)
    assert [process.returncode for process in runs] == [0, 0]
    assert project.content("a") == project.content("b")


def test_a_function_that_was_edited_resumes_with_none_of_its_old_replies(project):
    project.suite()
    project.write("dying.py", DYING.replace("os._exit(9)", "raise OSError"))
    assert project.run("py:dying:say", out="run").ret == 1
    project.write("dying.py", "def say(messages): return 'broken'")
    assert project.metric(project.baseline("py:dying:say", "--modeleval-resume", out="run"))["k"] == 0
