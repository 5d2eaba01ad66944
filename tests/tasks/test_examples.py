"""No document is among its own few-shot examples."""

import json

import pytest
from lm_eval.tasks import TaskManager

from pytest_modeleval.errors import Misuse
from pytest_modeleval.suites.load import load_suite
from tests.tasks.shapes import CHOICE, CONTEXTS, GENERATE, metrics, write_task

COPIER = """
def copy(prompt):
    *examples, question = prompt.split("\\n\\n")
    return next((text.removeprefix(question).strip() for text in examples if text.startswith(question)), "?")
"""
ONLY_A_TEST_SPLIT = {"fewshot_split": None, "num_fewshot": 5}
RECALL = GENERATE | metrics("exact_match") | {"generation_kwargs": {"until": ["\n"]}}


def suite(project, task, keys=""):
    write_task(project.path / "tasks", "quiz", task)
    return project.write("evals/quiz.eval.toml", f'lm_eval = "../tasks/quiz.yaml"\n{keys}')


@pytest.mark.parametrize(
    "task",
    [
        ONLY_A_TEST_SPLIT,
        ONLY_A_TEST_SPLIT | {"fewshot_config": {"sampler": "first_n"}},
        {"test_split": None, "validation_split": "test", "fewshot_split": "test", "num_fewshot": 5},
        {"num_fewshot": 5},
    ],
    ids=["drawn", "the first", "a validation split", "copies in the training split"],
)
def test_a_model_that_only_copies_scores_nothing(project, task):
    suite(project, RECALL | task)
    documents = project.read("tasks/quiz.jsonl")
    project.rows("tasks/quiz-train.jsonl", [row | {"n": row["n"] + 100} for row in documents])
    project.write("copier.py", COPIER)
    run = project.baseline("py:copier:copy")
    assert project.metric(run, "exact_match")["rate"] == 0
    for item in project.read("base/items.jsonl"):
        assert len(set(item["prompt"].split("\n\n"))) == 6


@pytest.mark.parametrize("shape", [RECALL, CHOICE, CONTEXTS], ids=["text", "choice", "contexts"])
def test_every_other_prompt_stays_as_in_lm_eval(project, shape):
    items = load_suite(suite(project, shape | ONLY_A_TEST_SPLIT | {"num_fewshot": 3})).items
    task = TaskManager(include_defaults=False).load([str(project.path / "tasks/quiz.yaml")])["tasks"]["quiz"]
    task.set_fewshot_seed(1234)
    task.build_all_requests()
    theirs = {request.doc_id: request.args[0] for request in task.instances if request.idx == 0}

    leaked = [theirs[n].count(item["question"]) > 1 for n, item in enumerate(items)]
    assert set(leaked) == {True, False}
    assert [item.prompt != theirs[n] for n, item in enumerate(items)] == leaked
    assert all(json.dumps(item.prompt).count(item["question"]) == 1 for item in items)


def test_too_few_other_examples_are_refused(project):
    with pytest.raises(Misuse, match=r"too few examples other than the document .* Lower num_fewshot"):
        load_suite(suite(project, RECALL | ONLY_A_TEST_SPLIT, "num_fewshot = 7"))
