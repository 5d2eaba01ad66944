"""Bad input is status 4, with one message, before the model is asked anything."""

import pytest


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("promt = 'x'", "quiz.eval.toml, line 2: unknown key 'promt'. Did you mean 'prompt'?"),
        ("[decoding]\nmax_tokens = 3", "unknown key 'decoding.max_tokens'. Did you mean 'max_new_tokens'?"),
        (
            "[decoding]\ntemperature = -1",
            "line 3: decoding.temperature = -1. It should be greater than or equal",
        ),
        ("[decoding]\nstop = 'x'", "decoding.stop = 'x'. It should be a list"),
        ("[decoding]\ntrials = 2", "Move it above the first table"),
        ("trials = 0", "trials = 0"),
        ("prompt = “x”", "not TOML"),
        ("prompt = '{{ promt }}'", "quiz.jsonl, line 1: the template '{{ promt }}' failed"),
        ("prompt = '{{ prompt.__class__.__mro__ }}'", "unsafe"),
        ("sha256 = 'abc'", "modeleval freeze evals/quiz.eval.toml"),
        ("scorer = 'exakt'", "unknown scorer 'exakt'. Did you mean 'exact'?"),
        ("scorer = 'numeric'\nanswer = '{{ prompt }}'", "quiz.jsonl, line 1: numeric cannot score"),
        ("[metrics]\nm = { scorer = 'regex', pattern = '(' }", "regex cannot score the metric 'm'"),
        ("[metrics]\nm = { scorer = 'contains', anny = ['x'] }", "Did you mean 'any'?"),
        ("[metrics]\nm = 'refusal'", "Add lower_is_better"),
        ("[metrics]\nm = 'workflow'", "there is no workflow"),
        ("[metrics]\nm = 'likeliest'", "there are no choices"),
        ("[metrics]\nm = { scorer = 'judge', rubric = 'x' }", "--modeleval-judge"),
        ("[metrics]", "nothing scores this suite"),
        ("[[gate]]\nmetric = 'corect'\nabove = 0.5", "Did you mean 'correct'?"),
        ("[[gate]]\nmetric = 'correct'", "exactly one of"),
        ("[[gate]]\nmetric = 'correct'\nabove = 80", "For 80%, write 0.8"),
        ("[[gate]]\nmetric = 'correct'\nbelow = 0.01", "381 items"),
        ("[[gate]]\nmetric = 'correct'\nabove = 0.1\nper_category = true", "no item has a category"),
        ("fewshot = { data = 'quiz.jsonl', count = 1 }", "its prompt would hold its answer"),
        ("sample = { count = 41 }", "sample.count = 41, of 40 items"),
        ("budgets = [8]", "--modeleval-tokenizer"),
        ("train = 'quiz.jsonl'\nprompt = '{{ prompt }}'", "is in the training data"),
    ],
)
def test_a_bad_suite(project, keys, message):
    project.suite(keys)
    assert message in project.refused("py:echo:right")
    assert not project.calls()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--baseline", ""), "--modeleval-baseline is empty"),
        (("--modeleval-vary", "dtyp"), "Did you mean 'dtype'?"),
        (("--modeleval-shard", "0/2"), "I from 1 to N"),
        (("--modeleval-device", "gpu"), "'gpu' is not one of cpu, cuda"),
        (("--modeleval-dtype", "bf16"), "'bf16' is not a dtype. Did you mean 'bfloat16'?"),
        (("--modeleval-trials", "0"), "above 0"),
        (("--modeleval-trials", "2"), "lacks replies"),
        (("--modeleval-base", "runs/base"), "Did you mean --baseline?"),
        (("--modeleval-early-stop",), "needs --baseline"),
        (("--modeleval-system", "echo.py"), "its replies are already made"),
        (("--modeleval-out", "evals"), "is not a run"),
        (("--modeleval-out", "echo.py"), "is a file"),
        (("--baseline", "a.jsonl", "-k", "nothing"), "no eval item"),
        (("--baseline", "absent.jsonl"), "absent.jsonl: cannot be read"),
        (("-n", "2", "--dist", "each"), "--dist each"),
    ],
)
def test_a_bad_command_line(project, arguments, message):
    project.suite()
    assert message in project.refused(project.replies("a.jsonl"), *arguments)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"id": "q0", "output": "0"}], "lacks replies to these items of quiz (one each): 'q1'"),
        ([{"id": "q0", "output": "0"}] * 2, "line 2: the id 'q0' already has a reply, at a.jsonl, line 1"),
        ([{"id": "q0", "answer": "0"}], "line 1: the row has no output"),
        ([{"output": "0"}], "line 1: the row has no id"),
        ([{"id": "q0", "output": "x" * 4_000_001}], "the limit is 4,000,000"),
    ],
    ids=range(5),
)
def test_a_bad_replay_file(project, rows, message):
    project.suite(n=2)
    assert message in project.refused(project.rows("a.jsonl", rows).name)


