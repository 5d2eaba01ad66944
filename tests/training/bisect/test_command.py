import json
import os
import signal
import subprocess
import sys

import pytest

from pytest_modeleval.cli import main
from pytest_modeleval.training import pytest_process
from tests.project import until

MODELS = """
import pathlib, time
from echo import right, wrong

a = b = right
d = wrong

def c(messages):
    if pathlib.Path("hang").exists():
        pathlib.Path("hanging").touch()
        time.sleep(600)
    return wrong(messages)
"""
INTERRUPTIBLE = """
import signal
from pytest_modeleval.cli import main

# A shell's background job inherits a Ctrl-C that is ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
exit(main())
"""


@pytest.fixture
def in_process(project, monkeypatch):
    """Each run is made in this process, which saves starting Python. Gives the model of each run."""
    models = []

    def run(command, quiet):
        words = command[command.index("pytest") + 1 :]
        models.extend(word.partition("=")[2] for word in words if word.startswith("--modeleval-model="))
        result = project.pytester.runpytest_inprocess(*words)
        return pytest_process.Ended(int(result.ret), result.stdout.str() + result.stderr.str())

    monkeypatch.setattr(pytest_process, "_run", run)
    return models


def checkpoints(project, *losses, n=40):
    """A suite, its baseline, and a file of replies for each checkpoint, which has lost so many items."""
    project.suite(n=n)
    project.baseline(project.replies("start.jsonl", n=n))
    return [project.replies(f"step-{at}.jsonl", range(lost), n=n) for at, lost in enumerate(losses, 1)]


def bisect(capsys, *words):
    """The exit status and the JSON."""
    capsys.readouterr()
    status = main(["bisect", "--json", *words])
    return status, json.loads(capsys.readouterr().out)


def kept(project):
    return sorted(path.parent.name for path in project.path.glob("runs/*/*/manifest.json"))


@pytest.mark.usefixtures("in_process")
def test_a_cliff_of_6_points_at_the_eleventh_of_16_is_named_in_6_runs(project, capsys):
    def replies(name, step):
        # Each has 10 wrong of 200, and not the same ones. From the eleventh on, 12 more are.
        wrong = {*range(8), 100 + step, 150 + step, *range(10, 22 if step >= 11 else 10)}
        return project.replies(name, wrong, n=200)

    project.suite(n=200)
    project.baseline(replies("start.jsonl", 0))
    names = [replies(f"step-{step}.jsonl", step) for step in range(1, 17)]
    capsys.readouterr()
    assert main(["bisect", *names, "--baseline", "base"]) == 1
    printed = capsys.readouterr()
    assert (
        "The first checkpoint that fails is step-11.jsonl, after step-10.jsonl, which passes." in printed.out
    )
    assert "FAILED quiz::correct: 6.0 points below the baseline" in printed.out
    assert "That took 6 runs for 16 checkpoints. It assumes a single point of change" in printed.out
    assert printed.err.count("modeleval bisect: run ") == len(kept(project)) == 6
    assert project.cli(*printed.out.rpartition("modeleval ")[2].split())[0] == 0

    # The kept runs are listed oldest first, and make a history.
    status, text = project.cli("history", *sorted(project.path.glob("runs/*/[0-9]*")))
    assert (status, "11-step-11.jsonl, from " in text) == (0, True)


@pytest.mark.parametrize(
    ("losses", "status", "words"),
    [
        ((20, 0, 20), 1, "The first checkpoint, step-1.jsonl, already fails, and so does the last."),
        ((0, 20, 0), 0, "The last checkpoint, step-3.jsonl, passes"),
        ((20, 0, 0), 1, "Are they oldest first?"),
    ],
)
def test_with_no_change_to_find_only_the_ends_are_run(project, in_process, losses, status, words):
    ended, text = project.cli("bisect", *checkpoints(project, *losses), "--baseline", "base")
    assert (ended, in_process) == (status, ["step-3.jsonl", "step-1.jsonl"])
    assert words in text
    assert "single point of change" in text


