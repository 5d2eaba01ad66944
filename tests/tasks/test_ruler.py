"""RULER makes its documents with a tokenizer, and marks the lengths that a document is not of with -1."""

import json

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.suites.load import load_suite
from tests.tasks.shapes import write_yaml
from tests.tiny_models import tiny_tokenizer

# RULER's own scoring, aggregation and tokenizer, around documents that need no further package.
DOCUMENTS = """
import datasets
from lm_eval.tasks.ruler.common_utils import get_tokenizer, resolve_tokenizer_name

def make(max_seq_lengths=(4096,), **metadata):
    tokens = len(get_tokenizer(resolve_tokenizer_name(metadata))("a haystack").input_ids)
    rows = [
        {"input": f"{tokens} {length} {n}", "outputs": [f"{n}"], "max_length": length}
        for length in max_seq_lengths
        for n in range(10)
    ]
    return {"test": datasets.Dataset.from_list(rows)}
"""
MODELS = """
def perfect(prompt): return prompt.split()[-1]
def short_sighted(prompt): return "?" if " 8192 " in prompt else perfect(prompt)
"""
LENGTHS = [4096, 8192, 16384, 32768, 65536, 131072]
COMMON = "!function lm_eval.tasks.ruler.common_utils"


@pytest.fixture
def suite(project):
    project.write("tasks/documents.py", DOCUMENTS)
    project.write("models.py", MODELS)
    tiny_tokenizer().save_pretrained(project.path / "tokenizer")
    metric = {"aggregation": f"{COMMON}.aggregate_metrics", "higher_is_better": True}
    task = {
        "task": "needle",
        "test_split": "test",
        "custom_dataset": "!function documents.make",
        "doc_to_text": "{{input}}",
        "doc_to_target": "{{outputs}}",
        "process_results": f"{COMMON}.process_results",
        "metric_list": [metric | {"metric": str(length)} for length in LENGTHS],
    }

    def write(keys="", **metadata):
        write_yaml(project.path / "tasks/needle.yaml", task | {"metadata": metadata})
        return project.write("evals/needle.eval.toml", f'lm_eval = "../tasks/needle.yaml"\n{keys}')

    return write


@pytest.mark.parametrize("lengths", [LENGTHS[:2], LENGTHS[1:], LENGTHS, [*range(1000, 8000, 1000), 8192]])
def test_each_length_is_scored_on_its_own_documents(project, suite, lengths):
    suite(tokenizer="tokenizer", max_seq_lengths=lengths)
    base = project.baseline("py:models:perfect")
    for length in lengths:
        metric = project.metric(base, str(length))
        assert (metric["n"], metric["rate"]) == (10, 1)
    same = project.run("py:models:perfect", baseline=base, out="same")
    same.stdout.fnmatch_lines([f"PASSED {len(lengths) + 1} gates."])
    assert project.run("py:models:short_sighted", baseline=base, out="new").ret == 1
    assert project.metric("new", "8192")["change"]["lost"] == 10


def test_the_suite_gives_the_tokenizer_and_the_lengths_even_to_workers(project, suite):
    suite('metadata = { tokenizer = "../tokenizer", max_seq_lengths = [2048, 8192] }')
    base = project.baseline("py:models:perfect")
    assert [project.metric(base, length)["n"] for length in ("2048", "8192")] == [10, 10]
    assert project.run("py:models:short_sighted", "-n", 1, baseline=base, out="new").ret == 1
    assert project.metric("new", "8192")["change"]["lost"] == 10


def test_a_missing_tokenizer_is_asked_for(project, suite):
    with pytest.raises(Misuse, match=r"Add to the suite: metadata = \{ tokenizer = "):
        load_suite(suite())


@pytest.mark.usefixtures("shared_index")
@pytest.mark.parametrize(("name", "asks"), [("ruler", True), ("babilong", False), ("scrolls_qasper", False)])
def test_add_asks_for_a_tokenizer_where_one_is_needed(project, name, asks):
    assert ("Name a tokenizer" in project.cli("add", name)[1]) == asks


@pytest.mark.parametrize("named_in", ["suite", "task"])
def test_a_tokenizers_own_code_does_not_run(project, suite, named_in):
    project.write("tokenizer/own.py", f"open({str(project.path / 'ran')!r}, 'w')")
    settings = project.read("tokenizer/tokenizer_config.json") | {
        "auto_map": {"AutoTokenizer": ["own.Own", None]}
    }
    project.write("tokenizer/tokenizer_config.json", json.dumps(settings))
    if named_in == "suite":
        path = suite('metadata = { tokenizer = "../tokenizer" }')
    else:
        path = suite(tokenizer=str(project.path / "tokenizer"))
    assert len(load_suite(path).items) == 10
    assert not (project.path / "ran").exists()
