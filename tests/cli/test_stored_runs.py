"""init, freeze, compare and show."""

import json

import pytest

from pytest_modeleval.cli import show
from pytest_modeleval.gates import verdict
from pytest_modeleval.gates.verdict import decide
from pytest_modeleval.suites.load import load_suite


def store_three_runs(project):
    project.suite(category=lambda i: "ab"[i % 2])
    for name, wrong in (("base", [30]), ("same", [31]), ("bad", range(12))):
        project.baseline(project.replies(f"{name}.jsonl", wrong), out=name)


@pytest.fixture
def runs(project):
    project.once(store_three_runs)


def test_init_writes_a_suite_that_runs_and_overwrites_nothing(project):
    assert project.cli("init")[0] == 0
    project.write(
        "sums.py", "def add_up(messages): return str(eval(messages[-1]['content'].partition('=')[0]))"
    )
    assert project.metric(project.baseline("py:sums:add_up"))["rate"] == 1
    project.write("evals/starter.jsonl", "mine")
    assert project.cli("init")[0] == 4
    assert (project.path / "evals/starter.jsonl").read_text() == "mine"


def test_freeze_pins_the_data_and_keeps_the_rest_of_the_file(project):
    project.suite("# a comment\n[decoding]\nseed = 1  # why")
    for count in (40, 39):
        project.rows("evals/quiz.jsonl", [{"prompt": "p", "answer": "a"}] * count)
        if count == 39:
            assert "has changed" in project.refused("py:echo:right")
        assert project.cli("freeze", "evals/quiz.eval.toml")[0] == 0
        suite = load_suite(project.path / "evals/quiz.eval.toml")
        assert suite.spec.sha256 == suite.sha256
    assert "# a comment" in suite.text
    assert "seed = 1  # why" in suite.text


def test_compare_gates_as_pytest_does(project, runs):
    assert project.cli("compare", "base", "same")[0] == 0
    status, printed = project.cli("compare", "base", "bad", "--json")
    project.run("bad.jsonl", baseline="base", out="gated")
    assert status == 1
    assert json.loads(printed)["metrics"] == project.read("gated/report.json")["metrics"]


def test_compare_lays_several_runs_side_by_side(project, runs):
    status, printed = project.cli("compare", "base", "same", "bad")
    assert status == 1
    assert all(part in printed for part in ("97.5%", "70.0%", "bad against base", "FAILED quiz::correct"))
    data = json.loads(project.cli("compare", "base", "same", "bad", "--json")[1])
    assert [(run["run"], run["verdict"]) for run in data["runs"]] == [("same", "pass"), ("bad", "fail")]


def test_compare_refuses_other_items_unless_told(project, runs):
    project.suite(n=30, category=lambda i: "ab"[i % 2])
    project.baseline("bad.jsonl", out="fewer")
    status, printed = project.cli("compare", "base", "fewer")
    assert (status, printed.strip().endswith("To go without, vary items:quiz.")) == (4, True)
    assert project.cli("compare", "base", "fewer", "--vary", "items")[0] == 1
    status, printed = project.cli("compare", "base", "fewer", "--unpaired", "--json")
    assert (status, json.loads(printed)["unpaired"][0]["delta"]) == (0, pytest.approx(18 / 30 - 39 / 40))


def test_compare_never_mixes_scores_from_different_code(project):
    project.suite()
    project.rows("wordy.jsonl", [{"id": f"q{i}", "output": f"It is {i}."} for i in range(40)])
    project.baseline("wordy.jsonl")
    project.suite('scorer = "stated_number"')
    project.baseline(project.replies("b.jsonl", range(20)), out="new")
    status, printed = project.cli("compare", "base", "new", "--json")
    assert (status, json.loads(printed)["metrics"][0]["change"]["lost"]) == (1, 20)


def test_compare_hands_changed_python_tests_to_pytest(project):
    project.suite()
    test = 'import pytest\n@pytest.mark.modeleval("quiz.eval.toml")\ndef test_it(reply): assert reply.text'
    project.write("evals/test_quiz.py", test)
    project.baseline(project.replies("a.jsonl"))
    project.baseline("a.jsonl", out="same")
    assert project.cli("compare", "base", "same")[0] == 0
    project.write("evals/test_quiz.py", test + ".isdigit()")
    project.baseline("a.jsonl", out="new")
    status, printed = project.cli("compare", "base", "new")
    assert (status, printed.split("Run: ")[1]) == (4, "pytest evals --model new --baseline base\n")
    assert project.run("new", baseline="base").ret == 0