@pytest.mark.usefixtures("in_process")
def test_no_kept_verdict_outlives_what_it_rested_on(project, capsys):
    names = checkpoints(project, 0, 8, 9, n=16)
    project.suite('[metrics]\ncorrect = "stated_number"', n=16)
    project.write("evals/test_allowed.py", ALLOWED)
    project.write("banned.txt", "none")

    def first_failing():
        return bisect(capsys, *names, "--baseline", "base")[1]["first_failing"]

    assert first_failing() == "step-2.jsonl"
    project.rows("step-2.jsonl", [{"id": f"q{i}", "output": f"It is {i}."} for i in range(16)])
    assert first_failing() == "step-3.jsonl"

    # Nothing that a run stores tells of this file.
    project.write("banned.txt", "It is")
    assert first_failing() == "step-2.jsonl"

    project.write("banned.txt", "none")
    project.write("pyproject.toml", "[tool.modeleval]\ntolerance = 0.6")
    assert first_failing() is None
    # This search did not run the second, whose run would mislead a history of `runs/bisect-*/*`.
    assert kept(project) == [".2-step-2.jsonl", "1-step-1.jsonl", "3-step-3.jsonl"]


@pytest.mark.usefixtures("in_process")
def test_quick_runs_count_and_a_history_leaves_them_out(project, capsys):
    project.suite(n=200)
    project.baseline(project.replies("start.jsonl", n=200))
    names = [
        project.replies(f"step-{at}.jsonl", range(lost), n=200) for at, lost in enumerate((0, 1, 120), 1)
    ]
    _, found = bisect(capsys, *names, "--baseline", "base", "--modeleval-quick", "0.1", "--out", "kept")
    assert found["first_failing"] == "step-3.jsonl"
    folders = [run["run"] for run in found["runs"]]
    assert [project.read(f"{one}/manifest.json")["status"] for one in folders] == [
        "quick",
        "quick",
        "partial",
    ]

    whole = project.baseline("step-2.jsonl", out="whole")
    status, text = project.cli("history", "base", *folders, whole)
    assert status == 0
    assert "kept/1-step-1.jsonl, kept/2-step-2.jsonl, which passed early." in text
    assert "kept/3-step-3.jsonl, which failed quiz::correct early." in text


ALLOWED = """
import pathlib, pytest

@pytest.mark.modeleval("quiz.eval.toml")
def test_allowed(reply):
    assert pathlib.Path("banned.txt").read_text() not in reply.text
"""


def test_pytests_paths_and_options_go_anywhere_and_defaults_do_not_take_over(project, in_process, capsys):
    names = checkpoints(project, 0, 10, 30)
    project.write("other/test_broken.py", "def test_it(): assert False")
    project.write(
        "pyproject.toml", '[tool.modeleval]\nmodel = "start.jsonl"\nout = "mine"\nbaseline = "base"'
    )
    status, found = bisect(capsys, "evals", *names, "--modeleval-tolerance", "0.5", "--out", "kept")
    assert (status, found["first_failing"]) == (1, "step-3.jsonl")
    assert [run["run"] for run in found["runs"]] == [f"kept/{n}-step-{n}.jsonl" for n in (1, 2, 3)]
    assert not (project.path / "mine").exists()

    status, found = bisect(capsys, "--baseline", "base", *names, "--baseline=step-1.jsonl", "--", "evals")
    assert found["runs"][1]["failed_gates"] == ["quiz::correct vs base", "quiz::correct vs step-1.jsonl"]

    status, found = bisect(capsys, *names)
    assert status == 1
    assert "step-1.jsonl: its gates passed, but pytest exited with 1" in found["error"]


@pytest.mark.usefixtures("in_process")
def test_folders_of_one_name_get_a_run_each(project, capsys):
    checkpoints(project)
    names = [project.replies(f"{one}/final.jsonl", range(lost)) for one, lost in (("a", 0), ("b", 20))]
    assert bisect(capsys, *names, "--baseline", "base")[1]["first_failing"] == "b/final.jsonl"
    assert kept(project) == ["1-final.jsonl", "2-final.jsonl"]


