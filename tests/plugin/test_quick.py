"""`--modeleval-quick`, from the command line to the reports. `tests/gates` has the rule's own tests."""

import json
import threading
from xml.etree import ElementTree

import pytest

from pytest_modeleval import Misuse, evaluate
from tests.servers import FakeServer, Response, last_text

N = 400
QUICK = "--modeleval-quick=0.1"
SAME = "--modeleval-revision=one"
"""It fixes the drawn order, and lets replies be cached."""

COUNTING_SCORER = """
    import pathlib
    from pytest_modeleval import scorer

    @scorer
    def counted(text, answer) -> bool:
        with pathlib.Path("scored.txt").open("a") as log:
            print(answer, file=log)
        return text == answer
"""
PYTHON_TEST = """
    import os, pathlib, pytest

    @pytest.fixture(scope="module")
    def resource():
        with pathlib.Path("NAME.log").open("a") as log:
            print(os.getpid(), file=log)

    @pytest.mark.xdist_group("NAME")
    @pytest.mark.modeleval("NAME.eval.toml")
    def test_digits(reply, resource):
        assert reply.text.isdigit()

    def test_ordinary(): pass
"""


@pytest.fixture
def team(project):
    project.suite(n=N)
    project.replies("a.jsonl", n=N)
    return project


def lines(project, name):
    return (project.path / name).read_text().split()


def counted(project, run="new"):
    """How many items the run passed on."""
    manifest = project.read(f"{run}/manifest.json")
    assert (project.verdict(run), manifest["status"]) == ("pass", "quick")
    return manifest["passed_early"]["counted"]


def drawn(project, run):
    return {row["id"] for row in project.read(f"{run}/scores.jsonl")}


def right_replies(project, **sizes):
    rows = [{"suite": name, "id": f"q{i}", "output": str(i)} for name in sizes for i in range(sizes[name])]
    return project.rows("a.jsonl", rows).name


def last_word(body):
    return last_text(body).split()[-1]


def test_every_report_says_what_was_shown_and_none_lists_the_items_that_were_not_needed(team):
    result = team.run("a.jsonl", QUICK, "--junitxml=junit.xml", "-v", baseline="a.jsonl", out="new")
    items = counted(team)
    assert result.ret == 0
    assert items < N / 5
    assert len(result.outlines) < items + 50
    result.assert_outcomes(passed=len(drawn(team, "new")) + len(team.read("new/report.json")["gates"]))

    shown = team.read("new/report.json")["passed_early"]
    assert (shown["margin"], shown["counted"], shown["items"]) == (0.1, items, N)
    assert f"{items} of {N}" in shown["summary"]
    assert "10.0 points" in shown["summary"]
    assert shown["summary"] in result.stdout.str()
    for name in ("new/report.md", "new/report.html"):
        assert shown["summary"] in (team.path / name).read_text().replace("\\", "")
    junit = ElementTree.parse(team.path / "junit.xml")
    assert shown["summary"] in [one.get("value") for one in junit.iter("property")]
    assert [suite.get("skipped") for suite in junit.iter("testsuite")] == ["0"]


def test_a_run_that_passed_early_is_no_baseline_and_can_be_shown(team):
    team.run("a.jsonl", QUICK, baseline=team.baseline("a.jsonl"), out="new")
    assert "--modeleval-quick 0" in team.refused("a.jsonl", baseline="new")
    for command in (("promote", "new"), ("compare", "new", "base"), ("compare", "base", "new")):
        status, said = team.cli(*command)
        assert (status, "passed on a sample" in said) == (4, True), command
    assert team.cli("merge", "new", "--out", "merged")[0] == 4
    assert team.cli("show", "new", "--all")[0] == 0


