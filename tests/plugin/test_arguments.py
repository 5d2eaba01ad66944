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