@pytest.mark.usefixtures("in_process")
def test_a_run_with_no_verdict_is_neither_a_pass_nor_a_failure(project, capsys):
    names = checkpoints(project, 0, 0, 20)
    words = [*names, "--baseline", "base", "--out", "kept"]
    assert bisect(capsys, *words)[1]["first_failing"] == "step-3.jsonl"

    project.replies("step-2.jsonl", n=39)
    status, found = bisect(capsys, *words)
    assert status == 4
    assert found["error"].startswith("step-2.jsonl: step-2.jsonl: lacks replies")
    assert "So far, step-1.jsonl passes and step-3.jsonl fails." in found["error"]
    assert project.verdict("kept/2-step-2.jsonl") == "pass", "a refusal loses no kept run"

    status, found = bisect(capsys, *words, "-k", "q1")
    assert status == 1
    assert "its verdict is 'incomplete', which is neither a pass nor a failure" in found["error"]
    status, found = bisect(capsys, *names)
    assert (status, "nothing was gated" in found["error"]) == (4, True)
    assert not list(project.path.glob("runs/*"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("c-1000 c-200 c-30", "run: modeleval bisect c-30 c-200 c-1000 --baseline=base"),
        ("first c-1000 c-200 -x", "run: modeleval bisect first c-200 c-1000 --baseline=base -x"),
        ("c-30 ./c-30/", "c-30 is named twice"),
        ("c-30 evals", "two checkpoints or more, and got 1"),
        ("c-30 c-31 c-200", "there is no folder 'c-31'"),
        ("c-30 c-200 logs", "logs: holds no model and no eval test"),
        ("--modeleval-quick 0.02 c-30 c-200", "Name the checkpoints together, oldest first, and then"),
        ("c-30 c-200 --keep-order c-1000", "c-1000 stands apart"),
        ("c-30 c-200 --model=c-1000", "--model: each checkpoint is the model in turn"),
        ("c-30 c-200 --modeleval-shard 1/2", "a shard has no verdict"),
        ("c-30 c-200 --out logs", "logs: holds something other than a bisect of these checkpoints"),
        ("c-30 http://me:secret@127.0.0.1/v1#b", "holds credentials"),
    ],
)
def test_mistakes_are_refused_before_any_run(project, in_process, words, message):
    project.suite()
    for file in ("c-30/config.json", "c-200/adapter_config.json", "c-1000/config.json", "first/config.json"):
        project.write(file, "{}")
    project.write("logs/events", "")
    status, text = project.cli("bisect", *words.split(), "--baseline", "base")
    assert (status, in_process) == (4, [])
    assert message in text
    assert "secret" not in text


@pytest.mark.slow
def test_after_ctrl_c_it_resumes_and_asks_a_function_again_unless_told_that_it_is_unchanged(
    project, in_process, capsys
):
    checkpoints(project)
    project.write("models.py", MODELS)
    project.write("hang", "")
    words = ["py:models:a", "py:models:c", "py:models:d", "--baseline", "base"]
    command = [sys.executable, "-c", INTERRUPTIBLE, "bisect", *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as child:
        until(lambda: (project.path / "hanging").exists() or child.poll() is not None)
        os.killpg(child.pid, signal.SIGINT)
        said = child.communicate()[1]
    assert child.returncode == 2
    assert "So far, py:models:a passes and py:models:d fails." in said
    assert len(project.calls()) == 80

    (project.path / "hang").unlink()
    _, found = bisect(capsys, *words, "--modeleval-resume")
    assert found["first_failing"] == "py:models:c"
    assert [run["cached_replies"] for run in found["runs"]] == [40, 0, 40]
    assert len(project.calls()) == 120

    # This search asks afresh, and stops after one run. Resuming it must not reach back to the one before.
    bisect(capsys, *words, "-k", "q1", "--out", str(next(project.path.glob("runs/*"))))
    _, found = bisect(capsys, *words, "--modeleval-resume")
    first, middle, last = (run["cached_replies"] for run in found["runs"])
    assert first == middle == 0 < last < 40
