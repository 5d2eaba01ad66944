"""The plugin beside other tests, options and plugins."""

import pytest

pytestmark = pytest.mark.slow

PYTHON_TEST = """
    import pytest

    @pytest.mark.modeleval("quiz.eval.toml")
    def test_digit(item, reply, record):
        record("long", len(reply.text) > 1)
        assert reply.text.isdigit()
    """


def test_an_unused_plugin_imports_nothing_heavy_and_adds_no_fixture(project):
    project.write(
        "test_plain.py",
        """
        import sys, pytest

        def test_plain(request):
            ours = {name for name in sys.modules if name.startswith("pytest_modeleval.")}
            assert ours == {f"pytest_modeleval.plugin{part}" for part in ("", ".arguments", ".private")}
            assert not {"pydantic", "numpy", "jinja2", "torch"} & set(sys.modules)
            with pytest.raises(pytest.FixtureLookupError):
                request.getfixturevalue("item")
        """,
    )
    result = project.run(None, paths=(), apart=True)
    result.assert_outcomes(passed=1)
    assert "modeleval:" not in result.stdout.str()


def test_without_a_model_eval_items_are_skipped_in_one_line(project):
    project.suite(n=3)
    project.write("evals/test_quiz.py", PYTHON_TEST + "\n    def test_plain(): pass")
    project.write("evals/broken.eval.toml", "not toml")
    result = project.run(None)
    result.assert_outcomes(passed=1, skipped=7)
    assert result.stdout.str().count("no --model") == 1


def test_collecting_starts_no_model(project):
    project.suite(n=2)
    result = project.run("py:absent:module", "--collect-only", "-q")
    assert result.ret == 0
    assert result.outlines[:2] == ["evals/quiz.eval.toml::q0", "evals/quiz.eval.toml::q1"]
    assert not (project.path / "runs").exists()


def test_pytests_own_process_never_imports_torch(project):
    from tests.tiny_models import save_tiny_model

    project.suite("[decoding]\nmax_new_tokens = 2", n=2)
    project.write(
        "conftest.py", "import sys\ndef pytest_unconfigure(): print('torch:', 'torch' in sys.modules)"
    )
    result = project.run(save_tiny_model(project.path / "ckpt"), apart=True)
    assert (result.ret, result.outlines[-1]) == (0, "torch: False")


def test_workers_import_neither_numpy_nor_scipy(project):
    project.suite("trials = 2", n=4, category=lambda i: "ab"[i % 2])
    project.write("evals/test_quiz.py", PYTHON_TEST)
    project.baseline("py:echo:right")
    project.write(
        "conftest.py",
        """
        import pathlib, sys

        def pytest_sessionfinish(session):
            process = "worker" if hasattr(session.config, "workerinput") else "main"
            heavy = sorted({"numpy", "scipy"} & set(sys.modules))
            pathlib.Path(f"{process}.txt").write_text(" ".join(heavy))
        """,
    )
    assert project.run("py:echo:right", "-n", "1", baseline="base", out="run").ret == 0
    assert project.metric("run", "digit")["change"]["lost"] == 0
    assert (project.path / "worker.txt").read_text() == ""
    assert (project.path / "main.txt").read_text() == "numpy scipy"


def test_two_workers_give_the_same_run_from_one_host(project):
    project.suite("trials = 2", category=lambda i: "ab"[i % 2])
    project.write("evals/test_quiz.py", PYTHON_TEST)
    project.baseline("py:echo:wrong")
    project.run("py:echo:right", baseline="base", out="one")
    (project.path / "calls.txt").unlink()
    assert project.run("py:echo:right", "-n", "2", baseline="base", out="two").ret == 1
    assert project.content("two") == project.content("one")
    assert (len(project.calls()), len(set(project.calls()))) == (80, 1)


