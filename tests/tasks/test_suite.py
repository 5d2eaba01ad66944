"""Suites of lm-eval's tasks, as their users meet them. A function stands for the model."""

import json
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import datasets
import pytest
from lm_eval.tasks import TaskManager
from lm_eval.tasks._index import TaskIndex

from pytest_modeleval.errors import Misuse
from pytest_modeleval.suites.load import load_suite
from tests.tasks.shapes import CHOICE, GENERATE, SHAPES, declared, metrics, write_task, write_yaml

MODELS = """
def good(prompt): return prompt.rpartition("What is ")[2].partition(",")[0]
def bad(prompt): return "Rome"
"""
RECALL = (
    GENERATE | metrics("exact_match") | {"generation_kwargs": {"until": ["\n"]}, "metadata": {"version": 1}}
)


def suite(project, keys="", task=RECALL, size=7, name="recall"):
    write_task(project.path / "tasks", name, task, size)
    project.write("models.py", MODELS)
    return project.write(f"evals/{name}.eval.toml", f'lm_eval = "../tasks/{name}.yaml"\n{keys}')


def test_a_task_is_gated_with_the_ordinary_keys(project):
    path = suite(project, size=30)
    first, *_ = (item.id for item in load_suite(path).items)
    keys = f'exclude = ["{first}"]\nsample = {{ count = 20 }}\ntrials = 2\nslices = ["kind_of"]\n'
    suite(project, keys + '[[gate]]\nmetric = "exact_match"\nabove = 0.5', size=30)
    base = project.baseline("py:models:good")
    ids = [row["id"] for row in project.read("base/items.jsonl")]
    assert (len(ids), first in ids, project.metric(base, "exact_match")["rate"]) == (20, False, 1)
    assert project.run("py:models:bad", baseline=base, out="new").ret == 1
    assert project.metric("new", "exact_match")["change"]["verdict"] == "worse"
    assert project.cli("compare", base, "new")[0] == 1


def test_another_version_or_setting_of_the_task_is_not_compared(project):
    suite(project)
    base = project.baseline("py:models:good")
    suite(project, task=RECALL | {"metadata": {"version": 2}})
    assert "'version': 2" in project.refused("py:models:good", baseline=base)
    suite(project, task=RECALL | metrics("exact_match", ignore_case=True))
    assert "recall: task" in project.refused("py:models:good", baseline=base)


def test_a_baseline_is_scored_again_when_the_tasks_code_changes(project):
    suite(project, task=RECALL | declared(right="mean") | {"process_results": "!function grader.grade"})
    project.write(
        "tasks/grader.py", 'LONG = 3\ndef grade(doc, results): return {"right": len(results[0]) > LONG}'
    )
    base = project.baseline("py:models:good")
    grader = project.path / "tasks/grader.py"
    grader.write_text(grader.read_text().replace("3", "0 + 0"))
    result = project.run("py:models:good", baseline=base, out="new")
    assert (result.ret, project.metric("new", "right")["change"]["won"]) == (0, 0)
    assert "stored at 71.4%, and scores 100.0% today" in result.stdout.str()


def test_scores_of_a_tasks_own_code_are_not_reused_once_its_file_has_changed(project):
    suite(project, task=RECALL | declared(right="mean") | {"process_results": "!function grader.grade"})
    grade = 'def grade(doc, results): return {"right": results[0] != open("banned.txt").read()}'
    project.write("tasks/grader.py", grade)
    project.write("banned.txt", "Rome")
    base = project.baseline("py:models:bad")
    project.write("banned.txt", "Oslo")
    assert project.run("py:models:bad", baseline=base, out="gated").ret == 1
    assert project.verdict("gated") == "incomplete"
    status, printed = project.cli("compare", base, project.baseline("py:models:bad", out="new"))
    assert (status, "was stored as False in base" in printed) == (4, True)


def test_ids_follow_documents_and_a_sample_keeps_their_examples(project):
    whole = {item.id: item for item in load_suite(suite(project, "num_fewshot = 2")).items}
    for item in load_suite(suite(project, "num_fewshot = 2\nsample = { count = 3 }")).items:
        assert item == whole[item.id]
        assert item.prompt.count("Question:") == 3
        assert item["own_prompt"].count("Question:") == 1
    path, data = suite(project), project.path / "tasks/recall.jsonl"
    data.write_text("".join(reversed(data.read_text().splitlines(keepends=True))))
    assert [item.id for item in load_suite(path).items] == list(whole)[::-1]


@pytest.mark.parametrize("chat", [False, True])
def test_a_system_prompt_stands_where_lm_eval_puts_it(project, chat):
    task = RECALL | {"description": "Recall.\n"}
    keys = f"chat = {json.dumps(chat)}\n"
    suite(project, keys, task)
    base = project.baseline("py:models:bad")
    prompt = load_suite(suite(project, keys + 'system = "Be brief."', task)).items[0].prompt
    if chat:
        assert prompt[0] == {"role": "system", "content": "Be brief.\n\nRecall.\n"}
    else:
        assert prompt.startswith("Be brief.\n\nRecall.\nQuestion:")
    assert "--modeleval-vary" in project.refused("py:models:bad", baseline=base)
    project.baseline("py:models:bad", "--modeleval-vary", "prompt", baseline=base, out="new")


def test_a_sample_may_be_chosen_by_a_column_of_the_documents(project):
    items = load_suite(suite(project, 'sample = { count = 2, by = "kind_of" }', size=30)).items
    assert len(items) == 2
    assert items[0]["kind_of"] == items[1]["kind_of"]


