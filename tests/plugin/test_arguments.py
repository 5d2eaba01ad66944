"""The short option names, and their values."""

import pytest


def test_a_conftest_that_owns_the_short_name_keeps_it(project):
    project.suite()
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--model')")
    project.write(
        "evals/test_own.py", "def test_own(pytestconfig): assert pytestconfig.option.model == 'theirs'"
    )
    project.run("theirs").assert_outcomes(passed=1, skipped=40)
    project.run("theirs", "--modeleval-model", project.replies("a.jsonl")).assert_outcomes(passed=41)


def test_a_conftest_that_loads_late_may_take_the_short_name(project):
    project.write("a/b/conftest.py", "def pytest_addoption(parser): parser.addoption('--model')")
    project.write("a/b/test_own.py", "def test_own(): pass")
    project.run(None, paths=()).assert_outcomes(passed=1)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_the_models_folder_is_not_taken_for_a_test_path(project, tmp_path_factory, elsewhere):
    project.suite()
    project.write(
        "pytest.ini", "[pytest]\ntestpaths = evals\npythonpath = lib\naddopts = --junitxml=junit.xml"
    )
    project.write("lib/helper.py", "")
    project.write("conftest.py", "import helper")
    folder = (tmp_path_factory.mktemp("elsewhere") if elsewhere else project.path) / "stored"
    project.baseline(project.replies("a.jsonl"), out=f"{folder}")
    (folder / "conftest.py").write_text("raise RuntimeError('imported')")
    (project.path / "junit.xml").unlink()
    result = project.run(folder, paths=(), apart=True)
    result.assert_outcomes(passed=40)
    result.stdout.fnmatch_lines([f"rootdir: {project.path}"])
    assert (project.path / "junit.xml").exists()


@pytest.fixture
def two_baselines(project):
    """b.jsonl fails against `release`, and passes against `previous`."""
    project.suite()
    project.baseline(project.replies("a.jsonl"), out="release")
    project.baseline(project.replies("b.jsonl", range(20)), out="previous")


@pytest.mark.parametrize(
    "words",
    [
        "--baseline release --baseline previous",
        "--modeleval-baseline=release --baseline previous",
        "--baseline release @more.txt",
    ],
)
def test_a_repeated_baseline_is_never_dropped(project, two_baselines, words):
    project.write("more.txt", "--baseline\nprevious\n")
    result = project.run("b.jsonl", *words.split())
    assert result.ret == 1
    result.stdout.fnmatch_lines(["-- vs previous --", "FAILED quiz::correct vs release: *"])


@pytest.mark.parametrize(
    "words",
    [
        "--modeleval-seed 1 @more.txt",
        "--baseline release --modeleval-model a.jsonl",
        "--baseline release --modeleval-tolerance 0 --modeleval-tolerance 0.9",
        "--modeleval-seed 1 --modeleval-seed 2 --modeleval-seed 1",
    ],
)
def test_an_option_with_two_values_is_refused(project, two_baselines, words):
    project.write("more.txt", "--modeleval-seed\n2\n")
    assert "is given twice" in project.refused("b.jsonl", *words.split())


def test_an_option_may_be_repeated_with_one_value(project, two_baselines):
    words = ["--modeleval-baseline=release", "--modeleval-tolerance=0.1", "--modeleval-tolerance=0.10"]
    assert project.run("b.jsonl", *words, baseline="release").ret == 1


def test_repeated_lists_of_settings_to_vary_are_joined(project, two_baselines):
    words = ["--modeleval-vary=prompt", "--modeleval-vary=dtype"]
    project.baseline("b.jsonl", *words, baseline="previous", out="new")
    assert project.read("new/manifest.json")["vary"] == ["dtype", "prompt"]


def test_each_source_of_arguments_overrides_the_weaker_ones(project, two_baselines, monkeypatch):
    project.write("pytest.ini", "[pytest]\naddopts = --baseline=none --baseline=previous")
    assert "turns baselines off" in project.refused("b.jsonl")
    monkeypatch.setenv("PYTEST_ADDOPTS", "--baseline=release")
    assert project.run("b.jsonl").ret == 1
    assert project.run("b.jsonl", baseline="previous").ret == 0
