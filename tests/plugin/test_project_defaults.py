"""`[tool.modeleval]` in pyproject.toml."""

import shutil

import pytest

from pytest_modeleval import evaluate

pytestmark = pytest.mark.slow

PLAIN = "def test_plain(): pass"


def store_a_baseline(project):
    project.suite()
    project.write("tests/test_plain.py", PLAIN)
    project.baseline(project.replies("good.jsonl"), out="runs/base")
    project.replies("bad.jsonl", wrong=range(10))


@pytest.fixture
def team(project):
    project.once(store_a_baseline)
    return project


def table(project, keys):
    project.write("pyproject.toml", f"[tool.modeleval]\n{keys}\n")


def test_a_default_applies_until_the_command_line_replaces_it(team):
    table(team, 'baseline = "runs/base"\ntolerance = 0.3\nvary = ["prompt", "dtype"]\nearly-stop = true')
    result = team.run("bad.jsonl", out="a")
    result.stdout.fnmatch_lines(["*from ?tool.modeleval?: baseline = runs/base, tolerance = 0.3*"])
    team.run("bad.jsonl", "--modeleval-tolerance=0", out="b")
    team.run("bad.jsonl", baseline="none", out="c")
    assert [team.verdict(run) for run in "abc"] == ["pass", "fail", "ungated"]


def test_defaults_that_describe_another_model_are_left_out(team):
    team.write("system.txt", "Be brief.")
    table(team, 'model = "py:echo:wrong"\nrevision = "1"\nsystem = "system.txt"')
    for model, out in (("py:echo:right", "a"), ("good.jsonl", "b")):
        team.baseline(model, out=out)
    subject = team.read("a/manifest.json")["subject"]
    assert (subject["model"]["revision"], subject["system_prompt"]) == (None, "Be brief.")


def test_paths_start_from_the_file(team, monkeypatch):
    table(team, 'baseline = "runs/base"\nmodel = "bad.jsonl"\nout = "runs/next"')
    monkeypatch.chdir(team.path / "evals")
    assert team.run(None, paths=()).ret == 1
    assert team.verdict("runs/next") == "fail"


@pytest.mark.parametrize(
    "keys", ['baseline = "runs/base"', 'model = "py:echo:right"', 'modle = "x"', 'model = "x"\ntrials = "2"']
)
def test_ordinary_tests_are_untouched(team, keys):
    table(team, keys)
    for result in (team.run(None, paths=["tests"]), team.run(None, "-k", "plain", paths=())):
        assert (result.ret, result.parseoutcomes()["passed"]) == (0, 1)
    assert "modeleval:" not in team.run(None, paths=["tests"]).stdout.str()
    assert ([path.name for path in team.path.glob("runs/*")], team.calls()) == (["base"], [])


def test_defaults_with_no_model_load_nothing_heavy(team):
    table(team, 'baseline = "runs/base"')
    team.write("tests/test_plain.py", "import sys\ndef test_plain(): assert 'pydantic' not in sys.modules")
    team.run(None, paths=["tests"], apart=True).assert_outcomes(passed=1)


def test_workers_follow_the_table(team):
    table(team, 'baseline = "runs/base"\nmodel = "bad.jsonl"\nout = "runs/next"')
    team.run(None, "-n", "1", paths=["tests"]).assert_outcomes(passed=1)
    assert team.run(None, "-n", "1").ret == 1
    assert team.verdict("runs/next") == "fail"


@pytest.mark.parametrize("typed", ["good.jsonl", None])
@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('baselin = "runs/base"', "unknown key 'baselin'. Did you mean 'baseline'?"),
        ('trials = "2"', "trials = '2'. Give a whole number."),
        ("trials = true", "Give a whole number."),
        ('fresh = "false"', "Give true or false."),
        ("tolerance = 2", "[tool.modeleval]: tolerance 2: give a fraction"),
        ("early-stop = true\nearly_stop = false", "is set twice"),
        ('baseline = ""', "baseline = ''"),
        ('baseline = "runs/gone.jsonl"', "--baseline none turns it off"),
    ],
)
def test_bad_settings_are_refused(team, keys, said, typed):
    table(team, f'model = "good.jsonl"\n{keys}')
    assert said in team.refused(typed)


