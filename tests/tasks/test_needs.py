"""All that a task lacks is named before the run."""

import json

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.suites.load import load_suite
from pytest_modeleval.tasks import needs
from tests.tasks.shapes import GENERATE, declared, write_task, write_yaml

GRADER = """
import absent_first
import helper
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import absent_only_for_types
try:
    import absent_but_optional
except ImportError:
    absent_but_optional = None
try:
    from absent_guarded.part import thing
except ImportError:
    raise ImportError("Install it.")

def grade(doc, results):
    return {"right": helper.compare(doc, results)}

def of_another_task():
    import absent_for_another_task
"""
HELPER = """
def compare(doc, results):
    import absent_late
"""
GRADED = GENERATE | declared(right="mean") | {"process_results": "!function grader.grade"}


def test_add_and_the_run_name_every_missing_package(project):
    project.write("tasks/grader.py", GRADER)
    project.write("tasks/helper.py", HELPER)
    project.write("tasks/replaced.py", "import absent_in_the_included_file")
    write_yaml(project.path / "tasks/base.yaml", {"process_results": "!function replaced.grade"})
    task = write_task(project.path / "tasks", "quiz", GRADED | {"include": "base.yaml"})
    command = "pip install absent-first absent-guarded absent-in-the-included-file absent-late"

    status, text = project.cli("add", task)
    assert (status, f"  {command}\n" in text) == (0, True)
    with pytest.raises(Misuse, match=f"{command}$"):
        load_suite(project.path / "evals/quiz.eval.toml")


def test_a_package_that_only_scoring_imports_stops_the_run_before_any_reply(project):
    project.write("tasks/grader.py", "def grade(doc, results):\n    import absent_late")
    project.cli("add", write_task(project.path / "tasks", "quiz", GRADED))
    assert "pip install absent-late" in project.refused("py:echo:right")
    assert project.calls() == []


@pytest.mark.usefixtures("shared_index")
@pytest.mark.parametrize(
    ("name", "packages"),
    [
        ("ifeval", ["immutabledict", "langdetect", "nltk>=3.9.1"]),
        ("leaderboard", ["immutabledict", "langdetect", "nltk>=3.9.1"]),
        ("ruler_vt", ["nltk>=3.9.1", "wonderwords"]),
        ("ja_leaderboard_xlsum", ["emoji==2.14.0", "fugashi[unidic-lite]", "neologdn==0.5.3"]),
        ("mmlu", []),
    ],
)
def test_the_packages_of_lm_evals_own_tasks(project, monkeypatch, name, packages):
    absent = {"immutabledict", "langdetect", "nltk", "wonderwords", "emoji", "fugashi", "neologdn"}
    monkeypatch.setattr(needs, "_is_installed", lambda module: module not in absent)
    assert json.loads(project.cli("add", name, "--json")[1])["missing_packages"] == packages