def test_compare_sees_a_noise_check_and_the_seen_gap(project):
    project.suite("[decoding]\ntemperature = 1", prompt=lambda i: f"w{i} x{i} y{i} z{i} {i}")
    project.baseline("py:echo:right")
    project.baseline("py:echo:right", "--modeleval-seed=1", out="again")
    assert "noise check" in project.cli("compare", "base", "again")[1]
    project.baseline("py:echo:wrong", out="wrong")
    project.rows("train.jsonl", [{"text": f"w{i} x{i} y{i} z{i} {i}"} for i in range(10)])
    [gap] = json.loads(project.cli("compare", "wrong", "base", "--train", "train.jsonl", "--json")[1])[
        "seen_gap"
    ]
    assert (gap["seen"]["n"], gap["unseen"]["n"], gap["gap"]) == (10, 30, 0)


def test_show_lists_lost_won_and_wrong_items(project, runs):
    def ids(*args):
        return [row["id"] for row in json.loads(project.cli("show", *args, "--json")[1])]

    project.cli("compare", "base", "same", "--out", "both")
    assert (ids("both"), ids("both", "--won"), ids("base"), ids("both", "q2")) == (
        ["q31"],
        ["q30"],
        ["q30"],
        ["q2"],
    )
    assert ids("bad", "--category", "b") == [f"q{i}" for i in range(1, 12, 2)]
    lines = [line.split()[:2] for line in project.cli("show", "both")[1].splitlines()]
    assert lines[1:7] == [
        ["prompt", "say"],
        ["answer", "31"],
        ["baseline", "31"],
        ["->", "correct"],
        ["reply", "no"],
        ["->", "correct"],
    ]


@pytest.mark.parametrize(
    "args", [(), ("sho",), ("show", "absent"), ("show", "base", "--lost"), ("show", "base", "--metric", "x")]
)
def test_misuse_is_status_4(project, runs, args):
    assert project.cli(*args)[0] == 4


def test_two_functions_of_one_module_are_two_models(project):
    project.suite()
    project.baseline("py:echo:right")
    project.baseline("py:echo:wrong", "--modeleval-seed=1", out="other")
    assert "decoding.seed" in project.cli("compare", "base", "other")[1]
    assert project.cli("compare", "base", "other")[0] == 4
    assert "100.0 points for the worse" in project.cli("history", "base", "other")[1]


def test_two_functions_of_one_module_are_two_judges(project):
    project.write("bench.py", "def yes(m): return 'VERDICT: yes'\ndef no(m): return 'VERDICT: no'")
    project.suite('[metrics]\ncorrect = { scorer = "judge", rubric = "It is right." }', n=5)
    project.baseline("py:echo:right", "--modeleval-judge=py:bench:yes")
    project.run("py:echo:right", "--modeleval-judge=py:bench:no", baseline="base", out="run")
    assert project.metric("run")["change"]["lost"] == 0


@pytest.mark.parametrize(
    "line",
    [
        "compare base bad --tolerance 0 --tolerance 0.9",
        "compare base bad --out one --out=two",
        "size --runs base bad --runs base same",
        "size --below 0.01 --rate 0.001 --true-rate 0.002",
        "promote same --to one --to two",
        "show bad --limit 1 --limit 2",
    ],
)
def test_a_command_refuses_an_option_with_two_values(project, runs, line):
    status, printed = project.cli(*line.split())
    assert (status, "is given twice" in printed) == (4, True)


def test_a_command_keeps_every_file_of_a_repeated_list(project):
    project.suite(prompt=lambda i: f"w{i} x{i} y{i} z{i} {i}")
    project.baseline("py:echo:right")
    for name, numbers in (("a.jsonl", range(10)), ("b.jsonl", range(10, 15))):
        project.rows(name, [{"text": f"w{i} x{i} y{i} z{i} {i}"} for i in numbers])
    printed = project.cli("compare", "base", "base", "--train", "a.jsonl", "--train", "b.jsonl", "--json")[1]
    assert json.loads(printed)["seen_gap"][0]["seen"]["n"] == 15


@pytest.mark.parametrize("baselines", [("base", "same", "bad"), ("bad", "base", "same")])
@pytest.mark.parametrize("words", [(), ("--pool", 1), ("--by", "category")])
def test_show_decides_no_baseline_twice(project, runs, monkeypatch, baselines, words):
    project.run(
        project.replies("worse.jsonl", range(14)), *(f"--baseline={name}" for name in baselines), out="run"
    )
    named = project.cli("show", "run", "--baseline", "base", *words)
    names = []

    def counting(comparison):
        names.append(comparison.baseline.name)
        return decide(comparison)

    monkeypatch.setattr(show, "decide", counting)
    monkeypatch.setattr(verdict, "decide", counting)
    assert (project.cli("show", "run", *words), names) == (named, [*baselines])