def test_the_tasks_of_a_group_keep_their_own_decoding_under_the_users(project):
    for name, until in (("one", "."), ("two", "!")):
        write_task(
            project.path,
            name,
            RECALL | {"generation_kwargs": {"until": [until], "max_gen_toks": len(until) + 8}},
        )
    write_yaml(project.path / "both.yaml", {"group": "both", "task": ["one", "two"]})
    found = load_suite(
        project.write("both.eval.toml", 'lm_eval = "both.yaml"\n[decoding]\nmax_new_tokens = 99')
    )
    assert found.spec.decoding.max_new_tokens == 99
    assert {item.category: item.decoding for item in found.items} == {
        "one": {"stop": ["."]},
        "two": {"stop": ["!"]},
    }


def test_a_metric_with_no_direction_is_left_out_until_it_has_one(project):
    task = SHAPES["graded"] | declared(odd="mean")
    found = load_suite(suite(project, task=task)).spec.metrics
    assert "length (give it lower_is_better" in found["odd"].note
    found = load_suite(suite(project, "[metrics.length]\nlower_is_better = true", task=task)).spec.metrics
    assert found["length"].lower_is_better
    assert "length" not in "".join(metric.note for metric in found.values())


@pytest.mark.parametrize(
    ("keys", "task", "cause"),
    [
        ("num_fewshots = 1", RECALL, "Did you mean 'num_fewshot'"),
        ('num_fewshot = "5"', RECALL, "whole number"),
        ("num_fewshot = 50", RECALL, "cannot load"),
        ("system = 1", RECALL, "Give a text"),
        ('system = "{{ word }}"', RECALL, "no template"),
        ('system = "Be brief."', SHAPES["rolling"], "no prompts"),
        ('metadata = "x"', RECALL, "Give a table"),
        ('prompt = "x"', RECALL, "cannot have the key 'prompt'"),
        ('[metrics]\nexact_match = "exact"', RECALL, "takes only lower_is_better"),
        ("[decoding]\ntemperature = 1.0", CHOICE, "generates nothing"),
        ('[metrics]\nrefused = "refusal"', CHOICE, "needs one generated reply"),
        ("", RECALL | {"generation_kwargs": {"until": [], "num_beams": 4}}, "num_beams"),
        ("", RECALL | {"unsafe_code": True, "process_results": "!function absent.f"}, "python_tests"),
        ("", RECALL | {"process_results": "!function grader.grade"}, "runner.py uses exec.*python_tests"),
        ("", RECALL | {"doc_to_image": "picture"}, "images"),
        ("", RECALL | metrics("bypass"), "no metric of .* can be gated.*bypass"),
    ],
)
def test_what_cannot_run_is_refused_with_its_cause(project, keys, task, cause):
    project.write("tasks/grader.py", "from runner import grade")
    project.write("tasks/runner.py", "def grade(doc, results): exec(results[0])")
    with pytest.raises(Misuse, match=f"recall.eval.toml.*{cause}"):
        load_suite(suite(project, keys, task))


def test_a_file_of_texts_cannot_stand_for_log_probabilities(project):
    items = load_suite(suite(project, task=CHOICE)).items
    project.rows("replies.jsonl", [{"id": item.id, "output": "A"} for item in items])
    assert "log-probabilities" in project.refused("replies.jsonl")


def test_a_missing_extra_is_named(project, monkeypatch):
    path = suite(project)
    monkeypatch.setitem(sys.modules, "lm_eval", None)
    with pytest.raises(Misuse, match=r"extra \[lm-eval\]"):
        load_suite(path)


def test_a_gated_data_set_is_misuse(project, monkeypatch):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.end_headers()

        do_HEAD = do_GET

    suite(project, task=RECALL | {"dataset_path": "owner/secret", "dataset_kwargs": {}})
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_UPDATE_DOWNLOAD_COUNTS"):
            monkeypatch.setenv(name, "0")
        message = project.refused("py:models:good", apart=True)
        hub.shutdown()
    assert "gated" in message
    assert "HF_TOKEN" in message


@pytest.mark.usefixtures("shared_index")
class TestOwnTasks:
    def test_add_writes_all_the_suites_or_none(self, project):
        assert "Did you mean 'arc_easy'" in project.cli("add", "gsm8k", "arc_eazy")[1]
        for unsafe in ("cruxeval_output", "score_robustness_math"):
            status, text = project.cli("add", "gsm8k", unsafe)
            assert (status, "python_tests" in text) == (4, True)
        assert not (project.path / "evals").exists()
        own = write_task(project.path / "tasks", "recall", RECALL)
        assert project.cli("add", "mmlu", own)[0] == 0
        assert len(load_suite(project.path / "evals/recall.eval.toml").items) == 7
        assert "already exists" in project.cli("add", "mmlu")[1]
        found = json.loads(project.cli("add", "--list", "ARC", "--json")[1])
        assert (found["arc_easy"], found["ai2_arc"], "mmlu" in found) == ("task", "tag", False)

    def test_no_network_is_misuse(self, project):
        project.cli("add", "piqa")
        assert "needs the network" in project.refused("py:echo:right")

    def test_a_rerun_loads_nothing_again_until_the_data_changes(self, project, public_data, monkeypatch):
        shutil.copytree(public_data / "hub/allenai", project.path / "allenai", copy_function=shutil.copyfile)
        project.cli("add", "arc_easy")
        path = project.path / "evals/arc_easy.eval.toml"
        first, loads, load = load_suite(path), [], TaskManager.load
        monkeypatch.setattr(TaskIndex, "_iter_yaml_files", None)
        monkeypatch.setattr(TaskManager, "load", lambda *args: loads.append(1) or load(*args))
        assert (load_suite(path), loads) == (first, [])
        data = project.path / "allenai/ai2_arc/ARC-Easy/test.parquet"
        datasets.Dataset.from_parquet(str(data)).select(range(5)).to_parquet(data)
        assert load_suite(path).items == first.items[:5]
