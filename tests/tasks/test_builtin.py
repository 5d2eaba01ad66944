import pytest
from lm_eval.tasks import TaskManager

from pytest_modeleval.tasks import builtin, index
from pytest_modeleval.tasks.builtin import Search, builtin_folder, builtin_index

FILES = {
    "a/_template_yaml": "tag: [quizzes]\ninclude: ../common/base",
    "a/one.yaml": "include: _template_yaml\ntask: one",
    "a/two.yaml": "include:\n  - './_template_yaml'\ntask: \"two (β)\"",
    "b/_template_yaml": "tag: others",
    "b/far.yaml": "include: ../a/one.yaml\ntask: far",
    "b/three.yaml": "include: _template_yaml\ntask: three",
    # Its name is taken by a file that knows nothing of this tag.
    "b/twice.yaml": "task: one\ntag: others",
    "b/broken.yaml": "task: three\n  - [",
    "b/all.yaml": "group: all\ntask: [quizzes, others, {task: 日本}]",
    "b/loop.yaml": "include: loop.yaml\ntask: loop",
    "c/nameless.yaml": "include: named",
    "c/named": "task: 日本",
    "common/base": "process_results: !function utils.score",
    "common/.ipynb_checkpoints/one.yaml": "task: saved",
}


def described(entries):
    return {
        name: (entry.kind, entry.yaml_path, entry.tags, builtin._indexed(entry.cfg or {}))
        for name, entry in entries.items()
    }


def assert_found_as_in(whole_index, name):
    config = {"task": name}
    names = index._Members(config, whole_index).names
    found = index._with_builtin(config, {})
    expected = {name: whole_index[name] for name in names & whole_index.keys()}
    assert described({name: found[name] for name in names & found.keys()}) == described(expected)


def test_a_search_finds_what_lm_evals_whole_index_has(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.setattr(index, "builtin_folder", lambda: tmp_path)
    whole_index = TaskManager(include_defaults=False, include_path=tmp_path).task_index
    assert whole_index["quizzes"].tags == {"one", "two (β)", "far"}
    assert whole_index["others"].tags == {"three"}
    for name in (*whole_index, "saved", "loop", "missing"):
        assert_found_as_in(whole_index, name)


@pytest.mark.usefixtures("shared_index")
def test_lm_evals_own_names_are_found_in_few_of_its_files():
    whole_index = builtin_index()
    for name in ("mmlu", "leaderboard", "ai2_arc"):
        assert_found_as_in(whole_index, name)
    search = Search(builtin_folder())
    assert search.entries_with(["arc_easy"]).keys() == {"arc_easy"}
    assert len(search._configs) < 100