def test_a_replay_file_must_say_which_suite_an_id_is_in(project):
    project.suite(n=2)
    project.suite("prompt = 'other {{ prompt }}'", n=2, name="more")
    assert 'Add "suite"' in project.refused(project.replies("a.jsonl"))


def test_a_baseline_needs_a_model(project):
    assert "Add --model" in project.refused(None, baseline="runs/base", paths=())


def test_misuse_is_one_message_under_xdist(project):
    project.suite("promt = 'x'")
    assert project.refused("py:echo:right", "-n", "2").count("unknown key") == 1


def test_optimized_python_is_refused(project, monkeypatch):
    project.suite()
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    assert "python -O" in project.refused(project.replies("a.jsonl"), apart=True)


def test_two_suites_cannot_share_a_name(project):
    project.suite()
    project.write("evals/more/quiz.eval.toml", 'data = "../quiz.jsonl"')
    assert "is also named 'quiz'" in project.refused("py:echo:right")


def test_a_finished_run_is_never_overwritten(project):
    project.suite()
    before = project.content(project.baseline(project.replies("a.jsonl")))
    assert "never overwritten" in project.refused(project.replies("b.jsonl", [1]), out="base")
    assert project.content("base") == before


def test_overlap_can_be_accepted_by_id(project):
    rows = [
        {"id": word, "prompt": f"{word} is the one word that matters", "answer": "x"}
        for word in ("red", "dog")
    ]
    project.rows("evals/train.jsonl", [{"text": rows[0]["prompt"]}])
    project.suite("train = 'train.jsonl'", rows=[rows[0], rows[1] | {"prompt": "Name any large animal"}])
    assert "item 'red' is in the training data" in project.refused("py:echo:right")
    with (project.path / "evals/quiz.eval.toml").open("a") as suite:
        suite.write("[accepted_overlap]\nred = 'a stock phrase'")
    assert project.run("py:echo:right").ret == 0


def test_no_replayed_trial_is_left_out(project):
    project.suite(n=1)
    project.rows("a.jsonl", [{"id": "q0", "trial": trial, "output": str(trial - 1)} for trial in (1, 2)])
    assert "Add --modeleval-trials 2" in project.refused("a.jsonl")
    assert project.metric(project.baseline("a.jsonl", "--modeleval-trials=2"))["rate"] == 0.5
    assert "Add --modeleval-trials 2" in project.refused("base")


def test_a_baseline_that_a_conftest_swallows_is_refused(project):
    project.suite()
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--baseline')")
    assert "Use --modeleval-baseline a.jsonl" in project.refused(
        project.replies("a.jsonl"), baseline="a.jsonl"
    )


@pytest.mark.parametrize("name", ["replies.xlsx", "replies.txt", "echo.py"])
def test_a_file_of_no_known_kind_is_told_what_can_be_read(project, name):
    project.suite()
    (project.path / name).touch()
    for message in (project.refused(name), project.refused(project.replies("a.jsonl"), baseline=name)):
        assert f"{name}: this kind of file cannot be read. If it holds replies, save it as .jsonl" in message
        assert "py:module:function" in message