@pytest.mark.parametrize(
    ("plugin", "arguments"),
    [
        ("timeout", ["--timeout=20"]),
        ("randomly", []),
        ("rerunfailures", ["--reruns=2"]),
        ("pytest_cov", ["--cov=evals"]),
        ("asyncio", []),
    ],
)
def test_other_plugins_change_no_result(project, plugin, arguments):
    project.suite()
    project.write("evals/test_quiz.py", PYTHON_TEST)
    project.baseline(project.replies("a.jsonl", range(3)))
    project.run(project.replies("b.jsonl", range(2, 20)), baseline="base", out="alone")
    assert project.run("b.jsonl", *arguments, baseline="base", out="beside", plugins=[plugin]).ret == 1
    assert project.content("beside") == project.content("alone")


def test_async_tests_are_scored(project):
    project.suite(n=4)
    test = PYTHON_TEST.replace("    def test", "    @pytest.mark.asyncio\n    async def test")
    project.write("evals/test_quiz.py", test)
    project.run(
        project.replies("b.jsonl", [0]), baseline=project.replies("a.jsonl"), out="new", plugins=["asyncio"]
    )
    assert (project.metric("new", "digit")["k"], project.metric("new", "digit")["change"]["lost"]) == (3, 1)


def test_the_first_verdict_stands_under_reruns(project):
    project.suite(n=1)
    project.write(
        "evals/test_quiz.py",
        """
        import pytest
        tries = []

        @pytest.mark.modeleval("quiz.eval.toml")
        def test_lucky(reply):
            tries.append(1)
            assert len(tries) > 1

        @pytest.mark.modeleval("quiz.eval.toml")
        def test_shaky(reply):
            tries.append(1)
            1 / (len(tries) - 2)
        """,
    )
    assert (
        project.run(project.replies("a.jsonl"), "--reruns=3", out="run", plugins=["rerunfailures"]).ret == 1
    )
    assert (project.metric("run", "lucky")["k"], project.verdict("run")) == (0, "incomplete")


def test_a_time_out_covers_the_test_and_not_the_wait_for_its_reply(project):
    project.write(
        "conftest.py",
        """
        from pytest_modeleval.plugin.nodes import EVAL

        def pytest_timeout_set_timer(item):
            with open("timers.txt", "a") as timers:
                print("after" if item.stash[EVAL].delivery else "before", file=timers)
        """,
    )
    project.suite(n=3)
    # The test sounds the alarm itself, so no clock decides anything.
    alarm = "import signal; item.id == 'q1' and signal.raise_signal(signal.SIGALRM)"
    project.write("evals/test_quiz.py", PYTHON_TEST.replace("assert reply.text.isdigit()", alarm))
    assert project.run("py:echo:right", "--timeout=3600", out="run", plugins=["timeout"]).ret == 1
    assert (project.path / "timers.txt").read_text().split() == ["after"] * 6
    assert project.metric("run")["k"] == 3
    assert [
        row["id"] for row in project.read("run/scores.jsonl") if row["metric"] == "digit" and "error" in row
    ] == ["q1"]


@pytest.mark.parametrize(
    ("model", "keys"), [(None, "not toml"), ("a.jsonl", "not toml"), ("a.jsonl", "scorer = 'absent'")]
)
def test_collecting_refuses_a_broken_suite(project, model, keys):
    project.suite(keys)
    assert "quiz.eval.toml" in project.refused(model, "--collect-only")


def test_a_model_with_no_eval_item_is_misuse(project):
    project.write("evals/test_plain.py", "def test_plain(): pass")
    assert "no eval item" in project.refused("py:echo:right")


def test_a_gate_that_judged_nothing_is_a_skipped_test(project):
    project.suite('[[gate]]\nmetric = "correct"\nmax_drop = 0.1')
    result = project.run(project.replies("a.jsonl"), "-rs", "--junitxml=junit.xml")
    assert (result.ret, result.parseoutcomes().get("skipped")) == (0, 1)
    assert '<skipped type="pytest.skip" message="quiz::correct' in (project.path / "junit.xml").read_text()
