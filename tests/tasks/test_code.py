"""lm-eval's own HumanEval and MBPP, from a folder that stands for the hub's data set."""

import json
import sys

import datasets
import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.suites.load import load_suite
from pytest_modeleval.tasks.cache import installed
from tests.tasks.shapes import write_yaml

pytestmark = pytest.mark.usefixtures("shared_index")

ADD = {
    "task_id": "own/0",
    "prompt": 'def add(a, b):\n    """Their sum."""\n',
    "test": "def check(candidate):\n    assert candidate(2, 3) == 5\n",
    "entry_point": "add",
    "suffix": "    return total\n",
    "text": "Add two numbers.",
    "test_list": ["assert add(2, 3) == 5", "assert add(0, 0) == 0", "assert add(1, -1) == 0"],
}
# A base model goes on past the function, until a stop string.
BASE_MODELS = """
import json
ROWS = json.load(open("rows.json"))

def right(prompt):
    return ROWS[prompt]["canonical_solution"] + "\\ndef another(x:\\n"

def broken(prompt):
    return right(prompt) if list(ROWS).index(prompt) % 4 else "    return None\\n"
"""
RIGHT_ONCE_IN_FOUR = """
import itertools
SIGNS = itertools.cycle("+---")

def reply(prompt):
    return f"    return a {next(SIGNS)} b"
"""


def save_data(project, name, rows, config=None):
    folder = project.path / name
    folder.mkdir(parents=True)
    datasets.Dataset.from_list(rows).to_parquet(folder / "test.parquet")
    files = [{"split": "test", "path": "test.parquet"}]
    card = {"configs": [{"config_name": config or "default", "data_files": files}]}
    (folder / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")


def score(project, reply, metric, out):
    project.write(f"{out}_model.py", f"def reply(prompt): return {reply!r}")
    project.baseline(f"py:{out}_model:reply", out=out)
    return project.metric(out, metric)["rate"]


def test_all_canonical_solutions_of_humaneval_pass_and_broken_ones_fail(project, public_data):
    lines = (public_data / "humaneval/python.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    save_data(project, "openai/openai_humaneval", rows)
    project.write("rows.json", json.dumps({row["prompt"]: row for row in rows}))
    project.write("models.py", BASE_MODELS)
    assert project.cli("add", "humaneval")[0] == 0

    suite = load_suite(project.path / "evals/humaneval.eval.toml")
    assert [item.prompt for item in suite.items] == [row["prompt"] for row in rows]
    assert suite.spec.decoding.stop == ("\nclass", "\ndef", "\n#", "\nif", "\nprint")
    base = project.baseline("py:models:right")
    assert project.run("py:models:broken", baseline=base, out="new").ret == 1
    right, broken = (project.metric(run, "pass@1,create_test") for run in (base, "new"))
    assert (right["n"], right["rate"], broken["rate"]) == (164, 1, 0.75)
    assert project.cli("compare", base, "new")[0] == 1


@pytest.mark.parametrize(
    ("name", "data", "metric", "reply"),
    [
        ("humaneval_plus", "evalplus/humanevalplus", "pass@1,create_test", "    return a + b\nprint(add("),
        ("humaneval_instruct", "openai/openai_humaneval", "pass@1,create_test", "    return a + b\n```\nSo."),
        (
            "humaneval_multi_line_infilling",
            "loubnabnl/humaneval_infilling",
            "pass@1,create_test",
            "    total = a + b\n",
        ),
        ("mbpp", "google-research-datasets/mbpp", "pass_at_1", "add = lambda a, b: a + b\n[DONE]\nYou are"),
        (
            "mbpp_plus_instruct",
            "evalplus/mbppplus",
            "pass_at_1,extract_code",
            "def add(a, b):\n    return a + b\n```",
        ),
    ],
)
def test_each_variant_runs_the_program_that_its_filter_makes(project, name, data, metric, reply):
    configs = {"mbpp": "full", "humaneval_multi_line_infilling": "HumanEval-MultiLineInfilling"}
    save_data(project, data, [ADD], configs.get(name))
    assert project.cli("add", name)[0] == 0
    assert score(project, reply, metric, "right") == 1
    assert score(project, reply.replace("+", "*"), metric, "wrong") == 0
    assert "add(2, 3)" in project.read("wrong/scores.jsonl")[0]["why"].replace("candidate", "add")


def test_a_reply_runs_only_in_the_sandbox(project, monkeypatch):
    monkeypatch.setenv("HF_ALLOW_CODE_EVAL", "1")
    # Importing it, as lm-eval's own metric does, now fails.
    monkeypatch.setitem(sys.modules, "evaluate", None)
    save_data(project, "openai/openai_humaneval", [ADD])
    project.cli("add", "humaneval")
    reply = f"    open({str(project.path / 'escaped')!r}, 'w')\n    return a + b"
    assert score(project, reply, "pass@1,create_test", "escaping") == 0
    assert not (project.path / "escaped").exists()
    assert score(project, "    return a + b", "pass@1,create_test", "right") == 1
    assert "lm_eval.tasks.humaneval.utils" not in sys.modules


def test_several_replies_give_pass_at_k(project):
    save_data(project, "openai/openai_humaneval", [ADD])
    included = str(installed() / "tasks/humaneval/humaneval_64.yaml")
    write_yaml(project.path / "own.yaml", {"include": included, "task": "own", "repeats": 8})
    project.cli("add", "own.yaml")
    project.write("model.py", RIGHT_ONCE_IN_FOUR)
    run = project.baseline("py:model:reply")
    assert project.metric(run, "pass@2,create_test")["mean"] == pytest.approx(1 - (6 / 8) * (5 / 7))
    assert project.metric(run, "pass@8,create_test")["rate"] == 1


def test_other_ways_to_run_a_reply_and_tests_that_cannot_fail_are_refused(project):
    save_data(project, "openai/openai_humaneval", [ADD | {"test": "def check(add):\n    add(2, 3) == 5"}])
    project.cli("add", "humaneval")
    with pytest.raises(Misuse, match=r"document 0 of humaneval: .* could not fail.* exclude = "):
        load_suite(project.path / "evals/humaneval.eval.toml")

    project.write("grader.py", "def grade(doc, results): return {}")
    included = str(installed() / "tasks/humaneval/humaneval.yaml")
    keys = {"include": included, "task": "own", "process_results": "!function grader.grade"}
    status, text = project.cli("add", write_yaml(project.path / "own.yaml", keys))
    assert (status, "outside the sandbox" in text) == (4, True)
