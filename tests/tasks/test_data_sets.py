"""A task gives the rows that its data has now, whatever was cached."""

import json
import os
from pathlib import Path

import datasets
import pytest
from lm_eval.tasks import TaskManager

from pytest_modeleval.suites.load import load_suite
from pytest_modeleval.tasks import index
from tests.suites.test_hub import NEW, OLD, hub  # noqa: F401
from tests.tasks.shapes import metrics, write_yaml

TASK = {"task": "quiz", "test_split": "test", "doc_to_text": "{{prompt}}", "doc_to_target": "{{answer}}"}


@pytest.fixture(params=["by name", "by path"])
def prompts(request, project, monkeypatch, tmp_path):
    """Loads a task with these keys. By name, it stands among lm-eval's own, which are kept between runs."""
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")

    def load(**keys):
        write_yaml(project.path / "tasks/quiz.yaml", TASK | metrics("exact_match") | keys)
        monkeypatch.setattr(index, "builtin_folder", lambda: project.path / "tasks")
        source = "quiz" if request.param == "by name" else "tasks/quiz.yaml"
        return [
            item.prompt for item in load_suite(project.write("quiz.eval.toml", f'lm_eval = "{source}"')).items
        ]

    return load


@pytest.mark.parametrize(
    ("path", "keys"),
    [
        ("json", {"data_files": {"test": "rows/test.jsonl"}}),
        ("json", {"data_dir": "rows", "data_files": {"test": "*.jsonl"}}),
        ("json", {"data_dir": "rows"}),
        ("rows", {}),
        ("rows", {"cache_dir": "own-cache"}),
    ],
)
def test_local_data_is_read_again_even_with_its_old_size_and_time(project, prompts, path, keys):
    for prompt in ("old", "new"):
        file = project.rows("rows/test.jsonl", [{"prompt": prompt, "answer": "a"}])
        os.utime(file, (1e9, 1e9))
        assert prompts(dataset_path=path, dataset_kwargs=keys) == [prompt]


def test_a_file_that_a_url_names_is_read_again(project, prompts):
    url = Path("rows.jsonl").absolute().as_uri()
    for prompt in ("old", "newer"):
        project.write("rows.jsonl", json.dumps({"prompt": prompt, "answer": "a"}))
        assert prompts(dataset_path="json", dataset_kwargs={"data_files": {"test": url}}) == [prompt]


def test_a_data_set_on_the_hub_follows_its_latest_commit(prompts, hub, monkeypatch):  # noqa: F811
    quiz = {"dataset_path": "acme/quiz", "dataset_name": "easy"}
    assert prompts(**quiz) == ["test a"]
    hub.main = NEW
    assert prompts(**quiz) == ["test b"]
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    assert prompts(**quiz) == ["test b"]


def test_offline_a_task_follows_the_copy_that_another_program_fetched(prompts, hub, monkeypatch):  # noqa: F811
    quiz = {"dataset_path": "acme/quiz", "dataset_name": "easy"}
    assert prompts(**quiz) == ["test a"]
    hub.main = NEW
    datasets.load_dataset("acme/quiz", "easy")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    assert prompts(**quiz) == ["test b"]


@pytest.mark.parametrize("prompts", ["by name"], indirect=True)
@pytest.mark.parametrize(("revision", "main"), [(None, OLD), (OLD, NEW)])
def test_an_unchanged_data_set_on_the_hub_is_not_loaded_again(prompts, hub, monkeypatch, revision, main):  # noqa: F811
    quiz = {"dataset_path": "acme/quiz", "dataset_name": "easy", "dataset_kwargs": {"revision": revision}}
    assert prompts(**quiz) == ["test a"]
    hub.main = main
    monkeypatch.setattr(TaskManager, "load", None)
    assert prompts(**quiz) == ["test a"]