def test_a_clear_drop_fails_early(team):
    result = team.run(team.replies("b.jsonl", range(N // 2), n=N), QUICK, baseline="a.jsonl", out="new")
    assert (result.ret, team.verdict("new")) == (1, "fail")
    assert len(drawn(team, "new")) < N / 4
    assert "For the scores, run it in full, with --modeleval-quick 0" in result.stdout.str()
    assert "Its rates" not in result.stdout.str()
    assert "stopped early" in team.refused("a.jsonl", baseline="new")


def test_a_run_that_is_not_decided_early_is_an_ordinary_one(team):
    team.suite(n=60)
    team.replies("a.jsonl", n=60)
    team.replies("b.jsonl", wrong=(3, 7), n=60)
    team.run("b.jsonl", baseline="a.jsonl", out="full")
    team.run("b.jsonl", "--modeleval-quick=0.001", baseline="a.jsonl", out="new")
    assert team.content("new") == team.content("full")
    assert team.run("b.jsonl", baseline="new").ret == 0


def test_what_is_not_needed_is_neither_asked_for_nor_scored_and_a_full_run_reuses_the_rest(project):
    project.write("conftest.py", COUNTING_SCORER)
    project.suite('scorer = "counted"', n=N)
    project.replies("a.jsonl", n=N)

    project.run("py:echo:right", QUICK, SAME, baseline="a.jsonl", out="new")
    items = counted(project)
    assert items <= len(project.calls()) < N / 4
    assert len(lines(project, "scored.txt")) == 2 * len(drawn(project, "new")) < 2.5 * items + 16

    project.run("py:echo:right", SAME, baseline="a.jsonl", out="full")
    assert project.read("full/manifest.json")["reused"] >= items
    assert project.metric("full")["n"] == N


def test_an_endpoint_gets_at_most_a_quarter_more_calls_than_are_counted(project):
    """Under xdist. `tests/evaluation/test_waves.py` simulates larger layouts."""
    sizes = {"large": 700, "small": 100, "smaller": 90, "smallest": 80}
    for name, size in sizes.items():
        project.suite(n=size, name=name, prompt=lambda i, name=name: f"{name}: say {i}")
    right_replies(project, **sizes)
    with FakeServer(last_word, gather=8) as server:
        project.run(server.model, "--modeleval-quick=0.02", "-n", "2", baseline="a.jsonl", out="new")
    assert counted(project) <= len(server.bodies) <= 1.25 * counted(project) + 8
    assert counted(project) < 450
    assert server.most_in_flight == 8


def test_wrong_replies_that_come_late_are_still_counted_in_their_place(team):
    team.write(
        "late.py",
        """
        import time

        def model(messages):
            number = int(messages[-1]["content"].split()[-1])
            if number % 3:
                return str(number)
            time.sleep(0.2)
            return "no"
        """,
    )
    team.run("py:late:model", QUICK, "--modeleval-concurrency=256", baseline="a.jsonl", out="new")
    assert team.verdict("new") == "fail"


def test_the_order_follows_the_candidate(team):
    def items(out, *options):
        team.run("py:echo:right", QUICK, *options, baseline="a.jsonl", out=out)
        return team.read(f"{out}/manifest.json")["passed_early"]["seed"], drawn(team, out)

    first = items("first", SAME)
    assert items("again", SAME) == first
    assert items("other", "--modeleval-revision=two")[1] != first[1]
    assert items("unknown")[0] == team.read("unknown/manifest.json")["id"]


def test_a_live_baseline_and_a_judge_do_only_what_is_drawn(project):
    project.write(
        "others.py",
        """
        import pathlib

        def log(name):
            with pathlib.Path(name).open("a") as calls:
                print("call", file=calls)

        def old(messages):
            log("old.txt")
            return messages[-1]["content"].split()[-1]

        def judge(messages):
            log("judge.txt")
            return "VERDICT: yes"
        """,
    )
    gate = '[[gate]]\nmetric = "apt"\ntrust_judge = true\nreason = "day one"'
    metrics = '[metrics]\ncorrect = "exact"\napt = { scorer = "judge", rubric = "It is a number." }'
    project.suite(f"{metrics}\n{gate}", n=N)
    project.replies("a.jsonl", n=N)
    others = ("--baseline=py:others:old", "--modeleval-judge=py:others:judge")
    project.run("py:echo:right", QUICK, "--baseline=a.jsonl", *others, out="new")
    items = counted(project)
    for calls in (project.calls(), lines(project, "old.txt"), lines(project, "judge.txt")):
        assert items <= len(calls) < N / 3


def test_it_must_be_close_to_every_baseline(team):
    team.replies("poor.jsonl", range(N // 2), n=N)
    team.run("poor.jsonl", QUICK, "--baseline=poor.jsonl", "--baseline=a.jsonl", out="new")
    assert team.verdict("new") == "fail"


def test_units_are_drawn_whole(project):
    project.suite("trials = 3", n=N, cluster=lambda i: i // 4)
    project.run("py:echo:right", "--modeleval-quick=0.3", baseline="py:echo:right", out="new")
    assert counted(project) % 4 == 0
    assert 3 * counted(project) <= len(project.read("new/outputs.jsonl")) < 3 * N


def test_a_suite_with_a_limit_runs_in_full_beside_one_that_is_sampled(project):
    project.suite(n=N)
    project.suite('[[gate]]\nmetric = "correct"\nabove = 0.5', name="floor")
    project.run(right_replies(project, quiz=N, floor=40), QUICK, baseline="a.jsonl", out="new")
    assert counted(project) < N / 2
    assert len([row for row in project.read("new/scores.jsonl") if row["suite"] == "floor"]) == 40


def test_an_error_leaves_the_run_incomplete_and_resuming_passes(team):
    lock, failed = threading.Lock(), []

    def answer(body):
        with lock:
            # This call is past the probes, and well within what is counted.
            if len(server.bodies) >= 15 and not failed:
                failed.append(last_text(body))
            refuses = last_text(body) in failed and is_broken
        return Response({"error": "no"}, 400) if refuses else last_word(body)

    is_broken = True
    with FakeServer(answer) as server:
        assert team.run(server.model, QUICK, baseline="a.jsonl", out="new").ret == 1
        assert team.verdict("new") == "incomplete"
        is_broken = False
        team.run(server.model, QUICK, "--modeleval-resume", baseline="a.jsonl", out="new")
    assert counted(team) < N / 4


def test_an_error_in_a_reply_that_was_not_needed_keeps_the_run_from_passing(team):
    for broken in (0, 1, 2):
        rows = [{"id": f"q{i}", "output": str(i)} for i in range(N)]
        rows[broken] = {"id": f"q{broken}", "output": "", "error": "the server was down"}
        team.rows("b.jsonl", rows)
        result = team.run("b.jsonl", QUICK, baseline="a.jsonl", out=f"new{broken}")
        assert (result.ret, team.verdict(f"new{broken}")) == (1, "incomplete")
        assert "the server was down" in result.stdout.str()
    assert any(f"q{broken}" not in drawn(team, f"new{broken}") for broken in (0, 1, 2))


FAILING_PROMPT = """
    import os

    def model(messages):
        if messages[-1]["content"] == os.environ.get("FAILING_PROMPT"):
            raise OSError("the line was cut")
        return messages[-1]["content"].split()[1]
"""
FAILING_CALL = """
    import asyncio, itertools, threading
    from __main__ import Server

    calls, error_was_sent, send = itertools.count(1), threading.Event(), Server._send

    def send_and_note(server, number, value):
        send(server, number, value)
        if getattr(value, "error", None):
            error_was_sent.set()

    Server._send = send_and_note

    async def model(messages):
        call = next(calls)
        if call == 80:
            raise OSError("the line was cut")
        # Only the probes are answered before the host has sent the error, which takes a while to word.
        while call > 8 and not error_was_sent.is_set():
            await asyncio.sleep(0.01)
        return messages[-1]["content"].split()[1]
"""


def assert_an_unneeded_error_counts(project, *options, baseline):
    result = project.run("py:flaky:model", *options, baseline=baseline, out="new")
    assert project.verdict("new") == "incomplete"
    result.stdout.fnmatch_lines(["*which was not needed, had an error*the line was cut*"])


def test_so_does_an_error_in_a_probe_that_was_not_needed(project, monkeypatch):
    project.write("flaky.py", FAILING_PROMPT)
    project.suite(n=N)
    # All 8 are probes.
    project.suite(n=8, name="small", prompt=lambda i: f"small {i}")
    options = ("--modeleval-quick=0.2", SAME, "--modeleval-concurrency=1")
    baseline = right_replies(project, quiz=N, small=8)
    project.run("py:flaky:model", *options, baseline=baseline, out="sound")
    assert project.verdict("sound") == "pass"

    needed = {row["id"] for row in project.read("sound/scores.jsonl") if row["suite"] == "small"}
    unneeded = next(number for number in range(8) if f"q{number}" not in needed)
    monkeypatch.setenv("FAILING_PROMPT", f"small {unneeded}")
    monkeypatch.setenv("MODELEVAL_CACHE", str(project.path / "empty cache"))
    assert_an_unneeded_error_counts(project, *options, baseline=baseline)


def test_so_does_an_error_in_a_call_that_ran_ahead(project):
    project.write("flaky.py", FAILING_CALL)
    project.suite(n=N)
    options = ("--modeleval-quick=0.2", SAME, "--modeleval-concurrency=100")
    assert_an_unneeded_error_counts(project, *options, baseline=right_replies(project, quiz=N))


def test_a_baselines_rates_on_a_sample_are_not_given_as_its_own(team):
    team.baseline("a.jsonl")
    rows = team.read("evals/quiz.jsonl")
    team.rows("evals/quiz.jsonl", [row | {"answer": "other"} for row in rows[::2]] + rows[1::2])
    team.run("a.jsonl", QUICK, baseline="base", out="new")
    assert counted(team) < N / 4
    [note] = team.read("new/manifest.json")["baseline"]["rescored"]
    assert note.startswith(f"quiz::correct, on the {len(drawn(team, 'new'))} replies that ran: the baseline")


def test_a_selection_runs_whole_and_cannot_pass(team):
    result = team.run("a.jsonl", QUICK, "-k", "q1", baseline="a.jsonl", out="new")
    assert (result.ret, team.verdict("new"), len(drawn(team, "new"))) == (1, "incomplete", 111)
    assert "cannot pass early" in result.stdout.str()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["load", "loadfile", "loadscope", "loadgroup", "worksteal"])
def test_xdist_with_more_suites_than_workers(project, mode):
    for name in "abc":
        project.suite(n=40, name=name)
        project.write(f"evals/test_{name}.py", PYTHON_TEST.replace("NAME", name))
    model = right_replies(project, a=40, b=40, c=40)
    options = ("--modeleval-quick=0.2", "-n", "2", f"--dist={mode}", "-v")
    result = project.run(model, *options, baseline=model, out="new")
    assert result.ret == 0
    assert counted(project) < 80
    assert result.stdout.str().count("PASSED evals/test_b.py::test_ordinary") == 1
    if mode in ("loadfile", "loadscope", "loadgroup"):
        assert [len(set(lines(project, f"{name}.log"))) for name in "abc"] == [1, 1, 1]


def test_going_from_suite_to_suite_starts_no_new_lines(project):
    for name in "abc":
        project.suite(n=60, name=name)
    result = project.run(right_replies(project, a=60, b=60, c=60), QUICK, baseline="a.jsonl", out="new")
    assert counted(project) > 30
    assert len(result.outlines) < 35


def test_a_modules_fixture_lasts_while_its_tests_are_drawn(project):
    project.suite(n=N)
    project.write("evals/test_quiz.py", PYTHON_TEST.replace("NAME", "quiz"))
    project.replies("a.jsonl", n=N)
    project.run("a.jsonl", QUICK, baseline="a.jsonl", out="new", paths=["evals/test_quiz.py"])
    assert counted(project) < N / 4
    assert len(lines(project, "quiz.log")) == 1


BROKEN = {
    "a worker crashes": ("def test_x(reply): os._exit(1)", ("-n", "2")),
    "-x in a worker": ("def test_x(reply): raise OSError", ("-n", "2", "-x")),
    "-x": ("def test_x(reply): raise OSError", ("-x",)),
    "a module's fixture breaks at its end": ("def test_x(reply, breaks): pass", ()),
    "a test is skipped": ("@pytest.mark.skip\ndef test_x(reply): pass", ()),
}


@pytest.mark.parametrize(("test", "options"), BROKEN.values(), ids=BROKEN)
def test_a_run_that_breaks_ends_and_does_not_pass(team, test, options):
    fixture = '@pytest.fixture(scope="module")\ndef breaks():\n    yield\n    raise OSError'
    marker = '@pytest.mark.modeleval("quiz.eval.toml")'
    team.write("evals/test_quiz.py", f"import os, pytest\n{fixture}\n{marker}\n{test}\n")
    team.suite(n=60)
    team.replies("a.jsonl", n=60)
    result = team.run("a.jsonl", "--modeleval-quick=0.3", *options, baseline="a.jsonl", out="new")
    assert (result.ret, team.verdict("new")) == (1, "incomplete")


def test_an_item_that_another_plugin_swallows_does_not_hang_the_run(team):
    team.write("conftest.py", "def pytest_runtest_protocol(): return True")
    result = team.run("a.jsonl", QUICK, baseline="a.jsonl", out="new")
    assert (result.ret, team.verdict("new")) == (1, "incomplete")
    assert "no result came" in json.dumps(team.read("new/report.json")["errors"])


def test_a_metric_that_a_test_records_now_and_then_is_not_missed(project):
    project.suite(n=100)
    project.write(
        "evals/test_quiz.py",
        """
        import pytest

        @pytest.mark.modeleval("quiz.eval.toml")
        def test_x(item, reply, record):
            if item.id == "q7":
                record("rare", True)
        """,
    )
    project.baseline(project.replies("a.jsonl", n=100))
    assert project.run("a.jsonl", QUICK, baseline="base", out="new").ret == 0
    assert len(drawn(project, "new")) == 100


def test_the_projects_default_is_turned_off_by_zero_and_where_it_cannot_apply(team):
    team.suite(n=60)
    team.replies("a.jsonl", n=60)
    team.write("pyproject.toml", '[tool.modeleval]\nbaseline = "a.jsonl"\nquick = 0.3')
    team.run("a.jsonl", out="new")
    assert counted(team) < 30
    team.run("a.jsonl", "--modeleval-quick", "0", out="night")
    team.run("a.jsonl", baseline="none", out="first")
    team.run("a.jsonl", "--modeleval-shard=1/1", out="shard")
    assert [len(drawn(team, run)) for run in ("night", "first", "shard")] == [60, 60, 60]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ((QUICK,), "needs --baseline"),
        ((QUICK, "--baseline=a.jsonl", "--modeleval-shard=1/2"), "cannot run in shards"),
        (("--modeleval-quick=2", "--baseline=a.jsonl"), "For 2 points, write 0.02"),
        (("--modeleval-quick=nan", "--baseline=a.jsonl"), "For 2 points, write 0.02"),
    ],
)
def test_misuse(project, options, said):
    project.suite()
    assert said in project.refused(project.replies("a.jsonl"), *options)


def test_evaluate(team):
    result = evaluate("evals", model="a.jsonl", baseline="a.jsonl", quick=0.1, quiet=True)
    assert (result.passed, result.passed_early, result.metrics) == (True, True, {})
    with pytest.raises(Misuse, match="quick takes a value"):
        evaluate("evals", model="a.jsonl", baseline="a.jsonl", quick=True)


def test_evaluate_runs_in_full_if_told_not_to_be_quick(project):
    project.suite(n=60)
    project.write("pyproject.toml", '[tool.modeleval]\nbaseline = "a.jsonl"\nquick = 0.3')
    result = evaluate("evals", model=project.replies("a.jsonl", n=60), quick=False, quiet=True)
    assert (result.passed, result.passed_early) == (True, False)


def test_an_agent_and_its_simulated_user_hold_only_the_conversations_that_are_drawn(project):
    project.write(
        "parts.py",
        """
        import pathlib

        opened = {}

        def agent(messages, conversation):
            return opened.setdefault(conversation, messages[-1]["content"].split()[-1])

        def user(messages):
            with pathlib.Path("user.txt").open("a") as calls:
                print("call", file=calls)
            return "Are you sure?"
        """,
    )
    project.suite('user = { goal = "Hear {{ id }} again.", max_turns = 2 }', n=N)
    project.run(
        "py:parts:agent", QUICK, "--modeleval-user=py:parts:user", baseline="py:parts:agent", out="new"
    )
    assert counted(project) <= len(lines(project, "user.txt")) < N / 3