def test_a_skipped_file_of_eval_tests_is_no_pass(team):
    table(team, 'model = "good.jsonl"')
    team.write("more/test_x.py", "import pytest\npytest.importorskip('absent')\npytest.mark.modeleval")
    assert "was skipped" in team.refused(None, paths=["more", "tests"])


def test_another_plugins_model_is_not_taken_to_replace_the_default(team):
    table(team, 'model = "good.jsonl"')
    team.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--model')")
    assert "Use --modeleval-model bad.jsonl" in team.refused("bad.jsonl")
    team.run("theirs", paths=["tests"]).assert_outcomes(passed=1)


def test_the_default_judge_s_revision_is_not_another_judge_s(team):
    table(team, 'judge = "py:echo:wrong"\njudge-revision = "1"')
    assert "judge-revision = 1" in team.run("good.jsonl").stdout.str()
    other = team.run("good.jsonl", "--modeleval-judge=py:echo:right")
    assert (other.ret, "judge-revision" in other.stdout.str()) == (0, False)


@pytest.fixture
def monorepo(team):
    """The root has pytest's settings. `one` is a project with a suite and a baseline."""
    team.write("pytest.ini", "[pytest]")
    team.write("one/pyproject.toml", '[tool.modeleval]\nbaseline = "runs/base"')
    for name in ("evals", "runs"):
        shutil.move(team.path / name, team.path / "one")
    return team


def add_project(monorepo, keys):
    monorepo.write("two/pyproject.toml", f"[tool.modeleval]\n{keys}")
    monorepo.write("two/test_plain_too.py", PLAIN)
    monorepo.write("two/evals/exam.eval.toml", 'data = "../../one/evals/quiz.jsonl"')


@pytest.mark.parametrize(
    "paths", [["one/evals"], ["one"], ["tests", "one/evals/quiz.eval.toml"], ["two/test_plain_too.py", "one"]]
)
def test_the_project_is_that_of_the_suites(monorepo, paths):
    table(monorepo, "tolerance = 0.9")
    add_project(monorepo, "tolerance = 0.8")
    assert monorepo.run("bad.jsonl", paths=paths, out="new").ret == 1
    assert monorepo.verdict("new") == "fail"


def test_a_nested_project_may_name_the_model_and_be_found_by_testpaths(monorepo):
    monorepo.write("pytest.ini", "[pytest]\ntestpaths = one/evals")
    monorepo.write("one/pyproject.toml", '[tool.modeleval]\nbaseline = "runs/base"\nmodel = "../bad.jsonl"')
    assert monorepo.run(None, paths=()).ret == 1


def test_evaluate_follows_the_project_of_the_suites(monorepo):
    assert evaluate("one/evals", model="bad.jsonl", quiet=True).verdict == "fail"


@pytest.mark.parametrize("paths", [["one/evals", "two/evals"], ["two", "one"], ["."], []])
def test_projects_with_other_defaults_are_not_run_as_one(monorepo, paths):
    add_project(monorepo, "")
    said = monorepo.refused("bad.jsonl", paths=paths)
    assert "baseline = 'one/runs/base'" in said
    assert "Run one project at a time" in said
    assert monorepo.run("bad.jsonl", paths=paths, baseline="one/runs/base").ret == 1


def test_a_nested_table_does_not_turn_off_the_outer_baseline_unseen(monorepo):
    table(monorepo, 'baseline = "one/runs/base"')
    monorepo.write("one/pyproject.toml", "[tool.modeleval]\ntolerance = 0.01")
    assert "names no baseline" in monorepo.refused("bad.jsonl", paths=["one"])
    monorepo.write("one/pyproject.toml", '[tool.modeleval]\nbaseline = "none"')
    monorepo.baseline("bad.jsonl", paths=["one"])


def test_a_missing_baseline_is_not_looked_for_in_the_working_directory(monorepo):
    shutil.move(monorepo.path / "one/runs", monorepo.path)
    assert "one/runs/base" in monorepo.refused("good.jsonl", paths=["one"])


def test_a_project_that_names_a_model_is_not_skipped_beside_one_that_does_not(monorepo):
    add_project(monorepo, 'model = "../bad.jsonl"')
    assert "two/pyproject.toml" in monorepo.refused(None, paths=["one", "two"])
    monorepo.run(None, paths=["tests", "two/test_plain_too.py"]).assert_outcomes(passed=2)
